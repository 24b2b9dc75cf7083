/* How an algorithm writes a schedule. Without memory, these calls set its lacks_memory. */
#ifndef GROUP_ALGORITHMS_PLAN_H
#define GROUP_ALGORITHMS_PLAN_H

#include <group/algorithms/call.h>

typedef struct {
    tw_schedule_t *schedule;
    const tw_layout_t *layout;
    const tw_call_t *call;
    int rank;
    int host;
    int index; /* on the host */
    int local; /* the host's number of ranks */
} tw_plan_t;

static inline int tw_host_size(const tw_layout_t *layout, int host)
{
    return layout->host_start[host + 1] - layout->host_start[host];
}

static inline int tw_host_leader(const tw_layout_t *layout, int host)
{
    return layout->by_host[layout->host_start[host]];
}

static inline tw_plan_t tw_plan_begin(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                                      const tw_call_t *call)
{
    int host = layout->host_of[rank];

    return (tw_plan_t){
        schedule, layout, call, rank, host, layout->index_of[rank], tw_host_size(layout, host)};
}

static inline tw_place_t tw_place_after(tw_place_t place, size_t bytes)
{
    place.offset += bytes;
    return place;
}

static inline tw_place_t tw_place_slot(int owner, size_t offset)
{
    return (tw_place_t){TW_SLOT, owner, offset};
}

static inline tw_place_t tw_place_input(const tw_plan_t *plan, size_t offset)
{
    return (tw_place_t){TW_INPUT, plan->index, offset};
}

static inline tw_place_t tw_place_output(const tw_plan_t *plan, size_t offset)
{
    return (tw_place_t){TW_OUTPUT, plan->index, offset};
}

/* Byte `at` of what this rank gives to `rank`. */
static inline tw_place_t tw_place_for(const tw_plan_t *plan, int rank, size_t at)
{
    const tw_call_t *call = plan->call;

    return tw_place_input(plan, at + (tw_call_splits(call) ? tw_block_start(call, NULL, rank) : 0));
}

/* Byte `at` of what this rank takes from `rank`. */
static inline tw_place_t tw_place_from(const tw_plan_t *plan, int rank, size_t at)
{
    const tw_call_t *call = plan->call;

    return tw_place_output(
        plan, at + (tw_call_joins(call) ? tw_block_start(call, call->output_offsets, rank) : 0));
}

/* Cuts `total` into pieces of `step`, and notes whether this one is the last. */
tw_range_t tw_plan_piece(const tw_plan_t *plan, size_t total, size_t step, size_t piece);

tw_place_t tw_plan_scratch(const tw_plan_t *plan, size_t bytes);

/* It leaves out an empty copy, and extends the last action if this copy continues that. */
void tw_plan_copy(const tw_plan_t *plan, tw_place_t to, tw_place_t from, size_t bytes);

/* Copies all of `bytes` but the gap, which keeps its room on both sides. */
void tw_plan_copy_around(const tw_plan_t *plan, tw_place_t to, tw_place_t from, size_t bytes,
                         tw_range_t gap);

/* A sum takes the places given since the last action. Only a final sum divides an average. */
void tw_plan_place(const tw_plan_t *plan, tw_place_t place);
void tw_plan_sum(const tw_plan_t *plan, unsigned output_count, size_t count, unsigned forms,
                 bool is_final);

void tw_plan_send(const tw_plan_t *plan, int peer, tw_place_t from, size_t bytes);
void tw_plan_receive(const tw_plan_t *plan, int peer, tw_place_t to, size_t bytes);

/* TW_DO_POST, TW_DO_AWAIT or TW_DO_WAIT. */
void tw_plan_step(const tw_plan_t *plan, tw_action_kind_t kind);
void tw_plan_meet(const tw_plan_t *plan);

#endif
