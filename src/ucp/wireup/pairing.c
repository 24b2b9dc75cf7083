/*
 * Offers from peers, and the endpoints that they belong to. Two paired endpoints share one
 * connection, whichever of them connects, and even if both do so at once.
 */
#include <ucp/wireup/wireup.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/core/limits.h>

/* An offer that can be neither taken nor dropped until the endpoint's own connection settles. */
typedef struct ucp_standby {
    uct_conn_t *conn;
    ucp_offer_t offer;
} ucp_standby_t;

typedef struct {
    ucs_hash_entry_t entry;
    uint64_t created;
} peer_t;

void ucp_pairing_cleanup(ucp_worker_h worker)
{
    for (size_t i = 0; worker->peers.count > 0 && i < worker->peers.bucket_count; i++) {
        ucs_list_for_each (link, &worker->peers.buckets[i]) {
            free(ucs_container_of(link, peer_t, entry.link));
        }
    }
    ucs_hash_cleanup(&worker->peers);
    ucs_hash_cleanup(&worker->pairings);
}

uint64_t *ucp_pairing_counter(ucp_worker_h worker, uint64_t peer_id)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&worker->peers, peer_id);
    peer_t *peer = entry != NULL ? ucs_container_of(entry, peer_t, entry) : NULL;

    if (peer == NULL && (peer = calloc(1, sizeof(*peer))) != NULL) {
        peer->entry.key = peer_id;
        ucs_hash_insert(&worker->peers, &peer->entry);
    }
    return peer != NULL ? &peer->created : NULL;
}

/* Whether the caller has created the endpoint with this pairing, now or earlier. */
static bool is_used(ucp_worker_h worker, ucp_pairing_t pairing)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&worker->peers, pairing.peer);

    return entry != NULL && pairing.number < ucs_container_of(entry, peer_t, entry)->created;
}

static uint64_t key_of(ucp_pairing_t pairing)
{
    return pairing.peer + pairing.number;
}

ucp_ep_h ucp_pairing_find(ucp_worker_h worker, ucp_pairing_t pairing)
{
    ucs_list_for_each (link, ucs_hash_bucket(&worker->pairings, key_of(pairing))) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, wireup.pairing_entry.link);

        if (ep->wireup.pairing.peer == pairing.peer &&
            ep->wireup.pairing.number == pairing.number) {
            return ep;
        }
    }
    return NULL;
}

uint64_t ucp_pairing_connection(ucp_worker_h worker, ucp_pairing_t pairing)
{
    if (pairing.peer == UCP_PEER_LISTENER) {
        return pairing.number;
    }
    return pairing.peer == worker->id ? ~worker->id + pairing.number / 2
                                      : (worker->id ^ pairing.peer) + pairing.number;
}

/* Spread over all bits, because matching mixes origins with tags, which also count up. */
uint64_t ucp_pairing_origin(ucp_pairing_t pairing)
{
    uint64_t origin = key_of(pairing) * 0x9e3779b97f4a7c15ULL;

    return origin != UCP_ANY_ORIGIN ? origin : ~origin;
}

void ucp_pairing_add(ucp_ep_h ep, ucp_pairing_t pairing)
{
    ep->connection = ucp_pairing_connection(ep->worker, pairing);
    ep->wireup.pairing = pairing;
    ep->wireup.pairing_entry.key = key_of(pairing);
    ucs_hash_insert(&ep->worker->pairings, &ep->wireup.pairing_entry);
}

void ucp_pairing_remove(ucp_ep_h ep)
{
    if (ucs_list_is_linked(&ep->wireup.pairing_entry.link)) {
        ucs_hash_remove(&ep->worker->pairings, &ep->wireup.pairing_entry);
    }
}

static void drop(uct_conn_t *offered)
{
    offered->transport->disconnect(offered);
}

static void put_aside(ucp_ep_h ep, uct_conn_t *offered, const ucp_offer_t *offer)
{
    if (ep->wireup.standby != NULL) {
        drop(ep->wireup.standby->conn);
    } else if ((ep->wireup.standby = malloc(sizeof(*ep->wireup.standby))) == NULL) {
        ucs_error("dropping a connection from %s: " UCS_OUT_OF_MEMORY, ep->peer);
        drop(offered);
        return;
    }
    *ep->wireup.standby = (ucp_standby_t){offered, *offer};
}

