/* The choice of a protocol for each length: by estimated time, or as the settings say. */
#ifndef UCP_ENGINE_SELECT_H
#define UCP_ENGINE_SELECT_H

#include <ucp/gpu/pipeline.h>

/* Each size may be UCS_SIZE_AUTO. */
typedef struct {
    bool uses_estimates;
    size_t rendezvous_from;
    const ucp_protocol_t *scheme; /* NULL: any */
    size_t zcopy_from;
    size_t longest_piece;
} ucp_select_options_t;

ucp_select_options_t ucp_select_options_read(const uct_iface_t *iface);

extern ucs_setting_group_t ucp_select_settings;

bool ucp_paths_are_shown(const ucs_config_t *config);

/* A group with NAME_COSTS for each transport that reaches other workers. */
const ucs_setting_t *const *ucp_cost_settings(void);
uct_costs_t ucp_costs_of(const uct_iface_t *iface);

void ucp_path_init(ucp_path_t *path, const uct_iface_t *iface, bool can_copy);
void ucp_path_init_for_gpu(ucp_path_t *path, const uct_iface_t *iface);

#endif
