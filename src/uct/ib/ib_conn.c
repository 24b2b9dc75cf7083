/* A connection apart from its handshake, its flows and its data. */
#include <uct/ib/ib.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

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

static void report(ib_conn_t *conn, ucs_status_t status, const char *why)
{
    free(conn->why);
    conn->status = status;
    conn->why = strdup(why);
    ib_conn_schedule(conn);
}

void ib_conn_fail(ib_conn_t *conn, ucs_status_t status, const char *why)
{
    if (conn->state != IB_FAILED) {
        conn->state = IB_FAILED;
        conn->kind->stop(conn);
        report(conn, status, why);
    }
}

void ib_conn_halt(ib_conn_t *conn)
{
    if (!conn->is_halted && conn->base.reads_on) {
        conn->owes_end = true;
        ib_conn_schedule(conn);
    }
    conn->is_halted = true;
}

void ib_conn_on_end(ib_conn_t *conn)
{
    report(conn, UCS_ERR_CONNECTION_RESET, "it has closed the connection");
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
    } else if (conn->state < IB_OFFERED) {
        conn->base.iface->params.upcalls->on_writable(&conn->base); /* its turn has come */
    }
    if (status != UCS_OK && ib_conn_is_read(conn)) {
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
    } else if (ib_conn_is_read(conn)) {
        conn->base.iface->params.upcalls->on_message(&conn->base, &message);
    }
}

void ib_disconnect(uct_conn_t *base)
{
    ib_conn_t *conn = ib_conn_of(base);

    ib_handshake_pass_turn(conn);
    if (!ucs_events_inherited(conn->hub->events)) {
        conn->kind->stop(conn);
        for (unsigned i = 0; i < IB_MAX_FLOWS; i++) {
            ib_flow_close(&conn->flows[i]);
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
