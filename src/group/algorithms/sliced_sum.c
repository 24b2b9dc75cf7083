/*
 * Cost: 2 copy(n (p - 1) / p) + 2 meet + sum(n).
 *
 * A long all-reduce or reduce on one host. Each rank sums one slice. It leaves the sum in a slot
 * that it has just read, since those cache lines are in its core already.
 */
#include <group/algorithms/cost.h>
#include <group/algorithms/plan.h>

static size_t piece_bytes(const tw_layout_t *layout)
{
    return tw_least((size_t)layout->size * layout->local_piece, layout->slot_limit);
}

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    if (layout->host_count > 1 || layout->size == 1 ||
        (call->kind != TW_CALL_ALL_REDUCE && call->kind != TW_CALL_REDUCE)) {
        return INFINITY;
    }
    size_t size = layout->size;
    size_t bytes = tw_call_bytes(call);
    size_t pieces = tw_piece_count(bytes, piece_bytes(layout));

    return tw_cost_copy(pieces * (size + 1), 2 * (bytes - bytes / size)) +
           tw_cost_meetings(layout->size, 2 * pieces) + tw_cost_sum(pieces * size, bytes);
}

/* No two slices of a slot share a cache line, as they have different writers. */
static tw_range_t slice_of(const tw_plan_t *plan, size_t bytes, int rank)
{
    tw_range_t lines = tw_slice((bytes + UCS_CACHE_LINE - 1) / UCS_CACHE_LINE, plan->local, rank);
    size_t at = tw_least(lines.at * UCS_CACHE_LINE, bytes);

    return (tw_range_t){at, tw_least(lines.length * UCS_CACHE_LINE, bytes - at)};
}

/* The rank in whose slot `rank` leaves its sum. */
static int keeper(const tw_plan_t *plan, int rank)
{
    return plan->call->kind == TW_CALL_REDUCE ? plan->call->root : (rank + 1) % plan->local;
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    tw_range_t range = tw_plan_piece(&plan, tw_call_bytes(call), piece_bytes(layout), piece);
    tw_range_t own = slice_of(&plan, range.length, rank);
    tw_place_t input = tw_place_input(&plan, range.at);
    tw_place_t output = tw_place_output(&plan, range.at);
    bool takes = tw_call_has_output(call, rank);
    bool shares = keeper(&plan, rank) != rank;

    schedule->slot_bytes = range.length;
    tw_plan_copy_around(&plan, tw_place_slot(rank, 0), input, range.length, own);
    tw_plan_meet(&plan);
    if (takes) {
        tw_plan_place(&plan, tw_place_after(output, own.at));
    }
    if (shares) {
        tw_plan_place(&plan, tw_place_slot(keeper(&plan, rank), own.at));
    }
    for (int giver = 0; giver < layout->size; giver++) {
        tw_plan_place(&plan,
                      tw_place_after(giver == rank ? input : tw_place_slot(giver, 0), own.at));
    }
    tw_plan_sum(&plan, takes + shares, own.length / tw_call_element(call), 0, true);
    tw_plan_meet(&plan);
    for (int giver = 0; takes && giver < layout->size; giver++) {
        tw_range_t slice = slice_of(&plan, range.length, giver);

        if (giver != rank) {
            tw_plan_copy(&plan, tw_place_after(output, slice.at),
                         tw_place_slot(keeper(&plan, giver), slice.at), slice.length);
        }
    }
}

const tw_algorithm_t tw_sliced_sum = {"sliced_sum", cost, write_piece};
