/*
 * The transport interface: reliable, ordered messages over connections, with optional one-sided
 * copies and IP listeners. Every transport has domain_open, open, close, progress, arm, probe,
 * connect, accept, halt, disconnect, send and send_packed. `listen` needs unlisten, dial, reject
 * and sockaddrs too. A transport leaves NULL the other operations that it lacks.
 *
 * A context has a domain of each transport, and a worker has an interface. The layer above is the
 * owner, and the transport's calls to it are upcalls. They come only from `progress`,
 * `collect_offers` and the event set. An upcall may send, copy and connect. It may dispose of a
 * connection that is not open, but must leave an open one for later.
 *
 * No operation blocks, except `end_puts`. One thread at a time uses an interface and its
 * connections. Transports with the same wire id are siblings: they share their devices, their
 * address and their remote keys.
 */
#ifndef UCT_UCT_H
#define UCT_UCT_H

#include <ucs/config/config.h>
#include <ucs/debug/log.h>
#include <ucs/sys/events.h>
#include <ucs/sys/sockaddr.h>
#include <uct/security.h>

enum {
    UCT_MAX_HEADER = 48,
    UCT_MAX_ADDRESS = 400,
    UCT_MAX_OFFER = 704,
    UCT_MAX_KEY = 64,
    UCT_MAX_TRANSPORTS = 7,
    UCT_MAX_DEVICES = 8,
};

/* No transport delivers a longer payload in one message. */
#define UCT_MAX_PAYLOAD (16 * UCS_MIB)

typedef struct uct_transport uct_transport_t;
typedef struct uct_iface uct_iface_t;
typedef struct uct_conn uct_conn_t;
typedef struct uct_listener uct_listener_t;
typedef struct uct_registration uct_registration_t;
typedef struct uct_grant uct_grant_t;

typedef struct {
    const void *data;
    size_t length;
} uct_bytes_t;

/* The id (below 256) and header of a message. Received headers may be unaligned. */
typedef struct {
    const void *data;
    uint32_t length;
    uint32_t id;
} uct_header_t;

/* Valid only during on_message, and possibly in memory that the peer can still write. */
typedef struct {
    uct_header_t header;
    const void *data;
    size_t at_hand; /* how much of the payload is at `data`; the rest is still to come */
    size_t length;
} uct_message_t;

/* Writes at most `room` bytes, and returns how many. */
typedef size_t (*uct_pack_t)(void *source, void *to, size_t room);

typedef struct {
    /*
     * A peer wants to connect, through `listener` or, if that is NULL, to this interface's address.
     * The owner gets no upcall for `conn` until it accepts, joins, rejects or disconnects it.
     */
    void (*on_offer)(uct_iface_t *iface, uct_listener_t *listener, uct_conn_t *conn,
                     uct_bytes_t offer);
    /* If payload is still to come, returns its place (NULL drops it), and on_received follows. */
    void *(*on_message)(uct_conn_t *conn, const uct_message_t *message);
    /* These bracket each write to that place. The first returns where it is now, or NULL. */
    void *(*hold_place)(uct_conn_t *conn, void *place);
    void (*release_place)(uct_conn_t *conn);
    /*
     * These bracket a write to a region for a peer's put. The first returns what the second takes,
     * or NULL if no region with that slot and stamp lets peers write those bytes of host memory.
     */
    void *(*hold_region)(uct_conn_t *conn, uint32_t slot, uint64_t stamp, uint64_t address,
                         size_t length);
    void (*release_region)(void *region);
    void (*on_received)(uct_conn_t *conn);
    /* The connection has opened, `released` has grown, or a refused send may now fit. */
    void (*on_writable)(uct_conn_t *conn);
    /* The last upcall, after every message that the peer sent. The owner must still disconnect. */
    void (*on_failure)(uct_conn_t *conn, ucs_status_t status, const char *reason);
    /*
     * Optional, for a *run* of whole messages with the id and lengths of the first, which lie
     * `stride` bytes apart. Returns how many it has taken; on_message gets the rest.
     */
    unsigned (*on_run)(uct_conn_t *conn, const uct_message_t *first, unsigned count, size_t stride);
    /* The first `length` bytes of the send that a peer's get names; NULL unless it may read them.
     */
    const void *(*find_source)(uct_conn_t *conn, uint64_t id, size_t length);
} uct_upcalls_t;

