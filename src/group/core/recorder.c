#include <group/core/recorder.h>

#include <execinfo.h>
#include <stdlib.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>

/* Faults that come this soon after a dump mostly follow from its fault, and must not replace it. */
#define AFTERMATH_SECONDS 10.0

const char *const tw_fault_names[TW_FAULT_KINDS] = {"rank_failed", "mismatch", "timed_out",
                                                    "aborted",     "nan",      "other"};

bool tw_history_init(tw_history_t *history, const tw_world_t *world)
{
    bool is_detailed = world->trace.size > 0 && (world->trace.has_times || world->trace.has_stacks);
    size_t capacity = 1;

    while (capacity < world->trace.size) {
        capacity *= 2;
    }
    *history = (tw_history_t){calloc(capacity, sizeof(*history->calls)), capacity - 1,
                              is_detailed ? calloc(capacity, sizeof(*history->details)) : NULL};
    if (history->calls == NULL || (is_detailed && history->details == NULL)) {
        tw_history_cleanup(history);
    }
    return history->calls != NULL;
}

void tw_history_cleanup(tw_history_t *history)
{
    free(history->calls);
    free(history->details);
    *history = (tw_history_t){0};
}

void tw_record_start_in_detail(const tw_request_t *request)
{
    const tw_group_t *group = request->group;
    tw_call_details_t *details = &group->history.details[request->number & group->history.mask];

    *details = (tw_call_details_t){0};
    if (group->world->trace.has_stacks) {
        backtrace(details->stack, TW_STACK_DEPTH);
    }
    details->start = ucs_now();
}

/* A long queue may have taken the call's place in the ring. */
void tw_record_end_in_detail(const tw_request_t *request)
{
    const tw_group_t *group = request->group;

    if (request->kind == TW_REQUEST_COLLECTIVE &&
        group->calls <= request->number + group->history.mask + 1) {
        group->history.details[request->number & group->history.mask].end = ucs_now();
    }
}

unsigned tw_fault_kind(ucs_status_t status)
{
    static const ucs_status_t statuses[TW_FAULT_KINDS - 1] = {
        TW_ERR_RANK_FAILED, TW_ERR_MISMATCH, TW_ERR_TIMED_OUT, TW_ERR_ABORTED, TW_ERR_NAN};
    unsigned kind = 0;

    while (kind < UCS_ARRAY_LENGTH(statuses) && statuses[kind] != status) {
        kind++;
    }
    return kind;
}

void tw_record_fault(const tw_group_t *group)
{
    tw_world_t *world = group->world;

    world->faults[tw_fault_kind(group->fault.status)]++;
    if (world->trace.dumps_on_fault && ucs_now() >= world->trace.next_dump_at) {
        world->trace.next_dump_at = ucs_now() + AFTERMATH_SECONDS;
        ucpx_worker_dump(world->worker, NULL);
    }
}
