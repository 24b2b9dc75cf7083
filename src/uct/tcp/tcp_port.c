/* The accepting side of the handshake, on a worker's own port and on listeners. */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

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
    tcp_conn_tune_socket(conn, &remote);
    answer(conn, UCS_OK);
    tcp_conn_open(conn);
}

static void turn_away(tcp_conn_t *conn, ucs_status_t status, const char *why)
{
    ucs_sockaddr_t remote = ucs_sockaddr_remote(conn->watch.fd);

    ucs_diag("tcp: turning away %s: %s", ucs_sockaddr_text(&remote).text, why);
    tcp_reject(&conn->base, status);
}

static void pass_offer(tcp_conn_t *conn)
{
    tcp_port_t *port = conn->handshake->port;
    tcp_iface_t *iface = port->iface;
    tcp_greeting_t greeting = conn->handshake->greeting; /* the callee may free the original */
    ucs_sockaddr_t local = ucs_sockaddr_local(conn->watch.fd);
    bool is_listener = port != &iface->port;

    if (greeting.token != port->token) {
        turn_away(conn, UCS_ERR_NO_ELEM, "it does not hold this worker's address");
        return;
    }
    if (!is_listener && tcp_domain_find(iface->domain, &local) == NULL) {
        turn_away(conn, UCS_ERR_UNREACHABLE, "it came by a device outside UCX_NET_DEVICES");
        return;
    }
    ucs_watch_set(iface->base.params.events, &conn->watch, 0);
    ucs_timer_stop(&conn->handshake->timer);
    ucs_list_remove(&conn->link);
    iface->base.params.upcalls->on_offer(&iface->base, is_listener ? &port->base : NULL,
                                         &conn->base,
                                         (uct_bytes_t){greeting.offer, greeting.offer_length});
}

/* The connecting side sends nothing more before our answer, so this cannot read too far. */
static bool read_greeting(tcp_conn_t *conn)
{
    tcp_handshake_t *handshake = conn->handshake;
    const tcp_greeting_t *greeting = &handshake->greeting;
    ssize_t got = recv(conn->watch.fd, (char *)&handshake->greeting + handshake->received,
                       sizeof(*greeting) - handshake->received, 0);

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        tcp_disconnect(&conn->base);
        return true;
    }
    handshake->received += got > 0 ? (size_t)got : 0;
    if (handshake->received < offsetof(tcp_greeting_t, token)) {
        return false;
    }
    if (greeting->magic != TCP_MAGIC || greeting->version != TCP_WIRE_VERSION ||
        greeting->offer_length > UCT_MAX_OFFER) {
        turn_away(conn, UCS_ERR_UNSUPPORTED, "it does not speak this version of Tagwire");
        return true;
    }
    if (handshake->received < offsetof(tcp_greeting_t, offer) + greeting->offer_length) {
        return false;
    }
    pass_offer(conn);
    return true;
}

static unsigned on_readable(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    return read_greeting(ucs_container_of(watch, tcp_conn_t, watch));
}

static void on_timeout(ucs_timer_t *timer)
{
    tcp_conn_t *conn = ucs_container_of(timer, tcp_handshake_t, timer)->conn;

    if (!read_greeting(conn)) {
        ucs_diag("tcp: dropping a connection that did not greet within UCX_CONNECT_TIMEOUT");
        tcp_disconnect(&conn->base);
    }
}

static void on_socket(uct_acceptor_t *acceptor, int fd)
{
    tcp_port_t *port = ucs_container_of(acceptor, tcp_port_t, acceptor);
    tcp_conn_t *conn = tcp_conn_create(&port->iface->base, on_timeout);
    ucs_events_t *events = acceptor->events;
    double timeout = port->iface->connect_timeout;

    if (conn == NULL) {
        ucs_error("dropping a connection: " UCS_OUT_OF_MEMORY);
        close(fd);
        return;
    }
    conn->watch = (ucs_watch_t){fd, 0, on_readable};
    conn->handshake->port = port;
    ucs_list_append(&port->greeting, &conn->link);
    if (!read_greeting(conn)) {
        ucs_watch_set(events, &conn->watch, EPOLLIN);
        ucs_timer_start(events, &conn->handshake->timer, timeout);
    }
}

ucs_status_t tcp_port_open(tcp_port_t *port, tcp_iface_t *iface, const ucs_sockaddr_t *address,
                           uint64_t token, ucs_reason_t *reason)
{
    static const int on = 1;
    static const int off = 0;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_status_t status;

    *port = (tcp_port_t){.iface = iface, .token = token};
    ucs_list_init(&port->greeting);
    uct_acceptor_init(&port->acceptor, iface->base.params.events, fd, on_socket);
    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        if (address->any.sa_family == AF_INET6) {
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
        }
        if (bind(fd, &address->any, ucs_sockaddr_length(address)) == 0 &&
            uct_acceptor_listen(&port->acceptor)) {
            port->base.address = ucs_sockaddr_local(fd);
            return UCS_OK;
        }
    }
    if (errno == EADDRINUSE) {
        status = ucs_fail(reason, UCS_ERR_BUSY, "the port is in use");
    } else if (errno == EADDRNOTAVAIL) {
        status = ucs_fail(reason, UCS_ERR_INVALID_ADDR, "no device on this host has that address");
    } else {
        status = ucs_fail_errno(reason, "listening");
    }
    uct_acceptor_close(&port->acceptor);
    return status;
}

void tcp_port_close(tcp_port_t *port)
{
    ucs_list_for_each (link, &port->greeting) {
        tcp_disconnect(&ucs_container_of(link, tcp_conn_t, link)->base);
    }
    uct_acceptor_close(&port->acceptor);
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

    tcp_port_close(port);
    free(port);
}
