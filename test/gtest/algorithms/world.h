/* The state of a simulation, which its three files share. */
#ifndef TEST_ALGORITHMS_WORLD_H
#define TEST_ALGORITHMS_WORLD_H

#include "model.h"

/* Both pointers are NULL in a simulation without data. */
typedef struct {
    char *bytes;
    char *is_written;
    size_t length;
} sim_memory_t;

/* A host's shared memory for one piece. */
typedef struct sim_shared {
    struct sim_shared *next;
    size_t piece;
    size_t slot_bytes;
    int users; /* that have yet to finish the piece */
    sim_memory_t slots;
    sim_memory_t lines;
} sim_shared_t;

/* How far something has got: its time, and a bit for each watched rank that it has heard from. */
typedef struct {
    double time;
    uint64_t heard;
} sim_stamp_t;

/* When a sender or a receiver is free for its next message. */
typedef struct {
    double out;
    double in;
} sim_port_t;

typedef struct {
    sim_shared_t *shared;
    int arrived; /* at the meeting that is not yet complete */
    size_t meetings;
    sim_stamp_t gathering;
    sim_stamp_t met;
    sim_port_t wire;
} sim_host_t;

typedef struct sim_message sim_message_t;

typedef struct {
    int rank;
    sim_host_t *host;
    tw_call_t call;
    tw_schedule_t schedule;
    bool has_schedule;
    size_t piece;
    unsigned next_action;
    enum { SIM_READY, SIM_BLOCKED, SIM_DONE } state;
    sim_stamp_t now;
    size_t posts;
    unsigned piece_posts;
    unsigned piece_awaits;
    sim_memory_t buffers[2]; /* what the input and the output are parts of */
    sim_memory_t input;
    sim_memory_t output;
    sim_memory_t scratch;
    size_t output_written;
    sim_shared_t *shared;      /* NULL between pieces */
    sim_message_t *started[2]; /* sends, and receives */
    int unmatched;             /* how many of those hold up a wait */
    uint8_t *peers;            /* a bit for each rank */
    int peer_count;
    sim_port_t cpu;
    sim_port_t wire; /* within its host */
} sim_rank_t;

typedef struct {
    double key;
    sim_rank_t *rank;
} sim_turn_t;

typedef struct {
    const sim_case_t *what;
    const tw_layout_t *layout;
    sim_report_t report;
    uint64_t random;
    sim_rank_t *ranks;
    sim_host_t *hosts;
    sim_turn_t *turns; /* a heap of the ranks that are ready */
    int turn_count;
    sim_message_t **unmatched; /* a hash table by the two ends */
    size_t bucket_count;
    tw_schedule_t spare; /* the memory of a schedule that a rank has given up */
    sim_memory_t *parts; /* these two are for the places of one action */
    void **pointers;
    unsigned part_room;
} sim_t;

/* world.c */
__attribute__((format(printf, 3, 4))) void sim_fail(sim_t *sim, const sim_rank_t *rank,
                                                    const char *format, ...);
void sim_merge(sim_stamp_t *stamp, sim_stamp_t other);
void sim_wake(sim_t *sim, sim_rank_t *rank);
sim_rank_t *sim_next_turn(sim_t *sim);
sim_memory_t sim_memory_new(const sim_t *sim, size_t length);
sim_memory_t sim_memory_part(sim_memory_t memory, size_t offset, size_t length);
void sim_memory_free(sim_memory_t *memory);

/* Checks an access to a place. The part has no bytes if that is a fault. */
sim_memory_t sim_reach(sim_t *sim, sim_rank_t *rank, tw_place_t place, size_t length, bool writes);

/* network.c */
void sim_start_message(sim_t *sim, sim_rank_t *rank, const tw_action_t *action);

/* Ends the rank's messages, and returns true, if they can all end. */
bool sim_end_messages(sim_t *sim, sim_rank_t *rank);
void sim_drop_messages(sim_t *sim);

#endif
