/* Puts and gets, at their origin. */
#include <ucp/rma/rma.h>

#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/order.h>
#include <ucp/proto/send.h>
#include <ucp/wireup/wireup.h>

typedef enum { PUT = UCP_MEM_MAP_PROT_REMOTE_WRITE, GET = UCP_MEM_MAP_PROT_REMOTE_READ } way_t;

/* The control queue puts it ahead of a flush that is already waiting. */
static void send_signal(ucp_ep_h ep, ucp_rkey_h rkey, const ucp_atomic_t *signal,
                        bool data_is_there)
{
    char *word = data_is_there && !rkey->has_device_atomics
                     ? ucp_rma_direct(ep, rkey, signal->access.address)
                     : NULL;

    /* The region may have been unmapped while the data moved. The target then gives the verdict. */
    ucp_rkey_pin(rkey);
    if (word != NULL && ucp_rkey_is_live(rkey)) {
        ucp_atomic_apply(word, signal);
    } else {
        ucp_atomic_send(ep, UCP_QUEUE_CONTROL, rkey, signal);
    }
    ucp_rkey_unpin(rkey);
}

static ucs_status_t step_put(ucp_request_t *request)
{
    ucp_access_t access = request->rma.access;
    ucs_status_t status;

    if (request->flags & UCP_REQUEST_WITHDRAWN) {
        request->result = UCS_ERR_CANCELED;
        return UCS_OK;
    }
    access.address += request->offset;
    status = ucp_send_piece(request, UCP_HEADER(UCP_MSG_PUT, access));
    if (status != UCS_ERR_NO_RESOURCE) {
        request->ep->rma.written++;
        ucp_request_move(request, UCP_REQUEST_ACTIVE);
    }
    if (status == UCS_OK && request->rma.signal_rkey != NULL) {
        send_signal(request->ep, request->rma.signal_rkey, &request->rma.atomic, false);
    }
    return status;
}

static ucs_status_t step_get(ucp_request_t *request)
{
    ucs_status_t status = ucp_request_expect_answer(request);
    ucp_get_t get = {request->rma.access, request->total, request->id};

    if (status == UCS_OK) {
        status = ucp_step_header(request, UCP_HEADER(UCP_MSG_GET, get));
    }
    if (status == UCS_OK) {
        ucp_request_move(request, UCP_REQUEST_RECEIVING);
        ucp_rma_hold_fence(request);
    }
    return status;
}

void ucp_transfer_signal(ucp_request_t *request, bool has_landed)
{
    if (request->rma.signal_rkey != NULL && request->result == UCS_OK &&
        request->ep->open != NULL) {
        send_signal(request->ep, request->rma.signal_rkey, &request->rma.atomic, has_landed);
    }
}

void ucp_transfer_finish(ucp_request_t *request, bool has_landed)
{
    request->flags &= ~UCP_REQUEST_SENDING;
    ucp_transfer_signal(request, has_landed);
    ucp_request_settle(request);
}

static void on_copied(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *request = ucp_copy_end(copy, status);

    if (request != NULL && status != UCS_OK) {
        /* Not the sends queue, where a fence may be waiting for this very request. */
        ucp_send_post(request, UCP_QUEUE_REPLIES, copy->is_put ? step_put : step_get);
    } else if (request != NULL) {
        ucp_transfer_finish(request, true);
    }
}

static bool suits_a_copy(const ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    ucp_rkey_h rkey = request->rma.rkey;
    const ucp_path_t *path = ucp_ep_path(ep, ucp_ep_may_copy(ep, &request->buffer));
    bool is_in_reach = ep->open->transport->grant != NULL ? rkey->remote_keys.devices != 0
                                                          : rkey->transport == ep->open->transport;

    return is_in_reach && request->total > 0 &&
           request->total >= (request->copy.is_put ? path->put_copy_from : path->get_copy_from);
}

