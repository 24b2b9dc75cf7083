/* Keeping a connection of rc or dc going, checking on its peer, and halting it. */
#include <uct/ib/rc/rc.h>

#include <ucs/sys/sys.h>

/* How long a forced halt waits for what is under way, before it takes its buffers back. */
#define DRAIN_SECONDS 1.0
#define CHECK_SECONDS 0.1

void rc_init(ib_conn_t *ib)
{
    ucs_list_init(&rc_conn_of(ib)->copies);
}

static void post_check(ib_flow_t *flow)
{
    if (flow->owes_check && !flow->has_failed && rc_flow_has_room(flow, 1)) {
        flow->owes_check = false;
        ib_queue_post_check(flow->queue);
    }
}

static void give_back_credits(rc_conn_t *conn)
{
    unsigned own = conn->ib.flows->peer.credits;
    unsigned borrowed = conn->credits > own ? conn->credits - own : 0;

    if (borrowed > 0 && !conn->ib.is_halted &&
        rc_send_own(conn, IB_CREDITS_BACK, borrowed, (uct_bytes_t){0})) {
        conn->credits -= borrowed;
    }
}

void rc_check_peer(ib_conn_t *ib)
{
    ib_queue_t *queue;

    if (!rc_is_dc(ib) && rc_conn_of(ib)->is_cut_off) {
        ib_conn_fail(ib, UCS_ERR_CONNECTION_RESET, "it has been cut off"); /* ends reading on */
        return;
    }
    give_back_credits(rc_conn_of(ib));
    queue = ib->flows->queue;
    ib->flows->owes_check = queue == NULL || ib_queue_length(queue) == queue->unsignalled;
    post_check(ib->flows);
    if (rc_is_dc(ib)) {
        ib_conn_send_control(ib, IB_READY); /* a dc target answers even after a disconnect */
    }
}

void rc_resume(ib_conn_t *ib)
{
    rc_conn_t *conn = rc_conn_of(ib);

    rc_return_credits(conn);
    rc_rails_resume(conn);
    if (ib->owes_end && rc_send_own(conn, IB_END, 0, (uct_bytes_t){0})) {
        ib->owes_end = false;
    }
    for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
        post_check(&ib->flows[i]);
    }
    rc_copies_advance(conn, true);
    if (conn->credits > 0 || conn->is_flushing) {
        conn->is_flushing = false;
        ib_conn_notify(ib);
    }
    for (unsigned i = 0; rc_is_dc(ib) && i < IB_MAX_FLOWS; i++) {
        ib->kind->release_queue(&ib->flows[i]);
    }
}

/* An initiator with nothing posted is left as it is, for the next flow. */
void rc_stop(ib_conn_t *ib)
{
    for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
        ib_queue_t *queue = ib->flows[i].queue;

        if (queue != NULL && (!rc_is_dc(ib) || ib_queue_length(queue) > 0)) {
            ib_queue_break(queue);
        }
    }
}

size_t rc_undelivered(uct_conn_t *base)
{
    ib_conn_t *conn = ib_conn_of(base);
    ib_queue_t *queue = conn->flows->queue;

    if (queue == NULL || queue->is_broken) {
        return 0;
    }
    ib_queue_signal_tail(queue);
    return queue->bytes;
}

bool rc_flush(uct_conn_t *base)
{
    rc_conn_t *conn = rc_conn_of(ib_conn_of(base));

    conn->is_flushing = rc_undelivered(base) > 0 || conn->ib.state == IB_FAILED;
    conn->ib.owes_writable |= conn->is_flushing;
    return !conn->is_flushing;
}

/* A dc target serves every peer, so one whose keys last must say that it has stopped. */
static bool has_peer_let_go(rc_conn_t *conn, double now)
{
    if (conn->ib.is_peer_gone) {
        return true;
    }
    if (now >= conn->next_check) {
        conn->next_check = now + CHECK_SECONDS;
        ib_conn_send_control(&conn->ib, IB_RESET);
        rc_check_peer(&conn->ib);
    }
    if (ucs_wait_has_just_stalled(&conn->waiting_since)) {
        ucs_warn("requests cannot end while %s may still access their buffers over dc: is it "
                 "calling ucp_worker_progress?",
                 conn->ib.base.peer_name);
    }
    return false;
}

/* Until a peer has heard of the end, it may have sends behind a copy that needs our keys. */
static bool has_traffic(rc_conn_t *conn)
{
    return rc_undelivered(&conn->ib.base) > 0 ||
           (conn->ib.state == IB_RUNNING && (conn->copy_count > 0 || conn->ib.base.reads_on));
}

/* Freeing the registrations then shuts the peer out, and the queue pair can go on with messages. */
static bool has_only_keys_to_revoke(const rc_conn_t *conn)
{
    return conn->copy_count == 0 && conn->ib.hub->options->revokes_keys;
}

bool rc_halt(uct_conn_t *base)
{
    rc_conn_t *conn = rc_conn_of(ib_conn_of(base));
    double now = ucs_now();

    conn->halted_at = conn->ib.is_halted ? conn->halted_at : now;
    ib_conn_halt(&conn->ib);
    rc_copies_advance(conn, true);
    if (base->registrations == 0 && conn->copy_count == 0 &&
        !(conn->is_cut_off && base->reads_on)) {
        return true;
    }
    if (!conn->is_cut_off && has_traffic(conn)) {
        if (now < conn->halted_at + DRAIN_SECONDS) {
            return false;
        }
        if (has_only_keys_to_revoke(conn)) {
            return true;
        }
    }
    if (!conn->is_cut_off) {
        rc_stop(&conn->ib);
        conn->is_cut_off = true;
    }
    if (conn->copy_count > 0 || (rc_is_dc(&conn->ib) && base->registrations > 0 &&
                                 !has_only_keys_to_revoke(conn) && !has_peer_let_go(conn, now))) {
        return false;
    }
    if (base->reads_on) {
        ib_conn_send_control(&conn->ib, IB_RESET); /* an IB_END can no longer leave */
    }
    return true;
}
