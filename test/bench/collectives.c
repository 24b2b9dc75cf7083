/*
 * Times collectives of float32 on Tagwire's groups or, with -DON_MPI, on MPI.
 *
 *     mpiexec -n 2 collectives [CALL]... [BYTES[k|m]]...
 *
 * With no calls or no sizes it takes them all. BYTES is a rank's largest buffer. Each line is
 * "call bytes microseconds": the median of samples, each of which counts on its slowest rank.
 * Ranks pin themselves in turn to the CPUs that they may use, so turn the launcher's binding off.
 */
#include "bench.h"

#include <ctype.h>
#include <sched.h>

typedef enum {
    ALL_REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    BROADCAST,
    ALL_TO_ALL,
    BARRIER,
    WINDOW_ALL_REDUCE,
    CALLS
} call_t;

typedef struct {
    call_t call;
    size_t each, count; /* elements for one rank, and for all */
    float *input;       /* all-reduce and broadcast work in place, and do not use it */
    float *output;
} job_t;

static int rank, ranks;

#ifdef ON_MPI
#include <dlfcn.h>
#include <mpi.h>

enum { CALLS_OFFERED = WINDOW_ALL_REDUCE };

/* MPI ends the job at any error. */
static void join(void)
{
    if (dlsym(RTLD_DEFAULT, "tw_barrier") != NULL) {
        errx(1,
             "this MPI has loaded Tagwire as its libucp, so it would be no peer to compare with");
    }
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static void leave(void)
{
    MPI_Finalize();
}

static void perform(const job_t *job)
{
    int each = (int)job->each, count = (int)job->count;

    switch (job->call) {
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(job->input, job->output, each, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case ALL_GATHER:
        MPI_Allgather(job->input, each, MPI_FLOAT, job->output, each, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case BROADCAST:
        MPI_Bcast(job->output, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
        break;
    case ALL_TO_ALL:
        MPI_Alltoall(job->input, each, MPI_FLOAT, job->output, each, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case BARRIER:
        MPI_Barrier(MPI_COMM_WORLD);
        break;
    default:
        MPI_Allreduce(MPI_IN_PLACE, job->output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
}

static void keep_greatest(double *values, int count)
{
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}
#else
#include <tagwire/group.h>

enum { CALLS_OFFERED = CALLS };

static tw_group_t *group;

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        errx(1, "%s", tw_last_error()->text);
    }
}

static void join(void)
{
    require(tw_group_from_env(&(tw_group_options_t){.is_quiet = 1}, &group));
    rank = tw_group_rank(group);
    ranks = tw_group_size(group);
}

static void leave(void)
{
    require(tw_group_destroy(group));
}

static ucs_status_t status_of(const job_t *job)
{
    float *input = job->input, *output = job->output;

    switch (job->call) {
    case REDUCE_SCATTER:
        return tw_reduce_scatter(input, output, job->each, TW_FLOAT32, TW_SUM, group, NULL);
    case ALL_GATHER:
        return tw_all_gather(input, output, job->each, TW_FLOAT32, group, NULL);
    case BROADCAST:
        return tw_broadcast(output, output, job->count, TW_FLOAT32, 0, group, NULL);
    case ALL_TO_ALL:
        return tw_all_to_all(input, output, job->each, TW_FLOAT32, group, NULL);
    case BARRIER:
        return tw_barrier(group, NULL);
    default:
        return tw_all_reduce(output, output, job->count, TW_FLOAT32, TW_SUM, group, NULL);
    }
}

static void perform(const job_t *job)
{
    require(status_of(job));
}

static void keep_greatest(double *values, int count)
{
    require(tw_all_reduce(values, values, (size_t)count, TW_FLOAT64, TW_MAX, group, NULL));
}

/* It goes with the group. */
static float *allocate_window(size_t bytes)
{
    tw_window_t *window;

    require(tw_window_create(bytes, group, &window));
    return tw_window_pointer(window, rank);
}
#endif

#define SECONDS_TO_SETTLE 0.4
#define SECONDS_FOR_A_ROW 0.25
#define SECONDS_FOR_A_BATCH 2e-3
#define SECONDS_BETWEEN_BATCHES 2e-4

enum { TRIALS = 3, LONGEST_BATCH = 20, FEWEST_SAMPLES = 5, MOST_SAMPLES = 500, MOST_SIZES = 64 };

static const char *const names[CALLS] = {
    "all_reduce", "reduce_scatter", "all_gather",        "broadcast",
    "all_to_all", "barrier",        "window_all_reduce",
};

typedef struct {
    unsigned calls; /* a bit for each */
    size_t sizes[MOST_SIZES];
    size_t size_count;
} choice_t;

/* Small whole numbers, so that sums are exact in any order. */
static float element(int owner, size_t index)
{
    return (float)(index % 1009 + (size_t)owner * 7);
}

static float sum_of_elements(size_t index)
{
    float sum = 0;

    for (int owner = 0; owner < ranks; owner++) {
        sum += element(owner, index);
    }
    return sum;
}

static float expected(const job_t *job, size_t index)
{
    size_t own_block = (size_t)rank * job->each;

    switch (job->call) {
    case REDUCE_SCATTER:
        return sum_of_elements(own_block + index);
    case ALL_GATHER:
        return element((int)(index / job->each), index % job->each);
    case BROADCAST:
        return element(0, index);
    case ALL_TO_ALL:
        return element((int)(index / job->each), own_block + index % job->each);
    default:
        return sum_of_elements(index);
    }
}

static void check(const job_t *job)
{
    bool is_in_place =
        job->call == ALL_REDUCE || job->call == WINDOW_ALL_REDUCE || job->call == BROADCAST;

    for (size_t i = 0; i < job->count; i++) {
        job->input[i] = element(rank, i);
        job->output[i] = is_in_place ? job->input[i] : -1;
    }
    perform(job);
    for (size_t i = 0; i < (job->call == REDUCE_SCATTER ? job->each : job->count); i++) {
        if (job->output[i] != expected(job, i)) {
            errx(1, "wrong result: %s of %zu elements gave rank %d %g at %zu, and not %g",
                 names[job->call], job->count, rank, job->output[i], i, expected(job, i));
        }
    }
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Gives every rank the same sorted seconds a call, so that all go on to make the same calls. */
static void sample(const job_t *job, int batch, double *seconds, int samples)
{
    for (int i = 0; i < samples; i++) {
        double start;

        perform(&(job_t){.call = BARRIER});
        start = now();
        for (int left = batch; left > 0; left--) {
            perform(job);
        }
        seconds[i] = (now() - start) / batch;
    }
    keep_greatest(seconds, samples);
    qsort(seconds, (size_t)samples, sizeof(*seconds), by_value);
}

static int within(double number, int lowest, int highest)
{
    return number > highest ? highest : number > lowest ? (int)number : lowest;
}

/* Ranks on one CPU have had unequal shares of it while starting, which the scheduler evens out. */
static void settle(void)
{
    double seconds[FEWEST_SAMPLES];
    double spent = 0;

    while (spent < SECONDS_TO_SETTLE) {
        sample(&(job_t){.call = BARRIER}, LONGEST_BATCH, seconds, FEWEST_SAMPLES);
        for (int i = 0; i < FEWEST_SAMPLES; i++) {
            spent += seconds[i] * LONGEST_BATCH;
        }
    }
}

static void time_row(job_t *job, size_t bytes)
{
    size_t share = bytes / sizeof(float) / (size_t)ranks;
    double seconds[MOST_SAMPLES];
    int batch, samples;

    job->each = share == 0 && bytes > 0 ? 1 : share;
    job->count = job->each * (size_t)ranks;
    check(job);
    sample(job, 1, seconds, TRIALS);
    batch = within(SECONDS_FOR_A_BATCH / seconds[0], 1, LONGEST_BATCH);
    samples = within(SECONDS_FOR_A_ROW / (seconds[TRIALS / 2] * batch + SECONDS_BETWEEN_BATCHES),
                     FEWEST_SAMPLES, MOST_SAMPLES);
    sample(job, batch, seconds, samples);
    check(job);
    if (rank == 0) {
        printf("%s %zu %.3f\n", names[job->call], bytes, seconds[(samples - 1) / 2] * 1e6);
        fflush(stdout); /* a run that is stopped for its slowness keeps the rows that it has */
    }
}

static size_t parse_size(char *text)
{
    char *last = &text[strlen(text) - 1];
    int shift = tolower(*last) == 'k' ? 10 : tolower(*last) == 'm' ? 20 : 0;

    if (shift != 0) {
        *last = '\0';
    }
    return parse_count(text, 1, (1U << 30) >> shift) << shift;
}

static call_t parse_call(const char *text)
{
    for (call_t call = 0; call < (call_t)CALLS_OFFERED; call++) {
        if (strcmp(text, names[call]) == 0) {
            return call;
        }
    }
    errx(2,
         "'%s' is neither a size nor all_reduce, reduce_scatter, all_gather, broadcast, "
         "all_to_all, barrier or, on Tagwire, window_all_reduce",
         text);
}

static choice_t parse_choice(char **words)
{
    static const choice_t all = {
        (1U << CALLS_OFFERED) - 1, {8, 1 << 10, 64 << 10, 1 << 20, 16 << 20}, 5};
    choice_t choice = all;
    unsigned calls = 0;
    size_t size_count = 0;

    for (; *words != NULL; words++) {
        if (!isdigit((unsigned char)**words)) {
            choice.calls = calls |= 1U << parse_call(*words);
        } else if (size_count < MOST_SIZES) {
            choice.sizes[size_count] = parse_size(*words);
            choice.size_count = ++size_count;
        } else {
            errx(2, "there are more than %d sizes", MOST_SIZES);
        }
    }
    return choice;
}

static void take_a_cpu(void)
{
    cpu_set_t set;
    int turn, position = 0;

    if (sched_getaffinity(0, sizeof(set), &set) != 0) {
        err(1, "cannot read the CPUs");
    }
    turn = rank % CPU_COUNT(&set);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &set) && position++ != turn) {
            CPU_CLR(cpu, &set);
        }
    }
    if (sched_setaffinity(0, sizeof(set), &set) != 0) {
        err(1, "cannot pin rank %d", rank);
    }
}

int main(int argc, char **argv)
{
    choice_t choice = parse_choice(argv + (argc > 0));
    float *input, *output;
    size_t room;

    join();
    take_a_cpu();
    room = (size_t)ranks * sizeof(float);
    for (size_t i = 0; i < choice.size_count; i++) {
        room = choice.sizes[i] > room ? choice.sizes[i] : room;
    }
    input = allocate(room);
    output = allocate(room);
    settle();
    for (call_t call = 0; call < (call_t)CALLS_OFFERED; call++) {
        job_t job = {.call = call, .input = input, .output = output};

        if ((choice.calls & 1U << call) == 0) {
            continue;
        }
#ifndef ON_MPI
        job.output = call == WINDOW_ALL_REDUCE ? allocate_window(room) : output;
#endif
        for (size_t i = 0; i < (call == BARRIER ? 1 : choice.size_count); i++) {
            time_row(&job, call == BARRIER ? 0 : choice.sizes[i]);
        }
    }
    leave();
    free(input);
    free(output);
    return 0;
}
