/* Tagged receives and probes, and the messages that arrive for them. */
#include <ucp/tag/tag.h>

#include <inttypes.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>
#include <ucp/tag/match.h>

static UCS_NOINLINE void store_whole(ucp_ep_h ep, ucp_tag_t tag, const uct_message_t *message)
{
    ucp_tag_queues_t *queues = &ep->worker->tags;
    ucp_stored_t *stored = ucp_stored_new(ep, &queues->arrivals, message->length, 1);

    if (stored != NULL) {
        stored->entry.key = tag;
        ucs_copy(ucp_stored_body(stored), message->data, message->length);
        ucp_match_add_message(queues, stored);
        ucp_credit_enforce(ep, UCP_SERVICE_TAG);
    }
}

static UCS_NOINLINE void deliver(ucp_ep_h ep, const uct_message_t *message, ucp_tag_t tag)
{
    ucp_request_t *receive = ucp_match_take_receive(&ep->worker->tags, tag);

    ucp_record_message(ep, UCP_EVENT_ARRIVE, UCP_SERVICE_TAG, tag, message->length);
    if (receive != NULL) {
        ucp_receive_whole(receive, message->data, message->length);
    } else {
        store_whole(ep, tag, message);
    }
    ucp_credit_spend(ep, UCP_SERVICE_TAG, message->length);
}

static UCS_NOINLINE void catch_up(ucp_ep_h ep, size_t length)
{
    ucp_recorder_check_limit(ep->worker);
    if (ep->unspent[UCP_SERVICE_TAG] < 0) {
        ucp_credit_renew(ep, UCP_SERVICE_TAG, length);
    }
}

/* A short message for a plain receive with no callback calls nothing, and so saves no registers. */
void ucp_tag_on_message(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_worker_h worker = ep->worker;
    size_t length = message->length;
    ucp_request_t *receive;
    ucp_tag_t tag;
    bool is_at_limit;

    UCP_READ_HEADER(tag, message);
    receive = ucp_match_obvious_receive(&worker->tags, tag);
    if (ucs_unlikely(receive == NULL || length > ucs_min(receive->buffer.length, UCS_CACHE_LINE) ||
                     !ucp_buffer_is_host_piece(&receive->buffer) ||
                     receive->flags != UCP_REQUEST_UNMATCHED || receive->callback.tag != NULL)) {
        deliver(ep, message, tag);
        return;
    }
    --*receive->receive.count;
    ucs_list_unlink(&receive->entry.link);
    ucs_copy_short(receive->buffer.data, message->data, length);
    receive->receive.info = (ucp_tag_recv_info_t){tag, length};
    receive->flags = UCP_REQUEST_FINISHED;
    atomic_store_explicit(&receive->status, UCS_OK, memory_order_release);
    is_at_limit = ucp_note_message(worker, ep, UCP_EVENT_ARRIVE, UCP_SERVICE_TAG, tag, length);
    ep->unspent[UCP_SERVICE_TAG] -= (int64_t)length;
    if (ucs_unlikely(is_at_limit || ep->unspent[UCP_SERVICE_TAG] < 0)) {
        catch_up(ep, length);
    }
}

/* A message that was cut off stays matchable, so that its receive fails instead of waiting. */
static void on_body_stored(void *request, ucs_status_t status, void *user_data)
{
    ucp_stored_t *stored = user_data;

    (void)request;
    stored->status = status;
    if (stored->receive != NULL) {
        ucp_stored_receive(stored, stored->receive);
        ucp_stored_free(stored);
    }
}

void ucp_tag_on_envelope(ucp_ep_h ep, const ucp_notice_t *notice)
{
    ucp_tag_queues_t *queues = &ep->worker->tags;
    ucp_request_t *receive = ucp_match_take_receive(queues, notice->key.word);

    if (receive == NULL) {
        ucp_stored_t *stored = ucp_stored_expect(ep, &queues->arrivals, notice, on_body_stored);

        if (stored != NULL) {
            ucp_match_add_message(queues, stored);
            ucp_credit_enforce(ep, UCP_SERVICE_TAG);
        }
    } else if (notice->is_announced) {
        ucp_receive_announced(ep, receive, notice->length, &notice->source);
    } else {
        ucp_receive_arriving(ep, receive, notice->length);
        if (notice->source.send_id != UCS_NO_ID) {
            ucp_send_done(ep, notice->source.send_id, UCS_OK, 0);
        }
    }
}

