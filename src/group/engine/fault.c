#include <group/engine/fault.h>

#include <group/core/recorder.h>
#include <group/launch/launch.h>
#include <stdarg.h>
#include <stdlib.h>

void tw_fault_send(const tw_group_t *group, int rank)
{
    const tw_fault_t *fault = &group->fault;

    tw_notice_send(
        group, rank,
        (tw_notice_header_t){.kind = TW_NOTICE_BROKEN,
                             .call = fault->first_call,
                             .status = fault->is_departure ? TW_ERR_RANK_FAILED : fault->status,
                             .rank_count = fault->rank_count},
        fault->ranks, fault->reason.text);
}

/* A rank on which a split's own collective has failed never comes to its team. */
static void doom_team(const tw_group_t *group)
{
    const tw_fault_t *fault = &group->fault;

    if (group->unsettled_team != NULL && fault->first_call < group->calls) {
        group->unsettled_team->fault.is_private = true;
        tw_group_break(group->unsettled_team,
                       &(tw_error_t){.status = fault->status, .text = fault->reason.text}, 0);
    }
}

void tw_group_tie(tw_group_t *group, tw_group_t *team)
{
    group->unsettled_team = team;
    doom_team(group);
}

void tw_group_break(tw_group_t *group, const tw_error_t *error, uint64_t first_call)
{
    tw_fault_t *fault = &group->fault;
    bool is_first = fault->status == UCS_OK;
    int neighbors[TW_MAX_NEIGHBORS];

    if (first_call >= fault->first_call) {
        return;
    }
    if (is_first) {
        fault->status = error->status;
        fault->ranks = calloc(error->rank_count + 1, sizeof(int));
        fault->rank_count = fault->ranks != NULL ? error->rank_count : 0;
        for (int i = 0; i < fault->rank_count; i++) {
            fault->ranks[i] = error->ranks[i];
        }
        ucs_reason_set(&fault->reason, "%s", error->text);
    }
    fault->first_call = first_call;
    group->first_doomed = ucs_min(group->first_doomed, first_call);
    for (int i = tw_neighbors(group->rank, group->size, neighbors);
         i-- > 0 && !fault->is_private;) {
        tw_fault_send(group, neighbors[i]);
    }
    if (is_first && !fault->is_private) {
        tw_record_fault(group);
    }
    doom_team(group);
    tw_group_unpark_all(group);
    tw_group_schedule(group);
}

void tw_group_blame(tw_group_t *group, ucs_status_t status, int rank, uint64_t first_call,
                    const char *format, ...)
{
    ucs_reason_t reason;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason.text, sizeof(reason.text), format, arguments);
    va_end(arguments);
    tw_group_break(group, &(tw_error_t){status, reason.text, 1, &rank}, first_call);
}

/* The lower rank comes first, so that both ends say the same. */
void tw_group_mismatch(tw_group_t *group, uint64_t first_call, const char *own_call, int rank,
                       const char *their_call)
{
    bool is_lower = group->rank < rank;
    int ranks[] = {is_lower ? group->rank : rank, is_lower ? rank : group->rank};
    ucs_reason_t reason;

    ucs_reason_set(&reason, "ranks disagree: rank %d called %s, but rank %d called %s", ranks[0],
                   is_lower ? own_call : their_call, ranks[1], is_lower ? their_call : own_call);
    tw_group_break(group, &(tw_error_t){TW_ERR_MISMATCH, reason.text, 2, ranks}, first_call);
}

void tw_group_signature_mismatch(const tw_request_t *request, int rank, tw_signature_t theirs)
{
    tw_group_mismatch(request->group, request->number, tw_request_text(request).text, rank,
                      tw_signature_text(theirs).text);
}

void tw_group_give_up(tw_group_t *group, ucs_status_t status, const char *why)
{
    tw_group_blame(group, status, group->rank, tw_group_first_unfinished(group), "%s %s",
                   tw_rank_text(group, group->rank).text, why);
}

void tw_group_miss(tw_group_t *group, int rank, uint64_t first_call)
{
    const tw_peer_t *peer = tw_group_peer(group, rank);

    if (group->members[rank].has_left || peer->state == TW_PEER_CLOSED) {
        tw_group_blame(group, TW_ERR_RANK_FAILED, rank, first_call,
                       "%s has left the group, though rank %d still needs it",
                       tw_rank_text(group, rank).text, group->rank);
    } else if (peer->state == TW_PEER_UNAFFORDABLE) {
        tw_group_blame(group, TW_ERR_RANK_FAILED, group->rank, 0,
                       "%s cannot keep a connection to rank %d, as it is out of descriptors or "
                       "memory; see its log",
                       tw_rank_text(group, group->rank).text, rank);
    } else {
        tw_group_blame(group, TW_ERR_RANK_FAILED, rank, 0,
                       "%s has died, or rank %d cannot reach it", tw_rank_text(group, rank).text,
                       group->rank);
    }
}

