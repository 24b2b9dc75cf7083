/* rc: a connected queue pair for each lane. */
#include <uct/ib/rc/rc.h>

static void retire_if_drained(ib_queue_t *queue)
{
    if (ib_queue_length(queue) == 0 && !queue->is_dead) {
        ib_rail_retire(queue);
    }
}

static void on_room(ib_queue_t *queue)
{
    if (queue->lane != NULL) {
        rc_on_room(queue);
    } else {
        retire_if_drained(queue);
    }
}

static struct ibv_qp *create(ib_rail_t *rail, struct ibv_qp_init_attr *attr)
{
    attr->qp_type = IBV_QPT_RC;
    attr->srq = rail->segment_inbox.shared;
    return verbs.ibv_create_qp(rail->port->pd, attr);
}

static ucs_status_t open_lane(ib_lane_t *lane, uint32_t *qp_number, ucs_reason_t *reason)
{
    static const ib_queue_type_t type = {create, rc_on_request, on_room, .signal_period = 32,
                                         .depth = RC_DEPTH};
    const ib_port_t *port = lane->rail->port;
    ucs_status_t status = rc_lane_open_inbox(lane, reason);

    if (status != UCS_OK) {
        return status;
    }
    lane->queue = ib_queue_create(lane->rail, &type);
    if (lane->queue == NULL ||
        !ib_qp_change(lane->queue->qp, rc_access_attr(port),
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)) {
        return ib_fail_errno(reason, port->name, "creating a queue pair");
    }
    lane->queue->lane = lane;
    *qp_number = lane->queue->qp->qp_num;
    return UCS_OK;
}

static ucs_status_t connect_lane(ib_lane_t *lane, ucs_reason_t *reason)
{
    const ib_port_t *port = lane->rail->port;
    const ib_lane_address_t *peer = &lane->peer;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR,
                               .path_mtu = (enum ibv_mtu)ucs_min(port->address.mtu, peer->port.mtu),
                               .rq_psn = peer->first_packet,
                               .dest_qp_num = peer->port.qp_number,
                               .ah_attr = ib_path_to(port, &peer->port),
                               .max_dest_rd_atomic = (uint8_t)ib_max_reads(port),
                               .min_rnr_timer = RC_RNR_TIMER};

    if (!ib_qp_change(lane->queue->qp, attr,
                      IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) ||
        !rc_start_sending(lane->queue->qp, port, lane->first_packet, peer->max_reads)) {
        return ib_fail_errno(reason, port->name, "connecting a queue pair");
    }
    return UCS_OK;
}

static void close_lane(ib_lane_t *lane)
{
    rc_lane_close_inbox(lane);
    if (lane->queue != NULL) {
        ib_queue_break(lane->queue);
        lane->queue->lane = NULL;
        retire_if_drained(lane->queue);
        lane->queue = NULL;
    }
}

static ucs_status_t domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                ucs_reason_t *reason)
{
    static const ib_kind_t kind = {RC_KIND,
                                   .transport = &uct_rc_transport,
                                   .trait = IB_HAS_RC,
                                   .open_lane = open_lane,
                                   .connect_lane = connect_lane,
                                   .close_lane = close_lane};

    return ib_domain_open(&kind, config, domain, reason);
}

const uct_transport_t uct_rc_transport = {RC_IDENTITY, RC_OPERATIONS, .domain_open = domain_open};
