/* tcp: sockets over IPv4 or IPv6, one for most connections. It also provides the listeners. */
#ifndef UCT_TCP_TCP_H
#define UCT_TCP_TCP_H

#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <stdatomic.h>
#include <ucs/memory/slab.h>
#include <uct/acceptor.h>
#include <uct/network.h>
#include <uct/tcp/tcp_rails.h>
#include <uct/tcp/tcp_tls.h>
#include <uct/tcp/tcp_wire.h>

/* How likely peers are to reach an IP address. It decides which fit in a worker's address. */
typedef enum { TCP_LIKELY, TCP_POSSIBLE, TCP_UNLIKELY, TCP_PROSPECTS } tcp_prospect_t;

/* An IP address of this host. */
typedef struct {
    char device[IF_NAMESIZE];
    ucs_sockaddr_t address;
    unsigned rank; /* lower is better */
    tcp_prospect_t prospect;
} tcp_source_t;

typedef struct {
    uct_domain_t base;
    tcp_source_t *sources; /* the allowed ones, best first, and then the others */
    size_t source_count;   /* how many are allowed */
    size_t owned_count;    /* how many there are */
    double link_bandwidth; /* of the best source's device; INFINITY if it does not say */
    bool takes_any_device;
    const char **devices;
} tcp_domain_t;

/* An IP address of a peer, with its port. */
typedef struct {
    ucs_sockaddr_t address;
    char failure[100]; /* why it failed; empty while it may still work */
} tcp_route_t;

typedef struct {
    tcp_route_t *list; /* best first */
    unsigned count;
    bool is_certain;    /* every route leads to the peer's host */
    bool may_lack_some; /* the peer had more IP addresses than it could list */
} tcp_routes_t;

/* A listening socket: the worker's own, or a listener's. */
typedef struct {
    uct_listener_t base;
    uct_acceptor_t acceptor;
    struct tcp_iface *iface;
    uint64_t id; /* this and the secret are those of the worker's address, or zeros at a listener */
    uct_secret_t secret;
    uint64_t warned; /* a bit for each kind of mismatch that has been logged as a warning */
} tcp_port_t;

enum { TCP_ALGORITHM_ROOM = 16 };

typedef struct tcp_iface {
    uct_iface_t base;
    const tcp_domain_t *domain; /* NULL if no device is allowed, and only listeners are wanted */
    struct tcp_conn *hot;       /* had the last traffic, so is read without asking epoll */
    bool is_contended;          /* several connections have traffic, so epoll gives each its turn */
    unsigned heat;              /* idle progress calls until the interface goes quiet */
    unsigned open_count;
    unsigned stalled_count;
    uint64_t epoch;   /* changes with each progress call */
    ucs_list_t dirty; /* connections that progress must write or report */
    bool batch;
    double connect_timeout;
    uint64_t network;
    char *spare_staging;
    char *inbox; /* shared: a connection keeps only an unfinished header between reads */
    size_t inbox_size;
    char *window;      /* for tcp_tls_read; NULL until a connection is encrypted */
    tcp_port_t *ports; /* one for every device, or one for each allowed IP address */
    unsigned port_count;
    char paced_algorithm[TCP_ALGORITHM_ROOM]; /* the system's, if new sockets begin without it */
    ucs_burst_t dials;
    unsigned most_rails;
    ucs_list_t with_rails; /* the tcp_rails_t of running connections */
    struct {
        int interval;       /* in seconds; 0 if it is off */
        ucs_list_t watched; /* connections that may have unacknowledged bytes */
        ucs_timer_t timer;
    } keepalive;
    struct {
        pthread_mutex_t mutex;
        pthread_t thread;
        bool is_running; /* the mutex guards this, `idle_ticks` and `conns` */
        unsigned idle_ticks;
        ucs_list_t conns;
        bool needs_join;
    } backstop;
} tcp_iface_t;

