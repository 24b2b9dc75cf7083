/* Flushes and fences: markers in the sends queue that wait for what is ahead of them. */
#include <ucp/proto/send.h>
#include <ucp/rma/rma.h>

static bool has_arrived(ucp_ep_h ep)
{
    return ep->open == NULL || ep->open->transport->flush == NULL ||
           ep->open->transport->flush(ep->open);
}

static bool has_held_back(ucp_ep_h ep)
{
    return ucp_send_has_parked(ep, UCP_SERVICE_TAG) || ucp_send_has_parked(ep, UCP_SERVICE_AM) ||
           ep->send.deferred > 0;
}

static bool is_flushed(ucp_ep_h ep)
{
    return ucp_rma_is_quiet(ep) && ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_STREAM]) &&
           !has_held_back(ep) && (ep->conn == NULL || ep->conn->released == ep->conn->posted) &&
           has_arrived(ep);
}

/* What the peer has told us to hold back is not waited for, or it would hold up one-sided access.
 */
static bool awaits_parked(ucp_ep_h ep, ucp_service_t service)
{
    return ucp_send_has_parked(ep, service) && !ep->credit.is_denied[service] &&
           !ep->envelopes[service].must_hold;
}

static bool has_earlier_messages(const ucp_request_t *marker)
{
    ucp_ep_h ep = marker->ep;
    ucs_list_t *stream = &ep->send.queues[UCP_QUEUE_STREAM];

    return ep->send.is_mid_message ||
           (!ucs_list_is_empty(stream) && ucp_request_at(stream->next)->ticket < marker->ticket) ||
           awaits_parked(ep, UCP_SERVICE_TAG) || awaits_parked(ep, UCP_SERVICE_AM);
}

/* A put's signal may be waiting in the control queue. */
static ucs_status_t step_fence(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    return ep->rma.unfinished == 0 && ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_CONTROL])
               ? UCS_OK
               : UCS_ERR_NO_RESOURCE;
}

ucs_status_t ucp_flush_ask(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    ucs_status_t status =
        ucp_pacing_allows(ep) ? ucp_request_expect_answer(request) : UCS_ERR_NO_RESOURCE;

    if (status == UCS_OK) {
        status = ucp_step_header(request, UCP_HEADER(UCP_MSG_FLUSH, request->id));
    }
    if (status == UCS_OK) {
        request->confirms = ep->rma.written;
        ucp_request_move(request, UCP_REQUEST_FLUSHING);
        ucp_pacing_note_asked(ep);
    }
    return status;
}

static ucs_status_t step_flush(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    ucs_status_t status;

    if (step_fence(request) != UCS_OK || has_earlier_messages(request)) {
        return UCS_ERR_NO_RESOURCE;
    }
    status = has_held_back(ep) ? ucp_send_buffer_held_back(request) : UCS_OK;
    if (status != UCS_OK) {
        return status;
    }
    if (ep->rma.flushed != ep->rma.written) {
        return ucp_flush_ask(request);
    }
    ucp_request_expect_no_answer(request); /* an earlier try may have found no room */
    return has_arrived(ep) ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

static void post_marker(ucp_ep_h ep, ucp_request_t *request,
                        ucs_status_t (*step)(ucp_request_t *request))
{
    ucp_request_move(request, UCP_REQUEST_ACTIVE);
    ucp_ep_adopt(ep, &ep->operations, request);
    request->ticket = ep->stream.posted;
    ucp_send_post(request, UCP_QUEUE_SENDS, step);
    ucp_send_push(ep);
}

static void post_flush(ucp_ep_h ep, ucp_request_t *request)
{
    request->operation = UCP_OP_FLUSH;
    ucp_record_start(request, 0);
    post_marker(ep, request, step_flush);
}

static void on_flushed_for_close(void *marker, ucs_status_t status, void *ep)
{
    (void)marker;
    /* A peer that has gone has no more use for the writes. */
    if (status == UCS_ERR_REJECTED || status == UCS_ERR_INVALID_ADDR) {
        ((ucp_ep_h)ep)->close.result = status;
    }
}

void ucp_flush_for_close(ucp_ep_h ep)
{
    if (ep->status == UCS_OK && ucs_list_is_linked(&ep->rma.link) && !ucp_rma_is_quiet(ep)) {
        ucp_request_t *marker = ucp_request_start_internal(ep->worker, on_flushed_for_close, ep);

        if (marker == NULL) {
            ep->close.result = UCS_ERR_NO_MEMORY;
        } else {
            post_marker(ep, marker, step_flush);
        }
    }
}

static ucs_status_ptr_t flush_ep(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_request_t *request;

    if (ep->status != UCS_OK) {
        return ucp_request_refuse(ep->worker, param, ep->status);
    }
    if (ep->open != NULL && is_flushed(ep) && ucs_list_is_empty(&ep->worker->due_callbacks)) {
        return ucp_request_succeed(ep->worker, param);
    }
    request = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    post_flush(ep, request);
    return ucp_request_return_in_turn(request, param);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    atomic_thread_fence(memory_order_seq_cst); /* for puts that were plain stores */
    ep = ucp_ep_enter(ep);
    result = flush_ep(ep, param);
    ucp_worker_leave(ep->worker);
    return result;
}

static ucs_status_ptr_t flush_worker(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucp_request_t *whole = ucp_request_start(worker, param, UCP_REQUEST_SEND);

    if (whole == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    whole->parts = 1;
    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);
        ucp_request_t *part;

        /* Writes that were lost with a connection are reported once. */
        if (ep->status != UCS_OK && ep->claim == UCP_EP_HELD &&
            ep->rma.flushed != ep->rma.written) {
            ep->rma.flushed = ep->rma.written;
            whole->result = ep->status;
        }
        if (ep->status != UCS_OK || is_flushed(ep)) {
            continue;
        }
        part = ucp_request_start_internal(worker, ucp_request_end_part, whole);
        if (part == NULL) {
            whole->result = UCS_ERR_NO_MEMORY;
            break;
        }
        whole->parts++;
        post_flush(ep, part);
    }
    ucp_request_end_part(NULL, UCS_OK, whole);
    return ucp_request_return_in_turn(whole, param);
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    atomic_thread_fence(memory_order_seq_cst);
    ucp_worker_enter(worker);
    result = flush_worker(worker, param);
    ucp_worker_leave(worker);
    return result;
}

/* Writes that go as messages keep their order; the marker waits for gets and copies. */
static ucs_status_t fence_ep(ucp_ep_h ep)
{
    ucp_request_t *marker;

    ep->rma.is_fenced = ep->status == UCS_OK && !ucp_rma_is_quiet(ep);
    if (!ep->rma.is_fenced) {
        ucs_list_remove(&ep->rma.link);
    } else {
        marker = ucp_request_start_internal(ep->worker, NULL, NULL);
        if (marker == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        post_marker(ep, marker, step_fence);
    }
    return UCS_OK;
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    ucs_status_t result = UCS_OK;

    atomic_thread_fence(memory_order_seq_cst);
    ucp_worker_enter(worker);
    ucs_list_for_each (link, &worker->rma_eps) {
        if (fence_ep(ucs_container_of(link, struct ucp_ep, rma.link)) != UCS_OK) {
            result = UCS_ERR_NO_MEMORY;
        }
    }
    ucp_worker_leave(worker);
    return result;
}
