/*
 * Closing. A graceful close lets operations finish, tells the peer, and waits until what was sent
 * is safe; the connection lasts until both ends have closed. end.c does the rest.
 */
#include <ucp/engine/engine.h>

#include <ucp/api/ucpx.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>

static const ucp_message_id_t message_for[] = {[UCP_FAREWELL_CLOSE] = UCP_MSG_CLOSE,
                                               [UCP_FAREWELL_ACK] = UCP_MSG_CLOSE_ACK,
                                               [UCP_FAREWELL_GOODBYE] = UCP_MSG_GOODBYE,
                                               [UCP_FAREWELL_CUT_SHORT] = UCP_MSG_CUT_SHORT};

void ucp_on_close(ucp_ep_h ep, const uct_message_t *message)
{
    bool is_news = ep->close.heard == UCP_FAREWELL_NONE;

    (void)message;
    ep->close.heard = (ucp_farewell_t)ucs_max(ep->close.heard, UCP_FAREWELL_CLOSE);
    ep->close.is_peer_stuck = false;
    ucp_tag_fail_receives_from(ep, UCS_ERR_CONNECTION_RESET);
    ucp_stream_fail_receives(ep, UCS_ERR_CONNECTION_RESET);
    if (ep->claim == UCP_EP_HELD) {
        /* It carries the acknowledgement that the peer's close waits for, which TCP would delay. */
        if (is_news && ep->conn->transport->undelivered != NULL) {
            ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_NO_HEADER(UCP_MSG_NOP));
        }
    } else {
        ucp_ep_schedule(ep);
    }
}

void ucp_on_close_ack(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ep->close.heard = UCP_FAREWELL_ACK;
    ucp_ep_schedule(ep);
}

static bool has_unsent(ucp_ep_h ep)
{
    for (int queue = 0; queue < (ep->close.is_final ? UCP_QUEUE_CONTROL + 1 : UCP_QUEUES);
         queue++) {
        if (!ucs_list_is_empty(&ep->send.queues[queue])) {
            return true;
        }
    }
    return ep->conn != NULL && ep->conn->released != ep->conn->posted;
}

static bool would_lose_data(ucp_ep_h ep)
{
    return (ep->close.ends_both || ep->close.heard == UCP_FAREWELL_ACK) && ep->conn != NULL &&
           ucp_conn_halt_drops_data(ep->conn) && ucp_ep_undelivered(ep) > 0;
}

/* A worker that is being destroyed does not wait for answers, but for those to deferred sends. */
static bool is_busy(ucp_ep_h ep, bool is_last)
{
    if (has_unsent(ep) || would_lose_data(ep)) {
        return true;
    }
    return !ep->close.is_final &&
           (ep->send.deferred > 0 ||
            (!ep->worker->is_closing && (!ucs_list_is_empty(&ep->operations) ||
                                         (is_last && !ucs_list_is_empty(&ep->inbound)))));
}

static void say_once(ucp_ep_h ep, ucp_farewell_t farewell)
{
    if (ep->open != NULL && ep->close.said < ucs_min(farewell, UCP_FAREWELL_GOODBYE)) {
        ep->close.said = farewell;
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_NO_HEADER(message_for[farewell]));
        ucp_send_push(ep);
    }
}

/* Handlers may answer on a closed endpoint, so each end reads until the other has acknowledged. */
static void say_farewell(ucp_ep_h ep)
{
    if (ep->close.ends_both) {
        say_once(ep, ep->close.is_final && ucp_receive_has_matched(ep) ? UCP_FAREWELL_CUT_SHORT
                                                                       : UCP_FAREWELL_GOODBYE);
        return;
    }
    say_once(ep, UCP_FAREWELL_CLOSE);
    if (ep->open != NULL && ep->close.heard != UCP_FAREWELL_NONE) {
        ucp_ep_refuse_operations(ep, UCS_ERR_CONNECTION_RESET);
        say_once(ep, UCP_FAREWELL_ACK);
    }
}

/*
 * The peer may have accepted our connect and sent, unknown to us. So a close ends for the caller,
 * and the endpoint waits for the outcome. If it opens, it says goodbye and reads on. Over RDMA
 * the peer sends nothing until our end is open.
 */
static bool may_have_been_accepted(ucp_ep_h ep)
{
    return ep->state == UCP_EP_CONNECTING && !ep->worker->is_closing &&
           (ep->conn == NULL || (ep->conn->transport->can_read_on && !ep->conn->needs_awake_peer));
}

void ucp_ep_leave(ucp_ep_h ep)
{
    bool is_last =
        (ep->close.ends_both || ep->close.heard == UCP_FAREWELL_ACK) || ep->state == UCP_EP_IDLE;
    bool is_both = is_last || ep->close.heard != UCP_FAREWELL_NONE;

    if (is_last && may_have_been_accepted(ep) && (ep->close.is_forced || !is_busy(ep, true))) {
        ucp_ep_fail_operations(ep);
        ucp_ep_finish_close(ep);
        return;
    }
    if (!is_last && ep->close.said >= (is_both ? UCP_FAREWELL_ACK : UCP_FAREWELL_CLOSE) &&
        ep->close.request == NULL) {
        return;
    }
    if (!is_busy(ep, is_both)) {
        say_farewell(ep);
    }
    if (is_busy(ep, is_both) ||
        (!is_last && ep->close.request != NULL && ucp_ep_undelivered(ep) > 0)) {
        if (!ucp_ep_wait_for_delivery(ep)) {
            ucp_ep_stop_sending(ep, ep->close.is_final ? UCS_ERR_CANCELED : UCS_ERR_TIMED_OUT);
        }
    } else if (is_last && ep->close.heard != UCP_FAREWELL_ACK) {
        ucp_ep_stop_sending(ep, ep->close.is_final ? UCS_ERR_CANCELED : UCS_ERR_CONNECTION_RESET);
    } else if (is_last) {
        ucp_ep_stop(ep, UCS_ERR_CONNECTION_RESET);
    } else {
        ep->close.wait.since = 0;
        ucs_timer_stop(&ep->timer);
        ucp_ep_finish_close(ep);
    }
}

