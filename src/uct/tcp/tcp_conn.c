/* The life of a connection, apart from its handshake and its data. */
#include <uct/tcp/tcp.h>

#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <ucs/sys/sys.h>

tcp_conn_t *tcp_conn_create(uct_iface_t *iface)
{
    tcp_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn == NULL) {
        return NULL;
    }
    conn->base = (uct_conn_t){.transport = &uct_tcp_transport,
                              .iface = iface,
                              .device = "ip",
                              .no_copy_reason = "tcp has no one-sided copy"};
    conn->watch.fd = -1;
    ucs_list_init(&conn->link);
    ucs_list_init(&conn->watched_link);
    return conn;
}

void tcp_set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

void tcp_tune_socket(const tcp_iface_t *iface, int fd, const ucs_sockaddr_t *remote)
{
    static const char unpaced[] = "reno";

    tcp_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (ucs_sockaddr_is_loopback(remote)) {
        /* Loopback has no congestion, and an algorithm that paces, such as BBR, only slows it. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof(unpaced) - 1);
    }
    tcp_buffers_set(iface->base.params.config, fd);
    tcp_keepalive_tune(iface, fd);
}

static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    tcp_conn_t *conn = ucs_container_of(watch, tcp_conn_t, watch);
    unsigned work = 0;

    if (events & EPOLLOUT) {
        tcp_send_progress(conn);
        work++;
    }
    return events != EPOLLOUT ? work + tcp_receive(conn) : work;
}

static void end_handshake(tcp_conn_t *conn)
{
    if (conn->dial != NULL) {
        tcp_dial_end(conn->dial);
        conn->dial = NULL;
    }
    if (conn->visit != NULL) {
        tcp_visit_end(conn->visit);
        conn->visit = NULL;
    }
}

void tcp_conn_open(tcp_conn_t *conn)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);
    ucs_sockaddr_t local = ucs_sockaddr_local(conn->watch.fd);
    const tcp_source_t *source = tcp_domain_find(iface->domain, &local);

    ucs_assert(!conn->running && conn->watch.fd >= 0);
    end_handshake(conn);
    if (source != NULL) {
        conn->base.device = source->device;
    }
    conn->base.is_open = true;
    conn->running = true;
    conn->watch.ready = on_ready;
    iface->open_count++;
    iface->hot = conn;
    tcp_iface_warm(iface);
    tcp_keepalive_watch(conn);
    if (conn->tls != NULL && iface->window == NULL) {
        iface->window = malloc(TCP_TLS_WINDOW); /* without it, each record is read by itself */
    }
    if (!ucs_watch_set(iface->base.params.events, &conn->watch, EPOLLIN)) {
        tcp_conn_break(conn, errno);
        ucs_list_append_once(&iface->dirty, &conn->link);
    }
}

static void stop(tcp_conn_t *conn)
{
    /* An offer that nobody accepted is tied to no interface, and may have outlived its own. */
    if (conn->watch.wanted != 0) {
        ucs_watch_set(conn->base.iface->params.events, &conn->watch, 0);
    }
    if (conn->running) {
        tcp_iface_t *iface = tcp_iface_of(conn->base.iface);

        ucs_assert(iface->open_count > 0);
        conn->running = false;
        iface->open_count--;
        if (iface->hot == conn) {
            iface->hot = NULL;
        }
        tcp_release_staging(conn);
    }
    ucs_list_remove(&conn->link);
    ucs_list_remove(&conn->watched_link);
    end_handshake(conn);
}

void tcp_conn_fail(tcp_conn_t *conn, ucs_status_t status, const char *reason)
{
    stop(conn);
    conn->base.iface->params.upcalls->on_failure(&conn->base, status, reason);
}

void tcp_conn_break(tcp_conn_t *conn, int error)
{
    conn->write_error = conn->write_error != 0 ? conn->write_error : error;
    shutdown(conn->watch.fd, SHUT_RDWR);
}

void tcp_conn_shut(tcp_conn_t *conn)
{
    if (conn->running && !conn->shut && !ucs_events_inherited(conn->base.iface->params.events)) {
        tcp_release_staging(conn);
        conn->shut = shutdown(conn->watch.fd, SHUT_WR) == 0;
    }
}

bool tcp_halt(uct_conn_t *base)
{
    tcp_conn_shut(tcp_conn_of(base));
    if (!base->reads_on) {
        stop(tcp_conn_of(base));
    }
    return true;
}

size_t tcp_unacknowledged(const tcp_conn_t *conn)
{
    int queued = 0;

    ioctl(conn->watch.fd, SIOCOUTQ, &queued);
    return queued > 0 ? (size_t)queued - conn->shut : 0; /* the end of file counts as a byte */
}

/*
 * Once this process is gone, any byte from the peer resets the connection, and with it goes what
 * the peer's kernel has not acknowledged.
 */
size_t tcp_undelivered(uct_conn_t *base)
{
    tcp_conn_t *conn = tcp_conn_of(base);
    struct tcp_info info;
    socklen_t size = sizeof(info);
    size_t queued = tcp_unacknowledged(conn);

    if (conn->shut && !conn->running) {
        /* A peer that is closing too waits for us to read. Nothing else watches this socket now. */
        bool has_timed_out = tcp_discard_input(conn->watch.fd) < 0 && errno == ETIMEDOUT;

        base->is_cut |=
            queued > 0 &&
            (has_timed_out || tcp_keepalive_is_cut(tcp_iface_of(base->iface), conn->watch.fd));
    }
    if ((!conn->running && !conn->shut) || base->is_cut ||
        getsockopt(conn->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
        info.tcpi_state == TCP_CLOSE) {
        /* The farewell's own record must not make it look as if more than that were lost. */
        queued -= conn->tls != NULL ? ucs_min(queued, (size_t)TCP_TLS_RECORD_OVERHEAD) : 0;
        base->stranded = queued + (base->posted - base->released);
        return 0;
    }
    return conn->shut ? queued : queued + (base->posted - base->released);
}

/*
 * The kernel goes on sending after a close, for minutes, but gives up if a byte arrives. So this
 * filter cuts what arrives down to its header, which still acknowledges, and drops the peer's FIN.
 */
static void leave_to_the_kernel(int fd)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct tcphdr, th_flags)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_FIN, 0, 1), BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, 1)};
    struct sock_fprog filter = {UCS_ARRAY_LENGTH(code), code};

    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0) {
        while (tcp_discard_input(fd) > 0) {
        }
    }
}

void tcp_disconnect(uct_conn_t *base)
{
    tcp_conn_t *conn = tcp_conn_of(base);

    stop(conn);
    if (conn->shut && tcp_unacknowledged(conn) > 0 &&
        !ucs_events_inherited(base->iface->params.events)) {
        leave_to_the_kernel(conn->watch.fd);
    }
    tcp_tls_destroy(&conn->tls);
    ucs_close(&conn->watch.fd);
    free(conn);
}

bool tcp_channel_binding(uct_conn_t *base, uct_digest_t *binding)
{
    tcp_conn_t *conn = tcp_conn_of(base);

    return conn->tls != NULL && tcp_tls_channel_binding(conn->tls, binding);
}

void tcp_sockaddrs(uct_conn_t *base, ucs_sockaddr_t *local, ucs_sockaddr_t *remote)
{
    tcp_conn_t *conn = tcp_conn_of(base);
    int fd = conn->dial != NULL ? tcp_dial_socket(conn->dial) : conn->watch.fd;

    *local = ucs_sockaddr_local(fd);
    *remote = ucs_sockaddr_remote(fd);
}
