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

static ucs_status_t take(ucp_worker_h worker, const ucpx_lock_t *lock, uct_hold_params_t params,
                         ucp_order_t **order_p, ucs_reason_t *reason)
{
    ucs_status_t status =
        uct_gpus_have_driver(&worker->gpus)
            ? uct_holds_prepare(&worker->orders.holds, reason)
            : ucs_fail(reason, UCS_ERR_NO_DEVICE, "this process has no CUDA driver");
    ucp_order_t *order;

    if (status != UCS_OK) {
        return status;
    }
    params.owner = order = malloc(sizeof(*order));
    if (order == NULL) {
        return ucs_fail_memory(reason);
    }
    *order = (ucp_order_t){
        .status = UCS_INPROGRESS, .references = 1, .is_in_callback = worker->is_dispatching};
    ucs_list_init(&order->waiting);
    lock->release(lock->arg);
    status = uct_hold_take(&worker->orders.holds, &params, &order->hold, reason);
    lock->acquire(lock->arg);
    if (status != UCS_OK) {
        if (order->hold != NULL) {
            uct_hold_release(order->hold);
        }
        free(order);
        return status;
    }
    uct_holds_watch(&worker->orders.holds);
    ucs_list_append(&worker->orders.all, &order->link);
    *order_p = order;
    return UCS_OK;
}

ucs_status_t ucpx_hold_take(ucp_worker_h worker, const ucpx_lock_t *lock, void *stream,
                            const char *ptx, ucpx_hold_h *hold, ucs_reason_t *reason)
{
    return take(worker, lock, (uct_hold_params_t){stream, ptx, true, NULL}, hold, reason);
}

ucs_status_t ucpx_hold_test(ucpx_hold_h hold)
{
    return hold->status;
}

void ucpx_hold_release(ucpx_hold_h hold)
{
    ucp_order_drop(hold);
}

static void leave(void *worker)
{
    ucp_worker_leave(worker);
}

static void enter(void *worker)
{
    ucp_worker_enter(worker);
}

static ucs_status_t check_worker(ucp_worker_h worker, bool keeps_stream)
{
    if (worker->is_disowned) {
        return ucp_worker_refuse_child(worker);
    }
    if (worker->orders.current != NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "an order on a CUDA stream is begun again before ucpx_cuda_stream_end");
    }
    if (!worker->lock.enabled) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "transfers on a CUDA stream need UCS_THREAD_MODE_MULTI");
    }
    if (keeps_stream && !(worker->context->features & UCP_FEATURE_WAKEUP)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "a thread carries on the transfers that a CUDA "
                          "stream waits for, so they need UCP_FEATURE_WAKEUP");
    }
    return keeps_stream && worker->takeover.thread == NULL
               ? ucpx_worker_start_takeover(worker, NULL, NULL)
               : UCS_OK;
}

/*
 * Another thread may begin an order while this one is in the driver. That order's sends are queued
 * first, so if it came second on the same stream, each would wait for the other. We then go again.
 */
static ucs_status_t take_last(ucp_worker_h worker, uct_hold_params_t params, ucs_reason_t *reason)
{
    for (;;) {
        unsigned begun = worker->orders.begun;
        ucp_order_t *order = NULL;
        ucs_status_t status =
            take(worker, &(ucpx_lock_t){leave, enter, worker}, params, &order, reason);

        if (order == NULL) {
            return status;
        }
        if (worker->orders.begun == begun) {
            worker->orders.begun++;
            worker->orders.current = order;
            return UCS_OK;
        }
        ucp_order_drop(order);
    }
}

/* The worker stays locked until the end, so no other thread's call joins the order. */
static ucs_status_t begin(ucp_worker_h worker, void *stream, bool keeps_stream)
{
    ucs_status_t status;
    ucs_reason_t reason;

    ucp_worker_enter(worker);
    status = check_worker(worker, keeps_stream);
    if (status == UCS_OK) {
        status = take_last(worker, (uct_hold_params_t){stream, NULL, keeps_stream, NULL}, &reason);
        if (status == UCS_OK) {
            return UCS_OK;
        }
        ucs_error("cannot order transfers on a CUDA stream: %s", reason.text);
    }
    ucp_worker_leave(worker);
    return status;
}

ucs_status_t ucpx_cuda_stream_begin(ucp_worker_h worker, void *stream)
{
    return begin(worker, stream, true);
}

ucs_status_t ucpx_cuda_stream_follow(ucp_worker_h worker, void *stream)
{
    return begin(worker, stream, false);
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
