/*
 * Cost: copy(what a rank gives) + meet + copy or sum(what a rank takes).
 *
 * Any call on one host. Each rank posts what the others need, in its line if that fits and
 * otherwise in its slot. After one meeting, each picks out its own part.
 */
#include <group/algorithms/cost.h>
#include <group/algorithms/plan.h>

/* The most blocks that a rank posts. */
static size_t posted_blocks(const tw_layout_t *layout, const tw_call_t *call)
{
    return tw_call_splits(call) ? layout->size - 1 : layout->size > 1;
}

static size_t piece_bytes(const tw_layout_t *layout, size_t blocks)
{
    if (blocks * layout->local_piece <= layout->slot_limit) {
        return layout->local_piece;
    }
    return layout->slot_limit / blocks & ~(sizeof(uint64_t) - 1);
}

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (layout->host_count > 1 || call->kind == TW_CALL_ALL_TO_ALL_V) {
        return INFINITY;
    }
    size_t size = layout->size;
    size_t bytes = tw_longest_block(layout, call);
    size_t blocks = posted_blocks(layout, call);
    size_t pieces = tw_piece_count(bytes, piece_bytes(layout, blocks));
    double post = tw_cost_copy(pieces, blocks * bytes);
    double pick = tw_cost_copy(pieces, bytes);

    if (tw_call_sums(call)) {
        pick = tw_cost_sum(pieces * size, size * bytes);
    } else if (tw_call_joins(call)) {
        pick =
            tw_cost_copy(pieces * size, tw_block_start(call, call->output_offsets, layout->size));
    }
    return post + tw_cost_meetings(layout->size, pieces) + pick;
}

static size_t length_from(const tw_call_t *call, int giver, tw_range_t range)
{
    return tw_length_within(range, tw_block(call, call->output_offsets, giver).length);
}

static tw_place_t posted(const tw_plan_t *plan, int giver, int taker, tw_range_t range)
{
    size_t block = tw_call_splits(plan->call) ? taker - (taker > giver) : 0;

    return (tw_place_t){plan->schedule->slot_bytes ? TW_SLOT : TW_LINE, giver,
                        block * range.length};
}

static void post(const tw_plan_t *plan, tw_range_t range)
{
    const tw_call_t *call = plan->call;

    for (int taker = 0; taker < plan->local; taker++) {
        if (taker != plan->rank && tw_call_has_output(call, taker)) {
            tw_plan_copy(plan, posted(plan, plan->rank, taker, range),
                         tw_place_for(plan, taker, range.at), length_from(call, plan->rank, range));
            if (!tw_call_splits(call)) {
                break;
            }
        }
    }
}

static void pick_and_sum(const tw_plan_t *plan, tw_range_t range)
{
    tw_plan_place(plan, tw_place_output(plan, range.at));
    for (int giver = 0; giver < plan->local; giver++) {
        tw_plan_place(plan, giver == plan->rank ? tw_place_for(plan, giver, range.at)
                                                : posted(plan, giver, plan->rank, range));
    }
    tw_plan_sum(plan, 1, range.length / tw_call_element(plan->call), 0, true);
}

static void pick(const tw_plan_t *plan, tw_range_t range)
{
    for (int giver = 0; giver < plan->local; giver++) {
        if (giver != plan->rank && tw_call_has_input(plan->call, giver)) {
            tw_plan_copy(plan, tw_place_from(plan, giver, range.at),
                         posted(plan, giver, plan->rank, range),
                         length_from(plan->call, giver, range));
        }
    }
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    size_t bytes = tw_longest_block(layout, call);
    size_t blocks = posted_blocks(layout, call);
    tw_range_t range = tw_plan_piece(&plan, bytes, piece_bytes(layout, blocks), piece);
    bool sums = tw_call_sums(call) && layout->size > 1;
    bool gives = tw_call_has_input(call, rank);
    bool takes = tw_call_has_output(call, rank);

    if (blocks * range.length > TW_LINE_BYTES) {
        schedule->slot_bytes = blocks * range.length;
    }
    if (gives) {
        post(&plan, range);
    }
    tw_plan_step(&plan, TW_DO_POST);
    if (gives && takes && !sums) {
        tw_plan_copy(&plan, tw_place_from(&plan, rank, range.at),
                     tw_place_for(&plan, rank, range.at), length_from(call, rank, range));
    }
    tw_plan_step(&plan, TW_DO_AWAIT);
    if (takes && sums) {
        pick_and_sum(&plan, range);
    } else if (takes) {
        pick(&plan, range);
    }
}

const tw_algorithm_t tw_post_and_pick = {"post_and_pick", cost, write_piece};
