/*
 * An endpoint is one connection to a peer, with everything that waits on it. The program creates
 * some endpoints; the others exist because a peer has connected. Any layer may stop an endpoint,
 * but only ucp_ep_advance takes it further, at the end of a progress call. docs/design.md draws
 * its states.
 */
#ifndef UCP_CORE_EP_H
#define UCP_CORE_EP_H

#include <ucp/core/request.h>

/* ucp_ep_move has the legal moves. */
typedef enum {
    UCP_EP_IDLE, /* it connects on first use */
    UCP_EP_CONNECTING,
    UCP_EP_OPEN,
    UCP_EP_HALTING,  /* the peer may still touch buffers, so requests cannot end yet */
    UCP_EP_DRAINING, /* requests have ended, and sent bytes are on their way */
    UCP_EP_ENDED,    /* it has no connection, but the program may still use its handle */
    UCP_EP_RETIRED,  /* it is in none of the worker's lists; only stored messages refer to it */
    UCP_EP_STATES
} ucp_ep_state_t;

/* What the program has done with an endpoint. */
typedef enum UCS_S_PACKED {
    UCP_EP_UNCLAIMED, /* a peer has connected, and the program has not created its end yet */
    UCP_EP_HELD,
    UCP_EP_CLOSED
} ucp_ep_claim_t;

/* How far one end has got in closing. It never goes back. */
typedef enum UCS_S_PACKED {
    UCP_FAREWELL_NONE,
    UCP_FAREWELL_CLOSE,    /* that end has closed, and still receives */
    UCP_FAREWELL_ACK,      /* both have closed, and that end has sent its last answer */
    UCP_FAREWELL_GOODBYE,  /* that end is going away */
    UCP_FAREWELL_CUT_SHORT /* the same, in the middle of receiving a message */
} ucp_farewell_t;

/* Each queue keeps its order, and a blocked one does not hold up the others. */
typedef enum {
    UCP_QUEUE_CONTROL,
    UCP_QUEUE_REPLIES,
    UCP_QUEUE_SENDS,
    UCP_QUEUE_STREAM,
    UCP_QUEUE_FRAGMENTS,
    UCP_QUEUE_QUESTIONS, /* cancels and recalls that pacing holds back */
    UCP_QUEUE_PARKED, /* messages that have left the sends queue to wait for credit, by service */
    UCP_QUEUE_PARKED_AM = UCP_QUEUE_PARKED + UCP_SERVICE_AM,
    UCP_QUEUES
} ucp_queue_t;

typedef enum UCS_S_PACKED {
    UCP_PERMIT_NONE,
    UCP_PERMIT_ASKED,
    UCP_PERMIT_GRANTED,
    UCP_PERMIT_REFUSED
} ucp_permit_state_t;

/* Names an endpoint to its peer: it is this worker's n-th endpoint to that worker. */
typedef struct {
    uint64_t peer;
    uint64_t number;
} ucp_pairing_t;

/* How a close is getting on, while it waits for the peer. Times are in seconds. */
typedef struct {
    double since; /* 0 if it is not waiting */
    double measured_at;
    size_t work_left;
    double stalled_for; /* since `work_left` last changed */
    bool has_warned;
} ucp_close_wait_t;

/* The members outside a group belong to core. Each group names the folder that owns it. */
struct ucp_ep {
    ucp_worker_h worker; /* stays valid when the memory is reused for another endpoint */
    ucp_ep_h handle;     /* what the program knows it by; see ep_handle.c */
    uct_conn_t *open;    /* `conn` while the state is UCP_EP_OPEN, else NULL */
    uct_conn_t *conn;
    ucp_lane_t *lane;
    uint64_t connection; /* names it in dumps, and is the same at both ends */
    /*
     * The origin's key marks the messages that arrive here. It follows from the pairing, so it also
     * fits those that came before the program created the endpoint. It is never UCP_ANY_ORIGIN.
     */
    ucs_hash_entry_t origin;
    ucp_ep_state_t state;
    ucs_status_t status; /* what operations fail with, once it is ending */
    ucp_ep_claim_t claim;
    bool has_heard;    /* a message has come from the peer */
    bool reads_on;     /* it sends no more, but still takes what the peer has sent */
    bool is_uninvited; /* it counts in its worker's `unclaimed` */
    unsigned references;
    uint16_t generation;   /* how many reply endpoints this memory has held */
    ucp_ep_h front;        /* at the far end of a loopback connection, the program's endpoint */
    ucs_list_t operations; /* unfinished requests that began on this side */
    ucs_list_t inbound;    /* unfinished requests that began with the peer */
    ucs_list_t link;       /* in the worker's `eps` */
    ucs_list_t due_link;   /* in the worker's `due_eps` */

