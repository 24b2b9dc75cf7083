/* The operations that a worker has not finished, and the clock that gives their ages. */
#ifndef UCP_CORE_PENDING_H
#define UCP_CORE_PENDING_H

#include <ucp/core/message.h>

extern const char *const ucp_operation_names[];

/* `ep` is NULL for a posted tagged receive. A visit must not end any request. */
typedef void (*ucp_visit_t)(void *visitor, ucp_ep_h ep, ucp_request_t *request);
void ucp_pending_visit(ucp_worker_h worker, ucp_visit_t visit, void *visitor);
size_t ucp_pending_count(ucp_worker_h worker);
/* Only the posted tagged receives. This visit may withdraw its receive. */
void ucp_pending_visit_posted(ucp_tag_queues_t *queues, ucp_visit_t visit, void *visitor);

static inline bool ucp_operation_is_tagged(ucp_operation_t operation)
{
    return operation == UCP_OP_TAG_SEND || operation == UCP_OP_TAG_RECV;
}

/* 0 unless it is tagged. */
uint64_t ucp_operation_tag(const ucp_request_t *request);

/* Brings the worker's `now` up to date, and returns it. */
double ucp_clock_advance(ucp_worker_h worker);

/* Whether it is armed and nothing has come, so that it has no need of progress. */
bool ucp_worker_is_asleep(ucp_worker_h worker);

#endif
