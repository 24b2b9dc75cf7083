/* Keeping the library's sockets from forked children. */
#include <ucs/sys/events.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 1 << 20 /* the default of fs.nr_open */ };

unsigned ucs_fork_depth;

/*
 * A socket is known by its inode, which the kernel counts up in 32 bits. So an entry needs no
 * removal: the number's next owner never matches it.
 */
static _Atomic uint32_t inodes[MAX_DESCRIPTORS];
static _Atomic int descriptors_end;

/* 0 if the descriptor is not a socket. */
static uint32_t socket_inode(int fd)
{
    struct stat file;

    return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? (uint32_t)file.st_ino : 0;
}

/* The numbers stay taken, because the child may still destroy the workers that own them. */
static void on_child(void)
{
    int saved_errno = errno;
    int inert = open("/", O_PATH | O_CLOEXEC);

    ucs_fork_depth++;
    for (int fd = 0; fd < descriptors_end; fd++) {
        if (inodes[fd] == 0 || inodes[fd] != socket_inode(fd)) {
            continue;
        }
        if (inert >= 0) {
            dup3(inert, fd, O_CLOEXEC);
        } else { /* every number is taken, so the one that we free is the one that we get */
            close(fd);
            open("/", O_PATH | O_CLOEXEC);
        }
    }
    if (inert >= 0) {
        close(inert);
    }
    errno = saved_errno;
}

/* Threads that race may each register it, which does no harm. A dlclose removes it. */
ucs_status_t ucs_fork_watch(ucs_reason_t *reason)
{
    static atomic_bool is_registered;

    if (!is_registered && pthread_atfork(NULL, NULL, on_child) != 0) {
        return ucs_fail_memory(reason);
    }
    is_registered = true;
    return UCS_OK;
}

void ucs_fork_withhold(int fd)
{
    int end = descriptors_end;

    if (fd >= 0 && fd < MAX_DESCRIPTORS) {
        inodes[fd] = socket_inode(fd);
        while (end <= fd && !atomic_compare_exchange_weak(&descriptors_end, &end, fd + 1)) {
        }
    }
}