typedef struct tcp_conn {
    uct_conn_t base;
    ucs_watch_t watch;
    ucs_list_t link; /* in `dirty` */
    ucs_list_t watched_link;
    struct tcp_dial *dial;   /* the handshake's state, if this side connects */
    struct tcp_visit *visit; /* or if this side accepts */
    tcp_tls_t *tls;          /* NULL if its frames go in the clear */
    tcp_rails_t *rails;      /* NULL until either end wants more than one */
    bool running;            /* open, and still reading */
    bool shut;               /* our end of file has been queued */

    /* What has been taken and not written: staged bytes, then at most one borrowed payload. */
    char *staging;
    size_t staged_from;
    _Atomic size_t staged_to; /* the backstop reads it too */
    const char *borrowed;
    size_t borrowed_length;
    uint64_t sent_in; /* the epoch of the last send */
    unsigned sent_in_a_row;
    double burst_at;
    unsigned ungathered; /* how many more sends are written at once, after a burst had to wait */
    struct {
        bool is_attached; /* the backstop may write the staged bytes */
        bool is_seen;     /* the backstop has seen this batch once */
        _Atomic bool has_fired;
        size_t written;
        int error;
        ucs_list_t link;
    } backstop;
    bool stalled; /* the socket is full */
    int write_error;

    char *destination; /* where the rest of the payload goes; NULL drops it */
    size_t payload_left;
    bool expects_long; /* the last payload was long, so the next is worth reading in place */
    uint8_t prefix_length;
    char prefix[TCP_MAX_PREFIX];

    bool has_dialled;
    bool may_have_rails;
    uint32_t long_bytes;      /* sent since rails were last considered */
    uct_secret_t rail_secret; /* made from the handshake, if it may have rails */
} tcp_conn_t;

extern const uct_transport_t uct_tcp_transport;

static inline tcp_conn_t *tcp_conn_of(uct_conn_t *conn)
{
    return ucs_container_of(conn, tcp_conn_t, base);
}

static inline tcp_iface_t *tcp_iface_of(uct_iface_t *iface)
{
    return ucs_container_of(iface, tcp_iface_t, base);
}

static inline void tcp_set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

