/* A tagged or active message on its way out: its credit, its protocol and its envelope. */
#include <ucp/proto/rendezvous.h>

#include <stdlib.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/permit.h>

static ucs_status_t step_more(ucp_request_t *request)
{
    ucs_status_t status = ucp_send_piece(request, UCP_NO_HEADER(UCP_MSG_MORE));
    ucp_ep_h ep = request->ep;

    if (status != UCS_OK) {
        return status;
    }
    ep->send.is_mid_message = false;
    if (ucp_send_has_parked(ep, UCP_SERVICE_TAG) || ucp_send_has_parked(ep, UCP_SERVICE_AM)) {
        ucp_ep_schedule(ep); /* another queue may have waited for this */
    }
    if ((request->flags & UCP_REQUEST_CANCEL_ASKED) && request->id != UCS_NO_ID) {
        ucp_send_question(ep, UCP_MSG_CANCEL, request->id);
    }
    return UCS_OK;
}

/* The body then begins in the next message. */
static ucs_status_t send_with_remote_keys(ucp_request_t *request, uct_header_t header)
{
    uct_conn_t *conn = request->ep->open;
    ucs_status_t status =
        conn->transport->send(conn, header, &request->copy.remote_keys, sizeof(uct_remote_keys_t));

    if (status == UCS_ERR_NO_RESOURCE) {
        return status;
    }
    return request->total > 0 ? UCS_INPROGRESS : UCS_OK;
}

/* Without an address, the receiver asks for a stream. */
static void offer_buffer(ucp_request_t *request, ucp_envelope_t *envelope)
{
    const ucp_path_t *path = ucp_ep_path(request->ep, true);

    if (ucp_conn_needs_registration(request->ep->open) && envelope->length > 0 &&
        ucp_table_find(&path->fetches, envelope->length) == &ucp_rendezvous_get) {
        if (ucp_fetch_protocol(path, request, envelope->length) == &ucp_rendezvous_stream) {
            return;
        }
        envelope->has_remote_keys = ucp_request_register(request, envelope->length, UCT_MAY_READ);
    }
    envelope->address = (uintptr_t)request->buffer.data;
}

ucs_status_t ucp_send_envelope(ucp_request_t *request, ucp_message_id_t id)
{
    bool is_announcement = id == UCP_MSG_ANNOUNCE;
    ucp_envelope_t envelope = {{request->entry.key},
                               request->buffer.length,
                               .service = request->send.service,
                               .mark = request->mark,
                               .is_on_gpu =
                                   is_announcement && ucp_buffer_is_on_gpu(&request->buffer),
                               .is_deferred = request->send.is_deferred};
    ucs_status_t status;

    if ((is_announcement || request->send.is_synchronous) &&
        ucp_request_expect_answer(request) != UCS_OK) {
        return UCS_ERR_NO_MEMORY;
    }
    envelope.id = request->id;
    /* A deferred message's data may yet move to a copy, so the peer must ask for it. */
    if (is_announcement && !envelope.is_deferred && ucp_buffer_is_host_piece(&request->buffer) &&
        request->ep->open->no_copy_reason == NULL) {
        offer_buffer(request, &envelope);
    }
    status = envelope.has_remote_keys ? send_with_remote_keys(request, UCP_HEADER(id, envelope))
                                      : ucp_send_piece(request, UCP_HEADER(id, envelope));
    if (status == UCS_ERR_NO_RESOURCE) {
        ucp_request_expect_no_answer(request); /* the next try may choose another protocol */
    } else {
        ucp_record_envelope(request->ep, UCP_EVENT_SEND, id, &envelope);
        request->step = step_more;
        request->ep->send.is_mid_message = status == UCS_INPROGRESS;
        request->exposure = envelope.address != 0 ? UCP_BUFFER_EXPOSED : UCP_BUFFER_PRIVATE;
        if (request->id != UCS_NO_ID) {
            ucp_request_move(request,
                             is_announcement ? UCP_REQUEST_ANNOUNCED : UCP_REQUEST_AWAITING_MATCH);
        }
    }
    return status;
}

/*
 * What a transport prefers changes from moment to moment, and a program must not notice. So a send
 * that is eager for that reason alone still waits for its match, as the rendezvous would have.
 */
static const ucp_protocol_t *choose_protocol(ucp_request_t *request, size_t length)
{
    ucp_ep_h ep = request->ep;
    const ucp_path_t *path = ucp_send_path(request, ucp_buffer_is_host_piece(&request->buffer));
    const ucp_protocol_t *protocol = ucp_table_find(&path->sends, length);
    const ucp_protocol_t *ahead;

    if (request->send.protocol != NULL) {
        return request->send.protocol;
    }
    if (protocol->send != NULL || request->send.service != UCP_SERVICE_TAG) {
        return protocol;
    }
    if (request->send.completes_early && length < path->early_below) {
        return &ucp_eager_streamed;
    }
    ahead = ucp_table_find(&path->near_sends, length);
    if (ahead->send != NULL && ep->credit.available[UCP_SERVICE_TAG] > 0 &&
        ep->open->transport->prefers_sending(ep->open, length)) {
        request->send.is_synchronous = true;
        return ahead;
    }
    return protocol;
}

