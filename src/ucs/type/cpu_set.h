/* A set of CPUs, laid out like cpu_set_t but available without _GNU_SOURCE. */
#ifndef UCS_TYPE_CPU_SET_H
#define UCS_TYPE_CPU_SET_H

#include <string.h>

#define UCS_CPU_SETSIZE 1024

typedef unsigned long ucs_cpu_mask_t;

#define UCS_NCPUBITS (8 * sizeof(ucs_cpu_mask_t))

typedef struct {
    ucs_cpu_mask_t ucs_bits[UCS_CPU_SETSIZE / UCS_NCPUBITS];
} ucs_cpu_set_t;

static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *set)
{
    unsigned index = (unsigned)cpu;

    return index < UCS_CPU_SETSIZE &&
           ((set->ucs_bits[index / UCS_NCPUBITS] >> (index % UCS_NCPUBITS)) & 1UL) != 0;
}

static inline void ucs_cpu_set_assign(int cpu, ucs_cpu_set_t *set, int member)
{
    unsigned index = (unsigned)cpu;

    if (index < UCS_CPU_SETSIZE && ucs_cpu_is_set(cpu, set) != member) {
        set->ucs_bits[index / UCS_NCPUBITS] ^= 1UL << (index % UCS_NCPUBITS);
    }
}

#define UCS_CPU_ZERO(set) ((void)memset((set), 0, sizeof(ucs_cpu_set_t)))
#define UCS_CPU_SET(cpu, set) ucs_cpu_set_assign((cpu), (set), 1)
#define UCS_CPU_CLR(cpu, set) ucs_cpu_set_assign((cpu), (set), 0)

#endif
