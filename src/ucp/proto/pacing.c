#include <ucp/proto/pacing.h>

#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

void ucp_pacing_update(ucp_ep_h ep)
{
    uint64_t sent = ucp_pacing_sent(ep);
    uint64_t stop;

    if (sent - ep->pacing.pinged >= UCP_PING_INTERVAL) {
        ep->pacing.pinged = sent;
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_PING, sent));
    }
    stop = ucs_min(ep->pacing.pinged + UCP_PING_INTERVAL, ep->pacing.confirmed + UCP_PACING_WINDOW);
    for (int service = 0; service < UCP_SERVICES; service++) {
        int queue = service == UCP_SERVICE_STREAM ? UCP_QUEUE_STREAM : UCP_QUEUE_PARKED + service;

        ep->send.direct_until[service] =
            ucs_list_is_empty(&ep->send.queues[queue]) ? stop - ep->pacing.asked : 0;
    }
}

bool ucp_pacing_enforce(ucp_ep_h ep)
{
    ucs_list_t *control = &ep->send.queues[UCP_QUEUE_CONTROL];
    bool is_deaf =
        !ucs_list_is_empty(control) &&
        ucp_pacing_arrived(ep) - ucp_request_at(control->next)->ticket > UCP_MOST_OVERRUN;

    if (is_deaf) {
        ucp_ep_cut_off(ep, "it reads no replies, and has gone on past the limit of %d requests",
                       UCP_MOST_OVERRUN);
    }
    return is_deaf;
}

void ucp_on_ping(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t count;

    UCP_READ_HEADER(count, message);
    ucp_pacing_note_answered(ep);
    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_PONG, count));
}

void ucp_on_pong(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t count;

    UCP_READ_HEADER(count, message);
    if (count <= ep->pacing.confirmed || count > ep->pacing.pinged) {
        ucp_reject_message(ep, "an answer that nothing was waiting for");
        return;
    }
    ep->pacing.confirmed = count;
    ucp_send_resume(ep);
}
