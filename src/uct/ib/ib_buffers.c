/* The library's own registered buffers, and the receive queues that hold some of them. */
#include <uct/ib/ib_rail.h>

#include <sys/mman.h>
#include <ucs/sys/sys.h>

enum {
    BUFFERS_PER_SLAB = 32,
    REFILL_BATCH = 16, /* one doorbell posts this many */
};

#define RETRY_SECONDS 1.0

typedef struct ib_slab {
    struct ib_slab *next;
    struct ibv_mr *region;
    _Alignas(UCS_CACHE_LINE) char buffers[];
} ib_slab_t;

static size_t stride_of(const ib_pool_t *pool)
{
    return ucs_align_up(sizeof(ib_buffer_t) + pool->size, UCS_CACHE_LINE);
}

static size_t slab_size(const ib_pool_t *pool)
{
    return sizeof(ib_slab_t) + BUFFERS_PER_SLAB * stride_of(pool);
}

ucs_status_t ib_pool_grow(ib_pool_t *pool, ucs_reason_t *reason)
{
    ib_port_t *port = pool->rail->port;
    ib_slab_t *slab =
        mmap(NULL, slab_size(pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucs_status_t status = UCS_OK;
    bool is_placed;

    if (slab == MAP_FAILED) {
        return ucs_fail_errno(reason, "mapping buffers");
    }
    is_placed = ucs_numa_prefer(port->place.node);
    slab->region = ib_register(port, (uintptr_t)slab, slab_size(pool),
                               IBV_ACCESS_LOCAL_WRITE | ib_ordering_of(port));
    if (slab->region == NULL) {
        status = ib_fail_errno(reason, port->name, "registering buffers");
        munmap(slab, slab_size(pool));
    }
    ucs_numa_restore(is_placed);
    if (status != UCS_OK) {
        return status;
    }
    slab->next = pool->slabs;
    pool->slabs = slab;
    for (size_t i = 0; i < BUFFERS_PER_SLAB; i++) {
        ib_buffer_t *buffer = (ib_buffer_t *)(void *)(slab->buffers + i * stride_of(pool));

        *buffer = (ib_buffer_t){.pool = pool, .key = slab->region->lkey, .users = 1};
        ib_buffer_drop(buffer);
    }
    return UCS_OK;
}

bool ib_pool_try_to_grow(ib_pool_t *pool)
{
    ucs_reason_t reason;

    if (pool->refused_at != 0 && ucs_now() < pool->refused_at + RETRY_SECONDS) {
        return false;
    }
    if (ib_pool_grow(pool, &reason) == UCS_OK) {
        return true;
    }
    if (pool->refused_at == 0) {
        ucs_warn("going on with few buffers, and so more slowly: %s", reason.text);
    }
    pool->refused_at = ucs_now();
    return false;
}

void ib_pool_cleanup(ib_pool_t *pool)
{
    while (pool->slabs != NULL) {
        ib_slab_t *slab = pool->slabs;

        pool->slabs = slab->next;
        verbs.ibv_dereg_mr(slab->region);
        munmap(slab, slab_size(pool));
    }
}

/* A receive queue takes at most a quarter of the memory that may be locked. */
void ib_recv_queue_init(ib_recv_queue_t *recvs, ib_rail_t *rail, size_t size, size_t limit)
{
    size_t most = ucs_clamp(ucs_lockable_bytes() / 4 / size, BUFFERS_PER_SLAB, limit);

    *recvs = (ib_recv_queue_t){{rail, .size = size}, .limit = most};
}

static size_t wanted_in(const ib_recv_queue_t *recvs)
{
    return recvs->is_flushing ? 0 : ucs_min(recvs->demand + IB_SPARE_RECEIVES, recvs->limit);
}

static void on_received(ib_work_t *work, const struct ibv_wc *completion)
{
    ib_buffer_t *buffer = ucs_container_of(work, ib_buffer_t, work);
    ib_recv_queue_t *recvs = ucs_container_of(buffer->pool, ib_recv_queue_t, pool);
    ib_rail_t *rail = recvs->pool.rail;
    size_t skipped = recvs->qp != NULL ? IB_GRH_BYTES : 0;

    ucs_assert(recvs->posted > 0);
    recvs->posted--;
    if (ucs_likely(completion->status == IBV_WC_SUCCESS &&
                   completion->byte_len >= skipped + sizeof(ib_frame_t))) {
        rail->on_frame(rail, (const ib_frame_t *)(void *)(buffer->bytes + skipped),
                       completion->byte_len - skipped);
    }
    ib_buffer_drop(buffer);
    if (recvs->posted + REFILL_BATCH <= wanted_in(recvs)) {
        ib_recv_queue_refill(recvs);
    } else if (ucs_unlikely(recvs->is_flushing)) {
        ib_datagrams_recover(rail->datagrams);
    }
}

/* Posts at most `wanted` receives at once, and returns how many. */
static size_t post_receives(ib_recv_queue_t *recvs, size_t wanted)
{
    struct ibv_recv_wr requests[REFILL_BATCH];
    struct ibv_sge pieces[REFILL_BATCH];
    struct ibv_recv_wr *refused = NULL;
    size_t count = 0;

    for (ib_buffer_t *buffer; count < wanted && (buffer = ib_buffer_take(&recvs->pool)); count++) {
        buffer->work.on_completion = on_received;
        pieces[count] = (struct ibv_sge){(uintptr_t)buffer->bytes, recvs->pool.size, buffer->key};
        requests[count] =
            (struct ibv_recv_wr){(uintptr_t)&buffer->work, &requests[count + 1], &pieces[count], 1};
    }
    if (count == 0) {
        return 0;
    }
    requests[count - 1].next = NULL;
    if ((recvs->qp != NULL ? ibv_post_recv(recvs->qp, requests, &refused)
                           : ibv_post_srq_recv(recvs->shared, requests, &refused)) != 0) {
        for (refused = refused != NULL ? refused : requests; refused != NULL; count--) {
            ib_buffer_drop(ucs_container_of((uintptr_t)refused->wr_id, ib_buffer_t, work));
            refused = refused->next;
        }
    }
    recvs->posted += count;
    return count;
}

void ib_recv_queue_refill(ib_recv_queue_t *recvs)
{
    size_t wanted = wanted_in(recvs);

    while (recvs->posted < wanted &&
           post_receives(recvs, ucs_min(wanted - recvs->posted, REFILL_BATCH)) > 0) {
    }
}
