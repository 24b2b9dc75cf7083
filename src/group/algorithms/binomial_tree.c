/*
 * Cost: log p rounds, with (p - 1) n bytes in all, + copy(p n).
 *
 * A gather or scatter of short blocks. The tree's edges are among the messages of a dissemination
 * barrier, whose other messages are empty. A rank keeps its subtree's blocks in scratch.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>

static size_t piece_bytes(const tw_layout_t *layout)
{
    return 2 * TW_NETWORK_PIECE / layout->size;
}

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (call->kind != TW_CALL_GATHER && call->kind != TW_CALL_SCATTER) {
        return INFINITY;
    }
    size_t bytes = tw_call_bytes(call);
    size_t rounds = tw_round_count(layout->size) * tw_piece_count(bytes, piece_bytes(layout));

    return tw_cost_rounds(tw_slowest_link(layout), rounds, rounds, (layout->size - 1) * bytes) +
           tw_cost_copy(2, layout->size * bytes);
}

/* The ranks under a node, itself included. Nodes are numbered from the root. */
static int subtree_size(int node, int size)
{
    return node == 0 ? size : (int)tw_least(node & -node, size - node);
}

/* The blocks that pass between a node and the one at a distance before it. */
static size_t edge_blocks(int node, int distance, int size)
{
    return node < size && (node & -node) == distance ? subtree_size(node, size) : 0;
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_ranks(&plan);
    tw_range_t range = tw_plan_piece(&plan, tw_call_bytes(call), piece_bytes(layout), piece);
    int size = layout->size;
    int node = tw_circle_distance(&circle, call->root);
    int rounds = tw_round_count(size);
    bool gathers = call->kind == TW_CALL_GATHER;
    tw_place_t kept = tw_plan_scratch(&plan, subtree_size(node, size) * range.length);

    for (int i = 0; tw_call_has_input(call, rank) && i < (gathers ? 1 : size); i++) {
        tw_plan_copy(&plan, tw_place_after(kept, i * range.length),
                     tw_place_for(&plan, tw_circle_peer(&circle, i), range.at), range.length);
    }
    for (int round = 0; round < rounds; round++) {
        int distance = 1 << (gathers ? round : rounds - 1 - round);
        size_t above = edge_blocks(node, distance, size) * range.length;
        size_t below = edge_blocks(node + distance, distance, size) * range.length;
        tw_place_t child = tw_place_after(kept, below ? distance * range.length : 0);

        if (gathers) {
            tw_circle_shift(&circle, -distance, kept, above, child, below);
        } else {
            tw_circle_shift(&circle, distance, child, below, kept, above);
        }
    }
    for (int i = 0; tw_call_has_output(call, rank) && i < (gathers ? size : 1); i++) {
        tw_plan_copy(&plan, tw_place_from(&plan, tw_circle_peer(&circle, i), range.at),
                     tw_place_after(kept, i * range.length), range.length);
    }
}

const tw_algorithm_t tw_binomial_tree = {"binomial_tree", cost, write_piece};
