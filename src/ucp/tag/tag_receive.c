/* Tagged receives and probes, for any sender or for one endpoint. */
#include <ucp/tag/tag.h>

#include <ucp/api/ucpx.h>
#include <ucp/core/order.h>
#include <ucp/core/pending.h>
#include <ucp/proto/send.h>
#include <ucp/tag/match.h>
#include <ucp/wireup/wireup.h>

static void receive_claimed(ucp_stored_t *stored, ucp_request_t *receive)
{
    receive->receive.info.sender_tag = stored->entry.key;
    receive->receive.origin = stored->ep->origin.key;
    receive->mark = stored->source.mark;
    if (stored->source.send_id != UCS_NO_ID && !stored->is_announced) {
        ucp_send_done(stored->ep, stored->source.send_id, UCS_OK, 0);
    }
    if (stored->status == UCS_INPROGRESS) {
        stored->receive = receive;
        if (stored->ep->reads_on) {
            ucp_ep_schedule(stored->ep); /* which sees to it that the receive ends */
        }
    } else {
        ucp_stored_receive(stored, receive);
        ucp_stored_free(stored);
    }
}

static bool can_finish_now(const ucp_stored_t *stored)
{
    return stored != NULL && stored->status != UCS_INPROGRESS && !stored->is_announced;
}

/* Which messages a receive or a probe is for. */
typedef struct {
    ucp_tag_t tag;
    ucp_tag_t mask;
    ucp_ep_h from; /* NULL: any sender's */
} filter_t;

static ucp_stored_t *find(ucp_worker_h worker, const filter_t *filter)
{
    return ucp_match_find_message(&worker->tags, filter->tag, filter->mask,
                                  filter->from != NULL ? filter->from->origin.key : UCP_ANY_ORIGIN);
}

/* `stored` is the message that the receive has matched, if any. */
static ucs_status_ptr_t post(ucp_worker_h worker, void *buffer, size_t count,
                             const filter_t *filter, ucp_stored_t *stored,
                             const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_TAG, "a tagged receive");
    ucp_order_t *order = ucp_order_current(worker);
    ucp_request_t *receive;

    if (filter->from != NULL && stored == NULL && status == UCS_OK) {
        ucp_ep_connect(filter->from); /* or the peer's end would go unnoticed */
        status = ucp_ep_end_of_input(filter->from);
    }
    if (ucs_unlikely(ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) && status == UCS_OK &&
        (!can_finish_now(stored) || order != NULL)) {
        status = UCS_ERR_NO_RESOURCE;
    }
    if (order != NULL && order->status < UCS_OK && status == UCS_OK) {
        status = order->status; /* nothing would resume it */
    }
    if (ucs_unlikely(status != UCS_OK)) {
        return ucp_request_refuse(worker, param, status);
    }
    receive = ucp_request_start(worker, param, UCP_REQUEST_TAG_RECV);
    if (ucs_unlikely(receive == NULL)) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    status =
        ucp_buffer_open(receive->worker, &receive->buffer, buffer, count, param, UCP_TO_UNPACK);
    if (ucs_unlikely(status != UCS_OK)) {
        return ucp_request_abort(receive, param, status);
    }
    ucp_record_start_if_detailed(receive, filter->tag);
    if (order != NULL) {
        ucp_order_join(order, receive);
    }
    if (stored == NULL) {
        receive->owner = UCP_OWNER_PROGRAM;
        ucp_request_move(receive, UCP_REQUEST_WAITING);
        ucp_match_post(&worker->tags, receive, filter->tag, filter->mask, filter->from);
        return receive + 1;
    }
    if (ucp_request_awaits_stream(receive)) {
        ucp_match_reserve(stored, receive);
        return ucp_request_return(receive, param);
    }
    if (ucs_list_is_linked(&stored->entry.link)) {
        ucp_match_claim(worker, stored);
    }
    receive_claimed(stored, receive);
    return ucp_request_return(receive, param);
}

static UCS_NOINLINE ucs_status_ptr_t match_or_post(ucp_worker_h worker, void *buffer, size_t count,
                                                   ucp_tag_t tag, ucp_tag_t tag_mask,
                                                   const ucp_request_param_t *param)
{
    filter_t filter = {tag, tag_mask, NULL};
    ucs_status_ptr_t result;

    ucp_worker_enter(worker);
    result = post(worker, buffer, count, &filter, find(worker, &filter), param);
    ucp_worker_leave(worker);
    return result;
}

/* The commonest case calls nothing, so it saves no registers. */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    ucp_request_t *receive;
    size_t length;

    if (ucs_unlikely(
            !worker->posts_plainly || worker->is_armed || worker->tags.unexpected.count > 0 ||
            worker->spare_requests == NULL || !ucp_match_is_simple(&worker->tags, tag_mask) ||
            ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMH) ||
            !ucp_is_surely_plain(worker, buffer, count, param, &length))) {
        return match_or_post(worker, buffer, count, tag, tag_mask, param);
    }
    receive = ucp_request_take(worker, param);
    ucp_request_init(receive, worker, param, UCP_REQUEST_TAG_RECV);
    ucp_buffer_wrap(&receive->buffer, buffer, length);
    receive->owner = UCP_OWNER_PROGRAM;
    ucp_request_move(receive, UCP_REQUEST_WAITING);
    ucp_match_post_simply(&worker->tags, receive, tag, tag_mask);
    return receive + 1;
}

