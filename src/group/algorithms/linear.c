/*
 * Cost: round(p - 1, (p - 1) n) + copy(n) + log p empty rounds.
 *
 * A gather or scatter of long blocks, straight between the root's buffer and each rank's. The
 * barrier that follows starts while the last blocks are on their way.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (call->kind != TW_CALL_GATHER && call->kind != TW_CALL_SCATTER) {
        return INFINITY;
    }
    size_t bytes = tw_call_bytes(call);
    size_t peers = layout->size - 1;
    size_t barrier = tw_round_count(layout->size);

    return tw_cost_rounds(tw_slowest_link(layout), barrier + peers / TW_PEERS_IN_FLIGHT,
                          barrier + peers, peers * bytes) +
           tw_cost_copy(1, bytes);
}

static void move_block(const tw_plan_t *plan, int peer, bool sends)
{
    size_t bytes = tw_call_bytes(plan->call);

    if (sends) {
        tw_plan_send(plan, peer, tw_place_for(plan, peer, 0), bytes);
    } else {
        tw_plan_receive(plan, peer, tw_place_from(plan, peer, 0), bytes);
    }
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_ranks(&plan);

    (void)piece;
    if (rank != call->root) {
        move_block(&plan, call->root, call->kind == TW_CALL_GATHER);
    } else {
        for (int i = 1; i < layout->size; i++) {
            if (i % TW_PEERS_IN_FLIGHT == 0) {
                tw_plan_step(&plan, TW_DO_WAIT);
            }
            move_block(&plan, tw_circle_peer(&circle, i), call->kind == TW_CALL_SCATTER);
        }
        tw_plan_copy(&plan, tw_place_from(&plan, rank, 0), tw_place_for(&plan, rank, 0),
                     tw_call_bytes(call));
    }
    tw_circle_barrier(&circle);
}

const tw_algorithm_t tw_linear = {"linear", cost, write_piece};