/* As writev. */
static inline ssize_t tcp_write(tcp_conn_t *conn, struct iovec *parts, int count)
{
    if (ucs_unlikely(conn->tls != NULL)) {
        return tcp_tls_write(conn->tls, parts, count);
    }
    return count == 1 ? send(conn->watch.fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                      : sendmsg(conn->watch.fd,
                                &(struct msghdr){.msg_iov = parts, .msg_iovlen = (size_t)count},
                                MSG_NOSIGNAL);
}

/* tcp_settings.c */
extern const ucs_setting_t tcp_tx_seg_size, tcp_rx_seg_size, tcp_batch, tcp_port_range, tcp_af_prio;
extern const ucs_setting_t tcp_sndbuf, tcp_rcvbuf, tcp_most_rails, tcp_near_rtt;
extern ucs_setting_group_t tcp_settings;

/* tcp_buffers.c */
/* Must come before connect or listen, which fix the scale of the socket's window. */
void tcp_buffers_set(const ucs_config_t *config, int fd);
/* Warns of a size that the kernel will not grant. */
void tcp_buffers_check(const ucs_config_t *config);

/* tcp_congestion.c */
/* Must come before connect or listen. */
void tcp_congestion_begin(tcp_iface_t *iface, int fd);
/* Once the socket's handshake has ended. */
void tcp_congestion_settle(const tcp_iface_t *iface, int fd);

/* tcp_devices.c */
ucs_status_t tcp_domain_open(const ucs_config_t *config, uct_domain_t **domain_p,
                             ucs_reason_t *reason);
void tcp_domain_close(uct_domain_t *base);
/* Finds the address among the allowed ones; NULL if it is not there. */
const tcp_source_t *tcp_domain_find(const tcp_domain_t *domain, const ucs_sockaddr_t *address);
bool tcp_domain_owns(const tcp_domain_t *domain, const ucs_sockaddr_t *address);
/* False for whatever a connection would reach this host by, such as loopback or 0.0.0.0. */
bool tcp_is_another_host(const tcp_domain_t *domain, const ucs_sockaddr_t *address);
/* Whether a connection may have this local address, which may be newer than the domain. */
bool tcp_domain_allows(const tcp_domain_t *domain, const ucs_sockaddr_t *local);

/* tcp_routes.c */
tcp_host_t tcp_host_of(const ucs_sockaddr_t *source);
ucs_sockaddr_t tcp_sockaddr_of(const tcp_host_t *host, uint16_t port);
/* Fills in the hosts, and returns the length of the address. */
size_t tcp_pack_hosts(const tcp_domain_t *domain, tcp_address_t *address);
/* `routes->list` needs room for TCP_MAX_HOSTS. */
ucs_status_t tcp_routes_to(const tcp_iface_t *iface, uct_bytes_t packed, tcp_routes_t *routes,
                           ucs_reason_t *reason);
/* Says why each route has failed. */
void tcp_routes_explain(const tcp_routes_t *routes, ucs_reason_t *reason);

/* tcp_iface.c */
/* Keeps the interface in progress for a while. */
void tcp_iface_warm(tcp_iface_t *iface);

/* tcp_port.c */
/* Opens the worker's own port, and fills in its address. */
ucs_status_t tcp_open_own_port(tcp_iface_t *iface, ucs_reason_t *reason);
void tcp_close_own_port(tcp_iface_t *iface);
ucs_status_t tcp_listen(uct_iface_t *iface, const ucs_sockaddr_t *address,
                        uct_listener_t **listener, ucs_reason_t *reason);
void tcp_unlisten(uct_listener_t *listener);

/* tcp_visit.c */
extern const uct_acceptor_ops_t tcp_acceptor_ops;
void tcp_accept(uct_conn_t *offered, uct_iface_t *iface);
void tcp_reject(uct_conn_t *offered, ucs_status_t status);
void tcp_visit_end(struct tcp_visit *visit);

/* tcp_dial.c */
ucs_status_t tcp_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                         uct_conn_t **conn_p, ucs_reason_t *reason);
ucs_status_t tcp_dial(uct_iface_t *iface, const uct_dial_t *wish, uct_conn_t **conn_p,
                      ucs_reason_t *reason);
/* Calls the next rail that `conn` is invited to. Unless this fails, tcp_invitation_end_dial
 * follows. */
ucs_status_t tcp_dial_rail(tcp_conn_t *conn, tcp_routes_t routes, tcp_conn_t **dialled_p,
                           ucs_reason_t *reason);
/* The socket of the first route, or -1. */
int tcp_dial_socket(const struct tcp_dial *dial);
void tcp_dial_end(struct tcp_dial *dial);

/* tcp_rail_secret.c */
/* Makes `rail_secret`, once a handshake by TLS, or else by this key and these nonces, has ended. */
void tcp_rail_secret_by_tls(tcp_conn_t *conn, int fd, tcp_tls_t *tls);
void tcp_rail_secret_by_key(tcp_conn_t *conn, int fd, const uct_digest_t *key,
                            const uct_secret_t nonces[2]);

/* tcp_invitation.c */
/* After a long payload that was not striped, on a connection that may have rails. */
void tcp_invitation_consider(tcp_conn_t *conn, size_t length);
/* Gives the note that is due, which must then be sent. False if there is none. */
bool tcp_invitation_next_note(tcp_conn_t *conn, tcp_note_t *note);
/* False if the note is malformed. */
bool tcp_invitation_take_note(tcp_conn_t *conn, const tcp_note_t *note);
/* The connection that has invited a further rail by this id, or NULL. */
tcp_conn_t *tcp_invitation_find(const tcp_iface_t *iface, uint64_t id);
/* Frees the dial of a rail, which has opened unless `failure` says why not. */
void tcp_invitation_end_dial(tcp_conn_t *conn, const char *failure);
void tcp_invitation_cancel(tcp_conn_t *conn);

