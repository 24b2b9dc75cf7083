/*
 * Transfers that are ordered on a CUDA stream. An order holds the stream from where it was begun
 * until its requests have ended. They take their places in the queues at once, so messages match
 * in the order of the calls, but they touch no buffer before the stream has got there.
 */
#ifndef UCP_CORE_ORDER_H
#define UCP_CORE_ORDER_H

#include <ucp/core/request.h>

typedef struct ucp_order {
    ucs_list_t link;
    uct_hold_t *hold;
    ucs_status_t status; /* UCS_INPROGRESS until the stream's earlier work is done */
    unsigned references; /* its requests, and whoever began it */
    bool is_in_callback; /* where it was begun; calls from deeper callbacks are not its own */
    ucs_list_t waiting;  /* its requests, until then */
} ucp_order_t;

/* The order that a call's request is to join; mostly NULL. */
UCS_INLINE ucp_order_t *ucp_order_current(ucp_worker_h worker)
{
    ucp_order_t *order = worker->orders.current;

    return ucs_likely(order == NULL) || order->is_in_callback != worker->is_dispatching ? NULL
                                                                                        : order;
}

UCS_INLINE bool ucp_request_awaits_stream(const ucp_request_t *request)
{
    return ucs_unlikely(request->flags & UCP_REQUEST_ORDERED) &&
           request->ordered.order->status != UCS_OK;
}

void ucp_order_join(ucp_order_t *order, ucp_request_t *request);

/* For a request that has finished with the buffer that the stream waits for. */
void ucp_order_leave(ucp_request_t *request);

/* The last reference releases the stream. */
void ucp_order_drop(ucp_order_t *order);

#endif
