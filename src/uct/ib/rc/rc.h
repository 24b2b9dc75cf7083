/*
 * Reliable queue pairs: messages under credits, and one-sided copies. dc is the same but for its
 * lanes, which borrow a queue only while they have requests posted.
 */
#ifndef UCT_IB_RC_RC_H
#define UCT_IB_RC_RC_H

#include <uct/ib/ib.h>

enum {
    RC_DEPTH = 128,
    RC_CREDITS = 128,

    RC_RNR_TIMER = 13,  /* the code for 0.96 ms */
    RC_RNR_FOREVER = 7, /* a peer that computes posts no receives */
};

typedef struct {
    ib_conn_t ib;
    unsigned credits;
    unsigned owed;
    bool owes_check;
    bool is_flushing;
    ucs_list_t copies;   /* with bytes that no request covers yet */
    unsigned copy_count; /* those, and the others that are not done */
    double halted_at;
    double next_check;
    double waiting_since; /* for the peer to let go of buffers */
} rc_conn_t;

static inline rc_conn_t *rc_conn_of(ib_conn_t *conn)
{
    return ucs_container_of(conn, rc_conn_t, ib);
}

static inline bool rc_is_dc(const ib_conn_t *conn)
{
    return conn->kind->trait == IB_HAS_DC;
}

/* dc.c */
/* Whether the lane has, or now gets, an initiator that it may post on. If not, it is in line. */
bool dc_lane_acquire(ib_lane_t *lane);
/* Passes on the lane's initiator, if it has nothing posted. */
void dc_lane_release_if_idle(ib_lane_t *lane);

/* rc_lane.c */
/* Whether this many requests can be posted on the lane's queue. If not, it will be scheduled. */
UCS_INLINE bool rc_lane_has_room(ib_lane_t *lane, unsigned count)
{
    if (ucs_unlikely(lane->rail->room <= (int)count)) {
        ib_lane_wait(lane);
        return false;
    }
    return (!rc_is_dc(lane->conn) || dc_lane_acquire(lane)) &&
           ib_queue_has_slots(lane->queue, count);
}

/* For a queue's type. */
void rc_on_request(ib_queue_t *queue, const ib_load_t *load, enum ibv_wc_status status);
void rc_on_room(ib_queue_t *queue);
/* Makes the rail's shared receive queue, and fills it if this lane carries messages. */
ucs_status_t rc_lane_open_inbox(ib_lane_t *lane, ucs_reason_t *reason);
void rc_lane_close_inbox(ib_lane_t *lane);
struct ibv_qp_attr rc_access_attr(const ib_port_t *port);
bool rc_start_sending(struct ibv_qp *qp, const ib_port_t *port, uint32_t first_packet,
                      unsigned max_reads);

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
void rc_return_credits(rc_conn_t *conn);

/* rc_copy.c */
void rc_copy(uct_conn_t *base, uct_copy_t *copy);
/* Posts what there is room for. `done` may run only with `may_finish`. */
void rc_copies_advance(rc_conn_t *conn, bool may_finish);
void rc_copy_on_request(rc_conn_t *conn, const ib_load_t *load, bool has_succeeded);
uct_registration_t *rc_lend(uct_conn_t *base, void *address, size_t length, unsigned rights,
                            uct_remote_keys_t *remote_keys);

#define RC_KIND                                                                 \
    .max_lanes = IB_MAX_LANES, .conn_size = sizeof(rc_conn_t), .init = rc_init, \
    .on_frame = rc_on_frame, .resume = rc_resume, .check_peer = rc_check_peer, .stop = rc_stop

#define RC_OPERATIONS                                                                             \
    IB_OPERATIONS, .open = ib_iface_open, .halt = rc_halt, .undelivered = rc_undelivered,         \
                   .send = rc_send, .send_packed = rc_send_packed, .flush = rc_flush,             \
                   .copy = rc_copy, .register_buffer = rc_lend, .deregister_buffer = ib_loan_end, \
                   .grant = ib_grant, .revoke = ib_revoke

#endif
