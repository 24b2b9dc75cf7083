/*
 * Looking up a listener. A lookup gets no answer from a busy server, nor from a fabric that leads
 * nowhere. To tell the two apart, a client first looks up port 0, which any kernel refuses at once.
 */
#include <uct/ib/rdmacm/rdmacm.h>

#include <poll.h>
#include <ucs/sys/sys.h>

#define PROBE_SECONDS 1.0 /* for each step of the port 0 lookup but the first */

enum { RESOLVE_MILLISECONDS = 2000 /* long enough for the kernel to repeat a lost ARP packet */ };

static void fail(rdmacm_socket_t *sock, ucs_status_t status, const char *reason)
{
    const uct_iface_params_t *params = &sock->conn.iface->params;

    ucs_watch_set(params->events, &sock->watch, 0);
    ucs_timer_stop(&sock->timer);
    params->upcalls->on_failure(&sock->conn, status, reason);
}

static void on_timeout(ucs_timer_t *timer)
{
    rdmacm_socket_t *sock = ucs_container_of(timer, rdmacm_socket_t, timer);

    if (sock->probe == NULL) {
        ucs_warn("the listener at %s has not answered over rdmacm yet: is its worker calling "
                 "ucp_worker_progress? Still waiting",
                 sock->conn.peer_name);
    } else if (ucs_is_ready(sock->watch.fd, POLLIN)) {
        /* An event is waiting, so it was this process that was busy, and not the peer. */
        ucs_timer_start(sock->conn.iface->params.events, timer, PROBE_SECONDS);
    } else {
        fail(sock, UCS_ERR_NOT_CONNECTED, "no RDMA device answers at that address");
    }
}

static ucs_status_t write_address(rdmacm_socket_t *sock, ucs_reason_t *reason)
{
    ib_hub_t *hub = rdmacm_hub_of(sock);
    const struct rdma_cm_id *id = sock->id;

    for (unsigned i = 0; id->verbs != NULL && i < hub->rail_count; i++) {
        const ib_port_t *port = hub->rails[i].port;
        ib_address_t address = {.version = IB_WIRE_VERSION, .ports = {hub->rails[i].address}};

        if (strcmp(port->context->device->name, id->verbs->device->name) == 0 &&
            port->number == id->port_num) {
            ucs_status_t status =
                ib_ticket_issue(hub, &sock->ticket, &sock->conn, &address, reason);

            memcpy(sock->lookup.address, &address, sizeof(sock->lookup.address));
            return status;
        }
    }
    return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "the route uses a port that is not in use");
}

static ucs_status_t read_reply(const ib_lookup_reply_t *reply, ucs_reason_t *reason)
{
    if (reply->magic != IB_LOOKUP_MAGIC || reply->status == UCS_ERR_NOT_CONNECTED) {
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED,
                        "what listens there has no RDMA transport in common with this worker, or "
                        "has another version of them");
    }
    if (reply->status == UCS_ERR_REJECTED) {
        return ucs_fail(reason, UCS_ERR_REJECTED, "the listener rejected the request");
    }
    return reply->status == UCS_ERR_CONNECTION_RESET
               ? ucs_fail(reason, UCS_ERR_CONNECTION_RESET, "the server has closed its end")
               : ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer could not accept; see its log");
}

static ucs_status_t check_step(int result, ucs_reason_t *reason)
{
    return result == 0 ? UCS_OK : ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "%s", strerror(errno));
}

static ucs_status_t start_lookup(rdmacm_socket_t *sock, ucs_reason_t *reason)
{
    rdmacm.rdma_destroy_id(sock->probe);
    sock->probe = NULL;
    ucs_timer_start(sock->conn.iface->params.events, &sock->timer,
                    rdmacm_hub_of(sock)->options->connect_timeout);
    return check_step(
        rdmacm.rdma_resolve_addr(sock->id, NULL, &sock->destination.any, RESOLVE_MILLISECONDS),
        reason);
}

