/*
 * The eager protocols, which send the data without asking. Inline eager puts a whole message into
 * one of the transport's. Streamed eager sends an envelope, with the payload behind it in pieces.
 */
#include <ucp/proto/send.h>

#include <math.h>

static double estimate_inline(const ucp_path_t *path, size_t length)
{
    if (length > path->costs.max_send || length >= path->zcopy_from) {
        return INFINITY;
    }
    return ucp_path_transfer_time(path, length, length) + ucp_early_arrival_time(length);
}

static ucs_status_t send_whole(ucp_request_t *request)
{
    uct_conn_t *conn = request->ep->open;
    uct_header_t header = UCP_HEADER(request->send.service, request->entry.key);
    ucs_status_t status;

    /* Only an envelope has room for an id, a mark, or the length of a body that comes in parts. */
    if (request->send.is_synchronous || request->mark != 0 ||
        !ucp_buffer_packs_fully(&request->buffer)) {
        return ucp_send_envelope(request, UCP_MSG_EAGER);
    }
    status =
        ucp_buffer_is_host_piece(&request->buffer) && request->trailer == 0
            ? conn->transport->send(conn, header, request->buffer.data, request->total)
            : conn->transport->send_packed(conn, header, ucp_send_pack, request, request->total);
    if (status != UCS_ERR_NO_RESOURCE) {
        request->offset = request->total;
        ucp_record_message(request->ep, UCP_EVENT_SEND, request->send.service, request->entry.key,
                           request->total);
    }
    return ucp_step_result(status);
}

const ucp_protocol_t ucp_eager_inline = {"inline eager", estimate_inline, .send = send_whole};

static double estimate_streamed(const ucp_path_t *path, size_t length)
{
    return ucp_path_stream_time(path, length) + ucp_early_arrival_time(length);
}

static ucs_status_t send_pieces(ucp_request_t *request)
{
    return ucp_send_envelope(request, UCP_MSG_EAGER);
}

const ucp_protocol_t ucp_eager_streamed = {"streamed eager", estimate_streamed,
                                           .send = send_pieces};
