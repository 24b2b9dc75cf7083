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

/* Prints the worker's counters and gauges as JSON: the `metrics` of a dump. */
void ucpx_worker_print_stats(ucp_worker_h worker, FILE *stream);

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
