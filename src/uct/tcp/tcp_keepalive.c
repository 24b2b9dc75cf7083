/*
 * Noticing a cut link. Only the peer's kernel is asked, so a peer that computes or reads slowly
 * passes. An idle socket has keep-alive probes. Those pause while anything is unacknowledged, and
 * the kernel would then go on for a quarter of an hour, so such sockets are checked from here.
 * TCP_USER_TIMEOUT will not do: it also ends a connection whose reader keeps its window shut.
 */
#include <uct/tcp/tcp.h>

#include <linux/sockios.h>
#include <math.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15; older kernels refuse it */
#endif

enum {
    LONGEST_INTERVAL = 32767, /* the kernel's limit, in seconds */
    LONGEST_BACKOFF = 120,    /* likewise */
    CHECKS_PER_INTERVAL = 4
};

void tcp_keepalive_tune(const tcp_iface_t *iface, int fd)
{
    int interval = iface->keepalive.interval;

    if (interval > 0) {
        tcp_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
        tcp_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, interval);
        tcp_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
        tcp_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, UCT_KEEPALIVE_PROBES);
        /* A shut window is then probed as often as an idle connection. */
        tcp_set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
                       (int)ucs_min((size_t)interval, LONGEST_BACKOFF) * 1000);
    }
}

double tcp_keepalive_period(const tcp_iface_t *iface)
{
    int interval = iface->keepalive.interval;

    return interval > 0 ? (double)interval / CHECKS_PER_INTERVAL : INFINITY;
}

/* Silence alone proves nothing: the kernel must also have asked, and more than once. */
bool tcp_keepalive_is_cut(const tcp_iface_t *iface, int fd)
{
    size_t patience_ms = (size_t)iface->keepalive.interval * (UCT_KEEPALIVE_PROBES + 1) * 1000;
    struct tcp_info info;
    socklen_t size = sizeof(info);

    return patience_ms > 0 && getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           ucs_min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) >= patience_ms &&
           ucs_max(info.tcpi_retransmits, info.tcpi_probes) >= UCT_KEEPALIVE_PROBES;
}

/* A rail with nothing under way can lose nothing, so the kernel's probes may end that alone. */
static bool has_cut_rail(const tcp_iface_t *iface, const tcp_rails_t *rails)
{
    for (unsigned i = 1; rails != NULL && i < rails->count; i++) {
        if (tcp_rail_unacknowledged(&rails->list[i]) > 0 &&
            tcp_keepalive_is_cut(iface, rails->list[i].watch->fd)) {
            return true;
        }
    }
    return false;
}

static void check_links(ucs_timer_t *timer)
{
    tcp_iface_t *iface = ucs_container_of(timer, tcp_iface_t, keepalive.timer);

    ucs_list_for_each_entry (tcp_conn_t, conn, &iface->keepalive.watched, watched_link) {
        int unacknowledged = 0;

        if (ioctl(conn->watch.fd, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0 &&
            (conn->rails == NULL || tcp_rails_unacknowledged(conn->rails) == 0)) {
            ucs_list_remove(&conn->watched_link);
        } else if (tcp_keepalive_is_cut(iface, conn->watch.fd) ||
                   has_cut_rail(iface, conn->rails)) {
            ucs_list_remove(&conn->watched_link);
            tcp_conn_break(conn, ETIMEDOUT);
            tcp_release_staging(conn);
        }
    }
    if (!ucs_list_is_empty(&iface->keepalive.watched)) {
        ucs_timer_start(iface->base.params.events, timer, tcp_keepalive_period(iface));
    }
}

void tcp_keepalive_watch(tcp_conn_t *conn)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);

    ucs_list_append(&iface->keepalive.watched, &conn->watched_link);
    ucs_timer_start_once(iface->base.params.events, &iface->keepalive.timer,
                         tcp_keepalive_period(iface));
}

void tcp_keepalive_init(tcp_iface_t *iface)
{
    double seconds = ucs_config_get(iface->base.params.config, &uct_keepalive_interval).seconds;

    if (!isinf(seconds)) {
        iface->keepalive.interval =
            seconds < LONGEST_INTERVAL ? (int)ucs_max((size_t)seconds, 1) : LONGEST_INTERVAL;
    }
    ucs_list_init(&iface->keepalive.watched);
    ucs_timer_init(&iface->keepalive.timer, check_links);
}
