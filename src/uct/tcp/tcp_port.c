/* The accepting side of the handshake, on a worker's own port and on listeners. */
#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct tcp_visit {
    uct_visitor_t visitor;
    tcp_conn_t *conn;
    tcp_port_t *port;
    size_t received;
    tcp_greeting_t greeting;
} tcp_visit_t;

/* The header of an OpenUCX client's request. Sent back with no data, it rejects the client. */
typedef struct {
    uint64_t length;
    int8_t status;
    uint8_t padding[7];
} openucx_header_t;

enum { LONGEST_OPENUCX_REQUEST = 4096 };

void tcp_visit_end(tcp_visit_t *visit)
{
    uct_visitor_leave(&visit->visitor);
    free(visit);
}

/* An empty socket takes the whole answer; a broken one is noticed by whoever reads it next. */
static void answer(tcp_conn_t *conn, ucs_status_t status)
{
    tcp_answer_t answer = {TCP_MAGIC, TCP_WIRE_VERSION, status};

    if (TEMP_FAILURE_RETRY(send(conn->watch.fd, &answer, sizeof(answer), MSG_NOSIGNAL)) < 0) {
        tcp_conn_break(conn, errno);
    }
}

void tcp_reject(uct_conn_t *offered, ucs_status_t status)
{
    answer(tcp_conn_of(offered), status);
    tcp_disconnect(offered);
}

void tcp_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    tcp_conn_t *conn = tcp_conn_of(offered);
    ucs_sockaddr_t remote = ucs_sockaddr_remote(conn->watch.fd);

    offered->iface = iface;
    tcp_tune_socket(tcp_iface_of(iface), conn->watch.fd, &remote);
    answer(conn, UCS_OK);
    tcp_conn_open(conn);
}

static void report(const tcp_visit_t *visit, ucs_log_level_t level, const char *why)
{
    ucs_sockaddr_t remote = ucs_sockaddr_remote(visit->conn->watch.fd);

    ucs_log(level, "tcp: turning away %s: %s", ucs_sockaddr_text(&remote).text, why);
}

static void turn_away(tcp_visit_t *visit, ucs_status_t status, const char *why)
{
    report(visit, UCS_LOG_LEVEL_DIAG, why);
    tcp_reject(&visit->conn->base, status);
}

/* A user's mistake deserves a warning; once, so that strangers cannot fill the log. */
static void report_mismatch(const tcp_visit_t *visit, const char *why)
{
    report(visit, visit->port->has_warned ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN, why);
    visit->port->has_warned = true;
}

static void turn_away_foreigner(tcp_visit_t *visit)
{
    static const openucx_header_t rejection = {.status = UCS_ERR_REJECTED};
    openucx_header_t request;

    memcpy(&request, &visit->greeting, sizeof(request));
    if (request.length == 0 || request.length > LONGEST_OPENUCX_REQUEST) {
        turn_away(visit, UCS_ERR_UNSUPPORTED, "it does not speak Tagwire");
        return;
    }
    report_mismatch(visit, "it seems to run OpenUCX; both ends must run Tagwire");
    TEMP_FAILURE_RETRY(send(visit->conn->watch.fd, &rejection, sizeof(rejection), MSG_NOSIGNAL));
    tcp_disconnect(&visit->conn->base);
}

/* Looks at what precedes the token. False if the visitor has been turned away. */
static bool check_preamble(tcp_visit_t *visit)
{
    if (visit->greeting.magic != TCP_MAGIC) {
        turn_away_foreigner(visit);
    } else if (visit->greeting.version != TCP_WIRE_VERSION) {
        report_mismatch(visit, "it has another version of the wire format");
        tcp_reject(&visit->conn->base, UCS_ERR_UNSUPPORTED);
    } else if (visit->greeting.offer_length > UCT_MAX_OFFER) {
        turn_away(visit, UCS_ERR_UNSUPPORTED, "its greeting is too long");
    } else {
        return true;
    }
    return false;
}

static uct_hearing_t make_offer(tcp_visit_t *visit)
{
    tcp_conn_t *conn = visit->conn;
    tcp_port_t *port = visit->port;
    tcp_iface_t *iface = port->iface;
    tcp_greeting_t greeting = visit->greeting;
    ucs_sockaddr_t local = ucs_sockaddr_local(conn->watch.fd);
    bool is_listener = port != &iface->port;

    if (greeting.token != port->token) {
        turn_away(visit, UCS_ERR_NO_ELEM, "it does not hold this worker's address");
        return UCT_VISITOR_IS_GONE;
    }
    /* After a reset the greeting can be read, but not the address that the program may want. */
    if (is_listener && ucs_sockaddr_remote(conn->watch.fd).any.sa_family == AF_UNSPEC) {
        tcp_disconnect(&conn->base);
        return UCT_VISITOR_IS_GONE;
    }
    if (!is_listener && !tcp_domain_allows(iface->domain, &local)) {
        turn_away(visit, UCS_ERR_NO_DEVICE, "it came by a device outside UCX_NET_DEVICES");
        return UCT_VISITOR_IS_GONE;
    }
    ucs_watch_set(iface->base.params.events, &conn->watch, 0);
    conn->visit = NULL;
    tcp_visit_end(visit);
    iface->base.params.upcalls->on_offer(&iface->base, is_listener ? &port->base : NULL,
                                         &conn->base,
                                         (uct_bytes_t){greeting.offer, greeting.offer_length});
    return is_listener ? UCT_VISITOR_IS_OFFERED : UCT_VISITOR_IS_GONE;
}

