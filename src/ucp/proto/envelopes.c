#include <ucp/proto/envelopes.h>

#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

enum {
    LIMIT_PER_OVERDRAFT = 16, /* which the peers that have few envelopes here share */
    LEAST_ALLOWANCE = 256,
    LIMIT_PER_RELIEF = 8 /* this much of the limit must be free before all peers go on */
};

/* What each peer may have stored, for each service, however many the others have. */
static size_t allowance_of(ucp_worker_h worker)
{
    return ucs_max(LEAST_ALLOWANCE,
                   worker->envelopes.limit / LIMIT_PER_OVERDRAFT / ucs_max(1, worker->open_count));
}

static void tell(ucp_ep_h ep, ucp_service_t service, bool must_hold)
{
    ucp_hold_t hold = {service, must_hold};

    ep->envelopes[service].ceiling =
        must_hold ? ep->envelopes[service].count + UCP_MOST_OVERRUN : 0;
    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_HOLD, hold));
}

void ucp_envelopes_add(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;
    size_t count = ++ep->envelopes[service].count;
    size_t ceiling = ep->envelopes[service].ceiling;

    worker->envelopes.count++;
    if (ceiling != 0 && count > ceiling) {
        ucp_ep_cut_off(ep,
                       "it was told to wait at the limit of %zu envelopes, and has sent %d more",
                       worker->envelopes.limit, UCP_MOST_OVERRUN);
    } else if (ceiling == 0 && worker->envelopes.count > worker->envelopes.limit &&
               count > allowance_of(worker)) {
        ucs_log(worker->envelopes.has_warned ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_WARN,
                "the limit of %zu envelopes of unreceived messages has been reached, so %s must "
                "wait to send more; receive some, or let the process use more memory",
                worker->envelopes.limit, ep->peer);
        worker->envelopes.has_warned = true;
        worker->envelopes.is_holding = true;
        tell(ep, service, true);
    }
}

static void release_all(ucp_worker_h worker)
{
    worker->envelopes.is_holding = false;
    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        for (ucp_service_t service = UCP_SERVICE_TAG; service <= UCP_SERVICE_AM; service++) {
            if (ep->envelopes[service].ceiling != 0) {
                tell(ep, service, false);
            }
        }
    }
}

void ucp_envelopes_remove(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;
    size_t limit = worker->envelopes.limit;

    ucs_assert(ep->envelopes[service].count > 0);
    ep->envelopes[service].count--;
    worker->envelopes.count--;
    if (!worker->envelopes.is_holding) {
        return;
    }
    if (worker->envelopes.count <= limit - limit / LIMIT_PER_RELIEF) {
        release_all(worker);
    } else if (ep->envelopes[service].ceiling != 0 &&
               ep->envelopes[service].count <= allowance_of(worker) / 2) {
        tell(ep, service, false);
    }
}

void ucp_on_hold(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_hold_t hold;

    UCP_READ_HEADER(hold, message);
    if (hold.service > UCP_SERVICE_AM) {
        ucp_reject_message(ep, "a malformed credit");
        return;
    }
    ep->envelopes[hold.service].must_hold = hold.must_hold != 0;
    ucp_send_resume(ep);
}
