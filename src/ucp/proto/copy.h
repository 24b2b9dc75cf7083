/* A request's use of the transport's one-sided copy, for rendezvous and for RMA alike. */
#ifndef UCP_PROTO_COPY_H
#define UCP_PROTO_COPY_H

#include <ucp/core/ep.h>

/* Hands the first `total` bytes of the request's buffer to the transport's copy. */
void ucp_copy_start(ucp_request_t *request, uct_copy_t copy);

/* The request of a finished copy; NULL if the connection failed, whose end completes it. */
ucp_request_t *ucp_copy_end(uct_copy_t *copy, ucs_status_t status);

#endif
