/* The reading side of a segment. */
#include <uct/sm/sm_tuning.h>

/* Few enough that one busy peer starves no other. */
enum { RECEIVE_BATCH = 32 };

void sm_ring_return_room(sm_conn_t *conn)
{
    conn->returned = conn->taken;
    atomic_store_explicit(&conn->rx->consumed, conn->taken.word, memory_order_release);
    if (conn->peer_may_sleep) {
        sm_wake_if_asleep(conn, &conn->rx->sender_sleeps);
    }
}

UCS_INLINE uct_message_t message_of(sm_control_t control, const sm_cell_t *cell,
                                    const char *payload)
{
    return (uct_message_t){
        {cell->bytes, control.header_length, control.id}, payload, control.length, control.length};
}

UCS_INLINE void hand_over(sm_conn_t *conn, sm_control_t control, const sm_cell_t *cell,
                          const char *payload)
{
    uct_message_t message = message_of(control, cell, payload);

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
    if (control.kind == SM_ASK) {
        sm_relay_note_ask(conn, cell->bytes);
        return true;
    }
    if (control.kind == SM_INLINE || control.header_length > SM_CELL_BYTES ||
        start % SM_RING_BYTES + control.length > SM_RING_BYTES) {
        ucs_list_remove(&conn->polled_link);
        sm_conn_fail(conn, UCS_ERR_IO_ERROR, "the peer wrote a malformed cell");
        return false;
    }
    conn->taken.bytes = sm_ring_end(start, control.length);
    sm_ring_note_use(conn);
    if (ucs_unlikely(control.kind & SM_RELAYED)) {
        sm_copy_take_piece(conn, cell->bytes, conn->rx_ring + start % SM_RING_BYTES,
                           control.length);
    } else {
        hand_over(conn, control, cell, conn->rx_ring + start % SM_RING_BYTES);
    }
    if (conn->taken.bytes - conn->returned.bytes >= SM_LAP_BYTES / 4) {
        sm_ring_return_room(conn);
    }
    return true;
}

/* Takes an inline message and all that follow it alike. Returns the first cell after those. */
static UCS_NOINLINE const sm_cell_t *take_run(sm_conn_t *conn, sm_control_t control,
                                              const sm_cell_t *cell, const sm_cell_t *end)
{
    const uct_upcalls_t *upcalls = conn->base.iface->params.upcalls;
    uct_message_t first = message_of(control, cell, cell->bytes + control.header_length);
    const sm_cell_t *last = cell;
    sm_control_t next = control;
    unsigned count;

    /* The number is the word's lowest field. Where it wraps, the run only ends early. */
    while (++last != end &&
           atomic_load_explicit(&last->control, memory_order_acquire) == ++next.word &&
           next.number != 0) {
    }
    count = (unsigned)(last - cell);
    conn->taken.cells += count;
    if (count > 1 && upcalls->on_run != NULL) {
        cell += upcalls->on_run(&conn->base, &first, count, sizeof(*cell));
    }
    for (; cell != last; cell++) {
        hand_over(conn, control, cell, cell->bytes + control.header_length);
    }
    return last;
}

unsigned sm_ring_receive(sm_conn_t *conn, sm_control_t control)
{
    const sm_cell_t *cell = &conn->rx->cells[conn->taken.cells % SM_CELLS];
    uint32_t first = conn->taken.cells;
    /* A batch does not wrap around the end of the cells. */
    const sm_cell_t *end = cell + ucs_min(RECEIVE_BATCH, SM_CELLS - first % SM_CELLS);
    bool claims_late = false;

    if (sm_is_in_dialogue(conn)) {
        if (sm_conn_iface(conn)->last_heard == conn) {
            claims_late = !sm_prepare_to_answer(conn, control);
        }
        end = sm_expects_lone_message(conn) ? cell + 1 : end;
    }
    conn->sent_before_receive = conn->sent.cells;
    sm_conn_iface(conn)->last_heard = conn;
    for (const sm_cell_t *start = cell;;) {
        /* To look beyond the first message would delay it by the next cell's journey. */
        if (cell != start && is_inline(control)) {
            cell = take_run(conn, control, cell, end);
        } else {
            conn->taken.cells++;
            if (ucs_likely(is_inline(control))) {
                hand_over(conn, control, cell, cell->bytes + control.header_length);
            } else if (!take_long(conn, control, cell)) {
                break;
            }
            cell++;
        }
        if (cell == end || !sm_cell_peek(cell, conn->taken.cells, &control)) {
            break;
        }
    }
    if (claims_late) {
        sm_claim_next_cell(conn);
    }
    conn->came_alone = conn->taken.cells - first == 1;
    atomic_store_explicit(&conn->rx->taken, conn->taken.cells, memory_order_relaxed);
    if (ucs_unlikely(conn->taken.cells - conn->returned.cells >= SM_CELLS / 4)) {
        sm_ring_return_room(conn);
    }
    return conn->taken.cells - first;
}
