/* The roll of a meeting: who has registered, for which rank, and whether the group can start. */
#ifndef GROUP_LAUNCH_ROLL_H
#define GROUP_LAUNCH_ROLL_H

#include <group/launch/launch.h>
#include <ucs/datastruct/list.h>

typedef struct {
    ucs_list_t link; /* in the roll's queue, while it has TW_ANY_RANK */
    int rank;
    tw_card_t card;
} tw_entry_t;

typedef struct {
    tw_entry_t **seats; /* by rank */
    ucs_list_t queue;
    int seated;
    int queued;
    int highest;      /* of the seated ranks */
    int size;         /* 0 until a guest gives it */
    int size_giver;   /* that guest's rank */
    int member_count; /* ranks below this are kept for those who name them */

    /* UCS_INPROGRESS until the verdict. After a failure the entries are no longer used. */
    ucs_status_t status;
    ucs_reason_t reason;
    int blamed_count;
    int blamed[TW_MAX_BLAMED];
} tw_roll_t;

/* False if out of memory. */
bool tw_roll_init(tw_roll_t *roll);
void tw_roll_cleanup(tw_roll_t *roll);

/*
 * Registers an entry, and gives the verdict if that completes the group or contradicts it. In a
 * complete group every seat is taken, and entries that still have TW_ANY_RANK are too many.
 */
void tw_roll_add(tw_roll_t *roll, tw_entry_t *entry, int size, int member_count);

/* The verdict when an entry has gone: TW_ERR_RANK_FAILED, TW_ERR_ABORTED or TW_ERR_TIMED_OUT. */
void tw_roll_fail(tw_roll_t *roll, const tw_entry_t *entry, ucs_status_t status);

#endif
