/* The names and settings of the RDMA transports, which hold even in a build without verbs. */
#ifndef UCT_IB_IB_SETTINGS_H
#define UCT_IB_IB_SETTINGS_H

#include <uct/uct.h>

/* Open MPI takes UCX by itself only where it sees these names. */
#define IB_IDENTITY(own_name, ...)                                           \
    .name = (own_name), .aliases = (const char *const[]){__VA_ARGS__, NULL}, \
    .settings = ib_settings, .cannot_encrypt = true, .wire_id = 4
#define IB_VARIANTS(plain, ...) \
    .variants = {(const char *const[]){plain, NULL}, (const char *const[]){__VA_ARGS__, NULL}}
#define RC_IDENTITY IB_IDENTITY("rc_verbs", "rc", "ib"), IB_VARIANTS("rc_v", "rc_x", "rc_mlx5")
#define DC_IDENTITY IB_IDENTITY("dc_mlx5", "dc", "dc_x", "ib")
#define UD_IDENTITY IB_IDENTITY("ud_verbs", "ud", "ib"), IB_VARIANTS("ud_v", "ud_x", "ud_mlx5")
#define RDMACM_IDENTITY IB_IDENTITY("rdmacm", NULL), .only_introduces = true

extern const uct_transport_t uct_rc_transport, uct_dc_transport, uct_ud_transport,
    uct_rdmacm_transport;
extern ucs_setting_group_t ib_settings;

/* A block of IP addresses, in which IPv4 ones are mapped to IPv6, as in a RoCE GID. */
typedef struct {
    struct in6_addr start;
    unsigned bits;
} ib_block_t;

typedef enum { IB_FAMILY_ANY, IB_FAMILY_IPV4, IB_FAMILY_IPV6 } ib_family_t;

/* Each size_t may be UCS_SIZE_AUTO. */
typedef struct {
    size_t gid_index;
    unsigned roce_version;
    ib_family_t family;
    ib_block_t block;
    size_t service_level;
    size_t traffic_class;
    size_t pkey;
    ucs_choice_t relaxed_ordering;
    bool revokes_keys;
    unsigned max_rails;
    unsigned max_initiators;
    uint8_t timeout_code; /* 4.096 microseconds times two to this power; 0 is for ever */
    uint8_t retry_count;
    double ud_timeout;
    double connect_timeout;
    double keepalive; /* INFINITY if it is off */
} ib_options_t;

ib_options_t ib_options_read(const ucs_config_t *config);

#endif
