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
 * the receive is pending or has failed, or if the caller has not created that endpoint or has
 * closed it. To be sure of having a request to ask, post with UCP_OP_ATTR_FLAG_NO_IMM_CMPL.
 */
ucp_ep_h ucpx_tag_recv_request_sender(void *request);

/* The same for a message that a probe has found, and that has not been received yet. */
ucp_ep_h ucpx_tag_message_sender(ucp_tag_message_h message);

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
