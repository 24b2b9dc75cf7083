/*
 * The sum on a GPU, which gives the same bits as sum.h. nvcc compiles it to PTX for the library,
 * and the C compiler builds it for the tests' stand-in driver. Every thread takes the same
 * branches, so one kernel serves all types and operations, and the driver has little to compile at
 * run time.
 */
#include <group/sum/kernel.h>

#include <string.h>

#ifdef __CUDACC__
#define DEVICE static __device__ __forceinline__
#define THREAD DEVICE
#else
#define DEVICE static inline
#define THREAD
#endif

#define FLOAT32_INFINITY 0x7f800000u
#define FLOAT32_NAN 0x7fc00000u
#define FLOAT32_SIGN 0x80000000u

enum { FLOAT32_FRACTION = 23, FLOAT32_BIAS = 127 };

/* NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): it tries impossible sizes */

/* A GPU faults on an access that is not aligned. */
DEVICE uint64_t load(const char *at, uint32_t size)
{
    uint64_t bits = 0;

    if (((uintptr_t)at & (size - 1)) == 0) {
        return size == 4   ? *(const uint32_t *)at
               : size == 2 ? *(const uint16_t *)at
               : size == 8 ? *(const uint64_t *)at
                           : *(const uint8_t *)at;
    }
    for (uint32_t i = 0; i < size; i++) {
        bits |= (uint64_t)(uint8_t)at[i] << 8 * i;
    }
    return bits;
}

DEVICE void store(char *at, uint32_t size, uint64_t bits)
{
    if (size == 1 || ((uintptr_t)at & (size - 1)) != 0) {
        for (uint32_t i = 0; i < size; i++) {
            at[i] = (char)(bits >> 8 * i);
        }
    } else if (size == 4) {
        *(uint32_t *)at = (uint32_t)bits;
    } else if (size == 2) {
        *(uint16_t *)at = (uint16_t)bits;
    } else {
        *(uint64_t *)at = bits;
    }
}

DEVICE const char *input(const tw_kernel_call_t *call, uint32_t index, uint64_t element)
{
    return call->places[call->output_count + index] + element * call->input_size;
}

#define DEFINE_CAST(name, to, from)             \
    DEVICE to name(from value)                  \
    {                                           \
        to result;                              \
        memcpy(&result, &value, sizeof(value)); \
        return result;                          \
    }

DEFINE_CAST(as_float, float, uint32_t)
DEFINE_CAST(float_bits, uint32_t, float)
DEFINE_CAST(as_double, double, uint64_t)
DEFINE_CAST(double_bits, uint64_t, double)

DEVICE uint32_t power_of_two(int exponent)
{
    return (uint32_t)(exponent + FLOAT32_BIAS) << FLOAT32_FRACTION;
}

DEVICE float widen(const tw_kernel_call_t *call, uint32_t bits)
{
    uint32_t aligned = bits << (32 - 8 * call->input_size);
    uint32_t magnitude = bits & ((1u << (8 * call->input_size - 1)) - 1);
    uint32_t wide = (magnitude << (FLOAT32_FRACTION - call->fraction)) + power_of_two(-call->bias);

    if (call->input_size == 4 || call->bias == FLOAT32_BIAS) {
        return as_float(aligned);
    }
    if (magnitude > call->largest) {
        wide = FLOAT32_NAN;
    } else if (magnitude == call->largest && magnitude % (1u << call->fraction) == 0) {
        wide = FLOAT32_INFINITY; /* e4m3 has none: its largest has a fraction */
    } else if (magnitude >> call->fraction == 0) {
        wide = float_bits((float)magnitude *
                          as_float(power_of_two(1 - call->bias - (int)call->fraction)));
    }
    return as_float(wide | (aligned & FLOAT32_SIGN));
}

/* Drops low bits, and rounds to nearest even. A fraction that overflows raises the exponent. */
DEVICE uint32_t round_off(uint32_t x, uint32_t bits)
{
    return (x + ((1u << (bits - 1)) - 1) + (x >> bits & 1)) >> bits;
}

DEVICE uint32_t narrow(const tw_kernel_call_t *call, float x)
{
    uint32_t dropped = FLOAT32_FRACTION - call->fraction;
    uint32_t magnitude = float_bits(x) & ~FLOAT32_SIGN;
    uint32_t rounded;

    if (magnitude > FLOAT32_INFINITY) {
        return call->output_size == 4 ? FLOAT32_NAN : (uint32_t)call->nan;
    }
    if (call->output_size == 4) {
        return float_bits(x);
    }
    if (call->bias == FLOAT32_BIAS) {
        return round_off(float_bits(x), dropped);
    }
    if (magnitude < power_of_two(1 - call->bias)) {
        /* This number's last bit is worth the type's least subnormal, so the addition rounds. */
        uint32_t anchor = power_of_two(1 - call->bias + (int)dropped);

        rounded = float_bits(as_float(magnitude) + as_float(anchor)) - anchor;
    } else {
        rounded = round_off(magnitude - power_of_two(-call->bias), dropped);
    }
    return (rounded < call->largest ? rounded : (uint32_t)call->largest) |
           (float_bits(x) & FLOAT32_SIGN) >> (32 - 8 * call->output_size);
}

