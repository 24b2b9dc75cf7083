/* A test double of the fabric: it sees a worker's control datagrams first, and sends any bytes. */
#ifndef TEST_IB_RELAY_DOUBLE_H
#define TEST_IB_RELAY_DOUBLE_H

#include <ucp/api/ucp.h>
#include <uct/ib/ib_proof.h>

/* It may change the datagram. The worker gets it only if this returns true. */
extern bool (*ib_relay_double_filter)(ucp_worker_h to, ib_control_t *control, size_t length);

/* Puts the filter in front of the worker, for the rest of its life. */
void ib_relay_double_insert(ucp_worker_h worker);

/* Sends a real datagram, from the first port of one worker to that of another. */
bool ib_relay_double_send(ucp_worker_h from, ucp_worker_h to, const ib_control_t *control,
                          size_t length);

/* The RDMA part of the addresses that the worker gives out. Changing it does not change its keys.
 */
ib_address_t *ib_relay_double_address(ucp_worker_h worker);

size_t ib_relay_double_count_connections(ucp_worker_h worker);
ib_challenges_t *ib_relay_double_challenges(ucp_worker_h worker);
double *ib_relay_double_swamped_until(ucp_worker_h worker);

/* What a listener's client has sent over rdmacm, while it waits for the answer. */
ib_lookup_t ib_relay_double_lookup(ucp_ep_h client);

#endif
