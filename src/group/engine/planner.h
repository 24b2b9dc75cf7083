/* Readies the executor for a piece of a collective: its algorithm, schedule and memory. */
#ifndef GROUP_ENGINE_PLANNER_H
#define GROUP_ENGINE_PLANNER_H

#include <group/core/group.h>

/* Chooses the algorithm, and plans the first piece. False if that has broken the group. */
bool tw_run_plan_call(tw_request_t *request);

/* Plans the piece that the run has got to. */
bool tw_run_plan_piece(tw_request_t *request);

#endif