ucs_status_ptr_t ucpx_tag_recv_from_nbx(ucp_ep_h ep, void *buffer, size_t count, ucp_tag_t tag,
                                        ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    filter_t filter = {tag, tag_mask, ucp_ep_enter(ep)};
    ucp_worker_h worker = filter.from->worker;
    ucs_status_ptr_t result = post(worker, buffer, count, &filter, find(worker, &filter), param);

    ucp_worker_leave(worker);
    return result;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    if (message == NULL) {
        return ucp_request_refuse(
            worker, param,
            ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_tag_msg_recv_nbx needs a message"));
    }
    ucp_worker_enter(worker);
    result = post(worker, buffer, count, &(filter_t){0}, message, param);
    ucp_worker_leave(worker);
    return result;
}

static ucp_stored_t *probe(ucp_worker_h worker, const filter_t *filter, bool remove,
                           ucp_tag_recv_info_t *info)
{
    ucp_stored_t *stored;

    if (ucp_context_require(worker->context, UCP_FEATURE_TAG, "a probe") != UCS_OK) {
        return NULL;
    }
    stored = find(worker, filter);
    if (stored == NULL) {
        worker->budget.has_probed_in_vain = true;
        return NULL;
    }
    *info = (ucp_tag_recv_info_t){stored->entry.key, stored->length};
    if (remove) {
        ucp_match_claim(worker, stored);
    }
    return stored;
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info)
{
    ucp_stored_t *stored;

    ucp_worker_enter(worker);
    stored = probe(worker, &(filter_t){tag, tag_mask, NULL}, remove, info);
    ucp_worker_leave(worker);
    return stored;
}

ucp_tag_message_h ucpx_tag_probe_from_nb(ucp_ep_h ep, ucp_tag_t tag, ucp_tag_t tag_mask, int remove,
                                         ucp_tag_recv_info_t *info)
{
    ucp_stored_t *stored;

    ep = ucp_ep_enter(ep);
    stored = probe(ep->worker, &(filter_t){tag, tag_mask, ep}, remove, info);
    ucp_worker_leave(ep->worker);
    return stored;
}

static ucp_ep_h sender_of(ucp_worker_h worker, uint64_t origin)
{
    ucp_ep_h ep;

    ucp_worker_enter(worker);
    ep = ucp_ep_of_origin(worker, origin);
    ep = ep != NULL ? ep->handle : NULL;
    ucp_worker_leave(worker);
    return ep;
}

ucp_ep_h ucpx_tag_recv_request_sender(void *request)
{
    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_t *receive = ucp_request_of(request);

    return receive->kind == UCP_REQUEST_TAG_RECV &&
                   (status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED ||
                    (status == UCS_INPROGRESS && receive->state != UCP_REQUEST_WAITING))
               ? sender_of(receive->worker, receive->receive.origin)
               : NULL;
}

unsigned ucpx_tag_recv_request_mark(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS ? ucp_request_of(request)->mark : 0;
}

ucp_ep_h ucpx_tag_message_sender(ucp_tag_message_h message)
{
    return message != NULL ? sender_of(message->worker, message->ep->origin.key) : NULL;
}

ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = ucp_request_check_status(request);

    if (status != UCS_INPROGRESS && ucp_request_of(request)->kind == UCP_REQUEST_TAG_RECV) {
        *info = ucp_request_of(request)->receive.info;
    }
    return status;
}

void ucp_tag_resume_receive(ucp_request_t *receive, ucs_status_t status)
{
    ucp_stored_t *stored = receive->ordered.message;

    receive->ordered.message = NULL;
    if (status == UCS_OK && stored != NULL) {
        receive_claimed(stored, receive);
    } else if (status != UCS_OK) {
        if (stored != NULL) {
            ucp_stored_discard(stored);
        } else {
            ucp_match_withdraw(receive);
        }
        ucp_request_complete(receive, status);
    }
}

void ucp_tag_cancel_receive(ucp_request_t *receive)
{
    ucp_match_withdraw(receive);
    ucp_request_complete(receive, UCS_ERR_CANCELED);
}

static void cancel(void *unused, ucp_ep_h ep, ucp_request_t *receive)
{
    (void)unused;
    (void)ep;
    ucp_tag_cancel_receive(receive);
}

void ucp_tag_cancel_receives(ucp_worker_h worker)
{
    ucp_pending_visit_posted(&worker->tags, cancel, NULL);
}

void ucp_tag_fail_receives_from(ucp_ep_h ep, ucs_status_t status)
{
    while (!ucs_list_is_empty(&ep->tag.directed)) {
        ucp_request_t *receive = ucs_container_of(ep->tag.directed.next, ucp_request_t, ep_link);

        ucp_match_withdraw(receive);
        ucp_request_complete(receive, status);
    }
}
