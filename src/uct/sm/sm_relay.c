/*
 * The relay: a get whose data the sender passes through the ring. The kernel pins each page of a
 * single copy, which on many machines costs more than a second copy does.
 *
 * The getter asks, and the peer answers with pieces while it makes progress. The peer never touches
 * the getter's buffer, so if it does not answer, the getter drops what it has asked and reads the
 * rest itself. A busy peer thus stalls nobody here either.
 */
#include <uct/sm/sm_tuning.h>

#include <string.h>

/* A peer that is making progress has answered by then, even after a long copy of its own. */
#define PATIENCE_SECONDS 100e-6
/* Of a longer gap between two progress calls, the rest was not spent on waiting. */
#define LONGEST_POLL_SECONDS 1e-6
#define LONGEST_WAIT_SECONDS 5e-3

enum {
    PIECES_PER_TURN = 8,
    PIECES_PER_TIMING = 7, /* odd, so that it does not always meet the same part of a message */
    MOST_PASSED_OVER = 64,
    SENDS_PER_ASK = 32
};

static uct_copy_t *first_asked(const sm_conn_t *conn)
{
    return ucs_container_of(conn->relay.asked.next, uct_copy_t, link);
}

/* A ring that has rested has lost its pages, and only steady traffic repays taking them again. */
static bool is_worth_asking(sm_conn_t *conn, size_t length)
{
    sm_race_t *race = &sm_conn_iface(conn)->race;
    double now = ucs_coarse_now();
    size_t before = now - conn->relay.got_at < SM_REST_SECONDS ? conn->relay.got_lately : 0;

    if (race->setting != UCS_CHOICE_TRY) {
        return race->setting == UCS_CHOICE_YES;
    }
    conn->relay.got_at = now;
    conn->relay.got_lately = before + length;
    return before >= SM_RING_BYTES && sm_race_picks_relay(race, length);
}

bool sm_relay_ask(sm_conn_t *conn, uct_copy_t *copy)
{
    sm_ask_t ask = {copy->source_id, copy->length, conn->relay.asks_made};

    if (copy->source_id == 0 || !is_worth_asking(conn, copy->length)) {
        return false;
    }
    if (conn->relay.to_pass_over > 0) {
        conn->relay.to_pass_over--;
        return false;
    }
    if (!sm_ring_ask(conn, (uct_header_t){&ask, sizeof(ask), 0}, SM_ASK)) {
        return false;
    }
    if (ucs_list_is_empty(&conn->relay.asked)) {
        conn->relay.idle_since = 0;
    }
    conn->relay.asks_made++;
    ucs_list_remove(&copy->link);
    ucs_list_append(&conn->relay.asked, &copy->link);
    return true;
}

uct_copy_t *sm_relay_take(sm_conn_t *conn, const char *header, const char *data, size_t length)
{
    uct_copy_t *copy = first_asked(conn);
    sm_piece_t piece;
    double start;

    memcpy(&piece, header, sizeof(piece));
    if (ucs_list_is_empty(&conn->relay.asked) || piece.source_id != copy->source_id ||
        piece.offset != copy->started || length > copy->length - copy->started) {
        return NULL; /* it was on its way when the ask was dropped */
    }
    start = piece.nanoseconds != 0 ? ucs_now() : 0;
    memcpy((char *)copy->local + copy->started, data, length);
    if (piece.nanoseconds != 0) {
        /* Each side copies every byte, where in a single copy each takes half. */
        double seconds = 2 * ucs_later(ucs_now() - start, piece.nanoseconds * 1e-9);

        sm_note_cost(&sm_conn_iface(conn)->race.relay, seconds * PIECES_PER_TIMING,
                     length * PIECES_PER_TIMING);
    }
    conn->relay.idle_since = 0;
    copy->started += length;
    if (copy->started < copy->length) {
        return NULL;
    }
    conn->relay.passed_over /= 2;
    return copy;
}

void sm_relay_drop(sm_conn_t *conn)
{
    atomic_store_explicit(&conn->tx->asks_dropped, conn->relay.asks_made, memory_order_relaxed);
    while (!ucs_list_is_empty(&conn->copies)) {
        ucs_list_append(&conn->relay.asked, ucs_list_pop(&conn->copies));
    }
    ucs_list_move(&conn->copies, &conn->relay.asked);
    ucs_list_for_each_entry (uct_copy_t, copy, &conn->copies, link) {
        copy->source_id = 0;
    }
}

void sm_relay_wait(sm_conn_t *conn)
{
    double now = ucs_now();

    if (conn->relay.idle_since == 0) {
        conn->relay.idle_since = now;
        conn->relay.waited = 0;
    } else {
        conn->relay.waited += ucs_earlier(now - conn->relay.polled_at, LONGEST_POLL_SECONDS);
    }
    conn->relay.polled_at = now;
    if (conn->relay.waited > PATIENCE_SECONDS ||
        now - conn->relay.idle_since > LONGEST_WAIT_SECONDS) {
        conn->relay.passed_over = ucs_min(2 * conn->relay.passed_over + 1, MOST_PASSED_OVER);
        conn->relay.to_pass_over = conn->relay.passed_over;
        sm_relay_drop(conn);
    }
}

static void end_first_answer(sm_conn_t *conn)
{
    conn->relay.answered = 0;
    conn->relay.owed_count--;
    memmove(conn->relay.owed, conn->relay.owed + 1, conn->relay.owed_count * sizeof(sm_ask_t));
}

static bool is_dropped(const sm_conn_t *conn, const sm_ask_t *ask)
{
    return ask->number < atomic_load_explicit(&conn->rx->asks_dropped, memory_order_relaxed);
}

void sm_relay_note_ask(sm_conn_t *conn, const char *header)
{
    while (conn->relay.owed_count > 0 && is_dropped(conn, conn->relay.owed)) {
        end_first_answer(conn);
    }
    if (conn->relay.owed_count < SM_ASKS && !conn->halted) {
        memcpy(&conn->relay.owed[conn->relay.owed_count++], header, sizeof(sm_ask_t));
        /* The peer would ask for the next data too, which saves a round trip by going at once. */
        conn->sends_ahead = sm_rings_in_use(conn) <= SM_RINGS_IN_CACHE ? SENDS_PER_ASK : 0;
        sm_conn_schedule(conn);
    }
}

/* Shorter at first, so that the getter's copy begins sooner. */
static size_t piece_length(const sm_conn_t *conn)
{
    size_t done = conn->relay.answered;

    return ucs_min(conn->relay.owed->length - done,
                   ucs_clamp(done, SM_SHORTEST_PIECE, SM_MAX_PAYLOAD));
}

unsigned sm_relay_answer(sm_conn_t *conn)
{
    sm_iface_t *iface = sm_conn_iface(conn);
    const sm_ask_t *ask = conn->relay.owed;
    unsigned sent = 0;

    while (conn->relay.owed_count > 0 && sent < PIECES_PER_TURN && !conn->blocked) {
        const char *source =
            is_dropped(conn, ask)
                ? NULL
                : iface->base.params.upcalls->find_source(&conn->base, ask->source_id, ask->length);
        size_t length = piece_length(conn);

        if (source == NULL || length == 0) {
            end_first_answer(conn);
        } else if (sm_ring_send_piece(conn,
                                      (sm_piece_t){ask->source_id, .offset = conn->relay.answered},
                                      source + conn->relay.answered, length,
                                      iface->race.pieces % PIECES_PER_TIMING == 0)) {
            conn->relay.answered += length;
            iface->race.pieces++;
            sent++;
        }
    }
    return sent;
}