/* What the cost model knows of a transport, in seconds and bytes. */
typedef struct {
    double latency;        /* of the shortest message, one way */
    double overhead;       /* for each further message */
    double bandwidth;      /* of payloads sent as messages */
    double near_bandwidth; /* `bandwidth` at best, while `prefers_sending`; or 0 */
    double copy_overhead;  /* for each `copy` */
    double get_bandwidth;
    double put_bandwidth;
    double pin_time;        /* for each byte of a copy, where host memory is registered anew */
    double unkept_overhead; /* what these two add to a copy whose buffers do not stay registered */
    double unkept_pin_time;
    size_t max_send;        /* the longest payload of send and send_packed */
    size_t max_zcopy;       /* the longest payload of send_zcopy */
    size_t zcopy_from;      /* the length from which send_zcopy beats send */
    size_t pipeline_piece;  /* the shortest piece worth sending apart; 0 if splitting never helps */
    bool keys_gpu_anew;     /* GPU memory is registered for each transfer that gives out a key */
    bool copies_short_puts; /* even the shortest put is better as a copy than as a message */
} uct_costs_t;

/* The part of a transport that a context's workers share. Constant once open. */
typedef struct {
    const uct_transport_t *transport;
    const char *const *devices; /* ended by NULL */
    bool has_atomics; /* peers' atomics are atomic against each other, if not against CPUs */
} uct_domain_t;

typedef struct {
    const ucs_config_t *config;
    const uct_security_t *security;
    ucs_events_t *events;
    const uct_upcalls_t *upcalls;
    void *owner;
    uct_iface_t *sibling; /* the worker's interface of a sibling, or NULL; closed together */
    bool may_sleep;       /* `arm` will be used */
    bool may_copy;        /* the user's choice of transports allows one-sided copies */
} uct_iface_params_t;

/* The part of a transport that belongs to one worker. */
struct uct_iface {
    const uct_transport_t *transport;
    uct_iface_params_t params;
    uct_costs_t costs;
    bool active; /* while false, `progress` has nothing to do and need not be called */
    size_t address_length;
    uint8_t address[UCT_MAX_ADDRESS];
    uint64_t resends;     /* packets that the transport itself has sent again */
    double swamped_until; /* so many peers are connecting that it may miss some */
};

struct uct_conn {
    const uct_transport_t *transport;
    uct_iface_t *iface;
    void *owner;
    /* A send that gave UCS_INPROGRESS is done when `released` reaches the `posted` after it. */
    uint64_t posted;
    uint64_t released;
    uint64_t stranded; /* how many at the end of `posted` are lost; set by `undelivered` */
    uint64_t received; /* counts bytes, if messages can arrive in parts */
    bool reads_on;     /* set by the owner; see `halt` */
    bool is_cut;       /* the peer's host stopped answering before it had all that was sent */
    bool is_open;      /* sends are taken, so the connection can no longer be swapped for another */
    bool needs_awake_peer;  /* it opens only when the peer makes progress */
    bool is_unproven;       /* nothing shows yet that this transport reaches the peer */
    bool is_queued;         /* it has not called yet, since others to its peer are calling */
    bool hides_death;       /* a peer that has died is as silent as one that computes */
    unsigned registrations; /* the owner's count of buffers registered for this peer */
    const char *device;
    const char *peer_name;      /* for the log; set by the owner */
    const char *no_copy_reason; /* must be set unless `copy` exists and works */
    uct_bytes_t peer_address;   /* the client's, if the offering transport `only_introduces` */
    /* In on_offer, if not NULL: the peer is admitted only as the answer to this dialled request. */
    const uct_conn_t *answers;
};

typedef struct {
    const ucs_sockaddr_t *remote;
    const ucs_sockaddr_t *local; /* may be NULL */
    uct_bytes_t offer;
    bool encrypts; /* even without a shared secret */
} uct_dial_t;

struct uct_listener {
    void *owner;
    ucs_sockaddr_t address;
};

/* A peer's region is registered while the word at this address has this value. */
typedef struct {
    uint64_t address;
    uint64_t value;
} uct_stamp_t;

/* What lets a peer's copies reach registered memory: a key for each of the devices in the mask. */
typedef struct {
    uint32_t devices;
    uint32_t keys[UCT_MAX_DEVICES];
} uct_remote_keys_t;

enum {
    UCT_MAY_READ = 1 << 0,
    UCT_MAY_WRITE = 1 << 1,
    UCT_MAY_UPDATE = 1 << 2, /* by atomics */
    UCT_IS_ON_GPU = 1 << 3,  /* not a right: the memory is a GPU's */
};

