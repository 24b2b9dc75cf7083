/*
 * A program on a worker, which uses every service on one endpoint in the order that it is told to.
 * Each buffer is a block of its own that is freed when its request completes, so that the
 * sanitizer sees any later use. Each request must complete exactly once.
 */
#ifndef TEST_FUZZ_PROGRAM_H
#define TEST_FUZZ_PROGRAM_H

#include "support.h"

typedef enum {
    PROGRAM_NOTHING,
    PROGRAM_CONNECT,
    PROGRAM_LISTEN,
    PROGRAM_DIAL,
    PROGRAM_TAG_SEND,
    PROGRAM_SYNC_SEND,
    PROGRAM_TAG_RECEIVE,
    PROGRAM_PROBE,
    PROGRAM_STREAM_SEND,
    PROGRAM_STREAM_RECEIVE,
    PROGRAM_AM_SEND,
    PROGRAM_AM_TAKE, /* of a message that a handler has kept */
    PROGRAM_PUT,
    PROGRAM_GET,
    PROGRAM_ATOMIC,
    PROGRAM_FLUSH,
    PROGRAM_FENCE,
    PROGRAM_CANCEL,
    PROGRAM_CLOSE,
    PROGRAM_ARM,
    PROGRAM_WAIT,
    PROGRAM_ACTIONS
} program_action_t;

/* The byte that goes with an action. */
enum {
    PROGRAM_SIZE_MASK = 7, /* chooses among some lengths, from none to more than a window */
    PROGRAM_SCATTERED = 1 << 3,
    PROGRAM_OTHERWISE = 1 << 4, /* a forced close, a wildcard, a handler that keeps, and so on */
    PROGRAM_OWN_REQUEST = 1 << 5,
    PROGRAM_REPLYING = 1 << 6, /* on the endpoint that a handler last saw */
};

enum { PROGRAM_REGION_BYTES = 1 << 17, PROGRAM_MOST_OPERATIONS = 64, PROGRAM_MOST_KEPT = 8 };
enum { PROGRAM_LISTENER_PORT = 5000, PROGRAM_DIALED_PORT = 5001 };

/* What stays the same from one run of a program to the next. */
typedef struct program_home {
    ucp_context_h context;
    uint64_t entropy;
    uint16_t listener_port;
    char *region;
    void *key;
    ucp_address_t *address;
    const struct program_home *peer;
} program_home_t;

typedef struct program program_t;

program_t *program_start(const program_home_t *home);
ucp_worker_h program_worker(const program_t *program);
void program_act(program_t *program, program_action_t action, uint8_t argument);
/* Progress, until there is nothing to do. False if there was nothing from the start. */
bool program_settle(program_t *program);
/* With `is_tidy` it closes and cancels first; without, it only destroys the worker. */
void program_end(program_t *program, bool is_tidy);

#endif
