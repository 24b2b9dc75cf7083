/* Connecting an endpoint by the fastest transport that turns out to work. */
#include <ucp/wireup/wireup.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/core/recorder.h>
#include <ucp/core/rkey.h>

ucs_status_t ucp_lane_probe(const ucp_lane_t *lane, const ucp_address_view_t *peer,
                            ucs_reason_t *reason)
{
    uct_bytes_t section = ucp_section_find(peer->sections, lane->iface->transport);

    if (!lane->carries_data) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "UCX_TLS leaves it out here");
    }
    if (section.data == NULL) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer's address leaves it out (UCX_TLS?)");
    }
    return lane->iface->transport->probe(lane->iface, section, reason);
}

void ucp_ep_end_dial(ucp_ep_h ep, ucs_status_t verdict)
{
    uct_conn_t *request_conn = ep->wireup.dial != NULL ? ep->wireup.dial->request_conn : NULL;

    if (request_conn != NULL && verdict != UCS_OK && !ucs_events_inherited(&ep->worker->events)) {
        request_conn->transport->reject(request_conn, verdict);
    } else if (request_conn != NULL) {
        request_conn->transport->disconnect(request_conn);
    }
    if (ep->wireup.dial != NULL) {
        ucp_ep_end_probe(ep);
    }
    ucs_burst_free(&ep->worker->dials, ep->wireup.dial);
    ep->wireup.dial = NULL;
}

void ucp_ep_open(ucp_ep_h ep)
{
    static const uint64_t features[UCP_SERVICES] = {UCP_FEATURE_TAG, UCP_FEATURE_AM,
                                                    UCP_FEATURE_STREAM};

    if (!ucp_ep_has_path(ep)) {
        ucp_ep_fail(ep, UCS_ERR_UNREACHABLE,
                    "it accepted over a transport that UCX_TLS leaves out");
        return;
    }
    ucp_ep_move(ep, UCP_EP_OPEN);
    for (int service = 0; service < UCP_SERVICES; service++) {
        if (ep->worker->context->features & features[service]) {
            ep->send.inline_below[service] = ucp_ep_path(ep, true)->inline_below;
        }
    }
    if (ep->wireup.dial != NULL && ep->wireup.dial->peer.sections.length > 0 &&
        ep->wireup.dial->tried.text[0] != '\0') {
        ep->wireup.passed_over = strdup(ep->wireup.dial->tried.text);
    }
    if (ep->wireup.dial != NULL && ucs_is_shortage(ep->wireup.dial->status)) {
        ucs_warn("using %s for %s; %s", ep->conn->transport->name, ep->peer,
                 ep->wireup.dial->tried.text);
    }
    ucp_ep_end_dial(ep, UCS_OK);
    ucp_rkeys_settle(ep);
    ucp_ep_report_path(ep);
    ucp_record_connection(ep, UCP_EVENT_CONNECT);
    ucp_pairing_retry_standby(ep);
    if (ucp_ep_is_leaving(ep)) {
        ucp_ep_schedule(ep);
    }
}

void ucp_ep_attach(ucp_ep_h ep, uct_conn_t *conn)
{
    ucp_ep_disconnect(ep);
    conn->owner = ep;
    conn->peer_name = ep->peer;
    ep->conn = conn;
    ep->lane = ucp_worker_find_lane(ep->worker, conn->transport);
    ucp_ep_move(ep, UCP_EP_CONNECTING);
    if (conn->is_open) {
        ucp_ep_open(ep);
    } else if (conn->needs_awake_peer) {
        ucp_ep_watch_silence(ep);
    }
}

void ucp_ep_accept(ucp_ep_h ep, uct_conn_t *offered, uct_iface_t *iface)
{
    offered->transport->accept(offered, iface);
    ucp_ep_attach(ep, offered);
    ucp_ep_schedule(ep);
}

/* A shortage outranks the reasons of later transports, which may never have been in reach. */
void ucp_ep_note_failed_attempt(ucp_ep_h ep, ucs_status_t status, const char *reason)
{
    /* Only a listener's client is told this status. */
    if (status == UCS_ERR_NOT_CONNECTED && !ep->wireup.dial->is_client) {
        ep->wireup.was_refused = true;
        status = UCS_ERR_UNREACHABLE;
    }
    if (!ucs_is_shortage(ep->wireup.dial->status)) {
        ep->wireup.dial->status = status;
    }
    ucs_reason_add(&ep->wireup.dial->tried, "%s: %s", ep->lane->iface->transport->name, reason);
}

void ucp_on_failure(uct_conn_t *conn, ucs_status_t status, const char *reason)
{
    ucp_ep_h ep = conn->owner;

    if (ep->state != UCP_EP_CONNECTING) {
        ucp_ep_fail(ep, status, reason);
        return;
    }
    ucp_ep_note_failed_attempt(ep, status, reason);
    if (ep->wireup.failed_lane == NULL && !conn->transport->only_introduces) {
        ep->wireup.failed_lane = ep->lane;
    }
    ucp_ep_disconnect(ep);
    ucp_ep_schedule(ep);
}

