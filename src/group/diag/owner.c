/* A world as the owner of its worker: its lock, its metrics, and what the watchdog asks of it. */
#include <group/diag/diag.h>

#include <group/core/recorder.h>
#include <group/engine/fault.h>
#include <group/engine/progress.h>
#include <inttypes.h>
#include <ucp/api/ucpx.h>

enum { MOST_NAMED = 6 };

_Static_assert(2 * (TW_SETUP_CALLS + 1) + TW_FAULT_KINDS + 1 <= UCPX_MAX_OWNER_SAMPLES, "they fit");

static int lock(void *arg)
{
    tw_world_t *world = arg;

    return tw_lock_take_soon(&world->lock);
}

static void unlock(void *world)
{
    tw_unlock(world);
}

static size_t take_samples(void *arg, ucpx_owner_sample_t *samples)
{
    tw_world_t *world = arg;
    ucpx_owner_sample_t *next = samples;
    uint64_t pending = 0;

    for (int kind = 0; kind <= TW_SETUP_CALLS; kind++) {
        const char *name = kind < TW_SETUP_CALLS ? tw_call_names[kind] : "setup";

        *next++ = (ucpx_owner_sample_t){UCPX_COLLECTIVES, name, world->totals[kind].calls};
        *next++ = (ucpx_owner_sample_t){UCPX_COLLECTIVE_BYTES, name, world->totals[kind].bytes};
    }
    for (int kind = 0; kind < TW_FAULT_KINDS; kind++) {
        *next++ =
            (ucpx_owner_sample_t){UCPX_GROUP_FAULTS, tw_fault_names[kind], world->faults[kind]};
    }
    ucs_list_for_each_entry (tw_group_t, group, &world->groups, link) {
        pending +=
            ucs_list_count(&group->queue, SIZE_MAX) + ucs_list_count(&group->others, SIZE_MAX);
    }
    *next++ = (ucpx_owner_sample_t){UCPX_PENDING_CALLS, NULL, pending};
    return (size_t)(next - samples);
}

static bool stalled_between(const tw_request_t *request, double after, double before)
{
    return request != NULL && request->since != 0 && request->since > after &&
           request->since < before;
}

/* As with the group's own time-out, a receive may be posted long before anybody waits for it. */
static const tw_request_t *find_stuck(tw_group_t *group, double after, double before)
{
    if (group->fault.status != UCS_OK) {
        return NULL;
    }
    if (stalled_between(tw_group_first(group), after, before)) {
        return tw_group_first(group);
    }
    ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
        if (request->is_waited_for && stalled_between(request, after, before)) {
            return request;
        }
    }
    return NULL;
}

/* The error's text is in `reason`, and its ranks in `ranks`. */
static tw_error_t describe(const tw_request_t *request, ucs_reason_t *reason, int *ranks)
{
    const tw_group_t *group = request->group;
    int count = tw_request_awaited(request, ranks, MOST_NAMED + 1);
    ucs_reason_t awaited = {""};

    for (int i = 0; i < count; i++) {
        ucs_reason_add(&awaited, "%s",
                       i < MOST_NAMED ? tw_rank_text(group, ranks[i]).text : "more");
    }
    if (tw_request_awaits_stream(request)) {
        ucs_reason_add(&awaited, "earlier work on its CUDA stream");
    }
    ucs_reason_set(reason, "no headway within UCX_OP_TIMEOUT for %s%s on rank %d of %d%s%s",
                   tw_request_text(request).text,
                   request->kind == TW_REQUEST_COLLECTIVE
                       ? tw_phrase(", call %" PRIu64 ",", request->number).text
                       : "",
                   group->rank, group->size, awaited.text[0] != '\0' ? ", which waits for " : "",
                   awaited.text);
    return (tw_error_t){TW_ERR_TIMED_OUT, reason->text, count, ranks};
}

static int report_stuck(void *world, double after, double before, char *text, size_t room)
{
    ucs_list_for_each_entry (tw_group_t, group, &((tw_world_t *)world)->groups, link) {
        const tw_request_t *request = find_stuck(group, after, before);
        int ranks[MOST_NAMED + 1];
        ucs_reason_t reason;

        if (request != NULL) {
            snprintf(text, room, "%s", describe(request, &reason, ranks).text);
            return true;
        }
    }
    return false;
}

static void fail_stuck(void *world, double before)
{
    ucs_list_for_each_entry (tw_group_t, group, &((tw_world_t *)world)->groups, link) {
        const tw_request_t *request = find_stuck(group, 0, before);
        int ranks[MOST_NAMED + 1];
        ucs_reason_t reason;

        if (request != NULL) {
            tw_error_t error = describe(request, &reason, ranks);

            tw_group_break(group, &error, 0);
            tw_thread_note_visit(world);
        }
    }
}

void tw_diag_attach(tw_world_t *world)
{
    static const ucpx_worker_owner_t owner = {lock,         unlock,       tw_dump_groups,
                                              take_samples, report_stuck, fail_stuck};

    ucpx_worker_set_owner(world->worker, &owner, world);
}
