/*
 * rdmacm: listeners at the IP addresses of RDMA ports. It only introduces a client, by one service
 * lookup that carries the offer and the client's address on that port. The server connects back.
 *
 * The server's kernel lets a lookup wait for a busy listener, and so does a fabric that leads
 * nowhere. So a client first looks up port 0, which a kernel that hears of it refuses at once.
 *
 * Each request has an event channel of its own, so that any worker, on any thread, can answer it.
 */
#include <uct/ib/ib.h>

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

enum {
    KNOCK_MAGIC = 0x5754 /* "TW" */,
    KNOCK_BYTES = 180, /* what a lookup may carry */
    ADDRESS_BYTES = offsetof(ib_address_t, ports) + sizeof(ib_port_address_t),
    RESOLVE_MILLISECONDS = 2000,
};

#define SCOUT_SECONDS 1.0 /* for each of its steps */

typedef struct {
    uint16_t magic;
    uint8_t version;
    uint8_t offer_length;
    char address[ADDRESS_BYTES];
    char offer[KNOCK_BYTES - ADDRESS_BYTES - sizeof(uint32_t)];
} knock_t;

typedef struct {
    uint16_t magic;
    int16_t status;
} verdict_t;

typedef struct {
    uct_iface_t base;
    ib_hub_t *hub;
} cm_iface_t;

/* A listener, a client's request, or the same request at the server. */
typedef struct {
    uct_conn_t conn;
    uct_listener_t listener;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    struct rdma_cm_id *scout; /* looks up port 0; NULL once that is answered */
    ucs_sockaddr_t destination;
    pid_t owner;
    bool is_offered;
    ucs_watch_t watch;
    ucs_timer_t timer;
    knock_t knock;
} party_t;

static_assert(sizeof(knock_t) == KNOCK_BYTES, "no padding travels");

/* clang-format off */
#define RDMACM(X)                                                                                 \
    X(rdma_create_event_channel) X(rdma_destroy_event_channel) X(rdma_create_id)                  \
    X(rdma_destroy_id) X(rdma_migrate_id) X(rdma_bind_addr) X(rdma_listen) X(rdma_resolve_addr)   \
    X(rdma_resolve_route) X(rdma_connect) X(rdma_accept) X(rdma_get_cm_event)                     \
    X(rdma_ack_cm_event) X(rdma_event_str)
/* clang-format on */
#define SYMBOL(name) UCS_LIBRARY_SYMBOL(cm, name)

static struct {
    RDMACM(UCS_LIBRARY_MEMBER)
} cm;

static ucs_status_t load(ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {RDMACM(SYMBOL){0}};
    static ucs_library_t library = {"librdmacm.so.1", .symbols = symbols};

    return ucs_library_load(&library, reason);
}

static party_t *party_of(uct_conn_t *conn)
{
    return ucs_container_of(conn, party_t, conn);
}

static ib_hub_t *hub_of(const party_t *party)
{
    return ucs_container_of(party->conn.iface, cm_iface_t, base)->hub;
}

/* What a forked child destroyed would be its parent's. */
static void destroy(party_t *party)
{
    if (party->watch.wanted != 0) {
        ucs_watch_set(party->conn.iface->params.events, &party->watch, 0);
    }
    ucs_timer_stop(&party->timer);
    if (party->scout != NULL && party->owner == getpid()) {
        cm.rdma_destroy_id(party->scout);
    }
    if (party->id != NULL && party->owner == getpid()) {
        cm.rdma_destroy_id(party->id);
    }
    if (party->channel != NULL) {
        cm.rdma_destroy_event_channel(party->channel);
    }
    free(party);
}

static void fail(party_t *party, ucs_status_t status, const char *reason)
{
    const uct_iface_params_t *params = &party->conn.iface->params;

    ucs_watch_set(params->events, &party->watch, 0);
    ucs_timer_stop(&party->timer);
    params->upcalls->on_failure(&party->conn, status, reason);
}

