/* Readies the executor for a piece of a collective: its algorithm, schedule and memory. */
#ifndef GROUP_ENGINE_PLANNER_H
#define GROUP_ENGINE_PLANNER_H

#include <group/core/group.h>

/* Chooses the algorithm, and plans the first piece. False if that has broken the group. */
bool tw_run_plan_call(tw_request_t *request);

/* Plans the piece that the run has got to. */
bool tw_run_plan_piece(tw_request_t *request);

/*
 * A survey is a meeting in which the ranks say where in their windows their buffers are. Whether
 * one is held depends only on what they all know.
 */
bool tw_survey_is_due(const tw_request_t *request);
void tw_survey_answer(const tw_request_t *request);
/* After the meeting: whether every buffer is in a window. It then fills in the run's bases. */
bool tw_survey_read(const tw_request_t *request);

#endif
