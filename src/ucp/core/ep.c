/* An endpoint's references, and what the caller may set in it. */
#include <ucp/core/ep.h>

#include <stdlib.h>

static void on_timer(ucs_timer_t *timer)
{
    ucp_ep_schedule(ucs_container_of(timer, struct ucp_ep, timer));
}

ucp_ep_h ucp_ep_new(ucp_worker_h worker, const char *peer)
{
    ucp_ep_h ep = ucp_ep_allocate(worker);

    if (ep == NULL) {
        ucs_error("cannot create an endpoint to %s: " UCS_OUT_OF_MEMORY, peer);
        return NULL;
    }
    ucs_list_t *lists[] = {&ep->credit.deferred[UCP_SERVICE_TAG],
                           &ep->credit.deferred[UCP_SERVICE_AM],
                           &ep->close.cancellable,
                           &ep->send.unreleased,
                           &ep->operations,
                           &ep->inbound,
                           &ep->tag.directed,
                           &ep->origin.link,
                           &ep->stream.receives,
                           &ep->stream.messages,
                           &ep->stream.readable_link,
                           &ep->rma.link,
                           &ep->rma.keys,
                           &ep->wireup.pairing_entry.link,
                           &ep->due_link,
                           &ep->credit.starved_link};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(lists); i++) {
        ucs_list_init(lists[i]);
    }
    for (int queue = 0; queue < UCP_QUEUES; queue++) {
        ucs_list_init(&ep->send.queues[queue]);
    }
    ep->references = 1;
    ucs_timer_init(&ep->timer, on_timer);
    ucp_credit_init(ep);
    ucp_set_name(ep->name, NULL, ep);
    snprintf(ep->peer, sizeof(ep->peer), "%s", peer);
    ucs_list_append(&worker->eps, &ep->link);
    worker->ep_count++;
    return ep;
}

static void stop_counting_as_unclaimed(ucp_ep_h ep)
{
    ep->worker->unclaimed.count -= ep->is_uninvited;
    ep->is_uninvited = false;
}

void ucp_ep_drop_reference(ucp_ep_h ep)
{
    while (ep != NULL && --ep->references == 0) {
        ucp_ep_h front = ep->front;

        ucs_assert(ep->state == UCP_EP_RETIRED);
        ucs_list_remove(&ep->due_link);
        free(ep->wireup.passed_over);
        ep->wireup.passed_over = NULL;
        ep->front = NULL;
        stop_counting_as_unclaimed(ep);
        ucp_ep_free(ep);
        ep = front;
    }
}

void ucp_ep_hold(ucp_ep_h ep)
{
    ucs_assert(ep->claim != UCP_EP_HELD);
    ep->claim = UCP_EP_HELD;
    stop_counting_as_unclaimed(ep);
    ucs_hash_insert(&ep->worker->held_eps, &ep->origin);
}

void ucp_ep_let_go(ucp_ep_h ep)
{
    if (ep->claim == UCP_EP_HELD) {
        ucs_hash_remove(&ep->worker->held_eps, &ep->origin);
    }
    ep->claim = UCP_EP_CLOSED;
}

ucp_ep_h ucp_ep_of_origin(ucp_worker_h worker, uint64_t origin)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&worker->held_eps, origin);

    return entry != NULL ? ucs_container_of(entry, struct ucp_ep, origin) : NULL;
}