static void on_timeout(ucs_timer_t *timer)
{
    party_t *party = ucs_container_of(timer, party_t, timer);

    if (party->scout == NULL) {
        ucs_warn("the listener at %s has not answered over rdmacm yet: is its worker calling "
                 "ucp_worker_progress? Still waiting",
                 party->conn.peer_name);
    } else if (poll(&(struct pollfd){party->watch.fd, POLLIN, 0}, 1, 0) != 0) {
        ucs_timer_start(party->conn.iface->params.events, timer,
                        SCOUT_SECONDS); /* it is we who were busy, or interrupted */
    } else {
        fail(party, UCS_ERR_NOT_CONNECTED, "no RDMA device answers at that address");
    }
}

/* NULL, with errno set, if it fails. */
static party_t *create(uct_iface_t *iface)
{
    party_t *party = calloc(1, sizeof(*party));

    if (party == NULL || (party->channel = cm.rdma_create_event_channel()) == NULL) {
        free(party);
        return NULL;
    }
    fcntl(party->channel->fd, F_SETFL, O_NONBLOCK);
    party->conn = (uct_conn_t){&uct_rdmacm_transport, iface, .device = "ip",
                               .no_copy_reason = "rdmacm carries no data"};
    party->owner = getpid();
    ucs_timer_init(&party->timer, on_timeout);
    return party;
}

/* A port that a wildcard address holds gives the same error as an address that is not here. */
static bool bind_id(struct rdma_cm_id *id, ucs_sockaddr_t address)
{
    if (cm.rdma_bind_addr(id, &address.any) == 0) {
        return true;
    }
    if (errno == EADDRNOTAVAIL && ucs_sockaddr_port(&address) != 0) {
        ucs_sockaddr_set_port(&address, 0);
        errno = cm.rdma_bind_addr(id, &address.any) == 0 ? EADDRINUSE : EADDRNOTAVAIL;
    }
    return false;
}

/* A loopback address would stand for some device, and so for more than this host. */
static ucs_status_t create_bound(uct_iface_t *iface, ucs_sockaddr_t address,
                                 unsigned (*ready)(ucs_watch_t *watch, uint32_t events),
                                 party_t **party_p, ucs_reason_t *reason)
{
    party_t *party = ucs_sockaddr_is_loopback(&address) ? NULL : create(iface);
    ucs_status_t status;

    if (party != NULL) {
        party->watch = (ucs_watch_t){party->channel->fd, 0, ready};
        if (cm.rdma_create_id(party->channel, &party->id, NULL, RDMA_PS_UDP) == 0 &&
            bind_id(party->id, address) &&
            ucs_watch_set(iface->params.events, &party->watch, EPOLLIN)) {
            *party_p = party;
            return UCS_OK;
        }
    }
    if (ucs_sockaddr_is_loopback(&address) || errno == ENODEV || errno == EADDRNOTAVAIL) {
        status = ucs_fail(reason, UCS_ERR_INVALID_ADDR, "no RDMA device has that address");
    } else {
        status = errno == EADDRINUSE ? ucs_fail(reason, UCS_ERR_BUSY, "the port is in use")
                                     : ucs_fail_errno(reason, "binding");
    }
    if (party != NULL) {
        destroy(party);
    }
    return status;
}

static void cm_sockaddrs(uct_conn_t *conn, ucs_sockaddr_t *local, ucs_sockaddr_t *remote)
{
    struct rdma_cm_id *id = party_of(conn)->id;

    ucs_sockaddr_import(local, &(ucs_sock_addr_t){rdma_get_local_addr(id), sizeof(*local)});
    ucs_sockaddr_import(remote, &(ucs_sock_addr_t){rdma_get_peer_addr(id), sizeof(*remote)});
}

