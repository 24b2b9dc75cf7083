/* A test double: makes an open sm endpoint's worker take the CPU to be of another kind. */
#ifndef TEST_CPU_DOUBLE_H
#define TEST_CPU_DOUBLE_H

#include <stdbool.h>
#include <ucp/api/ucp.h>

BEGIN_C_DECLS

/* Either way, its payloads go through the cache. */
void cpu_double_assume(ucp_ep_h ep, bool shared_lines_are_slow);

/* Where in its ring the endpoint's next payload would go. */
size_t cpu_double_ring_offset(ucp_ep_h ep);

END_C_DECLS

#endif
