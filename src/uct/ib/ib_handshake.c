/*
 * Connecting, by the signals of ib_wire.h. Each side sends its last one again until the next
 * comes. Only the peer's progress answers, so silence may mean no more than that it computes.
 */
#include <uct/ib/ib_ping.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

#define FIRST_RETRY_SECONDS 0.02
#define LONGEST_RETRY_SECONDS 0.5

enum { MAX_PATHS_FOR_STRANGERS = 4096 };

typedef struct ib_handshake {
    ib_signal_t signal; /* that is being sent */
    size_t length;
    ib_routes_t routes;
    double next_try;
    double interval;
    double silence; /* without the time in which this process made no progress */
    bool has_warned;
} ib_handshake_t;

void ib_conn_signal(ib_conn_t *conn, ib_frame_type_t type)
{
    ib_signal_t signal = {.frame.connection = ib_peer_id(conn)};

    if (conn->target.rail != NULL) {
        ib_datagram_send_signal(&conn->target, &signal, type);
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
    ib_routes_find(&handshake->routes, ib_iface_of(iface), address, reason);
    handshake->signal.token = handshake->routes.peer_token;
    handshake->signal.frame.connection = ib_peer_id(conn);
    handshake->signal.trait = conn->kind->trait;
    handshake->length = IB_LONG_SIGNAL + offer.length;
    memcpy(handshake->signal.offer, offer.data, offer.length);
    status = ib_routes_ping(&handshake->routes, &handshake->signal, 1, reason);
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
    ib_signal_t *signal = &conn->handshake->signal;

    signal->frame = (ib_frame_t){ib_peer_id(conn), .type = (uint8_t)type};
    signal->version = IB_WIRE_VERSION;
    signal->sender = conn->target.rail->address;
    signal->dc_key = conn->hub->dc_key;
    ib_datagram_send(&conn->target, signal, conn->handshake->length);
    enter(conn, state);
    ib_lanes_leave_lost_rails(conn);
}

static void greet(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;

    conn->base.is_unproven = false;
    conn->target = handshake->routes.all[handshake->routes.proven].target;
    if (ib_lanes_open(conn, handshake->signal.lanes, NULL)) {
        send_long(conn, IB_HELLO, IB_GREETING);
    }
}

/* An answer on a lesser route waits for the next tick, in case a better one follows. */
static void on_pong(ib_conn_t *conn, unsigned route)
{
    if (!ib_routes_prove(&conn->handshake->routes, route)) {
        return;
    }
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

static void on_welcome(ib_conn_t *conn, const ib_signal_t *welcome)
{
    conn->peer_dc_key = welcome->dc_key;
    if (!ib_lanes_connect(conn, welcome->lanes)) {
        return;
    }
    ib_conn_signal(conn, IB_READY);
    ib_handshake_finish(conn);
    ib_conn_notify(conn); /* at once: the owner may still take it for one that it can swap */
}

static void on_reset(ib_conn_t *conn, unsigned route)
{
    if (conn->state == IB_PINGING) {
        ib_routes_drop(&conn->handshake->routes, route);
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
    handshake->length = IB_LONG_SIGNAL;
    conn->peer_dc_key = hello->dc_key;
    conn->handshake = handshake;
    conn->target = *target;
    conn->state = IB_OFFERED;
    if (!ib_lanes_open(conn, handshake->signal.lanes, hello->lanes)) {
        ucs_warn("turning down a connection over %s: %s", conn->base.transport->name,
                 conn->why != NULL ? conn->why : UCS_OUT_OF_MEMORY);
        ib_disconnect(&conn->base);
        return;
    }
    iface->base.params.upcalls->on_offer(&iface->base, NULL, &conn->base,
                                         (uct_bytes_t){hello->offer, length - IB_LONG_SIGNAL});
}

static void answer_newcomer(ib_rail_t *rail, ib_signal_t *signal, size_t length)
{
    ib_hub_t *hub = rail->hub;
    ib_frame_type_t type = signal->frame.type;
    ib_iface_t *iface = NULL;
    ucs_reason_t reason;
    ucs_status_t status;
    ib_target_t target;

    for (unsigned i = 0; i < hub->iface_count && signal->token == hub->token; i++) {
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
    } else if (iface != NULL && type == IB_HELLO && length >= IB_LONG_SIGNAL) {
        on_hello(iface, &target, signal, length);
    } else {
        signal->frame.connection ^= 1;
        ib_datagram_send_signal(&target, signal,
                                iface != NULL && type == IB_PING ? IB_PONG : IB_RESET);
    }
}

void ib_on_signal(ib_rail_t *rail, ib_conn_t *conn, const ib_frame_t *frame, size_t length)
{
    ib_signal_t signal = {0};

    memcpy(&signal, frame, ucs_min(length, sizeof(signal)));
    if (length < IB_SHORT_SIGNAL || length > sizeof(signal) || signal.version != IB_WIRE_VERSION) {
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

    if (conn->state == IB_PINGING && handshake->routes.proven < handshake->routes.count) {
        greet(conn);
    } else if (now >= handshake->next_try) {
        if (conn->state != IB_PINGING) {
            ib_datagram_send(&conn->target, &handshake->signal, handshake->length);
        } else if ((status = ib_routes_ping(&handshake->routes, &handshake->signal, UCT_MAX_DEVICES,
                                            &reason)) != UCS_OK) {
            ib_conn_fail(conn, status, reason.text);
        }
        handshake->routes.round++;
        judge_silence(conn);
        handshake->silence += handshake->interval;
        handshake->interval = handshake->interval < LONGEST_RETRY_SECONDS / 2
                                  ? 2 * handshake->interval
                                  : LONGEST_RETRY_SECONDS;
        handshake->next_try = now + handshake->interval;
    }
    return handshake->next_try;
}
