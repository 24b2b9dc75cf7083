/* The writing side of a segment. */
#include <uct/sm/sm_tuning.h>

/* After this many, a send waits for progress, or the sender might never hear it must slow down. */
enum { MOST_SENDS_IN_A_ROW = 4096 };

UCS_NOINLINE ucs_status_t sm_wake_if_asleep(sm_conn_t *conn, _Atomic uint32_t *sleeps)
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

void sm_retry(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);

    if (conn->blocked && sm_ring_has_new_room(conn)) {
        conn->blocked = false;
        conn->owes_writable = true;
    }
}

static UCS_NOINLINE bool find_room(sm_conn_t *conn, uint32_t ring_end)
{
    if (conn->sent.cells - conn->sent_before_receive > MOST_SENDS_IN_A_ROW) {
        conn->sent_before_receive = conn->sent.cells;
        conn->blocked = true;
    }
    /* While blocked, only sm_retry looks for room, or the on_writable that is owed is lost. */
    if (!conn->blocked && sm_time_look_for_room(conn) && fits(conn, ring_end)) {
        return true;
    }
    conn->blocked = true;
    sm_conn_schedule(conn);
    return false;
}

UCS_INLINE ucs_status_t publish(sm_conn_t *conn, sm_cell_t *cell, uct_header_t header,
                                sm_cell_kind_t kind, size_t length)
{
    sm_control_t control = {.number = (uint16_t)++conn->sent.cells,
                            .id = (uint8_t)header.id,
                            .header_length = (uint8_t)header.length,
                            .length = (uint16_t)length,
                            .kind = kind};

    ucs_assert(header.length <= UCT_MAX_HEADER && length <= SM_MAX_PAYLOAD);
    ucs_copy_short(cell->bytes, header.data, header.length);
    atomic_store_explicit(&cell->control, control.word, memory_order_release);
    sm_claim_for_burst(conn);
    return sm_wake_receiver(conn);
}

/* With a NULL `pack`, `source` is the payload itself. A relay's `piece` is also the header. */
UCS_INLINE ucs_status_t send_message(sm_conn_t *conn, uct_header_t header, uct_pack_t pack,
                                     void *source, size_t length, sm_piece_t *piece)
{
    sm_cell_kind_t kind = SM_INLINE;
    uint32_t start = conn->sent.bytes;
    uint32_t end = start;
    bool skips_cache = sm_should_bypass_cache(conn, length) && pack == NULL;
    double began;
    char *to;

    if (header.length + length > SM_CELL_BYTES || piece != NULL) {
        bool ends_lap = sm_ring_end(start % SM_LAP_BYTES, length) >= SM_LAP_BYTES;

        kind = ends_lap && !sm_should_lengthen_lap(conn, length) ? SM_RING_RESTART : SM_RING;
        start = sm_ring_start(start, kind);
        end = sm_ring_end(start, length);
    }
    if (ucs_unlikely(!fits(conn, end)) && !find_room(conn, end)) {
        return UCS_ERR_NO_RESOURCE;
    }
    ucs_assert(kind == SM_INLINE || start % SM_RING_BYTES + length <= SM_RING_BYTES);
    to = kind == SM_INLINE ? sm_next_cell(conn)->bytes + header.length
                           : conn->tx_ring + start % SM_RING_BYTES;
    if (piece != NULL && start % SM_RING_BYTES + length > conn->idle.warm_bytes) {
        conn->idle.warm_bytes = (uint32_t)(start % SM_RING_BYTES + length);
        piece->nanoseconds = 0; /* page faults say nothing of later laps */
    }
    began = piece != NULL && piece->nanoseconds != 0 ? ucs_now() : 0;
    if (pack != NULL) {
        length = pack(source, to, length);
    } else if (skips_cache) {
        ucs_copy_past_cache(to, source, length);
    } else {
        ucs_copy(to, source, length);
    }
    if (piece != NULL && began != 0) {
        piece->nanoseconds += (uint32_t)ucs_earlier((ucs_now() - began) * 1e9, INT32_MAX);
    }
    publish(conn, sm_next_cell(conn), header, piece != NULL ? kind | SM_RELAYED : kind, length);
    if (kind != SM_INLINE) {
        conn->last_length = skips_cache ? 0 : (uint16_t)length;
        /* Beyond `end` if a short pack gained a gap, which is harmless: gaps are not written. */
        conn->sent.bytes = sm_ring_end(start, length);
        sm_claim_ring(conn, sm_is_in_dialogue(conn) ? SM_CLAIM_AFTER_TURN : SM_CLAIM_AFTER_SEND);
        sm_ring_note_use(conn);
    }
    return UCS_OK;
}