/*
 * A rank says that it leaves only where it has an endpoint. If it had none to us, we cannot tell
 * its exit from its death. Its neighbors can, and they break the group if it has died.
 */
static bool has_ended_unannounced(const tw_group_t *group, int rank)
{
    const tw_peer_t *peer = tw_group_peer(group, rank);
    int neighbors[TW_MAX_NEIGHBORS];

    if (!peer->has_ended || peer->has_spoken) {
        return false;
    }
    for (int i = tw_neighbors(group->rank, group->size, neighbors); i-- > 0;) {
        if (neighbors[i] == rank) {
            return false;
        }
    }
    return true;
}

static bool has_said_farewell(const tw_group_t *group, int rank)
{
    return group->members[rank].has_left || tw_group_peer(group, rank)->state == TW_PEER_CLOSED;
}

/* Later work on a CUDA stream can learn of a failure only from the group's status. */
void tw_request_miss(tw_request_t *request, int rank)
{
    tw_group_t *group = request->group;

    if ((request->kind == TW_REQUEST_SEND || request->kind == TW_REQUEST_RECEIVE) &&
        request->batch == NULL && group->fault.status == UCS_OK &&
        (has_said_farewell(group, rank) || has_ended_unannounced(group, rank))) {
        request->absentee = rank;
    } else {
        tw_group_miss(group, rank, tw_group_first_unfinished(group));
    }
}

void tw_group_check_members(tw_group_t *group)
{
    for (int rank = 0; rank < group->size; rank++) {
        tw_peer_state_t state = tw_group_peer(group, rank)->state;

        if ((state == TW_PEER_DEAD || state == TW_PEER_UNAFFORDABLE) &&
            !group->members[rank].has_left && !has_ended_unannounced(group, rank)) {
            tw_group_miss(group, rank, 0);
        }
    }
    tw_group_schedule(group);
}

bool tw_group_dooms(tw_group_t *group, uint64_t call)
{
    if (call >= group->departure.calls) {
        tw_group_miss(group, group->departure.rank, group->departure.calls);
    }
    return call >= group->fault.first_call;
}

void tw_on_broken(tw_group_t *group, const tw_notice_t *notice)
{
    const tw_notice_header_t *header = &notice->header;

    if (header->status < 0 && header->status > UCS_ERR_LAST) {
        tw_group_break(group,
                       &(tw_error_t){(ucs_status_t)header->status, tw_notice_text(notice),
                                     (int)header->rank_count, notice->ranks},
                       header->call);
    }
}

void tw_group_say_leaving(const tw_group_t *group, uint64_t calls)
{
    for (int rank = 0; rank < group->size; rank++) {
        if (rank != group->rank && tw_group_peer(group, rank)->ep != NULL &&
            !group->members[rank].has_left) {
            tw_notice_send_bare(group, rank, TW_NOTICE_LEAVING, calls);
        }
    }
}

/* That alone breaks nothing, as the others may have no more use for the rank. */
void tw_on_leaving(tw_group_t *group, const tw_notice_t *notice)
{
    group->left_count += !group->members[notice->header.sender].has_left;
    group->members[notice->header.sender].has_left = true;
    tw_group_unpark_all(group);
    if (notice->header.call < group->departure.calls) {
        group->departure.calls = notice->header.call;
        group->departure.rank = notice->header.sender;
        group->first_doomed = ucs_min(group->first_doomed, notice->header.call);
    }
    tw_group_schedule(group);
}

ucs_status_t tw_fault_report(tw_group_t *group)
{
    tw_fault_t *fault = &group->fault;
    tw_group_options_t options = {.is_quiet = group->world->options.is_quiet || fault->is_logged};

    ucs_assert(fault->status != UCS_OK);
    fault->is_logged = true;
    return tw_report(&options, &(tw_error_t){fault->status, fault->reason.text, fault->rank_count,
                                             fault->ranks});
}

ucs_status_t tw_request_report(const tw_request_t *request, bool may_log)
{
    tw_group_t *group = request->group;
    tw_group_options_t options = {.is_quiet = group->world->options.is_quiet || !may_log};
    int rank = request->absentee;
    ucs_reason_t reason;

    if (rank < 0) {
        return tw_fault_report(group);
    }
    ucs_reason_set(&reason, "%s has left the group%s, so %s has failed on rank %d",
                   tw_rank_text(group, rank).text, has_said_farewell(group, rank) ? "" : " or died",
                   tw_request_text(request).text, group->rank);
    return tw_report(&options, &(tw_error_t){TW_ERR_RANK_FAILED, reason.text, 1, &rank});
}
