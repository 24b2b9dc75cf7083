/* The writing side of a segment. */
#include <uct/sm/sm_ring.h>

#include <ucs/sys/cpu.h>
#include <ucs/sys/sys.h>

enum { WRITE_AHEAD = 16, STORED_AHEAD = 8 }; /* cells */
enum { CLAIMED_AFTER_SEND = 4096 };          /* bytes */

/* A line takes about half of this through a shared cache, and twice this from another die. */
#define NEAR_READ_SECONDS 60e-9

/* More push each other out, and then the single copy beats them however near the peer is. */
enum { RINGS_IN_CACHE = 2 };

/* A shorter payload repays neither the fence after a copy past the cache, nor a lap's pages. */
enum { SHORTEST_BULKY = 1024 };

/* Then a send waits for a progress call, or the sender might never read that it must slow down. */
enum { LONGEST_MONOLOGUE = 4096 };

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

/* Whether the peer has consumed more since the last look. */
static bool has_new_room(sm_conn_t *conn)
{
    uint64_t known = conn->consumed.word;

    /* Pairs with the release in sm_ring_return_room: the peer has read what we are about to
     * overwrite. */
    conn->consumed.word = atomic_load_explicit(&conn->tx->consumed, memory_order_acquire);
    return conn->consumed.word != known;
}

void sm_retry(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);

    if (conn->blocked && has_new_room(conn)) {
        conn->blocked = false;
        conn->owes_writable = true;
    }
}

/* The worker's connections whose rings share its cache; more than a ring has laps count alike. */
static size_t rings_in_use(const sm_conn_t *conn)
{
    const ucs_list_t *worn = &sm_conn_iface(conn)->idle.worn;

    return ucs_max(1, ucs_list_count(worn, SM_RING_BYTES / SM_LAP_BYTES));
}

/*
 * The peer wrote that word last, so the time to read it tells how far its CPU is. The system's own
 * topology would not: a hypervisor moves CPUs behind its back.
 */
static bool has_new_room_timed(sm_conn_t *conn)
{
    double before_clock = ucs_now();
    double before_read = ucs_now();
    bool has_more = has_new_room(conn);

    if (has_more) {
        bool seems_far = ucs_now() - before_read > before_read - before_clock + NEAR_READ_SECONDS;

        /* One reading may have been interrupted. */
        if (seems_far == conn->seemed_far) {
            conn->base.is_near = !seems_far && rings_in_use(conn) <= RINGS_IN_CACHE;
            conn->prefers_memory = seems_far && sm_conn_iface(conn)->memory_beats_far_cache;
        }
        conn->seemed_far = seems_far;
    }
    return has_more;
}

static UCS_NOINLINE bool find_room(sm_conn_t *conn, uint32_t ring_end)
{
    if (conn->sent.cells - conn->sent_before_receive > LONGEST_MONOLOGUE) {
        conn->sent_before_receive = conn->sent.cells;
        conn->blocked = true;
    }
    /* While blocked, only sm_retry looks for room, or the on_writable that is owed is lost. */
    if (!conn->blocked && has_new_room_timed(conn) && fits(conn, ring_end)) {
        return true;
    }
    conn->blocked = true;
    sm_conn_schedule(conn);
    return false;
}

/*
 * On some CPUs a write is slow while the reader's L2 cache still has the line, so a lap should
 * outlast that cache. A worker's rings in use share the length, as they share the cache.
 */
static UCS_NOINLINE bool lengthens_lap(const sm_conn_t *conn, size_t length)
{
    size_t longer = ucs_align_up(conn->sent.bytes % SM_RING_BYTES, SM_LAP_BYTES) + SM_LAP_BYTES;
    sm_position_t consumed = {conn->sent.bytes < SM_RING_BYTES ? conn->tx->consumed : UINT64_MAX};

    /* The first lap could not restart before the reader has begun, so it takes the whole ring. */
    if (consumed.bytes == 0) {
        return longer <= SM_RING_BYTES;
    }
    return sm_shared_lines_are_slow(conn) && !conn->prefers_memory && length >= SHORTEST_BULKY &&
           longer * rings_in_use(conn) <= SM_RING_BYTES;
}

UCS_INLINE ucs_status_t wake_receiver(sm_conn_t *conn)
{
    return ucs_unlikely(conn->peer_may_sleep) ? sm_wake_if_asleep(conn, &conn->tx->receiver_sleeps)
                                              : UCS_OK;
}

