/* The receiving end of the GPU pipeline. */
#include <ucp/gpu/pipeline.h>

/* For the fragments that the sender does not share. */
static bool takes_directly(ucp_request_t *receive)
{
    ucp_routing_t routing;
    ucp_route_t route;

    ucp_routing_init(&routing, receive);
    ucp_routing_offer_direct(&routing, 0);
    route = ucp_routing_choose(&routing);
    ucp_routing_report(&routing, route);
    return route == UCP_ROUTE_DIRECT;
}

void ucp_pipeline_fetch(ucp_request_t *receive)
{
    ucp_ep_h ep = receive->ep;
    const uct_gpus_t *gpus = &ep->worker->gpus;
    bool is_on_gpu = ucp_buffer_is_on_gpu(&receive->buffer);
    bool is_staged = is_on_gpu && !takes_directly(receive);
    ucp_pull_t pull = {receive->peer_id, .length = receive->total,
                       .longest = is_staged ? gpus->options.staging_size[false] : SIZE_MAX,
                       .refused = ep->gpu.refused, .drops_mappings = !gpus->options.keeps_mappings};

    if (ucp_request_expect_answer(receive) != UCS_OK) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return;
    }
    pull.receive_id = receive->id;
    receive->pipeline = (ucp_pipeline_t){.longest = pull.longest};
    /* A sender whose data is in several pieces answers with messages instead. */
    ucp_request_move(receive, UCP_REQUEST_PULLING);
    ucp_send_control_with(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_PULL, pull),
                          (uct_bytes_t){&gpus->process, is_on_gpu && gpus->options.may_share
                                                            ? sizeof(gpus->process)
                                                            : 0});
}

static void finish(ucp_fragment_t *fragment, ucs_status_t status)
{
    ucp_ep_h ep = fragment->ep;
    ucp_request_t *receive = ucp_fragment_end(fragment, status);

    if (receive == NULL) {
        return;
    }
    ep->gpu.received--;
    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_NO_HEADER(UCP_MSG_TAKEN));
    if (receive->pipeline.unfinished == 0) {
        receive->flags &= ~UCP_REQUEST_SENDING;
        ucp_request_settle(receive);
    }
}

static void on_copied(uct_gpu_copy_t *copy, ucs_status_t status)
{
    ucp_fragment_t *fragment = ucs_container_of(copy, ucp_fragment_t, copy);

    ucp_ep_note_copied(fragment->ep);
    /* The sender has finished, and may have left since. The endpoint's end waits for this copy. */
    if (status == UCS_OK && fragment->ep->open == NULL && fragment->whole->id == UCS_NO_ID &&
        --fragment->whole->pipeline.unfinished == 0) {
        ucp_request_complete(fragment->whole, fragment->whole->result);
    }
    if (fragment->is_shared && status == UCS_OK) {
        ucp_send_done(fragment->ep, fragment->header.id, UCS_OK, 0);
    }
    finish(fragment, status);
}

static const ucp_fragment_role_t receiving = {NULL, finish};

static void fetch_part(ucp_fragment_t *fragment, uint64_t address, uct_remote_keys_t *remote_keys)
{
    ucp_request_t *part = ucp_fragment_start_part(fragment, &fragment->ep->inbound);

    if (part != NULL) {
        ucp_rendezvous_fetch(part, &(ucp_source_t){fragment->header.id, address, remote_keys,
                                                   .recalls = fragment->ep->receive.recalls});
    }
}

static void take_shared(ucp_fragment_t *fragment);

static void on_unmapped(uct_gpu_copy_t *copy, ucs_status_t status)
{
    ucp_fragment_t *fragment = ucs_container_of(copy, ucp_fragment_t, copy);

    copy->done = on_copied;
    ucp_ep_note_copied(fragment->ep);
    if (fragment->ep->open == NULL) {
        finish(fragment, UCS_OK);
    } else if (status == UCS_OK) {
        take_shared(fragment);
    } else {
        ucp_ep_report_route(fragment->ep, "piece by piece",
                            "an old mapping is in the way until the GPU's other work ends");
        fetch_part(fragment, 0, NULL);
    }
}

static void take_shared(ucp_fragment_t *fragment)
{
    const ucp_fragment_header_t *header = &fragment->header;
    uct_gpu_t *gpu = fragment->whole->buffer.gpu;
    void *here;
    ucs_status_t status =
        ucp_ep_borrow(fragment->ep, gpu, &fragment->share,
                      (uct_bytes_t){(void *)(uintptr_t)header->address, header->length}, &here,
                      &fragment->copy.mapping);

    if (status == UCS_ERR_BUSY) {
        fragment->copy.done = on_unmapped;
        fragment->ep->gpu.copies++;
        uct_gpu_await_unmapping(gpu, &fragment->copy);
        return;
    }
    fragment->is_shared =
        status == UCS_OK && ucp_fragment_copy_in(fragment, UCT_BETWEEN_DEVICES, here) == UCS_OK;
    if (!fragment->is_shared) {
        fetch_part(fragment, 0, NULL);
    }
}

void ucp_on_fragment(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_fragment_header_t header;
    ucp_fragment_t *fragment;
    ucp_request_t *receive;
    uct_share_t share;
    uct_remote_keys_t remote_keys;
    bool is_shared = ucp_read_payload(&share, sizeof(share), message);

    UCP_READ_HEADER(header, message);
    receive = ucp_find_request(ep, header.receive_id, UCS_BIT(UCP_REQUEST_PULLING));
    if (receive == NULL) {
        return;
    }
    if (!ucp_range_contains(0, receive->total, header.offset, header.length) ||
        ep->gpu.received == UCP_FRAGMENTS_PER_EP ||
        (is_shared ? !ucp_buffer_is_on_gpu(&receive->buffer)
                   : header.length > receive->pipeline.longest)) {
        ucp_reject_message(ep, "a fragment that was not asked for");
        return;
    }
    fragment = ucp_fragment_new(receive, &receiving, header.offset, header.length);
    if (fragment == NULL) {
        return;
    }
    ep->gpu.received++;
    ucp_pacing_note_answered(ep);
    receive->offset = header.offset + header.length;
    fragment->header = header;
    fragment->copy.done = on_copied;
    if (is_shared) {
        fragment->share = share;
        take_shared(fragment);
    } else if (receive->pipeline.longest != SIZE_MAX &&
               (fragment->staging = uct_staging_take(receive->buffer.gpu, false)) == NULL) {
        fetch_part(fragment, 0, NULL); /* piece by piece, into the buffer itself */
    } else {
        fetch_part(fragment, header.address,
                   ucp_read_payload(&remote_keys, sizeof(remote_keys), message) ? &remote_keys
                                                                                : NULL);
    }
}
