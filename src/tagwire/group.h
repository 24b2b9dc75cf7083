/*
 * Groups: processes that find each other, collective calls among them, and memory that they share.
 * docs/groups.md is the guide. Link with the flags of `pkg-config --libs ucx`.
 *
 * Every rank must make a group's collective calls in the same order, and they run in that order.
 * Any thread may call. Buffers may be in host or CUDA memory.
 */
#ifndef TAGWIRE_GROUP_H
#define TAGWIRE_GROUP_H

#include <ucp/api/ucp.h>

BEGIN_C_DECLS

typedef struct tw_group tw_group_t;
typedef struct tw_request tw_request_t;
typedef struct tw_window tw_window_t;

typedef enum {
    TW_INT8,
    TW_UINT8,
    TW_INT16,
    TW_UINT16,
    TW_INT32,
    TW_UINT32,
    TW_INT64,
    TW_UINT64,
    TW_FLOAT16,
    TW_BFLOAT16,
    TW_FLOAT32,
    TW_FLOAT64,
    TW_FLOAT8_E4M3,
    TW_FLOAT8_E5M2
} tw_type_t;

/* The last three are bitwise, and for integers only. */
typedef enum { TW_SUM, TW_PROD, TW_MIN, TW_MAX, TW_AVG, TW_BAND, TW_BOR, TW_BXOR } tw_op_t;

enum { TW_MAX_RANKS = 1 << 20, TW_ANY_RANK = -1, TW_NO_COLOR = -1 };

/*
 * Errors. UCS_ERR_INVALID_PARAM means that the call did nothing, and the group is still usable.
 * The errors below break the group: every later call on it fails too, on every rank. Shrink it to
 * go on, or destroy it. But a send or receive whose rank has left in good order fails alone, unless
 * it was queued on a CUDA stream.
 */
#define TW_ERR_RANK_FAILED UCS_ERR_CONNECTION_RESET /* a rank has died or left */
#define TW_ERR_MISMATCH UCS_ERR_REJECTED            /* two ranks made different calls */
#define TW_ERR_TIMED_OUT UCS_ERR_TIMED_OUT
#define TW_ERR_ABORTED UCS_ERR_CANCELED
#define TW_ERR_NAN UCS_ERR_OUT_OF_RANGE /* check_nan has found one */

typedef struct {
    ucs_status_t status;
    const char *text;
    int rank_count;
    const int *ranks; /* those that failed, disagree, are missing, or aborted */
} tw_error_t;

/* The calling thread's last error. It is valid until that thread's next call that fails. */
const tw_error_t *tw_last_error(void);

/* All zeros gives the defaults, as does a NULL pointer. */
typedef struct {
    double timeout;             /* seconds that a call may wait; 0 for UCX_GROUP_TIMEOUT */
    int check_nan;              /* a NaN in an input is an error; 0 for UCX_GROUP_CHECK_NAN */
    int is_quiet;               /* errors are not logged, as the caller reports tw_last_error */
    const ucp_config_t *config; /* NULL for the environment and ucx.conf */
    /*
     * A thread that is blocked in a call asks this about 20 times a second. If it returns nonzero,
     * the group is aborted, or does not start. No lock is held meanwhile.
     */
    int (*is_interrupted)(void *arg);
    void *arg;
} tw_group_options_t;

/* Starting. Each of these calls returns once every rank has joined. */

/* Under mpiexec, mpirun, srun or torchrun, or with RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT. */
ucs_status_t tw_group_from_env(const tw_group_options_t *options, tw_group_t **group);

/* Plain bytes, which hold a secret. An id starts one group. */
typedef struct {
    unsigned char bytes[1088];
} tw_unique_id_t;

/* Any process may make the id, and must stay alive until the group has started. */
ucs_status_t tw_unique_id(const tw_group_options_t *options, tw_unique_id_t *id);

/* TW_ANY_RANK takes a free rank, and a size of 0 takes the size that another rank gives. */
ucs_status_t tw_group_from_id(const tw_unique_id_t *id, int rank, int size,
                              const tw_group_options_t *options, tw_group_t **group);

/* The caller's own way to swap a few bytes: all_gather, or else set and get. Each returns 0. */
typedef struct {
    /* Fills `all` with every rank's `bytes` bytes, in the order of ranks. */
    int (*all_gather)(const void *own, void *all, size_t bytes, void *arg);
    int (*set)(const char *key, const void *value, size_t bytes, void *arg);
    /* Waits for the key. `*bytes` is the room on entry, and the value's length on return. */
    int (*get)(const char *key, void *value, size_t *bytes, void *arg);
    void *arg;
} tw_exchange_t;

ucs_status_t tw_group_from_exchange(const tw_exchange_t *exchange, int rank, int size,
                                    const tw_group_options_t *options, tw_group_t **group);

