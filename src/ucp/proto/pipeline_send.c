/* The sending end of the GPU pipeline. */
#include <ucp/proto/pipeline.h>

#include <ucp/wireup/wireup.h>
#include <ucs/sys/sys.h>

/* Beyond this many in a worker, each endpoint has one at a time. */
enum { FRAGMENTS_PER_WORKER = 64 };

static void finish(ucp_fragment_t *fragment, ucs_status_t status)
{
    ucp_request_t *send;

    fragment->ep->worker->fragments--;
    ucs_close(&fragment->share.fd);
    send = ucp_fragment_end(fragment, status);
    /* Until this, the receiver cannot know that the buffer has stayed as it was. */
    if (send != NULL && send->pipeline.unfinished == 0 && send->offset == send->total) {
        ucp_send_done(send->ep, send->peer_id, UCS_OK, 0);
        ucp_request_complete(send, UCS_OK);
    }
}

static void on_part_done(void *part, ucs_status_t status, void *fragment)
{
    (void)part;
    finish(fragment, status);
}

static ucs_status_t step_announce(ucp_request_t *part)
{
    ucp_fragment_t *fragment = part->user_data;
    uct_conn_t *conn = part->ep->open;
    uct_bytes_t payload = {&fragment->share, sizeof(fragment->share)};

    if (!fragment->is_shared) {
        payload = (uct_bytes_t){&part->copy.pass, sizeof(part->copy.pass)};
    }
    fragment->header.id = part->id;
    return ucp_step_result(conn->transport->send(
        conn, UCP_HEADER(UCP_MSG_FRAGMENT, fragment->header), payload.data, payload.length));
}

static void announce(ucp_fragment_t *fragment)
{
    ucp_request_t *part =
        ucp_fragment_start_part(fragment, &fragment->ep->operations, on_part_done);

    if (part == NULL) {
        finish(fragment, UCS_ERR_NO_MEMORY);
        return;
    }
    if (ucp_request_expect_answer(part) != UCS_OK) {
        ucp_request_complete(part, UCS_ERR_NO_MEMORY);
        return;
    }
    part->flags |= UCP_REQUEST_OFFERS_DATA;
    part->total = 0;
    part->copy.pass = (uct_pass_t){0};
    fragment->header.address =
        (uintptr_t)(fragment->staging != NULL ? fragment->staging->bytes : part->buffer.data);
    if (!fragment->is_shared) {
        ucp_rendezvous_lend(part, part->buffer.length, false);
    }
    ucp_send_post(part, UCP_QUEUE_REPLIES, step_announce);
}

static void on_staged(uct_gpu_copy_t *copy, ucs_status_t status)
{
    ucp_fragment_t *fragment = ucs_container_of(copy, ucp_fragment_t, copy);

    ucp_ep_note_copied(fragment->ep);
    if (status == UCS_OK && fragment->ep->open != NULL) {
        announce(fragment);
    } else {
        finish(fragment, status);
    }
}

static bool share(ucp_fragment_t *fragment, const void *address, ucs_reason_t *why)
{
    const ucp_request_t *send = fragment->whole;
    size_t length = fragment->header.length;

    fragment->is_shared = uct_gpu_share(&send->worker->gpus.process, &send->pipeline.receiver,
                                        address, &length, &fragment->share, why) == UCS_OK;
    if (fragment->is_shared && (send->pipeline.refused >> fragment->share.sharing & 1)) {
        ucs_reason_set(why, "the receiver could not map such memory; see its log");
        ucs_close(&fragment->share.fd);
        fragment->is_shared = false;
    }
    fragment->header.length = fragment->is_shared ? length : fragment->header.length;
    return fragment->is_shared;
}

