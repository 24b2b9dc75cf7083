/* ucp_am_send_nbx. */
#include <stdlib.h>
#include <string.h>
#include <ucp/proto/rendezvous.h>

/* A message this short is joined to its header on the stack, and then needs no request. */
enum { JOINED_BYTES = 256 };

static ucs_status_t check(unsigned id, const void *header, size_t header_length, uint32_t flags)
{
    if (id > UINT16_MAX) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "active message id %u is over %d", id, UINT16_MAX);
    }
    if (header_length > UCP_MAX_AM_HEADER || (header == NULL && header_length > 0)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "an active message's header (%zu bytes at %p) is NULL, or over %d bytes",
                          header_length, header, UCP_MAX_AM_HEADER);
    }
    if ((flags & UCP_AM_SEND_FLAG_EAGER) && (flags & UCP_AM_SEND_FLAG_RNDV)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "UCP_AM_SEND_FLAG_EAGER and UCP_AM_SEND_FLAG_RNDV exclude each other");
    }
    return UCS_OK;
}

UCS_INLINE bool send_directly(ucp_ep_h ep, ucp_key_t key, const void *header, const void *buffer,
                              size_t count, const ucp_request_param_t *param,
                              ucs_status_ptr_t *result)
{
    char joined[JOINED_BYTES];
    size_t length;

    if (key.am.header_length == 0) {
        return ucp_send_directly(ep, UCP_SERVICE_AM, key, buffer, count, param, result);
    }
    if (!ucp_is_plain(ep->worker, buffer, count, param, &length) ||
        length + key.am.header_length > sizeof(joined)) {
        return false;
    }
    ucs_copy(joined, buffer, length);
    ucs_copy(joined + length, header, key.am.header_length);
    return ucp_send_bytes_directly(ep, UCP_SERVICE_AM, key, joined, length + key.am.header_length,
                                   param, result);
}

/* A message with no data has nothing to fetch, and an eager one may still fit one piece. */
static const ucp_protocol_t *forced_protocol(const ucp_request_t *request, uint32_t flags)
{
    if (flags & UCP_AM_SEND_FLAG_RNDV) {
        return &ucp_rendezvous_stream;
    }
    if (!(flags & UCP_AM_SEND_FLAG_EAGER) && request->buffer.length > 0) {
        return NULL;
    }
    return request->buffer.length + request->trailer <
                   request->ep->send.inline_below[UCP_SERVICE_AM]
               ? &ucp_eager_inline
               : &ucp_eager_streamed;
}

static UCS_NOINLINE ucs_status_ptr_t post(ucp_ep_h ep, ucp_key_t key, const void *header,
                                          const void *buffer, size_t count,
                                          const ucp_request_param_t *param)
{
    ucp_request_t *request;
    ucs_status_ptr_t refusal = ucp_send_start(ep, UCP_OP_AM_SEND, buffer, count, param, &request);

    if (request == NULL) {
        return refusal;
    }
    if ((ucp_param_flags(param) & UCP_AM_SEND_FLAG_COPY_HEADER) && key.am.header_length > 0) {
        void *copy = malloc(key.am.header_length);

        if (copy == NULL) {
            return ucp_request_abort(request, param, ucs_refuse_memory("copy a header"));
        }
        header = memcpy(copy, header, key.am.header_length);
        request->flags |= UCP_REQUEST_OWNS_HEADER;
    }
    request->entry.key = key.word;
    request->trailer = key.am.header_length;
    request->send.service = UCP_SERVICE_AM;
    request->send.is_synchronous = false;
    request->send.header = header;
    request->send.protocol = forced_protocol(request, ucp_param_flags(param));
    return ucp_send_post_and_return(request, param, UCP_QUEUE_SENDS, ucp_send_message);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    uint32_t flags = ucp_param_flags(param);
    ucp_key_t key = {.am = {(uint16_t)id, flags & UCP_AM_SEND_FLAG_REPLY, (uint32_t)header_length}};
    ucs_status_t status = check(id, header, header_length, flags);
    ucs_status_ptr_t result;

    if (status != UCS_OK) {
        return ucp_request_refuse(ucp_ep_worker(ep), param, status);
    }
    ep = ucp_ep_enter(ep);
    if (header_length > 0 &&
        !ucp_is_host(ep->worker, header, header_length, UCS_MEMORY_TYPE_UNKNOWN)) {
        result = ucp_request_refuse(
            ep->worker, param,
            ucs_refuse(UCS_ERR_INVALID_PARAM, "an active message's header must be in host memory"));
    } else if ((flags & UCP_AM_SEND_FLAG_RNDV) ||
               !send_directly(ep, key, header, buffer, count, param, &result)) {
        result = post(ep, key, header, buffer, count, param);
    }
    ucp_worker_leave(ep->worker);
    return result;
}
