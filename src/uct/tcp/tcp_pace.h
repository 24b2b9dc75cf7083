/* How fast each rail of a connection delivers, and so which should take the next stripe. */
#ifndef UCT_TCP_TCP_PACE_H
#define UCT_TCP_TCP_PACE_H

#include <uct/tcp/tcp_wire.h>

typedef struct {
    int fd;
    bool is_closed;
    size_t queued;           /* written, and not acknowledged */
    uint64_t acknowledged;   /* this and the next two are the kernel's totals at the last look */
    uint64_t busy;           /* microseconds with bytes to deliver */
    uint64_t held;           /* those of them with the peer's window full */
    uint64_t measured_until; /* the value of `acknowledged` at which the last stripe has arrived */
    double bytes;            /* it has lately delivered so many, in so many seconds */
    double seconds;
    double used_at; /* by the clock of tcp_pace_t; negative if never */
    size_t spacing; /* of its trials */
} tcp_gauge_t;

typedef struct {
    ucs_events_t *events;
    ucs_timer_t timer;
    double period;
    double clock; /* the expected seconds of all stripes so far */
    unsigned count;
    tcp_gauge_t gauges[TCP_MAX_RAILS];
} tcp_pace_t;

/* Whether the socket has sent for a while, and has bytes that wait for the network. */
bool tcp_pace_is_network_bound(int fd);

void tcp_pace_init(tcp_pace_t *pace, ucs_events_t *events);
void tcp_pace_add(tcp_pace_t *pace, int fd);
void tcp_pace_stop(tcp_pace_t *pace);

/* Learns from the long payload that has just been written to rail 0 in one piece. */
void tcp_pace_measure_first(tcp_pace_t *pace);

/*
 * The next stripe of `left` bytes, on one of the first `usable` rails. `current` is the stripe
 * before it, of which nothing has been written yet.
 */
tcp_hop_t tcp_pace_choose(tcp_pace_t *pace, unsigned usable, tcp_hop_t current, size_t left);

#endif
