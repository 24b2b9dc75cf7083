/*
 * A rail: one worker's queues and buffers on one port. One completion queue serves them all, and
 * every queue is counted against its size, so that none can overrun. A rail knows no connection.
 */
#ifndef UCT_IB_IB_RAIL_H
#define UCT_IB_IB_RAIL_H

#include <ucs/datastruct/hash.h>
#include <uct/ib/ib_port.h>
#include <uct/ib/ib_proof.h>

enum {
    IB_GRH_BYTES = 40, /* in front of every received datagram */
    IB_SEGMENT_PAYLOAD = 8192,
    IB_SEGMENT_BYTES = IB_SEGMENT_PAYLOAD + sizeof(ib_frame_t) + UCT_MAX_HEADER,
    IB_MAX_SHARED_RECEIVES = 8192,
    IB_SPARE_RECEIVES = 48, /* beyond the demand: for control datagrams, and those not reposted */
    IB_MAX_DATAGRAM_RECEIVES = 1024,
    IB_DATAGRAM_DEPTH = 256,
    IB_REQUESTS_AT_ONCE = 2, /* the most that a flow asks room for */
    IB_POLL_BATCH = 16,
    /* A completion costs a write by the device and a poll, and covers all earlier requests too. */
    IB_SIGNAL_PERIOD = 32,
    IB_MAX_SENDS = 4096, /* on all of a rail's connected queues */
};

typedef struct ib_rail ib_rail_t;
typedef struct ib_queue ib_queue_t;

/* What the id of a work request points to. */
typedef struct ib_work {
    void (*on_completion)(struct ib_work *work, const struct ibv_wc *completion);
} ib_work_t;

/* ib_buffers.c */
typedef struct ib_buffer {
    ib_work_t work;
    struct ib_pool *pool;
    struct ib_buffer *next_free;
    uint32_t key;
    uint32_t users;
    uint32_t length;
    _Alignas(UCS_CACHE_LINE) char bytes[];
} ib_buffer_t;

/* Registered buffers of one size. It grows on demand. */
typedef struct ib_pool {
    ib_rail_t *rail;
    size_t size;
    ib_buffer_t *first_free;
    struct ib_slab *slabs;
    double refused_at; /* 0 unless growing has failed */
} ib_pool_t;

/* A receive queue, which is kept as full as its users may need. */
typedef struct {
    ib_pool_t pool;
    struct ibv_qp *qp; /* either this or `shared` is set */
    struct ibv_srq *shared;
    size_t posted;
    size_t demand;
    size_t lent; /* the part of the demand that is borrowed credits */
    size_t limit;
    bool is_flushing; /* its queue pair would only hand a new receive back */
} ib_recv_queue_t;

ucs_status_t ib_pool_grow(ib_pool_t *pool, ucs_reason_t *reason);
/* ib_pool_grow for the data path: it logs a refusal, and does not ask again at once. */
bool ib_pool_try_to_grow(ib_pool_t *pool);
void ib_pool_cleanup(ib_pool_t *pool);

/* Takes a buffer, which starts with one user. NULL if there is none to be had now. */
UCS_INLINE ib_buffer_t *ib_buffer_take(ib_pool_t *pool)
{
    ib_buffer_t *buffer;

    if (ucs_unlikely(pool->first_free == NULL) && !ib_pool_try_to_grow(pool)) {
        return NULL;
    }
    buffer = pool->first_free;
    pool->first_free = buffer->next_free;
    buffer->users = 1;
    return buffer;
}

UCS_INLINE void ib_buffer_drop(ib_buffer_t *buffer)
{
    ucs_assert(buffer->users > 0);
    if (--buffer->users == 0) {
        buffer->next_free = buffer->pool->first_free;
        buffer->pool->first_free = buffer;
    }
}

void ib_recv_queue_init(ib_recv_queue_t *recvs, ib_rail_t *rail, size_t size, size_t limit);
void ib_recv_queue_refill(ib_recv_queue_t *recvs);

/* ib_queue.c */
/* What a posted request holds until it completes. */
typedef struct {
    ib_buffer_t *buffer; /* counts as one of its users; may be NULL */
    uct_copy_t *copy;
    uint32_t length;
} ib_posted_t;

