#include <ucp/proto/rendezvous.h>

#define STOP_POLL_SECONDS 0.1

void ucp_rendezvous_fetch(ucp_request_t *receive, const ucp_source_t *source)
{
    ucp_ep_h ep = receive->ep;
    const ucp_protocol_t *protocol;

    if (ep->open == NULL) {
        ucp_request_complete(receive, ep->status);
        return;
    }
    if (receive->total == 0) {
        ucp_send_done(ep, source->send_id, UCS_OK, 0);
        ucp_request_complete(receive, receive->result);
        return;
    }
    protocol = ucp_fetch_protocol(ucp_fetch_path(receive, source), receive, receive->total);
    ucs_trace("receiving %zu bytes from %s by %s", receive->total, ep->peer, protocol->name);
    receive->peer_id = source->send_id;
    receive->recalls = ep->receive.recalls;
    receive->copy.remote = source->address;
    receive->copy.remote_keys =
        source->remote_keys != NULL ? *source->remote_keys : (uct_remote_keys_t){0};
    protocol->fetch(receive);
}

void ucp_rendezvous_clear(ucp_request_t *receive, uint64_t address)
{
    ucp_clear_t clear = {receive->peer_id, .length = receive->total, .address = address};
    bool has_remote_keys =
        address != 0 && ucp_request_register(receive, receive->total, UCT_MAY_READ | UCT_MAY_WRITE);

    if (ucp_request_expect_answer(receive) != UCS_OK) {
        ucp_ep_fail(receive->ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return;
    }
    clear.receive_id = receive->id;
    receive->exposure = address != 0 ? UCP_BUFFER_PINNED : UCP_BUFFER_PRIVATE;
    ucp_request_move(receive, UCP_REQUEST_RECEIVING);
    ucp_send_control_with(
        receive->ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_CLEAR, clear),
        (uct_bytes_t){&receive->copy.remote_keys, has_remote_keys ? sizeof(uct_remote_keys_t) : 0});
}

ucp_request_t *ucp_rendezvous_take_answer(ucp_ep_h ep, uint64_t send_id, uint64_t receive_id,
                                          size_t length)
{
    ucp_request_t *send = ucp_find_request(ep, send_id, UCS_BIT(UCP_REQUEST_ANNOUNCED));

    if (send == NULL) {
        return NULL;
    }
    if (length > send->buffer.length || send->offset != send->total) {
        ucp_reject_message(ep, "a request for data that was not announced");
        return NULL;
    }
    ucp_request_expect_no_answer(send);
    ucs_list_remove(&send->entry.link); /* from `unreleased`, if the answer came first */
    ucp_request_move(send, UCP_REQUEST_ACTIVE);
    send->exposure = UCP_BUFFER_PRIVATE;
    send->peer_id = receive_id;
    send->offset = 0;
    send->total = length;
    send->trailer = 0;
    return send;
}

const void *ucp_rendezvous_find_source(uct_conn_t *conn, uint64_t id, size_t length)
{
    ucp_ep_h ep = conn->owner;
    const ucp_request_t *send = ucs_id_table_find(&ep->worker->request_ids, id);

    return send != NULL && send->ep == ep && send->exposure == UCP_BUFFER_EXPOSED &&
                   length <= send->buffer.length
               ? send->buffer.data
               : NULL;
}

void ucp_on_clear(ucp_ep_h ep, const uct_message_t *message)
{
    uct_remote_keys_t remote_keys = {0};
    ucp_request_t *send;
    ucp_clear_t clear;

    UCP_READ_HEADER(clear, message);
    ucp_read_payload(&remote_keys, sizeof(remote_keys), message);
    send = ucp_rendezvous_take_answer(ep, clear.send_id, clear.receive_id, clear.length);
    if (send == NULL) {
        return;
    }
    if (clear.address != 0 && !(send->flags & UCP_REQUEST_WITHDRAWN) &&
        ucp_ep_path(ep, ucp_ep_may_copy(ep, &send->buffer))->can_copy) {
        ucp_rendezvous_write(send, clear.address, &remote_keys);
    } else {
        ucp_rendezvous_send_data(send);
    }
}

static ucs_status_t step_confirm(ucp_request_t *request)
{
    ucp_done_t done = {request->peer_id, UCS_OK, 0};

    return ucp_step_header(request, UCP_HEADER(UCP_MSG_DONE, done));
}

void ucp_rendezvous_confirm(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    ucp_send_post(request, UCP_QUEUE_CONTROL, step_confirm);
    if (!ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_CONTROL])) {
        ep->send.has_unsent_confirmation = true;
        ucp_ep_schedule(ep);
    }
}

void ucp_rendezvous_bypass_stopped_peer(ucp_ep_h ep)
{
    ucs_list_t *control = &ep->send.queues[UCP_QUEUE_CONTROL];
    ucs_list_t finished;

    ep->send.has_unsent_confirmation &= !ucs_list_is_empty(control);
    if (!ep->send.has_unsent_confirmation) {
        return;
    }
    if (!uct_is_peer_stopped(ep->open)) {
        ucs_timer_start(&ep->worker->events, &ep->timer, STOP_POLL_SECONDS);
        return;
    }
    ep->send.has_unsent_confirmation = false;
    ucs_list_init(&finished);
    ucs_list_for_each (link, control) {
        if (ucp_request_at(link)->state == UCP_REQUEST_CONFIRMING) {
            ucs_list_remove(link);
            ucs_list_append(&finished, link);
        }
    }
    for (ucs_list_t *link; (link = ucs_list_pop(&finished)) != NULL;) {
        ucp_request_t *receive = ucp_request_at(link);

        ucp_send_done(ep, receive->peer_id, UCS_OK, 0);
        ucp_request_complete(receive, receive->result);
    }
}
