/*
 * Idle peers cost neither time nor memory. With more than FEW_PEERS, those that have been silent
 * for a while are polled only in turn, one for each idle progress call; or they send a wake-up, if
 * the worker may sleep. A ring that has been unused for a second or two gives its pages back.
 */
#include <uct/sm/sm.h>

#include <sys/mman.h>

enum {
    FEW_PEERS = 8,               /* polling this many costs less than choosing among them */
    SILENT_TICKS = 8,            /* of the kernel's clock; some tens of milliseconds */
    SILENT_POLLS_PER_TICK = 1024 /* after fewer, the next tick polls every silent peer */
};

static sm_conn_t *conn_at(ucs_list_t *link)
{
    return ucs_container_of(link, sm_conn_t, polled_link);
}

static bool has_many(sm_iface_t *iface)
{
    return ucs_list_count(&iface->polled, FEW_PEERS + 1) > FEW_PEERS ||
           !ucs_list_is_empty(&iface->idle.silent);
}

void sm_conn_start_polling(sm_conn_t *conn)
{
    sm_iface_t *iface = sm_conn_iface(conn);

    if (conn->upcalls_ended || conn->failure != UCS_OK) {
        return;
    }
    if (conn->idle.silent_ticks == SILENT_TICKS) {
        ucs_list_remove(&conn->polled_link);
    }
    conn->idle.silent_ticks = 0;
    ucs_list_append_once(&iface->polled, &conn->polled_link);
    iface->idle.is_crowded = has_many(iface);
    iface->base.active = true;
}

static unsigned poll_once(sm_conn_t *conn)
{
    sm_control_t control;

    if (!sm_ring_peek(conn, &control)) {
        return 0;
    }
    sm_conn_start_polling(conn);
    return sm_ring_receive(conn, control);
}

static void count_silence(sm_iface_t *iface, sm_conn_t *conn)
{
    bool is_silent = conn->taken.cells == conn->idle.taken_at_tick && conn->failure == UCS_OK;

    conn->idle.taken_at_tick = conn->taken.cells;
    conn->idle.silent_ticks = is_silent ? conn->idle.silent_ticks + 1 : 0;
    if (conn->idle.silent_ticks < SILENT_TICKS) {
        return;
    }
    ucs_list_remove(&conn->polled_link);
    ucs_list_append(&iface->idle.silent, &conn->polled_link);
    /* As in sm_arm: the peer's next message comes with a wake-up, which restarts the polling. */
    if (iface->base.params.may_sleep) {
        conn->rx->receiver_sleeps = 1;
        atomic_thread_fence(memory_order_seq_cst);
        if (sm_ring_peek(conn, &(sm_control_t){0})) {
            sm_conn_start_polling(conn);
        }
    }
}

static unsigned tick(sm_iface_t *iface)
{
    unsigned work = 0;

    if (iface->idle.silent_polls < SILENT_POLLS_PER_TICK && !iface->base.params.may_sleep) {
        ucs_list_t unseen;

        /* Handling a message may take any other connection off this list. */
        ucs_list_move(&unseen, &iface->idle.silent);
        for (ucs_list_t *link; (link = ucs_list_pop(&unseen)) != NULL;) {
            ucs_list_append(&iface->idle.silent, link);
            work += poll_once(conn_at(link));
        }
    }
    ucs_list_for_each (link, &iface->polled) {
        count_silence(iface, conn_at(link));
    }
    iface->idle.silent_polls = 0;
    iface->idle.is_crowded = has_many(iface);
    return work;
}

unsigned sm_poll_silent(sm_iface_t *iface, bool is_busy)
{
    long now = iface->base.params.events->tick;
    ucs_list_t *link;

    if (iface->idle.tick != now) {
        iface->idle.tick = now;
        return tick(iface);
    }
    if (is_busy || iface->base.params.may_sleep ||
        (link = ucs_list_pop(&iface->idle.silent)) == NULL) {
        return 0;
    }
    iface->idle.silent_polls++;
    ucs_list_append(&iface->idle.silent, link);
    return poll_once(conn_at(link));
}

/* Frees a ring's pages once the peer has read all. Only its sender knows no write is running. */
static bool rest(sm_conn_t *conn)
{
    sm_position_t consumed;

    sm_ring_return_room(conn);
    consumed.word = conn->tx->consumed;
    if (consumed.bytes == conn->sent.bytes) {
        madvise(conn->tx_ring, SM_RING_BYTES, MADV_REMOVE);
        /* This loses no data, and from Linux 6.14 on it frees the page tables. */
        madvise(conn->tx_ring, SM_RING_BYTES, MADV_DONTNEED);
        madvise(conn->rx_ring, SM_RING_BYTES, MADV_DONTNEED);
        conn->idle.warm_bytes = 0;
        conn->last_length = 0; /* or a claim would bring a page back */
    }
    return consumed.bytes == conn->sent.bytes;
}

void sm_rest_rings(ucs_timer_t *timer)
{
    sm_iface_t *iface = ucs_container_of(timer, sm_iface_t, idle.rest);

    ucs_list_for_each_entry (sm_conn_t, conn, &iface->idle.in_use, idle.in_use_link) {
        uint32_t traffic = conn->sent.bytes + conn->taken.bytes;

        if (conn->halted || (traffic == conn->idle.traffic && rest(conn))) {
            ucs_list_remove(&conn->idle.in_use_link);
        }
        conn->idle.traffic = traffic;
    }
    if (!ucs_list_is_empty(&iface->idle.in_use)) {
        ucs_timer_start(iface->base.params.events, timer, SM_REST_SECONDS);
    }
}

void sm_conn_mark_in_use(sm_conn_t *conn)
{
    sm_iface_t *iface = sm_conn_iface(conn);

    ucs_list_append(&iface->idle.in_use, &conn->idle.in_use_link);
    ucs_timer_start_once(iface->base.params.events, &iface->idle.rest, SM_REST_SECONDS);
}
