/*
 * Closed or failed, every endpoint ends the same way: halt the transport, complete the requests,
 * run the handler, drain, disconnect.
 */
#include <ucp/wireup/wireup.h>

#include <ucp/proto/pipeline.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>
#include <ucp/stream/stream.h>
#include <ucs/sys/sys.h>

/* No event tells that the peer's kernel has acknowledged, or that a stopped peer has gone on. */
#define POLL_SECONDS 1e-3

static const ucs_setting_t close_timeout = {
    .name = "CLOSE_TIMEOUT",
    .default_text = "10s",
    .syntax = &ucs_syntax_time,
    .help = "How long closing an endpoint, or destroying a worker, waits for sent data to reach "
            "the peer. With 0 it does not wait.",
};

ucs_setting_group_t ucp_close_settings = {&close_timeout, NULL};

void ucp_ep_refuse_operations(ucp_ep_h ep, ucs_status_t status)
{
    ep->status = status;
    memset(ep->inline_below, 0, sizeof(ep->inline_below));
}

void ucp_ep_stop(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->state <= UCP_EP_OPEN) {
        ep->worker->open_count -= ep->open != NULL;
        ep->state = UCP_EP_HALTING;
        ep->open = NULL;
        ucp_ep_refuse_operations(ep, status);
        ucp_record_connection(ep, UCP_EVENT_DISCONNECT);
        ucp_ep_schedule(ep);
    }
}

static bool has_callers_operation(ucp_ep_h ep)
{
    ucs_list_for_each (link, &ep->operations) {
        if (!(ucs_container_of(link, ucp_request_t, ep_link)->flags & UCP_REQUEST_INTERNAL)) {
            return true;
        }
    }
    return false;
}

/* A peer that has closed, or that nobody has exchanged a word with, may go as it likes. */
static bool is_missed(ucp_ep_h ep)
{
    return has_callers_operation(ep) || (!(ep->flags & (UCP_EP_CLOSED | UCP_EP_PEER_CLOSED)) &&
                                         (ep->has_heard || (ep->flags & UCP_EP_HELD)));
}

void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status, const char *reason)
{
    bool has_handler = ep->on_error.cb != NULL && (ep->flags & UCP_EP_HELD);

    if (ep->state <= UCP_EP_OPEN) {
        if (is_missed(ep)) {
            ucp_record_loss(ep, reason);
        }
        ucs_log(ucs_is_shortage(status) || (is_missed(ep) && !has_handler) ? UCS_LOG_LEVEL_ERROR
                                                                           : UCS_LOG_LEVEL_DIAG,
                "%s %s: %s",
                ep->state == UCP_EP_OPEN ? "lost the connection to" : "cannot connect to", ep->peer,
                reason);
        ucp_ep_stop(ep, status);
    }
}

void ucp_ep_disconnect(ucp_ep_h ep)
{
    if (ep->conn != NULL) {
        ep->conn->transport->disconnect(ep->conn);
        ep->conn = NULL;
    }
}

void ucp_on_failure(uct_conn_t *conn, ucs_status_t status, const char *reason)
{
    ucp_ep_h ep = conn->owner;

    if (ep->state != UCP_EP_CONNECTING) {
        ep->flags |= UCP_EP_PEER_HALTED;
        ucp_ep_fail(ep, status, reason);
        return;
    }
    ucp_ep_note_failed_attempt(ep, status, reason);
    if (ep->failed_lane == NULL && !conn->transport->only_introduces) {
        ep->failed_lane = ep->lane;
    }
    ucp_ep_disconnect(ep);
    ucp_ep_schedule(ep);
}