/* A copy that finds the region gone steps down to messages, so the target gives the verdict. */
ucs_status_t ucp_transfer_start(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    ucp_rkey_h rkey = request->rma.rkey;
    bool may_overtake = !ep->rma.is_fenced || ep->rma.written == ep->rma.flushed;
    bool may_copy = may_overtake && suits_a_copy(request);
    ucs_status_t status;

    /* A pipeline's part is in the queue of replies, which must never wait for the peer's. */
    if (!request->copy.is_put && ep->rma.unfinished >= UCP_MOST_GETS &&
        !ucp_request_is_internal(request)) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (!ucp_buffer_is_host_piece(&request->buffer) &&
        ucp_gpu_transfer_start(request, may_overtake, &may_copy, &status)) {
        return status;
    }
    if (!may_copy) {
        request->step = request->copy.is_put ? step_put : step_get;
        return request->step(request);
    }
    ucp_rma_hold_fence(request);
    ucp_copy_start(request, (uct_copy_t){.remote = request->rma.access.address,
                                         .stamp = rkey->key.stamp,
                                         .done = on_copied,
                                         .remote_keys = rkey->remote_keys,
                                         .region_slot = rkey->slot,
                                         .is_put = request->copy.is_put,
                                         .is_to_region = true});
    return UCP_STEP_DETACHED;
}

static ucs_status_t move_directly(ucp_buffer_t *buffer, char *remote, way_t way)
{
    if (way == GET) {
        return ucp_buffer_unpack(buffer, 0, remote, buffer->length);
    }
    for (size_t done = 0, packed = 0; done < buffer->length; done += packed) {
        packed = ucp_buffer_pack(buffer, done, remote + done, buffer->length - done);
        if (packed == 0) {
            return buffer->kind == UCP_BUFFER_GENERIC
                       ? ucs_refuse(UCS_ERR_INVALID_PARAM,
                                    "a generic datatype's pack gave no bytes")
                       : UCS_ERR_IO_ERROR;
        }
    }
    return UCS_OK;
}

typedef struct {
    way_t way;
    uint64_t address;
    ucp_rkey_h rkey;
    ucp_rkey_h signal_rkey;
    const ucp_atomic_t *signal;
} target_t;

static ucs_status_ptr_t post_pinned(ucp_ep_h ep, const void *buffer, size_t count,
                                    const target_t *target, const ucp_request_param_t *param)
{
    ucp_request_t *request;
    ucs_status_ptr_t refusal = ucp_send_start(ep, target->way == PUT ? UCP_OP_PUT : UCP_OP_GET,
                                              buffer, count, param, &request);
    ucs_status_t status = UCS_OK;
    char *direct;

    if (request == NULL) {
        return refusal;
    }
    if (ucp_param_has(param, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE)) {
        status = ucs_refuse(UCS_ERR_UNSUPPORTED, "remote datatypes are not supported");
    } else if (request->total == 0 && target->signal == NULL) {
        ucp_request_complete(request, UCS_OK);
        return ucp_request_return(request, param);
    } else {
        status = ucp_rkey_check(target->rkey, target->address, request->total, target->way);
    }
    if (status != UCS_OK) {
        return ucp_request_abort(request, param, status);
    }
    direct = ucp_rma_direct(ep, target->rkey, target->address);
    if (direct != NULL && ucp_order_current(ep->worker) == NULL) {
        ucp_record_start_if_detailed(request, 0);
        status = move_directly(&request->buffer, direct, target->way);
        if (status == UCS_OK && target->signal != NULL) {
            send_signal(ep, target->signal_rkey, target->signal, true);
        }
        ucp_request_complete(request, status);
        return ucp_request_return(request, param);
    }
    request->copy.is_put = target->way == PUT;
    request->rma.rkey = target->rkey;
    request->rma.access = ucp_rkey_access(target->rkey, target->address);
    request->rma.signal_rkey = target->signal_rkey;
    if (target->signal != NULL) {
        request->rma.atomic = *target->signal;
    }
    ucp_rma_note_activity(ep);
    return ucp_send_post_and_return(request, param, UCP_QUEUE_SENDS, ucp_transfer_start);
}

static UCS_NOINLINE ucs_status_ptr_t post(ucp_ep_h ep, const void *buffer, size_t count,
                                          const target_t *target, const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;

    if (target->way == PUT && target->signal == NULL &&
        ucp_param_has(param, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE)) {
        return ucp_sgl_put(ep, buffer, count, param);
    }
    ucp_rkey_pin(target->rkey);
    result = post_pinned(ep, buffer, count, target, param);
    ucp_rkey_unpin(target->rkey);
    return result;
}

