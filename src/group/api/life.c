/* The end of a group, and of its world: by the caller, or by the process's exit. */
#include <group/api/call.h>

#include <group/engine/agreement.h>
#include <group/engine/device.h>
#include <group/engine/transfer.h>
#include <poll.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/lock.h>
#include <ucs/sys/sys.h>

#define EXIT_SECONDS 2.0

/* A slow peer may ask a destroyed group what became of it. */
enum { MOST_DESTROYED = 64 };

static ucs_process_lock_t worlds_lock;
static ucs_list_t worlds = {&worlds, &worlds};

void tw_world_enlist(tw_world_t *world)
{
    ucs_process_lock(&worlds_lock);
    ucs_list_append(&worlds, &world->link);
    ucs_process_unlock(&worlds_lock);
}

/* A completed send may still be with this process, if its receiver is not reading. */
static ucs_status_t deliver(tw_peer_t *peer, double deadline, bool may_ask)
{
    const ucp_request_param_t final = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCPX_EP_CLOSE_FLAG_FINAL};
    tw_world_t *world = peer->world;
    void *close = ucp_ep_close_nbx(peer->ep, &final);
    ucs_status_t status = UCS_PTR_STATUS(close);

    peer->ep = NULL;
    peer->state = TW_PEER_CLOSED;
    for (double start = ucs_now(); status == UCS_INPROGRESS;
         status = ucp_request_check_status(close)) {
        bool is_over = ucs_now() > deadline;

        tw_thread_note_visit(world);
        if (!tw_world_progress(world)) {
            tw_unlock(world);
            poll(NULL, 0, ucs_now() - start > world->spin_seconds);
            is_over |= may_ask && world->options.is_interrupted != NULL &&
                       world->options.is_interrupted(world->options.arg);
            tw_lock(world);
        }
        if (is_over) {
            ucp_request_cancel(world->worker, close);
        }
    }
    if (UCS_PTR_IS_PTR(close)) {
        ucp_request_free(close);
    }
    return status == UCS_ERR_CANCELED || status == UCS_ERR_TIMED_OUT ? TW_ERR_TIMED_OUT : UCS_OK;
}

/* Closing would cancel what other threads are waiting for, so then the notices must do. */
static void leave(tw_world_t *world)
{
    double deadline = ucs_now() + EXIT_SECONDS;
    bool is_idle = true;

    ucs_list_for_each_entry (tw_group_t, group, &world->groups, link) {
        tw_group_say_leaving(group, tw_group_first_unfinished(group));
        is_idle &= ucs_list_is_empty(&group->queue) && ucs_list_is_empty(&group->others);
    }
    ucp_worker_progress(world->worker);
    for (tw_peer_t *peer = world->peers; is_idle && peer < world->peers + world->size; peer++) {
        if (peer->ep != NULL && peer->state == TW_PEER_ALIVE && !peer->may_be_stopped) {
            deliver(peer, deadline, false);
        }
    }
}

/* Slower ranks can then finish their last call. Nothing is freed, as other threads still run. */
__attribute__((destructor)) static void leave_at_exit(void)
{
    ucs_process_lock(&worlds_lock);
    ucs_list_for_each_entry (tw_world_t, world, &worlds, link) {
        if (!tw_world_is_inherited(world) && tw_lock_take_soon(&world->lock)) {
            leave(world);
            tw_unlock(world);
        }
    }
    ucs_process_unlock(&worlds_lock);
}

static void free_world(tw_world_t *world)
{
    ucs_process_lock(&worlds_lock);
    ucs_list_remove(&world->link);
    ucs_process_unlock(&worlds_lock);
    tw_thread_stop(world);
    ucs_list_for_each_entry (tw_group_t, group, &world->destroyed, link) {
        tw_group_free(group);
    }
    tw_world_free(world);
}

static void on_discarded(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *buffer)
{
    (void)status;
    (void)info;
    ucp_request_free(request);
    free(buffer);
}

/* Not at once, since more may come, and the senders of long ones must first hear of its end. */
static void discard_messages(const tw_group_t *group)
{
    ucp_worker_h worker = group->world->worker;
    ucp_tag_message_h message;
    ucp_tag_recv_info_t info;

    while ((message = ucp_tag_probe_nb(worker, group->id, TW_GROUP_MASK, 1, &info)) != NULL) {
        ucp_request_param_t param = {.op_attr_mask =
                                         UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                     .cb.recv = on_discarded,
                                     .user_data = malloc(info.length + 1)};

        if (!UCS_PTR_IS_PTR(ucp_tag_msg_recv_nbx(worker, param.user_data,
                                                 param.user_data != NULL ? info.length : 0, message,
                                                 &param))) {
            free(param.user_data);
        }
    }
}

