/* The layout of each type, in a form that the compiler can fold into constants. */
#ifndef GROUP_SUM_FORMAT_H
#define GROUP_SUM_FORMAT_H

#include <group/sum/sum.h>

typedef struct {
    size_t size;
    int fraction;     /* its bits; 0 for an integer */
    int bias;         /* of the exponent */
    uint64_t largest; /* the greatest magnitude that is not NaN, which overflow gives */
    uint64_t nan;     /* the canonical one */
} tw_format_t;

static const tw_format_t tw_formats[TW_TYPES] = {
    [TW_INT8] = {.size = 1},
    [TW_UINT8] = {.size = 1},
    [TW_INT16] = {.size = 2},
    [TW_UINT16] = {.size = 2},
    [TW_INT32] = {.size = 4},
    [TW_UINT32] = {.size = 4},
    [TW_INT64] = {.size = 8},
    [TW_UINT64] = {.size = 8},
    [TW_FLOAT16] = {2, 10, 15, 0x7c00, 0x7e00},
    [TW_BFLOAT16] = {2, 7, 127, 0x7f80, 0x7fc0},
    [TW_FLOAT32] = {4, 23, 127, 0x7f800000, 0x7fc00000},
    [TW_FLOAT64] = {8, 52, 1023, 0x7ff0000000000000, 0x7ff8000000000000},
    [TW_FLOAT8_E4M3] = {1, 3, 7, 0x7e, 0x7f},
    [TW_FLOAT8_E5M2] = {1, 2, 15, 0x7c, 0x7e},
};

UCS_INLINE bool tw_is_float(tw_type_t type)
{
    return tw_formats[type].fraction != 0;
}

UCS_INLINE size_t tw_wide_bytes(tw_type_t type, tw_op_t op)
{
    size_t size = tw_formats[type].size;

    if (tw_is_float(type)) {
        return size < sizeof(float) ? sizeof(float) : size;
    }
    if (op != TW_AVG) {
        return size;
    }
    /* A sum over TW_MAX_RANKS needs 20 more bits. */
    return size == 1 ? 4 : size == 8 ? 16 : 8;
}

#endif
