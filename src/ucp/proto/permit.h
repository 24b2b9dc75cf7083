/*
 * An eager message over UCP_LONGEST_EAGER needs a permit, since its receiver may have to store all
 * of it. The sender asks, and the service's later messages wait for the answer. Without a permit
 * the message goes as a rendezvous.
 */
#ifndef UCP_PROTO_PERMIT_H
#define UCP_PROTO_PERMIT_H

#include <ucp/core/message.h>

/* Asks, unless it has. Gives UCP_PERMIT_ASKED until the answer for this length has come. */
ucp_permit_state_t ucp_permit_ask(ucp_ep_h ep, ucp_service_t service, size_t length);

/* A message of such a length has left, so an answer that has come is used up. */
static inline void ucp_permit_use(ucp_ep_h ep, ucp_service_t service)
{
    if (ep->permits[service].state != UCP_PERMIT_ASKED) {
        ep->permits[service].state = UCP_PERMIT_NONE;
    }
}

/* For the envelope of such a message. False, with the peer cut off, if it has no permit. */
bool ucp_permit_check(ucp_ep_h ep, const ucp_notice_t *notice);

void ucp_on_ask_permit(ucp_ep_h ep, const uct_message_t *message);
void ucp_on_permit(ucp_ep_h ep, const uct_message_t *message);

#endif
