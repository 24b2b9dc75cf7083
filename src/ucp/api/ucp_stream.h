/* Byte streams between paired endpoints (UCP_FEATURE_STREAM). Sends leave no boundaries. */
#ifndef UCP_API_UCP_STREAM_H
#define UCP_API_UCP_STREAM_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);

typedef enum {
    UCP_STREAM_RECV_FLAG_WAITALL = UCS_BIT(0) /* complete only when the buffer is full */
} ucp_stream_recv_flags_t;

/* Completes with at least one whole element. `length`, in bytes, is set if that is at once. */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);

/* ucp_request_check_status for a receive, which also sets its length once it is done. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p);

/* Takes some of the bytes that have arrived, in the library's buffer. NULL if there are none. */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);
void ucp_stream_data_release(ucp_ep_h ep, void *data);

typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    void *user_data;
    unsigned flags;
    uint8_t reserved[16];
} ucp_stream_poll_ep_t;

/* Lists endpoints that have unread bytes, each once for an arrival. Returns how many. */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags);

END_C_DECLS

#endif
