/* Where devices are, as a sysfs tree says, and which of them a CPU should use first. */
#ifndef UCS_SYS_TOPOLOGY_H
#define UCS_SYS_TOPOLOGY_H

#include <stdio.h>
#include <ucs/sys/compiler.h>

#define UCS_SYSFS "/sys"

enum { UCS_NO_NODE = -1 };

typedef struct {
    int node;           /* the NUMA node, or UCS_NO_NODE */
    unsigned closeness; /* to the GPU in use, if any */
    double bandwidth;   /* in bytes a second */
} ucs_place_t;

/* `path` is below the tree's root, as in "class/infiniband/mlx5_0". */
int ucs_topology_device_node(const char *sysfs, const char *path);

/* How many PCI bridges, from the root on, a device shares with the one at this PCI address. */
unsigned ucs_topology_closeness(const char *sysfs, const char *path, const char *bus_id);

/* The node of the CPU that runs the calling thread. */
int ucs_topology_current_node(void);

/* A device that is far slower than the others would hold up a transfer that they share. */
static inline bool ucs_place_keeps_up(const ucs_place_t *place, double bandwidth)
{
    return 2 * place->bandwidth >= bandwidth;
}

/*
 * Writes the indices of `places`, best first for a CPU on `node`: those that keep up with the
 * fastest, then the closer to the GPU, then the nearer, then the faster, then the earlier.
 */
void ucs_topology_rank(const char *sysfs, int node, const ucs_place_t *places, unsigned count,
                       unsigned *order);

/* The nodes, with their CPUs and distances, and each network device's node and PCI address. */
void ucs_topology_print(const char *sysfs, FILE *stream);

/*
 * numa.c: from now on, pages that this thread touches or pins come from `node` while it has room.
 * Returns false, and changes nothing, if the program has a policy of its own or libnuma is missing.
 */
bool ucs_numa_prefer(int node);
/* Ends that. `was_changed` is what ucs_numa_prefer returned. */
void ucs_numa_restore(bool was_changed);

#endif
