/* Atomics that the target's device applies. It adds, or compares and swaps until that works. */
#include <ucp/rma/rma.h>

#include <ucp/proto/send.h>

static void on_applied(uct_copy_t *copy, ucs_status_t status);

static void apply(ucp_request_t *request, uint64_t guess)
{
    ucp_atomic_t *atomic = &request->rma.atomic;
    uct_conn_t *conn = request->ep->open;
    bool is_addition = atomic->access.op == UCP_ATOMIC_OP_ADD;

    request->rma.guess = guess;
    request->rma.words[0] = is_addition ? atomic->operand : guess;
    request->rma.words[1] = ucp_atomic_combine(guess, atomic);
    request->flags |= UCP_REQUEST_SENDING;
    ucp_request_move(request, UCP_REQUEST_COPYING);
    request->copy = (uct_copy_t){.local = request->rma.words,
                                 .remote = atomic->access.address,
                                 .length = sizeof(uint64_t),
                                 .done = on_applied,
                                 .remote_keys = request->copy.remote_keys,
                                 .atomic = is_addition ? UCT_ATOMIC_ADD : UCT_ATOMIC_COMPARE_SWAP};
    conn->transport->copy(conn, &request->copy);
}

static void on_applied(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *request = ucp_copy_end(copy, status);
    ucp_atomic_op_t op;
    uint64_t old;

    if (request == NULL || request->ep->open == NULL) {
        return;
    }
    op = request->rma.atomic.access.op;
    old = request->rma.words[0];
    if (status != UCS_OK) {
        ucp_ep_fail(request->ep, status, "its atomics need a device here that can send them");
    } else if (op != UCP_ATOMIC_OP_ADD && op != UCP_ATOMIC_OP_CSWAP && old != request->rma.guess) {
        apply(request, old);
    } else {
        if (request->buffer.length > 0) {
            ucp_atomic_store_result(request, old);
        }
        ucp_request_settle(request);
    }
}

/* It would overtake writes that went as messages, so after a fence those are confirmed first. */
ucs_status_t ucp_device_atomic_step(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;
    const ucp_atomic_t *atomic = &request->rma.atomic;

    if (request->state != UCP_REQUEST_FLUSHING) {
        ucp_request_move(request, UCP_REQUEST_ACTIVE);
        if ((ep->rma.is_fenced || atomic->access.is_signal) && ep->rma.written != ep->rma.flushed) {
            ucs_status_t status = ucp_flush_ask(request);

            return status == UCS_OK ? UCS_ERR_NO_RESOURCE : status;
        }
        ucp_request_expect_no_answer(request);
    }
    if (request->id != UCS_NO_ID) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (request->result != UCS_OK || ep->open->transport->grant == NULL) {
        ucp_ep_fail(ep, UCS_ERR_REJECTED, "it has refused a write, or the key is not its own");
        return UCS_ERR_REJECTED;
    }
    ucp_rma_hold_fence(request);
    apply(request, atomic->access.op == UCP_ATOMIC_OP_CSWAP ? atomic->operand : 0);
    return UCP_STEP_DETACHED;
}

/* A signal goes ahead of a flush that is already waiting, and has it wait. */
void ucp_device_atomic_send(ucp_ep_h ep, ucp_rkey_h rkey, const ucp_atomic_t *atomic)
{
    ucp_request_t *request = ucp_request_start_internal(ep->worker, NULL, NULL);

    if (request == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return;
    }
    ucp_ep_adopt(ep, &ep->operations, request);
    request->rma.atomic = *atomic;
    request->copy.remote_keys = rkey->remote_keys;
    if (atomic->access.is_signal) {
        ucp_rma_hold_fence(request);
    }
    ucp_send_post(request, atomic->access.is_signal ? UCP_QUEUE_REPLIES : UCP_QUEUE_SENDS,
                  ucp_device_atomic_step);
}
