/*
 * Cost: copy or sum(what a rank takes) + meet. An all-reduce has sum(n) + meet.
 *
 * Any call on one host whose ranks can reach each other's buffers. They have met before it starts,
 * and meet at its end, so that none reuses a buffer that another is still using. In an all-reduce
 * each rank sums one slice, straight into every output. No other call writes to another's buffer.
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
        work = tw_cost_sum(2 * size, bytes);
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

static void sum(const tw_plan_t *plan, tw_range_t range, int first_taker, int takers)
{
    for (int taker = first_taker; taker < first_taker + takers; taker++) {
        tw_plan_place(plan, at_rank(taker, tw_place_output(plan, range.at)));
    }
    for (int giver = 0; giver < plan->local; giver++) {
        tw_plan_place(plan, at_rank(giver, tw_place_for(plan, plan->rank, range.at)));
    }
    tw_plan_sum(plan, takers, range.length / tw_call_element(plan->call), 0, true);
}

static tw_range_t own_slice(const tw_plan_t *plan, tw_range_t range)
{
    size_t element = tw_call_element(plan->call);
    tw_range_t slice = tw_slice(range.length / element, plan->local, plan->rank);

    return (tw_range_t){range.at + slice.at * element, slice.length * element};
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
    size_t most = call->kind == TW_CALL_ALL_REDUCE ? tw_mapped_sum_piece(layout) : TW_MAPPED_PIECE;
    tw_range_t range = tw_plan_piece(&plan, tw_longest_block(layout, call), most, piece);

    if (call->kind == TW_CALL_ALL_REDUCE) {
        sum(&plan, own_slice(&plan, range), 0, layout->size);
    } else if (tw_call_has_output(call, rank) && tw_call_sums(call)) {
        sum(&plan, range, rank, 1);
    } else if (tw_call_has_output(call, rank)) {
        for (int i = 0; i < layout->size; i++) {
            if (tw_call_has_input(call, (rank + i) % layout->size)) {
                copy(&plan, rank, (rank + i) % layout->size, range);
            }
        }
    }
    if (schedule->is_last || call->kind == TW_CALL_ALL_REDUCE) {
        tw_plan_meet(&plan);
    }
}

const tw_algorithm_t tw_mapped = {"mapped", cost, write_piece};
