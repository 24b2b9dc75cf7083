/* Launching through the caller's own all_gather, or set and get. */
#include <group/launch/board.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    tw_board_t board;
    const tw_exchange_t *calls;
    char *gathered; /* the start of each rank's tw_record_t */
    size_t stride;
} exchange_t;

typedef struct {
    char text[48];
} key_name_t;

static key_name_t name_of(int round, int rank)
{
    key_name_t name;

    snprintf(name.text, sizeof(name.text), "tagwire/%d/%d", round, rank);
    return name;
}

static ucs_status_t outcome(tw_board_t *board, int result, const char *call, const char *key)
{
    return result == 0 ? UCS_OK
                       : tw_launch_fail(board->wait->launch, UCS_ERR_IO_ERROR,
                                        "the exchange's %s%s returned %d", call, key, result);
}

static ucs_status_t set_record(tw_board_t *board, int round, const tw_record_t *record,
                               size_t longest)
{
    const tw_exchange_t *calls = ucs_container_of(board, exchange_t, board)->calls;
    key_name_t key = name_of(round, board->wait->launch->rank);

    (void)longest;
    return outcome(board, calls->set(key.text, record->bytes, record->length, calls->arg),
                   "set of ", key.text);
}

static ucs_status_t get_record(tw_board_t *board, int round, int rank, tw_record_t *record)
{
    const tw_exchange_t *calls = ucs_container_of(board, exchange_t, board)->calls;
    tw_launch_t *launch = board->wait->launch;
    key_name_t key = name_of(round, rank);
    ucs_status_t status = tw_wait_check(board->wait, "the other ranks");

    record->length = sizeof(record->bytes);
    if (status == UCS_OK) {
        status = outcome(board, calls->get(key.text, record->bytes, &record->length, calls->arg),
                         "get of ", key.text);
    }
    if (status == UCS_ERR_IO_ERROR) {
        launch->blamed[launch->blamed_count++] = rank;
        ucs_reason_add(&launch->reason, "has rank %d started?", rank);
    }
    if (record->length > sizeof(record->bytes)) {
        record->length = 0; /* which no round accepts */
    }
    return status;
}

static ucs_status_t gather_records(tw_board_t *board, int round, const tw_record_t *record,
                                   size_t longest)
{
    exchange_t *exchange = ucs_container_of(board, exchange_t, board);
    const tw_exchange_t *calls = exchange->calls;

    (void)round;
    free(exchange->gathered);
    exchange->stride = offsetof(tw_record_t, bytes) + longest;
    exchange->gathered = calloc((size_t)board->wait->launch->size, exchange->stride);
    if (exchange->gathered == NULL) {
        return ucs_fail_memory(&board->wait->launch->reason);
    }
    return outcome(board,
                   calls->all_gather(record, exchange->gathered, exchange->stride, calls->arg),
                   "all_gather", "");
}

static ucs_status_t pick_record(tw_board_t *board, int round, int rank, tw_record_t *record)
{
    exchange_t *exchange = ucs_container_of(board, exchange_t, board);

    (void)round;
    memcpy(record, exchange->gathered + (size_t)rank * exchange->stride, exchange->stride);
    if (record->length > exchange->stride - offsetof(tw_record_t, bytes)) {
        record->length = 0;
    }
    return UCS_OK;
}

ucs_status_t tw_launch_from_exchange(tw_launch_t *launch, const tw_exchange_t *exchange)
{
    tw_wait_t wait = tw_wait_begin(launch);
    exchange_t own = {.calls = exchange};
    ucs_status_t status;

    if (exchange != NULL && exchange->all_gather != NULL) {
        own.board = (tw_board_t){&wait, gather_records, pick_record, true};
    } else if (exchange != NULL && exchange->set != NULL && exchange->get != NULL) {
        own.board = (tw_board_t){&wait, set_record, get_record, false};
    } else {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                              "an exchange needs all_gather, or both set and get");
    }
    status = tw_board_swap_cards(&own.board);
    free(own.gathered);
    return status;
}
