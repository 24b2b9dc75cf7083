/*
 * Reliability over datagrams, as a state machine with no I/O and no clock of its own. It says what
 * to send again, what to acknowledge and what to deliver; the caller keeps the packets, each at
 * its number modulo UD_WINDOW.
 *
 * Every packet carries a cumulative acknowledgement, and an ACK adds which later packets are
 * held. A hole below one of those is sent again at once. After a silence the newest packet is,
 * so that its ACK shows every hole.
 */
#ifndef UCT_IB_UD_UD_WINDOW_H
#define UCT_IB_UD_UD_WINDOW_H

#include <ucs/sys/compiler.h>

/* The most packets in flight. With 64, one word in an ACK says which of them have arrived. */
enum { UD_WINDOW = 64 };

#define UD_FIRST_TIMEOUT 0.024
#define UD_LONGEST_TIMEOUT 1.536 /* repeats would fill the receive queue of a busy peer */

/* Every packet carries these. */
typedef struct {
    uint32_t number; /* unused in an ACK */
    uint32_t acknowledged;
} ud_numbers_t;

typedef struct {
    uint32_t next;
    uint32_t oldest;    /* the first packet that is not acknowledged */
    uint64_t to_resend; /* in this mask and the next two, bit i is packet `oldest` + i */
    uint64_t resent;    /* since the last timeout */
    uint64_t peer_holds;
    double deadline; /* 0 until a tick has seen packets in flight */
    double timeout;
    double silence; /* the timeouts that have passed since the peer was last heard */

    uint32_t expected;
    uint32_t reported;
    uint64_t held; /* bit i is packet `expected` + i */
    bool is_ack_urgent;
} ud_window_t;

typedef enum { UD_DELIVER, UD_HOLD, UD_DROP } ud_verdict_t;

/* Both ends give the same first number. */
void ud_window_init(ud_window_t *window, uint32_t first);

static inline uint32_t ud_window_in_flight(const ud_window_t *window)
{
    return window->next - window->oldest;
}

/* The numbers of a new packet, for which there must be room. */
static inline ud_numbers_t ud_window_send(ud_window_t *window)
{
    ucs_assert(ud_window_in_flight(window) < UD_WINDOW);
    window->reported = window->expected;
    return (ud_numbers_t){window->next++, window->expected};
}

/* The numbers of an ACK, which also carries `held`. */
ud_numbers_t ud_window_ack(ud_window_t *window);

/* Whether an ACK is due now or, with `is_late`, once no packet has come along to carry it. */
static inline bool ud_window_owes_ack(const ud_window_t *window, bool is_late)
{
    return window->is_ack_urgent ||
           window->expected - window->reported >= (is_late ? 1U : UD_WINDOW / 4);
}

/* Takes any packet's acknowledgement. The packets that `oldest` moves past may be freed. */
void ud_window_acknowledge(ud_window_t *window, uint32_t acknowledged, uint64_t peer_holds);

/* What to do with a packet that is not an ACK. */
ud_verdict_t ud_window_receive(ud_window_t *window, uint32_t number);

/* After a delivery: true, with its number, if a held packet is next. */
bool ud_window_release(ud_window_t *window, uint32_t *number);

/* True, with its number, if a packet must be sent again. */
bool ud_window_next_resend(ud_window_t *window, uint32_t *number);

/* Returns when it must be called again; INFINITY if not before the next packet is sent. */
double ud_window_tick(ud_window_t *window, double now);

#endif
