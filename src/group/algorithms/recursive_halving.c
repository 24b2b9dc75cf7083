/*
 * Cost: 2 log H rounds, with 2 n (H - 1) / H bytes in all, + sum(2 n (H - 1) / H), and the hosts'
 * own sums. Unless H is a power of two, there are two more rounds of n bytes.
 *
 * A long reduction across many hosts. On the way up the tree, a leader hands half of its range to
 * its peer at each level. On the way down, they swap the finished halves.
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
    size_t count = tw_reduction_count(layout, call);
    size_t moved = count - (count >> depth);
    size_t first = tw_form_size(call, tw_host_sum_is_wide(call, layout->most_local));
    size_t up = count / 2 * first + (moved - count / 2) * tw_form_size(call, true);

    return tw_cost_rounds(layout->network, 2 * rounds, 2 * rounds,
                          up + moved * tw_call_element(call)) +
           tw_cost_sum(2 * rounds, 2 * up) + tw_climb_cost(layout, call);
}

/* The range that a node has left after its step at a distance. */
static tw_range_t share(const tw_climb_t *climb, int node, int distance)
{
    tw_range_t range = {0, climb->reduction->range.length};

    for (int bit = 1; bit <= distance; bit *= 2) {
        tw_range_t half = tw_slice(range.length, 2, (node & bit) != 0);

        range = (tw_range_t){range.at + half.at, half.length};
    }
    return range;
}

static void halve_and_double(tw_climb_t *climb)
{
    const tw_plan_t *plan = climb->plan;
    tw_place_t result = climb->reduction->result;
    size_t element = tw_call_element(plan->call);

    for (int distance = 1; distance < climb->node_count; distance *= 2) {
        tw_climb_step(climb, distance, share(climb, climb->node ^ distance, distance),
                      share(climb, climb->node, distance));
    }
    for (int distance = climb->node_count / 2; distance > 0; distance /= 2) {
        tw_range_t own = share(climb, climb->node, distance);
        tw_range_t theirs = share(climb, climb->node ^ distance, distance);
        int peer = tw_climb_peer(climb, distance);

        tw_plan_receive(plan, peer, tw_place_after(result, theirs.at * element),
                        theirs.length * element);
        tw_plan_send(plan, peer, tw_place_after(result, own.at * element), own.length * element);
        tw_plan_step(plan, TW_DO_WAIT);
    }
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);

    tw_climb_plan(&plan, piece, halve_and_double);
}

const tw_algorithm_t tw_recursive_halving = {"recursive_halving", cost, write_piece};