/* A get that also changes a 64-bit word. `local` holds the operand, and then a replacement. */
typedef enum UCS_S_PACKED { UCT_NOT_ATOMIC, UCT_ATOMIC_ADD, UCT_ATOMIC_COMPARE_SWAP } uct_atomic_t;

/* A one-sided copy. The transport owns it from `copy` until `done`. */
typedef struct uct_copy {
    ucs_list_t link;
    void *local;
    uint64_t remote;
    size_t length;
    uct_stamp_t stamp; /* if `remote` is in a region; otherwise zeroed */
    /* UCS_ERR_UNSUPPORTED: use another way. The peer no longer touches this memory. */
    void (*done)(struct uct_copy *copy, ucs_status_t status);
    uct_remote_keys_t remote_keys; /* if the transport has `register_buffer` */
    uct_grant_t *grant;            /* of a region that holds `local`, or NULL */
    uint64_t source_id;            /* of a get, for the peer's find_source; or 0 */
    uint32_t region_slot;          /* with `is_to_region`, for the peer's hold_region */
    bool is_put;
    bool is_to_region;
    bool is_on_gpu;      /* `local` is GPU memory, which needs `register_buffer` */
    uct_atomic_t atomic; /* needs `has_atomics` in the peer's domain */
    ucs_status_t status; /* this and the members below belong to the transport */
    unsigned unfinished;
    size_t started;
    uct_registration_t *registration;
} uct_copy_t;

/* Memory that peers may access. It stays registered while `*stamp` keeps its value. */
typedef struct {
    void *address;
    size_t length;
    const _Atomic uint64_t *stamp;
    int fd;           /* the shared memory file that holds the region, or -1 */
    size_t file_size; /* the region begins the file, and the stamp ends it */
} uct_region_t;

/* A peer's region. */
typedef struct {
    void *mapping; /* its first byte in this process, or NULL */
    size_t mapping_size;
    uct_stamp_t stamp;
} uct_key_t;

struct uct_transport {
    const char *name;
    const char *const *aliases; /* other names for it in UCX_TLS; ended by NULL */
    /*
     * Where OpenUCX has two transports for this one, their names. Either selects it, and only both
     * together rule it out. If `copy_alias` names `copy` alone, these leave that out.
     */
    const char *const *variants[2];
    const char *copy_alias;
    const ucs_setting_t *const *settings;
    uint8_t wire_id;      /* names it in addresses and keys; 1 to 5 are taken, and none is reused */
    bool only_introduces; /* it has listeners, and carries no data */
    bool is_local;        /* reaches this host only */
    bool is_loopback;     /* reaches this worker only */
    bool can_read_on;     /* it honours a connection's `reads_on` */
    bool cannot_encrypt;  /* it uses a network, and only in the clear */
    size_t preferred_from; /* with this many peers expected, it goes before the sibling above it */

    /* `*domain` comes in as a sibling's domain, or NULL. A failure says why it is unavailable. */
    ucs_status_t (*domain_open)(const ucs_config_t *config, uct_domain_t **domain,
                                ucs_reason_t *reason);
    /* Frees the domain, after all its interfaces have been closed. */
    void (*domain_close)(uct_domain_t *domain);
    /* Makes a worker's interface. With no domain, it serves only listeners and their clients. */
    ucs_status_t (*open)(uct_domain_t *domain, const uct_iface_params_t *params,
                         uct_iface_t **iface, ucs_reason_t *reason);
    /* Frees the interface. The owner has already ended its connections and listeners. */
    void (*close)(uct_iface_t *iface);
    /* Does a bounded amount of work, with upcalls, and returns how much. 0 means idle. */
    unsigned (*progress)(uct_iface_t *iface);
    /* Prepares for sleep. True if there is no work, and new work will make the event set ready. */
    bool (*arm)(uct_iface_t *iface);
    /* Whether `progress` has work. It only reads memory, so the owner may spin on it. */
    bool (*peek)(uct_iface_t *iface);

