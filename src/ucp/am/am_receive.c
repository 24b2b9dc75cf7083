/* Handlers, and the data that they keep or fetch. */
#include <ucp/am/am.h>

#include <stdlib.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/unserved.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

ucs_status_t ucp_am_set_handler(ucp_worker_h worker, unsigned id, ucp_am_handler_t handler)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_AM, "a handler");

    if (status != UCS_OK) {
        return status;
    }
    if (id > UINT16_MAX) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "active message id %u is over %d", id, UINT16_MAX);
    }
    ucp_worker_enter(worker);
    if (id >= worker->am_handler_count) {
        ucp_am_handler_t *grown = reallocarray(worker->am_handlers, id + 1, sizeof(*grown));

        if (grown == NULL) {
            ucp_worker_leave(worker);
            return ucs_refuse_memory("set a handler");
        }
        memset(grown + worker->am_handler_count, 0,
               (id - worker->am_handler_count) * sizeof(*grown));
        worker->am_handlers = grown;
        worker->am_handler_count = id + 1;
    }
    worker->am_handlers[id] = handler;
    ucp_worker_leave(worker);
    return UCS_OK;
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    uint32_t flags = UCP_PARAM(param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS, flags, 0);

    if (!(param->field_mask & UCP_AM_HANDLER_PARAM_FIELD_ID) ||
        !(param->field_mask & UCP_AM_HANDLER_PARAM_FIELD_CB)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "a handler needs its id and its callback");
    }
    return ucp_am_set_handler(
        worker, param->id,
        (ucp_am_handler_t){param->cb, NULL,
                           UCP_PARAM(param, UCP_AM_HANDLER_PARAM_FIELD_ARG, arg, NULL),
                           flags & UCP_AM_FLAG_PERSISTENT_DATA});
}

/* Valid until a handler is set, which a handler may do. */
static const ucp_am_handler_t *find_handler(ucp_worker_h worker, ucp_key_t key)
{
    static const ucp_am_handler_t none;

    return key.am.id < worker->am_handler_count ? &worker->am_handlers[key.am.id] : &none;
}

