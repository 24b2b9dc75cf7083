/* A group's members: asking about them, splitting, shrinking, growing, aborting and leaving. */
#include <group/api/call.h>

#include <group/engine/agreement.h>
#include <group/engine/transfer.h>
#include <group/launch/launch.h>
#include <ucp/api/ucpx.h>

int tw_group_rank(const tw_group_t *group)
{
    return group != NULL ? group->rank : -1;
}

int tw_group_size(const tw_group_t *group)
{
    return group != NULL ? group->size : 0;
}

static bool has_rank(const tw_group_t *group, int rank)
{
    return group != NULL && (unsigned)rank < (unsigned)group->size;
}

int tw_group_host(const tw_group_t *group, int rank)
{
    return has_rank(group, rank) && group->layout.host_of != NULL ? group->layout.host_of[rank]
                                                                  : -1;
}

int tw_group_former_rank(const tw_group_t *group, int rank)
{
    return has_rank(group, rank) ? group->members[rank].former_rank : -1;
}

ucs_status_t tw_group_set_timeout(tw_group_t *group, double seconds)
{
    ucs_status_t status = tw_check_group(group, __func__);

    if (status != UCS_OK) {
        return status;
    }
    if (!(seconds > 0)) {
        return tw_bad_argument(group, "a time-out of %g seconds is not possible", seconds);
    }
    tw_lock(group->world);
    group->timeout = seconds;
    tw_unlock(group->world);
    return UCS_OK;
}

ucs_status_t tw_group_dump(tw_group_t *group, const char *path)
{
    ucs_status_t status = tw_check_group(group, __func__);

    if (status != UCS_OK) {
        return status;
    }
    tw_lock(group->world);
    status = ucpx_worker_dump(group->world->worker, path);
    tw_unlock(group->world);
    return status == UCS_OK ? UCS_OK
                            : tw_refuse(&group->world->options, status,
                                        "a group's dump cannot be written (%s); the log says why",
                                        ucs_status_string(status));
}

static ucs_status_t check_arguments(const tw_group_t *group, const char *call, tw_group_t **result)
{
    ucs_status_t status = tw_check_unqueued(group, call);

    if (status == UCS_OK && result == NULL) {
        return tw_bad_argument(group, "%s needs a pointer for the new group, and got NULL", call);
    }
    return status;
}

typedef struct {
    int color;
    int key;
    int rank;
} choice_t;

/* A group of the chosen ranks, in that order, with this one among them. It is not settled yet. */
static tw_group_t *derive(tw_group_t *parent, uint64_t id, const choice_t *chosen, int count)
{
    tw_member_t *members = calloc(count + 1UL, sizeof(*members));
    tw_group_t *group;
    int own = 0;

    for (int i = 0; members != NULL && i < count; i++) {
        members[i] = (tw_member_t){.peer = parent->members[chosen[i].rank].peer,
                                   .former_rank = chosen[i].rank};
        own = chosen[i].rank == parent->rank ? i : own;
        id = tw_mix(id, chosen[i].rank);
    }
    tw_lock(parent->world);
    group = tw_group_new(parent->world, id, members, count, own);
    if (group != NULL) {
        group->timeout = parent->timeout;
    }
    tw_unlock(parent->world);
    return group;
}

