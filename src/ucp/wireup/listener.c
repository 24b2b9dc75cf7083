/*
 * Listeners and their clients. The client offers its same-host address along with its socket; the
 * server connects back to that if it can, and otherwise keeps the socket, so NAT does no harm.
 */
#include <ucp/wireup/wireup.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

typedef struct {
    uint32_t version;
    uint32_t takes_socket; /* UCX_TLS lets the client's data use it */
    uint64_t number;       /* pairs the client's endpoint; random, so that only the server can */
    uint64_t client_id;
    char address[UCT_MAX_OFFER - 3 * sizeof(uint64_t)]; /* ends with the offer */
} knock_t;

struct ucp_listener {
    ucs_list_t link;
    ucp_worker_h worker;
    const uct_transport_t *transport;
    uct_listener_t *port;
    ucp_listener_accept_handler_t on_accept;
    ucp_listener_conn_handler_t on_request;
};

struct ucp_conn_request {
    uct_conn_t *conn;
    ucs_sockaddr_t local;
    ucs_sockaddr_t remote;
    ucp_address_view_t client;
    knock_t knock;
};

static ucs_status_t import(ucs_sockaddr_t *to, const ucs_sock_addr_t *from)
{
    return ucs_sockaddr_import(to, from)
               ? UCS_OK
               : ucs_refuse(UCS_ERR_INVALID_PARAM,
                            "that is not a whole IPv4 or IPv6 socket address");
}

static ucs_status_t start_listening(ucp_listener_h listener, const ucs_sock_addr_t *sockaddr)
{
    ucs_sockaddr_t address;
    ucs_reason_t reason;
    ucp_lane_t *lane;
    ucs_status_t status = import(&address, sockaddr);

    if (status == UCS_OK) {
        status = ucp_worker_listener_lane(listener->worker, &lane);
    }
    if (status != UCS_OK) {
        return status;
    }
    listener->transport = lane->iface->transport;
    status = listener->transport->listen(lane->iface, &address, &listener->port, &reason);
    if (status != UCS_OK) {
        return ucs_refuse(status, "cannot listen on %s: %s", ucs_sockaddr_text(&address).text,
                          reason.text);
    }
    listener->port->owner = listener;
    ucs_list_append(&listener->worker->listeners, &listener->link);
    return UCS_OK;
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p)
{
    struct ucp_listener wanted = {.worker = worker};
    ucp_listener_h listener;
    ucs_status_t status;

    wanted.on_accept = UCP_PARAM(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER, accept_handler,
                                 wanted.on_accept);
    wanted.on_request =
        UCP_PARAM(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, conn_handler, wanted.on_request);
    if (!(params->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR) ||
        (wanted.on_accept.cb == NULL) == (wanted.on_request.cb == NULL)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "a listener needs a socket address, and exactly one of the two handlers");
    }
    listener = malloc(sizeof(*listener));
    if (listener == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *listener = wanted;
    ucp_worker_enter(worker);
    status = start_listening(listener, &params->sockaddr);
    ucp_worker_leave(worker);
    if (status != UCS_OK) {
        free(listener);
        return status;
    }
    *listener_p = listener;
    return UCS_OK;
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    ucp_worker_h worker = listener->worker;

    ucp_worker_enter(worker);
    listener->transport->unlisten(listener->port);
    ucs_list_remove(&listener->link);
    free(listener);
    ucp_worker_leave(worker);
}

void ucp_listeners_destroy(ucp_worker_h worker)
{
    ucs_list_for_each (link, &worker->listeners) {
        ucp_listener_destroy(ucs_container_of(link, struct ucp_listener, link));
    }
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    if (attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR) {
        ucs_sockaddr_export(&attr->sockaddr, &listener->port->address);
    }
    return UCS_OK;
}

static void turn_down(ucp_conn_request_h request, ucs_status_t status)
{
    request->conn->transport->reject(request->conn, status);
    free(request);
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request)
{
    (void)listener;
    turn_down(conn_request, UCS_ERR_REJECTED);
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR) {
        ucs_sockaddr_export(&attr->client_address, &conn_request->remote);
    }
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID) {
        attr->client_id = conn_request->knock.client_id;
    }
    return UCS_OK;
}

void ucp_listener_on_offer(uct_listener_t *port, uct_conn_t *conn, uct_bytes_t offer)
{
    ucp_listener_h listener = port->owner;
    ucp_conn_request_h request = calloc(1, sizeof(*request));
    size_t fixed = offsetof(knock_t, address);
    ucs_reason_t reason = {"it has another version of the wire format"};
    ucp_ep_h ep;

    if (request == NULL) {
        conn->transport->reject(conn, UCS_ERR_NO_MEMORY);
        return;
    }
    request->conn = conn;
    conn->transport->sockaddrs(conn, &request->local, &request->remote);
    memcpy(&request->knock, offer.data, offer.length);
    if (offer.length < fixed || request->knock.version != UCP_WIRE_VERSION ||
        ucp_address_read(request->knock.address, offer.length - fixed, &request->client, &reason) !=
            UCS_OK) {
        ucs_diag("turning away %s: %s", ucs_sockaddr_text(&request->remote).text, reason.text);
        turn_down(request, UCS_ERR_UNSUPPORTED);
    } else if (listener->on_request.cb != NULL) {
        listener->on_request.cb(request, listener->on_request.arg);
    } else if (ucp_listener_accept(listener->worker, request, &ep) == UCS_OK) {
        ep->flags |= UCP_EP_HELD;
        listener->on_accept.cb(ep, listener->on_accept.arg);
    }
}

