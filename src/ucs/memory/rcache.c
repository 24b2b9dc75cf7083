/* Pinning, keeping and unpinning a cache's entries. */
#include <ucs/memory/rcache.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <ucs/memory/rcache_index.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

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
    .help =
        "Also keep memory that is neither from glibc's malloc nor given to ucp_mem_map, such as "
        "another allocator's. The program's mremap then fails on a mapping that it has extended "
        "by mmap or mprotect.",
};

ucs_setting_group_t ucs_rcache_settings = {&enable, &max_size, &all_mappings, NULL};

static ucs_rcache_entry_t *entry_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucs_rcache_entry_t, link);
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
    if (wanted == UCS_CHOICE_NO || ucs_rcache_index_open(&cache->index, &refusal) == UCS_OK) {
        return UCS_OK;
    }
    if (atomic_exchange(&last_told, getpid()) != getpid()) {
        ucs_diag("registering memory for each transfer, or copying it: %s", refusal.text);
    }
    return wanted == UCS_CHOICE_TRY
               ? UCS_OK
               : ucs_fail(reason, UCS_ERR_UNSUPPORTED, "UCX_RCACHE_ENABLE=y: %s", refusal.text);
}

/* The admission's lock makes this wait for a withdrawal that is still unpinning our entries. */
void ucs_rcache_purge(ucs_rcache_t *cache)
{
    if (cache->index != NULL) {
        pthread_mutex_lock(&cache->index->admission.lock);
        pthread_mutex_lock(&cache->index->watch.lock);
        while (!ucs_list_is_empty(&cache->idle)) {
            ucs_rcache_index_remove(cache->index, entry_at(cache->idle.next));
        }
        unlock_and_sweep(cache);
        pthread_mutex_unlock(&cache->index->admission.lock);
    }
}

static ucs_rcache_entry_t *find(ucs_rcache_t *cache, ucs_range_t pages, unsigned rights)
{
    ucs_rcache_entry_t *found;

    ucs_page_watch_lock_current(&cache->index->watch);
    found = ucs_rcache_index_find(cache, pages, rights);
    if (found != NULL) {
        found->users++;
        ucs_list_remove(&found->link);
    }
    unlock_and_sweep(cache);
    return found;
}

static bool has_room(const ucs_rcache_t *cache, size_t size)
{
    return cache->size + size <= cache->max_size && cache->index->count < UCS_RCACHE_MAX_ENTRIES;
}

static void insert(ucs_rcache_t *cache, ucs_rcache_entry_t *entry)
{
    ucs_rcache_index_t *index = cache->index;

    pthread_mutex_lock(&index->watch.lock);
    while (!has_room(cache, ucs_rcache_size_of(entry)) && !ucs_list_is_empty(&cache->idle)) {
        ucs_rcache_index_remove(index, entry_at(cache->idle.next));
    }
    if (has_room(cache, ucs_rcache_size_of(entry))) {
        ucs_rcache_index_add(index, entry);
    }
    unlock_and_sweep(cache);
}

static void keep(ucs_rcache_t *cache, const void *address, ucs_rcache_entry_t *entry)
{
    ucs_admission_t *admission = &cache->index->admission;

    pthread_mutex_lock(&admission->lock);
    if (ucs_rcache_size_of(entry) <= cache->max_size &&
        ucs_admit(admission,
                  &(ucs_candidate_t){address, entry->pages, cache->keeps_all_mappings})) {
        insert(cache, entry);
    }
    pthread_mutex_unlock(&admission->lock);
}

static ucs_rcache_entry_t *create(ucs_rcache_t *cache, ucs_range_t pages, unsigned rights)
{
    void *handle = cache->pin(cache, pages, rights);
    ucs_rcache_entry_t *entry = handle != NULL ? malloc(sizeof(*entry)) : NULL;

    if (entry != NULL) {
        *entry = (ucs_rcache_entry_t){handle, cache, pages, rights, .users = 1};
        ucs_list_init(&entry->link);
    } else if (handle != NULL) {
        cache->unpin(handle);
    }
    return entry;
}

