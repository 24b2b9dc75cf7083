/* Rendezvous stream: the receiver clears the sender to send the data as messages. */
#include <ucp/proto/rendezvous.h>

static double estimate(const ucp_path_t *path, size_t length)
{
    return 2 * path->costs.latency + ucp_path_stream_time(path, length);
}

static void fetch(ucp_request_t *receive)
{
    ucp_rendezvous_clear(receive, 0);
}

static ucs_status_t step(ucp_request_t *send)
{
    return ucp_send_piece(send, UCP_HEADER(UCP_MSG_DATA, send->peer_id));
}

void ucp_rendezvous_send_data(ucp_request_t *send)
{
    ucp_send_post(send, UCP_QUEUE_REPLIES, step);
}

const ucp_protocol_t ucp_rendezvous_stream = {"rendezvous stream", estimate, .fetch = fetch};
