/* Small questions to the kernel about this host and process. */
#include <ucs/sys/sys.h>

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static char host_name[HOST_NAME_MAX + 1];

static void read_host_name(void)
{
    gethostname(host_name, sizeof(host_name) - 1);
}

const char *ucs_host_name(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_host_name);
    return host_name;
}

ucs_short_text_t ucs_read_short_file(const char *path)
{
    ucs_short_text_t contents = {""};
    FILE *file = fopen(path, "re");

    if (file != NULL) {
        contents.text[fread(contents.text, 1, sizeof(contents.text) - 1, file)] = '\0';
        fclose(file);
    }
    return contents;
}

/* A failure is not kept: it may only be that no descriptor was free. */
uint64_t ucs_boot_id(void)
{
    static _Atomic uint64_t known;
    uint64_t id = known;

    if (id == 0) {
        ucs_short_text_t boot = ucs_read_short_file("/proc/sys/kernel/random/boot_id");

        for (const char *byte = boot.text; *byte != '\0'; byte++) {
            id = (id ^ (uint8_t)*byte) * 0x100000001b3ULL; /* the FNV prime */
        }
        known = id;
    }
    return id;
}

uint64_t ucs_network_id(void)
{
    struct stat namespace;

    if (ucs_boot_id() == 0 || stat("/proc/thread-self/ns/net", &namespace) != 0) {
        return 0;
    }
    return ucs_boot_id() ^ namespace.st_ino;
}

uint64_t ucs_random(void)
{
    uint64_t value = 0;

    while (value == 0) {
        /* Only a kernel from before 2014 lacks the call, and tokens must never be guessable. */
        if (getentropy(&value, sizeof(value)) != 0) {
            perror("UCX: getentropy");
            abort();
        }
    }
    return value;
}

size_t ucs_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

size_t ucs_rlimit(int resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) == 0 ? (size_t)limit.rlim_cur : SIZE_MAX;
}

/*
 * CAP_IPC_LOCK lifts the limit, but not in a user namespace, so the kernel is asked to lock more.
 * A mapping that allows no access gets no pages.
 */
size_t ucs_lockable_bytes(void)
{
    size_t limit = ucs_rlimit(RLIMIT_MEMLOCK);
    size_t more = limit + ucs_page_size();
    void *trial = more > limit
                      ? mmap(NULL, more, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0)
                      : MAP_FAILED;

    return trial != MAP_FAILED && munmap(trial, more) == 0 ? SIZE_MAX : limit;
}

bool ucs_read_mapping(FILE *maps, ucs_mapping_t *mapping)
{
    unsigned major;
    unsigned minor;

    if (maps == NULL || fscanf(maps, "%lx-%lx %*s %*x %x:%x %lu%*[^\n]", &mapping->start,
                               &mapping->end, &major, &minor, &mapping->inode) != 5) {
        return false;
    }
    mapping->device = makedev(major, minor);
    return true;
}

/* A requeue of no waiters only compares 32 bits, and the kernel survives a bad address. */
bool ucs_holds_pointer(const void *address, const void *pointer)
{
    uint32_t first_half;

    memcpy(&first_half, (const void *)&pointer, sizeof(first_half));
    return (uintptr_t)address % sizeof(pointer) == 0 &&
           syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, address, first_half) ==
               0 &&
           *(const void *const *)address == pointer;
}

void ucs_close(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
        *fd = -1;
    }
}

bool ucs_is_ready(int fd, short events)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, events, 0}, 1, 0)) > 0;
}

bool ucs_wait_has_just_stalled(double *since)
{
    static const double stall_seconds = 5;
    double now = ucs_now();

    if (*since == 0) {
        *since = now;
    } else if (now - *since > stall_seconds) {
        *since = INFINITY;
        return true;
    }
    return false;
}
