/* The command line, and the measurements that it asks for. */
#include "perftest.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECONDS_PER_SIZE 0.25 /* of a local run with no -n */
#define SECONDS_PER_REPORT 1.0

enum { DEFAULT_ITERATIONS = 1000000 };
enum { LOCAL = 256, TOUCH, BOTH_WAYS, CALIBRATE };

static const char usage[] =
    "Usage: ucx_perftest [-p PORT] [-c CPU]        the server\n"
    "       ucx_perftest HOST -t TEST [OPTION]...  the client\n"
    "       ucx_perftest --local [OPTION]...       both sides; sweeps sizes unless -s is given\n"
    "       ucx_perftest --calibrate [HOST]        prints a transport's costs for ucx.conf\n"
    "  -t TEST   see below (with --local: tag_lat)\n"
    "  -s SIZE   bytes in a message; k, m and g may follow, and a list is added up (8)\n"
    "  -n COUNT  iterations (1000000; with --local, a quarter of a second's worth)\n"
    "  -w COUNT  iterations to warm up with (up to 10000, or a tenth of a second's worth)\n"
    "  -O COUNT  operations in flight (64 for the _bw tests, else 1)\n"
    "  -m TYPE   memory: host, cuda or cuda-managed; SEND,RECV names one for each buffer (host)\n"
    "  -E MODE   how to wait: poll, or sleep until the worker has an event (poll)\n"
    "  --touch      write each message before its send, and read it after its receive\n"
    "  --both-ways  send in both directions at once; figures are for each direction\n"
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
    bool touches;
    bool goes_both_ways;
    bool sleeps;
    bool calibrates;
    bool shapes_a_test; /* some option does, which a calibration would ignore */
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

/* Returns whether to sleep. */
static bool parse_wait_mode(const char *text)
{
    if (strcasecmp(text, "poll") != 0 && strcasecmp(text, "sleep") != 0) {
        fail("-E takes poll or sleep, and not '%s'", text);
    }
    return strcasecmp(text, "sleep") == 0;
}

static void parse_option(int letter, char *argument, options_t *options)
{
    options->shapes_a_test |=
        letter != 'c' && letter != 'p' && letter != LOCAL && letter != CALIBRATE;
    switch (letter) {
    case 't':
        options->test = argument;
        break;
    case 's':
        for (options->size = 0; argument != NULL;) {
            options->size += parse_number(letter, strsep(&argument, ","), 0,
                                          LONGEST_MESSAGE - (uint64_t)options->size);
        }
        break;
    case 'n':
        options->iterations = parse_number(letter, argument, 1, INT64_MAX);
        break;
    case 'w':
        options->warm_up = parse_number(letter, argument, 0, INT64_MAX);
        break;
    case 'O':
        options->window = parse_number(letter, argument, 1, LONGEST_WINDOW);
        break;
    case 'c':
        options->cpus[0] = parse_number(letter, strsep(&argument, ","), 0, CPU_SETSIZE - 1);
        options->cpus[1] =
            argument != NULL ? parse_number(letter, argument, 0, CPU_SETSIZE - 1) : -1;
        break;
    case 'm':
        options->outgoing_memory = parse_memory(strsep(&argument, ","));
        options->incoming_memory =
            argument != NULL ? parse_memory(argument) : options->outgoing_memory;
        break;
    case 'p':
        snprintf(options->port, sizeof(options->port), "%d",
                 (uint16_t)parse_number(letter, argument, 0, UINT16_MAX));
        break;
    case 'f':
        options->only_final = true;
        break;
    case 'v':
        options->format = FORMAT_CSV;
        break;
    case 'E':
        options->sleeps = parse_wait_mode(argument);
        break;
    case TOUCH:
        options->touches = true;
        break;
    case BOTH_WAYS:
        options->goes_both_ways = true;
        break;
    case CALIBRATE:
        options->calibrates = true;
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
    uint32_t test = test_named(name != NULL ? name : "");

    if (tests[test].name == NULL) {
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
                    options->incoming_memory,
                    .touches = options->touches,
                    .goes_both_ways = options->goes_both_ways,
                    .sleeps = options->sleeps};
}

static void measure(peer_t *peer, const options_t *options, uint64_t size, samples_t *samples)
{
    double pace = lead_warm_up(peer, size, options->warm_up, samples);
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

        lead_job(peer, (job_t){size, count, false}, samples);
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

    if (options->calibrates) {
        calibrate(peer->socket);
        return;
    }
    lead_open(peer);
    report_heading(options->format);
    if (options->size >= 0) {
        measure(peer, options, (uint64_t)options->size, &samples);
    }
    for (size_t i = 0; options->size < 0 && i < sizeof(swept_sizes) / sizeof(*swept_sizes); i++) {
        measure(peer, options, swept_sizes[i], &samples);
    }
    lead_close(peer);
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
    static const struct option long_options[] = {{"local", no_argument, NULL, LOCAL},
                                                 {"touch", no_argument, NULL, TOUCH},
                                                 {"both-ways", no_argument, NULL, BOTH_WAYS},
                                                 {"calibrate", no_argument, NULL, CALIBRATE},
                                                 {"help", no_argument, NULL, 'h'},
                                                 {0}};
    options_t options = {.port = "13337",
                         .size = -1,
                         .iterations = -1,
                         .warm_up = -1,
                         .window = -1,
                         .cpus = {-1, -1}};
    peer_t peer = {.is_client = true};

    for (int letter;
         (letter = getopt_long(argc, argv, "t:s:n:w:O:m:E:c:p:fvh", long_options, NULL)) != -1;) {
        parse_option(letter, optarg, &options);
    }
    if (argc - optind > !options.is_local) {
        fail("give one host, or --local; see -h");
    }
    options.host = argv[optind];
    if (options.calibrates) {
        options.is_local = options.host == NULL;
        if (options.shapes_a_test) {
            fail("--calibrate takes only a host, -c and -p");
        }
    } else if (options.is_local || options.host != NULL) {
        peer.plan = make_plan(&options);
        if (variant_objection(&peer.plan) != NULL) {
            fail("%s", variant_objection(&peer.plan));
        }
    }
    if (options.is_local) {
        return run_both_sides(&peer, &options);
    }
    pin(options.cpus[0]);
    if (options.host == NULL) {
        serve(socket_accept(options.port));
    } else {
        peer.socket = socket_connect(options.host, options.port);
        lead(&peer, &options);
    }
    return EXIT_SUCCESS;
}
