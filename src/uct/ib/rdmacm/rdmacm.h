/*
 * rdmacm: listeners at the IP addresses of RDMA ports. It only introduces a client, by one service
 * lookup that carries the offer and the client's address on that port. The server connects back.
 * The lookup travels in the clear, so that address has a ticket in place of the worker's secret.
 */
#ifndef UCT_IB_RDMACM_RDMACM_H
#define UCT_IB_RDMACM_RDMACM_H

#include <rdma/rdma_cma.h>
#include <uct/ib/ib.h>

/* clang-format off */
#define RDMACM(X)                                                                                 \
    X(rdma_create_event_channel) X(rdma_destroy_event_channel) X(rdma_create_id)                  \
    X(rdma_destroy_id) X(rdma_migrate_id) X(rdma_bind_addr) X(rdma_listen) X(rdma_resolve_addr)   \
    X(rdma_resolve_route) X(rdma_connect) X(rdma_accept) X(rdma_get_cm_event)                     \
    X(rdma_ack_cm_event) X(rdma_event_str)
/* clang-format on */

typedef struct {
    RDMACM(UCS_LIBRARY_MEMBER)
} rdmacm_calls_t;

extern rdmacm_calls_t rdmacm;

/*
 * A listener, a client's request, or the same request at the server. Each has an event channel of
 * its own, so that any worker, on any thread, can answer a request.
 */
typedef struct {
    uct_conn_t conn;
    uct_listener_t listener;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    struct rdma_cm_id *probe; /* a client's lookup of port 0; NULL once that is answered */
    ucs_sockaddr_t destination;
    pid_t owner;
    bool is_offered;
    ucs_watch_t watch;
    ucs_timer_t timer;
    ib_lookup_t lookup;
    ib_ticket_t ticket; /* a client's */
} rdmacm_socket_t;

static inline rdmacm_socket_t *rdmacm_socket_of(uct_conn_t *conn)
{
    return ucs_container_of(conn, rdmacm_socket_t, conn);
}

static inline ib_hub_t *rdmacm_hub_of(const rdmacm_socket_t *sock)
{
    return ib_iface_of(sock->conn.iface->params.sibling)->hub;
}

/* rdmacm_socket.c */
ucs_status_t rdmacm_load(ucs_reason_t *reason);
/* Creates a socket that has no id yet. NULL, with errno set, if it fails. */
rdmacm_socket_t *rdmacm_socket_create(uct_iface_t *iface);
/* Creates a socket with an id at that address, and watches its channel. */
ucs_status_t rdmacm_socket_bind(uct_iface_t *iface, ucs_sockaddr_t address,
                                unsigned (*ready)(ucs_watch_t *watch, uint32_t events),
                                rdmacm_socket_t **sock_p, ucs_reason_t *reason);
void rdmacm_socket_destroy(rdmacm_socket_t *sock);
/* Copies an event and its data, and acknowledges it, so that its id can be moved or destroyed. */
bool rdmacm_read_event(rdmacm_socket_t *sock, struct rdma_cm_event *kept, void *data, size_t room);
void rdmacm_sockaddrs(uct_conn_t *conn, ucs_sockaddr_t *local, ucs_sockaddr_t *remote);

/* rdmacm_client.c */
ucs_status_t rdmacm_dial(uct_iface_t *iface, const uct_dial_t *dial, uct_conn_t **conn_p,
                         ucs_reason_t *reason);

#endif
