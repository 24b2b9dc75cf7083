/* The flight recorder of collectives, and the counters. Each of these needs the world's lock. */
#ifndef GROUP_CORE_RECORDER_H
#define GROUP_CORE_RECORDER_H

#include <group/core/group.h>

/* False without memory. */
bool tw_history_init(tw_history_t *history, const tw_world_t *world);
void tw_history_cleanup(tw_history_t *history);

void tw_record_start_in_detail(const tw_request_t *request);
void tw_record_end_in_detail(const tw_request_t *request);

/* For a collective that has just been numbered. The signature comes apart, to stay in registers. */
UCS_INLINE void tw_record_start(tw_group_t *group, const tw_request_t *request,
                                tw_signature_t signature, size_t bytes)
{
    bool is_setup = (signature.word >> 8 & 15) >= TW_OPS;
    tw_total_t *total = &group->world->totals[is_setup ? TW_SETUP_CALLS : signature.word & 15];

    total->calls++;
    total->bytes += bytes;
    group->history.calls[request->number & group->history.mask] = signature;
    if (ucs_unlikely(group->history.details != NULL)) {
        tw_record_start_in_detail(request);
    }
}

UCS_INLINE void tw_record_end(const tw_request_t *request)
{
    if (ucs_unlikely(request->group->history.details != NULL)) {
        tw_record_end_in_detail(request);
    }
}

/* The latest collective, which is known even while the recorder is off. */
static inline tw_signature_t tw_last_call(const tw_group_t *group)
{
    return group->history.calls[(group->calls - 1) & group->history.mask];
}

extern const char *const tw_fault_names[TW_FAULT_KINDS];

/* An index into those names. */
unsigned tw_fault_kind(ucs_status_t status);

/* Counts the group's first fault, and dumps if a setting asks for that. */
void tw_record_fault(const tw_group_t *group);

#endif
