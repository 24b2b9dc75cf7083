#include "fixture.h"

#include <filesystem>
#include <random>

class Endpoint : public Pair {
protected:
    static void write(ucp_ep_h to, const std::string &bytes)
    {
        EXPECT_EQ(wait(ucp_stream_send_nbx(to, bytes.data(), bytes.size(), Param().get())), UCS_OK);
    }

    static std::string read(ucp_ep_h from, size_t length)
    {
        std::string bytes(length, '\0');
        ucs_status_t status =
            wait(ucp_stream_recv_nbx(from, bytes.data(), length, &length,
                                     Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get()));

        return status == UCS_OK ? bytes : ucs_status_string(status);
    }

    static ptrdiff_t descriptors()
    {
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    }
};
ON_PATHS(Endpoint, transports_between_workers());

TEST_P(Endpoint, TheNthPairsWithTheNthEvenWhenConnectsCross)
{
    std::vector<std::pair<ucp_ep_h, ucp_ep_h>> pairs = {{ep, back}};
    std::deque<std::string> texts;
    std::vector<void *> sends;

    for (int i = 1; i < 8; i++) {
        pairs.emplace_back(sender->connect(receiver->address()),
                           receiver->connect(sender->address()));
    }
    for (auto [there, here] : pairs) {
        for (ucp_ep_h from : {there, here}) {
            sends.push_back(ucp_stream_send_nbx(
                from, texts.emplace_back(pattern(9, sends.size())).data(), 9, Param().get()));
        }
    }
    for (size_t i = 0; i < pairs.size(); i++) {
        EXPECT_EQ(read(pairs[i].second, 9), texts[2 * i]);
        EXPECT_EQ(read(pairs[i].first, 9), texts[2 * i + 1]);
    }
    for (void *send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Endpoint, AWorkerReachesItselfOverAnyTransport)
{
    ONLY_TAGWIRE("every transport can loop back");
    ucp_ep_h loop = sender->connect(sender->address());
    ucp_ep_h first = sender->connect(sender->address(), nullptr, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
    ucp_ep_h second = sender->connect(sender->address(), nullptr, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);

    EXPECT_TRUE(crosses(loop, sender->worker, MiB));
    write(loop, "loop");
    write(first, "1to2");
    write(second, "2to1");
    EXPECT_EQ(read(loop, 4), "loop");
    EXPECT_EQ(read(second, 4), "1to2");
    EXPECT_EQ(read(first, 4), "2to1");
}

TEST_P(Endpoint, ClosingOneDirectionLeavesTheOther)
{
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_OK);
    progress_a_while();
    EXPECT_TRUE(crosses(back, sender->worker, MiB));
}

TEST_P(Endpoint, AStreamWaitsForAnEndpointThatIsCreatedAfterItsPeerClosed)
{
    ONLY_TAGWIRE("a stream outlasts its connection");
    ucp_ep_h early = sender->connect(receiver->address());

    write(early, "early");
    EXPECT_EQ(wait(sender->start_close(early)), UCS_OK);
    progress_a_while();
    ucp_ep_h late = receiver->connect(sender->address());
    EXPECT_EQ(read(late, 5), "early");
    EXPECT_EQ(read(late, 1), ucs_status_string(UCS_ERR_CONNECTION_RESET));
    EXPECT_TRUE(crosses(late, sender->worker, 8));
}

TEST_P(Endpoint, ClosingAnUnusedEndpointEndsItsPartnersStream)
{
    ONLY_TAGWIRE("a stream has an end");
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_OK);
    EXPECT_EQ(read(back, 1), ucs_status_string(UCS_ERR_CONNECTION_RESET));
    EXPECT_TRUE(crosses(back, sender->worker, 8));
}

