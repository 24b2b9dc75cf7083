/*
 * A connection's steps through the handshake of ib_wire.h. Each side repeats its last datagram
 * until the answer comes. Only the peer's progress answers, so a silent peer may merely be busy.
 *
 * A worker that has taken the place of an ended one can prove nothing, so its RESET looks like an
 * impostor's. Such a denial ends an attempt only if the peer stays silent for UCX_CONNECT_TIMEOUT.
 */
#include <uct/ib/ib_handshake.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

#define FIRST_RETRY_SECONDS 0.02
#define LONGEST_RETRY_SECONDS 0.5
#define LONGEST_GREETING_TURN_SECONDS \
    1.0 /* the peer may keep a HELLO aside for one that is queued */

void ib_conn_send_control(ib_conn_t *conn, ib_frame_type_t type)
{
    const ib_handshake_t *handshake = conn->handshake;
    ib_control_t control = {.frame.connection = ib_peer_id(conn)};

    if (conn->dest.rail != NULL && handshake != NULL) {
        control.nonce = handshake->control.nonce;
        ib_datagram_send_control(&conn->dest, &control, type, IB_SIGNED_CONTROL, &handshake->keys);
    } else if (conn->dest.rail != NULL) {
        ib_datagram_send_control(&conn->dest, &control, type, IB_SHORT_CONTROL, NULL);
    }
}

/* Each connection has a pace of its own, so that repeats which begin in step do not stay so. */
static void schedule_retry(ib_conn_t *conn, double now)
{
    enum { PACES = 1024 };
    double pace = 0.75 + 0.5 * (double)(conn->entry.key % PACES) / PACES;

    conn->handshake->next_try = now + pace * conn->handshake->interval;
}

static void enter(ib_conn_t *conn, ib_state_t state)
{
    conn->state = state;
    conn->handshake->entered_at = ucs_now();
    conn->handshake->interval = ucs_earlier(
        ucs_later(2 * conn->handshake->round_trip, FIRST_RETRY_SECONDS), LONGEST_RETRY_SECONDS);
    schedule_retry(conn, conn->handshake->entered_at);
    conn->handshake->silence = 0;
    conn->handshake->denial = 0;
    ib_conn_start_ticking(conn);
}

static ucs_status_t start_pinging(ib_conn_t *conn, ucs_reason_t *reason)
{
    ucs_status_t status = ib_routes_ping(conn->handshake, 1, reason);

    enter(conn, IB_PINGING); /* only now, since finding the path may have taken a while */
    return status;
}

/* The next one learns whether the fabric reaches the peer, and how slowly the peer answers. */
void ib_handshake_pass_turn(ib_conn_t *conn)
{
    ib_conn_t *next = ib_turn_leave(conn);
    ucs_reason_t reason = {"no route to it is left"};
    ucs_status_t status;

    if (next == NULL || next->state != IB_PINGING || ucs_events_inherited(conn->hub->events)) {
        return;
    }
    ib_conn_schedule(next);
    next->base.is_unproven = conn->base.is_unproven;
    next->handshake->round_trip =
        conn->state == IB_GREETING ? ucs_now() - conn->handshake->entered_at : 0;
    status = start_pinging(next, &reason);
    if (status != UCS_OK) {
        ib_conn_fail(next, status, reason.text);
    }
}

static ucs_status_t call(ib_conn_t *conn, uct_bytes_t address, ucs_reason_t *reason)
{
    ib_handshake_t *handshake = conn->handshake;
    uct_iface_t *iface = conn->base.iface;
    ib_address_t peer = {0};
    ucs_status_t status;

    memcpy(&peer, address.data, ucs_min(address.length, sizeof(peer)));
    handshake->control.token = peer.token;
    handshake->control.frame.connection = ib_peer_id(conn);
    handshake->control.trait = conn->kind->trait;
    ib_routes_find(&handshake->routes, ib_iface_of(iface), address, reason);
    status = ib_keys_derive(iface->params.security, &peer.secret, &handshake->keys, reason);
    if (status != UCS_OK && ib_is_first_complaint(conn->hub, IB_CANNOT_CHECK)) {
        ucs_error("cannot connect over %s: %s", iface->transport->name, reason->text);
    }
    return status == UCS_OK && ib_turn_take(conn) ? start_pinging(conn, reason) : status;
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
    handshake->length = IB_LONG_CONTROL + offer.length;
    memcpy(handshake->control.offer, offer.data, offer.length);
    conn->state = IB_PINGING;
    status = call(conn, address, reason);
    if (status != UCS_OK) {
        ib_disconnect(&conn->base);
        return status;
    }
    *conn_p = &conn->base;
    return UCS_OK;
}

