/*
 * The survivors' agreement on who is left.
 *
 * The coordinator is the lowest rank that is not out. It decides once every rank that is not out is
 * ready, and tells them. If it dies, the next takes over. A rank that has a decision answers with
 * that in place of READY, and the new coordinator adopts it. A rank that is ready for a coordinator
 * holds all lower ranks to be out, and takes no decision from them. So no two survivors differ.
 *
 * A rank that is out is in doubt unless it has ended, has left, or was excluded by a caller. Those
 * in doubt may be shrinking too, beyond a cut link. So the ready ranks need a quorum: they must
 * outnumber those in doubt or, in a tie, have the lowest rank. Two parts can never both have one.
 * Without it the coordinator refuses, which ends the round, and the callers may try again.
 */
#ifndef GROUP_ENGINE_AGREEMENT_H
#define GROUP_ENGINE_AGREEMENT_H

#include <group/core/notice.h>

/* A lower rank that we exclude is out only once it has stood down, or is silent. */
typedef enum { TW_UNHEARD, TW_READY, TW_OUT, TW_EXCLUDED } tw_standing_t;

typedef struct tw_agreement {
    bool has_joined;
    bool is_decided;    /* the survivors are then those that are TW_READY */
    bool is_refused;    /* the round that this rank last joined had no quorum */
    bool is_impatient;  /* a coordinator has been silent for the whole time-out */
    bool is_summoned;   /* by the present one */
    int coordinator;    /* the last that we have dealt with as such, or -1 */
    double since;       /* when we began to, or it last summoned us */
    uint64_t round;     /* counts the refusals */
    bool *is_sure;      /* by rank: a caller has excluded it, or another rank knows of its end */
    uint8_t standing[]; /* by rank */
} tw_agreement_t;

/* False without memory. */
bool tw_agreement_join(tw_group_t *group, const int *excluded, int excluded_count);

/* Ends the shrink's request once there is a decision or a refusal. */
void tw_agreement_advance(tw_request_t *request, double now);

bool tw_agreement_doubts(const tw_group_t *group, int rank);

void tw_agreement_on_notice(tw_group_t *group, const tw_notice_t *notice);

#endif
