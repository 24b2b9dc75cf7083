/* The command line, and the client's and the server's part in a run. */
#include "perftest.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_MESSAGE ((uint64_t)1 << 40)
#define SECONDS_PER_SIZE 0.25 /* of a local run with no -n */
#define SECONDS_PER_REPORT 1.0

enum { CHECKED_MESSAGES = 3, DEFAULT_ITERATIONS = 1000000, LOCAL = 256 };

static const char usage[] =
    "Usage: ucx_perftest [-p PORT] [-c CPU]        the server\n"
    "       ucx_perftest HOST -t TEST [OPTION]...  the client\n"
    "       ucx_perftest --local [OPTION]...       both sides; sweeps sizes unless -s is given\n"
    "  -t TEST   see below (with --local: tag_lat)\n"
    "  -s SIZE   bytes in a message; k, m and g may follow, and a list is added up (8)\n"
    "  -n COUNT  iterations (1000000; with --local, a quarter of a second's worth)\n"
    "  -w COUNT  iterations to warm up with (up to 10000, or a tenth of a second's worth)\n"
    "  -O COUNT  operations in flight (64 for the _bw tests, else 1)\n"
    "  -m TYPE   memory: host, cuda or cuda-managed; SEND,RECV names one for each buffer (host)\n"
    "  -c CPUS   pin to a CPU; with --local, name two, as in 0,1\n"
    "  -p PORT   the server's TCP port (13337)\n"
    "  -f        print only final results\n"
    "  -v        print CSV\n"
    "Each size is first checked byte for byte. Latency is half a round trip.\n"
    "Tests:\n";

static const uint64_t swept_sizes[] = {8, 64, 256, 1 << 10, 8 << 10, 64 << 10, 1 << 20, 16 << 20};

typedef struct {
    const char *host;
    char port[sizeof("65535")];
    const char *test;
    bool is_local;
    bool only_final;
    format_t format;
    int64_t size; /* these four: -1 if not given */
    int64_t iterations;
    int64_t warm_up;
    int64_t window;
    int64_t cpus[2];
    memory_t outgoing_memory;
    memory_t incoming_memory;
} options_t;

static void print_usage(FILE *stream)
{
    fputs(usage, stream);
    for (const test_t *test = tests; test->name != NULL; test++) {
        fprintf(stream, "  %-13s %s\n", test->name, test->description);
    }
}

static int64_t parse_number(int option, const char *text, uint64_t lowest, uint64_t highest)
{
    static const char units[] = "kmg";
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = *end != '\0' ? strchr(units, tolower((unsigned char)*end)) : NULL;

    if (unit != NULL && value <= highest) {
        value = value > highest >> (10 * (unit - units + 1)) ? UINT64_MAX
                                                             : value << (10 * (unit - units + 1));
        end++;
        end += strcasecmp(end, "b") == 0 || strcasecmp(end, "ib") == 0 ? strlen(end) : 0;
    }
    if (!isdigit((unsigned char)*text) || *end != '\0' || value < lowest || value > highest) {
        fail("-%c takes a number from %" PRIu64 " to %" PRIu64 ", and not '%s'", option, lowest,
             highest, text);
    }
    return (int64_t)value;
}

static memory_t parse_memory(const char *text)
{
    for (memory_t type = MEMORY_HOST; type < MEMORY_COUNT; type++) {
        if (strcasecmp(text, memory_names[type]) == 0) {
            return type;
        }
    }
    fail("-m takes host, cuda or cuda-managed, or two as in cuda,host, and not '%s'", text);
}

