// Finding the route that works, and explaining those that do not. The client is on this host.
#include "sockets.h"

namespace {

// With no limit, a route that waits for its turn behind a dead one waits for ever.
const Settings PATIENT = {{"CONNECT_TIMEOUT", "inf"}};
const Settings IMPATIENT = {{"CONNECT_TIMEOUT", "50ms"}};

void expect_traffic_by_address(Peer &client, Peer &server)
{
    ucp_ep_h ep = client.connect(server.address());

    EXPECT_TRUE(crosses(ep, server.worker, 100 * KiB));
    EXPECT_TRUE(crosses(server.connect(client.address()), client.worker, 100 * KiB));
    EXPECT_EQ(transport_of(ep), "tcp");
}

void expect_traffic_by_listener(Peer &client, const Host &far, Peer &server,
                                const SocketAddress &address)
{
    std::unique_ptr<Listening> listening;
    ucp_ep_h back = nullptr;

    far.visit([&] { listening = std::make_unique<Listening>(server, address); });
    ucp_ep_h ep = dial(client, address);
    progress_until([&] { return !listening->requests.empty(); });
    far.visit([&] { back = listening->accept(); });
    EXPECT_TRUE(crosses(ep, server.worker, 100 * KiB));
    EXPECT_TRUE(crosses(back, client.worker, 100 * KiB));
    EXPECT_EQ(transport_of(ep), "tcp");
}

// They are cables from the host to itself, so each has a carrier.
void add_300_devices(const Host &host, int network)
{
    std::ostringstream commands;

    for (int i = 0; i < 300; i++) {
        if (i % 2 == 0) {
            commands << "link add name spare" << i << " type veth peer name spare" << i + 1 << '\n';
        }
        commands << "link set dev spare" << i << " up\n"
                 << "address add 10." << network << '.' << i / 200 << '.' << i % 200 + 1
                 << "/32 dev spare" << i << '\n';
    }
    host.ip(commands.str());
}

} // namespace

class Network : public Isolated {
protected:
    void SetUp() override
    {
        Isolated::SetUp();
        if (!IsSkipped()) {
            far = std::make_unique<Host>();
        }
    }

    void TearDown() override
    {
        far.reset();
        Isolated::TearDown();
    }

    void plug_in() { here->plug("eth0", "192.0.2.1/24", *far, "192.0.2.2/24"); }

    // The far host's first address is one that, from here, leads to the host that is returned.
    Host mislead()
    {
        Host other;

        far->add_bridge("private0", "198.51.100.2/24");
        here->plug("eth1", "198.51.100.1/24", other, "198.51.100.2/24");
        plug_in();
        return other;
    }

    // This host is behind a router, which the far host sees in its place.
    Host add_nat()
    {
        Host router;

        here->plug("inner0", "10.0.0.2/24", router, "10.0.0.1/24");
        router.plug("outer0", "192.0.2.1/24", *far, "192.0.2.2/24");
        here->ip("route add default via 10.0.0.1");
        far->ip("route add default via 192.0.2.1");
        router.sysctl("ipv4/ip_forward", "1");
        router.drop("iifname outer0 ct state new");
        router.nft("table ip nat { chain leaving { type nat hook postrouting priority 100; "
                   "oifname outer0 masquerade; }; }");
        return router;
    }

    std::unique_ptr<Host> far;
};

#define ONLY_WITH_IPV6() ONLY_IF_A_HOST_CAN(ip("address add 2001:db8::1/64 dev lo"))
#define ONLY_WITH_NAT()                                                                         \
    ONLY_IF_A_HOST_CAN(nft("table ip nat { chain leaving { type nat hook postrouting priority " \
                           "100; ct state new masquerade; }; }"))

TEST_F(Network, AnAddressThatBothHostsHaveIsNotCalled)
{
    for (const Host *host : {here.get(), far.get()}) {
        host->add_bridge("shared0", "172.17.0.1/16");
    }
    plug_in();
    Descriptor silent = plain_server({"0.0.0.0", WORKER_PORT});
    auto server = far->start(at_known_port());

    expect_traffic_by_address(*here->start(PATIENT), *server);
    EXPECT_FALSE(is_readable(silent));
}

TEST_F(Network, DeadAddressesDoNotHoldUpTheOneThatWorks)
{
    far->add_bridge("dead0", "198.51.100.2/24");
    far->add_bridge("dead1", "203.0.113.2/24");
    plug_in();
    here->ip("route add default via 192.0.2.2");
    far->drop("ip daddr != 192.0.2.2");

    expect_traffic_by_address(*here->start(PATIENT), *far->start());
}

TEST_F(Network, AnotherWorkerAtThePeersAddressIsPassedOver)
{
    Host other = mislead();
    auto wrong = other.start(at_known_port());
    auto server = far->start(at_known_port());
    auto client = here->start({{"CONNECT_TIMEOUT", "inf"}, {"LOG_LEVEL", "diag"}});
    ucp_tag_recv_info_t info;

    EXPECT_CONTAINS(log_of([&] { expect_traffic_by_address(*client, *server); }),
                    "it does not hold this worker's address");
    EXPECT_EQ(ucp_tag_probe_nb(wrong->worker, 0, 0, 0, &info), nullptr);
}