TEST_P(Endpoint, ACloseFromACallbackEndsAfterTheOtherRequests)
{
    ONLY_TAGWIRE("a callback may close");
    static std::function<void()> action;
    Outcome later;
    void *closing = nullptr;

    action = [&] {
        closing = sender->start_close(ep);
        EXPECT_TRUE(UCS_PTR_IS_PTR(closing) || later.is_done());
    };
    ucp_request_release(ucp_tag_send_sync_nb(ep, nullptr, 0, ucp_dt_make_contig(1), 1,
                                             [](void *, ucs_status_t) { action(); }));
    later.started(ucp_tag_send_sync_nbx(ep, nullptr, 0, 2, later.of_send().get()));
    await_message(receiver->worker, 2);
    receiver.reset();
    EXPECT_EQ(wait(later), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(wait(closing), UCS_OK);
    action = nullptr;
}

TEST_P(Endpoint, SendsThatWaitedThroughASpentBudgetComplete)
{
    ONLY_TAGWIRE("UCX_MAX_UNEXPECTED");
    const std::string bytes = pattern(KiB);
    std::vector<void *> sends(2000);

    open({{{"MAX_UNEXPECTED", "32k"}, {"LOG_LEVEL", "error"}}});
    for (int i = 0; i < 200; i++) {
        sends[i] = start_send(ep, bytes, 1);
    }
    progress_a_while();
    for (size_t i = 200; i < sends.size(); i++) {
        sends[i] = start_send(ep, bytes, 1); // fills the transport with envelopes
    }
    sender->is_paused = true;
    for (int i = 0; i < 64; i++) {
        EXPECT_TRUE(receive(receiver->worker, KiB, 1) == bytes);
    }
    sender->is_paused = false;
    for (size_t i = 64; i < sends.size(); i++) {
        ASSERT_TRUE(receive(receiver->worker, KiB, 1) == bytes);
    }
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Endpoint, ConnectionsThatComeAndGoLoseNothingAndLeaveNothing)
{
    ONLY_TAGWIRE("a connection ends once both sides have closed");
    std::mt19937 random(1); // NOLINT(cert-msc51-cpp): a failure must repeat
    const std::string text = "text";
    ptrdiff_t before = descriptors();

    EXPECT_EQ(
        log_of([&] {
            for (int round = 0; round < (rdma_devices() == nullptr ? 300 : 60); round++) {
                std::vector<void *> requests;

                for (auto [from, to] : {std::pair(sender, receiver), std::pair(receiver, sender)}) {
                    ucp_ep_h brief = from->connect(to->address());

                    requests.push_back(start_send(brief, text, round));
                    requests.push_back(from->start_close(brief));
                    for (unsigned calls = random() % 2 * (random() % 3000); calls > 0; calls--) {
                        ucp_worker_progress((random() % 4 == 0 ? from : to)->worker);
                    }
                }
                EXPECT_EQ(receive(sender->worker, 8, round), text);
                EXPECT_EQ(receive(receiver->worker, 8, round), text);
                for (void *request : requests) {
                    EXPECT_EQ(wait(request), UCS_OK);
                }
            }
        }),
        "");
    // The double of dc keeps sockets of its own.
    progress_until([&] { return descriptors() == before || GetParam().name == "dc"; });
}

TEST_P(Endpoint, WhatAnEndpointSentArrivesEvenIfItIsGoneBeforeItsPartnerIsSeen)
{
    ONLY_TAGWIRE("failures are detected on every transport, in every mode");
    if (GetParam().name == "tcp" || rdma_devices() != nullptr) {
        GTEST_SKIP() << "it sends nothing before the peer has answered";
    }
    receiver->is_paused = true;
    EXPECT_EQ(start_send(ep, "first", 1), nullptr);
    EXPECT_EQ(wait(sender->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    EXPECT_TRUE(crosses(back, sender->worker, 8));
    receiver->is_paused = false;
    EXPECT_EQ(receive(receiver->worker, 8, 1), "first");
}

TEST_P(Endpoint, AGracefulCloseLetsSendsFinish)
{
    std::string sent = pattern(4 * MiB);
    void *send = start_send(ep, sent, 1);
    void *closing = sender->start_close(ep);

    EXPECT_TRUE(receive(receiver->worker, sent.size(), 1) == sent);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(wait(closing), UCS_OK);
}

TEST_P(Endpoint, ACloseGivesUpAndCountsWhatIsUndelivered)
{
    ONLY_TAGWIRE("UCX_CLOSE_TIMEOUT");
    std::string sent = pattern(4 * MiB);

    open({{{"CLOSE_TIMEOUT", "20ms"}}});
    void *send = start_send(ep, sent, 1);
    await_message(receiver->worker, 1);
    EXPECT_TRUE(crosses(back, sender->worker, 0));
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(wait(sender->start_close(ep)), UCS_ERR_TIMED_OUT);
                        EXPECT_EQ(wait(send), UCS_ERR_TIMED_OUT);
                        TearDown();
                    }),
                    "bytes undelivered");
}

