/*
 * A stripe goes to the rail that would deliver it first, so a slow rail gets only what it can
 * deliver in the time that the others need anyway. A rail's rate comes from the kernel's counts of
 * acknowledged bytes and of busy time, which do not depend on when this process runs.
 */
#include <uct/tcp/tcp_pace.h>

#include <linux/sockios.h>
#include <linux/tcp.h> /* the C library's tcp_info lacks the counts */
#include <math.h>
#include <sys/ioctl.h>

/* A stripe takes about this long, within bounds that keep its system calls cheap. */
#define STRIPE_SECONDS 0.002
#define SHORTEST_STRIPE (32 * UCS_KIB)
#define LONGEST_STRIPE (512 * UCS_KIB)

/*
 * A rate reflects at least this much busy time and so many bytes. A rail that is given little looks
 * slow by its round trip, so a longer memory would delay its share.
 */
#define MEMORY_SECONDS 0.05
#define MEMORY_BYTES (8.0 * SHORTEST_STRIPE)
/* The kernel counts busy time in ticks, so a few bytes may seem to take none. This is added. */
#define DOUBT_SECONDS 0.001
/* While stripes are under way, this often. A later look would count short messages' time too. */
#define LOOK_SECONDS 0.002

enum {
    BOUND_MICROSECONDS = 20000, /* less sending than this does not pay for a rail */
    /*
     * An unused rail is tried again after so many times the length of a trial. That is soon at
     * first, since one delayed acknowledgement makes a new rail look slow. In the end it costs 1%.
     */
    FIRST_SPACING = 4,
    LAST_SPACING = 128,
    STATE_CLOSED = 7 /* TCP_CLOSE, whose header clashes with the kernel's */
};

