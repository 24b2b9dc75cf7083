/*
 * A request is one operation in progress: a send, a receive, a put, a flush or a close. The library
 * also makes requests of its own, such as for a control message that must wait.
 *
 * The caller's area follows the request in memory, and the caller's handle points at that area. A
 * request completes exactly once, through ucp_request_complete, which also takes it out of every
 * list and table. docs/design.md draws its states.
 */
#ifndef UCP_CORE_REQUEST_H
#define UCP_CORE_REQUEST_H

#include <stdatomic.h>
#include <string.h>
#include <ucp/core/datatype.h>
#include <ucp/core/wire.h>
#include <ucp/core/worker.h>

/* Which callback it has. */
typedef enum UCS_S_PACKED {
    UCP_REQUEST_SEND,
    UCP_REQUEST_TAG_RECV,
    UCP_REQUEST_STREAM_RECV,
    UCP_REQUEST_AM_RECV
} ucp_request_kind_t;

/* ucp_request_moves has the legal moves. */
typedef enum UCS_S_PACKED {
    UCP_REQUEST_NEW,            /* the call that makes it is still filling it in */
    UCP_REQUEST_WAITING,        /* posted or queued, with no effect yet, so it can be cancelled */
    UCP_REQUEST_ANNOUNCED,      /* a rendezvous send whose peer has not asked for the data yet */
    UCP_REQUEST_AWAITING_MATCH, /* a synchronous eager send, whose data has gone ahead */
    UCP_REQUEST_ACTIVE,         /* its bytes are leaving, or arriving behind their envelope */
    UCP_REQUEST_COPYING,        /* a one-sided copy has its buffer, and needs nothing of the peer */
    UCP_REQUEST_RECEIVING,      /* it has asked the peer for the data, and takes DATA messages */
    UCP_REQUEST_PULLING,        /* the same, and it takes a GPU pipeline's fragments too */
    UCP_REQUEST_CONFIRMING,     /* it has all its data, and has only to tell the sender so */
    UCP_REQUEST_FETCHING,       /* an atomic that waits for the word's old value */
    UCP_REQUEST_FLUSHING,       /* it has asked the peer to confirm earlier writes */
    UCP_REQUEST_DONE,           /* `result` is final, though the caller may not know yet */
    UCP_REQUEST_STATES
} ucp_request_state_t;

/* For each state, a bit for each state that may follow it. */
extern const unsigned ucp_request_moves[UCP_REQUEST_STATES];

/* Who frees the request. From UCP_OWNER_NOBODY on, its completion does. */
typedef enum UCS_S_PACKED {
    UCP_OWNER_PROGRAM,
    UCP_OWNER_CALL,    /* the public call that made it has not returned yet */
    UCP_OWNER_NOBODY,  /* the program has freed it early */
    UCP_OWNER_LIBRARY, /* the program never sees it */
    UCP_OWNER_MESSAGE  /* nor this one, which fetches the data of a stored message */
} ucp_request_owner_t;

/* Who else knows where its buffer is. See proto/recall.c. */
typedef enum UCS_S_PACKED {
    UCP_BUFFER_PRIVATE,
    UCP_BUFFER_EXPOSED,   /* the peer may copy out of it at any time */
    UCP_BUFFER_RECALLING, /* the peer has been told not to, and has not answered */
    UCP_BUFFER_PINNED     /* the peer or a fragment may use it until the request ends */
} ucp_exposure_t;

