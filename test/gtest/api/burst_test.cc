// Many RDMA connections to one worker: making them at once, and sharing its receive buffers.
#include "guest.h"

class Burst : public Pair {
protected:
    void SetUp() override
    {
        if (rdma_devices() == nullptr) {
            GTEST_SKIP() << "it needs TEST_RDMA_DEVICES";
        }
    }

    // Each sends a message before either worker makes progress.
    std::vector<ucp_ep_h> connect_at_once(size_t count)
    {
        const std::string address = receiver->address();
        std::vector<ucp_ep_h> eps;
        std::vector<void *> sends;

        while (eps.size() < count) {
            sends.push_back(start_send(eps.emplace_back(sender->connect(address)), "", 1));
        }
        for (void *send : sends) {
            require(wait(send));
            receive(receiver->worker, 0, 1);
        }
        return eps;
    }

    // How many sends complete while the receiver computes.
    size_t credits_of(ucp_ep_h to)
    {
        size_t count = 0;
        void *send = nullptr;

        EXPECT_EQ(wait(ucp_ep_flush_nbx(to, Param().get())), UCS_OK);
        while ((send = start_send(to, "", 1)) == nullptr) {
            count++;
        }
        for (size_t i = 0; i <= count; i++) {
            receive(receiver->worker, 0, 1);
        }
        EXPECT_EQ(wait(send), UCS_OK);
        return count;
    }
};
ON_PATHS(Burst, (std::vector<Path>{rdma_path("rc"), rdma_path("ud")}));

// TEST_BURST sets the number of endpoints.
TEST_P(Burst, OfEndpointsStaysOnRdma)
{
    const size_t count = getenv("TEST_BURST") != nullptr ? std::stoul(getenv("TEST_BURST")) : 200;

    open({{{"TLS", GetParam().name + ",tcp"},
           {"NET_DEVICES", rdma_devices() + std::string(",lo")}}});
    auto start = std::chrono::steady_clock::now();
    std::vector<ucp_ep_h> eps = connect_at_once(count);
    std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

    std::cout << count << " endpoints over " << GetParam() << ": " << time.count() << " s\n";
    EXPECT_EQ(std::count_if(eps.begin(), eps.end(),
                            [](ucp_ep_h each) { return transport_of(each) == "tcp"; }),
              0);
    EXPECT_EQ(wait(ucp_worker_flush_nbx(sender->worker, Param().get())), UCS_OK);
    sender.reset();
}

class Credits : public Burst {};
ON_PATHS(Credits, (std::vector<Path>{rdma_path("rc")}));

TEST_P(Credits, ALatePeerBorrowsThemWhileItIsBusy)
{
    open({{{"KEEPALIVE_INTERVAL", "inf"}}});
    ucp_ep_h late = connect_at_once(60).back();

    EXPECT_LT(credits_of(late), 16U);
    for (int i = 0; i < 200; i++) {
        ASSERT_TRUE(crosses(late, receiver->worker, 0));
    }
    EXPECT_GT(credits_of(late), 32U);
}

TEST_P(Credits, AnIdlePeerGivesBackWhatItHasBorrowed)
{
    open({{{"KEEPALIVE_INTERVAL", "200ms"}}});
    ucp_ep_h late = connect_at_once(60).back();

    for (int i = 0; i < 200; i++) {
        ASSERT_TRUE(crosses(late, receiver->worker, 0));
    }
    repeat_until([&] { return credits_of(late) < 16; },
                 [] { progress_for(std::chrono::milliseconds(700)); });
}

TEST(LargeJob, TakesDcBeforeRc)
{
    ONLY_IN_GUEST();
    for (auto [peers, expected] : {std::pair{8, "rc_verbs"}, {1000, "dc_mlx5"}}) {
        PeerOptions options{{{"TLS", "ib"}, {"NET_DEVICES", "rxe0"}}};

        options.context.field_mask = UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
        options.context.estimated_num_eps = peers;
        Peer from(options);
        Peer to(options);
        ucp_ep_h ep = from.connect(to.address());

        EXPECT_TRUE(crosses(ep, to.worker, 8));
        EXPECT_EQ(transport_of(ep), expected);
        from.close_all();
    }
}
