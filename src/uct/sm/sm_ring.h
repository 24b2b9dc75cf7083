/*
 * Messages through a segment: one cell each, with longer payloads in the byte ring. There is one
 * writer, so no locked instruction is needed. The receiver never writes a cell; it returns room a
 * quarter of a lap at a time, on a cache line of its own.
 *
 * Most of a message's time goes to cache lines that move between cores, so each side fetches them
 * before it needs them. In a burst it fetches cells ahead. In a dialogue that would take away the
 * line that the other side is about to poll.
 */
#ifndef UCT_SM_SM_RING_H
#define UCT_SM_SM_RING_H

#include <uct/sm/sm.h>

/* So many sends in a row may still be one turn of a dialogue, or may be how a burst begins. */
enum { SM_BURST = 2 };

/* Gives UCS_OK, so that a send can end with it. */
ucs_status_t sm_wake_if_asleep(sm_conn_t *conn, _Atomic uint32_t *sleeps);

UCS_INLINE sm_cell_t *sm_next_cell(sm_conn_t *conn)
{
    return &conn->tx->cells[conn->sent.cells % SM_CELLS];
}

UCS_INLINE bool sm_shared_lines_are_slow(const sm_conn_t *conn)
{
    return sm_iface_of(conn->base.iface)->shared_lines_are_slow;
}

/* For such a CPU, whose prefetch leaves a shared line shared. Nobody reads a free cell's bytes. */
UCS_INLINE void sm_claim_cells_by_stores(sm_conn_t *conn, uint32_t count)
{
    uint32_t end = conn->sent.cells + count;

    for (uint32_t at = conn->sent.cells; at != end && at - conn->consumed.cells < SM_CELLS; at++) {
        *(volatile char *)conn->tx->cells[at % SM_CELLS].bytes = 0;
    }
}

/* Whether what was sent since the peer was last heard from looks like a turn of a dialogue. */
UCS_INLINE bool sm_has_just_asked(const sm_conn_t *conn)
{
    uint32_t sent_since = conn->sent.cells - conn->sent_before_receive;

    return sent_since > 0 && sent_since <= SM_BURST;
}

/* Where a payload starts and ends in the ring; sender and receiver count alike. */
UCS_INLINE uint32_t sm_ring_start(uint32_t position, sm_cell_kind_t kind)
{
    return kind == SM_RING_RESTART ? (uint32_t)ucs_align_up(position, SM_RING_BYTES) : position;
}

/* The reader's CPU fetches beyond a payload, and the writer would have to take those lines back. */
UCS_INLINE uint32_t sm_ring_end(uint32_t start, size_t length)
{
    return start + (uint32_t)ucs_align_up(length, UCS_CACHE_LINE) +
           (length < SM_SHORTEST_PIECE ? SM_GAP_BYTES : 0);
}

UCS_INLINE void sm_ring_wear(sm_conn_t *conn)
{
    if (ucs_unlikely(!ucs_list_is_linked(&conn->idle.worn_link))) {
        sm_conn_note_wear(conn);
    }
}

/* For the next payload, which is taken to be as long as the last. */
UCS_INLINE void sm_ring_claim(const sm_conn_t *conn, size_t most)
{
    size_t room = SM_RING_BYTES - (conn->sent.bytes - conn->consumed.bytes);
    size_t length = ucs_min(ucs_min(conn->last_length, most), room);

    for (size_t at = 0; at < length; at += UCS_CACHE_LINE) {
        ucs_prefetch_to_write(conn->tx->ring + (conn->sent.bytes + at) % SM_RING_BYTES);
    }
}

#endif
