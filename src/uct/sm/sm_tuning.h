/*
 * sm's tuning for where the peer's CPU is, and for the model of CPU. Nothing here changes what a
 * peer receives, only how fast. It is a header because the send and receive paths inline it.
 *
 * Most of a short message's time goes to cache lines that move between cores, so each side claims
 * a line (fetches it for writing) before it needs it. Which lines depends on the traffic:
 *
 * - In a burst, one side sends many messages in a row, and claims the cells ahead of it.
 * - In a dialogue, the sides take turns. Claiming ahead would take away the line that the peer is
 *   about to poll, so the answer's cell is claimed only when the question arrives. Among several
 *   busy peers no answer follows soon enough, and the peer would only take the line back.
 *
 * A peer is near if its CPU shares a cache with ours, and far otherwise.
 */
#ifndef UCT_SM_SM_TUNING_H
#define UCT_SM_SM_TUNING_H

#include <ucs/sys/cpu.h>
#include <uct/sm/sm_ring.h>
#include <unistd.h>

/* The limit for a near peer. A read takes about 30 ns in a shared cache, and 120 between dies. */
#define SM_NEAR_READ_SECONDS 60e-9

enum {
    SM_LONGEST_TURN = 2,         /* more sends in a row than this are a burst */
    SM_CELLS_AHEAD = 16,         /* a burst claims the cell this far ahead */
    SM_CLAIM_AFTER_SEND = 4096,  /* bytes of the ring, for the next payload */
    SM_CLAIM_AFTER_TURN = 8192,  /* the same in a dialogue, where there is time for more */
    SM_CLAIM_FOR_ANSWER = 1024,  /* bytes of the ring, when a question arrives */
    SM_LONGEST_QUICK_COPY = 256, /* bytes that are copied before a claimed cell is polled again */
    SM_READ_ON_ARRIVAL = 2048,   /* bytes of a question's payload that are prefetched */
    SM_CELLS_PER_LOOK = 8,       /* how often a dialogue looks for a second message */
    /* More rings evict each other, and then the single copy wins however near the peer is. */
    SM_RINGS_IN_CACHE = 2,
    /* A shorter payload repays neither the fence after bypassing the cache nor a longer lap. */
    SM_SHORTEST_BULKY = 1024,
    /* These pauses last a microsecond or two. A later answer gains too little to repay more. */
    SM_PAUSES_PER_ANSWER = 32,
};

/*
 * On AMD CPUs, stores that bypass the cache reach another die twice as fast. From Zen 4 on (the
 * model that was measured, and the first with 1 MiB of L2), a write also takes five times as long
 * while another core's cache has the line.
 */
static inline void sm_tune_for_cpu(sm_iface_t *iface)
{
    iface->memory_beats_far_cache = ucs_cpu_is_amd();
    iface->shared_lines_are_slow =
        ucs_cpu_is_amd() && sysconf(_SC_LEVEL2_CACHE_SIZE) >= (long)UCS_MIB;
}

/* How many of the worker's rings share its cache. No decision needs to count beyond the cap. */
static inline size_t sm_rings_in_use(const sm_conn_t *conn)
{
    const ucs_list_t *in_use = &sm_conn_iface(conn)->idle.in_use;

    return ucs_max(1, ucs_list_count(in_use, SM_RING_BYTES / SM_LAP_BYTES));
}

/*
 * Times sm_ring_has_new_room, which a sender needs about once a lap, and decides whether the peer
 * is near. The peer wrote that word last, so the time to read it shows the distance. The system's
 * topology would not: processes move, and a hypervisor moves CPUs without telling. For a near peer
 * the ring beats the single copy up to about 128 KiB instead of 33.
 */
static UCS_NOINLINE UCS_V_UNUSED bool sm_time_look_for_room(sm_conn_t *conn)
{
    double before_clock = ucs_now();
    double before_read = ucs_now();
    bool has_more = sm_ring_has_new_room(conn);

    if (has_more) {
        bool seems_far =
            ucs_now() - before_read > before_read - before_clock + SM_NEAR_READ_SECONDS;

        /* One reading may have been interrupted, so two in a row must agree. */
        if (seems_far == conn->seemed_far) {
            conn->is_near = !seems_far && sm_rings_in_use(conn) <= SM_RINGS_IN_CACHE;
            conn->prefers_memory = seems_far && sm_conn_iface(conn)->memory_beats_far_cache;
        }
        conn->seemed_far = seems_far;
    }
    return has_more;
}

/* Whether our sends since the peer's last message look like one turn of a dialogue. */
UCS_INLINE bool sm_is_in_dialogue(const sm_conn_t *conn)
{
    uint32_t sent_since = conn->sent.cells - conn->sent_before_receive;

    return sent_since > 0 && sent_since <= SM_LONGEST_TURN;
}

/* In a dialogue there is time to claim a payload's lines, and then the cache is the faster way. */
UCS_INLINE bool sm_should_bypass_cache(const sm_conn_t *conn, size_t length)
{
    return conn->prefers_memory && length >= SM_SHORTEST_BULKY &&
           (length > SM_CLAIM_AFTER_SEND || conn->sent.cells != conn->sent_before_receive);
}

