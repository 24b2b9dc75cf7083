/*
 * The connecting side of the handshake. Routes are called in order, each with a head start on the
 * next, and the first to connect gets the greeting. If all fail, the reason lists them.
 *
 * Once a kernel has taken the greeting there is no time limit, because a peer that only computes
 * answers late; nor is that socket given up, because the peer may accept it at any moment. But the
 * silence may be a stranger's. So after UCX_CONNECT_TIMEOUT a worker is greeted by its next route
 * too, and a listener is put to a test that any Tagwire answers.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

#define HEAD_START_SECONDS 0.25

/* Of a route whose far end has dropped us, as a silent stranger, before we had greeted. */
enum { MOST_REDIALS = 16 };

typedef enum { UNTRIED, CONNECTING, GREETED, OVER } call_state_t;

typedef struct {
    ucs_watch_t watch;
    struct tcp_dial *dial;
    tcp_route_t *route;
    call_state_t state;
    double since; /* when it came into that state */
    unsigned redials;
    bool greeted_late;
    size_t received;
    tcp_answer_t answer;
} call_t;

typedef struct tcp_dial {
    tcp_conn_t *conn;
    tcp_iface_t *iface;
    ucs_timer_t timer;
    tcp_greeting_t greeting;
    ucs_sockaddr_t local;
    ucs_status_t status;
    bool has_warned;
    tcp_routes_t routes;
    call_t *calls_end;
    call_t calls[]; /* one a route, and one for a listener's test; the routes follow */
} tcp_dial_t;

static unsigned on_ready(ucs_watch_t *watch, uint32_t events);

static ucs_events_t *events_of(const tcp_dial_t *dial)
{
    return dial->iface->base.params.events;
}

static bool is_to_listener(const tcp_dial_t *dial)
{
    return dial->greeting.token == 0;
}

static bool is_test(const call_t *call)
{
    return is_to_listener(call->dial) && call != call->dial->calls;
}

static void add_call(tcp_dial_t *dial, tcp_route_t *route)
{
    *dial->calls_end++ =
        (call_t){{-1, 0, on_ready}, dial, route, .state = route->failure[0] ? OVER : UNTRIED};
}

static void hang_up(call_t *call, call_state_t state)
{
    ucs_watch_close(events_of(call->dial), &call->watch);
    call->state = state;
}

/* Any other status says more than that a route led nowhere. A test that fails says nothing. */
static void give_up(call_t *call, ucs_status_t status, const char *why)
{
    hang_up(call, OVER);
    if (!is_test(call)) {
        snprintf(call->route->failure, sizeof(call->route->failure), "%.*s",
                 (int)sizeof(call->route->failure) - 1, why);
        if (call->dial->status == UCS_ERR_UNREACHABLE || ucs_is_shortage(status)) {
            call->dial->status = status;
        }
    }
}

static void give_up_on_errno(call_t *call)
{
    ucs_reason_t reason;
    ucs_status_t status;

    if (errno == ECONNREFUSED) {
        give_up(call, is_to_listener(call->dial) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_UNREACHABLE,
                "nothing is listening there");
        return;
    }
    if (errno == EADDRNOTAVAIL && call->dial->local.any.sa_family == AF_UNSPEC) {
        give_up(call, UCS_ERR_UNREACHABLE,
                "no local port or address is left for it; see net.ipv4.ip_local_port_range");
        return;
    }
    status = ucs_fail_errno(&reason, "connecting");
    give_up(call, status == UCS_ERR_IO_ERROR ? UCS_ERR_UNREACHABLE : status, reason.text);
}

static void give_up_on_cut_link(call_t *call)
{
    give_up(call, UCS_ERR_UNREACHABLE, "its host stopped answering");
}

static void redial(call_t *call)
{
    if (call->redials++ < MOST_REDIALS) {
        hang_up(call, UNTRIED);
    } else {
        give_up(call, UCS_ERR_UNREACHABLE, "it keeps hanging up first; is its port being flooded?");
    }
}

/*
 * An empty socket takes the whole greeting, as soon as it is connected. The test is one that no
 * listener admits, and then the end of the file: Tagwire says no, and other servers just close.
 */
