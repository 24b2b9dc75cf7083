// Where the library adapts to the traffic or to the machine, and what must hold all the same.
#include "fixture.h"

#include <ctime>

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

class PaceOverTcp : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("gathered sends");
        open({});
        ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    }

    // Whether the first of them waited for company.
    bool send_in_a_row(size_t count)
    {
        std::vector<void *> sends(count);
        std::string nothing;

        for (void *&send : sends) {
            send = start_send(ep, nothing, 1);
        }
        for (void *send : sends) {
            EXPECT_EQ(wait(send), UCS_OK);
            receive(receiver->worker, 0, 1);
        }
        progress_all();
        return UCS_PTR_IS_PTR(sends[0]);
    }

    static long tick()
    {
        timespec now{};

        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return now.tv_nsec;
    }
};
ON_PATHS(PaceOverTcp, (std::vector<Path>{{"tcp", {{"TLS", "tcp"}}}}));

TEST_P(PaceOverTcp, OnlyTheSendRightAfterABurstWaitsForCompany)
{
    repeat_until([&] { return send_in_a_row(1); }, [&] { send_in_a_row(8); });
    EXPECT_FALSE(send_in_a_row(1));
}

TEST_P(PaceOverTcp, ABurstIsSoonForgotten)
{
    send_in_a_row(8);
    repeat_until([then = tick()] { return tick() != then; }, [] {});
    EXPECT_FALSE(send_in_a_row(1));
}
