/* Places what the calling thread allocates, for a while, on a device's NUMA node. */
#ifndef UCS_SYS_NUMA_H
#define UCS_SYS_NUMA_H

#include <ucs/sys/topology.h>

/*
 * Pages that this thread touches or pins from now on come from `node`, while it has room. Gives
 * false, and changes nothing, if the program has a policy of its own or libnuma is missing.
 */
bool ucs_numa_prefer(int node);

/* Takes what ucs_numa_prefer gave. */
void ucs_numa_restore(bool was_changed);

#endif
