// The choice of a GID and of a peer's port, on tables like those of real cards.
#include "../support.h"

#include <arpa/inet.h>
#include <map>

extern "C" {
#define _Atomic // NOLINT(bugprone-reserved-identifier): nothing here uses those members
#include <uct/ib/ib_port.h>
#undef _Atomic
}

namespace {

ibv_gid_entry gid(unsigned index, const char *address, ibv_gid_type type, unsigned port = 1)
{
    ibv_gid_entry entry{{}, index, port, type, 0};

    inet_pton(AF_INET6, address, entry.gid.raw);
    return entry;
}

ib_port_address_t port(const char *address, unsigned traits, uint8_t mtu = IBV_MTU_4096)
{
    ib_port_address_t result{{}, 1, 1, mtu, static_cast<uint8_t>(traits | IB_HAS_RC | IB_HAS_UD)};

    inet_pton(AF_INET6, address, result.gid);
    return result;
}

// -1 if none fits.
int choose(const std::vector<ibv_gid_entry> &table, const std::map<std::string, std::string> &given)
{
    ucs_config_t config{};
    ucs_reason_t reason{};

    require(ucs_config_add(&config, uct_settings));
    require(ucs_config_add(&config, ib_settings));
    for (const auto &[name, value] : given) {
        require(ucs_config_set(&config, name.c_str(), value.c_str(), "test"));
    }
    ib_options_t options = ib_options_read(&config);
    const ibv_gid_entry *chosen = ib_choose_gid(&options, 1, table.data(), table.size(), &reason);
    ucs_config_cleanup(&config);
    return chosen != nullptr ? static_cast<int>(chosen->gid_index) : -1;
}

} // namespace

TEST(IbRoute, TheSettingsChooseARoceGid)
{
    const std::vector<ibv_gid_entry> table = {gid(9, "::ffff:10.0.0.9", IBV_GID_TYPE_ROCE_V2, 2),
                                              gid(0, "fe80::1", IBV_GID_TYPE_ROCE_V1),
                                              gid(1, "fe80::1", IBV_GID_TYPE_ROCE_V2),
                                              gid(2, "fd00::1", IBV_GID_TYPE_ROCE_V1),
                                              gid(3, "fd00::1", IBV_GID_TYPE_ROCE_V2),
                                              gid(4, "::ffff:10.1.0.1", IBV_GID_TYPE_ROCE_V1),
                                              gid(5, "::ffff:10.1.0.1", IBV_GID_TYPE_ROCE_V2),
                                              gid(7, "::ffff:10.2.128.1", IBV_GID_TYPE_ROCE_V2)};

    EXPECT_EQ(choose(table, {}), 5);
    EXPECT_EQ(choose(table, {{"IB_ROCE_VERSION", "1"}}), 4);
    EXPECT_EQ(choose(table, {{"IB_ADDR_FAMILY", "AF_INET6"}}), 3);
    EXPECT_EQ(choose(table, {{"IB_ADDR_RANGE", "10.2.128.0/17"}}), 7);
    EXPECT_EQ(choose(table, {{"IB_ADDR_RANGE", " 10.2.0.0 / 16 "}}), 7);
    EXPECT_EQ(choose(table, {{"IB_ADDR_RANGE", "10.2.0.0/17"}}), -1);
    EXPECT_EQ(choose(table, {{"IB_ADDR_RANGE", "FE80::/10"}}), 1);
    EXPECT_EQ(choose(table, {{"IB_GID_INDEX", "2"}}), 2);
    EXPECT_EQ(choose(table, {{"IB_GID_INDEX", "9"}}), -1);
}

TEST(IbRoute, InfinibandTakesItsFirstGidWhateverRoceWouldWant)
{
    EXPECT_EQ(choose({gid(0, "fe80::1", IBV_GID_TYPE_IB), gid(1, "fe80::2", IBV_GID_TYPE_IB)},
                     {{"IB_ADDR_FAMILY", "inet"}}),
              0);
}

TEST(IbRoute, PortsMatchByLinkLayerSubnetFamilyAndMtu)
{
    const ib_port_address_t roce = port("::ffff:10.1.0.1", IB_IS_ROCE_2);
    const ib_port_address_t infiniband = port("fe80::1", 0);
    auto affinity = [](const ib_port_address_t &a, const ib_port_address_t &b,
                       unsigned trait = IB_HAS_RC) { return ib_affinity(&a, &b, trait); };

    EXPECT_GT(affinity(roce, port("::ffff:10.1.0.2", IB_IS_ROCE_2)),
              affinity(roce, port("::ffff:10.2.0.1", IB_IS_ROCE_2)));
    EXPECT_GT(affinity(roce, port("::ffff:192.168.0.1", IB_IS_ROCE_2, IBV_MTU_1024)), 0U);
    EXPECT_EQ(affinity(roce, port("::ffff:10.1.0.2", IB_IS_ROCE_2, IBV_MTU_1024), IB_HAS_UD), 0U);
    EXPECT_EQ(affinity(roce, port("::ffff:10.1.0.2", IB_IS_ROCE_1)), 0U);
    EXPECT_EQ(affinity(roce, port("fd00::1", IB_IS_ROCE_2)), 0U);
    EXPECT_EQ(affinity(roce, roce, IB_HAS_DC), 0U);
    EXPECT_EQ(affinity(infiniband, port("fe80::2", IB_IS_ROCE_2)), 0U);
    EXPECT_GT(affinity(infiniband, port("fe80::ffff:2", 0)), 0U);
    EXPECT_EQ(affinity(infiniband, port("fec0::2", 0)), 0U);
}

TEST(IbRoute, InfinibandGoesByLidUnlessAPortNeedsMore)
{
    auto ports = std::make_unique<ib_ports_t>();
    ib_port_t &own = ports->ports[0];
    ib_port_address_t peer = port("fe80::2", 0);

    own.all = ports.get();
    ports->options.service_level = ports->options.traffic_class = UCS_SIZE_AUTO;
    peer.lid = 77;
    EXPECT_EQ(ib_path_to(&own, &peer).dlid, 77);
    EXPECT_EQ(ib_path_to(&own, &peer).is_global, 0);
    peer.traits |= IB_NEEDS_GRH;
    EXPECT_EQ(ib_path_to(&own, &peer).is_global, 1);
}
