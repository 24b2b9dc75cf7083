// Between the 16-bit and 8-bit floats and float32.
#include "support.h"

namespace {

const tw_type_t small_floats[] = {TW_FLOAT16, TW_BFLOAT16, TW_FLOAT8_E4M3, TW_FLOAT8_E5M2};

}

TEST(Conversions, EveryValueWidensAndIsCopied)
{
    for (tw_type_t type : small_floats) {
        size_t size = tw_types[type].size;
        Bytes all;

        for (unsigned bits = 0; bits < 1u << 8 * size; bits++) {
            append(all, bits, size);
        }
        EXPECT_TRUE(matches_model({type, TW_SUM, TW_WIDE_OUTPUTS}, {all}));
        EXPECT_TRUE(matches_model({type, TW_SUM}, {all}));
    }
}

TEST(Conversions, EveryTieGoesToEvenAndItsNeighboursToTheNearest)
{
    for (tw_type_t type : small_floats) {
        const std::vector<double> &values = model::small_float(type).values;
        size_t size = tw_types[type].size;
        Bytes floats, rounded;

        for (size_t below = 0; below + 1 < values.size(); below++) {
            auto tie = model::bits_as<uint32_t>(float((values[below] + values[below + 1]) / 2));

            for (uint32_t sign : {0, 1}) {
                for (int step : {-1, 0, 1}) {
                    size_t nearest = below + (step == 0 ? below % 2 : step > 0);

                    append(floats, (tie + step) | sign << 31, sizeof(float));
                    append(rounded, nearest | sign << (8 * size - 1), size);
                }
            }
        }
        EXPECT_TRUE(gives({type, TW_SUM, TW_WIDE_INPUTS}, {floats}, rounded));
    }
}

TEST(Conversions, EveryExponentOfFloat32Narrows)
{
    Bytes floats;

    for (uint32_t sign_and_exponent = 0; sign_and_exponent < 512; sign_and_exponent++) {
        for (uint32_t fraction : {0, 1, 0x400000, 0x7fffff}) {
            append(floats, sign_and_exponent << 23 | fraction, sizeof(float));
        }
    }
    for (tw_type_t type : small_floats) {
        EXPECT_TRUE(matches_model({type, TW_SUM, TW_WIDE_INPUTS}, {floats}));
    }
}
