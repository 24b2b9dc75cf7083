/* What the flows of rc and dc share: the receive queue, queue pair attributes, and completions. */
#include <uct/ib/rc/rc.h>

/* ACKs need no credit, and at most two can be on their way. */
enum { RECEIVES_PER_CONNECTION = RC_CREDITS + 2 };

static size_t demand_of(const ib_flow_t *flow)
{
    return flow == flow->conn->flows ? RECEIVES_PER_CONNECTION : 0;
}

ucs_status_t rc_flow_open_recvs(ib_flow_t *flow, ucs_reason_t *reason)
{
    ib_rail_t *rail = flow->rail;
    ib_recv_queue_t *recvs = &rail->segment_recvs;
    struct ibv_srq_init_attr attr = {.srq_context = &rail->has_queue_error,
                                     .attr = {.max_wr = (uint32_t)recvs->limit, .max_sge = 1}};
    ucs_status_t status = UCS_OK;

    recvs->demand += demand_of(flow);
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
    if (status == UCS_OK && demand_of(flow) > 0 && recvs->pool.slabs == NULL) {
        status = ib_pool_grow(&recvs->pool, reason);
    }
    if (status == UCS_OK && demand_of(flow) > 0) {
        ib_recv_queue_refill(recvs);
    }
    return status;
}

void rc_flow_close_recvs(ib_flow_t *flow)
{
    flow->rail->segment_recvs.demand -= demand_of(flow);
}

/* The attributes that take a queue pair to its INIT state. */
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

static void on_error(ib_flow_t *flow, enum ibv_wc_status status)
{
    ib_conn_t *conn = flow->conn;
    ucs_reason_t reason;

    ucs_reason_set(&reason, "%s reports: %s", flow->rail->port->name,
                   verbs.ibv_wc_status_str(status));
    if (flow != conn->flows) {
        ucs_log(conn->state == IB_RUNNING && !conn->is_halted && status == IBV_WC_RETRY_EXC_ERR
                    ? UCS_LOG_LEVEL_WARN
                    : UCS_LOG_LEVEL_DIAG,
                "going on with one rail less to %s: %s", conn->base.peer_name, reason.text);
        flow->has_failed = true;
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

    if (conn->ib.owes_writable || conn->owes_check || conn->owed >= RC_CREDITS / 2 ||
        !ucs_list_is_empty(&conn->copies)) {
        ib_conn_schedule(&conn->ib);
    }
}