static void send_long(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;

    handshake->control.dc_key = conn->hub->dc_key;
    handshake->control.flow = conn->flows->own;
    ib_datagram_send_control(&conn->dest, &handshake->control,
                             conn->state == IB_GREETING ? IB_HELLO : IB_WELCOME, handshake->length,
                             &handshake->keys);
}

/* Each challenge gets a nonce of its own, so that a repeated PONG cannot draw a second HELLO. */
static void send_hello(ib_conn_t *conn, uint64_t challenge)
{
    ib_handshake_t *handshake = conn->handshake;

    handshake->control.challenge = challenge;
    handshake->control.nonce = ucs_random();
    handshake->routes.all[handshake->routes.proven].is_denied = false;
    enter(conn, IB_GREETING);
    send_long(conn);
    ib_flows_leave_lost_rails(conn);
}

/* The id admits packets to an open connection, and strangers on other routes have seen the first.
 */
static void greet(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;

    ib_conn_change_id(conn, ucs_random());
    handshake->control.frame.connection = ib_peer_id(conn);
    conn->base.is_unproven = false;
    conn->dest = handshake->routes.all[handshake->routes.proven].dest;
    if (ib_flow_open(conn->flows, NULL)) {
        send_hello(conn, handshake->routes.challenge);
    }
}

/* An answer on a lesser route waits for the next tick, in case a better one follows. */
static void on_pong(ib_conn_t *conn, const ib_control_t *pong)
{
    ib_routes_t *routes = &conn->handshake->routes;

    if (conn->state == IB_GREETING) {
        send_hello(conn, pong->challenge);
    } else if (pong->route < routes->proven) {
        routes->proven = pong->route;
        routes->challenge = pong->challenge;
        if (pong->route == 0) {
            greet(conn);
        } else {
            ib_conn_start_ticking(conn);
        }
    }
}

void ib_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    ib_conn_t *conn = ib_conn_of(offered);

    (void)iface;
    offered->is_open = true;
    if (conn->is_peer_gone) {
        ib_conn_fail(conn, UCS_ERR_CONNECTION_RESET, "it gave up connecting");
        return;
    }
    enter(conn, IB_WELCOMING);
    send_long(conn);
    ib_flows_leave_lost_rails(conn);
}

void ib_handshake_finish(ib_conn_t *conn)
{
    ib_handshake_pass_turn(conn);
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
    if (!ib_flow_connect(conn->flows, &welcome->flow)) {
        return;
    }
    ib_handshake_finish(conn);
    ib_conn_send_control(conn, IB_READY);
    ib_conn_notify(conn); /* at once, or the owner might still swap it for another */
}

/* An owner that has another transport or an error handler would not show the cause. */
static void fail_proof(ib_conn_t *conn, ib_complaint_t cause, const char *why)
{
    if (ib_is_first_complaint(conn->hub, cause)) {
        ucs_warn("cannot connect to %s over %s: %s (logged only once)", conn->base.peer_name,
                 conn->base.transport->name, why);
    }
    ib_conn_fail(conn, UCS_ERR_UNREACHABLE, why);
}

/* What comes back to a PING or a HELLO. */
static void on_answer(ib_conn_t *conn, const ib_control_t *answer, size_t length)
{
    ib_handshake_t *handshake = conn->handshake;
    ib_routes_t *routes = &handshake->routes;
    bool is_greeting = conn->state == IB_GREETING;
    ib_route_t *route =
        is_greeting ? &routes->all[routes->proven] : ib_routes_match(routes, answer);
    ib_frame_type_t type = answer->frame.type;
    ib_verdict_t verdict;

    if (route == NULL || (is_greeting && answer->nonce != handshake->control.nonce)) {
        return;
    }
    verdict = ib_check(&handshake->keys, answer, length);
    if (type == IB_RESET && verdict == IB_UNPROVED) {
        route->is_denied = true;
    } else if (type == IB_RESET && verdict == IB_OTHER_SHARED_SECRET) {
        fail_proof(conn, IB_WAS_REFUSED, ib_describe_mismatch(&handshake->keys, answer));
    } else if (type == IB_RESET && verdict == IB_PROVED) {
        conn->is_peer_gone = true;
        ib_conn_fail(conn, is_greeting ? UCS_ERR_CONNECTION_RESET : UCS_ERR_UNREACHABLE,
                     "it turned the connection down");
    } else if (type == IB_PONG && verdict == IB_PROVED) {
        on_pong(conn, answer);
    } else if (type == IB_WELCOME && verdict == IB_PROVED && is_greeting) {
        on_welcome(conn, answer);
    }
}

