// sm with few descriptors, or none.
#include "haste.h"
#include "hoard.h"
#include "leftovers.h"

#include <csignal>
#include <poll.h>

namespace {

const PeerOptions WAKEFUL_SM{{{"TLS", "sm"}}, UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};

// Each peer is an endpoint of one worker, which costs the hub what a process would.
TEST(FewDescriptors, AHubServesFarMorePeersThanItsLimit)
{
    constexpr size_t PEERS = 1000;
    Peer hub(WAKEFUL_SM);
    Peer rim(WAKEFUL_SM);
    Limit limit(RLIMIT_NOFILE, 256);
    Failure failure;
    std::vector<void *> sends;

    for (ucp_tag_t peer = 0; peer < PEERS; peer++) {
        for (auto [from, to] : {std::pair(&hub, &rim), std::pair(&rim, &hub)}) {
            sends.push_back(ucp_tag_send_nbx(from->connect(to->address(), &failure), nullptr, 0,
                                             peer, Param().get()));
        }
    }
    for (ucp_tag_t peer = 0; peer < PEERS; peer++) {
        ASSERT_EQ(receive(hub.worker, 0, peer) + receive(rim.worker, 0, peer), "");
    }
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
    }
    EXPECT_LE(open_descriptors().size(), 128U);
    EXPECT_EQ(failure.calls, 0);
}

TEST(FewDescriptors, WhatClosedEndpointsSentReachesAReceiverThatHasNoneLeft)
{
    constexpr ucp_tag_t PEERS = 300;
    Peer collector(WAKEFUL_SM);

    in_child([&] {
        collector.is_paused = true;
        Peer sender(WAKEFUL_SM);

        for (ucp_tag_t peer = 0; peer < PEERS; peer++) {
            ucp_ep_h ep = sender.connect(collector.address());

            ASSERT_EQ(wait(start_send(ep, "result", peer)), UCS_OK);
            ASSERT_EQ(wait(sender.start_close(ep)), UCS_OK);
        }
    });
    Hoard hoard;
    for (ucp_tag_t peer = 0; peer < PEERS; peer++) {
        ASSERT_EQ(receive(collector.worker, 6, peer), "result");
    }
}

TEST(FewDescriptors, APeerThatIsSlowToGreetNeitherBlocksOthersNorIsLost)
{
    Peer collector(WAKEFUL_SM);
    auto send_from_child = [&](ucp_tag_t tag, bool stops) {
        return start_child([&] {
            collector.is_paused = true;
            Peer sender(WAKEFUL_SM);

            if (stops) {
                call_double_precede("sendmsg", [] { raise(SIGSTOP); });
            }
            EXPECT_EQ(wait(start_send(sender.connect(collector.address()), "result", tag)), UCS_OK);
        });
    };
    pid_t slow = send_from_child(1, true);

    waitpid(slow, nullptr, WUNTRACED);
    join_child(send_from_child(2, false));
    Hoard hoard;
    EXPECT_EQ(receive(collector.worker, 6, 2), "result");
    kill(slow, SIGCONT);
    EXPECT_EQ(receive(collector.worker, 6, 1), "result");
    join_child(slow);
}

TEST(FewDescriptors, AGreetingWaitsUntilItsSegmentsCanBeMapped)
{
    Peer receiver(WAKEFUL_SM);
    {
        Peer sender(WAKEFUL_SM);

        EXPECT_EQ(start_send(sender.connect(receiver.address()), "kept", 1), nullptr);
    }
    call_double_fail("mmap", ENOMEM);
    EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(receive(receiver.worker, 4, 1), "kept"); }),
                    "is kept waiting to connect");
    EXPECT_STREQ(call_double_rest(), "mmap");
}

TEST(FewDescriptors, AConnectWaitsWhileTooManyAreOnTheirWayBetweenProcesses)
{
    Peer sender(WAKEFUL_SM);
    Peer receiver(WAKEFUL_SM);

    call_double_fail("sendmsg", ETOOMANYREFS);
    EXPECT_TRUE(crosses(sender.connect(receiver.address()), receiver.worker, MiB));
    EXPECT_STREQ(call_double_rest(), "sendmsg");
}

TEST(FewDescriptors, ASleeperWithoutASocketIsKnockedAwake)
{
    Peer sender(WAKEFUL_SM);
    Peer sleeper(WAKEFUL_SM);
    ucp_ep_h ep = sender.connect(sleeper.address());
    pollfd events{-1, POLLIN, 0};
    Hoard hoard;

    require(ucp_worker_get_efd(sleeper.worker, &events.fd));
    EXPECT_TRUE(crosses(ep, sleeper.worker, MiB));
    for (int round = 0; round < 20; round++) {
        progress_until([&] { return ucp_worker_arm(sleeper.worker) == UCS_OK; });
        EXPECT_EQ(start_send(ep, "up", 1), nullptr);
        EXPECT_EQ(poll(&events, 1, 0), 1);
        EXPECT_EQ(receive(sleeper.worker, 2, 1), "up");
    }
}

TEST(FewDescriptors, ADeathIsNoticedWithoutASocketAndWakesASleeper)
{
    Peer survivor(WAKEFUL_SM);
    Failure failure;
    pid_t child = start_child([&] {
        survivor.is_paused = true;
        Peer doomed(WAKEFUL_SM);
        const std::string address = doomed.address();

        wait(start_send(doomed.connect(survivor.address()), address, 1));
        pause();
    });
    Hoard hoard;

    survivor.connect(receive(survivor.worker, KiB, 1), &failure);
    progress_for(0.5);
    EXPECT_EQ(failure.calls, 0);
    kill(child, SIGKILL);
    repeat_until([&] { return failure.calls > 0; },
                 [&] {
                     if (ucp_worker_progress(survivor.worker) == 0 && failure.calls == 0) {
                         require(ucp_worker_wait(survivor.worker));
                     }
                 });
    EXPECT_EQ(failure.status, UCS_ERR_CONNECTION_RESET);
    waitpid(child, nullptr, 0);
}

} // namespace
