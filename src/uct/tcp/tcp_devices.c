/* Which of this host's IP addresses to use. */
#include <uct/tcp/tcp.h>

#include <ifaddrs.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <math.h>
#include <net/route.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <ucs/sys/sys.h>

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

static tcp_prospect_t prospect_of(const struct ifaddrs *entry)
{
    if (!(entry->ifa_flags & IFF_RUNNING) || kind_of(entry) == CONTAINER_BRIDGE) {
        return TCP_UNLIKELY;
    }
    return kind_of(entry) == INFINIBAND ? TCP_LIKELY : TCP_POSSIBLE;
}

/* Inserts the address by its rank. False if the settings leave it out. */
static bool add_source(tcp_domain_t *domain, const ucs_config_t *config,
                       const struct ifaddrs *entry, const ucs_sockaddr_t *address)
{
    int device =
        uct_position_in(ucs_config_get(config, &uct_net_devices).text, entry->ifa_name, NULL);
    int family = uct_position_in(ucs_config_get(config, &tcp_af_prio).text,
                                 address->any.sa_family == AF_INET ? "inet" : "inet6", NULL);
    bool is_allowed = device != UCT_NOT_LISTED && family != UCT_NOT_LISTED;
    tcp_source_t source = {.address = *address, .rank = UINT_MAX, .prospect = prospect_of(entry)};
    size_t at = domain->owned_count++;

    snprintf(source.device, sizeof(source.device), "%s", entry->ifa_name);
    if (is_allowed) {
        source.rank = ((unsigned)device * DEVICE_KINDS + kind_of(entry)) * 2 + (family > 0);
        domain->source_count++;
    }
    for (; at > 0 && domain->sources[at - 1].rank > source.rank; at--) {
        domain->sources[at] = domain->sources[at - 1];
    }
    domain->sources[at] = source;
    return is_allowed;
}

static void favour_device(tcp_domain_t *domain, const char *device, sa_family_t family)
{
    for (size_t i = 0; i < domain->source_count; i++) {
        tcp_source_t *source = &domain->sources[i];

        if (source->address.any.sa_family == family && strcmp(source->device, device) == 0) {
            source->prospect = TCP_LIKELY;
            return;
        }
    }
}

/* A device with a gateway or the default route leads beyond this host. */
static void favour_routed_devices(tcp_domain_t *domain, sa_family_t family)
{
    FILE *table = fopen(family == AF_INET ? "/proc/thread-self/net/route"
                                          : "/proc/thread-self/net/ipv6_route",
                        "re");
    char line[256];

    while (table != NULL && fgets(line, sizeof(line), table) != NULL) {
        char device[IF_NAMESIZE];
        unsigned flags;
        unsigned mask;
        int fields =
            family == AF_INET
                ? sscanf(line, "%15s %*s %*s %x %*s %*s %*s %x", device, &flags, &mask)
                : sscanf(line, "%*s %x %*s %*s %*s %*s %*s %*s %x %15s", &mask, &flags, device);

        if (fields == 3 && ((flags & RTF_GATEWAY) || mask == 0)) {
            favour_device(domain, device, family);
        }
    }
    if (table != NULL) {
        fclose(table);
    }
}

/* A device's further addresses seldom reach where its first does not. */
static void weigh_sources(tcp_domain_t *domain)
{
    for (size_t i = 1; i < domain->source_count; i++) {
        const tcp_source_t *previous = &domain->sources[i - 1];

        if (previous->rank == domain->sources[i].rank &&
            strcmp(previous->device, domain->sources[i].device) == 0) {
            domain->sources[i].prospect = TCP_UNLIKELY;
        }
    }
    favour_routed_devices(domain, AF_INET);
    favour_routed_devices(domain, AF_INET6);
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

/* A socket answers for this network namespace, where sysfs may show another's devices. */
static double bandwidth_of(const tcp_source_t *source)
{
    struct ethtool_cmd link = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (char *)&link};
    int fd = socket(source->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uint32_t megabits;

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", source->device);
    /* ethtool_cmd_speed overflows an int for a link of unknown speed. */
    megabits =
        ioctl(fd, SIOCETHTOOL, &request) == 0 ? (uint32_t)link.speed_hi << 16 | link.speed : 0;
    ucs_close(&fd);
    return megabits != 0 && megabits != (uint32_t)SPEED_UNKNOWN ? megabits * 1e6 / 8 : INFINITY;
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
    if (domain->source_count > TCP_MOST_OUTER_HOSTS) {
        weigh_sources(domain);
    }
    list_devices(domain);
    domain->link_bandwidth = bandwidth_of(domain->sources);
    domain->takes_any_device = ucs_is_word(ucs_config_get(config, &uct_net_devices).text, "all");
    domain->base.devices = domain->devices;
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

static const tcp_source_t *find_among(const tcp_source_t *sources, size_t count,
                                      const ucs_sockaddr_t *address)
{
    for (size_t i = 0; i < count; i++) {
        if (ucs_sockaddr_same_host(&sources[i].address, address)) {
            return &sources[i];
        }
    }
    return NULL;
}

const tcp_source_t *tcp_domain_find(const tcp_domain_t *domain, const ucs_sockaddr_t *address)
{
    return domain != NULL ? find_among(domain->sources, domain->source_count, address) : NULL;
}

bool tcp_domain_owns(const tcp_domain_t *domain, const ucs_sockaddr_t *address)
{
    return find_among(domain->sources, domain->owned_count, address) != NULL;
}

bool tcp_is_another_host(const tcp_domain_t *domain, const ucs_sockaddr_t *address)
{
    bool is_indirect = address->any.sa_family == AF_INET
                           ? address->v4.sin_addr.s_addr == htonl(INADDR_ANY)
                           : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr) ||
                                 IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);

    return !is_indirect && !ucs_sockaddr_is_loopback(address) && !tcp_domain_owns(domain, address);
}

bool tcp_domain_allows(const tcp_domain_t *domain, const ucs_sockaddr_t *local)
{
    return tcp_domain_find(domain, local) != NULL ||
           (domain->takes_any_device && !tcp_domain_owns(domain, local));
}
