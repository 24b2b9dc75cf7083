/* Shows a world's groups to its worker's dumps, metrics and watchdog. */
#ifndef GROUP_DIAG_DIAG_H
#define GROUP_DIAG_DIAG_H

#include <group/core/group.h>

/* owner.c */
/* From now on the monitor thread may take the world's lock, and read what that guards. */
void tw_diag_attach(tw_world_t *world);

/* waits.c */
/* Whether the request is at work, and not a collective behind another in the queue. */
bool tw_request_has_begun(const tw_request_t *request);
/* Lists up to `room` of the ranks that the request waits for, in order, and returns how many. */
int tw_request_awaited(const tw_request_t *request, int *ranks, int room);

/* dump.c */
/* Prints an object for each group, with commas between. `world` is a tw_world_t. */
void tw_dump_groups(void *world, FILE *stream);

#endif
