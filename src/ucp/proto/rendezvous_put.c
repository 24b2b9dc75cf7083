/* Rendezvous put: the receiver names its buffer, and the sender copies the data into it. */
#include <ucp/proto/rendezvous.h>

#include <math.h>
#include <ucp/proto/copy.h>

static double estimate(const ucp_path_t *path, size_t length)
{
    const uct_costs_t *costs = &path->costs;

    return path->can_copy
               ? 3 * costs->latency + costs->copy_overhead + (double)length / costs->put_bandwidth
               : INFINITY;
}

static void fetch(ucp_request_t *receive)
{
    ucp_rendezvous_clear(receive, (uintptr_t)receive->buffer.data);
}

static void on_copied(uct_copy_t *copy, ucs_status_t status)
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
    ucp_copy_start(send, (uct_copy_t){.remote = address,
                                      .done = on_copied,
                                      .remote_keys = *remote_keys,
                                      .is_put = true});
}

const ucp_protocol_t ucp_rendezvous_put = {"rendezvous put", estimate, .fetch = fetch};
