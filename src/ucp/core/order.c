#include <ucp/core/order.h>

#include <stdlib.h>

void ucp_order_join(ucp_order_t *order, ucp_request_t *request)
{
    request->flags |= UCP_REQUEST_ORDERED;
    request->ordered.order = order;
    request->ordered.message = NULL;
    request->ordered.has_moved = false;
    ucs_list_append(&order->waiting, &request->ordered.link);
    order->references++;
}

void ucp_order_drop(ucp_order_t *order)
{
    if (--order->references == 0) {
        uct_hold_release(order->hold);
        ucs_list_remove(&order->link);
        free(order);
    }
}

/* The caller gets the request's reference. */
static ucp_order_t *take_out(ucp_request_t *request)
{
    request->flags &= ~UCP_REQUEST_ORDERED;
    ucs_list_remove(&request->ordered.link);
    return request->ordered.order;
}

void ucp_order_leave(ucp_request_t *request)
{
    ucp_order_drop(take_out(request));
}

/*
 * A thread that has waited for the stream must find the request's status set. But a callback may
 * wait for the stream itself, as freeing GPU memory does, so then the release comes first.
 */
void ucp_order_end(ucp_request_t *request)
{
    ucp_order_t *order = take_out(request);

    ucp_request_detach(request);
    if (request->callback.send != NULL) {
        ucp_order_drop(order);
        order = NULL;
    }
    ucp_request_mark_done(request);
    if (order != NULL) {
        ucp_order_drop(order);
    }
}