    /* Checks, with no system call, that a peer's address is well-formed and may be in reach. */
    ucs_status_t (*probe)(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason);
    /*
     * Connects to an address that passed `probe`. The peer's on_offer gets a copy of `offer`. The
     * connection is either open on return, or opens with on_writable, or ends with on_failure.
     * UCS_ERR_NOT_CONNECTED means that the peer's host has answered that nothing listens there.
     */
    ucs_status_t (*connect)(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                            uct_conn_t **conn, ucs_reason_t *reason);
    /* Calls on_offer now for each peer that has connected and has not been reported yet. */
    void (*collect_offers)(uct_iface_t *iface);
    /* Opens an offered connection. One from a listener may move to any worker's interface. */
    void (*accept)(uct_conn_t *offered, uct_iface_t *iface);
    /*
     * Where connections open at once, two peers may have connected to each other. This makes
     * `offered` the other direction of `conn`, and frees it. False if they must stay separate.
     */
    bool (*join)(uct_conn_t *conn, uct_conn_t *offered);
    /*
     * Ends upcalls and drops what has not been sent. Returns true once every copy is done and the
     * peer can touch only buffers that are still registered; until then, call it again. With
     * `reads_on`, the peer sees the connection end, but its messages arrive until on_failure or
     * another halt.
     */
    bool (*halt)(uct_conn_t *conn);
    /* Whether the peer's process is known to be stopped or frozen. */
    bool (*is_peer_stopped)(uct_conn_t *conn);
    /* Whether the peer has died before reading a message whose id has its bit in `ids`. */
    bool (*has_died_before)(uct_conn_t *conn, uint64_t ids);
    /* How many bytes that were sent would be lost if this process exited now. */
    size_t (*undelivered)(uct_conn_t *conn);
    /* Frees the connection. If it is open, `halt` must have returned true. */
    void (*disconnect)(uct_conn_t *conn);

    /*
     * Copies a whole message, or none of it, into an open connection. UCS_OK: it needs no further
     * progress. UCS_INPROGRESS: it was taken; see `released`. UCS_ERR_NO_RESOURCE: it was not
     * taken, and on_writable or on_failure will follow. The payload is at most `costs.max_send`.
     */
    ucs_status_t (*send)(uct_conn_t *conn, uct_header_t header, const void *payload, size_t length);
    /* As `send`, but `pack` writes the payload. It is called once, if the message is taken. */
    ucs_status_t (*send_packed)(uct_conn_t *conn, uct_header_t header, uct_pack_t pack,
                                void *source, size_t room);
    /* Whether messages now beat the copy, and take so many bytes at once. With near_bandwidth. */
    bool (*prefers_sending)(uct_conn_t *conn, size_t length);
    /* As `send`, up to `costs.max_zcopy`, but it borrows the payload until that is released. */
    ucs_status_t (*send_zcopy)(uct_conn_t *conn, uct_header_t header, const void *payload,
                               size_t length);
    /* Copies what send_zcopy still borrows, so the caller may reuse it. False if out of memory. */
    bool (*stop_borrowing)(uct_conn_t *conn);
    /* These write out the messages that are gathered for the next progress. They make no upcall. */
    void (*push)(uct_conn_t *conn);
    void (*push_all)(uct_iface_t *iface);
    /* After a refused send, looks for room without any upcall. on_writable still follows. */
    void (*retry)(uct_conn_t *conn);
    /* True if all that was sent has arrived. Otherwise on_writable follows. */
    bool (*flush)(uct_conn_t *conn);

    /* Starts a one-sided copy. Its `done` runs once, later, from progress or halt. */
    void (*copy)(uct_conn_t *conn, uct_copy_t *copy);
    /* Takes back the buffers that the peer was told of, by raising a count in shared memory. */
    void (*recall)(uct_conn_t *conn);
    /* The peer's count. A copy that ended before it rose read nothing written after the recall. */
    uint32_t (*count_recalls)(uct_conn_t *conn);
    /*
     * Opens a buffer to the peer's copies for one transfer. `remote_keys` comes in zeroed, and gets
     * a key for each device that could register the buffer. `grant` is that of a region that holds
     * the buffer, or NULL. Without rights it only readies the buffer for our own copies, and names
     * the devices without keys. Returns NULL if out of memory.
     */
    uct_registration_t *(*register_buffer)(uct_conn_t *conn, uct_grant_t *grant, void *address,
                                           size_t length, unsigned rights,
                                           uct_remote_keys_t *remote_keys);
    /* Whether this host buffer would stay registered for later transfers. With register_buffer. */
    bool (*keeps_registered)(uct_conn_t *conn, const void *address, size_t length);
    /* Frees the registration. With `may_keep` its pages stay cached, and perhaps its keys. */
    void (*deregister_buffer)(uct_registration_t *registration, bool may_keep);
    /*
     * As register_buffer, but opens a region to every peer until `revoke` frees the grant.
     * Transfers take only a grant without rights, and keep it registered until they end.
     */
    uct_grant_t *(*grant)(uct_domain_t *domain, const uct_region_t *region, unsigned rights,
                          uct_remote_keys_t *remote_keys);
    void (*revoke)(uct_grant_t *grant);
    /* Blocks until no put can reach the region whose stamp was cleared. Any thread may call. */
    void (*end_puts)(uct_domain_t *domain, uint64_t stamp);
    /* Writes the region's key for peers, in at most UCT_MAX_KEY bytes, and returns how many. */
    size_t (*key_pack)(const uct_region_t *region, void *to);
    /* Checks and reads the key of a peer's region of `length` bytes, and maps it if it can. */
    ucs_status_t (*key_unpack)(uct_conn_t *conn, uct_bytes_t packed, size_t length, uct_key_t *key);
    /* Undoes key_unpack. The connection may be gone by then. */
    void (*key_release)(uct_key_t *key);