/* Only an accepted lookup is documented to carry data, so every verdict travels in one. */
static void cm_reject(uct_conn_t *offered, ucs_status_t status)
{
    party_t *party = party_of(offered);
    verdict_t verdict = {KNOCK_MAGIC, status};
    struct rdma_conn_param answer = {&verdict, .private_data_len = sizeof(verdict)};

    if (party->is_offered && party->owner == getpid()) {
        cm.rdma_accept(party->id, &answer);
    }
    destroy(party);
}

static void cm_disconnect(uct_conn_t *conn)
{
    cm_reject(conn, UCS_ERR_CONNECTION_RESET);
}

static bool can_connect_back(const ib_hub_t *hub, const knock_t *knock)
{
    ib_port_address_t port;
    bool can = false;

    memcpy(&port, knock->address + offsetof(ib_address_t, ports), sizeof(port));
    for (unsigned i = 0; i < hub->rail_count; i++) {
        for (unsigned j = 0; j < hub->references; j++) {
            can |= ib_affinity(&hub->rails[i].address, &port, hub->ifaces[j].kind->trait) > 0;
        }
    }
    return can;
}

static void on_request(party_t *listening, struct rdma_cm_id *id, const knock_t *knock)
{
    uct_iface_t *iface = listening->conn.iface;
    party_t *party = create(iface);

    if (party == NULL || cm.rdma_migrate_id(id, party->channel) != 0) {
        ucs_reason_t reason;

        ucs_fail_errno(&reason, "dropping a connection request");
        ucs_error("%s", reason.text);
        cm.rdma_destroy_id(id);
        if (party != NULL) {
            destroy(party);
        }
        return;
    }
    party->id = id;
    party->is_offered = true;
    party->knock = *knock;
    party->conn.peer_address = (uct_bytes_t){party->knock.address, sizeof(knock->address)};
    if (knock->magic != KNOCK_MAGIC || knock->version != IB_WIRE_VERSION ||
        knock->offer_length > sizeof(knock->offer) || !can_connect_back(hub_of(listening), knock)) {
        cm_reject(&party->conn, UCS_ERR_NOT_CONNECTED);
        return;
    }
    iface->params.upcalls->on_offer(iface, &listening->listener, &party->conn,
                                    (uct_bytes_t){party->knock.offer, knock->offer_length});
}

/* Keeps the event's data, and acknowledges it: until then its id could not be moved or destroyed.
 */
static bool read_event(party_t *party, struct rdma_cm_event *kept, void *data, size_t room)
{
    struct rdma_cm_event *event;

    if (cm.rdma_get_cm_event(party->channel, &event) != 0) {
        return false;
    }
    *kept = *event;
    memset(data, 0, room);
    if ((event->event == RDMA_CM_EVENT_CONNECT_REQUEST ||
         event->event == RDMA_CM_EVENT_ESTABLISHED) &&
        event->param.ud.private_data != NULL) {
        memcpy(data, event->param.ud.private_data, ucs_min(room, event->param.ud.private_data_len));
    }
    cm.rdma_ack_cm_event(event);
    return true;
}

static unsigned on_listener_event(ucs_watch_t *watch, uint32_t events)
{
    party_t *listening = ucs_container_of(watch, party_t, watch);
    struct rdma_cm_event event;
    knock_t knock;

    (void)events;
    if (!read_event(listening, &event, &knock, sizeof(knock))) {
        return 0;
    }
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        on_request(listening, event.id, &knock);
    } else {
        ucs_warn("the listener on %s: %s", ucs_sockaddr_text(&listening->listener.address).text,
                 cm.rdma_event_str(event.event));
    }
    /* librdmacm keeps the device open for its ids, and its removal may be waiting for that. */
    if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL && event.id == listening->id) {
        cm.rdma_destroy_id(listening->id);
        listening->id = NULL;
    }
    return 1;
}

