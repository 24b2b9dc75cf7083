/* The rails that a connection takes. It needs its first flow, and goes without any other. */
#include <uct/ib/ib.h>

#include <ucs/sys/sys.h>

enum { PACKET_NUMBER_MASK = 0xffffff };

void ib_flow_close(ib_flow_t *flow)
{
    if (flow->rail != NULL) {
        ucs_list_remove(&flow->wait_link);
        flow->conn->kind->close_flow(flow);
        flow->rail->users -= flow == flow->conn->flows;
        ib_rail_wake(flow->rail);
        flow->rail = NULL;
        flow->own.port.traits = 0;
    }
}

/* Acts on the result of setting up a flow. False if the connection has failed. */
static bool check(ib_flow_t *flow, ucs_status_t status, const ucs_reason_t *reason)
{
    ib_conn_t *conn = flow->conn;

    if (status != UCS_OK && flow == conn->flows) {
        ib_conn_fail(conn, status, reason->text);
    } else if (status != UCS_OK) {
        ucs_diag("%s: going without a further rail: %s", conn->base.transport->name, reason->text);
        ib_flow_close(flow);
    }
    return conn->state != IB_FAILED;
}

/* The rail for a further flow: the best for the peer's port or, without one, the nearest. */
static ib_rail_t *spare_rail(ib_conn_t *conn, unsigned index, const ib_port_address_t *peer)
{
    ib_hub_t *hub = conn->hub;
    ib_rail_t *found = NULL;
    unsigned best = 0;

    for (unsigned i = 0; i < hub->rail_count && index < hub->options->max_rails; i++) {
        ib_rail_t *rail = &hub->rails[i];
        unsigned affinity = peer != NULL ? ib_affinity(&rail->address, peer, conn->kind->trait)
                                         : (rail->address.traits & conn->kind->trait) != 0;
        bool is_free =
            ucs_place_keeps_up(&rail->port->place, conn->dest.rail->port->place.bandwidth);

        for (unsigned j = 0; j < index; j++) {
            is_free &= conn->flows[j].rail != rail;
        }
        if (is_free && affinity > best) {
            best = affinity;
            found = rail;
        }
    }
    return found;
}

bool ib_flow_open(ib_flow_t *flow, const ib_flow_address_t *peer)
{
    ib_conn_t *conn = flow->conn;
    unsigned index = (unsigned)(flow - conn->flows);
    ib_rail_t *rail =
        index == 0 ? conn->dest.rail : spare_rail(conn, index, peer != NULL ? &peer->port : NULL);
    ucs_reason_t reason;

    if (rail == NULL) {
        return true;
    }
    conn->base.device = conn->dest.rail->port->name;
    flow->rail = rail;
    flow->own =
        (ib_flow_address_t){rail->address, (uint32_t)ucs_random() & PACKET_NUMBER_MASK,
                            rail->port->index, .max_reads = (uint8_t)ib_max_reads(rail->port)};
    flow->is_proven = index == 0;
    rail->users += index == 0;
    ib_rail_wake(rail);
    return check(flow, conn->kind->open_flow(flow, &reason), &reason) &&
           (peer == NULL || ib_flow_connect(flow, peer));
}

/* The path is looked for first, because the rail remembers for a while that there is none. */
bool ib_flow_connect(ib_flow_t *flow, const ib_flow_address_t *peer)
{
    const ib_kind_t *kind = flow->conn->kind;
    ucs_reason_t reason;
    ucs_status_t status;

    if (flow->rail == NULL) {
        return true;
    }
    flow->peer = *peer;
    if (ib_affinity(&flow->rail->address, &peer->port, kind->trait) == 0 ||
        peer->device >= UCT_MAX_DEVICES) {
        status = ucs_fail(&reason, UCS_ERR_UNREACHABLE, "the peer has no port for %s",
                          flow->rail->port->name);
    } else if ((status = ib_dest_find(flow->rail, &peer->port, &flow->dest, &reason)) == UCS_OK) {
        status = kind->connect_flow(flow, &reason);
    }
    return check(flow, status, &reason);
}

/* An offered connection is silent, so it fails only after it is accepted. */
void ib_flows_leave_lost_rails(ib_conn_t *conn)
{
    const ib_rail_t *first = conn->flows->rail;

    for (ib_flow_t *flow = conn->flows + 1; flow < conn->flows + IB_MAX_FLOWS; flow++) {
        if (flow->rail != NULL && flow->rail->is_lost && !flow->has_failed) {
            flow->has_failed = true;
            ib_conn_schedule(conn);
        }
    }
    if (first != NULL && first->is_lost && conn->state != IB_OFFERED) {
        conn->is_peer_gone = true; /* nothing reaches memory through that rail */
        ib_conn_fail(conn, UCS_ERR_IO_ERROR, IB_RAIL_IS_LOST);
    }
}

void ib_flow_wait(ib_flow_t *flow)
{
    ucs_list_append_once(&flow->rail->waiters, &flow->wait_link);
    ib_rail_wake(flow->rail);
}

ucs_status_t ib_flow_open_queue(ib_flow_t *flow, const ib_queue_type_t *type, ucs_reason_t *reason)
{
    flow->queue = ib_queue_create(flow->rail, type);
    if (flow->queue == NULL ||
        !ib_qp_init(flow->queue->qp, flow->rail->port, IBV_QP_ACCESS_FLAGS)) {
        return ib_fail_errno(reason, flow->rail->port->name, "creating a queue pair");
    }
    flow->queue->flow = flow;
    flow->own.port.qp_number = flow->queue->qp->qp_num;
    return UCS_OK;
}

ucs_status_t ib_flow_connect_queue(ib_flow_t *flow, ucs_reason_t *reason)
{
    return ib_qp_connect(flow->queue->qp, flow->rail->port, flow->own.first_packet, &flow->peer)
               ? UCS_OK
               : ib_fail_errno(reason, flow->rail->port->name, "connecting a queue pair");
}

void ib_retire_if_drained(ib_queue_t *queue)
{
    if (queue->flow == NULL && ib_queue_length(queue) == 0 && !queue->is_dead) {
        ib_rail_retire(queue);
    }
}

void ib_flow_close_queue(ib_flow_t *flow)
{
    if (flow->queue != NULL) {
        ib_queue_break(flow->queue);
        flow->queue->flow = NULL;
        ib_retire_if_drained(flow->queue);
        flow->queue = NULL;
    }
}
