/*
 * sm: shared memory between processes of one user in one network namespace. Each direction of a
 * connection is a segment and a ring. The connecting side makes both in one sealed file, and passes
 * that over a Unix socket, which also gives each side's credentials.
 */
#ifndef UCT_SM_SM_H
#define UCT_SM_SM_H

#include <ucs/sys/sys.h>
#include <uct/acceptor.h>
#include <uct/sm/sm_race.h>
#include <uct/sm/sm_wire.h>

typedef struct {
    uct_domain_t base;
    ucs_spare_fds_t spares;
    sm_gate_t *gate;        /* or NULL */
    sm_identity_t identity; /* what its workers' identities have in common */
} sm_domain_t;

typedef struct {
    uct_iface_t base;
    ucs_list_t polled;      /* connections that can receive, and are not `silent` */
    ucs_list_t busy;        /* connections with more to do than receive */
    unsigned pauses_left;   /* see sm_pace_polling */
    const void *last_heard; /* a connection; only to be compared, since it may have ended */
    struct {
        bool is_crowded;
        unsigned silent_polls; /* polls of silent connections in this tick */
        long tick;
        ucs_list_t silent;
        ucs_list_t in_use; /* connections whose rings hold pages */
        ucs_timer_t rest;
    } idle;
    bool memory_beats_far_cache; /* see sm_tune_for_cpu */
    bool shared_lines_are_slow;
    sm_race_t race;
    sm_domain_t *domain;
    ucs_list_t unwatched; /* open connections that have no socket */
    ucs_timer_t sweep;
    ucs_list_t delayed; /* connections whose greeting waits for a shortage to end */
    ucs_timer_t retry;
    sm_address_t self;
    sm_identity_t identity;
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
    char *rx_ring;
    sm_position_t taken;
    sm_position_t returned; /* what the peer has been told of `taken` */
    sm_segment_t *tx;
    char *tx_ring;
    sm_position_t sent;
    sm_position_t consumed;       /* tx->consumed, when it was last read */
    uint32_t sent_before_receive; /* sent.cells when the last message arrived */
    uint16_t last_length;         /* of the last payload; 0 unless it went through ring and cache */
    bool seemed_far;              /* at the last measurement of the peer's distance */
    bool is_near;                 /* by the last two, and its ring can stay in the cache */
    uint8_t sends_ahead;          /* so many more long sends take the ring, as the peer asked */
    bool prefers_memory;          /* long payloads should bypass the cache */
    bool came_alone;              /* the last batch was one message */
    bool peer_may_sleep;
    bool blocked; /* a send was refused */
    bool owes_writable;
    bool was_delayed;       /* a shortage delayed its greeting, and has been logged */
    bool is_cut_off;        /* its socket has been shut, and can serve no further */
    bool may_join;          /* this side connected, and sm_join has not been done */
    bool halted;            /* this side sends and copies no more */
    bool peer_writes_ended; /* the peer can no longer write to this process's buffers */
    bool upcalls_ended;
    bool peer_gone; /* the peer has died or halted, and writes nothing more */
    ucs_status_t failure;
    char *failure_reason;
    ucs_list_t busy_link; /* in the interface's `busy` */

    struct {
        ucs_list_t in_use_link;
        uint32_t traffic; /* its count of ring bytes at the last check for rest */
        uint32_t taken_at_tick;
        unsigned silent_ticks;
        uint32_t warm_bytes; /* of the ring, that the relay has used since the last rest */
    } idle;

    pid_t pid;
    long stop_checked_in_tick;
    bool is_peer_stopped;
    sm_address_t peer;
    sm_gate_t *gate; /* the peer's, once a put or get has needed it */
    uint64_t writer; /* how this process is named in that gate */
    bool lacks_gate;
    struct { /* the last stamp that was read and found live, and the gate's count before that */
        uint64_t stamp;
        uint64_t unmaps;
    } live;
    long alive_in_tick;      /* the last ucs_tick in which the peer was seen alive */
    ucs_list_t copies;       /* copies with bytes that no chunk covers yet */
    struct sm_chunk_record { /* our own record of tx->chunks, which the peer cannot alter */
        uct_copy_t *copy;
        size_t offset;
        size_t length;
        bool is_for_peer; /* the peer has been asked to write it */
        bool is_shared;   /* the peer can claim it, or has */
    } chunks[SM_CHUNKS];
    unsigned next_chunk;
    unsigned open_chunks;
    uint8_t help_missed;  /* grows each time that the peer leaves its chunk to us */
    uint8_t uncut_left;   /* so many more copies are not cut for its sake */
    double waiting_since; /* for the peer to finish a write; 0 if not waiting */
    double next_look;     /* when to check again whether the peer has stopped */

    struct {
        ucs_list_t asked; /* our copies, oldest first */
        uint64_t asks_made;
        double got_at;
        size_t got_lately; /* bytes of gets, since the last long pause */
        double idle_since; /* 0 just after an ask or a piece */
        double polled_at;
        double waited;
        unsigned passed_over; /* how many gets do not ask after the peer has failed to answer */
        unsigned to_pass_over;
        unsigned owed_count;
        sm_ask_t owed[SM_ASKS]; /* the peer's, oldest first */
        size_t answered;        /* bytes of the first of those */
    } relay;

    sm_watch_t socket;
    sm_watch_t crossed_socket; /* a second one, when both sides connected, until both have joined */
    sm_watch_t process;
    uct_visitor_t visitor;
    ucs_list_t link;                     /* in the interface's `unwatched` or `delayed` */
    struct sm_pending_greeting *pending; /* NULL once the greeting has been sent */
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

static inline sm_iface_t *sm_conn_iface(const sm_conn_t *conn)
{
    return sm_iface_of(conn->base.iface);
}

static inline ucs_spare_fds_t *sm_spares(const sm_conn_t *conn)
{
    return &sm_conn_iface(conn)->domain->spares;
}

/* sm_iface.c */
void sm_conn_schedule(sm_conn_t *conn);
/* Records the first failure, for progress to report. */
void sm_conn_fail(sm_conn_t *conn, ucs_status_t status, const char *reason);

/* sm_conn.c */
/* The distance between the two segments in their file. */
static inline size_t sm_segment_stride(void)
{
    return ucs_align_up(sizeof(sm_segment_t), ucs_page_size());
}

static inline size_t sm_file_size(void)
{
    return 2 * (SM_RING_BYTES + sm_segment_stride());
}

/* Takes over the socket, which may be -1. NULL if out of memory. */
sm_conn_t *sm_conn_create(uct_iface_t *iface, int fd);
ucs_status_t sm_conn_map(sm_conn_t *conn, int fd, bool has_connected, ucs_reason_t *reason);
void sm_conn_unmap(sm_conn_t *conn);
void sm_accept(uct_conn_t *offered, uct_iface_t *iface);
bool sm_join(uct_conn_t *base, uct_conn_t *offered);
bool sm_halt(uct_conn_t *base);
void sm_disconnect(uct_conn_t *base);

/* sm_greeting.c */
ucs_status_t sm_listen(sm_iface_t *iface, ucs_reason_t *reason);
void sm_unlisten(sm_iface_t *iface);
ucs_status_t sm_connect(uct_iface_t *base, uct_bytes_t address, uct_bytes_t offer,
                        uct_conn_t **conn_p, ucs_reason_t *reason);
void sm_collect_offers(uct_iface_t *base);

/* sm_watch.c */
/* Opens a socket, with a spare descriptor if need be. Refill the spares after closing it. */
int sm_open_socket(sm_iface_t *iface);
/* Starts to watch an open connection's peer: by its sockets, or else without them. */
void sm_conn_watch(sm_conn_t *conn);
/* Takes over the socket of a connection that has been joined to this one. */
void sm_conn_add_socket(sm_conn_t *conn, int fd);
void sm_conn_stop_watching(sm_conn_t *conn);
void sm_conn_wake_peer(sm_conn_t *conn);
/* Polls the connections that have no socket: a wake-up connection does not say who made it. */
void sm_poll_unwatched(sm_iface_t *iface);
void sm_sweep(ucs_timer_t *timer);
bool sm_is_peer_stopped(uct_conn_t *base);
bool sm_has_died_before(uct_conn_t *base, uint64_t ids);

static inline bool sm_conn_has_no_socket(const sm_conn_t *conn)
{
    return conn->tx->has_no_socket || conn->rx->has_no_socket;
}

/* sm_region.c */
size_t sm_key_pack(const uct_region_t *region, void *to);
ucs_status_t sm_key_unpack(uct_conn_t *base, uct_bytes_t packed, size_t length, uct_key_t *key);
void sm_key_release(uct_key_t *key);
void sm_gate_create(sm_domain_t *domain);
void sm_gate_destroy(sm_domain_t *domain);
/* Maps the gate that the peer's identity names. */
bool sm_gate_map(sm_conn_t *conn, const sm_identity_t *identity);
/* Announces a put in the peer's gate until sm_gate_leave. NULL if the gate is full. */
sm_gate_slot_t *sm_gate_enter(sm_conn_t *conn, uint64_t stamp, uint64_t address, size_t length);
void sm_gate_leave(sm_gate_slot_t *slot);
void sm_end_puts(uct_domain_t *base, uint64_t stamp);

/* A running peer writes a chunk in far less. After this, it may be one that has stopped. */
#define SM_WRITER_PATIENCE_SECONDS 0.01

#define SM_REST_SECONDS 1.0

/* sm_idle.c */
void sm_conn_start_polling(sm_conn_t *conn);
unsigned sm_poll_silent(sm_iface_t *iface, bool is_busy);
void sm_conn_mark_in_use(sm_conn_t *conn);
void sm_rest_rings(ucs_timer_t *timer);

/* sm_send.c */
ucs_status_t sm_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length);
ucs_status_t sm_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                            size_t room);
bool sm_prefers_sending(uct_conn_t *base, size_t length);
/* Both return false if there is no room. */
bool sm_ring_ask(sm_conn_t *conn, uct_header_t header, sm_cell_kind_t kind);
bool sm_ring_send_piece(sm_conn_t *conn, sm_piece_t piece, const void *data, size_t length,
                        bool is_timed);
