/* A context: the settings, transports and regions that its workers share. */
#ifndef UCP_CORE_CONTEXT_H
#define UCP_CORE_CONTEXT_H

#include <ucp/api/ucp.h>
#include <ucp/core/region.h>
#include <uct/uct.h>

struct ucp_config {
    ucs_config_t values;
};

struct ucp_context {
    ucs_config_t config;
    uct_security_t security;
    uint64_t features;
    uct_gpu_options_t gpu;
    unsigned nvtx_groups;
    bool shows_paths; /* UCX_PROTO_INFO */
    uint64_t id;
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    char name[UCP_ENTITY_NAME_MAX];
    unsigned domain_count;
    uct_domain_t *domains[UCT_MAX_TRANSPORTS]; /* fastest first */
    ucp_regions_t regions;
};

/* A member of a parameter structure, or `otherwise` if the mask leaves it out. */
#define UCP_PARAM(params, bit, member, otherwise) \
    (((params)->field_mask & (bit)) ? (params)->member : (otherwise))

/* Logs that `call` needs a feature, and returns UCS_ERR_INVALID_PARAM. */
ucs_status_t ucp_context_refuse(uint64_t feature, const char *call);

UCS_INLINE ucs_status_t ucp_context_require(ucp_context_h context, uint64_t feature,
                                            const char *call)
{
    return ucs_likely(context->features & feature) ? UCS_OK : ucp_context_refuse(feature, call);
}

/* The caller's name, or else the object's address. */
void ucp_set_name(char name[UCP_ENTITY_NAME_MAX], const char *given, const void *object);

/* "host:pid", for messages. */
typedef struct {
    char text[UCP_ENTITY_NAME_MAX];
} ucp_process_name_t;

ucp_process_name_t ucp_process_name(void);

#endif
