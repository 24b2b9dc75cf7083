/*
 * Connecting, by the signals of ib_wire.h. Each side sends its last one again until the next
 * comes. Only the peer's progress answers, so silence may mean no more than that it computes.
 */
#include <uct/ib/ib.h>

#include <math.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>

#define FIRST_RETRY_SECONDS 0.02
#define LONGEST_RETRY_SECONDS 0.5

enum {
    SHORT_SIGNAL = offsetof(ib_signal_t, dc_key),
    LONG_SIGNAL = offsetof(ib_signal_t, offer),
    PACKET_NUMBER_MASK = 0xffffff,

    MAX_PATHS_FOR_STRANGERS = 4096,
};

typedef struct {
    ib_target_t target; /* with no path until it is first needed; with no rail if there is none */
    ib_port_address_t peer;
    uint8_t turn; /* among the routes of its rail, which are equally likely */
    uint8_t turns;
} route_t;

typedef struct ib_handshake {
    ib_signal_t signal; /* that is being sent */
    size_t length;
    route_t routes[UCT_MAX_DEVICES * UCT_MAX_DEVICES]; /* best first */
    unsigned route_count;
    unsigned round;
    unsigned proven; /* the best route that has answered; else `route_count` */
    double next_try;
    double interval;
    double silence; /* without the time in which this process made no progress */
    bool has_warned;
} ib_handshake_t;

static void send_short(const ib_target_t *target, ib_signal_t *signal, ib_frame_type_t type)
{
    signal->frame.type = (uint8_t)type;
    signal->version = IB_WIRE_VERSION;
    signal->sender = target->rail->address;
    ib_datagram_send(target, signal, SHORT_SIGNAL);
}

void ib_conn_signal(ib_conn_t *conn, ib_frame_type_t type)
{
    ib_signal_t signal = {.frame.connection = ib_peer_id(conn)};

    if (conn->target.rail != NULL) {
        send_short(&conn->target, &signal, type);
    }
}

static ucs_status_t find_routes(const ib_iface_t *iface, uct_bytes_t packed,
                                ib_handshake_t *handshake, ucs_reason_t *reason)
{
    ib_hub_t *hub = iface->hub;
    ib_address_t peer = {0};
    unsigned traits = 0;

    memcpy(&peer, packed.data, ucs_min(packed.length, sizeof(peer)));
    if (peer.version != IB_WIRE_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has another version of it");
    }
    handshake->signal.token = peer.token;
    handshake->route_count = 0;
    for (unsigned i = 0; i < hub->rail_count; i++) {
        route_t *routes = &handshake->routes[handshake->route_count];
        unsigned best = 1;
        uint8_t count = 0;

        for (unsigned j = 0; j < UCT_MAX_DEVICES; j++) {
            ib_port_address_t port = peer.ports[j];
            unsigned affinity = ib_affinity(&hub->rails[i].address, &port, iface->kind->trait);

            traits |= port.traits;
            if (affinity >= best) {
                count = affinity > best ? 0 : count;
                best = affinity;
                routes[count] = (route_t){{.rail = &hub->rails[i]}, port, .turn = count};
                count++;
            }
        }
        for (unsigned j = 0; j < count; j++) {
            routes[j].turns = count;
        }
        handshake->route_count += count;
    }
    if (handshake->route_count > 0) {
        return UCS_OK;
    }
    return ucs_fail(reason, UCS_ERR_UNREACHABLE, "%s",
                    traits & iface->kind->trait
                        ? "no port here has the link layer, subnet, address family and MTU of one "
                          "of the peer's"
                        : "the peer's address leaves it out (UCX_TLS?)");
}

ucs_status_t ib_probe(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason)
{
    ib_handshake_t handshake;

    return find_routes(ib_iface_of(iface), address, &handshake, reason);
}

