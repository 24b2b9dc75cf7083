/*
 * Requests that make no headway. Ranks whose calls differ never take each other's messages, so they
 * stall; a rank that stalls inquires of those it waits for, and that finds the mismatch at no cost
 * to calls that go well. At the time-out, a roll call finds who has not arrived.
 */
#ifndef GROUP_ENGINE_STALL_H
#define GROUP_ENGINE_STALL_H

#include <group/core/notice.h>

/* Starts the request's clock if need be. True when it is time to inquire again. */
bool tw_inquiry_is_due(tw_request_t *request, double now);

/* For a request that is at work, and not for a shrink. */
void tw_stall_check(tw_request_t *request, double now);

void tw_on_inquiry(tw_group_t *group, const tw_notice_t *notice);
void tw_on_roll_call(tw_group_t *group, const tw_notice_t *notice);
void tw_on_answer(tw_group_t *group, const tw_notice_t *notice);

#endif