    struct {                               /* proto: the sending side */
        size_t inline_below[UCP_SERVICES]; /* 0 unless it is open, and has the service's feature */
        /* Sends need a request once `diag.messages` reaches this. 0 while the service's own wait.
         */
        uint64_t direct_until[UCP_SERVICES];
        ucs_list_t queues[UCP_QUEUES];
        ucs_list_t unreleased; /* requests whose bytes the transport still has, oldest first */
        size_t deferred;       /* tagged sends that were announced for want of credit */
        uint8_t turn;          /* the queues of data take turns at going first */
        bool is_mid_message;   /* MORE messages are due, so no other envelope may go */
        bool has_unsent_confirmation;
    } send;

    struct {                             /* proto: flow control, in bytes for each service */
        int64_t available[UCP_SERVICES]; /* what we may still send eagerly */
        int64_t unspent[UCP_SERVICES];   /* what the peer may send before we owe it more */
        int64_t reserve[UCP_SERVICES];   /* what the peer may send after that */
        int64_t frozen[UCP_SERVICES];    /* our own credit, while the peer denies it */
        int64_t grace[UCP_SERVICES];     /* the part of `frozen` that we may still use */
        size_t held[UCP_SERVICES];       /* the cost of the peer's messages that are stored here */
        int32_t leeway[UCP_SERVICES];    /* how many more we store, while we deny it credit */
        bool is_denied[UCP_SERVICES];    /* the peer's budget is spent */
        bool must_announce;              /* the peer wants the envelopes of what it has denied */
        bool is_wide;                    /* our first credit has been widened */
        bool owes_widening;              /* a listener's client is still to get the wide credit */
        uint8_t starved;                 /* a bit for each service whose credit we hold back */
        ucs_list_t starved_link;
        ucs_list_t deferred[UCP_SERVICE_STREAM]; /* stored messages whose data waits for room */
        unsigned fetches;                        /* how many of those are being fetched */
    } credit;

    struct {                /* proto: see pacing.h */
        uint64_t asked;     /* our own questions */
        uint64_t answered;  /* the peer's */
        uint64_t pinged;    /* what our last PING said */
        uint64_t confirmed; /* and the last PONG */
    } pacing;

    struct {            /* proto: of tagged and of active messages */
        size_t count;   /* the peer's that are stored here */
        size_t ceiling; /* for that count, while the peer is told to hold back; else 0 */
        bool must_hold; /* the peer has told us so */
    } envelopes[UCP_SERVICE_STREAM];

    struct {                      /* proto: see permit.h */
        size_t granted;           /* to the peer, and not used yet */
        size_t wanted;            /* by us */
        ucp_permit_state_t state; /* of that wish */
    } permits[UCP_SERVICE_STREAM];

    struct {                     /* proto: the receiving side */
        ucp_request_t *arriving; /* takes the MORE messages */
        uint32_t recalls;        /* how often the peer has taken back its addresses */
        struct {                 /* a message whose payload the transport is still receiving */
            ucp_request_t *request;
            size_t length;
            struct ucp_gathered *gathered;
            ucp_mem_h region; /* if it is a put that goes straight there */
            ucp_access_t put;
            uintptr_t shift; /* how far the request's buffer has moved since the last write */
            bool is_dropped; /* the request has ended, so the rest goes nowhere */
        } partial;
    } receive;

    struct { /* core's recorder counts, and diag's watchdog observes */
        uint64_t messages[UCP_DIRECTIONS];
        uint64_t counted[UCP_DIRECTIONS];          /* how many of those the lane's counters have */
        uint64_t uncounted_credit[UCP_DIRECTIONS]; /* all grants, less the bytes that it has */
        uint64_t completions;
        ucp_observation_t traffic;
        ucp_observation_t oldest; /* the first of `operations` */
    } diag;

    struct {                           /* wireup */
        struct ucp_dial *dial;         /* until it is open */
        struct ucp_standby *standby;   /* a peer's offer that has crossed our own */
        const ucp_lane_t *failed_lane; /* the first that seemed to reach the peer, and did not */
        char *passed_over;             /* why faster transports are not used; may be NULL */
        ucp_pairing_t pairing;
        ucs_hash_entry_t pairing_entry;
        ucs_sockaddr_t local_address; /* both are AF_UNSPEC unless it came through a listener */
        ucs_sockaddr_t remote_address;
        bool was_refused; /* the peer's host has answered that its worker does not listen */
    } wireup;

    struct {                    /* gpu */
        unsigned copies;        /* that a GPU is making */
        unsigned sent;          /* fragments that the peer has not taken yet */
        unsigned received;      /* fragments that we have not taken yet */
        uint32_t refused;       /* a bit for each uct_sharing_t that could not be mapped here */
        uint32_t last_route[2]; /* that was logged: for our own operations, and for receives */
        double waiting_since;   /* for the peer's GPU */
        uct_process_t lender;   /* whose memory may be mapped here */
    } gpu;

    struct {                 /* tag */
        ucs_list_t directed; /* posted receives for this endpoint's messages alone */
    } tag;

