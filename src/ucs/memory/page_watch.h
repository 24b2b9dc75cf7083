/*
 * Tells when address ranges lose their pages (munmap, mremap, brk, madvise), with a userfaultfd
 * and no patched code. A process has one watch, since a mapping takes only one userfaultfd, and it
 * lasts: the kernel holds every such call on a watched range until the watch's thread has read it.
 *
 * That thread needs the lock, so whoever holds it must not free or unmap anything.
 */
#ifndef UCS_MEMORY_PAGE_WATCH_H
#define UCS_MEMORY_PAGE_WATCH_H

#include <pthread.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

typedef struct {
    uintptr_t start;
    uintptr_t end;
} ucs_range_t;

/* The whole pages that these bytes touch. */
static inline ucs_range_t ucs_pages_of(uintptr_t start, size_t size)
{
    return (ucs_range_t){start & ~(ucs_page_size() - 1),
                         ucs_align_up(start + size, ucs_page_size())};
}

static inline bool ucs_range_holds(ucs_range_t outer, ucs_range_t inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

/* The whole mappings that hold these pages. Empty if that cannot be found out. */
ucs_range_t ucs_mappings_around(ucs_range_t pages);

typedef struct ucs_page_watch {
    pthread_mutex_t lock;
    void (*on_loss)(struct ucs_page_watch *watch, ucs_range_t range); /* runs with the lock held */
    int fd;
    int pagemap;
    void *own_pages;
    bool is_running;
} ucs_page_watch_t;

ucs_status_t ucs_page_watch_open(ucs_page_watch_t *watch, ucs_reason_t *reason);

/* Starts the thread, once. Call it without the lock, and before adding a range. */
bool ucs_page_watch_start(ucs_page_watch_t *watch);

/* Whether that page is resident, and a file's or shared. */
bool ucs_page_is_shared(const ucs_page_watch_t *watch, uintptr_t address);

/* Whether these resident pages can go only in ways that the watch sees. */
bool ucs_page_watch_covers(const ucs_page_watch_t *watch, ucs_range_t pages);

/*
 * Watches these pages while they last. Call it without the lock. The kernel then keeps them in a
 * mapping apart from any unwatched neighbor, and mremap refuses a range that spans two mappings.
 */
bool ucs_page_watch_add(const ucs_page_watch_t *watch, ucs_range_t pages);

/* Ends the watch on these pages, which then join their neighbors' mapping again. */
void ucs_page_watch_remove(const ucs_page_watch_t *watch, ucs_range_t pages);

/* Takes the lock, once every loss that has happened in any thread has been reported. */
void ucs_page_watch_lock_current(ucs_page_watch_t *watch);

#endif
