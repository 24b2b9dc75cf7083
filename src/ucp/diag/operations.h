/* Describes a pending operation: how far it has got, and what it waits for. */
#ifndef UCP_DIAG_OPERATIONS_H
#define UCP_DIAG_OPERATIONS_H

#include <ucp/core/pending.h>

typedef enum {
    UCP_STEP_CONNECTING,
    UCP_STEP_QUEUED,
    UCP_STEP_OUT_OF_CREDIT,
    UCP_STEP_SENDING,
    UCP_STEP_COPYING,
    UCP_STEP_UNMATCHED,
    UCP_STEP_RECEIVING,
    UCP_STEP_AWAITING_ANSWER,
    UCP_STEP_DRAINING,
    UCP_STEP_AWAITING_STREAM
} ucp_step_t;

extern const char *const ucp_step_names[];

ucp_step_t ucp_operation_step(const ucp_request_t *request);
size_t ucp_operation_moved(const ucp_request_t *request);

/* "tag send of 8 bytes, tag 0x1, peer host:123: queued". */
void ucp_operation_describe(const ucp_request_t *request, char *text, size_t room);

#endif
