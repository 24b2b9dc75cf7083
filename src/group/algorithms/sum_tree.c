#include <group/algorithms/cost.h>
#include <group/algorithms/sum_tree.h>

_Static_assert(TW_NETWORK_PIECE <= TW_SCRATCH_LIMIT / 4, "a climb keeps several pieces in scratch");

static tw_operand_t widen(const tw_plan_t *plan, tw_operand_t narrow, size_t count)
{
    tw_place_t wide = tw_plan_scratch(plan, count * tw_form_size(plan->call, true));

    tw_plan_place(plan, wide);
    tw_plan_place(plan, narrow.place);
    tw_plan_sum(plan, 1, count, TW_WIDE_OUTPUTS, false);
    return (tw_operand_t){wide, true};
}

tw_operand_t tw_tree_combine(const tw_plan_t *plan, tw_place_t to, tw_operand_t left,
                             tw_operand_t right, size_t count, bool is_final)
{
    bool is_wide = !is_final && tw_call_widens(plan->call);

    if (left.is_wide && !right.is_wide) {
        right = widen(plan, right, count);
    } else if (right.is_wide && !left.is_wide) {
        left = widen(plan, left, count);
    }
    tw_plan_place(plan, to);
    tw_plan_place(plan, left.place);
    tw_plan_place(plan, right.place);
    tw_plan_sum(plan, 1, count,
                (left.is_wide ? TW_WIDE_INPUTS : 0) | (is_wide ? TW_WIDE_OUTPUTS : 0), is_final);
    return (tw_operand_t){to, is_wide};
}

static bool is_wide_at(const tw_plan_t *plan, int host)
{
    return tw_host_sum_is_wide(plan->call, tw_host_size(plan->layout, host));
}

int tw_climb_peer(const tw_climb_t *climb, int distance)
{
    const tw_layout_t *layout = climb->plan->layout;

    return tw_host_leader(layout, tw_tree_host(layout, climb->node ^ distance));
}

void tw_climb_step(tw_climb_t *climb, int distance, tw_range_t given, tw_range_t taken)
{
    const tw_plan_t *plan = climb->plan;
    const tw_call_t *call = plan->call;
    int other = climb->node ^ distance;
    int peer = tw_climb_peer(climb, distance);
    bool is_one_host = distance == 1 && other >= tw_tree_pairs(plan->layout);
    bool is_final = 2 * distance == climb->node_count;
    tw_operand_t own = tw_operand_after(call, climb->sum, taken.at);
    tw_operand_t theirs = {climb->arriving, is_one_host
                                                ? is_wide_at(plan, plan->layout->host_of[peer])
                                                : tw_call_widens(call)};

    tw_plan_receive(plan, peer, theirs.place, taken.length * tw_form_size(call, theirs.is_wide));
    tw_plan_send(plan, peer, tw_operand_after(call, climb->sum, given.at).place,
                 given.length * tw_form_size(call, own.is_wide));
    tw_plan_step(plan, TW_DO_WAIT);
    climb->sum = is_final ? (tw_operand_t){climb->reduction->result, false}
                          : (tw_operand_t){climb->kept, tw_call_widens(call)};
    tw_tree_combine(plan, tw_operand_after(call, climb->sum, taken.at).place,
                    other > climb->node ? own : theirs, other > climb->node ? theirs : own,
                    taken.length, is_final);
}

/* The second host of a pair leaves the work to the first. */
static void hand_over(const tw_plan_t *plan, const tw_reduction_t *reduction)
{
    int peer = tw_host_leader(plan->layout, plan->host - 1);
    size_t count = reduction->range.length;

    tw_plan_send(plan, peer, reduction->partial.place,
                 count * tw_form_size(plan->call, reduction->partial.is_wide));
    tw_plan_step(plan, TW_DO_WAIT);
    tw_plan_receive(plan, peer, reduction->result, count * tw_call_element(plan->call));
    tw_plan_step(plan, TW_DO_WAIT);
}

static void work_for_node(const tw_plan_t *plan, const tw_reduction_t *reduction,
                          void (*among_nodes)(tw_climb_t *climb))
{
    const tw_call_t *call = plan->call;
    size_t count = reduction->range.length;
    int pairs = tw_tree_pairs(plan->layout);
    bool is_pair = plan->host < 2 * pairs;
    int second = is_pair ? tw_host_leader(plan->layout, plan->host + 1) : -1;
    tw_climb_t climb = {.plan = plan,
                        .reduction = reduction,
                        .node = is_pair ? plan->host / 2 : plan->host - pairs,
                        .node_count = 1 << tw_tree_depth(plan->layout),
                        .sum = reduction->partial};

    climb.arriving = tw_plan_scratch(plan, count * tw_form_size(call, true));
    climb.kept = tw_plan_scratch(plan, count * tw_form_size(call, true));
    if (is_pair) {
        tw_operand_t theirs = {climb.arriving, is_wide_at(plan, plan->host + 1)};

        tw_plan_receive(plan, second, theirs.place, count * tw_form_size(call, theirs.is_wide));
        tw_plan_step(plan, TW_DO_WAIT);
        climb.sum = tw_tree_combine(plan, climb.kept, climb.sum, theirs, count, false);
    }
    among_nodes(&climb);
    if (is_pair) {
        tw_plan_send(plan, second, reduction->result, count * tw_call_element(call));
    }
}

void tw_climb_plan(const tw_plan_t *plan, size_t piece, void (*among_nodes)(tw_climb_t *climb))
{
    tw_reduction_t reduction = tw_reduction_begin(plan, piece);
    bool is_second = plan->host < 2 * tw_tree_pairs(plan->layout) && plan->host % 2 == 1;

    if (plan->index == 0 && is_second) {
        hand_over(plan, &reduction);
    } else if (plan->index == 0) {
        work_for_node(plan, &reduction, among_nodes);
    }
    tw_reduction_end(plan, &reduction);
}

double tw_climb_cost(const tw_layout_t *layout, const tw_call_t *call)
{
    size_t pieces = tw_reduction_pieces(layout, call);
    size_t bytes = tw_reduction_count(layout, call) * tw_call_element(call);
    double cost = tw_reduction_host_cost(layout, call, pieces);

    if (tw_tree_pairs(layout) > 0) {
        cost += tw_cost_rounds(layout->network, 2 * pieces, 2 * pieces, 2 * bytes) +
                tw_cost_sum(2 * pieces, 2 * bytes);
    }
    return cost;
}
