/* The worker: an address, a set of endpoints, and the progress engine that drives them. */
#ifndef UCP_API_UCP_WORKER_H
#define UCP_API_UCP_WORKER_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_PARAM_FIELD_CPU_MASK = UCS_BIT(1),
    UCP_WORKER_PARAM_FIELD_EVENTS = UCS_BIT(2),
    UCP_WORKER_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_WORKER_PARAM_FIELD_EVENT_FD = UCS_BIT(4),
    UCP_WORKER_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_WORKER_PARAM_FIELD_NAME = UCS_BIT(6),
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = UCS_BIT(7),
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = UCS_BIT(8)
};

typedef enum { UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = UCS_BIT(0) } ucp_worker_flags_t;

/* Every kind of event wakes a worker; only UCP_WAKEUP_EDGE changes anything. */
typedef enum ucp_wakeup_event_types {
    UCP_WAKEUP_RMA = UCS_BIT(0),
    UCP_WAKEUP_AMO = UCS_BIT(1),
    UCP_WAKEUP_TAG_SEND = UCS_BIT(2),
    UCP_WAKEUP_TAG_RECV = UCS_BIT(3),
    UCP_WAKEUP_TX = UCS_BIT(10),
    UCP_WAKEUP_RX = UCS_BIT(11),
    UCP_WAKEUP_EDGE = UCS_BIT(16) /* join `event_fd` edge-triggered */
} ucp_wakeup_event_t;

typedef struct ucp_worker_params {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    ucs_cpu_set_t cpu_mask; /* a hint */
    unsigned events;
    void *user_data; /* the epoll data of this worker in `event_fd` */
    int event_fd;    /* the caller's epoll set, which the worker joins */
    uint64_t flags;
    const char *name;
    size_t am_alignment; /* of the data that active message handlers see; a power of two */
    uint64_t client_id;  /* shown to listeners, with UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID */
} ucp_worker_params_t;

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p);

/*
 * Closes what is still open, after giving sent data up to UCX_CLOSE_TIMEOUT to reach its peers.
 * The worker's endpoints and requests are invalid afterwards.
 */
void ucp_worker_destroy(ucp_worker_h worker);

enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_ATTR_FIELD_ADDRESS = UCS_BIT(1),
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = UCS_BIT(2),
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = UCS_BIT(3),
    UCP_WORKER_ATTR_FIELD_NAME = UCS_BIT(4),
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = UCS_BIT(5)
};

typedef enum {
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = UCS_BIT(0) /* leave out same-host transports */
} ucp_worker_address_flags_t;

typedef struct ucp_worker_attr {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    uint32_t address_flags; /* an input */
    ucp_address_t *address; /* bytes to hand to peers; free with ucp_worker_release_address */
    size_t address_length;
    size_t max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    size_t max_debug_string; /* room that ucp_request_query's description needs */
} ucp_worker_attr_t;

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

enum ucp_worker_address_attr_field { UCP_WORKER_ADDRESS_ATTR_FIELD_UID = UCS_BIT(0) };

typedef struct ucp_worker_address_attr {
    uint64_t field_mask;
    uint64_t worker_uid;
} ucp_worker_address_attr_t;

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/*
 * Moves data and runs callbacks; nothing does so in the background. Returns non-zero if anything
 * happened. Callbacks may post operations, but must not wait for them.
 */
unsigned ucp_worker_progress(ucp_worker_h worker);

/* Completes when ucp_ep_flush_nbx would have on every endpoint that has not failed yet. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

/* On each endpoint, earlier puts, gets and atomics take effect before later ones. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/* A descriptor to poll for reading after ucp_worker_arm. Needs UCP_FEATURE_WAKEUP. */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

/*
 * UCS_OK: the next event makes the descriptor readable. UCS_ERR_BUSY: call progress instead. It may
 * first watch for an event for some microseconds; see UCX_WAKEUP_LINGER.
 */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/* Sleeps until progress may have something to do. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/* Ends the current or the next wait. Any thread may call it, whatever the thread mode. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

/* A short pause, for a loop that waits for a peer to write to `address`. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

END_C_DECLS

#endif