/* The connecting side sends nothing more before our answer, so this cannot read too far. */
static uct_hearing_t read_greeting(uct_visitor_t *visitor)
{
    tcp_visit_t *visit = ucs_container_of(visitor, tcp_visit_t, visitor);
    ssize_t got = recv(visit->conn->watch.fd, (char *)&visit->greeting + visit->received,
                       sizeof(visit->greeting) - visit->received, 0);

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        tcp_disconnect(&visit->conn->base);
        return UCT_VISITOR_IS_GONE;
    }
    visit->received += got > 0 ? (size_t)got : 0;
    if (visit->received < offsetof(tcp_greeting_t, token)) {
        return UCT_VISITOR_WAITS;
    }
    if (!check_preamble(visit)) {
        return UCT_VISITOR_IS_GONE;
    }
    if (visit->received < offsetof(tcp_greeting_t, offer) + visit->greeting.offer_length) {
        return UCT_VISITOR_WAITS;
    }
    return make_offer(visit);
}

static unsigned on_readable(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    return read_greeting(&ucs_container_of(watch, tcp_conn_t, watch)->visit->visitor) !=
           UCT_VISITOR_WAITS;
}

static void drop(uct_visitor_t *visitor, bool is_crowded_out)
{
    tcp_conn_t *conn = ucs_container_of(visitor, tcp_visit_t, visitor)->conn;

    if (is_crowded_out) {
        answer(conn, UCS_ERR_BUSY);
    }
    tcp_disconnect(&conn->base);
}

static uct_hearing_t on_socket(uct_acceptor_t *acceptor, int fd)
{
    tcp_port_t *port = ucs_container_of(acceptor, tcp_port_t, acceptor);
    tcp_conn_t *conn = tcp_conn_create(&port->iface->base);
    tcp_visit_t *visit = calloc(1, sizeof(*visit));
    uct_hearing_t hearing;

    if (conn == NULL || visit == NULL) {
        ucs_error("dropping a connection: " UCS_OUT_OF_MEMORY);
        free(conn);
        free(visit);
        close(fd);
        return UCT_VISITOR_IS_GONE;
    }
    conn->watch = (ucs_watch_t){fd, 0, on_readable};
    conn->visit = visit;
    visit->conn = conn;
    visit->port = port;
    hearing = read_greeting(&visit->visitor);
    if (hearing != UCT_VISITOR_WAITS) {
        return hearing;
    }
    if (!ucs_watch_set(acceptor->events, &conn->watch, EPOLLIN)) {
        drop(&visit->visitor, true);
        return UCT_VISITOR_IS_GONE;
    }
    uct_visitor_wait(&visit->visitor, acceptor, port->iface->connect_timeout);
    return UCT_VISITOR_WAITS;
}

static const uct_acceptor_ops_t acceptor_ops = {on_socket, read_greeting, drop};

ucs_status_t tcp_port_open(tcp_port_t *port, tcp_iface_t *iface, const ucs_sockaddr_t *address,
                           uint64_t token, ucs_reason_t *reason)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_status_t status;

    *port = (tcp_port_t){.iface = iface, .token = token};
    uct_acceptor_init(&port->acceptor, iface->base.params.events, fd, &acceptor_ops);
    if (fd >= 0) {
        tcp_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        if (address->any.sa_family == AF_INET6) {
            tcp_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        }
        if (bind(fd, &address->any, ucs_sockaddr_length(address)) == 0 &&
            uct_acceptor_listen(&port->acceptor)) {
            port->base.address = ucs_sockaddr_local(fd);
            return UCS_OK;
        }
    }
    if (errno == EADDRINUSE && ucs_sockaddr_port(address) == 0) {
        status = ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                          "no port is free; widen net.ipv4.ip_local_port_range");
    } else if (errno == EADDRINUSE) {
        status = ucs_fail(reason, UCS_ERR_BUSY, "the port is in use");
    } else if (errno == EADDRNOTAVAIL) {
        status = ucs_fail(reason, UCS_ERR_INVALID_ADDR, "no device on this host has that address");
    } else {
        status = ucs_fail_errno(reason, "listening");
    }
    uct_acceptor_close(&port->acceptor);
    return status;
}

ucs_status_t tcp_listen(uct_iface_t *iface, const ucs_sockaddr_t *address,
                        uct_listener_t **listener, ucs_reason_t *reason)
{
    tcp_port_t *port = malloc(sizeof(*port));
    ucs_status_t status;

    if (port == NULL) {
        return ucs_fail_memory(reason);
    }
    status = tcp_port_open(port, tcp_iface_of(iface), address, 0, reason);
    if (status != UCS_OK) {
        free(port);
        return status;
    }
    *listener = &port->base;
    return UCS_OK;
}

void tcp_unlisten(uct_listener_t *listener)
{
    tcp_port_t *port = ucs_container_of(listener, tcp_port_t, base);

    uct_acceptor_close(&port->acceptor);
    free(port);
}
