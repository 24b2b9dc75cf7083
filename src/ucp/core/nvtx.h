/* Ranges for NVIDIA's profilers. With none attached, NVTX does nothing. */
#ifndef UCP_CORE_NVTX_H
#define UCP_CORE_NVTX_H

#include <ucp/core/context.h>

enum {
    UCP_NVTX_INIT = 1 << 0,
    UCP_NVTX_TAG = 1 << 1,
    UCP_NVTX_RMA = 1 << 2,
    UCP_NVTX_WAIT = 1 << 3
};

unsigned ucp_nvtx_groups(const ucs_config_t *config);

/* Any thread may end the range. It is 0 if the group is off. */
uint64_t ucp_nvtx_start(ucp_context_h context, unsigned group, const char *name);
void ucp_nvtx_end(uint64_t range);

void ucp_nvtx_mark(ucp_context_h context, unsigned group, const char *name);

#endif