/* Only a transport whose offers can be collected at once can take over from a closing socket. */
static uct_conn_t *connect_back(ucp_worker_h worker, ucp_conn_request_h request,
                                ucs_reason_t *tried)
{
    ucp_pairing_t pairing = {UCP_PEER_LISTENER, request->knock.number};

    for (unsigned i = 0; i < worker->lane_count; i++) {
        const uct_transport_t *transport = worker->lanes[i].iface->transport;
        ucs_reason_t reason;
        uct_conn_t *conn;

        if (transport->collect_offers == NULL) {
            continue;
        }
        if (ucp_lane_connect(&worker->lanes[i], &request->client, pairing, &conn, &reason) ==
            UCS_OK) {
            return conn;
        }
        ucs_reason_add(tried, "%s: %s", transport->name, reason.text);
    }
    return NULL;
}

ucs_status_t ucp_listener_accept(ucp_worker_h worker, ucp_conn_request_h request, ucp_ep_h *ep_p)
{
    uct_conn_t *socket = request->conn;
    ucp_lane_t *lane = ucp_worker_find_lane(worker, socket->transport);
    ucp_ep_h ep = ucp_ep_new(worker, ucs_sockaddr_text(&request->remote).text);
    ucs_reason_t tried = {""};
    uct_conn_t *conn;

    if (ep == NULL) {
        turn_down(request, UCS_ERR_NO_MEMORY);
        return UCS_ERR_NO_MEMORY;
    }
    conn = connect_back(worker, request, &tried);
    if (conn != NULL) {
        socket->transport->disconnect(socket);
    } else if (lane != NULL && lane->carries_data && request->knock.takes_socket) {
        conn = socket;
        conn->transport->accept(conn, lane->iface);
    } else {
        ucs_reason_add(&tried, "%s: UCX_TLS leaves it out, here or there", socket->transport->name);
        ucs_error("no transport reaches the client at %s: %s", ep->peer, tried.text);
        turn_down(request, UCS_ERR_UNREACHABLE);
        ucp_ep_retire(ep);
        return UCS_ERR_UNREACHABLE;
    }
    ep->flags |= UCP_EP_FINAL;
    ep->passed_over = tried.text[0] != '\0' ? strdup(tried.text) : NULL;
    ep->local_address = request->local;
    ep->remote_address = request->remote;
    ucp_ep_attach(ep, conn);
    free(request);
    *ep_p = ep;
    return UCS_OK;
}

static ucs_status_t knock_at(ucp_ep_h ep, unsigned flags, const ucs_sockaddr_t *local)
{
    ucp_worker_h worker = ep->worker;
    uct_iface_t *iface = ep->lane->iface;
    knock_t knock = {UCP_WIRE_VERSION, ep->lane->carries_data, ucs_random(),
                     (flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID) ? worker->client_id : 0, ""};
    ucp_address_t *address = ucp_address_create(worker, UCP_ADDRESS_LOCAL);
    uct_bytes_t offer = {&knock, offsetof(knock_t, address)};
    ucs_sockaddr_t unconnected;
    ucs_reason_t reason;
    ucs_status_t status;
    uct_conn_t *conn;

    if (address == NULL || ucp_ep_prepare_dial(ep, NULL, 0) != UCS_OK) {
        free(address);
        return UCS_ERR_NO_MEMORY;
    }
    memcpy(knock.address, address, ucp_address_length(address));
    offer.length += ucp_address_length(address);
    free(address);
    ep->flags |= UCP_EP_FINAL;
    ucp_pairing_add(ep, (ucp_pairing_t){UCP_PEER_LISTENER, knock.number});
    status = iface->transport->dial(iface, &ep->remote_address, local, offer, &conn, &reason);
    if (status == UCS_OK) {
        iface->transport->sockaddrs(conn, &ep->local_address, &unconnected);
        ucp_ep_attach(ep, conn);
    } else {
        /* A refusal on loopback comes at once. Programs expect it in their handler. */
        ep->state = UCP_EP_CONNECTING;
        ucp_ep_note_failed_attempt(ep, status, reason.text);
        ucp_ep_schedule(ep);
    }
    return UCS_OK;
}

ucs_status_t ucp_listener_dial(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    bool has_local = params->field_mask & UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    ucs_sockaddr_t remote;
    ucs_sockaddr_t local;
    ucs_status_t status = import(&remote, &params->sockaddr);
    ucp_lane_t *lane;
    ucp_ep_h ep;

    if (status == UCS_OK && has_local) {
        status = import(&local, &params->local_sockaddr);
    }
    if (status == UCS_OK) {
        status = ucp_worker_listener_lane(worker, &lane);
    }
    if (status != UCS_OK) {
        return status;
    }
    ep = ucp_ep_new(worker, ucs_sockaddr_text(&remote).text);
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    ep->lane = lane;
    ep->remote_address = remote;
    status = knock_at(ep, UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0),
                      has_local ? &local : NULL);
    if (status != UCS_OK) {
        ucp_ep_retire(ep);
    }
    *ep_p = ep;
    return status;
}
