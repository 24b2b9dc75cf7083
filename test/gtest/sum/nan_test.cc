// The search for a NaN.
#include "support.h"

TEST(FindNan, IntegersHaveNone)
{
    Bytes ones(64, '\xff');

    for (int type = TW_INT8; type <= TW_UINT64; type++) {
        EXPECT_EQ(tw_find_nan(ones.data(), 8, tw_type_t(type)), 8u);
    }
    EXPECT_EQ(tw_find_nan(ones.data(), 8, TW_FLOAT64), 0u);
}

TEST(FindNan, FindsTheFirstAtAnyPositionAndReadsNoFurtherThanTheCount)
{
    GuardedPage page;

    for (int index = TW_FLOAT16; index < TW_TYPES; index++) {
        auto type = tw_type_t(index);
        size_t size = tw_types[type].size, count = 600 / size - 1;
        char *elements = page.place(count * size, true);
        std::vector<Bits> numbers, nans;

        for (Bits bits : special_values(type, size)) {
            (std::isnan(model::decode(bits, type, size)) ? nans : numbers).push_back(bits);
        }
        for (const tw_isa_t *isa : isas()) {
            SCOPED_TRACE(std::string(isa->name) + " " + tw_types[type].name);
            for (size_t at = 0; at < count; at++) {
                memcpy(elements + at * size, &numbers[at % numbers.size()], size);
            }
            for (size_t left = 0; left <= count; left++) {
                ASSERT_EQ(isa->find_nan(page.place(left * size, true), left, type), left);
            }
            for (size_t at = count; at-- > 0;) {
                memcpy(elements + at * size, &nans[at % nans.size()], size);
                ASSERT_EQ(isa->find_nan(elements, count, type), at);
                ASSERT_EQ(isa->find_nan(elements, at, type), at);
            }
        }
    }
}
