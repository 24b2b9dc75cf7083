/* Keeping the library's sockets and devices from forked children. */
#include <ucs/sys/events.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 1 << 20 /* the default of fs.nr_open */ };

unsigned ucs_fork_depth;

/*
 * A socket is known by its inode, which the kernel counts up in 32 bits. So its entry needs no
 * removal: the number's next owner never matches it. A device has one inode for all who open it.
 */
static _Atomic uint32_t inodes[MAX_DESCRIPTORS];
static _Atomic int descriptors_end;

/* 0 if the descriptor is neither a socket nor a device. */
static uint32_t inode_of(int fd, struct stat *file)
{
    return fstat(fd, file) == 0 && (S_ISSOCK(file->st_mode) || S_ISCHR(file->st_mode))
               ? (uint32_t)file->st_ino
               : 0;
}

/* A mapping keeps a device open as a descriptor does. Its addresses stay taken too. */
static void unmap_device(const struct stat *device)
{
    FILE *maps = fopen(UCS_OWN_MAPPINGS, "re");

    for (ucs_mapping_t each; ucs_read_mapping(maps, &each);) {
        if (each.device == device->st_dev && each.inode == device->st_ino) {
            (void)mmap((void *)each.start, each.end - each.start, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        }
    }
    if (maps != NULL) {
        fclose(maps);
    }
}

/* The numbers stay taken, because the child may still destroy the workers that own them. */
static void on_child(void)
{
    int saved_errno = errno;
    int inert = open("/", O_PATH | O_CLOEXEC);
    uint32_t last_unmapped = 0;

    ucs_fork_depth++;
    for (int fd = 0; fd < descriptors_end; fd++) {
        struct stat file;

        if (inodes[fd] == 0 || inodes[fd] != inode_of(fd, &file)) {
            continue;
        }
        if (S_ISCHR(file.st_mode) && inodes[fd] != last_unmapped) {
            unmap_device(&file);
            last_unmapped = inodes[fd];
        }
        inodes[fd] = 0;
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
        inodes[fd] = inode_of(fd, &(struct stat){0});
        while (end <= fd && !atomic_compare_exchange_weak(&descriptors_end, &end, fd + 1)) {
        }
    }
}

void ucs_fork_forget(int fd)
{
    if (fd >= 0 && fd < MAX_DESCRIPTORS) {
        inodes[fd] = 0;
    }
}
