/* One row of the table: a collective of one size, timed and checked, out of place and in place. */
#include "sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

/* A buffer with BLOCKS has one for each rank. */
enum { REDUCES = 1, SENDS_BLOCKS = 2, GETS_BLOCKS = 4, FROM_ROOT = 8, TO_ROOT = 16, APART = 32 };
enum { POISON = 0xa5 };

static const unsigned traits[COLLECTIVES] = {
    [ALL_REDUCE] = REDUCES,
    [REDUCE] = REDUCES | TO_ROOT,
    [REDUCE_SCATTER] = REDUCES | SENDS_BLOCKS,
    [ALL_GATHER] = GETS_BLOCKS,
    [ALL_TO_ALL] = SENDS_BLOCKS | GETS_BLOCKS | APART,
    [BROADCAST] = FROM_ROOT,
    [GATHER] = GETS_BLOCKS | TO_ROOT,
    [SCATTER] = SENDS_BLOCKS | FROM_ROOT,
    [SEND_RECEIVE] = APART,
};

bool is_reduction(int collective)
{
    return traits[collective] & REDUCES;
}

bool has_root(int collective)
{
    return traits[collective] & (FROM_ROOT | TO_ROOT);
}

static bool has(const row_t *row, unsigned trait)
{
    return traits[row->collective] & trait;
}

static size_t blocks(const row_t *row, unsigned sides)
{
    return has(row, sides) ? (size_t)row->ranks : 1;
}

static size_t block_bytes(const row_t *row)
{
    return row->count * type_size(row->type);
}

static int previous_rank(const row_t *row)
{
    return (row->rank + row->ranks - 1) % row->ranks;
}

static ucs_status_t call(const row_t *row)
{
    char *from = row->send, *to = row->receive;
    tw_group_t *group = row->group;
    size_t count = row->count;
    tw_request_t *sending;

    switch (row->collective) {
    case ALL_REDUCE:
        return tw_all_reduce(from, to, count, row->type, row->op, group, NULL);
    case REDUCE:
        return tw_reduce(from, to, count, row->type, row->op, row->root, group, NULL);
    case REDUCE_SCATTER:
        return tw_reduce_scatter(from, to, count, row->type, row->op, group, NULL);
    case ALL_GATHER:
        return tw_all_gather(from, to, count, row->type, group, NULL);
    case ALL_TO_ALL:
        return tw_all_to_all(from, to, count, row->type, group, NULL);
    case BROADCAST:
        return tw_broadcast(from, to, count, row->type, row->root, group, NULL);
    case GATHER:
        return tw_gather(from, to, count, row->type, row->root, group, NULL);
    case SCATTER:
        return tw_scatter(from, to, count, row->type, row->root, group, NULL);
    default:
        require(tw_send(from, count, row->type, (row->rank + 1) % row->ranks, 0, group, &sending));
        require(tw_receive(to, count, row->type, previous_rank(row), 0, group, NULL));
        return tw_request_wait(sending);
    }
}

static void prepare(const row_t *row)
{
    memset(row->receive, POISON, blocks(row, GETS_BLOCKS) * block_bytes(row));
    fill(row, row->send, blocks(row, SENDS_BLOCKS) * row->count, row->rank);
}

/* The wrong elements on all ranks together. */
static uint64_t check(const row_t *row)
{
    size_t first_index = has(row, SENDS_BLOCKS) ? (size_t)row->rank * row->count : 0;
    size_t received = has(row, TO_ROOT) && row->rank != row->root ? 0 : blocks(row, GETS_BLOCKS);
    uint64_t wrong = 0;

    for (int i = 0; i < row->options->checks; i++) {
        prepare(row);
        require(call(row));
        for (size_t block = 0; block < received; block++) {
            int source = has(row, REDUCES)       ? ALL
                         : has(row, GETS_BLOCKS) ? (int)block
                         : has(row, FROM_ROOT)   ? row->root
                                                 : previous_rank(row);

            wrong += count_wrong(row, row->receive + block * block_bytes(row), source, first_index);
        }
    }
    require(tw_all_reduce(&wrong, &wrong, 1, TW_UINT64, TW_SUM, row->group, NULL));
    return wrong;
}

