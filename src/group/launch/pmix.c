/*
 * Launching by PMIx, as under Open MPI's mpirun and srun --mpi=pmix. The declarations are those of
 * PMIx's stable ABI, so the build needs none of its headers.
 */
#include <group/launch/ways.h>

#include <group/launch/board.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <ucs/sys/library.h>
#include <ucs/sys/lock.h>

enum { PMIX_BOOL = 1, PMIX_UINT32 = 14, PMIX_BYTE_OBJECT = 27 };
enum { PMIX_SUCCESS = 0, PMIX_OPERATION_SUCCEEDED = -157, PMIX_GLOBAL = 3 };

#define PMIX_RANK_WILDCARD (UINT32_MAX - 1)

typedef struct {
    char space[256];
    uint32_t rank;
} pmix_proc_t;

typedef struct {
    uint16_t type;
    union {
        bool flag;
        uint32_t uint32;
        struct {
            void *bytes;
            size_t size;
        } object;
        void *widest[3];
    } data;
} pmix_value_t;

typedef struct {
    char key[512];
    uint32_t flags;
    pmix_value_t value;
} pmix_info_t;

static struct {
    int (*PMIx_Init)(pmix_proc_t *self, pmix_info_t *info, size_t count);
    int (*PMIx_Finalize)(const pmix_info_t *info, size_t count);
    int (*PMIx_Put)(uint8_t scope, const char *key, pmix_value_t *value);
    int (*PMIx_Commit)(void);
    int (*PMIx_Fence_nb)(const pmix_proc_t *procs, size_t proc_count, const pmix_info_t *info,
                         size_t count, void (*done)(int status, void *arg), void *arg);
    int (*PMIx_Get)(const pmix_proc_t *proc, const char *key, const pmix_info_t *info, size_t count,
                    pmix_value_t **value);
    const char *(*PMIx_Error_string)(int status);
} pmix;

/* PMIx counts its users, so the program's MPI can be another. */
static struct {
    ucs_process_lock_t lock;
    pid_t owner; /* 0 before the first launch */
    pmix_proc_t self;
    unsigned launches;
    bool is_broken; /* a fence has not ended */
    int fence_fd;
    _Atomic int fence_status;
} session;

typedef struct {
    char text[sizeof(((pmix_info_t *)NULL)->key)];
} key_name_t;

static key_name_t name_of(int round)
{
    key_name_t name = {""};

    snprintf(name.text, sizeof(name.text), "tagwire.%u.%d", session.launches, round);
    return name;
}

static ucs_status_t outcome(tw_wait_t *wait, const char *call, int result)
{
    return result == PMIX_SUCCESS
               ? UCS_OK
               : tw_launch_fail(wait->launch, UCS_ERR_IO_ERROR, "%s has failed: %s", call,
                                pmix.PMIx_Error_string(result));
}

static void on_fence(int status, void *arg)
{
    (void)arg;
    session.fence_status = status;
    eventfd_write(session.fence_fd, 1);
}

static ucs_status_t fence(tw_wait_t *wait)
{
    static const pmix_info_t collect = {"pmix.collect", 0, {PMIX_BOOL, {.flag = true}}};
    int result = pmix.PMIx_Fence_nb(NULL, 0, &collect, 1, on_fence, NULL);
    ucs_status_t status;
    eventfd_t count;

    if (result != PMIX_SUCCESS) {
        return result == PMIX_OPERATION_SUCCEEDED ? UCS_OK : outcome(wait, "PMIx_Fence_nb", result);
    }
    status =
        tw_wait_for_fd(wait, session.fence_fd, POLLIN, "the other ranks; PMIx does not say which");
    session.is_broken = status != UCS_OK;
    eventfd_read(session.fence_fd, &count);
    return status == UCS_OK ? outcome(wait, "PMIx_Fence_nb", session.fence_status) : status;
}

