#include <group/engine/stall.h>

#include <group/core/recorder.h>
#include <group/engine/fault.h>
#include <stdlib.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>

#define FIRST_INQUIRY_SECONDS 0.05
#define LONGEST_INQUIRY_PAUSE 0.5
#define ROLL_CALL_SECONDS 1.0 /* a rank that has not answered by then is taken to be stopped */

enum { MOST_DESCRIBED = 6 };

typedef enum { UNASKED, SILENT, PRESENT, ABSENT } presence_t;

typedef struct tw_roll_call {
    tw_phrase_t call;
    uint64_t number; /* TW_NEVER unless it is a collective */
    double ends_at;
    int silent_count;
    int described_count;
    ucs_reason_t details;
    uint8_t presence[]; /* by rank */
} tw_roll_call_t;

bool tw_inquiry_is_due(tw_request_t *request, double now)
{
    if (request->since == 0) {
        request->since = now;
        request->next_inquiry = now + FIRST_INQUIRY_SECONDS;
    }
    if (now < request->next_inquiry) {
        return false;
    }
    request->next_inquiry = now + ucs_earlier(now - request->since, LONGEST_INQUIRY_PAUSE);
    return true;
}

static uint64_t number_of(const tw_request_t *request)
{
    return request->kind == TW_REQUEST_COLLECTIVE ? request->number : TW_NEVER;
}

/* A peer answers too if it has left, or knows of a fault that came before we had the group. */
static void inquire(const tw_request_t *request)
{
    tw_notice_header_t header = {.kind = TW_NOTICE_INQUIRY, .call = number_of(request)};
    int last = request->group->rank;

    if (request->kind == TW_REQUEST_COLLECTIVE) {
        header.signature_word = request->signature.word;
        header.signature_count = request->signature.count;
    }
    for (unsigned i = 0; i < request->transfer_count; i++) {
        int peer = request->transfers[i].peer;

        if (peer != last && peer != TW_ANY_RANK) {
            tw_notice_send(request->group, peer, header, NULL, "");
            last = peer;
        }
    }
}

void tw_on_inquiry(tw_group_t *group, const tw_notice_t *notice)
{
    const tw_notice_header_t *header = &notice->header;
    tw_signature_t theirs = {header->signature_word, header->signature_count};
    const tw_request_t *first = tw_group_first(group);

    if (group->fault.status != UCS_OK && !group->fault.is_private) {
        tw_fault_send(group, header->sender);
    } else if (group->is_destroyed) {
        tw_notice_send_bare(group, header->sender, TW_NOTICE_LEAVING, group->calls);
    } else if (first != NULL && first->number == header->call &&
               !tw_signatures_agree(first->signature, theirs)) {
        tw_group_signature_mismatch(first, header->sender, theirs);
    }
}

static const tw_request_t *find_request(const tw_group_t *group)
{
    const tw_request_t *any = tw_group_first(group);

    ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
        any = any == NULL || (request->is_waited_for && !any->is_waited_for) ? request : any;
    }
    return any;
}

static tw_phrase_t describe_activity(const tw_group_t *group)
{
    const tw_request_t *request = find_request(group);

    if (group->is_destroyed) {
        return tw_phrase("has left the group");
    }
    if (request != NULL) {
        return tw_phrase(tw_request_awaits_stream(request)
                             ? "has queued %s behind unfinished work on a CUDA stream"
                             : "waits in %s",
                         tw_request_text(request).text);
    }
    ucs_list_for_each_entry (tw_group_t, other, &group->world->groups, link) {
        if ((request = find_request(other)) != NULL) {
            return tw_phrase("waits in %s on another group, of %d ranks",
                             tw_request_text(request).text, other->size);
        }
    }
    return tw_phrase("is busy outside the group, where its last collective was %s",
                     tw_signature_text(tw_last_call(group)).text);
}

/* A call that only waits its turn in the queue has not arrived. */
void tw_on_roll_call(tw_group_t *group, const tw_notice_t *notice)
{
    const tw_request_t *first = tw_group_first(group);
    uint64_t call = notice->header.call;
    bool is_present =
        call < group->calls && (first == NULL || first->number > call ||
                                (first->number == call && !tw_request_awaits_stream(first)));

    group->patient_until = ucs_coarse_now() + 2 * ROLL_CALL_SECONDS;
    tw_notice_send(group, notice->header.sender,
                   (tw_notice_header_t){.kind = is_present ? TW_NOTICE_PRESENT : TW_NOTICE_ABSENT},
                   NULL, describe_activity(group).text);
}

static void describe(tw_group_t *group, int rank, const char *activity)
{
    if (group->roll_call->described_count++ < MOST_DESCRIBED) {
        ucs_reason_add(&group->roll_call->details, "%s %s", tw_rank_text(group, rank).text,
                       activity);
    }
}

