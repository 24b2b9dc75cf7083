/*
 * Cost: log H rounds, with (p - L) n bytes in all, + 2 meet + copy((p + 1) n).
 *
 * An all-gather in which each block reaches a host only once. The leader's slot has a part of
 * every block, sorted by host. The leaders fill theirs by Bruck's algorithm, and all copy them out.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>

static size_t piece_bytes(const tw_layout_t *layout)
{
    return layout->slot_limit / layout->size;
}

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (!tw_call_is_all_gather(call) || layout->host_count == 1 || layout->most_local == 1 ||
        piece_bytes(layout) == 0) {
        return INFINITY;
    }
    size_t longest = tw_longest_block(layout, call);
    size_t total = tw_block_start(call, call->output_offsets, layout->size);
    size_t pieces = tw_piece_count(longest, piece_bytes(layout));
    size_t depth = tw_round_count(layout->host_count);
    size_t bytes = tw_most(total - total / layout->host_count, depth * longest);

    return tw_cost_rounds(layout->network, pieces * depth, pieces * depth, bytes) +
           tw_cost_meetings(layout->most_local, 2 * pieces) +
           tw_cost_copy(pieces * layout->size, total + longest);
}

static size_t part_bytes(const tw_call_t *call, tw_range_t piece, int rank)
{
    return tw_length_within(piece, tw_block(call, call->output_offsets, rank).length);
}

/* For the rank at a position of by_host. */
static size_t part_start(const tw_plan_t *plan, tw_range_t piece, int position)
{
    size_t at = 0;

    if (!plan->call->output_offsets) {
        return position * piece.length;
    }
    for (int i = 0; i < position; i++) {
        at += part_bytes(plan->call, piece, plan->layout->by_host[i]);
    }
    return at;
}

static size_t host_start(const tw_plan_t *plan, tw_range_t piece, int host)
{
    return part_start(plan, piece, plan->layout->host_start[host]);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_leaders(&plan);
    tw_range_t range =
        tw_plan_piece(&plan, tw_longest_block(layout, call), piece_bytes(layout), piece);
    tw_blocks_t blocks = {tw_place_slot(0, 0), range, host_start};
    tw_place_t own =
        tw_place_slot(0, part_start(&plan, range, layout->host_start[plan.host] + plan.index));
    tw_place_t part = blocks.base;

    schedule->slot_bytes = part_start(&plan, range, layout->size);
    tw_plan_copy(&plan, own, tw_place_input(&plan, range.at), part_bytes(call, range, rank));
    tw_plan_meet(&plan);
    if (plan.index == 0) {
        tw_circle_all_gather(&circle, &blocks, own);
    }
    tw_plan_meet(&plan);
    for (int i = 0; i < layout->size; i++) {
        int giver = layout->by_host[i];
        size_t bytes = part_bytes(call, range, giver);

        tw_plan_copy(&plan, tw_place_from(&plan, giver, range.at), part, bytes);
        part.offset += bytes;
    }
}

const tw_algorithm_t tw_leader_all_gather = {"leader_all_gather", cost, write_piece};
