/*
 * How an endpoint ends. A graceful close lets operations finish, tells the peer, and waits until
 * what was sent is safe; the connection lasts until both ends have closed. Every end then goes the
 * same way: halt the transport, complete the requests, drain, disconnect.
 */
#include <ucp/wireup/wireup.h>

#include <stdlib.h>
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
            "the peer.",
};

ucs_setting_group_t ucp_close_settings = {&close_timeout, NULL};

static void refuse_operations(ucp_ep_h ep, ucs_status_t status)
{
    ep->status = status;
    memset(ep->inline_below, 0, sizeof(ep->inline_below));
}

static void stop(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->state <= UCP_EP_OPEN) {
        ep->worker->open_count -= ep->open != NULL;
        ep->state = UCP_EP_HALTING;
        ep->open = NULL;
        refuse_operations(ep, status);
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
        stop(ep, status);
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
    conn->transport->disconnect(conn);
    ep->conn = NULL;
    ucp_ep_schedule(ep);
}

void ucp_on_goodbye(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    if (has_callers_operation(ep)) {
        ucs_diag("%s went away with operations to it unfinished", ep->peer);
        ucp_record_loss(ep, "it went away with operations to it unfinished");
    }
    stop(ep, UCS_ERR_CONNECTION_RESET);
}

void ucp_on_close(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ep->flags |= UCP_EP_PEER_CLOSED;
    ucp_stream_fail_receives(ep, UCS_ERR_CONNECTION_RESET);
    if (ep->flags & UCP_EP_HELD) {
        /* It carries the acknowledgement that the peer's close waits for, which TCP would delay. */
        if (ep->conn->transport->undelivered != NULL) {
            ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_NO_HEADER(UCP_MSG_NOP));
        }
    } else {
        ucp_ep_schedule(ep);
    }
}

void ucp_on_close_ack(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ep->flags |= UCP_EP_PEER_ACKED;
    ucp_ep_schedule(ep);
}

static size_t undelivered(ucp_ep_h ep)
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

/* False once the close has had its time. */
static bool wait_longer(ucp_ep_h ep)
{
    double now = ucs_now();

    if (ep->deadline == 0) {
        ep->deadline = now + ucs_config_get(&ep->worker->context->config, &close_timeout).seconds;
    }
    poll_soon(ep);
    return now < ep->deadline;
}

static void report_timeout(ucp_ep_h ep)
{
    size_t bytes = undelivered(ep);

    ucs_list_for_each (link, &ep->operations) {
        bytes += ucs_container_of(link, ucp_request_t, ep_link)->buffer.length;
    }
    ucs_warn("gave up on %s after UCX_CLOSE_TIMEOUT, with %zu bytes undelivered: is it calling "
             "ucp_worker_progress, and has it posted its receives?",
             ep->peer, bytes);
    ep->close_result = UCS_ERR_TIMED_OUT;
}

static void finish_close(ucp_ep_h ep)
{
    ucp_request_t *request = ep->close_request;

    if (request != NULL) {
        ep->close_request = NULL;
        ucp_request_complete(request, ep->close_result);
    }
}

static bool has_unsent(ucp_ep_h ep)
{
    for (int queue = 0; queue < UCP_QUEUES; queue++) {
        if (!ucs_list_is_empty(&ep->queues[queue])) {
            return true;
        }
    }
    return ep->conn != NULL && ep->conn->released != ep->conn->posted;
}

/* Halting a transport that has lent buffers cuts off the peer, and with it what is on its way. */
static bool would_lose_data(ucp_ep_h ep)
{
    return (ep->flags & (UCP_EP_FINAL | UCP_EP_PEER_ACKED)) && ep->conn != NULL &&
           ep->conn->transport->lend != NULL && undelivered(ep) > 0;
}

/* A worker that is being destroyed does not wait for answers. */
static bool is_busy(ucp_ep_h ep, bool is_last)
{
    return has_unsent(ep) || would_lose_data(ep) ||
           (!ep->worker->is_closing && (!ucs_list_is_empty(&ep->operations) ||
                                        (is_last && !ucs_list_is_empty(&ep->services))));
}

static void say_once(ucp_ep_h ep, unsigned flag, ucp_message_id_t id)
{
    if (ep->open != NULL && !(ep->flags & flag)) {
        ep->flags |= flag;
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_NO_HEADER(id));
        ucp_send_push(ep);
    }
}

/* Handlers may answer on a closed endpoint, so each end reads on until the other has acknowledged.
 */
