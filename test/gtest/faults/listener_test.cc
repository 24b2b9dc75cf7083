// A listener that ends, or rejects, while clients are at every stage of reaching it.
#include "../api/region.h"
#include "conversation.h"

namespace {

class BusyListener : public Pair {
protected:
    struct Client {
        ucp_ep_h ep = nullptr;
        Failure failure;
        Outcome send;
    };

    void SetUp() override
    {
        open({{{"LOG_LEVEL", "fatal"}}});
        door = std::make_unique<Door>(*receiver);
        address = door->address;
    }

    void TearDown() override
    {
        door.reset();
        Pair::TearDown();
    }

    // The receiver answers each client that it has accepted.
    void dial(unsigned count)
    {
        for (; count > 0; count--) {
            Client &client = clients.emplace_back();

            client.ep = sender->create_ep(Door::to_dial(address), &client.failure);
            client.send.started(
                ucp_tag_send_sync_nbx(client.ep, nullptr, 0, 1, client.send.of_send().get()));
        }
    }

    void accept_next()
    {
        receiver->create_ep(door->to_accept_next(), nullptr);
        accepted++;
    }

    // Returns how many clients ended with each status.
    std::map<ucs_status_t, unsigned> settle()
    {
        std::map<ucs_status_t, unsigned> counts;

        for (unsigned i = 0; i < accepted; i++) {
            receive(receiver->worker, 0, 1);
        }
        for (Client &client : clients) {
            counts[wait(client.send)]++;
            EXPECT_EQ(client.failure.calls, client.send.status != UCS_OK);
            EXPECT_EQ(client.failure.status, client.send.status);
        }
        EXPECT_EQ(counts[UCS_OK], std::exchange(accepted, 0));
        sender->close_all();
        receiver->close_all();
        clients.clear();
        return counts;
    }

    const unsigned crowd = rdma_devices() == nullptr ? 40 : 6;
    std::unique_ptr<Door> door;
    sockaddr_in address{};
    std::deque<Client> clients;
    unsigned accepted = 0;
};
ON_PATHS(BusyListener, transports_between_workers());

TEST_P(BusyListener, RejectsEverySecondClient)
{
    unsigned seen = 0;

    door->on_request = [&] { ++seen % 2 == 0 ? door->reject_next() : accept_next(); };
    dial(crowd);
    progress_until([&] { return seen == crowd; });
    EXPECT_EQ(settle()[UCS_ERR_REJECTED], crowd / 2);
}

TEST_P(BusyListener, EndsAtAnyMomentAndItsPortIsFreeAtOnce)
{
    for (unsigned steps = 0; steps < crowd && !HasFailure(); steps += 1 + steps / 2) {
        door->on_request = [&] {
            if (door->requests.size() > 2) { // which stay unanswered until the end
                accept_next();
            }
        };
        dial(crowd);
        take_steps(*sender, *receiver, steps, CALLS_TO_CONNECT);
        door.reset();
        EXPECT_NO_THROW(Door(*receiver, address.sin_port));
        settle();
        door = std::make_unique<Door>(*receiver, address.sin_port);
    }
}

TEST_P(BusyListener, IsDestroyedFromItsOwnCallback)
{
    door->on_request = [&] {
        accept_next();
        if (accepted == 3) {
            door.reset();
        }
    };
    dial(crowd);
    progress_until([&] { return door == nullptr; });
    EXPECT_EQ(settle()[UCS_OK], 3U);
}

} // namespace

TEST(ListenersClient, MapsARegionWhoseKeyItUnpackedBeforeItHadConnected)
{
    const PeerOptions over_sm{{{"TLS", "sm"}}};
    Peer client(over_sm);
    Peer server(over_sm);
    Door door(server);
    ucp_ep_h ep = client.create_ep(Door::to_dial(door.address), nullptr);
    Region region(server, ep, 8, true);
    void *mapped = nullptr;

    ucp_rkey_destroy(region.unpack_for(ep)); // one that does not live to see the connection
    progress_until([&] { return !door.requests.empty(); });
    server.create_ep(door.to_accept_next(), nullptr);
    ASSERT_TRUE(crosses(ep, server.worker, 8));
    ASSERT_EQ(ucp_rkey_ptr(region.rkey, region.address, &mapped), UCS_OK);
    region.word<uint64_t>() = 42;
    EXPECT_EQ(*static_cast<uint64_t *>(mapped), 42U);
}
