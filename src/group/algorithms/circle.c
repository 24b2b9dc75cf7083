#include <group/algorithms/circle.h>

int tw_circle_peer(const tw_circle_t *circle, int distance)
{
    int member = (circle->self + distance + circle->count) % circle->count;

    return circle->is_of_leaders ? tw_host_leader(circle->plan->layout, member) : member;
}

void tw_circle_shift(const tw_circle_t *circle, int distance, tw_place_t from, size_t send_bytes,
                     tw_place_t to, size_t receive_bytes)
{
    tw_plan_receive(circle->plan, tw_circle_peer(circle, -distance), to, receive_bytes);
    tw_plan_send(circle->plan, tw_circle_peer(circle, distance), from, send_bytes);
    tw_plan_step(circle->plan, TW_DO_WAIT);
}

void tw_circle_spread(const tw_circle_t *circle, int root, tw_place_t data, size_t bytes)
{
    int self = tw_circle_distance(circle, root);

    for (int distance = 1; distance < circle->count; distance *= 2) {
        bool gives = self < distance && self + distance < circle->count;
        bool takes = self >= distance && self < 2 * distance;
        tw_place_t nowhere = tw_place_output(circle->plan, 0);

        tw_circle_shift(circle, distance, data, gives ? bytes : 0, takes ? data : nowhere,
                        takes ? bytes : 0);
    }
}

void tw_circle_barrier(const tw_circle_t *circle)
{
    tw_circle_spread(circle, 0, tw_place_output(circle->plan, 0), 0);
}

static tw_range_t span(const tw_circle_t *circle, const tw_blocks_t *blocks, int first, int end)
{
    size_t at = blocks->start(circle->plan, blocks->piece, first);

    return (tw_range_t){at, blocks->start(circle->plan, blocks->piece, end) - at};
}

/* Blocks that wrap round the end take a second message, which saves rotating them all. */
static void move_blocks(const tw_circle_t *circle, const tw_blocks_t *blocks,
                        void (*move)(const tw_plan_t *, int, tw_place_t, size_t), int peer,
                        int first, int count)
{
    int end = (int)tw_least(first + count, circle->count);
    tw_range_t range = span(circle, blocks, first, end);

    move(circle->plan, peer, tw_place_after(blocks->base, range.at), range.length);
    if (first + count > end) {
        move(circle->plan, peer, blocks->base, span(circle, blocks, 0, first + count - end).length);
    }
}

void tw_circle_all_gather(const tw_circle_t *circle, const tw_blocks_t *blocks, tw_place_t own)
{
    const tw_plan_t *plan = circle->plan;
    tw_range_t range = span(circle, blocks, circle->self, circle->self + 1);

    /* The first round sends the original, so that the copy can go on meanwhile. */
    if (circle->count > 1) {
        move_blocks(circle, blocks, tw_plan_receive, tw_circle_peer(circle, 1),
                    (circle->self + 1) % circle->count, 1);
        tw_plan_send(plan, tw_circle_peer(circle, -1), own, range.length);
    }
    tw_plan_copy(plan, tw_place_after(blocks->base, range.at), own, range.length);
    for (int distance = 2; distance < circle->count; distance *= 2) {
        int count = (int)tw_least(distance, circle->count - distance);

        tw_plan_step(plan, TW_DO_WAIT);
        move_blocks(circle, blocks, tw_plan_receive, tw_circle_peer(circle, distance),
                    (circle->self + distance) % circle->count, count);
        move_blocks(circle, blocks, tw_plan_send, tw_circle_peer(circle, -distance), circle->self,
                    count);
    }
    tw_plan_step(plan, TW_DO_WAIT);
}