static void mark_closed(ucp_ep_h ep)
{
    ucp_ep_let_go(ep);
    ucp_tag_fail_receives_from(ep, UCS_ERR_CANCELED);
    ucp_stream_fail_receives(ep, UCS_ERR_CANCELED);
    ucp_stream_discard(ep);
    ucp_ep_schedule(ep);
}

/* Whether the close may end before the transport has halted, as it must inside a callback. */
static bool has_nothing_to_wait_for(ucp_ep_h ep)
{
    return ucs_list_is_empty(&ep->operations) && ucs_list_is_empty(&ep->inbound) &&
           (!ucp_close_reports_losses(ep) ||
            (ep->state >= UCP_EP_DRAINING && ucp_ep_undelivered(ep) == 0));
}

static void force(ucp_ep_h ep)
{
    ep->close.is_forced = true;
    if (may_have_been_accepted(ep)) {
        ep->close.ends_both = true;
        ucp_ep_refuse_operations(ep, UCS_ERR_CANCELED);
    } else {
        say_once(ep, ucp_receive_has_matched(ep) ? UCP_FAREWELL_CUT_SHORT : UCP_FAREWELL_GOODBYE);
        ucp_ep_stop_sending(ep, UCS_ERR_CANCELED);
    }
}

static void begin_final_close(ucp_ep_h ep, ucp_request_t *request)
{
    ep->close.ends_both = true;
    ep->close.is_final = true;
    ep->close.promised = ep->conn != NULL ? ep->conn->posted : 0;
    ucs_list_for_each (link, &ep->operations) {
        ep->close.has_withdrawn |=
            ucs_container_of(link, ucp_request_t, ep_link)->flags & UCP_REQUEST_WITHDRAWN;
    }
    ucp_request_move(request, UCP_REQUEST_WAITING);
    ucs_list_append(&ep->close.cancellable, &request->ep_link);
    if (ep->state >= UCP_EP_DRAINING) {
        ucp_tag_discard_from(ep);
    }
}

void ucp_close_cancel(ucp_request_t *request)
{
    ucp_ep_h ep = ucs_container_of(request->ep_link.next, struct ucp_ep, close.cancellable);

    ucp_request_move(request, UCP_REQUEST_ACTIVE);
    ep->close.result = UCS_ERR_CANCELED;
    force(ep);
    ucp_ep_schedule(ep);
}

static ucs_status_ptr_t close_ep(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    ucp_request_t *request;
    bool was_dispatching = worker->is_dispatching;

    if (ep->close.request != NULL) {
        return ucp_request_refuse(
            worker, param, ucs_refuse(UCS_ERR_NOT_CONNECTED, "the endpoint is closing already"));
    }
    request = ucp_request_start(worker, param, UCP_REQUEST_SEND);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    worker->is_dispatching = true;
    request->operation = UCP_OP_CLOSE;
    ucp_record_start(request, 0);
    ep->close.request = request;
    ep->close.result = UCS_OK;
    mark_closed(ep);
    if (ucp_param_flags(param) & UCPX_EP_CLOSE_FLAG_FINAL) {
        begin_final_close(ep, request);
    }
    if (ucp_param_flags(param) & UCP_EP_CLOSE_FLAG_FORCE) {
        force(ep);
    } else if (!ep->close.is_final) {
        ucp_flush_for_close(ep);
    }
    if (has_nothing_to_wait_for(ep)) {
        ucp_ep_finish_close(ep);
    }
    if (!was_dispatching) {
        ucs_list_remove(&ep->due_link);
        ucp_ep_advance(ep);
    }
    worker->is_dispatching = was_dispatching;
    return ucp_request_return_in_turn(request, param);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ucp_ep_worker(ep);
    ucs_status_ptr_t result = close_ep(ucp_ep_enter(ep), param);

    ucp_worker_leave(worker);
    return result;
}

int ucpx_ep_has_peer_closed(ucp_ep_h ep)
{
    bool has_closed;

    ep = ucp_ep_enter(ep);
    has_closed = ep->close.heard != UCP_FAREWELL_NONE;
    ucp_worker_leave(ep->worker);
    return has_closed;
}

void ucp_eps_close(ucp_worker_h worker)
{
    bool is_inherited = ucs_events_inherited(&worker->events);

    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        ep->close.ends_both = true;
        ep->close.wait.stalled_for = 0;
        mark_closed(ep);
        ucp_ep_stop_reading(ep);
        if (is_inherited) {
            ucp_ep_abandon(ep);
            ucp_ep_advance(ep);
        }
    }
}
