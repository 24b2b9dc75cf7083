/* The executor runs a group's collectives, one after the other. It never waits. */
#ifndef GROUP_ENGINE_EXECUTOR_H
#define GROUP_ENGINE_EXECUTOR_H

#include <group/core/group.h>

/* Goes as far as it can, or for a few pieces. False if it found nothing to do. */
bool tw_executor_run(tw_group_t *group);

#endif
