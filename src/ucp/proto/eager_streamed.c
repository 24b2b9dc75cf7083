/* Streamed eager: an envelope, with the payload behind it in pieces. */
#include <ucp/proto/send.h>

static double estimate(const ucp_path_t *path, size_t length)
{
    return ucp_path_stream_time(path, length) + ucp_early_arrival_time(length);
}

static ucs_status_t send_pieces(ucp_request_t *request)
{
    return ucp_send_envelope(request, UCP_MSG_EAGER);
}

const ucp_protocol_t ucp_eager_streamed = {"streamed eager", estimate, .send = send_pieces};
