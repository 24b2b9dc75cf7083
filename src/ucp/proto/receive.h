/* The receiving side: moves a matched message's data into its request's buffer. */
#ifndef UCP_PROTO_RECEIVE_H
#define UCP_PROTO_RECEIVE_H

#include <string.h>
#include <ucp/proto/stored.h>

/* Copies first, because the peer may still write there. The length has been checked. */
#define UCP_READ_HEADER(value, message) memcpy(&(value), (message)->header.data, sizeof(value))

/* False, with nothing read, unless the whole payload is at hand and has this size. */
static inline bool ucp_read_payload(void *to, size_t size, const uct_message_t *message)
{
    if (message->length != size || message->at_hand != size) {
        return false;
    }
    memcpy(to, message->data, size);
    return true;
}

/* A message that is collected whole before anything looks at it. */
typedef struct ucp_gathered {
    uct_message_t message;
    char header[UCT_MAX_HEADER];
    _Alignas(max_align_t) char payload[];
} ucp_gathered_t;

/* Takes a piece of the request's data. Returns where the transport puts the bytes still to come. */
void *ucp_receive_piece(ucp_ep_h ep, ucp_request_t *request, const uct_message_t *message);

/* Ends a piece that came in parts. Returns a gathered message that is still to be dispatched. */
ucp_gathered_t *ucp_receive_end_piece(ucp_ep_h ep);

/* Has the message dispatched again once it is whole. Returns where its other bytes go. */
void *ucp_receive_gather(ucp_ep_h ep, const uct_message_t *message);

/* Whether the request is a receive whose sender needs nothing more from us to finish it. */
bool ucp_receive_is_under_way(const ucp_request_t *request);

/* Whether one of the caller's receives waits for the rest of a message from this endpoint. */
bool ucp_receive_has_matched(ucp_ep_h ep);

/* For a request that is about to fail: what still comes for it goes nowhere. */
void ucp_receive_forget(ucp_ep_h ep, const ucp_request_t *request);

/* Forgets a message that was cut off. The transport must make no more upcalls. */
void ucp_receive_abandon(ucp_ep_h ep);

/* Finds the endpoint's request with this id and one of these states, or else fails the peer. */
ucp_request_t *ucp_find_request(ucp_ep_h ep, uint64_t id, unsigned states);

void ucp_receive_note_truncation(ucp_request_t *receive, size_t length);

/* Records that a message of this length has matched, and returns how much of it fits. */
UCS_INLINE size_t ucp_receive_fit(ucp_request_t *receive, size_t length)
{
    if (ucs_unlikely(length > receive->buffer.length)) {
        ucp_receive_note_truncation(receive, length);
        length = receive->buffer.length;
    }
    ucp_request_move(receive, UCP_REQUEST_ACTIVE);
    receive->receive.info.length = length;
    return length;
}

UCS_INLINE void ucp_receive_whole(ucp_request_t *receive, const void *data, size_t length)
{
    ucs_status_t status =
        ucp_buffer_unpack(&receive->buffer, 0, data, ucp_receive_fit(receive, length));

    ucp_request_complete(receive, status != UCS_OK ? status : receive->result);
}

/* Has a matched receive take the eager data that the endpoint's next messages bring. */
void ucp_receive_arriving(ucp_ep_h ep, ucp_request_t *receive, size_t length);

/* Has a matched receive fetch the data of a rendezvous. */
void ucp_receive_announced(ucp_ep_h ep, ucp_request_t *receive, size_t length,
                           const ucp_source_t *source);

#endif
