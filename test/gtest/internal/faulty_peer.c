#include "faulty_peer.h"

#include <stdlib.h>
#include <ucp/rma/rma.h>

bool faulty_peer_send(ucp_ep_h ep, unsigned seed)
{
    static const uint64_t edges[] = {
        0, 0, 0, 1, 1, 2, 8, 100, 1ULL << 32, (1ULL << 32) + 1, 1ULL << 62, UINT64_MAX};
    static const char payload[100] = "";
    uint64_t fields[UCT_MAX_HEADER / sizeof(uint64_t)];
    static const uint32_t lengths[UCP_MSG_COUNT + 1] = {
        [UCP_MSG_TAG] = sizeof(ucp_key_t),        [UCP_MSG_AM] = sizeof(ucp_key_t),
        [UCP_MSG_EAGER] = sizeof(ucp_envelope_t), [UCP_MSG_ANNOUNCE] = sizeof(ucp_envelope_t),
        [UCP_MSG_CLEAR] = sizeof(ucp_clear_t),    [UCP_MSG_DATA] = sizeof(uint64_t),
        [UCP_MSG_DONE] = sizeof(ucp_done_t),      [UCP_MSG_CANCEL] = sizeof(uint64_t),
        [UCP_MSG_CREDIT] = sizeof(ucp_grant_t),   [UCP_MSG_PUT] = sizeof(ucp_access_t),
        [UCP_MSG_GET] = sizeof(ucp_get_t),        [UCP_MSG_ATOMIC] = sizeof(ucp_atomic_t),
        [UCP_MSG_FLUSH] = sizeof(uint64_t)};
    uint32_t id = (uint32_t)rand_r(&seed) % UCS_ARRAY_LENGTH(lengths);
    uint32_t length =
        rand_r(&seed) % 16 == 0 ? (uint32_t)rand_r(&seed) % UCT_MAX_HEADER : lengths[id];

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(fields); i++) {
        fields[i] = edges[(size_t)rand_r(&seed) % UCS_ARRAY_LENGTH(edges)];
    }
    if (ep->open != NULL) {
        ep->open->transport->send(ep->open, (uct_header_t){fields, length, id}, payload,
                                  edges[(size_t)rand_r(&seed) % 8]);
    }
    return ep->open != NULL;
}

void faulty_peer_put(ucp_ep_h ep, ucp_rkey_h rkey, int wrong_field)
{
    ucp_access_t access =
        ucp_rkey_access(rkey, rkey->address + (wrong_field == 2 ? rkey->length : 0));

    access.secret += wrong_field == 0;
    access.slot += wrong_field == 1;
    ep->open->transport->send(ep->open, UCP_HEADER(UCP_MSG_PUT, access), "!", 1);
    ep->rma.written++;
}
