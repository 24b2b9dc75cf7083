/* Creating an endpoint, and connecting it by the fastest transport that turns out to work. */
#include <ucp/wireup/wireup.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/diag/recorder.h>
#include <ucp/stream/stream.h>

typedef struct {
    ucs_hash_entry_t entry;
    uint64_t created;
} peer_t;

void ucp_wireup_cleanup(ucp_worker_h worker)
{
    for (size_t i = 0; worker->peers.count > 0 && i < worker->peers.bucket_count; i++) {
        ucs_list_for_each (link, &worker->peers.buckets[i]) {
            free(ucs_container_of(link, peer_t, entry.link));
        }
    }
    ucs_hash_cleanup(&worker->peers);
    ucs_hash_cleanup(&worker->pairings);
}

static peer_t *find_or_add_peer(ucp_worker_h worker, uint64_t id)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&worker->peers, id);
    peer_t *peer;

    if (entry != NULL) {
        return ucs_container_of(entry, peer_t, entry);
    }
    peer = calloc(1, sizeof(*peer));
    if (peer != NULL) {
        peer->entry.key = id;
        ucs_hash_insert(&worker->peers, &peer->entry);
    }
    return peer;
}

bool ucp_pairing_is_used(ucp_worker_h worker, ucp_pairing_t pairing)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&worker->peers, pairing.peer);

    return entry != NULL && pairing.number < ucs_container_of(entry, peer_t, entry)->created;
}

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
    uct_conn_t *knock = ep->dial != NULL ? ep->dial->knock : NULL;

    if (knock != NULL && verdict != UCS_OK && !ucs_events_inherited(&ep->worker->events)) {
        knock->transport->reject(knock, verdict);
    } else if (knock != NULL) {
        knock->transport->disconnect(knock);
    }
    if (ep->dial != NULL) {
        ucp_ep_dismiss_witness(ep);
    }
    free(ep->dial);
    ep->dial = NULL;
}

void ucp_ep_open(ucp_ep_h ep)
{
    static const uint64_t features[UCP_SERVICES] = {UCP_FEATURE_TAG, UCP_FEATURE_AM,
                                                    UCP_FEATURE_STREAM};
    const ucp_table_t *table = &ucp_ep_path(ep, true)->sends;

    ep->state = UCP_EP_OPEN;
    ep->open = ep->conn;
    ep->worker->open_count++;
    for (int service = 0; service < UCP_SERVICES; service++) {
        if ((ep->worker->context->features & features[service]) &&
            table->ranges[0].protocol == &ucp_eager_inline) {
            ep->inline_below[service] = table->ranges[0].longest + 1;
        }
    }
    if (ep->dial != NULL && ep->dial->peer.sections.length > 0 && ep->dial->tried.text[0] != '\0') {
        ep->passed_over = strdup(ep->dial->tried.text);
    }
    if (ep->dial != NULL && ucs_is_shortage(ep->dial->status)) {
        ucs_warn("using %s for %s; %s", ep->conn->transport->name, ep->peer, ep->dial->tried.text);
    }
    ucp_ep_end_dial(ep, UCS_OK);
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
    ep->state = UCP_EP_CONNECTING;
    if (conn->is_open) {
        ucp_ep_open(ep);
    } else if (conn->needs_awake_peer) {
        ucp_ep_watch_silence(ep);
    }
}

static void add_attempt(ucs_reason_t *tried, const ucp_lane_t *lane, const char *reason)
{
    ucs_reason_add(tried, "%s: %s", lane->iface->transport->name, reason);
}

/* A shortage outranks the reasons of later transports, which may never have been in reach. */
void ucp_ep_note_failed_attempt(ucp_ep_h ep, ucs_status_t status, const char *reason)
{
    if (!ucs_is_shortage(ep->dial->status)) {
        ep->dial->status = status;
    }
    add_attempt(&ep->dial->tried, ep->lane, reason);
}

/* What the peer calls the partner of the endpoint with this pairing. */
static ucp_pairing_t partner_of(ucp_worker_h worker, ucp_pairing_t pairing)
{
    if (pairing.peer == UCP_PEER_LOOPBACK) {
        return pairing;
    }
    return (ucp_pairing_t){worker->id, pairing.number ^ (pairing.peer == worker->id)};
}

/* That a transport for one worker alone cannot reach another goes without saying. */
static bool is_worth_trying(ucp_ep_h ep, const uct_transport_t *transport)
{
    if (ep->dial->knock != NULL) {
        return !transport->is_loopback && !transport->only_introduces &&
               transport != ep->dial->knock->transport;
    }
    return transport->is_loopback ? ep->dial->peer.worker_id == ep->worker->id
                                  : !transport->only_introduces;
}

static ucs_status_t connect_lane(ucp_ep_h ep, uct_conn_t **conn, ucs_reason_t *reason)
{
    ucp_offer_t offer = {UCP_WIRE_VERSION, ep->dial->partner, ucp_process_name()};
    uct_iface_t *iface = ep->lane->iface;
    ucs_status_t status = ucp_lane_probe(ep->lane, &ep->dial->peer, reason);

    return status != UCS_OK
               ? status
               : iface->transport->connect(
                     iface, ucp_section_find(ep->dial->peer.sections, iface->transport),
                     (uct_bytes_t){&offer, sizeof(offer)}, conn, reason);
}

static bool take_knock(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->dial;
    uct_conn_t *knock = dial->knock;
    ucp_lane_t *lane = ucp_worker_find_lane(ep->worker, knock->transport);

    if (lane == NULL || !lane->carries_data || !dial->takes_knock) {
        if (!knock->transport->only_introduces) {
            ucs_reason_add(&dial->tried, "%s: UCX_TLS leaves it out, here or there",
                           knock->transport->name);
        }
        return false;
    }
    dial->knock = NULL;
    knock->transport->accept(knock, lane->iface);
    ucp_ep_attach(ep, knock);
    ucp_ep_schedule(ep);
    return true;
}

