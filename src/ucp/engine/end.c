/*
 * Closed or failed, every endpoint ends the same way: halt the transport, complete the requests,
 * run the handler, drain, disconnect.
 *
 * An endpoint that the caller has closed also reads on while it drains, until the peer ends too.
 * Before the peer hears of the close, it may have been told that its own sends were done.
 */
#include <ucp/engine/engine.h>

#include <ucp/core/rkey.h>
#include <ucp/gpu/pipeline.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/rendezvous.h>
#include <ucp/proto/send.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucs/sys/sys.h>

/* No event tells that a stopped peer has gone on. */
#define POLL_SECONDS 1e-3

/*
 * How long a closed endpoint waits for more of a half-received message. What its sender had
 * finished needs only our progress to arrive or, over a network, perhaps a retransmission.
 */
#define LOCAL_STALL_SECONDS 0.1
#define REMOTE_STALL_SECONDS 1.0
#define READING_POLL_SECONDS 0.02

void ucp_on_goodbye(ucp_ep_h ep, const uct_message_t *message)
{
    ep->close.heard =
        message->header.id == UCP_MSG_CUT_SHORT ? UCP_FAREWELL_CUT_SHORT : UCP_FAREWELL_GOODBYE;
    if (ucp_ep_has_callers_operation(ep)) {
        ucs_diag("%s went away with operations to it unfinished", ep->peer);
        ucp_record_loss(ep, "it went away with operations to it unfinished");
    }
    ucp_ep_stop(ep, UCS_ERR_CONNECTION_RESET);
}

size_t ucp_ep_undelivered(ucp_ep_h ep)
{
    uct_conn_t *conn = ep->conn;

    return conn != NULL && conn->is_open && conn->transport->undelivered != NULL
               ? conn->transport->undelivered(conn)
               : 0;
}

static void poll_soon(ucp_ep_h ep)
{
    ucs_timer_start(&ep->worker->events, &ep->timer, POLL_SECONDS);
}

/* A peer that has gone wants nothing more, and one that has closed reads on. */
static bool may_have_lost_sends(ucp_ep_h ep)
{
    if (ep->close.heard == UCP_FAREWELL_CUT_SHORT ||
        (ep->close.is_final && ep->close.has_lost_bytes)) {
        return true;
    }
    return ep->status != UCS_OK && ep->status != UCS_ERR_CONNECTION_RESET &&
           ep->status != UCS_ERR_CANCELED &&
           (ep->diag.messages[UCP_EVENT_SEND] > 0 || ep->rma.written != ep->rma.flushed);
}

void ucp_ep_finish_close(ucp_ep_h ep)
{
    ucp_request_t *request = ep->close.request;

    if (request != NULL) {
        ep->close.request = NULL;
        ucs_list_init(&ep->close.cancellable);
        if (ep->close.result == UCS_OK && ucp_close_reports_losses(ep) && may_have_lost_sends(ep)) {
            /* Callers repeat a close that fails for a shortage, and this one cannot be repeated. */
            ep->close.result = ucs_is_shortage(ep->status) || ep->status == UCS_ERR_CANCELED
                                   ? UCS_ERR_CONNECTION_RESET
                                   : ep->status;
        }
        ucp_request_complete(request, ep->close.result);
    }
}

/* Bytes of a stream wait for the endpoint that the caller has yet to create. */
static bool awaits_its_reader(ucp_ep_h ep)
{
    return ep->stream.unread > 0 && ep->claim == UCP_EP_UNCLAIMED &&
           ucs_list_is_linked(&ep->wireup.pairing_entry.link);
}

static void fail_all(ucp_ep_h ep, ucs_list_t *requests)
{
    while (!ucs_list_is_empty(requests)) {
        ucp_request_t *request = ucs_container_of(requests->next, ucp_request_t, ep_link);

        ucp_receive_forget(ep, request);
        ucp_request_complete(request, request->state == UCP_REQUEST_CONFIRMING ? request->result
                                                                               : ep->status);
    }
}