    struct { /* stream */
        ucs_list_t receives;
        ucs_list_t messages; /* empty unless `receives` is */
        size_t unread;
        uint64_t posted; /* numbers the sends that have had to queue, for flushes */
        ucs_list_t readable_link;
    } stream;

    struct {                    /* rma */
        size_t unfinished;      /* gets, fetches and copies that have started */
        unsigned replies;       /* to the peer's gets, that wait in their queue */
        uint64_t written;       /* puts and atomics that went as messages */
        uint64_t flushed;       /* how many of those the peer has confirmed */
        bool is_target_stalled; /* waiting for the peer to take atomics has been in vain */
        unsigned unpumped;      /* atomics in a row that have met a backlog */
        ucs_list_t keys;        /* remote keys that were unpacked before it opened */
        bool is_fenced;         /* no access may overtake earlier ones */
        ucs_status_t result;    /* of the peer's writes here, for its next flush */
        ucs_list_t link;        /* in the worker's `rma_eps` */
    } rma;

    struct {                  /* engine */
        ucp_farewell_t said;  /* by this end */
        ucp_farewell_t heard; /* from the peer */
        bool ends_both;       /* one end's close is enough, as for a listener's connections */
        bool is_forced;
        bool is_final;       /* by UCPX_EP_CLOSE_FLAG_FINAL */
        bool has_withdrawn;  /* a send had been given up by then, so the peer may be frozen */
        bool is_peer_stuck;  /* the peer's own close waits for us to receive */
        bool has_lost_bytes; /* the connection has ended before the peer's host had all we sent */
        ucp_request_t *request;
        ucs_status_t result;
        ucs_list_t cancellable; /* holds the request of a final close */
        uint64_t promised;      /* the connection's `posted`, when a final close began */
        ucp_close_wait_t wait;
        struct { /* while it reads on */
            uint64_t messages;
            uint64_t mark; /* how much had arrived at the last look */
            double looked_at;
            double stalled_for;
        } reading;
    } close;

    ucs_timer_t timer; /* schedules the endpoint */
    ucp_err_handler_cb_t on_error;
    void *user_data; /* also the handler's argument */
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

/* The program gets the endpoint, or closes it. */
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
    return ep->claim == UCP_EP_CLOSED ||
           (ep->claim == UCP_EP_UNCLAIMED && ep->close.heard != UCP_FAREWELL_NONE);
}

/* UCS_OK while more messages may come. */
static inline ucs_status_t ucp_ep_end_of_input(ucp_ep_h ep)
{
    if (ep->status == UCS_OK && ep->close.heard != UCP_FAREWELL_NONE) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return ep->status;
}

/* The endpoint on which the caller sees what arrives on `ep`. */
static inline ucp_ep_h ucp_ep_front(ucp_ep_h ep)
{
    return ep->front != NULL ? ep->front : ep;
}

/* Ties the request to the endpoint's life. `list` is its `operations` or its `inbound`. */
static inline void ucp_ep_adopt(ucp_ep_h ep, ucs_list_t *list, ucp_request_t *request)
{
    ucs_assert(request->ep == NULL && request->state != UCP_REQUEST_DONE);
    request->ep = ep;
    request->id = UCS_NO_ID;
    request->offset = 0;
    request->total = request->buffer.length;
    request->trailer = 0;
    request->copy.started = 0;
    ucs_list_append(list, &request->ep_link);
}

/* ep_state.c */
void ucp_ep_move(ucp_ep_h ep, ucp_ep_state_t state);
/* Later operations fail with this status. */
void ucp_ep_refuse_operations(ucp_ep_h ep, ucs_status_t status);
/* Takes effect at once; progress then fails its requests and tells the caller. */
void ucp_ep_stop(ucp_ep_h ep, ucs_status_t status);
/* The same for the caller's own close: it goes on reading, where the transport can. */
void ucp_ep_stop_sending(ucp_ep_h ep, ucs_status_t status);
void ucp_ep_stop_reading(ucp_ep_h ep);
/* The way to end an endpoint for an error: stops its sending and its reading, and logs why. */
void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status, const char *reason);
/* Frees the connection, if there is one. */
void ucp_ep_disconnect(ucp_ep_h ep);
/* Fails the endpoint, because its peer sent `what`. */
void ucp_reject_message(ucp_ep_h ep, const char *what);
/* Fails the endpoint with a warning, because its peer has gone past a limit. */
void ucp_ep_cut_off(ucp_ep_h ep, const char *format, ...) UCS_PRINTF(2);
/* For a forked child, which shares the connection with its parent: lets go of only its own part. */
void ucp_ep_abandon(ucp_ep_h ep);
bool ucp_ep_has_callers_operation(ucp_ep_h ep);

/* budget.c */
void ucp_credit_init(ucp_ep_h ep);
/* The peer's address or offer has said that its budget is generous. */
void ucp_credit_widen(ucp_ep_h ep);
/* Of all services together: ours to send with, or the peer's. */
uint64_t ucp_credit_left(ucp_ep_h ep, ucp_event_kind_t direction);

#endif
