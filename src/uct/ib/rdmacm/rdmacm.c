/* rdmacm as a transport, and its server side: listening, and answering lookups. */
#include <uct/ib/rdmacm/rdmacm.h>

#include <stdlib.h>
#include <unistd.h>

/* Only an accepted lookup is documented to carry data, so every refusal travels in one. */
static void rdmacm_reject(uct_conn_t *offered, ucs_status_t status)
{
    rdmacm_socket_t *sock = rdmacm_socket_of(offered);
    ib_lookup_reply_t reply = {IB_LOOKUP_MAGIC, status};
    struct rdma_conn_param answer = {&reply, .private_data_len = sizeof(reply)};

    if (sock->is_offered && sock->owner == getpid()) {
        rdmacm.rdma_accept(sock->id, &answer);
    }
    rdmacm_socket_destroy(sock);
}

static void rdmacm_disconnect(uct_conn_t *conn)
{
    rdmacm_reject(conn, UCS_ERR_CONNECTION_RESET);
}

static bool can_connect_back(const ib_hub_t *hub, const ib_lookup_t *lookup)
{
    ib_port_address_t port;
    bool can = false;

    memcpy(&port, lookup->address + offsetof(ib_address_t, ports), sizeof(port));
    for (unsigned i = 0; i < hub->rail_count; i++) {
        for (unsigned j = 0; j < hub->iface_count; j++) {
            can |= ib_affinity(&hub->rails[i].address, &port, hub->ifaces[j].kind->trait) > 0;
        }
    }
    return can;
}

static void on_request(rdmacm_socket_t *listening, struct rdma_cm_id *id, const ib_lookup_t *lookup)
{
    uct_iface_t *iface = listening->conn.iface;
    rdmacm_socket_t *sock = rdmacm_socket_create(iface);

    if (sock == NULL || rdmacm.rdma_migrate_id(id, sock->channel) != 0) {
        ucs_reason_t reason;

        ucs_fail_errno(&reason, "dropping a connection request");
        ucs_error("%s", reason.text);
        rdmacm.rdma_destroy_id(id);
        if (sock != NULL) {
            rdmacm_socket_destroy(sock);
        }
        return;
    }
    sock->id = id;
    sock->is_offered = true;
    sock->lookup = *lookup;
    sock->conn.peer_address = (uct_bytes_t){sock->lookup.address, sizeof(lookup->address)};
    if (lookup->magic != IB_LOOKUP_MAGIC || lookup->version != IB_WIRE_VERSION ||
        lookup->offer_length > sizeof(lookup->offer) ||
        !can_connect_back(rdmacm_hub_of(listening), lookup)) {
        rdmacm_reject(&sock->conn, UCS_ERR_NOT_CONNECTED);
        return;
    }
    iface->params.upcalls->on_offer(iface, &listening->listener, &sock->conn,
                                    (uct_bytes_t){sock->lookup.offer, lookup->offer_length});
}

static unsigned on_listener_event(ucs_watch_t *watch, uint32_t events)
{
    rdmacm_socket_t *listening = ucs_container_of(watch, rdmacm_socket_t, watch);
    struct rdma_cm_event event;
    ib_lookup_t lookup;

    (void)events;
    if (!rdmacm_read_event(listening, &event, &lookup, sizeof(lookup))) {
        return 0;
    }
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        on_request(listening, event.id, &lookup);
    } else {
        ucs_warn("the listener on %s: %s", ucs_sockaddr_text(&listening->listener.address).text,
                 rdmacm.rdma_event_str(event.event));
    }
    /* librdmacm keeps the device open for its ids, and its removal may be waiting for that. */
    if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL && event.id == listening->id) {
        rdmacm.rdma_destroy_id(listening->id);
        listening->id = NULL;
    }
    return 1;
}

static ucs_status_t rdmacm_listen(uct_iface_t *iface, const ucs_sockaddr_t *address,
                                  uct_listener_t **listener, ucs_reason_t *reason)
{
    ucs_sockaddr_t unconnected;
    rdmacm_socket_t *sock = NULL;
    ucs_status_t status = rdmacm_socket_bind(iface, *address, on_listener_event, &sock, reason);

    if (sock == NULL) {
        return status;
    }
    if (rdmacm.rdma_listen(sock->id, SOMAXCONN) != 0) {
        status = ucs_fail_errno(reason, "listening");
        rdmacm_socket_destroy(sock);
        return status;
    }
    rdmacm_sockaddrs(&sock->conn, &sock->listener.address, &unconnected);
    *listener = &sock->listener;
    return UCS_OK;
}

static void rdmacm_unlisten(uct_listener_t *listener)
{
    rdmacm_socket_destroy(ucs_container_of(listener, rdmacm_socket_t, listener));
}

static ucs_status_t cm_domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                   ucs_reason_t *reason)
{
    ucs_status_t status = uct_ud_transport.domain_open(config, domain, reason);

    if (status == UCS_OK && (status = rdmacm_load(reason)) != UCS_OK) {
        ib_domain_close(*domain);
        *domain = NULL;
    }
    return status;
}

static ucs_status_t cm_open(uct_domain_t *domain, const uct_iface_params_t *params,
                            uct_iface_t **iface_p, ucs_reason_t *reason)
{
    uct_iface_t *iface;

    (void)domain;
    if (params->sibling == NULL) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "it needs rc, dc or ud in use");
    }
    if (rdmacm_load(reason) != UCS_OK) {
        return UCS_ERR_UNSUPPORTED;
    }
    iface = malloc(sizeof(*iface));
    if (iface == NULL) {
        return ucs_fail_memory(reason);
    }
    *iface = (uct_iface_t){&uct_rdmacm_transport, .params = *params};
    *iface_p = iface;
    return UCS_OK;
}

static void cm_close(uct_iface_t *iface)
{
    free(iface);
}

static bool cm_arm(uct_iface_t *iface)
{
    (void)iface;
    return true;
}

const uct_transport_t uct_rdmacm_transport = {
    RDMACM_IDENTITY,
    .domain_open = cm_domain_open,
    .domain_close = ib_domain_close,
    .open = cm_open,
    .close = cm_close,
    .arm = cm_arm,
    .disconnect = rdmacm_disconnect,
    .listen = rdmacm_listen,
    .unlisten = rdmacm_unlisten,
    .dial = rdmacm_dial,
    .reject = rdmacm_reject,
    .sockaddrs = rdmacm_sockaddrs,
};
