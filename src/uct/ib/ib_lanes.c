/* Which rails a connection takes. It needs the first, and goes without any other that fails. */
#include <uct/ib/ib.h>

#include <ucs/sys/sys.h>

enum { PACKET_NUMBER_MASK = 0xffffff };

static ucs_status_t open_lane(ib_lane_t *lane, ib_rail_t *rail, ib_lane_address_t *own,
                              ucs_reason_t *reason)
{
    *own = (ib_lane_address_t){rail->address, (uint32_t)ucs_random() & PACKET_NUMBER_MASK,
                               rail->port->index, (uint16_t)ib_max_reads(rail->port)};
    lane->rail = rail;
    lane->first_packet = own->first_packet;
    rail->users += lane == lane->conn->lanes;
    ib_rail_wake(rail);
    return lane->conn->kind->open_lane(lane, &own->port.qp_number, reason);
}

static ucs_status_t connect_lane(ib_lane_t *lane, const ib_lane_address_t *peer,
                                 ucs_reason_t *reason)
{
    const ib_kind_t *kind = lane->conn->kind;

    if (ib_affinity(&lane->rail->address, &peer->port, kind->trait) == 0 ||
        peer->device >= UCT_MAX_DEVICES) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has no port for %s",
                        lane->rail->port->name);
    }
    lane->peer = *peer;
    return kind->connect_lane != NULL ? kind->connect_lane(lane, reason) : UCS_OK;
}

static void close_lane(ib_lane_t *lane)
{
    if (lane->rail != NULL) {
        ucs_list_remove(&lane->wait_link);
        lane->conn->kind->close_lane(lane);
        lane->rail->users -= lane == lane->conn->lanes;
        ib_rail_wake(lane->rail);
        lane->rail = NULL;
    }
}

/* False if the connection has failed. */
static bool check_lane(ib_conn_t *conn, unsigned index, ucs_status_t status, const char *why)
{
    if (status != UCS_OK && index == 0) {
        ib_conn_fail(conn, status, why);
    } else if (status != UCS_OK) {
        ucs_diag("%s: going without a further rail: %s", conn->base.transport->name, why);
        close_lane(&conn->lanes[index]);
    }
    return conn->state != IB_FAILED;
}

/* The rail for a further lane: the best for the peer's port or, without one, the nearest. */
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
            ucs_place_keeps_up(&rail->port->place, conn->target.rail->port->place.bandwidth);

        for (unsigned j = 0; j < index; j++) {
            is_free &= conn->lanes[j].rail != rail;
        }
        if (is_free && affinity > best) {
            best = affinity;
            found = rail;
        }
    }
    return found;
}

bool ib_lanes_open(ib_conn_t *conn, ib_lane_address_t *own, const ib_lane_address_t *peers)
{
    conn->base.device = conn->target.rail->port->name;
    for (unsigned i = 0; i < conn->kind->max_lanes; i++) {
        ib_rail_t *rail =
            i == 0 ? conn->target.rail : spare_rail(conn, i, peers != NULL ? &peers[i].port : NULL);
        ucs_reason_t reason;
        ucs_status_t status;

        if (rail == NULL) {
            continue;
        }
        status = open_lane(&conn->lanes[i], rail, &own[i], &reason);
        if (status == UCS_OK && peers != NULL) {
            status = connect_lane(&conn->lanes[i], &peers[i], &reason);
        }
        if (status != UCS_OK) {
            own[i].port.traits = 0;
        }
        if (!check_lane(conn, i, status, reason.text)) {
            return false;
        }
    }
    return true;
}

bool ib_lanes_connect(ib_conn_t *conn, const ib_lane_address_t *peers)
{
    for (unsigned i = 0; i < IB_MAX_LANES; i++) {
        ucs_reason_t reason;

        if (conn->lanes[i].rail != NULL &&
            !check_lane(conn, i, connect_lane(&conn->lanes[i], &peers[i], &reason), reason.text)) {
            return false;
        }
    }
    return true;
}

void ib_lanes_close(ib_conn_t *conn)
{
    for (unsigned i = 0; i < IB_MAX_LANES; i++) {
        close_lane(&conn->lanes[i]);
    }
}

/* An offered connection is silent, so it fails only after it is accepted. */
void ib_lanes_leave_lost_rails(ib_conn_t *conn)
{
    const ib_rail_t *first = conn->lanes->rail;

    for (ib_lane_t *lane = conn->lanes + 1; lane < conn->lanes + IB_MAX_LANES; lane++) {
        if (lane->rail != NULL && lane->rail->is_lost && !lane->has_failed) {
            lane->has_failed = true;
            ib_conn_schedule(conn);
        }
    }
    if (first != NULL && first->is_lost && conn->state != IB_OFFERED) {
        conn->is_peer_gone = true; /* nothing reaches memory through that rail */
        ib_conn_fail(conn, UCS_ERR_IO_ERROR, IB_RAIL_IS_LOST);
    }
}

void ib_lane_wait(ib_lane_t *lane)
{
    ucs_list_append_once(&lane->rail->waiters, &lane->wait_link);
    ib_rail_wake(lane->rail);
}
