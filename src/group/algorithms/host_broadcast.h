/* What each host does before and after its leader's part in a broadcast across hosts. */
#ifndef GROUP_ALGORITHMS_HOST_BROADCAST_H
#define GROUP_ALGORITHMS_HOST_BROADCAST_H

#include <group/algorithms/plan.h>

typedef struct {
    tw_range_t range;
    tw_place_t data; /* where the leader has the piece, or is to put it */
} tw_broadcast_t;

size_t tw_broadcast_pieces(const tw_layout_t *layout, const tw_call_t *call);
double tw_broadcast_host_cost(const tw_layout_t *layout, const tw_call_t *call);

tw_broadcast_t tw_broadcast_begin(const tw_plan_t *plan, size_t piece);

/* The leader must have waited for what it receives. */
void tw_broadcast_end(const tw_plan_t *plan, const tw_broadcast_t *broadcast);

#endif
