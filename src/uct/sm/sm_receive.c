/* The reading side of a segment. */
#include <uct/sm/sm_tuning.h>

/* Few enough that one busy peer starves no other. */
enum { RECEIVE_BATCH = 32 };

enum { READ_AHEAD = 4 /* cells */ };

void sm_ring_return_room(sm_conn_t *conn)
{
    conn->returned = conn->taken;
    atomic_store_explicit(&conn->rx->consumed, conn->taken.word, memory_order_release);
    if (conn->peer_may_sleep) {
        sm_wake_if_asleep(conn, &conn->rx->sender_sleeps);
    }
}

UCS_INLINE void hand_over(sm_conn_t *conn, sm_control_t control, const sm_cell_t *cell,
                          const char *payload)
{
    uct_message_t message = {
        {cell->bytes, control.header_length, control.id}, payload, control.length, control.length};

    conn->base.iface->params.upcalls->on_message(&conn->base, &message);
}

UCS_INLINE bool is_inline(sm_control_t control)
{
    return control.kind == SM_INLINE && control.header_length + control.length <= SM_CELL_BYTES;
}

/* Takes a cell that is not an inline message. False if the batch should end with it. */
static UCS_NOINLINE bool take_long(sm_conn_t *conn, sm_control_t control, const sm_cell_t *cell)
{
    uint32_t start = sm_ring_start(conn->taken.bytes, control.kind);

    if (control.kind == SM_HELP) {
        sm_copy_help(conn, control.id % SM_CHUNKS);
        return false; /* that was a long copy: let what it completes be sent before the next */
    }
    if (control.kind == SM_INLINE || control.header_length > SM_CELL_BYTES ||
        start % SM_RING_BYTES + control.length > SM_RING_BYTES) {
        ucs_list_remove(&conn->polled_link);
        sm_conn_fail(conn, UCS_ERR_IO_ERROR, "the peer wrote a malformed cell");
        return false;
    }
    conn->taken.bytes = sm_ring_end(start, control.length);
    sm_ring_note_use(conn);
    hand_over(conn, control, cell, conn->rx->ring + start % SM_RING_BYTES);
    if (conn->taken.bytes - conn->returned.bytes >= SM_LAP_BYTES / 4) {
        sm_ring_return_room(conn);
    }
    return true;
}

unsigned sm_ring_receive(sm_conn_t *conn, sm_control_t control)
{
    const sm_cell_t *cell = &conn->rx->cells[conn->taken.cells % SM_CELLS];
    uint32_t first = conn->taken.cells;
    /* A batch does not wrap around the end of the cells. */
    const sm_cell_t *end = cell + ucs_min(RECEIVE_BATCH, SM_CELLS - first % SM_CELLS);

    if (sm_is_in_dialogue(conn)) {
        sm_prepare_to_answer(conn, control);
    }
    conn->sent_before_receive = conn->sent.cells;
    for (;;) {
        conn->taken.cells++;
        if (ucs_likely(is_inline(control))) {
            hand_over(conn, control, cell, cell->bytes + control.header_length);
        } else if (!take_long(conn, control, cell)) {
            break;
        }
        if (++cell == end || !sm_cell_peek(cell, conn->taken.cells, &control)) {
            break;
        }
        __builtin_prefetch(cell + READ_AHEAD);
    }
    atomic_store_explicit(&conn->rx->taken, conn->taken.cells, memory_order_relaxed);
    if (ucs_unlikely(conn->taken.cells - conn->returned.cells >= SM_CELLS / 4)) {
        sm_ring_return_room(conn);
    }
    return conn->taken.cells - first;
}