typedef struct {
    /* Creates the queue pair. As with ibv_create_qp, `attr` then holds the limits that it got. */
    struct ibv_qp *(*create)(ib_rail_t *rail, struct ibv_qp_init_attr *attr);
    /* Called for each request that failed, and for each that belongs to a copy. */
    void (*on_request)(ib_queue_t *queue, const ib_posted_t *posted, enum ibv_wc_status status);
    void (*on_room)(ib_queue_t *queue); /* called after each batch of completed requests */
    int (*post)(ib_queue_t *queue, struct ibv_send_wr *request); /* NULL: ibv_post_send */
    unsigned signal_period; /* at least one request in this many asks for a completion */
    unsigned depth;         /* a power of two */
} ib_queue_type_t;

/*
 * A send queue. A slot is free only once a completion of it, or of a later one, has been read. An
 * error makes even unsignalled requests complete, so each takes room in the completion queue.
 */
struct ib_queue {
    struct ibv_qp *qp;
    ib_rail_t *rail;
    const ib_queue_type_t *type;
    struct ib_flow *flow; /* the flow that uses it now, or NULL */
    int *room;            /* counts the free entries of the completion queue */
    unsigned posted;
    unsigned completed;
    unsigned unsignalled; /* requests at the tail; while there are any, room for one more is kept */
    unsigned max_inline;  /* may be 0 */
    size_t bytes;         /* posted and not yet completed */
    bool is_broken;       /* the queue pair is in the error state */
    bool is_dead;         /* it does not even report its requests as flushed */
    double drained_at;
    ucs_list_t link;
    ucs_list_t idle_link;
    struct ib_slot {
        ib_work_t work;
        ib_queue_t *queue;
        ib_posted_t posted;
    } slots[];
};

ib_queue_t *ib_queue_create(ib_rail_t *rail, const ib_queue_type_t *type);
void ib_queue_destroy(ib_queue_t *queue);

static inline unsigned ib_queue_length(const ib_queue_t *queue)
{
    return queue->posted - queue->completed;
}

static inline bool ib_queue_has_slots(const ib_queue_t *queue, unsigned count)
{
    return !queue->is_broken && ib_queue_length(queue) + count <= queue->type->depth;
}

/* The queue must have a slot, and the rail room. A refusal comes back as a failed completion. */
void ib_queue_post(ib_queue_t *queue, struct ibv_send_wr *request, ib_posted_t posted);
/* Posts a write of no bytes, which needs no key, and which the peer's device answers alone. */
void ib_queue_post_check(ib_queue_t *queue);
/* Makes sure that a completion will come for every request posted so far. */
void ib_queue_signal_tail(ib_queue_t *queue);
/* Stops the queue pair in both directions. What is posted completes with an error. */
void ib_queue_break(ib_queue_t *queue);
/* As ib_queue_break, where the device may never complete them: ib_rail_reap_queues does. */
void ib_queue_abandon(ib_queue_t *queue);
void ib_queue_fail_if_dead(ib_queue_t *queue);

/* ib_rail.c */
#define IB_RAIL_IS_LOST "the RDMA device here has failed, or was removed"

/* A rail's queue pairs for dc. The pool is open while it has a target. */
typedef struct {
    struct ibv_qp *target; /* receives from every peer */
    unsigned count;        /* working initiators */
    ucs_list_t idle;       /* initiators that no flow holds */
    ucs_list_t waiters;    /* flows that wait for an initiator */
} ib_dc_pool_t;

struct ib_rail {
    /* The owner sets the members down to `async_events.ready`, and zeroes the rest. */
    struct ib_hub *hub;
    ib_port_t *port;
    ucs_events_t *events;
    uct_iface_t *iface; /* its progress polls this rail */
    void (*on_frame)(ib_rail_t *rail, const ib_frame_t *frame, size_t length);
    ucs_watch_t async_events;

