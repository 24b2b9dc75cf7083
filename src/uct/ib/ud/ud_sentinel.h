/*
 * A ud connection's sentinel: a reliable queue pair that carries only an empty write at each
 * keepalive. The peer's device answers that while the peer lives, even if it computes or is
 * stopped. A connection for which either end cannot make one `hides_death`.
 */
#ifndef UCT_IB_UD_UD_SENTINEL_H
#define UCT_IB_UD_UD_SENTINEL_H

#include <uct/ib/ib.h>

/* It is the flow's queue, and ib_flow_close_queue ends it. */
void ud_sentinel_open(ib_flow_t *flow);
ucs_status_t ud_sentinel_connect(ib_flow_t *flow, ucs_reason_t *reason);
void ud_sentinel_check(ib_flow_t *flow);

#endif
