/*
 * Routes are called in order, each with a head start on the next, and the first to connect gets the
 * greeting. If all fail, the reason lists them.
 *
 * Once a kernel has taken the greeting there is no time limit, because a peer that only computes
 * answers late. But the silence may be a stranger's. So after UCX_CONNECT_TIMEOUT a worker is
 * greeted by its next route too, and a listener is put to a test that any Tagwire answers.
 */
#include <uct/tcp/tcp_dial.h>

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

/* The next route is tried this long after one that has not connected, as in RFC 8305. */
#define HEAD_START_SECONDS 0.25

/* Until when the attempt keeps others from starting. */
static double end_of_head_start(const attempt_t *attempt)
{
    const tcp_dial_t *dial = attempt->dial;

    switch (attempt->state) {
    case CONNECTING:
        return attempt->since + HEAD_START_SECONDS;
    case REQUESTED:
        return INFINITY;
    case GREETED:
    case SHAKING_HANDS:
        return dial->routes.is_certain ? INFINITY : attempt->since + dial->iface->connect_timeout;
    default:
        return 0;
    }
}

/* Starts the attempts that are due, and returns when the next one is. */
static double start_attempts(tcp_dial_t *dial)
{
    for (;;) {
        attempt_t *next = NULL;
        double due = 0;

        for (attempt_t *attempt = dial->attempts; attempt < dial->attempts_end; attempt++) {
            due = ucs_later(due, end_of_head_start(attempt));
            next = next == NULL && attempt->state == UNTRIED ? attempt : next;
        }
        if (next == NULL || due > ucs_now()) {
            return next != NULL ? due : INFINITY;
        }
        tcp_attempt_start(next);
    }
}

/* Starts the attempts that are due, and sets the timer. False when no route is left. */
static bool advance(tcp_dial_t *dial)
{
    double next_look = start_attempts(dial);
    double now = ucs_now();
    bool is_alive = false;

    for (attempt_t *attempt = dial->attempts; attempt < dial->attempts_end; attempt++) {
        if (attempt->state == CONNECTING || (has_greeted(attempt) && !dial->has_warned)) {
            next_look = ucs_earlier(next_look, attempt->since + dial->iface->connect_timeout);
        }
        if (has_greeted(attempt)) {
            next_look = ucs_earlier(next_look, now + tcp_keepalive_period(dial->iface));
        }
        is_alive |= attempt->state != OVER && !is_test(attempt);
    }
    ucs_timer_start(events_of(dial), &dial->timer, ucs_later(next_look, now) - now);
    return is_alive;
}

static void carry_on(tcp_dial_t *dial)
{
    ucs_reason_t reason;

    if (advance(dial)) {
        return;
    }
    tcp_routes_explain(&dial->routes, &reason);
    if (dial->rail_of != NULL) {
        tcp_invitation_end_dial(dial->rail_of, reason.text);
    } else {
        tcp_conn_fail(dial->conn, dial->status, reason.text);
    }
}

static void open_connection(attempt_t *attempt)
{
    tcp_conn_t *conn = attempt->dial->conn;

    ucs_watch_set(events_of(attempt->dial), &attempt->watch, 0);
    conn->watch.fd = attempt->watch.fd;
    conn->tls = attempt->tls;
    attempt->watch.fd = -1;
    attempt->tls = NULL;
    if (attempt->dial->rail_of != NULL) {
        tcp_invitation_end_dial(attempt->dial->rail_of, NULL);
        return;
    }
    tcp_conn_open(conn);
    conn->base.iface->params.upcalls->on_writable(&conn->base);
}

static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = ucs_container_of(watch, attempt_t, watch);

    if (attempt->state == CONNECTING) {
        attempt->greeted_late = (events & EPOLLRDHUP) ||
                                attempt->since + attempt->dial->iface->connect_timeout < ucs_now();
        tcp_attempt_greet(attempt);
    } else if (tcp_attempt_read(attempt)) {
        open_connection(attempt);
        return 1;
    }
    carry_on(attempt->dial);
    return 1;
}

static void add_attempt(tcp_dial_t *dial, tcp_route_t *route)
{
    *dial->attempts_end++ =
        (attempt_t){{-1, 0, on_ready}, dial, route, .state = route->failure[0] ? OVER : UNTRIED};
}

static void check_silence(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;
    bool is_overdue = attempt->since + dial->iface->connect_timeout <= ucs_now();

    if (attempt->state == CONNECTING && is_overdue) {
        tcp_attempt_give_up(attempt, UCS_ERR_UNREACHABLE,
                            "no reply within UCX_CONNECT_TIMEOUT (a firewall?)");
    } else if (has_greeted(attempt) && tcp_keepalive_is_cut(dial->iface, attempt->watch.fd)) {
        tcp_attempt_give_up_on_cut_link(attempt);
    } else if (has_greeted(attempt) && is_overdue && !dial->has_warned) {
        dial->has_warned = true;
        ucs_log(dial->rail_of != NULL ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                "%s took the connection but has not answered yet: is the peer calling "
                "ucp_worker_progress, and is it Tagwire? Still waiting",
                ucs_sockaddr_text(&attempt->route->address).text);
        if (is_to_listener(dial) && attempt->state == GREETED) {
            add_attempt(dial, attempt->route);
        }
    }
}

