/*
 * Messages through a segment: one cell each, with longer payloads in the byte ring. There is one
 * writer, so no locked instruction is needed. The receiver never writes a cell; it returns room a
 * quarter at a time, on a cache line of its own.
 */
#include <uct/sm/sm.h>

/* Few enough that one busy peer starves no other. */
enum { RECEIVE_BATCH = 32 };

/*
 * In a burst each side fetches cells ahead, or it would wait for their cache lines one by one. In
 * a ping-pong neither does: that would take away the line that the other is about to poll.
 */
enum { BURST = 2, WRITE_AHEAD = 12, READ_AHEAD = 4 };

/* Then a send waits for a progress call, or the sender might never read that it must slow down. */
enum { LONGEST_MONOLOGUE = 4096 };

static UCS_NOINLINE ucs_status_t wake_if_asleep(sm_conn_t *conn, _Atomic uint32_t *sleeps)
{
    /* Pairs with the fence in sm_arm: either the peer sees our news, or we see its flag. */
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(sleeps, memory_order_relaxed) && atomic_exchange(sleeps, 0)) {
        sm_conn_wake_peer(conn);
    }
    return UCS_OK;
}

UCS_INLINE bool fits(const sm_conn_t *conn, uint32_t ring_end)
{
    return conn->sent.cells - conn->consumed.cells < SM_CELLS &&
           ring_end - conn->consumed.bytes <= SM_RING_BYTES;
}

bool sm_ring_has_new_room(sm_conn_t *conn)
{
    uint64_t known = conn->consumed.word;

    if (conn->tx == NULL) {
        return false;
    }
    /* Pairs with the release in sm_ring_return_room: the peer has read what we are about to
     * overwrite. */
    conn->consumed.word = atomic_load_explicit(&conn->tx->consumed, memory_order_acquire);
    return conn->consumed.word != known;
}

static UCS_NOINLINE bool find_room(sm_conn_t *conn, uint32_t ring_end)
{
    if (conn->tx == NULL) {
        return sm_conn_create_tx(conn);
    }
    if (conn->sent.cells - conn->sent_before_receive > LONGEST_MONOLOGUE) {
        conn->sent_before_receive = conn->sent.cells;
        conn->blocked = true;
    }
    /* While blocked, only progress looks for room, or the on_writable that is owed would be lost.
     */
    if (!conn->blocked && sm_ring_has_new_room(conn) && fits(conn, ring_end)) {
        return true;
    }
    conn->blocked = true;
    sm_conn_schedule(conn);
    return false;
}

UCS_INLINE sm_cell_t *next_cell(sm_conn_t *conn)
{
    return &conn->tx->cells[conn->sent.cells % SM_CELLS];
}

UCS_INLINE ucs_status_t publish(sm_conn_t *conn, sm_cell_t *cell, uct_header_t header,
                                sm_cell_kind_t kind, size_t length)
{
    sm_cell_t *cells = conn->tx->cells;
    uint32_t number = ++conn->sent.cells;
    bool is_burst = number - conn->sent_before_receive > BURST;
    sm_control_t control = {.number = (uint16_t)number,
                            .id = (uint8_t)header.id,
                            .header_length = (uint8_t)header.length,
                            .length = (uint16_t)length,
                            .kind = kind};

    ucs_copy_short(cell->bytes, header.data, header.length);
    atomic_store_explicit(&cell->control, control.word, memory_order_release);
    if (is_burst) {
        ucs_prefetch_to_write(&cells[(number + WRITE_AHEAD) % SM_CELLS]);
    }
    return ucs_unlikely(conn->peer_may_sleep) ? wake_if_asleep(conn, &conn->tx->receiver_sleeps)
                                              : UCS_OK;
}

/* Where a payload starts and ends in the ring; sender and receiver count alike. */
UCS_INLINE uint32_t ring_start(uint32_t position, sm_cell_kind_t kind)
{
    return kind == SM_RING_RESTART ? (uint32_t)ucs_align_up(position, SM_RING_BYTES) : position;
}

UCS_INLINE uint32_t ring_end(uint32_t start, size_t length)
{
    return start + (uint32_t)ucs_align_up(length, UCS_CACHE_LINE);
}

UCS_INLINE void note_wear(sm_conn_t *conn)
{
    if (ucs_unlikely(!ucs_list_is_linked(&conn->worn_link))) {
        sm_conn_note_wear(conn);
    }
}