void ucp_ep_fail_operations(ucp_ep_h ep)
{
    fail_all(ep, &ep->operations);
}

/* A callback may end any other request, so those to fail are first put in a list of their own. */
static void fail_inbound(ucp_ep_h ep)
{
    ucs_list_t failing;

    ucs_list_init(&failing);
    ucs_list_for_each (link, &ep->inbound) {
        if (!ep->reads_on ||
            !ucp_receive_is_under_way(ucs_container_of(link, ucp_request_t, ep_link))) {
            ucs_list_remove(link);
            ucs_list_append(&failing, link);
        }
    }
    fail_all(ep, &failing);
}

static bool halt_transport(ucp_ep_h ep)
{
    ep->conn->reads_on = ep->reads_on;
    return ep->conn->transport->halt(ep->conn);
}

static void halt(ucp_ep_h ep)
{
    uct_conn_t *conn = ep->conn;

    if (!ucp_pipeline_halt(ep)) {
        poll_soon(ep);
        return;
    }
    if (conn != NULL && !conn->is_open) {
        ucp_ep_disconnect(ep);
    } else if (conn != NULL && !halt_transport(ep)) {
        poll_soon(ep);
        return;
    }
    ucp_ep_end_dial(ep, ep->claim == UCP_EP_CLOSED ? UCS_OK : UCS_ERR_UNREACHABLE);
    ucp_ep_move(ep, UCP_EP_DRAINING);
    /* While it reads on, the peer's connection may still cross ours. */
    if (!awaits_its_reader(ep) && !ep->reads_on) {
        ucp_pairing_remove(ep);
    }
    ucp_pairing_retry_standby(ep);
    ucp_rkeys_settle(ep);
    if (ep->conn != NULL) {
        ucp_send_collect_released(ep);
    }
    if (ep->close.request != NULL && ep->status != UCS_ERR_CANCELED && !ep->close.is_final &&
        ucp_ep_has_callers_operation(ep)) {
        ep->close.result = ep->status;
    }
    ucp_ep_fail_operations(ep);
    fail_inbound(ep);
    ucp_tag_fail_receives_from(ep, ep->status);
    if (ep->close.is_final) {
        ucp_tag_discard_from(ep);
    }
    ucp_pipeline_forget_peer(ep);
}

/* A sender that has stopped in the middle of a message must not hold up its receive. */
static void watch_reading(ucp_ep_h ep)
{
    uint64_t mark = ep->close.reading.messages + ep->conn->received;
    double now = ucs_now();

    /* Time in which the program made no progress says nothing of the peer. */
    ep->close.reading.stalled_for +=
        ucs_earlier(now - ep->close.reading.looked_at, READING_POLL_SECONDS);
    ep->close.reading.looked_at = now;
    if (mark != ep->close.reading.mark) {
        ep->close.reading.mark = mark;
        ep->close.reading.stalled_for = 0;
    }
    if (ep->close.reading.stalled_for >
        (ep->conn->transport->is_local ? LOCAL_STALL_SECONDS : REMOTE_STALL_SECONDS)) {
        fail_all(ep, &ep->inbound);
    } else {
        ucs_timer_start(&ep->worker->events, &ep->timer, READING_POLL_SECONDS);
    }
}

static void note_losses(ucp_ep_h ep)
{
    uct_conn_t *conn = ep->conn;
    uint64_t farewell = ep->close.is_final ? conn->posted - ep->close.promised : 0;

    ep->close.has_lost_bytes =
        ep->close.heard < UCP_FAREWELL_GOODBYE &&
        (conn->stranded > farewell || (conn->transport->has_died_before != NULL &&
                                       conn->transport->has_died_before(conn, UCP_DATA_MESSAGES)));
    if (conn->is_cut && (ep->status == UCS_ERR_CONNECTION_RESET || ep->close.is_final)) {
        ep->status = UCS_ERR_ENDPOINT_TIMEOUT;
    }
}