/*
 * Whether a payload that ends a lap goes on into the next, instead of restarting the ring. A short
 * lap keeps the ring in the caches. But where shared lines are slow, a lap should outlast the
 * reader's L2 cache. A worker's rings in use divide that length, since they share the cache.
 */
static UCS_NOINLINE UCS_V_UNUSED bool sm_should_lengthen_lap(const sm_conn_t *conn, size_t length)
{
    size_t longer = ucs_align_up(conn->sent.bytes % SM_RING_BYTES, SM_LAP_BYTES) + SM_LAP_BYTES;
    sm_position_t consumed = {conn->sent.bytes < SM_RING_BYTES ? conn->tx->consumed : UINT64_MAX};

    /* The first lap cannot restart before the reader has begun, so it may take the whole ring. */
    if (consumed.bytes == 0) {
        return longer <= SM_RING_BYTES;
    }
    return sm_conn_iface(conn)->shared_lines_are_slow && !conn->prefers_memory &&
           length >= SM_SHORTEST_BULKY && longer * sm_rings_in_use(conn) <= SM_RING_BYTES;
}

/*
 * Claims the ring's lines for the next payload, which is guessed to be as long as the last. Where
 * shared lines are slow only a store claims one, and in a burst stores would hold up the next send.
 */
UCS_INLINE void sm_claim_ring(const sm_conn_t *conn, size_t most)
{
    /* A gap may reach beyond the free bytes. */
    size_t room = SM_RING_BYTES - ucs_min(conn->sent.bytes - conn->consumed.bytes, SM_RING_BYTES);
    size_t length = ucs_min(ucs_min(conn->last_length, most), room);
    bool stores = sm_conn_iface(conn)->shared_lines_are_slow;

    if (stores && !sm_is_in_dialogue(conn)) {
        return;
    }
    for (size_t at = 0; at < length; at += UCS_CACHE_LINE) {
        char *line = conn->tx_ring + (conn->sent.bytes + at) % SM_RING_BYTES;

        if (stores) {
            *(volatile char *)line = 0;
        } else {
            ucs_prefetch_to_write(line);
        }
    }
}

UCS_INLINE void sm_claim_for_burst(sm_conn_t *conn)
{
    if (conn->sent.cells - conn->sent_before_receive > SM_LONGEST_TURN) {
        ucs_prefetch_to_write(&conn->tx->cells[(conn->sent.cells + SM_CELLS_AHEAD) % SM_CELLS]);
    }
}

/* To look beyond a message would fetch a line that the peer may have claimed for its next. */
UCS_INLINE bool sm_expects_lone_message(const sm_conn_t *conn)
{
    return conn->came_alone && conn->taken.cells % SM_CELLS_PER_LOOK != 0;
}

UCS_INLINE void sm_claim_next_cell(sm_conn_t *conn)
{
    ucs_prefetch_to_write(sm_next_cell(conn));
}

/*
 * The answer's lines then move while the question is matched, copied and acted on. False if its
 * cell must be claimed after a longer copy, during which the peer's polls would take it back.
 */
UCS_INLINE bool sm_prepare_to_answer(sm_conn_t *conn, sm_control_t control)
{
    size_t length = control.kind == SM_RING ? ucs_min(control.length, SM_READ_ON_ARRIVAL) : 0;

    for (size_t at = 0; at < length; at += UCS_CACHE_LINE) {
        __builtin_prefetch(conn->rx_ring + (conn->taken.bytes + at) % SM_RING_BYTES);
    }
    /* A longer payload's own lines are wanted first. */
    if (control.length <= SM_READ_ON_ARRIVAL) {
        sm_claim_ring(conn, SM_CLAIM_FOR_ANSWER);
    }
    if (control.length > SM_LONGEST_QUICK_COPY) {
        return false;
    }
    sm_claim_next_cell(conn);
    return true;
}

/* The lines of several peers then travel together, where polls would wait for each in turn. */
UCS_INLINE void sm_fetch_next_cells(const sm_iface_t *iface)
{
    for (const ucs_list_t *link = iface->polled.next; link != &iface->polled; link = link->next) {
        const sm_conn_t *conn = ucs_container_of(link, sm_conn_t, polled_link);

        __builtin_prefetch(&conn->rx->cells[conn->taken.cells % SM_CELLS]);
    }
}

UCS_INLINE bool sm_awaits_far_answer(const sm_conn_t *conn)
{
    return conn->seemed_far && sm_is_in_dialogue(conn);
}

/* Each poll of a cell takes its line from a far peer that has claimed it, so pause in between. */
UCS_INLINE void sm_pace_polling(sm_iface_t *iface, unsigned received, bool awaits_far_answer)
{
    if (received > 0) {
        iface->pauses_left = SM_PAUSES_PER_ANSWER;
    } else if (awaits_far_answer && iface->pauses_left > 0) {
        iface->pauses_left--;
        ucs_cpu_relax();
        ucs_cpu_relax();
    }
}

#endif
