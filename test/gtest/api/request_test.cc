#include "fixture.h"

class Request : public Pair {
protected:
    void *post_receive(const Param &param)
    {
        return ucp_tag_recv_nbx(receiver->worker, got, sizeof(got), 1, FULL_MASK, &param);
    }

    void deliver()
    {
        EXPECT_EQ(wait(start_send(ep, text, 1)), UCS_OK);
        EXPECT_TRUE(crosses(ep, receiver->worker, 0));
    }

    const std::string text = "text";
    char got[8] = "";
    static inline int calls;
};
ON_PATHS(Request, transports());

TEST_P(Request, TheUserAreaIsSetUpOnceAndSurvivesReuse)
{
    PeerOptions options;

    calls = 0;
    options.context.field_mask = UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                                 UCP_PARAM_FIELD_REQUEST_CLEANUP;
    options.context.request_size = sizeof(int);
    options.context.request_init = [](void *area) {
        *static_cast<int *>(area) = 7;
        calls++;
    };
    options.context.request_cleanup = [](void *) { calls--; };
    open(options);
    void *first = post_receive(Param());
    EXPECT_EQ(std::exchange(*static_cast<int *>(first), 8), 7);
    ucp_request_cancel(receiver->worker, first);
    EXPECT_EQ(wait(first), UCS_ERR_CANCELED);
    void *second = post_receive(Param());
    ASSERT_EQ(second, first);
    EXPECT_EQ(*static_cast<int *>(second), 8);
    deliver();
    EXPECT_EQ(wait(second), UCS_OK);
    EXPECT_GT(calls, 0);
    TearDown();
    EXPECT_EQ(calls, 0);
}

TEST_P(Request, FreeDropsTheCallbackAndReleaseKeepsIt)
{
    auto count = [](void *, ucs_status_t, ucp_tag_recv_info_t *) { calls++; };

    calls = 0;
    for (auto give_back : {ucp_request_free, ucp_request_release}) {
        got[0] = '\0';
        give_back(ucp_tag_recv_nb(receiver->worker, got, sizeof(got), ucp_dt_make_contig(1), 1,
                                  FULL_MASK, count));
        deliver();
        EXPECT_EQ(got, text);
        EXPECT_EQ(calls, give_back == ucp_request_release);
    }
}

TEST_P(Request, AReceiveThatIsDoneAtOnceHasNoCallback)
{
    Outcome outcome;

    deliver();
    EXPECT_EQ(post_receive(outcome.of_tag_receive()), nullptr);
    progress_a_while();
    EXPECT_EQ(outcome.callbacks, 0);
    EXPECT_EQ(outcome.info.length, text.size());
}

TEST_P(Request, NoCallbackRunsInsideItsOwnCall)
{
    ONLY_TAGWIRE("a callback waits for the next progress call");
    Outcome outcome;

    open({{}, DATA_FEATURES | UCP_FEATURE_WAKEUP});
    deliver();
    outcome.started(post_receive(outcome.of_tag_receive().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
    EXPECT_NE(outcome.request, nullptr);
    EXPECT_EQ(outcome.callbacks, 0);
    EXPECT_EQ(ucp_worker_arm(receiver->worker), UCS_ERR_BUSY);
    ucp_worker_progress(receiver->worker);
    EXPECT_EQ(outcome.status, UCS_OK);
}

TEST_P(Request, CancellingAReceiveRunsItsCallbackAtOnce)
{
    Outcome outcome;

    outcome.started(post_receive(outcome.of_tag_receive()));
    ucp_request_cancel(receiver->worker, outcome.request);
    EXPECT_EQ(outcome.status, UCS_ERR_CANCELED);
    deliver();
    EXPECT_EQ(receive(receiver->worker, 8, 1), text);
}

TEST_P(Request, TheCallersOwnRequestHoldsEvenAnImmediateResult)
{
    ucp_context_attr_t attr{};
    ucp_tag_recv_info_t info{};

    attr.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
    require(ucp_context_query(receiver->context, &attr));
    for (bool is_early : {true, false}) {
        std::vector<char> memory(attr.request_size, '\xff');
        Param param;

        param.request = memory.data() + memory.size();
        if (is_early) {
            deliver();
        }
        post_receive(param.with(UCP_OP_ATTR_FIELD_REQUEST));
        if (!is_early) {
            EXPECT_EQ(ucp_tag_recv_request_test(param.request, &info), UCS_INPROGRESS);
            deliver();
        }
        EXPECT_EQ(ucp_tag_recv_request_test(param.request, &info), UCS_OK);
        EXPECT_EQ(info.sender_tag, 1U);
        EXPECT_EQ(info.length, text.size());
    }
}

TEST_P(Request, ForcedCompletionRefusesWhatWouldWait)
{
    ONLY_TAGWIRE("a short send can be forced on every transport");
    Param forced = Param().with(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    std::string large = pattern(4 * MiB);

    EXPECT_TRUE(crosses(ep, receiver->worker, 0));
    EXPECT_EQ(wait(ucp_tag_send_nbx(ep, large.data(), large.size(), 1, &forced)),
              UCS_ERR_NO_RESOURCE);
    EXPECT_EQ(ucp_tag_send_nbx(ep, text.data(), text.size(), 1, &forced), nullptr);
    EXPECT_EQ(receive(receiver->worker, 8, 1), text);
}

TEST_P(Request, ACallbackMaySendAndClose)
{
    ONLY_TAGWIRE("a callback may call progress and close");
    static std::function<void()> action;
    const std::string large = pattern(8 * MiB);
    void *closing = nullptr;

    action = [&] {
        ucp_request_free(ucp_tag_send_nbx(back, text.data(), text.size(), 2,
                                          Param().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get()));
        EXPECT_EQ(ucp_worker_progress(receiver->worker), 0U);
        ucp_request_free(ucp_stream_send_nbx(back, large.data(), large.size(), Param().get()));
        EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(ucp_ep_flush(back), UCS_ERR_BUSY); }),
                        "inside a callback");
        closing = receiver->start_close(back);
    };
    ucp_request_release(
        ucp_tag_recv_nb(receiver->worker, got, sizeof(got), ucp_dt_make_contig(1), 1, FULL_MASK,
                        [](void *, ucs_status_t, ucp_tag_recv_info_t *) { action(); }));
    EXPECT_EQ(wait(start_send(ep, text, 1)), UCS_OK);
    EXPECT_EQ(receive(sender->worker, 8, 2), text);
    EXPECT_EQ(wait(closing), UCS_OK);
    action = nullptr;
}

