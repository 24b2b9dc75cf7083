/* Active messages (UCP_FEATURE_AM): a header and data, passed to the handler for their id. */
#ifndef UCP_API_UCP_AM_H
#define UCP_API_UCP_AM_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

enum ucp_send_am_flags {
    UCP_AM_SEND_FLAG_REPLY = UCS_BIT(0),       /* give the handler an endpoint to answer on */
    UCP_AM_SEND_FLAG_EAGER = UCS_BIT(1),       /* send the data along, whatever its size */
    UCP_AM_SEND_FLAG_RNDV = UCS_BIT(2),        /* let the receiver fetch it, whatever its size */
    UCP_AM_SEND_FLAG_COPY_HEADER = UCS_BIT(3), /* the header may be reused once the call returns */
    UCP_AM_SEND_REPLY = UCP_AM_SEND_FLAG_REPLY
};

/* `id` is below 65536, and the header at most ucp_worker_attr_t::max_am_header bytes. */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count,
                                 const ucp_request_param_t *param);

typedef enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = UCS_BIT(0),
    /* Return UCS_INPROGRESS to keep `data`, until ucp_am_data_release or ucp_am_recv_data_nbx. */
    UCP_AM_RECV_ATTR_FLAG_DATA = UCS_BIT(16),
    /*
     * `data` only stands for bytes that are still at the sender. Fetch them with
     * ucp_am_recv_data_nbx, or return UCS_INPROGRESS to decide later. Any other result drops them,
     * and becomes the result of the send.
     */
    UCP_AM_RECV_ATTR_FLAG_RNDV = UCS_BIT(17)
} ucp_am_recv_attr_t;

typedef struct ucp_am_recv_param {
    uint64_t recv_attr;
    ucp_ep_h reply_ep; /* valid until it is closed, or the worker is destroyed */
} ucp_am_recv_param_t;

/* Runs inside progress. The header, and data that is not kept, last only until it returns. */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg, const void *header, size_t header_length,
                                               void *data, size_t length,
                                               const ucp_am_recv_param_t *param);

enum ucp_am_cb_flags {
    UCP_AM_FLAG_WHOLE_MSG = UCS_BIT(0),      /* always the case */
    UCP_AM_FLAG_PERSISTENT_DATA = UCS_BIT(1) /* eager data can always be kept */
};

enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = UCS_BIT(0),
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = UCS_BIT(1),
    UCP_AM_HANDLER_PARAM_FIELD_CB = UCS_BIT(2),
    UCP_AM_HANDLER_PARAM_FIELD_ARG = UCS_BIT(3)
};

typedef struct ucp_am_handler_param {
    uint64_t field_mask;
    unsigned id;
    uint32_t flags;
    ucp_am_recv_callback_t cb; /* NULL removes the handler */
    void *arg;
} ucp_am_handler_param_t;

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);

/* Moves a handler's rendezvous or keepable `data` into a buffer, and releases it. */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param);

void ucp_am_data_release(ucp_worker_h worker, void *data);

END_C_DECLS

#endif