static ucs_status_t post(tw_board_t *board, int round, const tw_record_t *record, size_t longest)
{
    pmix_value_t value = {PMIX_BYTE_OBJECT, {.object = {(void *)record->bytes, record->length}}};
    ucs_status_t status =
        outcome(board->wait, "PMIx_Put", pmix.PMIx_Put(PMIX_GLOBAL, name_of(round).text, &value));

    (void)longest;
    if (status == UCS_OK) {
        status = outcome(board->wait, "PMIx_Commit", pmix.PMIx_Commit());
    }
    return status == UCS_OK ? fence(board->wait) : status;
}

static ucs_status_t get(tw_wait_t *wait, uint32_t rank, const char *key, pmix_value_t *copy)
{
    pmix_proc_t proc = session.self;
    pmix_value_t *value = NULL;
    ucs_status_t status;

    proc.rank = rank;
    status = outcome(wait, "PMIx_Get", pmix.PMIx_Get(&proc, key, NULL, 0, &value));
    *copy = status == UCS_OK && value != NULL ? *value : (pmix_value_t){0};
    free(value);
    return status;
}

static ucs_status_t fetch(tw_board_t *board, int round, int rank, tw_record_t *record)
{
    pmix_value_t value;
    ucs_status_t status = get(board->wait, (uint32_t)rank, name_of(round).text, &value);

    record->length = 0;
    if (value.type == PMIX_BYTE_OBJECT) {
        record->length = ucs_min(value.data.object.size, sizeof(record->bytes));
        memcpy(record->bytes, value.data.object.bytes, record->length);
        free(value.data.object.bytes);
    }
    return status;
}

/* The launcher takes an exit without this for a crash. A destructor would run after PMIx's own. */
static void finalize(void)
{
    if (session.owner == getpid() && !session.is_broken) {
        pmix.PMIx_Finalize(NULL, 0);
    }
}

static ucs_status_t begin_session(tw_wait_t *wait)
{
#define SYMBOL(name) UCS_LIBRARY_SYMBOL(pmix, PMIx_##name)
    static const ucs_symbol_t symbols[] = {SYMBOL(Init) SYMBOL(Finalize) SYMBOL(Put) SYMBOL(
        Commit) SYMBOL(Fence_nb) SYMBOL(Get) SYMBOL(Error_string){NULL, NULL}};
    static ucs_library_t library = {.file = "libpmix.so.2", symbols};
    ucs_reason_t cause;
    ucs_status_t status = ucs_library_load(&library, &cause);

    if (status != UCS_OK) {
        return tw_launch_fail(wait->launch, status,
                              "this launcher needs PMIx; put its folder in LD_LIBRARY_PATH: %s",
                              cause.text);
    }
    session.fence_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (session.fence_fd < 0) {
        return ucs_fail_errno(&wait->launch->reason, "creating an eventfd");
    }
    status = outcome(wait, "PMIx_Init", pmix.PMIx_Init(&session.self, NULL, 0));
    if (status != UCS_OK) {
        close(session.fence_fd);
        return status;
    }
    session.owner = getpid();
    tw_pin_library();
    return atexit(finalize) == 0 ? UCS_OK : ucs_fail_memory(&wait->launch->reason);
}

ucs_status_t tw_launch_by_pmix(tw_wait_t *wait)
{
    ucs_status_t status = UCS_OK;
    pmix_value_t size;

    ucs_process_lock(&session.lock);
    if (session.owner == 0) {
        status = begin_session(wait);
    } else if (session.owner != getpid() || session.is_broken) {
        status = tw_launch_fail(wait->launch, UCS_ERR_INVALID_PARAM,
                                "the PMIx connection to the launcher is of no more use after a "
                                "start that has failed, or in a forked child");
    }
    if (status == UCS_OK) {
        status = get(wait, PMIX_RANK_WILDCARD, "pmix.job.size", &size);
    }
    if (status == UCS_OK) {
        wait->launch->rank = (int)session.self.rank;
        wait->launch->size = size.type == PMIX_UINT32 ? (int)size.data.uint32 : 0;
        session.launches++;
        status = tw_board_swap_cards(&(tw_board_t){wait, post, fetch, false});
    }
    ucs_process_unlock(&session.lock);
    return status;
}
