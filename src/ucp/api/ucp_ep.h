/* Endpoints: ordered, reliable connections from a worker to a peer. */
#ifndef UCP_API_UCP_EP_H
#define UCP_API_UCP_EP_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = UCS_BIT(0),
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = UCS_BIT(1),
    UCP_EP_PARAM_FIELD_ERR_HANDLER = UCS_BIT(2),
    UCP_EP_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_EP_PARAM_FIELD_SOCK_ADDR = UCS_BIT(4),
    UCP_EP_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_EP_PARAM_FIELD_CONN_REQUEST = UCS_BIT(6),
    UCP_EP_PARAM_FIELD_NAME = UCS_BIT(7),
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = UCS_BIT(8)
};

enum ucp_ep_params_flags_field {
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = UCS_BIT(0), /* `sockaddr` names a listener */
    /* An endpoint to the worker itself pairs with the next such one, and not with itself. */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = UCS_BIT(1),
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = UCS_BIT(2)
};

/* Failures are detected in every mode, and no mode costs speed. */
typedef enum {
    UCP_ERR_HANDLING_MODE_NONE,
    UCP_ERR_HANDLING_MODE_PEER,
    UCP_ERR_HANDLING_MODE_FAILOVER /* as PEER: an endpoint has no second path to move to */
} ucp_err_handling_mode_t;

/* Runs once, after the endpoint's requests have failed. The endpoint must still be closed. */
typedef void (*ucp_err_handler_cb_t)(void *arg, ucp_ep_h ep, ucs_status_t status);

typedef struct ucp_err_handler {
    ucp_err_handler_cb_t cb;
    void *arg;
} ucp_err_handler_t;

/* Name the peer by one of `address`, `sockaddr` and `conn_request`. */
typedef struct ucp_ep_params {
    uint64_t field_mask;
    const ucp_address_t *address; /* copied by the call */
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    void *user_data; /* the same value as err_handler.arg; if both are given, this one wins */
    unsigned flags;
    ucs_sock_addr_t sockaddr;
    ucp_conn_request_h conn_request; /* used up by the call, even if it fails */
    const char *name;
    ucs_sock_addr_t local_sockaddr; /* where a connection to a listener comes from */
} ucp_ep_params_t;

/*
 * Does not wait for the peer; operations may be posted at once. Between two workers, the n-th
 * endpoint that one creates pairs with the n-th that the other creates.
 */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p);

/*
 * Completes when earlier puts, gets and atomics have taken effect and earlier sends have left.
 * Short ones that the receiver's budget holds back are copied instead, and leave with later
 * progress.
 */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

typedef enum {
    UCP_EP_CLOSE_FLAG_FORCE = UCS_BIT(0) /* end unfinished operations; some may still arrive */
} ucp_ep_close_flags_t;

/*
 * Flushes and lets operations finish, however long a living peer takes, then releases the endpoint.
 * Success means that completed sends survive this process's exit. The handle is invalid at once.
 * Messages that the peer has sent still reach the worker, even after a forced close.
 */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME = UCS_BIT(0),
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = UCS_BIT(1),
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = UCS_BIT(2),
    UCP_EP_ATTR_FIELD_TRANSPORTS = UCS_BIT(3),
    UCP_EP_ATTR_FIELD_USER_DATA = UCS_BIT(4)
};

typedef struct {
    const char *transport_name;
    const char *device_name;
} ucp_transport_entry_t;

typedef struct {
    ucp_transport_entry_t *entries; /* the caller's array */
    unsigned num_entries;           /* in: its capacity; out: how many were filled */
    size_t entry_size;              /* sizeof(ucp_transport_entry_t) */
} ucp_transports_t;

typedef struct ucp_ep_attr {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr; /* both addresses need a listener's connection */
    struct sockaddr_storage remote_sockaddr;
    ucp_transports_t transports;
    void *user_data;
} ucp_ep_attr_t;

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

/* Prints the peer, the transport, and the protocol for each range of sizes. */
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);

typedef enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = UCS_BIT(0)
} ucp_ep_perf_param_field_t;

typedef struct {
    uint64_t field_mask;
    size_t message_size;
} ucp_ep_evaluate_perf_param_t;

typedef enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = UCS_BIT(0)
} ucp_ep_perf_attr_field_t;

typedef struct {
    uint64_t field_mask;
    double estimated_time; /* seconds */
} ucp_ep_evaluate_perf_attr_t;

/* What the cost model expects one message of this size to take. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);

END_C_DECLS

#endif
