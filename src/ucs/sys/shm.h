/* Shared memory with no name: it needs no /dev/shm, and goes when its last user does. */
#ifndef UCS_SYS_SHM_H
#define UCS_SYS_SHM_H

#include <sys/types.h>
#include <ucs/type/reason.h>

/* A zeroed file whose size is sealed, so that no mapping of it can ever raise SIGBUS. */
ucs_status_t ucs_shm_create(const char *label, size_t size, int *fd, ucs_reason_t *reason);

/* Maps part of a file or, if `fd` is -1, private memory: at `*address`, unless that is NULL. */
ucs_status_t ucs_map_pages(int fd, size_t offset, size_t size, void **address,
                           ucs_reason_t *reason);

/* Whether the file is from ucs_shm_create, and has this size. */
ucs_status_t ucs_shm_check(int fd, size_t size, ucs_reason_t *reason);

/* Maps part of a checked file, unlocked, and at a multiple of `alignment` if that is easily had. */
ucs_status_t ucs_shm_map_part(int fd, size_t offset, size_t size, size_t alignment, void **address,
                              ucs_reason_t *reason);

/* Checks a file, and maps all of it. */
ucs_status_t ucs_shm_map(int fd, size_t size, void **address, ucs_reason_t *reason);

/*
 * Turns a part of a file's whole `mapping`, widened to pages, into a private copy at the same
 * place. No write by this process's other threads is lost meanwhile.
 */
ucs_status_t ucs_shm_make_private(int fd, char *mapping, size_t offset, size_t size,
                                  ucs_reason_t *reason);

/* Opens, or maps, a file that another process has open. It needs no help from that process. */
ucs_status_t ucs_shm_open_from(pid_t pid, int their_fd, uint64_t inode, int *fd,
                               ucs_reason_t *reason);
ucs_status_t ucs_shm_map_from(pid_t pid, int their_fd, uint64_t inode, size_t size, void **address,
                              ucs_reason_t *reason);

#endif