/* UCS_OK while the lookups go on. A positive status in an event is the peer's own answer. */
static ucs_status_t take_step(rdmacm_socket_t *sock, const struct rdma_cm_event *event,
                              const ib_lookup_reply_t *reply, ucs_reason_t *reason)
{
    struct rdma_conn_param param = {&sock->lookup, .private_data_len = sizeof(sock->lookup)};
    ucs_status_t status;

    if (sock->probe != NULL) {
        ucs_timer_start(sock->conn.iface->params.events, &sock->timer, PROBE_SECONDS);
    }
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return check_step(rdmacm.rdma_resolve_route(event->id, RESOLVE_MILLISECONDS), reason);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        status = sock->probe == NULL ? write_address(sock, reason) : UCS_OK;
        return status != UCS_OK ? status
                                : check_step(rdmacm.rdma_connect(event->id, &param), reason);
    case RDMA_CM_EVENT_ADDR_CHANGE: /* only a hint, as when a bond fails over */
        return UCS_OK;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "the RDMA device here was removed");
    case RDMA_CM_EVENT_ESTABLISHED:
        return read_reply(reply, reason);
    default:
        if (sock->probe != NULL && event->status > 0) {
            return start_lookup(sock, reason);
        }
        if (sock->probe == NULL && event->event == RDMA_CM_EVENT_UNREACHABLE &&
            event->status == -ETIMEDOUT) {
            return ucs_fail(reason, UCS_ERR_TIMED_OUT,
                            "the server has not accepted in the minute that rdmacm allows; "
                            "UCX_SOCKADDR_TLS_PRIORITY=tcp has no such limit");
        }
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "%s",
                        event->status < 0 ? strerror(-event->status)
                                          : "nothing is listening there");
    }
}

static unsigned on_client_event(ucs_watch_t *watch, uint32_t events)
{
    rdmacm_socket_t *sock = ucs_container_of(watch, rdmacm_socket_t, watch);
    struct rdma_cm_event event;
    ucs_reason_t reason;
    ucs_status_t status;
    ib_lookup_reply_t reply;

    (void)events;
    if (!rdmacm_read_event(sock, &event, &reply, sizeof(reply))) {
        return 0;
    }
    status = take_step(sock, &event, &reply, &reason);
    if (status != UCS_OK) {
        fail(sock, status, reason.text);
    }
    return 1;
}

/* Connecting a datagram socket sends nothing, and tells which address the kernel would use. */
static ucs_sockaddr_t source_for(const ucs_sockaddr_t *remote)
{
    int fd = socket(remote->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ucs_sockaddr_t source = {.v6 = {.sin6_family = remote->any.sa_family}};

    if (fd >= 0 && connect(fd, &remote->any, ucs_sockaddr_length(remote)) == 0) {
        source = ucs_sockaddr_local(fd);
        ucs_sockaddr_set_port(&source, 0);
    }
    ucs_close(&fd);
    return source;
}

ucs_status_t rdmacm_dial(uct_iface_t *iface, const uct_dial_t *dial, uct_conn_t **conn_p,
                         ucs_reason_t *reason)
{
    const ucs_sockaddr_t *remote = dial->remote;
    uct_bytes_t offer = dial->offer;
    ucs_sockaddr_t source = dial->local != NULL ? *dial->local : source_for(remote);
    ucs_sockaddr_t nowhere = *remote;
    rdmacm_socket_t *sock = NULL;

    if (offer.length > sizeof(sock->lookup.offer)) {
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "the offer is too long for it");
    }
    if (ucs_sockaddr_is_loopback(remote)) {
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "no RDMA device has that address");
    }
    rdmacm_socket_bind(iface, source, on_client_event, &sock, reason);
    if (sock == NULL) {
        return UCS_ERR_NOT_CONNECTED;
    }
    sock->lookup =
        (ib_lookup_t){IB_LOOKUP_MAGIC, IB_WIRE_VERSION, .offer_length = (uint8_t)offer.length};
    memcpy(sock->lookup.offer, offer.data, offer.length);
    sock->destination = *remote;
    ucs_sockaddr_set_port(&source, 0);
    ucs_sockaddr_set_port(&nowhere, 0);
    if (rdmacm.rdma_create_id(sock->channel, &sock->probe, NULL, RDMA_PS_UDP) != 0 ||
        rdmacm.rdma_resolve_addr(sock->probe, &source.any, &nowhere.any, RESOLVE_MILLISECONDS) !=
            0) {
        ucs_fail_errno(reason, "resolving the address");
        rdmacm_socket_destroy(sock);
        return UCS_ERR_NOT_CONNECTED;
    }
    ucs_timer_init(&sock->timer, on_timeout);
    ucs_timer_start(iface->params.events, &sock->timer, RESOLVE_MILLISECONDS / 1e3);
    *conn_p = &sock->conn;
    return UCS_OK;
}
