#include <group/engine/batch.h>

#include <group/engine/fault.h>
#include <stdlib.h>

void tw_batch_join(tw_request_t *request)
{
    request->batch->references++;
    request->is_handed_over = true;
    request->group->world->handed_over++;
    tw_request_note_waiter(request);
}

void tw_batch_drop(tw_batch_t *batch)
{
    if (--batch->references == 0) {
        ucpx_hold_release(batch->hold);
        free(batch);
    }
}

bool tw_batch_admits(const tw_request_t *request)
{
    ucs_status_t status = request->batch != NULL ? ucpx_hold_test(request->batch->hold) : UCS_OK;

    if (status < UCS_OK) {
        tw_group_give_up(request->group, UCS_ERR_IO_ERROR,
                         tw_phrase("cannot start %s, as earlier work on its CUDA stream has failed",
                                   tw_request_text(request).text)
                             .text);
    }
    return status == UCS_OK;
}

/* Messages with one tag keep their order, and a quiet covers the puts before it. */
static bool must_follow(const tw_request_t *later, const tw_request_t *earlier)
{
    if (later->kind != earlier->kind || later->kind == TW_REQUEST_SIGNAL) {
        return false;
    }
    if (later->kind == TW_REQUEST_ACCESS) {
        return later->access.kind == TW_QUIET && later->access.window == earlier->access.window;
    }
    return later->message.tag == earlier->message.tag &&
           (later->message.peer == earlier->message.peer || later->message.peer == TW_ANY_RANK ||
            earlier->message.peer == TW_ANY_RANK);
}

/* `end` is the request's own place among the deferred, or the list's end. */
static bool may_start(const tw_request_t *request, const ucs_list_t *end)
{
    if (!tw_batch_admits(request)) {
        return false;
    }
    for (const ucs_list_t *link = request->group->deferred.next; link != end; link = link->next) {
        if (must_follow(request, ucs_container_of(link, tw_request_t, deferred_link))) {
            return false;
        }
    }
    return true;
}

void tw_request_start_or_defer(tw_request_t *request)
{
    tw_group_t *group = request->group;

    if (may_start(request, &group->deferred)) {
        request->is_ending = !request->start(request);
    } else {
        request->is_deferred = true;
        ucs_list_append(&group->deferred, &request->deferred_link);
        /* Those of a broken group must stay where progress ends them. */
        if (group->fault.status == UCS_OK) {
            tw_request_park(request);
        }
    }
}

bool tw_group_start_deferred(tw_group_t *group)
{
    bool has_started = false;

    ucs_list_for_each_entry (tw_request_t, request, &group->deferred, deferred_link) {
        if (group->fault.status == UCS_OK && may_start(request, &request->deferred_link)) {
            ucs_list_unlink(&request->deferred_link);
            request->is_deferred = false;
            request->since = 0;
            tw_request_unpark(request);
            request->is_ending = !request->start(request);
            has_started = true;
        }
    }
    return has_started;
}
