/* Dispatches notices, and advances requests. */
#include <group/engine/progress.h>

#include <group/engine/agreement.h>
#include <group/engine/batch.h>
#include <group/engine/stall.h>
#include <group/engine/transfer.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>

static tw_group_t *find_group(ucs_list_t *list, uint64_t id)
{
    ucs_list_for_each_entry (tw_group_t, group, list, link) {
        if (group->id == id) {
            return group;
        }
    }
    return NULL;
}

static void dispatch(tw_group_t *group, const tw_notice_t *notice)
{
    switch (notice->header.kind) {
    case TW_NOTICE_BROKEN:
        tw_on_broken(group, notice);
        break;
    case TW_NOTICE_LEAVING:
        tw_on_leaving(group, notice);
        break;
    case TW_NOTICE_INTRODUCTION:
        tw_peer_connect(tw_group_peer(group, notice->header.sender));
        break;
    case TW_NOTICE_INQUIRY:
        tw_on_inquiry(group, notice);
        break;
    case TW_NOTICE_ROLL_CALL:
        tw_on_roll_call(group, notice);
        break;
    case TW_NOTICE_PRESENT:
    case TW_NOTICE_ABSENT:
        tw_on_answer(group, notice);
        break;
    case TW_NOTICE_SUMMONS:
    case TW_NOTICE_READY:
    case TW_NOTICE_DECISION:
    case TW_NOTICE_REFUSAL:
        tw_agreement_on_notice(group, notice);
        break;
    default:
        break;
    }
}

/* Notices come before losses, because a peer that has gone may have said why. */
static bool read_news(tw_world_t *world)
{
    bool has_news = !ucs_list_is_empty(&world->inbox) || world->has_losses;

    for (ucs_list_t *link; (link = ucs_list_pop(&world->inbox)) != NULL;) {
        tw_notice_t *notice = ucs_container_of(link, tw_notice_t, link);
        tw_group_t *group = find_group(&world->groups, notice->header.group);

        group = group != NULL ? group : find_group(&world->destroyed, notice->header.group);
        if (group != NULL && tw_notice_fits(notice, group)) {
            tw_group_peer(group, notice->header.sender)->has_spoken = true;
            dispatch(group, notice);
        }
        free(notice);
    }
    if (world->has_losses) {
        world->has_losses = false;
        ucs_list_for_each_entry (tw_group_t, group, &world->groups, link) {
            tw_group_check_members(group);
        }
    }
    return has_news;
}

static bool has_signal(const tw_request_t *request)
{
    uint64_t word = atomic_load_explicit(request->access.word, memory_order_acquire);
    uint64_t value = request->access.value;
    const bool holds[] = {
        [TW_EQ] = word == value, [TW_NE] = word != value, [TW_GT] = word > value,
        [TW_GE] = word >= value, [TW_LT] = word < value,  [TW_LE] = word <= value};

    if (holds[request->access.compare] && request->access.seen != NULL) {
        *request->access.seen = word;
    }
    return holds[request->access.compare];
}

/* All that a rank sent has arrived before its farewell, so what is unmatched then will stay so. */
static void cancel_if_peer_has_left(tw_request_t *request)
{
    tw_group_t *group = request->group;

    for (unsigned i = 0; i < request->transfer_count; i++) {
        const tw_transfer_t *transfer = &request->transfers[i];

        if (transfer->peer != TW_ANY_RANK ? group->members[transfer->peer].has_left
                                          : tw_group_is_deserted(group)) {
            ucp_request_cancel(group->world->worker, transfer->handle);
        }
    }
}

bool tw_request_advance(tw_request_t *request)
{
    tw_group_t *group = request->group;

    if (request->kind == TW_REQUEST_SHRINK) {
        tw_agreement_advance(request, ucs_coarse_now());
        return !tw_request_is_pending(request);
    }
    if (ucs_unlikely(group->departure.calls != TW_NEVER)) {
        cancel_if_peer_has_left(request);
    }
    if (!request->is_ending && !request->is_deferred &&
        (request->kind == TW_REQUEST_SIGNAL ? has_signal(request)
                                            : tw_transfers_poll(request) == UCS_OK)) {
        if (request->kind == TW_REQUEST_ACCESS && request->access.seen != NULL) {
            *request->access.seen = ucs_max(*request->access.seen, request->access.value);
        }
        tw_request_end(request, UCS_OK);
    } else if (group->fault.status != UCS_OK || request->absentee >= 0) {
        tw_request_abandon(request);
    }
    return !tw_request_is_pending(request);
}

static bool advance(tw_group_t *group)
{
    bool has_worked = tw_executor_run(group, false);

    if (ucs_unlikely(!ucs_list_is_empty(&group->deferred))) {
        has_worked |= tw_group_start_deferred(group);
    }
    ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
        if (request->is_parked) {
            break;
        }
        has_worked |= tw_request_advance(request);
    }
    if (ucs_list_is_empty(&group->queue) && ucs_list_is_empty(&group->others)) {
        ucs_list_remove(&group->busy_link);
        /* The call that timed out has ended well after all. */
        free(group->roll_call);
        group->roll_call = NULL;
    }
    return has_worked;
}

static void check_stalls(tw_group_t *group, double now)
{
    tw_request_t *first = tw_group_first(group);

    if (first != NULL && first->number < group->first_doomed) {
        tw_stall_check(first, now);
    }
    ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
        if (request->is_parked || group->fault.status != UCS_OK) {
            break;
        }
        tw_stall_check(request, now);
    }
}

bool tw_world_progress(tw_world_t *world)
{
    bool has_worked = ucp_worker_progress(world->worker) != 0;
    double now = ucs_coarse_now();

    while (ucs_unlikely(!ucs_list_is_empty(&world->ended))) {
        free(ucs_list_pop(&world->ended));
    }
    has_worked |= read_news(world);
    ucs_list_for_each_entry (tw_group_t, group, &world->busy, busy_link) {
        uint64_t first_call = group->fault.first_call;

        has_worked |= advance(group);
        if (now != world->checked_at) {
            check_stalls(group, now);
        }
        has_worked |= group->fault.first_call != first_call;
    }
    world->checked_at = now;
    return has_worked || world->has_losses;
}
