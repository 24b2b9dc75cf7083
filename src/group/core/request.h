/* A request is a call that has not returned its result yet. A blocking call's is on its stack. */
#ifndef GROUP_CORE_REQUEST_H
#define GROUP_CORE_REQUEST_H

#include <group/core/signature.h>
#include <stdatomic.h>
#include <ucp/api/gpu_support.h>
#include <ucs/datastruct/list.h>

/* What a UCP operation does with memory, which decides how it is given up. */
typedef enum { TW_READS_BUFFER, TW_FILLS_BUFFER, TW_MATCHES_MESSAGE, TW_HAS_NO_BUFFER } tw_use_t;

/* A transfer is an unfinished UCP operation. */
typedef struct {
    void *handle;
    int peer; /* a rank, or TW_ANY_RANK */
    tw_use_t use;
    size_t length;
} tw_transfer_t;

typedef enum {
    TW_REQUEST_COLLECTIVE,
    TW_REQUEST_SEND,
    TW_REQUEST_RECEIVE,
    TW_REQUEST_ACCESS, /* to a window, or a quiet */
    TW_REQUEST_SIGNAL,
    TW_REQUEST_SHRINK
} tw_request_kind_t;

typedef struct {
    int peer;
    int tag;
    tw_type_t type;
    size_t count;
    int *sender; /* may be NULL */
    bool may_park;
    void *buffer;
} tw_message_t;

typedef enum {
    TW_PUT,
    TW_PUT_SIGNAL,
    TW_GET,
    TW_QUIET,
    TW_ATOMIC,
    TW_WAIT_SIGNAL
} tw_access_kind_t;

typedef struct {
    size_t offset;
    tw_atomic_op_t op;
    uint64_t value;
} tw_signal_t;

/* The calls that a thread has queued together on a CUDA stream. See engine/batch.h. */
typedef struct {
    const tw_group_t *group;
    ucpx_hold_h hold;
    unsigned references; /* its requests, and that thread until tw_stream_end */
} tw_batch_t;

enum { TW_INLINE_TRANSFERS = 4 };

struct tw_request {
    ucs_list_t link; /* in one of the group's lists until it ends; first, so that it can be freed */
    tw_group_t *group;
    tw_request_kind_t kind;
    _Atomic ucs_status_t status; /* a failure is the group's fault, unless it has an absentee */
    int absentee;                /* the rank for want of which a message has failed alone, or -1 */
    bool is_ending;              /* it has failed, and waits to get its buffers back */
    bool is_waited_for;          /* a caller is blocked on it, or wants to be notified */
    bool is_handed_over;         /* to the world's thread */
    bool is_parked;
    bool is_deferred; /* it is no collective, and has not been started */
    bool is_detached; /* it is in a batch, and the caller has no handle of it */
    tw_batch_t *batch;
    void (*done)(void *arg);
    void *done_arg;
    double since; /* when it was first seen to make no headway; 0 until then */
    double next_inquiry;
    size_t moved; /* by its transfers, when last seen */
    tw_transfer_t *transfers;
    unsigned transfer_count;
    unsigned transfer_room;
    bool (*start)(tw_request_t *request); /* unless it is a collective; false after a failure */
    ucs_list_t deferred_link;
    union {
        struct {
            tw_call_t call; /* it owns the offsets */
            tw_signature_t signature;
            uint64_t number;
            char *buffers[2]; /* by TW_INPUT and TW_OUTPUT */
            size_t bytes[2];
            bool is_on_gpu[2];
        };
        tw_message_t message;
        struct {
            tw_access_kind_t kind;
            tw_window_t *window;
            void *buffer; /* this and the next four are those of a put or a get */
            size_t bytes;
            int rank;
            size_t offset;
            tw_signal_t signal;
            const _Atomic uint64_t *word; /* this and the rest are a signal's */
            tw_compare_t compare;
            uint64_t value;
            uint64_t *seen; /* a quiet that ends raises this to its value */
        } access;
    };
    tw_transfer_t inline_transfers[TW_INLINE_TRANSFERS];
};

UCS_INLINE void tw_request_init(tw_request_t *request, tw_group_t *group, tw_request_kind_t kind)
{
    request->group = group;
    request->kind = kind;
    atomic_init(&request->status, UCS_INPROGRESS);
    request->absentee = -1;
    request->is_ending = false;
    request->is_waited_for = false;
    request->is_handed_over = false;
    request->is_parked = false;
    request->is_deferred = false;
    request->is_detached = false;
    request->batch = NULL;
    request->done = NULL;
    request->since = 0;
    request->transfers = request->inline_transfers;
    request->transfer_count = 0;
    request->transfer_room = TW_INLINE_TRANSFERS;
}

UCS_INLINE bool tw_request_is_pending(const tw_request_t *request)
{
    return atomic_load_explicit(&request->status, memory_order_acquire) == UCS_INPROGRESS;
}

/* Anything but a collective times out only from when somebody waits for it. */
UCS_INLINE void tw_request_note_waiter(tw_request_t *request)
{
    request->is_waited_for = true;
    if (request->kind != TW_REQUEST_COLLECTIVE) {
        request->since = 0;
    }
}

static inline bool tw_request_awaits_stream(const tw_request_t *request)
{
    return request->batch != NULL && ucpx_hold_test(request->batch->hold) == UCS_INPROGRESS;
}

extern const char *const tw_access_names[];

/* The call, as in "receive(count=2, type=int8, from rank 1, tag=0)". */
tw_phrase_t tw_request_text(const tw_request_t *request);

#endif