void sm_retry(uct_conn_t *base);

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

/* sm_relay.c */
/* Moves a copy that has not started from `copies` to `relay.asked`, if the relay suits it. */
bool sm_relay_ask(sm_conn_t *conn, uct_copy_t *copy);
/* Returns the copy that this piece ends, if any. */
uct_copy_t *sm_relay_take(sm_conn_t *conn, const char *header, const char *data, size_t length);
/* Puts the copies that have been asked for back in `copies`: at once, or when patience ends. */
void sm_relay_drop(sm_conn_t *conn);
void sm_relay_wait(sm_conn_t *conn);
void sm_relay_note_ask(sm_conn_t *conn, const char *header);
unsigned sm_relay_answer(sm_conn_t *conn);

/* sm_copy.c */
void sm_copy_probe(sm_conn_t *conn);
void sm_copy(uct_conn_t *base, uct_copy_t *copy);
void sm_recall(uct_conn_t *base);
uint32_t sm_count_recalls(uct_conn_t *base);
unsigned sm_copy_progress(sm_conn_t *conn);
void sm_copy_take_piece(sm_conn_t *conn, const char *header, const char *data, size_t length);
void sm_copy_help(sm_conn_t *conn, unsigned index);
/* Fails every copy. False while the peer may still write to this process's memory. */
bool sm_copy_abandon(sm_conn_t *conn);

static inline bool sm_copy_is_busy(const sm_conn_t *conn)
{
    return conn->open_chunks > 0 || !ucs_list_is_empty(&conn->copies) ||
           !ucs_list_is_empty(&conn->relay.asked) || (conn->relay.owed_count > 0 && !conn->blocked);
}

#endif
