// Where the library adapts to the traffic or to the machine, and what must hold all the same.
#include "fixture.h"

class PaceOverSm : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("the sizes of sm's rings and protocols");
        open({});
        ASSERT_TRUE(crosses(ep, receiver->worker, 0) && crosses(back, sender->worker, 0));
    }

    // Whether a send of this length completes before any receive matches it.
    bool is_eager(size_t length)
    {
        std::string bytes = pattern(length);
        Outcome sent;

        sent.started(ucp_tag_send_nbx(ep, bytes.data(), length, 1, sent.of_send().get()));
        await_message(receiver->worker, 1);
        for (int i = 0; i < 20; i++) {
            progress_all();
        }
        bool has_completed = sent.is_done();
        EXPECT_TRUE(receive(receiver->worker, length, 1) == bytes);
        EXPECT_EQ(wait(sent), UCS_OK);
        return has_completed;
    }
};
ON_PATHS(PaceOverSm, (std::vector<Path>{{"sm", {{"TLS", "sm"}}}}));

// Both workers run in this thread, so they share every cache.
TEST_P(PaceOverSm, LongerMessagesBecomeEagerForANearPeer)
{
    EXPECT_FALSE(is_eager(64 * KiB));
    repeat_until([&] { return is_eager(64 * KiB); }, [] {});
    EXPECT_FALSE(is_eager(256 * KiB));
}

TEST_P(PaceOverSm, AStatedBandwidthHoldsForANearPeerToo)
{
    open({{{"SM_COSTS", "bandwidth:6g"}}});
    for (int i = 0; i < 1000; i++) {
        ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    }
    EXPECT_FALSE(is_eager(64 * KiB));
}

TEST_P(PaceOverSm, ASendEndsThoughItsReceiverStopsOnceItHasTheData)
{
    std::string bytes = pattern(MiB), got(MiB, '\0'), nothing;
    std::vector<void *> blockers(1000);
    Outcome received;
    void *sent = start_send(ep, bytes, 1);

    sender->is_paused = true;
    for (void *&blocker : blockers) {
        blocker = start_send(back, nothing, 2); // they leave no room for the confirmation
    }
    received.started(ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 1, FULL_MASK,
                                      received.of_tag_receive().get()));
    progress_a_while();
    sender->is_paused = false;
    repeat_until([&] { return received.is_done(); }, progress_all);
    receiver->is_paused = true;
    EXPECT_EQ(wait(sent), UCS_OK);
    EXPECT_TRUE(got == bytes);
    receiver->is_paused = false;
    for (void *blocker : blockers) {
        EXPECT_EQ(wait(blocker), UCS_OK);
        receive(sender->worker, 0, 2);
    }
}

TEST(PaceOverTcp, OnlyTheSendThatFollowsABurstWaitsForCompany)
{
    ONLY_TAGWIRE("gathered sends");
    Peer here(PeerOptions{{{"TLS", "tcp"}}});
    Peer there(PeerOptions{{{"TLS", "tcp"}}});
    ucp_ep_h ep = here.connect(there.address());
    std::vector<void *> burst(20);
    std::string nothing;

    ASSERT_TRUE(crosses(ep, there.worker, 0));
    for (void *&send : burst) {
        send = start_send(ep, nothing, 1);
    }
    for (void *send : burst) {
        EXPECT_EQ(wait(send), UCS_OK);
        receive(there.worker, 0, 1);
    }
    for (bool is_gathered : {true, false}) {
        void *send = start_send(ep, nothing, 1);

        EXPECT_EQ(UCS_PTR_IS_PTR(send), is_gathered);
        EXPECT_EQ(wait(send), UCS_OK);
        receive(there.worker, 0, 1);
    }
}
