/*
 * A connection apart from its handshake and its data: its life, and the rails that it takes. It
 * needs its first flow, and goes without any other that fails.
 */
#include <uct/ib/ib.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

enum { PACKET_NUMBER_MASK = 0xffffff };

ib_conn_t *ib_conn_create(ib_iface_t *iface, uint64_t id)
{
    ib_hub_t *hub = iface->hub;
    ib_conn_t *conn = calloc(1, iface->kind->conn_size);

    if (conn == NULL) {
        return NULL;
    }
    conn->base = (uct_conn_t){iface->kind->transport, &iface->base,
                              .device = hub->rails->port->name, .peer_name = "a peer"};
    conn->entry.key = id;
    conn->hub = hub;
    conn->kind = iface->kind;
    ucs_list_init(&conn->due_link);
    ucs_list_init(&conn->tick_link);
    for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
        conn->flows[i].conn = conn;
        ucs_list_init(&conn->flows[i].wait_link);
    }
    conn->kind->init(conn);
    ucs_hash_insert(&hub->by_id, &conn->entry);
    ucs_list_append(&hub->conns, &conn->link);
    ucs_timer_start_once(hub->events, &hub->keepalive, hub->options->keepalive);
    return conn;
}

void ib_conn_change_id(ib_conn_t *conn, uint64_t id)
{
    ucs_hash_remove(&conn->hub->by_id, &conn->entry);
    conn->entry.key = id;
    conn->kind->init(conn); /* ud's packet numbers start from the id */
    ucs_hash_insert(&conn->hub->by_id, &conn->entry);
}

void ib_conn_schedule(ib_conn_t *conn)
{
    ucs_list_append_once(&conn->hub->due, &conn->due_link);
    conn->hub->polled_iface->active = true;
}

void ib_conn_fail(ib_conn_t *conn, ucs_status_t status, const char *why)
{
    if (conn->state != IB_FAILED) {
        conn->state = IB_FAILED;
        conn->status = status;
        conn->why = strdup(why);
        conn->kind->stop(conn);
        ib_conn_schedule(conn);
    }
}

void ib_conn_notify(ib_conn_t *conn)
{
    if (conn->owes_writable && !conn->is_halted && conn->state == IB_RUNNING) {
        conn->owes_writable = false;
        conn->base.iface->params.upcalls->on_writable(&conn->base);
    }
}

void ib_conn_advance(ib_conn_t *conn)
{
    ucs_status_t status = conn->status;
    ucs_reason_t reason;

    if (conn->base.is_open) {
        conn->kind->resume(conn);
    }
    if (status != UCS_OK && !conn->is_halted) {
        ucs_reason_set(&reason, "%s", conn->why != NULL ? conn->why : ucs_status_string(status));
        conn->status = UCS_OK;
        conn->base.iface->params.upcalls->on_failure(&conn->base, status, reason.text);
    }
}

void ib_on_frame(ib_rail_t *rail, const ib_frame_t *frame, size_t length)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&rail->hub->by_id, frame->connection);
    ib_conn_t *conn = entry != NULL ? ucs_container_of(entry, ib_conn_t, entry) : NULL;

    if (ucs_unlikely(frame->type >= IB_PING)) {
        ib_on_control(rail, conn, frame, length);
        return;
    }
    if (ucs_unlikely(conn != NULL && conn->state == IB_WELCOMING)) {
        ib_handshake_finish(conn); /* its READY is late, or lost */
    }
    if (ucs_likely(conn != NULL && conn->state == IB_RUNNING)) {
        conn->kind->on_frame(conn, frame, length);
    }
}

void ib_conn_deliver(ib_conn_t *conn, const ib_frame_t *frame, const char *bytes, size_t length)
{
    size_t header_length = frame->header_length;
    uct_message_t message = {{bytes, (uint32_t)header_length, frame->id},
                             bytes + header_length,
                             length - header_length,
                             length - header_length};

    if (ucs_unlikely(header_length > ucs_min(length, UCT_MAX_HEADER))) {
        ib_conn_fail(conn, UCS_ERR_IO_ERROR, "it sent a malformed frame");
    } else if (ucs_likely(!conn->is_halted)) {
        conn->base.iface->params.upcalls->on_message(&conn->base, &message);
    }
}

