/* Listeners, and the requests that they hand to the caller. */
#include <ucp/wireup/client.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/core/limits.h>
#include <ucp/core/unserved.h>
#include <ucp/engine/engine.h>
#include <ucp/proto/credit.h>
#include <ucs/sys/sys.h>

enum { PORT_TRIES = 32 /* to find a number that is free on every transport */ };

struct ucp_listener {
    ucs_list_t link;
    ucp_worker_h worker;
    unsigned port_count;
    struct {
        const uct_transport_t *transport;
        uct_listener_t *port;
    } ports[UCT_MAX_TRANSPORTS];
    ucp_listener_accept_handler_t on_accept;
    ucp_listener_conn_handler_t on_request;
};

struct ucp_conn_request {
    uct_conn_t *conn;
    ucp_caller_t *caller; /* shows it in dumps while the program has it */
    ucs_sockaddr_t local;
    ucs_sockaddr_t remote;
    ucp_address_view_t client;
    ucp_conn_offer_t offer;
    char sections[UCT_MAX_OFFER + UCT_MAX_ADDRESS]; /* of `client` */
};

static void close_ports(ucp_listener_h listener)
{
    for (; listener->port_count > 0; listener->port_count--) {
        listener->ports[listener->port_count - 1].transport->unlisten(
            listener->ports[listener->port_count - 1].port);
    }
}

/* A transport may lack the address. But where the port is taken, clients would meet a stranger. */
static ucs_status_t open_ports(ucp_listener_h listener, ucp_lane_t **lanes, ucs_sockaddr_t address,
                               ucs_reason_t *reason)
{
    ucs_status_t status = UCS_OK;

    for (; *lanes != NULL && status != UCS_ERR_BUSY; lanes++) {
        const uct_transport_t *transport = (*lanes)->iface->transport;
        uct_listener_t *port;

        status = transport->listen((*lanes)->iface, &address, &port, reason);
        if (status == UCS_OK) {
            port->owner = listener;
            listener->ports[listener->port_count].transport = transport;
            listener->ports[listener->port_count++].port = port;
            ucs_sockaddr_set_port(&address, ucs_sockaddr_port(&port->address));
        } else {
            ucs_diag("not listening on %s over %s: %s", ucs_sockaddr_text(&address).text,
                     transport->name, reason->text);
        }
    }
    if (status == UCS_ERR_BUSY) {
        close_ports(listener);
    }
    return listener->port_count > 0 ? UCS_OK : status;
}

static ucs_status_t start_listening(ucp_listener_h listener, const ucs_sock_addr_t *sockaddr)
{
    ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1];
    ucs_sockaddr_t address;
    ucs_reason_t reason;
    ucs_status_t status = ucp_sockaddr_import(&address, sockaddr);
    unsigned tries = 0;

    if (status == UCS_OK) {
        status = ucp_worker_listener_lanes(listener->worker, false, lanes);
    }
    if (status != UCS_OK) {
        return status;
    }
    do {
        status = open_ports(listener, lanes, address, &reason);
    } while (status == UCS_ERR_BUSY && ucs_sockaddr_port(&address) == 0 && ++tries < PORT_TRIES);
    if (status != UCS_OK) {
        return ucs_refuse(status, "cannot listen on %s: %s", ucs_sockaddr_text(&address).text,
                          reason.text);
    }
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
        return ucs_refuse_memory("create a listener");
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
    close_ports(listener);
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
        ucs_sockaddr_export(&attr->sockaddr, &listener->ports[0].port->address);
    }
    return UCS_OK;
}

static void turn_down(ucp_conn_request_h request, ucs_status_t status)
{
    request->conn->transport->reject(request->conn, status);
    ucp_caller_answer(request->caller);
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
        attr->client_id = conn_request->offer.client_id;
    }
    return UCS_OK;
}

/* A transport that only introduces has little room for an offer, and adds its own part itself. */
static bool read_client(ucp_conn_request_h request, size_t length, ucs_reason_t *reason)
{
    const uct_conn_t *conn = request->conn;
    uct_bytes_t *sections = &request->client.sections;

    if (ucp_address_read(request->offer.address, length, &request->client, reason) != UCS_OK) {
        return false;
    }
    sections->data = memcpy(request->sections, sections->data, sections->length);
    if (conn->peer_address.length > 0) {
        sections->length += ucp_section_write(request->sections + sections->length, conn->transport,
                                              conn->peer_address);
    }
    return true;
}

void ucp_listener_on_offer(uct_listener_t *port, uct_conn_t *conn, uct_bytes_t offer)
{
    ucp_listener_h listener = port->owner;
    ucp_conn_request_h request = calloc(1, sizeof(*request));
    size_t fixed = offsetof(ucp_conn_offer_t, address);
    ucs_reason_t reason = {"it has another version of the wire format"};
    ucp_ep_h ep;

    if (request == NULL) {
        conn->transport->reject(conn, ucs_refuse_memory("take a client's request"));
        return;
    }
    request->conn = conn;
    conn->transport->sockaddrs(conn, &request->local, &request->remote);
    memcpy(&request->offer, offer.data, offer.length);
    if (offer.length < fixed || request->offer.version != UCP_WIRE_VERSION ||
        !read_client(request, offer.length - fixed, &reason)) {
        ucs_diag("turning away %s: %s", ucs_sockaddr_text(&request->remote).text, reason.text);
        turn_down(request, UCS_ERR_UNSUPPORTED);
    } else if (listener->on_request.cb != NULL &&
               !ucp_limits_admit_request(listener->worker,
                                         ucs_sockaddr_text(&request->remote).text)) {
        turn_down(request, UCS_ERR_REJECTED);
    } else if (listener->on_request.cb != NULL) {
        request->caller = ucp_caller_note(listener->worker, request->offer.number,
                                          ucs_sockaddr_text(&request->remote).text);
        listener->on_request.cb(request, listener->on_request.arg);
    } else if (ucp_listener_accept(listener->worker, request, &ep) == UCS_OK) {
        ucp_ep_hold(ep);
        listener->on_accept.cb(ep, listener->on_accept.arg);
    }
}

ucs_status_t ucp_listener_accept(ucp_worker_h worker, ucp_conn_request_h request, ucp_ep_h *ep_p)
{
    ucp_ep_h ep =
        ucp_ep_new_dialing(worker, ucs_sockaddr_text(&request->remote).text, &request->client,
                           (ucp_pairing_t){UCP_PEER_LISTENER, request->offer.number});

    if (ep == NULL) {
        turn_down(request, UCS_ERR_NO_MEMORY);
        return UCS_ERR_NO_MEMORY;
    }
    ep->close.ends_both = true;
    ep->origin.key = ucs_random();
    ep->wireup.local_address = request->local;
    ep->wireup.remote_address = request->remote;
    ep->wireup.dial->request_conn = request->conn;
    ep->wireup.dial->may_use_request_conn = request->offer.takes_socket;
    ucp_caller_answer(request->caller);
    free(request);
    if (!ep->wireup.dial->try_next(ep)) {
        ucs_error("no transport reaches the client at %s: %s", ep->peer,
                  ep->wireup.dial->tried.text);
        ucp_ep_retire(ep);
        return UCS_ERR_UNREACHABLE;
    }
    ucp_credit_widen_for_client(ep);
    *ep_p = ep;
    return UCS_OK;
}
