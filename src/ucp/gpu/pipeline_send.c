/* The sending end of the GPU pipeline. */
#include <ucp/gpu/pipeline.h>

#include <ucs/sys/sys.h>

static void finish(ucp_fragment_t *fragment, ucs_status_t status)
{
    ucp_request_t *send;

    fragment->ep->worker->fragments--;
    uct_ticket_revoke(&fragment->share.ticket);
    ucs_close(&fragment->share.fd);
    send = ucp_fragment_end(fragment, status);
    /* Until this, the receiver cannot know that the buffer has stayed as it was. */
    if (send != NULL && ucp_pipeline_has_ended(send)) {
        ucp_rendezvous_confirm(send);
    }
}

static ucs_status_t step_announce(ucp_request_t *part)
{
    ucp_fragment_t *fragment = part->user_data;
    uct_conn_t *conn = part->ep->open;
    uct_bytes_t payload = {&fragment->share, sizeof(fragment->share)};

    if (!fragment->is_shared) {
        payload = (uct_bytes_t){&part->copy.remote_keys, sizeof(part->copy.remote_keys)};
    }
    fragment->header.id = part->id;
    return ucp_step_result(conn->transport->send(
        conn, UCP_HEADER(UCP_MSG_FRAGMENT, fragment->header), payload.data, payload.length));
}

/* Choosing the direct route has opened the whole message, so its fragments share those keys. */
static void open_to_receiver(const ucp_fragment_t *fragment, ucp_request_t *part)
{
    if (fragment->staging == NULL && ucp_buffer_is_on_gpu(&part->buffer)) {
        part->copy.remote_keys = fragment->whole->copy.remote_keys;
    } else {
        ucp_request_register(part, part->buffer.length, UCT_MAY_READ);
    }
}

static void announce(ucp_fragment_t *fragment)
{
    ucp_request_t *part = ucp_fragment_start_part(fragment, &fragment->ep->operations);

    if (part == NULL) {
        return;
    }
    if (ucp_request_expect_answer(part) != UCS_OK) {
        ucp_request_complete(part, UCS_ERR_NO_MEMORY);
        return;
    }
    ucp_request_move(part, UCP_REQUEST_ANNOUNCED);
    part->total = 0;
    part->copy.remote_keys = (uct_remote_keys_t){0};
    if (!fragment->is_in_pieces) {
        fragment->header.address =
            (uintptr_t)(fragment->staging != NULL ? fragment->staging->bytes : part->buffer.data);
    }
    if (!fragment->is_shared && !fragment->is_in_pieces) {
        open_to_receiver(fragment, part);
    }
    ucp_send_post(part, UCP_QUEUE_REPLIES, step_announce);
}

static const ucp_fragment_role_t sending = {announce, finish};

static void offer_sharing(ucp_routing_t *routing)
{
    const ucp_request_t *send = routing->request;
    const ucp_pipeline_t *pipeline = &send->pipeline;
    const uct_gpus_t *gpus = &send->worker->gpus;
    bool is_own = uct_processes_are_same(&gpus->process, &pipeline->receiver);
    bool maps_anew = !is_own && pipeline->drops_mappings;
    size_t fragment = gpus->options.staging_size[true];
    const char *obstacle =
        is_own ? NULL : uct_gpu_obstacle(&routing->memory, &gpus->process, &pipeline->receiver);

    if (!gpus->options.may_share || pipeline->receiver.host == 0) {
        ucs_reason_add(&routing->why, UCP_NO_CUDA_IPC);
        return;
    }
    if (obstacle == NULL && (pipeline->refused & ucp_sharing_bit(routing->memory.sharing))) {
        obstacle = "the receiver could not map such memory; see its log";
    }
    if (obstacle != NULL) {
        ucs_reason_add(&routing->why, "%s", obstacle);
    } else if (maps_anew ||
               (!is_own && !uct_mapping_lasts(routing->memory.sharing, routing->memory.block))) {
        ucp_routing_offer(routing, UCP_ROUTE_SHARED,
                          uct_gpu_count_shares(&routing->memory,
                                               (const char *)send->buffer.data + send->offset,
                                               routing->length));
    } else {
        ucp_routing_offer(routing, UCP_ROUTE_SHARED, 0);
    }
    if (gpus->options.stages_on_device && pipeline->receiver.host == gpus->process.host &&
        !(pipeline->refused & ucp_sharing_bit(UCT_BY_HANDLE))) {
        ucp_routing_offer(routing, UCP_ROUTE_GPU_STAGED,
                          maps_anew ? (routing->length + fragment - 1) / fragment : 0);
    }
}

