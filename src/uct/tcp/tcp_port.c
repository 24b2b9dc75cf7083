/* Listening sockets: a worker's own port, and listeners. */
#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/openssl.h>
#include <ucs/sys/sys.h>

enum { PORT_TRIES = 32 /* to find a number that is free at every allowed IP address */ };

/* `port` has its interface, id and secret. */
static ucs_status_t open_port(tcp_port_t *port, const ucs_sockaddr_t *address, ucs_reason_t *reason)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_status_t status;

    uct_acceptor_init(&port->acceptor, port->iface->base.params.events, fd, &tcp_acceptor_ops);
    if (fd >= 0) {
        tcp_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        tcp_buffers_set(port->iface->base.params.config, fd);
        tcp_congestion_begin(port->iface, fd);
        /* A device's IPv6 address cannot be bound until the kernel has checked it for duplicates.
         */
        if (port->id != 0) {
            tcp_set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
        }
        if (address->any.sa_family == AF_INET6) {
            tcp_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        }
        if (bind(fd, &address->any, ucs_sockaddr_length(address)) == 0 &&
            uct_acceptor_listen(&port->acceptor)) {
            port->base.address = ucs_sockaddr_local(fd);
            return UCS_OK;
        }
    }
    if (errno == EADDRINUSE && ucs_sockaddr_port(address) == 0) {
        status = ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                          "no port is free; widen net.ipv4.ip_local_port_range");
    } else if (errno == EADDRINUSE) {
        status = ucs_fail(reason, UCS_ERR_BUSY, "the port is in use");
    } else if (errno == EADDRNOTAVAIL) {
        status = ucs_fail(reason, UCS_ERR_INVALID_ADDR, "no device on this host has that address");
    } else {
        status = ucs_fail_errno(reason, "listening");
    }
    uct_acceptor_close(&port->acceptor);
    return status;
}

ucs_status_t tcp_listen(uct_iface_t *iface, const ucs_sockaddr_t *address,
                        uct_listener_t **listener, ucs_reason_t *reason)
{
    tcp_port_t *port = malloc(sizeof(*port));
    ucs_status_t status;

    if (port == NULL) {
        return ucs_fail_memory(reason);
    }
    *port = (tcp_port_t){.iface = tcp_iface_of(iface)};
    status = ucs_openssl_load(reason);
    if (status == UCS_OK) {
        status = open_port(port, address, reason);
    }
    if (status != UCS_OK) {
        free(port);
        return status;
    }
    *listener = &port->base;
    return UCS_OK;
}

void tcp_unlisten(uct_listener_t *listener)
{
    tcp_port_t *port = ucs_container_of(listener, tcp_port_t, base);

    uct_acceptor_close(&port->acceptor);
    free(port);
}

void tcp_close_own_port(tcp_iface_t *iface)
{
    for (; iface->port_count > 0; iface->port_count--) {
        uct_acceptor_close(&iface->ports[iface->port_count - 1].acceptor);
    }
}

/* Opens a socket at each host, all with one number. If that is 0, the first socket picks it. */
static ucs_status_t open_at_each(tcp_iface_t *iface, tcp_address_t *own, const tcp_host_t *hosts,
                                 unsigned count, ucs_reason_t *reason)
{
    for (; iface->port_count < count; iface->port_count++) {
        ucs_sockaddr_t address = tcp_sockaddr_of(&hosts[iface->port_count], own->port);
        tcp_port_t *port = &iface->ports[iface->port_count];
        ucs_status_t status;

        *port = (tcp_port_t){.iface = iface, .id = own->id, .secret = own->secret};
        status = open_port(port, &address, reason);
        if (status != UCS_OK) {
            tcp_close_own_port(iface);
            return status;
        }
        own->port = ucs_sockaddr_port(&port->base.address);
    }
    return UCS_OK;
}

/* If every device is allowed, one socket serves them all: dual-stack, if any has IPv6. */
ucs_status_t tcp_open_own_port(tcp_iface_t *iface, ucs_reason_t *reason)
{
    const ucs_config_entry_t *range = ucs_config_entry(iface->base.params.config, &tcp_port_range);
    tcp_address_t own = {iface->network,   ucs_random(),     0,
                         TCP_WIRE_VERSION, uct_secret_new(), {{0}}};
    size_t length = tcp_pack_hosts(iface->domain, &own);
    unsigned count = (unsigned)((length - offsetof(tcp_address_t, hosts)) / sizeof(tcp_host_t));
    const tcp_host_t *hosts = own.hosts;
    tcp_host_t any = {.ip_version = 4};
    ucs_status_t status = UCS_ERR_BUSY;

    if (iface->domain->takes_any_device) {
        for (unsigned i = 0; i < count; i++) {
            any.ip_version = ucs_max(any.ip_version, own.hosts[i].ip_version);
        }
        hosts = &any;
        count = 1;
    }
    iface->ports = calloc(count, sizeof(*iface->ports));
    if (iface->ports == NULL) {
        return ucs_fail_memory(reason);
    }
    for (size_t port = range->value.pair[0]; status == UCS_ERR_BUSY && port <= range->value.pair[1];
         port++) {
        for (int tries = port == 0 ? PORT_TRIES : 1; status == UCS_ERR_BUSY && tries > 0; tries--) {
            own.port = (uint16_t)port;
            status = open_at_each(iface, &own, hosts, count, reason);
        }
    }
    if (status == UCS_ERR_BUSY) {
        ucs_reason_set(reason, "every port of UCX_TCP_PORT_RANGE=%s is in use", range->text);
    }
    iface->base.address_length = length;
    memcpy(iface->base.address, &own, length);
    return status;
}
