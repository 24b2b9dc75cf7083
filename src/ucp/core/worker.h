/*
 * A worker. Every public call on it, or on its endpoints and requests, runs between
 * ucp_worker_enter and ucp_worker_leave, and nothing below locks the worker again.
 */
#ifndef UCP_CORE_WORKER_H
#define UCP_CORE_WORKER_H

#include <ucp/core/budget.h>
#include <ucp/core/context.h>
#include <ucp/core/diag_state.h>
#include <ucp/core/path.h>
#include <ucp/core/tag_queues.h>
#include <ucs/datastruct/hash.h>
#include <ucs/datastruct/id_table.h>
#include <ucs/memory/slab.h>
#include <ucs/sys/lock.h>
#include <uct/gpu_work.h>

enum { UCP_MAX_AM_HEADER = 16 * 1024 };

/* A lane is one transport that a worker has open. */
typedef struct {
    uct_iface_t *iface;
    bool carries_data; /* false if UCX_TLS leaves it out, and only listeners use it */
    ucp_counters_t counters;
    ucp_path_t paths[2]; /* without and with the one-sided copy */
    ucp_path_t gpu_path; /* for GPU memory */
    bool is_shown[2];    /* UCX_PROTO_INFO has printed that path */
} ucp_lane_t;

enum { UCP_SPARE_SIZES = 42 }; /* four to a doubling, from 4 KiB to 5 MiB */

struct ucp_worker {
    ucp_context_h context;
    struct ucp_request *spare_requests;
    bool is_dispatching; /* a transport may be on the stack, so no connection may be ended */
    bool is_armed;       /* the program may be asleep on its descriptor */
    bool posts_plainly;  /* a tagged receive may take its shortest path */
    bool is_closing;     /* ucp_worker_destroy is running */
    unsigned lane_count;
    unsigned calls;      /* progress calls since the event set was last looked at */
    unsigned idle_calls; /* progress calls in a row that found no work */

    ucs_list_t due_eps;       /* for ucp_ep_advance */
    ucs_list_t due_callbacks; /* requests that finished inside their own call */
    ucp_tag_queues_t tags;
    ucs_lock_t lock;
    ucp_diag_t diag;
    uct_gpus_t gpus;
    struct {                       /* on CUDA streams; see order.h */
        struct ucp_order *current; /* between ucpx_cuda_stream_begin and its end */
        unsigned begun;            /* counts those */
        ucs_list_t all;
        uct_holds_t holds;
    } orders;

    struct ucp_am_handler *am_handlers;
    size_t am_handler_count;
    size_t am_alignment;

    ucs_id_table_t request_ids;
    struct { /* of request_pool.c */
        ucs_list_t blocks;
        ucs_list_t emptied;
        size_t count;
        unsigned trim_seconds;
        ucs_timer_t timer;
    } pool;
    ucs_list_t kept;         /* tagged messages and stream data that the caller holds */
    ucs_list_t kept_active;  /* the same for active messages */
    ucs_list_t readable_eps; /* for ucp_stream_worker_poll */
    ucs_list_t rma_eps;      /* endpoints that a fence may concern */
    ucs_list_t starved_eps;  /* endpoints that are owed credit */
    size_t held;             /* the cost of stored messages */
    struct {                 /* their memory; see proto/storage.c */
        size_t peak;         /* the most that they have taken since a flood last ebbed */
        ucs_slabs_t flood;
        bool keeps_blocks;
        void *spares[UCP_SPARE_SIZES]; /* for each size, a list of freed blocks */
        size_t spare_bytes;
        ucs_timer_t expiry;
    } storage;
    ucp_budget_t budget;
    struct { /* stored messages whose data is still at the sender */
        size_t count;
        size_t limit;
        bool is_holding; /* some peer may have been told to hold its own back */
        bool has_warned;
    } envelopes;
    struct { /* endpoints that peers have made, until the program claims them or they are freed */
        size_t count;
        size_t limit; /* also for connection requests */
        bool has_warned_of_peers;
        bool has_warned_of_requests;
    } unclaimed;
    struct { /* progress calls from inside a callback */
        unsigned count;
        unsigned outer_call;
    } nested;
    unsigned fragments; /* GPU pipeline fragments that are on their way out */
    unsigned rationed;  /* requests with UCP_REQUEST_RATIONED that have not been freed */
    bool is_quiet;      /* UCPX_WORKER_FLAG_QUIET */
    bool warned_of_truncation;
    bool warned_of_fork;
    bool is_disowned; /* this is a forked child, which has let go of the connections */

