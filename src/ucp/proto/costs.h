/* The settings that replace a transport's own cost figures with measured ones. */
#ifndef UCP_PROTO_COSTS_H
#define UCP_PROTO_COSTS_H

#include <uct/uct.h>

/* A group with NAME_COSTS for each transport that reaches other workers. */
const ucs_setting_t *const *ucp_cost_settings(void);

uct_costs_t ucp_costs_of(const uct_iface_t *iface);

#endif