/* Where neither is less, they are equal or one is NaN. Their bits then keep a NaN, and -0 < 0. */
#define DEFINE_COMBINE(name, real, bits_of, as_real)                        \
    DEVICE real name(uint32_t op, real a, real b)                           \
    {                                                                       \
        if (op != TW_LEAST && op != TW_GREATEST) {                          \
            return op == TW_MULTIPLY ? a * b : a + b;                       \
        }                                                                   \
        if (a < b || b < a) {                                               \
            return (a < b) == (op == TW_LEAST) ? a : b;                     \
        }                                                                   \
        return as_real(op == TW_LEAST || a != b ? bits_of(a) | bits_of(b)   \
                                                : bits_of(a) & bits_of(b)); \
    }

DEFINE_COMBINE(combine_floats, float, float_bits, as_float)
DEFINE_COMBINE(combine_doubles, double, double_bits, as_double)

DEVICE uint64_t sum_floats(const tw_kernel_call_t *call, uint64_t element)
{
    float x = widen(call, (uint32_t)load(input(call, 0, element), call->input_size));

    for (uint32_t i = 1; i < call->input_count; i++) {
        x = combine_floats(call->op, x,
                           widen(call, (uint32_t)load(input(call, i, element), call->input_size)));
    }
    return narrow(call, call->divisor != 1 ? x / (float)call->divisor : x);
}

DEVICE uint64_t sum_doubles(const tw_kernel_call_t *call, uint64_t element)
{
    double x = as_double(load(input(call, 0, element), 8));

    for (uint32_t i = 1; i < call->input_count; i++) {
        x = combine_doubles(call->op, x, as_double(load(input(call, i, element), 8)));
    }
    x = call->divisor != 1 ? x / (double)call->divisor : x;
    return x != x ? call->nan : double_bits(x);
}

DEVICE uint64_t load_integer(const tw_kernel_call_t *call, uint32_t index, uint64_t element)
{
    uint64_t sign = (uint64_t)call->is_signed << (8 * call->input_size - 1);

    return (load(input(call, index, element), call->input_size) ^ sign) - sign;
}

DEVICE uint64_t combine_integers(const tw_kernel_call_t *call, uint64_t a, uint64_t b)
{
    switch (call->op) {
    case TW_MULTIPLY:
        return a * b;
    case TW_LEAST:
    case TW_GREATEST:
        return (call->is_signed ? (int64_t)a < (int64_t)b : a < b) == (call->op == TW_LEAST) ? a
                                                                                             : b;
    case TW_AND:
        return a & b;
    case TW_OR:
        return a | b;
    case TW_XOR:
        return a ^ b;
    default:
        return a + b;
    }
}

DEVICE uint64_t sum_integers(const tw_kernel_call_t *call, uint64_t element)
{
    uint64_t x = load_integer(call, 0, element);

    for (uint32_t i = 1; i < call->input_count; i++) {
        x = combine_integers(call, x, load_integer(call, i, element));
    }
    return x;
}

/* No sum of integers overflows 128 bits. */
DEVICE unsigned __int128 average_integers(const tw_kernel_call_t *call, uint64_t element)
{
    unsigned __int128 total = 0;

    for (uint32_t i = 0; i < call->input_count; i++) {
        if (call->input_size == 16) {
            total += (unsigned __int128)load(input(call, i, element) + 8, 8) << 64 |
                     load(input(call, i, element), 8);
        } else {
            uint64_t x = load_integer(call, i, element);

            total += call->is_signed ? (__int128)(int64_t)x : (__int128)x;
        }
    }
    return (__int128)total / call->divisor;
}

THREAD void tw_kernel_thread(const tw_kernel_call_t *call, uint64_t thread, uint64_t threads)
{
    uint32_t size = call->output_size;

    for (uint64_t element = thread; element < call->count; element += threads) {
        unsigned __int128 result = call->fraction > FLOAT32_FRACTION ? sum_doubles(call, element)
                                   : call->fraction != 0             ? sum_floats(call, element)
                                   : call->op == TW_AVERAGE ? average_integers(call, element)
                                                            : sum_integers(call, element);

        for (uint32_t i = 0; i < call->output_count; i++) {
            store(call->places[i] + element * size, size < 8 ? size : 8, (uint64_t)result);
            if (size == 16) {
                store(call->places[i] + element * size + 8, 8, (uint64_t)(result >> 64));
            }
        }
    }
}

/* NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult) */

#ifdef __CUDACC__
extern "C" __global__ void run(const __grid_constant__ tw_kernel_call_t call)
{
    tw_kernel_thread(&call, (uint64_t)blockIdx.x * blockDim.x + threadIdx.x,
                     (uint64_t)gridDim.x * blockDim.x);
}
#endif
