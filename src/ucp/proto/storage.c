/*
 * Short messages come from the heap. Longer ones come from slabs that are kept for a while, since
 * the heap would give their pages back at once, and take a fault for each again. A flood has slabs
 * of its own, which go as it ebbs.
 */
#include <ucp/proto/storage.h>

#define FLOOD_BYTES (16 * UCS_MIB)
#define SHORTEST_KEPT (4 * UCS_KIB)
#define LONGEST_KEPT (5 * UCS_MIB) /* by default, no eager message is over 4 */
#define KEEP_SECONDS 1.0

enum {
    EBB = 8, /* a flood has ebbed at this fraction of its peak */
    KEPT_SLABS = 16
};

/* With the envelopes, which the budget leaves out. */
static size_t footprint(ucp_worker_h worker)
{
    return worker->held + worker->tags.unexpected.count * sizeof(ucp_stored_t);
}

static void on_expiry(ucs_timer_t *timer)
{
    ucs_slabs_trim(&ucs_container_of(timer, struct ucp_worker, storage.expiry)->storage.kept);
}

void ucp_storage_init(ucp_worker_h worker)
{
    worker->storage.kept.most_spares = KEPT_SLABS;
    ucs_timer_init(&worker->storage.expiry, on_expiry);
}

void ucp_storage_cleanup(ucp_worker_h worker)
{
    ucs_timer_stop(&worker->storage.expiry);
    ucs_slabs_cleanup(&worker->storage.kept);
    ucs_slabs_cleanup(&worker->storage.flood);
}

void *ucp_storage_alloc(ucp_worker_h worker, size_t size)
{
    if (footprint(worker) > FLOOD_BYTES) {
        return ucs_slab_alloc(&worker->storage.flood, size);
    }
    if (size < SHORTEST_KEPT || size > LONGEST_KEPT) {
        return ucs_slab_alloc(NULL, size);
    }
    /* Four sizes to a doubling, so that a block serves messages of other lengths too. */
    return ucs_slab_alloc(&worker->storage.kept,
                          ucs_align_up(size, UCS_BIT(63 - __builtin_clzl(size)) / 4));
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
    if (worker->storage.kept.spare_count > 0) {
        ucs_timer_start_once(&worker->events, &worker->storage.expiry, KEEP_SECONDS);
    }
}
