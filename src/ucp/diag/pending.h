/* The operations that a worker has not finished: what they are, how old, and what they wait for. */
#ifndef UCP_DIAG_PENDING_H
#define UCP_DIAG_PENDING_H

#include <ucp/core/ep.h>

typedef enum {
    UCP_STEP_CONNECTING,
    UCP_STEP_QUEUED,
    UCP_STEP_OUT_OF_CREDIT,
    UCP_STEP_SENDING,
    UCP_STEP_COPYING,
    UCP_STEP_UNMATCHED,
    UCP_STEP_RECEIVING,
    UCP_STEP_AWAITING_ANSWER,
    UCP_STEP_DRAINING
} ucp_step_t;

extern const char *const ucp_operation_names[];
extern const char *const ucp_step_names[];

/* `ep` is NULL for a posted tagged receive. A visit must not end any request. */
typedef void (*ucp_visit_t)(void *visitor, ucp_ep_h ep, ucp_request_t *request);
void ucp_pending_visit(ucp_worker_h worker, ucp_visit_t visit, void *visitor);
size_t ucp_pending_count(ucp_worker_h worker);

ucp_step_t ucp_operation_step(const ucp_request_t *request);
size_t ucp_operation_moved(const ucp_request_t *request);

static inline bool ucp_operation_is_tagged(ucp_operation_t operation)
{
    return operation == UCP_OP_TAG_SEND || operation == UCP_OP_TAG_RECV;
}

/* 0 unless it is tagged. */
uint64_t ucp_operation_tag(const ucp_request_t *request);

/* "tag send of 8 bytes, tag 0x1, peer host:123: queued". */
void ucp_operation_describe(const ucp_request_t *request, char *text, size_t room);

/* clock.c */

/* Brings the worker's `now` up to date, and returns it. */
double ucp_clock_advance(ucp_worker_h worker);

/* Whether it is armed and nothing has come, so that it has no need of progress. */
bool ucp_worker_is_asleep(ucp_worker_h worker);

#endif
