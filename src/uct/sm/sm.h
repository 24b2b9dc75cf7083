/*
 * sm: shared memory between processes of one user on one host. Each direction of a connection is
 * a segment that its sender makes on first use and passes over a Unix socket. That socket also
 * gives the peer's credentials, wake-ups, and notice of its death.
 */
#ifndef UCT_SM_SM_H
#define UCT_SM_SM_H

#include <uct/acceptor.h>
#include <uct/sm/sm_wire.h>

typedef struct {
    uct_iface_t base;
    ucs_list_t polled;    /* connections that can receive, and are not `silent` */
    ucs_list_t busy;      /* connections with more to do than receive */
    unsigned pauses_left; /* in the wait for a far peer's answer */
    struct {
        bool is_crowded;
        unsigned glances; /* at silent connections, in this tick */
        long tick;
        ucs_list_t silent;
        ucs_list_t worn; /* connections whose rings have been used */
        ucs_timer_t rest;
    } idle;
    bool memory_beats_far_cache;
    bool shared_lines_are_slow;
    sm_address_t self;
    uct_acceptor_t acceptor;
} sm_iface_t;

typedef struct {
    ucs_watch_t watch;
    struct sm_conn *conn;
} sm_watch_t;

typedef struct sm_conn {
    uct_conn_t base;
    ucs_list_t polled_link;
    sm_segment_t *rx;
    sm_position_t taken;
    sm_position_t returned; /* what the peer has been told of `taken` */
    sm_segment_t *tx;
    sm_position_t sent;
    sm_position_t consumed;       /* the last that was read of tx->consumed */
    uint32_t sent_before_receive; /* cells, when the peer was last heard from */
    uint16_t last_length; /* of the last payload, if it went to the ring through the cache */
    bool seemed_far;      /* at the last reading */
    bool prefers_memory;  /* to the cache, for the payloads that it sends */
    bool peer_may_sleep;
    bool blocked; /* a send was refused */
    bool halted;
    bool peer_gone;
    ucs_status_t failure;
    char *failure_reason;
    ucs_list_t busy_link; /* in the interface's `busy` */

    struct {
        ucs_list_t worn_link;
        uint32_t wear; /* the bytes that had passed through its rings, at the last rest */
        uint32_t taken_at_tick;
        unsigned silent_ticks;
    } idle;

    pid_t pid;
    long alive_in_tick;      /* the last ucs_tick in which the peer was seen alive */
    ucs_list_t copies;       /* with bytes that no chunk covers yet */
    struct sm_chunk_record { /* our own record of tx->chunks, which the peer cannot alter */
        uct_copy_t *copy;
        size_t offset;
        size_t length;
        bool is_for_peer; /* its help has been asked for */
    } chunks[SM_CHUNKS];
    unsigned next_chunk;
    unsigned open_chunks;
    double waiting_since; /* for chunks that the peer has taken; 0 if not waiting */

    sm_watch_t socket;
    sm_watch_t crossed_socket; /* the peer's own, when both sides connected */
    sm_watch_t process;
    uct_visitor_t visitor;
} sm_conn_t;

extern const uct_transport_t uct_sm_transport;

static inline sm_conn_t *sm_conn_of(uct_conn_t *conn)
{
    return ucs_container_of(conn, sm_conn_t, base);
}

static inline sm_iface_t *sm_iface_of(uct_iface_t *iface)
{
    return ucs_container_of(iface, sm_iface_t, base);
}

static inline const char *sm_conn_failure_text(const sm_conn_t *conn)
{
    return conn->failure_reason != NULL ? conn->failure_reason : UCS_OUT_OF_MEMORY;
}

/* sm_iface.c */
void sm_conn_schedule(sm_conn_t *conn);
/* Records the first failure, for progress to report. */
void sm_conn_fail(sm_conn_t *conn, ucs_status_t status, const char *reason);

/* sm_conn.c */
ucs_status_t sm_listen(sm_iface_t *iface, ucs_reason_t *reason);
ucs_status_t sm_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                        uct_conn_t **conn_p, ucs_reason_t *reason);
void sm_collect_offers(uct_iface_t *base);
void sm_accept(uct_conn_t *offered, uct_iface_t *iface);
bool sm_join(uct_conn_t *base, uct_conn_t *offered);
bool sm_halt(uct_conn_t *base);
void sm_disconnect(uct_conn_t *base);
/* Makes and passes the accepting side's segment. A failure fails the connection. */
bool sm_conn_create_tx(sm_conn_t *conn);
void sm_conn_wake_peer(sm_conn_t *conn);

/* sm_idle.c */
void sm_conn_start_polling(sm_conn_t *conn);
unsigned sm_watch_the_silent(sm_iface_t *iface, bool is_busy);
void sm_conn_note_wear(sm_conn_t *conn);
void sm_rest_rings(ucs_timer_t *timer);

/* sm_send.c */
ucs_status_t sm_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length);
ucs_status_t sm_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                            size_t room);
void sm_ring_ask_for_help(sm_conn_t *conn, unsigned chunk);
/* Whether the peer has consumed more since a send was last refused. */
bool sm_ring_has_new_room(sm_conn_t *conn);

/* sm_receive.c */
void sm_ring_return_room(sm_conn_t *conn);
/* `control` is what sm_ring_peek has just found. */
unsigned sm_ring_receive(sm_conn_t *conn, sm_control_t control);

/* The acquire pairs with the release in sm_send.c's `publish`. */
static inline bool sm_cell_peek(const sm_cell_t *cell, uint32_t taken, sm_control_t *control)
{
    control->word = atomic_load_explicit(&cell->control, memory_order_acquire);
    return control->number == (uint16_t)(taken + 1);
}

static inline bool sm_ring_peek(const sm_conn_t *conn, sm_control_t *control)
{
    uint32_t taken = conn->taken.cells;

    return sm_cell_peek(&conn->rx->cells[taken % SM_CELLS], taken, control);
}

/* sm_copy.c */
void sm_copy_probe(sm_conn_t *conn, const sm_address_t *peer);
void sm_copy(uct_conn_t *base, uct_copy_t *copy);
unsigned sm_copy_progress(sm_conn_t *conn);
void sm_copy_help(sm_conn_t *conn, unsigned index);
/* Fails every copy. False while the peer may still write to this process's memory. */
bool sm_copy_abandon(sm_conn_t *conn);

static inline bool sm_copy_is_busy(const sm_conn_t *conn)
{
    return conn->open_chunks > 0 || !ucs_list_is_empty(&conn->copies);
}

/* sm_key.c */
size_t sm_key_pack(const uct_region_t *region, void *to);
ucs_status_t sm_key_unpack(uct_conn_t *base, uct_bytes_t packed, size_t length, uct_key_t *key);
void sm_key_release(uct_key_t *key);

#endif