void tw_group_hold(tw_group_t *group)
{
    tw_lock(group->world);
    group->references++;
    tw_unlock(group->world);
}

void tw_group_release(tw_group_t *group)
{
    tw_world_t *world = group->world;
    bool is_last = false;

    if (ucs_unlikely(--group->references == 0)) {
        tw_group_strip(group);
        if (ucs_list_count(&world->destroyed, MOST_DESTROYED) == MOST_DESTROYED) {
            tw_group_t *oldest = ucs_container_of(world->destroyed.next, tw_group_t, link);

            discard_messages(oldest);
            tw_group_free(oldest);
        }
        ucs_list_remove(&group->link);
        ucs_list_append(&world->destroyed, &group->link);
        is_last = --world->references == 0;
    }
    tw_unlock(world);
    if (is_last) {
        free_world(world);
    }
}

void tw_group_end_shrink(tw_group_t *group)
{
    ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
        if (request->kind == TW_REQUEST_SHRINK) {
            tw_request_end(request, TW_ERR_ABORTED);
        }
    }
}

/* To the peers this is a departure, and a fault only in the middle of a collective. */
static void end_requests(tw_group_t *group)
{
    tw_world_t *world = group->world;

    group->calls = tw_group_first_unfinished(group);
    group->fault.is_departure = group->fault.status == UCS_OK;
    group->fault.is_private |= group->fault.is_departure && ucs_list_is_empty(&group->queue);
    tw_group_give_up(group, TW_ERR_ABORTED, "has destroyed the group");
    tw_group_end_shrink(group);
    while (!ucs_list_is_empty(&group->queue) || !ucs_list_is_empty(&group->others)) {
        tw_thread_note_visit(world);
        if (!tw_world_progress(world)) {
            tw_unlock(world);
            poll(NULL, 0, 1);
            tw_lock(world);
        }
    }
}

/* For the world's last group, if that was whole. */
static ucs_status_t deliver_messages(tw_group_t *group)
{
    tw_world_t *world = group->world;
    double deadline = ucs_now() + group->timeout;
    ucs_status_t status = UCS_OK;

    for (tw_peer_t *peer = world->peers; peer < world->peers + world->size; peer++) {
        int rank = 0;

        if (!peer->has_messages || peer->may_be_stopped || peer->state != TW_PEER_ALIVE ||
            peer == tw_group_peer(group, group->rank) || deliver(peer, deadline, true) == UCS_OK) {
            continue;
        }
        while (rank < group->size && tw_group_peer(group, rank) != peer) {
            rank++;
        }
        status = tw_report(
            &world->options,
            &(tw_error_t){TW_ERR_TIMED_OUT,
                          tw_phrase("messages to %s were not delivered before the group's end",
                                    rank < group->size ? tw_rank_text(group, rank).text
                                                       : "a rank of another team")
                              .text,
                          rank < group->size, &rank});
    }
    return status;
}

ucs_status_t tw_group_destroy(tw_group_t *group)
{
    ucs_status_t status = UCS_OK;
    const tw_agreement_t *agreement;
    void *gpu_memory;

    /* A forked child leaves its parent's group as it is. */
    if (group == NULL || tw_world_is_inherited(group->world)) {
        return UCS_OK;
    }
    if (tw_open_batch(group) != NULL) {
        tw_stream_end(group);
    }
    tw_lock(group->world);
    end_requests(group);
    gpu_memory = tw_device_close(group);
    group->is_destroyed = true;
    /* A survivor says nothing, so that a slower one still asks it for the decision. */
    agreement = group->agreement;
    if (agreement == NULL || !agreement->is_decided ||
        agreement->standing[group->rank] != TW_READY) {
        tw_group_say_leaving(group, group->calls);
    }
    ucs_list_for_each_entry (tw_window_t, window, &group->windows, link) {
        if (!window->is_ending) {
            tw_window_free(window);
        }
    }
    if (group->world->references == 1 && group->fault.is_departure) {
        status = deliver_messages(group);
    }
    tw_group_release(group);
    if (gpu_memory != NULL) {
        ucpx_queue_free_memory(gpu_memory);
    }
    return status;
}
