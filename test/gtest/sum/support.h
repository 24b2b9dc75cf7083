// Makes inputs, and compares the sums of every instruction set that this CPU has with the model.
#ifndef TEST_SUM_SUPPORT_H
#define TEST_SUM_SUPPORT_H

#include "model.h"

#include <gtest/gtest.h>
#include <random>
#include <sys/mman.h>
#include <unistd.h>

using model::Bits;
using model::Sum;

// The bytes of some elements.
using Bytes = std::string;

// Has a block, a whole vector and every shorter piece, for any type and instruction set.
inline size_t every_path(const Sum &sum)
{
    const size_t widest_vector = 64;

    return 6 * widest_vector / tw_wide_size(sum.type, sum.op) - 1;
}

inline const std::vector<const tw_isa_t *> &isas()
{
    static std::vector<const tw_isa_t *> all;

    if (all.empty()) {
        while (const tw_isa_t *isa = tw_isa(all.size())) {
            all.push_back(isa);
        }
    }
    return all;
}

inline std::vector<Sum> every_sum(unsigned divisor)
{
    std::vector<Sum> all;

    for (int type = 0; type < TW_TYPES; type++) {
        for (int op = 0; op < TW_OPS && tw_op_fits(tw_type_t(type), tw_op_t(op)); op++) {
            for (unsigned forms = 0; forms < TW_FORMS; forms++) {
                all.push_back({tw_type_t(type), tw_op_t(op), forms, divisor});
            }
        }
    }
    return all;
}

inline void append(Bytes &bytes, Bits element, size_t size)
{
    bytes.append(reinterpret_cast<const char *>(&element), size);
}

inline Bits element(const char *bytes, size_t index, size_t size)
{
    Bits bits = 0;

    memcpy(&bits, bytes + index * size, size);
    return bits;
}

// Zeros, subnormals, the limits, infinities, and NaNs of each kind; or the limits of an integer.
inline std::vector<Bits> special_values(tw_type_t type, size_t size)
{
    Bits sign = Bits(1) << (8 * size - 1);
    std::vector<Bits> values = {0, 1, 2, sign - 2, sign - 1};

    if (tw_types[type].is_float) {
        Bits infinity = model::encode(INFINITY, type, size), one = model::encode(1, type, size);
        Bits least_normal = model::encode(2, type, size) - one;

        values.insert(values.end(),
                      {least_normal, least_normal + 1, one, infinity - 1, infinity, infinity + 1});
    }
    for (size_t i = values.size(); i-- > 0;) {
        values.push_back(values[i] | sign);
    }
    return values;
}

inline std::vector<Bytes> random_inputs(const Sum &sum, size_t inputs, size_t count)
{
    std::mt19937_64 chance(count);
    bool is_float = tw_types[sum.type].is_float;
    size_t size = is_float ? sum.input_size : tw_types[sum.type].size;
    std::vector<Bits> specials = special_values(sum.type, size);
    std::vector<Bytes> all(inputs);

    for (size_t at = 0; at < count; at++) {
        // Mostly floats of like size, since a sum of arbitrary bits is just the greatest of them.
        unsigned kind = chance() % 4;

        for (Bytes &input : all) {
            uint64_t random = chance();
            Bits bits = kind == 0 ? specials[random % specials.size()]
                        : kind == 1 || !is_float
                            ? random
                            : model::encode(double(int64_t(random)) * 0x1p-61, sum.type, size);

            if (sum.input_size > size) { // a wide integer is a sum of many
                size_t unused = 128 - 8 * size;

                bits <<= unused;
                bits = model::is_signed(sum.type) ? __int128(bits) >> unused : bits >> unused;
                bits *= 1 + chance() % (TW_MAX_RANKS / inputs);
            }
            append(input, bits, sum.input_size);
        }
    }
    return all;
}

inline Bytes expected(const Sum &sum, const std::vector<Bytes> &inputs)
{
    std::vector<Bits> column(inputs.size());
    Bytes result;

    for (size_t at = 0; at < inputs[0].size() / sum.input_size; at++) {
        for (size_t i = 0; i < inputs.size(); i++) {
            column[i] = element(inputs[i].data(), at, sum.input_size);
        }
        append(result, sum.of(column.data(), column.size()), sum.output_size);
    }
    return result;
}

inline std::vector<const void *> addresses(const std::vector<Bytes> &inputs, size_t offset = 0)
{
    std::vector<const void *> all;

    all.reserve(inputs.size());
    for (const Bytes &input : inputs) {
        all.push_back(input.data() + offset);
    }
    return all;
}

inline void run(const tw_isa_t *isa, const Sum &sum, const std::vector<void *> &outputs,
                const std::vector<const void *> &inputs, size_t count)
{
    isa->sums[sum.type][sum.op][sum.forms](outputs.data(), outputs.size(), inputs.data(),
                                           inputs.size(), count, sum.divisor);
}

inline testing::AssertionResult has(const char *output, const Bytes &wanted, const tw_isa_t *isa,
                                    const Sum &sum)
{
    size_t size = sum.output_size, at = 0;

    if (memcmp(output, wanted.data(), wanted.size()) == 0) {
        return testing::AssertionSuccess();
    }
    while (element(output, at, size) == element(wanted.data(), at, size)) {
        at++;
    }
    return testing::AssertionFailure()
           << (testing::Message() << isa->name << " " << tw_op_names[sum.op] << " of "
                                  << tw_types[sum.type].name << ", forms " << sum.forms
                                  << ": element " << at << " of " << wanted.size() / size
                                  << " is 0x" << std::hex << uint64_t(element(output, at, size))
                                  << ", not 0x" << uint64_t(element(wanted.data(), at, size)));
}

// Sums the inputs in calls of at most `step` elements.
inline testing::AssertionResult gives(const Sum &sum, const std::vector<Bytes> &inputs,
                                      const Bytes &wanted, size_t step = SIZE_MAX)
{
    size_t count = wanted.size() / sum.output_size;

    for (const tw_isa_t *isa : isas()) {
        Bytes output(wanted.size(), '?');

        for (size_t at = 0; at < count; at += step) {
            run(isa, sum, {&output[at * sum.output_size]}, addresses(inputs, at * sum.input_size),
                std::min(step, count - at));
        }
        if (auto result = has(output.data(), wanted, isa, sum); !result) {
            return result;
        }
    }
    return testing::AssertionSuccess();
}

inline testing::AssertionResult matches_model(const Sum &sum, const std::vector<Bytes> &inputs)
{
    return gives(sum, inputs, expected(sum, inputs));
}

// Two inputs that hold every pair of the values.
inline std::vector<Bytes> every_pair(const std::vector<Bits> &values, size_t size)
{
    std::vector<Bytes> inputs(2);

    for (Bits a : values) {
        for (Bits b : values) {
            append(inputs[0], a, size);
            append(inputs[1], b, size);
        }
    }
    return inputs;
}

// A page between two that cannot be touched.
class GuardedPage {
public:
    GuardedPage()
    {
        void *all = mmap(nullptr, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        EXPECT_NE(all, MAP_FAILED);
        start = static_cast<char *>(all) + size;
        EXPECT_EQ(mprotect(start, size, PROT_READ | PROT_WRITE), 0);
    }
    GuardedPage(const GuardedPage &) = delete;
    ~GuardedPage() { munmap(start - size, 3 * size); }

    char *place(size_t length, bool at_end) const { return at_end ? start + size - length : start; }

private:
    size_t size = sysconf(_SC_PAGESIZE);
    char *start;
};

#endif
