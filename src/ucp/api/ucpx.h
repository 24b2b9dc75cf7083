/* Tagwire's additions to the UCP API. */
#ifndef UCP_API_UCPX_H
#define UCP_API_UCPX_H

#include <ucp/api/ucp.h>

BEGIN_C_DECLS

/* Tagwire's own version, such as "0.1.0". */
const char *ucpx_get_version_string(void);

/*
 * Hands the process's log lines to `handler` in place of stderr; UCX_LOG_FILE still wins. It runs
 * inside library calls, on any thread, and must not call the library. NULL restores stderr. The
 * watchdog does not use it, as a stuck program might never pass its report on.
 */
void ucpx_set_log_handler(void (*handler)(ucs_log_level_t level, const char *text));

/*
 * Saves the worker's state and last events for ucx_doctor, replacing the file at once. %h in `path`
 * is the host and %p the process id; NULL means UCX_DUMP_FILE.
 */
ucs_status_t ucpx_worker_dump(ucp_worker_h worker, const char *path);

/*
 * Has dumps and ucx_doctor show `name`, which is UTF-8, for the tags that match `tag` under the
 * mask. Its first 120 bytes are copied. The worker keeps the last 4096 names given, and those of
 * its pending operations and unmatched messages. It takes 4 masks besides the full one.
 */
ucs_status_t ucpx_worker_name_tag(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                  const char *name);

/* Prints the worker's counters and gauges as JSON: the `metrics` of a dump. */
void ucpx_worker_print_stats(ucp_worker_h worker, FILE *stream);

/*
 * ucp_tag_recv_nbx for the messages of one endpoint: those that its partner at the peer has sent,
 * even before this one was created. It keeps its place in line among the worker's other receives.
 * Once no such message is left and none can come, it fails: with the endpoint's error if the peer
 * has failed, UCS_ERR_CONNECTION_RESET if the peer has closed, and UCS_ERR_CANCELED if we do.
 */
ucs_status_ptr_t ucpx_tag_recv_from_nbx(ucp_ep_h ep, void *buffer, size_t count, ucp_tag_t tag,
                                        ucp_tag_t tag_mask, const ucp_request_param_t *param);

/* ucp_tag_probe_nb for the messages of one endpoint. */
ucp_tag_message_h ucpx_tag_probe_from_nb(ucp_ep_h ep, ucp_tag_t tag, ucp_tag_t tag_mask, int remove,
                                         ucp_tag_recv_info_t *info);

/*
 * The endpoint on which a tagged receive got its message; it may be asked in the callback. NULL if
 * the receive is unmatched or has failed, or if the caller has not created that endpoint or has
 * closed it. To be sure of having a request to ask, post with UCP_OP_ATTR_FLAG_NO_IMM_CMPL.
 */
ucp_ep_h ucpx_tag_recv_request_sender(void *request);

/* The same for a message that a probe has found, and that has not been received yet. */
ucp_ep_h ucpx_tag_message_sender(ucp_tag_message_h message);

enum { UCPX_MAX_MARK = 15 };

/* ucp_tag_send_nbx with a small number that travels beside the tag, and takes no part in matching.
 */
ucs_status_ptr_t ucpx_tag_send_marked_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                          ucp_tag_t tag, unsigned mark,
                                          const ucp_request_param_t *param);

/* The mark of the message that a completed tagged receive got; 0 if it had none. */
unsigned ucpx_tag_recv_request_mark(void *request);

/*
 * Has a pending send, receive, put or get go on in `to`, which is as long as its buffer and of the
 * same kind of memory. For a send or put, copy the data there first. For a receive or get, copy
 * the first `*done` bytes there afterwards. With UCS_OK the old buffer is the caller's again.
 *
 * With UCS_INPROGRESS a copy is under way or the peer must answer: make progress and, unless the
 * request has completed, call again. A peer that must answer, and is silent for 2 seconds, loses
 * its connection. A NULL `to` only waits in that way.
 */
