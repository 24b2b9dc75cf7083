/*
 * An endpoint: one connection to a peer, and what waits on it. The caller holds some endpoints;
 * the others exist because a peer connected. Only ucp_ep_advance ends an open connection.
 */
#ifndef UCP_CORE_EP_H
#define UCP_CORE_EP_H

#include <ucp/core/request.h>

typedef enum {
    UCP_EP_IDLE, /* connects on first use */
    UCP_EP_CONNECTING,
    UCP_EP_OPEN,
    UCP_EP_HALTING,  /* the peer may still touch buffers, so requests cannot end yet */
    UCP_EP_DRAINING, /* requests have ended; sent bytes are on their way */
    UCP_EP_ENDED
} ucp_ep_state_t;

enum {
    UCP_EP_HELD = 1 << 0,        /* the caller has created it, and not closed it */
    UCP_EP_READS_ON = 1 << 1,    /* closed for good, but it still takes what the peer has sent */
    UCP_EP_CLOSED = 1 << 2,      /* by the caller */
    UCP_EP_PEER_CLOSED = 1 << 3, /* by the peer, which still receives */
    UCP_EP_CLOSE_SENT = 1 << 4,
    UCP_EP_ACK_SENT = 1 << 5,
    UCP_EP_PEER_ACKED = 1 << 6,
    UCP_EP_FINAL = 1 << 7, /* closing this end ends the connection */
    UCP_EP_GOODBYE_SENT = 1 << 8,
    UCP_EP_RETIRED = 1 << 9,
    UCP_EP_HALTED_SENT = 1 << 10,
    UCP_EP_PEER_HALTED = 1 << 11, /* or gone: its GPU reads nothing of ours any more */
};

/* Each keeps its order. A blocked one does not hold up the others. */
typedef enum {
    UCP_QUEUE_CONTROL,
    UCP_QUEUE_REPLIES,
    UCP_QUEUE_SENDS,
    UCP_QUEUE_STREAM,
    UCP_QUEUE_FRAGMENTS,
    UCP_QUEUE_PARKED, /* messages that have left the sends queue to wait for credit, by service */
    UCP_QUEUE_PARKED_AM = UCP_QUEUE_PARKED + UCP_SERVICE_AM,
    UCP_QUEUES
} ucp_queue_t;

/* What both ends of a connection call the endpoint, on the worker that has it. */
typedef struct {
    uint64_t peer;
    uint64_t number;
} ucp_pairing_t;

/* How a close is getting on, while it waits for the peer. Times are in seconds. */
typedef struct {
    double since; /* 0 if it is not waiting */
    double measured_at;
    size_t work_left;
    double stalled_for; /* since that last changed */
    bool has_warned;
} ucp_close_wait_t;

struct ucp_ep {
    ucp_worker_h worker; /* stays valid when the memory is reused for another endpoint */
    ucp_ep_h handle;     /* what the caller knows it by; see ep_handle.c */
    uct_conn_t *open;    /* `conn` while the state is UCP_EP_OPEN, else NULL */
    size_t inline_below[UCP_SERVICES]; /* 0 unless open, and for a feature that was not asked for */
    int64_t credit[UCP_SERVICES];      /* eager bytes that may still be sent */
    int64_t unspent[UCP_SERVICES];     /* of the peer's credit, before it is owed more */
    ucp_lane_t *lane;
    uint64_t connection; /* names it in dumps, and is the same at both ends */
    uint64_t messages[UCP_DIRECTIONS];
    /*
     * Its key marks the messages that arrive here, and is never UCP_ANY_ORIGIN. It follows from the
     * pairing, so it also fits those that came before the caller created the endpoint.
     */
    ucs_hash_entry_t origin;

    ucs_list_t queues[UCP_QUEUES];
    bool has_heard;
    uint8_t turn;        /* the queues of data take turns at going first */
    bool is_mid_message; /* MORE messages are due, so no other envelope may go */
    bool has_unsent_confirmation;
    bool owes_wide_credit;
    bool has_wide_credit;          /* the peer's first credit has been widened */
    bool must_announce;            /* the peer wants the envelopes of what it has denied */
    bool is_denied[UCP_SERVICES];  /* the peer's budget is spent, so data stays here */
    uint8_t starved;               /* a bit for each service whose credit we hold back */
    int64_t reserve[UCP_SERVICES]; /* the rest of the peer's credit */
    int64_t frozen[UCP_SERVICES];  /* our own, while it is denied */
    int64_t grace[UCP_SERVICES];   /* the part of that which may still be used */
    size_t held[UCP_SERVICES];     /* the cost of the peer's stored messages */
    ucs_list_t deferred[UCP_SERVICE_STREAM]; /* those of them whose data waits for room */
    unsigned fetches;                        /* of those, under way */
    size_t deferred_sends; /* our own tagged messages that were announced for want of credit */
    uint32_t recalls;      /* how often the peer has taken back its addresses */
    ucs_list_t unreleased; /* requests, in order of their tickets */
    ucs_list_t operations; /* unfinished requests that began on this side */
    ucs_list_t inbound;    /* and those that began with the peer */
    ucs_list_t directed;   /* posted tagged receives for its messages alone */

