/* Checks each message that a transport delivers, and hands it to its service or its request. */
#include <ucp/engine/engine.h>

#include <stdlib.h>
#include <ucp/am/am.h>
#include <ucp/gpu/pipeline.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/envelopes.h>
#include <ucp/proto/pacing.h>
#include <ucp/proto/permit.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>

/* More than any address space, and little enough that sums of credit cannot overflow. */
#define LONGEST_MESSAGE (PTRDIFF_MAX / 2)

static void *on_envelope(ucp_ep_h ep, const uct_message_t *message)
{
    static const uct_message_t nothing;
    ucp_envelope_t envelope;
    ucp_notice_t notice;
    uct_remote_keys_t remote_keys;

    UCP_READ_HEADER(envelope, message);
    if (ep->receive.arriving != NULL || envelope.length > LONGEST_MESSAGE ||
        envelope.service > UCP_SERVICE_AM ||
        (envelope.has_remote_keys &&
         !ucp_read_payload(&remote_keys, sizeof(remote_keys), message))) {
        ucp_reject_message(ep, "a malformed envelope");
        return NULL;
    }
    ucp_record_envelope(ep, UCP_EVENT_ARRIVE, message->header.id, &envelope);
    notice = (ucp_notice_t){envelope.key, envelope.length, (ucp_service_t)envelope.service,
                            message->header.id == UCP_MSG_ANNOUNCE,
                            .source = {envelope.id, envelope.address, NULL, envelope.is_on_gpu,
                                       (uint8_t)envelope.mark, ep->receive.recalls}};
    notice.is_deferred =
        envelope.is_deferred && notice.is_announced && notice.service == UCP_SERVICE_TAG;
    if (notice.length > UCP_LONGEST_EAGER && !notice.is_announced &&
        !ucp_permit_check(ep, &notice)) {
        return NULL;
    }
    if (envelope.has_remote_keys) {
        notice.source.remote_keys = &remote_keys;
        message = &nothing;
    }
    if (notice.service == UCP_SERVICE_TAG) {
        ucp_tag_on_envelope(ep, &notice);
    } else {
        ucp_am_on_envelope(ep, &notice);
    }
    if (ep->receive.arriving == NULL && message->length == 0) {
        return NULL;
    }
    if (ep->receive.arriving != NULL && (!notice.is_announced || ep->receive.arriving->total > 0)) {
        ucp_credit_spend(ep, notice.service, ep->receive.arriving->total);
    }
    return ucp_receive_piece(ep, ep->receive.arriving, message);
}

static void *on_more(ucp_ep_h ep, const uct_message_t *message)
{
    return ucp_receive_piece(ep, ep->receive.arriving, message);
}

static void *on_data(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t id;

    UCP_READ_HEADER(id, message);
    return ucp_receive_piece(
        ep, ucp_find_request(ep, id, UCS_BIT(UCP_REQUEST_RECEIVING) | UCS_BIT(UCP_REQUEST_PULLING)),
        message);
}

static void on_done(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_request_t *request;
    ucp_done_t done;

    UCP_READ_HEADER(done, message);
    request = ucp_find_request(ep, done.id, ~0U);
    if (request == NULL) {
        return;
    }
    if (done.status != UCS_OK) {
        request->result = done.status < 0 && done.status > UCS_ERR_LAST ? (ucs_status_t)done.status
                                                                        : UCS_ERR_IO_ERROR;
    } else if (request->state == UCP_REQUEST_FETCHING) {
        ucp_atomic_store_result(request, done.value);
    }
    if (request->state == UCP_REQUEST_FLUSHING) {
        ep->rma.flushed = request->confirms;
        if (request->flags & UCP_REQUEST_SENDING) {
            ucp_ep_schedule(ep); /* it waits in its queue */
        }
    }
    if (ucp_request_awaits_match(request)) {
        ucp_request_move(request, UCP_REQUEST_ACTIVE);
    }
    ucp_request_expect_no_answer(request);
    ucp_request_settle(request);
}

static void on_nop(ucp_ep_h ep, const uct_message_t *message)
{
    (void)ep;
    (void)message;
}