static bool send_greeting(call_t *call)
{
    static const tcp_greeting_t test = {TCP_MAGIC, TCP_WIRE_VERSION, .token = 1};
    const tcp_greeting_t *greeting = is_test(call) ? &test : &call->dial->greeting;
    size_t length = offsetof(tcp_greeting_t, offer) + greeting->offer_length;

    if (TEMP_FAILURE_RETRY(send(call->watch.fd, greeting, length, MSG_NOSIGNAL)) !=
        (ssize_t)length) {
        return false;
    }
    if (is_test(call)) {
        shutdown(call->watch.fd, SHUT_WR);
    }
    return true;
}

static void try_greeting(call_t *call)
{
    tcp_dial_t *dial = call->dial;

    /* The watch comes first: the peer would pair its endpoint with a call that we then gave up. */
    if (!ucs_watch_set(events_of(dial), &call->watch, EPOLLIN) || !send_greeting(call)) {
        if (call->greeted_late && (errno == EPIPE || errno == ECONNRESET)) {
            redial(call);
        } else if (errno == EAGAIN) {
            ucs_watch_set(events_of(dial), &call->watch, EPOLLOUT | EPOLLRDHUP);
        } else {
            give_up_on_errno(call);
        }
        return;
    }
    call->state = GREETED;
    call->since = ucs_now();
    for (call_t *other = dial->calls; other < dial->calls_end; other++) {
        if (other->state == CONNECTING) {
            hang_up(other, UNTRIED);
        }
    }
}

/* With nobody at a port of this host, the kernel may pick it as the source, and join the two. */
static void refuse_own_echo(call_t *call)
{
    struct linger leave_port_free = {.l_onoff = 1};

    setsockopt(call->watch.fd, SOL_SOCKET, SO_LINGER, &leave_port_free, sizeof(leave_port_free));
    errno = ECONNREFUSED;
    give_up_on_errno(call);
}

static void start_call(call_t *call)
{
    const ucs_sockaddr_t *remote = &call->route->address;
    tcp_dial_t *dial = call->dial;
    int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_sockaddr_t local = dial->local;

    call->watch.fd = fd;
    call->state = CONNECTING;
    call->since = ucs_now();
    call->greeted_late = false;
    call->received = 0;
    if (fd < 0) {
        give_up_on_errno(call);
        return;
    }
    tcp_tune_socket(dial->iface, fd, remote);
    if (is_test(call)) {
        ucs_sockaddr_set_port(&local, 0);
    }
    if ((local.any.sa_family != AF_UNSPEC &&
         bind(fd, &local.any, ucs_sockaddr_length(&local)) != 0) ||
        (connect(fd, &remote->any, ucs_sockaddr_length(remote)) != 0 && errno != EINPROGRESS &&
         errno != EINTR)) {
        give_up_on_errno(call);
        return;
    }
    local = ucs_sockaddr_local(fd);
    if (ucs_sockaddr_same_host(&local, remote) &&
        ucs_sockaddr_port(&local) == ucs_sockaddr_port(remote)) {
        refuse_own_echo(call);
    } else if (!is_to_listener(dial) && !tcp_domain_allows(dial->iface->domain, &local)) {
        give_up(call, UCS_ERR_UNREACHABLE, "the route uses a device outside UCX_NET_DEVICES");
    } else {
        try_greeting(call);
    }
}

/* Until when the call keeps others from starting. */
static double end_of_head_start(const call_t *call)
{
    const tcp_dial_t *dial = call->dial;

    switch (call->state) {
    case CONNECTING:
        return call->since + HEAD_START_SECONDS;
    case GREETED:
        return dial->routes.is_certain ? INFINITY : call->since + dial->iface->connect_timeout;
    default:
        return 0;
    }
}

/* Starts the calls that are due, and returns when the next one is. */
static double start_calls(tcp_dial_t *dial)
{
    for (;;) {
        call_t *next = NULL;
        double due = 0;

        for (call_t *call = dial->calls; call < dial->calls_end; call++) {
            due = ucs_later(due, end_of_head_start(call));
            next = next == NULL && call->state == UNTRIED ? call : next;
        }
        if (next == NULL || due > ucs_now()) {
            return next != NULL ? due : INFINITY;
        }
        start_call(next);
    }
}

/* False when no route is left. */
static bool advance(tcp_dial_t *dial)
{
    double next_look = start_calls(dial);
    double now = ucs_now();
    bool is_alive = false;

    for (call_t *call = dial->calls; call < dial->calls_end; call++) {
        if (call->state == CONNECTING || (call->state == GREETED && !dial->has_warned)) {
            next_look = ucs_earlier(next_look, call->since + dial->iface->connect_timeout);
        }
        if (call->state == GREETED) {
            next_look = ucs_earlier(next_look, now + tcp_keepalive_period(dial->iface));
        }
        is_alive |= call->state != OVER && !is_test(call);
    }
    ucs_timer_start(events_of(dial), &dial->timer, ucs_later(next_look, now) - now);
    return is_alive;
}

