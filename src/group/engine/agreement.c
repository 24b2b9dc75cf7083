#include <group/engine/agreement.h>

#include <group/engine/stall.h>
#include <group/engine/transfer.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

/* The others outlast a coordinator that waits for the time-out itself. */
#define PATIENCE_FOR_COORDINATOR 1.5

/* For a rank's thread to answer, where there is no reason to wait for its program. */
#define ANSWER_SECONDS 1.0

/* For a new connection, whose first packets may be lost on a link that has just come back. */
#define PROBE_SECONDS 5.0

static tw_agreement_t *agreement_of(tw_group_t *group)
{
    if (group->agreement == NULL &&
        (group->agreement = calloc(1, sizeof(tw_agreement_t) + 2UL * group->size)) != NULL) {
        group->agreement->is_sure = (bool *)group->agreement->standing + group->size;
        group->agreement->coordinator = -1;
    }
    return group->agreement;
}

bool tw_agreement_join(tw_group_t *group, const int *excluded, int excluded_count)
{
    tw_agreement_t *agreement = agreement_of(group);

    if (agreement == NULL) {
        return false;
    }
    for (int i = 0; i < excluded_count && !agreement->is_decided; i++) {
        uint8_t *standing = &agreement->standing[excluded[i]];

        *standing = excluded[i] < group->rank && *standing != TW_OUT ? TW_EXCLUDED : TW_OUT;
        agreement->is_sure[excluded[i]] = true;
    }
    if (agreement->standing[group->rank] == TW_UNHEARD) {
        agreement->standing[group->rank] = TW_READY;
    }
    agreement->has_joined = true;
    agreement->is_refused = false;
    return true;
}

static bool surely_stays_out(const tw_group_t *group, int rank)
{
    const tw_peer_t *peer = tw_group_peer(group, rank);

    return group->agreement->is_sure[rank] || group->members[rank].has_left ||
           (peer->has_ended && !peer->may_live) || peer->state == TW_PEER_CLOSED;
}

bool tw_agreement_doubts(const tw_group_t *group, int rank)
{
    return group->agreement->standing[rank] == TW_OUT && !surely_stays_out(group, rank);
}

/* Returns the new length of the list. */
static uint32_t add_ranks(const tw_group_t *group, int *ranks, uint32_t count,
                          tw_standing_t standing, bool is_in_doubt)
{
    for (int rank = 0; rank < group->size; rank++) {
        tw_standing_t own = group->agreement->standing[rank];

        if ((own == TW_EXCLUDED ? TW_OUT : own) == standing &&
            tw_agreement_doubts(group, rank) == is_in_doubt) {
            ranks[count++] = rank;
        }
    }
    return count;
}

/* To one rank or, with TW_ANY_RANK, to each that is listed. Without memory the receiver asks again.
 */
static void send_list(const tw_group_t *group, int to, tw_notice_kind_t kind,
                      tw_standing_t standing)
{
    tw_notice_header_t header = {.kind = kind, .call = group->agreement->round};
    int *ranks = calloc(group->size, sizeof(*ranks));

    if (ranks == NULL) {
        return;
    }
    header.sure_count = add_ranks(group, ranks, 0, standing, false);
    header.rank_count = add_ranks(group, ranks, header.sure_count, standing, true);
    for (uint32_t i = 0; i < (to == TW_ANY_RANK ? header.rank_count : 1); i++) {
        if (to != TW_ANY_RANK || ranks[i] != group->rank) {
            tw_notice_send(group, to == TW_ANY_RANK ? ranks[i] : to, header, ranks, "");
        }
    }
    free(ranks);
}

static void decide(tw_group_t *group)
{
    group->agreement->is_decided = true;
    send_list(group, TW_ANY_RANK, TW_NOTICE_DECISION, TW_READY);
}

static int find_coordinator(tw_group_t *group)
{
    uint8_t *standing = group->agreement->standing;
    int lowest = group->rank;

    for (int rank = group->size; rank-- > 0;) {
        if (rank != group->rank &&
            (group->members[rank].has_left || tw_peer_is_gone(tw_group_peer(group, rank)))) {
            standing[rank] = TW_OUT;
        }
        if (tw_group_peer(group, rank)->state == TW_PEER_UNAFFORDABLE) {
            standing[group->rank] = TW_OUT;
        }
        lowest = standing[rank] != TW_OUT ? rank : lowest;
    }
    return lowest;
}

/*
 * Whether a time-out has blamed every rank that is ready. The others have then most likely gone on
 * without them, and only cut their connections.
 */
static bool is_outcast(const tw_group_t *group)
{
    const tw_fault_t *fault = &group->fault;
    int unblamed = 0;

    for (int rank = 0; rank < group->size; rank++) {
        unblamed += group->agreement->standing[rank] == TW_READY;
    }
    for (int i = 0; fault->status == TW_ERR_TIMED_OUT && i < fault->rank_count; i++) {
        unblamed -= group->agreement->standing[fault->ranks[i]] == TW_READY;
    }
    return unblamed <= 0;
}

