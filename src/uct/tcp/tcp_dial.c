/*
 * The connecting side of the handshake. Each route is tried in turn until one answers as the
 * right worker; a failure lists them all. Once the peer's kernel has taken the greeting there is
 * no time limit, because a peer that only computes answers late.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

static unsigned on_ready(ucs_watch_t *watch, uint32_t events);

static ucs_events_t *events_of(const tcp_conn_t *conn)
{
    return conn->base.iface->params.events;
}

static bool is_to_listener(const tcp_handshake_t *dial)
{
    return dial->greeting.token == 0;
}

static void give_up_route(tcp_handshake_t *dial, ucs_status_t status, const char *why)
{
    ucs_reason_add(&dial->tried, "%s: %s", ucs_sockaddr_text(&dial->routes[dial->route]).text, why);
    ucs_watch_close(events_of(dial->conn), &dial->conn->watch);
    dial->status = status;
    dial->route++;
}

static void give_up_on_errno(tcp_handshake_t *dial)
{
    ucs_reason_t reason;
    ucs_status_t status;

    if (errno == ECONNREFUSED) {
        give_up_route(dial, is_to_listener(dial) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_UNREACHABLE,
                      "nothing is listening there");
        return;
    }
    status = ucs_fail_errno(&reason, "connecting");
    give_up_route(dial, status == UCS_ERR_IO_ERROR ? UCS_ERR_UNREACHABLE : status, reason.text);
}

/* An empty socket takes the whole greeting, as soon as it is connected. */
static bool try_greeting(tcp_handshake_t *dial)
{
    tcp_conn_t *conn = dial->conn;
    size_t length = offsetof(tcp_greeting_t, offer) + dial->greeting.offer_length;

    dial->greeted = TEMP_FAILURE_RETRY(send(conn->watch.fd, &dial->greeting, length,
                                            MSG_NOSIGNAL)) == (ssize_t)length;
    return (dial->greeted || errno == EAGAIN) &&
           ucs_watch_set(events_of(conn), &conn->watch, dial->greeted ? EPOLLIN : EPOLLOUT);
}

static void try_route(tcp_handshake_t *dial)
{
    const ucs_sockaddr_t *route = &dial->routes[dial->route];
    tcp_conn_t *conn = dial->conn;
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);
    int fd = socket(route->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_sockaddr_t local;

    conn->watch = (ucs_watch_t){fd, 0, on_ready};
    dial->received = 0;
    if (fd < 0) {
        give_up_on_errno(dial);
        return;
    }
    tcp_conn_tune_socket(conn, route);
    if ((dial->local.any.sa_family != AF_UNSPEC &&
         bind(fd, &dial->local.any, ucs_sockaddr_length(&dial->local)) != 0) ||
        (connect(fd, &route->any, ucs_sockaddr_length(route)) != 0 && errno != EINPROGRESS &&
         errno != EINTR)) {
        give_up_on_errno(dial);
        return;
    }
    local = ucs_sockaddr_local(fd);
    if (!is_to_listener(dial) && tcp_domain_find(iface->domain, &local) == NULL) {
        give_up_route(dial, UCS_ERR_UNREACHABLE, "the route uses a device outside UCX_NET_DEVICES");
    } else if (!try_greeting(dial)) {
        give_up_on_errno(dial);
    } else {
        ucs_timer_start(events_of(conn), &dial->timer, iface->connect_timeout);
    }
}

/* False when no route is left. */
static bool find_route(tcp_handshake_t *dial)
{
    while (dial->conn->watch.fd < 0 && dial->route < dial->route_count) {
        try_route(dial);
    }
    return dial->conn->watch.fd >= 0;
}

static void carry_on(tcp_handshake_t *dial)
{
    if (!find_route(dial)) {
        ucs_reason_t tried = dial->tried;

        tcp_conn_fail(dial->conn, dial->status, tried.text);
    }
}

/* True if the answer opens the connection; otherwise the route is given up. */
static bool check_answer(tcp_handshake_t *dial)
{
    const tcp_answer_t *answer = &dial->answer;

    if (answer->magic != TCP_MAGIC) {
        give_up_route(dial, UCS_ERR_UNREACHABLE, "what listens there is not Tagwire");
    } else if (answer->version != TCP_WIRE_VERSION) {
        give_up_route(dial, UCS_ERR_UNREACHABLE, "it has another version of the wire format");
    } else if (answer->status == UCS_ERR_REJECTED) {
        give_up_route(dial, UCS_ERR_REJECTED, "the listener rejected the request");
    } else if (answer->status == UCS_ERR_NO_ELEM) {
        give_up_route(dial, UCS_ERR_UNREACHABLE, "the port belongs to another worker");
    } else if (answer->status != UCS_OK) {
        give_up_route(dial, UCS_ERR_UNREACHABLE, "the peer could not accept; see its log");
    } else {
        return true;
    }
    return false;
}

