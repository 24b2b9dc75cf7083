#include <ucp/diag/operations.h>

#include <inttypes.h>
#include <ucp/core/order.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/pacing.h>

const char *const ucp_step_names[] = {
    "connecting", "queued",    "out of credit",       "sending",  "copying",
    "unmatched",  "receiving", "awaiting the answer", "draining", "awaiting its CUDA stream"};

static bool lacks_credit(const ucp_request_t *request)
{
    unsigned service = request->operation - UCP_OP_TAG_SEND;
    ucp_ep_h ep = request->ep;
    ucp_queue_t queue =
        service == UCP_SERVICE_STREAM ? UCP_QUEUE_STREAM : UCP_QUEUE_PARKED + service;

    return service < UCP_SERVICES &&
           (!ucp_credit_allows(ep, service, 1) || !ucp_pacing_allows(ep) ||
            (service != UCP_SERVICE_STREAM && ep->envelopes[service].must_hold)) &&
           ep->send.queues[queue].next == &request->entry.link &&
           (service == UCP_SERVICE_STREAM || request->state == UCP_REQUEST_WAITING);
}

static ucp_step_t step_while_sending(const ucp_request_t *request)
{
    if (!ucs_list_is_linked(&request->entry.link)) {
        return UCP_STEP_COPYING;
    }
    if (lacks_credit(request)) {
        return UCP_STEP_OUT_OF_CREDIT;
    }
    return request->state == UCP_REQUEST_WAITING || request->operation == UCP_OP_FLUSH
               ? UCP_STEP_QUEUED
               : UCP_STEP_SENDING;
}

ucp_step_t ucp_operation_step(const ucp_request_t *request)
{
    if (request->operation == UCP_OP_CLOSE) {
        return UCP_STEP_DRAINING;
    }
    if (ucp_request_awaits_stream(request)) {
        return UCP_STEP_AWAITING_STREAM;
    }
    if (request->ep != NULL && request->ep->state < UCP_EP_OPEN) {
        return UCP_STEP_CONNECTING;
    }
    if (request->ep != NULL && (request->flags & UCP_REQUEST_SENDING)) {
        return step_while_sending(request);
    }
    if (ucp_request_can_cancel(request)) {
        return UCP_STEP_UNMATCHED;
    }
    return request->kind == UCP_REQUEST_SEND ? UCP_STEP_AWAITING_ANSWER : UCP_STEP_RECEIVING;
}

size_t ucp_operation_moved(const ucp_request_t *request)
{
    if (request->ep == NULL) {
        return 0;
    }
    return ucs_min(ucs_max(request->offset, request->copy.started), request->buffer.length);
}

void ucp_operation_describe(const ucp_request_t *request, char *text, size_t room)
{
    char tag[sizeof(", tag 0x") + 2 * sizeof(ucp_tag_t)] = "";

    if (ucp_operation_is_tagged(request->operation)) {
        snprintf(tag, sizeof(tag), ", tag 0x%" PRIx64, ucp_operation_tag(request));
    }
    snprintf(text, room, "%s of %zu bytes%s%s%s: %s", ucp_operation_names[request->operation],
             request->buffer.length, tag, request->ep != NULL ? ", peer " : "",
             request->ep != NULL ? request->ep->peer : "",
             request->state == UCP_REQUEST_DONE ? ucs_status_string(request->result)
                                                : ucp_step_names[ucp_operation_step(request)]);
}

/* It never waits for the worker: the thread that has it may be waiting for our caller. */
static void describe_if_idle(ucp_request_t *request, char *text, size_t room)
{
    ucs_lock_t *lock = &request->worker->lock;

    if (ucs_lock_if_idle(lock)) {
        ucp_operation_describe(request, text, room);
        ucs_unlock(lock);
    } else {
        snprintf(text, room, "%s: %s", ucp_operation_names[request->operation],
                 ucs_status_string(ucp_request_check_status(request + 1)));
    }
}

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr)
{
    ucp_request_t *own = ucp_request_of(request);

    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
        if (!(attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE)) {
            return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_request_query needs the string's size");
        }
        describe_if_idle(own, attr->debug_string, attr->debug_string_size);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS) {
        attr->status = ucp_request_check_status(request);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE) {
        attr->mem_type =
            ucp_buffer_is_on_gpu(&own->buffer) ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    }
    return UCS_OK;
}
