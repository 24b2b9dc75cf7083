/*
 * Cost: round(H - 1, L (p - L) n) + 2 meet + 2 copy(p n).
 *
 * A short all-to-all across hosts, with one message for each pair of hosts. The leader's slot has
 * an outbox, which its host's ranks fill, and an inbox from which they pick. Both are ordered by
 * the other host, then by the giver, and then by the taker.
 */
#include <group/algorithms/cost.h>
#include <group/algorithms/plan.h>

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    size_t size = layout->size;
    size_t local = layout->most_local;
    size_t bytes = tw_call_bytes(call);

    if (call->kind != TW_CALL_ALL_TO_ALL || layout->host_count == 1 || local == 1 ||
        layout->host_count > TW_EXCHANGE_MOST_HOSTS ||
        bytes > layout->slot_limit / (2 * local * size)) {
        return INFINITY;
    }
    return tw_cost_rounds(layout->network, 1, layout->host_count - 1,
                          local * (size - local) * bytes) +
           tw_cost_meetings(layout->most_local, 2) + tw_cost_copy(2 * size, 2 * size * bytes);
}

/* The host's own blocks stay in the outbox. */
static tw_place_t box(const tw_plan_t *plan, bool is_inbox, int host, size_t block)
{
    size_t before = (is_inbox && host != plan->host ? plan->layout->size : 0) +
                    (size_t)plan->layout->host_start[host];

    return tw_place_slot(0, (before * plan->local + block) * tw_call_bytes(plan->call));
}

static size_t message_bytes(const tw_plan_t *plan, int host)
{
    return (size_t)plan->local * tw_host_size(plan->layout, host) * tw_call_bytes(plan->call);
}

static void exchange(const tw_plan_t *plan)
{
    int hosts = plan->layout->host_count;

    for (int i = 1; i < hosts; i++) {
        int from = (plan->host + hosts - i) % hosts;

        tw_plan_receive(plan, tw_host_leader(plan->layout, from), box(plan, true, from, 0),
                        message_bytes(plan, from));
    }
    for (int i = 1; i < hosts; i++) {
        int to = (plan->host + i) % hosts;

        tw_plan_send(plan, tw_host_leader(plan->layout, to), box(plan, false, to, 0),
                     message_bytes(plan, to));
    }
    tw_plan_step(plan, TW_DO_WAIT);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);
    size_t bytes = tw_call_bytes(call);

    (void)piece;
    schedule->slot_bytes = 2 * (size_t)plan.local * layout->size * bytes;
    for (int taker = 0; taker < layout->size; taker++) {
        int host = layout->host_of[taker];
        size_t block = (size_t)plan.index * tw_host_size(layout, host) + layout->index_of[taker];

        tw_plan_copy(&plan, box(&plan, false, host, block), tw_place_for(&plan, taker, 0), bytes);
    }
    tw_plan_meet(&plan);
    if (plan.index == 0) {
        exchange(&plan);
    }
    tw_plan_meet(&plan);
    for (int giver = 0; giver < layout->size; giver++) {
        size_t block = (size_t)layout->index_of[giver] * plan.local + plan.index;

        tw_plan_copy(&plan, tw_place_from(&plan, giver, 0),
                     box(&plan, true, layout->host_of[giver], block), bytes);
    }
}

const tw_algorithm_t tw_leader_all_to_all = {"leader_all_to_all", cost, write_piece};
