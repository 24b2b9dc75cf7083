/*
 * Cost: copy or sum(what a rank takes) + meet. An all-reduce has sum(n) + copy(n) + 2 meet.
 *
 * Any call on one host whose ranks can read each other's buffers. They have met before it starts,
 * and meet at its end, so that none reuses a buffer that another is still reading. A rank writes
 * only its own output, since a peer's call may have failed and given that buffer back.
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

    if (call->kind == TW_CALL_ALL_REDUCE) {
        work = tw_cost_sum(size, bytes) + tw_cost_copy(size - 1, bytes - bytes / size) +
               tw_cost_meetings(layout->size, 1);
    } else if (tw_call_sums(call)) {
        work = tw_cost_sum(size, size * bytes);
    } else if (tw_call_joins(call)) {
        work = tw_cost_copy(size, tw_block_start(call, call->output_offsets, layout->size));
    }
    return work + tw_cost_meetings(layout->size, 1);
}

static tw_place_t at_rank(int rank, tw_place_t place)
{
    place.owner = rank;
    return place;
}

static void sum(const tw_plan_t *plan, tw_range_t range)
{
    tw_plan_place(plan, at_rank(plan->rank, tw_place_output(plan, range.at)));
    for (int giver = 0; giver < plan->local; giver++) {
        tw_plan_place(plan, at_rank(giver, tw_place_for(plan, plan->rank, range.at)));
    }
    tw_plan_sum(plan, 1, range.length / tw_call_element(plan->call), 0, true);
}

static tw_range_t slice_of(const tw_plan_t *plan, tw_range_t range, int rank)
{
    size_t element = tw_call_element(plan->call);
    tw_range_t slice = tw_slice(range.length / element, plan->local, rank);

    return (tw_range_t){range.at + slice.at * element, slice.length * element};
}

/* Each rank sums one slice, and then fetches the others from their owners' outputs. */
static void sum_in_slices(const tw_plan_t *plan, tw_range_t range)
{
    sum(plan, slice_of(plan, range, plan->rank));
    tw_plan_meet(plan);
    for (int i = 1; i < plan->local; i++) {
        int owner = (plan->rank + i) % plan->local;
        tw_range_t slice = slice_of(plan, range, owner);
        tw_place_t place = tw_place_output(plan, slice.at);

        tw_plan_copy(plan, at_rank(plan->rank, place), at_rank(owner, place), slice.length);
    }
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
    size_t most = call->kind == TW_CALL_ALL_REDUCE ? (size_t)layout->size * layout->local_piece
                                                   : TW_MAPPED_PIECE;
    tw_range_t range = tw_plan_piece(&plan, tw_longest_block(layout, call), most, piece);

    if (call->kind == TW_CALL_ALL_REDUCE) {
        sum_in_slices(&plan, range);
    } else if (tw_call_has_output(call, rank) && tw_call_sums(call)) {
        sum(&plan, range);
    } else if (tw_call_has_output(call, rank)) {
        for (int i = 0; i < layout->size; i++) {
            if (tw_call_has_input(call, (rank + i) % layout->size)) {
                copy(&plan, rank, (rank + i) % layout->size, range);
            }
        }
    }
    if (schedule->is_last) {
        tw_plan_meet(&plan);
    }
}

const tw_algorithm_t tw_mapped = {"mapped", cost, write_piece};