/* What holds in any state. Most name something that the request's end must give back. */
enum {
    UCP_REQUEST_SENDING = 1 << 0,      /* a queue or the transport has it, so it cannot end yet */
    UCP_REQUEST_DIRECTED = 1 << 1,     /* a posted receive, in its endpoint's `tag.directed` */
    UCP_REQUEST_RECORDED = 1 << 2,     /* the recorder has its start */
    UCP_REQUEST_REGISTERED = 1 << 3,   /* it has a registration of its buffer */
    UCP_REQUEST_OWNS_HEADER = 1 << 4,  /* it has its own copy of an active message's header */
    UCP_REQUEST_BUFFERED = 1 << 5,     /* and, behind that header, of the data */
    UCP_REQUEST_HOLDS_FENCE = 1 << 6,  /* it counts in its endpoint's `rma.unfinished` */
    UCP_REQUEST_DEFERRED = 1 << 7,     /* it counts in its endpoint's `send.deferred` */
    UCP_REQUEST_RATIONED = 1 << 8,     /* it counts in its worker's `rationed` */
    UCP_REQUEST_CANCEL_ASKED = 1 << 9, /* the program has cancelled it, and the peer decides */
    UCP_REQUEST_MOVING = 1 << 10,      /* the program waits to have its buffer back */
    UCP_REQUEST_WITHDRAWN = 1 << 11,   /* a send or put that has given its buffer back unsent */
    UCP_REQUEST_ORDERED = 1 << 12,     /* a CUDA stream waits for it */
    UCP_REQUEST_HAS_MEMH = 1 << 13,    /* the program has named its buffer's region */
};

/* Either end of a GPU pipeline. */
typedef struct {
    size_t unfinished; /* fragments */
    size_t longest;    /* for a fragment that is not shared; SIZE_MAX unless the receiver stages */
    /* At the sender, what the receiver's PULL has said. */
    uint32_t refused;
    bool drops_mappings;
    uct_process_t receiver;
} ucp_pipeline_t;

typedef struct ucp_request {
    /* In one queue at a time. The key is the tag, or the ucp_key_t of an active message. */
    _Alignas(max_align_t) ucs_hash_entry_t entry;
    ucp_worker_h worker;
    union {
        _Atomic ucs_status_t status; /* what the caller sees */
        ucs_status_t first_status;   /* a plain store merges with those of its neighbours */
    };
    ucs_status_t result;
    ucp_request_kind_t kind;
    ucp_operation_t operation;
    union {
        struct {
            ucp_request_owner_t owner;
            ucp_exposure_t exposure;
            uint16_t flags;
        };
        uint32_t special_cases; /* 0 lets the shortest receive path take it, with one test */
    };
    ucp_request_state_t state;
    uint8_t mark; /* of a tagged message; see ucpx_tag_send_marked_nbx */
    double since;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t tag;
        ucp_stream_recv_nbx_callback_t bytes;
    } callback;
    void *user_data; /* of a spare request, the next one */
    ucp_ep_h ep; /* the endpoint that has adopted it; while NULL, `ep_link` and `id` are unset */
    ucp_buffer_t buffer;

    union {
        struct {
            ucp_tag_recv_info_t info;
            ucp_tag_t mask;
            uint64_t order;
            uint64_t origin; /* of its message or, while it is directed, of its endpoint */
            union {
                size_t *count; /* of the queue that a tagged receive is posted in */
                size_t unit;   /* a stream receive ends at a multiple of this */
            };
        } receive;
        struct {
            ucp_service_t service;
            bool is_synchronous;
            bool is_deferred;     /* as in its envelope */
            bool completes_early; /* the caller prefers an early completion to a fast transfer */
            const ucp_protocol_t *protocol; /* NULL unless the caller has forced one */
            const void *header;
        } send;
        struct {
            uct_header_t header;
            size_t payload_length;
            char bytes[UCP_MAX_CONTROL]; /* the header, and then the payload */
        } control;
        struct {
            ucp_rkey_h rkey;
            ucp_rkey_h signal_rkey; /* NULL without a signal */
            ucp_atomic_t atomic;    /* the operation, or the signal of a put */
            union {
                ucp_access_t access;
                struct { /* of an atomic that a device applies */
                    uint64_t words[2];
                    uint64_t guess;
                };
            };
        } rma;
        size_t parts; /* that a worker's flush or a scatter-gather put still waits for */
    };

    ucs_list_t ep_link;
    uint64_t id; /* by which the peer answers; UCS_NO_ID if no answer is due */
    /* Sends one message. UCS_OK: the last. UCS_INPROGRESS: more. proto/send.h has other results. */
    ucs_status_t (*step)(struct ucp_request *request);
    size_t offset; /* of `total`: the bytes that have been sent, or have arrived */
    size_t total;
    size_t trailer; /* how many of `total` are an active message's header */
    union {
        uint64_t peer_id;
        uint64_t confirms; /* while it is flushing: how many writes its answer confirms */
    };
    /*
     * What the connection's `released` must reach. Before that, a stream send's place in line or,
     * in the control queue, how much had arrived from the peer when it was queued.
     */
    uint64_t ticket;
    uint32_t recalls; /* of a rendezvous receive: its endpoint's, when it began */
    ucp_mem_h memh;   /* with UCP_REQUEST_HAS_MEMH */
    uct_registration_t *registration;
    uct_copy_t copy;
    ucp_pipeline_t pipeline;
    struct { /* with UCP_REQUEST_MOVING */
        uint64_t headway;
        double since; /* that last changed */
    } moving;
    struct { /* with UCP_REQUEST_RECORDED */
        uint32_t number;
        uint64_t range;
    } trace;
    struct { /* with UCP_REQUEST_ORDERED */
        struct ucp_order *order;
        ucs_list_t link;
        ucs_status_t (*step)(struct ucp_request *request); /* a send's first, once it may go */
        struct ucp_recv_desc *message; /* that a receive has matched before then */
        bool has_moved;                /* to a buffer that the stream need not wait for */
    } ordered;
} ucp_request_t;