static ucs_status_t cm_listen(uct_iface_t *iface, const ucs_sockaddr_t *address,
                              uct_listener_t **listener, ucs_reason_t *reason)
{
    ucs_sockaddr_t unconnected;
    party_t *party = NULL;
    ucs_status_t status = create_bound(iface, *address, on_listener_event, &party, reason);

    if (party == NULL) {
        return status;
    }
    if (cm.rdma_listen(party->id, SOMAXCONN) != 0) {
        status = ucs_fail_errno(reason, "listening");
        destroy(party);
        return status;
    }
    cm_sockaddrs(&party->conn, &party->listener.address, &unconnected);
    *listener = &party->listener;
    return UCS_OK;
}

static void cm_unlisten(uct_listener_t *listener)
{
    destroy(ucs_container_of(listener, party_t, listener));
}

/* False if the worker does not use the port that leads to the listener. */
static bool write_address(party_t *party)
{
    const ib_hub_t *hub = hub_of(party);
    const struct rdma_cm_id *id = party->id;

    for (unsigned i = 0; id->verbs != NULL && i < hub->rail_count; i++) {
        const ib_port_t *port = hub->rails[i].port;
        ib_address_t address = {hub->token, IB_WIRE_VERSION, {hub->rails[i].address}};

        if (strcmp(port->context->device->name, id->verbs->device->name) == 0 &&
            port->number == id->port_num) {
            memcpy(party->knock.address, &address, sizeof(party->knock.address));
            return true;
        }
    }
    return false;
}

static ucs_status_t read_verdict(const verdict_t *verdict, ucs_reason_t *reason)
{
    if (verdict->magic != KNOCK_MAGIC || verdict->status == UCS_ERR_NOT_CONNECTED) {
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED,
                        "what listens there has no RDMA transport in common with this worker");
    }
    if (verdict->status == UCS_ERR_REJECTED) {
        return ucs_fail(reason, UCS_ERR_REJECTED, "the listener rejected the request");
    }
    return verdict->status == UCS_ERR_CONNECTION_RESET
               ? ucs_fail(reason, UCS_ERR_CONNECTION_RESET, "the server has closed its end")
               : ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer could not accept; see its log");
}

static ucs_status_t check_step(int result, ucs_reason_t *reason)
{
    return result == 0 ? UCS_OK : ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "%s", strerror(errno));
}

static ucs_status_t start_lookup(party_t *party, ucs_reason_t *reason)
{
    cm.rdma_destroy_id(party->scout);
    party->scout = NULL;
    ucs_timer_start(party->conn.iface->params.events, &party->timer,
                    hub_of(party)->options->connect_timeout);
    return check_step(
        cm.rdma_resolve_addr(party->id, NULL, &party->destination.any, RESOLVE_MILLISECONDS),
        reason);
}

