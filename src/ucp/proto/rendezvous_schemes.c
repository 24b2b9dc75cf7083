/*
 * The three ways in which a rendezvous moves its data, each with its estimate of time:
 *   stream  the receiver sends CLEAR, and the sender answers with DATA messages;
 *   get     the receiver copies the data out of the sender, and then sends DONE;
 *   put     the receiver's CLEAR names its buffer, and the sender copies into it and sends DONE.
 * A copy that the transport refuses steps down to the stream.
 */
#include <ucp/proto/rendezvous.h>

#include <math.h>

static double estimate_stream(const ucp_path_t *path, size_t length)
{
    return 2 * path->costs.latency + ucp_path_stream_time(path, length);
}

static void fetch_stream(ucp_request_t *receive)
{
    ucp_rendezvous_clear(receive, 0);
}

static ucs_status_t step_data(ucp_request_t *send)
{
    ucp_done_t withdrawal = {send->peer_id, UCS_ERR_NO_MESSAGE, 0};

    if (send->flags & UCP_REQUEST_WITHDRAWN) {
        send->result = UCS_ERR_CANCELED;
        return ucp_step_header(send, UCP_HEADER(UCP_MSG_DONE, withdrawal));
    }
    return ucp_send_piece(send, UCP_HEADER(UCP_MSG_DATA, send->peer_id));
}

void ucp_rendezvous_send_data(ucp_request_t *send)
{
    ucp_send_post(send, UCP_QUEUE_REPLIES, step_data);
}

bool ucp_rendezvous_is_streaming(const ucp_request_t *send)
{
    return send->step == step_data;
}

const ucp_protocol_t ucp_rendezvous_stream = {"rendezvous stream", estimate_stream,
                                              .fetch = fetch_stream};

static double copy_time(const uct_costs_t *costs, size_t length, double bandwidth)
{
    return costs->copy_overhead + (double)length * costs->pin_time + (double)length / bandwidth;
}

static double estimate_get(const ucp_path_t *path, size_t length)
{
    const uct_costs_t *costs = &path->costs;

    return path->can_copy ? 2 * costs->latency + copy_time(costs, length, costs->get_bandwidth)
                          : INFINITY;
}

static void on_got(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *receive = ucp_copy_end(copy, status);

    if (receive != NULL && (status != UCS_OK || ucp_is_recalled(receive))) {
        ucp_rendezvous_stream.fetch(receive);
    } else if (receive != NULL) {
        ucp_request_move(receive, UCP_REQUEST_CONFIRMING);
        ucp_rendezvous_confirm(receive);
    }
}

static void fetch_get(ucp_request_t *receive)
{
    bool is_fragment = receive->owner == UCP_OWNER_LIBRARY; /* which is in no send's own buffer */

    ucp_copy_start(receive, (uct_copy_t){.remote = receive->copy.remote,
                                         .source_id = is_fragment ? 0 : receive->peer_id,
                                         .done = on_got,
                                         .remote_keys = receive->copy.remote_keys});
}

const ucp_protocol_t ucp_rendezvous_get = {"rendezvous get", estimate_get, .fetch = fetch_get};

static double estimate_put(const ucp_path_t *path, size_t length)
{
    const uct_costs_t *costs = &path->costs;

    return path->can_copy ? 3 * costs->latency + copy_time(costs, length, costs->put_bandwidth)
                          : INFINITY;
}

static void fetch_put(ucp_request_t *receive)
{
    ucp_rendezvous_clear(receive, (uintptr_t)receive->buffer.data);
}

static void on_put(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *send = ucp_copy_end(copy, status);

    if (send != NULL && status != UCS_OK) {
        ucp_rendezvous_send_data(send);
    } else if (send != NULL) {
        ucp_rendezvous_confirm(send);
    }
}

void ucp_rendezvous_write(ucp_request_t *send, uint64_t address,
                          const uct_remote_keys_t *remote_keys)
{
    ucp_copy_start(
        send, (uct_copy_t){
                  .remote = address, .done = on_put, .remote_keys = *remote_keys, .is_put = true});
}

const ucp_protocol_t ucp_rendezvous_put = {"rendezvous put", estimate_put, .fetch = fetch_put};
