/* A listener's client, which sends its connection request over each transport in turn. */
#include <ucp/wireup/client.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>

/* The server gets the secrets of our networks only if one that is faster than its own may serve. */
static ucp_address_scope_t scope_for(ucp_ep_h ep)
{
    const uct_transport_t *meeting = ep->lane->iface->transport;
    bool encrypts = ep->wireup.dial->flags & UCPX_EP_PARAMS_FLAG_ENCRYPT;
    ucp_worker_h worker = ep->worker;

    for (unsigned i = 0; i < worker->lane_count && !meeting->only_introduces; i++) {
        const uct_transport_t *transport = worker->lanes[i].iface->transport;

        if (worker->lanes[i].carries_data && !transport->is_local && transport != meeting &&
            (!encrypts || uct_is_confidential(transport, &worker->context->security))) {
            return UCP_ADDRESS_WHOLE;
        }
    }
    return UCP_ADDRESS_LOCAL;
}

/* Each try has its own number, so that a late answer to an earlier one finds no partner. */
static ucs_status_t send_request(ucp_ep_h ep, uct_conn_t **conn, ucs_reason_t *reason)
{
    const ucp_dial_t *dial = ep->wireup.dial;
    uct_iface_t *iface = ep->lane->iface;
    ucp_conn_offer_t offer = {
        UCP_WIRE_VERSION, ep->lane->carries_data, ucs_random(),
        (dial->flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID) ? ep->worker->client_id : 0, ""};
    ucp_address_t *address = ucp_address_create(ep->worker, scope_for(ep));
    size_t length = address != NULL ? ucp_address_length(address) : SIZE_MAX;

    if (length > sizeof(offer.address)) {
        free(address);
        return ucs_fail(reason, UCS_ERR_NO_MEMORY, "no room for this worker's address");
    }
    memcpy(offer.address, address, length);
    free(address);
    ucp_pairing_remove(ep);
    ucp_pairing_add(ep, (ucp_pairing_t){UCP_PEER_LISTENER, offer.number});
    return iface->transport->dial(
        iface,
        &(uct_dial_t){&ep->wireup.remote_address,
                      dial->local.any.sa_family != AF_UNSPEC ? &dial->local : NULL,
                      {&offer, offsetof(ucp_conn_offer_t, address) + length},
                      (dial->flags & UCPX_EP_PARAMS_FLAG_ENCRYPT) != 0},
        conn, reason);
}

/* A request that a listener has seen is not made again. */
static bool request_by_next_lane(ucp_ep_h ep)
{
    ucp_dial_t *dial = ep->wireup.dial;
    ucs_sockaddr_t unconnected;

    while (dial->lanes[dial->next] != NULL &&
           (dial->next == 0 || dial->status == UCS_ERR_NOT_CONNECTED)) {
        ucs_reason_t reason;
        ucs_status_t status;
        uct_conn_t *conn;

        ep->lane = dial->lanes[dial->next++];
        status = send_request(ep, &conn, &reason);
        if (status == UCS_OK) {
            conn->transport->sockaddrs(conn, &ep->wireup.local_address, &unconnected);
            ucp_ep_attach(ep, conn);
            return true;
        }
        ucp_ep_note_failed_attempt(ep, status, reason.text);
    }
    return false;
}

ucs_status_t ucp_client_create(ucp_worker_h worker, ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1],
                               const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    ucs_sockaddr_t remote;
    ucs_sockaddr_t local = {0};
    ucs_status_t status = ucp_sockaddr_import(&remote, &params->sockaddr);
    ucp_ep_h ep;

    if (status == UCS_OK && (params->field_mask & UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR)) {
        status = ucp_sockaddr_import(&local, &params->local_sockaddr);
    }
    if (status != UCS_OK) {
        return status;
    }
    ep = ucp_ep_new_dialing(worker, ucs_sockaddr_text(&remote).text, &(ucp_address_view_t){0},
                            (ucp_pairing_t){0});
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    ep->close.ends_both = true;
    ep->origin.key = ucs_random();
    ep->wireup.remote_address = remote;
    ep->wireup.dial->try_next = request_by_next_lane;
    ep->wireup.dial->is_client = true;
    ep->wireup.dial->flags = UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);
    ep->wireup.dial->local = local;
    memcpy(ep->wireup.dial->lanes, lanes, sizeof(ep->wireup.dial->lanes));
    /* A refusal on loopback comes at once. Programs expect it in their handler. */
    ucp_ep_connect(ep);
    *ep_p = ep;
    return UCS_OK;
}
