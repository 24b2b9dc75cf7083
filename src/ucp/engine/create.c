/* ucp_ep_create, and the endpoints that it makes from a worker's address. */
#include <ucp/engine/engine.h>

#include <ucp/api/ucpx.h>
#include <ucp/stream/stream.h>

/* What the peer calls the partner of the endpoint with this pairing. */
static ucp_pairing_t partner_of(ucp_worker_h worker, ucp_pairing_t pairing)
{
    if (pairing.peer == UCP_PEER_LOOPBACK) {
        return pairing;
    }
    return (ucp_pairing_t){worker->id, pairing.number ^ (pairing.peer == worker->id)};
}

static ucs_status_t check_reach(ucp_worker_h worker, const ucp_address_view_t *peer)
{
    ucs_reason_t tried = {""};

    for (unsigned i = 0; i < worker->lane_count; i++) {
        ucs_reason_t reason;

        if (ucp_lane_probe(&worker->lanes[i], peer, &reason) == UCS_OK) {
            return UCS_OK;
        }
        ucs_reason_add(&tried, "%s: %s", worker->lanes[i].iface->transport->name, reason.text);
    }
    return ucs_refuse(UCS_ERR_UNREACHABLE, "no transport reaches %s: %s", peer->name.text,
                      tried.text);
}

/* If the peer has connected, the endpoint exists. One that is ending only leaves its stream. */
static ucp_ep_h adopt_or_make(ucp_worker_h worker, ucp_pairing_t pairing,
                              const ucp_address_view_t *peer)
{
    ucp_ep_h existing = ucp_pairing_find(worker, pairing);
    ucp_ep_h ep;

    if (existing != NULL && existing->status == UCS_OK &&
        existing->close.said == UCP_FAREWELL_NONE) {
        return existing;
    }
    ep = ucp_ep_new_dialing(worker, peer->name.text, peer, partner_of(worker, pairing));
    if (ep == NULL) {
        return NULL;
    }
    if (existing != NULL) {
        ep->close.heard = UCP_FAREWELL_CLOSE;
        ucp_stream_hand_over(existing, ep);
        ucp_pairing_remove(existing);
        ucp_ep_schedule(existing);
    }
    ucp_pairing_add(ep, pairing);
    ep->origin.key = ucp_pairing_origin(pairing);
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
    uint64_t *created;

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
    created = ucp_pairing_counter(worker, pairing.peer);
    if (created == NULL) {
        return ucs_refuse_memory("create an endpoint");
    }
    pairing.number = *created;
    *ep_p = adopt_or_make(worker, pairing, &view);
    *created += *ep_p != NULL;
    return *ep_p != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
}

static ucs_status_t create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    unsigned flags = UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);

    if (worker->is_disowned) {
        return ucp_worker_refuse_child(worker);
    }
    if (params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST) {
        return ucp_listener_accept(worker, params->conn_request, ep_p);
    }
    if ((params->field_mask & UCP_EP_PARAM_FIELD_SOCK_ADDR) &&
        ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) ||
         !(params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS))) {
        ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1] = {NULL};
        ucs_status_t status =
            ucp_worker_listener_lanes(worker, flags & UCPX_EP_PARAMS_FLAG_ENCRYPT, lanes);

        return status == UCS_OK ? ucp_client_create(worker, lanes, params, ep_p) : status;
    }
    if (flags & UCPX_EP_PARAMS_FLAG_ENCRYPT) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED, "only a listener's client can ask for encryption; "
                                               "UCX_SECRET_FILE encrypts every endpoint");
    }
    if (params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        return create_by_address(worker, params, ep_p);
    }
    return ucs_refuse(UCS_ERR_INVALID_PARAM, "an endpoint needs a worker address, a socket address "
                                             "or a connection request, and its field_mask bit");
}

static void configure(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLER) {
        ep->on_error = params->err_handler.cb;
        ep->user_data = params->err_handler.arg;
    }
    ep->user_data = UCP_PARAM(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user_data);
    if (params->field_mask & UCP_EP_PARAM_FIELD_NAME) {
        ucp_set_name(ep->name, params->name, ep);
    }
    /* A handler hears of the peer's end only over a connection, or if that has been already. */
    if (ep->on_error != NULL) {
        ucp_ep_connect(ep);
        ucp_ep_schedule(ep);
    }
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    ucs_status_t status;
    ucp_ep_h ep;

    ucp_worker_enter(worker);
    status = create(worker, params, &ep);
    if (status == UCS_OK) {
        ucp_ep_hold(ep);
        ep->close.wait.since = 0; /* its peer may have been closing it */
        configure(ep, params);
        ucp_stream_list_if_readable(ep);
        *ep_p = ep->handle;
    }
    ucp_worker_leave(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                              UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        return UCS_STATUS_PTR(
            ucs_refuse(UCS_ERR_INVALID_PARAM, "an endpoint's peer cannot be changed"));
    }
    ep = ucp_ep_enter(ep);
    configure(ep, params);
    ucp_worker_leave(ep->worker);
    return NULL;
}
