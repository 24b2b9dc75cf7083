/*
 * A request is followed in memory by the caller's area, and its handle points there. It completes
 * exactly once, through ucp_request_complete, which also takes it out of every list and table.
 */
#ifndef UCP_CORE_REQUEST_H
#define UCP_CORE_REQUEST_H

#include <stdatomic.h>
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

enum {
    UCP_REQUEST_POSTING = 1 << 0,     /* the call that made it has not returned */
    UCP_REQUEST_FINISHED = 1 << 1,    /* `result` is final, though the caller may not know */
    UCP_REQUEST_RELEASED = 1 << 2,    /* nobody will free it, so its completion does */
    UCP_REQUEST_INTERNAL = 1 << 3,    /* the library's own */
    UCP_REQUEST_UNMATCHED = 1 << 4,   /* nothing has come of it yet, so it can be cancelled */
    UCP_REQUEST_SENDING = 1 << 5,     /* a queue or the transport has it */
    UCP_REQUEST_OFFERS_DATA = 1 << 6, /* the peer may answer with CLEAR */
    UCP_REQUEST_TAKES_DATA = 1 << 7,  /* the peer may answer with DATA */
    UCP_REQUEST_OWNS_HEADER = 1 << 8,
    UCP_REQUEST_HOLDS_FENCE = 1 << 9,      /* it counts in its endpoint's rma.unfinished */
    UCP_REQUEST_ANNOUNCED = 1 << 10,       /* the peer has its envelope */
    UCP_REQUEST_FETCHES = 1 << 11,         /* its answer brings the old value of a word */
    UCP_REQUEST_FLUSHES = 1 << 12,         /* its answer confirms earlier writes */
    UCP_REQUEST_REGISTERED = 1 << 13,      /* the peer has a pass for its buffer */
    UCP_REQUEST_TAKES_FRAGMENTS = 1 << 14, /* the peer may answer with FRAGMENT */
    UCP_REQUEST_RECORDED = 1 << 15,        /* the recorder has its start */
    UCP_REQUEST_HAS_DATA = 1 << 16,        /* all of it, so its endpoint's end does not fail it */
    UCP_REQUEST_DIRECTED = 1 << 17,        /* a posted receive for one endpoint's messages */
    UCP_REQUEST_STORES = 1 << 18,          /* it brings a message that is not matched yet */
    UCP_REQUEST_OWES_CANCEL = 1 << 19,     /* to the peer, once its body has left */
    UCP_REQUEST_RATIONED = 1 << 20,        /* it counts in its worker's `rationed` */
    UCP_REQUEST_DEFERRED = 1 << 21,        /* it counts in its endpoint's `deferred_sends` */
    UCP_REQUEST_BUFFERED = 1 << 22,        /* it has its own copy of what the caller gave it */
    UCP_REQUEST_COPYING = 1 << 23,   /* a copy that needs nothing of the peer has its buffer */
    UCP_REQUEST_EXPOSED = 1 << 24,   /* the peer may copy out of its buffer at any time */
    UCP_REQUEST_RECALLING = 1 << 25, /* the peer has been told not to */
    UCP_REQUEST_PINNED = 1 << 26,    /* the peer or a fragment has its buffer until it ends */
    UCP_REQUEST_MOVING = 1 << 27,    /* the caller waits to have its buffer back */
};

/* The top bits of a tagged request's flags are its message's mark. */
enum { UCP_REQUEST_MARK_SHIFT = 28 };

/* Either end of a GPU pipeline. */
typedef struct {
    size_t unfinished; /* fragments */
    size_t longest;    /* fragment that is not shared; SIZE_MAX unless the receiver stages */
    uint32_t refused;  /* these three: at the sender, from the receiver's request */
    bool drops_mappings;
    uct_process_t receiver;
} ucp_pipeline_t;

typedef struct ucp_request {
    /* In one queue at a time. The key is the tag, or the ucp_key_t of an active message. */
    _Alignas(max_align_t) ucs_hash_entry_t entry;
    ucp_worker_h worker;
    _Atomic ucs_status_t status; /* what the caller sees */
    ucs_status_t result;
    ucp_request_kind_t kind;
    ucp_operation_t operation;
    uint32_t flags;
    double since;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t tag;
        ucp_stream_recv_nbx_callback_t bytes;
    } callback;
    void *user_data; /* of a spare request, the next one */
    ucp_ep_h ep;     /* whose end would end it; while NULL, `ep_link` and `id` are unset */
    ucp_buffer_t buffer;

    union {
        struct {
            ucp_tag_recv_info_t info;
            ucp_tag_t mask;
            uint64_t order;
            uint64_t origin; /* that it has matched or, while it is directed, that it asks for */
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
            const ucp_protocol_t *protocol; /* NULL until it is chosen, unless forced */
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
        size_t flush_parts; /* of a worker's flush, the endpoints that it still waits for */
    };

    ucs_list_t ep_link;
    uint64_t id; /* by which the peer answers; UCS_NO_ID if no answer is due */
    /* Sends one message. UCS_OK: the last. UCS_INPROGRESS: more. UCS_ERR_NO_RESOURCE: none yet. */
    ucs_status_t (*step)(struct ucp_request *request);
    size_t offset; /* of `total`: the bytes that have been sent, or have arrived */
    size_t total;
    size_t trailer; /* how many of `total` are an active message's header */
    union {
        uint64_t peer_id;
        uint64_t confirms; /* with UCP_REQUEST_FLUSHES: how many writes */
    };
    uint64_t
        ticket; /* what the connection's `released` must reach; before that, see stream.posted */
    uint32_t recalls; /* of a rendezvous receive: its endpoint's, when it began */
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
} ucp_request_t;