static void end_roll_call(tw_group_t *group)
{
    tw_roll_call_t *roll = group->roll_call;
    int *ranks = calloc(group->size, sizeof(*ranks));
    ucs_reason_t reason;
    int count = 0;

    for (int rank = 0; rank < group->size; rank++) {
        if (roll->presence[rank] == SILENT) {
            tw_group_peer(group, rank)->may_be_stopped = true;
            describe(group, rank,
                     group->members[rank].has_left ||
                             tw_group_peer(group, rank)->state == TW_PEER_CLOSED
                         ? "has left the group"
                         : "does not answer, so it is stopped or cut off");
        }
        if (ranks != NULL && (roll->presence[rank] == SILENT || roll->presence[rank] == ABSENT)) {
            ranks[count++] = rank;
        }
    }
    if (roll->described_count > MOST_DESCRIBED) {
        ucs_reason_add(&roll->details, "%d more ranks have not arrived",
                       roll->described_count - MOST_DESCRIBED);
    }
    ucs_reason_set(&reason, "%s has timed out on rank %d after %g s: %s", roll->call.text,
                   group->rank, group->timeout,
                   roll->described_count > 0 ? roll->details.text
                                             : "every rank has arrived, but too late");
    tw_group_break(group, &(tw_error_t){TW_ERR_TIMED_OUT, reason.text, count, ranks}, 0);
    free(ranks);
    free(roll);
    group->roll_call = NULL;
}

void tw_on_answer(tw_group_t *group, const tw_notice_t *notice)
{
    tw_roll_call_t *roll = group->roll_call;
    int rank = notice->header.sender;

    if (roll == NULL || roll->presence[rank] != SILENT) {
        return;
    }
    roll->presence[rank] = notice->header.kind == TW_NOTICE_PRESENT ? PRESENT : ABSENT;
    if (roll->presence[rank] == ABSENT) {
        describe(group, rank, tw_notice_text(notice));
    }
    if (--roll->silent_count == 0) {
        end_roll_call(group);
    }
}

/* A call that waits for particular ranks asks those, and any other asks everybody. */
static bool concerns(const tw_request_t *request, int rank)
{
    bool is_general = request->kind == TW_REQUEST_COLLECTIVE || request->transfer_count == 0;

    for (unsigned i = 0; !is_general && i < request->transfer_count; i++) {
        is_general =
            request->transfers[i].peer == rank || request->transfers[i].peer == TW_ANY_RANK;
    }
    return is_general && rank != request->group->rank;
}

static void begin_roll_call(const tw_request_t *request, double now)
{
    tw_group_t *group = request->group;
    tw_roll_call_t *roll = calloc(1, sizeof(*roll) + group->size);

    if (roll == NULL) {
        tw_group_give_up(group, TW_ERR_TIMED_OUT, "has timed out");
        return;
    }
    group->roll_call = roll;
    roll->call = tw_request_text(request);
    roll->number = number_of(request);
    roll->ends_at = now + ROLL_CALL_SECONDS;
    for (int rank = 0; rank < group->size; rank++) {
        if (concerns(request, rank) && tw_group_peer(group, rank)->address != NULL) {
            roll->presence[rank] = SILENT;
            roll->silent_count++;
            tw_notice_send_bare(group, rank, TW_NOTICE_ROLL_CALL, roll->number);
        }
    }
}

/* Only a collective can time out while nobody waits for it: a receive may be posted far ahead. */
void tw_stall_check(tw_request_t *request, double now)
{
    tw_group_t *group = request->group;
    size_t moved = 0;

    for (unsigned i = 0; i < request->transfer_count; i++) {
        moved += UCS_PTR_IS_PTR(request->transfers[i].handle)
                     ? ucpx_request_moved(request->transfers[i].handle)
                     : 0;
    }
    request->since = request->since != 0 && moved != request->moved ? 0 : request->since;
    request->moved = moved;
    if (tw_inquiry_is_due(request, now)) {
        inquire(request);
    }
    if (group->roll_call != NULL) {
        if (now >= group->roll_call->ends_at || group->roll_call->silent_count == 0) {
            end_roll_call(group);
        }
    } else if (now - request->since >= group->timeout && now >= group->patient_until &&
               (request->kind == TW_REQUEST_COLLECTIVE || request->is_waited_for)) {
        if (tw_request_awaits_stream(request)) {
            tw_group_give_up(
                group, TW_ERR_TIMED_OUT,
                tw_phrase("has timed out after %g s: %s", group->timeout,
                          tw_phrase("its %s is behind unfinished work on a CUDA stream",
                                    tw_request_text(request).text)
                              .text)
                    .text);
        } else {
            begin_roll_call(request, now);
        }
    }
}
