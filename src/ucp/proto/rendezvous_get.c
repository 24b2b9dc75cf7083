/* Rendezvous get: the receiver copies the data out of the sender, and then tells it so. */
#include <ucp/proto/rendezvous.h>

#include <math.h>
#include <ucp/proto/copy.h>
#include <ucp/proto/recall.h>

static double estimate(const ucp_path_t *path, size_t length)
{
    const uct_costs_t *costs = &path->costs;

    return path->can_copy
               ? 2 * costs->latency + costs->copy_overhead + (double)length / costs->get_bandwidth
               : INFINITY;
}

static void on_copied(uct_copy_t *copy, ucs_status_t status)
{
    ucp_request_t *receive = ucp_copy_end(copy, status);

    if (receive != NULL && (status != UCS_OK || ucp_is_recalled(receive))) {
        ucp_rendezvous_stream.fetch(receive);
    } else if (receive != NULL) {
        receive->flags |= UCP_REQUEST_HAS_DATA;
        ucp_rendezvous_confirm(receive);
    }
}

static void fetch(ucp_request_t *receive)
{
    ucp_copy_start(receive, (uct_copy_t){.remote = receive->copy.remote,
                                         .done = on_copied,
                                         .remote_keys = receive->copy.remote_keys});
}

const ucp_protocol_t ucp_rendezvous_get = {"rendezvous get", estimate, .fetch = fetch};
