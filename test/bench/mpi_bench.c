/* Times ping-pong and bandwidth between two MPI ranks, or an all-to-all among any number. */
#include "bench.h"

#include <dlfcn.h>
#include <link.h>
#include <mpi.h>

#define SHORTEST_BATCH_SECONDS 0.05

enum { WINDOW = 64, DATA_TAG = 1, ACK_TAG = 2 };

typedef struct {
    const char *name;
    void (*round)(int size);
    int messages; /* that a round's time is divided by */
} pattern_t;

static int rank;
static char *outgoing, *incoming;

static void ping_pong(int size)
{
    if (rank == 0) {
        MPI_Send(outgoing, size, MPI_BYTE, 1, DATA_TAG, MPI_COMM_WORLD);
    }
    MPI_Recv(incoming, size, MPI_BYTE, !rank, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) {
        MPI_Send(outgoing, size, MPI_BYTE, 0, DATA_TAG, MPI_COMM_WORLD);
    }
}

/* As in ucx_perftest, a window's receives share one buffer, which is not read. */
static void window(int size)
{
    MPI_Request requests[WINDOW];

    for (int i = 0; i < WINDOW; i++) {
        if (rank == 0) {
            MPI_Isend(outgoing, size, MPI_BYTE, 1, DATA_TAG, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(incoming, size, MPI_BYTE, 0, DATA_TAG, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(NULL, 0, MPI_BYTE, 0, ACK_TAG, MPI_COMM_WORLD);
    }
}

static void all_to_all(int size)
{
    MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
}

/* The first batch that is long enough counts, by its slowest rank. Earlier ones warm up. */
static void measure(pattern_t pattern, int size)
{
    double seconds = 0;
    long rounds = 1;

    pattern.round(size);
    while (seconds < SHORTEST_BATCH_SECONDS) {
        rounds *= 2;
        MPI_Barrier(MPI_COMM_WORLD);
        seconds = now();
        for (long i = 0; i < rounds; i++) {
            pattern.round(size);
        }
        seconds = now() - seconds;
        MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    if (rank == 0) {
        printf("%s %d: %.5f\n", pattern.name, size,
               seconds * 1e6 / (double)rounds / pattern.messages);
    }
}

static void report_library(void)
{
    void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *map;

    if (library != NULL && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) {
        printf("library: %s\n", map->l_name);
    }
}

int main(int argc, char **argv)
{
    bool is_pair = argc > 2 && strcmp(argv[1], "pair") == 0;
    int ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (is_pair ? ranks != 2 : argc <= 2 || strcmp(argv[1], "all-to-all") != 0) {
        errx(2, "usage: mpi_bench pair|all-to-all BYTES...; a pair is two ranks");
    }
    if (rank == 0) {
        report_library();
    }
    for (int i = 2; i < argc; i++) {
        size_t size = parse_count(argv[i], 1, 1 << 30);

        outgoing = memset(allocate(size * (size_t)ranks), 1, size * (size_t)ranks);
        incoming = allocate(size * (size_t)ranks);
        if (is_pair) {
            measure((pattern_t){"ping-pong", ping_pong, 2}, (int)size);
            measure((pattern_t){"bandwidth", window, WINDOW}, (int)size);
        } else {
            measure((pattern_t){"all-to-all", all_to_all, 1}, (int)size);
        }
        free(outgoing);
        free(incoming);
    }
    return MPI_Finalize();
}
