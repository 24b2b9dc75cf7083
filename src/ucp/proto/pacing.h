/*
 * Pacing bounds how far a sender runs ahead of what it has heard. Credit cannot do that, because it
 * counts bytes, and a sender that never calls progress never hears that its credit was denied.
 *
 * It counts messages and *questions*: flushes, fetching atomics, cancels and recalls. A sender
 * sends PING at intervals, and stays within UCP_PACING_WINDOW of the last PING that was answered.
 * PONG goes through the control queue, behind all that the receiver had to say. So a peer that
 * sends over UCP_MOST_OVERRUN after something was queued for it is faulty, and can be cut off.
 */
#ifndef UCP_PROTO_PACING_H
#define UCP_PROTO_PACING_H

#include <ucp/core/ep.h>

static inline uint64_t ucp_pacing_sent(ucp_ep_h ep)
{
    return ep->diag.messages[UCP_EVENT_SEND] + ep->pacing.asked;
}

static inline uint64_t ucp_pacing_arrived(ucp_ep_h ep)
{
    return ep->diag.messages[UCP_EVENT_ARRIVE] + ep->pacing.answered;
}

/* Whether one more message or question may go. If not, a PONG will resume the queues. */
static inline bool ucp_pacing_allows(ucp_ep_h ep)
{
    return ucp_pacing_sent(ep) - ep->pacing.confirmed < UCP_PACING_WINDOW;
}

/* Sends PING if one is due, and works out how far sends may go without a request. */
void ucp_pacing_update(ucp_ep_h ep);

/* Counts a question that has left. */
static inline void ucp_pacing_note_asked(ucp_ep_h ep)
{
    ep->pacing.asked++;
    ucp_pacing_update(ep);
}

/* Counts a question from the peer. Call it before sending the answer. */
static inline void ucp_pacing_note_answered(ucp_ep_h ep)
{
    ep->pacing.answered++;
}

/* Before a control message is queued: cuts off, and returns true for, a peer that reads nothing. */
bool ucp_pacing_enforce(ucp_ep_h ep);

void ucp_on_ping(ucp_ep_h ep, const uct_message_t *message);
void ucp_on_pong(ucp_ep_h ep, const uct_message_t *message);

#endif