#define LACKS_CREDIT UCS_ERR_EXCEEDS_LIMIT

typedef enum { MUST_WAIT, AS_EAGER, AS_ANNOUNCEMENT } form_t;

/* The form in which the peer takes the message now. */
static form_t allowed_form(ucp_request_t *request, bool is_eager)
{
    ucp_ep_h ep = request->ep;
    ucp_service_t service = request->send.service;
    size_t length = request->buffer.length;

    request->send.is_deferred = false;
    if (is_eager && !ucp_credit_allows(ep, service, length + request->trailer)) {
        if (service != UCP_SERVICE_TAG || !ep->credit.must_announce) {
            return MUST_WAIT;
        }
        is_eager = false;
        request->send.is_deferred = !request->send.is_synchronous;
    } else if (is_eager && length > UCP_LONGEST_EAGER) {
        ucp_permit_state_t permit = ucp_permit_ask(ep, service, length);

        if (permit == UCP_PERMIT_ASKED) {
            return MUST_WAIT;
        }
        is_eager = permit == UCP_PERMIT_GRANTED;
    }
    if (!is_eager &&
        (ep->envelopes[service].must_hold ||
         (request->trailer > 0 && !ucp_credit_allows(ep, service, request->trailer)))) {
        return MUST_WAIT;
    }
    return is_eager ? AS_EAGER : AS_ANNOUNCEMENT;
}

static ucs_status_t send_if_allowed(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    ucp_service_t service = request->send.service;
    size_t length = request->buffer.length + request->trailer;
    const ucp_protocol_t *protocol = choose_protocol(request, length);
    form_t form = allowed_form(request, protocol->send != NULL);
    bool is_eager = protocol->send != NULL && form == AS_EAGER;
    ucs_status_t status;

    if (form == MUST_WAIT || !ucp_pacing_allows(ep)) {
        return LACKS_CREDIT;
    }
    if (ep->send.is_mid_message) {
        return UCS_ERR_NO_RESOURCE;
    }
    request->total = is_eager ? length : request->trailer;
    status = is_eager ? protocol->send(request) : ucp_send_envelope(request, UCP_MSG_ANNOUNCE);
    if (status >= 0) {
        if (request->send.is_deferred) {
            request->flags |= UCP_REQUEST_DEFERRED;
            ep->send.deferred++;
        }
        if (is_eager || request->trailer > 0) {
            ucp_credit_use(ep, service, request->total);
        }
        if (request->buffer.length > UCP_LONGEST_EAGER) {
            ucp_permit_use(ep, service);
        }
        if (request->id == UCS_NO_ID) {
            ucp_request_move(request, UCP_REQUEST_ACTIVE);
        }
        ucp_pacing_update(ep);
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

/* The header comes first in the one allocation, which the request then owns. */
static ucs_status_t take_own_copy(ucp_request_t *request, size_t length)
{
    char *copy = malloc(request->trailer + length + 1);
    size_t done = request->flags & UCP_REQUEST_DEFERRED ? request->offset : 0;

    if (copy == NULL) {
        return ucs_refuse_memory("copy a message that must wait");
    }
    for (size_t packed = 1; done < length; done += packed) {
        packed =
            ucp_buffer_pack(&request->buffer, done, copy + request->trailer + done, length - done);
        if (packed == 0) {
            free(copy);
            return UCS_ERR_IO_ERROR;
        }
    }
    if (request->trailer > 0) {
        memcpy(copy, request->send.header, request->trailer);
    }
    if (request->flags & UCP_REQUEST_OWNS_HEADER) {
        free((void *)request->send.header);
    }
    request->send.header = copy;
    request->flags |= UCP_REQUEST_OWNS_HEADER | UCP_REQUEST_BUFFERED;
    if (length > 0) {
        ucp_buffer_close(&request->buffer);
        ucp_buffer_wrap(&request->buffer, copy + request->trailer, length);
    }
    return UCS_OK;
}

ucs_status_t ucp_send_buffer_held_back(ucp_request_t *marker)
{
    const ucs_list_t *start = &marker->ep->operations;
    ucs_list_t *link = marker->ep_link.prev;
    ucs_status_t status = UCS_OK;

    /* An earlier flush has seen to all that is older than its last copy. */
    while (link != start &&
           !(ucs_container_of(link, ucp_request_t, ep_link)->flags & UCP_REQUEST_BUFFERED)) {
        link = link->prev;
    }
    for (link = link->next; status == UCS_OK && link != &marker->ep_link; link = link->next) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, ep_link);
        size_t length = request->buffer.length;

        if (request->flags & UCP_REQUEST_DEFERRED) {
            status = take_own_copy(request, length);
        } else if ((request->flags & UCP_REQUEST_SENDING) && request->step == step_parked) {
            /* The data of a rendezvous is the library's until its request completes, as ever. */
            status = take_own_copy(
                request,
                choose_protocol(request, length + request->trailer)->send != NULL ? length : 0);
        }
    }
    return status;
}
