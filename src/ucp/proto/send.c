#include <ucp/proto/send.h>

#include <string.h>
#include <ucp/diag/pending.h>
#include <ucp/wireup/wireup.h>

/* Then other endpoints, and what has arrived, get their turn. */
enum { STEPS_PER_TURN = 64 };

enum { DATA_QUEUES = UCP_QUEUES - UCP_QUEUE_REPLIES };

ucs_status_t ucp_request_expect_answer(ucp_request_t *request)
{
    if (request->id == UCS_NO_ID) {
        request->id = ucs_id_table_add(&request->worker->request_ids, request);
    }
    return request->id != UCS_NO_ID ? UCS_OK : ucs_refuse_memory("number a request");
}

void ucp_request_expect_no_answer(ucp_request_t *request)
{
    if (request->id != UCS_NO_ID) {
        ucs_id_table_remove(&request->worker->request_ids, request->id);
        request->id = UCS_NO_ID;
    }
}

void ucp_request_settle(ucp_request_t *request)
{
    if (!(request->flags & UCP_REQUEST_SENDING) && request->id == UCS_NO_ID) {
        ucp_request_complete(request, request->result);
    }
}

static void let_go(ucp_request_t *request)
{
    request->flags &= ~UCP_REQUEST_SENDING;
    ucp_request_settle(request);
}

static void await_release(ucp_request_t *request, const uct_conn_t *conn)
{
    if (conn->released == conn->posted) {
        let_go(request);
    } else {
        request->ticket = conn->posted;
        ucs_list_append(&request->ep->unreleased, &request->entry.link);
    }
}

void ucp_send_collect_released(ucp_ep_h ep)
{
    while (!ucs_list_is_empty(&ep->unreleased) &&
           ucp_request_at(ep->unreleased.next)->ticket <= ep->conn->released) {
        let_go(ucp_request_at(ucs_list_pop(&ep->unreleased)));
    }
}

static void run_queue(ucp_ep_h ep, ucs_list_t *queue)
{
    for (unsigned steps = 0; ep->open != NULL && !ucs_list_is_empty(queue); steps++) {
        ucp_request_t *request = ucp_request_at(queue->next);
        ucs_status_t status;

        if (steps == STEPS_PER_TURN) {
            ucp_ep_schedule(ep);
            return;
        }
        status = request->step(request);
        if (status == UCS_ERR_NO_RESOURCE) {
            return;
        }
        if (status == UCS_INPROGRESS) {
            continue;
        }
        ucs_list_remove(&request->entry.link);
        if (queue == &ep->queues[UCP_QUEUE_STREAM] &&
            !ucs_list_is_empty(&ep->queues[UCP_QUEUE_SENDS])) {
            ucp_ep_schedule(ep); /* a flush may be waiting there */
        }
        if (request->operation >= UCP_OP_PUT && request->operation <= UCP_OP_ATOMIC &&
            queue == &ep->queues[UCP_QUEUE_SENDS]) {
            ucp_count(ep, UCP_EVENT_SEND, UCP_TRAFFIC_PUT + (request->operation - UCP_OP_PUT),
                      request->buffer.length);
        }
        if (status == UCS_OK) {
            await_release(request, ep->conn);
        } else if (status != UCP_STEP_DETACHED) {
            ucp_request_complete(request, status);
        }
    }
}

void ucp_send_resume(ucp_ep_h ep)
{
    ucp_send_collect_released(ep);
    run_queue(ep, &ep->queues[UCP_QUEUE_CONTROL]);
    ep->turn = (ep->turn + 1) % DATA_QUEUES;
    for (unsigned i = 0; i < DATA_QUEUES; i++) {
        run_queue(ep, &ep->queues[UCP_QUEUE_REPLIES + (ep->turn + i) % DATA_QUEUES]);
    }
}

void ucp_on_writable(uct_conn_t *conn)
{
    ucp_ep_h ep = conn->owner;

    if (ep->state == UCP_EP_CONNECTING) {
        ucp_ep_open(ep);
    }
    if (ep->open != NULL) {
        ucp_send_resume(ep);
    }
}

