#include <group/launch/roll.h>

#include <stdio.h>
#include <stdlib.h>

enum { MOST_NAMED = 16 /* in the text of a time-out */ };

typedef struct {
    char text[32];
} name_t;

static name_t name_of(int rank)
{
    name_t name = {"a process with TW_ANY_RANK"};

    if (rank != TW_ANY_RANK) {
        snprintf(name.text, sizeof(name.text), "rank %d", rank);
    }
    return name;
}

bool tw_roll_init(tw_roll_t *roll)
{
    /* Ranks may come before the size does. Only the pages in use take memory. */
    *roll =
        (tw_roll_t){.seats = calloc(TW_MAX_RANKS, sizeof(tw_entry_t *)), .status = UCS_INPROGRESS};
    ucs_list_init(&roll->queue);
    return roll->seats != NULL;
}

void tw_roll_cleanup(tw_roll_t *roll)
{
    free(roll->seats);
}

static void blame(tw_roll_t *roll, int rank)
{
    if (rank != TW_ANY_RANK && roll->blamed_count < TW_MAX_BLAMED) {
        roll->blamed[roll->blamed_count++] = rank;
    }
}

static ucs_status_t disagree(tw_roll_t *roll, int first, int second)
{
    blame(roll, first);
    blame(roll, second == first ? TW_ANY_RANK : second);
    return TW_ERR_MISMATCH;
}

static ucs_status_t check(tw_roll_t *roll, int rank, int size)
{
    if (size != 0 && size != roll->size) {
        return ucs_fail(&roll->reason, disagree(roll, roll->size_giver, rank),
                        "%s says that the group has %d ranks, and %s says %d",
                        name_of(roll->size_giver).text, roll->size, name_of(rank).text, size);
    }
    if (rank != TW_ANY_RANK && roll->seats[rank] != NULL) {
        return ucs_fail(&roll->reason, disagree(roll, rank, rank),
                        "two processes say that they are rank %d", rank);
    }
    if (roll->size != 0 && roll->highest >= roll->size) {
        return ucs_fail(&roll->reason, disagree(roll, roll->size_giver, roll->highest),
                        "%s says that the group has %d ranks, so there can be no rank %d",
                        name_of(roll->size_giver).text, roll->size, roll->highest);
    }
    return UCS_INPROGRESS;
}

/* The queue would take the highest free ranks, so the free ones below the result are missing. */
static int end_of_missing(const tw_roll_t *roll)
{
    int end = roll->size;

    for (int left = roll->queued; left > 0 && end > roll->member_count;) {
        left -= roll->seats[--end] == NULL;
    }
    return end;
}

static void start_if_complete(tw_roll_t *roll)
{
    int end;

    if (roll->size == 0 || roll->seated + roll->queued < roll->size) {
        return;
    }
    end = end_of_missing(roll);
    for (int rank = 0; rank < end; rank++) {
        if (roll->seats[rank] == NULL) {
            return;
        }
    }
    for (int rank = end; rank < roll->size; rank++) {
        if (roll->seats[rank] == NULL) {
            roll->seats[rank] = ucs_container_of(roll->queue.next, tw_entry_t, link);
            roll->seats[rank]->rank = rank;
            ucs_list_remove(roll->queue.next);
        }
    }
    roll->status = UCS_OK;
}

void tw_roll_add(tw_roll_t *roll, tw_entry_t *entry, int size, int member_count)
{
    if (roll->size == 0) {
        roll->size = size;
        roll->size_giver = entry->rank;
    }
    roll->highest = entry->rank > roll->highest ? entry->rank : roll->highest;
    roll->member_count = member_count > roll->member_count ? member_count : roll->member_count;
    roll->status = check(roll, entry->rank, size);
    if (roll->status != UCS_INPROGRESS) {
        return;
    }
    if (entry->rank == TW_ANY_RANK) {
        ucs_list_append(&roll->queue, &entry->link);
        roll->queued++;
    } else {
        roll->seats[entry->rank] = entry;
        roll->seated++;
    }
    start_if_complete(roll);
}

static void name_the_missing(tw_roll_t *roll)
{
    char list[MOST_NAMED * sizeof(", 1048575")] = "";
    int end = end_of_missing(roll);
    size_t used = 0;
    int count = 0;

    for (int rank = 0; rank < end; rank++) {
        if (roll->seats[rank] != NULL) {
            continue;
        }
        blame(roll, rank);
        if (count++ < MOST_NAMED) {
            used += (size_t)snprintf(list + used, sizeof(list) - used, used ? ", %d" : "%d", rank);
        }
    }
    ucs_reason_set(&roll->reason, "timed out with %d of %d ranks missing: %s %s%s", count,
                   roll->size, count == 1 ? "rank" : "ranks", list,
                   count > MOST_NAMED ? ", ..." : "");
}

void tw_roll_fail(tw_roll_t *roll, const tw_entry_t *entry, ucs_status_t status)
{
    roll->status = status;
    if (status != TW_ERR_TIMED_OUT) {
        blame(roll, entry->rank);
        ucs_reason_set(&roll->reason, "%s %s before the group had started",
                       name_of(entry->rank).text,
                       status == TW_ERR_ABORTED ? "was interrupted" : "died or left");
    } else if (roll->size == 0) {
        ucs_reason_set(&roll->reason, "timed out before any rank had given the group's size");
    } else {
        name_the_missing(roll);
    }
}