    ucp_request_t *arriving; /* takes the MORE messages */
    struct {                 /* a message whose payload the transport is still receiving */
        ucp_request_t *request;
        size_t length;
        struct ucp_gathered *gathered;
        ucp_mem_h region; /* if it is a put that goes straight there */
        ucp_access_t put;
        uintptr_t shift; /* by which its request's buffer has moved since the last write */
        bool is_dropped; /* its request has ended, so the rest goes nowhere */
    } partial;

    struct {
        ucs_list_t receives;
        ucs_list_t messages; /* empty unless `receives` is */
        size_t unread;
        uint64_t posted; /* numbers the sends that have had to queue, for flushes */
        ucs_list_t readable_link;
    } stream;

    struct {
        size_t unfinished;      /* gets, fetches and copies that have started */
        uint64_t written;       /* puts and atomics that went as messages */
        uint64_t flushed;       /* how many of those the peer has confirmed */
        bool is_target_stalled; /* waiting for it to take atomics has been in vain */
        unsigned unpumped;      /* atomics in a row that have met a backlog */
        ucs_list_t keys;        /* that were unpacked before it opened */
        bool is_fenced;         /* nothing may overtake them */
        ucs_status_t result;    /* of the peer's writes here, for its next flush */
        ucs_list_t link;
    } rma;

    struct {
        unsigned copies;        /* that a GPU is making */
        unsigned sent;          /* fragments that the peer has not taken yet */
        unsigned received;      /* and that we have not */
        uint32_t refused;       /* a bit for each uct_sharing_t that could not be mapped here */
        uint32_t last_route[2]; /* that was reported: of our own operations, and of receives */
        double waiting_since;   /* for the peer to halt */
        uct_process_t lender;   /* whose memory may be mapped here */
    } gpu;

    struct { /* for the watchdog */
        uint64_t completions;
        ucp_observation_t traffic;
        ucp_observation_t oldest; /* of `operations` */
    } headway;

    uint64_t counted[UCP_DIRECTIONS]; /* of `messages`, by the lane */
    uint64_t
        uncounted_credit[UCP_DIRECTIONS]; /* all that was granted, less the lane's eager bytes */

    ucp_ep_state_t state;
    unsigned flags;
    unsigned references;
    uint16_t generation; /* how many reply endpoints this memory has held */
    ucs_status_t status; /* what operations fail with, once it is ending */
    uct_conn_t *conn;
    const ucp_lane_t *failed_lane; /* the first that seemed to reach the peer, and did not */
    ucp_ep_h front; /* at the far end of a loopback connection, the caller's endpoint */
    struct ucp_dial *dial;
    struct ucp_standby *standby;
    char *passed_over; /* why faster transports are not used; may be NULL */
    ucp_pairing_t pairing;
    ucs_hash_entry_t pairing_entry;
    ucs_list_t link;
    ucs_list_t due_link;
    ucs_list_t starved_link;

    ucp_request_t *close_request;
    ucs_status_t close_result;
    bool is_close_forced;
    bool is_close_final; /* by UCPX_EP_CLOSE_FLAG_FINAL */
    ucs_list_t closing;  /* holds the request of such a close, which can be cancelled */
    uint64_t promised;   /* the connection's `posted`, when that close began */
    bool has_lost_bytes; /* the connection has ended before the peer's host had those */
    bool has_peer_left;  /* it has said goodbye */
    ucp_close_wait_t close_wait;
    bool has_peer_cut_short; /* it has closed by force with receives from us unfinished */
    bool is_peer_stuck;      /* its own close waits for us to receive */
    struct {                 /* with UCP_EP_READS_ON */
        uint64_t messages;
        uint64_t mark; /* of what had arrived, at the last look */
        double looked_at;
        double stalled_for;
    } reading;
    ucs_timer_t timer;

    ucp_err_handler_cb_t on_error;
    void *user_data;              /* also the handler's argument */
    ucs_sockaddr_t local_address; /* these two: AF_UNSPEC unless it came through a listener */
    ucs_sockaddr_t remote_address;
    char name[UCP_ENTITY_NAME_MAX];
    char peer[sizeof(ucs_sockaddr_text_t)];
};

/* ep_handle.c */
/* Zeroed but for its worker, handle and generation. NULL if out of memory. */
ucp_ep_h ucp_ep_allocate(ucp_worker_h worker);
void ucp_ep_free(ucp_ep_h ep);
void ucp_ep_free_spares(ucp_worker_h worker);
/* The handle to give an active message's handler, which may use it at any later time. */
ucp_ep_h ucp_ep_reply_handle(ucp_ep_h ep);

enum { UCP_HANDLE_IS_REPLY = 1, UCP_HANDLE_ADDRESS_BITS = 48 };

