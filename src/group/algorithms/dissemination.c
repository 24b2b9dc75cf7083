/*
 * Cost: log H round(1, n) + 2 meet + 2 copy(n).
 *
 * A barrier or a short broadcast across hosts. In round k each leader writes to the one 2^k hosts
 * on, and includes the data if it has them and that one does not.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>
#include <group/algorithms/host_broadcast.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (layout->host_count == 1 ||
        (call->kind != TW_CALL_BARRIER && call->kind != TW_CALL_BROADCAST)) {
        return INFINITY;
    }
    size_t depth = tw_round_count(layout->host_count);
    size_t rounds = depth * tw_broadcast_pieces(layout, call);

    return tw_cost_rounds(layout->network, rounds, rounds, depth * tw_call_bytes(call)) +
           tw_broadcast_host_cost(layout, call);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_leaders(&plan);
    tw_broadcast_t broadcast = tw_broadcast_begin(&plan, piece);

    if (plan.index == 0) {
        tw_circle_spread(&circle, layout->host_of[call->root], broadcast.data,
                         broadcast.range.length);
    }
    tw_broadcast_end(&plan, &broadcast);
}

const tw_algorithm_t tw_dissemination = {"dissemination", cost, write_piece};
