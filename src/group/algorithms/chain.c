/*
 * Cost: (n / m + H - 2) round(1, m) + log H empty rounds + 2 meet + 2 copy(n), in messages of m.
 *
 * A long broadcast across hosts. Each leader passes a message on while it receives the next.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>
#include <group/algorithms/host_broadcast.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (layout->host_count < 3 || call->kind != TW_CALL_BROADCAST) {
        return INFINITY;
    }
    size_t bytes = tw_call_bytes(call);
    size_t message = tw_least(TW_CHAIN_MESSAGE, layout->slot_limit);
    /* A leader cannot pass on a piece's last message while it receives the next piece. */
    size_t stalls = layout->host_count - 3 + tw_broadcast_pieces(layout, call);
    size_t rounds = tw_round_count(layout->host_count) + tw_piece_count(bytes, message) + stalls;

    return tw_cost_rounds(layout->network, rounds, rounds,
                          bytes + stalls * tw_least(bytes, message)) +
           tw_broadcast_host_cost(layout, call);
}

static void pass_on(const tw_circle_t *circle, const tw_broadcast_t *broadcast)
{
    const tw_plan_t *plan = circle->plan;
    int position = tw_circle_distance(circle, plan->layout->host_of[plan->call->root]);

    for (size_t at = 0; at < broadcast->range.length; at += TW_CHAIN_MESSAGE) {
        size_t bytes = tw_least(TW_CHAIN_MESSAGE, broadcast->range.length - at);
        tw_place_t data = tw_place_after(broadcast->data, at);

        if (position > 0) {
            tw_plan_receive(plan, tw_circle_peer(circle, -1), data, bytes);
            tw_plan_step(plan, TW_DO_WAIT);
        }
        if (position < circle->count - 1) {
            tw_plan_send(plan, tw_circle_peer(circle, 1), data, bytes);
        }
    }
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_leaders(&plan);
    tw_broadcast_t broadcast = tw_broadcast_begin(&plan, piece);

    if (plan.index == 0) {
        if (piece == 0) {
            tw_circle_barrier(&circle);
        }
        pass_on(&circle, &broadcast);
    }
    tw_broadcast_end(&plan, &broadcast);
}

const tw_algorithm_t tw_chain = {"chain", cost, write_piece};