UCS_INLINE ucp_request_t *ucp_request_of(void *handle)
{
    return (ucp_request_t *)handle - 1;
}

UCS_INLINE ucp_request_t *ucp_request_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucp_request_t, entry.link);
}

UCS_INLINE void ucp_request_move(ucp_request_t *request, ucp_request_state_t state)
{
    ucs_assert(ucp_request_moves[request->state] & UCS_BIT(state));
    request->state = state;
}

/* Whether the peer has the send's envelope, and no receive there has matched it yet. */
UCS_INLINE bool ucp_request_awaits_match(const ucp_request_t *request)
{
    return request->state == UCP_REQUEST_ANNOUNCED || request->state == UCP_REQUEST_AWAITING_MATCH;
}

/* Of the sends that have left, only tagged ones can still be withdrawn. */
UCS_INLINE bool ucp_request_can_cancel(const ucp_request_t *request)
{
    return request->state == UCP_REQUEST_WAITING ||
           (ucp_request_awaits_match(request) && request->operation == UCP_OP_TAG_SEND &&
            !(request->flags & UCP_REQUEST_CANCEL_ASKED));
}

UCS_INLINE bool ucp_request_is_internal(const ucp_request_t *request)
{
    return request->owner >= UCP_OWNER_LIBRARY;
}

UCS_INLINE bool ucp_param_has(const ucp_request_param_t *param, uint32_t bits)
{
    return (param->op_attr_mask & bits) != 0;
}

UCS_INLINE uint32_t ucp_param_flags(const ucp_request_param_t *param)
{
    return ucp_param_has(param, UCP_OP_ATTR_FIELD_FLAGS) ? param->flags : 0;
}

void ucp_request_pool_init(ucp_worker_h worker);
bool ucp_request_pool_grow(ucp_worker_h worker);
void ucp_request_pool_cleanup(ucp_worker_h worker);

UCS_INLINE ucp_request_t *ucp_request_take_spare(ucp_worker_h worker)
{
    ucp_request_t *request;

    if (ucs_unlikely(worker->spare_requests == NULL) && !ucp_request_pool_grow(worker)) {
        return NULL;
    }
    request = worker->spare_requests;
    worker->spare_requests = (ucp_request_t *)request->user_data;
    return request;
}

