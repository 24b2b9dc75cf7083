/* Beginning an order on a CUDA stream, and starting its requests when the stream has got there. */
#include <ucp/engine/engine.h>

#include <stdlib.h>
#include <ucp/api/gpu_support.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/order.h>
#include <ucp/tag/tag.h>

static void on_reached(void *owner, ucs_status_t status)
{
    ucp_order_t *order = owner;

    order->status = status;
    order->references++;
    for (ucs_list_t *link; (link = ucs_list_pop(&order->waiting)) != NULL;) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, ordered.link);

        if (request->ordered.has_moved && status == UCS_OK) {
            ucp_order_leave(request);
        }
        if (request->kind == UCP_REQUEST_TAG_RECV) {
            ucp_tag_resume_receive(request, status);
        } else {
            ucp_ep_schedule(request->ep);
        }
    }
    ucp_order_drop(order);
}

void ucp_orders_init(ucp_worker_h worker)
{
    ucs_list_init(&worker->orders.all);
    uct_holds_init(&worker->orders.holds, &worker->events, on_reached);
}

/* The requests that are left end with their endpoints. */
void ucp_orders_cancel(ucp_worker_h worker)
{
    ucs_list_for_each_entry (ucp_order_t, order, &worker->orders.all, link) {
        if (order->status == UCS_INPROGRESS) {
            on_reached(order, UCS_ERR_CANCELED);
        }
    }
    if (worker->orders.current != NULL) {
        ucpx_cuda_stream_end(worker);
    }
}

ucs_status_t ucpx_hold_take(ucp_worker_h worker, void *stream, const char *ptx, ucpx_hold_h *hold,
                            ucs_reason_t *reason)
{
    ucp_order_t *order = malloc(sizeof(*order));
    ucs_status_t status;

    if (order == NULL) {
        return ucs_fail_memory(reason);
    }
    *order = (ucp_order_t){
        .status = UCS_INPROGRESS, .references = 1, .is_in_callback = worker->is_dispatching};
    status = uct_gpus_have_driver(&worker->gpus)
                 ? uct_hold_take(&worker->orders.holds, stream, ptx, order, &order->hold, reason)
                 : ucs_fail(reason, UCS_ERR_NO_DEVICE, "this process has no CUDA driver");
    if (status != UCS_OK) {
        free(order);
        return status;
    }
    ucs_list_init(&order->waiting);
    ucs_list_append(&worker->orders.all, &order->link);
    *hold = order;
    return UCS_OK;
}

ucs_status_t ucpx_hold_test(ucpx_hold_h hold)
{
    return hold->status;
}

void ucpx_hold_release(ucpx_hold_h hold)
{
    ucp_order_drop(hold);
}

static ucs_status_t begin(ucp_worker_h worker, void *stream)
{
    ucs_status_t status = UCS_OK;
    ucs_reason_t reason;

    if (worker->is_disowned) {
        return ucp_worker_refuse_child(worker);
    }
    if (worker->orders.current != NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucpx_cuda_stream_begin is called again before "
                                                 "ucpx_cuda_stream_end");
    }
    if (!worker->lock.enabled || !(worker->context->features & UCP_FEATURE_WAKEUP)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "a thread carries on the transfers of a CUDA stream, so they need "
                          "UCS_THREAD_MODE_MULTI and UCP_FEATURE_WAKEUP");
    }
    if (worker->takeover.thread == NULL) {
        status = ucpx_worker_start_takeover(worker, NULL, NULL);
    }
    if (status == UCS_OK && (status = ucpx_hold_take(worker, stream, NULL, &worker->orders.current,
                                                     &reason)) != UCS_OK) {
        ucs_error("cannot order transfers on a CUDA stream: %s", reason.text);
    }
    return status;
}

/* The worker stays locked until the end, so no other thread's call joins the order. */
ucs_status_t ucpx_cuda_stream_begin(ucp_worker_h worker, void *stream)
{
    ucs_status_t status;

    ucp_worker_enter(worker);
    status = begin(worker, stream);
    if (status != UCS_OK) {
        ucp_worker_leave(worker);
    }
    return status;
}

void ucpx_cuda_stream_end(ucp_worker_h worker)
{
    ucp_worker_enter(worker);
    if (worker->orders.current != NULL) {
        ucp_order_drop(worker->orders.current);
        worker->orders.current = NULL;
        ucs_unlock(&worker->lock);
    } else {
        ucs_error("ucpx_cuda_stream_end is called without ucpx_cuda_stream_begin");
    }
    ucp_worker_leave(worker);
}
