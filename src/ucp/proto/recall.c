/*
 * Gives the caller back the buffer of a pending request, which either moves to another buffer or is
 * withdrawn. A sender first recalls the addresses that it has announced; its peer then asks for
 * those messages as streams.
 */
#include <ucp/proto/rendezvous.h>

#include <ucp/api/ucpx.h>
#include <ucp/core/order.h>
#include <ucs/sys/sys.h>

/* A peer that is silent for so long loses its connection, as nothing else frees the buffer. */
#define PATIENCE_SECONDS 2.0

static bool is_copying(ucp_ep_h ep, uint64_t send_id)
{
    ucs_list_for_each (link, &ep->inbound) {
        const ucp_request_t *receive = ucs_container_of(link, ucp_request_t, ep_link);

        if (receive->state == UCP_REQUEST_COPYING && receive->peer_id == send_id) {
            return true;
        }
    }
    return false;
}

/* A copy that is under way answers by itself, with DONE or CLEAR. */
void ucp_on_recall(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t id;

    UCP_READ_HEADER(id, message);
    ep->receive.recalls++;
    if (id != UCS_NO_ID && !is_copying(ep, id)) {
        ucp_pacing_note_answered(ep);
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_RECALLED, id));
    }
}

void ucp_on_recalled(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_request_t *send;
    uint64_t id;

    UCP_READ_HEADER(id, message);
    send = ucs_id_table_find(&ep->worker->request_ids, id);
    if (send != NULL && send->ep == ep && send->exposure == UCP_BUFFER_RECALLING) {
        send->exposure = UCP_BUFFER_PRIVATE;
    }
}

/* Where the peer can see a recall at the end of its copy, its answer is not needed. */
static void recall(ucp_request_t *send)
{
    uct_conn_t *conn = send->ep->open;
    uint64_t no_id = UCS_NO_ID;

    if (conn->transport->recall != NULL) {
        conn->transport->recall(conn);
        send->exposure = UCP_BUFFER_PRIVATE;
        ucp_send_control(send->ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_RECALL, no_id));
    } else {
        send->exposure = UCP_BUFFER_RECALLING;
        ucp_send_question(send->ep, UCP_MSG_RECALL, send->id);
    }
}

static bool fills_its_buffer(const ucp_request_t *request)
{
    return request->kind != UCP_REQUEST_SEND || request->operation == UCP_OP_GET;
}

static ucs_status_t await_peer(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    uint64_t headway = request->offset + ep->diag.completions;

    if (headway != request->moving.headway) {
        request->moving.headway = headway;
        request->moving.since = ucs_now();
    } else if (ucs_now() - request->moving.since > PATIENCE_SECONDS) {
        ucs_warn(
            "ending the connection to %s, which has held a cancelled operation's buffer for %.0f s",
            ep->peer, PATIENCE_SECONDS);
        ucp_ep_fail(ep, UCS_ERR_TIMED_OUT, "it did not let go of a buffer");
    }
    return UCS_INPROGRESS;
}

/* UCS_OK once nothing but the request itself knows where its buffer is. */
static ucs_status_t loosen(ucp_request_t *request, bool has_room)
{
    ucp_ep_h ep = request->ep;
    uct_conn_t *conn = ep->open;

    if (ep->state > UCP_EP_OPEN || request->state == UCP_REQUEST_COPYING) {
        return UCS_INPROGRESS;
    }
    if (!(request->flags & UCP_REQUEST_MOVING)) {
        request->flags |= UCP_REQUEST_MOVING;
        request->moving.headway = UINT64_MAX;
    }
    if (request->exposure == UCP_BUFFER_EXPOSED) {
        recall(request);
    }
    if (!has_room || request->exposure != UCP_BUFFER_PRIVATE ||
        (request->state == UCP_REQUEST_PULLING && (request->flags & UCP_REQUEST_SENDING))) {
        return await_peer(request);
    }
    if (request->flags & UCP_REQUEST_REGISTERED) {
        request->flags &= ~UCP_REQUEST_REGISTERED;
        ucp_request_deregister(ep, request);
    }
    request->flags &= ~UCP_REQUEST_MOVING;
    return fills_its_buffer(request) || conn == NULL || conn->transport->stop_borrowing == NULL ||
                   conn->transport->stop_borrowing(conn)
               ? UCS_OK
               : ucs_refuse_memory("move a send");
}

