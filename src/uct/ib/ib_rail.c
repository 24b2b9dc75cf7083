/* A rail's completion queue: polling it while the rail is in use, and sleeping on it otherwise. */
#include <uct/ib/ib_rail.h>

#include <fcntl.h>
#include <ucs/sys/sys.h>

/* Not every device gives the event that says when a queue pair has flushed its last receive. */
#define DRAIN_SECONDS 0.1

void ib_rail_wake(ib_rail_t *rail)
{
    rail->is_polled = true;
    rail->iface->active = true;
}

static void on_drained(ucs_timer_t *timer)
{
    ib_rail_t *rail = ucs_container_of(timer, ib_rail_t, drain_timer);
    double now = ucs_now();

    ucs_list_for_each_entry (ib_queue_t, queue, &rail->draining, idle_link) {
        if (queue->drained_at > now) {
            ucs_timer_start(rail->events, timer, DRAIN_SECONDS);
            break;
        }
        ucs_list_remove(&queue->idle_link);
        ucs_list_append(&rail->retired, &queue->idle_link);
        ib_rail_wake(rail);
    }
}

void ib_rail_retire(ib_queue_t *queue)
{
    ib_rail_t *rail = queue->rail;

    ucs_assert(queue->is_broken && ib_queue_length(queue) == 0);
    queue->drained_at = ucs_now() + DRAIN_SECONDS;
    if (ucs_list_is_empty(&rail->draining)) {
        ucs_timer_start(rail->events, &rail->drain_timer, DRAIN_SECONDS);
    }
    ucs_list_append(&rail->draining, &queue->idle_link);
}

void ib_rail_close_dc_target(ib_rail_t *rail)
{
    if (rail->dc.target != NULL) {
        verbs.ibv_destroy_qp(rail->dc.target);
        rail->dc.target = NULL;
    }
}

/* A device that has failed still takes requests, and completes none of them. */
bool ib_rail_check_device(ib_rail_t *rail)
{
    if (rail->is_lost ||
        !(rail->port->is_dead || rail->has_queue_error || rail->datagrams->is_dead)) {
        return false;
    }
    ucs_log(rail->port->is_dead ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR, "going without %s, %s",
            rail->port->name,
            rail->has_queue_error ? "one of whose queues has failed"
                                  : "which takes no more requests");
    rail->is_lost = true;
    rail->address.traits = 0; /* so no new connection takes it */
    ucs_list_for_each_entry (ib_queue_t, queue, &rail->queues, link) {
        ib_queue_abandon(queue);
    }
    ib_rail_close_dc_target(rail);
    return true;
}

static unsigned on_notified(ucs_watch_t *watch, uint32_t events)
{
    ib_rail_t *rail = ucs_container_of(watch, ib_rail_t, completions);
    struct ibv_cq *cq;
    void *context;

    if (verbs.ibv_get_cq_event(rail->channel, &cq, &context) == 0) {
        verbs.ibv_ack_cq_events(cq, 1);
        rail->is_notifying = false;
    } else if (errno != EAGAIN || (events & (EPOLLHUP | EPOLLERR))) {
        ucs_watch_set(rail->events, watch, 0); /* the device has been removed */
    }
    ib_rail_wake(rail);
    return 0;
}

static ucs_status_t open_completions(ib_rail_t *rail, ucs_reason_t *reason)
{
    struct ibv_context *context = rail->port->context;
    int size = IB_MAX_SENDS + (int)rail->segment_recvs.limit + IB_DATAGRAM_DEPTH +
               IB_MAX_DATAGRAM_RECEIVES;
    bool is_placed;

    rail->channel = verbs.ibv_create_comp_channel(context);
    if (rail->channel == NULL) {
        return ib_fail_errno(reason, rail->port->name, "creating a completion channel");
    }
    fcntl(rail->channel->fd, F_SETFL, O_NONBLOCK);
    rail->completions = (ucs_watch_t){rail->channel->fd, 0, on_notified};
    rail->async_events.fd = context->async_fd;
    is_placed = ucs_numa_prefer(rail->port->place.node);
    rail->cq = verbs.ibv_create_cq(context, size, &rail->has_queue_error, rail->channel, 0);
    ucs_numa_restore(is_placed);
    if (rail->cq == NULL || (errno = ibv_req_notify_cq(rail->cq, 0)) != 0 ||
        !ucs_watch_set(rail->events, &rail->completions, EPOLLIN) ||
        !ucs_watch_set(rail->events, &rail->async_events, EPOLLIN)) {
        return ib_fail_errno(reason, rail->port->name, "creating a completion queue");
    }
    rail->is_notifying = true;
    return UCS_OK;
}