/* Both ends reach the same verdict. Two endpoints of one worker differ in their last bit. */
static bool peer_wins(ucp_ep_h ep)
{
    return ep->wireup.pairing.peer != ep->worker->id ? ep->wireup.pairing.peer < ep->worker->id
                                                     : (ep->wireup.pairing.number & 1) != 0;
}

static void accept_offer(ucp_ep_h ep, uct_conn_t *offered, const ucp_offer_t *offer)
{
    if (offer->is_generous) {
        ucp_credit_widen(ep);
    }
    ucp_ep_accept(ep, offered, offered->iface);
}

/* False if the endpoint's connection is, or was, another than the one on offer. */
static bool offer_to(ucp_ep_h ep, uct_conn_t *offered, const ucp_offer_t *offer)
{
    const uct_transport_t *transport = offered->transport;

    if (ep->state < UCP_EP_OPEN) {
        if (ep->conn == NULL || offered->is_open || peer_wins(ep)) {
            accept_offer(ep, offered, offer);
        } else {
            put_aside(ep, offered, offer);
        }
        return true;
    }
    if (ep->open != NULL && !offered->is_open && ep->claim != UCP_EP_CLOSED) {
        drop(offered); /* it crossed ours, which the peer takes instead */
        return true;
    }
    return (ep->open != NULL || ep->reads_on) && ep->conn->transport == transport &&
           transport->join != NULL && transport->join(ep->conn, offered);
}

static void consider(ucp_worker_h worker, uct_conn_t *offered, const ucp_offer_t *offer)
{
    ucp_ep_h partner = ucp_pairing_find(worker, offer->pairing);
    bool is_loopback = offer->pairing.peer == UCP_PEER_LOOPBACK;
    bool is_invited = is_loopback && partner != NULL && offered->transport->is_loopback;
    ucp_ep_h ep;

    if (ucs_events_inherited(&worker->events)) {
        drop(offered);
        return;
    }
    if (partner != NULL && !is_loopback && offer_to(partner, offered, offer)) {
        return;
    }
    if (offer->pairing.peer == UCP_PEER_LISTENER && offered->transport->reject != NULL &&
        ucp_worker_is_swamped(worker)) {
        offered->transport->reject(offered, UCS_ERR_REJECTED);
        return;
    }
    if (worker->is_closing || offer->pairing.peer == UCP_PEER_LISTENER ||
        (!is_invited && !ucp_limits_admit_peer(worker, offer->name.text)) ||
        (ep = ucp_ep_new(worker, offer->name.text)) == NULL) {
        drop(offered);
        return;
    }
    ep->is_uninvited = !is_invited;
    worker->unclaimed.count += ep->is_uninvited;
    ep->connection = ucp_pairing_connection(worker, offer->pairing);
    ep->origin.key = ucp_pairing_origin(offer->pairing);
    if (is_loopback && partner != NULL) {
        ep->front = partner;
        partner->references++;
    } else if (partner != NULL || is_used(worker, offer->pairing)) {
        ep->claim = UCP_EP_CLOSED; /* the caller will never ask for this one */
    } else if (!is_loopback) {
        ucp_pairing_add(ep, offer->pairing);
    }
    accept_offer(ep, offered, offer);
}

void ucp_pairing_on_offer(ucp_worker_h worker, uct_conn_t *conn, uct_bytes_t offer)
{
    ucp_offer_t fields = {0};

    memcpy(&fields, offer.data, ucs_min(offer.length, sizeof(fields)));
    fields.name.text[sizeof(fields.name.text) - 1] = '\0';
    if (offer.length != sizeof(fields) || fields.version != UCP_WIRE_VERSION) {
        ucs_diag("dropping a connection from a peer with another version of the wire format");
        drop(conn);
    } else if (conn->answers != NULL &&
               ucp_pairing_find(worker, fields.pairing) != conn->answers->owner) {
        ucs_diag("dropping a connection that uses a request's ticket for something else");
        drop(conn);
    } else {
        consider(worker, conn, &fields);
    }
}

void ucp_pairing_retry_standby(ucp_ep_h ep)
{
    ucp_standby_t *standby = ep->wireup.standby;

    if (standby != NULL) {
        ep->wireup.standby = NULL;
        consider(ep->worker, standby->conn, &standby->offer);
        free(standby);
    }
}
