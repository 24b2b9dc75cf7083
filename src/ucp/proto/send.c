/* An endpoint's queues, and the life of a request in them. */
#include <ucp/proto/send.h>

#include <ucp/wireup/wireup.h>

/* After so many steps of one queue, other endpoints and arriving messages get their turn. */
enum { STEPS_PER_TURN = 64 };

enum { DATA_QUEUES = UCP_QUEUES - UCP_QUEUE_REPLIES };

static void let_go(ucp_request_t *request)
{
    request->flags &= ~UCP_REQUEST_SENDING;
    ucp_request_settle(request);
}

void ucp_send_await_release(ucp_request_t *request, const uct_conn_t *conn)
{
    if (conn->released == conn->posted) {
        let_go(request);
    } else {
        request->ticket = conn->posted;
        ucs_list_append(&request->ep->send.unreleased, &request->entry.link);
    }
}

void ucp_send_collect_released(ucp_ep_h ep)
{
    while (!ucs_list_is_empty(&ep->send.unreleased) &&
           ucp_request_at(ep->send.unreleased.next)->ticket <= ep->conn->released) {
        let_go(ucp_request_at(ucs_list_pop(&ep->send.unreleased)));
    }
}

static void leave_queue(ucp_ep_h ep, const ucs_list_t *queue, ucp_request_t *request)
{
    const ucs_list_t *sends = &ep->send.queues[UCP_QUEUE_SENDS];

    ucs_list_remove(&request->entry.link);
    if (queue == sends) {
        ucp_count_if_one_sided(ep, request);
    } else if (queue == &ep->send.queues[UCP_QUEUE_STREAM] ||
               queue >= &ep->send.queues[UCP_QUEUE_PARKED]) {
        ucp_pacing_update(ep);
        if (!ucs_list_is_empty(sends)) {
            ucp_ep_schedule(ep); /* a flush may be waiting there */
        }
    }
}

ucs_status_t ucp_send_move(ucp_request_t *request, ucp_queue_t queue,
                           ucs_status_t (*step)(ucp_request_t *request))
{
    if (ucs_list_is_empty(&request->ep->send.queues[queue])) {
        ucp_ep_schedule(request->ep);
    }
    request->step = step;
    ucs_list_remove(&request->entry.link);
    ucs_list_append(&request->ep->send.queues[queue], &request->entry.link);
    ucp_pacing_update(request->ep);
    return UCP_STEP_MOVED;
}

static void run_queue(ucp_ep_h ep, ucs_list_t *queue)
{
    for (unsigned steps = 0; ep->open != NULL && !ucs_list_is_empty(queue); steps++) {
        ucp_request_t *request = ucp_request_at(queue->next);
        ucs_status_t status;

        if (steps == STEPS_PER_TURN) {
            ucp_ep_schedule(ep);
            return;
        }
        status = request->step(request);
        if (status == UCS_ERR_NO_RESOURCE) {
            return;
        }
        if (status == UCS_INPROGRESS || status == UCP_STEP_MOVED) {
            continue;
        }
        leave_queue(ep, queue, request);
        if (status == UCS_OK) {
            ucp_send_await_release(request, ep->conn);
        } else if (status != UCP_STEP_DETACHED) {
            ucp_request_complete(request, status);
        }
    }
}

void ucp_send_resume(ucp_ep_h ep)
{
    ucs_assert(ep->worker->is_dispatching);
    ucp_send_collect_released(ep);
    run_queue(ep, &ep->send.queues[UCP_QUEUE_CONTROL]);
    ep->send.turn = (ep->send.turn + 1) % DATA_QUEUES;
    for (unsigned i = 0; i < DATA_QUEUES; i++) {
        run_queue(ep, &ep->send.queues[UCP_QUEUE_REPLIES + (ep->send.turn + i) % DATA_QUEUES]);
    }
    ucp_pacing_update(ep);
}

void ucp_on_writable(uct_conn_t *conn)
{
    ucp_ep_h ep = conn->owner;

    if (ep->state == UCP_EP_CONNECTING && conn->needs_awake_peer && !conn->is_open) {
        ucp_ep_schedule(ep); /* its silence is watched from now on */
    } else if (ep->state == UCP_EP_CONNECTING) {
        ucp_ep_open(ep);
    }
    if (ep->open != NULL) {
        ucp_send_resume(ep);
    }
}

/* Only a request that is alone in its queue is run, so no other's callback runs in here. */
void ucp_send_post(ucp_request_t *request, ucp_queue_t queue,
                   ucs_status_t (*step)(ucp_request_t *request))
{
    ucp_ep_h ep = request->ep;
    bool is_alone = ucs_list_is_empty(&ep->send.queues[queue]);

    ucs_assert(request->state != UCP_REQUEST_NEW && !ucs_list_is_linked(&request->entry.link));
    request->step = step;
    request->flags |= UCP_REQUEST_SENDING;
    ucs_list_append(&ep->send.queues[queue], &request->entry.link);
    if (queue == UCP_QUEUE_CONTROL) {
        request->ticket = ucp_pacing_arrived(ep);
    } else if (queue == UCP_QUEUE_STREAM) {
        ep->send.direct_until[UCP_SERVICE_STREAM] = 0;
    }
    if (ucs_unlikely(ep->state == UCP_EP_IDLE)) {
        ucp_ep_connect(ep);
    }
    if (is_alone) {
        run_queue(ep, &ep->send.queues[queue]);
    }
}

void ucp_copy_start(ucp_request_t *request, uct_copy_t copy)
{
    uct_conn_t *conn = request->ep->open;

    request->flags |= UCP_REQUEST_SENDING;
    ucp_request_move(request, UCP_REQUEST_COPYING);
    request->copy = copy;
    request->copy.local = request->buffer.data;
    request->copy.length = request->total;
    request->copy.grant = ucp_request_grant(request);
    request->copy.is_on_gpu = ucp_buffer_is_on_gpu(&request->buffer);
    conn->transport->copy(conn, &request->copy);
}

/*
 * A copy can learn of the peer's end before its last messages have been read, so it is left to
 * the transport to report that end.
 */
ucp_request_t *ucp_copy_end(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *request = ucs_container_of(copy, ucp_request_t, copy);

    request->flags &= ~UCP_REQUEST_SENDING;
    ucp_request_move(request, UCP_REQUEST_ACTIVE);
    return status == UCS_OK || (status == UCS_ERR_UNSUPPORTED && request->ep->open != NULL)
               ? request
               : NULL;
}
