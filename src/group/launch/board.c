/*
 * Swapping cards on a board, whose records may cross a network in the clear. So the ranks first
 * agree on a key that a reader of the board cannot compute. They form a binary tree for that:
 *
 * 1. Each rank posts a public key. Its "own secret" is what it then shares with its parent. The own
 *    secret of rank 0 is random, and is the group's key.
 * 2. Each posts its own secret once for each child, encrypted under that child's. With these
 *    records of its ancestors, a rank climbs from its own secret to the group's key.
 * 3. Each posts its card, encrypted under that key.
 *
 * A rank fetches O(log size) records. Whoever can write to the board is trusted.
 */
#include <group/launch/board.h>

#include <assert.h>
#include <group/launch/cipher.h>
#include <string.h>

enum { ROUND_OF_KEYS, ROUND_OF_LINKS, ROUND_OF_CARDS };
enum { CHILDREN = 2, MAGIC = 0x31425754 /* "TWB1" */ };

typedef struct {
    uint32_t magic;
    int32_t rank;
    int32_t size;
    tw_key_t public_key;
} greeting_t;

typedef struct {
    tw_key_t for_child[CHILDREN];
} links_t;

/* Under a wrong key, the first two fields do not come out right. */
typedef struct {
    uint32_t magic;
    int32_t rank;
    unsigned char bytes[TW_CARD_BYTES];
} sealed_card_t;

static_assert(sizeof(sealed_card_t) == TW_RECORD_BYTES, "a card is the longest record");

static int parent_of(int rank)
{
    return (rank - 1) / CHILDREN;
}

static ucs_status_t post(tw_board_t *board, int round, const void *bytes, size_t length,
                         size_t longest)
{
    tw_record_t record = {.length = length};
    ucs_status_t status = tw_wait_check(board->wait, "the other ranks");

    memcpy(record.bytes, bytes, length);
    return status == UCS_OK ? board->post(board, round, &record, longest) : status;
}

static ucs_status_t blame(tw_launch_t *launch, int rank)
{
    launch->blamed[launch->blamed_count++] = rank;
    return TW_ERR_MISMATCH;
}

static ucs_status_t refuse_record(tw_launch_t *launch, int rank)
{
    return tw_launch_fail(launch, blame(launch, rank),
                          "what rank %d has posted is damaged, of another version of Tagwire, or "
                          "of another group or process with the same rank",
                          rank);
}

static ucs_status_t fetch(tw_board_t *board, int round, int rank, void *bytes, size_t length)
{
    tw_record_t record;
    ucs_status_t status = board->fetch(board, round, rank, &record);

    if (status == UCS_OK && record.length != length) {
        return refuse_record(board->wait->launch, rank);
    }
    if (status == UCS_OK) {
        memcpy(bytes, record.bytes, length);
    }
    return status;
}

static ucs_status_t fetch_greeting(tw_board_t *board, int rank, greeting_t *greeting)
{
    tw_launch_t *launch = board->wait->launch;
    ucs_status_t status = fetch(board, ROUND_OF_KEYS, rank, greeting, sizeof(*greeting));

    if (status != UCS_OK) {
        return status;
    }
    if (greeting->magic != MAGIC) {
        return refuse_record(launch, rank);
    }
    if (greeting->rank != rank) {
        return tw_launch_fail(launch, blame(launch, rank),
                              "the process in place %d of the exchange says that it is rank %d",
                              rank, greeting->rank);
    }
    if (greeting->size != launch->size) {
        blame(launch, launch->rank);
        return tw_launch_fail(launch, blame(launch, rank),
                              "rank %d says that the group has %d ranks, and rank %d says %d",
                              launch->rank, launch->size, rank, greeting->size);
    }
    return UCS_OK;
}

static ucs_status_t agree_with(tw_board_t *board, int rank, const tw_key_t *private_key,
                               tw_key_t *shared)
{
    greeting_t greeting;
    ucs_status_t status = fetch_greeting(board, rank, &greeting);

    return status == UCS_OK ? tw_key_agree(private_key, &greeting.public_key, shared,
                                           &board->wait->launch->reason)
                            : status;
}

static ucs_status_t greet(tw_board_t *board, const tw_key_t *private_key)
{
    tw_launch_t *launch = board->wait->launch;
    greeting_t greeting = {.magic = MAGIC, launch->rank, launch->size};
    ucs_status_t status = tw_key_public(private_key, &greeting.public_key, &launch->reason);

    if (status == UCS_OK) {
        status = post(board, ROUND_OF_KEYS, &greeting, sizeof(greeting), sizeof(greeting));
    }
    /* If all ranks see a mistake, none is left waiting in the next round. */
    for (int rank = 0; status == UCS_OK && board->has_all && rank < launch->size; rank++) {
        status = fetch_greeting(board, rank, &greeting);
    }
    return status;
}

