#include <group/algorithms/cost.h>
#include <group/algorithms/host_broadcast.h>

static size_t piece_bytes(const tw_layout_t *layout)
{
    return layout->most_local > 1 ? layout->slot_limit : TW_BROADCAST_PIECE;
}

size_t tw_broadcast_pieces(const tw_layout_t *layout, const tw_call_t *call)
{
    return tw_piece_count(tw_call_bytes(call), piece_bytes(layout));
}

double tw_broadcast_host_cost(const tw_layout_t *layout, const tw_call_t *call)
{
    size_t copies = layout->most_local > 1 ? 2 : 1;

    return tw_cost_meetings(layout->most_local, 2 * tw_broadcast_pieces(layout, call)) +
           tw_cost_copy(copies, copies * tw_call_bytes(call));
}

tw_broadcast_t tw_broadcast_begin(const tw_plan_t *plan, size_t piece)
{
    tw_range_t range =
        tw_plan_piece(plan, tw_call_bytes(plan->call), piece_bytes(plan->layout), piece);
    tw_place_t input = tw_place_input(plan, range.at);
    bool is_root = plan->rank == plan->call->root;

    if (plan->local == 1) {
        return (tw_broadcast_t){range, is_root ? input : tw_place_output(plan, range.at)};
    }
    plan->schedule->slot_bytes = range.length;
    if (is_root) {
        tw_plan_copy(plan, tw_place_slot(0, 0), input, range.length);
    }
    tw_plan_meet(plan);
    return (tw_broadcast_t){range, tw_place_slot(0, 0)};
}

void tw_broadcast_end(const tw_plan_t *plan, const tw_broadcast_t *broadcast)
{
    tw_range_t range = broadcast->range;
    bool is_root = plan->rank == plan->call->root;

    if (plan->local > 1) {
        tw_plan_meet(plan);
    }
    tw_plan_copy(plan, tw_place_output(plan, range.at),
                 is_root ? tw_place_input(plan, range.at) : broadcast->data, range.length);
}