TEST_F(Network, ASilentStrangerAtThePeersAddressIsPassedOver)
{
    Host other = mislead();
    Descriptor silent;

    other.visit([&] { silent = plain_server({"0.0.0.0", WORKER_PORT}); });
    auto server = far->start(at_known_port());
    auto client = here->start(IMPATIENT);
    EXPECT_CONTAINS(log_of([&] { expect_traffic_by_address(*client, *server); }),
                    "198.51.100.2:4000 took the connection but has not answered");
    EXPECT_TRUE(is_hung_up(next_client(silent)));
}

TEST_F(Network, ABusyPeerThatIsGreetedByEveryRoutePairsOnce)
{
    plug_in();
    here->plug("eth1", "198.51.100.1/24", *far, "198.51.100.2/24");
    here->plug("eth2", "203.0.113.1/24", *far, "203.0.113.2/24");
    Failure failure;
    auto server = far->start();
    auto client = here->start(IMPATIENT);
    size_t unconnected = open_descriptors().size();
    ucp_ep_h ep = client->connect(server->address(), &failure);

    server->is_paused = true;
    log_of([&] { doze_until([&] { return open_descriptors().size() == unconnected + 3; }); });
    server->is_paused = false;
    EXPECT_TRUE(crosses(ep, server->worker, 8));
    EXPECT_TRUE(crosses(server->connect(client->address(), &failure), client->worker, 8));
    progress_a_while();
    EXPECT_EQ(failure.calls, 0);
    EXPECT_EQ(open_descriptors().size(), unconnected + 2);
}

TEST_F(Network, AnOverlayDeviceWithAHostAddressCarriesTheTraffic)
{
    ONLY_IF_A_HOST_CAN(ip("link add name overlay type vxlan id 1 dstport 4789"));
    plug_in();
    for (auto [host, own, other] : {std::tuple{here.get(), "1", "2"}, {far.get(), "2", "1"}}) {
        std::ostringstream commands;

        commands << "link add name flannel.1 type vxlan id 1 dstport 4789 remote 192.0.2." << other
                 << "\nlink set dev flannel.1 up"
                 << "\naddress add 10.244." << own << ".0/32 dev flannel.1"
                 << "\nroute add 10.244." << other << ".0/24 via 10.244." << other
                 << ".0 dev flannel.1 onlink";
        host->ip(commands.str());
        host->drop("iifname eth0 ip protocol tcp");
    }
    for (const Settings &settings : {PATIENT, Settings{{"NET_DEVICES", "flannel.1"}}}) {
        auto client = here->start(settings);
        auto server = far->start(settings);

        expect_traffic_by_address(*client, *server);
        expect_traffic_by_listener(*client, *far, *server, {"10.244.2.0", LISTENER_PORT});
    }
}

TEST_F(Network, Ipv6AloneIsEnough)
{
    ONLY_WITH_IPV6();
    here->plug("eth0", "2001:db8::1/64", *far, "2001:db8::2/64");
    for (const Host *host : {here.get(), far.get()}) {
        host->ip("address del 127.0.0.1/8 dev lo");
    }
    auto client = here->start();
    auto server = far->start();

    expect_traffic_by_address(*client, *server);
    expect_traffic_by_listener(*client, *far, *server, {"2001:db8::2", LISTENER_PORT});
}

TEST_F(Network, AClientBehindNatConnectsByAddressAndByListener)
{
    ONLY_WITH_NAT();
    Host router = add_nat();
    auto client = here->start(PATIENT);
    auto server = far->start(PATIENT);

    expect_traffic_by_address(*client, *server);
    expect_traffic_by_listener(*client, *far, *server, {"192.0.2.2", LISTENER_PORT});
}

// The worker ids, which are random, decide whose connection is preferred.
TEST_F(Network, WhenConnectsCrossTheOneThatPassesNatIsShared)
{
    ONLY_WITH_NAT();
    Host router = add_nat();

    for (int round = 0; round < 6; round++) {
        Failure failure;
        auto client = here->start();
        auto server = far->start(IMPATIENT);
        ucp_ep_h ep = client->connect(server->address(), &failure);
        ucp_ep_h back = nullptr;

        far->visit([&] { back = server->connect(client->address(), &failure); });
        EXPECT_TRUE(crosses(back, client->worker, 8));
        EXPECT_TRUE(crosses(ep, server->worker, 8));
        EXPECT_EQ(failure.calls, 0);
    }
}