/* The first messages of a burst would otherwise each wait for their line. */
static UCS_NOINLINE ucs_status_t begin_burst(sm_conn_t *conn)
{
    for (uint32_t ahead = 1; ahead <= WRITE_AHEAD; ahead++) {
        ucs_prefetch_to_write(&conn->tx->cells[(conn->sent.cells + ahead) % SM_CELLS]);
    }
    return wake_receiver(conn);
}

/* Stores in a row wait for their lines together, where those of separate sends would not. */
static UCS_NOINLINE ucs_status_t continue_burst(sm_conn_t *conn)
{
    sm_claim_cells_by_stores(conn, STORED_AHEAD);
    return wake_receiver(conn);
}

UCS_INLINE ucs_status_t publish(sm_conn_t *conn, sm_cell_t *cell, uct_header_t header,
                                sm_cell_kind_t kind, size_t length)
{
    sm_control_t control = {.number = (uint16_t)++conn->sent.cells,
                            .id = (uint8_t)header.id,
                            .header_length = (uint8_t)header.length,
                            .length = (uint16_t)length,
                            .kind = kind};
    uint32_t in_a_row;

    ucs_copy_short(cell->bytes, header.data, header.length);
    atomic_store_explicit(&cell->control, control.word, memory_order_release);
    in_a_row = conn->sent.cells - conn->sent_before_receive;
    if (in_a_row % STORED_AHEAD == SM_BURST + 1 && sm_shared_lines_are_slow(conn)) {
        return continue_burst(conn);
    }
    if (in_a_row > SM_BURST) {
        ucs_prefetch_to_write(&conn->tx->cells[(conn->sent.cells + WRITE_AHEAD) % SM_CELLS]);
    } else if (in_a_row == SM_BURST) {
        return begin_burst(conn);
    }
    return wake_receiver(conn);
}

/* With a NULL `pack`, `source` is the payload itself. */
UCS_INLINE ucs_status_t send_message(sm_conn_t *conn, uct_header_t header, uct_pack_t pack,
                                     void *source, size_t length)
{
    sm_cell_kind_t kind = SM_INLINE;
    uint32_t start = conn->sent.bytes;
    uint32_t end = start;
    bool skips_cache = conn->prefers_memory && length >= SHORTEST_BULKY && pack == NULL;
    char *to;

    if (header.length + length > SM_CELL_BYTES) {
        bool ends_lap = sm_ring_end(start % SM_LAP_BYTES, length) >= SM_LAP_BYTES;

        kind = ends_lap && !lengthens_lap(conn, length) ? SM_RING_RESTART : SM_RING;
        start = sm_ring_start(start, kind);
        end = sm_ring_end(start, length);
    }
    if (ucs_unlikely(!fits(conn, end)) && !find_room(conn, end)) {
        return UCS_ERR_NO_RESOURCE;
    }
    to = kind == SM_INLINE ? sm_next_cell(conn)->bytes + header.length
                           : conn->tx->ring + start % SM_RING_BYTES;
    if (pack != NULL) {
        length = pack(source, to, length);
    } else if (skips_cache) {
        ucs_copy_past_cache(to, source, length);
    } else {
        ucs_copy(to, source, length);
    }
    publish(conn, sm_next_cell(conn), header, kind, length);
    if (kind != SM_INLINE) {
        conn->last_length = skips_cache ? 0 : (uint16_t)length;
        /* Beyond `end` if a short pack gained a gap, which is harmless: gaps are not written. */
        conn->sent.bytes = sm_ring_end(start, length);
        sm_ring_claim(conn, CLAIMED_AFTER_SEND);
        sm_ring_wear(conn);
    }
    return UCS_OK;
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
    return send_message(sm_conn_of(base), header, pack, source, room);
}

static bool is_half_free(const sm_conn_t *conn)
{
    return conn->sent.cells - conn->consumed.cells < SM_CELLS / 2;
}

/* Help is optional, so it leaves room for the messages that will confirm the copies. */
void sm_ring_ask_for_help(sm_conn_t *conn, unsigned chunk)
{
    if (is_half_free(conn) || (!conn->blocked && has_new_room_timed(conn) && is_half_free(conn))) {
        publish(conn, sm_next_cell(conn), (uct_header_t){.id = chunk}, SM_HELP, 0);
    }
}
