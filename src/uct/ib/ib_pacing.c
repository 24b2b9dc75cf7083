/*
 * Keeping a burst of handshakes from overrunning a worker's spare receives.
 *
 * The connections to one peer form a few lines, and only the first of each line calls. It passes
 * its turn on when it is open, so they go at the peer's pace, and a silent peer holds up no
 * other. Many workers that call one can still overrun it. It then says that it is swamped.
 */
#include <uct/ib/ib_handshake.h>

#include <ucs/sys/sys.h>

#define COUNTING_SECONDS 1.0

enum {
    LINES = 8, /* each has a PING or HELLO and a READY under way, and the peer may call us too */
    SWAMPING_CALLS = IB_SPARE_RECEIVES / 2
};

/* The key of a line stands for the whole of an address's secret. */
bool ib_turn_take(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;
    ucs_hash_entry_t *first;

    memcpy(&handshake->turn.key, &handshake->keys.address_key, sizeof(handshake->turn.key));
    handshake->turn.key += conn->hub->calls_made++ % LINES;
    handshake->conn = conn;
    first = ucs_hash_find(&conn->hub->turns, handshake->turn.key);
    handshake->has_turn = first == NULL;
    conn->base.is_queued = first != NULL;
    if (first == NULL) {
        ucs_list_init(&handshake->line);
        ucs_hash_insert(&conn->hub->turns, &handshake->turn);
    } else {
        ucs_list_append(&ucs_container_of(first, ib_handshake_t, turn)->line, &handshake->line);
    }
    return handshake->has_turn;
}

ib_conn_t *ib_turn_leave(ib_conn_t *conn)
{
    ib_handshake_t *handshake = conn->handshake;
    ib_handshake_t *next;
    bool had_turn;

    if (handshake == NULL || !(handshake->has_turn || conn->base.is_queued)) {
        return NULL;
    }
    had_turn = handshake->has_turn;
    next = ucs_container_of(handshake->line.next, ib_handshake_t, line);
    handshake->has_turn = conn->base.is_queued = false;
    ucs_list_remove(&handshake->line);
    if (had_turn) {
        ucs_hash_remove(&conn->hub->turns, &handshake->turn);
    }
    if (!had_turn || next == handshake) {
        return NULL;
    }
    next->has_turn = true;
    next->conn->base.is_queued = false;
    ucs_hash_insert(&conn->hub->turns, &next->turn);
    return next->conn;
}

/* A device does not tell of the datagrams that it drops. But many must have come before those. */
void ib_note_call(ib_hub_t *hub)
{
    double now = ucs_now();

    if (now > hub->counting_since + COUNTING_SECONDS) {
        hub->counting_since = now;
        hub->calls_heard = 0;
    }
    if (++hub->calls_heard == SWAMPING_CALLS) {
        hub->polled_iface->swamped_until =
            ucs_later(hub->polled_iface->swamped_until, now + 2 * COUNTING_SECONDS);
    }
}