static void on_timer(ucs_timer_t *timer)
{
    tcp_dial_t *dial = ucs_container_of(timer, tcp_dial_t, timer);

    for (attempt_t *attempt = dial->attempts; attempt < dial->attempts_end; attempt++) {
        if (ucs_is_ready(attempt->watch.fd, has_greeted(attempt) ? POLLIN : POLLOUT)) {
            return; /* this process was the busy one; the event sets the timer again */
        }
    }
    for (attempt_t *attempt = dial->attempts; attempt < dial->attempts_end; attempt++) {
        check_silence(attempt);
    }
    carry_on(dial);
}

void tcp_dial_end(tcp_dial_t *dial)
{
    for (attempt_t *attempt = dial->attempts; attempt < dial->attempts_end; attempt++) {
        tcp_attempt_hang_up(attempt, OVER);
    }
    ucs_timer_stop(&dial->timer);
    ucs_burst_free(&dial->iface->dials, dial);
}

int tcp_dial_socket(const tcp_dial_t *dial)
{
    return dial->attempts[0].watch.fd;
}

static tcp_dial_t *create_dial(uct_iface_t *iface, uint64_t id, uct_bytes_t offer,
                               tcp_routes_t routes)
{
    size_t attempt_count = routes.count + 1;
    size_t list_size = routes.count * sizeof(tcp_route_t);
    tcp_conn_t *conn = tcp_conn_create(iface);
    ucs_burst_t *dials = &tcp_iface_of(iface)->dials;
    tcp_dial_t *dial =
        ucs_burst_alloc(dials, sizeof(*dial) + attempt_count * sizeof(attempt_t) + list_size);

    if (conn == NULL || dial == NULL) {
        free(conn);
        ucs_burst_free(dials, dial);
        return NULL;
    }
    conn->dial = dial;
    conn->has_dialled = true;
    dial->conn = conn;
    dial->routes = routes;
    dial->routes.list = memcpy(dial->attempts + attempt_count, routes.list, list_size);
    dial->attempts_end = dial->attempts;
    dial->iface = tcp_iface_of(iface);
    dial->status = UCS_ERR_UNREACHABLE;
    dial->request.encrypts = iface->params.security->has_shared_secret;
    dial->greeting = (tcp_greeting_t){TCP_MAGIC, TCP_WIRE_VERSION, dial->request.encrypts, id};
    dial->request_length = offsetof(tcp_request_t, offer) + offer.length;
    memcpy(dial->request.offer, offer.data, offer.length);
    ucs_timer_init(&dial->timer, on_timer);
    return dial;
}

static ucs_status_t start(tcp_dial_t *dial, const uct_secret_t *secret, uct_conn_t **conn_p,
                          ucs_reason_t *reason)
{
    ucs_status_t status =
        uct_security_key(dial->iface->base.params.security, secret, &dial->key, reason);

    if (status != UCS_OK) {
        tcp_disconnect(&dial->conn->base);
        return status;
    }
    for (unsigned i = 0; i < dial->routes.count; i++) {
        add_attempt(dial, &dial->routes.list[i]);
    }
    if (advance(dial)) {
        *conn_p = &dial->conn->base;
        return UCS_OK;
    }
    status = dial->status;
    tcp_routes_explain(&dial->routes, reason);
    tcp_disconnect(&dial->conn->base);
    return status;
}

ucs_status_t tcp_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                         uct_conn_t **conn_p, ucs_reason_t *reason)
{
    tcp_route_t list[TCP_MAX_HOSTS] = {0};
    tcp_routes_t routes = {.list = list};
    tcp_dial_t *dial;
    tcp_address_t peer = {0};

    memcpy(&peer, address.data, ucs_min(address.length, sizeof(peer)));
    tcp_routes_to(tcp_iface_of(iface), address, &routes, reason);
    dial = create_dial(iface, peer.id, offer, routes);
    return dial != NULL ? start(dial, &peer.secret, conn_p, reason) : ucs_fail_memory(reason);
}

ucs_status_t tcp_dial(uct_iface_t *iface, const uct_dial_t *wish, uct_conn_t **conn_p,
                      ucs_reason_t *reason)
{
    tcp_route_t route = {.address = *wish->remote};
    tcp_dial_t *dial =
        create_dial(iface, 0, wish->offer, (tcp_routes_t){.list = &route, .count = 1});

    if (dial == NULL) {
        return ucs_fail_memory(reason);
    }
    if (wish->local != NULL) {
        dial->local = *wish->local;
    }
    dial->request.encrypts |= wish->encrypts;
    return start(dial, &(uct_secret_t){{0}}, conn_p, reason);
}

ucs_status_t tcp_dial_rail(tcp_conn_t *conn, tcp_routes_t routes, tcp_conn_t **dialled_p,
                           ucs_reason_t *reason)
{
    uint8_t number = (uint8_t)conn->rails->count;
    tcp_dial_t *dial = create_dial(conn->base.iface, conn->rails->invitation.id,
                                   (uct_bytes_t){&number, sizeof(number)}, routes);
    uct_conn_t *dialled = NULL;
    ucs_status_t status;

    if (dial == NULL) {
        return ucs_fail_memory(reason);
    }
    if (dial->iface->domain->takes_any_device) {
        dial->local = ucs_sockaddr_local(conn->watch.fd); /* which the program may have chosen */
        ucs_sockaddr_set_port(&dial->local, 0);
    }
    dial->rail_of = conn;
    dial->request.encrypts = conn->tls != NULL;
    status = start(dial, &conn->rail_secret, &dialled, reason);
    *dialled_p = status == UCS_OK ? tcp_conn_of(dialled) : NULL;
    return status;
}
