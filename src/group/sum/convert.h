/* Converts vectors between a type and its wide form. See vector.h. */
#ifndef GROUP_SUM_CONVERT_H
#define GROUP_SUM_CONVERT_H

#include <group/sum/format.h>
#include <group/sum/vector.h>

enum { FLOAT32_FRACTION = 23, FLOAT32_BIAS = 127 };

INLINE uint32_t float32_power_of_two(int exponent)
{
    return (uint32_t)(exponent + FLOAT32_BIAS) << FLOAT32_FRACTION;
}

INLINE vector_t repeat(uint32_t bits)
{
    return (vector_t){0} + bits;
}

/* CPUs differ in which NaN an operation gives, so every NaN becomes the type's canonical one. */
INLINE vector_t replace_nans(vector_t x, f32_v source, tw_type_t type)
{
    return SELECT(source != source, (int32_t)tw_formats[type].nan, (i32_v)x);
}

/* Drops low bits, and rounds to nearest even. A fraction that overflows raises the exponent. */
INLINE vector_t round_off(vector_t x, int bits)
{
    return (x + ((1u << (bits - 1)) - 1) + (x >> bits & 1)) >> bits;
}

/* Rounds float32 to a type with a smaller exponent. Each result stays in its 32 bits. */
INLINE vector_t round_to(vector_t x, tw_type_t type)
{
    tw_format_t format = tw_formats[type];
    int least_exponent = 1 - format.bias;
    vector_t magnitude = x & INT32_MAX;
    i32_v normal = (i32_v)round_off(magnitude - float32_power_of_two(-format.bias),
                                    FLOAT32_FRACTION - format.fraction);
    /* This number's last bit is worth the type's least subnormal, so the addition rounds. */
    vector_t anchor =
        repeat(float32_power_of_two(least_exponent - format.fraction + FLOAT32_FRACTION));
    i32_v subnormal = (i32_v)((vector_t)((f32_v)magnitude + (f32_v)anchor) - anchor);
    i32_v is_subnormal = (i32_v)magnitude < (int32_t)float32_power_of_two(least_exponent);
    i32_v rounded = (i32_v)SELECT(is_subnormal, subnormal, normal);
    vector_t limited = SELECT(rounded > (int32_t)format.largest, (int32_t)format.largest, rounded);

    return replace_nans(limited | (x ^ magnitude) >> (32 - 8 * format.size), (f32_v)x, type);
}

#if !CONVERTS_FLOAT16
INLINE f32_v from_float16(vector_t x)
{
    tw_format_t format = tw_formats[TW_FLOAT16];
    vector_t bits = extend(x, 2);
    i32_v magnitude = (i32_v)bits & INT16_MAX;
    i32_v normal = (magnitude << (FLOAT32_FRACTION - format.fraction)) +
                   (int32_t)float32_power_of_two(-format.bias);
    f32_v subnormal = __builtin_convertvector(magnitude, f32_v) * 0x1p-24f;
    vector_t finite = SELECT(magnitude < 1 << format.fraction, (i32_v)subnormal, normal);
    i32_v special =
        (magnitude >= (int32_t)format.largest) & (int32_t)tw_formats[TW_FLOAT32].largest;

    return (f32_v)(finite | (vector_t)special | bits >> 15 << 31);
}
#endif

/* With its exponent moved to the low bits of float16's, e4m3 is 256 times too small. */
INLINE f32_v from_e4m3(vector_t x)
{
    const uint16_t top_of_exponent = 0x4000, last_bit = 0x80;
    u16_v half = (u16_v)((i16_v)((u16_v)extend(x, 1) << 8) >> 1) & (uint16_t)~top_of_exponent;

    /* Only NaN, which is all ones, carries that far. */
    return from_float16((vector_t)(half | ((half + last_bit) & top_of_exponent))) * 256.0f;
}

INLINE vector_t widen(vector_t x, tw_type_t type)
{
    switch (type) {
    case TW_INT8:
        return (extend(extend(x, 1), 2) ^ 0x80) - 0x80;
    case TW_UINT8:
        return extend(extend(x, 1), 2);
    case TW_INT16:
        return (vector_t)(((u64_v)extend(extend(x, 2), 4) ^ 0x8000) - 0x8000);
    case TW_UINT16:
        return extend(extend(x, 2), 4);
    case TW_INT32:
        return (vector_t)(((u64_v)extend(x, 4) ^ 0x80000000) - 0x80000000);
    case TW_UINT32:
        return extend(x, 4);
    case TW_FLOAT16:
        return (vector_t)from_float16(x);
    case TW_BFLOAT16:
        return extend(x, 2) << 16;
    case TW_FLOAT8_E4M3:
        return (vector_t)from_e4m3(x);
    case TW_FLOAT8_E5M2:
        return (vector_t)from_float16((vector_t)((u16_v)extend(x, 1) << 8));
    default:
        return x;
    }
}

/* For float32 and float64 this only makes NaNs canonical. */
INLINE vector_t narrow(vector_t x, tw_type_t type)
{
    switch (type) {
    case TW_INT8:
    case TW_UINT8:
        return pack(pack(x & UINT8_MAX, 2), 1);
    case TW_INT16:
    case TW_UINT16:
        return pack(pack((vector_t)((u64_v)x & UINT16_MAX), 4), 2);
    case TW_INT32:
    case TW_UINT32:
        return pack((vector_t)((u64_v)x & UINT32_MAX), 4);
    case TW_FLOAT16:
#if CONVERTS_FLOAT16
        return to_float16((f32_v)replace_nans(x, (f32_v)x, TW_FLOAT32));
#else
        return pack(round_to(x, type), 2);
#endif
    case TW_BFLOAT16:
        return pack(replace_nans(round_off(x, 16), (f32_v)x, type), 2);
    case TW_FLOAT8_E4M3:
    case TW_FLOAT8_E5M2:
        return pack(pack(round_to(x, type), 2), 1);
    case TW_FLOAT32:
        return replace_nans(x, (f32_v)x, type);
    case TW_FLOAT64:
        return SELECT((f64_v)x != (f64_v)x, (int64_t)tw_formats[type].nan, (i64_v)x);
    default:
        return x;
    }
}

#endif