static ucs_status_t link_children(tw_board_t *board, const tw_key_t *private_key,
                                  const tw_key_t *own)
{
    tw_launch_t *launch = board->wait->launch;
    int first = CHILDREN * launch->rank + 1;
    ucs_status_t status = UCS_OK;
    links_t links = {0};

    for (int i = 0; status == UCS_OK && i < CHILDREN && first + i < launch->size; i++) {
        tw_key_t shared;

        links.for_child[i] = *own;
        status = agree_with(board, first + i, private_key, &shared);
        if (status == UCS_OK) {
            status = tw_cipher_apply(&shared, sizeof(shared), 0, &links.for_child[i], sizeof(*own),
                                     &launch->reason);
        }
    }
    return status == UCS_OK ? post(board, ROUND_OF_LINKS, &links, sizeof(links), sizeof(links))
                            : status;
}

static ucs_status_t agree_on_key(tw_board_t *board, tw_key_t *key)
{
    tw_launch_t *launch = board->wait->launch;
    tw_key_t private_key = tw_key_new();
    ucs_status_t status = greet(board, &private_key);

    *key = tw_key_new();
    if (status == UCS_OK && launch->rank > 0) {
        status = agree_with(board, parent_of(launch->rank), &private_key, key);
    }
    if (status == UCS_OK) {
        status = link_children(board, &private_key, key);
    }
    for (int rank = launch->rank; status == UCS_OK && rank > 0; rank = parent_of(rank)) {
        links_t links;
        tw_key_t *parents = &links.for_child[(rank - 1) % CHILDREN];

        status = fetch(board, ROUND_OF_LINKS, parent_of(rank), &links, sizeof(links));
        if (status == UCS_OK) {
            status = tw_cipher_apply(key, sizeof(*key), 0, parents, sizeof(*key), &launch->reason);
            *key = *parents;
        }
    }
    return status;
}

static ucs_status_t post_card(tw_board_t *board, const tw_key_t *key)
{
    tw_launch_t *launch = board->wait->launch;
    sealed_card_t sealed = {.magic = MAGIC, launch->rank};
    size_t length = offsetof(sealed_card_t, bytes) + launch->card.length;
    ucs_status_t status;

    memcpy(sealed.bytes, launch->card.bytes, launch->card.length);
    status = tw_cipher_apply(key, sizeof(*key), launch->rank, &sealed, length, &launch->reason);
    return status == UCS_OK ? post(board, ROUND_OF_CARDS, &sealed, length, sizeof(sealed)) : status;
}

static ucs_status_t fetch_card(tw_board_t *board, const tw_key_t *key, int rank, tw_card_t *card)
{
    tw_launch_t *launch = board->wait->launch;
    sealed_card_t sealed = {0};
    tw_record_t record;
    ucs_status_t status = board->fetch(board, ROUND_OF_CARDS, rank, &record);

    if (status == UCS_OK) {
        memcpy(&sealed, record.bytes, record.length);
        status = tw_cipher_apply(key, sizeof(*key), rank, &sealed, record.length, &launch->reason);
    }
    if (status != UCS_OK) {
        return status;
    }
    if (record.length < offsetof(sealed_card_t, bytes) || sealed.magic != MAGIC ||
        sealed.rank != rank) {
        return refuse_record(launch, rank);
    }
    card->length = record.length - offsetof(sealed_card_t, bytes);
    memcpy(card->bytes, sealed.bytes, card->length);
    return UCS_OK;
}

ucs_status_t tw_board_swap_cards(tw_board_t *board)
{
    tw_launch_t *launch = board->wait->launch;
    ucs_status_t status = tw_launch_check_place(launch, false);
    tw_key_t key;

    if (status != UCS_OK) {
        return status;
    }
    if (launch->size == 1) {
        return tw_launch_alone(launch);
    }
    status = agree_on_key(board, &key);
    if (status == UCS_OK) {
        status = post_card(board, &key);
    }
    launch->contact_count = tw_contacts(launch->rank, launch->size, launch->contacts);
    for (int i = 0; status == UCS_OK && i < launch->contact_count; i++) {
        status = fetch_card(board, &key, launch->contacts[i], &launch->cards[i]);
    }
    return status;
}
