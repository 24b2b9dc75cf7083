// rc, ud and dc on a fabric that loses packets, has two rails, or does not connect at all.
#include "guest.h"
#include "process.h"

#include <thread>

using namespace std::chrono_literals;

class Fabric : public GuestPair {};
ON_PATHS(Fabric, (std::vector<Path>{rdma_path("rc"), rdma_path("ud"), rdma_path("dc")}));

// What all three do by the same code, before a connection has lanes.
class Pinging : public GuestPair {};
ON_PATHS(Pinging, (std::vector<Path>{rdma_path("rc")}));

class Rails : public GuestPair {
protected:
    // Sends long messages until the second device carries a share of one.
    void await_second_rail(const char *device = "rxe1")
    {
        uint64_t before = counter_of(device, "sent_pkts");

        repeat_until([&] { return counter_of(device, "sent_pkts") > before + 16; },
                     [&] { EXPECT_TRUE(crosses(ep, receiver->worker, 256 * KiB)); });
    }
};
ON_PATHS(Rails, (std::vector<Path>{rdma_path("rc"), rdma_path("dc")}));

TEST_P(Fabric, DataIsIntactWithOnePacketInTwentyLost)
{
    open_apart({});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8)); // now, since lost ARP packets can leave no path
    TearDown();
    BadLink link(GetParam().name == "ud" ? "loss 5% duplicate 5% delay 1ms reorder 90%"
                                         : "loss 5%");

    open_apart({{"RC_TIMEOUT", "30ms"}, {"RC_RETRY_COUNT", "7"}});
    for (size_t size : {size_t{0}, size_t{300}, size_t{9001}, size_t{70001}, 300 * KiB}) {
        EXPECT_TRUE(crosses(ep, receiver->worker, size)) << size;
        EXPECT_TRUE(crosses(back, sender->worker, size)) << size;
    }
    std::deque<std::string> texts;
    std::vector<void *> sends(300);
    for (void *&send : sends) {
        send = start_send(ep, texts.emplace_back(pattern(100, texts.size())), 1);
    }
    for (size_t i = 0; i < sends.size(); i++) {
        ASSERT_TRUE(receive(receiver->worker, 100, 1) == texts[i]) << i;
        ASSERT_EQ(wait(sends[i]), UCS_OK);
    }
    shell("tc -s qdisc show dev rail0 | grep -q 'dropped [1-9]'");
    TearDown();
}

