#include <ucs/memory/rcache_index.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/sys/lock.h>
#include <unistd.h>

/* Entries may overlap. One that lies further back than this is missed, and pinned again. */
enum { LOOKUP_STEPS = 64 };

static _Atomic(ucs_rcache_index_t *) shared;

static bool overlap(ucs_range_t a, ucs_range_t b)
{
    return a.start < b.end && b.start < a.end;
}

/* How many entries start at or before this address. */
static size_t position_after(const ucs_rcache_index_t *index, uintptr_t address)
{
    size_t low = 0;

    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (index->entries[middle]->pages.start <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void remove_at(ucs_rcache_index_t *index, size_t at, ucs_list_t *dead)
{
    ucs_rcache_entry_t *entry = index->entries[at];

    memmove(&index->entries[at], &index->entries[at + 1], (--index->count - at) * sizeof(void *));
    entry->is_indexed = false;
    entry->cache->size -= ucs_rcache_size_of(entry);
    if (entry->users == 0) {
        ucs_list_remove(&entry->link);
        ucs_list_append(dead, &entry->link);
    }
}

void ucs_rcache_index_remove_range(ucs_rcache_index_t *index, ucs_range_t range, ucs_list_t *dead)
{
    for (size_t at = position_after(index, range.end); at-- > 0;) {
        ucs_rcache_entry_t *entry = index->entries[at];

        if (overlap(entry->pages, range)) {
            remove_at(index, at, dead != NULL ? dead : &entry->cache->dead);
        }
    }
}

static void on_loss(ucs_page_watch_t *watch, ucs_range_t range)
{
    ucs_rcache_index_remove_range(ucs_container_of(watch, ucs_rcache_index_t, watch), range, NULL);
}

void ucs_rcache_index_remove(ucs_rcache_index_t *index, ucs_rcache_entry_t *entry)
{
    size_t at = position_after(index, entry->pages.start) - 1;

    while (index->entries[at] != entry) {
        at--;
    }
    remove_at(index, at, &entry->cache->dead);
}

/* A forked child has its parent's index, but neither its thread nor its watched ranges. */
ucs_status_t ucs_rcache_index_open(ucs_rcache_index_t **index_p, ucs_reason_t *reason)
{
    static ucs_process_lock_t lock;
    ucs_status_t status = UCS_OK;

    ucs_process_lock(&lock);
    if (shared == NULL || shared->owner != getpid()) {
        ucs_rcache_index_t *index = calloc(1, sizeof(*index));

        status =
            index != NULL ? ucs_page_watch_open(&index->watch, reason) : ucs_fail_memory(reason);
        if (status == UCS_OK) {
            index->watch.on_loss = on_loss;
            pthread_mutex_init(&index->admission.lock, NULL);
            index->admission.watch = &index->watch;
            ucs_list_init(&index->admission.declared);
            index->owner = getpid();
            shared = index;
        } else {
            free(index);
        }
    }
    *index_p = status == UCS_OK ? shared : NULL;
    ucs_process_unlock(&lock);
    return status;
}

ucs_rcache_index_t *ucs_rcache_index_if_open(void)
{
    ucs_rcache_index_t *index = shared;

    return index != NULL && index->owner == getpid() ? index : NULL;
}

ucs_rcache_entry_t *ucs_rcache_index_find(const ucs_rcache_t *cache, ucs_range_t pages,
                                          unsigned rights)
{
    size_t after = position_after(cache->index, pages.start);

    for (size_t step = 1; step <= ucs_min(after, LOOKUP_STEPS); step++) {
        ucs_rcache_entry_t *entry = cache->index->entries[after - step];

        if (entry->cache == cache && entry->pages.end >= pages.end &&
            (entry->rights & rights) == rights) {
            return entry;
        }
    }
    return NULL;
}

void ucs_rcache_index_add(ucs_rcache_index_t *index, ucs_rcache_entry_t *entry)
{
    size_t at = position_after(index, entry->pages.start);

    memmove(&index->entries[at + 1], &index->entries[at], (index->count++ - at) * sizeof(void *));
    index->entries[at] = entry;
    entry->is_indexed = true;
    entry->cache->size += ucs_rcache_size_of(entry);
}