/* Only a request that is alone in its queue is run, so no other's callback runs in here. */
void ucp_send_post(ucp_request_t *request, ucp_queue_t queue,
                   ucs_status_t (*step)(ucp_request_t *request))
{
    ucp_ep_h ep = request->ep;
    bool is_alone = ucs_list_is_empty(&ep->queues[queue]);

    request->step = step;
    request->flags |= UCP_REQUEST_SENDING;
    ucs_list_append(&ep->queues[queue], &request->entry.link);
    if (ucs_unlikely(ep->state == UCP_EP_IDLE)) {
        ucp_ep_connect(ep);
    }
    if (is_alone) {
        run_queue(ep, &ep->queues[queue]);
    }
}

/* An atomic counts as written only once it has left, or a flush ahead of it would confirm it. */
static ucs_status_t send_header(ucp_ep_h ep, uct_header_t header, uct_bytes_t payload)
{
    ucs_status_t status = ep->open->transport->send(ep->open, header, payload.data, payload.length);

    if (header.id == UCP_MSG_ATOMIC && status != UCS_ERR_NO_RESOURCE) {
        ep->rma.written++;
        ucp_count(ep, UCP_EVENT_SEND, UCP_TRAFFIC_ATOMIC,
                  ((const ucp_atomic_t *)header.data)->access.width);
    }
    return status;
}

static ucs_status_t step_control(ucp_request_t *request)
{
    uct_bytes_t payload = {request->control.bytes + request->control.header.length,
                           request->control.payload_length};

    return ucp_step_result(send_header(request->ep, request->control.header, payload));
}

void ucp_send_push(ucp_ep_h ep)
{
    if (ep->open != NULL && ep->open->transport->push != NULL) {
        ep->open->transport->push(ep->open);
    }
}

void ucp_send_control_with(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header, uct_bytes_t payload)
{
    ucp_request_t *request;

    if (ep->state > UCP_EP_OPEN) {
        return;
    }
    if (ep->open != NULL && ucs_list_is_empty(&ep->queues[queue])) {
        ucs_status_t status = send_header(ep, header, payload);

        if (status == UCS_INPROGRESS && !ep->worker->is_dispatching) {
            ucp_send_push(ep);
        }
        if (status != UCS_ERR_NO_RESOURCE) {
            return;
        }
    }
    request = ucp_request_start_internal(ep->worker, NULL, NULL);
    if (request == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return;
    }
    ucs_copy(request->control.bytes, header.data, header.length);
    ucs_copy(request->control.bytes + header.length, payload.data, payload.length);
    request->control.payload_length = payload.length;
    request->control.header = (uct_header_t){request->control.bytes, header.length, header.id};
    ucp_ep_adopt(ep, &ep->operations, request);
    ucp_send_post(request, queue, step_control);
}

void ucp_send_control(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header)
{
    ucp_send_control_with(ep, queue, header, (uct_bytes_t){NULL, 0});
}

void ucp_send_done(ucp_ep_h ep, uint64_t id, ucs_status_t status, uint64_t value)
{
    ucp_done_t done = {id, status, value};

    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_DONE, done));
}

size_t ucp_send_pack(void *source, void *to, size_t room)
{
    ucp_request_t *request = source;
    size_t data_length = request->total - request->trailer;
    size_t packed = 0;

    if (request->offset < data_length) {
        packed = ucp_buffer_pack(&request->buffer, request->offset, to,
                                 ucs_min(room, data_length - request->offset));
        request->offset += packed;
    }
    if (request->offset >= data_length && packed < room) {
        memcpy((char *)to + packed,
               (const char *)request->send.header + (request->offset - data_length), room - packed);
        request->offset += room - packed;
        packed = room;
    }
    return packed;
}

ucs_status_t ucp_send_piece(ucp_request_t *request, uct_header_t header)
{
    ucp_ep_h ep = request->ep;
    const uct_transport_t *transport = ep->open->transport;
    const ucp_path_t *path = ucp_buffer_is_on_device(&request->buffer) ? &ep->lane->device_path
                                                                       : &ep->lane->paths[false];
    size_t start = request->offset;
    size_t data_length = request->total - request->trailer;
    size_t adjacent =
        ucp_buffer_is_contiguous(&request->buffer) && start < data_length ? data_length - start : 0;
    size_t length = ucs_min(request->total - start, ucp_path_piece(path, request->total));
    bool borrows = adjacent >= path->zcopy_from;
    ucs_status_t status;

    if (borrows || (length > 0 && length <= adjacent)) {
        length = borrows ? ucs_min(adjacent, path->costs.max_zcopy) : length;
        status = (borrows ? transport->send_zcopy : transport->send)(
            ep->open, header, (const char *)request->buffer.data + start, length);
        request->offset += status != UCS_ERR_NO_RESOURCE ? length : 0;
    } else {
        status = transport->send_packed(ep->open, header, ucp_send_pack, request, length);
    }
    if (status == UCS_ERR_NO_RESOURCE) {
        return status;
    }
    if (ucs_unlikely(request->offset == start && length > 0)) {
        ucp_ep_fail(
            ep, UCS_ERR_INVALID_PARAM,
            request->buffer.kind == UCP_BUFFER_GENERIC
                ? "a generic datatype's pack gave no bytes before its packed size was reached"
                : "the GPU memory of a message could not be read");
    }
    return request->offset == request->total ? UCS_OK : UCS_INPROGRESS;
}

