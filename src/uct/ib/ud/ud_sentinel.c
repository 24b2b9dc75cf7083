#include <uct/ib/ud/ud_sentinel.h>

enum { NO_SENTINEL = 0 }; /* as a queue pair's number, which only the subnet manager has */

static struct ibv_qp *create(ib_rail_t *rail, struct ibv_qp_init_attr *attr)
{
    attr->qp_type = IBV_QPT_RC;
    attr->cap.max_recv_wr = attr->cap.max_recv_sge = 1;
    return verbs.ibv_create_qp(rail->port->pd, attr);
}

static void on_error(ib_queue_t *queue, const ib_posted_t *posted, enum ibv_wc_status status)
{
    (void)posted;
    ib_queue_break(queue);
    if (queue->flow != NULL && status == IBV_WC_RETRY_EXC_ERR) {
        ib_conn_fail(queue->flow->conn, UCS_ERR_ENDPOINT_TIMEOUT, IB_PEER_IS_SILENT);
    } else if (queue->flow != NULL) {
        ib_conn_fail(queue->flow->conn, UCS_ERR_IO_ERROR, verbs.ibv_wc_status_str(status));
    }
}

void ud_sentinel_open(ib_flow_t *flow)
{
    static const ib_queue_type_t type = {create, on_error, ib_retire_if_drained, .signal_period = 1,
                                         .depth = 1};
    ucs_reason_t reason = {"the device has no reliable queue pairs"};

    flow->own.port.qp_number = NO_SENTINEL;
    if (!(flow->rail->port->address.traits & IB_HAS_RC) ||
        ib_flow_open_queue(flow, &type, &reason) != UCS_OK) {
        ucs_diag("a peer's death on ud will look like silence: %s", reason.text);
        ib_flow_close_queue(flow);
    }
}

ucs_status_t ud_sentinel_connect(ib_flow_t *flow, ucs_reason_t *reason)
{
    if (flow->queue != NULL && flow->peer.port.qp_number != NO_SENTINEL) {
        return ib_flow_connect_queue(flow, reason);
    }
    ib_flow_close_queue(flow);
    flow->conn->base.hides_death = true;
    return UCS_OK;
}

/* A check that finds no room waits for the next keepalive. */
void ud_sentinel_check(ib_flow_t *flow)
{
    if (flow->queue != NULL && ib_queue_has_slots(flow->queue, 1) && flow->rail->room > 1) {
        ib_queue_post_check(flow->queue);
    }
}
