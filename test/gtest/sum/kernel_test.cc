// The GPU's kernel, as the C compiler builds it, gives the CPU's bits.
#include "model.h"

#include <gtest/gtest.h>
#include <random>

extern "C" {
#include <group/sum/kernel_call.h>
}

namespace kernel {

// Most elements are any bits. The rest are near zero, or near the top of the type.
static std::string elements(std::mt19937_64 &random, size_t count, size_t size)
{
    std::string bytes(count * size, '\0');

    for (size_t i = 0; i < count; i++) {
        model::Bits top = model::Bits{1} << (8 * size - 1);
        model::Bits any = model::Bits{random()} << 64 | random();
        const model::Bits kinds[] = {any, any, any, any % 3, top - 1 - any % 5, top + any % 2};

        memcpy(&bytes[i * size], &kinds[random() % std::size(kinds)], size);
    }
    return bytes;
}

static void sum_on_cpu(tw_type_t type, tw_op_t op, unsigned forms, char *output,
                       const std::vector<const void *> &inputs, size_t count, unsigned divisor)
{
    void *outputs[] = {output};

    tw_sum_find(type, op, forms)(outputs, 1, inputs.data(), inputs.size(), count, divisor);
}

// A wide average of integers has a limited range, so such inputs are made by widening.
static std::string make_input(std::mt19937_64 &random, tw_type_t type, tw_op_t op, bool is_wide,
                              size_t count)
{
    size_t wide = tw_wide_size(type, op);
    std::string own = elements(random, count, tw_types[type].size);
    std::string widened = elements(random, count, wide);

    if (!tw_types[type].is_float) {
        sum_on_cpu(type, op, TW_WIDE_OUTPUTS, widened.data(), {own.data()}, count, 1);
    }
    return is_wide ? widened : own;
}

static void compare(tw_type_t type, tw_op_t op, unsigned forms, std::vector<std::string> inputs,
                    size_t count, size_t misalignment)
{
    std::vector<const void *> pointers;
    tw_kernel_call_t call;

    tw_kernel_call_init(&call, type, op, forms, count, inputs.size());
    std::string expected(count * call.output_size, '?');
    std::string outputs[2] = {expected + "?", expected + "?"};

    for (std::string &output : outputs) {
        call.places[call.output_count++] = &output[misalignment];
    }
    for (std::string &input : inputs) {
        input.insert(0, misalignment, '?');
        pointers.push_back(call.places[2 + call.input_count++] = &input[misalignment]);
    }
    sum_on_cpu(type, op, forms, expected.data(), pointers, count, inputs.size());
    tw_kernel_thread(&call, 0, 2);
    tw_kernel_thread(&call, 1, 2);
    for (const std::string &output : outputs) {
        EXPECT_TRUE(output.substr(misalignment, expected.size()) == expected)
            << tw_types[type].name << " " << tw_op_names[op] << ", forms " << forms << ", "
            << inputs.size() << " inputs";
    }
}

TEST(Kernel, EveryTypeOperationAndFormAgreesWithTheCpu)
{
    constexpr size_t count = 3001;
    std::mt19937_64 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat

    for (int each = 0; each < TW_TYPES * TW_OPS * 4; each++) {
        auto type = static_cast<tw_type_t>(each % TW_TYPES);
        auto op = static_cast<tw_op_t>(each / TW_TYPES % TW_OPS);
        unsigned forms = each / TW_TYPES / TW_OPS;
        std::vector<std::string> inputs;

        while (tw_op_fits(type, op) && inputs.size() < 3) {
            inputs.push_back(make_input(random, type, op, (forms & TW_WIDE_INPUTS) != 0, count));
            compare(type, op, forms, inputs, count, inputs.size() % 2);
        }
    }
}

// Each two bytes take every value, so 8-bit floats meet in every pair.
TEST(Kernel, EverySmallFloatAgreesWithTheCpu)
{
    for (tw_type_t type : {TW_FLOAT16, TW_BFLOAT16, TW_FLOAT8_E4M3, TW_FLOAT8_E5M2}) {
        std::vector<std::string> inputs(2);

        for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
            const char bytes[] = {static_cast<char>(bits), static_cast<char>(bits >> 8),
                                  static_cast<char>(bits)};

            inputs[0].append(bytes, tw_types[type].size);
            inputs[1].append(bytes + 1, tw_types[type].size);
        }
        for (tw_op_t op : {TW_SUM, TW_PROD, TW_MIN, TW_MAX, TW_AVG}) {
            compare(type, op, 0, inputs, UINT16_MAX + 1, 0);
            compare(type, op, TW_WIDE_OUTPUTS, {inputs[0]}, UINT16_MAX + 1, 0);
        }
    }
}

} // namespace kernel