/* The news may come in the middle of a collective that faster ranks have finished. That goes on. */
static void stand_down(tw_group_t *group)
{
    group->agreement->is_decided = true;
    tw_group_say_leaving(group, group->calls);
}

static double patience(const tw_group_t *group)
{
    const tw_agreement_t *agreement = group->agreement;
    double whole = PATIENCE_FOR_COORDINATOR * group->timeout;

    return agreement->standing[agreement->coordinator] == TW_EXCLUDED ||
                   (agreement->is_impatient && !agreement->is_summoned)
               ? ucs_earlier(whole, ANSWER_SECONDS)
               : whole;
}

static bool has_quorum(const tw_group_t *group)
{
    bool has_lowest = true;
    int lead = 0;

    for (int rank = 0; rank < group->size; rank++) {
        bool is_in_doubt = tw_agreement_doubts(group, rank);

        lead += (group->agreement->standing[rank] == TW_READY) - is_in_doubt;
        has_lowest &= !is_in_doubt || rank > group->rank;
    }
    return lead > 0 || (lead == 0 && has_lowest);
}

/*
 * A rank in doubt that is summoned stands down, or turns out to have ended. False once none of them
 * can answer.
 */
static bool seek_proof(const tw_group_t *group, bool may_summon)
{
    bool has_hope = false;

    for (int rank = 0; rank < group->size; rank++) {
        tw_peer_t *peer = tw_group_peer(group, rank);

        if (!tw_agreement_doubts(group, rank)) {
            continue;
        }
        if (peer->state == TW_PEER_ALIVE && may_summon) {
            peer->may_be_stopped = true;
            tw_notice_send_bare(group, rank, TW_NOTICE_SUMMONS, group->agreement->round);
        }
        has_hope |= peer->state == TW_PEER_ALIVE || tw_peer_probe(peer);
    }
    return has_hope;
}

/* Those that are out stay so, and the others must call again. */
static void end_round(tw_group_t *group)
{
    tw_agreement_t *agreement = group->agreement;

    for (int rank = 0; rank < group->size; rank++) {
        if (agreement->standing[rank] == TW_READY) {
            agreement->standing[rank] = TW_UNHEARD;
        }
    }
    agreement->is_refused = true;
    agreement->has_joined = agreement->is_impatient = false;
    agreement->coordinator = -1;
}

static void refuse(tw_group_t *group)
{
    group->agreement->round++;
    for (int rank = group->rank + 1; rank < group->size; rank++) {
        if (group->agreement->standing[rank] == TW_READY) {
            send_list(group, rank, TW_NOTICE_REFUSAL, TW_OUT);
        }
    }
    end_round(group);
}

/* A summons also connects to its rank, so that its death is noticed. */
static void coordinate(tw_group_t *group, bool is_new, bool may_repeat, bool is_over)
{
    uint8_t *standing = group->agreement->standing;
    bool is_complete = true;

    for (int rank = 0; rank < group->size; rank++) {
        if (standing[rank] == TW_UNHEARD && is_over) {
            standing[rank] = TW_OUT;
        }
        is_complete &= standing[rank] != TW_UNHEARD;
    }
    if (is_complete && is_outcast(group)) {
        standing[group->rank] = TW_OUT;
        stand_down(group);
        return;
    }
    if (is_complete) {
        if (has_quorum(group)) {
            decide(group);
        } else if (!seek_proof(group, is_new || may_repeat) || is_over) {
            refuse(group);
        }
        return;
    }
    for (int rank = group->rank + 1; rank < group->size; rank++) {
        if (is_new ? standing[rank] != TW_OUT : may_repeat && standing[rank] == TW_UNHEARD) {
            tw_notice_send_bare(group, rank, TW_NOTICE_SUMMONS, group->agreement->round);
        }
    }
}

/* Notices are repeated, since one is dropped if it comes before its rank has made the group. */
static void take_part(tw_request_t *request, double now)
{
    tw_group_t *group = request->group;
    tw_agreement_t *agreement = group->agreement;
    int coordinator = find_coordinator(group);
    bool is_new = coordinator != agreement->coordinator;
    bool may_repeat = tw_inquiry_is_due(request, now);

    for (int rank = 0; rank < group->size; rank++) {
        tw_peer_confirm_end(tw_group_peer(group, rank), now,
                            ucs_earlier(PROBE_SECONDS, group->timeout / 2));
    }
    if (is_new) {
        agreement->coordinator = coordinator;
        agreement->since = now;
        agreement->is_summoned = false;
    }
    if (agreement->standing[group->rank] == TW_OUT) {
        stand_down(group);
    } else if (coordinator == group->rank) {
        coordinate(group, is_new, may_repeat, now - agreement->since >= group->timeout);
    } else if (now - agreement->since >= patience(group)) {
        agreement->is_impatient |= agreement->standing[coordinator] != TW_EXCLUDED;
        agreement->standing[coordinator] = TW_OUT;
    } else if (is_new || may_repeat) {
        send_list(group, coordinator, TW_NOTICE_READY, TW_OUT);
    }
}

