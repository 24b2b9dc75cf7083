/*
 * A rail is one of the sockets that share a connection's long payloads. Rail 0 is the connection's
 * own, and carries every frame. A striped frame's payload follows in stripes, on any rails.
 *
 * The bytes still form one stream. The writer and the reader are each on one rail at a time, and a
 * hop tells the reader where to go on. So stripes that come early wait in the kernel, and nothing
 * above the socket needs to put them in order. It follows that a rail which loses bytes must end
 * the connection, as the loss of rail 0 does.
 */
#ifndef UCT_TCP_TCP_RAILS_H
#define UCT_TCP_TCP_RAILS_H

#include <uct/tcp/tcp_pace.h>
#include <uct/tcp/tcp_tls.h>
#include <uct/tcp/tcp_wire.h>

/* A shorter payload would save less than its stripes' system calls cost. */
#define TCP_STRIPED_FROM (256 * UCS_KIB)

typedef struct {
    ucs_watch_t *watch; /* `own_watch`, but for rail 0, whose watch and TLS are the connection's */
    ucs_watch_t own_watch;
    struct tcp_rails *rails;
    tcp_tls_t *tls;
    char *window;     /* for tcp_tls_read, whose bytes may have to wait there for their turn */
    bool has_carried; /* until its first stripe, it has nothing to lose */
    bool is_shut;
} tcp_rail_t;

typedef struct tcp_rails {
    struct tcp_conn *conn;
    ucs_events_t *events;
    ucs_list_t link; /* in the interface's list */
    bool is_ending;  /* writing has ended in good order, or because the peer has hung up */
    unsigned count;
    unsigned usable; /* how many both ends are known to have */
    tcp_rail_t list[TCP_MAX_RAILS];
    tcp_pace_t pace;
    struct {
        unsigned rail;
        size_t left;   /* of what goes on that rail before the hop; 0 between striped frames */
        tcp_hop_t hop; /* its length is 0 after the last stripe */
        size_t hop_left;
        size_t unplanned; /* the payload beyond that hop's stripe */
    } out;
    struct {
        unsigned rail;
        size_t left;         /* of the stripe */
        size_t payload_left; /* 0 between striped frames */
        tcp_hop_t hop;
        size_t hop_received;
    } in;
    /* The state of tcp_invitation.c. */
    struct {
        uint64_t id;
        uint16_t port;
        unsigned most;
        unsigned host_count;
        tcp_host_t hosts[TCP_MAX_HOSTS];
        unsigned notes_sent;
        bool owes_wish;
        bool is_whole;
        unsigned confirmed;
        struct tcp_conn *dialling;
    } invitation;
    /* What was read from rail 0 beyond a striped frame's prefix, and is to be read again. */
    struct {
        size_t from;
        size_t to;
    } unread;
    char unread_bytes[];
} tcp_rails_t;

/* tcp_rails.c */
/* Makes rail 0 of an open connection, which reads `longest_read` at most. NULL without memory. */
tcp_rails_t *tcp_rails_create(ucs_events_t *events, ucs_watch_t *watch, tcp_tls_t *tls,
                              size_t longest_read);
void tcp_rails_destroy(tcp_rails_t *rails);
/* Takes over the socket and its TLS, unless it fails. Then errno says why. */
bool tcp_rails_add(tcp_rails_t *rails, ucs_watch_t watch, tcp_tls_t *tls);
/* Watches the reader's rail, and the writer's if that is stalled. */
void tcp_rails_watch(tcp_rails_t *rails, bool is_stalled);
/* Ends their events. */
void tcp_rails_stop(tcp_rails_t *rails);
/* These leave out rail 0. */
void tcp_rails_shut(tcp_rails_t *rails, int how);
size_t tcp_rail_unacknowledged(const tcp_rail_t *rail);
size_t tcp_rails_unacknowledged(const tcp_rails_t *rails);
/* Whether the rail has ended before the peer had all that was written to it. */
bool tcp_rail_has_lost_bytes(const tcp_rail_t *rail);
/* Whether a rail has lost bytes to its link, and not to the peer's end. `rails` may be NULL. */
bool tcp_rails_have_timed_out(const tcp_rails_t *rails);

/* tcp_stripes.c */
/* The next `plain` bytes go on rail 0, and end with a striped frame's prefix. */
void tcp_stripes_begin_writing(tcp_rails_t *rails, size_t plain, size_t payload);
/* As writev, of at most two parts, which end where the payload does. */
ssize_t tcp_stripes_write(tcp_rails_t *rails, const struct iovec parts[2]);
/* After a striped frame's prefix. The last read has also brought the bytes of `beyond`. */
void tcp_stripes_begin_reading(tcp_rails_t *rails, size_t payload, uct_bytes_t beyond);
/* As readv, of the connection's stream. EPROTO: the peer sent a malformed hop. */
ssize_t tcp_stripes_read(tcp_rails_t *rails, const struct iovec parts[2]);
/* Whether there is more to read that no event will tell of. */
bool tcp_stripes_have_more(const tcp_rails_t *rails);

#endif