    struct ibv_cq *cq;
    bool is_polled;
    bool is_notifying;
    bool has_early; /* ib_rail_arm has read a completion into `early` */
    bool has_dead_queue;
    bool is_lost; /* its device has failed, or a queue that all its connections need */
    _Atomic bool has_queue_error; /* any worker may set it; see ib_port_read_events */
    unsigned users;               /* connections whose messages come here */
    int room;                     /* for requests on connected queues */
    int datagram_room;   /* never checked: the completion queue has room for all datagrams */
    ucs_list_t waiters;  /* flows that need room, or a buffer */
    ucs_list_t draining; /* broken queues, oldest first, whose receives may yet be flushed */
    ucs_timer_t drain_timer;
    ucs_list_t retired; /* queues to destroy, once their last completions have been read */
    ib_port_address_t address;

    ib_queue_t *datagrams;
    ib_pool_t datagram_pool;
    ib_recv_queue_t datagram_recvs;
    ib_pool_t segment_pool;
    ib_recv_queue_t segment_recvs;
    ib_dc_pool_t dc;

    ucs_list_t queues;
    ucs_hash_t paths;
    struct ibv_comp_channel *channel;
    ucs_watch_t completions;
    struct ibv_wc early;
};

/* Where datagrams for a peer go. */
typedef struct {
    ib_rail_t *rail;
    struct ibv_ah *path;
    uint32_t qp_number;
} ib_dest_t;

/* The rail needs closing even if this fails. */
ucs_status_t ib_rail_open(ib_rail_t *rail, ucs_reason_t *reason);
void ib_rail_close(ib_rail_t *rail);
/* Destroys the dc target, if any, so that peers get no more answers and reach no more memory. */
void ib_rail_close_dc_target(ib_rail_t *rail);
/* Handles a batch of completions and returns how many; negative if the completion queue failed. */
int ib_rail_poll(ib_rail_t *rail);
/* Stops polling a rail that no connection uses. Its next completion starts the polling again. */
void ib_rail_rest_if_unused(ib_rail_t *rail);
/* Fails the requests of dead queues. If the last poll found nothing, destroys retired queues. */
void ib_rail_reap_queues(ib_rail_t *rail, bool is_drained);
bool ib_rail_arm(ib_rail_t *rail);
/* If the device or a vital queue has failed, fails all that is posted. True only the first time. */
bool ib_rail_check_device(ib_rail_t *rail);
/* Destroys a broken and empty queue, in a while. */
void ib_rail_retire(ib_queue_t *queue);
/* Has progress poll the rail, until it is quiet again. */
void ib_rail_wake(ib_rail_t *rail);

static inline bool ib_rail_can_serve_waiters(const ib_rail_t *rail)
{
    return !ucs_list_is_empty(&rail->waiters) && rail->room > IB_REQUESTS_AT_ONCE &&
           ib_queue_has_slots(rail->datagrams, 1);
}

static inline bool ib_rail_has_deferred_work(const ib_rail_t *rail)
{
    return rail->has_dead_queue || !ucs_list_is_empty(&rail->retired) ||
           ib_rail_can_serve_waiters(rail);
}

/* ib_datagram.c */
ucs_status_t ib_datagrams_open(ib_rail_t *rail, ucs_reason_t *reason);
/* Starts a queue pair that an error has stopped again, once it has handed back all it held. */
void ib_datagrams_recover(ib_queue_t *queue);
void ib_paths_cleanup(ib_rail_t *rail);
/* Finds the way to a peer's port. On RoCE the first call waits for neighbour discovery. */
ucs_status_t ib_dest_find(ib_rail_t *rail, const ib_port_address_t *peer, ib_dest_t *dest,
                          ucs_reason_t *reason);
/* Sends the buffer as a datagram. The datagram queue must have a slot. */
void ib_datagram_post(const ib_dest_t *dest, ib_buffer_t *buffer);
/* Copies and sends a datagram. False if there is no room for it now. */
bool ib_datagram_send(const ib_dest_t *dest, const void *bytes, size_t length);
/* Fills in the type, version and sender, and signs unless `keys` is NULL. It may be lost. */
void ib_datagram_send_control(const ib_dest_t *dest, ib_control_t *control, ib_frame_type_t type,
                              size_t length, const ib_keys_t *keys);

#endif
