/*
 * What rc, dc and ud share: a worker's hub, which holds its rails and connections, and the
 * handshake. Each transport supplies the rest as its kind. Timers and the event set only send
 * datagrams and schedule connections, so every upcall comes from progress.
 */
#ifndef UCT_IB_IB_H
#define UCT_IB_IB_H

#include <uct/ib/ib_rail.h>

enum { IB_KINDS = 3 };

typedef struct ib_conn ib_conn_t;

/* A flow is a connection's part on one rail. Messages take the first, and long copies take all. */
typedef struct ib_flow {
    ib_rail_t *rail; /* NULL if the flow is not in use */
    ib_conn_t *conn;
    ib_queue_t *queue;         /* its own queue pair, or the initiator that dc holds for now */
    ib_dest_t dest;            /* where dc sends */
    unsigned requests_in_turn; /* posted since it got its initiator */
    bool has_failed;
    bool is_proven; /* the peer's device has answered on it */
    bool owes_check;
    ib_flow_address_t own;
    ib_flow_address_t peer;
    ucs_list_t wait_link;
} ib_flow_t;

/* What one of rc, dc and ud supplies to the code that they share. */
typedef struct ib_kind {
    const uct_transport_t *transport;
    uint8_t trait; /* IB_HAS_RC, IB_HAS_DC or IB_HAS_UD */
    unsigned max_flows;
    size_t conn_size;
    /* Whether the port can carry this kind. NULL if the port's own traits say so. */
    bool (*is_supported)(const ib_port_t *port);
    void (*init)(ib_conn_t *conn);
    /* Makes what the flow needs on its rail, and completes its own address. */
    ucs_status_t (*open_flow)(ib_flow_t *flow, ucs_reason_t *reason);
    ucs_status_t (*connect_flow)(ib_flow_t *flow, ucs_reason_t *reason);
    void (*close_flow)(ib_flow_t *flow);
    /* dc's flows take turns at send queues. A flow that cannot acquire one is scheduled later. */
    bool (*acquire_queue)(ib_flow_t *flow);
    void (*release_queue)(ib_flow_t *flow); /* does nothing while the flow has requests posted */
    void (*on_frame)(ib_conn_t *conn, const ib_frame_t *frame, size_t length);
    /* Posts the work that was waiting for room, and calls ib_conn_notify. */
    void (*resume)(ib_conn_t *conn);
    double (*tick)(ib_conn_t *conn, double now); /* returns when to tick next; may be NULL */
    void (*check_peer)(ib_conn_t *conn);
    void (*stop)(ib_conn_t *conn); /* the connection has failed, and sends nothing more */
} ib_kind_t;

typedef struct {
    uct_iface_t base;
    struct ib_hub *hub;
    const ib_kind_t *kind;
} ib_iface_t;

/*
 * Stands in for the worker's token and secret where an address must travel in the clear. It admits
 * one connection, as the answer to one request. Unlinking it revokes it.
 */
typedef struct {
    ucs_list_t link;
    uint64_t token;
    uct_conn_t *request;
} ib_ticket_t;

typedef struct ib_hub {
    unsigned rail_count;
    ucs_list_t due; /* connections that the next progress call must advance */
    ucs_hash_t by_id;
    uct_iface_t *polled_iface; /* the one interface whose progress serves every kind */
    ucs_events_t *events;
    const ib_options_t *options;
    uint64_t token;
    uct_secret_t secret;
    ucs_list_t tickets;
    unsigned complaints; /* a bit for each ib_complaint_t that has been logged */
    uint64_t dc_key;
    unsigned iface_count;
    ucs_list_t conns;
    ucs_list_t ticking;
    bool is_tick_near;
    ucs_timer_t tick;
    ucs_timer_t keepalive;
    ib_iface_t ifaces[IB_KINDS];
    ucs_hash_t turns; /* this and the next three are ib_pacing.c's */
    unsigned calls_made;
    unsigned calls_heard;
    double counting_since;
    ib_challenges_t challenges;
    ib_rail_t rails[]; /* nearest first */
} ib_hub_t;

typedef enum {
    IB_PINGING,
    IB_GREETING,
    IB_OFFERED,
    IB_WELCOMING, /* open, but the peer's queue pairs may not be ready to receive */
    IB_RUNNING,
    IB_FAILED
} ib_state_t;

struct ib_conn {
    uct_conn_t base;
    ucs_hash_entry_t entry; /* by its id */
    ib_hub_t *hub;
    const ib_kind_t *kind;
    ib_state_t state;
    bool is_halted;
    bool owes_end;
    bool owes_writable;
    bool is_peer_gone;
    ucs_status_t status; /* with `why`, a failure that has not been reported yet */
    char *why;
    ib_dest_t dest; /* where its datagrams go */
    uint64_t peer_dc_key;
    struct ib_handshake *handshake;
    ucs_list_t link;
    ucs_list_t due_link;
    ucs_list_t tick_link;
    ib_flow_t flows[IB_MAX_FLOWS];
};

static inline ib_iface_t *ib_iface_of(uct_iface_t *iface)
{
    return ucs_container_of(iface, ib_iface_t, base);
}

static inline ib_conn_t *ib_conn_of(uct_conn_t *conn)
{
    return ucs_container_of(conn, ib_conn_t, base);
}

