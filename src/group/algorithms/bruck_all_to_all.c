/*
 * Cost: log p (round(1, n p / 2) + copy(n p)).
 *
 * An all-to-all of short blocks. A block that has i ranks to go makes one hop for each bit of i.
 * Between hops it rests in the output, i blocks before the rank's own, which is where it belongs
 * after the last. So nothing is rotated, and each round can be a piece.
 */
#include <group/algorithms/circle.h>
#include <group/algorithms/cost.h>

static size_t part_bytes(const tw_layout_t *layout)
{
    return 2 * TW_NETWORK_PIECE / layout->size;
}

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (call->kind != TW_CALL_ALL_TO_ALL || layout->size < 4) {
        return INFINITY;
    }
    size_t bytes = tw_call_bytes(call);
    size_t hops = (size_t)tw_round_count(layout->size) * (layout->size / 2);
    size_t rounds = tw_round_count(layout->size) * tw_piece_count(bytes, part_bytes(layout));

    return tw_cost_rounds(tw_shared_link(layout), rounds, rounds, hops * bytes) +
           tw_cost_copy(rounds * (layout->size / 2), 2 * hops * bytes);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_circle_t circle = tw_circle_of_ranks(&plan);
    size_t rounds = tw_most(tw_round_count(layout->size), 1);
    int hop = 1 << piece % rounds;
    tw_range_t part = tw_plan_piece(&plan, tw_call_bytes(call), part_bytes(layout), piece / rounds);
    tw_place_t leaving = tw_plan_scratch(&plan, layout->size / 2 * part.length);
    tw_place_t arriving = tw_plan_scratch(&plan, layout->size / 2 * part.length);
    size_t bytes = 0;

    schedule->is_last &= 2 * hop >= layout->size;
    if (hop == 1) {
        tw_plan_copy(&plan, tw_place_from(&plan, rank, part.at), tw_place_for(&plan, rank, part.at),
                     part.length);
    }
    for (int i = layout->size - 1; i > 0; i--) {
        if (i & hop) {
            tw_place_t from = i & (hop - 1)
                                  ? tw_place_from(&plan, tw_circle_peer(&circle, -i), part.at)
                                  : tw_place_for(&plan, tw_circle_peer(&circle, i), part.at);

            tw_plan_copy(&plan, tw_place_after(leaving, bytes), from, part.length);
            bytes += part.length;
        }
    }
    tw_circle_shift(&circle, hop, leaving, bytes, arriving, bytes);
    for (int i = layout->size - 1; i > 0; i--) {
        if (i & hop) {
            tw_plan_copy(&plan, tw_place_from(&plan, tw_circle_peer(&circle, -i), part.at),
                         arriving, part.length);
            arriving.offset += part.length;
        }
    }
}

const tw_algorithm_t tw_bruck_all_to_all = {"bruck_all_to_all", cost, write_piece};
