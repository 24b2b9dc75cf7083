/*
 * Cost: log p rounds, with (p - 1) n bytes in all, + copy(n).
 *
 * An all-gather straight between the callers' buffers. Each round doubles the blocks that a rank
 * holds.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (!tw_call_is_all_gather(call)) {
        return INFINITY;
    }
    size_t rounds = tw_round_count(layout->size);
    size_t longest = tw_longest_block(layout, call);
    size_t total = tw_block_start(call, call->output_offsets, layout->size);
    /* Where blocks are uneven, the longest is passed on in every round. */
    size_t bytes = tw_most(total - longest, rounds * longest);

    return tw_cost_rounds(tw_shared_link(layout), rounds, rounds, bytes) + tw_cost_copy(1, longest);
}

static size_t block_start(const tw_plan_t *plan, tw_range_t piece, int rank)
{
    (void)piece;
    return tw_block_start(plan->call, plan->call->output_offsets, rank);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_ranks(&plan);
    tw_blocks_t blocks = {.base = tw_place_output(&plan, 0), .start = block_start};

    (void)piece;
    tw_circle_all_gather(&circle, &blocks, tw_place_input(&plan, 0));
}

const tw_algorithm_t tw_bruck_all_gather = {"bruck_all_gather", cost, write_piece};
