/*
 * The loops of a sum. They make one pass over memory: a few vectors from every input are combined
 * in registers, and stored in every output. Short pieces go through the same arithmetic as whole
 * vectors, so an element's position cannot change its result. See vector.h.
 */
#ifndef GROUP_SUM_LOOPS_H
#define GROUP_SUM_LOOPS_H

#include <group/sum/convert.h>
#include <group/sum/operate.h>

/* Enough vectors at a time to hide an addition's latency and the loop over the inputs. */
enum { BLOCK = 4 };

typedef struct {
    void *const *outputs;
    unsigned output_count;
    const void *const *inputs;
    unsigned input_count;
    unsigned divisor;
} call_t;

INLINE size_t element_size(tw_type_t type, tw_op_t op, bool is_wide)
{
    return is_wide ? tw_wide_bytes(type, op) : tw_formats[type].size;
}

INLINE vector_t read_wide(const void *input, size_t at, size_t count, tw_type_t type, tw_op_t op,
                          unsigned forms)
{
    size_t size = element_size(type, op, forms & TW_WIDE_INPUTS);
    vector_t x = load((const char *)input + at * size, count * size);

    return size == tw_wide_bytes(type, op) ? x : widen(x, type);
}

INLINE vector_t finish(vector_t x, unsigned divisor, tw_type_t type, tw_op_t op, unsigned forms)
{
    if (op == TW_AVG && divisor != 1) {
        x = divide(x, divisor, type);
    }
    if (element_size(type, op, forms & TW_WIDE_OUTPUTS) < tw_wide_bytes(type, op)) {
        return narrow(x, type);
    }
    return tw_is_float(type) ? narrow(x, type == TW_FLOAT64 ? type : TW_FLOAT32) : x;
}

/* Sums `vectors` vectors of `lanes` elements each, from the element `at`. */
INLINE void sum_vectors(call_t call, size_t at, size_t lanes, size_t vectors, tw_type_t type,
                        tw_op_t op, unsigned forms)
{
    size_t size = element_size(type, op, forms & TW_WIDE_OUTPUTS);
    vector_t x[BLOCK];

#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++) {
        x[v] = read_wide(call.inputs[0], at + v * lanes, lanes, type, op, forms);
    }
    for (size_t i = 1; i < call.input_count; i++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++) {
            x[v] = combine(x[v], read_wide(call.inputs[i], at + v * lanes, lanes, type, op, forms),
                           type, op);
        }
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++) {
        x[v] = finish(x[v], call.divisor, type, op, forms);
    }
    for (size_t i = 0; i < call.output_count; i++) {
        char *output = (char *)call.outputs[i] + at * size;

#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++) {
            store(output + v * lanes * size, x[v], lanes * size);
        }
    }
}

/* Where conversions take most of the time, more copies of the code gain little. */
INLINE bool is_worth_unrolling(tw_type_t type, tw_op_t op)
{
    if (!tw_is_float(type)) {
        return op != TW_AVG && op != TW_PROD;
    }
    return tw_formats[type].size >= 4 ||
           (tw_formats[type].size == 2 && (op == TW_SUM || op == TW_AVG));
}

/* Returns how many elements it has summed. */
INLINE size_t sum_blocks(call_t call, size_t count, tw_type_t type, tw_op_t op, unsigned forms)
{
    size_t lanes = VECTOR / tw_wide_bytes(type, op);
    size_t vectors = is_worth_unrolling(type, op) ? BLOCK : 1;
    size_t end = count - count % (vectors * lanes);

    for (size_t at = 0; at < end; at += vectors * lanes) {
        sum_vectors(call, at, lanes, vectors, type, op, forms);
    }
    return end;
}

INLINE void sum(call_t call, size_t count, tw_type_t type, tw_op_t op, unsigned forms)
{
    size_t lanes = VECTOR / tw_wide_bytes(type, op);
    size_t at;

    if (op == TW_SUM && call.input_count == 2 && call.output_count == 1) {
        /* The commonest call keeps its pointers in registers, and has no inner loops. */
        const void *inputs[] = {call.inputs[0], call.inputs[1]};
        void *output = call.outputs[0];

        at = sum_blocks((call_t){&output, 1, inputs, 2, 1}, count, type, op, forms);
    } else {
        at = sum_blocks(call, count, type, op, forms);
    }
    while (at < count) {
        size_t piece = (size_t)1 << (63 - __builtin_clzl(ucs_min(count - at, lanes)));

        sum_vectors(call, at, piece, 1, type, op, forms);
        at += piece;
    }
}

/* No vector has the 128-bit integers in which 64-bit ones are averaged. */
INLINE void average_64_bits(call_t call, size_t count, tw_type_t type, tw_op_t op, unsigned forms)
{
    typedef __int128 wide_t __attribute__((aligned(1), may_alias));
    typedef int64_t narrow_t __attribute__((aligned(1), may_alias));
    size_t size = element_size(type, op, forms & TW_WIDE_OUTPUTS);

    for (size_t at = 0; at < count; at++) {
        unsigned __int128 total = 0;

        for (size_t i = 0; i < call.input_count; i++) {
            if (forms & TW_WIDE_INPUTS) {
                total += ((const wide_t *)call.inputs[i])[at];
            } else {
                int64_t x = ((const narrow_t *)call.inputs[i])[at];

                total += type == TW_INT64 ? (__int128)x : (__int128)(uint64_t)x;
            }
        }
        if (call.divisor != 1) {
            total = (__int128)total / call.divisor;
        }
        for (size_t i = 0; i < call.output_count; i++) {
            __builtin_memcpy((char *)call.outputs[i] + at * size, &total, size);
        }
    }
}

/*
 * A magnitude is a NaN's if adding `excess` to it carries into the sign bit. No carry goes further,
 * so 64-bit arithmetic serves every type.
 */
static TARGET size_t find_nan(const void *elements, size_t count, tw_type_t type)
{
    const char *bytes = elements;
    size_t size = tw_formats[type].size, length = count * size, at = 0;
    uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)); /* 1 in each element */
    uint64_t signs = ones << (8 * size - 1);
    uint64_t excess = ~signs - ones * tw_formats[type].largest;

    for (; length - at >= BLOCK * VECTOR; at += BLOCK * VECTOR) {
        u64_v carries = {0};

#pragma GCC unroll 4
        for (size_t v = 0; v < BLOCK; v++) {
            carries |= ((u64_v)load(bytes + at + v * VECTOR, VECTOR) & ~signs) + excess;
        }
        if (!is_zero((vector_t)(carries & signs))) {
            break;
        }
    }
    for (; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;

        if (length - at >= sizeof(word)) {
            __builtin_memcpy(&word, bytes + at, sizeof(word));
        } else {
            __builtin_memcpy(&word, bytes + at, length - at);
        }
        word = ((word & ~signs) + excess) & signs;
        if (word != 0) {
            return (at + __builtin_ctzl(word) / 8) / size;
        }
    }
    return count;
}

#endif