static UCS_NOINLINE ucs_status_t send_bytes(sm_conn_t *conn, uct_header_t header,
                                            const void *payload, size_t length)
{
    return send_message(conn, header, NULL, (void *)payload, length, NULL);
}

/* A message that fits a free cell calls nothing, so it saves no registers. */
ucs_status_t sm_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length)
{
    sm_conn_t *conn = sm_conn_of(base);
    sm_cell_t *cell;

    if (header.length + length > SM_CELL_BYTES ||
        conn->sent.cells - conn->consumed.cells >= SM_CELLS) {
        return send_bytes(conn, header, payload, length);
    }
    cell = sm_next_cell(conn);
    ucs_copy_short(cell->bytes + header.length, payload, length);
    conn->last_length = 0;
    return publish(conn, cell, header, SM_INLINE, length);
}

ucs_status_t sm_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                            size_t room)
{
    return send_message(sm_conn_of(base), header, pack, source, room, NULL);
}

/* For pieces of the usual lengths. Half of the cells are left for later announcements. */
static bool fits_in_pieces(const sm_conn_t *conn, size_t length)
{
    uint32_t end = conn->sent.bytes + (uint32_t)length + SM_SHORTEST_PIECE; /* with any gaps */
    uint32_t in_lap = conn->sent.bytes % SM_LAP_BYTES + (end - conn->sent.bytes);

    if (in_lap >= SM_LAP_BYTES && !sm_should_lengthen_lap(conn, SM_SHORTEST_PIECE)) {
        end = sm_ring_start(conn->sent.bytes, SM_RING_RESTART) + SM_MAX_PAYLOAD + in_lap -
              SM_LAP_BYTES;
    }
    return conn->sent.cells - conn->consumed.cells + length / SM_SHORTEST_PIECE < SM_CELLS / 2 &&
           fits(conn, end);
}

/* What waited for room would need our progress, where the peer could have read it by itself. */
bool sm_prefers_sending(uct_conn_t *base, size_t length)
{
    sm_conn_t *conn = sm_conn_of(base);

    if ((!conn->is_near && conn->sends_ahead == 0) || conn->blocked || length >= SM_LAP_BYTES) {
        return false;
    }
    conn->sends_ahead -= conn->sends_ahead > 0;
    return fits_in_pieces(conn, length) ||
           (sm_time_look_for_room(conn) && fits_in_pieces(conn, length));
}

bool sm_ring_send_piece(sm_conn_t *conn, sm_piece_t piece, const void *data, size_t length,
                        bool is_timed)
{
    piece.nanoseconds = is_timed;
    return send_message(conn, (uct_header_t){&piece, sizeof(piece), 0}, NULL, (void *)data, length,
                        &piece) == UCS_OK;
}

static bool is_half_free(const sm_conn_t *conn)
{
    return conn->sent.cells - conn->consumed.cells < SM_CELLS / 2;
}

/* Asking is optional, so it leaves room for the messages that will confirm the copies. */
bool sm_ring_ask(sm_conn_t *conn, uct_header_t header, sm_cell_kind_t kind)
{
    if (!is_half_free(conn) &&
        (conn->blocked || !sm_time_look_for_room(conn) || !is_half_free(conn))) {
        return false;
    }
    publish(conn, sm_next_cell(conn), header, kind, 0);
    return true;
}