static bool share_device_staging(ucp_fragment_t *fragment)
{
    const ucp_request_t *send = fragment->whole;
    ucs_reason_t unused;

    if (send->pipeline.receiver.host != send->worker->gpus.process.host ||
        (fragment->staging = uct_staging_take(send->buffer.gpu, true)) == NULL) {
        return false;
    }
    fragment->header.length = ucs_min(fragment->header.length, fragment->staging->size);
    if (!share(fragment, fragment->staging->bytes, &unused)) {
        uct_staging_return(fragment->staging);
        fragment->staging = NULL;
    }
    return fragment->is_shared;
}

/* Sets the fragment's length, and its share or its staging. Returns the route; NULL if none. */
static const char *choose_route(ucp_fragment_t *fragment, const void *from, ucs_reason_t *why)
{
    ucp_request_t *send = fragment->whole;
    const uct_gpu_options_t *options = &send->worker->gpus.options;

    if (!options->may_share || send->pipeline.receiver.host == 0) {
        ucs_reason_set(why, "cuda_ipc needs GPU memory at both ends, and a place in both UCX_TLS");
    } else if (share(fragment, from, why)) {
        why->text[0] = '\0';
        return "shared by cuda_ipc";
    } else if (options->stages_on_device && share_device_staging(fragment)) {
        return "staged through device memory, which cuda_ipc shares";
    }
    fragment->header.length = ucs_min(fragment->header.length, send->pipeline.longest);
    if (send->ep->open->transport->lend != NULL) {
        /* The whole's loan proves the route, and keeps the registration that the parts will find.
         */
        if (ucp_rendezvous_lend(send, send->total, false)) {
            return "direct, by GPUDirect RDMA";
        }
        ucs_reason_add(why, "the RDMA device cannot reach it (UCX_IB_GPU_DIRECT_RDMA)");
    }
    fragment->staging = uct_staging_take(send->buffer.gpu, false);
    if (fragment->staging == NULL) {
        return NULL;
    }
    fragment->header.length = ucs_min(fragment->header.length, fragment->staging->size);
    return "staged through host memory";
}

static ucs_status_t step(ucp_request_t *send)
{
    ucp_ep_h ep = send->ep;
    const char *from = (const char *)send->buffer.data + send->offset;
    ucs_status_t status = UCS_OK;
    ucp_fragment_t *fragment;

    if (ep->gpu.sent >= (ep->worker->fragments < FRAGMENTS_PER_WORKER ? UCP_FRAGMENTS_PER_EP : 1) ||
        (fragment = ucp_fragment_new(send, send->offset, send->total - send->offset)) == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    ep->gpu.sent++;
    ep->worker->fragments++;
    fragment->header.receive_id = send->peer_id;
    fragment->copy.done = on_staged;
    if (ucp_buffer_is_on_device(&send->buffer)) {
        ucs_reason_t why;
        const char *route = choose_route(fragment, from, &why);

        status = route != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
        if (route != NULL && send->offset == 0) {
            ucp_ep_report_route(ep, route, why.text);
        }
    } else {
        fragment->header.length = ucs_min(fragment->header.length, send->pipeline.longest);
    }
    send->offset += fragment->header.length;
    if (fragment->staging != NULL) {
        status = ucp_ep_copy_on_gpu(ep, send->buffer.gpu, &fragment->copy,
                                    fragment->is_shared ? UCT_BETWEEN_DEVICES : UCT_TO_HOST,
                                    fragment->staging->bytes, from, fragment->header.length);
    } else if (status == UCS_OK) {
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
    if (!ucp_buffer_is_one_piece(&send->buffer) || (send->flags & UCP_REQUEST_INTERNAL) ||
        pull.length == 0 || pull.longest == 0) {
        ucp_rendezvous_send_data(send);
        return;
    }
    send->pipeline = (ucp_pipeline_t){.longest = pull.longest, .refused = pull.refused};
    ucp_read_payload(&send->pipeline.receiver, sizeof(uct_process_t), message);
    ucp_send_post(send, UCP_QUEUE_FRAGMENTS, step);
}

void ucp_on_taken(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ep->gpu.sent -= ep->gpu.sent > 0;
    ucp_ep_schedule(ep);
}
