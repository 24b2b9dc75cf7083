// The thread's floating-point mode changes no result, and a sum does not change the mode.
#include "support.h"

extern "C" {
#include <group/sum/float_mode.h>
}

namespace {

// The usual mode; rounding in each other direction; and each way to flush subnormals.
#ifdef __x86_64__
const uint64_t modes[] = {0x1f80, 0x3f80, 0x5f80, 0x7f80,
                          0x9f80, 0x1fc0, 0x1000 /* every exception but "inexact" traps */};
#else
const uint64_t modes[] = {0,       1 << 22, 2 << 22, 3 << 22,
                          1 << 24, 1 << 19, 1 << 26 /* the other format of float16 */};
#endif

void check_in_each_mode(const Sum &sum, const std::vector<Bytes> &inputs, size_t step = SIZE_MAX)
{
    Bytes wanted = expected(sum, inputs);

    for (uint64_t mode : modes) {
        tw_set_float_mode(mode);
        uint64_t before = tw_float_mode() & ~TW_FLOAT_FLAGS;
        testing::AssertionResult result = gives(sum, inputs, wanted, step);
        uint64_t after = tw_float_mode() & ~TW_FLOAT_FLAGS;

        tw_set_float_mode(TW_USUAL_FLOAT_MODE);
        ASSERT_TRUE(result) << " in mode " << mode;
        ASSERT_EQ(after, before);
    }
}

} // namespace

TEST(FloatMode, DoesNotMatterToAnySum)
{
    for (const Sum &sum : every_sum(3)) {
        if (tw_types[sum.type].is_float || sum.op == TW_AVG) {
            ASSERT_NO_FATAL_FAILURE(
                check_in_each_mode(sum, random_inputs(sum, 3, every_path(sum))));
        }
    }
}

// These do not read the mode. Tiny neighbours cancel, and huge numbers overflow.
TEST(FloatMode, DoesNotMatterToSumsOfOneOrTwoElements)
{
    for (tw_type_t type : {TW_FLOAT32, TW_FLOAT64}) {
        Sum sum{type, TW_SUM};
        size_t size = sum.input_size;
        std::vector<Bytes> inputs = every_pair(special_values(type, size), size);
        Bits step = model::encode(2, type, size) - model::encode(1, type, size);
        Bits infinity = model::encode(INFINITY, type, size), sign = Bits(1) << (8 * size - 1);
        Bytes huge;

        for (unsigned i = 1; i < 64; i++) {
            append(inputs[0], i * step + 1, size);
            append(inputs[1], i * step | sign, size);
            append(huge, infinity - i * step, size);
        }
        for (size_t count : {1, 2}) {
            check_in_each_mode(sum, inputs, count);
            check_in_each_mode(sum, std::vector<Bytes>(64, huge), count);
            check_in_each_mode(sum, random_inputs(sum, 3, 200), count);
        }
    }
}