ucs_status_ptr_t ucp_send_return_gathered(ucp_ep_h ep, ucp_service_t service, ucp_key_t key,
                                          size_t length, const ucp_request_param_t *param)
{
    ucp_request_t *request;

    if (ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        ucp_send_push(ep);
        return ucp_request_skip(ep->worker, param);
    }
    request = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    request->operation = UCP_OP_TAG_SEND + service;
    request->entry.key = key.word;
    request->buffer.length = length;
    ucp_ep_adopt(ep, &ep->operations, request);
    request->flags |= UCP_REQUEST_SENDING;
    await_release(request, ep->open);
    return ucp_request_return(request, param);
}

ucs_status_ptr_t ucp_send_start(ucp_ep_h ep, ucp_operation_t operation, const void *data,
                                size_t count, const ucp_request_param_t *param,
                                ucp_request_t **request_p)
{
    static const struct {
        uint64_t feature;
        const char *call;
    } needs[] = {
        [UCP_OP_TAG_SEND] = {UCP_FEATURE_TAG, "a tagged send"},
        [UCP_OP_AM_SEND] = {UCP_FEATURE_AM, "an active message"},
        [UCP_OP_STREAM_SEND] = {UCP_FEATURE_STREAM, "ucp_stream_send_nbx"},
        [UCP_OP_PUT] = {UCP_FEATURE_RMA, "a put"},
        [UCP_OP_GET] = {UCP_FEATURE_RMA, "a get"},
    };
    ucs_status_t status =
        ucp_context_require(ep->worker->context, needs[operation].feature, needs[operation].call);
    ucp_request_t *request;

    *request_p = NULL;
    if (status != UCS_OK || ep->status != UCS_OK) {
        return ucp_request_refuse(ep->worker, param, status != UCS_OK ? status : ep->status);
    }
    request = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    request->operation = operation;
    status = ucp_buffer_open(ep->worker, &request->buffer, data, count, param,
                             operation == UCP_OP_GET ? UCP_TO_UNPACK : UCP_TO_PACK);
    if (status != UCS_OK) {
        return ucp_request_abort(request, param, status);
    }
    ucp_ep_adopt(ep, &ep->operations, request);
    *request_p = request;
    return NULL;
}

ucs_status_ptr_t ucp_send_finish_call(ucp_request_t *request, const ucp_request_param_t *param,
                                      ucp_queue_t queue,
                                      ucs_status_t (*step)(ucp_request_t *request))
{
    if (ucs_unlikely(ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))) {
        ucp_ep_connect(request->ep);
        return ucp_request_abort(request, param, UCS_ERR_NO_RESOURCE);
    }
    request->flags |= UCP_REQUEST_UNMATCHED;
    ucp_record_start(request, ucp_operation_tag(request));
    ucp_send_post(request, queue, step);
    return ucp_request_return(request, param);
}

/* Of the requests that have sent something, only a tagged one that awaits its match is left. */
void ucp_send_cancel(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    request->flags &= ~UCP_REQUEST_UNMATCHED;
    if (!(request->flags & UCP_REQUEST_ANNOUNCED)) {
        ucp_ep_schedule(ep); /* it may have held up its queue */
        ucp_request_complete(request, UCS_ERR_CANCELED);
    } else {
        /* The receiver can forget a message only when it has all of it. */
        ucp_send_control(ep, request->offset < request->total ? UCP_QUEUE_SENDS : UCP_QUEUE_CONTROL,
                         UCP_HEADER(UCP_MSG_CANCEL, request->id));
    }
}
