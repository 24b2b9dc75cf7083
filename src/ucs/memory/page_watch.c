/* Watching address ranges with a userfaultfd. */
#include <ucs/memory/page_watch.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucs/sys/thread.h>
#include <unistd.h>

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1 /* Linux 5.11 */
#endif

#define PAGE_IS_PRESENT (1ULL << 63) /* a flag in /proc/self/pagemap, like the next */
#define PAGE_IS_SHARED (1ULL << 61)

/* Nothing is ever write-protected, so this mode brings the events and no page faults. */
bool ucs_page_watch_add(const ucs_page_watch_t *watch, ucs_range_t pages)
{
    struct uffdio_register request = {{pages.start, pages.end - pages.start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};

    return ioctl(watch->fd, UFFDIO_REGISTER, &request) == 0;
}

void ucs_page_watch_remove(const ucs_page_watch_t *watch, ucs_range_t pages)
{
    ioctl(watch->fd, UFFDIO_UNREGISTER,
          &(struct uffdio_range){pages.start, pages.end - pages.start});
}

ucs_range_t ucs_mappings_around(ucs_range_t pages)
{
    FILE *maps = fopen(UCS_OWN_MAPPINGS, "re");
    ucs_mapping_t mapping = {0};

    while (mapping.end < pages.end && ucs_read_mapping(maps, &mapping)) {
        pages.start = mapping.end > pages.start ? ucs_min(mapping.start, pages.start) : pages.start;
    }
    if (maps != NULL) {
        fclose(maps);
    }
    return mapping.end >= pages.end ? (ucs_range_t){pages.start, mapping.end} : (ucs_range_t){0};
}

/* From an unmapping until its event is read, the kernel answers this request with EAGAIN. */
static bool has_unread_events(const ucs_page_watch_t *watch)
{
    struct uffdio_writeprotect no_change = {{(uintptr_t)watch->own_pages, ucs_page_size()},
                                            UFFDIO_WRITEPROTECT_MODE_DONTWAKE};

    return ioctl(watch->fd, UFFDIO_WRITEPROTECT, &no_change) != 0 && errno == EAGAIN;
}

static void *move_second_page(void *first)
{
    size_t size = ucs_page_size();

    return mremap((char *)first + size, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, first);
}

/*
 * Before Linux 5.15, reading one event makes the kernel forget that others are unread. Vendors
 * have mended older kernels, so this tries it: a move brings one event, and then an unmapping.
 */
static bool counts_unread_events(const ucs_page_watch_t *watch)
{
    struct pollfd readable = {watch->fd, POLLIN, 0};
    bool has_counted = false;
    struct uffd_msg event;
    pthread_t mover;

    if (!ucs_thread_start(&mover, "ucx-page-watch", move_second_page, watch->own_pages)) {
        return false;
    }
    while (pthread_tryjoin_np(mover, NULL) == EBUSY) {
        if (poll(&readable, 1, 1) > 0) {
            bool has_unread = has_unread_events(watch);

            if (read(watch->fd, &event, sizeof(event)) > 0 && event.event == UFFD_EVENT_UNMAP) {
                has_counted = has_unread;
            }
        }
    }
    errno = ENOSYS;
    return has_counted;
}

static const char *set_up(ucs_page_watch_t *watch)
{
    struct uffdio_api api = {UFFD_API, .features = UFFD_FEATURE_EVENT_UNMAP |
                                                   UFFD_FEATURE_EVENT_REMOVE |
                                                   UFFD_FEATURE_EVENT_REMAP};

    watch->fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (watch->fd < 0 || ioctl(watch->fd, UFFDIO_API, &api) != 0) {
        return "userfaultfd, which needs Linux 5.15 and a seccomp profile that allows it";
    }
    watch->pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (watch->pagemap < 0) {
        return "opening /proc/self/pagemap";
    }
    watch->own_pages =
        mmap(NULL, 2 * ucs_page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (watch->own_pages == MAP_FAILED ||
        !ucs_page_watch_add(watch,
                            ucs_pages_of((uintptr_t)watch->own_pages + ucs_page_size(), 1))) {
        return "userfaultfd's write-protect mode";
    }
    if (!counts_unread_events(watch)) {
        return "userfaultfd's count of unread events, which came with Linux 5.15";
    }
    return NULL;
}

/* The thread's code must outlast a dlclose. A transfer starts it, and must not call the loader. */
static void stay_loaded(void)
{
    Dl_info self;

    if (dladdr((void *)stay_loaded, &self) != 0) {
        dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    }
}

ucs_status_t ucs_page_watch_open(ucs_page_watch_t *watch, ucs_reason_t *reason)
{
    const char *failed;
    ucs_status_t status;

    pthread_mutex_init(&watch->lock, NULL);
    watch->pagemap = -1;
    watch->own_pages = MAP_FAILED;
    failed = set_up(watch);
    if (failed == NULL) {
        stay_loaded();
        return UCS_OK;
    }
    status = ucs_fail_errno(reason, failed);
    ucs_close(&watch->fd);
    ucs_close(&watch->pagemap);
    if (watch->own_pages != MAP_FAILED) {
        munmap(watch->own_pages, ucs_page_size()); /* the second may be somebody else's by now */
    }
    return status;
}

/* Reading an event lets its caller go on, so the lock is held from before the read. */
static void *read_events(void *argument)
{
    ucs_page_watch_t *watch = argument;
    struct pollfd readable = {watch->fd, POLLIN, 0};
    struct uffd_msg event;

    while (poll(&readable, 1, -1) < 0 || !(readable.revents & POLLNVAL)) {
        pthread_mutex_lock(&watch->lock);
        while (read(watch->fd, &event, sizeof(event)) == sizeof(event)) {
            uintptr_t from = event.arg.remap.from;

            watch->on_loss(watch,
                           event.event == UFFD_EVENT_REMAP
                               ? (ucs_range_t){from, from + event.arg.remap.len}
                               : (ucs_range_t){event.arg.remove.start, event.arg.remove.end});
        }
        pthread_mutex_unlock(&watch->lock);
    }
    return NULL;
}

static bool start_thread(ucs_page_watch_t *watch)
{
    pthread_t thread;

    return ucs_thread_start(&thread, "ucx-page-watch", read_events, watch) &&
           pthread_detach(thread) == 0;
}

bool ucs_page_watch_start(ucs_page_watch_t *watch)
{
    bool is_running;

    /* Nothing is watched before the thread runs, so what starting it frees waits for nobody. */
    pthread_mutex_lock(&watch->lock);
    is_running = watch->is_running = watch->is_running || start_thread(watch);
    pthread_mutex_unlock(&watch->lock);
    return is_running;
}

bool ucs_page_is_shared(const ucs_page_watch_t *watch, uintptr_t address)
{
    uint64_t entry;

    return pread(watch->pagemap, &entry, sizeof(entry),
                 (off_t)(address / ucs_page_size() * sizeof(entry))) == sizeof(entry) &&
           (entry & PAGE_IS_SHARED);
}

/* Shared and file pages can also go by shmdt, or by another process's truncate. */
bool ucs_page_watch_covers(const ucs_page_watch_t *watch, ucs_range_t pages)
{
    size_t end = pages.end / ucs_page_size();
    uint64_t entries[512];

    for (size_t page = pages.start / ucs_page_size(); page < end;) {
        size_t count = ucs_min(end - page, UCS_ARRAY_LENGTH(entries));

        if (pread(watch->pagemap, entries, count * sizeof(*entries),
                  (off_t)(page * sizeof(*entries))) != (ssize_t)(count * sizeof(*entries))) {
            return false;
        }
        for (size_t i = 0; i < count; i++, page++) {
            if ((entries[i] & (PAGE_IS_PRESENT | PAGE_IS_SHARED)) != PAGE_IS_PRESENT) {
                return false;
            }
        }
    }
    return true;
}

/* One thread can map an address again while another's munmap of it has not been reported yet. */
void ucs_page_watch_lock_current(ucs_page_watch_t *watch)
{
    while (has_unread_events(watch)) {
        sched_yield();
    }
    pthread_mutex_lock(&watch->lock);
}