TEST_P(Request, AQueuedSendIsCancelledAtOnce)
{
    ONLY_TAGWIRE("sends can be cancelled");
    std::string large = pattern(32 * MiB);
    Outcome queued;

    open({{{"RNDV_THRESH", "inf"}}});
    void *ahead = start_send(ep, large, 1);
    queued.started(ucp_tag_send_nbx(ep, "x", 1, 1, queued.of_send().get()));
    void *behind = start_send(ep, text, 1);
    ucp_request_cancel(sender->worker, queued.request);
    EXPECT_EQ(queued.status, UCS_ERR_CANCELED);
    EXPECT_TRUE(receive(receiver->worker, large.size(), 1) == large);
    EXPECT_EQ(receive(receiver->worker, 8, 1), text);
    EXPECT_EQ(wait(ahead), UCS_OK);
    EXPECT_EQ(wait(behind), UCS_OK);
}

TEST_P(Request, AQuerySaysWhatItWaitsFor)
{
    ONLY_TAGWIRE("messages and descriptions");
    char description[128] = "";
    ucp_request_attr_t attr{~uint64_t{0}, description, sizeof(description), UCS_OK,
                            UCS_MEMORY_TYPE_LAST};
    void *request = post_receive(Param());

    require(ucp_request_query(request, &attr));
    EXPECT_STREQ(description, "tag receive of 8 bytes, tag 0x1: unmatched");
    EXPECT_EQ(attr.status, UCS_INPROGRESS);
    EXPECT_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    ucp_request_free(request);
}

TEST_P(Request, TheOlderCallsCarryMessagesToo)
{
    const ucp_datatype_t bytes = ucp_dt_make_contig(1);
    auto on_sent = [](void *, ucs_status_t status) { calls += status == UCS_OK; };
    ucp_tag_recv_info_t info{};
    size_t length = 0;

    calls = 0;
    void *send = ucp_tag_send_sync_nb(ep, "sync", 5, bytes, 1, on_sent);
    await_message(receiver->worker, 1);
    void *receive =
        ucp_tag_msg_recv_nb(receiver->worker, got, sizeof(got), bytes,
                            ucp_tag_probe_nb(receiver->worker, 0, 0, 1, &info),
                            [](void *, ucs_status_t, ucp_tag_recv_info_t *) { calls++; });
    progress_until(
        [&] { return ucp_request_is_completed(receive) && ucp_request_is_completed(send); });
    EXPECT_EQ(ucp_request_test(receive, &info), UCS_OK);
    EXPECT_STREQ(got, "sync");
    EXPECT_EQ(calls, 2);
    ucp_request_release(receive);
    ucp_request_release(send);

    receive = ucp_stream_recv_nb(
        back, got, 7, bytes, [](void *, ucs_status_t, size_t) {}, &length,
        UCP_STREAM_RECV_FLAG_WAITALL);
    EXPECT_EQ(wait(ucp_stream_send_nb(ep, "stream", 7, bytes, on_sent, 0)), UCS_OK);
    progress_until([&] { return ucp_stream_recv_request_test(receive, &length) == UCS_OK; });
    EXPECT_EQ(length, 7U);
    EXPECT_STREQ(got, "stream");
    ucp_request_free(receive);
}