static double microseconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double microseconds_a_call(const row_t *row)
{
    static const tw_op_t ops[] = {
        [ON_AVERAGE] = TW_AVG, [ON_FASTEST] = TW_MIN, [ON_SLOWEST] = TW_MAX};
    const options_t *options = row->options;
    double start, time;

    prepare(row);
    for (int i = 0; i < options->warm_ups; i++) {
        require(call(row));
    }
    require(tw_barrier(row->group, NULL));
    start = microseconds_now();
    for (int i = 0; i < options->iterations; i++) {
        require(call(row));
    }
    time = (microseconds_now() - start) / options->iterations;
    if (options->timed_on != ON_RANK_0) {
        require(
            tw_all_reduce(&time, &time, 1, TW_FLOAT64, ops[options->timed_on], row->group, NULL));
    }
    return time;
}

/* The bytes that the busiest link must carry, for each byte of the size. */
static double bus_factor(const row_t *row)
{
    double others = (row->ranks - 1.0) / row->ranks;

    return row->collective == ALL_REDUCE          ? 2 * others
           : has(row, SENDS_BLOCKS | GETS_BLOCKS) ? others
                                                  : 1;
}

static size_t size_of(const row_t *row)
{
    return blocks(row, SENDS_BLOCKS | GETS_BLOCKS) * block_bytes(row);
}

typedef struct {
    char text[96];
} figures_t;

static figures_t measure(const row_t *row, totals_t *totals)
{
    double time = microseconds_a_call(row);
    double bandwidth = (double)size_of(row) / time / 1e3;
    uint64_t wrong = check(row);
    char wrong_text[24] = "N/A";
    figures_t figures;

    if (row->options->checks > 0) {
        snprintf(wrong_text, sizeof(wrong_text), "%" PRIu64, wrong);
    }
    snprintf(figures.text, sizeof(figures.text), "%10.2f %7.2f %7.2f %6s", time, bandwidth,
             bandwidth * bus_factor(row), wrong_text);
    totals->wrong += wrong;
    totals->bus_bandwidths += bandwidth * bus_factor(row);
    totals->measurements++;
    return figures;
}

void print_heading(const row_t *row)
{
    printf("#\n# %-58s%-35s%s\n", collective_names[row->collective].name, "out-of-place",
           "  in-place");
    puts("#       size        count     type  redop  root"
         "       time   algbw   busbw #wrong       time   algbw   busbw #wrong\n"
         "#        (B)   (elements)                      "
         "       (us)  (GB/s)  (GB/s)              (us)  (GB/s)  (GB/s)");
}

void run_row(row_t *row, size_t bytes, totals_t *totals)
{
    figures_t apart, together = {"       N/A     N/A     N/A    N/A"};

    row->count = bytes / type_size(row->type) / blocks(row, SENDS_BLOCKS | GETS_BLOCKS);
    apart = measure(row, totals);
    if (!has(row, APART)) {
        char *own_block = row->receive + (size_t)row->rank * block_bytes(row) *
                                             has(row, SENDS_BLOCKS | GETS_BLOCKS);
        row_t in_place = *row;

        in_place.send = has(row, GETS_BLOCKS) ? own_block : row->receive;
        in_place.receive = has(row, SENDS_BLOCKS) ? own_block : row->receive;
        together = measure(&in_place, totals);
    }
    if (row->rank == 0) {
        printf("%12zu %12zu %8s %6s %5d %s %s\n", size_of(row), row->count,
               type_names[row->type].name, op_names[row->op].name,
               has_root(row->collective) ? row->root : -1, apart.text, together.text);
        fflush(stdout);
    }
}
