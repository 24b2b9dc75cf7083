#include <ucp/proto/receive.h>

#include <stdlib.h>
#include <ucp/am/am.h>
#include <ucp/diag/recorder.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/pipeline.h>
#include <ucp/proto/recall.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/wireup.h>

/* More than any address space, and little enough that sums of credit cannot overflow. */
#define LONGEST_MESSAGE (PTRDIFF_MAX / 2)

/* A message that is collected whole before anything looks at it. */
typedef struct ucp_gathered {
    uct_message_t message;
    char header[UCT_MAX_HEADER];
    _Alignas(max_align_t) char payload[];
} ucp_gathered_t;

void ucp_reject_message(ucp_ep_h ep, const char *what)
{
    ucs_reason_t reason;

    ucs_reason_set(&reason, "it sent %s", what);
    ucp_ep_fail(ep, UCS_ERR_IO_ERROR, reason.text);
}

ucp_request_t *ucp_find_request(ucp_ep_h ep, uint64_t id, unsigned flags)
{
    ucp_request_t *request = ucs_id_table_find(&ep->worker->request_ids, id);

    if (request == NULL || request->ep != ep || (request->flags & flags) != flags) {
        request = NULL;
    }
    if (ep->open == NULL) {
        return request != NULL && ucp_receive_is_under_way(request) ? request : NULL;
    }
    if (request == NULL) {
        ucp_reject_message(ep, "an answer that nothing was waiting for");
    }
    return request;
}

bool ucp_receive_is_under_way(const ucp_request_t *request)
{
    unsigned flags = request->flags &
                     (UCP_REQUEST_TAKES_DATA | UCP_REQUEST_TAKES_FRAGMENTS | UCP_REQUEST_SENDING);

    return request == request->ep->arriving ||
           ((request->kind != UCP_REQUEST_SEND || (request->flags & UCP_REQUEST_STORES)) &&
            flags == UCP_REQUEST_TAKES_DATA);
}

bool ucp_receive_has_matched(ucp_ep_h ep)
{
    ucs_list_for_each (link, &ep->inbound) {
        const ucp_request_t *request = ucs_container_of(link, ucp_request_t, ep_link);

        if (request->kind != UCP_REQUEST_SEND ||
            (ucp_receive_is_under_way(request) &&
             ((const ucp_stored_t *)request->user_data)->receive != NULL)) {
            return true;
        }
    }
    return false;
}

void ucp_receive_note_truncation(ucp_request_t *receive, size_t length)
{
    ucp_worker_h worker = receive->worker;

    receive->result = UCS_ERR_MESSAGE_TRUNCATED;
    ucs_log(worker->warned_of_truncation ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
            "a message of %zu bytes was cut to fit a receive buffer of %zu", length,
            receive->buffer.length);
    worker->warned_of_truncation = true;
}

void ucp_receive_arriving(ucp_ep_h ep, ucp_request_t *receive, size_t length)
{
    ucp_receive_fit(receive, length);
    ucp_ep_adopt(ep, &ep->inbound, receive);
    receive->total = length; /* what does not fit must still be drained */
    ep->arriving = receive;
}

void ucp_receive_announced(ucp_ep_h ep, ucp_request_t *receive, size_t length,
                           const ucp_source_t *source)
{
    ucp_ep_adopt(ep, &ep->inbound, receive);
    receive->total = ucp_receive_fit(receive, length);
    ucp_rendezvous_fetch(receive, source);
}

static void store_piece(ucp_request_t *request, const void *data, size_t length)
{
    size_t room = request->buffer.length - ucs_min(request->offset, request->buffer.length);

    if (request->result == UCS_OK || request->result == UCS_ERR_MESSAGE_TRUNCATED) {
        ucs_status_t status =
            ucp_buffer_unpack(&request->buffer, request->offset, data, ucs_min(length, room));

        if (status != UCS_OK) {
            request->result = status;
        }
    }
}

static void count_piece(ucp_ep_h ep, ucp_request_t *request, size_t length)
{
    request->offset += length;
    if (request->offset == request->total) {
        if (ep->arriving == request) {
            ep->arriving = NULL;
        }
        ucp_request_expect_no_answer(request);
        ucp_request_settle(request);
    }
}

void *ucp_receive_gather(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_gathered_t *gathered = malloc(sizeof(*gathered) + message->length);

    if (gathered == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, "storing its message: " UCS_OUT_OF_MEMORY);
        return NULL;
    }
    gathered->message =
        (uct_message_t){{gathered->header, message->header.length, message->header.id},
                        gathered->payload,
                        message->length,
                        message->length};
    ucs_copy(gathered->header, message->header.data, message->header.length);
    ucs_copy(gathered->payload, message->data, message->at_hand);
    ep->partial.gathered = gathered;
    return gathered->payload + message->at_hand;
}

