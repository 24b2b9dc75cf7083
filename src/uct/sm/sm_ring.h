/*
 * Messages through a segment: one 64-byte cell each, with longer payloads in the byte ring. There
 * is one writer, so no locked instruction is needed. The receiver never writes a cell; it returns
 * room a quarter of a lap at a time, on a cache line of its own.
 */
#ifndef UCT_SM_SM_RING_H
#define UCT_SM_SM_RING_H

#include <uct/sm/sm.h>

/* Wakes the peer if it has set this flag. Returns UCS_OK, so that a send can end with it. */
ucs_status_t sm_wake_if_asleep(sm_conn_t *conn, _Atomic uint32_t *sleeps);

UCS_INLINE ucs_status_t sm_wake_receiver(sm_conn_t *conn)
{
    return ucs_unlikely(conn->peer_may_sleep) ? sm_wake_if_asleep(conn, &conn->tx->receiver_sleeps)
                                              : UCS_OK;
}

/* Whether the peer has consumed more since the last look. */
static inline bool sm_ring_has_new_room(sm_conn_t *conn)
{
    uint64_t known = conn->consumed.word;

    /* Pairs with the release in sm_ring_return_room: the peer has read what we will overwrite. */
    conn->consumed.word = atomic_load_explicit(&conn->tx->consumed, memory_order_acquire);
    return conn->consumed.word != known;
}

UCS_INLINE sm_cell_t *sm_next_cell(sm_conn_t *conn)
{
    return &conn->tx->cells[conn->sent.cells % SM_CELLS];
}

/* Where a payload starts and ends in the ring; sender and receiver count alike. */
UCS_INLINE uint32_t sm_ring_start(uint32_t position, sm_cell_kind_t kind)
{
    return (kind & ~SM_RELAYED) == SM_RING_RESTART ? (uint32_t)ucs_align_up(position, SM_RING_BYTES)
                                                   : position;
}

/* The reader's CPU prefetches past a payload. A gap spares the writer taking those lines back. */
UCS_INLINE uint32_t sm_ring_end(uint32_t start, size_t length)
{
    return start + (uint32_t)ucs_align_up(length, UCS_CACHE_LINE) +
           (length < SM_SHORTEST_PIECE ? SM_GAP_BYTES : 0);
}

UCS_INLINE void sm_ring_note_use(sm_conn_t *conn)
{
    if (ucs_unlikely(!ucs_list_is_linked(&conn->idle.in_use_link))) {
        sm_conn_mark_in_use(conn);
    }
}

#endif
