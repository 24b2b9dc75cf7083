/* Tagged messages as they arrive: each meets a posted receive, or is stored. */
#include <ucp/tag/tag.h>

#include <inttypes.h>
#include <ucp/core/order.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>
#include <ucp/tag/match.h>

/* `receive`, if there is one, has matched the message but may not touch its buffer yet. */
static void keep(ucp_stored_t *stored, ucp_request_t *receive)
{
    if (stored != NULL) {
        ucp_match_add_message(&stored->worker->tags, stored);
        ucp_credit_note_stored(stored);
    }
    if (receive != NULL && stored != NULL) {
        ucp_match_reserve(stored, receive);
    } else if (receive != NULL) {
        ucp_request_complete(receive, UCS_ERR_NO_MEMORY);
    }
}

static UCS_NOINLINE void store_whole(ucp_ep_h ep, ucp_tag_t tag, const uct_message_t *message,
                                     ucp_request_t *receive)
{
    ucp_tag_queues_t *queues = &ep->worker->tags;
    ucp_stored_t *stored = ucp_stored_new(ep, UCP_SERVICE_TAG, &queues->arrivals, message->length);

    if (stored != NULL) {
        stored->entry.key = tag;
        ucs_copy(ucp_stored_body(stored), message->data, message->length);
    }
    keep(stored, receive);
}

static UCS_NOINLINE void deliver(ucp_ep_h ep, const uct_message_t *message, ucp_tag_t tag)
{
    ucp_request_t *receive = ucp_match_take_receive(&ep->worker->tags, tag, ep->origin.key);

    ucp_record_message(ep, UCP_EVENT_ARRIVE, UCP_SERVICE_TAG, tag, message->length);
    if (receive != NULL && !ucp_request_awaits_stream(receive)) {
        ucp_receive_whole(receive, message->data, message->length);
    } else {
        store_whole(ep, tag, message, receive);
    }
    ucp_credit_spend(ep, UCP_SERVICE_TAG, message->length);
}

/* Whether the receive is for this message, and needs only a copy. */
UCS_INLINE bool is_plain_match(const ucp_request_t *receive, ucp_tag_t tag, size_t length)
{
    return receive->entry.key == (tag & receive->receive.mask) &&
           length <= receive->buffer.length && ucp_buffer_is_host_piece(&receive->buffer) &&
           receive->special_cases == 0;
}

UCS_INLINE void fill_in(ucp_request_t *receive, ucp_tag_t tag, uint64_t origin, size_t length)
{
    receive->receive.info = (ucp_tag_recv_info_t){tag, length};
    receive->receive.origin = origin;
    ucp_request_move(receive, UCP_REQUEST_DONE);
}

UCS_INLINE void match_plainly(ucp_request_t *receive, ucp_tag_t tag, uint64_t origin, size_t length)
{
    --*receive->receive.count;
    ucs_list_unlink(&receive->entry.link);
    fill_in(receive, tag, origin, length);
}

static UCS_NOINLINE void end_slowly(ucp_ep_h ep, ucp_request_t *receive, size_t length)
{
    ucp_recorder_check_limit(ep->worker);
    ucs_list_init(&receive->entry.link);
    ucp_request_notify(receive);
    if (ep->credit.unspent[UCP_SERVICE_TAG] < 0) {
        ucp_credit_renew(ep, UCP_SERVICE_TAG, length);
    }
}

UCS_INLINE void end_plainly(ucp_ep_h ep, ucp_worker_h worker, ucp_request_t *receive, ucp_tag_t tag,
                            size_t length)
{
    bool is_at_limit = ucp_note_message(worker, ep, UCP_EVENT_ARRIVE, UCP_SERVICE_TAG, tag, length);

    ep->credit.unspent[UCP_SERVICE_TAG] -= (int64_t)length;
    if (ucs_unlikely(is_at_limit || ep->credit.unspent[UCP_SERVICE_TAG] < 0 ||
                     receive->callback.tag != NULL)) {
        end_slowly(ep, receive, length);
    } else {
        atomic_store_explicit(&receive->status, UCS_OK, memory_order_release);
    }
}

static UCS_NOINLINE void take_longer(ucp_ep_h ep, const uct_message_t *message,
                                     ucp_request_t *receive, ucp_tag_t tag)
{
    ucs_copy(receive->buffer.data, message->data, message->length);
    match_plainly(receive, tag, ep->origin.key, message->length);
    end_plainly(ep, ep->worker, receive, tag, message->length);
}

