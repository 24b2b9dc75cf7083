/*
 * Credit keeps senders within the receiver's budget. A sender starts an eager message only while it
 * has credit, and may overdraw by that one message. The receiver tops it up, unless its budget is
 * spent and this sender has a part in that. It then denies it, and the sender may use only a little
 * more.
 */
#ifndef UCP_PROTO_CREDIT_H
#define UCP_PROTO_CREDIT_H

#include <ucp/proto/stored.h>

void ucp_credit_init_worker(ucp_worker_h worker);

/* Sends the wide credit that a listener's client is owed, since it has not seen our address. */
void ucp_credit_widen_for_client(ucp_ep_h ep);

/* Denies the peer credit, and returns true, if its stored messages have spent the budget. */
bool ucp_credit_enforce(ucp_ep_h ep, ucp_service_t service);

/* The same after storing a message. It cuts off a peer that ignores the denial. */
void ucp_credit_note_stored(const ucp_stored_t *stored);

/* Tops up the peer's credit once half is used. Fails a peer that has sent without any. */
void ucp_credit_renew(ucp_ep_h ep, ucp_service_t service, size_t length);

/* Grants credit that was denied, if it may now. */
void ucp_credit_reconsider(ucp_ep_h ep, ucp_service_t service);

/* Fetches as many of the endpoint's deferred messages as the budget has room for. */
void ucp_credit_fetch_deferred(ucp_ep_h ep);

/* Call it when a stored message is freed: peers that were denied may then get credit. */
void ucp_credit_note_release(const ucp_stored_t *stored);

void ucp_credit_on_grant(ucp_ep_h ep, const uct_message_t *message);

/* Whether we have the credit to send a message that the peer may have to store. */
static inline bool ucp_credit_allows(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    return ep->credit.is_denied[service] ? ep->credit.grace[service] > 0
                                         : ep->credit.available[service] > 0 || length == 0;
}

/* Counts a message that has left. An announced active message pays for its header alone. */
static inline void ucp_credit_use(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    if (ep->credit.is_denied[service]) {
        ep->credit.frozen[service] -= (int64_t)length;
        ep->credit.grace[service] -= (int64_t)(length + sizeof(ucp_stored_t));
    } else {
        ep->credit.available[service] -= (int64_t)length;
    }
}

/* Counts an eager message from the peer. Call it once the message has been stored, if it is. */
UCS_INLINE void ucp_credit_spend(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    ep->credit.unspent[service] -= (int64_t)length;
    if (ucs_unlikely(ep->credit.unspent[service] < 0)) {
        ucp_credit_renew(ep, service, length);
    }
}

#endif
