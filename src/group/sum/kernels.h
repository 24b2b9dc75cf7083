/*
 * Defines a kernel, which is a tw_sum_t, for each type, operation and form. Those that would be the
 * same are defined once. KERNELS initializes a tw_isa_t with them. See vector.h.
 */
#ifndef GROUP_SUM_KERNELS_H
#define GROUP_SUM_KERNELS_H

#include <group/sum/float_mode.h>
#include <group/sum/isa.h>
#include <group/sum/loops.h>
#include <group/sum/pair.h>

#define PARAMETERS                                                                                \
    void *const *outputs, unsigned output_count, const void *const *inputs, unsigned input_count, \
        size_t count, unsigned divisor
#define ARGUMENTS outputs, output_count, inputs, input_count, count, divisor

static UCS_NOINLINE __attribute__((cold)) void sum_in_usual_mode(PARAMETERS, tw_sum_t kernel)
{
    uint64_t mode = tw_float_mode();

    tw_set_float_mode(TW_USUAL_FLOAT_MODE);
    kernel(ARGUMENTS);
    tw_set_float_mode(mode);
}

#define NAME(type, op, forms) sum_##type##_##op##_##forms

/* Integers need the usual mode only for an average, which divides floats. */
#define KERNEL(loop, type, op, forms)                                                             \
    static TARGET UCS_NOINLINE void NAME(type, op, forms)(PARAMETERS)                             \
    {                                                                                             \
        if ((tw_is_float(TW_##type) || TW_##op == TW_AVG) && !tw_float_mode_is_usual()) {         \
            sum_in_usual_mode(ARGUMENTS, NAME(type, op, forms));                                  \
        } else {                                                                                  \
            loop((call_t){outputs, output_count, inputs, input_count, divisor}, count, TW_##type, \
                 TW_##op, forms);                                                                 \
        }                                                                                         \
    }

/* clang-format off */

/*
 * A row of the table has the four forms of one operation and type. It is of one of these kinds:
 *   PLAIN   the type is its own wide form, so one kernel serves
 *   SAME    another type's kernel serves
 *   FORMS   each form has a kernel
 *   SMALL   a small float, for which float32's kernel serves when both sides are wide
 */
#define FLOAT_ROWS(ROW, ...) \
    ROW(SUM, __VA_ARGS__) ROW(PROD, __VA_ARGS__) ROW(MIN, __VA_ARGS__) ROW(MAX, __VA_ARGS__) \
    ROW(AVG, __VA_ARGS__)

#define SIGNLESS_ROWS(ROW, ...) \
    ROW(SUM, __VA_ARGS__) ROW(PROD, __VA_ARGS__) ROW(BAND, __VA_ARGS__) ROW(BOR, __VA_ARGS__) \
    ROW(BXOR, __VA_ARGS__)

#define INTEGER_ROWS(PLAIN, SAME, FORMS, bits, average) \
    SIGNLESS_ROWS(PLAIN, UINT##bits) SIGNLESS_ROWS(SAME, INT##bits, UINT##bits) \
    PLAIN(MIN, INT##bits) PLAIN(MIN, UINT##bits) PLAIN(MAX, INT##bits) PLAIN(MAX, UINT##bits) \
    FORMS(AVG, INT##bits, average) FORMS(AVG, UINT##bits, average)

#define ROWS(PLAIN, SAME, FORMS, SMALL) \
    INTEGER_ROWS(PLAIN, SAME, FORMS, 8, sum) \
    INTEGER_ROWS(PLAIN, SAME, FORMS, 16, sum) \
    INTEGER_ROWS(PLAIN, SAME, FORMS, 32, sum) \
    INTEGER_ROWS(PLAIN, SAME, FORMS, 64, average_64_bits) \
    FLOAT_ROWS(PLAIN, FLOAT32) FLOAT_ROWS(PLAIN, FLOAT64) \
    FLOAT_ROWS(SMALL, FLOAT16) FLOAT_ROWS(SMALL, BFLOAT16) \
    FLOAT_ROWS(SMALL, FLOAT8_E4M3) FLOAT_ROWS(SMALL, FLOAT8_E5M2)

#define DEFINE_PLAIN(op, type) KERNEL(sum, type, op, 0)
#define DEFINE_SAME(op, type, other)
#define DEFINE_FORMS(op, type, loop) \
    KERNEL(loop, type, op, 0) KERNEL(loop, type, op, 1) KERNEL(loop, type, op, 2) \
    KERNEL(loop, type, op, 3)
#define DEFINE_SMALL(op, type) \
    KERNEL(sum, type, op, 0) KERNEL(sum, type, op, 1) KERNEL(sum, type, op, 2)

ROWS(DEFINE_PLAIN, DEFINE_SAME, DEFINE_FORMS, DEFINE_SMALL)

#define PLAIN_KERNEL(type, op) \
    (TW_##op == TW_SUM && TW_##type == TW_FLOAT32 ? add_float32 : \
     TW_##op == TW_SUM && TW_##type == TW_FLOAT64 ? add_float64 : NAME(type, op, 0))

#define LIST_PLAIN(op, type) LIST_SAME(op, type, type)
#define LIST_SAME(op, type, other) [TW_##type][TW_##op] = {PLAIN_KERNEL(other, op), \
    PLAIN_KERNEL(other, op), PLAIN_KERNEL(other, op), PLAIN_KERNEL(other, op)},
#define LIST_FORMS(op, type, loop) [TW_##type][TW_##op] = \
    {NAME(type, op, 0), NAME(type, op, 1), NAME(type, op, 2), NAME(type, op, 3)},
#define LIST_SMALL(op, type) [TW_##type][TW_##op] = \
    {NAME(type, op, 0), NAME(type, op, 1), NAME(type, op, 2), PLAIN_KERNEL(FLOAT32, op)},

#define KERNELS .sums = {ROWS(LIST_PLAIN, LIST_SAME, LIST_FORMS, LIST_SMALL)}, .find_nan = find_nan

/* clang-format on */

static TARGET void add_float32(PARAMETERS)
{
    if (!add_float32_pair(outputs, output_count, inputs, input_count, count)) {
        NAME(FLOAT32, SUM, 0)(ARGUMENTS);
    }
}

static TARGET void add_float64(PARAMETERS)
{
    if (!add_float64_pair(outputs, output_count, inputs, input_count, count)) {
        NAME(FLOAT64, SUM, 0)(ARGUMENTS);
    }
}

#endif