/* A word takes one store. The C library makes two, and a peer that polls may come between them. */
UCS_INLINE void copy_mapped(void *to, const void *from, size_t length)
{
    if (length == sizeof(uint64_t)) {
        memmove(to, from, sizeof(uint64_t));
    } else if (length == sizeof(uint32_t)) {
        memmove(to, from, sizeof(uint32_t));
    } else {
        memmove(to, from, length);
    }
}

UCS_INLINE ucs_status_ptr_t transfer(ucp_ep_h ep, const void *buffer, size_t count, way_t way,
                                     uint64_t address, ucp_rkey_h rkey,
                                     const ucp_request_param_t *param)
{
    ucs_status_ptr_t result;
    ucp_worker_h worker;
    size_t length;

    /* The line travels during the checks. A prefetch of a wrong address does no harm. */
    if (way == PUT && rkey != NULL && rkey->mapping != NULL) {
        ucs_prefetch_to_write((void *)((uintptr_t)rkey->mapping + (address - rkey->address)));
    }
    ep = ucp_ep_enter(ep);
    worker = ep->worker;
    if (ucp_is_plain(worker, buffer, count, param, &length) && length > 0 && rkey != NULL &&
        rkey->mapping != NULL && rkey->own == NULL && !ep->rma.is_fenced &&
        !worker->diag.is_detailed && ep->status == UCS_OK &&
        (worker->context->features & UCP_FEATURE_RMA) &&
        !ucp_param_has(param, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE)) {
        ucs_status_t status = ucp_rkey_check(rkey, address, length, way);
        char *remote = rkey->mapping + (status == UCS_OK ? address - rkey->address : 0);

        if (status == UCS_OK) {
            copy_mapped(way == PUT ? remote : (void *)buffer, way == PUT ? buffer : remote, length);
        }
        if (way == PUT) {
            ucp_worker_note_work(worker); /* its answer may be a put, which progress does not see */
        }
        result = status == UCS_OK ? ucp_request_succeed(worker, param)
                                  : ucp_request_refuse(worker, param, status);
    } else {
        result = post(ep, buffer, count, &(target_t){way, address, rkey, NULL, NULL}, param);
    }
    ucp_worker_leave(worker);
    return result;
}

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    uct_bytes_t sections;
    ucs_status_t status = ucp_rkey_read(ucp_ep_worker(ep)->context, rkey_buffer, rkey_p, &sections);

    if (status == UCS_OK && (*rkey_p)->own == NULL) {
        ep = ucp_ep_enter(ep);
        ucp_ep_connect(ep);
        ucp_rkey_bind(ep, *rkey_p, sections);
        ucp_worker_leave(ep->worker);
    }
    return status;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return transfer(ep, buffer, count, PUT, remote_addr, rkey, param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return transfer(ep, buffer, count, GET, remote_addr, rkey, param);
}

ucs_status_ptr_t ucpx_put_signal_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     uint64_t remote_addr, ucp_rkey_h rkey,
                                     const ucpx_signal_t *signal, const ucp_request_param_t *param)
{
    ucp_atomic_t update = {.id = UCS_NO_ID};
    ucs_status_ptr_t result;
    ucs_status_t status;

    if (signal == NULL || signal->rkey == NULL ||
        (signal->op != UCP_ATOMIC_OP_ADD && signal->op != UCP_ATOMIC_OP_SWAP)) {
        status = ucs_refuse(UCS_ERR_INVALID_PARAM,
                            "a signal needs a key, and UCP_ATOMIC_OP_ADD or UCP_ATOMIC_OP_SWAP");
    } else {
        update.access = ucp_rkey_access(signal->rkey, signal->remote_addr);
        update.access.op = (uint8_t)signal->op;
        update.access.width = sizeof(uint64_t);
        update.access.is_signal = true;
        update.operand = signal->value;
        status = ucp_atomic_check(signal->rkey, &update, PUT);
    }
    if (status != UCS_OK) {
        return ucp_request_refuse(ucp_ep_worker(ep), param, status);
    }
    ep = ucp_ep_enter(ep);
    result =
        post(ep, buffer, count, &(target_t){PUT, remote_addr, rkey, signal->rkey, &update}, param);
    ucp_worker_leave(ep->worker);
    return result;
}