    /* Listens at an IP address; port 0 picks a free one. UCS_ERR_BUSY: the port is in use. */
    ucs_status_t (*listen)(uct_iface_t *iface, const ucs_sockaddr_t *address,
                           uct_listener_t **listener, ucs_reason_t *reason);
    /* Frees the listener. Connections that it has already offered stay their owner's. */
    void (*unlisten)(uct_listener_t *listener);
    /* As `connect`, to a listener. UCS_ERR_NOT_CONNECTED: nothing listens. */
    ucs_status_t (*dial)(uct_iface_t *iface, const uct_dial_t *dial, uct_conn_t **conn,
                         ucs_reason_t *reason);
    /* Frees an offered connection; the peer's on_failure gets `status`. */
    void (*reject)(uct_conn_t *offered, ucs_status_t status);
    /* A value that only the two ends of an open, encrypted connection have. False if it is clear.
     */
    bool (*channel_binding)(uct_conn_t *conn, uct_digest_t *binding);
    /* Gives both IP addresses of a connection that was dialled, or that a listener offered. */
    void (*sockaddrs)(uct_conn_t *conn, ucs_sockaddr_t *local, ucs_sockaddr_t *remote);
};

/* Every transport, fastest first, and ended by NULL. */
extern const uct_transport_t *const uct_transports[UCT_MAX_TRANSPORTS + 1];

/* The settings that choose among transports, and those that several share. */
extern ucs_setting_group_t uct_settings;

typedef enum { UCT_EXCLUDED, UCT_ALLOWED_WITHOUT_COPY, UCT_ALLOWED } uct_allowance_t;

/* tls.c */
extern const ucs_setting_t uct_tls;

/* Strips an item of UCX_TLS down to a transport's name, in place. */
const char *uct_tls_plain_name(char *item);

/* Whether UCX_TLS would take `name` for the transport, or for a part of it. */
bool uct_transport_is_named(const uct_transport_t *transport, const char *name);

/* What UCX_TLS says of a transport. */
uct_allowance_t uct_transport_allowance(const uct_transport_t *transport,
                                        const ucs_config_t *config);

/* Whether UCX_TLS names the transport after a ^, and does not merely leave it out. */
bool uct_transport_is_ruled_out(const uct_transport_t *transport, const ucs_config_t *config);

/* transports.c */
/* Logs the names in UCX_TLS that select nothing here, and returns the setting's text. */
const char *uct_report_absent_transports(const ucs_config_t *config);

/* The transports of UCX_SOCKADDR_TLS_PRIORITY, in its order and ended by NULL. Returns its text. */
const char *uct_listener_transports(const ucs_config_t *config,
                                    const uct_transport_t *found[UCT_MAX_TRANSPORTS + 1]);

/* Why the connection cannot copy. NULL if it can, if its transport never does, or if it is NULL. */
static inline const char *uct_why_copy_fails(const uct_conn_t *conn)
{
    return conn != NULL && conn->transport->copy != NULL ? conn->no_copy_reason : NULL;
}

/* Whether the transport may carry the data of a connection that is to be encrypted. */
static inline bool uct_is_confidential(const uct_transport_t *transport,
                                       const uct_security_t *security)
{
    return !transport->cannot_encrypt || (security->trusts_fabric && !transport->only_introduces);
}

static inline bool uct_is_peer_stopped(uct_conn_t *conn)
{
    return conn != NULL && conn->transport->is_peer_stopped != NULL &&
           conn->transport->is_peer_stopped(conn);
}

#endif