TEST_P(Fabric, APeerThatOnlyComputesIsNotDeclaredDead)
{
    open_apart({{"KEEPALIVE_INTERVAL", "20ms"}, {"RC_TIMEOUT", "30ms"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    receiver->is_paused = true;
    void *send = ucp_tag_send_sync_nbx(ep, "wait", 4, 1, Param().get());
    std::string log = log_of([] { progress_for(1s); });
    receiver->is_paused = false;

    EXPECT_EQ(log, "");
    EXPECT_EQ(receive(receiver->worker, 4, 1), "wait");
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(failure.calls + back_failure.calls, 0);
}

class DatagramsAlone : public GuestPair {};
ON_PATHS(DatagramsAlone, (std::vector<Path>{rdma_path("ud")}));

TEST_P(DatagramsAlone, ASilentPeerIsWarnedOf)
{
    DoubleSetting quirk("VERBS_DOUBLE_QUIRK", "no-rc");

    open_apart({{"KEEPALIVE_INTERVAL", "20ms"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    receiver->is_paused = true;
    EXPECT_CONTAINS(log_of([] { progress_for(1s); }), "has not answered over ud");
    receiver->is_paused = false;
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
}

class RdmaDeath : public TwoProcesses {};
ON_PATHS(RdmaDeath, (std::vector<Path>{rdma_path("rc"), rdma_path("ud")}));

TEST_P(RdmaDeath, IsReportedThoughAChildOfThePeerLivesOn)
{
    if (rdma_devices() == nullptr) {
        GTEST_SKIP() << "it needs TEST_RDMA_DEVICES";
    }
    Failure failure;

    start(
        [&] {
            receive(peer->worker, 0, 1);
            if (fork() == 0) {
                hear();
                _exit(0);
            }
            raise(SIGKILL);
        },
        &failure, {{"KEEPALIVE_INTERVAL", "100ms"}});
    EXPECT_EQ(wait(start_send(ep, "", 1)), UCS_OK);
    EXPECT_EQ(join(), SIGKILL);
    progress_until([&] { return failure.calls > 0; });
    EXPECT_EQ(failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST_P(Fabric, KeepAliveFindsACutLink)
{
    open_apart({{"KEEPALIVE_INTERVAL", "50ms"}, {"RC_TIMEOUT", "30ms"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    EXPECT_TRUE(crosses(back, sender->worker, 8));
    BadLink link("loss 100%");
    log_of([&] { progress_until([&] { return failure.calls > 0 && back_failure.calls > 0; }); });
    EXPECT_EQ(failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_EQ(back_failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
}

// Soft-RoCE fails a send for which it has no route, and stops the whole queue pair.
TEST_P(Pinging, ADatagramThatCannotLeaveIsOnlyLost)
{
    open_apart({{"LOG_LEVEL", "diag"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    void *send = nullptr;
    std::string log = log_of([&] {
        {
            DownLink link;

            send = start_send(sender->connect(receiver->address()), "late", 1);
            progress_for(50ms);
        }
        EXPECT_EQ(receive(receiver->worker, 4, 1), "late");
        EXPECT_EQ(wait(send), UCS_OK);
        TearDown();
    });
    EXPECT_CONTAINS(log, "rxe0:1 could not send a datagram");
}

TEST_P(Fabric, ADeviceThatDiesEndsItsRequestsAndIsNotTriedAgain)
{
    DoubleSetting quirk("VERBS_DOUBLE_QUIRK", "fatal-port-error");
    const std::string bytes = pattern(100 * KiB);

    open_apart({{"RNDV_THRESH", "1k"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    void *unmatched = start_send(ep, bytes, 1);
    const std::string address = receiver->address();
    const ucp_worker_params_t defaults{};
    ucp_worker_h bystander = nullptr;
    ucp_ep_params_t params{};
    ucp_ep_h refused = nullptr;

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t *>(address.data());
    require(ucp_worker_create(sender->context, &defaults, &bystander));
    std::string log = log_of([&] {
        DownLink link;

        EXPECT_EQ(wait(unmatched), UCS_ERR_IO_ERROR);
        EXPECT_THROW(sender->connect(address), std::runtime_error);
        EXPECT_EQ(ucp_ep_create(bystander, &params, &refused), UCS_ERR_UNREACHABLE);
        ucp_worker_destroy(bystander);
        progress_until([&] { return failure.calls > 0 && back_failure.calls > 0; });
        TearDown();
    });
    EXPECT_EQ(failure.status, UCS_ERR_IO_ERROR);
    EXPECT_CONTAINS(log, "rxe0:1 reports: local catastrophic error");
}

TEST_P(Rails, AnErrorOfASharedQueueEndsTheRequestsThatNeedIt)
{
    const std::string bytes = pattern(100 * KiB);

    for (const char *error : {"cq-error", "srq-error"}) {
        DoubleSetting quirk("VERBS_DOUBLE_QUIRK", error);

        open_apart({{"RNDV_THRESH", "1k"}, {"KEEPALIVE_INTERVAL", "inf"}});
        EXPECT_TRUE(crosses(ep, receiver->worker, 8));
        void *unmatched = start_send(ep, bytes, 1);
        std::string log = log_of([&] {
            DownLink link;

            EXPECT_EQ(wait(unmatched), UCS_ERR_IO_ERROR) << error;
            TearDown();
        });
        EXPECT_CONTAINS(log, "going without rxe0:1, one of whose queues has failed");
    }
}

// On dc, sends that overlap take further initiators, whose first contact is then over a dead link.
TEST_P(Rails, ALinkThatGoesDownUnderSeveralEndpointsFailsThemAll)
{
    const std::string bytes = pattern(100 * KiB);
    std::vector<ucp_ep_h> eps(4);
    std::vector<void *> sends(eps.size());

    open_apart({{"RNDV_THRESH", "1k"}, {"KEEPALIVE_INTERVAL", "50ms"}, {"RC_TIMEOUT", "30ms"}});
    for (ucp_ep_h &each : eps) {
        each = sender->connect(receiver->address());
        EXPECT_TRUE(crosses(each, receiver->worker, 8));
    }
    log_of([&] {
        DownLink link;

        for (size_t i = 0; i < eps.size(); i++) {
            sends[i] = start_send(eps[i], bytes, 1);
        }
        for (void *send : sends) {
            EXPECT_LT(wait(send), UCS_OK);
        }
        TearDown();
    });
}

TEST_P(Fabric, ACompletionQueueThatCannotBeReadFailsItsConnections)
{
    open_apart({{"KEEPALIVE_INTERVAL", "inf"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    EXPECT_TRUE(crosses(back, sender->worker, 8));
    DoubleSetting failing("VERBS_DOUBLE_FAIL", "ibv_poll_cq");
    std::string log = log_of([&] {
        progress_until([&] { return failure.calls > 0 && back_failure.calls > 0; });
        TearDown();
    });
    EXPECT_EQ(failure.status, UCS_ERR_IO_ERROR);
    EXPECT_EQ(occurrences(log, "going without rxe0:1, one of whose queues has failed"), 1U);
}

TEST_P(Rails, ThePeerOfAWorkerWhoseQueueHasFailedIsTold)
{
    open_apart({{"KEEPALIVE_INTERVAL", "50ms"}, {"RC_TIMEOUT", "30ms"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    log_of([&] {
        sender->is_paused = true;
        {
            DoubleSetting failing("VERBS_DOUBLE_FAIL", "ibv_poll_cq");

            progress_until([&] { return back_failure.calls > 0; });
        }
        sender->is_paused = false;
        progress_until([&] { return failure.calls > 0; });
        TearDown();
    });
    EXPECT_EQ(failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST_P(Pinging, APeerThatComputesIsNotWaitedForOnceTheDeviceHereHasFailed)
{
    open_apart({{"KEEPALIVE_INTERVAL", "inf"}});
    receiver->is_paused = true;
    log_of([&] {
        DoubleSetting failing("VERBS_DOUBLE_FAIL", "ibv_poll_cq");

        progress_until([&] { return failure.calls > 0; });
        receiver->is_paused = false;
        TearDown();
    });
    EXPECT_EQ(failure.status, UCS_ERR_UNREACHABLE);
}

TEST_P(Pinging, OneLostArpPacketDoesNotFailAFirstConnection)
{
    DoubleSetting quirk("VERBS_DOUBLE_QUIRK", "lost-arp");

    open_apart({});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
}

TEST_P(Fabric, ADeviceThatRefusesRequestsFailsItsConnections)
{
    open_apart({{"KEEPALIVE_INTERVAL", "50ms"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    EXPECT_TRUE(crosses(back, sender->worker, 8));
    DoubleSetting failing("VERBS_DOUBLE_FAIL", "ibv_post_send");
    log_of([&] {
        progress_until([&] { return failure.calls > 0 && back_failure.calls > 0; });
        TearDown();
    });
    EXPECT_TRUE(failure.status == UCS_ERR_IO_ERROR || back_failure.status == UCS_ERR_IO_ERROR);
}

TEST_P(Fabric, ARefusedRequestFailsItsConnectionWithNoKeepAlive)
{
    const std::string bytes = pattern(8);

    if (GetParam().name == "dc") {
        GTEST_SKIP() << "dc's messages do not go through ibv_post_send";
    }
    open_apart({{"KEEPALIVE_INTERVAL", "inf"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    EXPECT_TRUE(crosses(back, sender->worker, 8));
    DoubleSetting failing("VERBS_DOUBLE_FAIL", "ibv_post_send");
    log_of([&] {
        wait(start_send(ep, bytes, 1));
        progress_until([&] { return failure.calls > 0; });
        TearDown();
    });
    EXPECT_EQ(failure.status, UCS_ERR_IO_ERROR);
}

// More messages than rc has credits, so that receipts must come back.
TEST_P(Fabric, ACardsOwnLimitsAreKept)
{
    const std::map<std::string, std::vector<std::string>> quirks = {
        {"rc", {"little-inline", "no-inline", "many-ports"}},
        {"ud", {"no-inline"}},
        {"dc", {"few-dc-reads"}}};

    for (const std::string &name : quirks.at(GetParam().name)) {
        DoubleSetting quirk("VERBS_DOUBLE_QUIRK", name);

        SCOPED_TRACE(name);
        open({{{"NET_DEVICES", "rxe0"}}});
        for (size_t size = 0; size < 140; size++) {
            ASSERT_TRUE(crosses(ep, receiver->worker, size));
        }
        EXPECT_TRUE(crosses(ep, receiver->worker, 100 * KiB));
        TearDown();
    }
}

TEST_P(Pinging, AFabricThatDoesNotConnectStepsDownToTcp)
{
    open_apart({});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8)); // the kernel now knows its neighbours
    TearDown();
    BadLink link("loss 100%");
    std::vector<ucp_ep_h> eps(20); // more than may call at once
    EXPECT_CONTAINS(log_of([&] {
                        open_apart({{"TLS", GetParam().name + ",tcp"}});
                        for (ucp_ep_h &each : eps) {
                            each = sender->connect(receiver->address(), &failure);
                        }
                        for (ucp_ep_h each : eps) {
                            EXPECT_TRUE(crosses(each, receiver->worker, 8));
                            EXPECT_EQ(transport_of(each), "tcp");
                        }
                    }),
                    "so a slower transport is taken");
}

TEST_P(Pinging, APeerThatComputesWhileItIsCalledStaysOnIt)
{
    open({{{"TLS", GetParam().name + ",tcp"}, {"NET_DEVICES", "rxe*,lo"}}});
    receiver->is_paused = true;
    void *flush = ucp_ep_flush_nbx(ep, Param().get());
    progress_for(2s);
    receiver->is_paused = false;
    EXPECT_EQ(wait(flush), UCS_OK);
    EXPECT_CONTAINS(transport_of(ep), GetParam().name);
}

TEST_P(Pinging, AWorkerThatIsGoneIsFoundOutOverTcpOrElseWarnedOf)
{
    Settings settings = {
        {"TLS", GetParam().name + ",tcp"}, {"NET_DEVICES", "rxe*,lo"}, {"CONNECT_TIMEOUT", "50ms"}};
    Peer peer({settings});
    ucp_ep_h orphan = peer.connect(Peer({settings}).address());
    std::string log =
        log_of([&] { EXPECT_EQ(wait(start_send(orphan, "", 1)), UCS_ERR_UNREACHABLE); });

    EXPECT_CONTAINS(log, "has not answered over " + GetParam().name);
    EXPECT_CONTAINS(log, "nothing is listening there");
}

TEST_P(Fabric, AWorkerThatEndsAfterItsFirstAnswerIsFoundOutToo)
{
    const Settings settings = {{"TLS", GetParam().name + ",tcp"}, {"NET_DEVICES", "rxe0,lo"}};
    Peer peer({settings});
    auto brief = std::make_unique<Peer>(PeerOptions{settings});
    void *send = start_send(peer.connect(brief->address()), "", 1);

    peer.is_paused = true;
    progress_for(100ms);
    brief.reset();
    peer.is_paused = false;
    log_of([&] { EXPECT_EQ(wait(send), UCS_ERR_UNREACHABLE); });
}

TEST_P(Fabric, ManySendersNeverFindAReceiverThatComputesWithoutBuffers)
{
    constexpr int ENDPOINTS = 20;
    constexpr int MESSAGES = 130;
    std::vector<ucp_ep_h> eps(ENDPOINTS);
    std::deque<std::string> texts;
    std::vector<void *> sends;

    sends.reserve(size_t{ENDPOINTS} * MESSAGES);
    open({});
    for (ucp_ep_h &each : eps) {
        each = sender->connect(receiver->address());
        EXPECT_TRUE(crosses(each, receiver->worker, 0));
    }
    receiver->is_paused = true;
    uint64_t refusals = counter_of("rxe0", "send_rnr_err");
    for (int i = 0; i < ENDPOINTS * MESSAGES; i++) {
        sends.push_back(
            start_send(eps[i % ENDPOINTS], texts.emplace_back(pattern(8, i)), i % ENDPOINTS));
    }
    progress_for(200ms);
    EXPECT_EQ(counter_of("rxe0", "send_rnr_err"), refusals);
    receiver->is_paused = false;
    for (int i = 0; i < ENDPOINTS * MESSAGES; i++) {
        ASSERT_EQ(receive(receiver->worker, 8, i % ENDPOINTS), texts[i]);
        ASSERT_EQ(wait(sends[i]), UCS_OK);
    }
}

TEST_P(Rails, BothCarryALongMessageUnlessToldNotTo)
{
    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        for (int rails : {2, 1}) {
            open({{{"RNDV_SCHEME", scheme}, {"MAX_RNDV_RAILS", std::to_string(rails)}}});
            EXPECT_TRUE(crosses(ep, receiver->worker, 256 * KiB));
            if (rails == 2) {
                await_second_rail();
            }
            uint64_t first = counter_of("rxe0", "sent_pkts");
            uint64_t second = counter_of("rxe1", "sent_pkts");
            EXPECT_TRUE(crosses(ep, receiver->worker, 2 * MiB));
            first = counter_of("rxe0", "sent_pkts") - first;
            second = counter_of("rxe1", "sent_pkts") - second;

            EXPECT_GE(first, 2 * MiB / rails / 4096) << scheme;
            EXPECT_EQ(second >= MiB / 4096, rails == 2) << scheme;
        }
    }
}

TEST_P(Rails, ACompletedSendOutlastsAnOutageAndAWorkerWithABufferOnLoan)
{
    const std::string unmatched = pattern(MiB);

    // Soft-RoCE then retries for ever, as it must: a loaded host can take seconds to mend the link.
    open_apart({{"RC_TIMEOUT", "500ms"}, {"RC_RETRY_COUNT", "7"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    ucp_request_free(start_send(ep, unmatched, 2));
    auto link = std::make_unique<BadLink>("loss 100%");
    EXPECT_EQ(start_send(ep, "completed", 1), nullptr);
    std::thread repair([&] {
        std::this_thread::sleep_for(1500ms);
        link.reset();
    });
    sender.reset();
    repair.join();
    EXPECT_EQ(receive(receiver->worker, 16, 1), "completed");
}

TEST_P(Rails, ACompletedSendOutlastsAnOutageAndAForcedCloseWithABufferOnLoan)
{
    const std::string unmatched = pattern(MiB);

    open_apart({{"RC_TIMEOUT", "500ms"}, {"RC_RETRY_COUNT", "7"}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    void *loan = start_send(ep, unmatched, 2);
    {
        BadLink link("loss 100%");

        EXPECT_EQ(start_send(ep, "completed", 1), nullptr);
        EXPECT_EQ(wait(sender->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
        EXPECT_EQ(wait(loan), UCS_ERR_CANCELED);
    }
    EXPECT_EQ(receive(receiver->worker, 16, 1), "completed");
}

TEST_P(Rails, ACopyIsSplitAtThePortsLongestMessage)
{
    DoubleSetting longest("VERBS_DOUBLE_MAX_MSG", "20000"); // the double aborts on a longer one

    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        open({{{"RNDV_SCHEME", scheme}}});
        EXPECT_TRUE(crosses(ep, receiver->worker, MiB + 1));
    }
}

TEST_P(Rails, ASecondOneIsOpenedOnlyForALongTransfer)
{
    open({});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    EXPECT_TRUE(crosses(back, sender->worker, 100 * KiB));
    EXPECT_CONTAINS(verbs_of([&] { await_second_rail(); }), "modify_qp state=2");
}

// The peer has no device like the spare one, and Soft-RoCE would try to reach it for ever.
TEST_P(Rails, OneThatDoesNotRouteHoldsUpNoTransfer)
{
    SpareDevice spare;
    Settings settings = {
        {"TLS", GetParam().name}, {"RC_RETRY_COUNT", "7"}, {"NET_DEVICES", "rxe0,spare"}};

    sender = std::make_shared<Peer>(PeerOptions{settings});
    settings["NET_DEVICES"] = "rxe*";
    receiver = std::make_shared<Peer>(PeerOptions{settings});
    ep = sender->connect(receiver->address());
    for (int i = 0; i < 4; i++) {
        EXPECT_TRUE(crosses(ep, receiver->worker, 256 * KiB));
    }
    TearDown();
}

TEST_P(Rails, ADeadOneIsReportedAndLeftOut)
{
    SpareDevice spare;
    std::string log = log_of([&] {
        open({{{"LOG_LEVEL", "diag"}, {"NET_DEVICES", "rxe0,spare"}}});
        await_second_rail("spare");
        shell("ip link set rail2 down");
        EXPECT_TRUE(crosses(ep, receiver->worker, MiB));
        EXPECT_TRUE(crosses(ep, receiver->worker, MiB));
        TearDown();
    });

    EXPECT_CONTAINS(log, "spare:1 reports: port error");
    EXPECT_EQ(occurrences(log, "one rail less"), 1U) << log;
}

TEST(Dc, PeersTakeTurnsAtOneInitiator)
{
    ONLY_IN_GUEST();
    const Settings settings = {{"TLS", "dc"}, {"DC_NUM_DCI", "1"}, {"NET_DEVICES", "rxe0"}};
    Peer sender({settings});
    Peer receiver({settings});
    std::vector<ucp_ep_h> eps(3);
    std::vector<void *> sends;
    std::vector<ucp_tag_t> order;

    EXPECT_EQ(occurrences(verbs_of([&] {
                              for (ucp_ep_h &ep : eps) {
                                  ep = sender.connect(receiver.address());
                                  EXPECT_TRUE(crosses(ep, receiver.worker, 0));
                              }
                              for (int i = 0; i < 900; i++) {
                                  sends.push_back(start_send(eps[i / 300], "", i / 300));
                              }
                              while (order.size() < sends.size()) {
                                  Outcome any;

                                  any.started(ucp_tag_recv_nbx(receiver.worker, nullptr, 0, 0, 0,
                                                               any.of_tag_receive().get()));
                                  require(wait(any));
                                  order.push_back(any.info.sender_tag);
                              }
                          }),
                          "create_dci"),
              2U);
    for (ucp_tag_t tag : {0, 1, 2}) {
        EXPECT_GT(std::count(order.begin(), order.begin() + 450, tag), 100);
    }
    for (void *send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
    sender.close_all();
}

TEST(Dc, AnInitiatorThatOnePeerHasFailedServesTheNext)
{
    ONLY_IN_GUEST();
    Settings settings = {
        {"TLS", "dc"}, {"DC_NUM_DCI", "1"}, {"NET_DEVICES", "rxe0"}, {"RC_TIMEOUT", "30ms"}};
    Peer sender({settings});
    Peer near({settings});
    settings["NET_DEVICES"] = "rxe1";
    Peer far({settings});
    Failure failure;
    ucp_ep_h to_near = sender.connect(near.address());
    ucp_ep_h to_far = sender.connect(far.address(), &failure);

    EXPECT_TRUE(crosses(to_near, near.worker, 8));
    EXPECT_TRUE(crosses(to_far, far.worker, 8));
    BadLink link("loss 100%");
    EXPECT_CONTAINS(verbs_of([&] {
                        EXPECT_EQ(wait(start_send(to_far, "", 1)), UCS_OK);
                        EXPECT_TRUE(crosses(to_near, near.worker, 100 * KiB));
                    }),
                    "dci_reset");
    EXPECT_EQ(failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
    sender.close_all();
}
