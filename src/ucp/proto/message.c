/* A tagged or active message on its way out: its credit, its protocol and its envelope. */
#include <ucp/proto/rendezvous.h>

#include <ucp/proto/credit.h>

static ucs_status_t step_more(ucp_request_t *request)
{
    ucs_status_t status = ucp_send_piece(request, UCP_NO_HEADER(UCP_MSG_MORE));
    ucp_ep_h ep = request->ep;

    if (status != UCS_OK) {
        return status;
    }
    ep->is_mid_message = false;
    if (ucp_send_has_parked(ep, UCP_SERVICE_TAG) || ucp_send_has_parked(ep, UCP_SERVICE_AM)) {
        ucp_ep_schedule(ep); /* another queue may have waited for this */
    }
    if ((request->flags & UCP_REQUEST_OWES_CANCEL) && request->id != UCS_NO_ID) {
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_CANCEL, request->id));
    }
    return UCS_OK;
}

/* The body then begins in the next message. */
static ucs_status_t send_with_pass(ucp_request_t *request, uct_header_t header)
{
    uct_conn_t *conn = request->ep->open;
    ucs_status_t status =
        conn->transport->send(conn, header, &request->copy.pass, sizeof(uct_pass_t));

    if (status == UCS_ERR_NO_RESOURCE) {
        return status;
    }
    return request->total > 0 ? UCS_INPROGRESS : UCS_OK;
}

ucs_status_t ucp_send_envelope(ucp_request_t *request, ucp_message_id_t id)
{
    bool is_announcement = id == UCP_MSG_ANNOUNCE;
    ucp_envelope_t envelope = {{request->entry.key},
                               request->buffer.length,
                               .service = request->send.service,
                               .is_on_gpu =
                                   is_announcement && ucp_buffer_is_on_device(&request->buffer),
                               .is_deferred = request->send.is_deferred};
    ucs_status_t status;

    if ((is_announcement || request->send.is_synchronous) &&
        ucp_request_expect_answer(request) != UCS_OK) {
        return UCS_ERR_NO_MEMORY;
    }
    envelope.id = request->id;
    if (is_announcement && ucp_buffer_is_host_piece(&request->buffer) &&
        request->ep->open->no_copy_reason == NULL) {
        envelope.address = (uintptr_t)request->buffer.data;
        envelope.has_pass = request->ep->open->transport->lend != NULL &&
                            ucp_table_find(&ucp_ep_path(request->ep, true)->fetches,
                                           envelope.length) == &ucp_rendezvous_get &&
                            envelope.length > 0 &&
                            ucp_rendezvous_lend(request, envelope.length, false);
    }
    status = envelope.has_pass ? send_with_pass(request, UCP_HEADER(id, envelope))
                               : ucp_send_piece(request, UCP_HEADER(id, envelope));
    if (status == UCS_ERR_NO_RESOURCE) {
        ucp_request_expect_no_answer(request); /* the next try may choose another protocol */
    } else {
        ucp_record_envelope(request->ep, UCP_EVENT_SEND, id, &envelope);
        request->step = step_more;
        request->ep->is_mid_message = status == UCS_INPROGRESS;
        request->flags |= UCP_REQUEST_ANNOUNCED | (is_announcement ? UCP_REQUEST_OFFERS_DATA : 0);
    }
    return status;
}

/*
 * Whether a peer is near changes from moment to moment, and a program must not notice. So a send
 * that is eager for that reason alone still waits for its match, as the rendezvous would have.
 */
static const ucp_protocol_t *choose_protocol(ucp_request_t *request, size_t length)
{
    ucp_ep_h ep = request->ep;
    const ucp_path_t *path = ucp_buffer_is_on_device(&request->buffer)
                                 ? &ep->lane->device_path
                                 : ucp_ep_path(ep, ucp_buffer_is_host_piece(&request->buffer));
    const ucp_protocol_t *protocol = ucp_table_find(&path->sends, length);

    if (protocol->send != NULL || request->send.service != UCP_SERVICE_TAG) {
        return protocol;
    }
    if (request->send.is_hasty && length < path->hasty_below) {
        return &ucp_eager_streamed;
    }
    if (ep->open->is_near && ep->credit[UCP_SERVICE_TAG] > 0) {
        request->send.is_synchronous = true;
        return ucp_table_find(&path->near_sends, length);
    }
    return protocol;
}

#define LACKS_CREDIT UCS_ERR_EXCEEDS_LIMIT

static ucs_status_t send_if_allowed(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    ucp_service_t service = request->send.service;
    size_t length = request->buffer.length + request->trailer;
    const ucp_protocol_t *protocol =
        request->send.protocol != NULL ? request->send.protocol : choose_protocol(request, length);
    bool is_eager = protocol->send != NULL;
    ucs_status_t status;

    request->send.is_deferred = false;
    if (is_eager && !ucp_credit_allows(ep, service, length)) {
        if (service != UCP_SERVICE_TAG || !ep->must_announce) {
            return LACKS_CREDIT;
        }
        is_eager = false;
        request->send.is_deferred = !request->send.is_synchronous;
    } else if (request->trailer > 0 && !ucp_credit_allows(ep, service, 0)) {
        return LACKS_CREDIT;
    }
    if (ep->is_mid_message) {
        return UCS_ERR_NO_RESOURCE;
    }
    request->total = is_eager ? length : request->trailer;
    status = is_eager ? protocol->send(request) : ucp_send_envelope(request, UCP_MSG_ANNOUNCE);
    if (status >= 0) {
        if (is_eager || request->trailer > 0) {
            ucp_credit_use(ep, service, is_eager ? length : 0, request->total);
        }
        if (request->id == UCS_NO_ID || service != UCP_SERVICE_TAG) {
            request->flags &= ~UCP_REQUEST_UNMATCHED;
        }
    }
    return status;
}

static ucs_status_t step_parked(ucp_request_t *request)
{
    ucs_status_t status = send_if_allowed(request);

    return status == LACKS_CREDIT ? UCS_ERR_NO_RESOURCE : status;
}

/* A message without credit steps aside, so that it holds up only those of its own service. */
ucs_status_t ucp_send_message(ucp_request_t *request)
{
    ucp_service_t service = request->send.service;
    ucs_status_t status =
        ucp_send_has_parked(request->ep, service) ? LACKS_CREDIT : send_if_allowed(request);

    return status == LACKS_CREDIT ? ucp_send_move(request, UCP_QUEUE_PARKED + service, step_parked)
                                  : status;
}
