/*
 * Cost: 2 round(H - 1, n (H - 1) / H) + sum(2 n (H - 1) / H), and the hosts' own sums. A
 * reduce-scatter, for which n is the whole input, has only one round. In a reduce, a leader
 * sends only one message in the second.
 *
 * A long reduction across a few hosts. Each leader gets one slice of every host's sum, goes up the
 * whole tree for that slice, and sends the result to the hosts that want it. In a reduce-scatter, a
 * host's slice is a part of each of its ranks' blocks.
 */
#include <group/algorithms/cost.h>
#include <group/algorithms/sum_tree.h>

typedef struct {
    const tw_plan_t *plan;
    tw_reduction_t reduction;
    size_t stride;       /* between the ranks' parts of a reduce-scatter's partial sum */
    tw_range_t own;      /* this host's slice */
    tw_place_t arriving; /* that slice of each host's sum, with room for the wide form */
} exchange_t;

/* The elements that a piece of a reduce-scatter takes from each block. */
static size_t part_limit(const tw_layout_t *layout, const tw_call_t *call)
{
    return tw_host_sum_limit(layout, call) / ((size_t)layout->host_count * layout->most_local);
}

static double cost(const tw_layout_t *layout, const tw_call_t *call)
{
    bool splits = tw_call_splits(call);

    if (layout->host_count == 1 || layout->host_count > TW_EXCHANGE_MOST_HOSTS ||
        !tw_call_sums(call) || (splits && part_limit(layout, call) == 0)) {
        return INFINITY;
    }
    size_t peers = layout->host_count - 1;
    size_t pieces = splits ? tw_piece_count(call->count, part_limit(layout, call))
                           : tw_reduction_pieces(layout, call);
    size_t rounds = splits ? pieces : 2 * pieces;
    size_t messages = tw_call_is_to_root(call) ? pieces * (peers + 1) : rounds * peers;
    size_t moved = peers * (splits ? call->count * layout->most_local : call->count / (peers + 1));
    size_t up = moved * tw_form_size(call, tw_host_sum_is_wide(call, layout->most_local));
    size_t down = splits ? 0 : moved * tw_call_element(call);

    return tw_cost_rounds(layout->network, rounds, messages, up + down) +
           tw_cost_sum(2 * pieces * peers, up + moved * tw_form_size(call, true)) +
           tw_reduction_host_cost(layout, call, pieces);
}

static tw_range_t slice_of(const exchange_t *exchange, int host)
{
    const tw_layout_t *layout = exchange->plan->layout;
    size_t count = exchange->reduction.range.length;

    if (!tw_call_splits(exchange->plan->call)) {
        return tw_slice(count, layout->host_count, host);
    }
    return (tw_range_t){layout->host_start[host] * exchange->stride,
                        tw_host_size(layout, host) * count};
}

static tw_operand_t operand_of(const exchange_t *exchange, int host)
{
    const tw_plan_t *plan = exchange->plan;
    size_t room = exchange->own.length * tw_form_size(plan->call, true);

    if (host == plan->host) {
        return tw_operand_after(plan->call, exchange->reduction.partial, exchange->own.at);
    }
    return (tw_operand_t){tw_place_after(exchange->arriving, host * room),
                          tw_host_sum_is_wide(plan->call, tw_host_size(plan->layout, host))};
}

/* Sums `width` nodes from `node` on. Only the final sum has a `result`. */
static tw_operand_t sum_nodes(const exchange_t *exchange, int node, int width,
                              const tw_place_t *result)
{
    const tw_plan_t *plan = exchange->plan;
    int host = tw_tree_host(plan->layout, node);
    size_t count = exchange->own.length;
    tw_operand_t left;
    tw_operand_t right;

    if (width > 1) {
        left = sum_nodes(exchange, node, width / 2, NULL);
        right = sum_nodes(exchange, node + width / 2, width / 2, NULL);
    } else if (node < tw_tree_pairs(plan->layout)) {
        left = operand_of(exchange, host);
        right = operand_of(exchange, host + 1);
    } else {
        return operand_of(exchange, host);
    }
    if (result) {
        return tw_tree_combine(plan, *result, left, right, count, true);
    }
    /* Overwriting an operand saves cache, if it is in scratch and has the sum's form. */
    bool can_reuse = left.place.space == TW_SCRATCH && left.is_wide == tw_call_widens(plan->call);
    tw_place_t to =
        can_reuse ? left.place : tw_plan_scratch(plan, count * tw_form_size(plan->call, true));

    return tw_tree_combine(plan, to, left, right, count, false);
}

