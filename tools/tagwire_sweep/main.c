/* Joining the group, getting the buffers, and going through the rows that the options ask for. */
#include "sweep.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { PAGE = 4096 };

static size_t next_size(const options_t *options, size_t size)
{
    return options->factor == 1 ? size + options->step : size == 0 ? 1 : size * options->factor;
}

static size_t last_size(const options_t *options)
{
    size_t size = options->least;

    if (options->factor == 1) {
        return options->most - (options->most - size) % options->step;
    }
    while (next_size(options, size) <= options->most) {
        size = next_size(options, size);
    }
    return size;
}

/* The number after `label` at the start of a line. Infinity if there is none. */
static double number_in(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    double number = INFINITY;
    char line[256];

    while (file != NULL && fgets(line, sizeof(line), file) != NULL) {
        if (strncmp(line, label, strlen(label)) == 0) {
            sscanf(line + strlen(label), "%lf", &number);
        }
    }
    if (file != NULL) {
        fclose(file);
    }
    return number;
}

/* Linux would grant more than it has, and kill a process once the pages are touched. */
static bool fits_in_memory(const row_t *row, size_t bytes)
{
    double available = fmin(number_in("/proc/meminfo", "MemAvailable:") * 1024,
                            number_in("/sys/fs/cgroup/memory.max", ""));
    int host = tw_group_host(row->group, row->rank), neighbors = 0;

    for (int rank = 0; rank < row->ranks; rank++) {
        if (tw_group_host(row->group, rank) == host) {
            if (rank < row->rank) {
                return true; /* the host's first rank answers for it */
            }
            neighbors++;
        }
    }
    if ((double)bytes * neighbors > available) {
        warnx("two buffers for each of %d ranks need %.1f GiB, and rank %d's host has %.1f GiB "
              "available; lower -e",
              neighbors, (double)bytes * neighbors / 0x1p30, row->rank, available / 0x1p30);
        return false;
    }
    return true;
}

/* One rank explains a refusal, and all of them end together. */
static void refuse_the_impossible(const row_t *row, size_t bytes)
{
    int32_t is_possible = fits_in_memory(row, bytes);

    if (row->rank == 0 && row->options->root >= row->ranks) {
        warnx("there is no rank %d for -r: the last is %d", row->options->root, row->ranks - 1);
        is_possible = false;
    }
    require(tw_all_reduce(&is_possible, &is_possible, 1, TW_INT32, TW_MIN, row->group, NULL));
    if (!is_possible) {
        tw_group_destroy(row->group);
        exit(EXIT_USAGE);
    }
}

static void allocate_buffers(row_t *row)
{
    size_t each = (last_size(row->options) / PAGE + 1) * PAGE;
    tw_window_t *window;

    refuse_the_impossible(row, 2 * each);
    if (row->options->on_window) {
        require(tw_window_create(2 * each, row->group, &window));
        row->send = tw_window_pointer(window, row->rank);
    } else if ((row->send = aligned_alloc(PAGE, 2 * each)) == NULL) {
        err(EXIT_FAILURE, "cannot allocate two buffers of %zu bytes", each);
    }
    row->receive = row->send + each;
}

static bool is_chosen(int choice, int value)
{
    return choice == ALL || choice == value;
}

static void sweep_collective(row_t *row, totals_t *totals)
{
    const options_t *options = row->options;
    int op = is_reduction(row->collective) ? options->op : NO_OP;
    int root = has_root(row->collective) ? options->root : 0;

    for (row->type = 0; row->type < TYPES; row->type++) {
        for (row->op = 0; row->op < (op == NO_OP ? NO_OP + 1 : OPS); row->op++) {
            if (!is_chosen(options->type, row->type) || !is_chosen(op, row->op) ||
                !op_fits(row->type, row->op)) {
                continue;
            }
            for (size_t size = options->least; size <= options->most;
                 size = next_size(options, size)) {
                for (row->root = 0; row->root < row->ranks; row->root++) {
                    if (is_chosen(root, row->root)) {
                        run_row(row, size, totals);
                    }
                }
            }
        }
    }
}

static void print_totals(const options_t *options, const totals_t *totals)
{
    if (options->checks > 0) {
        printf("# Out of bounds values : %" PRIu64 " %s\n", totals->wrong,
               totals->wrong == 0 ? "OK" : "FAILED");
    }
    printf("# Avg bus bandwidth    : %g\n", totals->bus_bandwidths / (double)totals->measurements);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        errx(EXIT_FAILURE, "cannot write the results");
    }
}

static int count_hosts(const tw_group_t *group)
{
    int count = 0;

    for (int rank = 0; rank < tw_group_size(group); rank++) {
        count += tw_group_host(group, rank) == count;
    }
    return count;
}

int main(int argc, char **argv)
{
    options_t options = parse_options(argc, argv);
    tw_group_options_t group_options = {.timeout = options.timeout, .is_quiet = 1};
    row_t row = {.options = &options};
    totals_t totals = {0};

    if (options.local_ranks > 0) {
        row.group = fork_ranks(options.local_ranks, &group_options);
    } else if (tw_group_from_env(&group_options, &row.group) != UCS_OK) {
        errx(EXIT_FAILURE, "%s\n(--local RANKS needs no launcher)", tw_last_error()->text);
    }
    row.rank = tw_group_rank(row.group);
    row.ranks = tw_group_size(row.group);
    allocate_buffers(&row);
    if (row.rank == 0) {
        printf("# ranks: %d, hosts: %d, memory: %s, warm-up calls: %d, timed calls: %d, checked "
               "calls: %d\n",
               row.ranks, count_hosts(row.group), options.on_window ? "window" : "ordinary",
               options.warm_ups, options.iterations, options.checks);
    }
    for (row.collective = 0; row.collective < COLLECTIVES; row.collective++) {
        if (is_chosen(options.collective, row.collective)) {
            if (row.rank == 0) {
                print_heading(&row);
            }
            sweep_collective(&row, &totals);
        }
    }
    if (row.rank == 0) {
        print_totals(&options, &totals);
    }
    /* A launcher kills the other ranks once one has failed, so none ends before the report. */
    require(tw_barrier(row.group, NULL));
    require(tw_group_destroy(row.group));
    free(options.on_window ? NULL : row.send);
    return totals.wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
