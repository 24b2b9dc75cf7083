/*
 * Reliable queue pairs: messages under credits, and one-sided copies. dc builds on this too, but
 * its flows hold a queue only while they have requests posted.
 */
#ifndef UCT_IB_RC_RC_H
#define UCT_IB_RC_RC_H

#include <uct/ib/ib.h>

enum {
    RC_DEPTH = 128,   /* the slots of a send queue */
    RC_CREDITS = 128, /* the most of its peer's shared receive buffers that a sender may fill */
};

/* The steps by which a connection gets further rails. */
typedef enum {
    RC_RAILS_UNWANTED,
    RC_RAILS_WANTED,
    RC_RAILS_OFFERED,
    RC_RAILS_ANSWERED,
    RC_RAILS_READY
} rc_rails_step_t;

typedef struct {
    ib_conn_t ib;
    unsigned credits; /* how many more messages may be sent */
    unsigned owed;    /* credits that have not been returned to the peer yet */
    unsigned window;  /* the credits that the peer has, or is owed */
    rc_rails_step_t rails_step;
    bool owes_rails_step;
    bool is_flushing;
    bool is_cut_off;     /* its halt has stopped its queue pairs */
    ucs_list_t copies;   /* copies with bytes that no request covers yet */
    unsigned copy_count; /* all copies that are not done */
    double halted_at;
    double next_check;
    double waiting_since; /* for the peer to let go of buffers */
} rc_conn_t;

static inline rc_conn_t *rc_conn_of(ib_conn_t *conn)
{
    return ucs_container_of(conn, rc_conn_t, ib);
}

/* More than half of them must be owed, so at most one ACK is on its way. */
static inline bool rc_owes_ack(const rc_conn_t *conn)
{
    return conn->owed > conn->window / 2;
}

static inline bool rc_is_dc(const ib_conn_t *conn)
{
    return conn->kind->trait == IB_HAS_DC;
}

/* rc_flow.c */
/* Whether this many requests can be posted on the flow's queue. If not, it will be scheduled. */
UCS_INLINE bool rc_flow_has_room(ib_flow_t *flow, unsigned count)
{
    if (ucs_unlikely(flow->rail->room <= (int)count)) {
        ib_flow_wait(flow);
        return false;
    }
    return (!rc_is_dc(flow->conn) || flow->conn->kind->acquire_queue(flow)) &&
           ib_queue_has_slots(flow->queue, count);
}

/* The callbacks of an ib_queue_type_t. */
void rc_on_request(ib_queue_t *queue, const ib_posted_t *posted, enum ibv_wc_status status);
void rc_on_room(ib_queue_t *queue);
/* Makes the rail's shared receive queue, and gives a first flow its share of it. */
ucs_status_t rc_flow_open_recvs(ib_flow_t *flow, ucs_reason_t *reason);
/* Takes the credits that the peer has given a first flow. */
void rc_flow_take_credits(ib_flow_t *flow);
void rc_flow_close_recvs(ib_flow_t *flow);
/* Lends the peer one more credit, if the receive queue can spare it. */
void rc_lend_credit(rc_conn_t *conn);
/* False if the peer has not borrowed so many. */
bool rc_end_loan(rc_conn_t *conn, unsigned count);

/* rc_rails.c */
/* Starts to get further rails, once. Copies use each when it has been proved. */
void rc_rails_want(rc_conn_t *conn);
void rc_rails_resume(rc_conn_t *conn);
void rc_rails_on_step(rc_conn_t *conn, unsigned step, const void *addresses, size_t length);

/* rc_conn.c */
void rc_init(ib_conn_t *ib);
void rc_resume(ib_conn_t *ib);
void rc_check_peer(ib_conn_t *ib);
void rc_stop(ib_conn_t *ib);
bool rc_halt(uct_conn_t *base);
size_t rc_undelivered(uct_conn_t *base);
bool rc_flush(uct_conn_t *base);

/* rc_message.c */
ucs_status_t rc_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length);
ucs_status_t rc_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                            size_t room);
void rc_on_frame(ib_conn_t *ib, const ib_frame_t *frame, size_t length);
/* Sends a frame of the transport's own, for a credit. False if it must wait. */
bool rc_send_own(rc_conn_t *conn, ib_frame_type_t type, unsigned id, uct_bytes_t payload);
void rc_return_credits(rc_conn_t *conn);

/* rc_copy.c */
void rc_copy(uct_conn_t *base, uct_copy_t *copy);
/* Posts what there is room for. `done` may run only with `may_finish`. */
void rc_copies_advance(rc_conn_t *conn, bool may_finish);
void rc_copy_on_request(rc_conn_t *conn, const ib_posted_t *posted, bool has_succeeded);
bool rc_keeps_registered(uct_conn_t *base, const void *address, size_t length);
uct_registration_t *rc_register_buffer(uct_conn_t *base, uct_grant_t *grant, void *address,
                                       size_t length, unsigned rights,
                                       uct_remote_keys_t *remote_keys);

#define RC_KIND                                                                 \
    .max_flows = IB_MAX_FLOWS, .conn_size = sizeof(rc_conn_t), .init = rc_init, \
    .on_frame = rc_on_frame, .resume = rc_resume, .check_peer = rc_check_peer, .stop = rc_stop

#define RC_OPERATIONS                                                                     \
    IB_OPERATIONS, .open = ib_iface_open, .halt = rc_halt, .undelivered = rc_undelivered, \
                   .send = rc_send, .send_packed = rc_send_packed, .flush = rc_flush,     \
                   .copy = rc_copy, .register_buffer = rc_register_buffer,                \
                   .deregister_buffer = ib_registration_release, .grant = ib_grant,       \
                   .revoke = ib_revoke, .keeps_registered = rc_keeps_registered

#endif
