/* Streams go eagerly, in pieces that each stand alone; credit bounds what waits unread. */
#include <ucp/stream/stream.h>

#include <ucp/proto/credit.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>
#include <ucp/wireup/wireup.h>

static ucs_status_t step(ucp_request_t *request)
{
    size_t start = request->offset;
    ucs_status_t status;

    if (!ucp_credit_allows(request->ep, UCP_SERVICE_STREAM, 1) || !ucp_pacing_allows(request->ep)) {
        return UCS_ERR_NO_RESOURCE;
    }
    status = ucp_send_piece(request, UCP_NO_HEADER(UCP_MSG_STREAM));
    if (status != UCS_ERR_NO_RESOURCE) {
        size_t sent = request->offset - start;

        ucp_credit_use(request->ep, UCP_SERVICE_STREAM, sent);
        ucp_record_message(request->ep, UCP_EVENT_SEND, UCP_SERVICE_STREAM, 0, sent);
        ucp_pacing_update(request->ep);
        ucp_request_move(request, UCP_REQUEST_ACTIVE);
    }
    return status;
}

/* A fence is a marker in the sends queue, so later bytes pass through that queue to their own. */
static bool is_behind_fence(ucp_ep_h ep)
{
    return ep->rma.is_fenced && !ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_SENDS]);
}

static ucs_status_t pass_fence(ucp_request_t *request)
{
    return ucp_send_move(request, UCP_QUEUE_STREAM, step);
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    ucp_request_t *request;
    ucs_status_ptr_t result;

    ep = ucp_ep_enter(ep);
    if (is_behind_fence(ep) ||
        !ucp_send_directly(ep, UCP_SERVICE_STREAM, (ucp_key_t){0}, buffer, count, param, &result)) {
        result = ucp_send_start(ep, UCP_OP_STREAM_SEND, buffer, count, param, &request);
        if (request != NULL) {
            request->ticket = ep->stream.posted++;
            result = is_behind_fence(ep)
                         ? ucp_send_post_and_return(request, param, UCP_QUEUE_SENDS, pass_fence)
                         : ucp_send_post_and_return(request, param, UCP_QUEUE_STREAM, step);
        }
    }
    ucp_worker_leave(ep->worker);
    return result;
}

/* How many of the available bytes it takes: whole units, once there is one. */
static size_t portion(const ucp_request_t *receive, size_t available)
{
    size_t reach = receive->offset + ucs_min(available, receive->total - receive->offset);

    if (reach >= receive->receive.unit && reach < receive->total) {
        reach -= reach % receive->receive.unit;
    }
    return reach - receive->offset;
}

static void fill(ucp_request_t *receive, const void *data, size_t length)
{
    if (receive->result == UCS_OK) {
        receive->result = ucp_buffer_unpack(&receive->buffer, receive->offset, data, length);
    }
    receive->offset += length;
    receive->receive.info.length = receive->offset;
    ucp_request_move(receive, UCP_REQUEST_ACTIVE);
}

static bool is_satisfied(const ucp_request_t *receive)
{
    return receive->offset >= ucs_min(receive->receive.unit, receive->total);
}

void ucp_stream_list_if_readable(ucp_ep_h ep)
{
    if (ep->claim == UCP_EP_HELD && ep->stream.unread > 0) {
        ucs_list_append_once(&ep->worker->readable_eps, &ep->stream.readable_link);
    }
}

void ucp_stream_on_message(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_ep_h reader = ucp_ep_front(ep);
    const char *data = message->data;
    size_t left = message->length;

    ucp_record_message(ep, UCP_EVENT_ARRIVE, UCP_SERVICE_STREAM, 0, left);
    while (left > 0 && !ucs_list_is_empty(&reader->stream.receives)) {
        ucp_request_t *receive = ucp_request_at(reader->stream.receives.next);
        size_t length = portion(receive, left);

        fill(receive, data, length);
        data += length;
        left -= length;
        if (is_satisfied(receive)) {
            ucp_request_complete(receive, receive->result);
        }
    }
    if (left > 0 && reader->claim != UCP_EP_CLOSED && reader->state != UCP_EP_RETIRED) {
        ucp_stored_t *stored =
            ucp_stored_new(ep, UCP_SERVICE_STREAM, &reader->stream.messages, left);

        if (stored != NULL) {
            memcpy(ucp_stored_body(stored), data, left);
            reader->stream.unread += left;
            ucp_credit_note_stored(stored);
            ucp_stream_list_if_readable(reader);
        }
    }
    ucp_credit_spend(ep, UCP_SERVICE_STREAM, message->length);
}

static void count_read(ucp_ep_h ep, size_t length)
{
    ep->stream.unread -= length;
    if (ep->stream.unread == 0) {
        ucs_list_remove(&ep->stream.readable_link);
    }
}