UCS_INLINE void ucp_request_make_spare(ucp_request_t *request)
{
    request->user_data = request->worker->spare_requests;
    request->worker->spare_requests = request;
}

/* The memory for a public call's request. NULL if there is none. */
UCS_INLINE ucp_request_t *ucp_request_take(ucp_worker_h worker, const ucp_request_param_t *param)
{
    return ucs_unlikely(ucp_param_has(param, UCP_OP_ATTR_FIELD_REQUEST))
               ? ucp_request_of(param->request)
               : ucp_request_take_spare(worker);
}

/* Sets what every request needs, except its link. It has no branch, so the stores merge. */
UCS_INLINE void ucp_request_init(ucp_request_t *request, ucp_worker_h worker,
                                 const ucp_request_param_t *param, ucp_request_kind_t kind)
{
    uint32_t mask = param->op_attr_mask; /* read once: any store below might have changed it */
    ucp_send_nbx_callback_t callback = param->cb.send;
    void *user_data = param->user_data;

    request->callback.send = (mask & UCP_OP_ATTR_FIELD_CALLBACK) ? callback : NULL;
    request->user_data = (mask & UCP_OP_ATTR_FIELD_USER_DATA) ? user_data : NULL;
    request->worker = worker;
    request->since = worker->diag.now;
    request->first_status = UCS_INPROGRESS;
    request->result = UCS_OK;
    request->kind = kind;
    request->operation = (ucp_operation_t)kind;
    request->special_cases = 0;
    request->owner = UCP_OWNER_CALL;
    request->state = UCP_REQUEST_NEW;
    request->mark = 0;
    request->ep = NULL;
    ucp_buffer_wrap(&request->buffer, NULL, 0);
    if (kind != UCP_REQUEST_SEND) {
        memset(&request->receive.info, 0, sizeof(request->receive.info));
    }
}

/* The request of a public call, with an empty buffer. NULL if out of memory. */
UCS_INLINE ucp_request_t *ucp_request_start(ucp_worker_h worker, const ucp_request_param_t *param,
                                            ucp_request_kind_t kind)
{
    ucp_request_t *request = ucp_request_take(worker, param);

    if (ucs_unlikely(request == NULL)) {
        return NULL;
    }
    ucs_list_init(&request->entry.link);
    ucp_request_init(request, worker, param, kind);
    if (ucs_unlikely(ucp_param_has(param, UCP_OP_ATTR_FIELD_MEMH)) && param->memh != NULL) {
        request->flags = UCP_REQUEST_HAS_MEMH;
        request->memh = param->memh;
    }
    return request;
}

/* A request that frees itself. Its callback may run at any time, even while it is being posted. */
ucp_request_t *ucp_request_start_internal(ucp_worker_h worker, ucp_send_nbx_callback_t callback,
                                          void *user_data);

/* The callback of one of the `parts` of the request in `user_data`. The last completes that. */
void ucp_request_end_part(void *part, ucs_status_t status, void *user_data);

UCS_INLINE void ucp_request_notify(ucp_request_t *request)
{
    bool is_released = request->owner >= UCP_OWNER_NOBODY;
    bool has_callback = request->callback.send != NULL &&
                        (!request->worker->is_closing || ucp_request_is_internal(request));
    ucs_status_t status = request->result;

    ucs_assert(request->state == UCP_REQUEST_DONE && request->ep == NULL);
    /* Pairs with ucp_request_check_status. From here on the request may be freed, or reused. */
    atomic_store_explicit(&request->status, status, memory_order_release);
    if (has_callback) {
        if (request->kind == UCP_REQUEST_TAG_RECV) {
            request->callback.tag(request + 1, status, &request->receive.info, request->user_data);
        } else if (request->kind == UCP_REQUEST_SEND) {
            request->callback.send(request + 1, status, request->user_data);
        } else {
            request->callback.bytes(request + 1, status, request->receive.info.length,
                                    request->user_data);
        }
    }
    if (is_released) {
        ucp_request_make_spare(request);
    }
}

