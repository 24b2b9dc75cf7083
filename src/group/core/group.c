#include <group/core/group.h>

#include <group/core/recorder.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>

tw_group_t *tw_group_new(tw_world_t *world, uint64_t id, tw_member_t *members, int size, int rank)
{
    tw_group_t *group = members != NULL ? calloc(1, sizeof(*group)) : NULL;
    char **bases = calloc(tw_mapped_base(size, 0), sizeof(*bases));

    if (group == NULL || bases == NULL || !tw_history_init(&group->history, world)) {
        free(bases);
        free(group);
        free(members);
        return NULL;
    }
    group->run.bases = bases;
    group->world = world;
    group->id = id;
    group->members = members;
    group->size = size;
    group->rank = rank;
    group->references = 1;
    group->timeout = world->options.timeout;
    group->first_doomed = TW_NEVER;
    group->fault.first_call = TW_NEVER;
    group->departure.calls = TW_NEVER;
    ucs_list_init(&group->queue);
    ucs_list_init(&group->others);
    ucs_list_init(&group->deferred);
    ucs_list_init(&group->windows);
    ucs_list_init(&group->busy_link);
    ucs_list_append(&world->groups, &group->link);
    world->references++;
    return group;
}

void tw_group_strip(tw_group_t *group)
{
    tw_segment_cleanup(&group->segment);
    tw_history_cleanup(&group->history);
    for (int kind = 0; kind < TW_CALL_KINDS; kind++) {
        tw_schedule_cleanup(&group->plans[kind].schedule);
        group->plans[kind] = (tw_choice_t){0};
    }
    free(group->run.bases);
    free(group->run.addresses);
    free(group->run.scratch);
    group->run = (tw_run_t){0};
    free(group->roll_call);
    group->roll_call = NULL;
    ucs_list_remove(&group->busy_link);
}

void tw_group_free(tw_group_t *group)
{
    tw_group_strip(group);
    ucs_list_remove(&group->link);
    tw_layout_cleanup(&group->layout);
    free(group->agreement);
    free(group->fault.ranks);
    free(group->members);
    free(group);
}

tw_phrase_t tw_rank_text(const tw_group_t *group, int rank)
{
    const tw_identity_t *identity = &tw_group_peer(group, rank)->identity;

    return identity->name[0] == '\0'
               ? tw_phrase("rank %d", rank)
               : tw_phrase("rank %d (%.*s)", rank, (int)sizeof(identity->name), identity->name);
}

void tw_request_park(tw_request_t *request)
{
    request->is_parked = true;
    request->since = request->next_inquiry = ucs_coarse_now();
    request->moved = 0;
    ucs_list_unlink(&request->link);
    ucs_list_append(&request->group->others, &request->link);
}

void tw_request_unpark(tw_request_t *request)
{
    if (request->is_parked) {
        request->is_parked = false;
        ucs_list_unlink(&request->link);
        ucs_list_append(request->group->others.next, &request->link);
    }
}

void tw_group_unpark_all(tw_group_t *group)
{
    ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
        request->is_parked = false;
    }
}