UCS_INLINE ucs_status_t call_handler(ucp_ep_h ep, ucp_key_t key, const void *header, void *data,
                                     size_t length, uint64_t attributes)
{
    const ucp_am_handler_t *handler = find_handler(ep->worker, key);
    ucp_am_recv_param_t param = {attributes, NULL};

    if (key.am.wants_reply && (handler->callback != NULL || handler->old_callback != NULL)) {
        param.recv_attr |= UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
        param.reply_ep =
            ucp_ep_reply_handle(ucp_ep_front(ep)->claim == UCP_EP_HELD ? ucp_ep_front(ep) : ep);
    }
    if (handler->callback != NULL) {
        return handler->callback(handler->arg, key.am.header_length > 0 ? header : NULL,
                                 key.am.header_length, data, length, &param);
    }
    if (handler->old_callback != NULL && !(attributes & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        return handler->old_callback(handler->arg, data, length, param.reply_ep,
                                     attributes != 0 ? UCP_CB_PARAM_FLAG_DATA : 0);
    }
    if (!ep->worker->is_closing) {
        ucs_warn("dropping an active message from %s: id %u has %s", ep->peer, key.am.id,
                 handler->old_callback == NULL ? "no handler"
                                               : "an old-style handler, which cannot fetch data");
        ucp_note_unhandled(ep, key.am.id);
    }
    return UCS_ERR_NO_ELEM;
}

static void dispose(ucp_stored_t *stored, ucs_status_t verdict)
{
    if (stored->is_announced && !stored->is_spent) {
        ucp_send_done(stored->ep, stored->source.send_id, verdict, 0);
    }
    stored->is_spent = true;
    if (!stored->is_in_handler) {
        ucp_stored_discard(stored);
    }
}

static UCS_NOINLINE void deliver_stored(ucp_ep_h ep, ucp_stored_t *stored)
{
    char *body = ucp_stored_body(stored);
    ucs_status_t verdict;

    stored->is_in_handler = true;
    verdict = call_handler(
        ep, (ucp_key_t){stored->entry.key}, stored->is_announced ? body : body + stored->length,
        body, stored->length,
        stored->is_announced ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA);
    stored->is_in_handler = false;
    if (verdict != UCS_INPROGRESS || stored->is_spent) {
        dispose(stored, verdict);
    } else {
        ucp_credit_note_stored(stored);
    }
}

void ucp_am_on_message(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_worker_h worker = ep->worker;
    char *data = (char *)message->data;
    ucp_stored_t *stored;
    ucp_key_t key;
    size_t length;

    UCP_READ_HEADER(key, message);
    if (key.am.header_length > message->length) {
        ucp_reject_message(ep, "a malformed active message");
        return;
    }
    ucp_record_message(ep, UCP_EVENT_ARRIVE, UCP_SERVICE_AM, key.word, message->length);
    length = message->length - key.am.header_length;
    if (!find_handler(worker, key)->keeps_data &&
        ((uintptr_t)data & (worker->am_alignment - 1)) == 0) {
        if (call_handler(ep, key, data + length, data, length, 0) == UCS_INPROGRESS && length > 0) {
            ucs_warn("the handler of active message %u tried to keep data that is gone; check for "
                     "UCP_AM_RECV_ATTR_FLAG_DATA, or set UCP_AM_FLAG_PERSISTENT_DATA",
                     key.am.id);
        }
    } else if ((stored =
                    ucp_stored_new(ep, UCP_SERVICE_AM, &worker->kept_active, message->length))) {
        stored->entry.key = key.word;
        stored->length = length;
        ucs_copy(ucp_stored_body(stored), data, message->length);
        deliver_stored(ep, stored);
    }
    ucp_credit_spend(ep, UCP_SERVICE_AM, message->length);
}

static void on_body_stored(void *request, ucs_status_t status, void *user_data)
{
    ucp_stored_t *stored = user_data;

    (void)request;
    stored->status = status;
    if (status == UCS_OK) {
        deliver_stored(stored->ep, stored);
    } else {
        ucp_stored_free(stored);
    }
}

void ucp_am_on_envelope(ucp_ep_h ep, const ucp_notice_t *notice)
{
    if (notice->key.am.header_length > UCP_MAX_AM_HEADER) {
        ucp_reject_message(ep, "a malformed active message");
    } else {
        ucp_stored_expect(ep, &ep->worker->kept_active, notice, on_body_stored);
    }
}

static ucs_status_ptr_t receive_data(ucp_stored_t *stored, void *buffer, size_t count,
                                     ucp_request_param_t param)
{
    ucp_request_t *receive = ucp_request_start(stored->worker, &param, UCP_REQUEST_AM_RECV);
    ucs_status_t status;

    if (receive == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    if (stored->is_spent) {
        status = ucs_refuse(UCS_ERR_INVALID_PARAM, "this active message has been received already");
    } else if ((stored->is_announced || stored->status == UCS_INPROGRESS) &&
               ucp_param_has(&param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        status = UCS_ERR_NO_RESOURCE;
    } else {
        status = ucp_buffer_open(receive->worker, &receive->buffer, buffer, count, &param,
                                 UCP_TO_UNPACK);
    }
    if (status != UCS_OK) {
        return ucp_request_abort(receive, &param, status);
    }
    if (stored->is_announced) {
        param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL; /* MPICH relies on its callback */
    }
    ucp_record_start_if_detailed(receive, 0);
    if (stored->status == UCS_INPROGRESS) {
        stored->receive = receive;
    } else {
        ucp_stored_receive(stored, receive);
    }
    stored->is_spent = true;
    dispose(stored, UCS_OK);
    return ucp_request_return(receive, &param);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    ucp_worker_enter(worker);
    result = receive_data(ucp_stored_of(data_desc), buffer, count, *param);
    ucp_worker_leave(worker);
    return result;
}

void ucpx_am_data_store(ucp_worker_h worker, void *data)
{
    ucp_stored_t *stored = ucp_stored_of(data);

    ucp_worker_enter(worker);
    if (stored->is_announced && !stored->is_deferred && !stored->is_in_handler &&
        !(worker->budget.is_fixed && stored->length > worker->budget.limit)) {
        ucp_stored_defer(stored);
    }
    ucp_worker_leave(worker);
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    ucp_worker_enter(worker);
    dispose(ucp_stored_of(data), UCS_OK);
    ucp_worker_leave(worker);
}
