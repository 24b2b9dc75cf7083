/* rc: a connected queue pair for each flow. */
#include <uct/ib/rc/rc.h>

static void retire_if_drained(ib_queue_t *queue)
{
    if (ib_queue_length(queue) == 0 && !queue->is_dead) {
        ib_rail_retire(queue);
    }
}

static void on_room(ib_queue_t *queue)
{
    if (queue->flow != NULL) {
        rc_on_room(queue);
    } else {
        retire_if_drained(queue);
    }
}

static struct ibv_qp *create(ib_rail_t *rail, struct ibv_qp_init_attr *attr)
{
    attr->qp_type = IBV_QPT_RC;
    attr->srq = rail->segment_recvs.shared;
    return verbs.ibv_create_qp(rail->port->pd, attr);
}

static ucs_status_t open_flow(ib_flow_t *flow, uint32_t *qp_number, ucs_reason_t *reason)
{
    static const ib_queue_type_t type = {create, rc_on_request, on_room,
                                         .signal_period = IB_SIGNAL_PERIOD, .depth = RC_DEPTH};
    const ib_port_t *port = flow->rail->port;
    ucs_status_t status = rc_flow_open_recvs(flow, reason);

    if (status != UCS_OK) {
        return status;
    }
    flow->queue = ib_queue_create(flow->rail, &type);
    if (flow->queue == NULL ||
        !ib_qp_change(flow->queue->qp, rc_access_attr(port),
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)) {
        return ib_fail_errno(reason, port->name, "creating a queue pair");
    }
    flow->queue->flow = flow;
    *qp_number = flow->queue->qp->qp_num;
    return UCS_OK;
}

static ucs_status_t connect_flow(ib_flow_t *flow, ucs_reason_t *reason)
{
    const ib_port_t *port = flow->rail->port;
    const ib_flow_address_t *peer = &flow->peer;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR,
                               .path_mtu = (enum ibv_mtu)ucs_min(port->address.mtu, peer->port.mtu),
                               .rq_psn = peer->first_packet,
                               .dest_qp_num = peer->port.qp_number,
                               .ah_attr = ib_path_to(port, &peer->port),
                               .max_dest_rd_atomic = (uint8_t)ib_max_reads(port),
                               .min_rnr_timer = RC_RNR_TIMER};

    if (!ib_qp_change(flow->queue->qp, attr,
                      IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) ||
        !rc_start_sending(flow->queue->qp, port, flow->first_packet, peer->max_reads)) {
        return ib_fail_errno(reason, port->name, "connecting a queue pair");
    }
    return UCS_OK;
}

static void close_flow(ib_flow_t *flow)
{
    rc_flow_close_recvs(flow);
    if (flow->queue != NULL) {
        ib_queue_break(flow->queue);
        flow->queue->flow = NULL;
        retire_if_drained(flow->queue);
        flow->queue = NULL;
    }
}

static ucs_status_t domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                ucs_reason_t *reason)
{
    static const ib_kind_t kind = {RC_KIND,
                                   .transport = &uct_rc_transport,
                                   .trait = IB_HAS_RC,
                                   .open_flow = open_flow,
                                   .connect_flow = connect_flow,
                                   .close_flow = close_flow};

    return ib_domain_open(&kind, config, domain, reason);
}

const uct_transport_t uct_rc_transport = {RC_IDENTITY, RC_OPERATIONS, .domain_open = domain_open};