static void parse_option(int letter, options_t *options)
{
    switch (letter) {
    case 't':
        options->test = optarg;
        break;
    case 's':
        for (options->size = 0; optarg != NULL;) {
            options->size += parse_number(letter, strsep(&optarg, ","), 0,
                                          LONGEST_MESSAGE - (uint64_t)options->size);
        }
        break;
    case 'n':
        options->iterations = parse_number(letter, optarg, 1, INT64_MAX);
        break;
    case 'w':
        options->warm_up = parse_number(letter, optarg, 0, INT64_MAX);
        break;
    case 'O':
        options->window = parse_number(letter, optarg, 1, LONGEST_WINDOW);
        break;
    case 'c':
        options->cpus[0] = parse_number(letter, strsep(&optarg, ","), 0, CPU_SETSIZE - 1);
        options->cpus[1] = optarg != NULL ? parse_number(letter, optarg, 0, CPU_SETSIZE - 1) : -1;
        break;
    case 'm':
        options->outgoing_memory = parse_memory(strsep(&optarg, ","));
        options->incoming_memory = optarg != NULL ? parse_memory(optarg) : options->outgoing_memory;
        break;
    case 'p':
        snprintf(options->port, sizeof(options->port), "%d",
                 (uint16_t)parse_number(letter, optarg, 0, UINT16_MAX));
        break;
    case 'f':
        options->only_final = true;
        break;
    case 'v':
        options->format = FORMAT_CSV;
        break;
    case LOCAL:
        options->is_local = true;
        break;
    default:
        print_usage(letter == 'h' ? stdout : stderr);
        exit(letter == 'h' ? EXIT_SUCCESS : 2);
    }
}

static void pin(int64_t cpu)
{
    cpu_set_t set;

    if (cpu >= 0) {
        CPU_ZERO(&set);
        CPU_SET(cpu, &set);
        if (sched_setaffinity(0, sizeof(set), &set) != 0) {
            fail("cannot run on CPU %" PRId64 ": %s", cpu, strerror(errno));
        }
    }
}

static plan_t make_plan(options_t *options)
{
    const char *name = options->test == NULL && options->is_local ? tests[0].name : options->test;
    uint32_t test = 0;

    while (name != NULL && tests[test].name != NULL && strcmp(tests[test].name, name) != 0) {
        test++;
    }
    if (name == NULL || tests[test].name == NULL) {
        fail("-t needs one of the tests that -h lists");
    }
    if (options->size < 0 && (!options->is_local || (tests[test].features & UCP_FEATURE_AMO64))) {
        options->size = sizeof(uint64_t);
    }
    if ((tests[test].features & UCP_FEATURE_AMO64) && options->size != 4 && options->size != 8) {
        fail("%s takes -s 4 or -s 8", name);
    }
    if ((tests[test].features & (UCP_FEATURE_RMA | UCP_FEATURE_STREAM)) && options->size == 0) {
        fail("%s needs at least one byte", name);
    }
    if (test_needs_host_memory(&tests[test]) &&
        (options->outgoing_memory != MEMORY_HOST || options->incoming_memory != MEMORY_HOST)) {
        fail("%s takes only -m host", name);
    }
    return (plan_t){PLAN_VERSION,
                    test,
                    options->size >= 0
                        ? (uint64_t)options->size
                        : swept_sizes[sizeof(swept_sizes) / sizeof(*swept_sizes) - 1],
                    options->window > 0 ? (uint64_t)options->window : tests[test].default_window,
                    options->outgoing_memory,
                    options->incoming_memory};
}

static void run(peer_t *peer, job_t job, samples_t *samples)
{
    peer_agree(peer, &job, sizeof(job));
    tests[peer->plan.test].run(peer, &tests[peer->plan.test], &job, samples);
}

/* Returns the seconds that an iteration took in the end. */
static double warm_up(peer_t *peer, uint64_t size, int64_t wanted, samples_t *samples)
{
    uint64_t left = wanted >= 0 ? (uint64_t)wanted : 10000;
    double start = now();
    double pace;

    run(peer, (job_t){size, CHECKED_MESSAGES, true}, samples);
    pace = (now() - start) / CHECKED_MESSAGES;
    for (uint64_t count = peer->plan.window; left > 0 && (wanted >= 0 || now() - start < 0.1);
         count *= 2) {
        double since = now();

        count = count < left ? count : left;
        run(peer, (job_t){size, count, false}, samples);
        pace = (now() - since) / (double)count;
        left -= count;
    }
    return pace;
}

static uint64_t windows_in(const peer_t *peer, double seconds, double pace)
{
    return ((uint64_t)(seconds / pace) / peer->plan.window + 1) * peer->plan.window;
}

