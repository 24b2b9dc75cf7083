/* A worker's spare requests, which it allocates in blocks and keeps until its end. */
#include <ucp/core/request.h>

#include <stdlib.h>

enum { REQUESTS_PER_BLOCK = 32 };

typedef struct {
    ucs_list_t link;
    _Alignas(UCS_CACHE_LINE) char requests[];
} block_t;

/* An odd number of lines, or a window of requests would crowd into a few of the cache's sets. */
static size_t stride_of(ucp_context_h context)
{
    return ucs_align_up(sizeof(ucp_request_t) + context->request_size, UCS_CACHE_LINE) |
           UCS_CACHE_LINE;
}

static ucp_request_t *request_in(ucp_context_h context, block_t *block, size_t index)
{
    return (ucp_request_t *)(void *)(block->requests + index * stride_of(context));
}

bool ucp_request_pool_grow(ucp_worker_h worker)
{
    ucp_context_h context = worker->context;
    block_t *block =
        aligned_alloc(UCS_CACHE_LINE, sizeof(*block) + REQUESTS_PER_BLOCK * stride_of(context));

    if (block == NULL) {
        ucs_error("cannot make a request: " UCS_OUT_OF_MEMORY);
        return false;
    }
    ucs_list_append(&worker->request_blocks, &block->link);
    for (size_t i = REQUESTS_PER_BLOCK; i-- > 0;) {
        ucp_request_t *request = request_in(context, block, i);

        request->worker = worker;
        if (context->request_init != NULL) {
            context->request_init(request + 1);
        }
        ucp_request_make_spare(request);
    }
    return true;
}

void ucp_request_pool_cleanup(ucp_worker_h worker)
{
    ucp_context_h context = worker->context;

    ucs_list_for_each (link, &worker->request_blocks) {
        block_t *block = ucs_container_of(link, block_t, link);

        for (size_t i = 0; context->request_cleanup != NULL && i < REQUESTS_PER_BLOCK; i++) {
            context->request_cleanup(request_in(context, block, i) + 1);
        }
        free(block);
    }
}
