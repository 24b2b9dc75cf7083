// sm judges a peer's distance by the clock, so a double of that stands in for the machine.
#include "../api/fixture.h"
#include "call_double.h"

class Distance : public Pair {
protected:
    enum Peers { NEAR = 0, FAR = 100 }; // how much longer than the last each reading takes

    void SetUp() override { NEEDS_SINGLE_COPY(); }

    void TearDown() override
    {
        Pair::TearDown();
        call_double_rest();
    }

    // The sender looks at the clock whenever it has gone round its ring.
    void settle(Peers peers, size_t length = 0)
    {
        call_double_pace_clock(peers);
        for (int i = 0; i < 1000; i++) {
            ASSERT_TRUE(crosses(ep, receiver->worker, length));
        }
    }

    // Whether the data of a send goes before any receive matches it. The send waits either way.
    bool is_eager(size_t length)
    {
        std::string bytes = pattern(length);
        Outcome sent;

        sent.started(ucp_tag_send_nbx(ep, bytes.data(), length, 1, sent.of_send().get()));
        await_message(receiver->worker, 1);
        for (int i = 0; i < 20; i++) {
            progress_all();
        }
        bool has_gone = held_by(*receiver) >= length;
        EXPECT_FALSE(sent.is_done());
        EXPECT_TRUE(receive(receiver->worker, length, 1) == bytes);
        EXPECT_EQ(wait(sent), UCS_OK);
        return has_gone;
    }
};
ON_PATHS(Distance, (std::vector<Path>{{"sm", {{"TLS", "sm"}}}}));

TEST_P(Distance, ChangesHowALongerMessageMovesButNotWhenItsSendCompletes)
{
    open({});
    settle(FAR, 3000);
    EXPECT_FALSE(is_eager(64 * KiB));
    settle(NEAR);
    EXPECT_TRUE(is_eager(64 * KiB));
    EXPECT_FALSE(is_eager(256 * KiB));
    settle(FAR);
    EXPECT_FALSE(is_eager(64 * KiB));
}

TEST_P(Distance, DataGoesAheadToAFarPeerForAWhileAfterItHasAskedForTheRelay)
{
    int ahead = 0;

    open({{{"SM_RELAY", "y"}}});
    settle(FAR, 3000);
    EXPECT_FALSE(is_eager(64 * KiB));
    while (ahead < 100 && is_eager(64 * KiB)) {
        ahead++;
    }
    EXPECT_GT(ahead, 1);
    EXPECT_LT(ahead, 100);
}

TEST_P(Distance, WhatDoesNotFitTheRingIsReadWhileTheSenderIsBusy)
{
    open({});
    settle(NEAR, 3000);
    for (size_t length : {40 * KiB, 64 * KiB, 100 * KiB + 1}) {
        const std::string bytes = pattern(length);
        std::vector<ucs_status_ptr_t> sends(64);

        ASSERT_TRUE(is_eager(length));
        sender->is_paused = true;
        for (ucs_status_ptr_t &sent : sends) {
            sent = start_send(ep, bytes, 1);
        }
        for (size_t i = 0; i < sends.size(); i++) {
            ASSERT_TRUE(receive(receiver->worker, length, 1) == bytes);
        }
        sender->is_paused = false;
        for (ucs_status_ptr_t sent : sends) {
            EXPECT_EQ(wait(sent), UCS_OK);
        }
    }
}

TEST_P(Distance, AWorkerWithSeveralRingsInUseKeepsToTheSingleCopy)
{
    open({});
    for (int i = 0; i < 3; i++) {
        ASSERT_TRUE(crosses(sender->connect(receiver->address()), receiver->worker, 3000));
    }
    settle(NEAR);
    EXPECT_FALSE(is_eager(64 * KiB));
}

TEST_P(Distance, AStatedBandwidthHoldsForANearPeerToo)
{
    open({{{"SM_COSTS", "bandwidth:6g"}}});
    settle(NEAR);
    EXPECT_FALSE(is_eager(64 * KiB));
}