static void carry_on(tcp_dial_t *dial)
{
    ucs_reason_t reason;

    if (!advance(dial)) {
        tcp_routes_explain(&dial->routes, &reason);
        tcp_conn_fail(dial->conn, dial->status, reason.text);
    }
}

static const char *meaning_of(const tcp_dial_t *dial, int refusal)
{
    switch (refusal) {
    case UCS_ERR_REJECTED:
        return "the listener rejected the request";
    case UCS_ERR_NO_ELEM:
        return is_to_listener(dial) ? "the port is a worker's own, and not a listener's"
                                    : "the port belongs to another worker";
    case UCS_ERR_NO_DEVICE:
        return "the peer's UCX_NET_DEVICES leaves out that device";
    case UCS_ERR_UNSUPPORTED:
        return "it has another version of the wire format; run the same Tagwire at both ends";
    default:
        return "the peer could not accept; see its log";
    }
}

/* True if the answer opens the connection; otherwise the call is hung up. */
static bool check_answer(call_t *call)
{
    const tcp_answer_t *answer = &call->answer;
    ucs_reason_t reason;

    if (answer->magic != TCP_MAGIC) {
        give_up(call, UCS_ERR_UNREACHABLE, "what listens there is not Tagwire");
    } else if (answer->version != TCP_WIRE_VERSION) {
        ucs_reason_set(&reason, "it has version %u of the wire format, and this library %d",
                       answer->version, TCP_WIRE_VERSION);
        give_up(call, UCS_ERR_UNREACHABLE, reason.text);
    } else if (answer->status == UCS_ERR_BUSY) {
        redial(call);
    } else if (answer->status != UCS_OK || is_test(call)) {
        give_up(call, answer->status == UCS_ERR_REJECTED ? UCS_ERR_REJECTED : UCS_ERR_UNREACHABLE,
                meaning_of(call->dial, answer->status));
    } else {
        return true;
    }
    return false;
}

static bool read_answer(call_t *call)
{
    ssize_t got = recv(call->watch.fd, (char *)&call->answer + call->received,
                       sizeof(call->answer) - call->received, 0);

    if (got > 0) {
        call->received += (size_t)got;
        return call->received == sizeof(call->answer) && check_answer(call);
    }
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
        return false;
    }
    if (got < 0 && errno == ETIMEDOUT) {
        give_up_on_cut_link(call);
    } else if (got < 0 && errno != ECONNRESET && errno != EPIPE) {
        give_up_on_errno(call);
    } else if (call->greeted_late) {
        redial(call);
    } else if (got == 0 && is_test(call)) {
        give_up(call->dial->calls, UCS_ERR_UNREACHABLE,
                "what listens there is not Tagwire (OpenUCX?); both ends must run Tagwire");
    } else {
        give_up(call, UCS_ERR_CONNECTION_RESET,
                "closed without an answer (the peer has ended, or is not Tagwire)");
    }
    return false;
}

/* Of two greetings that a worker has accepted, it is the first that it has paired with us. */
static call_t *first_accepted(call_t *accepted)
{
    tcp_dial_t *dial = accepted->dial;

    for (call_t *call = dial->calls; call < dial->calls_end; call++) {
        if (call->state == GREETED && call->since < accepted->since && read_answer(call)) {
            accepted = call;
        }
    }
    return accepted;
}

static void open_connection(call_t *call)
{
    tcp_conn_t *conn = call->dial->conn;

    ucs_watch_set(events_of(call->dial), &call->watch, 0);
    conn->watch.fd = call->watch.fd;
    call->watch.fd = -1;
    tcp_conn_open(conn);
    conn->base.iface->params.upcalls->on_writable(&conn->base);
}

static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    call_t *call = ucs_container_of(watch, call_t, watch);

    if (call->state == CONNECTING) {
        call->greeted_late =
            (events & EPOLLRDHUP) || call->since + call->dial->iface->connect_timeout < ucs_now();
        try_greeting(call);
    } else if (read_answer(call)) {
        open_connection(first_accepted(call));
        return 1;
    }
    carry_on(call->dial);
    return 1;
}