void ucp_request_detach(ucp_request_t *request);
/* Completes an ordered request, whose result is set. */
void ucp_order_end(ucp_request_t *request);

/* The last step of a completion. */
UCS_INLINE void ucp_request_mark_done(ucp_request_t *request)
{
    ucp_request_move(request, UCP_REQUEST_DONE);
    if (request->owner != UCP_OWNER_CALL) {
        ucp_request_notify(request);
    }
}

/* A tagged receive must have left the posted queues. */
UCS_INLINE void ucp_request_complete(ucp_request_t *request, ucs_status_t status)
{
    ucs_assert(status != UCS_INPROGRESS && request->state != UCP_REQUEST_DONE);
    request->result = status;
    if (request->ep != NULL || !ucp_buffer_is_host_piece(&request->buffer) ||
        (request->flags & (UCP_REQUEST_RECORDED | UCP_REQUEST_ORDERED))) {
        if (ucs_unlikely(request->flags & UCP_REQUEST_ORDERED)) {
            ucp_order_end(request);
            return;
        }
        ucp_request_detach(request);
    }
    ucp_request_mark_done(request);
}

/* Gives the request an id for the peer to answer by. */
ucs_status_t ucp_request_expect_answer(ucp_request_t *request);
void ucp_request_expect_no_answer(ucp_request_t *request);

/* Completes the request, unless it is still being sent or an answer is due. */
void ucp_request_settle(ucp_request_t *request);

ucs_status_ptr_t ucp_request_return_finished(ucp_request_t *request,
                                             const ucp_request_param_t *param);

/* The result of the public call that started the request. */
UCS_INLINE ucs_status_ptr_t ucp_request_return(ucp_request_t *request,
                                               const ucp_request_param_t *param)
{
    request->owner = UCP_OWNER_PROGRAM;
    return request->state == UCP_REQUEST_DONE ? ucp_request_return_finished(request, param)
                                              : request + 1;
}

/* The same for a flush or close, which must not seem to end before the operations before it. */
ucs_status_ptr_t ucp_request_return_in_turn(ucp_request_t *request,
                                            const ucp_request_param_t *param);

/* The result of a public call that has failed; also stored in a caller-allocated request. */
ucs_status_ptr_t ucp_request_refuse(ucp_worker_h worker, const ucp_request_param_t *param,
                                    ucs_status_t status);

/* The same for a call that has a request already. */
ucs_status_ptr_t ucp_request_abort(ucp_request_t *request, const ucp_request_param_t *param,
                                   ucs_status_t status);

/* For a caller that has brought a request, or must get one, though nothing is left to do. */
ucs_status_ptr_t ucp_request_make_completed(ucp_worker_h worker, const ucp_request_param_t *param);

/* The result of a public call that has succeeded with no request. */
UCS_INLINE ucs_status_ptr_t ucp_request_succeed(ucp_worker_h worker,
                                                const ucp_request_param_t *param)
{
    return ucs_unlikely(
               ucp_param_has(param, UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL))
               ? ucp_request_make_completed(worker, param)
               : NULL;
}

/* The grant of the region that the program has named, if RDMA can use it for the buffer. */
uct_grant_t *ucp_request_grant(const ucp_request_t *request);

/* False if a copy of the buffer's first bytes would register host memory for itself alone. */
bool ucp_request_stays_registered(const ucp_request_t *request, size_t length);

/*
 * Where the transport needs that, registers the buffer's first bytes until the request ends, and
 * puts the peer's keys for these rights into the request's copy. True if a device has taken them.
 */
bool ucp_request_register(ucp_request_t *request, size_t length, unsigned rights);
void ucp_request_deregister(ucp_ep_h ep, ucp_request_t *request);

#endif
