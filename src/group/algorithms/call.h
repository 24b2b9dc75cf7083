/* The shape of a call's data: who gives and who takes, its blocks, and its pieces. */
#ifndef GROUP_ALGORITHMS_CALL_H
#define GROUP_ALGORITHMS_CALL_H

#include <group/algorithms/schedule.h>

typedef struct {
    size_t at;
    size_t length;
} tw_range_t;

static inline size_t tw_least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t tw_most(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* Even a call with no data has a piece. */
static inline size_t tw_piece_count(size_t total, size_t step)
{
    return total <= step ? 1 : (total + step - 1) / step;
}

/* One of `parts` nearly equal slices of a piece. */
static inline tw_range_t tw_slice(size_t total, int parts, int index)
{
    size_t at = total * index / parts;

    return (tw_range_t){at, total * (index + 1) / parts - at};
}

/* How much of a piece lies in a block, which may be shorter than the longest. */
static inline size_t tw_length_within(tw_range_t piece, size_t block_bytes)
{
    return block_bytes > piece.at ? tw_least(piece.length, block_bytes - piece.at) : 0;
}

static inline bool tw_call_sums(const tw_call_t *call)
{
    return call->kind == TW_CALL_ALL_REDUCE || call->kind == TW_CALL_REDUCE ||
           call->kind == TW_CALL_REDUCE_SCATTER;
}

static inline bool tw_call_is_all_gather(const tw_call_t *call)
{
    return call->kind == TW_CALL_ALL_GATHER || call->kind == TW_CALL_ALL_GATHER_V;
}

/* Whether the input has a block for each rank. */
static inline bool tw_call_splits(const tw_call_t *call)
{
    return call->kind == TW_CALL_REDUCE_SCATTER || call->kind == TW_CALL_ALL_TO_ALL ||
           call->kind == TW_CALL_SCATTER;
}

/* Whether the output has a block for each rank. */
static inline bool tw_call_joins(const tw_call_t *call)
{
    return tw_call_is_all_gather(call) || call->kind == TW_CALL_ALL_TO_ALL ||
           call->kind == TW_CALL_GATHER;
}

static inline bool tw_call_is_from_root(const tw_call_t *call)
{
    return call->kind == TW_CALL_BROADCAST || call->kind == TW_CALL_SCATTER;
}

static inline bool tw_call_is_to_root(const tw_call_t *call)
{
    return call->kind == TW_CALL_REDUCE || call->kind == TW_CALL_GATHER;
}

static inline bool tw_call_has_input(const tw_call_t *call, int rank)
{
    return !tw_call_is_from_root(call) || rank == call->root;
}

static inline bool tw_call_has_output(const tw_call_t *call, int rank)
{
    return !tw_call_is_to_root(call) || rank == call->root;
}

static inline size_t tw_call_element(const tw_call_t *call)
{
    return tw_types[call->type].size;
}

static inline size_t tw_call_bytes(const tw_call_t *call)
{
    return call->count * tw_call_element(call);
}

/* Where a rank's block starts, in bytes. `offsets` is NULL if the blocks are equal. */
static inline size_t tw_block_start(const tw_call_t *call, const size_t *offsets, int rank)
{
    return (offsets ? offsets[rank] : call->count * rank) * tw_call_element(call);
}

static inline tw_range_t tw_block(const tw_call_t *call, const size_t *offsets, int rank)
{
    size_t at = tw_block_start(call, offsets, rank);

    return (tw_range_t){at, tw_block_start(call, offsets, rank + 1) - at};
}

static inline size_t tw_longest_block(const tw_layout_t *layout, const tw_call_t *call)
{
    size_t longest = tw_call_bytes(call);

    for (int rank = 0; call->output_offsets && rank < layout->size; rank++) {
        longest = tw_most(longest, tw_block(call, call->output_offsets, rank).length);
    }
    return longest;
}

#endif
