/* A connection's set of rails: adding them, watching them and ending them. */
#include <uct/tcp/tcp_rails.h>

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* A rail that waits for its turn stays in the event set, and reports an error only once. */
#define WAITING EPOLLET

/* No kernel gives up sooner, whatever the keep-alive interval. */
enum { SILENCE_MS = 1000 };

/*
 * A new rail's first stripes wait while the reader works through rail 0's backlog. If they fill its
 * window, BBR takes that for the link's limit, and needs seconds to learn better. Linux answers a
 * high SO_RCVLOWAT by growing the buffer to hold so much, and unlike SO_RCVBUF that leaves its own
 * sizing on. Where it does not, the rail is only slower to start.
 */
static void widen_window(int fd)
{
    static const int marks[] = {2 * UCS_MIB, 1};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(marks); i++) {
        setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &marks[i], sizeof(marks[i]));
    }
}

static void append(tcp_rails_t *rails)
{
    tcp_rail_t *rail = &rails->list[rails->count++];

    rail->rails = rails;
    widen_window(rail->watch->fd);
    if (rail->tls != NULL) {
        rail->window = malloc(TCP_TLS_WINDOW); /* without it, each record is read by itself */
    }
    tcp_pace_add(&rails->pace, rail->watch->fd);
}

tcp_rails_t *tcp_rails_create(ucs_events_t *events, ucs_watch_t *watch, tcp_tls_t *tls,
                              size_t longest_read)
{
    tcp_rails_t *rails = malloc(sizeof(*rails) + longest_read);

    if (rails != NULL) {
        *rails = (tcp_rails_t){.events = events, .usable = 1, .list = {{watch, .tls = tls}}};
        ucs_list_init(&rails->link);
        tcp_pace_init(&rails->pace, events);
        append(rails);
    }
    return rails;
}

void tcp_rails_destroy(tcp_rails_t *rails)
{
    tcp_rails_stop(rails);
    for (unsigned i = 1; i < rails->count; i++) {
        tcp_tls_destroy(&rails->list[i].tls);
        ucs_watch_close(rails->events, rails->list[i].watch);
        free(rails->list[i].window);
    }
    free(rails->list[0].window);
    free(rails);
}

bool tcp_rails_add(tcp_rails_t *rails, ucs_watch_t watch, tcp_tls_t *tls)
{
    tcp_rail_t *rail = &rails->list[rails->count];

    ucs_assert(rails->count < TCP_MAX_RAILS && watch.wanted == 0);
    *rail = (tcp_rail_t){&rail->own_watch, watch, .tls = tls};
    if (!ucs_watch_set(rails->events, rail->watch, WAITING)) {
        return false;
    }
    append(rails);
    return true;
}

void tcp_rails_watch(tcp_rails_t *rails, bool is_stalled)
{
    for (unsigned i = 0; i < rails->count; i++) {
        uint32_t wanted = (i == rails->in.rail ? EPOLLIN : 0) |
                          (is_stalled && i == rails->out.rail ? EPOLLOUT : 0);

        ucs_watch_set(rails->events, rails->list[i].watch, wanted != 0 ? wanted : WAITING);
    }
}

void tcp_rails_stop(tcp_rails_t *rails)
{
    for (unsigned i = 1; i < rails->count; i++) {
        ucs_watch_set(rails->events, rails->list[i].watch, 0);
    }
    tcp_pace_stop(&rails->pace);
    ucs_list_remove(&rails->link);
}

void tcp_rails_shut(tcp_rails_t *rails, int how)
{
    for (unsigned i = 1; i < rails->count; i++) {
        rails->list[i].is_shut |= shutdown(rails->list[i].watch->fd, how) == 0;
    }
}

size_t tcp_rail_unacknowledged(const tcp_rail_t *rail)
{
    int queued = 0;

    if (rail->has_carried) {
        ioctl(rail->watch->fd, SIOCOUTQ, &queued);
    }
    return queued > 0 ? (size_t)queued - rail->is_shut : 0; /* the end of file counts as a byte */
}

size_t tcp_rails_unacknowledged(const tcp_rails_t *rails)
{
    size_t total = 0;

    for (unsigned i = 1; i < rails->count; i++) {
        total += tcp_rail_unacknowledged(&rails->list[i]);
    }
    return total;
}

static struct tcp_info info_of(const tcp_rail_t *rail)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);

    getsockopt(rail->watch->fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

bool tcp_rail_has_lost_bytes(const tcp_rail_t *rail)
{
    return info_of(rail).tcpi_state == TCP_CLOSE && tcp_rail_unacknowledged(rail) > 0;
}

/*
 * A peer's kernel that has given up on a cut rail resets it, as that of a dead peer would. But the
 * rail has then been silent, while its bytes were sent again or while rail 0 lived on.
 */
bool tcp_rails_have_timed_out(const tcp_rails_t *rails)
{
    for (unsigned i = 1; rails != NULL && i < rails->count; i++) {
        struct tcp_info info = info_of(&rails->list[i]);

        if (tcp_rail_has_lost_bytes(&rails->list[i]) && info.tcpi_last_ack_recv >= SILENCE_MS &&
            (info.tcpi_retransmits > 0 || info_of(rails->list).tcpi_state == TCP_ESTABLISHED)) {
            return true;
        }
    }
    return false;
}