/* The transport may be in the middle of reading a piece into the buffer. */
static void move_piece(ucp_request_t *request, char *to)
{
    ucp_ep_h ep = request->ep;
    const char *from = request->buffer.data;

    if (ep->receive.partial.request == request && ep->receive.partial.gathered == NULL) {
        memcpy(to + request->offset, from + request->offset, ep->receive.partial.length);
        ep->receive.partial.shift += (uintptr_t)to - (uintptr_t)from;
    }
}

static bool has_one_piece(const ucp_request_t *request)
{
    ucp_operation_t operation = request->operation;

    return ucp_buffer_is_one_piece(&request->buffer) &&
           (request->kind == UCP_REQUEST_TAG_RECV || request->kind == UCP_REQUEST_AM_RECV ||
            operation == UCP_OP_TAG_SEND || operation == UCP_OP_AM_SEND ||
            operation == UCP_OP_STREAM_SEND || operation == UCP_OP_PUT || operation == UCP_OP_GET);
}

static ucs_status_t move(ucp_request_t *request, void *to, size_t *done)
{
    size_t length = request->buffer.length;
    ucp_buffer_t buffer;
    ucs_status_t status;

    *done = 0;
    if (request->state == UCP_REQUEST_DONE) {
        return UCS_INPROGRESS;
    }
    if (!has_one_piece(request)) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED, "this request has no buffer that could be moved");
    }
    if (to == NULL) {
        return request->ep != NULL ? loosen(request, false) : UCS_INPROGRESS;
    }
    status = ucp_buffer_open_piece(request->worker, &buffer, to, length, UCS_MEMORY_TYPE_UNKNOWN);
    if (status == UCS_OK && request->ep != NULL) {
        *done = ucs_min(request->state == UCP_REQUEST_CONFIRMING ? request->total : request->offset,
                        length);
        status = loosen(request, true);
    }
    /* A send that was copied whole has only its length left. */
    if (status != UCS_OK || request->buffer.data == NULL || length == 0) {
        return status;
    }
    if (buffer.kind != request->buffer.kind && !(request->flags & UCP_REQUEST_BUFFERED)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "a request moves only to memory of the same kind");
    }
    if (request->ep != NULL) {
        move_piece(request, to);
    }
    request->buffer = buffer;
    return UCS_OK;
}

/* A request that its stream has not got to stays in the order, which is to start it. */
static void let_stream_go_on(ucp_request_t *request)
{
    if ((request->flags & UCP_REQUEST_ORDERED) && !ucp_request_awaits_stream(request)) {
        ucp_order_leave(request);
    } else if (request->flags & UCP_REQUEST_ORDERED) {
        request->ordered.has_moved = true;
    }
}

ucs_status_t ucpx_request_move_buffer(void *request, void *to, size_t *done)
{
    ucp_worker_h worker = ucp_request_of(request)->worker;
    ucs_status_t status;

    ucp_worker_enter(worker);
    status = move(ucp_request_of(request), to, done);
    if (status == UCS_OK) {
        let_stream_go_on(ucp_request_of(request));
    }
    ucp_worker_leave(worker);
    return status;
}

/* The receiver of an eager message cannot be told that the rest will not come. */
static bool can_withdraw(const ucp_request_t *send)
{
    if (send->kind != UCP_REQUEST_SEND || send->state == UCP_REQUEST_WAITING ||
        (send->flags & UCP_REQUEST_DEFERRED) || !has_one_piece(send) || fills_its_buffer(send)) {
        return false;
    }
    if (send->operation == UCP_OP_PUT) {
        return ucp_buffer_is_host_piece(&send->buffer);
    }
    return send->state == UCP_REQUEST_ANNOUNCED || send->state == UCP_REQUEST_COPYING ||
           ucp_rendezvous_is_streaming(send);
}

ucs_status_t ucpx_request_withdraw(void *request)
{
    ucp_request_t *send = ucp_request_of(request);
    ucs_status_t status = UCS_INPROGRESS;

    ucp_worker_enter(send->worker);
    if (send->state != UCP_REQUEST_DONE) {
        status = can_withdraw(send) ? loosen(send, true) : UCS_ERR_UNSUPPORTED;
    }
    if (status == UCS_OK) {
        send->flags |= UCP_REQUEST_WITHDRAWN;
        let_stream_go_on(send);
    }
    ucp_worker_leave(send->worker);
    return status;
}
