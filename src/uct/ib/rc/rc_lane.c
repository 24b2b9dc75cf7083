/* What the lanes of rc and dc share: the receive queue, queue pair attributes, and completions. */
#include <uct/ib/rc/rc.h>

#include <ucs/sys/numa.h>

/* Receipts need no credit, and at most two can be on their way. */
enum { RECEIVES_PER_CONNECTION = RC_CREDITS + 2 };

static size_t demand_of(const ib_lane_t *lane)
{
    return lane == lane->conn->lanes ? RECEIVES_PER_CONNECTION : 0;
}

ucs_status_t rc_lane_open_inbox(ib_lane_t *lane, ucs_reason_t *reason)
{
    ib_rail_t *rail = lane->rail;
    ib_inbox_t *inbox = &rail->segment_inbox;
    struct ibv_srq_init_attr attr = {.srq_context = &rail->has_queue_error,
                                     .attr = {.max_wr = (uint32_t)inbox->limit, .max_sge = 1}};
    ucs_status_t status = UCS_OK;

    inbox->demand += demand_of(lane);
    if (rail->is_lost) {
        return ucs_fail(reason, UCS_ERR_IO_ERROR, IB_RAIL_IS_LOST);
    }
    if (inbox->shared == NULL) {
        bool is_placed = ucs_numa_prefer(rail->port->place.node);

        inbox->shared = verbs.ibv_create_srq(rail->port->pd, &attr);
        ucs_numa_restore(is_placed);
    }
    if (inbox->shared == NULL) {
        return ib_fail_errno(reason, rail->port->name, "creating a shared receive queue");
    }
    if (rail->segment_pool.slabs == NULL) {
        status = ib_pool_grow(&rail->segment_pool, reason);
    }
    if (status == UCS_OK && demand_of(lane) > 0 && inbox->pool.slabs == NULL) {
        status = ib_pool_grow(&inbox->pool, reason);
    }
    if (status == UCS_OK && demand_of(lane) > 0) {
        ib_inbox_refill(inbox);
    }
    return status;
}

void rc_lane_close_inbox(ib_lane_t *lane)
{
    lane->rail->segment_inbox.demand -= demand_of(lane);
}

/* For the change to INIT. */
struct ibv_qp_attr rc_access_attr(const ib_port_t *port)
{
    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_INIT,
        .qp_access_flags =
            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
            (port->limits.atomic_cap != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0),
        .pkey_index = port->pkey_index,
        .port_num = port->number};
}

bool rc_start_sending(struct ibv_qp *qp, const ib_port_t *port, uint32_t first_packet,
                      unsigned max_reads)
{
    return ib_qp_change(
        qp,
        (struct ibv_qp_attr){
            .qp_state = IBV_QPS_RTS,
            .sq_psn = first_packet,
            .max_rd_atomic = (uint8_t)ucs_min(max_reads, (size_t)port->limits.max_qp_init_rd_atom),
            .timeout = port->all->options.timeout_code,
            .retry_cnt = port->all->options.retry_count,
            .rnr_retry = RC_RNR_FOREVER},
        IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
            IBV_QP_RNR_RETRY);
}

static void on_error(ib_lane_t *lane, enum ibv_wc_status status)
{
    ib_conn_t *conn = lane->conn;
    ucs_reason_t reason;

    ucs_reason_set(&reason, "%s reports: %s", lane->rail->port->name,
                   verbs.ibv_wc_status_str(status));
    if (lane != conn->lanes) {
        ucs_log(conn->state == IB_RUNNING && !conn->is_halted && status == IBV_WC_RETRY_EXC_ERR
                    ? UCS_LOG_LEVEL_WARN
                    : UCS_LOG_LEVEL_DIAG,
                "going on with one rail less to %s: %s", conn->base.peer_name, reason.text);
        lane->has_failed = true;
    } else if (status == IBV_WC_RETRY_EXC_ERR) {
        conn->is_peer_gone = true;
        ib_conn_fail(conn, UCS_ERR_ENDPOINT_TIMEOUT,
                     "its process exited or was killed, or the link is down (no answer within "
                     "UCX_RC_TIMEOUT and UCX_RC_RETRY_COUNT)");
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

void rc_on_request(ib_queue_t *queue, const ib_load_t *load, enum ibv_wc_status status)
{
    ib_lane_t *lane = queue->lane;

    if (status != IBV_WC_SUCCESS) {
        ib_queue_break(queue);
        if (lane != NULL && !lane->has_failed &&
            !(lane->conn->is_halted && status == IBV_WC_WR_FLUSH_ERR)) {
            on_error(lane, status);
        }
    }
    if (load->copy != NULL && lane != NULL) {
        rc_copy_on_request(rc_conn_of(lane->conn), load, status == IBV_WC_SUCCESS);
    }
}

void rc_on_room(ib_queue_t *queue)
{
    rc_conn_t *conn = rc_conn_of(queue->lane->conn);

    if (conn->ib.owes_writable || conn->owes_check || conn->owed >= RC_CREDITS / 2 ||
        !ucs_list_is_empty(&conn->copies)) {
        ib_conn_schedule(&conn->ib);
    }
}
