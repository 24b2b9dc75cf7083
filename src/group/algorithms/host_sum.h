/* What each host does before and after its leader's part in a reduction across hosts. */
#ifndef GROUP_ALGORITHMS_HOST_SUM_H
#define GROUP_ALGORITHMS_HOST_SUM_H

#include <group/algorithms/plan.h>

typedef struct {
    tw_place_t place;
    bool is_wide; /* never if the wide form is the type itself */
} tw_operand_t;

static inline bool tw_call_widens(const tw_call_t *call)
{
    return tw_wide_size(call->type, call->op) != tw_call_element(call);
}

static inline size_t tw_form_size(const tw_call_t *call, bool is_wide)
{
    return is_wide ? tw_wide_size(call->type, call->op) : tw_call_element(call);
}

static inline tw_operand_t tw_operand_after(const tw_call_t *call, tw_operand_t operand,
                                            size_t count)
{
    operand.place.offset += count * tw_form_size(call, operand.is_wide);
    return operand;
}

/* A host's sum is rounded to the type, unless that could overflow where the average does not. */
bool tw_host_sum_is_wide(const tw_call_t *call, int ranks);

/* The most elements that a piece may have. */
size_t tw_host_sum_limit(const tw_layout_t *layout, const tw_call_t *call);

/* Sums every rank's `own`, which may be the start of its slot. Only the leader gets the sum. */
tw_operand_t tw_host_sum(const tw_plan_t *plan, tw_place_t own, size_t count);

/* A piece of an all-reduce of the whole input, from which each rank keeps what the call gives it.
 */
typedef struct {
    tw_range_t range;     /* in elements */
    tw_operand_t partial; /* the host's sum */
    tw_place_t result; /* where the leader is to put the whole sum; it may be the partial's place */
} tw_reduction_t;

size_t tw_reduction_count(const tw_layout_t *layout, const tw_call_t *call);
size_t tw_reduction_pieces(const tw_layout_t *layout, const tw_call_t *call);
double tw_reduction_host_cost(const tw_layout_t *layout, const tw_call_t *call, size_t pieces);

tw_reduction_t tw_reduction_begin(const tw_plan_t *plan, size_t piece);

/* The leader must have waited for what it receives, and for what it sends from its input. */
void tw_reduction_end(const tw_plan_t *plan, const tw_reduction_t *reduction);

#endif