/* That a transport for one worker alone cannot reach another goes without saying. */
static bool is_worth_trying(ucp_ep_h ep, const uct_transport_t *transport)
{
    if (ep->wireup.dial->request_conn != NULL) {
        return !transport->is_loopback && !transport->only_introduces &&
               transport != ep->wireup.dial->request_conn->transport;
    }
    return transport->is_loopback ? ep->wireup.dial->peer.worker_id == ep->worker->id
                                  : !transport->only_introduces;
}

static ucs_status_t connect_lane(ucp_ep_h ep, uct_conn_t **conn, ucs_reason_t *reason)
{
    ucp_offer_t offer = {UCP_WIRE_VERSION, ucp_budget_is_generous(&ep->worker->budget),
                         ep->wireup.dial->partner, ucp_process_name()};
    uct_iface_t *iface = ep->lane->iface;
    ucs_status_t status = ucp_lane_probe(ep->lane, &ep->wireup.dial->peer, reason);

    return status != UCS_OK
               ? status
               : iface->transport->connect(
                     iface, ucp_section_find(ep->wireup.dial->peer.sections, iface->transport),
                     (uct_bytes_t){&offer, sizeof(offer)}, conn, reason);
}

static bool use_request_conn(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->wireup.dial;
    uct_conn_t *request_conn = dial->request_conn;
    ucp_lane_t *lane = ucp_worker_find_lane(ep->worker, request_conn->transport);

    if (lane == NULL || !lane->carries_data || !dial->may_use_request_conn) {
        if (!request_conn->transport->only_introduces) {
            ucs_reason_add(&dial->tried, "%s: UCX_TLS leaves it out, here or there",
                           request_conn->transport->name);
        }
        return false;
    }
    dial->request_conn = NULL;
    ucp_ep_accept(ep, request_conn, lane->iface);
    ep->credit.owes_widening = ucp_budget_is_generous(&ep->worker->budget);
    return true;
}

static bool try_next_lanes(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->wireup.dial;

    while (dial->next < ep->worker->lane_count) {
        ucs_reason_t reason;
        ucs_status_t status;
        uct_conn_t *conn;

        ep->lane = &ep->worker->lanes[dial->next++];
        if (!is_worth_trying(ep, ep->lane->iface->transport)) {
            continue;
        }
        status = connect_lane(ep, &conn, &reason);
        if (status == UCS_OK) {
            ucp_ep_attach(ep, conn);
            return true;
        }
        ucp_ep_note_failed_attempt(ep, status, reason.text);
    }
    return dial->request_conn != NULL && use_request_conn(ep);
}

void ucp_ep_connect(ucp_ep_h ep)
{
    if (ep->state == UCP_EP_IDLE) {
        ucp_ep_move(ep, UCP_EP_CONNECTING);
        if (!ep->wireup.dial->try_next(ep)) {
            ucp_ep_schedule(ep);
        }
    }
}

static bool is_unwanted(ucp_ep_h ep)
{
    return ep->close.ends_both && ep->claim == UCP_EP_CLOSED &&
           (ep->close.is_forced || ucs_list_is_empty(&ep->operations));
}

/* The peer may have turned our connection down for one of its own, which is already on offer. */
void ucp_ep_reconnect(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;

    for (unsigned i = 0; i < worker->lane_count; i++) {
        if (worker->lanes[i].iface->transport->collect_offers != NULL) {
            worker->lanes[i].iface->transport->collect_offers(worker->lanes[i].iface);
        }
    }
    ucp_pairing_retry_standby(ep);
    if (ep->conn == NULL && (is_unwanted(ep) || !ep->wireup.dial->try_next(ep))) {
        ucp_ep_fail(ep, ep->close.is_forced ? UCS_ERR_CANCELED : ep->wireup.dial->status,
                    ep->wireup.dial->tried.text);
    }
}

ucp_ep_h ucp_ep_new_dialing(ucp_worker_h worker, const char *name, const ucp_address_view_t *peer,
                            ucp_pairing_t partner)
{
    ucp_dial_t *dial = ucs_burst_alloc(&worker->dials, sizeof(*dial) + peer->sections.length);
    ucp_ep_h ep = dial != NULL ? ucp_ep_new(worker, name) : NULL;

    if (dial == NULL) {
        ucs_error("cannot create an endpoint to %s: " UCS_OUT_OF_MEMORY, name);
    }
    if (ep == NULL) {
        ucs_burst_free(&worker->dials, dial);
        return NULL;
    }
    ep->wireup.dial = dial;
    *ep->wireup.dial = (ucp_dial_t){try_next_lanes, .status = UCS_ERR_UNREACHABLE,
                                    .partner = partner, .peer = *peer};
    ep->connection = ucp_pairing_connection(worker, partner); /* unless it is paired */
    if (peer->is_generous) {
        ucp_credit_widen(ep);
    }
    ep->wireup.dial->peer.sections.data = ep->wireup.dial->sections;
    ucs_copy(ep->wireup.dial->sections, peer->sections.data, peer->sections.length);
    return ep;
}