TEST_F(Network, Among300DevicesTheOneWithAGatewayOrTheNamedOneIsUsed)
{
    add_300_devices(*here, 1);
    add_300_devices(*far, 2);
    plug_in();
    auto client = here->start();
    auto hidden = far->start();

    EXPECT_CONTAINS(
        log_of_failure([&] { return client->connect(hidden->address()); }, UCS_ERR_UNREACHABLE),
        "holds only 14 IP addresses, so name the right device in the peer's UCX_NET_DEVICES");
    expect_traffic_by_listener(*client, *far, *hidden, {"192.0.2.2", LISTENER_PORT});
    expect_traffic_by_address(*client, *far->start({{"NET_DEVICES", "eth0"}}));
    far->ip("route add default via 192.0.2.1");
    expect_traffic_by_address(*client, *far->start());
}

TEST_F(Network, ADevicesManyAddressesLeaveRoomForTheNextDevice)
{
    std::string commands;

    far->plug("services0", "", *here, "");
    for (int i = 1; i <= 30; i++) {
        commands += "address add 10.96.0." + std::to_string(i) + "/32 dev services0\n";
    }
    far->ip(commands);
    plug_in();

    expect_traffic_by_address(*here->start(), *far->start());
}

TEST_F(Network, AnAddressThatIsNewerThanTheContextMayBeTheSource)
{
    here->plug("eth0", "192.0.2.9/32", *far, "192.0.2.2/24");
    auto client = here->start();

    here->ip("address add 192.0.2.1/24 dev eth0");
    expect_traffic_by_address(*client, *far->start());
}

TEST_F(Network, ARouteByAnExcludedDeviceIsRefusedAtEitherEnd)
{
    here->add_bridge("other0", "198.51.100.1/24");
    far->add_bridge("other0", "203.0.113.2/24");
    plug_in();
    here->ip("route add default via 192.0.2.2");
    auto server = far->start(at_known_port({{"NET_DEVICES", "other0"}}));
    auto limited = here->start({{"NET_DEVICES", "^eth0"}});
    auto client = here->start();

    EXPECT_CONTAINS(
        log_of_failure([&] { return limited->connect(server->address()); }, UCS_ERR_UNREACHABLE),
        "203.0.113.2:4000: the route uses a device outside UCX_NET_DEVICES");
    ONLY_WITH_NAT();
    far->nft("table ip nat { chain arriving { type nat hook prerouting priority -100; "
             "ip protocol tcp dnat to 192.0.2.2; }; }");
    EXPECT_CONTAINS(
        log_of_failure([&] { return client->connect(server->address()); }, UCS_ERR_UNREACHABLE),
        "203.0.113.2:4000: nothing is listening there");
}

TEST_F(Network, AFailureListsEveryAddressAndWhy)
{
    ONLY_WITH_IPV6();
    std::vector<std::string> unrouted;

    plug_in();
    here->plug("eth1", "198.51.100.1/24", *far, "198.51.100.2/24");
    far->drop("iifname eth1");
    for (const Host *host : {here.get(), far.get()}) {
        host->add_bridge("docker0", "172.17.0.1/16");
    }
    here->ip("address add 2001:db8::1/128 dev eth0 nodad");
    for (int i = 1000; i < 1011; i++) {
        unrouted.push_back("2001:db8:1111:2222:3333:4444:5555:" + std::to_string(i));
        far->ip("address add " + unrouted.back() + "/128 dev eth0 nodad");
    }
    std::string gone = far->start(at_known_port())->address();
    auto client = here->start(IMPATIENT);
    std::string log = log_of_failure([&] { return client->connect(gone); }, UCS_ERR_UNREACHABLE);

    EXPECT_CONTAINS(log, "192.0.2.2:4000: nothing is listening there");
    EXPECT_CONTAINS(log, "198.51.100.2:4000: no reply within UCX_CONNECT_TIMEOUT");
    EXPECT_CONTAINS(log, "172.17.0.1:4000: this host has that address too");
    EXPECT_CONTAINS(log, "]:4000: connecting: Network is unreachable");
    for (const std::string &host : unrouted) {
        EXPECT_CONTAINS(log, "[" + host + "]:4000");
    }
}

// The kernel may hand out only this one port.
class OnePort : public Isolated {
protected:
    void leave_one_port() const
    {
        here->sysctl("ipv4/ip_local_port_range",
                     std::to_string(LISTENER_PORT) + " " + std::to_string(LISTENER_PORT));
    }

    const SocketAddress address{"127.0.0.1", LISTENER_PORT};
};

TEST_F(OnePort, AClientThatReachesItselfFindsNobodyAndLeavesThePortFree)
{
    Peer client({});

    leave_one_port();
    EXPECT_CONTAINS(log_of_failure([&] { return dial(client, address); }, UCS_ERR_NOT_CONNECTED),
                    "nothing is listening there");
    EXPECT_NO_THROW(Listening(client, address));
}

TEST_F(OnePort, ItsBeingTakenIsNamedByClientsAndListeners)
{
    Peer peer({});
    Listening listening(peer, address);

    leave_one_port();
    EXPECT_CONTAINS(log_of_failure([&] { return dial(peer, address); }, UCS_ERR_UNREACHABLE),
                    "ip_local_port_range");
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_ANY_THROW(Listening(peer, {"127.0.0.1", 0}));
                    }),
                    "ip_local_port_range");
}
