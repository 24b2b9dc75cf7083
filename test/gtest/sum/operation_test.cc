// The result of each operation, for each type and form.
#include "support.h"

namespace {

template <class Element>
Bytes bytes_of(std::initializer_list<Element> elements)
{
    return {reinterpret_cast<const char *>(elements.begin()), elements.size() * sizeof(Element)};
}

} // namespace

TEST(Operations, TheFastestInstructionSetIsChosen)
{
    for (const Sum &sum : every_sum(1)) {
        ASSERT_EQ(tw_sum_find(sum.type, sum.op, sum.forms),
                  isas().back()->sums[sum.type][sum.op][sum.forms]);
    }
}

TEST(Operations, EachMatchesTheModel)
{
    for (unsigned inputs : {1, 2, 3, 8}) {
        for (const Sum &sum : every_sum(inputs)) {
            ASSERT_TRUE(matches_model(sum, random_inputs(sum, inputs, every_path(sum))))
                << inputs << " inputs";
        }
    }
}

TEST(Operations, EveryPairOfSpecialValuesMatchesTheModel)
{
    for (const Sum &sum : every_sum(3)) {
        if (sum.forms == 0 || (tw_types[sum.type].is_float && tw_types[sum.type].size < 4)) {
            ASSERT_TRUE(matches_model(
                sum, every_pair(special_values(sum.type, sum.input_size), sum.input_size)));
        }
    }
}

TEST(Operations, SmallFloatsAreRoundedOnce)
{
    // 256 + 1 + 1, where 257 is not a bfloat16.
    Bytes one = bytes_of<uint16_t>({0x3f80});

    EXPECT_TRUE(gives({TW_BFLOAT16, TW_SUM}, {bytes_of<uint16_t>({0x4380}), one, one},
                      bytes_of<uint16_t>({0x4381})));
}

TEST(Operations, E4m3SaturatesAndE5m2Overflows)
{
    Bytes floats = bytes_of<float>({448, 1e6, -INFINITY, -NAN});

    EXPECT_TRUE(gives({TW_FLOAT8_E4M3, TW_SUM, TW_WIDE_INPUTS}, {floats},
                      bytes_of<uint8_t>({0x7e, 0x7e, 0xfe, 0x7f})));
    EXPECT_TRUE(gives({TW_FLOAT8_E5M2, TW_SUM, TW_WIDE_INPUTS}, {floats},
                      bytes_of<uint8_t>({0x5f, 0x7c, 0xfc, 0x7e})));
}

TEST(Operations, MinAndMaxKeepNanAndOrderTheZeros)
{
    std::vector<Bytes> inputs = {bytes_of<float>({0.0, -0.0, -NAN, 1}),
                                 bytes_of<float>({-0.0, 0.0, 1, NAN})};

    EXPECT_TRUE(gives({TW_FLOAT32, TW_MIN}, inputs, bytes_of<float>({-0.0, -0.0, NAN, NAN})));
    EXPECT_TRUE(gives({TW_FLOAT32, TW_MAX}, inputs, bytes_of<float>({0.0, 0.0, NAN, NAN})));
}

TEST(Operations, AnAverageOfIntegersTruncatesAndDoesNotOverflow)
{
    EXPECT_TRUE(gives({TW_INT64, TW_AVG, 0, 2},
                      {bytes_of<int64_t>({INT64_MAX, INT64_MIN, -3}),
                       bytes_of<int64_t>({INT64_MAX - 1, INT64_MIN + 1, 0})},
                      bytes_of<int64_t>({INT64_MAX - 1, INT64_MIN + 1, -1})));
}

TEST(Operations, AnAverageOfIntegersIsExactForTheLargestGroups)
{
    for (unsigned ranks : {TW_MAX_RANKS - 1, +TW_MAX_RANKS}) {
        for (const Sum &sum : every_sum(ranks)) {
            if (tw_types[sum.type].is_float || sum.op != TW_AVG || sum.forms != TW_WIDE_INPUTS) {
                continue;
            }
            Bits range = Bits(1) << 8 * sum.output_size;
            Bits least = model::is_signed(sum.type) ? -(range / 2) : 0, most = least + range - 1;
            Bytes totals, averages;

            append(totals, most * ranks, sum.input_size);
            append(averages, most, sum.output_size);
            append(totals, most * ranks - 1, sum.input_size);
            append(averages, most - 1, sum.output_size);
            append(totals, least * ranks, sum.input_size);
            append(averages, least, sum.output_size);
            ASSERT_TRUE(gives(sum, {totals}, averages));
        }
    }
}
