/* A test double: makes an open endpoint send what a faulty peer would. */
#ifndef TEST_FAULTY_PEER_H
#define TEST_FAULTY_PEER_H

#include <stdbool.h>
#include <ucp/api/ucp.h>

BEGIN_C_DECLS

/* Sends a message whose kind and fields come from the seed. False if the endpoint has failed. */
bool faulty_peer_send(ucp_ep_h ep, unsigned seed);

/* Sends a put to this key's region, with one of its fields wrong: 0 secret, 1 slot, 2 range. */
void faulty_peer_put(ucp_ep_h ep, ucp_rkey_h rkey, int wrong_field);

END_C_DECLS

#endif
