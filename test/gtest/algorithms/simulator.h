/* Runs every rank's schedules for one call in a single thread, and checks schedule.h's rules. */
#ifndef TEST_ALGORITHMS_SIMULATOR_H
#define TEST_ALGORITHMS_SIMULATOR_H

#include <tagwire/group.h>

BEGIN_C_DECLS

#include <group/algorithms/schedule.h>

/* In an uneven all-to-all, ranks that are this far apart have the same counts, to save memory. */
enum { SIM_COUNT_PERIOD = 251 };

/* How ranks take turns. */
typedef enum {
    SIM_AT_RANDOM,
    SIM_BY_CLOCK,
    /*
     * Piece by piece, in the order of ranks, and each for as long as it can go on. Few ranks then
     * hold a schedule at once, so a call fits in memory even if each rank deals with every other.
     */
    SIM_IN_SWEEPS
} sim_order_t;

typedef struct {
    const tw_layout_t *layout;
    const tw_algorithm_t *algorithm;
    tw_call_t call;
    /* Of an uneven all-to-all: size + 1 offsets for each rank of one period in turn. */
    const size_t *all_input_offsets;
    const size_t *all_output_offsets;
    sim_order_t order;
    uint64_t seed;      /* for the data, the interleaving, and which ranks work in place */
    bool is_rendezvous; /* a send ends only once its receive has started */
    bool lacks_data;    /* places are only checked, so that a call can be of any length */
} sim_case_t;

typedef struct {
    char fault[200]; /* the first, or empty */
    double seconds;  /* by the virtual clock */
    int most_peers;
    unsigned most_actions; /* in a piece */
} sim_report_t;

sim_report_t sim_run(const sim_case_t *what);

END_C_DECLS

#endif
