/* The executor runs a group's collectives, one after the other. */
#ifndef GROUP_ENGINE_EXECUTOR_H
#define GROUP_ENGINE_EXECUTOR_H

#include <group/core/group.h>

/*
 * Goes as far as it can, or for a few pieces. False if it found nothing to do. It may spin for
 * some microseconds in each meeting, and otherwise never waits.
 */
bool tw_executor_run(tw_group_t *group, bool may_spin);

#endif
