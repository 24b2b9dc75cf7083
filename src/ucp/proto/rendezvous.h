/*
 * Rendezvous: the sender has announced a message and keeps its data. Once the message is matched
 * the receiver chooses how the data moves, and steps down to messages if a copy is refused.
 */
#ifndef UCP_PROTO_RENDEZVOUS_H
#define UCP_PROTO_RENDEZVOUS_H

#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

/* `receive` is adopted, and its `total` is how much of the data it takes. */
void ucp_rendezvous_fetch(ucp_request_t *receive, const ucp_source_t *source);

/*
 * On a transport whose copies need one, puts a pass for the buffer's first bytes into the request's
 * copy. True if it has one then. The loan lasts until the request ends.
 */
bool ucp_request_register(ucp_request_t *request, size_t length, bool is_writable);
void ucp_request_deregister(ucp_ep_h ep, ucp_request_t *request);

/* Tells the sender to write to `address` or, if that is 0, to send DATA messages. */
void ucp_rendezvous_clear(ucp_request_t *receive, uint64_t address);

/* Readies an announced send to deliver this much. NULL if the peer has no right to ask. */
ucp_request_t *ucp_rendezvous_take_answer(ucp_ep_h ep, uint64_t send_id, uint64_t receive_id,
                                          size_t length);

/* The sender's answers to that. */
void ucp_rendezvous_send_data(ucp_request_t *send);
void ucp_rendezvous_write(ucp_request_t *send, uint64_t address,
                          const uct_remote_keys_t *remote_keys);
/* Tells the peer that the data has moved, and completes only once that has left: the caller may
 * make no progress afterwards. */
void ucp_rendezvous_confirm(ucp_request_t *request);

/* Completes the receives whose confirmations wait for room that a stopped peer will not make. */
void ucp_rendezvous_bypass_stopped_peer(ucp_ep_h ep);

void ucp_on_clear(ucp_ep_h ep, const uct_message_t *message);

#endif