/* Returns where the transport puts the bytes that are still to come. */
static void *take_piece(ucp_ep_h ep, ucp_request_t *request, const uct_message_t *message)
{
    if (request == NULL && ep->open == NULL) {
        return NULL; /* the close has ended its receive */
    }
    if (request == NULL || message->length > request->total - request->offset) {
        ucp_reject_message(ep, "data that nothing was waiting for");
        return NULL;
    }
    if (message->at_hand == message->length) {
        store_piece(request, message->data, message->length);
        count_piece(ep, request, message->length);
        return NULL;
    }
    ep->partial.request = request;
    ep->partial.length = message->length;
    if (!ucp_buffer_is_host_piece(&request->buffer) ||
        request->offset + message->length > request->buffer.length) {
        return ucp_receive_gather(ep, message);
    }
    store_piece(request, message->data, message->at_hand);
    return (char *)request->buffer.data + request->offset + message->at_hand;
}

static void *on_envelope(ucp_ep_h ep, const uct_message_t *message)
{
    static const uct_message_t nothing;
    ucp_envelope_t envelope;
    ucp_notice_t notice;
    uct_remote_keys_t remote_keys;

    UCP_READ_HEADER(envelope, message);
    if (ep->arriving != NULL || envelope.length > LONGEST_MESSAGE ||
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
                                       (uint8_t)envelope.mark, ep->recalls}};
    notice.is_deferred =
        envelope.is_deferred && notice.is_announced && notice.service == UCP_SERVICE_TAG;
    if (envelope.has_remote_keys) {
        notice.source.remote_keys = &remote_keys;
        message = &nothing;
    }
    if (notice.service == UCP_SERVICE_TAG) {
        ucp_tag_on_envelope(ep, &notice);
    } else {
        ucp_am_on_envelope(ep, &notice);
    }
    if (ep->arriving == NULL && message->length == 0) {
        return NULL;
    }
    if (ep->arriving != NULL && !notice.is_announced) {
        ucp_credit_spend(ep, notice.service, ep->arriving->total);
    }
    return take_piece(ep, ep->arriving, message);
}

static void *on_more(ucp_ep_h ep, const uct_message_t *message)
{
    return take_piece(ep, ep->arriving, message);
}

static void *on_data(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t id;

    UCP_READ_HEADER(id, message);
    return take_piece(ep, ucp_find_request(ep, id, UCP_REQUEST_TAKES_DATA), message);
}

static void on_done(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_request_t *request;
    ucp_done_t done;

    UCP_READ_HEADER(done, message);
    request = ucp_find_request(ep, done.id, 0);
    if (request == NULL) {
        return;
    }
    if (done.status != UCS_OK) {
        request->result = done.status < 0 && done.status > UCS_ERR_LAST ? (ucs_status_t)done.status
                                                                        : UCS_ERR_IO_ERROR;
    } else if (request->flags & UCP_REQUEST_FETCHES) {
        ucp_atomic_store_result(request, done.value);
    }
    if (request->flags & UCP_REQUEST_FLUSHES) {
        ep->rma.flushed = request->confirms;
        if (request->flags & UCP_REQUEST_SENDING) {
            ucp_ep_schedule(ep); /* it waits in its queue */
        }
    }
    request->flags &= ~UCP_REQUEST_UNMATCHED;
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
    [UCP_MSG_HALTED] = {0, ucp_on_halted, NULL},
    [UCP_MSG_CUT_SHORT] = {0, ucp_on_goodbye, NULL},
    [UCP_MSG_STUCK] = {0, ucp_on_stuck, NULL},
    [UCP_MSG_RECALL] = {sizeof(uint64_t), ucp_on_recall, NULL},
    [UCP_MSG_RECALLED] = {sizeof(uint64_t), ucp_on_recalled, NULL},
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
        if (id == UCP_MSG_HALTED) {
            ucp_on_halted(ep, message);
        }
        if (!(ep->flags & UCP_EP_READS_ON) || !outlasts_close(id)) {
            return NULL;
        }
        ep->reading.messages++;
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

void ucp_on_received(uct_conn_t *conn)
{
    ucp_ep_h ep = conn->owner;
    ucp_request_t *request = ep->partial.request;
    ucp_gathered_t *gathered = ep->partial.gathered;
    size_t length = ep->partial.length;

    if (ep->open == NULL && !(ep->flags & UCP_EP_READS_ON)) {
        return;
    }
    memset(&ep->partial, 0, sizeof(ep->partial));
    if (request != NULL) {
        if (gathered != NULL) {
            store_piece(request, gathered->payload, length);
        }
        count_piece(ep, request, length);
    } else if (gathered != NULL) {
        ucp_on_message(conn, &gathered->message);
    }
    free(gathered);
}

void ucp_receive_forget(ucp_ep_h ep, const ucp_request_t *request)
{
    if (ep->partial.request == request) {
        free(ep->partial.gathered);
        memset(&ep->partial, 0, sizeof(ep->partial));
        ep->partial.is_dropped = true;
    }
    if (ep->arriving == request) {
        ep->arriving = NULL;
    }
}

void ucp_receive_abandon(ucp_ep_h ep)
{
    free(ep->partial.gathered);
    memset(&ep->partial, 0, sizeof(ep->partial));
}