static void say_farewell(ucp_ep_h ep)
{
    if (ep->flags & UCP_EP_FINAL) {
        say_once(ep, UCP_EP_GOODBYE_SENT, UCP_MSG_GOODBYE);
        return;
    }
    say_once(ep, UCP_EP_CLOSE_SENT, UCP_MSG_CLOSE);
    if (ep->open != NULL && (ep->flags & UCP_EP_PEER_CLOSED)) {
        refuse_operations(ep, UCS_ERR_CONNECTION_RESET);
        say_once(ep, UCP_EP_ACK_SENT, UCP_MSG_CLOSE_ACK);
    }
}

static void leave(ucp_ep_h ep)
{
    bool is_last = (ep->flags & (UCP_EP_FINAL | UCP_EP_PEER_ACKED)) || ep->state == UCP_EP_IDLE;
    bool is_both = is_last || (ep->flags & UCP_EP_PEER_CLOSED);

    if (!is_last && (ep->flags & (is_both ? UCP_EP_ACK_SENT : UCP_EP_CLOSE_SENT)) &&
        ep->close_request == NULL) {
        return;
    }
    if (!is_busy(ep, is_both)) {
        say_farewell(ep);
    }
    if (is_busy(ep, is_both) || (!is_last && ep->close_request != NULL && undelivered(ep) > 0)) {
        if (!wait_longer(ep)) {
            report_timeout(ep);
            stop(ep, UCS_ERR_TIMED_OUT);
        }
    } else if (is_last) {
        stop(ep, UCS_ERR_CONNECTION_RESET);
    } else {
        ep->deadline = 0;
        ucs_timer_stop(&ep->timer);
        finish_close(ep);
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
        ucp_request_complete(ucs_container_of(requests->next, ucp_request_t, ep_link), status);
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
        conn->transport->disconnect(conn);
        ep->conn = NULL;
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
    fail_all(&ep->services, ep->status);
    if (ep->gpu.lender.host != 0) {
        uct_gpus_forget(&ep->worker->gpus, &ep->gpu.lender);
    }
    if (ep->status == UCS_ERR_CANCELED) {
        finish_close(ep);
    }
}

static void drain(ucp_ep_h ep)
{
    if (ep->close_result != UCS_ERR_TIMED_OUT && undelivered(ep) > 0) {
        if (wait_longer(ep)) {
            return;
        }
        report_timeout(ep);
    }
    if (ep->conn != NULL) {
        ep->conn->transport->disconnect(ep->conn);
        ep->conn = NULL;
        ucs_debug("disconnected from %s", ep->peer);
    }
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
        leave(ep);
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
        finish_close(ep);
        if (!(ep->flags & (UCP_EP_HELD | UCP_EP_LENT | UCP_EP_RETIRED)) && !awaits_its_reader(ep)) {
            ucp_ep_retire(ep);
        }
    }
}

static void mark_closed(ucp_ep_h ep)
{
    ep->flags = (ep->flags & ~(UCP_EP_HELD | UCP_EP_LENT)) | UCP_EP_CLOSED;
    ucp_stream_fail_receives(ep, UCS_ERR_CANCELED);
    ucp_stream_discard(ep);
    ucp_ep_schedule(ep);
}

/* A forked child shares the connection with its parent, so it may only let go of its own part. */
static void abandon(ucp_ep_h ep)
{
    if (ep->conn != NULL) {
        ep->conn->transport->disconnect(ep->conn);
        ep->conn = NULL;
    }
    stop(ep, UCS_ERR_CANCELED);
}

static ucs_status_ptr_t close_ep(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    ucp_request_t *request;
    bool was_dispatching = worker->is_dispatching;

    if (ep->close_request != NULL) {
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
    ep->close_request = request;
    ep->close_result = UCS_OK;
    mark_closed(ep);
    if (ucs_events_inherited(&worker->events)) {
        abandon(ep);
    } else if (ucp_param_flags(param) & UCP_EP_CLOSE_FLAG_FORCE) {
        say_once(ep, UCP_EP_GOODBYE_SENT, UCP_MSG_GOODBYE);
        stop(ep, UCS_ERR_CANCELED);
    } else {
        ucp_flush_for_close(ep);
    }
    if (ep->state >= UCP_EP_DRAINING && ucs_list_is_empty(&ep->operations) &&
        ucs_list_is_empty(&ep->services)) {
        finish_close(ep);
    }
    if (!was_dispatching) {
        ucs_list_remove(&ep->due_link);
        ucp_ep_advance(ep);
    }
    worker->is_dispatching = was_dispatching;
    return ucp_request_return(request, param);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    ucs_status_ptr_t result;

    ucp_worker_enter(worker);
    result = close_ep(ep, param);
    ucp_worker_leave(worker);
    return result;
}

void ucp_eps_close(ucp_worker_h worker)
{
    bool is_inherited = ucs_events_inherited(&worker->events);

    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        ep->flags |= UCP_EP_FINAL;
        mark_closed(ep);
        if (is_inherited) {
            abandon(ep);
            ucp_ep_advance(ep);
        }
    }
}