static void sum_own_slice(exchange_t *exchange, tw_place_t result)
{
    const tw_plan_t *plan = exchange->plan;
    const tw_call_t *call = plan->call;
    const tw_layout_t *layout = plan->layout;
    int hosts = layout->host_count;
    tw_operand_t partial = exchange->reduction.partial;

    exchange->arriving =
        tw_plan_scratch(plan, hosts * exchange->own.length * tw_form_size(call, true));
    for (int i = 1; i < hosts; i++) {
        int host = (plan->host + hosts - i) % hosts;
        tw_operand_t theirs = operand_of(exchange, host);

        tw_plan_receive(plan, tw_host_leader(layout, host), theirs.place,
                        exchange->own.length * tw_form_size(call, theirs.is_wide));
    }
    for (int i = 1; i < hosts; i++) {
        int host = (plan->host + i) % hosts;
        tw_range_t slice = slice_of(exchange, host);

        tw_plan_send(plan, tw_host_leader(layout, host),
                     tw_operand_after(call, partial, slice.at).place,
                     slice.length * tw_form_size(call, partial.is_wide));
    }
    tw_plan_step(plan, TW_DO_WAIT);
    sum_nodes(exchange, 0, 1 << tw_tree_depth(layout), &result);
}

static bool wants_result(const tw_plan_t *plan, int host)
{
    return !tw_call_is_to_root(plan->call) || host == plan->layout->host_of[plan->call->root];
}

static void share_slices(const exchange_t *exchange)
{
    const tw_plan_t *plan = exchange->plan;
    int hosts = plan->layout->host_count;
    size_t element = tw_call_element(plan->call);
    tw_place_t result = exchange->reduction.result;

    for (int i = 1; wants_result(plan, plan->host) && i < hosts; i++) {
        int host = (plan->host + hosts - i) % hosts;
        tw_range_t slice = slice_of(exchange, host);

        tw_plan_receive(plan, tw_host_leader(plan->layout, host),
                        tw_place_after(result, slice.at * element), slice.length * element);
    }
    for (int i = 1; i < hosts; i++) {
        int host = (plan->host + i) % hosts;

        if (wants_result(plan, host)) {
            tw_plan_send(plan, tw_host_leader(plan->layout, host),
                         tw_place_after(result, exchange->own.at * element),
                         exchange->own.length * element);
        }
    }
    tw_plan_step(plan, TW_DO_WAIT);
}

static void reduce_scatter(const tw_plan_t *plan, size_t piece)
{
    const tw_layout_t *layout = plan->layout;
    const tw_call_t *call = plan->call;
    tw_range_t range = tw_plan_piece(plan, call->count, part_limit(layout, call), piece);
    size_t at = range.at * tw_call_element(call);
    size_t bytes = range.length * tw_call_element(call);
    tw_place_t parts = tw_place_input(plan, at);
    exchange_t exchange = {.plan = plan, .reduction.range = range, .stride = call->count};

    /* A host's slice is to be one message, so its ranks' parts must lie together. */
    if (layout->most_local > 1) {
        parts = plan->local > 1 ? tw_place_slot(plan->index, 0)
                                : tw_plan_scratch(plan, layout->size * bytes);
        exchange.stride = range.length;
        for (int i = 0; i < layout->size; i++) {
            tw_plan_copy(plan, tw_place_after(parts, i * bytes),
                         tw_place_for(plan, layout->by_host[i], at), bytes);
        }
    }
    exchange.reduction.partial = tw_host_sum(plan, parts, layout->size * range.length);
    exchange.own = slice_of(&exchange, plan->host);
    if (plan->local == 1) {
        sum_own_slice(&exchange, tw_place_output(plan, at));
        return;
    }
    tw_place_t result = tw_place_slot(0, layout->host_start[plan->host] * bytes);

    if (plan->index == 0) {
        sum_own_slice(&exchange, result);
    }
    tw_plan_meet(plan);
    tw_plan_copy(plan, tw_place_output(plan, at), tw_place_after(result, plan->index * bytes),
                 bytes);
}

static void write_piece(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                        const tw_call_t *call, size_t piece)
{
    tw_plan_t plan = tw_plan_begin(schedule, layout, rank, call);

    if (tw_call_splits(call)) {
        reduce_scatter(&plan, piece);
        return;
    }
    exchange_t exchange = {.plan = &plan, .reduction = tw_reduction_begin(&plan, piece)};

    if (plan.index == 0) {
        exchange.own = slice_of(&exchange, plan.host);
        sum_own_slice(&exchange, tw_place_after(exchange.reduction.result,
                                                exchange.own.at * tw_call_element(call)));
        share_slices(&exchange);
    }
    tw_reduction_end(&plan, &exchange.reduction);
}

const tw_algorithm_t tw_slice_exchange = {"slice_exchange", cost, write_piece};
