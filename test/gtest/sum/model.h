// What a sum should give, an element at a time. It shares no arithmetic with the library: a small
// float is rounded by searching the list of that type's values.
#ifndef TEST_SUM_MODEL_H
#define TEST_SUM_MODEL_H

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

extern "C" {
#include <group/sum/isa.h>
}

namespace model {

using Bits = unsigned __int128;

template <class To, class From>
To bits_as(From from)
{
    To to{};

    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

inline bool is_signed(tw_type_t type)
{
    return type == TW_INT8 || type == TW_INT16 || type == TW_INT32 || type == TW_INT64;
}

class SmallFloat {
public:
    SmallFloat(int exponent_bits, int fraction_bits, bool has_infinity, unsigned canonical_nan)
        : sign(1u << (exponent_bits + fraction_bits)), nan(canonical_nan), infinite(has_infinity)
    {
        unsigned fractions = 1u << fraction_bits;
        unsigned last = has_infinity ? sign - fractions : sign - 2;
        int bias = (1 << (exponent_bits - 1)) - 1;

        for (unsigned bits = 0; bits <= last; bits++) {
            int exponent = int(bits / fractions);
            double fraction = double(bits % fractions) / fractions;

            values.push_back(exponent == 0 ? std::ldexp(fraction, 1 - bias)
                                           : std::ldexp(1 + fraction, exponent - bias));
        }
    }

    double decode(unsigned bits) const
    {
        unsigned magnitude = bits & ~sign;
        double value = magnitude >= values.size()                   ? NAN
                       : infinite && magnitude == values.size() - 1 ? INFINITY
                                                                    : values[magnitude];

        return bits & sign ? -value : value;
    }

    unsigned encode(double value) const
    {
        const double *list = values.data();
        double magnitude = std::fabs(value);
        size_t below = 0, above = values.size() - 1;

        if (std::isnan(value)) {
            return nan;
        }
        while (above - below > 1) {
            size_t middle = (below + above) / 2;

            (list[middle] <= magnitude ? below : above) = middle;
        }
        double tie = (list[below] + list[above]) / 2;
        bool up = magnitude > tie || (magnitude == tie && above % 2 == 0);

        return (up ? above : below) | (std::signbit(value) ? sign : 0);
    }

    // By their bits. In place of infinity is the power of two that would come next.
    std::vector<double> values;

private:
    unsigned sign, nan;
    bool infinite;
};

inline const SmallFloat &small_float(tw_type_t type)
{
    static const SmallFloat half(5, 10, true, 0x7e00), brain(8, 7, true, 0x7fc0);
    static const SmallFloat e4m3(4, 3, false, 0x7f), e5m2(5, 2, true, 0x7e);

    return type == TW_FLOAT16       ? half
           : type == TW_BFLOAT16    ? brain
           : type == TW_FLOAT8_E4M3 ? e4m3
                                    : e5m2;
}

// `size` tells the type from its wide form.
inline double decode(Bits bits, tw_type_t type, size_t size)
{
    return size == 8   ? bits_as<double>(bits)
           : size == 4 ? bits_as<float>(bits)
                       : small_float(type).decode(bits);
}

inline Bits encode(double value, tw_type_t type, size_t size)
{
    if (size == 8) {
        return std::isnan(value) ? 0x7ff8000000000000 : bits_as<Bits>(value);
    }
    if (size == 4) {
        return std::isnan(value) ? 0x7fc00000 : bits_as<Bits>(float(value));
    }
    return small_float(type).encode(value);
}

template <class Real>
Real combine_floats(Real a, Real b, tw_op_t op)
{
    if (op != TW_MIN && op != TW_MAX) {
        return op == TW_PROD ? a * b : a + b;
    }
    if (std::isnan(a) || std::isnan(b)) {
        return NAN;
    }
    bool a_is_less = a == b ? std::signbit(a) : a < b;

    return a_is_less == (op == TW_MIN) ? a : b;
}

inline Bits combine_integers(Bits a, Bits b, tw_op_t op)
{
    switch (op) {
    case TW_PROD:
        return a * b;
    case TW_MIN:
        return __int128(a) < __int128(b) ? a : b;
    case TW_MAX:
        return __int128(a) < __int128(b) ? b : a;
    case TW_BAND:
        return a & b;
    case TW_BOR:
        return a | b;
    case TW_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

struct Sum {
    tw_type_t type;
    tw_op_t op;
    unsigned forms = 0, divisor = 1;
    size_t input_size = forms & TW_WIDE_INPUTS ? tw_wide_size(type, op) : tw_types[type].size;
    size_t output_size = forms & TW_WIDE_OUTPUTS ? tw_wide_size(type, op) : tw_types[type].size;

    // Only the low `output_size` bytes count.
    Bits of(const Bits *inputs, size_t count) const
    {
        return type == TW_FLOAT64        ? of_floats<double>(inputs, count)
               : tw_types[type].is_float ? of_floats<float>(inputs, count)
                                         : of_integers(inputs, count);
    }

    template <class Real>
    Bits of_floats(const Bits *inputs, size_t count) const
    {
        auto total = Real(decode(inputs[0], type, input_size));

        for (size_t i = 1; i < count; i++) {
            total = combine_floats(total, Real(decode(inputs[i], type, input_size)), op);
        }
        return encode(op == TW_AVG ? total / Real(divisor) : total, type, output_size);
    }

    Bits of_integers(const Bits *inputs, size_t count) const
    {
        size_t unused = 128 - 8 * input_size;
        Bits total = 0;

        for (size_t i = 0; i < count; i++) {
            Bits x = is_signed(type) ? __int128(inputs[i] << unused) >> unused : inputs[i];

            total = i == 0 ? x : combine_integers(total, x, op);
        }
        return op == TW_AVG ? __int128(total) / divisor : total;
    }
};

} // namespace model

#endif