/* A count that the kernel lacks stays 0. */
static struct tcp_info info_of(int fd)
{
    struct tcp_info info = {.tcpi_state = STATE_CLOSED};
    socklen_t size = sizeof(info);

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

/* A peer that reads slowly acknowledges at once, so bytes then wait with none in flight. */
bool tcp_pace_is_network_bound(int fd)
{
    struct tcp_info info = info_of(fd);

    return info.tcpi_notsent_bytes > 0 && info.tcpi_unacked > 0 &&
           info.tcpi_busy_time >= BOUND_MICROSECONDS;
}

/*
 * While a rail waits for the reader to come to it, the peer's window shuts, and that time says
 * nothing of the link. But a window may also be full of bytes that the link is still carrying.
 */
static double seconds_since_look(const tcp_gauge_t *gauge, const struct tcp_info *info)
{
    uint64_t busy = info->tcpi_busy_time - gauge->busy;
    uint64_t held = info->tcpi_unacked > 0 ? 0 : info->tcpi_rwnd_limited - gauge->held;

    return (double)(busy - ucs_min(held, busy)) * 1e-6;
}

static void forget(tcp_gauge_t *gauge, double kept)
{
    gauge->bytes *= kept;
    gauge->seconds *= kept;
}

static void look(tcp_gauge_t *gauge)
{
    struct tcp_info info = info_of(gauge->fd);
    int queued = 0;

    if (gauge->acknowledged < gauge->measured_until && info.tcpi_state != STATE_CLOSED) {
        gauge->bytes += (double)(info.tcpi_bytes_acked - gauge->acknowledged);
        gauge->seconds += seconds_since_look(gauge, &info);
        if (gauge->seconds > MEMORY_SECONDS && gauge->bytes > MEMORY_BYTES) {
            double by_time = MEMORY_SECONDS / gauge->seconds;
            double by_bytes = MEMORY_BYTES / gauge->bytes;

            forget(gauge, by_time > by_bytes ? by_time : by_bytes);
        }
    }
    ioctl(gauge->fd, SIOCOUTQ, &queued);
    gauge->queued = (size_t)queued;
    gauge->is_closed = info.tcpi_state == STATE_CLOSED;
    gauge->acknowledged = info.tcpi_bytes_acked;
    gauge->busy = info.tcpi_busy_time;
    gauge->held = info.tcpi_rwnd_limited;
}

/* The looks grow rarer while nothing moves, so that a sleeping sender is left alone. */
static void on_timer(ucs_timer_t *timer)
{
    tcp_pace_t *pace = ucs_container_of(timer, tcp_pace_t, timer);
    bool is_under_way = false;
    bool has_moved = false;

    for (tcp_gauge_t *gauge = pace->gauges; gauge < pace->gauges + pace->count; gauge++) {
        uint64_t before = gauge->acknowledged;

        if (before < gauge->measured_until) {
            look(gauge);
            has_moved |= gauge->acknowledged != before;
            is_under_way |= gauge->queued > 0 && !gauge->is_closed &&
                            gauge->acknowledged < gauge->measured_until;
        }
    }
    pace->period = has_moved ? LOOK_SECONDS : 2 * pace->period;
    if (is_under_way) {
        ucs_timer_start(pace->events, timer, pace->period);
    }
}

static void measure(tcp_pace_t *pace, tcp_gauge_t *gauge, size_t unwritten)
{
    gauge->measured_until = gauge->acknowledged + gauge->queued + unwritten;
    gauge->used_at = pace->clock;
    if (pace->period > LOOK_SECONDS) {
        ucs_timer_stop(&pace->timer);
    }
    pace->period = LOOK_SECONDS;
    ucs_timer_start_once(pace->events, &pace->timer, pace->period);
}

void tcp_pace_init(tcp_pace_t *pace, ucs_events_t *events)
{
    *pace = (tcp_pace_t){.events = events};
    ucs_timer_init(&pace->timer, on_timer);
}

void tcp_pace_add(tcp_pace_t *pace, int fd)
{
    pace->gauges[pace->count++] =
        (tcp_gauge_t){fd, .used_at = -INFINITY, .spacing = FIRST_SPACING / 2};
}

void tcp_pace_stop(tcp_pace_t *pace)
{
    ucs_timer_stop(&pace->timer);
}

void tcp_pace_measure_first(tcp_pace_t *pace)
{
    look(pace->gauges);
    measure(pace, pace->gauges, 0);
}

/* It is never 0, so that every rail has a time for a stripe. */
static double rate_of(const tcp_gauge_t *gauge)
{
    return (gauge->bytes + UCS_KIB) / (gauge->seconds + DOUBT_SECONDS);
}

static size_t stripe_for(const tcp_gauge_t *gauge, size_t left)
{
    size_t length = (size_t)(rate_of(gauge) * STRIPE_SECONDS) / SHORTEST_STRIPE * SHORTEST_STRIPE;

    return ucs_min(left, ucs_min(ucs_max(length, SHORTEST_STRIPE), LONGEST_STRIPE));
}

static double time_to_deliver(const tcp_gauge_t *gauge, size_t left)
{
    return (double)(gauge->queued + stripe_for(gauge, left)) / rate_of(gauge);
}

static tcp_gauge_t *due_for_trial(tcp_pace_t *pace, unsigned usable)
{
    for (tcp_gauge_t *gauge = pace->gauges; gauge < pace->gauges + usable; gauge++) {
        if (!gauge->is_closed && gauge->queued < SHORTEST_STRIPE &&
            (pace->clock - gauge->used_at) * rate_of(gauge) >
                (double)(gauge->spacing * SHORTEST_STRIPE)) {
            return gauge;
        }
    }
    return NULL;
}

/*
 * A link may pass a first burst far faster than it can go on. So a rail is trusted with no more
 * than it has delivered so far, unless it has delivered the most.
 */
static tcp_gauge_t *first_to_deliver(tcp_pace_t *pace, unsigned usable, size_t left)
{
    tcp_gauge_t *best = pace->gauges;

    for (tcp_gauge_t *gauge = pace->gauges; gauge < pace->gauges + usable; gauge++) {
        best = !gauge->is_closed && gauge->acknowledged > best->acknowledged ? gauge : best;
    }
    for (tcp_gauge_t *gauge = pace->gauges; gauge < pace->gauges + usable; gauge++) {
        if (!gauge->is_closed && gauge->queued < gauge->acknowledged &&
            time_to_deliver(gauge, left) < time_to_deliver(best, left)) {
            best = gauge;
        }
    }
    return best;
}

tcp_hop_t tcp_pace_choose(tcp_pace_t *pace, unsigned usable, tcp_hop_t current, size_t left)
{
    tcp_gauge_t *gauge;
    size_t length;

    for (unsigned i = 0; i < usable; i++) {
        look(&pace->gauges[i]);
    }
    pace->gauges[current.rail].queued += current.length;
    gauge = due_for_trial(pace, usable);
    if (gauge != NULL) {
        forget(gauge, 0.5);
        gauge->spacing = ucs_min(2 * gauge->spacing, LAST_SPACING);
        length = ucs_min(left, SHORTEST_STRIPE);
    } else {
        gauge = first_to_deliver(pace, usable, left);
        length = stripe_for(gauge, left);
        pace->clock += (double)length / rate_of(gauge);
    }
    measure(pace, gauge, length);
    return (tcp_hop_t){(uint32_t)length, (uint32_t)(gauge - pace->gauges)};
}
