/*
 * The limit on stored envelopes, which the budget leaves out. Past it, the peers that have many
 * are told to hold back their announcements, which then wait in order at their senders.
 */
#ifndef UCP_PROTO_ENVELOPES_H
#define UCP_PROTO_ENVELOPES_H

#include <ucp/core/ep.h>

/* Counts an announced message that has been stored. It may cut the peer off. */
void ucp_envelopes_add(ucp_ep_h ep, ucp_service_t service);

/* Such a message has been freed, or its data is being fetched. */
void ucp_envelopes_remove(ucp_ep_h ep, ucp_service_t service);

void ucp_on_hold(ucp_ep_h ep, const uct_message_t *message);

#endif
