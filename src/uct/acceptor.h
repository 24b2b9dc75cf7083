/*
 * A listening socket in an event set, and its visitors: the accepted sockets whose greeting has not
 * come. Anybody can be a visitor, so they are limited in time and in number. The acceptor outlasts
 * a shortage of descriptors without spinning.
 */
#ifndef UCT_ACCEPTOR_H
#define UCT_ACCEPTOR_H

#include <ucs/sys/events.h>
#include <ucs/sys/spare_fds.h>

typedef struct uct_acceptor uct_acceptor_t;

/* The owner embeds this in its connection. A zeroed visitor is not waiting. */
typedef struct {
    uct_acceptor_t *acceptor;
    ucs_list_t link;
    ucs_timer_t timer;
    bool is_recognised;
    double recognised_at;
} uct_visitor_t;

typedef enum {
    UCT_VISITOR_WAITS,
    UCT_VISITOR_IS_GONE,   /* dropped, or taken by the worker */
    UCT_VISITOR_IS_OFFERED /* the program has it, and may have closed the acceptor */
} uct_hearing_t;

typedef struct {
    /* Takes over a newly accepted, non-blocking socket, and tries to read its greeting. */
    uct_hearing_t (*on_socket)(uct_acceptor_t *acceptor, int fd);
    /* Reads more of the greeting. This and `drop` may be NULL if no visitor ever waits. */
    uct_hearing_t (*hear)(uct_visitor_t *visitor);
    /* Disconnects a visitor, and must call uct_visitor_leave. A real peer `may_return` and try
     * again. */
    void (*drop)(uct_visitor_t *visitor, bool may_return);
} uct_acceptor_ops_t;

struct uct_acceptor {
    ucs_watch_t watch;
    ucs_timer_t pause;
    ucs_events_t *events;
    const uct_acceptor_ops_t *ops;
    ucs_list_t visitors; /* oldest first */
    unsigned visitor_count;
    ucs_list_t recognised; /* visitors that are not in that list or count */
    bool reported;
    ucs_spare_fds_t *spares; /* lets accept use a spare descriptor; may be NULL */
};

/* Takes over `fd`, which may be -1; uct_acceptor_close is valid from here on. */
void uct_acceptor_init(uct_acceptor_t *acceptor, ucs_events_t *events, int fd,
                       const uct_acceptor_ops_t *ops);

/* Starts listening on the bound socket. On failure errno says why. */
bool uct_acceptor_listen(uct_acceptor_t *acceptor);

/* Initialises and listens, on a new Unix socket with the name that ucs_unix_name gives. */
bool uct_acceptor_listen_unix(uct_acceptor_t *acceptor, ucs_events_t *events, const char *kind,
                              uint64_t id, const uct_acceptor_ops_t *ops);

/* Reads from every visitor and accepts every waiting socket. No callback may close the acceptor. */
void uct_acceptor_drain(uct_acceptor_t *acceptor);

/* Closes the listening socket, and drops the visitors. */
void uct_acceptor_close(uct_acceptor_t *acceptor);

/* Gives the visitor `timeout` seconds to greet. */
void uct_visitor_wait(uct_visitor_t *visitor, uct_acceptor_t *acceptor, double timeout);

/*
 * For a visitor that is very likely a real peer, in the middle of its handshake. That may compute
 * before it goes on, so it gets far more time, and a crowd of strangers does not push it out.
 */
void uct_visitor_recognise(uct_visitor_t *visitor);

/* Stops waiting for the visitor's greeting. Harmless if it is not waiting. */
void uct_visitor_leave(uct_visitor_t *visitor);

#endif
