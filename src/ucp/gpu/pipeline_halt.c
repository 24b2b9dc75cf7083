/*
 * An endpoint that ends while a GPU may be using its buffers. It waits for its own GPU's copies. It
 * takes back the fragments that it has shared, and waits for any copy that the peer has begun.
 */
#include <ucp/gpu/pipeline.h>

#include <ucs/sys/sys.h>

/* True if the peer's GPU is reading none of them, and never will. */
static bool revoke_shares(ucp_ep_h ep)
{
    bool is_free = true;

    ucs_list_for_each (link, &ep->operations) {
        const ucp_fragment_t *fragment =
            ucp_fragment_of(ucs_container_of(link, ucp_request_t, ep_link));

        /* A fragment that is received has its sender's ticket. */
        if (fragment != NULL && fragment->role->send != NULL) {
            uct_ticket_revoke(&fragment->share.ticket);
            is_free &= !uct_ticket_is_in_use(&fragment->share.ticket);
        }
    }
    if (!is_free && ucs_wait_has_just_stalled(&ep->gpu.waiting_since)) {
        ucs_warn("a send is waiting for %s, whose GPU is reading its buffer; that process may be "
                 "stopped",
                 ep->peer);
    }
    return is_free;
}

bool ucp_pipeline_halt(ucp_ep_h ep)
{
    return ucs_events_inherited(&ep->worker->events) ||
           ((ep->worker->fragments == 0 || revoke_shares(ep)) && ep->gpu.copies == 0);
}

void ucp_pipeline_forget_peer(ucp_ep_h ep)
{
    if (ep->gpu.lender.host != 0) {
        uct_gpus_forget(&ep->worker->gpus, &ep->gpu.lender);
    }
}
