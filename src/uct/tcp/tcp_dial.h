/*
 * The connecting side of the handshake. A dial is one try to reach a peer, and a call is one socket
 * of it, to one route. tcp_dial.c says when each call starts, and tcp_call.c does the talking.
 */
#ifndef UCT_TCP_TCP_DIAL_H
#define UCT_TCP_TCP_DIAL_H

#include <uct/tcp/tcp.h>

typedef enum { UNTRIED, CONNECTING, GREETED, OVER } call_state_t;

typedef struct {
    ucs_watch_t watch;
    struct tcp_dial *dial;
    tcp_route_t *route;
    call_state_t state;
    double since; /* when it came into that state */
    unsigned redials;
    bool greeted_late;
    size_t received;
    tcp_answer_t answer;
} call_t;

typedef struct tcp_dial {
    tcp_conn_t *conn;
    tcp_iface_t *iface;
    ucs_timer_t timer;
    tcp_greeting_t greeting;
    ucs_sockaddr_t local;
    ucs_status_t status;
    bool has_warned;
    tcp_routes_t routes;
    call_t *calls_end;
    call_t calls[]; /* one a route, and one for a listener's test; the routes follow */
} tcp_dial_t;

static inline ucs_events_t *events_of(const tcp_dial_t *dial)
{
    return dial->iface->base.params.events;
}

static inline bool is_to_listener(const tcp_dial_t *dial)
{
    return dial->greeting.token == 0;
}

static inline bool is_test(const call_t *call)
{
    return is_to_listener(call->dial) && call != call->dial->calls;
}

/* These move a call on, or end it with a reason. None ends the dial. */
void tcp_call_start(call_t *call);
void tcp_call_greet(call_t *call);
/* True once the peer has accepted. */
bool tcp_call_read_answer(call_t *call);
void tcp_call_hang_up(call_t *call, call_state_t state);
void tcp_call_give_up(call_t *call, ucs_status_t status, const char *why);
void tcp_call_give_up_on_cut_link(call_t *call);

#endif