static void read_stored(ucp_ep_h ep, ucp_request_t *receive)
{
    for (size_t wanted = portion(receive, ep->stream.unread); wanted > 0;) {
        ucp_stored_t *stored = ucp_stored_at(ep->stream.messages.next);
        size_t length = ucs_min(wanted, stored->length - stored->consumed);

        fill(receive, ucp_stored_body(stored) + stored->consumed, length);
        count_read(ep, length);
        wanted -= length;
        stored->consumed += length;
        if (stored->consumed == stored->length) {
            ucp_stored_free(stored);
        }
    }
}

static size_t unit_of(const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);

    if (ucp_param_flags(param) & UCP_STREAM_RECV_FLAG_WAITALL) {
        return SIZE_MAX;
    }
    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG
               ? ucs_max(1, datatype >> UCP_DATATYPE_SHIFT)
               : 1;
}

static ucs_status_ptr_t post_receive(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    ucp_request_t *receive = ucp_request_start(ep->worker, param, UCP_REQUEST_STREAM_RECV);
    ucs_status_t status;
    size_t needed;

    if (receive == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    status = ucp_context_require(ep->worker->context, UCP_FEATURE_STREAM, "a stream receive");
    if (status == UCS_OK) {
        status =
            ucp_buffer_open(receive->worker, &receive->buffer, buffer, count, param, UCP_TO_UNPACK);
    }
    receive->receive.unit = unit_of(param);
    needed = ucs_min(receive->receive.unit, receive->buffer.length);
    if (status == UCS_OK && ep->stream.unread < needed) {
        status = ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) ? UCS_ERR_NO_RESOURCE
                                                                       : ucp_ep_end_of_input(ep);
    }
    if (status != UCS_OK) {
        return ucp_request_abort(receive, param, status);
    }
    ucp_ep_adopt(ep, &ep->inbound, receive);
    ucp_request_move(receive, UCP_REQUEST_WAITING);
    ucp_record_start_if_detailed(receive, 0);
    read_stored(ep, receive);
    if (is_satisfied(receive)) {
        *length = receive->offset;
        ucp_request_complete(receive, receive->result);
    } else {
        ucs_list_append(&ep->stream.receives, &receive->entry.link);
        ucp_ep_connect(ep); /* or the peer's end would go unnoticed */
    }
    return ucp_request_return(receive, param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;
    size_t unwanted;

    ep = ucp_ep_enter(ep);
    result = post_receive(ep, buffer, count, length != NULL ? length : &unwanted, param);
    ucp_worker_leave(ep->worker);
    return result;
}

ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p)
{
    ucs_status_t status = ucp_request_check_status(request);

    if (status != UCS_INPROGRESS) {
        *length_p = ucp_request_of(request)->receive.info.length;
    }
    return status;
}

static void *hand_out_oldest(ucp_ep_h ep, size_t *length)
{
    ucp_stored_t *stored = ucp_stored_at(ucs_list_pop(&ep->stream.messages));

    *length = stored->length - stored->consumed;
    if (stored->consumed > 0) {
        memmove(ucp_stored_body(stored), ucp_stored_body(stored) + stored->consumed, *length);
    }
    ucs_list_append(&ep->worker->kept, &stored->link);
    count_read(ep, *length);
    ucp_credit_reconsider(stored->ep, UCP_SERVICE_STREAM);
    return ucp_stored_body(stored);
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucs_status_t status =
        ucp_context_require(ucp_ep_worker(ep)->context, UCP_FEATURE_STREAM, __func__);
    ucs_status_ptr_t result;

    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }
    ep = ucp_ep_enter(ep);
    ucp_ep_connect(ep); /* or the peer's end would go unnoticed */
    result = ep->stream.unread > 0 ? hand_out_oldest(ep, length)
                                   : UCS_STATUS_PTR(ucp_ep_end_of_input(ep));
    ucp_worker_leave(ep->worker);
    return result;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    ucp_worker_h worker = ucp_stored_of(data)->worker;

    (void)ep;
    ucp_worker_enter(worker);
    ucp_stored_free(ucp_stored_of(data));
    ucp_worker_leave(worker);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_STREAM, __func__);
    size_t count = 0;

    (void)flags;
    if (status != UCS_OK) {
        return status;
    }
    ucp_worker_enter(worker);
    for (ucs_list_t *link;
         count < max_eps && (link = ucs_list_pop(&worker->readable_eps)) != NULL;) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, stream.readable_link);

        poll_eps[count++] = (ucp_stream_poll_ep_t){.ep = ep->handle, .user_data = ep->user_data};
    }
    ucp_worker_leave(worker);
    return (ssize_t)count;
}

void ucp_stream_fail_receives(ucp_ep_h ep, ucs_status_t status)
{
    while (!ucs_list_is_empty(&ep->stream.receives)) {
        ucp_request_complete(ucp_request_at(ep->stream.receives.next), status);
    }
}

void ucp_stream_hand_over(ucp_ep_h from, ucp_ep_h to)
{
    ucs_list_move(&to->stream.messages, &from->stream.messages);
    to->stream.unread = from->stream.unread;
    from->stream.unread = 0;
}

void ucp_stream_discard(ucp_ep_h ep)
{
    count_read(ep, ep->stream.unread);
    ucp_stored_free_all(&ep->stream.messages);
}