/* With a NULL `pack`, `source` is the payload itself. */
UCS_INLINE ucs_status_t send_message(sm_conn_t *conn, uct_header_t header, uct_pack_t pack,
                                     void *source, size_t length)
{
    sm_cell_kind_t kind = SM_INLINE;
    uint32_t start = conn->sent.bytes;
    uint32_t end = start;
    char *to;

    if (header.length + length > SM_CELL_BYTES) {
        kind = start % SM_RING_BYTES + length > SM_RING_BYTES ? SM_RING_RESTART : SM_RING;
        start = ring_start(start, kind);
        end = ring_end(start, length);
    }
    if (ucs_unlikely(conn->tx == NULL || !fits(conn, end)) && !find_room(conn, end)) {
        return UCS_ERR_NO_RESOURCE;
    }
    to = kind == SM_INLINE ? next_cell(conn)->bytes + header.length
                           : conn->tx->ring + start % SM_RING_BYTES;
    if (pack != NULL) {
        length = pack(source, to, length);
    } else {
        ucs_copy(to, source, length);
    }
    if (kind != SM_INLINE) {
        conn->sent.bytes = ring_end(start, length);
        note_wear(conn);
    }
    return publish(conn, next_cell(conn), header, kind, length);
}

static UCS_NOINLINE ucs_status_t send_bytes(sm_conn_t *conn, uct_header_t header,
                                            const void *payload, size_t length)
{
    return send_message(conn, header, NULL, (void *)payload, length);
}

/* A message that fits a free cell calls nothing, so it saves no registers. */
ucs_status_t sm_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length)
{
    sm_conn_t *conn = sm_conn_of(base);
    sm_cell_t *cell;

    if (header.length + length > SM_CELL_BYTES || conn->tx == NULL ||
        conn->sent.cells - conn->consumed.cells >= SM_CELLS) {
        return send_bytes(conn, header, payload, length);
    }
    cell = next_cell(conn);
    ucs_copy_short(cell->bytes + header.length, payload, length);
    return publish(conn, cell, header, SM_INLINE, length);
}

ucs_status_t sm_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                            size_t room)
{
    return send_message(sm_conn_of(base), header, pack, source, room);
}

/* Help is optional, so a full ring just goes without. */
void sm_ring_ask_for_help(sm_conn_t *conn, unsigned chunk)
{
    if (fits(conn, conn->sent.bytes) ||
        (!conn->blocked && sm_ring_has_new_room(conn) && fits(conn, conn->sent.bytes))) {
        publish(conn, next_cell(conn), (uct_header_t){.id = chunk}, SM_HELP, 0);
    }
}

void sm_ring_return_room(sm_conn_t *conn)
{
    conn->returned = conn->taken;
    atomic_store_explicit(&conn->rx->consumed, conn->taken.word, memory_order_release);
    if (conn->peer_may_sleep) {
        wake_if_asleep(conn, &conn->rx->sender_sleeps);
    }
}

/* False if the cell describes something that does not fit the segment. */
UCS_INLINE bool deliver(sm_conn_t *conn, sm_control_t control)
{
    const char *cell = conn->rx->cells[conn->taken.cells % SM_CELLS].bytes;
    uct_message_t message = {{cell, control.header_length, control.id},
                             cell + control.header_length,
                             control.length,
                             control.length};

    if (ucs_likely(control.kind == SM_INLINE)) {
        if (ucs_unlikely(control.header_length + control.length > SM_CELL_BYTES)) {
            return false;
        }
    } else if (control.kind == SM_HELP) {
        sm_copy_help(conn, control.id % SM_CHUNKS);
        return true;
    } else {
        uint32_t start = ring_start(conn->taken.bytes, control.kind);

        if (control.header_length > SM_CELL_BYTES ||
            start % SM_RING_BYTES + control.length > SM_RING_BYTES) {
            return false;
        }
        message.data = conn->rx->ring + start % SM_RING_BYTES;
        conn->taken.bytes = ring_end(start, control.length);
        note_wear(conn);
    }
    conn->base.iface->params.upcalls->on_message(&conn->base, &message);
    return true;
}

unsigned sm_ring_receive(sm_conn_t *conn)
{
    unsigned count = 0;
    sm_control_t control;

    conn->sent_before_receive = conn->sent.cells;
    while (count < RECEIVE_BATCH && sm_ring_peek(conn, &control)) {
        if (count > 0) {
            __builtin_prefetch(&conn->rx->cells[(conn->taken.cells + READ_AHEAD) % SM_CELLS]);
        }
        if (ucs_unlikely(!deliver(conn, control))) {
            ucs_list_remove(&conn->polled_link);
            sm_conn_fail(conn, UCS_ERR_IO_ERROR, "the peer wrote a malformed cell");
            break;
        }
        count++;
        conn->taken.cells++;
        if (ucs_unlikely(conn->taken.cells - conn->returned.cells >= SM_CELLS / 4 ||
                         conn->taken.bytes - conn->returned.bytes >= SM_RING_BYTES / 4)) {
            sm_ring_return_room(conn);
        }
        /* That was a long copy: let what it completes be sent before the next. */
        if (ucs_unlikely(control.kind == SM_HELP)) {
            break;
        }
    }
    return count;
}
