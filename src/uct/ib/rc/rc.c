/* rc: a connected queue pair for each flow. */
#include <uct/ib/rc/rc.h>

static void on_room(ib_queue_t *queue)
{
    if (queue->flow != NULL) {
        rc_on_room(queue);
    } else {
        ib_retire_if_drained(queue);
    }
}

static struct ibv_qp *create(ib_rail_t *rail, struct ibv_qp_init_attr *attr)
{
    attr->qp_type = IBV_QPT_RC;
    attr->srq = rail->segment_recvs.shared;
    return verbs.ibv_create_qp(rail->port->pd, attr);
}

static ucs_status_t open_flow(ib_flow_t *flow, ucs_reason_t *reason)
{
    static const ib_queue_type_t type = {create, rc_on_request, on_room,
                                         .signal_period = IB_SIGNAL_PERIOD, .depth = RC_DEPTH};
    ucs_status_t status = rc_flow_open_recvs(flow, reason);

    return status == UCS_OK ? ib_flow_open_queue(flow, &type, reason) : status;
}

static ucs_status_t connect_flow(ib_flow_t *flow, ucs_reason_t *reason)
{
    rc_flow_take_credits(flow);
    return ib_flow_connect_queue(flow, reason);
}

static void close_flow(ib_flow_t *flow)
{
    rc_flow_close_recvs(flow);
    ib_flow_close_queue(flow);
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
