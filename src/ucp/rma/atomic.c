/*
 * Atomics. A region's are all applied by CPUs (the target's, or ours on mapped memory) or all by
 * the target's device, so they are coherent.
 */
#include <ucp/rma/rma.h>

#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <ucp/proto/send.h>
#include <ucs/sys/sys.h>

enum {
    MOST_RATIONED = 4096,  /* OpenSHMEM never frees such requests, so they must run out */
    DEVICE_BACKLOG = 1024, /* more than a device's queue takes */
    DEEP_BACKLOG = 16384,  /* some megabytes of requests */
    ATOMICS_PER_PUMP = 64  /* a pump may cost a system call */
};

#define TARGET_PATIENCE_SECONDS 0.05 /* longer than a busy machine keeps a process from running */

uint64_t ucp_atomic_combine(uint64_t old, const ucp_atomic_t *atomic)
{
    switch (atomic->access.op) {
    case UCP_ATOMIC_OP_ADD:
        return old + atomic->operand;
    case UCP_ATOMIC_OP_CSWAP:
        return old == atomic->operand ? atomic->replacement : old;
    case UCP_ATOMIC_OP_AND:
        return old & atomic->operand;
    case UCP_ATOMIC_OP_OR:
        return old | atomic->operand;
    case UCP_ATOMIC_OP_XOR:
        return old ^ atomic->operand;
    default:
        return atomic->operand;
    }
}

uint64_t ucp_atomic_apply(void *word, const ucp_atomic_t *atomic)
{
    _Atomic uint64_t *wide = word;
    _Atomic uint32_t *narrow = word;
    uint64_t old;

    if (atomic->access.width == sizeof(uint32_t)) {
        uint32_t narrow_old = *narrow;

        while (!atomic_compare_exchange_weak(narrow, &narrow_old,
                                             (uint32_t)ucp_atomic_combine(narrow_old, atomic))) {
        }
        return narrow_old;
    }
    if (atomic->access.op == UCP_ATOMIC_OP_ADD) {
        return atomic_fetch_add(wide, atomic->operand); /* never retries under contention */
    }
    old = *wide;
    while (!atomic_compare_exchange_weak(wide, &old, ucp_atomic_combine(old, atomic))) {
    }
    return old;
}

static uint64_t load_word(const void *from, size_t width)
{
    uint32_t narrow = 0;
    uint64_t wide = 0;

    memcpy(width == sizeof(narrow) ? (void *)&narrow : (void *)&wide, from, width);
    return narrow | wide;
}

static void store_word(void *to, size_t width, uint64_t wide)
{
    uint32_t narrow = (uint32_t)wide;

    memcpy(to, width == sizeof(narrow) ? (void *)&narrow : (void *)&wide, width);
}

void ucp_atomic_store_result(ucp_request_t *request, uint64_t value)
{
    store_word(request->buffer.data, request->buffer.length, value);
}

void ucp_atomic_send(ucp_ep_h ep, ucp_queue_t queue, ucp_rkey_h rkey, const ucp_atomic_t *atomic)
{
    ucp_rma_note_activity(ep);
    if (rkey->has_device_atomics) {
        ucp_device_atomic_send(ep, rkey, atomic);
    } else {
        ucp_send_control(ep, queue, UCP_HEADER(UCP_MSG_ATOMIC, *atomic));
    }
}

ucs_status_t ucp_atomic_check(ucp_rkey_h rkey, const ucp_atomic_t *atomic, unsigned rights)
{
    if (atomic->access.address % atomic->access.width != 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "the word at 0x%" PRIx64 " is not aligned to %u bytes",
                          atomic->access.address, atomic->access.width);
    }
    if (rkey != NULL && rkey->is_on_gpu) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "atomics and signals on GPU memory are not supported");
    }
    if (rkey != NULL && rkey->has_device_atomics && atomic->access.width != sizeof(uint64_t)) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "a 32-bit atomic needs UCP_FEATURE_AMO32 at its target too");
    }
    return ucp_rkey_check(rkey, atomic->access.address, atomic->access.width, rights);
}

