/* The command line. Where nccl-tests has an option or a name, it is the same here. */
#include "sweep.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>

enum { COLLECTIVE = 256, WINDOW, LOCAL, MOST_LOCAL_RANKS = 1024 };

const name_t collective_names[COLLECTIVES] = {{"all_reduce", "allreduce"},
                                              {"reduce", ""},
                                              {"reduce_scatter", ""},
                                              {"all_gather", "allgather"},
                                              {"all_to_all", "alltoall"},
                                              {"broadcast", ""},
                                              {"gather", ""},
                                              {"scatter", ""},
                                              {"send_receive", "sendrecv"}};
const name_t type_names[TYPES] = {{"int8", "char"},
                                  {"uint8", ""},
                                  {"int16", ""},
                                  {"uint16", ""},
                                  {"int32", "int"},
                                  {"uint32", ""},
                                  {"int64", ""},
                                  {"uint64", ""},
                                  {"half", "float16"},
                                  {"bfloat16", ""},
                                  {"float", "float32"},
                                  {"double", "float64"},
                                  {"f8e4m3", "float8_e4m3"},
                                  {"f8e5m2", "float8_e5m2"}};
const name_t op_names[OPS + 1] = {{"sum", ""}, {"prod", ""}, {"min", ""},
                                  {"max", ""}, {"avg", ""},  {"band", ""},
                                  {"bor", ""}, {"bxor", ""}, {"none", ""}};

static const char usage[] =
    "Usage: mpiexec ... tagwire_sweep [OPTION]...\n"
    "       tagwire_sweep --local RANKS [OPTION]...\n"
    "  -b, --minbytes SIZE     the first size, such as 8, 64K or 1G (32M)\n"
    "  -e, --maxbytes SIZE     the last size (32M)\n"
    "  -i, --stepbytes SIZE    add this at each step (1M)\n"
    "  -f, --stepfactor N      or multiply by this\n"
    "  -d, --datatype TYPE     such as int32, half or double, or all (float)\n"
    "  -o, --op OP             sum, prod, min, max, avg, band, bor, bxor or all (sum)\n"
    "  -r, --root RANK         or all (0)\n"
    "  -n, --iters N           timed calls (20)\n"
    "  -w, --warmup_iters N    calls before those (5)\n"
    "  -c, --check N           calls whose results are checked (1)\n"
    "  -a, --average N         time on 0: rank 0, 1: average, 2: fastest, 3: slowest (1)\n"
    "  -T, --timeout SECONDS   for each call\n"
    "  -g, --ngpus 1, -t, --nthreads 1   accepted, since a process is one rank\n"
    "  --collective NAME       all_reduce, reduce, reduce_scatter, all_gather, all_to_all,\n"
    "                          broadcast, gather, scatter, send_receive or all (all_reduce)\n"
    "  --window                keep the buffers in window memory\n"
    "  --local RANKS           start that many ranks on this host, with no launcher\n";

static const struct option long_options[] = {{"minbytes", 1, NULL, 'b'},
                                             {"maxbytes", 1, NULL, 'e'},
                                             {"stepbytes", 1, NULL, 'i'},
                                             {"stepfactor", 1, NULL, 'f'},
                                             {"datatype", 1, NULL, 'd'},
                                             {"op", 1, NULL, 'o'},
                                             {"root", 1, NULL, 'r'},
                                             {"iters", 1, NULL, 'n'},
                                             {"warmup_iters", 1, NULL, 'w'},
                                             {"check", 1, NULL, 'c'},
                                             {"average", 1, NULL, 'a'},
                                             {"timeout", 1, NULL, 'T'},
                                             {"ngpus", 1, NULL, 'g'},
                                             {"nthreads", 1, NULL, 't'},
                                             {"collective", 1, NULL, COLLECTIVE},
                                             {"window", 0, NULL, WINDOW},
                                             {"local", 1, NULL, LOCAL},
                                             {"help", 0, NULL, 'h'},
                                             {0}};

static int number(const char *option, int lowest, int highest)
{
    char *end;
    long long value = strtoll(optarg, &end, 10);

    if (end == optarg || *end != '\0' || value < lowest || value > highest) {
        errx(EXIT_USAGE, "%s takes a number from %d to %d, and not '%s'", option, lowest, highest,
             optarg);
    }
    return (int)value;
}

