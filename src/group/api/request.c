/* Checking a call's arguments, and returning from it. */
#include <group/api/call.h>

ucs_status_t tw_refuse_group(const tw_group_t *group, const char *call)
{
    return group == NULL ? tw_refuse_argument(NULL, "%s needs a group, and got NULL", call)
                         : tw_bad_argument(group,
                                           "%s: the group is the parent process's; a forked child "
                                           "needs a group of its own",
                                           call);
}

ucs_status_t tw_check_rank(const tw_group_t *group, const char *call, int rank)
{
    return (unsigned)rank < (unsigned)group->size
               ? UCS_OK
               : tw_bad_argument(group, "%s: there is no rank %d in a group of %d", call, rank,
                                 group->size);
}

ucs_status_t tw_check_buffer(const tw_group_t *group, const char *call, const void *buffer,
                             size_t blocks, size_t count, tw_type_t type, size_t *bytes)
{
    if ((unsigned)type >= TW_TYPES) {
        return tw_bad_argument(group, "%s: %d is not a type", call, (int)type);
    }
    if (__builtin_mul_overflow(count, blocks * tw_types[type].size, bytes) ||
        *bytes > PTRDIFF_MAX) {
        return tw_bad_argument(group, "%s: a count of %zu cannot fit in memory", call, count);
    }
    if (buffer == NULL && *bytes != 0) {
        return tw_bad_argument(group, "%s: a buffer for %zu bytes is NULL", call, *bytes);
    }
    return UCS_OK;
}

bool tw_call_begin(tw_request_t *request)
{
    tw_group_t *group = request->group;

    tw_lock(group->world);
    ucs_list_append(group->others.next, &request->link);
    request->is_ending = group->fault.status != UCS_OK;
    return !request->is_ending;
}

void tw_call_start(tw_request_t *request, bool (*start)(tw_request_t *request))
{
    bool may_start = tw_call_begin(request);

    request->start = start;
    if (request->batch != NULL) {
        tw_batch_join(request);
    }
    if (may_start) {
        tw_request_start_or_defer(request);
    }
}

static ucs_status_t wait_and_release(tw_request_t *request)
{
    tw_group_t *group = request->group;
    ucs_status_t status;

    tw_wait(request);
    status = request->status == UCS_OK ? UCS_OK : tw_request_report(request, true);
    tw_group_release(group);
    return status;
}

ucs_status_t tw_call_return_slowly(tw_request_t *request, tw_request_t **handle)
{
    tw_group_t *group = request->group;
    ucs_status_t status = UCS_OK;

    group->references += !request->is_detached;
    if (handle == NULL && !request->is_detached) {
        return wait_and_release(request);
    }
    if (tw_request_is_pending(request)) {
        tw_group_schedule(group);
        tw_thread_note_visit(group->world);
    }
    if (handle != NULL) {
        *handle = request;
    } else if (request->status < UCS_OK) {
        status = request->status; /* its end has reported that */
    }
    tw_unlock(group->world);
    return status;
}

static ucs_status_t check_request(const tw_request_t *request, const char *call)
{
    return request != NULL ? tw_check_group(request->group, call)
                           : tw_refuse_argument(NULL, "%s needs a request, and got NULL", call);
}

ucs_status_t tw_request_wait(tw_request_t *request)
{
    ucs_status_t status = check_request(request, __func__);

    if (status == UCS_OK) {
        tw_lock(request->group->world);
        status = wait_and_release(request);
        free(request);
    }
    return status;
}

ucs_status_t tw_request_test(tw_request_t *request)
{
    ucs_status_t status = check_request(request, __func__);
    tw_world_t *world;

    if (status != UCS_OK || request->status == UCS_OK) {
        return status;
    }
    world = request->group->world;
    tw_lock(world);
    if (tw_request_is_pending(request) && !request->is_handed_over) {
        tw_request_unpark(request);
        tw_thread_note_visit(world);
        tw_world_progress(world);
    }
    status = request->status < UCS_OK ? tw_request_report(request, false) : request->status;
    tw_unlock(world);
    return status;
}

void tw_request_notify(tw_request_t *request, void (*done)(void *arg), void *arg)
{
    if (check_request(request, __func__) != UCS_OK) {
        return;
    }
    tw_lock(request->group->world);
    if (tw_request_is_pending(request)) {
        request->done = done;
        request->done_arg = arg;
        tw_request_unpark(request);
        tw_request_note_waiter(request);
        tw_thread_hand_over(request);
    } else {
        done(arg);
    }
    tw_unlock(request->group->world);
}
