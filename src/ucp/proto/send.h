/*
 * The sending side. A request waits in one of its endpoint's queues and is asked to `step` while
 * the transport has room. It completes once the transport is done with it and no answer is due.
 */
#ifndef UCP_PROTO_SEND_H
#define UCP_PROTO_SEND_H

#include <ucp/core/ep_path.h>
#include <ucp/core/recorder.h>
#include <ucp/proto/pacing.h>

extern const ucp_protocol_t ucp_eager_inline, ucp_eager_streamed;

/* Queues an adopted request, connects if need be, and sends at once what can be. */
void ucp_send_post(ucp_request_t *request, ucp_queue_t queue,
                   ucs_status_t (*step)(ucp_request_t *request));

/* Sends a message that is only a header, or little more. Out of memory fails the endpoint. */
void ucp_send_control(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header);
void ucp_send_control_with(ucp_ep_h ep, ucp_queue_t queue, uct_header_t header,
                           uct_bytes_t payload);
/* Sends such a message by an adopted request, which completes once the message has left. */
void ucp_send_post_control(ucp_request_t *request, ucp_queue_t queue, uct_header_t header,
                           uct_bytes_t payload);
/* Sends a cancel or a recall of the send with this id, as soon as pacing allows. */
void ucp_send_question(ucp_ep_h ep, ucp_message_id_t kind, uint64_t id);
void ucp_send_done(ucp_ep_h ep, uint64_t id, ucs_status_t status, uint64_t value);

/* Has the transport write what it has gathered, since progress may never be called again. */
void ucp_send_push(ucp_ep_h ep);

/*
 * Sends the control messages at the front of a queue, if there is room by now, and runs no
 * callback. Returns true if the next one is held back only for want of room.
 */
bool ucp_send_pump(ucp_ep_h ep, ucp_queue_t queue);

/* Sends what waits. May run callbacks, so the worker must be dispatching. */
void ucp_send_resume(ucp_ep_h ep);
/* For a request that has sent its last message: it completes once the transport is done. */
void ucp_send_await_release(ucp_request_t *request, const uct_conn_t *conn);
/* Completes the requests whose bytes the transport is done with, and sends nothing. */
void ucp_send_collect_released(ucp_ep_h ep);

/* A step gives UCS_ERR_NO_RESOURCE to wait for room, and this if a copy now has its request. */
#define UCP_STEP_DETACHED UCS_ERR_NO_PROGRESS

/* A step that puts its request at the end of another queue, and has this result. */
#define UCP_STEP_MOVED UCS_ERR_BUSY
ucs_status_t ucp_send_move(ucp_request_t *request, ucp_queue_t queue,
                           ucs_status_t (*step)(ucp_request_t *request));

/* One step: the next piece of the request's bytes, under this header. */
ucs_status_t ucp_send_piece(ucp_request_t *request, uct_header_t header);

/* Turns a transport's result for a request's last message into the result of its step. */
static inline ucs_status_t ucp_step_result(ucs_status_t sent)
{
    return sent == UCS_INPROGRESS ? UCS_OK : sent;
}

/* A step's result for sending the request's last message, which is only a header. */
static inline ucs_status_t ucp_step_header(const ucp_request_t *request, uct_header_t header)
{
    uct_conn_t *conn = request->ep->open;

    return ucp_step_result(conn->transport->send(conn, header, NULL, 0));
}

/* uct_pack_t for a request: its data, and then its trailer. Moves its offset on. */
size_t ucp_send_pack(void *source, void *to, size_t room);

/* The steps of a message with an envelope, whose id is UCP_MSG_EAGER or UCP_MSG_ANNOUNCE. */
ucs_status_t ucp_send_envelope(ucp_request_t *request, ucp_message_id_t id);

/* The first step of tagged and active messages, which chooses their protocol. */
ucs_status_t ucp_send_message(ucp_request_t *request);

/* Copies the messages ahead of a flush that wait for credit, so that their buffers are free. */
ucs_status_t ucp_send_buffer_held_back(ucp_request_t *marker);

/* Makes the request of a public send. If `*request_p` is NULL, the caller returns the result. */
ucs_status_ptr_t ucp_send_start(ucp_ep_h ep, ucp_operation_t operation, const void *data,
                                size_t count, const ucp_request_param_t *param,
                                ucp_request_t **request_p);

void ucp_send_cancel(ucp_request_t *request);

void ucp_on_writable(uct_conn_t *conn);

UCS_INLINE bool ucp_send_has_parked(ucp_ep_h ep, ucp_service_t service)
{
    return service != UCP_SERVICE_STREAM &&
           !ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_PARKED + service]);
}

/* Whether bytes can go as one message now, overtaking nothing. A gathered one needs a request. */
UCS_INLINE bool ucp_send_is_direct(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    return length < ep->send.inline_below[service] && ep->credit.available[service] > 0 &&
           (service == UCP_SERVICE_STREAM ||
            ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_SENDS])) &&
           ep->diag.messages[UCP_EVENT_SEND] < ep->send.direct_until[service] &&
           ep->worker->spare_requests != NULL;
}

/* The result of a public call whose message the transport has gathered, and not yet written. */
ucs_status_ptr_t ucp_send_return_gathered(ucp_ep_h ep, ucp_service_t service, ucp_key_t key,
                                          size_t length, const ucp_request_param_t *param);

/* The hot path of the three services. False if the message needs a request after all. */
UCS_INLINE bool ucp_send_bytes_directly(ucp_ep_h ep, ucp_service_t service, ucp_key_t key,
                                        const void *data, size_t length,
                                        const ucp_request_param_t *param, ucs_status_ptr_t *result)
{
    uint64_t word = key.word; /* stored whole, or the transport's load of it would stall */
    uct_header_t header = {&word, service == UCP_SERVICE_STREAM ? 0 : sizeof(key), service};
    ucs_status_t status;

    if (ucs_unlikely(!ucp_send_is_direct(ep, service, length))) {
        return false;
    }
    status = ep->open->transport->send(ep->open, header, data, length);
    if (ucs_unlikely(status == UCS_ERR_NO_RESOURCE)) {
        return false;
    }
    ep->credit.available[service] -= (int64_t)length;
    ucp_record_message(ep, UCP_EVENT_SEND, service, key.word, length);
    *result = ucs_likely(status == UCS_OK)
                  ? ucp_request_succeed(ep->worker, param)
                  : ucp_send_return_gathered(ep, service, key, length, param);
    return true;
}

UCS_INLINE bool ucp_send_directly(ucp_ep_h ep, ucp_service_t service, ucp_key_t key,
                                  const void *data, size_t count, const ucp_request_param_t *param,
                                  ucs_status_ptr_t *result)
{
    size_t length;

    return ucs_likely(ucp_is_plain(ep->worker, data, count, param, &length)) &&
           ucp_send_bytes_directly(ep, service, key, data, length, param, result);
}

/* Posts a started send, and gives the public call's result. */
ucs_status_ptr_t ucp_send_post_and_return(ucp_request_t *request, const ucp_request_param_t *param,
                                          ucp_queue_t queue,
                                          ucs_status_t (*step)(ucp_request_t *request));

/* Hands the first `total` bytes of the request's buffer to the transport's copy. */
void ucp_copy_start(ucp_request_t *request, uct_copy_t copy);

/* The request of a finished copy; NULL if the connection failed, whose end completes it. */
ucp_request_t *ucp_copy_end(uct_copy_t *copy, ucs_status_t status);

#endif
