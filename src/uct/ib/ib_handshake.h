/* What a connection keeps until it is open, for the files that make up the handshake. */
#ifndef UCT_IB_IB_HANDSHAKE_H
#define UCT_IB_IB_HANDSHAKE_H

#include <uct/ib/ib.h>

/* A route is a pair of ports, one here and one in the peer's address. */
typedef struct {
    ib_dest_t dest; /* has no path until first needed, and no rail once it has failed */
    ib_port_address_t peer;
    uint64_t nonce; /* its own, so that a stranger on one route cannot answer for another */
    uint8_t turn;   /* its place among the equally likely routes of its rail */
    uint8_t turns;
    bool is_denied; /* a RESET without a proof has come back */
} ib_route_t;

typedef struct {
    ib_route_t all[UCT_MAX_DEVICES * UCT_MAX_DEVICES]; /* best first */
    unsigned count;
    unsigned round;     /* decides whose turn it is */
    unsigned proven;    /* the best route that has answered; else `count` */
    uint64_t challenge; /* from that answer */
} ib_routes_t;

typedef struct ib_handshake {
    ib_control_t control; /* the datagram that is being repeated */
    size_t length;
    ib_keys_t keys;
    ib_routes_t routes;
    double entered_at; /* its state */
    double round_trip; /* of the HELLO that was before it in its line, or 0 */
    double next_try;
    double interval;
    double silence; /* without the time in which this process made no progress */
    double denial;  /* the part of it since strangers have answered on every route */
    bool has_warned;
    bool has_turn;
    ucs_hash_entry_t turn; /* while it has the turn; the key names its line */
    ucs_list_t line;       /* a ring of the handshake that has the turn, and those that wait */
    ib_conn_t *conn;
} ib_handshake_t;

/* Why a handshake has failed. Anyone can send datagrams, so a worker logs each cause only once. */
typedef enum {
    IB_CANNOT_CHECK,
    IB_OTHER_VERSION,
    IB_OTHER_WORKER,
    IB_WRONG_SECRET,
    IB_SHARED_SECRET_MISSING,
    IB_SHARED_SECRET_UNKNOWN,
    IB_WAS_DENIED,
    IB_WAS_REFUSED
} ib_complaint_t;

static inline bool ib_is_first_complaint(ib_hub_t *hub, ib_complaint_t cause)
{
    bool is_first = !(hub->complaints & (1U << cause));

    hub->complaints |= 1U << cause;
    return is_first;
}

/* ib_routes.c */
/* Lists the routes to a peer, without any system call. */
ucs_status_t ib_routes_find(ib_routes_t *routes, const ib_iface_t *iface, uct_bytes_t address,
                            ucs_reason_t *reason);
/* Pings at most `wanted` routes, and at most one of each rail. Fails if no route is left. */
ucs_status_t ib_routes_ping(ib_handshake_t *handshake, unsigned wanted, ucs_reason_t *reason);
/* The route whose PING this answers, or NULL. */
ib_route_t *ib_routes_match(ib_routes_t *routes, const ib_control_t *answer);
bool ib_routes_are_all_denied(const ib_routes_t *routes);

/* ib_pacing.c */
/* True if the connection may ping now. Otherwise it is queued. */
bool ib_turn_take(ib_conn_t *conn);
/* Leaves its line, if it is in one. Returns the connection whose turn has come, or NULL. */
ib_conn_t *ib_turn_leave(ib_conn_t *conn);
/* Counts a datagram of somebody's handshake. */
void ib_note_call(ib_hub_t *hub);

/* ib_admission.c */
/* Answers a control datagram that names no known connection. */
void ib_answer_unconnected(ib_rail_t *rail, ib_control_t *control, size_t length);

#endif
