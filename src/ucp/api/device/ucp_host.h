/*
 * The host's side of transfers that GPU kernels start (UCP_FEATURE_DEVICE). A context may ask for
 * the feature, as NIXL always does, but Tagwire has no such transfers. Each of these calls logs an
 * error, and returns UCS_ERR_UNSUPPORTED or 0.
 */
#ifndef UCP_API_DEVICE_UCP_HOST_H
#define UCP_API_DEVICE_UCP_HOST_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

typedef struct ucp_device_mem_list_params ucp_device_mem_list_params_t;
typedef struct ucp_device_counter_params ucp_device_counter_params_t;

ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *list_p);
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *list_p);
uint32_t ucp_device_get_mem_list_length(const void *list);
void ucp_device_mem_list_release(void *list);

ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter);
uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter);

END_C_DECLS

#endif
