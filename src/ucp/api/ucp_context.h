/* Settings, and the context: the transports and mapped memory that its workers share. */
#ifndef UCP_API_UCP_CONTEXT_H
#define UCP_API_UCP_CONTEXT_H

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>

BEGIN_C_DECLS

/*
 * Reads the settings from the ucx.conf files, then `filename`, then the environment. With an
 * `env_prefix`, UCX_<prefix>_NAME overrides UCX_NAME. Both arguments may be NULL.
 */
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p);

/* `name` has no UCX_ in front. An unknown name or a bad value is refused and changes nothing. */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags);

void ucp_config_release(ucp_config_t *config);

/* A call whose feature the context did not ask for fails with UCS_ERR_INVALID_PARAM. */
enum ucp_feature {
    UCP_FEATURE_TAG = UCS_BIT(0),
    UCP_FEATURE_RMA = UCS_BIT(1),
    UCP_FEATURE_AMO32 = UCS_BIT(2),
    UCP_FEATURE_AMO64 = UCS_BIT(3),
    UCP_FEATURE_WAKEUP = UCS_BIT(4),
    UCP_FEATURE_STREAM = UCS_BIT(5),
    UCP_FEATURE_AM = UCS_BIT(6),
    UCP_FEATURE_EXPORTED_MEMH = UCS_BIT(7),
    UCP_FEATURE_DEVICE = UCS_BIT(8)
};

enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES = UCS_BIT(0),
    UCP_PARAM_FIELD_REQUEST_SIZE = UCS_BIT(1),
    UCP_PARAM_FIELD_REQUEST_INIT = UCS_BIT(2),
    UCP_PARAM_FIELD_REQUEST_CLEANUP = UCS_BIT(3),
    UCP_PARAM_FIELD_TAG_SENDER_MASK = UCS_BIT(4),
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = UCS_BIT(5),
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = UCS_BIT(6),
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = UCS_BIT(7),
    UCP_PARAM_FIELD_NAME = UCS_BIT(8),
    UCP_PARAM_FIELD_NODE_LOCAL_ID = UCS_BIT(9)
};

typedef void (*ucp_request_init_callback_t)(void *request);
typedef void (*ucp_request_cleanup_callback_t)(void *request);

typedef struct ucp_params {
    uint64_t field_mask;
    uint64_t features; /* required */
    /* A request handle points at this many bytes for the caller, kept across free and reuse. */
    size_t request_size;
    ucp_request_init_callback_t request_init;       /* once, when those bytes are allocated */
    ucp_request_cleanup_callback_t request_cleanup; /* once, in ucp_worker_destroy */
    uint64_t tag_sender_mask;                       /* a hint */
    int mt_workers_shared;                          /* a context is thread-safe either way */
    size_t estimated_num_eps;                       /* from 256, dc is preferred to rc */
    size_t estimated_num_ppn;                       /* a hint */
    const char *name;
    size_t node_local_id; /* a hint */
} ucp_params_t;

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p);

/* Creates a context. It copies `config`; NULL stands for what ucp_config_read would give. */
static inline ucs_status_t ucp_init(const ucp_params_t *params, const ucp_config_t *config,
                                    ucp_context_h *context_p)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context_p);
}

/* Destroy the context's workers first. */
void ucp_cleanup(ucp_context_h context);

enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE = UCS_BIT(0),
    UCP_ATTR_FIELD_THREAD_MODE = UCS_BIT(1),
    UCP_ATTR_FIELD_MEMORY_TYPES = UCS_BIT(2),
    UCP_ATTR_FIELD_NAME = UCS_BIT(3),
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = UCS_BIT(4)
};

typedef struct ucp_context_attr {
    uint64_t field_mask;
    size_t request_size; /* the bytes to leave in front of a caller-allocated request */
    ucs_thread_mode_t thread_mode;
    uint64_t memory_types; /* one bit for each ucs_memory_type_t that can be moved */
    char name[UCP_ENTITY_NAME_MAX];
    size_t device_counter_size;
} ucp_context_attr_t;

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);

/* Lists the transports and devices in use. */
void ucp_context_print_info(ucp_context_h context, FILE *stream);

enum ucp_lib_attr_field { UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = UCS_BIT(0) };

typedef struct ucp_lib_attr {
    uint64_t field_mask;
    ucs_thread_mode_t max_thread_level;
} ucp_lib_attr_t;

ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

/* The API version that the loaded library implements. */
void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number);
const char *ucp_get_version_string(void);

END_C_DECLS

#endif
