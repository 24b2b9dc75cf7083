/*
 * A client's connection request to a listener, which has the client's worker address in it. The
 * server connects back to that address if a faster transport can. Otherwise it keeps the socket
 * that the request came on, so NAT does no harm.
 */
#ifndef UCP_WIREUP_CLIENT_H
#define UCP_WIREUP_CLIENT_H

#include <ucp/wireup/wireup.h>

typedef struct {
    uint32_t version;
    uint32_t takes_socket; /* UCX_TLS lets the client's data use it */
    uint64_t number;       /* pairs the client's endpoint; random, so that only the server can */
    uint64_t client_id;
    char address[UCT_MAX_OFFER - 3 * sizeof(uint64_t)]; /* ends with the offer */
} ucp_conn_offer_t;

static inline ucs_status_t ucp_sockaddr_import(ucs_sockaddr_t *to, const ucs_sock_addr_t *from)
{
    return ucs_sockaddr_import(to, from)
               ? UCS_OK
               : ucs_refuse(UCS_ERR_INVALID_PARAM,
                            "that is not a whole IPv4 or IPv6 socket address");
}

#endif
