/* The hosts in a worker's address: which of ours go into it, and which of a peer's to try. */
#include <uct/tcp/tcp.h>

#include <string.h>

tcp_host_t tcp_host_of(const ucs_sockaddr_t *source)
{
    tcp_host_t host = {.ip_version = source->any.sa_family == AF_INET ? 4 : 6};

    if (host.ip_version == 4) {
        memcpy(host.bytes, &source->v4.sin_addr, sizeof(source->v4.sin_addr));
    } else {
        memcpy(host.bytes, &source->v6.sin6_addr, sizeof(source->v6.sin6_addr));
    }
    return host;
}

static void add_host(tcp_address_t *address, size_t *count, const ucs_sockaddr_t *source)
{
    tcp_host_t host = tcp_host_of(source);

    for (size_t i = 0; i < *count; i++) {
        if (memcmp(&address->hosts[i], &host, sizeof(host)) == 0) {
            return;
        }
    }
    address->hosts[(*count)++] = host;
}

size_t tcp_pack_hosts(const tcp_domain_t *domain, tcp_address_t *address)
{
    const tcp_source_t *end = domain->sources + domain->source_count;
    size_t outer = 0;
    size_t count = 0;

    for (const tcp_source_t *source = domain->sources; source < end; source++) {
        outer += !ucs_sockaddr_is_loopback(&source->address);
    }
    for (tcp_prospect_t prospect = 0; prospect < TCP_PROSPECTS; prospect++) {
        for (const tcp_source_t *source = domain->sources; source < end; source++) {
            if (count < TCP_MOST_OUTER_HOSTS && !ucs_sockaddr_is_loopback(&source->address) &&
                (outer <= TCP_MOST_OUTER_HOSTS || source->prospect == prospect)) {
                add_host(address, &count, &source->address);
            }
        }
    }
    if (count == TCP_MOST_OUTER_HOSTS && outer > count) {
        ucs_diag("tcp: a worker's address holds %zu of this host's %zu IP addresses; "
                 "UCX_NET_DEVICES chooses which",
                 count, outer);
    }
    for (const tcp_source_t *source = domain->sources; source < end; source++) {
        if (count < TCP_MAX_HOSTS && ucs_sockaddr_is_loopback(&source->address)) {
            add_host(address, &count, &source->address);
        }
    }
    return offsetof(tcp_address_t, hosts) + count * sizeof(tcp_host_t);
}

ucs_sockaddr_t tcp_sockaddr_of(const tcp_host_t *host, uint16_t port)
{
    ucs_sockaddr_t address = {.v6 = {.sin6_family = host->ip_version == 4 ? AF_INET : AF_INET6}};

    if (host->ip_version == 4) {
        memcpy(&address.v4.sin_addr, host->bytes, sizeof(address.v4.sin_addr));
    } else {
        memcpy(&address.v6.sin6_addr, host->bytes, sizeof(address.v6.sin6_addr));
    }
    ucs_sockaddr_set_port(&address, port);
    return address;
}

static bool has_source_for(const tcp_domain_t *domain, const ucs_sockaddr_t *target)
{
    for (size_t i = 0; i < domain->source_count; i++) {
        const ucs_sockaddr_t *source = &domain->sources[i].address;

        if (source->any.sa_family == target->any.sa_family &&
            ucs_sockaddr_is_loopback(source) == ucs_sockaddr_is_loopback(target)) {
            return true;
        }
    }
    return false;
}

/* Adds the peer's loopback or its other addresses. Returns how many this host does not have too. */
static unsigned add_routes(const tcp_domain_t *domain, const tcp_address_t *peer, bool loopback,
                           tcp_routes_t *routes)
{
    unsigned foreign = 0;

    for (size_t i = 0; i < TCP_MAX_HOSTS && peer->hosts[i].ip_version != 0; i++) {
        ucs_sockaddr_t target = tcp_sockaddr_of(&peer->hosts[i], peer->port);

        if (ucs_sockaddr_is_loopback(&target) == loopback) {
            foreign += !tcp_domain_owns(domain, &target);
            if (has_source_for(domain, &target)) {
                routes->list[routes->count++] = (tcp_route_t){target, ""};
            }
        }
    }
    return foreign;
}

/* An address that two hosts both have, as their bridges do, leads back here. */
static void rule_out_own_hosts(const tcp_domain_t *domain, tcp_routes_t *routes)
{
    for (tcp_route_t *route = routes->list; route < routes->list + routes->count; route++) {
        if (tcp_domain_owns(domain, &route->address)) {
            strcpy(route->failure, "this host has that address too");
        }
    }
}

ucs_status_t tcp_routes_to(const tcp_iface_t *iface, uct_bytes_t packed, tcp_routes_t *routes,
                           ucs_reason_t *reason)
{
    tcp_address_t peer = {0};
    ucs_sockaddr_t last;

    memcpy(&peer, packed.data, ucs_min(packed.length, sizeof(peer)));
    if (peer.version != TCP_WIRE_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has another version of tcp");
    }
    routes->count = 0;
    routes->is_certain = peer.network == iface->network && peer.network != 0;
    if (routes->is_certain || peer.network == 0 || iface->network == 0) {
        add_routes(iface->domain, &peer, true, routes);
    }
    if (!routes->is_certain || routes->count == 0) {
        /* An id is 0 without /proc, and some containers fake the boot id, so the hosts decide. */
        if (add_routes(iface->domain, &peer, false, routes) > 0 && !routes->is_certain) {
            rule_out_own_hosts(iface->domain, routes);
        }
    }
    last = tcp_sockaddr_of(&peer.hosts[TCP_MOST_OUTER_HOSTS - 1], 0);
    routes->may_lack_some = !routes->is_certain && !ucs_sockaddr_is_loopback(&last) &&
                            peer.hosts[TCP_MOST_OUTER_HOSTS - 1].ip_version != 0;
    if (routes->count == 0) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE,
                        "no device here leads to any of the peer's; compare UCX_NET_DEVICES and "
                        "UCX_TCP_AF_PRIO on both sides");
    }
    return UCS_OK;
}

/* Each cause is given once, so that the longest list fits. */
void tcp_routes_explain(const tcp_routes_t *routes, ucs_reason_t *reason)
{
    uint32_t listed = 0;

    reason->text[0] = '\0';
    for (unsigned first = 0; first < routes->count; first++) {
        char hosts[TCP_MAX_HOSTS * (sizeof(", ") + sizeof(ucs_sockaddr_text_t))];
        char *end = hosts;

        for (unsigned i = first; i < routes->count; i++) {
            if (!(listed & UCS_BIT(i)) &&
                strcmp(routes->list[first].failure, routes->list[i].failure) == 0) {
                listed |= UCS_BIT(i);
                end = stpcpy(stpcpy(end, end > hosts ? ", " : ""),
                             ucs_sockaddr_text(&routes->list[i].address).text);
            }
        }
        if (end > hosts) {
            ucs_reason_add(reason, "%s: %s", hosts, routes->list[first].failure);
        }
    }
    if (routes->may_lack_some) {
        ucs_reason_add(reason,
                       "a worker's address holds only %d IP addresses, so name the right device "
                       "in the peer's UCX_NET_DEVICES",
                       TCP_MOST_OUTER_HOSTS);
    }
}