static ucs_status_t step_fetch(ucp_request_t *request)
{
    ucs_status_t status =
        ucp_pacing_allows(request->ep) ? ucp_request_expect_answer(request) : UCS_ERR_NO_RESOURCE;

    request->rma.atomic.id = request->id;
    if (status == UCS_OK) {
        status = ucp_step_header(request, UCP_HEADER(UCP_MSG_ATOMIC, request->rma.atomic));
    }
    if (status == UCS_OK) {
        ucp_request_move(request, UCP_REQUEST_FETCHING);
        ucp_rma_hold_fence(request);
        ucp_pacing_note_asked(request->ep);
    }
    return status;
}

static ucs_status_t describe(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *operand, size_t count,
                             const void *reply, const ucp_request_param_t *param,
                             ucp_atomic_t *atomic)
{
    size_t width = 0;

    if (count != 1 || !ucp_is_one_piece(operand, count, param, &width) ||
        (width != sizeof(uint32_t) && width != sizeof(uint64_t)) ||
        (unsigned)opcode >= UCP_ATOMIC_OP_LAST ||
        (opcode == UCP_ATOMIC_OP_CSWAP && reply == NULL)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "an atomic needs a known operation, one contiguous element of 4 or 8 "
                          "bytes and, to compare and swap, a reply buffer");
    }
    if (!ucp_is_host(ep->worker, operand, width, ucp_param_memory_type(param)) ||
        (reply != NULL && !ucp_is_host(ep->worker, reply, width, ucp_param_memory_type(param)))) {
        return ucs_refuse(UCS_ERR_UNSUPPORTED,
                          "an atomic's operand and reply must be in host memory");
    }
    atomic->access.op = (uint8_t)opcode;
    atomic->access.width = (uint8_t)width;
    atomic->operand = load_word(operand, width);
    atomic->replacement = opcode == UCP_ATOMIC_OP_CSWAP ? load_word(reply, width) : 0;
    return ucp_context_require(ep->worker->context,
                               width == sizeof(uint32_t) ? UCP_FEATURE_AMO32 : UCP_FEATURE_AMO64,
                               "an atomic of this width");
}

static bool has_backlog(ucp_ep_h ep)
{
    return !ucs_list_is_empty(&ep->send.queues[UCP_QUEUE_SENDS]) ||
           ep->rma.unfinished > DEVICE_BACKLOG;
}

/* A deep backlog is sent in full, but only for as long as the target keeps taking it. */
static void pump(ucp_ep_h ep)
{
    bool may_wait = ep->rma.unpumped >= DEEP_BACKLOG && !ep->rma.is_target_stalled;
    double give_up_at = may_wait ? ucs_now() + TARGET_PATIENCE_SECONDS : 0;

    for (;;) {
        uint64_t written = ep->rma.written;
        bool waits_for_room = ucp_send_pump(ep, UCP_QUEUE_SENDS);

        if (!may_wait || !waits_for_room) {
            return;
        }
        if (ep->rma.written != written) {
            give_up_at = ucs_now() + TARGET_PATIENCE_SECONDS;
        } else if (ucs_now() > give_up_at) {
            ep->rma.is_target_stalled = true;
            return;
        }
        sched_yield();
    }
}

/*
 * An atomic that fetches nothing needs no request. But when such atomics pile up, the caller gets
 * one, so that waiting for it slows the caller down. For a caller that never waits, the backlog is
 * sent from here.
 */
