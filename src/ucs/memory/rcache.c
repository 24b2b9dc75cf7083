/* The registration cache, and the index of its entries that a whole process shares. */
#include <ucs/memory/rcache.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/memory/heap.h>
#include <ucs/sys/lock.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* Each unmapping in a watched mapping waits for a scan of the entries. */
enum { MAX_ENTRIES = 4096 };

/* Entries may overlap. One that lies further back than this is missed, and pinned again. */
enum { LOOKUP_STEPS = 64 };

/* The entries of all caches in the process, by their start. The watch's lock guards them all. */
typedef struct ucs_rcache_index {
    ucs_page_watch_t watch;
    pid_t owner;
    size_t count;
    ucs_rcache_entry_t *entries[MAX_ENTRIES];
} index_t;

static const ucs_setting_t enable = {
    .name = "RCACHE_ENABLE",
    .default_text = "try",
    .syntax = &ucs_syntax_try,
    .help = "Keep buffers registered with an RDMA device between transfers. It takes userfaultfd, "
            "and one thread. With try, a process that is refused those copies its data, or "
            "registers it for each transfer; with y, it goes without RDMA.",
};

static const ucs_setting_t max_size = {
    .name = "RCACHE_MAX_SIZE",
    .default_text = "auto",
    .syntax = &ucs_syntax_threshold,
    .help = "How much memory stays registered, divided among the devices. With auto, an eighth of "
            "the host's memory, or half of ulimit -l if that applies and is less.",
    .is_shared = true,
};

static const ucs_setting_t all_mappings = {
    .name = "RCACHE_ALL_MAPPINGS",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help = "Also keep memory that is not from glibc's malloc, such as another allocator's. The "
            "program's mremap then fails on a mapping that it has extended by mmap or mprotect.",
};

ucs_setting_group_t ucs_rcache_settings = {&enable, &max_size, &all_mappings, NULL};

static bool overlap(ucs_range_t a, ucs_range_t b)
{
    return a.start < b.end && b.start < a.end;
}

static size_t size_of(const ucs_rcache_entry_t *entry)
{
    return entry->pages.end - entry->pages.start;
}

static ucs_rcache_entry_t *entry_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucs_rcache_entry_t, link);
}

/* How many entries start at or before this address. */
static size_t position_after(const index_t *index, uintptr_t address)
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

static void remove_at(index_t *index, size_t at)
{
    ucs_rcache_entry_t *entry = index->entries[at];

    memmove(&index->entries[at], &index->entries[at + 1], (--index->count - at) * sizeof(void *));
    entry->is_indexed = false;
    entry->cache->size -= size_of(entry);
    if (entry->users == 0) {
        ucs_list_remove(&entry->link);
        ucs_list_append(&entry->cache->dead, &entry->link);
    }
}

static void on_loss(ucs_page_watch_t *watch, ucs_range_t range)
{
    index_t *index = ucs_container_of(watch, index_t, watch);

    for (size_t at = position_after(index, range.end); at-- > 0;) {
        if (overlap(index->entries[at]->pages, range)) {
            remove_at(index, at);
        }
    }
}

static void evict(index_t *index, ucs_rcache_entry_t *entry)
{
    size_t at = position_after(index, entry->pages.start) - 1;

    while (index->entries[at] != entry) {
        at--;
    }
    remove_at(index, at);
}

static void destroy(ucs_rcache_entry_t *entry)
{
    entry->cache->unpin(entry->handle);
    free(entry);
}

/* Unpinning frees memory, so it waits until the lock is let go. */
static void unlock_and_sweep(ucs_rcache_t *cache)
{
    ucs_list_t dead;

    ucs_list_move(&dead, &cache->dead);
    pthread_mutex_unlock(&cache->index->watch.lock);
    ucs_list_for_each (link, &dead) {
        destroy(entry_at(link));
    }
}

