/*
 * Cost: round(p - 1, (p - 1) n) + copy(n). Across hosts, L (p - L) n bytes leave a host.
 *
 * An all-to-all straight between the callers' buffers, with a few peers in each piece. Every pair
 * of ranks has exactly one message each way, even an empty one, whose length shows whether they
 * agree on an uneven call's counts.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (call->kind != TW_CALL_ALL_TO_ALL && call->kind != TW_CALL_ALL_TO_ALL_V) {
        return INFINITY;
    }
    size_t bytes = tw_call_bytes(call);
    size_t peers = layout->size - 1;
    size_t local = layout->most_local;
    size_t blocks = layout->host_count == 1 ? peers : local * (layout->size - local);
    size_t rounds = peers ? tw_piece_count(peers, TW_PEERS_IN_FLIGHT) : 0;

    return tw_cost_rounds(tw_slowest_link(layout), rounds, peers, blocks * bytes) +
           tw_cost_copy(1, bytes);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_ranks(&plan);
    tw_range_t peers = tw_plan_piece(&plan, layout->size - 1, TW_PEERS_IN_FLIGHT, piece);

    for (size_t i = 1; i <= peers.length; i++) {
        int peer = tw_circle_peer(&circle, -(int)(peers.at + i));
        tw_range_t block = tw_block(call, call->output_offsets, peer);

        tw_plan_receive(&plan, peer, tw_place_output(&plan, block.at), block.length);
    }
    for (size_t i = 1; i <= peers.length; i++) {
        int peer = tw_circle_peer(&circle, (int)(peers.at + i));
        tw_range_t block = tw_block(call, call->input_offsets, peer);

        tw_plan_send(&plan, peer, tw_place_input(&plan, block.at), block.length);
    }
    if (piece == 0) {
        tw_range_t to = tw_block(call, call->output_offsets, rank);
        tw_range_t from = tw_block(call, call->input_offsets, rank);

        tw_plan_copy(&plan, tw_place_output(&plan, to.at), tw_place_input(&plan, from.at),
                     tw_least(to.length, from.length));
    }
}

const tw_algorithm_t tw_pairwise = {"pairwise", cost, write_piece};
