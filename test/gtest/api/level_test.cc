// What a long run must not pile up.
#include "region.h"

#include <malloc.h>
#include <set>

namespace {

class Level : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("level memory");
        if (rdma_devices() != nullptr) {
            GTEST_SKIP() << "its many operations would take too long on an emulated device";
        }
        Pair::SetUp();
    }

    // It is always 0 under a sanitizer, so each test also checks what brings the level about.
    static size_t heap_in_use() { return mallinfo2().uordblks; }

    static bool is_resident(void *address)
    {
        unsigned char state = 0;
        auto *byte = static_cast<char *>(address);

        EXPECT_EQ(mincore(byte - reinterpret_cast<uintptr_t>(byte) % getpagesize(), 1, &state), 0);
        return (state & 1) != 0;
    }

    void *add_one(const Region &region) const
    {
        static const uint64_t one = 1;

        return ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, region.address, region.rkey,
                                 Param().with_type(ucp_dt_make_contig(8)).get());
    }

    static constexpr uint64_t ADDS = 100000;
};
ON_PATHS(Level, (std::vector<Path>{{"sm", {{"TLS", "sm"}}}, {"tcp", {{"TLS", "tcp"}}}}));

TEST_P(Level, AtomicsThatFetchNothingSlowACallerThatWaitsForItsRequests)
{
    Region region(*receiver, ep, 8, false);
    size_t before = heap_in_use();
    size_t requests = 0;

    for (uint64_t i = 0; i < ADDS; i++) {
        void *request = add_one(region);

        requests += request != nullptr;
        require(wait(request));
    }
    EXPECT_GT(requests, 0U);
    EXPECT_LT(heap_in_use(), before + 4 * MiB);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    EXPECT_EQ(region.word<uint64_t>(), ADDS);
}

TEST_P(Level, AtomicsFromACallerThatNeitherWaitsNorFreesStillLeave)
{
    Region region(*receiver, ep, 8, false);

    ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    size_t before = heap_in_use();
    for (uint64_t i = 0; i < ADDS; i++) {
        ASSERT_FALSE(UCS_PTR_IS_ERR(add_one(region)));
        ucp_worker_progress(receiver->worker);
    }
    EXPECT_GT(region.word<uint64_t>(), ADDS / 2);
    EXPECT_LT(heap_in_use(), before + 4 * MiB);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    EXPECT_EQ(region.word<uint64_t>(), ADDS);
}

TEST_P(Level, ReplyEndpointsAreReusedAndAnOldHandleReachesNoLaterClient)
{
    static std::vector<ucp_ep_h> replies;
    constexpr size_t VISITS = 400;
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, 1, 0,
        [](void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *param) {
            replies.push_back(param->reply_ep);
            return UCS_OK;
        }};
    size_t warm = 0;

    replies.clear();
    replies.reserve(VISITS);
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    for (size_t visit = 0; visit < VISITS; visit++) {
        ucp_ep_h client = sender->connect(receiver->address());

        warm = visit == VISITS / 4 ? heap_in_use() : warm;
        require(wait(ucp_am_send_nbx(client, 1, nullptr, 0, nullptr, 0,
                                     Param().with_flags(UCP_AM_SEND_FLAG_REPLY).get())));
        progress_until([&] { return replies.size() > visit; });
        ASSERT_TRUE(crosses(replies.back(), sender->worker, 8));
        if (visit >= 10) {
            ASSERT_EQ(wait(start_send(replies[visit - 10], "", 1)), UCS_ERR_CONNECTION_RESET);
        }
        require(wait(sender->start_close(client)));
    }
    EXPECT_LT(heap_in_use(), warm + VISITS * 100);
    EXPECT_EQ(std::set(replies.begin(), replies.end()).size(), VISITS);
    handler.cb = [](void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) {
        for (; !replies.empty(); replies.pop_back()) {
            EXPECT_EQ(ucp_ep_close_nbx(replies.back(), Param().get()), nullptr);
        }
        return UCS_OK;
    };
    progress_a_while();
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    require(wait(ucp_am_send_nbx(ep, 1, nullptr, 0, nullptr, 0, Param().get())));
    progress_until([] { return replies.empty(); });
    EXPECT_TRUE(crosses(receiver->connect(sender->address()), sender->worker, 8));
}

TEST_P(Level, TheRequestsOfAFloodGiveTheirMemoryBackAndCanBeUsedAgain)
{
    std::vector<void *> receives(100000);

    for (int round = 0; round < 2; round++) {
        for (void *&request : receives) {
            request = ucp_tag_recv_nbx(receiver->worker, nullptr, 0, 1, FULL_MASK, Param().get());
        }
        for (void *request : receives) {
            ucp_request_cancel(receiver->worker, request);
            ASSERT_EQ(wait(request), UCS_ERR_CANCELED);
        }
        progress_until([&] {
            return round == 1 || !is_resident(receives[receives.size() / 2]) ||
                   !is_resident(receives[receives.size() / 2 + 100]);
        });
    }
}

// A search for each would take many minutes, and so meet the deadline of `wait`.
TEST_P(Level, ManySendsAreCancelledNewestFirstWithoutASearchForEach)
{
    const std::string bytes = pattern(5 * MiB);
    std::vector<void *> sends(250000);

    for (void *&send : sends) {
        send = start_send(ep, bytes, 1);
    }
    ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    std::for_each(sends.rbegin(), sends.rend(),
                  [&](void *send) { ucp_request_cancel(sender->worker, send); });
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_ERR_CANCELED);
    }
}

} // namespace
