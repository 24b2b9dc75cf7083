/* Placing memory on a NUMA node, with libnuma if it is there. */
#include <ucs/sys/topology.h>

#ifdef HAVE_NUMAIF_H

#include <limits.h>
#include <numaif.h>
#include <ucs/sys/library.h>

enum { MAX_NODES = 1024, WORD_BITS = CHAR_BIT * sizeof(long) };

static struct {
    UCS_LIBRARY_MEMBER(get_mempolicy)
    UCS_LIBRARY_MEMBER(set_mempolicy)
} numa;

static ucs_library_t library = {
    .file = "libnuma.so.1",
    .symbols = (const ucs_symbol_t[]){UCS_LIBRARY_SYMBOL(numa, get_mempolicy)
                                          UCS_LIBRARY_SYMBOL(numa, set_mempolicy){0}}};

bool ucs_numa_prefer(int node)
{
    unsigned long mask[MAX_NODES / WORD_BITS] = {0};
    ucs_reason_t reason;
    int policy;

    if (node < 0 || node >= MAX_NODES || ucs_library_load(&library, &reason) != UCS_OK ||
        numa.get_mempolicy(&policy, NULL, 0, NULL, 0) != 0 || policy != MPOL_DEFAULT) {
        return false;
    }
    mask[node / WORD_BITS] = 1UL << (node % WORD_BITS);
    return numa.set_mempolicy(MPOL_PREFERRED, mask, MAX_NODES) == 0;
}

void ucs_numa_restore(bool was_changed)
{
    if (was_changed) {
        numa.set_mempolicy(MPOL_DEFAULT, NULL, 0);
    }
}

#else

bool ucs_numa_prefer(int node)
{
    (void)node;
    return false;
}

void ucs_numa_restore(bool was_changed)
{
    (void)was_changed;
}

#endif