int tw_group_rank(const tw_group_t *group);
int tw_group_size(const tw_group_t *group);

/* Ranks on one host, which share memory, have the same number. Hosts count from 0. */
int tw_group_host(const tw_group_t *group, int rank);

/* For the calls that follow. INFINITY means none. */
ucs_status_t tw_group_set_timeout(tw_group_t *group, double seconds);

/*
 * Saves, for ucx_doctor, the state and last calls of this group and of those that it shares a start
 * with. It may be broken. %h in `path` is the host and %p the process id; NULL means UCX_DUMP_FILE.
 */
ucs_status_t tw_group_dump(tw_group_t *group, const char *path);

/*
 * Leaves the group, without waiting for the other ranks' calls. The end of a process's last group
 * does wait, up to the time-out, until its completed sends have been delivered, and fails if they
 * were not. Unfinished requests are aborted, and must still be waited for, as another thread may be
 * doing. The group's windows go with it; its teams live on.
 */
ucs_status_t tw_group_destroy(tw_group_t *group);

/* Membership. A call that makes a group leaves the old one for the caller to destroy. */

/* Collective. Ranks of one color form a team, ordered by key. TW_NO_COLOR gets NULL. */
ucs_status_t tw_group_split(tw_group_t *group, int color, int key, tw_group_t **team);

/*
 * The ranks that call this agree on who is left, and get a group of those, in their old order. It
 * leaves out ranks that have died or left, that any caller excludes, or that do not call within the
 * time-out. If a rank dies meanwhile, the new group may be broken already: shrink that in turn.
 *
 * It fails, and names the ranks that do not answer, if they are enough to go on as a group of their
 * own. Exclude them in a second call only if you know that they do not.
 */
ucs_status_t tw_group_shrink(tw_group_t *group, const int *excluded, int excluded_count,
                             tw_group_t **smaller);

/* The rank that a member had in the group that this one was split, shrunk or grown from, or -1. */
int tw_group_former_rank(const tw_group_t *group, int rank);

/*
 * Collective. Members keep their ranks, and `newcomers` processes join by calling tw_group_from_id
 * with TW_ANY_RANK and size 0. Only rank 0's `id` is read.
 */
ucs_status_t tw_group_grow(tw_group_t *group, const tw_unique_id_t *id, int newcomers,
                           tw_group_t **larger);

/* Breaks the group on every rank, and ends a shrink or grow of it here. It never waits for a peer,
 * and `why` may be NULL. */
void tw_group_abort(tw_group_t *group, const char *why);

/*
 * Requests. With `request` NULL a call blocks. Otherwise, if it returns UCS_OK, it has set
 * `*request`, and goes on while the caller computes. Leave its buffers alone until it has ended;
 * then they are the caller's again, even after a failure.
 */

/* Waits for the end, frees the request, and returns its status. */
ucs_status_t tw_request_wait(tw_request_t *request);

/* UCS_INPROGRESS, or what tw_request_wait would return at once. It does not free the request. */
ucs_status_t tw_request_test(tw_request_t *request);

/* Calls `done` once, on any thread, when the request ends. It must not block or call Tagwire. */
void tw_request_notify(tw_request_t *request, void (*done)(void *arg), void *arg);

/* UCS_OK, or the error that has broken the group. */
ucs_status_t tw_group_status(tw_group_t *group);

/*
 * Queues this thread's calls on the group, until tw_stream_end, on a CUstream or cudaStream_t. They
 * start together when the stream's earlier work is done, and its later work waits until they have
 * all ended, well or not. None blocks, even with `request` NULL; ask tw_group_status before you use
 * the results. Atomics, and calls that make or end a group or a window, cannot be queued.
 */
ucs_status_t tw_stream_begin(void *stream, tw_group_t *group);
ucs_status_t tw_stream_end(tw_group_t *group);

/*
 * Collectives. `each` is the count for one rank. A call is in place if `send` is `receive` or,
 * where one of them holds a block for each rank, if the other is this rank's block. Buffers may not
 * overlap otherwise, and an all-to-all is never in place. A buffer that only the root uses may be
 * NULL on the other ranks.
 */
ucs_status_t tw_all_reduce(const void *send, void *receive, size_t count, tw_type_t type,
                           tw_op_t op, tw_group_t *group, tw_request_t **request);
ucs_status_t tw_reduce(const void *send, void *receive, size_t count, tw_type_t type, tw_op_t op,
                       int root, tw_group_t *group, tw_request_t **request);
ucs_status_t tw_reduce_scatter(const void *send, void *receive, size_t each, tw_type_t type,
                               tw_op_t op, tw_group_t *group, tw_request_t **request);
ucs_status_t tw_all_gather(const void *send, void *receive, size_t each, tw_type_t type,
                           tw_group_t *group, tw_request_t **request);
