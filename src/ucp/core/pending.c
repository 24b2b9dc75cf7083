#include <ucp/core/pending.h>

#include <ucp/core/order.h>

const char *const ucp_operation_names[] = {
    "request", "tag receive", "stream receive", "am receive", "tag send", "am send", "stream send",
    "put",     "get",         "atomic",         "flush",      "close"};

static void visit_lists(ucs_list_t *lists, size_t count, ucp_visit_t visit, void *visitor)
{
    for (size_t i = 0; i < count; i++) {
        ucs_list_for_each (link, &lists[i]) {
            visit(visitor, NULL, ucp_request_at(link));
        }
    }
}

void ucp_pending_visit_posted(ucp_tag_queues_t *queues, ucp_visit_t visit, void *visitor)
{
    visit_lists(&queues->masked, 1, visit, visitor);
    for (unsigned i = 0; i <= queues->group_count; i++) {
        ucs_hash_t *table = i < queues->group_count ? &queues->groups[i].table : &queues->exact;

        visit_lists(table->buckets, table->count > 0 ? table->bucket_count : 0, visit, visitor);
    }
}

static void visit_adopted(ucp_ep_h ep, ucs_list_t *requests, ucp_visit_t visit, void *visitor)
{
    ucs_list_for_each (link, requests) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, ep_link);

        if (request->operation != UCP_OP_NONE) {
            visit(visitor, ep, request);
        } else if (request == ep->receive.arriving &&
                   ((ucp_stored_t *)request->user_data)->receive != NULL) {
            visit(visitor, ep, ((ucp_stored_t *)request->user_data)->receive);
        }
    }
}

void ucp_pending_visit(ucp_worker_h worker, ucp_visit_t visit, void *visitor)
{
    ucp_pending_visit_posted(&worker->tags, visit, visitor);
    ucs_list_for_each_entry (ucp_order_t, order, &worker->orders.all, link) {
        ucs_list_for_each_entry (ucp_request_t, request, &order->waiting, ordered.link) {
            if (request->ordered.message != NULL) {
                visit(visitor, NULL, request);
            }
        }
    }
    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        visit_adopted(ep, &ep->operations, visit, visitor);
        visit_adopted(ep, &ep->inbound, visit, visitor);
        if (ep->close.request != NULL) {
            visit(visitor, ep, ep->close.request);
        }
    }
}

static void add_one(void *count, ucp_ep_h ep, ucp_request_t *request)
{
    (void)ep;
    (void)request;
    ++*(size_t *)count;
}

size_t ucp_pending_count(ucp_worker_h worker)
{
    size_t count = 0;

    ucp_pending_visit(worker, add_one, &count);
    return count;
}

uint64_t ucp_operation_tag(const ucp_request_t *request)
{
    if (request->operation == UCP_OP_TAG_RECV && request->state != UCP_REQUEST_WAITING) {
        return request->receive.info.sender_tag;
    }
    if (request->flags & UCP_REQUEST_DIRECTED) {
        return request->entry.key ^ request->receive.origin;
    }
    return ucp_operation_is_tagged(request->operation) ? request->entry.key : 0;
}
