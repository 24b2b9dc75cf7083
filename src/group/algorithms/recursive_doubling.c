/*
 * Cost: log H (round(1, n) + sum(2 n)), and the hosts' own sums. Unless H is a power of two, there
 * are two more such rounds. For a reduce-scatter, n is the whole input.
 *
 * A short reduction across hosts. At each level of the tree, two leaders swap their sums.
 */
#include <group/algorithms/cost.h>
#include <group/algorithms/sum_tree.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (layout->host_count == 1 || !tw_call_sums(call)) {
        return INFINITY;
    }
    size_t depth = tw_tree_depth(layout);
    size_t rounds = depth * tw_reduction_pieces(layout, call);
    size_t first = tw_form_size(call, tw_host_sum_is_wide(call, layout->most_local));
    size_t bytes =
        tw_reduction_count(layout, call) * (first + (depth - 1) * tw_form_size(call, true));

    return tw_cost_rounds(layout->network, rounds, rounds, bytes) +
           tw_cost_sum(2 * rounds, 2 * bytes) + tw_climb_cost(layout, call);
}

static void swap_sums(tw_climb_t *climb)
{
    tw_range_t all = {0, climb->reduction->range.length};

    for (int distance = 1; distance < climb->node_count; distance *= 2) {
        tw_climb_step(climb, distance, all, all);
    }
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);

    tw_climb_plan(&plan, piece, swap_sums);
}

const tw_algorithm_t tw_recursive_doubling = {"recursive_doubling", cost, write_piece};
