/*
 * Puts and gets whose buffer at the origin is GPU memory. Where it is staged, each fragment is a
 * put or get of its own, between the staging and the region.
 */
#include <ucp/rma/rma.h>

#include <stdlib.h>
#include <ucp/gpu/pipeline.h>

typedef struct {
    uct_gpu_copy_t copy;
    ucp_request_t *request;
} shared_copy_t;

static void on_shared_copy_done(uct_gpu_copy_t *copy, ucs_status_t status)
{
    shared_copy_t *shared = ucs_container_of(copy, shared_copy_t, copy);
    ucp_request_t *request = shared->request;

    free(shared);
    ucp_ep_note_copied(request->ep);
    request->result = status;
    ucp_transfer_finish(request, true);
}

/* A region that is gone is left to messages, so that the target gives the verdict. */
static bool start_shared_copy(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    const uct_share_t *share = request->rma.rkey->share;
    uct_gpu_t *gpu = request->buffer.gpu;
    bool is_put = request->copy.is_put;
    void *own = request->buffer.data;
    shared_copy_t *shared;
    void *mapped;

    if ((shared = malloc(sizeof(*shared))) == NULL) {
        return false;
    }
    *shared = (shared_copy_t){{.done = on_shared_copy_done}, request};
    if (ucp_ep_borrow(ep, gpu, share,
                      (uct_bytes_t){(void *)(uintptr_t)request->rma.access.address, request->total},
                      &mapped, &shared->copy.mapping) == UCS_OK &&
        ucp_ep_copy_on_gpu(ep, gpu, &shared->copy, UCT_BETWEEN_DEVICES, is_put ? mapped : own,
                           is_put ? own : mapped, request->total) == UCS_OK) {
        return true;
    }
    free(shared);
    return false;
}

/* Why the region cannot be mapped for this access; NULL if an attempt must tell. */
static const char *obstacle_to_sharing(const ucp_request_t *request, bool may_overtake)
{
    const uct_share_t *share = request->rma.rkey->share;
    const uct_gpus_t *gpus = &request->worker->gpus;

    if (!request->rma.rkey->is_on_gpu || !gpus->options.may_share) {
        return UCP_NO_CUDA_IPC;
    }
    if (share == NULL) {
        return "the key has no IPC handle; the target says why with UCX_LOG_LEVEL=diag, unless its "
               "UCX_TLS lacks cuda_ipc";
    }
    if (share->owner.host != gpus->process.host) {
        return "the peer is on another host";
    }
    if (request->ep->gpu.refused & ucp_sharing_bit(share->sharing)) {
        return "such memory could not be mapped here before";
    }
    return may_overtake ? NULL : "cuda_ipc would overtake the messages before a fence";
}

/* With UCP_ROUTE_SHARED, the copy has started. */
static ucp_route_t choose_route(ucp_request_t *request, bool may_overtake, bool may_copy)
{
    const char *obstacle = obstacle_to_sharing(request, may_overtake);
    const uct_gpus_t *gpus = &request->worker->gpus;
    const uct_share_t *share = request->rma.rkey->share;
    ucp_routing_t routing;
    ucp_route_t route;

    if (ucp_request_is_internal(request)) {
        return UCP_ROUTE_PIECES; /* it is a fragment for which there was no staging */
    }
    ucp_routing_init(&routing, request);
    ucp_routing_offer(&routing, UCP_ROUTE_PIECES, 0);
    if (obstacle != NULL) {
        ucs_reason_add(&routing.why, "%s", obstacle);
    } else {
        ucp_routing_offer(
            &routing, UCP_ROUTE_SHARED,
            !(gpus->options.keeps_mappings && uct_mapping_lasts(share->sharing, share->block)) &&
                !uct_processes_are_same(&share->owner, &gpus->process));
    }
    if (may_copy) {
        ucp_routing_offer_direct(&routing, 0);
    }
    while ((route = ucp_routing_choose(&routing)) == UCP_ROUTE_SHARED &&
           !start_shared_copy(request)) {
        ucs_reason_add(&routing.why, "the region is gone, or cannot be mapped here");
        ucp_routing_withdraw(&routing, route);
    }
    ucp_routing_report(&routing, route);
    request->pipeline.unfinished = 0;
    return route;
}

/* A failure is the access's alone. */
static void finish(ucp_fragment_t *fragment, ucs_status_t status)
{
    ucp_ep_h ep = fragment->ep;
    ucp_request_t *whole = ucp_fragment_end(fragment, UCS_OK);

    ep->worker->fragments--;
    if (whole == NULL) {
        return;
    }
    ucp_ep_note_taken(ep);
    whole->result = whole->result == UCS_OK ? status : whole->result;
    if (ucp_pipeline_has_ended(whole)) {
        ucp_transfer_finish(whole, ep->rma.written == ep->rma.flushed);
    }
}

static void start_part(ucp_fragment_t *fragment)
{
    const ucp_request_t *whole = fragment->whole;
    ucp_request_t *part = ucp_fragment_start_part(fragment, &fragment->ep->operations);

    if (part == NULL) {
        return;
    }
    part->rma.rkey = whole->rma.rkey;
    part->rma.signal_rkey = NULL;
    part->rma.access = whole->rma.access;
    part->rma.access.address += fragment->header.offset;
    part->copy.is_put = whole->copy.is_put;
    /* Not the sends queue, where a fence may be waiting for the whole. */
    ucp_send_post(part, UCP_QUEUE_REPLIES, ucp_transfer_start);
}

static const ucp_fragment_role_t putting = {start_part, finish};
static const ucp_fragment_role_t getting = {NULL, finish};

static ucs_status_t step_staged(ucp_request_t *whole)
{
    ucp_fragment_t *fragment = ucp_fragment_begin(whole, whole->copy.is_put ? &putting : &getting);
    ucp_ep_h ep = whole->ep;
    ucs_status_t status;

    if (fragment == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (!ucp_fragment_take_staging(fragment, false)) {
        ucp_ep_report_route(ep, "piece by piece", UCP_NO_STAGING);
    }
    whole->offset += fragment->header.length;
    /* The fragment may end at once, but its queue still has the whole. */
    whole->pipeline.unfinished++;
    if (fragment->staging == NULL || !whole->copy.is_put) {
        start_part(fragment);
    } else if ((status = ucp_fragment_copy_out(fragment)) != UCS_OK) {
        finish(fragment, status);
    }
    whole->pipeline.unfinished--;
    if (ucp_pipeline_has_ended(whole)) {
        ucp_transfer_signal(whole, ep->rma.written == ep->rma.flushed);
        return UCS_OK;
    }
    return whole->offset < whole->total ? UCS_INPROGRESS : UCP_STEP_DETACHED;
}

bool ucp_gpu_transfer_start(ucp_request_t *request, bool may_overtake, bool *may_copy,
                            ucs_status_t *status)
{
    ucp_route_t route;

    if (!ucp_buffer_is_on_gpu(&request->buffer)) {
        return false;
    }
    route = choose_route(request, may_overtake, *may_copy);
    *may_copy = route == UCP_ROUTE_DIRECT;
    if (route == UCP_ROUTE_DIRECT || route == UCP_ROUTE_PIECES) {
        return false;
    }
    ucp_request_move(request, route == UCP_ROUTE_SHARED ? UCP_REQUEST_COPYING : UCP_REQUEST_ACTIVE);
    request->exposure = UCP_BUFFER_PINNED;
    ucp_rma_hold_fence(request);
    request->step = step_staged;
    *status = route == UCP_ROUTE_SHARED ? UCP_STEP_DETACHED : step_staged(request);
    return true;
}