UCS_INLINE ucp_ep_h ucp_ep_memory_of(ucp_ep_h handle)
{
    uintptr_t bits = (uintptr_t)handle;

    return ucs_likely(!(bits & UCP_HANDLE_IS_REPLY))
               ? handle
               : (ucp_ep_h)((bits - UCP_HANDLE_IS_REPLY) % UCS_BIT(UCP_HANDLE_ADDRESS_BITS));
}

UCS_INLINE ucp_worker_h ucp_ep_worker(ucp_ep_h handle)
{
    return ucp_ep_memory_of(handle)->worker;
}

/* Every public call on an endpoint begins with this. It enters the worker, and gives the endpoint.
 */
UCS_INLINE ucp_ep_h ucp_ep_enter(ucp_ep_h handle)
{
    ucp_ep_h ep = ucp_ep_memory_of(handle);

    ucp_worker_enter(ep->worker);
    return ucs_likely(ep == handle) || ep->handle == handle ? ep : ep->worker->gone_ep;
}

/* ep.c */
/* With one reference, which the endpoint's own end drops. NULL, logged, if out of memory. */
ucp_ep_h ucp_ep_new(ucp_worker_h worker, const char *peer);
void ucp_ep_drop_reference(ucp_ep_h ep);

/* The caller gets the endpoint, or gives it up. */
void ucp_ep_hold(ucp_ep_h ep);
void ucp_ep_let_go(ucp_ep_h ep);

/* The endpoint that the caller holds for messages of this origin, or NULL. */
ucp_ep_h ucp_ep_of_origin(ucp_worker_h worker, uint64_t origin);

/* Has the next progress call, or the end of this one, run ucp_ep_advance. */
static inline void ucp_ep_schedule(ucp_ep_h ep)
{
    ucs_list_append_once(&ep->worker->due_eps, &ep->due_link);
}

static inline bool ucp_ep_is_leaving(ucp_ep_h ep)
{
    return !(ep->flags & UCP_EP_HELD) && (ep->flags & (UCP_EP_CLOSED | UCP_EP_PEER_CLOSED));
}

/* UCS_OK while more messages may come. */
static inline ucs_status_t ucp_ep_end_of_input(ucp_ep_h ep)
{
    if (ep->status == UCS_OK && (ep->flags & UCP_EP_PEER_CLOSED)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return ep->status;
}

/* The endpoint on which the caller sees what arrives on `ep`. */
static inline ucp_ep_h ucp_ep_front(ucp_ep_h ep)
{
    return ep->front != NULL ? ep->front : ep;
}

/* A client's request may travel on a lane that carries no data, and so has no paths. */
static inline bool ucp_ep_has_path(ucp_ep_h ep)
{
    return ep->conn != NULL && ep->lane->carries_data;
}

/* It must have one, as every open endpoint does. */
static inline const ucp_path_t *ucp_ep_path(ucp_ep_h ep, bool may_copy)
{
    return &ep->lane->paths[may_copy && ep->conn->no_copy_reason == NULL];
}

/* Whether to try the transport's copy. A device that cannot reach GPU memory refuses it then. */
static inline bool ucp_ep_may_copy(ucp_ep_h ep, const ucp_buffer_t *buffer)
{
    return ucp_buffer_is_host_piece(buffer) ||
           (ucp_buffer_is_on_gpu(buffer) && ep->conn->transport->register_buffer != NULL);
}

/* Ties the request to the endpoint's life. `list` is its `operations` or its `inbound`. */
static inline void ucp_ep_adopt(ucp_ep_h ep, ucs_list_t *list, ucp_request_t *request)
{
    request->ep = ep;
    request->id = UCS_NO_ID;
    request->offset = 0;
    request->total = request->buffer.length;
    request->trailer = 0;
    request->copy.started = 0;
    ucs_list_append(list, &request->ep_link);
}

/* ep_state.c */
void ucp_ep_refuse_operations(ucp_ep_h ep, ucs_status_t status);
/* Takes effect at once; progress then fails its requests and tells the caller. */
void ucp_ep_stop(ucp_ep_h ep, ucs_status_t status);
/* The same for the caller's own close: it goes on reading, where the transport can. */
void ucp_ep_stop_sending(ucp_ep_h ep, ucs_status_t status);
void ucp_ep_stop_reading(ucp_ep_h ep);
/* Stops both, with a line in the log. */
void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status, const char *reason);
/* Frees the connection, if there is one. */
void ucp_ep_disconnect(ucp_ep_h ep);
/* Fails the endpoint, because its peer sent `what`. */
void ucp_reject_message(ucp_ep_h ep, const char *what);
void ucp_ep_abandon(ucp_ep_h ep);
bool ucp_ep_has_callers_operation(ucp_ep_h ep);

/* budget.c */
void ucp_credit_init(ucp_ep_h ep);
/* The peer's address or offer has said that its budget is generous. */
void ucp_credit_widen(ucp_ep_h ep);
/* Of all services together: ours to send with, or the peer's. */
uint64_t ucp_credit_left(ucp_ep_h ep, ucp_event_kind_t direction);

#endif
