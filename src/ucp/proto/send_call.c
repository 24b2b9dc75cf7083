/* What the public calls that send have in common: their start, result and cancelling. */
#include <ucp/proto/send.h>

#include <ucp/core/order.h>
#include <ucp/core/pending.h>
#include <ucp/wireup/wireup.h>

ucs_status_ptr_t ucp_send_return_gathered(ucp_ep_h ep, ucp_service_t service, ucp_key_t key,
                                          size_t length, const ucp_request_param_t *param)
{
    ucp_request_t *request;

    if (ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        ucp_send_push(ep);
        return ucp_request_succeed(ep->worker, param);
    }
    request = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    request->operation = UCP_OP_TAG_SEND + service;
    request->entry.key = key.word;
    request->step = NULL;
    request->buffer.length = length;
    ucp_ep_adopt(ep, &ep->operations, request);
    request->flags |= UCP_REQUEST_SENDING;
    ucp_request_move(request, UCP_REQUEST_ACTIVE);
    ucp_send_await_release(request, ep->open);
    return ucp_request_return(request, param);
}

ucs_status_ptr_t ucp_send_start(ucp_ep_h ep, ucp_operation_t operation, const void *data,
                                size_t count, const ucp_request_param_t *param,
                                ucp_request_t **request_p)
{
    static const struct {
        uint64_t feature;
        const char *call;
    } needs[] = {
        [UCP_OP_TAG_SEND] = {UCP_FEATURE_TAG, "a tagged send"},
        [UCP_OP_AM_SEND] = {UCP_FEATURE_AM, "an active message"},
        [UCP_OP_STREAM_SEND] = {UCP_FEATURE_STREAM, "ucp_stream_send_nbx"},
        [UCP_OP_PUT] = {UCP_FEATURE_RMA, "a put"},
        [UCP_OP_GET] = {UCP_FEATURE_RMA, "a get"},
    };
    ucs_status_t status =
        ucp_context_require(ep->worker->context, needs[operation].feature, needs[operation].call);
    ucp_request_t *request;

    *request_p = NULL;
    if (ep->worker->is_disowned) {
        status = ucp_worker_refuse_child(ep->worker);
    }
    if (status != UCS_OK || ep->status != UCS_OK) {
        return ucp_request_refuse(ep->worker, param, status != UCS_OK ? status : ep->status);
    }
    request = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    request->operation = operation;
    status = ucp_buffer_open(ep->worker, &request->buffer, data, count, param,
                             operation == UCP_OP_GET ? UCP_TO_UNPACK : UCP_TO_PACK);
    if (status != UCS_OK) {
        return ucp_request_abort(request, param, status);
    }
    ucp_ep_adopt(ep, &ep->operations, request);
    *request_p = request;
    return NULL;
}

static ucs_status_t await_stream(ucp_request_t *request)
{
    if (ucp_request_awaits_stream(request)) {
        ucs_status_t status = request->ordered.order->status;

        return status == UCS_INPROGRESS ? UCS_ERR_NO_RESOURCE : status;
    }
    request->step = request->ordered.step;
    return request->step(request);
}

ucs_status_ptr_t ucp_send_post_and_return(ucp_request_t *request, const ucp_request_param_t *param,
                                          ucp_queue_t queue,
                                          ucs_status_t (*step)(ucp_request_t *request))
{
    if (ucs_unlikely(ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))) {
        ucp_ep_connect(request->ep);
        ucp_pacing_update(request->ep); /* the next try may only need a PING to have gone */
        return ucp_request_abort(request, param, UCS_ERR_NO_RESOURCE);
    }
    ucp_request_move(request, UCP_REQUEST_WAITING);
    ucp_record_start(request, ucp_operation_tag(request));
    if (ucp_order_current(request->worker) != NULL) {
        ucp_order_join(ucp_order_current(request->worker), request);
        request->ordered.step = step;
        step = await_stream;
    }
    ucp_send_post(request, queue, step);
    return ucp_request_return(request, param);
}

/* A queued send ends at once. A tagged one that awaits its match asks the peer to forget it. */
void ucp_send_cancel(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    request->flags |= UCP_REQUEST_CANCEL_ASKED;
    if (request->state == UCP_REQUEST_WAITING) {
        ucp_ep_schedule(ep); /* it may have held up its queue */
        ucp_request_complete(request, UCS_ERR_CANCELED);
    } else if (request->offset == request->total) {
        /* Otherwise the last piece is followed by this: a receiver forgets only a whole message. */
        ucp_send_question(ep, UCP_MSG_CANCEL, request->id);
    }
}
