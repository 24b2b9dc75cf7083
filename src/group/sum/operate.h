/* The operations, on vectors in the wide form. See vector.h. */
#ifndef GROUP_SUM_OPERATE_H
#define GROUP_SUM_OPERATE_H

#include <group/sum/format.h>
#include <group/sum/vector.h>

/* `a` and `b` as vectors of the given type, with the operator between them. */
#define AS(type, a, operator, b) ((vector_t)((type)(a) operator(type)(b)))

/* Integers are unsigned here, so that they wrap. */
#define ARITHMETIC(a, operator, b, is_float, size)                                         \
    ((is_float)    ? ((size) == 4 ? AS(f32_v, a, operator, b) : AS(f64_v, a, operator, b)) \
     : (size) == 1 ? AS(u8_v, a, operator, b)                                              \
     : (size) == 2 ? AS(u16_v, a, operator, b)                                             \
     : (size) == 4 ? AS(u32_v, a, operator, b)                                             \
                   : AS(u64_v, a, operator, b))

INLINE vector_t is_less(vector_t a, vector_t b, tw_type_t type)
{
    switch (type) {
    case TW_INT8:
        return AS(i8_v, a, <, b);
    case TW_INT16:
        return AS(i16_v, a, <, b);
    case TW_INT32:
        return AS(i32_v, a, <, b);
    case TW_INT64:
        return AS(i64_v, a, <, b);
    default:
        return ARITHMETIC(a, <, b, tw_is_float(type), tw_wide_bytes(type, TW_MIN));
    }
}

/* If neither is less, both contribute their bits. That keeps a NaN, and the sign of -0. */
INLINE vector_t float_min(vector_t a, vector_t b, tw_type_t type)
{
    return (a & ~is_less(b, a, type)) | (b & ~is_less(a, b, type));
}

INLINE vector_t negate(vector_t x, tw_type_t type)
{
    return type == TW_FLOAT64 ? (vector_t)(-(f64_v)x) : (vector_t)(-(f32_v)x);
}

INLINE vector_t combine(vector_t a, vector_t b, tw_type_t type, tw_op_t op)
{
    bool is_float = tw_is_float(type);
    size_t size = tw_wide_bytes(type, op);

    switch (op) {
    case TW_PROD:
        return ARITHMETIC(a, *, b, is_float, size);
    case TW_MIN:
        return is_float ? float_min(a, b, type) : SELECT(is_less(a, b, type), a, b);
    case TW_MAX:
        return is_float ? negate(float_min(negate(a, type), negate(b, type), type), type)
                        : SELECT(is_less(a, b, type), b, a);
    case TW_BAND:
        return a & b;
    case TW_BOR:
        return a | b;
    case TW_BXOR:
        return a ^ b;
    default:
        return ARITHMETIC(a, +, b, is_float, size);
    }
}

/*
 * Vectors cannot divide integers. These sums are below 2^53, so a quotient in double precision is
 * never rounded to the next integer.
 */
INLINE vector_t divide(vector_t x, unsigned divisor, tw_type_t type)
{
    typedef double doubles_t __attribute__((vector_size(2 * VECTOR)));

    if (type == TW_FLOAT64) {
        return (vector_t)((f64_v)x / (double)divisor);
    }
    if (tw_is_float(type)) {
        return (vector_t)((f32_v)x / (float)divisor);
    }
    if (tw_wide_bytes(type, TW_AVG) == 4) {
        return (vector_t) __builtin_convertvector(
            __builtin_convertvector((i32_v)x, doubles_t) / (double)divisor, i32_v);
    }
    return (vector_t) __builtin_convertvector(
        __builtin_convertvector((i64_v)x, f64_v) / (double)divisor, i64_v);
}

#endif