TEST_P(Endpoint, AForcedCloseCancelsAndFailsTheMatchingReceive)
{
    ONLY_TAGWIRE("failures are detected on every transport, in every mode");
    std::string bytes = pattern(4 * MiB);
    void *send = start_send(ep, bytes, 1);

    await_message(receiver->worker, 1);
    EXPECT_EQ(wait(sender->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
    EXPECT_EQ(wait(ucp_tag_recv_nbx(receiver->worker, bytes.data(), bytes.size(), 1, FULL_MASK,
                                    Param().get())),
              UCS_ERR_CONNECTION_RESET);
}

TEST_P(Endpoint, AnOrderlyEndReachesTheHandlerAfterTheDataAndLogsNothing)
{
    ONLY_TAGWIRE("failures are detected on every transport, in every mode");
    auto leaver = std::make_unique<Peer>(PeerOptions{GetParam().settings});
    Failure failure;
    ucp_ep_h watching = receiver->connect(leaver->address(), &failure);

    EXPECT_EQ(log_of([&] {
                  ucp_ep_h leaving = leaver->connect(receiver->address());

                  EXPECT_EQ(wait(start_send(leaving, "last words", 1)), UCS_OK);
                  if (GetParam().name == "ud") {
                      wait(ucp_ep_flush_nbx(
                          leaving, Param().get())); // only the peer's progress acknowledges
                  }
                  leaver.reset();
                  progress_until([&] { return failure.calls > 0; });
              }),
              "");
    EXPECT_EQ(failure.status, UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(receive(receiver->worker, 20, 1), "last words");
    EXPECT_EQ(wait(start_send(watching, "", 1)), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(wait(receiver->start_close(watching)), UCS_OK);
    EXPECT_EQ(failure.calls, 1);
}

TEST_P(Endpoint, AWorkerThatIsGoneIsUnreachableAndNamed)
{
    ONLY_TAGWIRE("one status for a worker that is gone");
    open({rdma_devices() != nullptr ? Settings{{"UD_TIMEOUT", "100ms"}} : Settings{}});
    ucp_ep_h orphan = sender->connect(Peer({GetParam().settings}).address());
    std::string log =
        log_of([&] { EXPECT_EQ(wait(start_send(orphan, "", 1)), UCS_ERR_UNREACHABLE); });

    EXPECT_CONTAINS(log, "cannot connect to ");
    EXPECT_CONTAINS(log, rdma_devices() != nullptr  ? "no answer within UCX_UD_TIMEOUT"
                         : GetParam().name == "tcp" ? "nothing is listening there"
                                                    : "no longer exists");
}

TEST_P(Endpoint, ALateHandlerAndAPollForStreamDataBothNoticeThatThePeerHasGone)
{
    ONLY_TAGWIRE("endpoints connect on first use");
    open({rdma_devices() != nullptr ? Settings{{"UD_TIMEOUT", "100ms"}} : Settings{}});
    const std::string gone = Peer({GetParam().settings}).address();
    ucp_ep_h idle = sender->connect(gone);
    ucp_ep_h polled = sender->connect(gone);
    ucp_ep_params_t late{};
    size_t length = 0;
    int calls = 0;

    late.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLER;
    late.err_handler = {[](void *count, ucp_ep_h, ucs_status_t) { ++*static_cast<int *>(count); },
                        &calls};
    EXPECT_EQ(ucp_ep_modify_nb(idle, &late), nullptr);
    progress_until([&] { return calls == 1; });
    log_of([&] {
        progress_until([&] { return UCS_PTR_IS_ERR(ucp_stream_recv_data_nb(polled, &length)); });
    });
    progress_a_while();
    EXPECT_EQ(ucp_ep_modify_nb(polled, &late), nullptr);
    progress_until([&] { return calls == 2; });
}

TEST_P(Endpoint, MatchingGoesOnWhenTheBudgetIsSpent)
{
    ONLY_TAGWIRE("UCX_MAX_UNEXPECTED");
    constexpr int MESSAGES = 3000;
    std::string bytes = pattern(2 * KiB);
    std::vector<Outcome> sends(MESSAGES);

    open({{{"MAX_UNEXPECTED", "256k"}}});
    EXPECT_CONTAINS(log_of([&] {
                        for (int i = 0; i < MESSAGES; i++) {
                            sends[i].started(ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), i,
                                                              sends[i].of_send().get()));
                        }
                        await_message(receiver->worker, MESSAGES - 1);
                    }),
                    "raise UCX_MAX_UNEXPECTED");
    EXPECT_LE(std::count_if(sends.begin(), sends.end(), std::mem_fn(&Outcome::is_done)) *
                  bytes.size(),
              (256 + 64 + 2) * KiB);
    for (int i = MESSAGES; i-- > 0;) {
        ASSERT_TRUE(receive(receiver->worker, bytes.size(), i) == bytes);
        ASSERT_EQ(wait(sends[i]), UCS_OK);
    }
    progress_a_while();
    EXPECT_EQ(wait(start_send(ep, bytes, 0)), UCS_OK) << "it is eager again";
    EXPECT_TRUE(receive(receiver->worker, bytes.size(), 0) == bytes);
}
