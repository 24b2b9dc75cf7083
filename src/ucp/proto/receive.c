#include <ucp/proto/receive.h>

#include <stdlib.h>
#include <ucp/proto/rendezvous.h>

ucp_request_t *ucp_find_request(ucp_ep_h ep, uint64_t id, unsigned states)
{
    ucp_request_t *request = ucs_id_table_find(&ep->worker->request_ids, id);

    if (request == NULL || request->ep != ep || !(states & UCS_BIT(request->state))) {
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
    return request == request->ep->receive.arriving ||
           (request->state == UCP_REQUEST_RECEIVING && !(request->flags & UCP_REQUEST_SENDING) &&
            (request->kind != UCP_REQUEST_SEND || request->owner == UCP_OWNER_MESSAGE));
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
    ucs_assert(ep->receive.arriving == NULL);
    ucp_receive_fit(receive, length);
    ucp_ep_adopt(ep, &ep->inbound, receive);
    receive->total = length; /* what does not fit must still be drained */
    ep->receive.arriving = receive;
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
    ucs_assert(length <= request->total - request->offset);
    request->offset += length;
    if (request->offset == request->total) {
        if (ep->receive.arriving == request) {
            ep->receive.arriving = NULL;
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
    ep->receive.partial.gathered = gathered;
    return gathered->payload + message->at_hand;
}

void *ucp_receive_piece(ucp_ep_h ep, ucp_request_t *request, const uct_message_t *message)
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
    ep->receive.partial.request = request;
    ep->receive.partial.length = message->length;
    if (!ucp_buffer_is_host_piece(&request->buffer) ||
        request->offset + message->length > request->buffer.length) {
        return ucp_receive_gather(ep, message);
    }
    store_piece(request, message->data, message->at_hand);
    return (char *)request->buffer.data + request->offset + message->at_hand;
}

ucp_gathered_t *ucp_receive_end_piece(ucp_ep_h ep)
{
    ucp_request_t *request = ep->receive.partial.request;
    ucp_gathered_t *gathered = ep->receive.partial.gathered;
    size_t length = ep->receive.partial.length;

    if (ep->open == NULL && !ep->reads_on) {
        return NULL;
    }
    memset(&ep->receive.partial, 0, sizeof(ep->receive.partial));
    if (request == NULL) {
        return gathered;
    }
    if (gathered != NULL) {
        store_piece(request, gathered->payload, length);
    }
    count_piece(ep, request, length);
    free(gathered);
    return NULL;
}

void ucp_receive_forget(ucp_ep_h ep, const ucp_request_t *request)
{
    if (ep->receive.partial.request == request) {
        free(ep->receive.partial.gathered);
        memset(&ep->receive.partial, 0, sizeof(ep->receive.partial));
        ep->receive.partial.is_dropped = true;
    }
    if (ep->receive.arriving == request) {
        ep->receive.arriving = NULL;
    }
}

void ucp_receive_abandon(ucp_ep_h ep)
{
    free(ep->receive.partial.gathered);
    memset(&ep->receive.partial, 0, sizeof(ep->receive.partial));
}
