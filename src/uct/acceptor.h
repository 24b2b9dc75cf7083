/* A listening socket in an event set. It outlasts a shortage of descriptors without spinning. */
#ifndef UCT_ACCEPTOR_H
#define UCT_ACCEPTOR_H

#include <ucs/sys/events.h>

typedef struct uct_acceptor {
    ucs_watch_t watch;
    ucs_timer_t pause;
    ucs_events_t *events;
    bool reported;
    /* Takes a non-blocking socket. */
    void (*on_socket)(struct uct_acceptor *acceptor, int fd);
} uct_acceptor_t;

/* Takes over `fd`, which may be -1; uct_acceptor_close is valid from here on. */
void uct_acceptor_init(uct_acceptor_t *acceptor, ucs_events_t *events, int fd,
                       void (*on_socket)(uct_acceptor_t *acceptor, int fd));

/* Starts listening on the bound socket. On failure errno says why. */
bool uct_acceptor_listen(uct_acceptor_t *acceptor);

/* Accepts one waiting connection; false if there was none. */
bool uct_acceptor_take(uct_acceptor_t *acceptor);

void uct_acceptor_close(uct_acceptor_t *acceptor);

#endif