static bool try_next_lanes(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->dial;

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
    return dial->knock != NULL && take_knock(ep);
}

void ucp_ep_connect(ucp_ep_h ep)
{
    if (ep->state == UCP_EP_IDLE) {
        ep->state = UCP_EP_CONNECTING;
        if (!ep->dial->try_next(ep)) {
            ucp_ep_schedule(ep);
        }
    }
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
    if (ep->conn == NULL && !ep->dial->try_next(ep)) {
        ucp_ep_fail(ep, ep->dial->status, ep->dial->tried.text);
    }
}

ucs_status_t ucp_ep_prepare_dial(ucp_ep_h ep, const ucp_address_view_t *peer, ucp_pairing_t partner)
{
    ep->dial = malloc(sizeof(*ep->dial) + peer->sections.length);
    if (ep->dial == NULL) {
        return ucs_refuse_memory("create an endpoint");
    }
    *ep->dial = (ucp_dial_t){try_next_lanes, .status = UCS_ERR_UNREACHABLE, .partner = partner,
                             .peer = *peer};
    ep->connection = ucp_pairing_connection(ep->worker, partner); /* unless it is paired */
    ep->dial->peer.sections.data = ep->dial->sections;
    ucs_copy(ep->dial->sections, peer->sections.data, peer->sections.length);
    return UCS_OK;
}

static ucs_status_t check_reach(ucp_worker_h worker, const ucp_address_view_t *peer)
{
    ucs_reason_t tried = {""};

    for (unsigned i = 0; i < worker->lane_count; i++) {
        ucs_reason_t reason;

        if (ucp_lane_probe(&worker->lanes[i], peer, &reason) == UCS_OK) {
            return UCS_OK;
        }
        add_attempt(&tried, &worker->lanes[i], reason.text);
    }
    return ucs_refuse(UCS_ERR_UNREACHABLE, "no transport reaches %s: %s", peer->name.text,
                      tried.text);
}

/* If the peer has connected already, the endpoint exists. One that is ending only leaves its
 * stream. */
static ucp_ep_h adopt_or_make(ucp_worker_h worker, ucp_pairing_t pairing,
                              const ucp_address_view_t *peer)
{
    ucp_ep_h existing = ucp_pairing_find(worker, pairing);
    ucp_ep_h ep;

    if (existing != NULL && existing->status == UCS_OK && !(existing->flags & UCP_EP_CLOSE_SENT)) {
        return existing;
    }
    ep = ucp_ep_new(worker, peer->name.text);
    if (ep == NULL) {
        return NULL;
    }
    if (ucp_ep_prepare_dial(ep, peer, partner_of(worker, pairing)) != UCS_OK) {
        ucp_ep_retire(ep);
        return NULL;
    }
    if (existing != NULL) {
        ep->flags |= UCP_EP_PEER_CLOSED;
        ucp_stream_hand_over(existing, ep);
        ucp_pairing_remove(existing);
        ucp_ep_schedule(existing);
    }
    ucp_pairing_add(ep, pairing);
    return ep;
}

static ucs_status_t create_by_address(ucp_worker_h worker, const ucp_ep_params_t *params,
                                      ucp_ep_h *ep_p)
{
    unsigned flags = UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);
    ucp_address_view_t view;
    ucp_pairing_t pairing;
    ucs_reason_t reason;
    ucs_status_t status = ucp_address_read(params->address, UCP_MAX_ADDRESS, &view, &reason);
    peer_t *peer;

    if (status != UCS_OK) {
        return ucs_refuse(status, "cannot create an endpoint: %s", reason.text);
    }
    status = check_reach(worker, &view);
    if (status != UCS_OK) {
        return status;
    }
    pairing.peer = view.worker_id == worker->id && !(flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK)
                       ? UCP_PEER_LOOPBACK
                       : view.worker_id;
    peer = find_or_add_peer(worker, pairing.peer);
    if (peer == NULL) {
        return ucs_refuse_memory("create an endpoint");
    }
    pairing.number = peer->created;
    *ep_p = adopt_or_make(worker, pairing, &view);
    peer->created += *ep_p != NULL;
    return *ep_p != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
}

static ucs_status_t create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    unsigned flags = UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);

    if (params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST) {
        return ucp_listener_accept(worker, params->conn_request, ep_p);
    }
    if ((params->field_mask & UCP_EP_PARAM_FIELD_SOCK_ADDR) &&
        ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) ||
         !(params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS))) {
        return ucp_listener_dial(worker, params, ep_p);
    }
    if (params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        return create_by_address(worker, params, ep_p);
    }
    return ucs_refuse(UCS_ERR_INVALID_PARAM, "an endpoint needs a worker address, a socket address "
                                             "or a connection request, and its field_mask bit");
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    ucs_status_t status;
    ucp_ep_h ep;

    ucp_worker_enter(worker);
    status = create(worker, params, &ep);
    if (status == UCS_OK) {
        ep->flags |= UCP_EP_HELD;
        ep->deadline = 0; /* its peer may have been closing it */
        ucp_ep_configure(ep, params);
        ucp_stream_list_if_readable(ep);
        /* A handler hears of the peer's end only over a connection, or if that has been already. */
        if (ep->on_error.cb != NULL) {
            ucp_ep_connect(ep);
            ucp_ep_schedule(ep);
        }
        *ep_p = ep;
    }
    ucp_worker_leave(worker);
    return status;
}