ucs_status_t ucpx_request_move_buffer(void *request, void *to, size_t *done);

/*
 * The same for a send or put that is not to go on, and so needs no copy. Unless all its data had
 * left, it ends with UCS_ERR_CANCELED, a put's signal is withheld, and a receive that matches the
 * message ends with UCS_ERR_NO_MESSAGE. UCS_ERR_UNSUPPORTED: it can only be cancelled or moved.
 */
ucs_status_t ucpx_request_withdraw(void *request);

/*
 * For a rendezvous active message that its handler has kept, after the handler has returned. The
 * library fetches the data as soon as its budget has room, so that the send can complete. Receive
 * or release the message as ever.
 */
void ucpx_am_data_store(ucp_worker_h worker, void *data);

/* Counts messages that the caller keeps against the worker's budget. Less than 0 gives room back.
 */
void ucpx_worker_charge_budget(ucp_worker_h worker, ptrdiff_t bytes);

/*
 * Starts a thread that makes progress whenever the worker has work, and the program has not called
 * ucp_worker_progress for about a millisecond. Callbacks may then run on that thread. After each
 * of its progress calls it calls `on_work`, if given, with the worker unlocked. It ends with the
 * worker, which needs UCS_THREAD_MODE_MULTI and UCP_FEATURE_WAKEUP.
 */
ucs_status_t ucpx_worker_start_takeover(ucp_worker_h worker, void (*on_work)(void *arg), void *arg);

/*
 * Orders the calls between these two on a CUDA stream, which is a CUstream or a cudaStream_t. That
 * covers every kind of send, tagged receives, puts and gets. They start together when the stream's
 * earlier work is done, and its later work waits until they have all ended, well or not.
 *
 * Messages still match in the order of the calls, so an endpoint's later sends wait behind these.
 * Other threads wait for the worker until the end. This starts the takeover thread, so the worker
 * needs UCS_THREAD_MODE_MULTI and UCP_FEATURE_WAKEUP.
 */
ucs_status_t ucpx_cuda_stream_begin(ucp_worker_h worker, void *stream);
void ucpx_cuda_stream_end(ucp_worker_h worker);

/*
 * In place of ucpx_cuda_stream_begin, for calls that the stream's later work need not wait for. It
 * starts no thread, and needs only UCS_THREAD_MODE_MULTI.
 */
ucs_status_t ucpx_cuda_stream_follow(ucp_worker_h worker, void *stream);

/*
 * A flag of ucp_ep_close_nbx. The connection ends for both sides, unfinished operations are
 * cancelled (at once, if it is forced too), and the peer's unmatched tagged messages are dropped.
 * The close waits until completed sends would survive this process's exit, and fails if they could
 * not be delivered. ucp_request_cancel ends that wait.
 */
enum { UCPX_EP_CLOSE_FLAG_FINAL = UCS_BIT(16) };

/*
 * A flag of ucp_ep_params_t, for a listener's client. No byte crosses a network in the clear, even
 * without UCX_SECRET_FILE. That alone does not show who the peer is; see ucpx_ep_channel_binding.
 */
enum { UCPX_EP_PARAMS_FLAG_ENCRYPT = UCS_BIT(16), UCPX_CHANNEL_BINDING_BYTES = 32 };

/*
 * Gives a value that is equal at both ends of a connected endpoint, unless somebody is between
 * them. Compare the two inside your own authentication. It is all zeros on one host and on a
 * trusted fabric. UCS_ERR_UNSUPPORTED: the data crosses a network in the clear.
 */
ucs_status_t ucpx_ep_channel_binding(ucp_ep_h ep,
                                     unsigned char binding[UCPX_CHANNEL_BINDING_BYTES]);

/*
 * A flag of ucp_worker_params_t, for a caller that reports these itself: the worker does not log a
 * lost peer, a truncated message, or the messages that are still unmatched when it ends.
 */