static void on_reset(ib_conn_t *conn, const ib_control_t *reset, size_t length)
{
    if (conn->state != IB_OFFERED) {
        conn->is_peer_gone = true;
        ib_conn_fail(conn, UCS_ERR_CONNECTION_RESET, "it has dropped the connection");
    } else if (ib_check(&conn->handshake->keys, reset, length) == IB_PROVED) {
        conn->is_peer_gone = true;
    }
}

void ib_on_control(ib_rail_t *rail, ib_conn_t *conn, const ib_frame_t *frame, size_t length)
{
    ib_control_t control = {0};

    memcpy(&control, frame, ucs_min(length, sizeof(control)));
    if (length < IB_SHORT_CONTROL || length > sizeof(control) ||
        (conn != NULL && control.version != IB_WIRE_VERSION)) {
        return;
    }
    if (frame->type <= IB_WELCOME) {
        ib_note_call(rail->hub);
    }
    if (conn == NULL) {
        ib_answer_unconnected(rail, &control, length);
    } else if (conn->state == IB_PINGING || conn->state == IB_GREETING) {
        on_answer(conn, &control, length);
    } else if (frame->type == IB_RESET) {
        on_reset(conn, &control, length);
    } else if (frame->type == IB_WELCOME && conn->state == IB_RUNNING) {
        ib_conn_send_control(conn, IB_READY);
    } else if (frame->type == IB_READY && conn->state == IB_WELCOMING) {
        ib_handshake_finish(conn);
    }
}

static bool is_denied(const ib_conn_t *conn)
{
    const ib_routes_t *routes = &conn->handshake->routes;

    return conn->state == IB_PINGING
               ? ib_routes_are_all_denied(routes)
               : conn->state == IB_GREETING && routes->all[routes->proven].is_denied;
}

/* Those that are queued behind it would each wait as long, to the same end. */
static void fail_line(const ib_conn_t *first)
{
    ucs_list_for_each_entry (ib_handshake_t, queued, &first->handshake->line, line) {
        ib_conn_fail(queued->conn, first->status, first->why != NULL ? first->why : "no answer");
    }
}

static void check_timeout(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;
    const ib_options_t *options = conn->hub->options;

    if (is_denied(conn) && (handshake->denial >= options->connect_timeout ||
                            handshake->silence >= options->ud_timeout)) {
        fail_proof(conn, IB_WAS_DENIED,
                   "what answers there does not prove that it holds the address's secret: the "
                   "address is wrong, or another worker is at it now");
    } else if (handshake->silence >= options->ud_timeout) {
        ib_conn_fail(conn, conn->base.is_open ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_UNREACHABLE,
                     "no answer within UCX_UD_TIMEOUT");
    } else if (handshake->silence >= options->connect_timeout && !handshake->has_warned &&
               !is_denied(conn) && (!conn->base.is_open || conn->owes_writable)) {
        handshake->has_warned = true;
        ucs_warn("%s has not answered over %s/%s yet: is it calling ucp_worker_progress, has it "
                 "ended, and does the fabric connect the two? Still waiting (see UCX_UD_TIMEOUT)",
                 conn->base.peer_name, conn->base.transport->name, conn->base.device);
    }
}

double ib_handshake_tick(ib_conn_t *conn, double now)
{
    ib_handshake_t *handshake = conn->handshake;
    ucs_reason_t reason = {"no route to it is left"};
    ucs_status_t status;

    if (conn->state == IB_PINGING && handshake->routes.proven < handshake->routes.count) {
        greet(conn);
    } else if (now >= handshake->next_try) {
        if (conn->state != IB_PINGING) {
            send_long(conn);
        } else if ((status = ib_routes_ping(handshake, UCT_MAX_DEVICES, &reason)) != UCS_OK) {
            ib_conn_fail(conn, status, reason.text);
        }
        handshake->routes.round++;
        check_timeout(conn);
        if (conn->state == IB_FAILED && handshake->has_turn) {
            fail_line(conn);
        } else if (conn->state == IB_GREETING &&
                   handshake->silence >= LONGEST_GREETING_TURN_SECONDS) {
            ib_handshake_pass_turn(conn);
        }
        handshake->silence += handshake->interval;
        handshake->denial += is_denied(conn) ? handshake->interval : 0;
        handshake->interval = ucs_earlier(2 * handshake->interval, LONGEST_RETRY_SECONDS);
        schedule_retry(conn, now);
    }
    return handshake->next_try;
}