static void drain(ucp_ep_h ep)
{
    bool is_delivering;

    if (!ep->reads_on) {
        if (ep->conn != NULL && ep->conn->reads_on) {
            halt_transport(ep);
        }
        fail_all(ep, &ep->inbound);
        ucp_receive_abandon(ep);
    } else if (ucp_receive_has_matched(ep)) {
        watch_reading(ep);
    }
    is_delivering = ep->close.result != UCS_ERR_TIMED_OUT && ucp_ep_undelivered(ep) > 0 &&
                    ucp_ep_wait_for_delivery(ep);
    if (ep->conn != NULL) {
        note_losses(ep);
    }
    if (ucp_close_reports_losses(ep) ? !is_delivering : !ucp_receive_has_matched(ep)) {
        ucp_ep_finish_close(ep);
    }
    if (is_delivering || ep->reads_on) {
        return;
    }
    if (ep->conn != NULL) {
        ucs_debug("disconnected from %s", ep->peer);
    }
    ucp_ep_disconnect(ep);
    ucp_ep_move(ep, UCP_EP_ENDED);
}

static void tell_handler(ucp_ep_h ep)
{
    ucp_err_handler_cb_t handler = ep->on_error;

    if (handler != NULL && ep->claim == UCP_EP_HELD) {
        ep->on_error = NULL;
        handler(ep->user_data, ep->handle, ep->status);
    }
}

void ucp_ep_retire(ucp_ep_h ep)
{
    ucs_assert(ep->conn == NULL && ep->claim != UCP_EP_HELD);
    ucs_assert(ucs_list_is_empty(&ep->operations) && ucs_list_is_empty(&ep->inbound));
    ucp_ep_move(ep, UCP_EP_RETIRED);
    ucp_pairing_remove(ep);
    ucp_stream_discard(ep);
    ucs_timer_stop(&ep->timer);
    ucs_list_remove(&ep->rma.link);
    ucs_list_remove(&ep->link);
    ep->worker->ep_count--;
    ucp_ep_end_dial(ep, UCS_ERR_UNREACHABLE);
    ucp_ep_drop_reference(ep);
}

void ucp_ep_advance(ucp_ep_h ep)
{
    ucs_assert(ep->worker->is_dispatching || ucs_events_inherited(&ep->worker->events));
    ucs_assert(ep->open == (ep->state == UCP_EP_OPEN ? ep->conn : NULL));
    ucs_assert(ep->state <= UCP_EP_OPEN || ep->status != UCS_OK);
    if (ep->state == UCP_EP_CONNECTING && ep->conn != NULL && ep->conn->needs_awake_peer) {
        ucp_ep_watch_silence(ep);
    }
    if (ep->state == UCP_EP_CONNECTING && ep->conn == NULL) {
        ucp_ep_reconnect(ep);
    }
    if (ep->state == UCP_EP_OPEN) {
        ucp_credit_widen_for_client(ep);
        ucp_credit_fetch_deferred(ep);
        ucp_send_resume(ep);
        ucp_rendezvous_bypass_stopped_peer(ep);
    }
    if (ep->state <= UCP_EP_OPEN && ucp_ep_is_leaving(ep)) {
        ucp_ep_leave(ep);
    }
    if (ep->state == UCP_EP_HALTING) {
        halt(ep);
    }
    if (ep->state >= UCP_EP_DRAINING) {
        tell_handler(ep);
    }
    if (ep->state == UCP_EP_DRAINING) {
        drain(ep);
    }
    if (ep->state >= UCP_EP_ENDED) {
        ucp_ep_finish_close(ep);
        if (ep->state == UCP_EP_ENDED && ep->claim != UCP_EP_HELD && !awaits_its_reader(ep)) {
            ucp_ep_retire(ep);
        }
    }
}
