/* What both ends of the GPU pipeline share, and its estimate. */
#include <ucp/gpu/pipeline.h>

#include <math.h>
#include <stdlib.h>

/* Beyond this many in a worker, each endpoint has one at a time. */
enum { FRAGMENTS_PER_WORKER = 64 };

/* The sender does not know the receiver's memory yet, so it counts on the route that all have. */
static double estimate(const ucp_path_t *path, size_t length)
{
    return path->gpu_copy_time > 0 ? 3 * path->costs.latency + ucp_host_staged_time(path, length)
                                   : INFINITY;
}

const ucp_protocol_t ucp_rendezvous_pipeline = {"GPU pipeline", estimate,
                                                .fetch = ucp_pipeline_fetch};

static void on_copied(uct_gpu_copy_t *copy, ucs_status_t status)
{
    ucp_fragment_t *fragment = ucs_container_of(copy, ucp_fragment_t, copy);

    ucp_ep_note_copied(fragment->ep);
    if (status == UCS_OK && fragment->ep->open != NULL && fragment->role->send != NULL) {
        fragment->role->send(fragment);
    } else {
        fragment->role->finish(fragment, status);
    }
}

ucp_fragment_t *ucp_fragment_new(ucp_request_t *whole, const ucp_fragment_role_t *role,
                                 size_t offset, size_t length)
{
    ucp_fragment_t *fragment = malloc(sizeof(*fragment));

    if (fragment == NULL) {
        ucp_ep_fail(whole->ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return NULL;
    }
    *fragment = (ucp_fragment_t){.role = role,
                                 .copy.done = on_copied,
                                 .ep = whole->ep,
                                 .whole = whole,
                                 .header = {.offset = offset, .length = length},
                                 .share.fd = -1};
    whole->pipeline.unfinished++;
    whole->flags |= UCP_REQUEST_SENDING;
    return fragment;
}

ucp_fragment_t *ucp_fragment_begin(ucp_request_t *whole, const ucp_fragment_role_t *role)
{
    ucp_ep_h ep = whole->ep;
    ucp_fragment_t *fragment;

    if (ep->gpu.sent >= (ep->worker->fragments < FRAGMENTS_PER_WORKER ? UCP_FRAGMENTS_PER_EP : 1) ||
        (fragment = ucp_fragment_new(whole, role, whole->offset, whole->total - whole->offset)) ==
            NULL) {
        return NULL;
    }
    ep->gpu.sent++;
    ep->worker->fragments++;
    return fragment;
}

void ucp_ep_note_taken(ucp_ep_h ep)
{
    ep->gpu.sent -= ep->gpu.sent > 0;
    ucp_ep_schedule(ep);
}

bool ucp_fragment_take_staging(ucp_fragment_t *fragment, bool is_on_gpu)
{
    fragment->staging = uct_staging_take(fragment->whole->buffer.gpu, is_on_gpu);
    if (fragment->staging != NULL) {
        fragment->header.length = ucs_min(fragment->header.length, fragment->staging->size);
    }
    return fragment->staging != NULL;
}

static char *place_in_whole(const ucp_fragment_t *fragment)
{
    return (char *)fragment->whole->buffer.data + fragment->header.offset;
}

ucs_status_t ucp_fragment_copy_out(ucp_fragment_t *fragment)
{
    return ucp_ep_copy_on_gpu(fragment->ep, fragment->whole->buffer.gpu, &fragment->copy,
                              fragment->is_shared ? UCT_BETWEEN_DEVICES : UCT_TO_HOST,
                              fragment->staging->bytes, place_in_whole(fragment),
                              fragment->header.length);
}

ucs_status_t ucp_fragment_copy_in(ucp_fragment_t *fragment, uct_way_t way, const void *from)
{
    return ucp_ep_copy_on_gpu(fragment->ep, fragment->whole->buffer.gpu, &fragment->copy, way,
                              place_in_whole(fragment), from, fragment->header.length);
}

ucp_request_t *ucp_fragment_end(ucp_fragment_t *fragment, ucs_status_t status)
{
    ucp_ep_h ep = fragment->ep;
    ucp_request_t *whole = fragment->whole;

    if (fragment->staging != NULL) {
        uct_staging_return(fragment->staging);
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

static void on_part_done(void *part, ucs_status_t status, void *user_data)
{
    ucp_fragment_t *fragment = user_data;
    bool must_unstage = status == UCS_OK && fragment->role->send == NULL &&
                        fragment->staging != NULL && fragment->ep->open != NULL;

    (void)part;
    if (must_unstage) {
        status = ucp_fragment_copy_in(fragment, UCT_TO_DEVICE, fragment->staging->bytes);
    }
    if (!must_unstage || status != UCS_OK) {
        fragment->role->finish(fragment, status);
    }
}

const ucp_fragment_t *ucp_fragment_of(const ucp_request_t *request)
{
    return request->callback.send == on_part_done ? request->user_data : NULL;
}

ucp_request_t *ucp_fragment_start_part(ucp_fragment_t *fragment, ucs_list_t *list)
{
    ucp_request_t *part = ucp_request_start_internal(fragment->ep->worker, on_part_done, fragment);

    if (part == NULL) {
        fragment->role->finish(fragment, UCS_ERR_NO_MEMORY);
        return NULL;
    }
    if (fragment->staging != NULL && !fragment->is_shared) {
        ucp_buffer_wrap(&part->buffer, fragment->staging->bytes, fragment->header.length);
    } else {
        part->buffer = fragment->whole->buffer;
        part->buffer.data = place_in_whole(fragment);
        part->buffer.length = fragment->header.length;
    }
    ucp_ep_adopt(fragment->ep, list, part);
    return part;
}

ucs_status_t ucp_ep_copy_on_gpu(ucp_ep_h ep, uct_gpu_t *gpu, uct_gpu_copy_t *copy, uct_way_t way,
                                void *to, const void *from, size_t length)
{
    ucs_status_t status = uct_gpu_start_copy(gpu, copy, way, to, from, length);

    if (status == UCS_OK) {
        ep->gpu.copies++;
    } else if (copy->mapping != NULL) {
        uct_mapping_return(copy->mapping);
        copy->mapping = NULL;
    }
    return status;
}

void ucp_ep_note_copied(ucp_ep_h ep)
{
    if (--ep->gpu.copies == 0 && ep->state == UCP_EP_HALTING) {
        ucp_ep_schedule(ep);
    }
}

ucs_status_t ucp_ep_borrow(ucp_ep_h ep, uct_gpu_t *gpu, const uct_share_t *share,
                           uct_bytes_t remote, void **here, uct_mapping_t **mapping_p)
{
    ucs_reason_t reason;
    ucs_status_t status =
        uct_gpu_borrow(gpu, share, (uintptr_t)remote.data, remote.length, here, mapping_p, &reason);

    if (status == UCS_OK) {
        ep->gpu.lender = share->owner;
    } else if (status != UCS_ERR_BUSY) {
        ep->gpu.refused |= status != UCS_ERR_INVALID_ADDR && !ucs_is_shortage(status)
                               ? ucp_sharing_bit(share->sharing)
                               : 0;
        ucp_ep_report_route(ep, "cannot be mapped here", reason.text);
    }
    return status;
}
