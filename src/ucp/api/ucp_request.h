/*
 * Requests. A call that ends in _nbx returns NULL if it is done, an error (UCS_PTR_IS_ERR), or a
 * request. Only a request has its callback run: once, and never inside the call that returned it.
 * The operation's buffer is the library's until then.
 */
#ifndef UCP_API_UCP_REQUEST_H
#define UCP_API_UCP_REQUEST_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);
typedef void (*ucp_tag_recv_nbx_callback_t)(void *request, ucs_status_t status,
                                            const ucp_tag_recv_info_t *tag_info, void *user_data);
typedef void (*ucp_stream_recv_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                               void *user_data);
typedef void (*ucp_am_recv_data_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                                void *user_data);

typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = UCS_BIT(0),
    UCP_OP_ATTR_FIELD_CALLBACK = UCS_BIT(1),
    UCP_OP_ATTR_FIELD_USER_DATA = UCS_BIT(2),
    UCP_OP_ATTR_FIELD_DATATYPE = UCS_BIT(3),
    UCP_OP_ATTR_FIELD_FLAGS = UCS_BIT(4),
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = UCS_BIT(5),
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = UCS_BIT(6),
    UCP_OP_ATTR_FIELD_RECV_INFO = UCS_BIT(7),
    UCP_OP_ATTR_FIELD_MEMH = UCS_BIT(8),
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = UCS_BIT(9),
    UCP_OP_ATTR_FIELD_REMOTE = UCS_BIT(10),
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = UCS_BIT(11),
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = UCS_BIT(16),    /* return a request even if done at once */
    UCP_OP_ATTR_FLAG_FAST_CMPL = UCS_BIT(17),      /* a hint */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = UCS_BIT(18), /* finish now, or UCS_ERR_NO_RESOURCE */
    UCP_OP_ATTR_FLAG_MULTI_SEND = UCS_BIT(19)      /* a hint */
} ucp_op_attr_t;

typedef struct {
    uint32_t op_attr_mask;
    uint32_t flags; /* each call names its own */
    /* The caller's own request: the end of ucp_context_attr_t::request_size spare bytes. */
    void *request;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t recv;
        ucp_stream_recv_nbx_callback_t recv_stream;
        ucp_am_recv_data_nbx_callback_t recv_am;
    } cb;
    ucp_datatype_t datatype; /* bytes, if not given */
    void *user_data;
    void *reply_buffer; /* makes an atomic fetch the old value */
    ucs_memory_type_t memory_type;
    union {
        size_t *length;
        ucp_tag_recv_info_t *tag_info;
    } recv_info;    /* filled when a receive is done at once */
    ucp_mem_h memh; /* a region that holds the buffer, so that RDMA need not register it again */
    ucp_datatype_t remote_datatype;
    const void *remote;
    size_t remote_count;
} ucp_request_param_t;

/* UCS_INPROGRESS, or the operation's result. */
ucs_status_t ucp_request_check_status(void *request);

/* Gives the request back. An unfinished operation carries on, but its callback is dropped. */
void ucp_request_free(void *request);

/*
 * Withdraws a send or receive that has not been matched: it completes with UCS_ERR_CANCELED, and
 * its callback may run inside this call. Anything else finishes normally. Free it as usual.
 * What is not a pending request of this worker is ignored.
 */
void ucp_request_cancel(ucp_worker_h worker, void *request);

typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = UCS_BIT(0),
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = UCS_BIT(1),
    UCP_REQUEST_ATTR_FIELD_STATUS = UCS_BIT(2),
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = UCS_BIT(3)
} ucp_req_attr_field;

typedef struct {
    uint64_t field_mask;
    char *debug_string;       /* the caller's buffer, for a description of the operation */
    size_t debug_string_size; /* an input, required with the string */
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

/* Never waits for the worker. While another thread is using that, the description is shorter. */
ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

END_C_DECLS

#endif
