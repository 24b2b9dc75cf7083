#include <group/algorithms/cost.h>
#include <group/algorithms/host_sum.h>

bool tw_host_sum_is_wide(const tw_call_t *call, int ranks)
{
    /* bfloat16 has the range of float32 already. */
    return ranks > 1 && call->op == TW_AVG && call->type != TW_BFLOAT16 && tw_call_widens(call);
}

/* A wide sum follows the rank's own elements. Another takes their place. */
static size_t slot_element(const tw_call_t *call, int ranks)
{
    return tw_call_element(call) +
           (tw_host_sum_is_wide(call, ranks) ? tw_form_size(call, true) : 0);
}

size_t tw_host_sum_limit(const tw_layout_t *layout, const tw_call_t *call)
{
    size_t limit = TW_NETWORK_PIECE / tw_form_size(call, true);

    if (layout->most_local == 1) {
        return limit;
    }
    return tw_least(limit, layout->slot_limit / slot_element(call, layout->most_local));
}

tw_operand_t tw_host_sum(const tw_plan_t *plan, tw_place_t own, size_t count)
{
    const tw_call_t *call = plan->call;
    size_t element = tw_call_element(call);
    bool is_wide = tw_host_sum_is_wide(call, plan->local);
    tw_operand_t sum = {tw_place_slot(0, is_wide ? count * element : 0), is_wide};
    int helpers = count * element < TW_SHARED_SUM_BYTES ? 1 : plan->local;
    tw_range_t slice =
        plan->index < helpers ? tw_slice(count, helpers, plan->index) : (tw_range_t){0};
    tw_range_t bytes = {slice.at * element, slice.length * element};

    if (plan->local == 1) {
        return (tw_operand_t){own, false};
    }
    plan->schedule->slot_bytes = count * slot_element(call, plan->local);
    tw_plan_copy_around(plan, tw_place_slot(plan->index, 0), own, count * element, bytes);
    tw_plan_meet(plan);
    tw_plan_place(plan, tw_operand_after(call, sum, slice.at).place);
    for (int i = 0; slice.length && i < plan->local; i++) {
        tw_plan_place(plan, tw_place_after(i == plan->index ? own : tw_place_slot(i, 0), bytes.at));
    }
    tw_plan_sum(plan, 1, slice.length, is_wide ? TW_WIDE_OUTPUTS : 0, false);
    if (helpers > 1) {
        tw_plan_meet(plan);
    }
    return sum;
}

size_t tw_reduction_count(const tw_layout_t *layout, const tw_call_t *call)
{
    return tw_call_splits(call) ? call->count * layout->size : call->count;
}

size_t tw_reduction_pieces(const tw_layout_t *layout, const tw_call_t *call)
{
    return tw_piece_count(tw_reduction_count(layout, call), tw_host_sum_limit(layout, call));
}

double tw_reduction_host_cost(const tw_layout_t *layout, const tw_call_t *call, size_t pieces)
{
    size_t local = layout->most_local;
    size_t bytes = tw_reduction_count(layout, call) * tw_call_element(call);
    bool is_shared = bytes >= TW_SHARED_SUM_BYTES;

    if (local == 1) {
        return 0;
    }
    return tw_cost_meetings(layout->most_local, (is_shared ? 3 : 2) * pieces) +
           tw_cost_copy(2 * pieces, bytes + tw_call_bytes(call)) +
           tw_cost_sum(local * pieces, is_shared ? bytes : local * bytes);
}

tw_reduction_t tw_reduction_begin(const tw_plan_t *plan, size_t piece)
{
    const tw_call_t *call = plan->call;
    size_t element = tw_call_element(call);
    tw_range_t range = tw_plan_piece(plan, tw_reduction_count(plan->layout, call),
                                     tw_host_sum_limit(plan->layout, call), piece);
    tw_operand_t partial =
        tw_host_sum(plan, tw_place_input(plan, range.at * element), range.length);

    if (plan->local > 1) {
        return (tw_reduction_t){range, partial, tw_place_slot(0, 0)};
    }
    if (tw_call_splits(call) || !tw_call_has_output(call, plan->rank)) {
        return (tw_reduction_t){range, partial, tw_plan_scratch(plan, range.length * element)};
    }
    return (tw_reduction_t){range, partial, tw_place_output(plan, range.at * element)};
}

void tw_reduction_end(const tw_plan_t *plan, const tw_reduction_t *reduction)
{
    const tw_call_t *call = plan->call;
    size_t element = tw_call_element(call);
    tw_range_t range = reduction->range;
    size_t kept = tw_call_splits(call) ? plan->rank * call->count : 0;
    size_t first = tw_most(range.at, kept);
    size_t end = tw_least(range.at + range.length, kept + call->count);

    if (plan->local > 1) {
        tw_plan_meet(plan);
    }
    if (first < end && tw_call_has_output(call, plan->rank)) {
        tw_plan_copy(plan, tw_place_output(plan, (first - kept) * element),
                     tw_place_after(reduction->result, (first - range.at) * element),
                     (end - first) * element);
    }
}
