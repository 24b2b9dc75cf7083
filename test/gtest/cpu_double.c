#include "cpu_double.h"

#include <ucp/core/ep.h>
#include <uct/sm/sm.h>

void cpu_double_assume(ucp_ep_h ep, bool shared_lines_are_slow)
{
    sm_iface_t *iface = sm_iface_of(ep->open->iface);

    iface->memory_beats_far_cache = false;
    iface->shared_lines_are_slow = shared_lines_are_slow;
}

size_t cpu_double_ring_offset(ucp_ep_h ep)
{
    return sm_conn_of(ep->open)->sent.bytes % SM_RING_BYTES;
}
