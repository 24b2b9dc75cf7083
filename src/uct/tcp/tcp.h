/* tcp: one socket a connection, over IPv4 or IPv6. It also provides the listeners. */
#ifndef UCT_TCP_TCP_H
#define UCT_TCP_TCP_H

#include <net/if.h>
#include <uct/acceptor.h>
#include <uct/network.h>
#include <uct/tcp/tcp_wire.h>

/* An IP address of this host that the settings allow. */
typedef struct {
    char device[IF_NAMESIZE];
    ucs_sockaddr_t address;
    unsigned rank; /* lower is better */
} tcp_source_t;

typedef struct {
    uct_domain_t base;
    tcp_source_t *sources; /* best first */
    size_t source_count;
    const char **devices;
} tcp_domain_t;

/* A listening socket: the worker's own, or a listener's. */
typedef struct {
    uct_listener_t base;
    uct_acceptor_t acceptor;
    struct tcp_iface *iface;
    uint64_t token;
    ucs_list_t greeting; /* connections whose greeting has not come */
} tcp_port_t;

typedef struct tcp_iface {
    uct_iface_t base;
    const tcp_domain_t *domain; /* NULL if no device is allowed, and only listeners are wanted */
    struct tcp_conn *hot;       /* read directly, ahead of the event set */
    unsigned heat;              /* idle progress calls until the interface goes quiet */
    unsigned open_count;
    unsigned stalled_count;
    uint64_t epoch;   /* changes with each progress call */
    ucs_list_t dirty; /* connections that progress must write or report */
    bool batch;
    double connect_timeout;
    double keepalive;
    uint64_t network;
    char *spare_staging;
    char *inbox; /* shared: a connection keeps only an unfinished header between reads */
    size_t inbox_size;
    tcp_port_t port;
} tcp_iface_t;

typedef struct tcp_conn {
    uct_conn_t base;
    ucs_watch_t watch;
    ucs_list_t link;                 /* in `dirty`, or in a port's `greeting` */
    struct tcp_handshake *handshake; /* until the connection is open */
    bool running;                    /* open, and neither failed nor halted */
    bool shut;                       /* our end of file has been queued */

    /* What has been taken and not written: staged bytes, then at most one borrowed payload. */
    char *staging;
    size_t staged_from;
    size_t staged_to;
    const char *borrowed;
    size_t borrowed_length;
    uint64_t written_in; /* the epoch of the last write */
    bool stalled;        /* the socket is full */
    int write_error;

    char *destination; /* of the payload bytes still owed; NULL drops them */
    size_t owed;
    bool expects_long; /* the last payload was, so the next is worth reading in place */
    uint8_t prefix_length;
    char prefix[TCP_MAX_PREFIX];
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

/* tcp_devices.c */
extern const ucs_setting_t tcp_af_prio;
ucs_status_t tcp_domain_open(const ucs_config_t *config, uct_domain_t **domain_p,
                             ucs_reason_t *reason);
void tcp_domain_close(uct_domain_t *base);
const tcp_source_t *tcp_domain_find(const tcp_domain_t *domain, const ucs_sockaddr_t *address);
/* Fills in the hosts, and returns the length of the address. */
size_t tcp_domain_pack_hosts(const tcp_domain_t *domain, tcp_address_t *address);
/* Lists the peer's hosts that are worth trying, best first. */
ucs_status_t tcp_routes_to(const tcp_iface_t *iface, uct_bytes_t packed,
                           ucs_sockaddr_t routes[TCP_MAX_HOSTS], unsigned *count,
                           ucs_reason_t *reason);

/* tcp_iface.c */
/* Keeps the interface in progress for a while. */
void tcp_iface_warm(tcp_iface_t *iface);

/* tcp_port.c */
ucs_status_t tcp_port_open(tcp_port_t *port, tcp_iface_t *iface, const ucs_sockaddr_t *address,
                           uint64_t token, ucs_reason_t *reason);
void tcp_port_close(tcp_port_t *port);
ucs_status_t tcp_listen(uct_iface_t *iface, const ucs_sockaddr_t *address,
                        uct_listener_t **listener, ucs_reason_t *reason);
void tcp_unlisten(uct_listener_t *listener);
void tcp_accept(uct_conn_t *offered, uct_iface_t *iface);
void tcp_reject(uct_conn_t *offered, ucs_status_t status);

/* tcp_dial.c */
ucs_status_t tcp_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                         uct_conn_t **conn_p, ucs_reason_t *reason);
ucs_status_t tcp_dial(uct_iface_t *iface, const ucs_sockaddr_t *remote, const ucs_sockaddr_t *local,
                      uct_bytes_t offer, uct_conn_t **conn_p, ucs_reason_t *reason);

/* What either side needs until the connection is open. */
typedef struct tcp_handshake {
    tcp_conn_t *conn;
    ucs_timer_t timer;
    tcp_greeting_t greeting;
    size_t received; /* of the greeting, or of the answer */
    tcp_port_t *port;

    tcp_answer_t answer;
    ucs_sockaddr_t routes[TCP_MAX_HOSTS];
    unsigned route_count;
    unsigned route; /* the one being tried */
    ucs_sockaddr_t local;
    bool greeted;
    bool may_redial;
    ucs_status_t status;
    ucs_reason_t tried;
} tcp_handshake_t;

/* tcp_conn.c */
tcp_conn_t *tcp_conn_create(uct_iface_t *iface, void (*timed_out)(ucs_timer_t *timer));
void tcp_conn_tune_socket(tcp_conn_t *conn, const ucs_sockaddr_t *remote);
/* Ends the handshake, and starts reading frames. */
void tcp_conn_open(tcp_conn_t *conn);
void tcp_conn_fail(tcp_conn_t *conn, ucs_status_t status, const char *reason);
/* Ends writing. The reader reports the error, once it has delivered what the peer did send. */
void tcp_conn_break(tcp_conn_t *conn, int error);
bool tcp_halt(uct_conn_t *base);
size_t tcp_undelivered(uct_conn_t *base);
void tcp_disconnect(uct_conn_t *base);
void tcp_sockaddrs(uct_conn_t *base, ucs_sockaddr_t *local, ucs_sockaddr_t *remote);

/* tcp_send.c */
ucs_status_t tcp_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length);
ucs_status_t tcp_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                             size_t room);
ucs_status_t tcp_send_zcopy(uct_conn_t *base, uct_header_t header, const void *payload,
                            size_t length);
void tcp_push(uct_conn_t *base);
/* Writes what is waiting, and tells the owner. */
void tcp_send_progress(tcp_conn_t *conn);
void tcp_send_discard(tcp_conn_t *conn);

/* tcp_receive.c */
unsigned tcp_receive(tcp_conn_t *conn);

#endif
