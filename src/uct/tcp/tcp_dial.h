/*
 * The connecting side of the handshake. A dial reaches one peer, by one attempt (a socket) for each
 * route. tcp_dial.c says when each attempt starts, and tcp_attempt.c does the talking.
 */
#ifndef UCT_TCP_TCP_DIAL_H
#define UCT_TCP_TCP_DIAL_H

#include <uct/tcp/tcp.h>

typedef enum {
    UNTRIED,
    CONNECTING,
    GREETED,
    SHAKING_HANDS, /* the peer's answer has let the handshake go on */
    REQUESTED,     /* it has proved that it has the key, and may accept at any moment */
    OVER
} attempt_state_t;

typedef struct {
    ucs_watch_t watch;
    struct tcp_dial *dial;
    tcp_route_t *route;
    attempt_state_t state;
    double since; /* when it began to connect, greeted, or made its request */
    tcp_tls_t *tls;
    unsigned redials;
    bool greeted_late;
    size_t received;
    uct_secret_t nonce;
    tcp_answer_t answer;
    tcp_challenge_t challenge;
} attempt_t;

typedef struct tcp_dial {
    tcp_conn_t *conn;
    tcp_conn_t *rail_of; /* the connection that this one is to be a rail of, or NULL */
    tcp_iface_t *iface;
    ucs_timer_t timer;
    tcp_greeting_t greeting;
    uct_digest_t key;
    tcp_request_t request;
    size_t request_length;
    ucs_sockaddr_t local;
    ucs_status_t status;
    bool has_warned;
    tcp_routes_t routes;
    attempt_t *attempts_end;
    attempt_t attempts[]; /* one a route, and one for a listener's test; the routes follow */
} tcp_dial_t;

static inline ucs_events_t *events_of(const tcp_dial_t *dial)
{
    return dial->iface->base.params.events;
}

static inline bool is_to_listener(const tcp_dial_t *dial)
{
    return dial->greeting.id == 0;
}

static inline bool needs_tls(const tcp_dial_t *dial)
{
    return tcp_greeting_needs_tls(&dial->greeting) || dial->request.encrypts;
}

static inline bool has_greeted(const attempt_t *attempt)
{
    return attempt->state >= GREETED && attempt->state != OVER;
}

static inline bool is_test(const attempt_t *attempt)
{
    return is_to_listener(attempt->dial) && attempt != attempt->dial->attempts;
}

/* These advance an attempt, or end it with a reason. None of them ends the dial. */
void tcp_attempt_start(attempt_t *attempt);
void tcp_attempt_greet(attempt_t *attempt);
/* True once the peer has accepted. */
bool tcp_attempt_read(attempt_t *attempt);
void tcp_attempt_hang_up(attempt_t *attempt, attempt_state_t state);
void tcp_attempt_give_up(attempt_t *attempt, ucs_status_t status, const char *why);
void tcp_attempt_give_up_on_cut_link(attempt_t *attempt);

#endif