/* A rank that was stopped must not wake, find the others gone, and go on as a group by itself. */
static void tell_outsiders(tw_group_t *group)
{
    const uint8_t *standing = group->agreement->standing;

    for (int rank = 0; rank < group->size && standing[group->rank] == TW_READY; rank++) {
        tw_peer_t *peer = tw_group_peer(group, rank);

        if (standing[rank] != TW_READY && peer->ep != NULL) {
            send_list(group, rank, TW_NOTICE_DECISION, TW_READY);
            peer->may_be_stopped = true;
        }
    }
}

void tw_agreement_advance(tw_request_t *request, double now)
{
    const tw_agreement_t *agreement = request->group->agreement;

    if (!agreement->is_decided && !agreement->is_refused) {
        take_part(request, now);
    }
    if (agreement->is_decided) {
        tell_outsiders(request->group);
    }
    if (agreement->is_decided || agreement->is_refused) {
        tw_request_end(request, UCS_OK);
    }
}

static void on_decision(tw_group_t *group, const tw_notice_t *notice)
{
    tw_agreement_t *agreement = group->agreement;

    memset(agreement->standing, TW_OUT, group->size);
    for (uint32_t i = 0; i < notice->header.rank_count; i++) {
        agreement->standing[notice->ranks[i]] = TW_READY;
    }
    agreement->is_decided = true;
    if (agreement->coordinator == group->rank) {
        decide(group);
    }
}

static void take_out_listed(tw_agreement_t *agreement, const tw_notice_t *notice)
{
    for (uint32_t i = 0; i < notice->header.rank_count; i++) {
        agreement->standing[notice->ranks[i]] = TW_OUT;
        agreement->is_sure[notice->ranks[i]] |= i < notice->header.sure_count;
    }
}

static void on_refusal(tw_group_t *group, const tw_notice_t *notice)
{
    if (notice->header.call > group->agreement->round) {
        group->agreement->round = notice->header.call;
        take_out_listed(group->agreement, notice);
        end_round(group);
    }
}

static void on_call(tw_group_t *group, const tw_notice_t *notice)
{
    tw_agreement_t *agreement = group->agreement;
    int sender = notice->header.sender;
    bool is_summons = notice->header.kind == TW_NOTICE_SUMMONS;

    memset(agreement->standing, TW_OUT, ucs_min(is_summons ? sender : group->rank, group->rank));
    take_out_listed(agreement, notice);
    agreement->round = ucs_max(agreement->round, notice->header.call);
    if (agreement->standing[group->rank] == TW_OUT) {
        stand_down(group);
    } else if (!is_summons) {
        /* A rank that was ready for an earlier round may never call again. */
        if (notice->header.call == agreement->round) {
            agreement->standing[sender] = TW_READY;
        }
    } else if (agreement->has_joined) {
        agreement->coordinator = sender;
        agreement->is_summoned = true;
        agreement->since = ucs_coarse_now();
        send_list(group, sender, TW_NOTICE_READY, TW_OUT);
    }
}

void tw_agreement_on_notice(tw_group_t *group, const tw_notice_t *notice)
{
    tw_agreement_t *agreement = agreement_of(group);
    bool is_decision = notice->header.kind == TW_NOTICE_DECISION;
    int sender = notice->header.sender;

    if (agreement == NULL || (agreement->is_decided && is_decision)) {
        return;
    }
    if (agreement->is_decided && agreement->standing[group->rank] == TW_READY) {
        send_list(group, sender, TW_NOTICE_DECISION, TW_READY);
    } else if (agreement->is_decided || group->is_destroyed) {
        tw_notice_send_bare(group, sender, TW_NOTICE_LEAVING, group->calls);
    } else if (agreement->standing[sender] == TW_OUT) {
        /* A coordinator that others have passed over finds itself in this list, and stands down. */
        if (notice->header.kind == TW_NOTICE_SUMMONS) {
            send_list(group, sender, TW_NOTICE_READY, TW_OUT);
        } else if (notice->header.kind == TW_NOTICE_READY && sender > group->rank) {
            tw_notice_send_bare(group, sender, TW_NOTICE_DECISION, 0); /* it lists no survivor */
        }
    } else if (is_decision) {
        on_decision(group, notice);
    } else if (notice->header.kind == TW_NOTICE_REFUSAL) {
        on_refusal(group, notice);
    } else {
        on_call(group, notice);
    }
}