/* A forked child has its parent's index, but neither its thread nor its watched ranges. */
static ucs_status_t open_index(index_t **index_p, ucs_reason_t *reason)
{
    static ucs_process_lock_t lock;
    static index_t *shared;
    ucs_status_t status = UCS_OK;

    ucs_process_lock(&lock);
    if (shared == NULL || shared->owner != getpid()) {
        index_t *index = calloc(1, sizeof(*index));

        status =
            index != NULL ? ucs_page_watch_open(&index->watch, reason) : ucs_fail_memory(reason);
        if (status == UCS_OK) {
            index->watch.on_loss = on_loss;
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

static size_t automatic_size(void)
{
    return ucs_min((size_t)sysconf(_SC_PHYS_PAGES) * ucs_page_size() / 8, ucs_lockable_bytes() / 2);
}

ucs_status_t ucs_rcache_init(ucs_rcache_t *cache, const ucs_config_t *config, ucs_reason_t *reason)
{
    static _Atomic pid_t last_told;
    ucs_choice_t wanted = ucs_config_get(config, &enable).choice;
    size_t size = ucs_config_get(config, &max_size).size;
    ucs_reason_t refusal;

    cache->index = NULL;
    cache->max_size = size != UCS_SIZE_AUTO ? size : automatic_size();
    cache->keeps_all_mappings = ucs_config_get(config, &all_mappings).enabled;
    cache->size = 0;
    ucs_list_init(&cache->idle);
    ucs_list_init(&cache->dead);
    if (wanted == UCS_CHOICE_NO || open_index(&cache->index, &refusal) == UCS_OK) {
        return UCS_OK;
    }
    if (atomic_exchange(&last_told, getpid()) != getpid()) {
        ucs_diag("registering memory for each transfer, or copying it: %s", refusal.text);
    }
    return wanted == UCS_CHOICE_TRY
               ? UCS_OK
               : ucs_fail(reason, UCS_ERR_UNSUPPORTED, "UCX_RCACHE_ENABLE=y: %s", refusal.text);
}

void ucs_rcache_purge(ucs_rcache_t *cache)
{
    if (cache->index != NULL) {
        pthread_mutex_lock(&cache->index->watch.lock);
        while (!ucs_list_is_empty(&cache->idle)) {
            evict(cache->index, entry_at(cache->idle.next));
        }
        unlock_and_sweep(cache);
    }
}

static ucs_rcache_entry_t *find(ucs_rcache_t *cache, ucs_range_t pages, unsigned rights)
{
    index_t *index = cache->index;
    ucs_rcache_entry_t *found = NULL;
    size_t after;

    ucs_page_watch_lock_current(&index->watch);
    after = position_after(index, pages.start);
    for (size_t step = 1; found == NULL && step <= ucs_min(after, LOOKUP_STEPS); step++) {
        ucs_rcache_entry_t *entry = index->entries[after - step];

        if (entry->cache == cache && entry->pages.end >= pages.end &&
            (entry->rights & rights) == rights) {
            found = entry;
            found->users++;
            ucs_list_remove(&found->link);
        }
    }
    unlock_and_sweep(cache);
    return found;
}

static bool has_room(const ucs_rcache_t *cache, size_t size)
{
    return cache->size + size <= cache->max_size && cache->index->count < MAX_ENTRIES;
}

/* A watch can make mremap fail, so the program's own mappings get none unless the user allows. */
static bool start_watching(ucs_rcache_t *cache, const void *address, ucs_range_t pages)
{
    static _Atomic bool has_told;
    ucs_page_watch_t *watch = &cache->index->watch;
    ucs_range_t whole;

    if (!ucs_page_watch_covers(watch, pages)) {
        return false;
    }
    whole =
        cache->keeps_all_mappings ? ucs_mappings_around(pages) : ucs_heap_around(address, pages);
    if (ucs_range_holds(whole, pages)) {
        return ucs_page_watch_start(watch) && ucs_page_watch_add(watch, whole);
    }
    if (!atomic_exchange(&has_told, true)) {
        ucs_diag("registering the buffer at %p for each transfer: it is not known to be malloc's "
                 "(UCX_RCACHE_ALL_MAPPINGS)",
                 address);
    }
    return false;
}

static void keep(ucs_rcache_t *cache, const void *address, ucs_rcache_entry_t *entry)
{
    index_t *index = cache->index;

    if (size_of(entry) > cache->max_size || !start_watching(cache, address, entry->pages)) {
        return;
    }
    pthread_mutex_lock(&index->watch.lock);
    while (!has_room(cache, size_of(entry)) && !ucs_list_is_empty(&cache->idle)) {
        evict(index, entry_at(cache->idle.next));
    }
    if (has_room(cache, size_of(entry))) {
        size_t at = position_after(index, entry->pages.start);

        memmove(&index->entries[at + 1], &index->entries[at],
                (index->count++ - at) * sizeof(void *));
        index->entries[at] = entry;
        entry->is_indexed = true;
        cache->size += size_of(entry);
    }
    unlock_and_sweep(cache);
}

ucs_rcache_entry_t *ucs_rcache_get(ucs_rcache_t *cache, const void *address, size_t length,
                                   unsigned rights)
{
    ucs_range_t pages = ucs_pages_of((uintptr_t)address, length);
    ucs_rcache_entry_t *entry = cache->index != NULL ? find(cache, pages, rights) : NULL;
    void *handle;

    if (entry != NULL) {
        return entry;
    }
    handle = cache->pin(cache, pages, rights);
    entry = handle != NULL ? malloc(sizeof(*entry)) : NULL;
    if (entry == NULL) {
        if (handle != NULL) {
            cache->unpin(handle);
        }
        return NULL;
    }
    *entry = (ucs_rcache_entry_t){handle, cache, pages, rights, .users = 1};
    ucs_list_init(&entry->link);
    if (cache->index != NULL) {
        keep(cache, address, entry);
    }
    return entry;
}

void ucs_rcache_put(ucs_rcache_entry_t *entry, bool may_keep)
{
    ucs_rcache_t *cache = entry->cache;

    if (cache->index == NULL) {
        destroy(entry);
        return;
    }
    pthread_mutex_lock(&cache->index->watch.lock);
    if (entry->is_indexed && !may_keep) {
        evict(cache->index, entry);
    }
    ucs_assert(entry->users > 0);
    if (--entry->users == 0) {
        ucs_list_append(entry->is_indexed ? &cache->idle : &cache->dead, &entry->link);
    }
    unlock_and_sweep(cache);
}

bool ucs_rcache_is_wanted(const ucs_config_t *config)
{
    return ucs_config_get(config, &enable).choice != UCS_CHOICE_NO;
}