/* A short message for a plain receive with no callback calls nothing, and so saves no registers. */
void ucp_tag_on_message(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_worker_h worker = ep->worker;
    size_t length = message->length;
    ucp_request_t *receive;
    ucs_list_t *queue;
    ucp_tag_t tag;

    UCP_READ_HEADER(tag, message);
    queue = ucp_match_obvious_queue(&worker->tags, tag);
    if (ucs_unlikely(queue == NULL || ucs_list_is_empty(queue) ||
                     !is_plain_match(ucp_request_at(queue->next), tag, length))) {
        deliver(ep, message, tag);
        return;
    }
    receive = ucp_request_at(queue->next);
    if (length > UCS_CACHE_LINE) {
        take_longer(ep, message, receive, tag);
        return;
    }
    ucs_copy_short(receive->buffer.data, message->data, length);
    match_plainly(receive, tag, ep->origin.key, length);
    end_plainly(ep, worker, receive, tag, length);
}

/*
 * Takes the messages that have the first one's tag, while plain receives with no callback wait for
 * them. The queue and the counts then change once for all. Events would have to be recorded one by
 * one, so this is only for a worker whose recorder is swamped.
 */
UCS_INLINE unsigned take_run(ucp_ep_h ep, const uct_message_t *first, unsigned count, size_t stride,
                             size_t length)
{
    const char *header = first->header.data;
    const char *data = first->data;
    uint64_t origin = ep->origin.key;
    ucs_list_t *queue, *link;
    size_t *posted;
    unsigned taken;
    ucp_tag_t tag;

    memcpy(&tag, header, sizeof(tag));
    queue = ucp_match_obvious_queue(&ep->worker->tags, tag);
    if (queue == NULL || ucs_list_is_empty(queue)) {
        return 0;
    }
    link = queue->next;
    posted = ucp_request_at(link)->receive.count;
    for (taken = 0; taken < count && link != queue; taken++, header += stride, data += stride) {
        ucp_request_t *receive = ucp_request_at(link);

        if (ucs_unlikely(memcmp(header, &tag, sizeof(tag)) != 0 ||
                         !is_plain_match(receive, tag, length) || receive->callback.tag != NULL)) {
            break;
        }
        link = link->next; /* once the status is set, another thread may reuse the request */
        ucs_copy_short(receive->buffer.data, data, length);
        fill_in(receive, tag, origin, length);
        atomic_store_explicit(&receive->status, UCS_OK, memory_order_release);
    }
    ucs_list_cut_before(queue, link);
    *posted -= taken;
    ep->diag.messages[UCP_EVENT_ARRIVE] += taken;
    ep->credit.unspent[UCP_SERVICE_TAG] -= (int64_t)(taken * length);
    return taken;
}

unsigned ucp_tag_on_run(ucp_ep_h ep, const uct_message_t *first, unsigned count, size_t stride)
{
    size_t length = first->length;

    if (!ep->worker->diag.recorder.is_swamped || ep->open == NULL || length > UCS_CACHE_LINE ||
        ep->credit.unspent[UCP_SERVICE_TAG] < (int64_t)(count * length)) {
        return 0;
    }
    return length == sizeof(uint64_t) ? take_run(ep, first, count, stride, sizeof(uint64_t))
                                      : take_run(ep, first, count, stride, length);
}

void ucp_tag_on_envelope(ucp_ep_h ep, const ucp_notice_t *notice)
{
    ucp_tag_queues_t *queues = &ep->worker->tags;
    ucp_request_t *receive = ucp_match_take_receive(queues, notice->key.word, ep->origin.key);

    if (receive == NULL || ucp_request_awaits_stream(receive)) {
        keep(ucp_stored_expect(ep, &queues->arrivals, notice, ucp_stored_on_body), receive);
        return;
    }
    receive->mark = notice->source.mark;
    if (notice->is_announced) {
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
    ucp_stored_t *stored;
    uint64_t id;

    UCP_READ_HEADER(id, message);
    stored = id != UCS_NO_ID ? ucp_match_find_send(ep, id) : NULL;
    if (stored != NULL && stored->ep == ep && stored->status == UCS_OK) {
        ucp_match_claim(ep->worker, stored);
        ucp_stored_free(stored);
        ucp_pacing_note_answered(ep);
        ucp_send_done(ep, id, UCS_ERR_CANCELED, 0);
    }
}

void ucp_tag_discard_from(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;

    for (ucp_stored_t *stored;
         (stored = ucp_match_find_message(&worker->tags, 0, 0, ep->origin.key)) != NULL;) {
        ucp_match_claim(worker, stored);
        ucp_stored_discard(stored);
    }
}

void ucp_tag_drop_unmatched(ucp_worker_h worker)
{
    ucs_list_t *arrivals = &worker->tags.arrivals;
    size_t bytes = 0;

    ucs_list_for_each (link, arrivals) {
        bytes += ucp_stored_at(link)->length;
    }
    if (!ucs_list_is_empty(arrivals) && !worker->is_quiet &&
        !ucs_events_inherited(&worker->events)) {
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
