/* What both ends of the GPU pipeline share, and its estimate. */
#include <ucp/proto/pipeline.h>

#include <math.h>
#include <stdlib.h>
#include <ucp/wireup/wireup.h>

#define BUS_BANDWIDTH 20e9

/* Staged, which is what every path can do: the first and the last device copy overlap nothing. */
static double estimate(const ucp_path_t *path, size_t length)
{
    const uct_costs_t *costs = &path->costs;
    double wire = costs->get_bandwidth > costs->bandwidth ? costs->get_bandwidth : costs->bandwidth;

    if (path->device_copy_time == 0) {
        return INFINITY;
    }
    return 4 * costs->latency + costs->copy_overhead + 2 * path->device_copy_time +
           (double)length / (wire < BUS_BANDWIDTH ? wire : BUS_BANDWIDTH);
}

const ucp_protocol_t ucp_rendezvous_pipeline = {"GPU pipeline", estimate,
                                                .fetch = ucp_pipeline_fetch};

ucp_fragment_t *ucp_fragment_new(ucp_request_t *whole, size_t offset, size_t length)
{
    ucp_fragment_t *fragment = malloc(sizeof(*fragment));

    if (fragment == NULL) {
        ucp_ep_fail(whole->ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return NULL;
    }
    *fragment = (ucp_fragment_t){.ep = whole->ep,
                                 .whole = whole,
                                 .header = {.offset = offset, .length = length},
                                 .share.fd = -1};
    whole->pipeline.unfinished++;
    whole->flags |= UCP_REQUEST_SENDING;
    return fragment;
}

ucp_request_t *ucp_fragment_end(ucp_fragment_t *fragment, ucs_status_t status)
{
    ucp_ep_h ep = fragment->ep;
    ucp_request_t *whole = fragment->whole;

    if (fragment->staging != NULL) {
        uct_staging_return(fragment->staging);
    }
    if (fragment->mapping != NULL) {
        uct_mapping_return(fragment->mapping);
    }
    free(fragment);
    if (status != UCS_OK) {
        ucp_ep_fail(ep, status, "a part of a transfer of GPU memory has failed");
    }
    if (ep->open == NULL) {
        return NULL;
    }
    whole->pipeline.unfinished--;
    return whole;
}

ucp_request_t *ucp_fragment_start_part(ucp_fragment_t *fragment, ucs_list_t *list,
                                       ucp_send_nbx_callback_t on_done)
{
    ucp_request_t *part = ucp_request_start_internal(fragment->ep->worker, on_done, fragment);

    if (part == NULL) {
        return NULL;
    }
    if (fragment->staging != NULL && !fragment->is_shared) {
        ucp_buffer_wrap(&part->buffer, fragment->staging->bytes, fragment->header.length);
    } else {
        part->buffer = fragment->whole->buffer;
        part->buffer.data = (char *)part->buffer.data + fragment->header.offset;
        part->buffer.length = fragment->header.length;
    }
    ucp_ep_adopt(fragment->ep, list, part);
    return part;
}

ucs_status_t ucp_ep_copy_on_gpu(ucp_ep_h ep, uct_gpu_t *gpu, uct_gpu_copy_t *copy, uct_way_t way,
                                void *to, const void *from, size_t length)
{
    ucs_status_t status = uct_gpu_start_copy(gpu, copy, way, to, from, length);

    ep->gpu.copies += status == UCS_OK;
    return status;
}

void ucp_ep_note_copied(ucp_ep_h ep)
{
    if (--ep->gpu.copies == 0 && ep->state == UCP_EP_HALTING) {
        ucp_ep_schedule(ep);
    }
}

bool ucp_ep_borrow(ucp_ep_h ep, uct_gpu_t *gpu, const uct_share_t *share, uct_bytes_t remote,
                   void **here, uct_mapping_t **mapping_p)
{
    ucs_reason_t reason;
    ucs_status_t status =
        uct_gpu_borrow(gpu, share, (uintptr_t)remote.data, remote.length, here, mapping_p, &reason);

    if (status == UCS_OK) {
        ep->gpu.lender = share->owner;
    } else {
        ep->gpu.refused |= status != UCS_ERR_INVALID_ADDR && status != UCS_ERR_NO_MEMORY
                               ? 1U << (share->sharing % 32)
                               : 0;
        ucp_ep_report_route(ep, "cannot be mapped here", reason.text);
    }
    return status == UCS_OK;
}

void ucp_ep_report_route(ucp_ep_h ep, const char *route, const char *why)
{
    uint32_t sum = ucp_checksum(route, strlen(route)) ^ ucp_checksum(why, strlen(why));

    if (sum != ep->gpu.last_route) {
        ep->gpu.last_route = sum;
        ucs_log(ucp_paths_are_shown(&ep->worker->context->config) ? UCS_LOG_LEVEL_PRINT
                                                                  : UCS_LOG_LEVEL_DIAG,
                "# GPU memory with %s: %s%s%s", ep->peer, route, *why != '\0' ? "; " : "", why);
    }
}