static ucs_status_ptr_t post_update(ucp_ep_h ep, ucp_rkey_h rkey, const ucp_atomic_t *atomic,
                                    const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    ucp_request_t *request;

    if (!has_backlog(ep)) {
        ep->rma.unpumped = 0;
        ep->rma.is_target_stalled = false;
    } else if (++ep->rma.unpumped % ATOMICS_PER_PUMP == 0) {
        pump(ep);
    }
    if (!has_backlog(ep) || worker->rationed == MOST_RATIONED ||
        ucp_param_has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        ucp_atomic_send(ep, UCP_QUEUE_SENDS, rkey, atomic);
        return ucp_request_succeed(worker, param);
    }
    request = ucp_request_start(worker, param, UCP_REQUEST_SEND);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    request->operation = UCP_OP_ATOMIC;
    ucp_request_move(request, UCP_REQUEST_ACTIVE);
    ucp_ep_adopt(ep, &ep->operations, request);
    ucp_rma_note_activity(ep);
    if (rkey->has_device_atomics) {
        request->rma.atomic = *atomic;
        request->copy.remote_keys = rkey->remote_keys;
        ucp_send_post(request, UCP_QUEUE_SENDS, ucp_device_atomic_step);
    } else {
        ucp_send_post_control(request, UCP_QUEUE_SENDS, UCP_HEADER(UCP_MSG_ATOMIC, *atomic),
                              (uct_bytes_t){NULL, 0});
    }
    if (request->state != UCP_REQUEST_DONE && !ucp_param_has(param, UCP_OP_ATTR_FIELD_REQUEST)) {
        request->flags |= UCP_REQUEST_RATIONED;
        worker->rationed++;
    }
    return ucp_request_return(request, param);
}

static ucs_status_ptr_t post(ucp_ep_h ep, ucp_rkey_h rkey, const ucp_atomic_t *atomic, void *reply,
                             const ucp_request_param_t *param)
{
    char *word = rkey->has_device_atomics ? NULL : ucp_rma_direct(ep, rkey, atomic->access.address);
    ucp_request_t *request;

    if (ep->status != UCS_OK) {
        return ucp_request_refuse(ep->worker, param, ep->status);
    }
    if (word != NULL) {
        uint64_t old = ucp_atomic_apply(word, atomic);

        if (reply != NULL) {
            store_word(reply, atomic->access.width, old);
        }
        return ucp_request_succeed(ep->worker, param);
    }
    if (reply == NULL) {
        return post_update(ep, rkey, atomic, param);
    }
    request = ucp_request_start(ep->worker, param, UCP_REQUEST_SEND);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    request->operation = UCP_OP_ATOMIC;
    ucp_buffer_wrap(&request->buffer, reply, atomic->access.width);
    ucp_ep_adopt(ep, &ep->operations, request);
    request->rma.atomic = *atomic;
    request->copy.remote_keys = rkey->remote_keys;
    ucp_rma_note_activity(ep);
    return ucp_send_post_and_return(request, param, UCP_QUEUE_SENDS,
                                    rkey->has_device_atomics ? ucp_device_atomic_step : step_fetch);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    void *reply = ucp_param_has(param, UCP_OP_ATTR_FIELD_REPLY_BUFFER) ? param->reply_buffer : NULL;
    ucp_atomic_t atomic = {.access.address = remote_addr, .id = UCS_NO_ID};
    ucs_status_ptr_t result;
    ucs_status_t status;

    ep = ucp_ep_enter(ep);
    ucp_rkey_pin(rkey);
    status = describe(ep, opcode, buffer, count, reply, param, &atomic);
    if (status == UCS_OK) {
        status = ucp_atomic_check(rkey, &atomic,
                                  UCP_MEM_MAP_PROT_REMOTE_WRITE |
                                      (reply != NULL ? UCP_MEM_MAP_PROT_REMOTE_READ : 0));
    }
    if (status == UCS_OK) {
        atomic.access.slot = rkey->slot;
        atomic.access.secret = rkey->secret;
        result = post(ep, rkey, &atomic, reply, param);
    } else {
        result = ucp_request_refuse(ep->worker, param, status);
    }
    ucp_rkey_unpin(rkey);
    ucp_worker_leave(ep->worker);
    return result;
}