enum { UCPX_WORKER_FLAG_QUIET = UCS_BIT(16) };

/* How many of a pending request's bytes have been moved, as far as this end knows. */
size_t ucpx_request_moved(void *request);

/* The text of a setting, whose name has no prefix; NULL if there is no such setting. */
const char *ucpx_config_get(const ucp_config_t *config, const char *name);

/* The settings of a context, for as long as it lives. */
const ucp_config_t *ucpx_context_config(ucp_context_h context);

/* Whether the worker carries messages over the transport of this name, such as "sm". */
int ucpx_worker_has_transport(ucp_worker_h worker, const char *name);

/* False for CUDA device memory and managed memory. */
int ucpx_worker_is_host_memory(ucp_worker_h worker, const void *address, size_t length);

/* Copies between buffers of any kind of memory, and waits for that. */
ucs_status_t ucpx_worker_copy(ucp_worker_h worker, void *to, const void *from, size_t length);

/* Whether the peer has closed its end. If not, UCS_ERR_CONNECTION_RESET means that it has died. */
int ucpx_ep_has_peer_closed(ucp_ep_h ep);

/* After UCS_ERR_UNREACHABLE: whether the peer's host answered, by tcp, that the worker is gone. */
int ucpx_ep_was_refused(ucp_ep_h ep);

typedef enum {
    UCPX_COLLECTIVES,      /* labelled by collective */
    UCPX_COLLECTIVE_BYTES, /* likewise */
    UCPX_GROUP_FAULTS,     /* labelled by kind */
    UCPX_PENDING_CALLS
} ucpx_owner_metric_t;

typedef struct {
    ucpx_owner_metric_t metric;
    const char *label; /* it must outlive the worker */
    uint64_t value;
} ucpx_owner_sample_t;

enum { UCPX_MAX_OWNER_SAMPLES = 48 };

/*
 * A layer that keeps a worker to itself, as groups do. It holds a lock of its own round each call
 * on the worker, and sees to progress. All but `lock` are called with that lock held. Times are
 * seconds of CLOCK_MONOTONIC.
 */
typedef struct {
    int (*lock)(void *arg); /* waits only briefly; nonzero if it has got the lock */
    void (*unlock)(void *arg);
    void (*print_groups)(void *arg, FILE *stream); /* the items of that JSON list */
    size_t (*take_samples)(void *arg, ucpx_owner_sample_t *samples); /* returns how many */
    /* Describes a call whose last headway was between those times; 0 if there is none. */
    int (*report_stuck)(void *arg, double after, double before, char *text, size_t room);
    void (*fail_stuck)(void *arg, double before);
} ucpx_worker_owner_t;

/*
 * Adds the owner's part to the worker's dumps and metrics, and has the watchdog judge the owner's
 * calls in place of the worker's operations. Call it once, without the owner's lock. The owner must
 * outlive the worker.
 */
void ucpx_worker_set_owner(ucp_worker_h worker, const ucpx_worker_owner_t *owner, void *arg);

/* An update of a 64-bit word at the target. */
typedef struct ucpx_signal {
    ucp_atomic_op_t op; /* UCP_ATOMIC_OP_ADD to count, or UCP_ATOMIC_OP_SWAP to set */
    uint64_t value;
    uint64_t remote_addr; /* a multiple of 8 */
    ucp_rkey_h rkey;
} ucpx_signal_t;

/*
 * ucp_put_nbx, then the signal: a target that reads the new word with an acquire load also sees
 * the data. A put that fails or is cancelled is not signalled, and once the target has refused
 * one, later signals may be withheld until a flush has reported that. Needs only UCP_FEATURE_RMA.
 */
ucs_status_ptr_t ucpx_put_signal_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     uint64_t remote_addr, ucp_rkey_h rkey,
                                     const ucpx_signal_t *signal, const ucp_request_param_t *param);

END_C_DECLS

#endif
