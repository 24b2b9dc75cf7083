// What programs that were written for OpenUCX rely on, though its headers say little of it.
#include "region.h"

#include <array>
#include <thread>

namespace {

class Relied : public Pair {};
ON_PATHS(Relied, transports());

TEST_P(Relied, CancelIgnoresWhatIsNotAPendingRequestOfItsWorker)
{
    ONLY_TAGWIRE("OpenUCX only happens to survive some of these");
    Peer stranger({GetParam().settings});
    std::vector<uintptr_t> heap(1024);
    auto *guarded =
        static_cast<char *>(mmap(nullptr, 64 * KiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    void *pending = ucp_tag_recv_nbx(receiver->worker, nullptr, 0, 1, FULL_MASK, Param().get());

    for (uintptr_t word : {uintptr_t{0}, ~uintptr_t{0}, uintptr_t{0x0101010101010101},
                           reinterpret_cast<uintptr_t>(receiver->worker)}) {
        std::fill(heap.begin(), heap.end(), word);
        ucp_request_cancel(receiver->worker, &heap[heap.size() / 2]);
        EXPECT_EQ(std::count(heap.begin(), heap.end(), word), heap.size());
    }
    for (void *junk : {static_cast<void *>(nullptr), UCS_STATUS_PTR(UCS_ERR_CANCELED),
                       static_cast<void *>(guarded + 32 * KiB)}) {
        ucp_request_cancel(receiver->worker, junk);
    }
    ucp_request_cancel(stranger.worker, pending);
    EXPECT_EQ(ucp_request_check_status(pending), UCS_INPROGRESS);
    ucp_request_cancel(receiver->worker, pending);
    EXPECT_EQ(wait(pending), UCS_ERR_CANCELED);
    ucp_request_cancel(receiver->worker, pending);
    munmap(guarded, 64 * KiB);
}

TEST_P(Relied, AReceiveThatHasMatchedGetsItsCallbackFromACancelAFlushOrTheWorkersEnd)
{
    const std::function<void()> endings[] = {
        [] {}, [&] { wait(ucp_worker_flush_nbx(receiver->worker, Param().get())); },
        [&] {
            sender.reset();
            receiver.reset();
        }};

    for (const auto &ending : endings) {
        Outcome outcome;

        require(wait(start_send(ep, "", 1)));
        await_message(receiver->worker, 1);
        void *request =
            ucp_tag_recv_nbx(receiver->worker, nullptr, 0, 1, FULL_MASK,
                             outcome.of_tag_receive().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get());
        if (&ending == endings && !outcome.is_done()) {
            ucp_request_cancel(receiver->worker, request);
        }
        ending();
        EXPECT_EQ(outcome.status, UCS_OK);
    }
}

TEST_P(Relied, ASendThatAsksForFastCompletionNeedsNoMatchBelow256KiB)
{
    const std::string bytes = pattern(250 * KiB);

    EXPECT_EQ(wait(ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), 1,
                                    Param().with(UCP_OP_ATTR_FLAG_FAST_CMPL).get())),
              UCS_OK);
    EXPECT_TRUE(receive(receiver->worker, bytes.size(), 1) == bytes);
}

TEST_P(Relied, AFenceKeepsStreamBytesBehindAPut)
{
    const std::string bytes = pattern(rdma_devices() == nullptr ? 8 * MiB : MiB);
    Region region(*receiver, ep, bytes.size(), false);
    std::string got(2, '?');
    size_t length = 0;

    void *put =
        ucp_put_nbx(ep, bytes.data(), bytes.size(), region.address, region.rkey, Param().get());
    require(ucp_worker_fence(sender->worker));
    void *sends[] = {ucp_stream_send_nbx(ep, "a", 1, Param().get()),
                     ucp_stream_send_nbx(ep, "b", 1, Param().get())};
    require(wait(ucp_stream_recv_nbx(back, got.data(), 2, &length,
                                     Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get())));
    EXPECT_TRUE(bytes.compare(0, bytes.size(), region.bytes, bytes.size()) == 0);
    EXPECT_EQ(got, "ab");
    for (void *request : {put, sends[0], sends[1]}) {
        EXPECT_EQ(wait(request), UCS_OK);
    }
}

TEST_P(Relied, AStreamReceiveLeavesRecvInfoAlone)
{
    Param param = Param().with(UCP_OP_ATTR_FIELD_RECV_INFO); // whose pointer is null
    size_t length = 0;
    char byte = 0;

    require(wait(ucp_stream_send_nbx(ep, "x", 1, Param().get())));
    ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    EXPECT_EQ(wait(ucp_stream_recv_nbx(back, &byte, 1, &length, &param)), UCS_OK);
    EXPECT_EQ(byte, 'x');
}

class ReliedBetweenWorkers : public Pair {};
ON_PATHS(ReliedBetweenWorkers, transports_between_workers());

TEST_P(ReliedBetweenWorkers, AnErrorHandlerGetsTheUserDataInPlaceOfItsOwnArgument)
{
    const std::string address = receiver->address();
    ucp_ep_params_t params{};
    ucp_ep_attr_t attr{};
    void *user_data = nullptr;

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER |
                        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address = reinterpret_cast<const ucp_address_t *>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {
        [](void *arg, ucp_ep_h, ucs_status_t) { *static_cast<void **>(arg) = arg; },
        &attr.user_data};
    attr.field_mask = UCP_EP_ATTR_FIELD_USER_DATA;
    require(ucp_ep_query(sender->create_ep(params, nullptr), &attr));
    EXPECT_EQ(attr.user_data, &attr.user_data);

    params.field_mask |= UCP_EP_PARAM_FIELD_USER_DATA;
    params.user_data = static_cast<void *>(&user_data);
    ASSERT_TRUE(crosses(sender->create_ep(params, nullptr), receiver->worker, 8));
    progress_a_while();
    receiver.reset();
    progress_until([&] { return user_data != nullptr; });
    sender->close_all();
}

TEST_P(ReliedBetweenWorkers, AForcedCloseInsideACallbackEndsAtOnce)
{
    static std::function<void()> in_callback;
    Param param = Param().with(UCP_OP_ATTR_FIELD_CALLBACK);
    void *closing = UCS_STATUS_PTR(UCS_INPROGRESS);

    in_callback = [&] { closing = receiver->start_close(back, UCP_EP_CLOSE_FLAG_FORCE); };
    param.cb.recv = [](void *, ucs_status_t, const ucp_tag_recv_info_t *, void *) {
        in_callback();
    };
    ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    progress_a_while();
    void *request = ucp_tag_recv_nbx(receiver->worker, nullptr, 0, 1, FULL_MASK, &param);
    wait(start_send(ep, "", 1));
    EXPECT_EQ(wait(request), UCS_OK);
    EXPECT_EQ(closing, nullptr);
}

TEST(ReliedInCallbacks, OneThatWaitsForProgressIsToldWhyNoneComes)
{
    ONLY_TAGWIRE("the warning");
    Peer peer(PeerOptions{{{"TLS", "self"}}});
    Param param = Param().with(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);

    param.user_data = peer.worker;
    param.cb.recv = [](void *, ucs_status_t, const ucp_tag_recv_info_t *, void *worker) {
        for (int i = 0; i < 17000000; i++) {
            ucp_worker_progress(static_cast<ucp_worker_h>(worker));
        }
    };
    void *request = ucp_tag_recv_nbx(peer.worker, nullptr, 0, 1, FULL_MASK, &param);
    EXPECT_CONTAINS(log_of([&] {
                        wait(start_send(peer.connect(peer.address()), "", 1));
                        wait(request);
                    }),
                    "wait outside the callback");
}

TEST(ReliedByThreads, AQueryDoesNotWaitForAThreadThatIsInsideTheWorker)
{
    static std::function<void()> in_callback;
    PeerOptions options{{{"TLS", "self"}}};
    Param param = Param().with(UCP_OP_ATTR_FIELD_CALLBACK);
    std::array<char, 100> text{};

    options.worker = {UCP_WORKER_PARAM_FIELD_THREAD_MODE, UCS_THREAD_MODE_MULTI};
    Peer peer(options);
    void *pending = ucp_tag_recv_nbx(peer.worker, nullptr, 0, 2, FULL_MASK, Param().get());
    ucp_request_attr_t attr{UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                            text.data(), text.size()};

    in_callback = [&] {
        std::thread([&] { EXPECT_EQ(ucp_request_query(pending, &attr), UCS_OK); }).join();
    };
    param.cb.recv = [](void *, ucs_status_t, const ucp_tag_recv_info_t *, void *) {
        in_callback();
    };
    void *request = ucp_tag_recv_nbx(peer.worker, nullptr, 0, 1, FULL_MASK, &param);
    wait(start_send(peer.connect(peer.address()), "", 1));
    EXPECT_EQ(wait(request), UCS_OK);
    EXPECT_STRNE(text.data(), "");
    ucp_request_cancel(peer.worker, pending);
    wait(pending);
}

} // namespace
