/* The pairs of ports over which a peer may be reached, and the PINGs that prove one. */
#ifndef UCT_IB_IB_PING_H
#define UCT_IB_IB_PING_H

#include <uct/ib/ib.h>

typedef struct {
    ib_target_t target; /* with no path until it is first needed; with no rail if there is none */
    ib_port_address_t peer;
    uint8_t turn; /* among the routes of its rail, which are equally likely */
    uint8_t turns;
} ib_route_t;

typedef struct {
    uint64_t peer_token;
    ib_route_t all[UCT_MAX_DEVICES * UCT_MAX_DEVICES]; /* best first */
    unsigned count;
    unsigned round;  /* decides whose turn it is */
    unsigned proven; /* the best that has answered; else `count` */
} ib_routes_t;

/* Makes no system call. */
ucs_status_t ib_routes_find(ib_routes_t *routes, const ib_iface_t *iface, uct_bytes_t address,
                            ucs_reason_t *reason);
/* Tries at most `wanted` routes; of each rail, one. Fails if no route is left. */
ucs_status_t ib_routes_ping(ib_routes_t *routes, ib_signal_t *ping, unsigned wanted,
                            ucs_reason_t *reason);
/* For a PONG. True if no better route has answered. */
bool ib_routes_prove(ib_routes_t *routes, unsigned index);
/* For a RESET: on another fabric with the same numbers, a PING may reach a stranger. */
void ib_routes_drop(ib_routes_t *routes, unsigned index);

#endif
