/*
 * The liveness probe. Silence from a peer over RDMA may mean that it computes, that it has ended,
 * or that the fabric does not connect the two. To tell which, a probe endpoint connects by the next
 * transport, with an offer that any worker drops. A peer that has dropped two probes is awake, so
 * if it is still silent, RDMA cannot reach it. One probe is not enough, because the peer may only
 * then have made room for our datagrams. Nor does a probe count while either worker is swamped
 * with connections, and so may be losing datagrams.
 */
#include <ucp/wireup/wireup.h>

#include <ucs/sys/sys.h>

#define PATIENCE_SECONDS 0.5

enum { PROBES = 2 };

bool ucp_worker_is_swamped(ucp_worker_h worker)
{
    for (unsigned i = 0; i < worker->lane_count; i++) {
        if (ucs_now() < worker->lanes[i].iface->swamped_until) {
            return true;
        }
    }
    return false;
}

/* The worker's lane count if there is none. */
static unsigned next_other_lane(ucp_ep_h ep)
{
    unsigned next = ep->wireup.dial->next;

    while (next < ep->worker->lane_count &&
           ep->worker->lanes[next].iface->transport->wire_id == ep->conn->transport->wire_id) {
        next++;
    }
    return next;
}

static ucp_ep_h start_probe(ucp_ep_h ep)
{
    unsigned lane = next_other_lane(ep);
    ucs_reason_t reason;
    ucp_ep_h probe;

    if (lane == ep->worker->lane_count || ep->worker->is_closing ||
        ucp_lane_probe(&ep->worker->lanes[lane], &ep->wireup.dial->peer, &reason) != UCS_OK) {
        return NULL;
    }
    probe = ucp_ep_new_dialing(ep->worker, ep->peer, &ep->wireup.dial->peer,
                               (ucp_pairing_t){UCP_PEER_LISTENER, 0});
    if (probe == NULL) {
        return NULL;
    }
    probe->references++;
    probe->wireup.dial->next = lane;
    ucp_ep_connect(probe);
    return probe;
}

void ucp_ep_end_probe(ucp_ep_h ep)
{
    ucp_ep_h probe = ep->wireup.dial->probe;

    if (probe != NULL) {
        ep->wireup.dial->probe = NULL;
        ucp_ep_fail(probe, UCS_ERR_CANCELED, "the check that it is awake is no longer needed");
        ucp_ep_drop_reference(probe);
    }
}

static void step_down(ucp_ep_h ep)
{
    ep->wireup.dial->next = next_other_lane(ep);
    ucp_on_failure(ep->conn, UCS_ERR_UNREACHABLE, "no answer");
}

/* The verdict also holds for the endpoints that are queued to call the same peer. */
static void give_up(ucp_ep_h ep)
{
    ucs_log(ep->wireup.dial->is_peer_gone ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
            "%s does not answer over %s/%s, so a slower transport is taken; if the fabric does "
            "not connect the two, UCX_TLS=^ib saves the wait",
            ep->peer, ep->conn->transport->name, ep->conn->device);
    ucs_list_for_each_entry (struct ucp_ep, other, &ep->worker->eps, link) {
        if (other->state == UCP_EP_CONNECTING && other->conn != NULL && other->conn->is_queued &&
            other->wireup.dial->peer.worker_id == ep->wireup.dial->peer.worker_id) {
            step_down(other);
        }
    }
    step_down(ep);
}

static void weigh_probe(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->wireup.dial;
    ucs_status_t status = dial->probe->status;
    bool says_nothing =
        status == UCS_ERR_REJECTED || ucs_is_shortage(status) || ucp_worker_is_swamped(ep->worker);

    dial->probes_answered = says_nothing ? 0 : dial->probes_answered + 1;
    dial->is_peer_gone = status == UCS_ERR_UNREACHABLE;
    ucp_ep_end_probe(ep);
}

/* Each look takes one step, so an answer has the time until the next to arrive. */
void ucp_ep_watch_silence(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->wireup.dial;
    double now = ucs_now();

    if (ep->conn->is_queued) {
        return; /* on_writable tells when it begins to call */
    }
    if (now >= dial->next_look) {
        if (dial->is_peer_gone || (dial->probes_answered >= PROBES && ep->conn->is_unproven)) {
            give_up(ep);
            return;
        }
        if (dial->probe == NULL) {
            dial->probe = dial->next_look != 0 ? start_probe(ep) : NULL;
        } else if (dial->probe->state != UCP_EP_CONNECTING) {
            weigh_probe(ep);
        }
        dial->next_look = now + PATIENCE_SECONDS;
    }
    ucs_timer_start(&ep->worker->events, &ep->timer, dial->next_look - now);
}
