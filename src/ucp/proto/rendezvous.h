/*
 * Rendezvous: the sender has announced a message and keeps its data. Once the message is matched
 * the receiver chooses how the data moves, and steps down to messages if a copy is refused.
 */
#ifndef UCP_PROTO_RENDEZVOUS_H
#define UCP_PROTO_RENDEZVOUS_H

#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

extern const ucp_protocol_t ucp_rendezvous_stream, ucp_rendezvous_get, ucp_rendezvous_put;

/* `receive` is adopted, and its `total` is how much of the data it takes. */
void ucp_rendezvous_fetch(ucp_request_t *receive, const ucp_source_t *source);

/* Tells the sender to write to `address` or, if that is 0, to send DATA messages. */
void ucp_rendezvous_clear(ucp_request_t *receive, uint64_t address);

/* Readies an announced send to deliver this much. NULL if the peer has no right to ask. */
ucp_request_t *ucp_rendezvous_take_answer(ucp_ep_h ep, uint64_t send_id, uint64_t receive_id,
                                          size_t length);

const void *ucp_rendezvous_find_source(uct_conn_t *conn, uint64_t id, size_t length);

/* The sender's two ways to deliver: as DATA messages, or by a copy into the receiver. */
void ucp_rendezvous_send_data(ucp_request_t *send);
bool ucp_rendezvous_is_streaming(const ucp_request_t *send);
void ucp_rendezvous_write(ucp_request_t *send, uint64_t address,
                          const uct_remote_keys_t *remote_keys);
/* Sends DONE. The request completes only once that has left, as no more progress may come. */
void ucp_rendezvous_confirm(ucp_request_t *request);

/* Completes the receives whose confirmations wait for room that a stopped peer will not make. */
void ucp_rendezvous_bypass_stopped_peer(ucp_ep_h ep);

void ucp_on_clear(ucp_ep_h ep, const uct_message_t *message);

/* recall.c */
void ucp_on_recall(ucp_ep_h ep, const uct_message_t *message);
void ucp_on_recalled(ucp_ep_h ep, const uct_message_t *message);

/* Whether the sender may have reused the buffer that this receive has just copied. */
static inline bool ucp_is_recalled(const ucp_request_t *receive)
{
    uct_conn_t *conn = receive->ep->conn;

    return conn->transport->count_recalls != NULL &&
           conn->transport->count_recalls(conn) != receive->recalls;
}

#endif
