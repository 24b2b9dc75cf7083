/* Sums, an element at a time. */
#include <group/sum/sum.h>
#include <string.h>

typedef unsigned __int128 u128;

static const struct {
    int mantissa, bias;
    uint32_t nan, overflow;
} formats[TW_TYPES] = {[TW_FLOAT16] = {10, 15, 0x7e00, 0x7c00},
                       [TW_BFLOAT16] = {7, 127, 0x7fc0, 0x7f80},
                       [TW_FLOAT8_E4M3] = {3, 7, 0x7f, 0x7e},
                       [TW_FLOAT8_E5M2] = {2, 15, 0x7e, 0x7c}};

static double power(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double x;

    memcpy(&x, &bits, 8);
    return x;
}

static double load_float(const char *from, tw_type_t type, size_t size)
{
    union {
        uint32_t bits;
        float f;
        double d;
    } x = {.d = 0};
    int m = formats[type].mantissa;

    memcpy(&x, from, size);
    if (size >= 4) {
        return size == 4 ? x.f : x.d;
    }
    uint32_t sign = 1u << (8 * size - 1), a = x.bits & ~sign, e = a >> m;
    double v =
        (e ? (a & ((1 << m) - 1)) | 1 << m : a) * power((e ? (int)e : 1) - formats[type].bias - m);
    if (a > formats[type].overflow) {
        v = __builtin_nan("");
    } else if (a == formats[type].overflow && type != TW_FLOAT8_E4M3) {
        v = __builtin_inf();
    }
    return x.bits & sign ? -v : v;
}

static uint64_t float_bits(double v, tw_type_t type, size_t size)
{
    union {
        uint64_t all;
        uint32_t bits;
        float f;
        double d;
    } x = {.d = v != v ? __builtin_nan("") : v};
    int m = formats[type].mantissa, least = 1 - formats[type].bias,
        e = (int)(x.all >> 52 & 2047) - 1023;

    if (size == 4) {
        x.f = (float)x.d;
    }
    if (size >= 4) {
        return x.all;
    }
    if (v != v) {
        return formats[type].nan;
    }
    e = e < least ? least : e;
    uint64_t a = e > 200 ? UINT32_MAX
                         : ((uint64_t)(e - least) << m) +
                               (uint64_t)(__builtin_fabs(v) * power(m - e) + 0x1p52 - 0x1p52);
    return (a > formats[type].overflow ? formats[type].overflow : a) | (x.all >> 63)
                                                                           << (8 * size - 1);
}

static UCS_NOINLINE u128 sum_floats(const void *const *inputs, unsigned n, size_t i,
                                    unsigned divisor, tw_type_t type, tw_op_t op, size_t in,
                                    size_t out)
{
    double a = load_float((const char *)inputs[0] + i * in, type, in);

    for (unsigned k = 1; k < n; k++) {
        double b = load_float((const char *)inputs[k] + i * in, type, in);
        if (op == TW_MIN || op == TW_MAX) {
            bool less = a == b ? __builtin_signbit(a) : a < b;
            a = a != a || b != b ? a + b : less == (op == TW_MIN) ? a : b;
        } else {
            a = op == TW_PROD ? a * b : a + b;
        }
        a = type == TW_FLOAT64 ? a : (float)a;
    }
    a = op == TW_AVG ? a / divisor : a;
    return float_bits(type == TW_FLOAT64 ? a : (float)a, type, out);
}

static u128 sum_integers(const void *const *inputs, unsigned n, size_t i, unsigned divisor,
                         tw_type_t type, tw_op_t op, size_t in)
{
    u128 a = 0;

    for (unsigned k = 0; k < n; k++) {
        u128 b = 0;
        memcpy(&b, (const char *)inputs[k] + i * in, in);
        if (type % 2 == 0) {
            b = (__int128)(b << (128 - 8 * in)) >> (128 - 8 * in);
        }
        bool less = (__int128)a < (__int128)b;
        a = k == 0          ? b
            : op == TW_PROD ? a * b
            : op == TW_MIN  ? (less ? a : b)
            : op == TW_MAX  ? (less ? b : a)
            : op == TW_BAND ? a & b
            : op == TW_BOR  ? a | b
            : op == TW_BXOR ? a ^ b
                            : a + b;
    }
    return op == TW_AVG ? (u128)((__int128)a / divisor) : a;
}

static UCS_NOINLINE void sum(void *const *outputs, unsigned m, const void *const *inputs,
                             unsigned n, size_t count, unsigned divisor, tw_type_t type, tw_op_t op,
                             unsigned forms)
{
    size_t in = forms & TW_WIDE_INPUTS ? tw_wide_size(type, op) : tw_types[type].size;
    size_t out = forms & TW_WIDE_OUTPUTS ? tw_wide_size(type, op) : tw_types[type].size;

    for (size_t i = 0; i < count; i++) {
        u128 x = tw_types[type].is_float ? sum_floats(inputs, n, i, divisor, type, op, in, out)
                                         : sum_integers(inputs, n, i, divisor, type, op, in);
        for (unsigned k = 0; k < m; k++) {
            memcpy((char *)outputs[k] + i * out, &x, out);
        }
    }
}

#define EACH_FORM(X, t, o) X(t, o, 0) X(t, o, 1) X(t, o, 2) X(t, o, 3)
#define EACH_OP(X, t)                                                                              \
    EACH_FORM(X, t, 0)                                                                             \
    EACH_FORM(X, t, 1) EACH_FORM(X, t, 2) EACH_FORM(X, t, 3) EACH_FORM(X, t, 4) EACH_FORM(X, t, 5) \
        EACH_FORM(X, t, 6) EACH_FORM(X, t, 7)
#define EACH(X)                                                                                \
    EACH_OP(X, 0)                                                                              \
    EACH_OP(X, 1) EACH_OP(X, 2) EACH_OP(X, 3) EACH_OP(X, 4) EACH_OP(X, 5) EACH_OP(X, 6)        \
        EACH_OP(X, 7) EACH_OP(X, 8) EACH_OP(X, 9) EACH_OP(X, 10) EACH_OP(X, 11) EACH_OP(X, 12) \
            EACH_OP(X, 13)
#define DEFINE(t, o, f)                                                                          \
    static void sum_##t##_##o##_##f(void *const *outputs, unsigned m, const void *const *inputs, \
                                    unsigned n, size_t count, unsigned divisor)                  \
    {                                                                                            \
        sum(outputs, m, inputs, n, count, divisor, t, o, f);                                     \
    }
#define ENTRY(t, o, f) [t][o][f] = sum_##t##_##o##_##f,

EACH(DEFINE)

tw_sum_t tw_sum_find(tw_type_t type, tw_op_t op, unsigned forms)
{
    static const tw_sum_t sums[TW_TYPES][TW_OPS][4] = {EACH(ENTRY)};

    return sums[type][op][forms];
}

size_t tw_find_nan(const void *elements, size_t count, tw_type_t type)
{
    size_t size = tw_types[type].size;

    for (size_t i = 0; tw_types[type].is_float && i < count; i++) {
        if (__builtin_isnan(load_float((const char *)elements + i * size, type, size))) {
            return i;
        }
    }
    return count;
}