/* Tries at most `wanted` routes; of each rail, one. Fails if no route is left. */
static ucs_status_t ping(ib_handshake_t *handshake, unsigned wanted, ucs_reason_t *reason)
{
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    bool has_route = false;

    for (unsigned i = 0; i < handshake->route_count; i++) {
        route_t *route = &handshake->routes[i];

        if (route->target.rail != NULL && wanted > 0 &&
            route->turn == handshake->round % route->turns) {
            status = ib_target_find(route->target.rail, &route->peer, &route->target, reason);
            if (status == UCS_OK) {
                handshake->signal.route = (uint8_t)i;
                send_short(&route->target, &handshake->signal, IB_PING);
                wanted--;
            } else {
                route->target.rail = NULL;
            }
        }
        has_route |= route->target.rail != NULL;
    }
    return has_route ? UCS_OK : status;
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
    find_routes(ib_iface_of(iface), address, handshake, reason);
    handshake->proven = handshake->route_count;
    handshake->signal.frame.connection = ib_peer_id(conn);
    handshake->signal.trait = conn->kind->trait;
    handshake->length = LONG_SIGNAL + offer.length;
    memcpy(handshake->signal.offer, offer.data, offer.length);
    status = ping(handshake, 1, reason);
    if (status != UCS_OK) {
        ib_disconnect(&conn->base);
        return status;
    }
    enter(conn, IB_PINGING);
    *conn_p = &conn->base;
    return UCS_OK;
}

static ucs_status_t open_lane(ib_conn_t *conn, unsigned index, ib_rail_t *rail,
                              ucs_reason_t *reason)
{
    ib_lane_t *lane = &conn->lanes[index];
    ib_lane_address_t own = {rail->address, (uint32_t)ucs_random() & PACKET_NUMBER_MASK,
                             rail->port->index, (uint16_t)ib_max_reads(rail->port)};
    ucs_status_t status;

    lane->rail = rail;
    lane->first_packet = own.first_packet;
    rail->users += index == 0;
    ib_rail_wake(rail);
    status = conn->kind->open_lane(lane, &own.port.qp_number, reason);
    if (status == UCS_OK) {
        conn->handshake->signal.lanes[index] = own;
    }
    return status;
}

static ucs_status_t connect_lane(ib_lane_t *lane, const ib_lane_address_t *peer,
                                 ucs_reason_t *reason)
{
    const ib_kind_t *kind = lane->conn->kind;

    if (ib_affinity(&lane->rail->address, &peer->port, kind->trait) == 0 ||
        peer->device >= UCT_MAX_DEVICES) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has no port for %s",
                        lane->rail->port->name);
    }
    lane->peer = *peer;
    return kind->connect_lane != NULL ? kind->connect_lane(lane, reason) : UCS_OK;
}

/* Only the first lane is needed. False if the connection has failed. */
static bool check_lane(ib_conn_t *conn, unsigned index, ucs_status_t status, const char *why)
{
    if (status != UCS_OK && index == 0) {
        ib_conn_fail(conn, status, why);
    } else if (status != UCS_OK) {
        ucs_diag("%s: going without a further rail: %s", conn->base.transport->name, why);
        conn->handshake->signal.lanes[index].port.traits = 0;
        ib_lane_close(&conn->lanes[index]);
    }
    return conn->state != IB_FAILED;
}

/* The rail for a further lane: the best for the peer's port or, without one, the nearest. */
static ib_rail_t *spare_rail(ib_conn_t *conn, unsigned index, const ib_port_address_t *peer)
{
    ib_hub_t *hub = conn->hub;
    ib_rail_t *found = NULL;
    unsigned best = 0;

    for (unsigned i = 0; i < hub->rail_count && index < hub->options->max_rails; i++) {
        ib_rail_t *rail = &hub->rails[i];
        unsigned affinity = peer != NULL ? ib_affinity(&rail->address, peer, conn->kind->trait)
                                         : (rail->address.traits & conn->kind->trait) != 0;
        bool is_free =
            ucs_place_keeps_up(&rail->port->place, conn->target.rail->port->place.bandwidth);

        for (unsigned j = 0; j < index; j++) {
            is_free &= conn->lanes[j].rail != rail;
        }
        if (is_free && affinity > best) {
            best = affinity;
            found = rail;
        }
    }
    return found;
}

