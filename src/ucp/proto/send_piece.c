/* Cuts a request's bytes into the transport's messages. */
#include <ucp/proto/send.h>

#include <string.h>

size_t ucp_send_pack(void *source, void *to, size_t room)
{
    ucp_request_t *request = source;
    size_t data_length = request->total - request->trailer;
    size_t packed = 0;

    if (request->offset < data_length) {
        packed = ucp_buffer_pack(&request->buffer, request->offset, to,
                                 ucs_min(room, data_length - request->offset));
        request->offset += packed;
    }
    if (request->offset >= data_length && packed < room) {
        memcpy((char *)to + packed,
               (const char *)request->send.header + (request->offset - data_length), room - packed);
        request->offset += room - packed;
        packed = room;
    }
    return packed;
}

ucs_status_t ucp_send_piece(ucp_request_t *request, uct_header_t header)
{
    ucp_ep_h ep = request->ep;
    const uct_transport_t *transport = ep->open->transport;
    const ucp_path_t *path = ucp_send_path(request, false);
    size_t start = request->offset;
    size_t data_length = request->total - request->trailer;
    size_t adjacent =
        ucp_buffer_is_host_piece(&request->buffer) && start < data_length ? data_length - start : 0;
    size_t length = ucs_min(request->total - start, ucp_path_piece(path, request->total));
    bool borrows =
        adjacent >= (request->operation == UCP_OP_PUT ? path->put_zcopy_from : path->zcopy_from);
    ucs_status_t status;

    if (borrows || (length > 0 && length <= adjacent)) {
        length = borrows ? ucs_min(adjacent, path->costs.max_zcopy) : length;
        status = (borrows ? transport->send_zcopy : transport->send)(
            ep->open, header, (const char *)request->buffer.data + start, length);
        request->offset += status != UCS_ERR_NO_RESOURCE ? length : 0;
    } else {
        status = transport->send_packed(ep->open, header, ucp_send_pack, request, length);
    }
    if (status == UCS_ERR_NO_RESOURCE) {
        return status;
    }
    if (ucs_unlikely(request->offset == start && length > 0)) {
        ucp_ep_fail(ep, UCS_ERR_INVALID_PARAM, ucp_buffer_why_unreadable(&request->buffer));
    }
    return request->offset == request->total ? UCS_OK : UCS_INPROGRESS;
}
