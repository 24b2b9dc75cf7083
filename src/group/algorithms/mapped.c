/*
 * Cost: copy or sum(what a rank takes) + meet. An all-reduce or a reduce has only sum(n).
 *
 * Any call on one host whose ranks can reach each other's buffers. They have met before it starts,
 * and meet at its end, so that none reuses a buffer that another is still working on.
 */
#include <group/algorithms/cost.h>
#include <group/algorithms/plan.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (!call->is_mapped || layout->size == 1 || call->kind == TW_CALL_ALL_TO_ALL_V) {
        return INFINITY;
    }
    size_t size = layout->size;
    size_t bytes = tw_call_bytes(call);
    double work = tw_cost_copy(1, bytes);

    if (tw_call_sums(call)) {
        work = tw_cost_sum(size, tw_call_splits(call) ? size * bytes : bytes);
    } else if (tw_call_joins(call) && !tw_call_is_to_root(call)) {
        work = tw_cost_copy(size, tw_block_start(call, call->output_offsets, layout->size));
    }
    return work + tw_cost_meetings(layout->size, 1);
}

static tw_place_t at_rank(int rank, tw_place_t place)
{
    place.owner = rank;
    return place;
}

/* Each rank sums its block, or else one slice, which it stores for every rank that takes it. */
static void sum(const tw_plan_t *plan, tw_range_t range)
{
    const tw_call_t *call = plan->call;
    size_t element = tw_call_element(call);
    bool splits = tw_call_splits(call);
    tw_range_t slice = {0, range.length / element};
    unsigned output_count = 0;

    if (!splits) {
        slice = tw_slice(slice.length, plan->local, plan->rank);
    }
    size_t at = range.at + slice.at * element;

    for (int taker = 0; taker < plan->local; taker++) {
        if (splits ? taker == plan->rank : tw_call_has_output(call, taker)) {
            tw_plan_place(plan, at_rank(taker, tw_place_output(plan, at)));
            output_count++;
        }
    }
    for (int giver = 0; giver < plan->local; giver++) {
        tw_plan_place(plan, at_rank(giver, tw_place_for(plan, plan->rank, at)));
    }
    tw_plan_sum(plan, output_count, slice.length, 0, true);
}

static void copy(const tw_plan_t *plan, int taker, int giver, tw_range_t range)
{
    size_t block = tw_block(plan->call, plan->call->output_offsets, giver).length;

    tw_plan_copy(plan, at_rank(taker, tw_place_from(plan, giver, range.at)),
                 at_rank(giver, tw_place_for(plan, taker, range.at)),
                 tw_length_within(range, block));
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_range_t range = tw_plan_piece(&plan, tw_longest_block(layout, call), TW_MAPPED_PIECE, piece);

    if (tw_call_sums(call)) {
        sum(&plan, range);
    } else if (tw_call_is_to_root(call)) {
        copy(&plan, call->root, rank, range);
    } else if (tw_call_is_from_root(call)) {
        copy(&plan, rank, call->root, range);
    } else {
        for (int i = 0; i < layout->size; i++) {
            copy(&plan, rank, (rank + i) % layout->size, range);
        }
    }
    if (schedule->is_last) {
        tw_plan_meet(&plan);
    }
}

const tw_algorithm_t tw_mapped = {"mapped", cost, write_piece};
