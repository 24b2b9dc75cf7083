/* What workers, lanes and requests keep so that a hang can be explained. */
#ifndef UCP_CORE_DIAG_STATE_H
#define UCP_CORE_DIAG_STATE_H

#include <ucp/api/ucpx.h>
#include <ucs/config/config.h>
#include <uct/acceptor.h>

/* What a request is to its caller. The receives have the values of their ucp_request_kind_t. */
typedef enum UCS_S_PACKED {
    UCP_OP_NONE,
    UCP_OP_TAG_RECV,
    UCP_OP_STREAM_RECV,
    UCP_OP_AM_RECV,
    UCP_OP_TAG_SEND, /* the sends are in the order of ucp_service_t */
    UCP_OP_AM_SEND,
    UCP_OP_STREAM_SEND,
    UCP_OP_PUT, /* one-sided operations are in the order of ucp_traffic_t */
    UCP_OP_GET,
    UCP_OP_ATOMIC,
    UCP_OP_FLUSH,
    UCP_OP_CLOSE
} ucp_operation_t;

typedef enum {
    UCP_TRAFFIC_INLINE,
    UCP_TRAFFIC_STREAMED,
    UCP_TRAFFIC_RENDEZVOUS,
    UCP_TRAFFIC_PUT,
    UCP_TRAFFIC_GET,
    UCP_TRAFFIC_ATOMIC,
    UCP_TRAFFIC_KINDS
} ucp_traffic_t;

typedef enum {
    UCP_EVENT_SEND, /* SEND and ARRIVE also serve as the directions that index counters */
    UCP_EVENT_ARRIVE,
    UCP_EVENT_START,
    UCP_EVENT_END,
    UCP_EVENT_CONNECT,
    UCP_EVENT_DISCONNECT
} ucp_event_kind_t;

enum { UCP_DIRECTIONS = 2, UCP_STACK_DEPTH = 24, UCP_KEPT_LOSSES = 16 };

typedef struct {
    uint64_t messages;
    uint64_t bytes;
} ucp_count_t;

typedef struct {
    ucp_count_t traffic[UCP_DIRECTIONS][UCP_TRAFFIC_KINDS];
    uint64_t failures;
} ucp_counters_t;

typedef struct {
    uint64_t connection;
    uint64_t key;
    uint64_t length;
    uint64_t details; /* a packed ucp_event_details_t, so that it takes one store */
} ucp_event_t;

typedef struct {
    uint8_t kind;
    uint8_t subject; /* a message's service, or an operation */
    uint8_t traffic;
    int8_t status;
    uint32_t number;
} ucp_event_details_t;

/* A ring of events. The hot path tests only for `limit`, behind which all the rare work lies. */
typedef struct {
    ucp_event_t *next;
    ucp_event_t *limit;
    bool is_swamped; /* inline messages are only counted, until the clock next advances */
    ucp_event_t *events;
    size_t capacity;
    uint64_t laps;
    uint64_t timed; /* how many events have been given their time */
    double *times;
    void *(*stacks)[UCP_STACK_DEPTH]; /* NULL without UCX_TRACE_STACK */
    uint32_t operations;
    bool is_on;
    bool has_exact_times;
} ucp_recorder_t;

typedef struct {
    uint64_t value;
    double changed_at;
} ucp_observation_t;

typedef struct {
    uint64_t connection;
    double time;
    char peer[64];
    ucs_reason_t reason;
} ucp_loss_t;

typedef struct {
    ucp_recorder_t recorder;
    double now;       /* see clock.c */
    bool is_detailed; /* a setting asks for more about each event, and for every operation's */
    double progressed_at;
    ucp_loss_t *losses; /* a ring; NULL before the first */
    uint64_t loss_count;
    struct ucp_tag_names *tag_names; /* NULL until it is needed, as is `unserved` */
    struct ucp_unserved *unserved;
    uct_acceptor_t dump_server;
    struct ucp_watched *watched;      /* NULL unless the monitor looks after the worker */
    const ucpx_worker_owner_t *owner; /* NULL unless it is a group's worker */
    void *owner_arg;
} ucp_diag_t;

extern ucs_setting_group_t ucp_recorder_settings, ucp_dump_settings, ucp_watchdog_settings,
    ucp_monitor_settings, ucp_nvtx_settings;

#endif
