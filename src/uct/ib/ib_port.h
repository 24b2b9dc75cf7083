/* The RDMA ports of a context, which its three transports and all its workers share. */
#ifndef UCT_IB_IB_PORT_H
#define UCT_IB_IB_PORT_H

#include <infiniband/verbs.h>
#include <ucs/memory/rcache.h>
#include <ucs/sys/library.h>
#include <ucs/sys/thread.h>
#include <ucs/sys/topology.h>
#include <uct/gpu.h>
#include <uct/ib/ib_settings.h>
#include <uct/ib/ib_wire.h>

/* libibverbs is opened at run time. Its calls that post and poll are inline, and need no entry. */
/* clang-format off */
#define IB_VERBS(X)                                                                               \
    X(ibv_fork_init) X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device)            \
    X(ibv_close_device) X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_table)             \
    X(ibv_query_pkey) X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr_iova2) X(ibv_dereg_mr)       \
    X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_create_cq) X(ibv_destroy_cq)     \
    X(ibv_get_cq_event) X(ibv_ack_cq_events) X(ibv_create_srq) X(ibv_destroy_srq)                 \
    X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp) X(ibv_qp_to_qp_ex) X(ibv_create_ah)       \
    X(ibv_destroy_ah) X(ibv_get_async_event) X(ibv_ack_async_event) X(ibv_event_type_str)         \
    X(ibv_wc_status_str) X(ibv_is_fork_initialized) X(ibv_reg_dmabuf_mr)
/* clang-format on */

typedef struct {
    IB_VERBS(UCS_LIBRARY_MEMBER)
} ib_verbs_t;

extern ib_verbs_t verbs;

/* A port's memory windows, and the queue pair that binds them. See ib_window.c. */
typedef struct {
    pthread_mutex_t mutex;
    _Atomic bool are_usable;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ib_window *first_free;
} ib_windows_t;

typedef struct {
    struct ib_ports *all;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device *device; /* only until the port is open */
    struct ibv_device_attr limits;
    struct ibv_port_attr attr;
    ib_port_address_t address; /* has no queue pair; its traits say what the port can do */
    ucs_place_t place;
    ucs_rcache_t cache;
    ib_windows_t windows;
    _Atomic bool is_dead; /* the device has failed, or has been removed */
    _Atomic bool has_warned_of_pinning;
    _Atomic bool refuses_gpus;
    _Atomic bool has_taken_gpus;
    ucs_patrol_t gpu_sweeper; /* its mutex guards `gpu_entries` */
    ucs_list_t gpu_entries;   /* the last used first */
    uint8_t index;            /* in `all`, and in a uct_remote_keys_t */
    uint8_t number;
    uint8_t gid_index;
    uint16_t pkey_index;
    char path[sizeof("class/infiniband/") + IBV_SYSFS_NAME_MAX]; /* in sysfs */
    char name[IBV_SYSFS_NAME_MAX + sizeof(":255")];
} ib_port_t;

typedef struct ib_ports {
    ib_options_t options;
    uct_gpu_options_t gpu;
    pid_t owner;
    unsigned references;
    unsigned count;
    ib_port_t ports[UCT_MAX_DEVICES];
} ib_ports_t;

typedef struct {
    uct_domain_t base;
    const struct ib_kind *kind;
    ib_ports_t *ports;
    const char *devices[UCT_MAX_DEVICES + 1];
} ib_domain_t;

static inline ib_ports_t *ib_ports_of(uct_domain_t *domain)
{
    return ucs_container_of(domain, ib_domain_t, base)->ports;
}

static inline size_t ib_mtu_bytes(unsigned mtu)
{
    return (size_t)128 << mtu;
}

/* How many reads and atomics a peer may have under way on one queue pair. */
static inline unsigned ib_max_reads(const ib_port_t *port)
{
    enum { ENOUGH = 16 };

    return (unsigned)ucs_min((size_t)port->limits.max_qp_rd_atom, ENOUGH);
}

/* ib_port.c */
ucs_status_t ib_verbs_load(ucs_reason_t *reason);
/* Sets the reason for a verb that has just failed with errno. Names the limit behind it, if any. */
ucs_status_t ib_fail_errno(ucs_reason_t *reason, const char *device, const char *action);
ucs_status_t ib_port_open(ib_port_t *port, const ucs_config_t *config, ucs_reason_t *reason);
void ib_port_close(ib_port_t *port);
/*
 * Logs the device's asynchronous events. True if a connection may have suffered. The context of a
 * completion queue or shared receive queue is an atomic flag, which its error sets.
 */
bool ib_port_read_events(ib_port_t *port);

/* Writes the ports' indices, best first for the calling thread. */
void ib_ports_rank(const ib_port_t *ports, unsigned count, unsigned *order);