/* With the peer's HELLO, the lanes are connected too. */
static bool open_lanes(ib_conn_t *conn, const ib_signal_t *hello)
{
    conn->base.device = conn->target.rail->port->name;
    for (unsigned i = 0; i < conn->kind->max_lanes; i++) {
        ib_rail_t *rail = i == 0
                              ? conn->target.rail
                              : spare_rail(conn, i, hello != NULL ? &hello->lanes[i].port : NULL);
        ucs_reason_t reason;
        ucs_status_t status = rail != NULL ? open_lane(conn, i, rail, &reason) : UCS_OK;

        if (rail != NULL && status == UCS_OK && hello != NULL) {
            status = connect_lane(&conn->lanes[i], &hello->lanes[i], &reason);
        }
        if (!check_lane(conn, i, status, reason.text)) {
            return false;
        }
    }
    return true;
}

static void send_long(ib_conn_t *conn, ib_frame_type_t type, ib_state_t state)
{
    ib_signal_t *signal = &conn->handshake->signal;

    signal->frame = (ib_frame_t){ib_peer_id(conn), .type = (uint8_t)type};
    signal->version = IB_WIRE_VERSION;
    signal->sender = conn->target.rail->address;
    signal->dc_key = conn->hub->dc_key;
    ib_datagram_send(&conn->target, signal, conn->handshake->length);
    enter(conn, state);
}

static void greet(ib_conn_t *conn)
{
    conn->base.is_unproven = false;
    conn->target = conn->handshake->routes[conn->handshake->proven].target;
    if (open_lanes(conn, NULL)) {
        send_long(conn, IB_HELLO, IB_GREETING);
    }
}

