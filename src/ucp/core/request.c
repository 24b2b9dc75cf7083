#include <ucp/core/request.h>

#include <stdlib.h>
#include <ucp/core/recorder.h>

#define TO(state) UCS_BIT(UCP_REQUEST_##state)

/* Any request may be done at once, because its endpoint may fail. */
const unsigned ucp_request_moves[UCP_REQUEST_STATES] = {
    [UCP_REQUEST_NEW] = TO(WAITING) | TO(ACTIVE) | TO(DONE),
    [UCP_REQUEST_WAITING] = TO(ANNOUNCED) | TO(AWAITING_MATCH) | TO(ACTIVE) | TO(COPYING) |
                            TO(RECEIVING) | TO(FETCHING) | TO(DONE),
    [UCP_REQUEST_ANNOUNCED] = TO(ACTIVE) | TO(DONE),
    [UCP_REQUEST_AWAITING_MATCH] = TO(ACTIVE) | TO(DONE),
    [UCP_REQUEST_ACTIVE] = TO(ANNOUNCED) | TO(ACTIVE) | TO(COPYING) | TO(RECEIVING) | TO(PULLING) |
                           TO(CONFIRMING) | TO(FLUSHING) | TO(DONE),
    [UCP_REQUEST_COPYING] = TO(ACTIVE) | TO(DONE),
    [UCP_REQUEST_RECEIVING] = TO(DONE),
    [UCP_REQUEST_PULLING] = TO(DONE),
    [UCP_REQUEST_CONFIRMING] = TO(DONE),
    [UCP_REQUEST_FETCHING] = TO(DONE),
    [UCP_REQUEST_FLUSHING] = TO(COPYING) | TO(DONE),
    [UCP_REQUEST_DONE] = 0,
};

ucp_request_t *ucp_request_start_internal(ucp_worker_h worker, ucp_send_nbx_callback_t callback,
                                          void *user_data)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = callback,
                                 .user_data = user_data};
    ucp_request_t *request = ucp_request_start(worker, &param, UCP_REQUEST_SEND);

    if (request != NULL) {
        request->owner = UCP_OWNER_LIBRARY;
        ucp_request_move(request, UCP_REQUEST_ACTIVE);
    }
    return request;
}

void ucp_request_end_part(void *part, ucs_status_t status, void *user_data)
{
    ucp_request_t *whole = user_data;

    (void)part;
    if (status != UCS_OK) {
        whole->result = status;
    }
    if (--whole->parts == 0) {
        ucp_request_complete(whole, whole->result);
    }
}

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

uct_grant_t *ucp_request_grant(const ucp_request_t *request)
{
    ucp_mem_h memh = request->flags & UCP_REQUEST_HAS_MEMH ? request->memh : NULL;

    if (memh == NULL || request->ep->open->transport->grant == NULL || memh->secret == 0 ||
        memh->context != request->worker->context ||
        !ucp_range_contains((uintptr_t)memh->region.address, memh->region.length,
                            (uintptr_t)request->buffer.data, request->buffer.length)) {
        return NULL;
    }
    return ucp_region_local_grant(memh);
}

bool ucp_request_stays_registered(const ucp_request_t *request, size_t length)
{
    uct_conn_t *conn = request->ep->open;

    return conn->transport->keeps_registered == NULL ||
           !ucp_buffer_is_host_piece(&request->buffer) || ucp_request_grant(request) != NULL ||
           conn->transport->keeps_registered(conn, request->buffer.data, length);
}

bool ucp_request_register(ucp_request_t *request, size_t length, unsigned rights)
{
    uct_conn_t *conn = request->ep->open;

    if (conn->transport->register_buffer != NULL && !(request->flags & UCP_REQUEST_REGISTERED)) {
        request->copy.remote_keys = (uct_remote_keys_t){0};
        request->registration = conn->transport->register_buffer(
            conn, ucp_request_grant(request), request->buffer.data, length,
            rights | (ucp_buffer_is_on_gpu(&request->buffer) ? UCT_IS_ON_GPU : 0),
            &request->copy.remote_keys);
        request->flags |= request->registration != NULL ? UCP_REQUEST_REGISTERED : 0;
        conn->registrations += request->registration != NULL;
    }
    return (request->flags & UCP_REQUEST_REGISTERED) && request->copy.remote_keys.devices != 0;
}

void ucp_request_deregister(ucp_ep_h ep, ucp_request_t *request)
{
    /* A forked child has disconnected already, and the registration is its parent's. */
    if (ep->conn != NULL) {
        ep->conn->transport->deregister_buffer(request->registration, ep->open != NULL);
        ep->conn->registrations--;
    }
}