/* ib_qp.c: these change a queue pair's state. They return false, with errno set, if refused. */
enum { IB_RNR_TIMER = 13 }; /* the code for a wait of 0.96 ms when the receiver is not ready */

bool ib_qp_change(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask);
bool ib_qp_enter(struct ibv_qp *qp, enum ibv_qp_state state);
/* Takes a reliable one to INIT. `mask` may add IBV_QP_ACCESS_FLAGS. */
bool ib_qp_init(struct ibv_qp *qp, const ib_port_t *port, int mask);
bool ib_qp_start_sending(struct ibv_qp *qp, const ib_port_t *port, uint32_t first_packet,
                         unsigned max_reads);
/* From INIT to RTS. */
bool ib_qp_connect(struct ibv_qp *qp, const ib_port_t *port, uint32_t first_packet,
                   const ib_flow_address_t *peer);

/* ib_window.c */
typedef struct ib_window {
    struct ib_window *next_free;
    ib_port_t *port;
    struct ibv_mw *handle;
    struct ibv_mr *region;
} ib_window_t;

void ib_windows_init(ib_port_t *port);
void ib_windows_cleanup(ib_port_t *port);
/* Opens part of a region to peers, under the handle's key. NULL if the device will not. */
ib_window_t *ib_window_open(ib_port_t *port, struct ibv_mw_bind_info part);
/* When this returns, the key opens nothing. */
void ib_window_close(ib_window_t *window);

/* ib_addressing.c */
/* Which of a device's GIDs a port sends from. NULL, with a reason, if none fits. */
const struct ibv_gid_entry *ib_choose_gid(const ib_options_t *options, unsigned port_number,
                                          const struct ibv_gid_entry *table, size_t count,
                                          ucs_reason_t *reason);
/* How likely it is that two ports can talk by the transport with this trait; 0 if they cannot. */
unsigned ib_affinity(const ib_port_address_t *a, const ib_port_address_t *b, unsigned trait);
struct ibv_ah_attr ib_path_to(const ib_port_t *port, const ib_port_address_t *peer);

/* ib_memory.c */
enum { IB_PEER_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* A buffer's registrations, by port. */
struct uct_registration {
    uct_grant_t *grant; /* of a region that holds the buffer, or NULL */
    ucs_rcache_entry_t *entries[UCT_MAX_DEVICES];
    struct ib_gpu_entry *gpu_entries[UCT_MAX_DEVICES];
    ib_window_t *windows[UCT_MAX_DEVICES];
    struct ibv_mr *uncached[UCT_MAX_DEVICES];
};

/* Registers memory. At the limit on locked memory, it empties the caches and tries again. */
struct ibv_mr *ib_register(ib_port_t *port, uintptr_t start, size_t length, unsigned access);
ucs_status_t ib_cache_init(ib_port_t *port, const ucs_config_t *config, ucs_reason_t *reason);
/* NULL if out of memory. */
uct_registration_t *ib_registration_create(uct_grant_t *grant);
/* Extends the registration to this port. Logs a failure, and returns NULL. */
struct ibv_mr *ib_registration_add(uct_registration_t *registration, ib_port_t *port,
                                   const void *address, size_t length, unsigned access,
                                   bool is_on_gpu);
/* The same, for peers to use: gives the key for these remote rights, or returns false. */
bool ib_registration_expose(uct_registration_t *registration, ib_port_t *port, const void *address,
                            size_t length, unsigned access, bool is_on_gpu, uint32_t *key);
void ib_registration_release(uct_registration_t *registration, bool may_keep);
uct_grant_t *ib_grant(uct_domain_t *domain, const uct_region_t *region, unsigned rights,
                      uct_remote_keys_t *remote_keys);
void ib_revoke(uct_grant_t *grant);

/* The access flag for buffers that nobody reads before a completion says so. */
static inline unsigned ib_ordering_of(const ib_port_t *port)
{
    return port->all->options.relaxed_ordering != UCS_CHOICE_NO ? IBV_ACCESS_RELAXED_ORDERING : 0;
}

/* ib_gpu.c: both return NULL if the port cannot reach that memory. */
struct ibv_mr *ib_gpu_register(ib_port_t *port, const void *address, size_t length,
                               unsigned access);
/* Takes a cached registration into `*entry_p`, unless that has one already. */
struct ibv_mr *ib_gpu_get(ib_port_t *port, const void *address, size_t length, unsigned access,
                          struct ib_gpu_entry **entry_p);
void ib_gpu_put(struct ib_gpu_entry *entry, bool may_keep);
void ib_gpu_init(ib_port_t *port);
void ib_gpu_cleanup(ib_port_t *port);

#endif