ucs_status_t tw_all_to_all(const void *send, void *receive, size_t each, tw_type_t type,
                           tw_group_t *group, tw_request_t **request);
ucs_status_t tw_broadcast(const void *send, void *receive, size_t count, tw_type_t type, int root,
                          tw_group_t *group, tw_request_t **request);
ucs_status_t tw_gather(const void *send, void *receive, size_t each, tw_type_t type, int root,
                       tw_group_t *group, tw_request_t **request);
ucs_status_t tw_scatter(const void *send, void *receive, size_t each, tw_type_t type, int root,
                        tw_group_t *group, tw_request_t **request);
ucs_status_t tw_barrier(tw_group_t *group, tw_request_t **request);

/* The uneven forms take a count for each rank, and copy it. Blocks lie end to end, by rank. */
ucs_status_t tw_all_gather_v(const void *send, void *receive, const size_t *counts, tw_type_t type,
                             tw_group_t *group, tw_request_t **request);
ucs_status_t tw_all_to_all_v(const void *send, const size_t *send_counts, void *receive,
                             const size_t *receive_counts, tw_type_t type, tw_group_t *group,
                             tw_request_t **request);

/*
 * Messages between two ranks, which do not queue behind collectives. Those with one tag, which is
 * not negative, arrive in order. The two ends must agree on the length, and on the type unless one
 * of them gives TW_UINT8. A long send waits for its receive, so ranks that swap messages should use
 * requests.
 */
ucs_status_t tw_send(const void *send, size_t count, tw_type_t type, int rank, int tag,
                     tw_group_t *group, tw_request_t **request);
ucs_status_t tw_receive(void *receive, size_t count, tw_type_t type, int rank, int tag,
                        tw_group_t *group, tw_request_t **request);

/* From any rank, which it writes to `*sender` when it ends. */
ucs_status_t tw_receive_any(void *receive, size_t count, tw_type_t type, int *sender, int tag,
                            tw_group_t *group, tw_request_t **request);

/* Windows: zeroed host memory of the same size on every rank, which all of them can access. */

/* Both are collective. */
ucs_status_t tw_window_create(size_t bytes, tw_group_t *group, tw_window_t **window);
ucs_status_t tw_window_destroy(tw_window_t *window);

/*
 * Where a rank's part is in this process; NULL if that rank is on another host. Once the group has
 * broken, what one rank writes there may no longer reach the others.
 */
void *tw_window_pointer(const tw_window_t *window, int rank);

/*
 * For bindings, whose arrays can outlive a window. Its end then leaves the memory mapped, and the
 * caller must pass the result and `*length` to munmap after that.
 */
void *tw_window_keep_memory(tw_window_t *window, size_t *length);

/* A put has ended when `from` may be reused. Its data has arrived only after tw_quiet. */
ucs_status_t tw_put(const void *from, size_t bytes, int rank, size_t offset, tw_window_t *window,
                    tw_request_t **request);
ucs_status_t tw_get(void *to, size_t bytes, int rank, size_t offset, tw_window_t *window,
                    tw_request_t **request);

/* Waits until this rank's earlier puts and signals have arrived. */
ucs_status_t tw_quiet(tw_window_t *window, tw_request_t **request);

typedef enum {
    TW_ATOMIC_ADD,
    TW_ATOMIC_SET,
    TW_ATOMIC_AND,
    TW_ATOMIC_OR,
    TW_ATOMIC_XOR,
    TW_ATOMIC_COMPARE_SET
} tw_atomic_op_t;

/*
 * Updates an aligned integer of 32 or 64 bits, and gives its old value unless `old` is NULL. Only
 * TW_ATOMIC_COMPARE_SET reads `expected`.
 */
ucs_status_t tw_atomic(tw_atomic_op_t op, tw_type_t type, uint64_t value, uint64_t expected,
                       uint64_t *old, int rank, size_t offset, tw_window_t *window);

/*
 * A put, and then TW_ATOMIC_ADD or TW_ATOMIC_SET on the aligned 64-bit word at `signal_offset`.
 * Whoever sees that signal also sees the data.
 */
ucs_status_t tw_put_signal(const void *from, size_t bytes, int rank, size_t offset,
                           size_t signal_offset, tw_atomic_op_t op, uint64_t value,
                           tw_window_t *window, tw_request_t **request);

typedef enum { TW_EQ, TW_NE, TW_GT, TW_GE, TW_LT, TW_LE } tw_compare_t;

/* Waits until this rank's word at `offset` compares so with `value`. `seen` may be NULL. */
ucs_status_t tw_wait_signal(size_t offset, tw_compare_t compare, uint64_t value, uint64_t *seen,
                            tw_window_t *window, tw_request_t **request);

END_C_DECLS

#endif