static void measure(peer_t *peer, const options_t *options, uint64_t size, samples_t *samples)
{
    double pace = warm_up(peer, size, options->warm_up, samples);
    uint64_t batch = windows_in(peer, SECONDS_PER_REPORT, pace);
    uint64_t total =
        options->is_local ? windows_in(peer, SECONDS_PER_SIZE, pace) : DEFAULT_ITERATIONS;
    job_t done = {size, 0, false};

    total = options->iterations > 0 ? (uint64_t)options->iterations : total;
    if (size > 0 &&
        (options->outgoing_memory == MEMORY_CUDA || options->incoming_memory == MEMORY_CUDA)) {
        report_copies(size, memory_measure_copies(size));
    }
    samples->count = 0;
    samples->sum = 0;
    while (done.iterations < total) {
        uint64_t count = batch < total - done.iterations ? batch : total - done.iterations;

        run(peer, (job_t){size, count, false}, samples);
        done.iterations += count;
        if (done.iterations == total || !options->only_final) {
            report_row(options->format, done.iterations == total ? "Final:" : "so far:", &done,
                       samples);
        }
    }
}

static void lead(peer_t *peer, const options_t *options)
{
    static samples_t samples;

    peer_agree(peer, &peer->plan, sizeof(peer->plan));
    peer_open(peer);
    report_heading(options->format);
    if (options->size >= 0) {
        measure(peer, options, (uint64_t)options->size, &samples);
    }
    for (size_t i = 0; options->size < 0 && i < sizeof(swept_sizes) / sizeof(*swept_sizes); i++) {
        measure(peer, options, swept_sizes[i], &samples);
    }
    peer_agree(peer, &(job_t){0}, sizeof(job_t));
    peer_close(peer);
}

static void serve(int socket)
{
    peer_t peer = {.socket = socket};
    uint32_t test_count = 0;
    job_t job;

    while (tests[test_count].name != NULL) {
        test_count++;
    }
    peer_agree(&peer, &peer.plan, sizeof(peer.plan));
    if (peer.plan.version != PLAN_VERSION || peer.plan.test >= test_count ||
        peer.plan.longest > LONGEST_MESSAGE || peer.plan.window - 1 >= LONGEST_WINDOW ||
        peer.plan.outgoing_memory >= MEMORY_COUNT || peer.plan.incoming_memory >= MEMORY_COUNT) {
        fail("the client is not this ucx_perftest");
    }
    peer_open(&peer);
    for (peer_agree(&peer, &job, sizeof(job)); job.iterations > 0;
         peer_agree(&peer, &job, sizeof(job))) {
        if (job.size > peer.plan.longest) {
            fail("the client asked for more than it planned");
        }
        tests[peer.plan.test].run(&peer, &tests[peer.plan.test], &job, NULL);
    }
    peer_close(&peer);
}

static int run_both_sides(peer_t *peer, const options_t *options)
{
    int sockets[2];
    int status;
    pid_t server;

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0 || (server = fork()) < 0) {
        fail("cannot start the second process: %s", strerror(errno));
    }
    close(sockets[server == 0 ? 0 : 1]);
    pin(options->cpus[server == 0]);
    if (server == 0) {
        serve(sockets[1]);
        return EXIT_SUCCESS;
    }
    peer->socket = sockets[0];
    lead(peer, options);
    return waitpid(server, &status, 0) == server && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    static const struct option long_options[] = {
        {"local", no_argument, NULL, LOCAL}, {"help", no_argument, NULL, 'h'}, {0}};
    options_t options = {.port = "13337",
                         .size = -1,
                         .iterations = -1,
                         .warm_up = -1,
                         .window = -1,
                         .cpus = {-1, -1}};
    peer_t peer = {.is_client = true};

    for (int letter;
         (letter = getopt_long(argc, argv, "t:s:n:w:O:m:c:p:fvh", long_options, NULL)) != -1;) {
        parse_option(letter, &options);
    }
    if (argc - optind > !options.is_local) {
        fail("give one host, or --local; see -h");
    }
    options.host = argv[optind];
    if (options.is_local) {
        peer.plan = make_plan(&options);
        return run_both_sides(&peer, &options);
    }
    pin(options.cpus[0]);
    if (options.host == NULL) {
        serve(socket_accept(options.port));
    } else {
        peer.plan = make_plan(&options);
        peer.socket = socket_connect(options.host, options.port);
        lead(&peer, &options);
    }
    return EXIT_SUCCESS;
}
