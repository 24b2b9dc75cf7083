// The memory of messages that arrive before their receives.
#include "fixture.h"

#include <malloc.h>

class Storage : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("where unexpected messages lie");
#ifdef __SANITIZE_ADDRESS__
        GTEST_SKIP() << "no block is kept under AddressSanitizer";
#endif
        Pair::SetUp();
    }

    static size_t allocated()
    {
        return mallinfo2().uordblks + mallinfo2().hblkhd;
    }

    void store(const std::string &bytes, size_t count)
    {
        for (size_t i = 0; i < count; i++) {
            require(wait(start_send(ep, bytes, 1)));
        }
        ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    }

    // The receiver makes no progress meanwhile, so nothing can expire.
    void take_all(const std::string &bytes)
    {
        std::string got(bytes.size(), '\0');
        ucp_tag_recv_info_t info{};

        while (auto *message = ucp_tag_probe_nb(receiver->worker, 1, FULL_MASK, 1, &info)) {
            ucs_status_ptr_t request = ucp_tag_msg_recv_nbx(receiver->worker, got.data(),
                                                            got.size(), message, Param().get());

            EXPECT_TRUE(got == bytes);
            got.assign(got.size(), '\0');
            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_free(request);
            }
        }
    }
};
ON_PATHS(Storage, (std::vector<Path>{{"tcp", {{"TLS", "tcp"}, {"RNDV_THRESH", "inf"}}}}));

// The heap would give such pages back at once, and each message would pay for them again.
TEST_P(Storage, LongMessagesLeaveTheirBlocksForTheNextButNotForEver)
{
    const std::string first = pattern(256 * KiB), second = pattern(300 * KiB);

    store(first, 16);
    const size_t full = allocated();
    take_all(first);
    EXPECT_GT(allocated(), full - MiB);
    store(second, 16);
    EXPECT_LT(allocated(), full + MiB);
    take_all(second);
    progress_until([&] { return allocated() < full - 3 * MiB; });
}

TEST_P(Storage, BlocksOfEverySizeKeepTheirBytesAndFewAreKept)
{
    const size_t before = allocated();

    for (size_t length = 3 * KiB; length < 6 * MiB; length += length / 7) {
        const std::string bytes = pattern(length);

        store(bytes, 2);
        take_all(bytes);
        ASSERT_LT(allocated(), before + length + 20 * MiB);
    }
}
