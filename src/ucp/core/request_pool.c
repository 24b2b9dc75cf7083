/*
 * A worker's spare requests, which it allocates in blocks.
 *
 * The first blocks last as long as the worker. Those that a flood adds are mapped apart, and give
 * their pages back once all their requests have been spare for a while. They stay mapped, since
 * some programs look at a request after they have freed it.
 */
#include <ucp/core/request.h>

#include <stdlib.h>
#include <sys/mman.h>
#include <ucs/sys/shm.h>

enum {
    REQUESTS_PER_BLOCK = 32,
    LASTING_REQUESTS = 512,
    LONGEST_TRIM_SECONDS = 8 /* a trim visits every spare request, so futile ones get rarer */
};

#define MAPPED_BLOCK_BYTES (256 * UCS_KIB)
#define SPARE_MARK (-1.0) /* in `since`, which every use of a request overwrites */

typedef struct {
    ucs_list_t link;
    size_t count;
    size_t mapped_bytes; /* 0 if it is from the heap */
    _Alignas(UCS_CACHE_LINE) char requests[];
} block_t;

/* An odd number of lines, or a window of requests would crowd into a few of the cache's sets. */
static size_t stride_of(ucp_context_h context)
{
    return ucs_align_up(sizeof(ucp_request_t) + context->request_size, UCS_CACHE_LINE) |
           UCS_CACHE_LINE;
}

static block_t *block_at(ucs_list_t *link)
{
    return ucs_container_of(link, block_t, link);
}

static ucp_request_t *request_in(ucp_context_h context, block_t *block, size_t index)
{
    return (ucp_request_t *)(void *)(block->requests + index * stride_of(context));
}

static block_t *make_block(ucp_worker_h worker)
{
    size_t stride = stride_of(worker->context);
    size_t bytes = sizeof(block_t) + REQUESTS_PER_BLOCK * stride;
    bool is_mapped = worker->pool.count >= LASTING_REQUESTS;
    void *memory = is_mapped ? NULL : aligned_alloc(UCS_CACHE_LINE, bytes);
    ucs_reason_t reason;

    if (is_mapped) {
        bytes = ucs_max(bytes, MAPPED_BLOCK_BYTES);
        ucs_map_pages(-1, 0, bytes, &memory, &reason);
    }
    if (memory != NULL) {
        *(block_t *)memory = (block_t){.count = (bytes - sizeof(block_t)) / stride,
                                       .mapped_bytes = is_mapped ? bytes : 0};
    }
    return memory;
}

static void trim_later(ucp_worker_h worker, unsigned seconds)
{
    worker->pool.trim_seconds = seconds;
    ucs_timer_start(&worker->events, &worker->pool.timer, seconds);
}

bool ucp_request_pool_grow(ucp_worker_h worker)
{
    ucp_context_h context = worker->context;
    ucs_list_t *emptied = ucs_list_pop(&worker->pool.emptied);
    block_t *block = emptied != NULL ? block_at(emptied) : make_block(worker);

    if (block == NULL) {
        ucs_error("cannot make a request: " UCS_OUT_OF_MEMORY);
        return false;
    }
    ucs_list_append(&worker->pool.blocks, &block->link);
    worker->pool.count += block->count;
    for (size_t i = block->count; i-- > 0;) {
        ucp_request_t *request = request_in(context, block, i);

        request->worker = worker;
        if (context->request_init != NULL) {
            context->request_init(request + 1);
        }
        ucp_request_make_spare(request);
    }
    if (block->mapped_bytes > 0) {
        trim_later(worker, 1);
    }
    return true;
}

static void retire_requests(ucp_worker_h worker, block_t *block)
{
    ucp_context_h context = worker->context;

    for (size_t i = 0; context->request_cleanup != NULL && i < block->count; i++) {
        context->request_cleanup(request_in(context, block, i) + 1);
    }
    ucs_list_remove(&block->link);
    worker->pool.count -= block->count;
}

static bool is_all_spare(ucp_context_h context, block_t *block)
{
    for (size_t i = 0; i < block->count; i++) {
        if (request_in(context, block, i)->since != SPARE_MARK) {
            return false;
        }
    }
    return true;
}

static void empty(ucp_worker_h worker, block_t *block)
{
    block_t header;

    retire_requests(worker, block);
    header = *block;
    madvise(block, header.mapped_bytes, MADV_DONTNEED);
    *block = header;
    ucs_list_append(&worker->pool.emptied, &block->link);
}

/* The spare list is made anew, with the lasting requests first, so that the others fall idle. */
static void trim(ucs_timer_t *timer)
{
    ucp_worker_h worker = ucs_container_of(timer, struct ucp_worker, pool.timer);
    ucp_context_h context = worker->context;
    ucs_list_t *blocks = &worker->pool.blocks;
    size_t before = worker->pool.count;

    while (worker->spare_requests != NULL) {
        ucp_request_take_spare(worker)->since = SPARE_MARK;
    }
    for (ucs_list_t *link = blocks->prev, *earlier; link != blocks; link = earlier) {
        block_t *block = block_at(link);

        earlier = link->prev;
        if (block->mapped_bytes > 0 && is_all_spare(context, block)) {
            empty(worker, block);
            continue;
        }
        for (size_t i = block->count; i-- > 0;) {
            if (request_in(context, block, i)->since == SPARE_MARK) {
                ucp_request_make_spare(request_in(context, block, i));
            }
        }
    }
    if (worker->pool.count > LASTING_REQUESTS) {
        trim_later(worker, worker->pool.count < before
                               ? 1
                               : (unsigned)ucs_min(2 * (size_t)worker->pool.trim_seconds,
                                                   LONGEST_TRIM_SECONDS));
    }
}

void ucp_request_pool_init(ucp_worker_h worker)
{
    ucs_list_init(&worker->pool.blocks);
    ucs_list_init(&worker->pool.emptied);
    ucs_timer_init(&worker->pool.timer, trim);
}

void ucp_request_pool_cleanup(ucp_worker_h worker)
{
    ucs_timer_stop(&worker->pool.timer);
    ucs_list_for_each (link, &worker->pool.blocks) {
        retire_requests(worker, block_at(link));
        ucs_list_append(&worker->pool.emptied, link);
    }
    ucs_list_for_each (link, &worker->pool.emptied) {
        if (block_at(link)->mapped_bytes > 0) {
            munmap(block_at(link), block_at(link)->mapped_bytes);
        } else {
            free(block_at(link));
        }
    }
}
