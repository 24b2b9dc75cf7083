/* An endpoint's memory, and what the caller may set in it. */
#include <ucp/core/ep.h>

#include <stdlib.h>
#include <ucp/proto/credit.h>
#include <ucp/wireup/wireup.h>

static void on_timer(ucs_timer_t *timer)
{
    ucp_ep_schedule(ucs_container_of(timer, struct ucp_ep, timer));
}

ucp_ep_h ucp_ep_new(ucp_worker_h worker, const char *peer)
{
    ucp_ep_h ep = calloc(1, sizeof(*ep));

    if (ep == NULL) {
        ucs_error("cannot create an endpoint to %s: " UCS_OUT_OF_MEMORY, peer);
        return NULL;
    }
    ucs_list_t *lists[] = {&ep->queues[UCP_QUEUE_CONTROL],
                           &ep->queues[UCP_QUEUE_REPLIES],
                           &ep->queues[UCP_QUEUE_SENDS],
                           &ep->queues[UCP_QUEUE_STREAM],
                           &ep->queues[UCP_QUEUE_FRAGMENTS],
                           &ep->unreleased,
                           &ep->operations,
                           &ep->inbound,
                           &ep->stream.receives,
                           &ep->stream.messages,
                           &ep->stream.readable_link,
                           &ep->rma.link,
                           &ep->pairing_entry.link,
                           &ep->due_link,
                           &ep->starved_link};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(lists); i++) {
        ucs_list_init(lists[i]);
    }
    ep->worker = worker;
    ep->references = 1;
    ucs_timer_init(&ep->timer, on_timer);
    ucp_credit_init(ep);
    ucp_set_name(ep->name, NULL, ep);
    snprintf(ep->peer, sizeof(ep->peer), "%s", peer);
    ucs_list_append(&worker->eps, &ep->link);
    worker->ep_count++;
    return ep;
}

void ucp_ep_drop_reference(ucp_ep_h ep)
{
    while (ep != NULL && --ep->references == 0) {
        ucp_ep_h front = ep->front;

        ucs_list_remove(&ep->due_link);
        free(ep->passed_over);
        free(ep);
        ep = front;
    }
}

void ucp_ep_configure(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    ep->on_error = UCP_PARAM(params, UCP_EP_PARAM_FIELD_ERR_HANDLER, err_handler, ep->on_error);
    ep->user_data = UCP_PARAM(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user_data);
    if (params->field_mask & UCP_EP_PARAM_FIELD_NAME) {
        ucp_set_name(ep->name, params->name, ep);
    }
    /* A handler hears of the peer's end only over a connection, or if that has been already. */
    if (ep->on_error.cb != NULL) {
        ucp_ep_connect(ep);
        ucp_ep_schedule(ep);
    }
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                              UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        return UCS_STATUS_PTR(
            ucs_refuse(UCS_ERR_INVALID_PARAM, "an endpoint's peer cannot be changed"));
    }
    ucp_worker_enter(ep->worker);
    ucp_ep_configure(ep, params);
    ucp_worker_leave(ep->worker);
    return NULL;
}
