/*
 * Breaking a group. Each rank is connected to its neighbors, and passes a fault on to all of them.
 * However many ranks die, each survivor has a path of living neighbors to a rank that notices.
 */
#ifndef GROUP_ENGINE_FAULT_H
#define GROUP_ENGINE_FAULT_H

#include <group/core/notice.h>

/* The first fault keeps its text. The group's requests end when it is next advanced. */
void tw_group_break(tw_group_t *group, const tw_error_t *error, uint64_t first_call);

/* Has a fault of the group break this team too, until it is called with NULL. */
void tw_group_tie(tw_group_t *group, tw_group_t *team);

/* As tw_group_break, with one rank to blame. */
void tw_group_blame(tw_group_t *group, ucs_status_t status, int rank, uint64_t first_call,
                    const char *format, ...) UCS_PRINTF(5);

void tw_group_mismatch(tw_group_t *group, uint64_t first_call, const char *own_call, int rank,
                       const char *their_call);
void tw_group_signature_mismatch(const tw_request_t *request, int rank, tw_signature_t theirs);

/* This rank cannot go on, for a reason of its own. */
void tw_group_give_up(tw_group_t *group, ucs_status_t status, const char *why);

/* A call needs this rank, which has left or died. */
void tw_group_miss(tw_group_t *group, int rank, uint64_t first_call);

/* The same, but a message whose rank has left in good order fails alone. */
void tw_request_miss(tw_request_t *request, int rank);

/* Breaks the group if the world knows that a member has died. */
void tw_group_check_members(tw_group_t *group);

/* Whether a collective cannot end well. The group is then broken. */
bool tw_group_dooms(tw_group_t *group, uint64_t call);

/* Tells the ranks that this one is connected to. It does its part in the first `calls`. */
void tw_group_say_leaving(const tw_group_t *group, uint64_t calls);

void tw_fault_send(const tw_group_t *group, int rank);
void tw_on_broken(tw_group_t *group, const tw_notice_t *notice);
void tw_on_leaving(tw_group_t *group, const tw_notice_t *notice);

/* Makes the fault the thread's last error, and returns its status. It is logged only once. */
ucs_status_t tw_fault_report(tw_group_t *group);

/* As tw_fault_report, for a request that has failed. If it did so alone, only `may_log` logs it. */
ucs_status_t tw_request_report(const tw_request_t *request, bool may_log);

/* Puts the group on the list that progress advances. */
static inline void tw_group_schedule(tw_group_t *group)
{
    ucs_list_append_once(&group->world->busy, &group->busy_link);
}

#endif
