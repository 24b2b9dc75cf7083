/* Control messages, which need a request only if they must wait. */
#include <ucp/proto/send.h>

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

static ucs_status_t step_question(ucp_request_t *request)
{
    ucs_status_t status =
        ucp_pacing_allows(request->ep) ? step_control(request) : UCS_ERR_NO_RESOURCE;

    if (status == UCS_OK) {
        ucp_pacing_note_asked(request->ep);
    }
    return status;
}

bool ucp_send_pump(ucp_ep_h ep, ucp_queue_t queue)
{
    if (ep->open == NULL || ep->open->transport->retry == NULL) {
        return false;
    }
    ep->open->transport->retry(ep->open);
    ucs_list_for_each (link, &ep->send.queues[queue]) {
        ucp_request_t *request = ucp_request_at(link);

        if (request->step != step_control || request->callback.send != NULL) {
            break;
        }
        if (step_control(request) != UCS_OK) {
            return true;
        }
        ucs_list_remove(link);
        request->flags &= ~UCP_REQUEST_SENDING;
        ucp_request_settle(request);
    }
    ucp_send_push(ep);
    return false;
}

void ucp_send_post_control(ucp_request_t *request, ucp_queue_t queue, uct_header_t header,
                           uct_bytes_t payload)
{
    ucs_copy(request->control.bytes, header.data, header.length);
    ucs_copy(request->control.bytes + header.length, payload.data, payload.length);
    request->control.payload_length = payload.length;
    request->control.header = (uct_header_t){request->control.bytes, header.length, header.id};
    ucp_send_post(request, queue, queue == UCP_QUEUE_QUESTIONS ? step_question : step_control);
}

void ucp_send_push(ucp_ep_h ep)
{
    if (ep->open != NULL && ep->open->transport->push != NULL) {
        ep->open->transport->push(ep->open);
    }
}

static void enqueue(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header, uct_bytes_t payload)
{
    ucp_request_t *request = ucp_request_start_internal(ep->worker, NULL, NULL);

    if (request == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return;
    }
    ucp_ep_adopt(ep, &ep->operations, request);
    ucp_send_post_control(request, queue, header, payload);
}

void ucp_send_control_with(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header, uct_bytes_t payload)
{
    if (ep->state > UCP_EP_OPEN) {
        return;
    }
    if (ep->open != NULL && ucs_list_is_empty(&ep->send.queues[queue])) {
        ucs_status_t status = send_header(ep, header, payload);

        if (status == UCS_INPROGRESS && !ep->worker->is_dispatching) {
            ucp_send_push(ep);
        }
        if (status != UCS_ERR_NO_RESOURCE) {
            return;
        }
    }
    if (!ucp_pacing_enforce(ep)) {
        enqueue(ep, queue, header, payload);
    }
}

void ucp_send_control(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header)
{
    ucp_send_control_with(ep, queue, header, (uct_bytes_t){NULL, 0});
}

/* It must not wait in the control queue, where it would hold up the PONG that the peer needs. */
void ucp_send_question(ucp_ep_h ep, ucp_message_id_t kind, uint64_t id)
{
    if (ucp_pacing_allows(ep) && ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_QUESTIONS])) {
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(kind, id));
        ucp_pacing_note_asked(ep);
    } else if (ep->state <= UCP_EP_OPEN) {
        enqueue(ep, UCP_QUEUE_QUESTIONS, UCP_HEADER(kind, id), (uct_bytes_t){NULL, 0});
    }
}

void ucp_send_done(ucp_ep_h ep, uint64_t id, ucs_status_t status, uint64_t value)
{
    ucp_done_t done = {id, status, value};

    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_DONE, done));
}
