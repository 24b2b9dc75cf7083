/*
 * Connecting, by the control datagrams of ib_wire.h. A route is a pair of ports, and a PING proves
 * one. Each side repeats its last datagram until the answer comes. Only the peer's progress
 * answers, so a silent peer may merely be busy.
 */
#include <uct/ib/ib.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

#define FIRST_RETRY_SECONDS 0.02
#define LONGEST_RETRY_SECONDS 0.5

enum { MAX_PATHS_FOR_STRANGERS = 4096 };

typedef struct {
    ib_dest_t dest; /* has no path until first needed, and no rail once it has failed */
    ib_port_address_t peer;
    uint8_t turn; /* its place among the equally likely routes of its rail */
    uint8_t turns;
} ib_route_t;

typedef struct {
    uint64_t peer_token;
    ib_route_t all[UCT_MAX_DEVICES * UCT_MAX_DEVICES]; /* best first */
    unsigned count;
    unsigned round;  /* decides whose turn it is */
    unsigned proven; /* the best route that has answered; else `count` */
} ib_routes_t;

typedef struct ib_handshake {
    ib_control_t control; /* the datagram that is being repeated */
    size_t length;
    ib_routes_t routes;
    double next_try;
    double interval;
    double silence; /* without the time in which this process made no progress */
    bool has_warned;
} ib_handshake_t;

/* Adds the peer's ports that this rail is likeliest to reach. */
static void add_routes(ib_routes_t *routes, ib_rail_t *rail, const ib_address_t *peer,
                       unsigned trait)
{
    ib_route_t *added = &routes->all[routes->count];
    unsigned best = 1;
    uint8_t count = 0;

    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        ib_port_address_t port = peer->ports[i];
        unsigned affinity = ib_affinity(&rail->address, &port, trait);

        if (affinity >= best) {
            count = affinity > best ? 0 : count;
            best = affinity;
            added[count] = (ib_route_t){{.rail = rail}, port, .turn = count};
            count++;
        }
    }
    for (unsigned i = 0; i < count; i++) {
        added[i].turns = count;
    }
    routes->count += count;
}

/* Lists the routes to a peer, without any system call. */
static ucs_status_t find_routes(ib_routes_t *routes, const ib_iface_t *iface, uct_bytes_t address,
                                ucs_reason_t *reason)
{
    ib_address_t peer = {0};
    unsigned traits = 0;

    memcpy(&peer, address.data, ucs_min(address.length, sizeof(peer)));
    if (peer.version != IB_WIRE_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has another version of it");
    }
    routes->peer_token = peer.token;
    routes->count = 0;
    routes->round = 0;
    for (unsigned i = 0; i < iface->hub->rail_count; i++) {
        add_routes(routes, &iface->hub->rails[i], &peer, iface->kind->trait);
    }
    routes->proven = routes->count;
    if (routes->count > 0) {
        return UCS_OK;
    }
    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        traits |= peer.ports[i].traits;
    }
    return ucs_fail(reason, UCS_ERR_UNREACHABLE, "%s",
                    traits & iface->kind->trait
                        ? "no port here has the link layer, subnet, address family and MTU of one "
                          "of the peer's"
                        : "the peer's address leaves it out (UCX_TLS?)");
}

ucs_status_t ib_probe(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason)
{
    ib_routes_t routes;

    /* The device's event may have gone to another worker. */
    ib_hub_check_devices(ib_iface_of(iface)->hub);
    return find_routes(&routes, ib_iface_of(iface), address, reason);
}

/* Pings at most `wanted` routes, and at most one of each rail. Fails if no route is left. */
static ucs_status_t ping_routes(ib_routes_t *routes, ib_control_t *ping, unsigned wanted,
                                ucs_reason_t *reason)
{
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    bool has_route = false;

    for (unsigned i = 0; i < routes->count; i++) {
        ib_route_t *route = &routes->all[i];

        if (route->dest.rail != NULL && route->dest.rail->is_lost) {
            status = ucs_fail(reason, UCS_ERR_UNREACHABLE, IB_RAIL_IS_LOST);
            route->dest.rail = NULL;
        }
        if (route->dest.rail != NULL && wanted > 0 && route->turn == routes->round % route->turns) {
            status = ib_dest_find(route->dest.rail, &route->peer, &route->dest, reason);
            if (status == UCS_OK) {
                ping->route = (uint8_t)i;
                ib_datagram_send_control(&route->dest, ping, IB_PING);
                wanted--;
            } else {
                route->dest.rail = NULL;
            }
        }
        has_route |= route->dest.rail != NULL;
    }
    return has_route ? UCS_OK : status;
}

void ib_conn_send_control(ib_conn_t *conn, ib_frame_type_t type)
{
    ib_control_t control = {.frame.connection = ib_peer_id(conn)};

    if (conn->dest.rail != NULL) {
        ib_datagram_send_control(&conn->dest, &control, type);
    }
}

