/* What each instruction set provides, and what its sums share with the others. */
#ifndef GROUP_SUM_ISA_H
#define GROUP_SUM_ISA_H

#include <group/sum/sum.h>

enum { TW_FORMS = (TW_WIDE_INPUTS | TW_WIDE_OUTPUTS) + 1 };

typedef struct {
    const char *name;
    tw_sum_t sums[TW_TYPES][TW_OPS][TW_FORMS];
    size_t (*find_nan)(const void *elements, size_t count, tw_type_t type); /* for floats only */
} tw_isa_t;

extern const tw_isa_t tw_isa_baseline, tw_isa_avx2, tw_isa_avx512;

/* The instruction sets that this CPU has, from the baseline at 0 to the fastest; then NULL. */
const tw_isa_t *tw_isa(unsigned index);

#endif
