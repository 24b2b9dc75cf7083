/* The life of a connection, apart from its handshake and its data. */
#include <uct/tcp/tcp.h>

#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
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

void tcp_tune_socket(const tcp_iface_t *iface, int fd)
{
    tcp_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    tcp_buffers_set(iface->base.params.config, fd);
    tcp_keepalive_tune(iface, fd);
}

static unsigned serve(tcp_conn_t *conn, uint32_t events)
{
    unsigned work = 0;

    if (events & EPOLLOUT) {
        tcp_send_progress(conn);
        work++;
    }
    return events != EPOLLOUT ? work + tcp_receive(conn) : work;
}

static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    return serve(ucs_container_of(watch, tcp_conn_t, watch), events);
}

static int error_of(const tcp_rail_t *rail)
{
    int error = 0;
    socklen_t size = sizeof(error);

    getsockopt(rail->watch->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    return error != 0 ? error : ECONNRESET;
}

/* A rail that ends with nothing under way is only no longer chosen. */
static unsigned on_rail_ready(ucs_watch_t *watch, uint32_t events)
{
    tcp_rail_t *rail = ucs_container_of(watch, tcp_rail_t, own_watch);
    tcp_conn_t *conn = rail->rails->conn;

    if ((events & (EPOLLERR | EPOLLHUP)) && conn->write_error == 0 &&
        tcp_rail_has_lost_bytes(rail)) {
        tcp_conn_break(conn, error_of(rail));
        tcp_release_staging(conn);
    }
    return serve(conn, events);
}

bool tcp_conn_add_rail(tcp_conn_t *conn, tcp_conn_t *rail)
{
    ucs_sockaddr_t remote = ucs_sockaddr_remote(rail->watch.fd);

    ucs_assert(conn->running && (conn->tls != NULL) == (rail->tls != NULL));
    if (!tcp_rails_add(conn->rails, (ucs_watch_t){rail->watch.fd, 0, on_rail_ready}, rail->tls)) {
        return false;
    }
    tcp_congestion_settle(tcp_iface_of(conn->base.iface), rail->watch.fd);
    ucs_debug("tcp: rail %u leads to %s", conn->rails->count - 1, ucs_sockaddr_text(&remote).text);
    rail->watch.fd = -1;
    rail->tls = NULL;
    return true;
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
    tcp_congestion_settle(iface, conn->watch.fd);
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
    if (conn->rails != NULL) {
        tcp_invitation_cancel(conn);
        tcp_rails_stop(conn->rails);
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
    error = tcp_rails_have_timed_out(conn->rails) ? ETIMEDOUT : error;
    conn->write_error = conn->write_error != 0 ? conn->write_error : error;
    shutdown(conn->watch.fd, SHUT_RDWR);
    if (conn->rails != NULL) {
        tcp_invitation_cancel(conn);
        tcp_rails_shut(conn->rails, SHUT_RDWR);
    }
}

void tcp_conn_shut(tcp_conn_t *conn)
{
    if (conn->running && !conn->shut && !ucs_events_inherited(conn->base.iface->params.events)) {
        tcp_release_staging(conn);
        conn->shut = shutdown(conn->watch.fd, SHUT_WR) == 0;
        if (conn->rails != NULL) {
            tcp_invitation_cancel(conn);
            conn->rails->is_ending = true;
            tcp_rails_shut(conn->rails, SHUT_WR);
        }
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

static size_t unacknowledged_on_first(const tcp_conn_t *conn)
{
    int queued = 0;

    ioctl(conn->watch.fd, SIOCOUTQ, &queued);
    return queued > 0 ? (size_t)queued - conn->shut : 0; /* the end of file counts as a byte */
}

static size_t unacknowledged_on_others(const tcp_conn_t *conn)
{
    return conn->rails != NULL ? tcp_rails_unacknowledged(conn->rails) : 0;
}

size_t tcp_unacknowledged(const tcp_conn_t *conn)
{
    return unacknowledged_on_first(conn) + unacknowledged_on_others(conn);
}

/* A peer that is closing too waits for us to read. Nothing else watches the socket by now. */
static void tend(tcp_conn_t *conn, int fd, size_t queued)
{
    bool has_timed_out = tcp_discard_input(fd) < 0 && errno == ETIMEDOUT;

    conn->base.is_cut |=
        queued > 0 && (has_timed_out || tcp_keepalive_is_cut(tcp_iface_of(conn->base.iface), fd));
}

static unsigned rail_count(const tcp_conn_t *conn)
{
    return conn->rails != NULL ? conn->rails->count : 1;
}

/*
 * A peer that hangs up may be alive, and have lost a rail. So the further rails are followed until
 * each has delivered, has been reset, or is found to be cut, whatever has become of rail 0.
 */
static bool others_are_delivering(tcp_conn_t *conn)
{
    bool is_under_way = false;

    for (unsigned i = 1; i < rail_count(conn) && conn->rails->is_ending; i++) {
        const tcp_rail_t *rail = &conn->rails->list[i];
        size_t queued = tcp_rail_unacknowledged(rail);

        if (!conn->running) {
            tend(conn, rail->watch->fd, queued);
        }
        is_under_way |= queued > 0 && !tcp_rail_has_lost_bytes(rail);
    }
    conn->base.is_cut |= tcp_rails_have_timed_out(conn->rails);
    return is_under_way && !conn->base.is_cut;
}

static bool has_lost_a_stripe(const tcp_conn_t *conn)
{
    for (unsigned i = 1; i < rail_count(conn); i++) {
        if (tcp_rail_has_lost_bytes(&conn->rails->list[i])) {
            return true;
        }
    }
    return false;
}

static bool can_deliver(const tcp_conn_t *conn)
{
    struct tcp_info info;
    socklen_t size = sizeof(info);

    /* Progress is about to report such a loss, and a close must not end before that. */
    if (has_lost_a_stripe(conn)) {
        return conn->running && !conn->shut;
    }
    return (conn->running || conn->shut) && !conn->base.is_cut &&
           getsockopt(conn->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_state != TCP_CLOSE;
}

/*
 * Once this process is gone, any byte from the peer resets the connection, and with it goes what
 * the peer's kernel has not acknowledged.
 */
size_t tcp_undelivered(uct_conn_t *base)
{
    tcp_conn_t *conn = tcp_conn_of(base);
    size_t on_first = unacknowledged_on_first(conn);
    size_t on_others = unacknowledged_on_others(conn);
    size_t queued = on_first + on_others;

    if (conn->shut && !conn->running) {
        tend(conn, conn->watch.fd, on_first);
    }
    if (!others_are_delivering(conn) && !can_deliver(conn)) {
        /* The others may have delivered the last of their bytes meanwhile. */
        on_others = unacknowledged_on_others(conn);
        queued = on_first + on_others;
        /* A lost stripe, however short, takes with it the farewell that rail 0 has delivered. */
        queued += on_others > 0 ? TCP_MAX_PREFIX : 0;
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
        for (unsigned i = 1; i < rail_count(conn); i++) {
            leave_to_the_kernel(conn->rails->list[i].watch->fd);
        }
    }
    if (conn->rails != NULL) {
        tcp_rails_destroy(conn->rails);
    }
    explicit_bzero(&conn->rail_secret, sizeof(conn->rail_secret));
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
