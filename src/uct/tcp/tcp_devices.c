/* Which of this host's IP addresses to use, and which of a peer's to try. */
#include <uct/tcp/tcp.h>

#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>

static const ucs_syntax_t family_syntax = {
    .description = "inet (IPv4), inet6, or both, separated by a comma",
    .parse = ucs_parse_list,
    .keywords = (const char *const[]){"inet", "inet6", NULL},
};

const ucs_setting_t tcp_af_prio = {
    .name = "TCP_AF_PRIO",
    .default_text = "inet,inet6",
    .syntax = &family_syntax,
    .help = "The address families that a worker's address holds, in the order to try them.",
};

typedef enum { INFINIBAND, ORDINARY, CONTAINER_BRIDGE, LOOPBACK, DEVICE_KINDS } device_kind_t;

static device_kind_t kind_of(const struct ifaddrs *entry)
{
    static const char bridges[] = "docker*,br-*,virbr*,lxcbr*,lxdbr*,cni*,podman*,veth*,flannel*";

    if (entry->ifa_flags & IFF_LOOPBACK) {
        return LOOPBACK;
    }
    if (uct_position_in(bridges, entry->ifa_name, NULL) != UCT_NOT_LISTED) {
        return CONTAINER_BRIDGE;
    }
    return strncmp(entry->ifa_name, "ib", 2) == 0 ? INFINIBAND : ORDINARY;
}

/* A link-local address means nothing without the peer's own name for the link. */
static bool is_usable(const struct ifaddrs *entry, ucs_sockaddr_t *address)
{
    ucs_sock_addr_t given = {entry->ifa_addr, sizeof(*address)};

    return (entry->ifa_flags & IFF_UP) && ucs_sockaddr_import(address, &given) &&
           !(address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static bool add_source(tcp_domain_t *domain, const ucs_config_t *config,
                       const struct ifaddrs *entry, const ucs_sockaddr_t *address)
{
    int device =
        uct_position_in(ucs_config_get(config, &uct_net_devices).text, entry->ifa_name, NULL);
    int family = uct_position_in(ucs_config_get(config, &tcp_af_prio).text,
                                 address->any.sa_family == AF_INET ? "inet" : "inet6", NULL);
    tcp_source_t source = {.address = *address};
    size_t at = domain->source_count;

    if (device == UCT_NOT_LISTED || family == UCT_NOT_LISTED) {
        return false;
    }
    snprintf(source.device, sizeof(source.device), "%s", entry->ifa_name);
    source.rank = ((unsigned)device * DEVICE_KINDS + kind_of(entry)) * 2 + (family > 0);
    for (; at > 0 && domain->sources[at - 1].rank > source.rank; at--) {
        domain->sources[at] = domain->sources[at - 1];
    }
    domain->sources[at] = source;
    domain->source_count++;
    return true;
}

static void list_devices(tcp_domain_t *domain)
{
    size_t count = 0;

    for (size_t i = 0; i < domain->source_count; i++) {
        size_t known = 0;

        while (known < count && strcmp(domain->devices[known], domain->sources[i].device) != 0) {
            known++;
        }
        if (known == count) {
            domain->devices[count++] = domain->sources[i].device;
        }
    }
}

static ucs_status_t find_sources(tcp_domain_t *domain, const ucs_config_t *config,
                                 const struct ifaddrs *entries, ucs_reason_t *reason)
{
    ucs_reason_t passed_over = {""};
    size_t room = 1;

    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        room++;
    }
    domain->sources = calloc(room, sizeof(*domain->sources));
    domain->devices = calloc(room, sizeof(*domain->devices));
    if (domain->sources == NULL || domain->devices == NULL) {
        return ucs_fail_memory(reason);
    }
    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        ucs_sockaddr_t address;

        if (is_usable(entry, &address) && !add_source(domain, config, entry, &address)) {
            ucs_reason_add(&passed_over, "%s %s", entry->ifa_name,
                           ucs_sockaddr_text(&address).text);
        }
    }
    if (domain->source_count == 0) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                        "no address fits UCX_NET_DEVICES=%s and UCX_TCP_AF_PRIO=%s (up: %s)",
                        ucs_config_get(config, &uct_net_devices).text,
                        ucs_config_get(config, &tcp_af_prio).text,
                        passed_over.text[0] != '\0' ? passed_over.text : "none");
    }
    list_devices(domain);
    domain->base = (uct_domain_t){&uct_tcp_transport, .devices = domain->devices};
    return UCS_OK;
}