static ucs_status_t open_flow(ib_flow_t *flow, ib_rail_t *rail, ib_flow_address_t *own,
                              ucs_reason_t *reason)
{
    *own = (ib_flow_address_t){rail->address, (uint32_t)ucs_random() & PACKET_NUMBER_MASK,
                               rail->port->index, (uint16_t)ib_max_reads(rail->port)};
    flow->rail = rail;
    flow->first_packet = own->first_packet;
    rail->users += flow == flow->conn->flows;
    ib_rail_wake(rail);
    return flow->conn->kind->open_flow(flow, &own->port.qp_number, reason);
}

static ucs_status_t connect_flow(ib_flow_t *flow, const ib_flow_address_t *peer,
                                 ucs_reason_t *reason)
{
    const ib_kind_t *kind = flow->conn->kind;

    if (ib_affinity(&flow->rail->address, &peer->port, kind->trait) == 0 ||
        peer->device >= UCT_MAX_DEVICES) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has no port for %s",
                        flow->rail->port->name);
    }
    flow->peer = *peer;
    return kind->connect_flow != NULL ? kind->connect_flow(flow, reason) : UCS_OK;
}

static void close_flow(ib_flow_t *flow)
{
    if (flow->rail != NULL) {
        ucs_list_remove(&flow->wait_link);
        flow->conn->kind->close_flow(flow);
        flow->rail->users -= flow == flow->conn->flows;
        ib_rail_wake(flow->rail);
        flow->rail = NULL;
    }
}

/* Acts on the result of setting up one flow. False if the connection has failed. */
static bool check_flow(ib_conn_t *conn, unsigned index, ucs_status_t status, const char *why)
{
    if (status != UCS_OK && index == 0) {
        ib_conn_fail(conn, status, why);
    } else if (status != UCS_OK) {
        ucs_diag("%s: going without a further rail: %s", conn->base.transport->name, why);
        close_flow(&conn->flows[index]);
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

bool ib_flows_open(ib_conn_t *conn, ib_flow_address_t *own, const ib_flow_address_t *peers)
{
    conn->base.device = conn->dest.rail->port->name;
    for (unsigned i = 0; i < conn->kind->max_flows; i++) {
        ib_rail_t *rail =
            i == 0 ? conn->dest.rail : spare_rail(conn, i, peers != NULL ? &peers[i].port : NULL);
        ucs_reason_t reason;
        ucs_status_t status;

        if (rail == NULL) {
            continue;
        }
        status = open_flow(&conn->flows[i], rail, &own[i], &reason);
        if (status == UCS_OK && peers != NULL) {
            status = connect_flow(&conn->flows[i], &peers[i], &reason);
        }
        if (status != UCS_OK) {
            own[i].port.traits = 0;
        }
        if (!check_flow(conn, i, status, reason.text)) {
            return false;
        }
    }
    return true;
}

bool ib_flows_connect(ib_conn_t *conn, const ib_flow_address_t *peers)
{
    for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
        ucs_reason_t reason;

        if (conn->flows[i].rail != NULL &&
            !check_flow(conn, i, connect_flow(&conn->flows[i], &peers[i], &reason), reason.text)) {
            return false;
        }
    }
    return true;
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

void ib_disconnect(uct_conn_t *base)
{
    ib_conn_t *conn = ib_conn_of(base);

    if (!ucs_events_inherited(conn->hub->events)) {
        conn->kind->stop(conn);
        for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
            close_flow(&conn->flows[i]);
        }
        ib_conn_send_control(conn, IB_RESET);
    }
    for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
        ucs_list_remove(&conn->flows[i].wait_link);
    }
    ucs_hash_remove(&conn->hub->by_id, &conn->entry);
    ucs_list_remove(&conn->link);
    ucs_list_remove(&conn->due_link);
    ucs_list_remove(&conn->tick_link);
    free(conn->handshake);
    free(conn->why);
    free(conn);
}
