#include <ucs/sys/shm.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

ucs_status_t ucs_shm_create(const char *label, size_t size, int *fd, ucs_reason_t *reason)
{
    ucs_status_t status;

    *fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        return UCS_OK;
    }
    status = ucs_fail_errno(reason, "creating shared memory");
    ucs_close(fd);
    return status;
}

ucs_status_t ucs_shm_map(int fd, size_t size, void *at, void **address, ucs_reason_t *reason)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    void *mapping;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 ||
        (size_t)file.st_size != size) {
        return ucs_fail(reason, UCS_ERR_SHMEM_SEGMENT, "shared memory is not sealed at %zu bytes",
                        size);
    }
    mapping = mmap(at, size, PROT_READ | PROT_WRITE,
                   MAP_SHARED | (at != NULL ? MAP_FIXED_NOREPLACE : 0), fd, 0);
    if (mapping == MAP_FAILED && errno != EEXIST) {
        return ucs_fail_errno(reason, "mapping shared memory");
    }
    /* Kernels before 4.17 take the address as a hint, and succeed elsewhere. */
    if (at != NULL && mapping != at) {
        if (mapping != MAP_FAILED) {
            munmap(mapping, size);
        }
        return ucs_fail(reason, UCS_ERR_ALREADY_EXISTS, "address %p is already in use", at);
    }
    *address = mapping;
    return UCS_OK;
}