void ucp_on_goodbye(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    if (has_callers_operation(ep)) {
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

bool ucp_ep_wait_for_delivery(ucp_ep_h ep)
{
    double now = ucs_now();
    size_t bytes;

    if (ep->deadline == 0) {
        ep->deadline = now + ucs_config_get(&ep->worker->context->config, &close_timeout).seconds;
    }
    poll_soon(ep);
    if (now < ep->deadline) {
        return true;
    }
    bytes = ucp_ep_undelivered(ep);
    ucs_list_for_each (link, &ep->operations) {
        bytes += ucs_container_of(link, ucp_request_t, ep_link)->buffer.length;
    }
    ucs_warn("gave up on %s after UCX_CLOSE_TIMEOUT, with %zu bytes undelivered: is it calling "
             "ucp_worker_progress, and has it posted its receives?",
             ep->peer, bytes);
    ep->close_result = UCS_ERR_TIMED_OUT;
    return false;
}

void ucp_ep_finish_close(ucp_ep_h ep)
{
    ucp_request_t *request = ep->close_request;

    if (request != NULL) {
        ep->close_request = NULL;
        ucp_request_complete(request, ep->close_result);
    }
}

/* Bytes of a stream wait for the endpoint that the caller has yet to create. */
static bool awaits_its_reader(ucp_ep_h ep)
{
    return ep->stream.unread > 0 && !(ep->flags & (UCP_EP_HELD | UCP_EP_CLOSED)) &&
           ucs_list_is_linked(&ep->pairing_entry.link);
}

static void fail_all(ucs_list_t *requests, ucs_status_t status)
{
    while (!ucs_list_is_empty(requests)) {
        ucp_request_t *request = ucs_container_of(requests->next, ucp_request_t, ep_link);

        ucp_request_complete(request,
                             request->flags & UCP_REQUEST_HAS_DATA ? request->result : status);
    }
}

static void halt(ucp_ep_h ep)
{
    uct_conn_t *conn = ep->conn;

    /* The transport halts last, since the peer takes that to mean that our GPU has finished. */
    if (!ucs_events_inherited(&ep->worker->events)) {
        if (ep->gpu.copies > 0) {
            return; /* the last to end schedules it */
        }
        if (ep->gpu.sent > 0 && !ucp_ep_recall_shares(ep)) {
            poll_soon(ep);
            return;
        }
    }
    if (conn != NULL && !conn->is_open) {
        ucp_ep_disconnect(ep);
    } else if (conn != NULL && !conn->transport->halt(conn)) {
        poll_soon(ep);
        return;
    }
    ucp_ep_end_dial(ep, ep->flags & UCP_EP_CLOSED ? UCS_OK : UCS_ERR_UNREACHABLE);
    ep->state = UCP_EP_DRAINING;
    if (!awaits_its_reader(ep)) {
        ucp_pairing_remove(ep);
    }
    ucp_pairing_retry_standby(ep);
    ucp_receive_abandon(ep);
    if (ep->conn != NULL) {
        ucp_send_collect_released(ep);
    }
    if (ep->close_request != NULL && ep->status != UCS_ERR_CANCELED && has_callers_operation(ep)) {
        ep->close_result = ep->status;
    }
    fail_all(&ep->operations, ep->status);
    fail_all(&ep->inbound, ep->status);
    if (ep->gpu.lender.host != 0) {
        uct_gpus_forget(&ep->worker->gpus, &ep->gpu.lender);
    }
    if (ep->status == UCS_ERR_CANCELED) {
        ucp_ep_finish_close(ep);
    }
}

static void drain(ucp_ep_h ep)
{
    if (ep->close_result != UCS_ERR_TIMED_OUT && ucp_ep_undelivered(ep) > 0 &&
        ucp_ep_wait_for_delivery(ep)) {
        return;
    }
    if (ep->conn != NULL) {
        ucs_debug("disconnected from %s", ep->peer);
    }
    ucp_ep_disconnect(ep);
    ep->state = UCP_EP_ENDED;
}

static void tell_handler(ucp_ep_h ep)
{
    ucp_err_handler_t handler = ep->on_error;

    if (handler.cb != NULL && (ep->flags & UCP_EP_HELD)) {
        ep->on_error.cb = NULL;
        handler.cb(handler.arg, ep, ep->status);
    }
}

void ucp_ep_retire(ucp_ep_h ep)
{
    ep->flags |= UCP_EP_RETIRED;
    ucp_pairing_remove(ep);
    ucs_list_remove(&ep->starved_link);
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
    if (ep->state == UCP_EP_CONNECTING && ep->conn != NULL && ep->conn->needs_awake_peer) {
        ucp_ep_watch_silence(ep);
    }
    if (ep->state == UCP_EP_CONNECTING && ep->conn == NULL) {
        ucp_ep_reconnect(ep);
    }
    if (ep->state == UCP_EP_OPEN) {
        ucp_send_resume(ep);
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
    if (ep->state == UCP_EP_ENDED) {
        ucp_ep_finish_close(ep);
        if (!(ep->flags & (UCP_EP_HELD | UCP_EP_LENT | UCP_EP_RETIRED)) && !awaits_its_reader(ep)) {
            ucp_ep_retire(ep);
        }
    }
}