void ucp_tag_on_cancel(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t id;

    UCP_READ_HEADER(id, message);
    ucs_list_for_each (link, &ep->worker->tags.arrivals) {
        ucp_stored_t *stored = ucp_stored_at(link);

        if (stored->ep == ep && stored->source.send_id == id && stored->status == UCS_OK) {
            ucp_match_claim(ep->worker, stored);
            ucp_stored_free(stored);
            ucp_send_done(ep, id, UCS_ERR_CANCELED, 0);
            return;
        }
    }
}

static void receive_claimed(ucp_stored_t *stored, ucp_request_t *receive)
{
    receive->receive.info.sender_tag = stored->entry.key;
    if (stored->source.send_id != UCS_NO_ID && !stored->is_announced) {
        ucp_send_done(stored->ep, stored->source.send_id, UCS_OK, 0);
    }
    if (stored->status == UCS_INPROGRESS) {
        stored->receive = receive;
    } else {
        ucp_stored_receive(stored, receive);
        ucp_stored_free(stored);
    }
}

static bool can_finish_now(const ucp_stored_t *stored)
{
    return stored != NULL && stored->status != UCS_INPROGRESS && !stored->is_announced;
}

/* `stored` is the message that the receive has matched, if any. */
static ucs_status_ptr_t post(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                             ucp_tag_t mask, ucp_stored_t *stored, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_TAG, "a tagged receive");
    ucp_request_t *receive;

    if (ucs_unlikely(ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) && status == UCS_OK &&
        !can_finish_now(stored)) {
        status = UCS_ERR_NO_RESOURCE;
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
    ucp_record_start_if_detailed(receive, tag);
    if (stored == NULL) {
        receive->flags ^= UCP_REQUEST_POSTING | UCP_REQUEST_UNMATCHED;
        ucp_match_post(&worker->tags, receive, tag, mask);
        return receive + 1;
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
    ucs_status_ptr_t result;

    ucp_worker_enter(worker);
    result = post(worker, buffer, count, tag, tag_mask,
                  ucp_match_find_message(&worker->tags, tag, tag_mask), param);
    ucp_worker_leave(worker);
    return result;
}

/* The commonest case calls nothing, so it saves no registers. */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    ucp_request_t *receive;
    size_t length;

    if (ucs_unlikely(!worker->posts_plainly || worker->is_armed ||
                     worker->tags.unexpected.count > 0 || worker->spare_requests == NULL ||
                     !ucp_match_is_simple(&worker->tags, tag_mask) ||
                     ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) ||
                     !ucp_is_surely_plain(worker, buffer, count, param, &length))) {
        return match_or_post(worker, buffer, count, tag, tag_mask, param);
    }
    receive = ucp_request_start(worker, param, UCP_REQUEST_TAG_RECV);
    ucp_buffer_wrap(&receive->buffer, buffer, length);
    receive->flags = UCP_REQUEST_UNMATCHED;
    ucp_match_post_simply(&worker->tags, receive, tag, tag_mask);
    return receive + 1;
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
    result = post(worker, buffer, count, 0, 0, message, param);
    ucp_worker_leave(worker);
    return result;
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info)
{
    ucp_stored_t *stored;

    if (ucp_context_require(worker->context, UCP_FEATURE_TAG, __func__) != UCS_OK) {
        return NULL;
    }
    ucp_worker_enter(worker);
    stored = ucp_match_find_message(&worker->tags, tag, tag_mask);
    if (stored != NULL) {
        *info = (ucp_tag_recv_info_t){stored->entry.key, stored->length};
        if (remove) {
            ucp_match_claim(worker, stored);
        }
    }
    ucp_worker_leave(worker);
    return stored;
}

ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = ucp_request_check_status(request);

    if (status != UCS_INPROGRESS && ucp_request_of(request)->kind == UCP_REQUEST_TAG_RECV) {
        *info = ucp_request_of(request)->receive.info;
    }
    return status;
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
    ucp_match_visit_posted(&worker->tags, cancel, NULL);
}

void ucp_tag_drop_unmatched(ucp_worker_h worker)
{
    ucs_list_t *arrivals = &worker->tags.arrivals;
    size_t bytes = 0;

    ucs_list_for_each (link, arrivals) {
        bytes += ucp_stored_at(link)->length;
    }
    if (!ucs_list_is_empty(arrivals) && !ucs_events_inherited(&worker->events)) {
        ucs_warn("worker %s ends with %zu tagged message%s (%zu bytes) that no receive matched; "
                 "the oldest has tag 0x%" PRIx64,
                 worker->name, worker->tags.unexpected.count,
                 worker->tags.unexpected.count > 1 ? "s" : "", bytes,
                 ucp_stored_at(arrivals->next)->entry.key);
    }
    ucs_list_for_each (link, arrivals) {
        ucp_match_claim(worker, ucp_stored_at(link));
    }
}
