/*
 * A sender takes back the addresses that it has announced, so that a send can move to another
 * buffer. Its peer then fetches all the messages announced so far as streams.
 */
#ifndef UCP_PROTO_RECALL_H
#define UCP_PROTO_RECALL_H

#include <ucp/core/ep.h>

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