static const struct {
    size_t header_length;
    void (*take_whole)(ucp_ep_h ep, const uct_message_t *message);
    void *(*take_in_place)(ucp_ep_h ep, const uct_message_t *message);
} kinds[UCP_MSG_COUNT] = {
    [UCP_MSG_TAG] = {sizeof(ucp_key_t), ucp_tag_on_message, NULL},
    [UCP_MSG_AM] = {sizeof(ucp_key_t), ucp_am_on_message, NULL},
    [UCP_MSG_STREAM] = {0, ucp_stream_on_message, NULL},
    [UCP_MSG_EAGER] = {sizeof(ucp_envelope_t), NULL, on_envelope},
    [UCP_MSG_ANNOUNCE] = {sizeof(ucp_envelope_t), NULL, on_envelope},
    [UCP_MSG_MORE] = {0, NULL, on_more},
    [UCP_MSG_CLEAR] = {sizeof(ucp_clear_t), ucp_on_clear, NULL},
    [UCP_MSG_DATA] = {sizeof(uint64_t), NULL, on_data},
    [UCP_MSG_DONE] = {sizeof(ucp_done_t), on_done, NULL},
    [UCP_MSG_CANCEL] = {sizeof(uint64_t), ucp_tag_on_cancel, NULL},
    [UCP_MSG_CREDIT] = {sizeof(ucp_credit_header_t), ucp_credit_on_grant, NULL},
    [UCP_MSG_PUT] = {sizeof(ucp_access_t), NULL, ucp_target_on_put},
    [UCP_MSG_GET] = {sizeof(ucp_get_t), ucp_target_on_get, NULL},
    [UCP_MSG_ATOMIC] = {sizeof(ucp_atomic_t), ucp_target_on_atomic, NULL},
    [UCP_MSG_FLUSH] = {sizeof(uint64_t), ucp_target_on_flush, NULL},
    [UCP_MSG_CLOSE] = {0, ucp_on_close, NULL},
    [UCP_MSG_CLOSE_ACK] = {0, ucp_on_close_ack, NULL},
    [UCP_MSG_GOODBYE] = {0, ucp_on_goodbye, NULL},
    [UCP_MSG_NOP] = {0, on_nop, NULL},
    [UCP_MSG_PULL] = {sizeof(ucp_pull_t), ucp_on_pull, NULL},
    [UCP_MSG_FRAGMENT] = {sizeof(ucp_fragment_header_t), ucp_on_fragment, NULL},
    [UCP_MSG_TAKEN] = {0, ucp_on_taken, NULL},
    [UCP_MSG_CUT_SHORT] = {0, ucp_on_goodbye, NULL},
    [UCP_MSG_STUCK] = {0, ucp_on_stuck, NULL},
    [UCP_MSG_RECALL] = {sizeof(uint64_t), ucp_on_recall, NULL},
    [UCP_MSG_RECALLED] = {sizeof(uint64_t), ucp_on_recalled, NULL},
    [UCP_MSG_PING] = {sizeof(uint64_t), ucp_on_ping, NULL},
    [UCP_MSG_PONG] = {sizeof(uint64_t), ucp_on_pong, NULL},
    [UCP_MSG_HOLD] = {sizeof(ucp_hold_t), ucp_on_hold, NULL},
    [UCP_MSG_ASK_PERMIT] = {sizeof(ucp_permit_t), ucp_on_ask_permit, NULL},
    [UCP_MSG_PERMIT] = {sizeof(ucp_permit_t), ucp_on_permit, NULL},
};

/* Whether the peer may have been told that what this message belongs to is done. */
static bool outlasts_close(unsigned id)
{
    return id == UCP_MSG_TAG || id == UCP_MSG_AM || id == UCP_MSG_EAGER || id == UCP_MSG_ANNOUNCE ||
           id == UCP_MSG_MORE || id == UCP_MSG_DATA || id == UCP_MSG_DONE || id == UCP_MSG_PUT ||
           id == UCP_MSG_ATOMIC;
}

static UCS_NOINLINE void *dispatch(ucp_ep_h ep, const uct_message_t *message)
{
    unsigned id = message->header.id;

    if (ucs_unlikely(ep->state == UCP_EP_CONNECTING)) {
        ucp_ep_open(ep); /* the message has overtaken on_writable */
    }
    if (ucs_unlikely(ep->open == NULL)) {
        if (!ep->reads_on || !outlasts_close(id)) {
            return NULL;
        }
        ep->close.reading.messages++;
        ucp_ep_schedule(ep);
    }
    if (ucs_unlikely(id >= UCP_MSG_COUNT || message->header.length != kinds[id].header_length)) {
        ucp_reject_message(ep, "a malformed message");
        return NULL;
    }
    ep->has_heard = true;
    if (kinds[id].take_whole == NULL) {
        return kinds[id].take_in_place(ep, message);
    }
    if (ucs_unlikely(message->at_hand < message->length)) {
        return ucp_receive_gather(ep, message);
    }
    kinds[id].take_whole(ep, message);
    return NULL;
}

void *ucp_on_message(uct_conn_t *conn, const uct_message_t *message)
{
    ucp_ep_h ep = conn->owner;

    /* Side by side, the header's two tests would become one load that stalls on two stores. */
    if (ucs_likely(message->header.id <= UCP_MSG_AM && message->at_hand == message->length &&
                   ep->open != NULL && ep->has_heard &&
                   message->header.length == sizeof(ucp_key_t))) {
        if (ucs_likely(message->header.id == UCP_MSG_TAG)) {
            ucp_tag_on_message(ep, message);
        } else {
            ucp_am_on_message(ep, message);
        }
        return NULL;
    }
    return dispatch(ep, message);
}

unsigned ucp_on_run(uct_conn_t *conn, const uct_message_t *first, unsigned count, size_t stride)
{
    ucp_ep_h ep = conn->owner;

    return first->header.id == UCP_MSG_TAG && first->header.length == sizeof(ucp_key_t) &&
                   ep->has_heard
               ? ucp_tag_on_run(ep, first, count, stride)
               : 0;
}

void ucp_on_received(uct_conn_t *conn)
{
    ucp_gathered_t *gathered = ucp_receive_end_piece(conn->owner);

    if (gathered != NULL) {
        ucp_on_message(conn, &gathered->message);
        free(gathered);
    }
}