/* tcp_keepalive.c */
void tcp_keepalive_init(tcp_iface_t *iface);
void tcp_keepalive_tune(const tcp_iface_t *iface, int fd);
/* Checks an open connection, which is not watched yet, until all that it wrote is acknowledged. */
void tcp_keepalive_watch(tcp_conn_t *conn);
bool tcp_keepalive_is_cut(const tcp_iface_t *iface, int fd);
/* How often tcp_keepalive_is_cut should be asked, in seconds. */
double tcp_keepalive_period(const tcp_iface_t *iface);

/* tcp_conn.c */
tcp_conn_t *tcp_conn_create(uct_iface_t *iface);
void tcp_tune_socket(const tcp_iface_t *iface, int fd);
/* Ends the handshake, and starts reading frames. */
void tcp_conn_open(tcp_conn_t *conn);
/* Takes the socket and the TLS of `rail`, whose handshake has ended. False with errno. */
bool tcp_conn_add_rail(tcp_conn_t *conn, tcp_conn_t *rail);
void tcp_conn_fail(tcp_conn_t *conn, ucs_status_t status, const char *reason);
/* Ends writing. The reader reports the error, once it has delivered what the peer did send. */
void tcp_conn_break(tcp_conn_t *conn, int error);
/* Ends writing in good order. What the kernel has taken is still delivered. */
void tcp_conn_shut(tcp_conn_t *conn);
size_t tcp_unacknowledged(const tcp_conn_t *conn);
bool tcp_halt(uct_conn_t *base);
size_t tcp_undelivered(uct_conn_t *base);
void tcp_disconnect(uct_conn_t *base);
bool tcp_channel_binding(uct_conn_t *base, uct_digest_t *binding);
void tcp_sockaddrs(uct_conn_t *base, ucs_sockaddr_t *local, ucs_sockaddr_t *remote);

/* tcp_send.c */
ucs_status_t tcp_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length);
ucs_status_t tcp_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                             size_t room);
ucs_status_t tcp_send_zcopy(uct_conn_t *base, uct_header_t header, const void *payload,
                            size_t length);
bool tcp_stop_borrowing(uct_conn_t *base);
void tcp_push(uct_conn_t *base);
void tcp_retry(uct_conn_t *base);
/* Writes what is waiting, and tells the owner. */
void tcp_send_progress(tcp_conn_t *conn);
void tcp_send_notes_soon(tcp_conn_t *conn);
void tcp_release_staging(tcp_conn_t *conn);

/* tcp_backstop.c */
void tcp_backstop_init(tcp_iface_t *iface);
void tcp_backstop_cleanup(tcp_iface_t *iface);
/* Has the backstop write staged bytes that wait too long. False if its thread cannot start. */
bool tcp_backstop_attach(tcp_conn_t *conn);
/* Takes the connection back, and returns how many staged bytes the backstop has written. */
size_t tcp_backstop_detach(tcp_conn_t *conn);

/* tcp_receive.c */
unsigned tcp_receive(tcp_conn_t *conn);

/* Drops up to a frame's length of what has arrived, and returns as its last recv did. */
static inline ssize_t tcp_discard_input(int fd)
{
    static char unwritten[64 * UCS_KIB]; /* MSG_TRUNC needs no buffer, but valgrind wants one */
    size_t total = 0;
    ssize_t length;

    do {
        length = recv(fd, unwritten, sizeof(unwritten), MSG_TRUNC);
    } while (length == sizeof(unwritten) && (total += sizeof(unwritten)) < UCT_MAX_PAYLOAD);
    return length;
}

#endif
