#include "../support.h"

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
