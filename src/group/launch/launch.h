/*
 * Launchers: the ways in which the ranks of a new group first hear of each other. Each rank hands
 * in its card, which holds its worker's address and so a secret, and gets those of its contacts.
 * The group then spreads the other cards itself.
 */
#ifndef GROUP_LAUNCH_LAUNCH_H
#define GROUP_LAUNCH_LAUNCH_H

#include <tagwire/group.h>
#include <ucs/type/reason.h>

enum { TW_CARD_BYTES = 1088, TW_MAX_NEIGHBORS = 40, TW_MAX_CONTACTS = TW_MAX_NEIGHBORS + 1 };

typedef struct {
    size_t length;
    unsigned char bytes[TW_CARD_BYTES];
} tw_card_t;

/* Lists the other ranks at distances of 2^k either way round the ring, each once. */
static inline int tw_neighbors(int rank, int size, int neighbors[TW_MAX_NEIGHBORS])
{
    int count = 0;

    for (int distance = 1; distance < size; distance *= 2) {
        int rest = size - distance;

        neighbors[count++] = (rank + distance) % size;
        if ((rest & (rest - 1)) != 0) {
            neighbors[count++] = (rank + rest) % size;
        }
    }
    return count;
}

enum { TW_MAX_BLAMED = 64 };

typedef struct {
    /* The caller fills in these. The options are not NULL, and have their time-out. */
    const tw_group_options_t *options;
    tw_card_t card;
    int member_count; /* of a growing group, or 0: TW_ANY_RANK never gets a rank below this */

    int rank; /* the launcher's to find, unless the caller has them */
    int size;
    int contact_count; /* rank 0 first, even on rank 0, and then the other neighbors */
    int contacts[TW_MAX_CONTACTS];
    tw_card_t cards[TW_MAX_CONTACTS];

    /* After a failure, which is not logged. */
    ucs_reason_t reason;
    int blamed_count; /* the first of the ranks that are missing, have died, or disagree */
    int blamed[TW_MAX_BLAMED];
} tw_launch_t;

/* Each sleeps while it waits, and ends at the time-out or when is_interrupted says so. */
ucs_status_t tw_launch_from_env(tw_launch_t *launch);
ucs_status_t tw_launch_from_id(tw_launch_t *launch, const tw_unique_id_t *id);
ucs_status_t tw_launch_from_exchange(tw_launch_t *launch, const tw_exchange_t *exchange);

/* The size that tw_launch_from_env will find, or 0 if the environment does not say. */
int tw_launch_expected_size(void);

/*
 * Starts a meeting point on a thread of this process. It ends once it has served one group. If that
 * fails to start, latecomers are told why for the time-out in `options`, or else ten minutes.
 */
ucs_status_t tw_launch_make_id(const tw_group_options_t *options, tw_unique_id_t *id,
                               ucs_reason_t *reason);

/*
 * Encrypts bytes in place, or decrypts them, under a key that is made from `secret`. One secret
 * must never be used with the same nonce for different bytes.
 */
ucs_status_t tw_cipher_apply(const void *secret, size_t secret_length, uint64_t nonce, void *bytes,
                             size_t length, ucs_reason_t *reason);

#endif
