/* The public calls that send a tagged message. */
#include <ucp/api/ucpx.h>
#include <ucp/proto/send.h>

static UCS_NOINLINE ucs_status_ptr_t post(ucp_ep_h ep, const void *buffer, size_t count,
                                          ucp_tag_t tag, const ucp_request_param_t *param,
                                          bool is_synchronous, unsigned mark)
{
    ucp_request_t *request;
    ucs_status_ptr_t refusal = ucp_send_start(ep, UCP_OP_TAG_SEND, buffer, count, param, &request);

    if (request == NULL) {
        return refusal;
    }
    request->entry.key = tag;
    request->mark = (uint8_t)mark;
    request->send.service = UCP_SERVICE_TAG;
    request->send.is_synchronous = is_synchronous;
    request->send.completes_early = ucp_param_has(param, UCP_OP_ATTR_FLAG_FAST_CMPL);
    request->send.protocol = NULL;
    return ucp_send_post_and_return(request, param, UCP_QUEUE_SENDS, ucp_send_message);
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;
    ucp_worker_h worker;

    ep = ucp_ep_enter(ep);
    worker = ep->worker;
    if (!ucp_send_directly(ep, UCP_SERVICE_TAG, (ucp_key_t){tag}, buffer, count, param, &result)) {
        result = post(ep, buffer, count, tag, param, false, 0);
    }
    ucp_worker_leave(worker);
    return result;
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    ep = ucp_ep_enter(ep);
    result = post(ep, buffer, count, tag, param, true, 0);
    ucp_worker_leave(ep->worker);
    return result;
}

ucs_status_ptr_t ucpx_tag_send_marked_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                          ucp_tag_t tag, unsigned mark,
                                          const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    if (mark > UCPX_MAX_MARK) {
        return ucp_request_refuse(
            ucp_ep_worker(ep), param,
            ucs_refuse(UCS_ERR_INVALID_PARAM, "mark %u is over %d", mark, UCPX_MAX_MARK));
    }
    ep = ucp_ep_enter(ep);
    result = post(ep, buffer, count, tag, param, false, mark);
    ucp_worker_leave(ep->worker);
    return result;
}
