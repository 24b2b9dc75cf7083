/*
 * The entries of all the caches in a process, sorted by their start, with the watch that removes
 * those whose pages go. The watch's lock guards them all.
 */
#ifndef UCS_MEMORY_RCACHE_INDEX_H
#define UCS_MEMORY_RCACHE_INDEX_H

#include <ucs/memory/rcache.h>

/* Each unmapping in a watched mapping waits for a scan of the entries. */
enum { UCS_RCACHE_MAX_ENTRIES = 4096 };

typedef struct ucs_rcache_index {
    ucs_page_watch_t watch;
    ucs_admission_t admission; /* its lock keeps a watch from ending while an entry is added */
    pid_t owner;
    size_t count;
    ucs_rcache_entry_t *entries[UCS_RCACHE_MAX_ENTRIES];
} ucs_rcache_index_t;

static inline size_t ucs_rcache_size_of(const ucs_rcache_entry_t *entry)
{
    return entry->pages.end - entry->pages.start;
}

/* The process's index, which lasts. */
ucs_status_t ucs_rcache_index_open(ucs_rcache_index_t **index_p, ucs_reason_t *reason);
/* NULL if this process has opened none. */
ucs_rcache_index_t *ucs_rcache_index_if_open(void);

/* The rest need the lock. */
ucs_rcache_entry_t *ucs_rcache_index_find(const ucs_rcache_t *cache, ucs_range_t pages,
                                          unsigned rights);
void ucs_rcache_index_add(ucs_rcache_index_t *index, ucs_rcache_entry_t *entry);
/* An entry that nobody uses goes to its cache's dead list, or to `dead` if that is given. */
void ucs_rcache_index_remove(ucs_rcache_index_t *index, ucs_rcache_entry_t *entry);
void ucs_rcache_index_remove_range(ucs_rcache_index_t *index, ucs_range_t range, ucs_list_t *dead);

#endif
