// Which congestion control a connection gets, on hosts whose own is BBR.
#include "sockets.h"

#include <netinet/tcp.h>

using Names = std::vector<std::string>;

class Congestion : public Isolated {
protected:
    void SetUp() override
    {
        Isolated::SetUp();
        if (!IsSkipped()) {
            ONLY_IF_A_HOST_CAN(sysctl("ipv4/tcp_congestion_control", "bbr"));
        }
    }

    // At both ends of a connection to another host.
    Names algorithms_with(const std::string &near_round_trip)
    {
        Settings settings = {{"TLS", "tcp"}, {"TCP_NEAR_RTT", near_round_trip}};
        Host near, far;
        Names names;

        near.plug("eth1", "10.1.0.1/24", far, "10.1.0.2/24");
        near.sysctl("ipv4/tcp_congestion_control", "bbr");
        far.sysctl("ipv4/tcp_congestion_control", "bbr");
        auto client = near.start(settings), server = far.start(settings);

        near.enter();
        EXPECT_TRUE(crosses(client->connect(server->address()), server->worker, KiB));
        here->enter();
        for (int fd : sockets_on("10.1.0.")) {
            char name[16] = "";
            socklen_t length = sizeof(name);

            checked(getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &length), "getsockopt");
            names.emplace_back(name);
        }
        return names;
    }
};

TEST_F(Congestion, ANearPeerIsNotPaced)
{
    EXPECT_EQ(algorithms_with("1000s"), Names(2, "reno"));
}

TEST_F(Congestion, AFarPeerGetsTheSystemsChoice)
{
    EXPECT_EQ(algorithms_with("1ns"), Names(2, "bbr"));
    EXPECT_EQ(algorithms_with("0"), Names(2, "bbr"));
}