static int compare_choices(const void *first, const void *second)
{
    const choice_t *a = first;
    const choice_t *b = second;

    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static ucs_status_t form_team(tw_group_t *group, int color, choice_t *choices, tw_group_t **team)
{
    ucs_status_t status;
    int count = 0;

    for (int rank = 0; rank < group->size; rank++) {
        if (choices[rank].color == color) {
            choices[count++] = (choice_t){color, choices[rank].key, rank};
        }
    }
    qsort(choices, count, sizeof(*choices), compare_choices);
    *team = derive(group, tw_mix(group->id, group->calls), choices, count);
    if (*team == NULL) {
        return tw_group_lacks_memory(group);
    }
    tw_lock(group->world);
    tw_group_tie(group, *team);
    tw_unlock(group->world);
    status = tw_group_settle(*team);
    tw_lock(group->world);
    tw_group_tie(group, NULL);
    if (status != UCS_OK && group->fault.status != UCS_OK) {
        status = tw_fault_report(group);
    }
    tw_unlock(group->world);
    return status;
}

ucs_status_t tw_group_split(tw_group_t *group, int color, int key, tw_group_t **team)
{
    ucs_status_t status = check_arguments(group, __func__, team);
    choice_t *choices;

    if (status != UCS_OK) {
        return status;
    }
    if (color < TW_NO_COLOR) {
        return tw_bad_argument(group, "split: the color %d is negative", color);
    }
    *team = NULL;
    choices = calloc(group->size, sizeof(*choices));
    if (choices == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    tw_group_hold(group);
    status = tw_gather_records(group, TW_FOR_SPLIT, 0, &(choice_t){color, key, group->rank},
                               choices, sizeof(*choices));
    if (status == UCS_OK && color != TW_NO_COLOR) {
        status = form_team(group, color, choices, team);
    }
    free(choices);
    /* So that no rank starts on its team while the split can still fail for a teammate. */
    if (status == UCS_OK) {
        status = tw_gather_records(group, TW_FOR_SPLIT, 0, NULL, NULL, 0);
    }
    tw_lock(group->world);
    if (status != UCS_OK && group->fault.status == UCS_OK) {
        tw_group_give_up(group, status, "cannot set up its team");
    }
    tw_group_release(group);
    if (status != UCS_OK && *team != NULL) {
        tw_group_destroy(*team);
        *team = NULL;
    }
    return status;
}

static ucs_status_t report_no_quorum(const tw_group_t *group)
{
    int *ranks = calloc(group->size, sizeof(*ranks));
    ucs_reason_t reason;
    ucs_status_t status;
    int count = 0;

    if (ranks == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    for (int rank = 0; rank < group->size; rank++) {
        ranks[count] = rank;
        count += tw_agreement_doubts(group, rank);
    }
    ucs_reason_set(&reason,
                   "too few ranks are left to shrink: those that do not answer (%d of %d, from "
                   "rank %d) may go on as a group of their own; if you know that they do not, "
                   "shrink again and exclude them",
                   count, group->size, ranks[0]);
    status = tw_report(&group->world->options,
                       &(tw_error_t){TW_ERR_RANK_FAILED, reason.text, count, ranks});
    free(ranks);
    return status;
}

/* Returns with the lock, and a reference. */
static ucs_status_t agree(tw_group_t *group, const int *excluded, int excluded_count)
{
    tw_request_t request;

    tw_request_init(&request, group, TW_REQUEST_SHRINK);
    tw_lock(group->world);
    group->references++;
    if (group->agreement != NULL && group->agreement->has_joined) {
        return tw_bad_argument(
            group, "this group has been shrunk already; shrink the one that came of that");
    }
    if (!tw_agreement_join(group, excluded, excluded_count)) {
        return tw_refuse_memory(&group->world->options);
    }
    if (group->fault.status == UCS_OK) {
        tw_group_break(group,
                       &(tw_error_t){TW_ERR_RANK_FAILED,
                                     tw_phrase("rank %d is shrinking the group", group->rank).text,
                                     excluded_count, excluded},
                       group->calls);
    }
    ucs_list_append(group->others.next, &request.link);
    tw_request_advance(&request);
    tw_wait(&request);
    if (request.status != UCS_OK) {
        return tw_refuse(&group->world->options, TW_ERR_ABORTED,
                         "the shrink was interrupted or aborted");
    }
    if (!group->agreement->is_decided) {
        return report_no_quorum(group);
    }
    if (group->agreement->standing[group->rank] != TW_READY) {
        return tw_report(
            &group->world->options,
            &(tw_error_t){
                TW_ERR_RANK_FAILED,
                tw_phrase("the others have shrunk the group without rank %d", group->rank).text, 1,
                &group->rank});
    }
    return UCS_OK;
}

ucs_status_t tw_group_shrink(tw_group_t *group, const int *excluded, int excluded_count,
                             tw_group_t **smaller)
{
    ucs_status_t status = check_arguments(group, __func__, smaller);
    choice_t *survivors;
    int count = 0;

    if (status == UCS_OK && (excluded_count < 0 || (excluded == NULL && excluded_count > 0))) {
        return tw_bad_argument(group, "shrink: there is no list of %d ranks to exclude",
                               excluded_count);
    }
    for (int i = 0; status == UCS_OK && i < excluded_count; i++) {
        status = excluded[i] != group->rank
                     ? tw_check_rank(group, "shrink", excluded[i])
                     : tw_bad_argument(
                           group,
                           "shrink: rank %d excludes itself, and should destroy the group instead",
                           group->rank);
    }
    if (status != UCS_OK) {
        return status;
    }
    *smaller = NULL;
    survivors = calloc(group->size, sizeof(*survivors));
    if (survivors == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    status = agree(group, excluded, excluded_count);
    for (int rank = 0; status == UCS_OK && rank < group->size; rank++) {
        survivors[count].rank = rank;
        count += group->agreement->standing[rank] == TW_READY;
    }
    tw_unlock(group->world);
    if (status == UCS_OK && (*smaller = derive(group, ~group->id, survivors, count)) == NULL) {
        status = tw_refuse_memory(&group->world->options);
    }
    free(survivors);
    tw_lock(group->world);
    tw_group_release(group);
    /* Others may have settled where this rank fails, so all of them keep the group, broken or not.
     */
    if (status == UCS_OK) {
        tw_group_settle(*smaller);
    }
    return status;
}

/* The id holds a secret, and is hidden as addresses are. Without a second host, it stays on this.
 */
static ucs_status_t share_id(tw_group_t *group, int newcomers, tw_unique_id_t *id)
{
    const tw_peer_t *first = &group->world->peers[0];
    uint64_t nonce = tw_mix(group->id, group->calls) | UINT64_C(1) << 63;
    bool is_hidden = group->layout.host_count > 1;
    ucs_status_t status = tw_gather_records(group, TW_FOR_GROW, newcomers, NULL, NULL, 0);
    ucs_reason_t reason;

    for (int pass = 0; pass < 2 && status == UCS_OK; pass++) {
        if (is_hidden && tw_cipher_apply(first->address, first->identity.address_length, nonce, id,
                                         sizeof(*id), &reason) != UCS_OK) {
            tw_group_abort(group, reason.text);
            return tw_refuse(&group->world->options, TW_ERR_ABORTED, "%s", reason.text);
        }
        status = pass == 0 ? tw_broadcast(id, id, sizeof(*id), TW_UINT8, 0, group, NULL) : UCS_OK;
    }
    return status;
}

ucs_status_t tw_group_grow(tw_group_t *group, const tw_unique_id_t *id, int newcomers,
                           tw_group_t **larger)
{
    ucs_status_t status = check_arguments(group, __func__, larger);
    tw_unique_id_t shared = {{0}};

    if (status != UCS_OK) {
        return status;
    }
    if (newcomers < 0 || newcomers > TW_MAX_RANKS - group->size ||
        (id == NULL && group->rank == 0)) {
        return tw_bad_argument(group, "grow needs an id on rank 0, and from 0 to %d newcomers",
                               TW_MAX_RANKS - group->size);
    }
    if (group->rank == 0) {
        shared = *id;
    }
    tw_group_hold(group);
    status = share_id(group, newcomers, &shared);
    if (status == UCS_OK) {
        status = tw_group_start_larger(group, &shared, newcomers, larger);
    }
    tw_lock(group->world);
    tw_group_release(group);
    return status;
}

void tw_group_abort(tw_group_t *group, const char *why)
{
    ucs_reason_t reason;

    if (tw_check_group(group, __func__) != UCS_OK) {
        return;
    }
    ucs_reason_set(&reason, "has aborted the group%s%s", why != NULL ? ": " : "",
                   why != NULL ? why : "");
    tw_lock(group->world);
    tw_group_give_up(group, TW_ERR_ABORTED, reason.text);
    tw_group_end_shrink(group);
    tw_thread_note_visit(group->world);
    tw_world_progress(group->world);
    tw_unlock(group->world);
}