    ucs_list_t eps;
    size_t ep_count;
    size_t open_count;
    ucs_hash_t pairings; /* endpoints, by what a peer's offer calls them */
    ucs_hash_t held_eps; /* those that the caller holds, by origin */
    ucs_hash_t peers;    /* how many endpoints have been created to each worker */
    ucs_burst_t dials;
    ucs_list_t listeners;
    /* The memory of former reply endpoints; see ep_handle.c. */
    ucs_list_t spare_eps;
    ucs_list_t spent_eps;
    ucp_ep_h gone_ep;

    uint64_t id;
    uint64_t client_id;
    ucs_thread_mode_t thread_mode;
    char name[UCP_ENTITY_NAME_MAX];
    ucs_watch_t signal;
    struct {
        struct ucp_takeover *thread; /* NULL unless the program has started one */
        _Atomic unsigned visits; /* progress calls of a worker with a lock; a race may lose some */
        unsigned own_visits;     /* that count after the thread's last call */
        double since;            /* when the thread last began to stand in; 0 if it never has */
        bool is_progressing;     /* the present progress call is the thread's */
    } takeover;
    struct {
        bool is_allowed;
        uint8_t pause;      /* how many arms skip the watch, after one in vain */
        uint8_t skips_left; /* how many of those are still to come */
    } linger;
    ucs_events_t events;
    ucp_lane_t lanes[UCT_MAX_TRANSPORTS];
};

UCS_INLINE bool ucp_worker_has_due_work(ucp_worker_h worker)
{
    return !ucs_list_is_empty(&worker->due_eps) || !ucs_list_is_empty(&worker->due_callbacks);
}

/* Keeps progress from taking the worker for idle, and giving the CPU away. */
UCS_INLINE void ucp_worker_note_work(ucp_worker_h worker)
{
    worker->idle_calls = 0;
}

/* A lane that can be peeked at is armed last, since its peers then pay a system call to send. */
typedef enum { UCP_LANES_UNPEEKABLE, UCP_LANES_PEEKABLE } ucp_lane_set_t;

/* Readies them for a sleep. False if there is work to do first. */
bool ucp_worker_arm_lanes(ucp_worker_h worker, ucp_lane_set_t which);

/* Wakes a sleeper if a call since ucp_worker_arm has left work for progress. */
void ucp_worker_rearm(ucp_worker_h worker);

static inline ucs_status_t ucp_worker_refuse_child(ucp_worker_h worker)
{
    return ucs_refuse(UCS_ERR_CANCELED,
                      "worker %s is the parent process's; a forked child needs a worker of its own",
                      worker->name);
}

/* In a forked child: lets go of the connections, where anything it did would harm its parent. */
void ucp_worker_disown(ucp_worker_h worker);

UCS_INLINE void ucp_worker_enter(ucp_worker_h worker)
{
    ucs_lock(&worker->lock);
    if (ucs_unlikely(ucs_events_inherited(&worker->events))) {
        ucp_worker_disown(worker);
    }
}

UCS_INLINE void ucp_worker_leave(ucp_worker_h worker)
{
    if (ucs_unlikely(worker->is_armed)) {
        ucp_worker_rearm(worker);
    }
    ucs_unlock(&worker->lock);
}

/* NULL if the worker does not have that transport open. */
ucp_lane_t *ucp_worker_find_lane(ucp_worker_h worker, const uct_transport_t *transport);

#endif
