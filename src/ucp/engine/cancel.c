/* ucp_request_cancel, which programs also give pointers that are not requests. */
#include <ucp/engine/engine.h>
#include <ucp/proto/send.h>
#include <ucp/tag/tag.h>
#include <ucs/sys/sys.h>

static bool is_in_a_list(const ucs_list_t *link)
{
    return ucs_holds_pointer(&link->prev->next, link) && ucs_list_is_linked(link);
}

/*
 * The caller may own a request's memory, so no table knows them all. But a pending one names its
 * worker, and a list points back at it.
 */
static bool is_pending(ucp_worker_h worker, const ucp_request_t *request)
{
    if (!ucs_holds_pointer(&request->worker, worker) || request->status != UCS_INPROGRESS) {
        return false;
    }
    return request->kind == UCP_REQUEST_SEND && ucp_request_can_cancel(request)
               ? is_in_a_list(&request->ep_link)
               : is_in_a_list(&request->entry.link);
}

static void cancel(ucp_request_t *request)
{
    if (request->state == UCP_REQUEST_DONE) {
        /* Its callback was waiting for progress. The caller may free it next, and never hear. */
        ucs_list_remove(&request->entry.link);
        ucp_request_notify(request);
    } else if (!ucp_request_can_cancel(request)) {
        return;
    } else if (request->operation == UCP_OP_CLOSE) {
        ucp_close_cancel(request);
    } else if (request->kind == UCP_REQUEST_SEND) {
        ucp_send_cancel(request);
    } else if (request->kind == UCP_REQUEST_TAG_RECV) {
        ucp_tag_cancel_receive(request);
    } else {
        ucp_request_complete(request, UCS_ERR_CANCELED);
    }
}

void ucp_request_cancel(ucp_worker_h worker, void *request)
{
    if (!UCS_PTR_IS_PTR(request) || (uintptr_t)request % sizeof(void *) != 0) {
        return;
    }
    ucp_worker_enter(worker);
    if (is_pending(worker, ucp_request_of(request))) {
        cancel(ucp_request_of(request));
    }
    ucp_worker_leave(worker);
}