ucs_status_t ib_rail_open(ib_rail_t *rail, ucs_reason_t *reason)
{
    ucs_status_t status;

    ucs_list_init(&rail->waiters);
    ucs_list_init(&rail->draining);
    ucs_timer_init(&rail->drain_timer, on_drained);
    ucs_list_init(&rail->retired);
    ucs_list_init(&rail->queues);
    rail->room = IB_MAX_SENDS;
    rail->address = rail->port->address;
    rail->address.traits &= ~(IB_HAS_RC | IB_HAS_DC | IB_HAS_UD);
    rail->segment_pool = (ib_pool_t){rail, .size = IB_SEGMENT_BYTES};
    ib_recv_queue_init(&rail->segment_recvs, rail, IB_SEGMENT_BYTES,
                       ucs_min(IB_MAX_SHARED_RECEIVES, (size_t)rail->port->limits.max_srq_wr));
    if (ucs_hash_init(&rail->paths) != UCS_OK) {
        return ucs_fail_memory(reason);
    }
    status = open_completions(rail, reason);
    return status == UCS_OK ? ib_datagrams_open(rail, reason) : status;
}

void ib_rail_close(ib_rail_t *rail)
{
    ib_pool_t *pools[] = {&rail->datagram_pool, &rail->datagram_recvs.pool, &rail->segment_pool,
                          &rail->segment_recvs.pool};

    ucs_watch_set(rail->events, &rail->completions, 0);
    ucs_watch_set(rail->events, &rail->async_events, 0);
    ucs_list_for_each_entry (ib_queue_t, queue, &rail->queues, link) {
        ib_queue_destroy(queue);
    }
    ib_rail_close_dc_target(rail);
    if (rail->segment_recvs.shared != NULL) {
        verbs.ibv_destroy_srq(rail->segment_recvs.shared);
    }
    if (rail->cq != NULL) {
        verbs.ibv_destroy_cq(rail->cq);
    }
    if (rail->channel != NULL) {
        verbs.ibv_destroy_comp_channel(rail->channel);
    }
    ib_paths_cleanup(rail);
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(pools); i++) {
        ib_pool_cleanup(pools[i]);
    }
}

/*
 * Destroying a queue pair drops its unread completions, and with them the shared receive buffers
 * that they name. So that waits until the completion queue has been empty.
 */
void ib_rail_reap_queues(ib_rail_t *rail, bool is_drained)
{
    if (rail->has_dead_queue) {
        rail->has_dead_queue = false;
        ucs_list_for_each_entry (ib_queue_t, queue, &rail->queues, link) {
            ib_queue_fail_if_dead(queue);
        }
    }
    while (is_drained && !ucs_list_is_empty(&rail->retired)) {
        ib_queue_destroy(ucs_container_of(ucs_list_pop(&rail->retired), ib_queue_t, idle_link));
    }
}

/* A notification covers only later completions, so the rail is polled once more after asking. */
void ib_rail_rest_if_unused(ib_rail_t *rail)
{
    if (rail->users == 0 && rail->room == IB_MAX_SENDS && !ib_rail_has_deferred_work(rail)) {
        rail->is_polled = !rail->is_notifying;
        rail->is_notifying = rail->is_notifying || ibv_req_notify_cq(rail->cq, 0) == 0;
    }
}

int ib_rail_poll(ib_rail_t *rail)
{
    struct ibv_wc completions[IB_POLL_BATCH];
    int count = 1;

    if (ucs_unlikely(rail->has_early)) {
        completions[0] = rail->early;
        rail->has_early = false;
    } else {
        count = ibv_poll_cq(rail->cq, IB_POLL_BATCH, completions);
    }
    if (ucs_unlikely(count < 0)) {
        rail->has_queue_error = true;
    }
    for (int i = 0; i < count; i++) {
        ib_work_t *work = (ib_work_t *)(uintptr_t)completions[i].wr_id;

        work->on_completion(work, &completions[i]);
    }
    return count;
}

bool ib_rail_arm(ib_rail_t *rail)
{
    int count;

    if (!rail->is_polled) {
        return true;
    }
    rail->is_notifying = rail->is_notifying || ibv_req_notify_cq(rail->cq, 0) == 0;
    count = rail->has_early ? 1 : ibv_poll_cq(rail->cq, 1, &rail->early);
    rail->has_early = count > 0;
    if (rail->has_early || ib_rail_has_deferred_work(rail)) {
        return false;
    }
    /* A lost rail's calls fail for good, which must not keep the worker awake. */
    return rail->is_lost || (rail->is_notifying && count == 0);
}