static inline uint64_t ib_peer_id(const ib_conn_t *conn)
{
    return conn->entry.key ^ 1;
}

/* Whether its owner still takes messages, and the news of its failure. */
static inline bool ib_conn_is_read(const ib_conn_t *conn)
{
    return ucs_likely(!conn->is_halted) || conn->base.reads_on;
}

/* ib_domain.c */
ucs_status_t ib_domain_open(const ib_kind_t *kind, const ucs_config_t *config,
                            uct_domain_t **domain_p, ucs_reason_t *reason);
void ib_domain_close(uct_domain_t *base);

/* ib_hub.c */
ucs_status_t ib_iface_open(uct_domain_t *domain, const uct_iface_params_t *params,
                           uct_iface_t **iface_p, ucs_reason_t *reason);
void ib_iface_close(uct_iface_t *iface);
unsigned ib_progress(uct_iface_t *iface);
bool ib_arm(uct_iface_t *iface);
/* Gives up the rails that have failed, and the connections that need them. */
void ib_hub_check_devices(ib_hub_t *hub);
/* Has the connection's clock tick within a few milliseconds. */
void ib_conn_start_ticking(ib_conn_t *conn);

/* ib_conn.c */
ib_conn_t *ib_conn_create(ib_iface_t *iface, uint64_t id);
/* Gives another id to a connection that has no flows yet. */
void ib_conn_change_id(ib_conn_t *conn, uint64_t id);
void ib_conn_schedule(ib_conn_t *conn);
/* Serves a connection that was scheduled. An upcall may have freed it by the time this returns. */
void ib_conn_advance(ib_conn_t *conn);
/* Calls on_writable, if that is owed. */
void ib_conn_notify(ib_conn_t *conn);
void ib_conn_fail(ib_conn_t *conn, ucs_status_t status, const char *why);
/* Ends its upcalls or, if it reads on, has an IB_END sent. */
void ib_conn_halt(ib_conn_t *conn);
/* Reports an IB_END as a failure. What we have sent is still delivered. */
void ib_conn_on_end(ib_conn_t *conn);
void ib_on_frame(ib_rail_t *rail, const ib_frame_t *frame, size_t length);
/* Hands a message to the owner. `bytes` are its header and payload. */
void ib_conn_deliver(ib_conn_t *conn, const ib_frame_t *frame, const char *bytes, size_t length);
void ib_disconnect(uct_conn_t *base);

/* ib_flow.c */
/*
 * Opens the first flow on the rail of `dest`, or a further one on a spare rail. Given `peer`, it
 * connects the flow too. Both calls return false if the connection has failed.
 */
bool ib_flow_open(ib_flow_t *flow, const ib_flow_address_t *peer);
bool ib_flow_connect(ib_flow_t *flow, const ib_flow_address_t *peer);
void ib_flow_close(ib_flow_t *flow);
/* For a flow with a reliable queue pair of its own. Closing it waits for what is posted. */
ucs_status_t ib_flow_open_queue(ib_flow_t *flow, const ib_queue_type_t *type, ucs_reason_t *reason);
ucs_status_t ib_flow_connect_queue(ib_flow_t *flow, ucs_reason_t *reason);
void ib_flow_close_queue(ib_flow_t *flow);
/* The on_room of such a queue, once it is closed. */
void ib_retire_if_drained(ib_queue_t *queue);
/* Marks the flows on lost rails as failed. Losing the first flow fails the connection. */
void ib_flows_leave_lost_rails(ib_conn_t *conn);
/* Has the connection scheduled when its rail has room and buffers again. */
void ib_flow_wait(ib_flow_t *flow);

/* ib_routes.c */
ucs_status_t ib_probe(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason);

/* ib_admission.c */
/* Writes the ticket's token and secret into the address. The ticket's link must be initialized. */
ucs_status_t ib_ticket_issue(ib_hub_t *hub, ib_ticket_t *ticket, uct_conn_t *request,
                             ib_address_t *address, ucs_reason_t *reason);

/* ib_handshake.c */
ucs_status_t ib_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                        uct_conn_t **conn_p, ucs_reason_t *reason);
void ib_accept(uct_conn_t *offered, uct_iface_t *iface);
/* Handles a control datagram. `conn` is NULL if it names no known connection. */
void ib_on_control(ib_rail_t *rail, ib_conn_t *conn, const ib_frame_t *frame, size_t length);
void ib_conn_send_control(ib_conn_t *conn, ib_frame_type_t type);
/* Lets the next connection to the same peer call it, if this one was doing so. */
void ib_handshake_pass_turn(ib_conn_t *conn);
void ib_handshake_finish(ib_conn_t *conn);
double ib_handshake_tick(ib_conn_t *conn, double now);

#define IB_PEER_IS_SILENT                                                                         \
    "its process exited or was killed, or the link is down (no answer within UCX_RC_TIMEOUT and " \
    "UCX_RC_RETRY_COUNT)"

#define IB_OPERATIONS                                                                  \
    .domain_close = ib_domain_close, .close = ib_iface_close, .progress = ib_progress, \
    .arm = ib_arm, .probe = ib_probe, .connect = ib_connect, .accept = ib_accept,      \
    .disconnect = ib_disconnect, .can_read_on = true

#endif