static bool read_answer(tcp_handshake_t *dial)
{
    ssize_t got = recv(dial->conn->watch.fd, (char *)&dial->answer + dial->received,
                       sizeof(dial->answer) - dial->received, 0);

    if (got > 0) {
        dial->received += (size_t)got;
        return dial->received == sizeof(dial->answer) && check_answer(dial);
    }
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
        return false;
    }
    if (dial->may_redial) {
        dial->may_redial = false;
        ucs_watch_close(events_of(dial->conn), &dial->conn->watch);
    } else {
        give_up_route(dial, UCS_ERR_CONNECTION_RESET,
                      "closed without an answer (the peer has ended, or is not Tagwire)");
    }
    return false;
}

static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    tcp_conn_t *conn = ucs_container_of(watch, tcp_conn_t, watch);
    tcp_handshake_t *dial = conn->handshake;

    if (dial->greeted && read_answer(dial)) {
        tcp_conn_open(conn);
        conn->base.iface->params.upcalls->on_writable(&conn->base);
        return 1;
    }
    if (!dial->greeted) {
        /* If we were slow to greet, the peer may have dropped us as a silent stranger. */
        dial->may_redial = !(events & EPOLLERR) && dial->timer.deadline < ucs_now();
        if (!try_greeting(dial)) {
            give_up_on_errno(dial);
        }
    }
    carry_on(dial);
    return 1;
}

static void on_timeout(ucs_timer_t *timer)
{
    tcp_handshake_t *dial = ucs_container_of(timer, tcp_handshake_t, timer);
    struct pollfd socket = {dial->conn->watch.fd, dial->greeted ? POLLIN : POLLOUT, 0};

    if (TEMP_FAILURE_RETRY(poll(&socket, 1, 0)) > 0) {
        return; /* it is we who were busy */
    }
    if (dial->greeted) {
        ucs_warn("%s took the connection but has not answered yet: is the peer calling "
                 "ucp_worker_progress, and is it Tagwire? Still waiting",
                 ucs_sockaddr_text(&dial->routes[dial->route]).text);
        return;
    }
    give_up_route(dial, UCS_ERR_UNREACHABLE, "no reply within UCX_CONNECT_TIMEOUT (a firewall?)");
    carry_on(dial);
}

static ucs_status_t start(tcp_conn_t *conn, uint64_t token, uct_bytes_t offer, uct_conn_t **conn_p,
                          ucs_reason_t *reason)
{
    tcp_handshake_t *dial = conn->handshake;
    ucs_status_t status;

    dial->greeting =
        (tcp_greeting_t){TCP_MAGIC, TCP_WIRE_VERSION, (uint16_t)offer.length, token, ""};
    memcpy(dial->greeting.offer, offer.data, offer.length);
    if (find_route(dial)) {
        *conn_p = &conn->base;
        return UCS_OK;
    }
    status = dial->status;
    *reason = dial->tried;
    tcp_disconnect(&conn->base);
    return status;
}

ucs_status_t tcp_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                         uct_conn_t **conn_p, ucs_reason_t *reason)
{
    tcp_conn_t *conn = tcp_conn_create(iface, on_timeout);
    uint64_t token;

    if (conn == NULL) {
        return ucs_fail_memory(reason);
    }
    tcp_routes_to(tcp_iface_of(iface), address, conn->handshake->routes,
                  &conn->handshake->route_count, reason);
    memcpy(&token, (const char *)address.data + offsetof(tcp_address_t, token), sizeof(token));
    return start(conn, token, offer, conn_p, reason);
}

ucs_status_t tcp_dial(uct_iface_t *iface, const ucs_sockaddr_t *remote, const ucs_sockaddr_t *local,
                      uct_bytes_t offer, uct_conn_t **conn_p, ucs_reason_t *reason)
{
    tcp_conn_t *conn = tcp_conn_create(iface, on_timeout);

    if (conn == NULL) {
        return ucs_fail_memory(reason);
    }
    conn->handshake->routes[0] = *remote;
    conn->handshake->route_count = 1;
    if (local != NULL) {
        conn->handshake->local = *local;
    }
    return start(conn, 0, offer, conn_p, reason);
}