void ucp_request_detach(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    if (request->flags & UCP_REQUEST_RECORDED) {
        ucp_record_end(request);
    }
    ucp_buffer_close(&request->buffer);
    if (ep == NULL) {
        return;
    }
    ep->diag.completions++;
    ucs_list_remove(&request->entry.link);
    ucs_list_remove(&request->ep_link);
    ucp_request_expect_no_answer(request);
    request->ep = NULL;
    if (request->flags & UCP_REQUEST_REGISTERED) {
        ucp_request_deregister(ep, request);
    }
    ucs_assert(!(request->flags & UCP_REQUEST_DEFERRED) || ep->send.deferred > 0);
    ucs_assert(!(request->flags & UCP_REQUEST_HOLDS_FENCE) || ep->rma.unfinished > 0);
    ep->send.deferred -= (request->flags & UCP_REQUEST_DEFERRED) != 0;
    if (request->flags & UCP_REQUEST_OWNS_HEADER) {
        free((void *)request->send.header);
    }
    /* A fence, or a get that was one too many, may be waiting. */
    if (((request->flags & UCP_REQUEST_HOLDS_FENCE) &&
         (--ep->rma.unfinished == 0 || ep->rma.unfinished == UCP_MOST_GETS - 1)) ||
        ucp_ep_is_leaving(ep)) {
        ucp_ep_schedule(ep);
    }
}

static ucs_status_ptr_t report_at_once(ucp_request_t *request, const ucp_request_param_t *param)
{
    ucs_status_t status = request->result;

    atomic_store_explicit(&request->status, status, memory_order_relaxed);
    if (!ucp_param_has(param, UCP_OP_ATTR_FIELD_REQUEST)) {
        ucp_request_make_spare(request);
    }
    return UCS_STATUS_PTR(status);
}

ucs_status_ptr_t ucp_request_return_finished(ucp_request_t *request,
                                             const ucp_request_param_t *param)
{
    if (ucp_param_has(param, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) {
        /* The caller fills in its area after this call, so the callback must come later. */
        if (request->callback.send != NULL) {
            ucs_list_append(&request->worker->due_callbacks, &request->entry.link);
        } else {
            ucp_request_notify(request);
        }
        return request + 1;
    }
    if (ucp_param_has(param, UCP_OP_ATTR_FIELD_RECV_INFO)) {
        if (request->kind == UCP_REQUEST_TAG_RECV) {
            *param->recv_info.tag_info = request->receive.info;
        } else if (request->kind == UCP_REQUEST_AM_RECV) {
            *param->recv_info.length = request->receive.info.length;
        }
    }
    return report_at_once(request, param);
}

ucs_status_ptr_t ucp_request_return_in_turn(ucp_request_t *request,
                                            const ucp_request_param_t *param)
{
    ucs_list_t *due = &request->worker->due_callbacks;

    if (request->state != UCP_REQUEST_DONE || ucs_list_is_empty(due)) {
        return ucp_request_return(request, param);
    }
    request->owner = UCP_OWNER_PROGRAM;
    ucs_list_append(due, &request->entry.link);
    return request + 1;
}

ucs_status_ptr_t ucp_request_abort(ucp_request_t *request, const ucp_request_param_t *param,
                                   ucs_status_t status)
{
    ucp_request_complete(request, status);
    return report_at_once(request, param);
}

ucs_status_ptr_t ucp_request_refuse(ucp_worker_h worker, const ucp_request_param_t *param,
                                    ucs_status_t status)
{
    ucp_request_t *request;

    if (!ucp_param_has(param, UCP_OP_ATTR_FIELD_REQUEST)) {
        return UCS_STATUS_PTR(status);
    }
    request = ucp_request_start(worker, param, UCP_REQUEST_TAG_RECV);
    return ucp_request_abort(request, param, status);
}

ucs_status_ptr_t ucp_request_make_completed(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucp_request_t *request = ucp_request_start(worker, param, UCP_REQUEST_SEND);

    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    ucp_request_complete(request, UCS_OK);
    return ucp_request_return(request, param);
}

ucs_status_t ucp_request_check_status(void *request)
{
    return atomic_load_explicit(&ucp_request_of(request)->status, memory_order_acquire);
}

UCS_INLINE void give_back(ucp_request_t *request, bool keep_callback)
{
    if (ucs_unlikely(request->flags & UCP_REQUEST_RATIONED)) {
        request->flags &= ~UCP_REQUEST_RATIONED;
        request->worker->rationed--;
    }
    if (ucs_unlikely(atomic_load_explicit(&request->status, memory_order_relaxed) ==
                     UCS_INPROGRESS)) {
        request->owner = UCP_OWNER_NOBODY;
        if (!keep_callback) {
            request->callback.send = NULL;
        }
    } else if (ucs_likely(request->owner < UCP_OWNER_NOBODY)) {
        ucp_request_make_spare(request);
    }
}

static UCS_NOINLINE void give_back_locked(ucp_request_t *request, bool keep_callback)
{
    ucp_worker_h worker = request->worker;

    ucs_lock(&worker->lock);
    give_back(request, keep_callback);
    ucs_unlock(&worker->lock);
}

void ucp_request_free(void *request)
{
    if (ucs_unlikely(ucp_request_of(request)->worker->lock.enabled)) {
        give_back_locked(ucp_request_of(request), false);
    } else {
        give_back(ucp_request_of(request), false);
    }
}

void ucp_request_release(void *request)
{
    give_back_locked(ucp_request_of(request), true);
}

void *ucp_request_alloc(ucp_worker_h worker)
{
    static const ucp_request_param_t pooled = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    void *request;

    ucp_worker_enter(worker);
    request = ucp_request_make_completed(worker, &pooled);
    ucp_worker_leave(worker);
    return UCS_PTR_IS_PTR(request) ? request : NULL;
}