ucs_status_t tcp_domain_open(const ucs_config_t *config, uct_domain_t **domain_p,
                             ucs_reason_t *reason)
{
    tcp_domain_t *domain = calloc(1, sizeof(*domain));
    struct ifaddrs *entries;
    ucs_status_t status;

    if (domain == NULL || getifaddrs(&entries) != 0) {
        free(domain);
        return ucs_fail_errno(reason, "listing the network devices");
    }
    status = find_sources(domain, config, entries, reason);
    freeifaddrs(entries);
    if (status != UCS_OK) {
        tcp_domain_close(&domain->base);
        return status;
    }
    *domain_p = &domain->base;
    return UCS_OK;
}

void tcp_domain_close(uct_domain_t *base)
{
    tcp_domain_t *domain = ucs_container_of(base, tcp_domain_t, base);

    free(domain->sources);
    free(domain->devices);
    free(domain);
}

const tcp_source_t *tcp_domain_find(const tcp_domain_t *domain, const ucs_sockaddr_t *address)
{
    for (size_t i = 0; domain != NULL && i < domain->source_count; i++) {
        if (ucs_sockaddr_same_host(&domain->sources[i].address, address)) {
            return &domain->sources[i];
        }
    }
    return NULL;
}

size_t tcp_domain_pack_hosts(const tcp_domain_t *domain, tcp_address_t *address)
{
    enum { KEPT_FOR_LOOPBACK = 2 };
    size_t count = 0;

    for (size_t i = 0; i < domain->source_count && count < TCP_MAX_HOSTS; i++) {
        const ucs_sockaddr_t *source = &domain->sources[i].address;
        tcp_host_t *host = &address->hosts[count];

        if (count >= TCP_MAX_HOSTS - KEPT_FOR_LOOPBACK && !ucs_sockaddr_is_loopback(source)) {
            continue;
        }
        if (source->any.sa_family == AF_INET) {
            host->ip_version = 4;
            memcpy(host->bytes, &source->v4.sin_addr, sizeof(source->v4.sin_addr));
        } else {
            host->ip_version = 6;
            memcpy(host->bytes, &source->v6.sin6_addr, sizeof(source->v6.sin6_addr));
        }
        count++;
    }
    return offsetof(tcp_address_t, hosts) + count * sizeof(tcp_host_t);
}

static ucs_sockaddr_t route_of(const tcp_host_t *host, uint16_t port)
{
    ucs_sockaddr_t route = {.v6 = {.sin6_family = host->ip_version == 4 ? AF_INET : AF_INET6}};

    if (host->ip_version == 4) {
        memcpy(&route.v4.sin_addr, host->bytes, sizeof(route.v4.sin_addr));
    } else {
        memcpy(&route.v6.sin6_addr, host->bytes, sizeof(route.v6.sin6_addr));
    }
    ucs_sockaddr_set_port(&route, port);
    return route;
}

static bool has_source_for(const tcp_domain_t *domain, const ucs_sockaddr_t *route)
{
    for (size_t i = 0; i < domain->source_count; i++) {
        const ucs_sockaddr_t *source = &domain->sources[i].address;

        if (source->any.sa_family == route->any.sa_family &&
            ucs_sockaddr_is_loopback(source) == ucs_sockaddr_is_loopback(route)) {
            return true;
        }
    }
    return false;
}

static void add_routes(const tcp_iface_t *iface, const tcp_address_t *peer, bool loopback,
                       ucs_sockaddr_t routes[TCP_MAX_HOSTS], unsigned *count)
{
    for (size_t i = 0; i < TCP_MAX_HOSTS && peer->hosts[i].ip_version != 0; i++) {
        ucs_sockaddr_t route = route_of(&peer->hosts[i], peer->port);

        if (ucs_sockaddr_is_loopback(&route) == loopback && has_source_for(iface->domain, &route)) {
            routes[(*count)++] = route;
        }
    }
}

ucs_status_t tcp_routes_to(const tcp_iface_t *iface, uct_bytes_t packed,
                           ucs_sockaddr_t routes[TCP_MAX_HOSTS], unsigned *count,
                           ucs_reason_t *reason)
{
    tcp_address_t peer = {0};

    memcpy(&peer, packed.data, ucs_min(packed.length, sizeof(peer)));
    if (peer.version != TCP_WIRE_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has another version of tcp");
    }
    *count = 0;
    if (peer.network == iface->network) {
        add_routes(iface, &peer, true, routes, count);
    }
    /* Two processes that both lack /proc look alike, wherever they are. */
    if (*count == 0 || peer.network == 0) {
        add_routes(iface, &peer, false, routes, count);
    }
    if (*count == 0) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE,
                        "no device here leads to any of the peer's; compare UCX_NET_DEVICES and "
                        "UCX_TCP_AF_PRIO on both sides");
    }
    return UCS_OK;
}
