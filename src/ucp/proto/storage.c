/*
 * Messages come from the heap, and longer ones leave their blocks for the next. The heap would give
 * such pages back at once, and then take a fault for each again. A flood has slabs, which go as it
 * ebbs.
 */
#include <ucp/proto/storage.h>

#include <ucs/sys/process.h>

#define FLOOD_BYTES (16 * UCS_MIB)
#define SHORTEST_KEPT (4 * UCS_KIB)
#define LONGEST_KEPT (5 * UCS_MIB) /* by default, no eager message is over 4 */
#define KEEP_SECONDS 1.0

enum {
    EBB = 8,      /* a flood has ebbed at this fraction of its peak */
    STEP_BITS = 2 /* four sizes to a doubling, so a block serves messages of other lengths too */
};

/* With the envelopes, which the budget leaves out. */
static size_t footprint(ucp_worker_h worker)
{
    return worker->held + worker->tags.unexpected.count * sizeof(ucp_stored_t);
}

static bool is_worth_keeping(ucp_worker_h worker, size_t size)
{
    return size >= SHORTEST_KEPT && size <= LONGEST_KEPT && worker->storage.keeps_blocks;
}

static unsigned step_bits(size_t size)
{
    return 63 - __builtin_clzl(size) - STEP_BITS;
}

static void **spares_of(ucp_worker_h worker, size_t size)
{
    size_t doublings = step_bits(size) - step_bits(SHORTEST_KEPT);
    size_t index = (doublings << STEP_BITS) + (size >> step_bits(size)) % UCS_BIT(STEP_BITS);

    ucs_assert(index < UCP_SPARE_SIZES);
    return &worker->storage.spares[index];
}

static void free_spares(ucp_worker_h worker)
{
    for (size_t i = 0; i < UCP_SPARE_SIZES; i++) {
        for (void *block; (block = worker->storage.spares[i]) != NULL;) {
            worker->storage.spares[i] = *(void **)block;
            ucs_slab_free(block);
        }
    }
    worker->storage.spare_bytes = 0;
}

static void on_expiry(ucs_timer_t *timer)
{
    free_spares(ucs_container_of(timer, struct ucp_worker, storage.expiry));
}

void ucp_storage_init(ucp_worker_h worker)
{
    /* A checker of memory must see each block freed. */
#ifndef __SANITIZE_ADDRESS__
    worker->storage.keeps_blocks = !ucs_runs_under_memcheck();
#endif
    ucs_timer_init(&worker->storage.expiry, on_expiry);
}

void ucp_storage_cleanup(ucp_worker_h worker)
{
    ucs_timer_stop(&worker->storage.expiry);
    free_spares(worker);
    ucs_slabs_cleanup(&worker->storage.flood);
}

static void *allocate(ucp_worker_h worker, size_t size)
{
    if (footprint(worker) > FLOOD_BYTES) {
        return ucs_slab_alloc(&worker->storage.flood, size);
    }
    if (is_worth_keeping(worker, size)) {
        void **first;

        size = ucs_align_up(size, UCS_BIT(step_bits(size)));
        first = spares_of(worker, size);
        if (*first != NULL) {
            void *block = *first;

            *first = *(void **)block;
            worker->storage.spare_bytes -= size;
            return block;
        }
    }
    return ucs_slab_alloc(NULL, size);
}

void *ucp_storage_alloc(ucp_worker_h worker, size_t size)
{
    void *block = allocate(worker, size);

    if (block == NULL && worker->storage.spare_bytes > 0) {
        free_spares(worker);
        block = allocate(worker, size);
    }
    return block;
}

void ucp_storage_free(ucp_worker_h worker, void *block)
{
    size_t size = block != NULL ? ucs_slab_heap_size(block) : 0;

    if (!is_worth_keeping(worker, size) ||
        worker->storage.spare_bytes + size > ucs_min(FLOOD_BYTES, worker->budget.limit / 4)) {
        ucs_slab_free(block);
        return;
    }
    *(void **)block = *spares_of(worker, size);
    *spares_of(worker, size) = block;
    worker->storage.spare_bytes += size;
    ucs_timer_start_once(&worker->events, &worker->storage.expiry, KEEP_SECONDS);
}

void ucp_storage_note_growth(ucp_worker_h worker)
{
    worker->storage.peak = ucs_max(worker->storage.peak, footprint(worker));
}

void ucp_storage_note_free(ucp_worker_h worker)
{
    if (worker->storage.peak > FLOOD_BYTES && footprint(worker) < worker->storage.peak / EBB) {
        worker->storage.peak = footprint(worker);
        ucs_hash_shrink(&worker->tags.unexpected);
    }
    if (worker->storage.flood.spare_count > 0 && footprint(worker) < FLOOD_BYTES / EBB) {
        ucs_slabs_trim(&worker->storage.flood);
    }
}