static size_t size(const char *option, size_t lowest)
{
    static const char units[] = "KMGT";
    char *end;
    double value = strtod(optarg, &end);
    const char *unit = *end != '\0' ? strchr(units, toupper((unsigned char)*end)) : NULL;

    if (unit != NULL) {
        value *= (double)(1ULL << 10 * (unit - units + 1));
        end += strcasecmp(end + 1, "iB") == 0 ? 2 : 1;
    }
    end += toupper((unsigned char)*end) == 'B';
    if (!isdigit((unsigned char)*optarg) || *end != '\0' || value < (double)lowest ||
        value > 0x1p50) {
        errx(EXIT_USAGE, "%s takes a size from %zu to 1024T, such as 8, 64K or 1G, and not '%s'",
             option, lowest, optarg);
    }
    return (size_t)value;
}

static int choice(const char *option, const name_t *names, int count)
{
    for (int i = 0; i < count && *optarg != '\0'; i++) {
        if (strcasecmp(optarg, names[i].name) == 0 || strcasecmp(optarg, names[i].alias) == 0) {
            return i;
        }
    }
    if (strcasecmp(optarg, "all") == 0) {
        return ALL;
    }
    fprintf(stderr, "tagwire_sweep: %s takes ", option);
    for (int i = 0; i < count; i++) {
        fprintf(stderr, "%s, ", names[i].name);
    }
    fprintf(stderr, "or all, and not '%s'\n", optarg);
    exit(EXIT_USAGE);
}

static void take(options_t *options, int option)
{
    switch (option) {
    case 'b':
        options->least = size("-b", 0);
        break;
    case 'e':
        options->most = size("-e", 0);
        break;
    case 'i':
        options->step = size("-i", 1);
        break;
    case 'f':
        options->factor = (size_t)number("-f", 1, 1024);
        break;
    case 'd':
        options->type = choice("-d", type_names, TYPES);
        break;
    case 'o':
        options->op = choice("-o", op_names, OPS);
        break;
    case 'r':
        options->root = strcasecmp(optarg, "all") == 0 ? ALL : number("-r", ALL, TW_MAX_RANKS - 1);
        break;
    case 'n':
        options->iterations = number("-n", 1, INT_MAX);
        break;
    case 'w':
        options->warm_ups = number("-w", 0, INT_MAX);
        break;
    case 'c':
        options->checks = number("-c", 0, INT_MAX);
        break;
    case 'a':
        options->timed_on = number("-a", ON_RANK_0, ON_SLOWEST);
        break;
    case 'T':
        options->timeout = number("-T", 0, INT_MAX);
        break;
    case 'g':
    case 't':
        if (strcmp(optarg, "1") != 0) {
            errx(EXIT_USAGE, "-%c takes only 1, as a process is one rank; see --local", option);
        }
        break;
    case COLLECTIVE:
        options->collective = choice("--collective", collective_names, COLLECTIVES);
        break;
    case WINDOW:
        options->on_window = true;
        break;
    case LOCAL:
        options->local_ranks = number("--local", 1, MOST_LOCAL_RANKS);
        break;
    default:
        fputs(usage, option == 'h' ? stdout : stderr);
        exit(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
    }
}

options_t parse_options(int argc, char **argv)
{
    options_t options = {.least = 32 << 20,
                         .most = 32 << 20,
                         .step = 1 << 20,
                         .factor = 1,
                         .type = TW_FLOAT32,
                         .op = TW_SUM,
                         .iterations = 20,
                         .warm_ups = 5,
                         .checks = 1,
                         .timed_on = ON_AVERAGE};
    const char *letters = "b:e:i:f:d:o:r:n:w:c:a:T:g:t:h";

    for (int option; (option = getopt_long(argc, argv, letters, long_options, NULL)) != -1;) {
        take(&options, option);
    }
    if (optind < argc) {
        errx(EXIT_USAGE, "'%s' is not an option; see --help", argv[optind]);
    }
    if (options.least > options.most) {
        errx(EXIT_USAGE, "the first size (-b, %zu bytes) is past the last (-e, %zu)", options.least,
             options.most);
    }
    if (options.type != ALL && options.op != ALL && !op_fits(options.type, options.op)) {
        errx(EXIT_USAGE, "-o %s is for integers, and not for -d %s", op_names[options.op].name,
             type_names[options.type].name);
    }
    return options;
}