static void enter(ib_conn_t *conn, ib_state_t state)
{
    conn->state = state;
    conn->handshake->interval = FIRST_RETRY_SECONDS;
    conn->handshake->next_try = ucs_now() + FIRST_RETRY_SECONDS;
    conn->handshake->silence = 0;
    ib_conn_start_ticking(conn);
}

ucs_status_t ib_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                        uct_conn_t **conn_p, ucs_reason_t *reason)
{
    ib_handshake_t *handshake = calloc(1, sizeof(*handshake));
    ib_conn_t *conn = handshake != NULL ? ib_conn_create(ib_iface_of(iface), ucs_random()) : NULL;
    ucs_status_t status;

    if (conn == NULL) {
        free(handshake);
        return ucs_fail_memory(reason);
    }
    conn->handshake = handshake;
    conn->base.needs_awake_peer = true;
    conn->base.is_unproven = true;
    find_routes(&handshake->routes, ib_iface_of(iface), address, reason);
    handshake->control.token = handshake->routes.peer_token;
    handshake->control.frame.connection = ib_peer_id(conn);
    handshake->control.trait = conn->kind->trait;
    handshake->length = IB_LONG_CONTROL + offer.length;
    memcpy(handshake->control.offer, offer.data, offer.length);
    status = ping_routes(&handshake->routes, &handshake->control, 1, reason);
    if (status != UCS_OK) {
        ib_disconnect(&conn->base);
        return status;
    }
    enter(conn, IB_PINGING);
    *conn_p = &conn->base;
    return UCS_OK;
}

static void send_long(ib_conn_t *conn, ib_frame_type_t type, ib_state_t state)
{
    ib_control_t *control = &conn->handshake->control;

    control->frame = (ib_frame_t){ib_peer_id(conn), .type = (uint8_t)type};
    control->version = IB_WIRE_VERSION;
    control->sender = conn->dest.rail->address;
    control->dc_key = conn->hub->dc_key;
    ib_datagram_send(&conn->dest, control, conn->handshake->length);
    enter(conn, state);
    ib_flows_leave_lost_rails(conn);
}

static void greet(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;

    conn->base.is_unproven = false;
    conn->dest = handshake->routes.all[handshake->routes.proven].dest;
    if (ib_flows_open(conn, handshake->control.flows, NULL)) {
        send_long(conn, IB_HELLO, IB_GREETING);
    }
}

/* An answer on a lesser route waits for the next tick, in case a better one follows. */
static void on_pong(ib_conn_t *conn, unsigned route)
{
    ib_routes_t *routes = &conn->handshake->routes;

    if (route >= routes->proven || routes->all[route].dest.path == NULL ||
        routes->all[route].dest.rail == NULL) {
        return;
    }
    routes->proven = route;
    if (route == 0) {
        greet(conn);
    } else {
        ib_conn_start_ticking(conn);
    }
}

void ib_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    ib_conn_t *conn = ib_conn_of(offered);

    (void)iface;
    offered->is_open = true;
    if (conn->is_peer_gone) {
        ib_conn_fail(conn, UCS_ERR_CONNECTION_RESET, "it gave up connecting");
    } else {
        send_long(conn, IB_WELCOME, IB_WELCOMING);
    }
}

void ib_handshake_finish(ib_conn_t *conn)
{
    free(conn->handshake);
    conn->handshake = NULL;
    conn->state = IB_RUNNING;
    conn->base.is_open = true;
    conn->owes_writable = true;
    ib_conn_schedule(conn);
}

static void on_welcome(ib_conn_t *conn, const ib_control_t *welcome)
{
    conn->peer_dc_key = welcome->dc_key;
    if (!ib_flows_connect(conn, welcome->flows)) {
        return;
    }
    ib_conn_send_control(conn, IB_READY);
    ib_handshake_finish(conn);
    ib_conn_notify(conn); /* at once, or the owner might still swap it for another */
}

static void on_reset(ib_conn_t *conn, unsigned route)
{
    if (conn->state == IB_PINGING) {
        ib_routes_t *routes = &conn->handshake->routes;

        /* On another fabric with the same addresses, the PING may have reached a stranger. */
        if (route < routes->count && route != routes->proven) {
            routes->all[route].dest = (ib_dest_t){0};
        }
        return;
    }
    conn->is_peer_gone = true;
    if (conn->state != IB_OFFERED) {
        ib_conn_fail(conn, UCS_ERR_CONNECTION_RESET,
                     conn->state == IB_GREETING ? "it turned the connection down"
                                                : "it has dropped the connection");
    }
}