/* An answer on a lesser route waits for the next tick, in case a better one follows. */
static void on_pong(ib_conn_t *conn, unsigned route)
{
    ib_handshake_t *handshake = conn->handshake;

    if (route < handshake->proven && handshake->routes[route].target.path != NULL &&
        handshake->routes[route].target.rail != NULL) {
        handshake->proven = route;
        ib_conn_start_ticking(conn);
    }
    if (handshake->proven == 0) {
        greet(conn);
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

static void on_welcome(ib_conn_t *conn, const ib_signal_t *welcome)
{
    conn->peer_dc_key = welcome->dc_key;
    for (unsigned i = 0; i < IB_MAX_LANES; i++) {
        ucs_reason_t reason;

        if (conn->lanes[i].rail != NULL &&
            !check_lane(conn, i, connect_lane(&conn->lanes[i], &welcome->lanes[i], &reason),
                        reason.text)) {
            return;
        }
    }
    ib_conn_signal(conn, IB_READY);
    ib_handshake_finish(conn);
    ib_conn_notify(conn); /* at once: the owner may still take it for one that it can swap */
}

/* On another fabric with the same numbers, a PING may reach a stranger. */
static void on_reset(ib_conn_t *conn, unsigned route)
{
    if (conn->state == IB_PINGING) {
        if (route < conn->handshake->route_count && route != conn->handshake->proven) {
            conn->handshake->routes[route].target = (ib_target_t){0};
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

/* The lanes open before the offer, so that both ends can step down if they cannot. */
static void on_hello(ib_iface_t *iface, const ib_target_t *target, const ib_signal_t *hello,
                     size_t length)
{
    ib_handshake_t *handshake = calloc(1, sizeof(*handshake));
    ib_conn_t *conn = handshake != NULL ? ib_conn_create(iface, hello->frame.connection) : NULL;

    if (conn == NULL) {
        free(handshake);
        ucs_error("a peer is kept waiting to connect: " UCS_OUT_OF_MEMORY); /* it greets again */
        return;
    }
    handshake->length = LONG_SIGNAL;
    conn->peer_dc_key = hello->dc_key;
    conn->handshake = handshake;
    conn->target = *target;
    conn->state = IB_OFFERED;
    if (!open_lanes(conn, hello)) {
        ucs_warn("turning down a connection over %s: %s", conn->base.transport->name,
                 conn->why != NULL ? conn->why : UCS_OUT_OF_MEMORY);
        ib_disconnect(&conn->base);
        return;
    }
    iface->base.params.upcalls->on_offer(&iface->base, NULL, &conn->base,
                                         (uct_bytes_t){hello->offer, length - LONG_SIGNAL});
}

static void answer_newcomer(ib_rail_t *rail, ib_signal_t *signal, size_t length)
{
    ib_hub_t *hub = rail->hub;
    ib_frame_type_t type = signal->frame.type;
    ib_iface_t *iface = NULL;
    ucs_reason_t reason;
    ucs_status_t status;
    ib_target_t target;

    for (unsigned i = 0; i < hub->references && signal->token == hub->token; i++) {
        iface = hub->ifaces[i].kind->trait == signal->trait ? &hub->ifaces[i] : iface;
    }
    if (type == IB_PONG || type == IB_RESET ||
        (iface == NULL && rail->paths.count >= MAX_PATHS_FOR_STRANGERS)) {
        return;
    }
    status = ib_target_find(rail, &signal->sender, &target, &reason);
    if (status != UCS_OK) {
        ucs_log(ucs_is_shortage(status) && iface != NULL ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                "cannot answer a peer: %s", reason.text);
    } else if (iface != NULL && type == IB_HELLO && length >= LONG_SIGNAL) {
        on_hello(iface, &target, signal, length);
    } else {
        signal->frame.connection ^= 1;
        send_short(&target, signal, iface != NULL && type == IB_PING ? IB_PONG : IB_RESET);
    }
}

void ib_on_signal(ib_rail_t *rail, ib_conn_t *conn, const ib_frame_t *frame, size_t length)
{
    ib_signal_t signal = {0};

    memcpy(&signal, frame, ucs_min(length, sizeof(signal)));
    if (length < SHORT_SIGNAL || length > sizeof(signal) || signal.version != IB_WIRE_VERSION) {
        return;
    }
    if (conn == NULL) {
        answer_newcomer(rail, &signal, length);
    } else if (frame->type == IB_RESET) {
        on_reset(conn, signal.route);
    } else if (frame->type == IB_PONG && conn->state == IB_PINGING) {
        on_pong(conn, signal.route);
    } else if (frame->type == IB_WELCOME && conn->state == IB_GREETING) {
        on_welcome(conn, &signal);
    } else if (frame->type == IB_WELCOME && conn->state == IB_RUNNING) {
        ib_conn_signal(conn, IB_READY);
    } else if (frame->type == IB_READY && conn->state == IB_WELCOMING) {
        ib_handshake_finish(conn);
    }
}

static void judge_silence(ib_conn_t *conn)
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

    if (conn->state == IB_PINGING && handshake->proven < handshake->route_count) {
        greet(conn);
    } else if (now >= handshake->next_try) {
        if (conn->state != IB_PINGING) {
            ib_datagram_send(&conn->target, &handshake->signal, handshake->length);
        } else if ((status = ping(handshake, UCT_MAX_DEVICES, &reason)) != UCS_OK) {
            ib_conn_fail(conn, status, reason.text);
        }
        handshake->round++;
        judge_silence(conn);
        handshake->silence += handshake->interval;
        handshake->interval = handshake->interval < LONGEST_RETRY_SECONDS / 2
                                  ? 2 * handshake->interval
                                  : LONGEST_RETRY_SECONDS;
        handshake->next_try = now + handshake->interval;
    }
    return handshake->next_try;
}
