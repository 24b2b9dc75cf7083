// The choice of devices, on a made-up sysfs tree; and placement on a node, where there are two.
#include "../support.h"

#include <filesystem>
#include <fstream>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" {
#include <ucs/sys/topology.h>
}

namespace fs = std::filesystem;

// Two sockets of two nodes each, numbered with a gap.
class Topology : public testing::Test {
protected:
    void SetUp() override
    {
        root = fs::temp_directory_path() / "tagwire-XXXXXX";
        ASSERT_NE(mkdtemp(root.data()), nullptr);
        save("devices/system/node/online", "0-1,8-9");
        save("devices/system/node/node0/distance", "10 12 32 32");
        save("devices/system/node/node1/distance", "12 10 32 32");
        save("devices/system/node/node8/distance", "32 32 10 12");
        save("devices/system/node/node9/distance", "32 32 12 10");
        save("devices/system/node/node8/cpulist", "32-47");
    }

    void TearDown() override { fs::remove_all(root); }

    void save(const std::string &path, const std::string &line) const
    {
        fs::create_directories(fs::path(root + "/" + path).parent_path());
        std::ofstream(root + "/" + path) << line << "\n";
    }

    void add_device(int node, double gigabits)
    {
        std::string number = std::to_string(places.size());
        std::string path = "class/infiniband/mlx5_" + number;

        save("devices/pci/0000:0" + number + ":00.0/numa_node", std::to_string(node));
        fs::create_directories(root + "/" + path);
        fs::create_symlink("../../../devices/pci/0000:0" + number + ":00.0",
                           root + "/" + path + "/device");
        places.push_back(
            {ucs_topology_device_node(root.c_str(), path.c_str()), 0, gigabits * 1e9 / 8});
    }

    std::vector<unsigned> order_from(int node) const
    {
        std::vector<unsigned> order(places.size());

        ucs_topology_rank(root.c_str(), node, places.data(), places.size(), order.data());
        return order;
    }

    std::string root;
    std::vector<ucs_place_t> places;
};

using Order = std::vector<unsigned>;

TEST_F(Topology, TheNearestDeviceComesFirst)
{
    add_device(0, 200);
    add_device(9, 200);
    add_device(1, 200);
    add_device(8, 200);
    EXPECT_EQ(order_from(0), (Order{0, 2, 1, 3}));
    EXPECT_EQ(order_from(1), (Order{2, 0, 1, 3}));
    EXPECT_EQ(order_from(8), (Order{3, 1, 0, 2}));
    EXPECT_EQ(order_from(9), (Order{1, 3, 0, 2}));
}

TEST_F(Topology, AFarSlowerDeviceComesLastHoweverNear)
{
    add_device(0, 25);
    add_device(8, 100);
    add_device(8, 200);
    add_device(1, 100);
    EXPECT_EQ(order_from(0), (Order{3, 2, 1, 0}));
}

TEST_F(Topology, TheDeviceBehindTheGpusSwitchComesFirst)
{
    const std::string gpu = "pci0000:80/0000:80:01.0/0000:81:00.0/0000:8a:00.0";
    const char *devices[] = {"pci0000:00/0000:00:01.0/0000:01:00.0",
                             "pci0000:80/0000:80:02.0/0000:90:00.0",
                             "pci0000:80/0000:80:01.0/0000:81:00.0/0000:8b:00.0"};

    fs::create_directories(root + "/devices/" + gpu);
    fs::create_directories(root + "/bus/pci/devices");
    fs::create_symlink(root + "/devices/" + gpu, root + "/bus/pci/devices/0000:8a:00.0");
    for (const char *device : devices) {
        std::string path = "class/infiniband/mlx5_" + std::to_string(places.size());

        fs::create_directories(root + "/devices/" + device);
        fs::create_directories(root + "/" + path);
        fs::create_symlink(root + "/devices/" + device, root + "/" + path + "/device");
        places.push_back(
            {0, ucs_topology_closeness(root.c_str(), path.c_str(), "0000:8A:00.0"), 1e9});
    }
    EXPECT_EQ(order_from(0), (Order{2, 1, 0}));
}

TEST_F(Topology, WithNothingKnownTheOrderStays)
{
    add_device(-1, 100);
    add_device(-1, 100);
    EXPECT_EQ(places[0].node, UCS_NO_NODE);
    EXPECT_EQ(ucs_topology_device_node(root.c_str(), "class/infiniband/absent"), UCS_NO_NODE);
    EXPECT_EQ(order_from(0), (Order{0, 1}));
    fs::remove_all(root + "/devices/system");
    EXPECT_EQ(order_from(UCS_NO_NODE), (Order{0, 1}));
}

TEST_F(Topology, ItIsPrinted)
{
    add_device(8, 200);
    std::string text = printed_by([&](FILE *stream) { ucs_topology_print(root.c_str(), stream); });

    EXPECT_CONTAINS(text, "CPUs 32-47; distances 32 32 10 12\n");
    EXPECT_CONTAINS(text, "0000:00:00.0 on node8\n");
    EXPECT_CONTAINS(text, "IP devices: none\n");
}

TEST(Numa, PagesComeFromThePreferredNodeUntilThatIsUndone)
{
    if (!fs::exists(UCS_SYSFS "/devices/system/node/node1")) {
        GTEST_SKIP() << "this machine has one NUMA node";
    }
    for (int wanted : {1, 0}) {
        bool was_changed = ucs_numa_prefer(wanted);
        void *page = mmap(nullptr, 1, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        int found = -1;

        EXPECT_FALSE(ucs_numa_prefer(0)) << "a policy that is in force stays";
        ucs_numa_restore(was_changed);
        syscall(SYS_get_mempolicy, &found, nullptr, 0, page, MPOL_F_NODE | MPOL_F_ADDR);
        EXPECT_EQ(found, wanted);
        syscall(SYS_get_mempolicy, &found, nullptr, 0, nullptr, 0);
        EXPECT_EQ(found, MPOL_DEFAULT);
        munmap(page, 1);
    }
}
