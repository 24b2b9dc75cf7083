/* Rounds of messages at distances of 2^k, among members that stand in a circle. */
#ifndef GROUP_ALGORITHMS_CIRCLE_H
#define GROUP_ALGORITHMS_CIRCLE_H

#include <group/algorithms/plan.h>

typedef struct {
    const tw_plan_t *plan;
    int count;
    int self;
    bool is_of_leaders; /* so its members are numbered as hosts are */
} tw_circle_t;

static inline tw_circle_t tw_circle_of_ranks(const tw_plan_t *plan)
{
    return (tw_circle_t){plan, plan->layout->size, plan->rank, false};
}

static inline tw_circle_t tw_circle_of_leaders(const tw_plan_t *plan)
{
    return (tw_circle_t){plan, plan->layout->host_count, plan->host, true};
}

/* How far this member is after another. */
static inline int tw_circle_distance(const tw_circle_t *circle, int member)
{
    return (circle->self - member + circle->count) % circle->count;
}

/* The rank at a distance, which is negative for one before this member. */
int tw_circle_peer(const tw_circle_t *circle, int distance);

/* Sends to the member at a distance, receives from the opposite one, and waits. */
void tw_circle_shift(const tw_circle_t *circle, int distance, tw_place_t from, size_t send_bytes,
                     tw_place_t to, size_t receive_bytes);

/* A dissemination barrier, whose messages also spread `bytes` of data from the member `root`. */
void tw_circle_spread(const tw_circle_t *circle, int root, tw_place_t data, size_t bytes);
void tw_circle_barrier(const tw_circle_t *circle);

/* Blocks that lie end to end, one for each member. */
typedef struct {
    tw_place_t base;
    tw_range_t piece;
    /* Where a member's block starts, or with the circle's count, where the last ends. */
    size_t (*start)(const tw_plan_t *plan, tw_range_t piece, int member);
} tw_blocks_t;

/* Bruck's all-gather. This member's own block is at `own`, which may be its place in `blocks`. */
void tw_circle_all_gather(const tw_circle_t *circle, const tw_blocks_t *blocks, tw_place_t own);

#endif
