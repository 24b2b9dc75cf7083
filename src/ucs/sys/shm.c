/* Creating and mapping sealed memory files. */
#include <ucs/sys/shm.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

ucs_status_t ucs_shm_create(const char *label, size_t size, int *fd, ucs_reason_t *reason)
{
    ucs_status_t status;

    /* Growing a file past this limit raises SIGXFSZ, which ends the process. */
    if (size > ucs_rlimit(RLIMIT_FSIZE)) {
        *fd = -1;
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                        "shared memory of %zu KiB counts as a file; raise ulimit -f",
                        size / UCS_KIB);
    }
    *fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd >= 0 && TEMP_FAILURE_RETRY(ftruncate(*fd, (off_t)size)) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        return UCS_OK;
    }
    status = ucs_fail_errno(reason, "creating shared memory");
    ucs_close(fd);
    return status;
}

static ucs_status_t map(int fd, size_t offset, size_t size, int rights, int placement,
                        void **address, ucs_reason_t *reason)
{
    const char *action = fd >= 0 ? "mapping shared memory" : "mapping memory";
    int flags = (fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS) | placement;
    void *mapping = mmap(*address, size, rights, flags, fd, fd >= 0 ? (off_t)offset : 0);

    if (mapping != MAP_FAILED) {
        *address = mapping;
        return UCS_OK;
    }
    if (errno == EAGAIN) {
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                        "%s: this process locks its memory; raise ulimit -l", action);
    }
    return ucs_fail_errno(reason, action);
}

ucs_status_t ucs_map_pages(int fd, size_t offset, size_t size, void **address, ucs_reason_t *reason)
{
    return map(fd, offset, size, PROT_READ | PROT_WRITE, *address != NULL ? MAP_FIXED : 0, address,
               reason);
}

ucs_status_t ucs_shm_check(int fd, size_t size, ucs_reason_t *reason)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 ||
        (size_t)file.st_size != size) {
        return ucs_fail(reason, UCS_ERR_SHMEM_SEGMENT, "shared memory is not sealed at %zu bytes",
                        size);
    }
    return UCS_OK;
}

ucs_status_t ucs_shm_map_part(int fd, size_t offset, size_t size, size_t alignment, void **address,
                              ucs_reason_t *reason)
{
    void *mapping = NULL;
    /* After mlockall, a mapping with any rights would get all its pages at once. */
    ucs_status_t status = map(fd, offset, size, PROT_NONE, 0, &mapping, reason);

    /* Addresses are handed out downwards, so those just below are mostly free. */
    if (status == UCS_OK && (uintptr_t)mapping % alignment != 0) {
        munmap(mapping, size);
        mapping = (char *)mapping - (uintptr_t)mapping % alignment;
        status = map(fd, offset, size, PROT_NONE, 0, &mapping, reason);
    }
    if (status != UCS_OK) {
        return status;
    }
    munlock(mapping, size);
    if (mprotect(mapping, size, PROT_READ | PROT_WRITE) != 0) {
        status = ucs_fail_errno(reason, "mapping shared memory");
        munmap(mapping, size);
        return status;
    }
    *address = mapping;
    return UCS_OK;
}

ucs_status_t ucs_shm_map(int fd, size_t size, void **address, ucs_reason_t *reason)
{
    ucs_status_t status = ucs_shm_check(fd, size, reason);

    return status == UCS_OK ? ucs_shm_map_part(fd, 0, size, 1, address, reason) : status;
}

ucs_status_t ucs_shm_make_private(int fd, char *mapping, size_t offset, size_t size,
                                  ucs_reason_t *reason)
{
    size_t page = ucs_page_size();
    size_t first = offset - offset % page;
    size_t end = ucs_align_up(offset + size, page);

    if (mmap(mapping + first, end - first, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd,
             (off_t)first) == MAP_FAILED) {
        return ucs_fail_errno(reason, "copying shared memory");
    }
    /* A private page follows the file until its first write. */
    for (size_t at = first; at < end; at += page) {
        volatile char *byte = mapping + at;
        char value = *byte;

        while (!__atomic_compare_exchange_n(byte, &value, value, false, __ATOMIC_RELAXED,
                                            __ATOMIC_RELAXED)) {
        }
    }
    return UCS_OK;
}

ucs_status_t ucs_shm_open_from(pid_t pid, int their_fd, uint64_t inode, int *fd,
                               ucs_reason_t *reason)
{
    struct stat file;
    char path[64];

    *fd = -1;
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, their_fd);
    /* The descriptor may have been reused for a device, where even an open has effects. */
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_ino != inode) {
        return ucs_fail(reason, UCS_ERR_NO_ELEM, "its file is not visible in /proc");
    }
    *fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    return *fd >= 0 ? UCS_OK : ucs_fail_errno(reason, "opening its file in /proc");
}

ucs_status_t ucs_shm_map_from(pid_t pid, int their_fd, uint64_t inode, size_t size, void **address,
                              ucs_reason_t *reason)
{
    int fd;
    ucs_status_t status = ucs_shm_open_from(pid, their_fd, inode, &fd, reason);

    if (status == UCS_OK) {
        status = ucs_shm_map(fd, size, address, reason);
        close(fd);
    }
    return status;
}