/* UCS_OK while the lookups go on. A positive status in an event is the peer's own answer. */
static ucs_status_t take_step(party_t *party, const struct rdma_cm_event *event,
                              const verdict_t *verdict, ucs_reason_t *reason)
{
    struct rdma_conn_param lookup = {&party->knock, .private_data_len = sizeof(party->knock)};

    if (party->scout != NULL) {
        ucs_timer_start(party->conn.iface->params.events, &party->timer, SCOUT_SECONDS);
    }
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return check_step(cm.rdma_resolve_route(event->id, RESOLVE_MILLISECONDS), reason);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (party->scout == NULL && !write_address(party)) {
            return ucs_fail(reason, UCS_ERR_NOT_CONNECTED,
                            "the route uses a port that is not in use");
        }
        return check_step(cm.rdma_connect(event->id, &lookup), reason);
    case RDMA_CM_EVENT_ADDR_CHANGE: /* only a hint, as when a bond fails over */
        return UCS_OK;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "the RDMA device here was removed");
    case RDMA_CM_EVENT_ESTABLISHED:
        return read_verdict(verdict, reason);
    default:
        if (party->scout != NULL && event->status > 0) {
            return start_lookup(party, reason);
        }
        if (party->scout == NULL && event->event == RDMA_CM_EVENT_UNREACHABLE &&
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
    party_t *party = ucs_container_of(watch, party_t, watch);
    struct rdma_cm_event event;
    ucs_reason_t reason;
    ucs_status_t status;
    verdict_t verdict;

    (void)events;
    if (!read_event(party, &event, &verdict, sizeof(verdict))) {
        return 0;
    }
    status = take_step(party, &event, &verdict, &reason);
    if (status != UCS_OK) {
        fail(party, status, reason.text);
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

static ucs_status_t cm_dial(uct_iface_t *iface, const ucs_sockaddr_t *remote,
                            const ucs_sockaddr_t *local, uct_bytes_t offer, uct_conn_t **conn_p,
                            ucs_reason_t *reason)
{
    ucs_sockaddr_t source = local != NULL ? *local : source_for(remote);
    ucs_sockaddr_t nowhere = *remote;
    party_t *party = NULL;

    if (offer.length > sizeof(party->knock.offer)) {
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "the offer is too long for it");
    }
    if (ucs_sockaddr_is_loopback(remote)) {
        return ucs_fail(reason, UCS_ERR_NOT_CONNECTED, "no RDMA device has that address");
    }
    create_bound(iface, source, on_client_event, &party, reason);
    if (party == NULL) {
        return UCS_ERR_NOT_CONNECTED;
    }
    party->knock = (knock_t){KNOCK_MAGIC, IB_WIRE_VERSION, .offer_length = (uint8_t)offer.length};
    memcpy(party->knock.offer, offer.data, offer.length);
    party->destination = *remote;
    ucs_sockaddr_set_port(&source, 0);
    ucs_sockaddr_set_port(&nowhere, 0);
    if (cm.rdma_create_id(party->channel, &party->scout, NULL, RDMA_PS_UDP) != 0 ||
        cm.rdma_resolve_addr(party->scout, &source.any, &nowhere.any, RESOLVE_MILLISECONDS) != 0) {
        ucs_fail_errno(reason, "resolving the address");
        destroy(party);
        return UCS_ERR_NOT_CONNECTED;
    }
    ucs_timer_start(iface->params.events, &party->timer, SCOUT_SECONDS);
    *conn_p = &party->conn;
    return UCS_OK;
}

static ucs_status_t cm_domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                   ucs_reason_t *reason)
{
    ucs_status_t status = uct_ud_transport.domain_open(config, domain, reason);

    if (status == UCS_OK && (status = load(reason)) != UCS_OK) {
        ib_domain_close(*domain);
        *domain = NULL;
    }
    return status;
}

static ucs_status_t cm_open(uct_domain_t *domain, const uct_iface_params_t *params,
                            uct_iface_t **iface_p, ucs_reason_t *reason)
{
    cm_iface_t *iface;

    (void)domain;
    if (params->sibling == NULL) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "it needs rc, dc or ud in use");
    }
    if (load(reason) != UCS_OK) {
        return UCS_ERR_UNSUPPORTED;
    }
    iface = malloc(sizeof(*iface));
    if (iface == NULL) {
        return ucs_fail_memory(reason);
    }
    *iface =
        (cm_iface_t){{&uct_rdmacm_transport, .params = *params}, ib_iface_of(params->sibling)->hub};
    *iface_p = &iface->base;
    return UCS_OK;
}

static void cm_close(uct_iface_t *iface)
{
    free(ucs_container_of(iface, cm_iface_t, base));
}

static bool cm_arm(uct_iface_t *iface)
{
    (void)iface;
    return true;
}

const uct_transport_t uct_rdmacm_transport = {
    RDMACM_IDENTITY,
    .domain_open = cm_domain_open,
    .domain_close = ib_domain_close,
    .open = cm_open,
    .close = cm_close,
    .arm = cm_arm,
    .disconnect = cm_disconnect,
    .listen = cm_listen,
    .unlisten = cm_unlisten,
    .dial = cm_dial,
    .reject = cm_reject,
    .sockaddrs = cm_sockaddrs,
};
