/* UCC's all-reduce between forked ranks, which meet in shared memory. Usage: ucc_program RANKS */
#include "check.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucc/api/ucc.h>
#include <unistd.h>

enum { MOST_RANKS = 8, MOST_ROUNDS = 32, SLOT_SIZE = 8192 };

/* One all-gather of the start-up. */
typedef struct {
    atomic_int arrived;
    char slots[MOST_RANKS][SLOT_SIZE];
} round_t;

static round_t *rounds;
static int rank, ranks, round_count;

static ucc_status_t gather(void *own, void *all, size_t size, void *unused, void **request)
{
    round_t *round = &rounds[round_count++];

    (void)unused;
    CHECK(round_count <= MOST_ROUNDS && size <= SLOT_SIZE);
    memcpy(round->slots[rank], own, size);
    round->arrived++;
    while (round->arrived < ranks) {
        sched_yield();
    }
    for (int i = 0; i < ranks; i++) {
        memcpy((char *)all + i * size, round->slots[i], size);
    }
    *request = round;
    return UCC_OK;
}

static ucc_status_t is_done(void *request)
{
    (void)request;
    return UCC_OK;
}

static void all_reduce(ucc_context_h context, ucc_team_h team, int count)
{
    static int own[LARGEST_COUNT], sum[LARGEST_COUNT];
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .src.info = {own, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                            .dst.info = {sum, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                            .op = UCC_OP_SUM};
    ucc_coll_req_h request;

    fill(own, count, rank);
    memset(sum, 0, sizeof(sum));
    CHECK(ucc_collective_init(&args, &request, team) == UCC_OK);
    CHECK(ucc_collective_post(request) == UCC_OK);
    while (ucc_collective_test(request) == UCC_INPROGRESS) {
        ucc_context_progress(context);
        sched_yield();
    }
    CHECK(ucc_collective_test(request) == UCC_OK);
    CHECK(ucc_collective_finalize(request) == UCC_OK);
    for (int i = 0; i < count; i++) {
        CHECK(sum[i] == value_of(ranks * (ranks - 1) / 2, ranks * i));
    }
}

static void run_rank(void)
{
    ucc_oob_coll_t oob = {gather, is_done, is_done, NULL, ranks, rank};
    ucc_lib_params_t lib_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE};
    ucc_context_params_t context_params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob};
    ucc_team_params_t team_params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = oob};
    ucc_context_config_h context_config;
    ucc_lib_config_h lib_config;
    ucc_context_h context;
    ucc_status_t status;
    ucc_team_h team;
    ucc_lib_h lib;

    CHECK(ucc_lib_config_read(NULL, NULL, &lib_config) == UCC_OK);
    CHECK(ucc_init(&lib_params, lib_config, &lib) == UCC_OK);
    ucc_lib_config_release(lib_config);
    CHECK(ucc_context_config_read(lib, NULL, &context_config) == UCC_OK);
    CHECK(ucc_context_create(lib, &context_params, context_config, &context) == UCC_OK);
    ucc_context_config_release(context_config);
    CHECK(ucc_team_create_post(&context, 1, &team_params, &team) == UCC_OK);
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
        ucc_context_progress(context);
    }
    CHECK(status == UCC_OK);
    for (int i = 0; i < COUNTS; i++) {
        all_reduce(context, team, counts[i]);
    }
    while ((status = ucc_team_destroy(team)) == UCC_INPROGRESS) {
        ucc_context_progress(context);
    }
    CHECK(status == UCC_OK);
    CHECK(ucc_context_destroy(context) == UCC_OK);
    CHECK(ucc_finalize(lib) == UCC_OK);
}

int main(int argc, char **argv)
{
    int status;

    ranks = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    CHECK(ranks > 1 && ranks <= MOST_RANKS);
    rounds = mmap(NULL, MOST_ROUNDS * sizeof(*rounds), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(rounds != MAP_FAILED);
    for (rank = 0; rank < ranks; rank++) {
        if (fork() == 0) {
            run_rank();
            return 0;
        }
    }
    for (int i = 0; i < ranks; i++) {
        CHECK(wait(&status) > 0 && status == 0);
    }
    puts("ok");
    return 0;
}