UCS_INLINE ucp_request_t *ucp_request_of(void *handle)
{
    return (ucp_request_t *)handle - 1;
}

UCS_INLINE ucp_request_t *ucp_request_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucp_request_t, entry.link);
}

UCS_INLINE unsigned ucp_request_mark(const ucp_request_t *request)
{
    return request->flags >> UCP_REQUEST_MARK_SHIFT;
}

UCS_INLINE void ucp_request_set_mark(ucp_request_t *request, uint32_t mark)
{
    request->flags |= mark << UCP_REQUEST_MARK_SHIFT;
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

/* The request of a public call, with an empty buffer. NULL if out of memory. */
UCS_INLINE ucp_request_t *ucp_request_start(ucp_worker_h worker, const ucp_request_param_t *param,
                                            ucp_request_kind_t kind)
{
    uint32_t mask = param->op_attr_mask; /* read once: any store below might have changed it */
    ucp_request_t *request = ucs_unlikely(mask & UCP_OP_ATTR_FIELD_REQUEST)
                                 ? ucp_request_of(param->request)
                                 : ucp_request_take_spare(worker);

    if (ucs_unlikely(request == NULL)) {
        return NULL;
    }
    ucs_list_init(&request->entry.link);
    request->worker = worker;
    atomic_init(&request->status, UCS_INPROGRESS);
    request->result = UCS_OK;
    request->kind = kind;
    request->operation = (ucp_operation_t)kind;
    request->since = worker->diag.now;
    request->flags = UCP_REQUEST_POSTING;
    request->callback.send = (mask & UCP_OP_ATTR_FIELD_CALLBACK) ? param->cb.send : NULL;
    request->user_data = (mask & UCP_OP_ATTR_FIELD_USER_DATA) ? param->user_data : NULL;
    request->ep = NULL;
    ucp_buffer_wrap(&request->buffer, NULL, 0);
    if (kind != UCP_REQUEST_SEND) {
        request->receive.info = (ucp_tag_recv_info_t){0, 0};
    }
    return request;
}

/* A request that frees itself. Its callback may run at any time, even while it is being posted. */
ucp_request_t *ucp_request_start_internal(ucp_worker_h worker, ucp_send_nbx_callback_t callback,
                                          void *user_data);

UCS_INLINE void ucp_request_notify(ucp_request_t *request)
{
    bool is_released = request->flags & UCP_REQUEST_RELEASED;
    bool has_callback = request->callback.send != NULL &&
                        (!request->worker->is_closing || (request->flags & UCP_REQUEST_INTERNAL));
    ucs_status_t status = request->result;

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

/* A tagged receive must have left the posted queues. */
UCS_INLINE void ucp_request_complete(ucp_request_t *request, ucs_status_t status)
{
    request->result = status;
    if (request->ep != NULL || !ucp_buffer_is_host_piece(&request->buffer) ||
        (request->flags & UCP_REQUEST_RECORDED)) {
        ucp_request_detach(request);
    }
    request->flags = (request->flags & ~UCP_REQUEST_UNMATCHED) | UCP_REQUEST_FINISHED;
    if (!(request->flags & UCP_REQUEST_POSTING)) {
        ucp_request_notify(request);
    }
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
    request->flags &= ~UCP_REQUEST_POSTING;
    return (request->flags & UCP_REQUEST_FINISHED) ? ucp_request_return_finished(request, param)
                                                   : request + 1;
}

/* The same for a flush or close, which must not seem to end before the operations that it follows.
 */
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
    return ucp_param_has(param, UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
               ? ucp_request_make_completed(worker, param)
               : NULL;
}

/*
 * On a transport whose copies need one, puts a pass for the buffer's first bytes into the request's
 * copy. True if it has one then. The loan lasts until the request ends.
 */
bool ucp_request_register(ucp_request_t *request, size_t length, bool is_writable);
void ucp_request_deregister(ucp_ep_h ep, ucp_request_t *request);

#endif