/* NULL unless the pages are a part of declared memory, of which more could be pinned. */
static ucs_rcache_entry_t *create_wider(ucs_rcache_t *cache, ucs_range_t pages, unsigned rights)
{
    ucs_admission_t *admission = &cache->index->admission;
    ucs_range_t wider;

    pthread_mutex_lock(&admission->lock);
    wider = ucs_admission_widen(admission, pages);
    pthread_mutex_unlock(&admission->lock);
    return !ucs_range_holds(pages, wider) && wider.end - wider.start <= cache->max_size / 4
               ? create(cache, wider, rights | cache->write_rights)
               : NULL;
}

ucs_rcache_entry_t *ucs_rcache_get(ucs_rcache_t *cache, const void *address, size_t length,
                                   unsigned rights)
{
    ucs_range_t pages = ucs_pages_of((uintptr_t)address, length);
    ucs_rcache_entry_t *entry;

    if (cache->index == NULL) {
        return create(cache, pages, rights);
    }
    entry = find(cache, pages, rights);
    if (entry != NULL) {
        return entry;
    }
    entry = create_wider(cache, pages, rights);
    entry = entry != NULL ? entry : create(cache, pages, rights);
    if (entry != NULL) {
        keep(cache, address, entry);
    }
    return entry;
}

bool ucs_rcache_would_keep(ucs_rcache_t *cache, const void *address, size_t length)
{
    ucs_candidate_t candidate = {address, ucs_pages_of((uintptr_t)address, length),
                                 cache->keeps_all_mappings};
    ucs_rcache_index_t *index = cache->index;
    bool would;

    if (index == NULL || candidate.pages.end - candidate.pages.start > cache->max_size) {
        return false;
    }
    pthread_mutex_lock(&index->watch.lock);
    would = ucs_rcache_index_find(cache, candidate.pages, 0) != NULL;
    pthread_mutex_unlock(&index->watch.lock);
    if (!would) {
        pthread_mutex_lock(&index->admission.lock);
        would = ucs_admission_is_likely(&index->admission, &candidate);
        pthread_mutex_unlock(&index->admission.lock);
    }
    return would;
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
        ucs_rcache_index_remove(cache->index, entry);
    }
    ucs_assert(entry->users > 0);
    if (--entry->users == 0) {
        ucs_list_append(entry->is_indexed ? &cache->idle : &cache->dead, &entry->link);
    }
    unlock_and_sweep(cache);
}

void ucs_rcache_declare(ucs_declared_t *declared, const void *address, size_t size,
                        ucs_memory_owner_t owner)
{
    ucs_rcache_index_t *index = ucs_rcache_index_if_open();

    *declared = (ucs_declared_t){.pages = ucs_pages_of((uintptr_t)address, size), .owner = owner};
    if (index != NULL && size > ucs_page_size()) {
        declared->admission = &index->admission;
        pthread_mutex_lock(&index->admission.lock);
        ucs_list_append(index->admission.declared.next, &declared->link);
        pthread_mutex_unlock(&index->admission.lock);
    }
}

void ucs_rcache_withdraw(ucs_declared_t *declared)
{
    ucs_rcache_index_t *index = ucs_rcache_index_if_open();
    ucs_list_t dead;

    if (index == NULL || declared->admission != &index->admission) {
        return;
    }
    declared->admission = NULL;
    ucs_list_init(&dead);
    pthread_mutex_lock(&index->admission.lock);
    ucs_list_remove(&declared->link);
    if (declared->owner == UCS_LIBRARY_MEMORY || declared->is_watched) {
        pthread_mutex_lock(&index->watch.lock);
        ucs_rcache_index_remove_range(index, declared->pages, &dead);
        pthread_mutex_unlock(&index->watch.lock);
    }
    if (declared->is_watched) {
        ucs_page_watch_remove(&index->watch, declared->pages);
    }
    ucs_list_for_each (link, &dead) {
        destroy(entry_at(link));
    }
    pthread_mutex_unlock(&index->admission.lock);
}

bool ucs_rcache_is_wanted(const ucs_config_t *config)
{
    return ucs_config_get(config, &enable).choice != UCS_CHOICE_NO;
}