static bool share(ucp_fragment_t *fragment, const void *address, ucs_reason_t *why)
{
    const ucp_request_t *send = fragment->whole;
    size_t length = fragment->header.length;
    ucs_reason_t reason;

    fragment->is_shared = uct_gpu_share(&send->worker->gpus.process, &send->pipeline.receiver,
                                        address, &length, &fragment->share, &reason) == UCS_OK &&
                          uct_ticket_issue(&fragment->share.ticket, &reason) == UCS_OK;
    if (fragment->is_shared) {
        fragment->header.length = length;
    } else {
        ucs_reason_add(why, "%s", reason.text);
    }
    return fragment->is_shared;
}

/* Sets the fragment's length, and its share or its staging. */
static bool take_route(ucp_fragment_t *fragment, ucp_route_t route, ucs_reason_t *why)
{
    ucp_request_t *send = fragment->whole;

    if (route == UCP_ROUTE_SHARED) {
        if (!share(fragment, (const char *)send->buffer.data + send->offset, why)) {
            /* Later fragments would fare no better. */
            send->pipeline.refused |= ucp_sharing_bit(fragment->share.sharing);
        }
        return fragment->is_shared;
    }
    if (route == UCP_ROUTE_GPU_STAGED) {
        if (ucp_fragment_take_staging(fragment, true) &&
            !share(fragment, fragment->staging->bytes, why)) {
            uct_staging_return(fragment->staging);
            fragment->staging = NULL;
        }
        return fragment->is_shared;
    }
    fragment->header.length = ucs_min(fragment->header.length, send->pipeline.longest);
    fragment->is_in_pieces = route == UCP_ROUTE_PIECES;
    return route != UCP_ROUTE_HOST_STAGED || ucp_fragment_take_staging(fragment, false);
}

static void choose_route(ucp_fragment_t *fragment)
{
    ucp_routing_t routing;
    ucp_route_t route;

    ucp_routing_init(&routing, fragment->whole);
    offer_sharing(&routing);
    ucp_routing_offer_direct(&routing, UCT_MAY_READ);
    while (!take_route(fragment, route = ucp_routing_choose(&routing), &routing.why)) {
        if (route == UCP_ROUTE_HOST_STAGED) {
            ucs_reason_add(&routing.why, UCP_NO_STAGING);
            ucp_routing_offer(&routing, UCP_ROUTE_PIECES, 0);
        }
        ucp_routing_withdraw(&routing, route);
    }
    if (fragment->header.offset == 0) {
        ucp_routing_report(&routing, route);
    }
}

static ucs_status_t step(ucp_request_t *send)
{
    ucp_fragment_t *fragment = ucp_fragment_begin(send, &sending);
    ucs_status_t status = UCS_OK;

    if (fragment == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    fragment->header.receive_id = send->peer_id;
    if (ucp_buffer_is_on_gpu(&send->buffer)) {
        choose_route(fragment);
    } else {
        fragment->header.length = ucs_min(fragment->header.length, send->pipeline.longest);
    }
    send->offset += fragment->header.length;
    if (fragment->staging != NULL) {
        status = ucp_fragment_copy_out(fragment);
    } else {
        announce(fragment);
    }
    if (status != UCS_OK) {
        finish(fragment, status);
    }
    return send->offset < send->total ? UCS_INPROGRESS : UCP_STEP_DETACHED;
}

void ucp_on_pull(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_request_t *send;
    ucp_pull_t pull;

    UCP_READ_HEADER(pull, message);
    send = ucp_rendezvous_take_answer(ep, pull.send_id, pull.receive_id, pull.length);
    if (send == NULL) {
        return;
    }
    if (!ucp_buffer_is_one_piece(&send->buffer) || ucp_request_is_internal(send) ||
        (send->flags & UCP_REQUEST_WITHDRAWN) || pull.length == 0 || pull.longest == 0) {
        ucp_rendezvous_send_data(send);
        return;
    }
    send->pipeline = (ucp_pipeline_t){.longest = pull.longest,
                                      .refused = pull.refused,
                                      .drops_mappings = pull.drops_mappings != 0};
    ucp_read_payload(&send->pipeline.receiver, sizeof(uct_process_t), message);
    send->exposure = UCP_BUFFER_PINNED;
    ucp_send_post(send, UCP_QUEUE_FRAGMENTS, step);
}

void ucp_on_taken(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ucp_ep_note_taken(ep);
}
