/*
 * The choice of congestion control. BBR sizes its window by the round trip, and paces by a timer.
 * Towards a near peer both hold a long message up for several times its journey, so such a peer
 * gets Reno, which every kernel offers to every user. Any other choice of the system's is kept.
 *
 * A socket that BBR has once run stays paced. So each begins with Reno, and goes back to BBR once
 * its handshake has shown that the peer is far.
 */
#include <uct/tcp/tcp.h>

#include <linux/tcp.h> /* the C library's tcp_info lacks the shortest round trip */
#include <string.h>

static const char unpaced[TCP_ALGORITHM_ROOM] = "reno";

static void read_algorithm(int fd, char name[TCP_ALGORITHM_ROOM])
{
    memset(name, 0, TCP_ALGORITHM_ROOM);
    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){TCP_ALGORITHM_ROOM - 1});
}

static void set_algorithm(int fd, const char *name)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name));
}

static double near_round_trip(const tcp_iface_t *iface)
{
    return ucs_config_get(iface->base.params.config, &tcp_near_rtt).seconds;
}

void tcp_congestion_begin(tcp_iface_t *iface, int fd)
{
    char name[TCP_ALGORITHM_ROOM];

    read_algorithm(fd, name);
    if (strncmp(name, "bbr", 3) == 0 && near_round_trip(iface) > 0) {
        memcpy(iface->paced_algorithm, name, sizeof(name));
        set_algorithm(fd, unpaced);
    }
}

void tcp_congestion_settle(const tcp_iface_t *iface, int fd)
{
    ucs_sockaddr_t remote;
    struct tcp_info info = {.tcpi_min_rtt = UINT32_MAX};
    char name[TCP_ALGORITHM_ROOM];

    if (iface->paced_algorithm[0] == '\0') {
        return;
    }
    remote = ucs_sockaddr_remote(fd);
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    if (ucs_sockaddr_is_loopback(&remote) || info.tcpi_min_rtt * 1e-6 < near_round_trip(iface)) {
        return;
    }
    read_algorithm(fd, name);
    if (strcmp(name, unpaced) == 0) { /* or else the route has named one */
        set_algorithm(fd, iface->paced_algorithm);
    }
}
