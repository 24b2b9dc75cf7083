/*
 * The arithmetic of reductions. "Sum" stands for any of the operations. Every CPU gives the same
 * bits, whatever an element's position, and whatever the thread's floating-point mode.
 *
 * Elements are accumulated in a wide form: float32 for 16-bit and 8-bit floats, and for an average
 * of integers, an integer in which their sum cannot overflow. Otherwise it is the type itself.
 */
#ifndef GROUP_SUM_SUM_H
#define GROUP_SUM_SUM_H

#include <tagwire/group.h>
#include <ucs/sys/compiler.h>

enum { TW_TYPES = TW_FLOAT8_E5M2 + 1, TW_OPS = TW_BXOR + 1 };

typedef struct {
    const char *name; /* "float32" */
    uint8_t size;
    bool is_float;
} tw_type_info_t;

extern const tw_type_info_t tw_types[TW_TYPES];
extern const char *const tw_op_names[TW_OPS]; /* "sum" */

static inline bool tw_op_fits(tw_type_t type, tw_op_t op)
{
    return op < TW_BAND || !tw_types[type].is_float;
}

size_t tw_wide_size(tw_type_t type, tw_op_t op);

/* Which sides of a sum are in the wide form. A side that is not has the type itself. */
enum { TW_WIDE_INPUTS = 1, TW_WIDE_OUTPUTS = 2 };

/*
 * Combines one or more inputs from left to right, and stores the result in every output. For
 * TW_AVG it first divides by `divisor`, unless that is 1. Buffers need no alignment. An output may
 * be one of the inputs if their elements are the same size, and may not overlap them otherwise.
 */
typedef void (*tw_sum_t)(void *const *outputs, unsigned output_count, const void *const *inputs,
                         unsigned input_count, size_t count, unsigned divisor);

/* The fastest for this CPU. The operation must fit the type. */
tw_sum_t tw_sum_find(tw_type_t type, tw_op_t op, unsigned forms);

/* The index of the first NaN, or `count` if there is none. */
size_t tw_find_nan(const void *elements, size_t count, tw_type_t type);

#endif
