// What depends on the kind of CPU.
#include "../api/fixture.h"
#include "../cpu_double.h"

#include <deque>
#include <ucs/sys/cpu.h>

TEST(CopyPastCache, MovesEveryByteAndNoOther)
{
    constexpr size_t LONGEST = 5 * UCS_CACHE_LINE;
    std::string source = pattern(LONGEST + UCS_CACHE_LINE);

    for (size_t start : {0, 1, 15}) {
        for (size_t length = 0; length < LONGEST; length++) {
            alignas(UCS_CACHE_LINE) char target[LONGEST] = {};

            ucs_copy_past_cache(target, source.data() + start, length);
            ASSERT_EQ(std::string(target, LONGEST),
                      source.substr(start, length) + std::string(LONGEST - length, '\0'));
        }
    }
}

class Lap : public Pair {
protected:
    void SetUp() override
    {
        Pair::SetUp();
        ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    }

    // How much of its ring `ep` uses, in whole laps, while these all send in turn.
    size_t length_with(size_t payload, const std::vector<ucp_ep_h> &others = {})
    {
        size_t furthest = 0;

        for (size_t sent = 0; sent < 5 * MiB; sent += payload + KiB) {
            for (ucp_ep_h other : others) {
                EXPECT_TRUE(crosses(other, receiver->worker, 100));
            }
            EXPECT_TRUE(crosses(ep, receiver->worker, payload));
            furthest = std::max(furthest, cpu_double_ring_offset(ep));
        }
        return (furthest + 256 * KiB - 1) / (256 * KiB) * (256 * KiB);
    }
};
ON_PATHS(Lap, (std::vector<Path>{{"rings", {{"TLS", "posix"}}}}));

TEST_P(Lap, IsShortOnMostCpus)
{
    cpu_double_assume(ep, false);
    EXPECT_EQ(length_with(8 * KiB), 256 * KiB);
}

TEST_P(Lap, OutlastsTheReadersCacheForBulkyPayloads)
{
    cpu_double_assume(ep, true);
    EXPECT_EQ(length_with(500), 256 * KiB);
    for (size_t payload : {size_t{3000}, 8 * KiB, 32 * KiB + 1}) {
        EXPECT_EQ(length_with(payload), 2 * MiB) << payload;
    }
}

TEST_P(Lap, IsSharedAmongAWorkersRingsInUse)
{
    std::vector<ucp_ep_h> others(3);

    std::generate(others.begin(), others.end(),
                  [&] { return sender->connect(receiver->address()); });
    cpu_double_assume(ep, true);
    EXPECT_EQ(length_with(8 * KiB, others), 512 * KiB);
}

// Each send answers a message, and so claims lines by stores, right up to those that are unread.
TEST_P(Lap, AClaimLeavesUnreadPayloadsAlone)
{
    GenericType generic;

    cpu_double_assume(ep, true);
    for (size_t first = 5000; first < 12000; first += 448) {
        std::deque<std::string> messages;
        ucs_status_ptr_t sent = nullptr;

        receiver->is_paused = true;
        while (sent == nullptr) {
            ASSERT_TRUE(crosses(back, sender->worker, 0));
            messages.push_back(pattern(messages.empty() ? first : 9000, messages.size()));
            sent = ucp_tag_send_nbx(ep, &messages.back(), 1, 1,
                                    Param().with_type(generic.datatype).get());
        }
        receiver->is_paused = false;
        for (const std::string &message : messages) {
            ASSERT_TRUE(receive(receiver->worker, message.size(), 1) == message) << first;
        }
        ASSERT_EQ(wait(sent), UCS_OK);
    }
}
