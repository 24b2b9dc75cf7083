/*
 * What the flows of rc and dc share: the receive queue, and completions.
 *
 * Each credit has a buffer in the shared receive queue, so a peer that computes refuses no message,
 * and holds up no queue pair. A new connection gets a share of what is left for the first peers,
 * or else the fewest credits. A peer that keeps sending borrows more, until its next keepalive.
 */
#include <uct/ib/rc/rc.h>

enum {
    FIRST_PEERS_RECEIVES = 2048,
    LENDABLE_RECEIVES = 1024,
    SHARES = 8, /* a connection takes at most one of this many parts of what is left */
    FEWEST_CREDITS = 4,
    ACK_RECEIVES = 1 /* an ACK needs no credit */
};

/* How many more receives can be promised, if the demand is to stay within `most`. */
static size_t unpromised(const ib_recv_queue_t *recvs, size_t most)
{
    most = ucs_min(most, recvs->limit);
    return most - ucs_min(most, recvs->demand + IB_SPARE_RECEIVES);
}

void rc_lend_credit(rc_conn_t *conn)
{
    ib_recv_queue_t *recvs = &conn->ib.flows->rail->segment_recvs;
    size_t borrowed = conn->window - conn->ib.flows->own.credits;

    if (borrowed < (LENDABLE_RECEIVES - recvs->lent) / SHARES && unpromised(recvs, SIZE_MAX) > 0) {
        conn->window++;
        conn->owed++;
        recvs->lent++;
        recvs->demand++;
    }
}

bool rc_end_loan(rc_conn_t *conn, unsigned count)
{
    ib_recv_queue_t *recvs = &conn->ib.flows->rail->segment_recvs;

    if (count > conn->window - conn->ib.flows->own.credits) {
        return false;
    }
    conn->window -= count;
    recvs->lent -= count;
    recvs->demand -= count;
    return true;
}

ucs_status_t rc_flow_open_recvs(ib_flow_t *flow, ucs_reason_t *reason)
{
    ib_rail_t *rail = flow->rail;
    ib_recv_queue_t *recvs = &rail->segment_recvs;
    struct ibv_srq_init_attr attr = {.srq_context = &rail->has_queue_error,
                                     .attr = {.max_wr = (uint32_t)recvs->limit, .max_sge = 1}};
    bool is_first = flow == flow->conn->flows;
    ucs_status_t status = UCS_OK;

    if (is_first) {
        flow->own.credits = (uint8_t)ucs_clamp(unpromised(recvs, FIRST_PEERS_RECEIVES) / SHARES,
                                               FEWEST_CREDITS, RC_CREDITS);
        rc_conn_of(flow->conn)->window = flow->own.credits;
        recvs->demand += flow->own.credits + ACK_RECEIVES;
    }
    if (rail->is_lost) {
        return ucs_fail(reason, UCS_ERR_IO_ERROR, IB_RAIL_IS_LOST);
    }
    if (recvs->shared == NULL) {
        bool is_placed = ucs_numa_prefer(rail->port->place.node);

        recvs->shared = verbs.ibv_create_srq(rail->port->pd, &attr);
        ucs_numa_restore(is_placed);
    }
    if (recvs->shared == NULL) {
        return ib_fail_errno(reason, rail->port->name, "creating a shared receive queue");
    }
    if (rail->segment_pool.slabs == NULL) {
        status = ib_pool_grow(&rail->segment_pool, reason);
    }
    if (status == UCS_OK && is_first && recvs->pool.slabs == NULL) {
        status = ib_pool_grow(&recvs->pool, reason);
    }
    if (status == UCS_OK && is_first) {
        ib_recv_queue_refill(recvs);
    }
    return status;
}

void rc_flow_take_credits(ib_flow_t *flow)
{
    if (flow == flow->conn->flows) {
        rc_conn_of(flow->conn)->credits = flow->peer.credits;
    }
}

void rc_flow_close_recvs(ib_flow_t *flow)
{
    rc_conn_t *conn = rc_conn_of(flow->conn);

    if (flow == flow->conn->flows) {
        rc_end_loan(conn, conn->window - flow->own.credits);
        flow->rail->segment_recvs.demand -= conn->window + ACK_RECEIVES;
    }
}

static void on_error(ib_flow_t *flow, enum ibv_wc_status status)
{
    ib_conn_t *conn = flow->conn;
    ucs_reason_t reason;

    ucs_reason_set(&reason, "%s reports: %s", flow->rail->port->name,
                   verbs.ibv_wc_status_str(status));
    if (flow != conn->flows) {
        ucs_log(conn->state == IB_RUNNING && !conn->is_halted && flow->is_proven &&
                        status == IBV_WC_RETRY_EXC_ERR
                    ? UCS_LOG_LEVEL_WARN
                    : UCS_LOG_LEVEL_DIAG,
                "going on with one rail less to %s: %s", conn->base.peer_name, reason.text);
        flow->has_failed = true;
    } else if (status == IBV_WC_RETRY_EXC_ERR) {
        conn->is_peer_gone = true;
        ib_conn_fail(conn, UCS_ERR_ENDPOINT_TIMEOUT, IB_PEER_IS_SILENT);
    } else if (status == IBV_WC_REM_ACCESS_ERR) {
        ib_conn_fail(conn, UCS_ERR_REJECTED,
                     "its device refused a one-sided access: has the region been unmapped?");
    } else if (status == IBV_WC_WR_FLUSH_ERR) {
        ib_conn_fail(conn, UCS_ERR_CONNECTION_RESET,
                     "the device has stopped the queue pair, as it does when it refuses a "
                     "one-sided access");
    } else {
        ib_conn_fail(conn, UCS_ERR_IO_ERROR, reason.text);
    }
}

void rc_on_request(ib_queue_t *queue, const ib_posted_t *posted, enum ibv_wc_status status)
{
    ib_flow_t *flow = queue->flow;

    if (status != IBV_WC_SUCCESS) {
        ib_queue_break(queue);
        if (flow != NULL && !flow->has_failed &&
            !(flow->conn->is_halted && status == IBV_WC_WR_FLUSH_ERR)) {
            on_error(flow, status);
        }
    }
    if (posted->copy != NULL && flow != NULL) {
        rc_copy_on_request(rc_conn_of(flow->conn), posted, status == IBV_WC_SUCCESS);
    }
}

void rc_on_room(ib_queue_t *queue)
{
    rc_conn_t *conn = rc_conn_of(queue->flow->conn);

    queue->flow->is_proven = true; /* or it has failed */
    if (conn->ib.owes_writable || queue->flow->owes_check || rc_owes_ack(conn) ||
        !ucs_list_is_empty(&conn->copies)) {
        ib_conn_schedule(&conn->ib);
    }
}
