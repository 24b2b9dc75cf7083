#include "backing.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int create_backing(size_t size)
{
    int fd = memfd_create("cuda-double", MFD_CLOEXEC);

    if (fd >= 0 && ftruncate(fd, (off_t)size) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

int create_labelled_backing(struct label label)
{
    int fd = create_backing(label.size);

    if (fd >= 0 && pwrite(fd, &label, sizeof(label), (off_t)label.size) != sizeof(label)) {
        close(fd);
        return -1;
    }
    return fd;
}

struct backing_name name_of_backing(int fd)
{
    struct stat status;

    if (fstat(fd, &status) != 0) {
        refuse("the program closed descriptor %d, which is the driver's", fd);
    }
    return (struct backing_name){getpid(), fd, status.st_ino};
}

/* The number may stand for anything by now, so it is looked at before it is opened. */
int open_backing(struct backing_name name)
{
    char path[64];
    int fd = -1;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", name.pid, name.fd);
    int pinned = open(path, O_PATH | O_CLOEXEC);
    if (pinned < 0) {
        return -1;
    }
    if (name_of_backing(pinned).inode == name.inode) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", pinned);
        fd = open(path, O_RDWR | O_CLOEXEC);
    }
    close(pinned);
    return fd;
}

CUresult export_backing(int fd, void *os_handle)
{
    int exported = dup(fd); /* the driver does not promise close-on-exec */

    if (exported < 0) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *(int *)os_handle = exported;
    return CUDA_SUCCESS;
}

/* The label's kind says what is expected. The caller keeps its descriptor. */
int import_backing(void *os_handle, struct label *label)
{
    int fd = (int)(intptr_t)os_handle;
    struct stat status;
    struct label found;

    if (fstat(fd, &status) != 0 ||
        pread(fd, &found, sizeof(found), status.st_size - (off_t)sizeof(found)) != sizeof(found) ||
        found.kind != label->kind) {
        return -1;
    }
    *label = found;
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}
