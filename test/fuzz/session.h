/*
 * A session: a real worker with a program on it, and a peer whose every byte comes from the input.
 * The input is a byte of options and then steps, each after a mark. A step is a kind and its
 * bytes: an action of the program, or something for the peer to send. Seeds are recorded from what
 * a real peer sends. A target supplies the functions at the end, for its transport.
 */
#ifndef TEST_FUZZ_SESSION_H
#define TEST_FUZZ_SESSION_H

#include "program.h"

/* The bits of a step's kind. */
enum {
    STEP_WAY_MASK = 3,      /* 0 for an action; the others are the target's to define */
    STEP_REPAIRED = 1 << 2, /* the target corrects lengths and numbers that must agree */
    STEP_HURRIED = 1 << 3,  /* the worker makes no progress before the next step */
    STEP_OWN_SHIFT = 4      /* the target's own bits */
};

/* steps.c */
extern const char step_mark[3];
uct_bytes_t step_next(uct_bytes_t *input);

/* How the two came to be connected. */
typedef enum { PEER_CONNECTS, VICTIM_CONNECTS, PEER_DIALS, VICTIM_DIALS } session_opening_t;

typedef struct {
    const char *transports;
    bool has_listeners;
    size_t header_at; /* in a step that holds a message */
    /* For each input, with a new worker. */
    void (*begin)(ucp_worker_h victim);
    void (*send)(unsigned kind, uct_bytes_t bytes);
    void (*hang_up)(void);
    /* While recording: the steps for what the victim is given. Any may be NULL. */
    void (*record_opening)(session_opening_t opening);
    void (*record_offer)(uct_bytes_t offer, bool is_to_listener);
    void (*record_message)(const uct_message_t *message);
} session_transport_t;

extern const session_transport_t session_transport;

/* Adds a step to the seed that is being recorded, and further bytes to that step. */
void session_record(unsigned kind, const void *bytes, size_t length);
void session_record_more(const void *bytes, size_t length);

/* Of a payload, what is worth having in a seed: passes and shares. The rest is only counted. */
static inline uct_bytes_t session_payload(const uct_message_t *message)
{
    return (uct_bytes_t){message->data, message->length <= 64 ? message->at_hand : 0};
}

/* Copies out the peer's or the victim's address for a transport. */
void session_address(bool of_peer, const uct_transport_t *transport, void *address, size_t size);

#endif
