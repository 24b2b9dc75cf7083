/*
 * A board is somebody else's store, where each rank posts a record for the others to fetch: that of
 * PMI, PMIx or the caller. A launch takes a few rounds, with one record from each rank in each.
 */
#ifndef GROUP_LAUNCH_BOARD_H
#define GROUP_LAUNCH_BOARD_H

#include <group/launch/common.h>

enum { TW_RECORD_BYTES = TW_CARD_BYTES + 8 };

typedef struct {
    size_t length;
    unsigned char bytes[TW_RECORD_BYTES];
} tw_record_t;

typedef struct tw_board {
    tw_wait_t *wait;
    /* Collective, and may wait for the other ranks. No rank's record is longer than `longest`. */
    ucs_status_t (*post)(struct tw_board *board, int round, const tw_record_t *record,
                         size_t longest);
    /* Gets a rank's record of the latest round, and waits for it if `post` has not. */
    ucs_status_t (*fetch)(struct tw_board *board, int round, int rank, tw_record_t *record);
    bool has_all; /* `post` brings every rank's record here */
} tw_board_t;

/* Gets the contacts' cards, for a launch that has its rank and size. */
ucs_status_t tw_board_swap_cards(tw_board_t *board);

#endif
