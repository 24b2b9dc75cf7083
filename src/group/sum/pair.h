/*
 * Adds one or two float32 or float64 elements without reading the floating-point mode, which on
 * AMD's CPUs takes longer than the rest of such a call.
 *
 * A probe shows that rounding is to nearest. The mode can matter in no other way if every input is
 * moderate: so large that its last bit is a normal number, and so small that 2^32 of them cannot
 * overflow. Then no partial sum is subnormal, infinite or NaN, and "inexact" is the only
 * exception that can be raised.
 */
#ifndef GROUP_SUM_PAIR_H
#define GROUP_SUM_PAIR_H

#include <group/sum/format.h>

/* Every other direction rounds these two sums to the same number. */
UCS_INLINE bool rounds_to_nearest(void)
{
    static const volatile float one = 1;

    return one + 0x1p-25f != one + 0x3p-25f;
}

UCS_INLINE bool is_moderate_or_zero(const void *element, tw_type_t type)
{
    const int headroom = 34; /* 32 bits for the number of inputs, and 2 to spare */
    tw_format_t format = tw_formats[type];
    uint64_t least = (uint64_t)(format.fraction + 1) << format.fraction;
    uint64_t most = format.largest - ((uint64_t)headroom << format.fraction);
    uint64_t bits = 0;

    __builtin_memcpy(&bits, element, format.size);
    bits &= UINT64_MAX >> (65 - 8 * format.size);
    return ucs_likely(bits - least <= most - least) || bits == 0;
}

/* Defines a function that returns false, and has stored nothing, if it is not fit for the call. */
#define DEFINE_ADD_PAIR(name, real, type)                                                        \
    UCS_INLINE bool name(void *const *outputs, unsigned output_count, const void *const *inputs, \
                         unsigned input_count, size_t count)                                     \
    {                                                                                            \
        typedef real element_t __attribute__((aligned(1), may_alias));                           \
        element_t first = -0.0f, last = -0.0f;                                                   \
                                                                                                 \
        if (count - 1 > 1 || !rounds_to_nearest()) {                                             \
            return false;                                                                        \
        }                                                                                        \
        for (size_t i = 0; i < input_count; i++) {                                               \
            const element_t *input = inputs[i];                                                  \
                                                                                                 \
            if (!is_moderate_or_zero(input, type) ||                                             \
                !is_moderate_or_zero(input + count - 1, type)) {                                 \
                return false;                                                                    \
            }                                                                                    \
            first += input[0];                                                                   \
            last += input[count - 1];                                                            \
        }                                                                                        \
        for (size_t i = 0; i < output_count; i++) {                                              \
            ((element_t *)outputs[i])[0] = first;                                                \
            ((element_t *)outputs[i])[count - 1] = last;                                         \
        }                                                                                        \
        return true;                                                                             \
    }

DEFINE_ADD_PAIR(add_float32_pair, float, TW_FLOAT32)
DEFINE_ADD_PAIR(add_float64_pair, double, TW_FLOAT64)

#endif