/* The flows open before the offer, so that both ends can step down if they cannot. */
static void on_hello(ib_iface_t *iface, const ib_dest_t *dest, const ib_control_t *hello,
                     size_t length)
{
    ib_handshake_t *handshake = calloc(1, sizeof(*handshake));
    ib_conn_t *conn = handshake != NULL ? ib_conn_create(iface, hello->frame.connection) : NULL;

    if (conn == NULL) {
        free(handshake);
        ucs_error("a peer is kept waiting to connect: " UCS_OUT_OF_MEMORY); /* it greets again */
        return;
    }
    handshake->length = IB_LONG_CONTROL;
    conn->peer_dc_key = hello->dc_key;
    conn->handshake = handshake;
    conn->dest = *dest;
    conn->state = IB_OFFERED;
    if (!ib_flows_open(conn, handshake->control.flows, hello->flows)) {
        ucs_warn("turning down a connection over %s: %s", conn->base.transport->name,
                 conn->why != NULL ? conn->why : UCS_OUT_OF_MEMORY);
        ib_disconnect(&conn->base);
        return;
    }
    iface->base.params.upcalls->on_offer(&iface->base, NULL, &conn->base,
                                         (uct_bytes_t){hello->offer, length - IB_LONG_CONTROL});
}

static void answer_unconnected(ib_rail_t *rail, ib_control_t *control, size_t length)
{
    ib_hub_t *hub = rail->hub;
    ib_frame_type_t type = control->frame.type;
    ib_iface_t *iface = NULL;
    ucs_reason_t reason;
    ucs_status_t status;
    ib_dest_t dest;

    for (unsigned i = 0; i < hub->iface_count && control->token == hub->token; i++) {
        iface = hub->ifaces[i].kind->trait == control->trait ? &hub->ifaces[i] : iface;
    }
    if (type == IB_PONG || type == IB_RESET ||
        (iface == NULL && rail->paths.count >= MAX_PATHS_FOR_STRANGERS)) {
        return;
    }
    status = ib_dest_find(rail, &control->sender, &dest, &reason);
    if (status != UCS_OK) {
        ucs_log(ucs_is_shortage(status) && iface != NULL ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                "cannot answer a peer: %s", reason.text);
    } else if (iface != NULL && type == IB_HELLO && length >= IB_LONG_CONTROL) {
        on_hello(iface, &dest, control, length);
    } else {
        control->frame.connection ^= 1;
        ib_datagram_send_control(&dest, control,
                                 iface != NULL && type == IB_PING ? IB_PONG : IB_RESET);
    }
}

void ib_on_control(ib_rail_t *rail, ib_conn_t *conn, const ib_frame_t *frame, size_t length)
{
    ib_control_t control = {0};

    memcpy(&control, frame, ucs_min(length, sizeof(control)));
    if (length < IB_SHORT_CONTROL || length > sizeof(control) ||
        control.version != IB_WIRE_VERSION) {
        return;
    }
    if (conn == NULL) {
        answer_unconnected(rail, &control, length);
    } else if (frame->type == IB_RESET) {
        on_reset(conn, control.route);
    } else if (frame->type == IB_PONG && conn->state == IB_PINGING) {
        on_pong(conn, control.route);
    } else if (frame->type == IB_WELCOME && conn->state == IB_GREETING) {
        on_welcome(conn, &control);
    } else if (frame->type == IB_WELCOME && conn->state == IB_RUNNING) {
        ib_conn_send_control(conn, IB_READY);
    } else if (frame->type == IB_READY && conn->state == IB_WELCOMING) {
        ib_handshake_finish(conn);
    }
}

static void check_timeout(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;
    const ib_options_t *options = conn->hub->options;

    if (handshake->silence >= options->ud_timeout) {
        ib_conn_fail(conn, conn->base.is_open ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_UNREACHABLE,
                     "no answer within UCX_UD_TIMEOUT");
    } else if (handshake->silence >= options->connect_timeout && !handshake->has_warned &&
               (!conn->base.is_open || conn->owes_writable)) {
        handshake->has_warned = true;
        ucs_warn("%s has not answered over %s/%s yet: is it calling ucp_worker_progress, has it "
                 "ended, and does the fabric connect the two? Still waiting (see UCX_UD_TIMEOUT)",
                 conn->base.peer_name, conn->base.transport->name, conn->base.device);
    }
}

double ib_handshake_tick(ib_conn_t *conn, double now)
{
    ib_handshake_t *handshake = conn->handshake;
    ucs_reason_t reason = {"another worker is at its address now"};
    ucs_status_t status;

    if (conn->state == IB_PINGING && handshake->routes.proven < handshake->routes.count) {
        greet(conn);
    } else if (now >= handshake->next_try) {
        if (conn->state != IB_PINGING) {
            ib_datagram_send(&conn->dest, &handshake->control, handshake->length);
        } else if ((status = ping_routes(&handshake->routes, &handshake->control, UCT_MAX_DEVICES,
                                         &reason)) != UCS_OK) {
            ib_conn_fail(conn, status, reason.text);
        }
        handshake->routes.round++;
        check_timeout(conn);
        handshake->silence += handshake->interval;
        handshake->interval = ucs_earlier(2 * handshake->interval, LONGEST_RETRY_SECONDS);
        handshake->next_try = now + handshake->interval;
    }
    return handshake->next_try;
}
