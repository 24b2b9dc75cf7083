/* What both ends use: librdmacm, and an id with its event channel. */
#include <uct/ib/rdmacm/rdmacm.h>

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define SYMBOL(name) UCS_LIBRARY_SYMBOL(rdmacm, name)

rdmacm_calls_t rdmacm;

ucs_status_t rdmacm_load(ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {RDMACM(SYMBOL){0}};
    static ucs_library_t library = {"librdmacm.so.1", .symbols = symbols};

    return ucs_library_load(&library, reason);
}

/* A forked child shares the ids with its parent, and must not destroy them. */
void rdmacm_socket_destroy(rdmacm_socket_t *sock)
{
    if (sock->watch.wanted != 0) {
        ucs_watch_set(sock->conn.iface->params.events, &sock->watch, 0);
    }
    ucs_timer_stop(&sock->timer);
    ucs_list_remove(&sock->ticket.link);
    if (sock->probe != NULL && sock->owner == getpid()) {
        rdmacm.rdma_destroy_id(sock->probe);
    }
    if (sock->id != NULL && sock->owner == getpid()) {
        rdmacm.rdma_destroy_id(sock->id);
    }
    if (sock->channel != NULL) {
        ucs_fork_forget(sock->channel->fd);
        rdmacm.rdma_destroy_event_channel(sock->channel);
    }
    free(sock);
}

rdmacm_socket_t *rdmacm_socket_create(uct_iface_t *iface)
{
    rdmacm_socket_t *sock = calloc(1, sizeof(*sock));

    if (sock == NULL || (sock->channel = rdmacm.rdma_create_event_channel()) == NULL) {
        free(sock);
        return NULL;
    }
    fcntl(sock->channel->fd, F_SETFL, O_NONBLOCK);
    sock->conn = (uct_conn_t){iface->transport, iface, .device = "ip",
                              .no_copy_reason = "rdmacm carries no data"};
    sock->owner = getpid();
    ucs_timer_init(&sock->timer, NULL);
    ucs_list_init(&sock->ticket.link);
    return sock;
}

/* A port that a wildcard address holds gives the same error as an address that is not here. */
static bool bind_id(struct rdma_cm_id *id, ucs_sockaddr_t address)
{
    if (rdmacm.rdma_bind_addr(id, &address.any) == 0) {
        return true;
    }
    if (errno == EADDRNOTAVAIL && ucs_sockaddr_port(&address) != 0) {
        ucs_sockaddr_set_port(&address, 0);
        errno = rdmacm.rdma_bind_addr(id, &address.any) == 0 ? EADDRINUSE : EADDRNOTAVAIL;
    }
    return false;
}

/* A loopback address would stand for some device, and so for more than this host. */
ucs_status_t rdmacm_socket_bind(uct_iface_t *iface, ucs_sockaddr_t address,
                                unsigned (*ready)(ucs_watch_t *watch, uint32_t events),
                                rdmacm_socket_t **sock_p, ucs_reason_t *reason)
{
    rdmacm_socket_t *sock = ucs_sockaddr_is_loopback(&address) ? NULL : rdmacm_socket_create(iface);
    ucs_status_t status;

    if (sock != NULL) {
        sock->watch = (ucs_watch_t){sock->channel->fd, 0, ready};
        if (rdmacm.rdma_create_id(sock->channel, &sock->id, NULL, RDMA_PS_UDP) == 0 &&
            bind_id(sock->id, address) &&
            ucs_watch_set(iface->params.events, &sock->watch, EPOLLIN)) {
            *sock_p = sock;
            return UCS_OK;
        }
    }
    if (ucs_sockaddr_is_loopback(&address) || errno == ENODEV || errno == EADDRNOTAVAIL) {
        status = ucs_fail(reason, UCS_ERR_INVALID_ADDR, "no RDMA device has that address");
    } else {
        status = errno == EADDRINUSE ? ucs_fail(reason, UCS_ERR_BUSY, "the port is in use")
                                     : ucs_fail_errno(reason, "binding");
    }
    if (sock != NULL) {
        rdmacm_socket_destroy(sock);
    }
    return status;
}

void rdmacm_sockaddrs(uct_conn_t *conn, ucs_sockaddr_t *local, ucs_sockaddr_t *remote)
{
    struct rdma_cm_id *id = rdmacm_socket_of(conn)->id;

    ucs_sockaddr_import(local, &(ucs_sock_addr_t){rdma_get_local_addr(id), sizeof(*local)});
    ucs_sockaddr_import(remote, &(ucs_sock_addr_t){rdma_get_peer_addr(id), sizeof(*remote)});
}

bool rdmacm_read_event(rdmacm_socket_t *sock, struct rdma_cm_event *kept, void *data, size_t room)
{
    struct rdma_cm_event *event;

    if (rdmacm.rdma_get_cm_event(sock->channel, &event) != 0) {
        return false;
    }
    *kept = *event;
    memset(data, 0, room);
    if ((event->event == RDMA_CM_EVENT_CONNECT_REQUEST ||
         event->event == RDMA_CM_EVENT_ESTABLISHED) &&
        event->param.ud.private_data != NULL) {
        memcpy(data, event->param.ud.private_data, ucs_min(room, event->param.ud.private_data_len));
    }
    rdmacm.rdma_ack_cm_event(event);
    return true;
}
