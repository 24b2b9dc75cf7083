/* A connection's life apart from its greeting: its segments, joining two, and its end. */
#include <uct/sm/sm.h>

#include <stdlib.h>
#include <sys/mman.h>
#include <ucs/sys/shm.h>

sm_conn_t *sm_conn_create(uct_iface_t *iface, int fd)
{
    sm_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn == NULL) {
        ucs_close(&fd);
        return NULL;
    }
    conn->base = (uct_conn_t){.transport = &uct_sm_transport, .iface = iface, .device = "memory"};
    conn->socket = (sm_watch_t){{.fd = fd}, conn};
    conn->crossed_socket = (sm_watch_t){{.fd = -1}, conn};
    conn->process = conn->crossed_socket;
    ucs_list_init(&conn->polled_link);
    ucs_list_init(&conn->busy_link);
    ucs_list_init(&conn->idle.in_use_link);
    ucs_list_init(&conn->copies);
    ucs_list_init(&conn->relay.asked);
    ucs_list_init(&conn->link);
    return conn;
}

/*
 * Rings and segments are mapped apart to save page tables: many peers' segments then share one, and
 * a ring that is aligned has one of its own, which it can give back.
 */
ucs_status_t sm_conn_map(sm_conn_t *conn, int fd, bool has_connected, ucs_reason_t *reason)
{
    const size_t ring_bytes = SM_RING_BYTES;
    size_t stride = sm_segment_stride();
    void *rings, *segments;
    ucs_status_t status = ucs_shm_check(fd, sm_file_size(), reason);

    if (status == UCS_OK) {
        status = ucs_shm_map_part(fd, 2 * stride, 2 * ring_bytes, ring_bytes, &rings, reason);
    }
    if (status != UCS_OK) {
        return status;
    }
    status = ucs_shm_map_part(fd, 0, 2 * stride, 1, &segments, reason);
    if (status != UCS_OK) {
        munmap(rings, 2 * ring_bytes);
        return status;
    }
    /* A huge page is too much for an idle peer. */
    madvise(rings, 2 * ring_bytes, MADV_NOHUGEPAGE);
    madvise(segments, 2 * stride, MADV_NOHUGEPAGE);
    conn->tx_ring = (char *)rings + (has_connected ? 0 : ring_bytes);
    conn->rx_ring = (char *)rings + (has_connected ? ring_bytes : 0);
    conn->tx = (void *)((char *)segments + (has_connected ? 0 : stride));
    conn->rx = (void *)((char *)segments + (has_connected ? stride : 0));
    return UCS_OK;
}

void sm_conn_unmap(sm_conn_t *conn)
{
    if (conn->tx != NULL) {
        munmap(conn->tx, sm_segment_stride());
        munmap(conn->rx, sm_segment_stride());
        munmap(conn->tx_ring, SM_RING_BYTES);
        munmap(conn->rx_ring, SM_RING_BYTES);
    }
    conn->tx = conn->rx = NULL;
}

void sm_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    sm_conn_t *conn = sm_conn_of(offered);

    (void)iface;
    conn->rx->accepted_alone = 1;
    sm_conn_watch(conn);
}

/* Each side goes on writing to the segment that it made, and the other two go unused. */
bool sm_join(uct_conn_t *base, uct_conn_t *offered)
{
    sm_conn_t *conn = sm_conn_of(base);
    sm_conn_t *other = sm_conn_of(offered);
    sm_segment_t *unused = conn->rx;
    char *unused_ring = conn->rx_ring;

    if (!conn->may_join || conn->tx->accepted_alone || conn->upcalls_ended || conn->peer_gone) {
        return false;
    }
    conn->may_join = false;
    conn->rx = other->rx;
    conn->rx_ring = other->rx_ring;
    if (conn->halted) {
        conn->rx->receiver_halted = 1;
    }
    sm_conn_add_socket(conn, other->socket.watch.fd);
    conn->is_cut_off = other->is_cut_off;
    other->rx = unused;
    other->rx_ring = unused_ring;
    sm_conn_unmap(other);
    free(other);
    sm_conn_watch(conn);
    return true;
}

/* A forked child may hold a copy of the socket, which would keep a plain close from showing. */
static void tell_peer_of_end(sm_conn_t *conn)
{
    if (ucs_events_inherited(conn->base.iface->params.events)) {
        return;
    }
    if (conn->tx != NULL) {
        conn->tx->sender_halted = 1;
        conn->rx->receiver_halted = 1;
    }
    if (conn->socket.watch.fd >= 0) {
        shutdown(conn->socket.watch.fd, SHUT_WR);
    }
}

bool sm_halt(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);

    if (!conn->halted) {
        tell_peer_of_end(conn);
    }
    conn->halted = true;
    conn->blocked = conn->owes_writable = false;
    conn->upcalls_ended |= !base->reads_on;
    if (conn->upcalls_ended) {
        ucs_list_remove(&conn->polled_link);
    }
    if (conn->upcalls_ended || conn->failure == UCS_OK) {
        ucs_list_remove(&conn->busy_link);
    }
    return sm_copy_abandon(conn);
}

void sm_disconnect(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);

    uct_visitor_leave(&conn->visitor);
    sm_conn_stop_watching(conn);
    if (!conn->halted) {
        tell_peer_of_end(conn);
    }
    ucs_close(&conn->socket.watch.fd);
    ucs_close(&conn->crossed_socket.watch.fd);
    ucs_list_remove(&conn->polled_link);
    ucs_list_remove(&conn->busy_link);
    ucs_list_remove(&conn->idle.in_use_link);
    sm_conn_unmap(conn);
    if (conn->gate != NULL) {
        munmap(conn->gate, sizeof(*conn->gate));
    }
    free(conn->pending);
    free(conn->failure_reason);
    free(conn);
}
