/* tagwire_sweep times and checks collectives over a range of sizes. */
#ifndef SWEEP_H
#define SWEEP_H

#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire/group.h>

enum {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    GATHER,
    SCATTER,
    SEND_RECEIVE,
    COLLECTIVES
};
enum { TYPES = TW_FLOAT8_E5M2 + 1, OPS = TW_BXOR + 1, ALL = -1, NO_OP = OPS, EXIT_USAGE = 2 };
enum { ON_RANK_0, ON_AVERAGE, ON_FASTEST, ON_SLOWEST };

typedef struct {
    const char *name, *alias;
} name_t;

extern const name_t collective_names[COLLECTIVES], type_names[TYPES], op_names[OPS + 1];

typedef struct {
    size_t least, most, step, factor;
    int collective, type, op, root; /* each may be ALL */
    int iterations, warm_ups, checks, timed_on, timeout, local_ranks;
    bool on_window;
} options_t;

typedef struct {
    const options_t *options;
    tw_group_t *group;
    int rank, ranks;
    char *send, *receive;
    int collective, type, op, root;
    size_t count; /* of one rank's block */
} row_t;

static inline void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        errx(EXIT_FAILURE, "%s", tw_last_error()->text);
    }
}

/* options.c */
options_t parse_options(int argc, char **argv);

/* local.c: returns in each of the new processes. The caller's own waits for them, and exits. */
tw_group_t *fork_ranks(int ranks, const tw_group_options_t *options);

/* pattern.c. A source is a rank, whose input is meant, or ALL for the result of the operation. */
size_t type_size(int type);
bool op_fits(int type, int op);
void fill(const row_t *row, char *buffer, size_t count, int source);
uint64_t count_wrong(const row_t *row, const char *buffer, int source, size_t first_index);

/* row.c */
typedef struct {
    uint64_t wrong, measurements;
    double bus_bandwidths;
} totals_t;

bool is_reduction(int collective);
bool has_root(int collective);
void print_heading(const row_t *row);
void run_row(row_t *row, size_t bytes, totals_t *totals);

#endif
