/* Addressing: the GID to send from, which ports can reach each other, and the path between them. */
#include <uct/ib/ib_port.h>

#include <limits.h>

enum {
    GID_BITS = 128,
    SUBNET_BITS = 64,
    HOP_LIMIT = 255,
    ROCE_2_TRAFFIC_CLASS = 106, /* DSCP 26 with ECN, which switches commonly make lossless */
};

static unsigned common_bits(const uint8_t *a, const uint8_t *b)
{
    for (unsigned i = 0; i < GID_BITS / CHAR_BIT; i++) {
        if (a[i] != b[i]) {
            return i * CHAR_BIT + (unsigned)__builtin_clz((unsigned)(a[i] ^ b[i]) << 24);
        }
    }
    return GID_BITS;
}

static struct in6_addr as_ip(const uint8_t *gid)
{
    struct in6_addr address;

    memcpy(&address, gid, sizeof(address));
    return address;
}

static ib_family_t family_of(const uint8_t *gid)
{
    struct in6_addr address = as_ip(gid);

    return IN6_IS_ADDR_V4MAPPED(&address) ? IB_FAMILY_IPV4 : IB_FAMILY_IPV6;
}

/* How good a choice the GID is; 0 if the settings rule it out. */
static unsigned merit_of(const ib_options_t *options, const struct ibv_gid_entry *entry)
{
    struct in6_addr address = as_ip(entry->gid.raw);
    ib_family_t family = family_of(entry->gid.raw);

    if (options->gid_index != UCS_SIZE_AUTO) {
        return entry->gid_index == options->gid_index;
    }
    if (entry->gid_type == IBV_GID_TYPE_IB) {
        return 1;
    }
    if (entry->gid_type !=
            (options->roce_version == 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2) ||
        (options->family != IB_FAMILY_ANY && options->family != family) ||
        common_bits(entry->gid.raw, options->block.start.s6_addr) < options->block.bits) {
        return 0;
    }
    return 1 + !IN6_IS_ADDR_LINKLOCAL(&address) + (family == IB_FAMILY_IPV4);
}

const struct ibv_gid_entry *ib_choose_gid(const ib_options_t *options, unsigned port_number,
                                          const struct ibv_gid_entry *table, size_t count,
                                          ucs_reason_t *reason)
{
    const struct ibv_gid_entry *best = NULL;
    unsigned best_merit = 0;

    for (size_t i = 0; i < count; i++) {
        if (table[i].port_num == port_number && table[i].gid_index <= UINT8_MAX &&
            merit_of(options, &table[i]) > best_merit) {
            best = &table[i];
            best_merit = merit_of(options, best);
        }
    }
    ucs_reason_set(reason, "it has no GID that fits %s",
                   options->gid_index != UCS_SIZE_AUTO
                       ? "UCX_IB_GID_INDEX"
                       : "UCX_IB_ROCE_VERSION, UCX_IB_ADDR_FAMILY and UCX_IB_ADDR_RANGE");
    return best;
}

/* Only rc agrees on an MTU for each connection. */
unsigned ib_affinity(const ib_port_address_t *a, const ib_port_address_t *b, unsigned trait)
{
    const unsigned roce = IB_IS_ROCE_1 | IB_IS_ROCE_2;
    unsigned shared = common_bits(a->gid, b->gid);

    if (!(a->traits & b->traits & trait) || ((a->traits ^ b->traits) & roce) ||
        (trait != IB_HAS_RC && a->mtu != b->mtu)) {
        return 0;
    }
    if (a->traits & roce) {
        return family_of(a->gid) == family_of(b->gid) ? 1 + shared : 0;
    }
    return shared >= SUBNET_BITS ? 1 + (shared == GID_BITS) : 0;
}

static uint8_t unless_auto(size_t setting, uint8_t automatic)
{
    return setting != UCS_SIZE_AUTO ? (uint8_t)setting : automatic;
}

struct ibv_ah_attr ib_path_to(const ib_port_t *port, const ib_port_address_t *peer)
{
    const ib_options_t *options = &port->all->options;
    struct ibv_ah_attr path = {
        .grh = {.sgid_index = port->gid_index,
                .hop_limit = HOP_LIMIT,
                .traffic_class =
                    unless_auto(options->traffic_class,
                                peer->traits & IB_IS_ROCE_2 ? ROCE_2_TRAFFIC_CLASS : 0)},
        .dlid = peer->lid,
        .sl = unless_auto(options->service_level, 0),
        .is_global = ((port->address.traits | peer->traits) & IB_NEEDS_GRH) != 0,
        .port_num = port->number};

    memcpy(path.grh.dgid.raw, peer->gid, sizeof(peer->gid));
    return path;
}