static void check_silence(call_t *call)
{
    tcp_dial_t *dial = call->dial;
    bool is_overdue = call->since + dial->iface->connect_timeout <= ucs_now();

    if (call->state == CONNECTING && is_overdue) {
        give_up(call, UCS_ERR_UNREACHABLE, "no reply within UCX_CONNECT_TIMEOUT (a firewall?)");
    } else if (call->state == GREETED && tcp_keepalive_is_cut(dial->iface, call->watch.fd)) {
        give_up_on_cut_link(call);
    } else if (call->state == GREETED && is_overdue && !dial->has_warned) {
        dial->has_warned = true;
        ucs_warn("%s took the connection but has not answered yet: is the peer calling "
                 "ucp_worker_progress, and is it Tagwire? Still waiting",
                 ucs_sockaddr_text(&call->route->address).text);
        if (is_to_listener(dial)) {
            add_call(dial, call->route);
        }
    }
}

static void on_timer(ucs_timer_t *timer)
{
    tcp_dial_t *dial = ucs_container_of(timer, tcp_dial_t, timer);

    for (call_t *call = dial->calls; call < dial->calls_end; call++) {
        struct pollfd socket = {call->watch.fd, call->state == GREETED ? POLLIN : POLLOUT, 0};

        if (socket.fd >= 0 && TEMP_FAILURE_RETRY(poll(&socket, 1, 0)) > 0) {
            return; /* it is we who were busy; its event sets the timer again */
        }
    }
    for (call_t *call = dial->calls; call < dial->calls_end; call++) {
        check_silence(call);
    }
    carry_on(dial);
}

void tcp_dial_end(tcp_dial_t *dial)
{
    for (call_t *call = dial->calls; call < dial->calls_end; call++) {
        hang_up(call, OVER);
    }
    ucs_timer_stop(&dial->timer);
    free(dial);
}

int tcp_dial_socket(const tcp_dial_t *dial)
{
    return dial->calls[0].watch.fd;
}

/* Sized to its routes: after a thousand at once, the heap keeps what they took. */
static tcp_dial_t *create_dial(uct_iface_t *iface, uint64_t token, uct_bytes_t offer,
                               tcp_routes_t routes)
{
    size_t call_count = routes.count + 1;
    size_t list_size = routes.count * sizeof(tcp_route_t);
    tcp_conn_t *conn = tcp_conn_create(iface);
    tcp_dial_t *dial = calloc(1, sizeof(*dial) + call_count * sizeof(call_t) + list_size);

    if (conn == NULL || dial == NULL) {
        free(conn);
        free(dial);
        return NULL;
    }
    conn->dial = dial;
    dial->conn = conn;
    dial->routes = routes;
    dial->routes.list = memcpy(dial->calls + call_count, routes.list, list_size);
    dial->calls_end = dial->calls;
    dial->iface = tcp_iface_of(iface);
    dial->status = UCS_ERR_UNREACHABLE;
    dial->greeting =
        (tcp_greeting_t){TCP_MAGIC, TCP_WIRE_VERSION, (uint16_t)offer.length, token, ""};
    memcpy(dial->greeting.offer, offer.data, offer.length);
    ucs_timer_init(&dial->timer, on_timer);
    return dial;
}

static ucs_status_t start(tcp_dial_t *dial, uct_conn_t **conn_p, ucs_reason_t *reason)
{
    ucs_status_t status;

    for (unsigned i = 0; i < dial->routes.count; i++) {
        add_call(dial, &dial->routes.list[i]);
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
    uint64_t token;

    memcpy(&token, (const char *)address.data + offsetof(tcp_address_t, token), sizeof(token));
    tcp_routes_to(tcp_iface_of(iface), address, &routes, reason);
    dial = create_dial(iface, token, offer, routes);
    return dial != NULL ? start(dial, conn_p, reason) : ucs_fail_memory(reason);
}

ucs_status_t tcp_dial(uct_iface_t *iface, const ucs_sockaddr_t *remote, const ucs_sockaddr_t *local,
                      uct_bytes_t offer, uct_conn_t **conn_p, ucs_reason_t *reason)
{
    tcp_route_t route = {.address = *remote};
    tcp_dial_t *dial = create_dial(iface, 0, offer, (tcp_routes_t){.list = &route, .count = 1});

    if (dial == NULL) {
        return ucs_fail_memory(reason);
    }
    if (local != NULL) {
        dial->local = *local;
    }
    return start(dial, conn_p, reason);
}
