/*
 * The memory of endpoints, and the handles that name them.
 *
 * A handle is usually the endpoint's address. But a program may keep a reply endpoint for as long
 * as it likes, and never says when it has finished with it. So such a handle also carries a
 * generation, in bits that addresses do not use. The memory is then reused, though never freed
 * before the worker, and a handle of an earlier generation stands for an endpoint that has ended.
 */
#include <ucp/core/ep.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

enum { LAST_GENERATION = UINT16_MAX };

ucp_ep_h ucp_ep_allocate(ucp_worker_h worker)
{
    ucs_list_t *spare = ucs_list_pop(&worker->spare_eps);
    ucp_ep_h ep =
        spare != NULL ? ucs_container_of(spare, struct ucp_ep, link) : calloc(1, sizeof(*ep));

    if (spare != NULL) {
        uint16_t generation = ep->generation;

        memset((void *)&ep->handle, 0, sizeof(*ep) - offsetof(struct ucp_ep, handle));
        ep->generation = generation;
    } else if (ep != NULL) {
        ep->worker = worker;
    } else {
        return NULL;
    }
    ep->handle = ep;
    return ep;
}

ucp_ep_h ucp_ep_reply_handle(ucp_ep_h ep)
{
    if (ep->claim == UCP_EP_HELD || ep->handle != ep) {
        return ep->handle;
    }
    if ((uintptr_t)ep >> UCP_HANDLE_ADDRESS_BITS != 0) {
        ep->generation = LAST_GENERATION;
    } else {
        ep->handle = (ucp_ep_h)((uintptr_t)++ep->generation << UCP_HANDLE_ADDRESS_BITS |
                                (uintptr_t)ep | UCP_HANDLE_IS_REPLY);
    }
    return ep->handle;
}

void ucp_ep_free(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;

    if (ep->generation == 0) {
        free(ep);
    } else if (worker->gone_ep == NULL) {
        ep->status = UCS_ERR_CONNECTION_RESET;
        ep->user_data = NULL;
        ep->origin.key = ucs_random();
        snprintf(ep->peer, sizeof(ep->peer), "a peer that has left");
        worker->gone_ep = ep;
        ucs_list_append(&worker->spent_eps, &ep->link);
    } else {
        ep->handle = NULL;
        ucs_list_append(ep->generation < LAST_GENERATION ? &worker->spare_eps : &worker->spent_eps,
                        &ep->link);
    }
}

void ucp_ep_free_spares(ucp_worker_h worker)
{
    ucs_list_t *lists[] = {&worker->spare_eps, &worker->spent_eps};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(lists); i++) {
        ucs_list_for_each (link, lists[i]) {
            free(ucs_container_of(link, struct ucp_ep, link));
        }
    }
}
