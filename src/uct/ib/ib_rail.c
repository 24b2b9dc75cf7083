/* A rail's completion queue: polling it while the rail is in use, and sleeping on it otherwise. */
#include <uct/ib/ib.h>

#include <fcntl.h>
#include <ucs/sys/numa.h>
#include <ucs/sys/sys.h>

/* Not every device gives the event that says when a queue pair has flushed its last receive. */
#define COOLING_SECONDS 0.1

enum {
    POLL_BATCH = 16,
    COMPLETIONS =
        IB_MAX_SENDS + IB_MAX_SHARED_RECEIVES + IB_DATAGRAM_DEPTH + IB_MAX_DATAGRAM_RECEIVES,
};

void ib_rail_wake(ib_rail_t *rail)
{
    rail->is_polled = true;
    rail->hub->polled_iface->active = true;
}

static void on_cooled(ucs_timer_t *timer)
{
    ib_rail_t *rail = ucs_container_of(timer, ib_rail_t, cooler);
    double now = ucs_now();

    ucs_list_for_each (link, &rail->cooling) {
        if (ucs_container_of(link, ib_queue_t, idle_link)->cool_at > now) {
            ucs_timer_start(rail->hub->events, timer, COOLING_SECONDS);
            break;
        }
        ucs_list_remove(link);
        ucs_list_append(&rail->retired, link);
        ib_rail_wake(rail);
    }
}

void ib_rail_retire(ib_queue_t *queue)
{
    ib_rail_t *rail = queue->rail;

    queue->cool_at = ucs_now() + COOLING_SECONDS;
    if (ucs_list_is_empty(&rail->cooling)) {
        ucs_timer_start(rail->hub->events, &rail->cooler, COOLING_SECONDS);
    }
    ucs_list_append(&rail->cooling, &queue->idle_link);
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
    ucs_list_for_each (link, &rail->queues) {
        ib_queue_abandon(ucs_container_of(link, ib_queue_t, link));
    }
    dc_pool_stop(rail);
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
        ucs_watch_set(rail->hub->events, watch, 0); /* the device has been removed */
    }
    ib_rail_wake(rail);
    return 0;
}

/* Whichever worker reads an event checks its own connections; the others do at their next turn. */
static unsigned on_device_event(ucs_watch_t *watch, uint32_t events)
{
    ib_rail_t *rail = ucs_container_of(watch, ib_rail_t, events);

    if (ib_port_read_events(rail->port)) {
        ib_hub_check_peers(rail->hub);
    } else if (errno != EAGAIN || (events & (EPOLLHUP | EPOLLERR))) {
        ucs_watch_set(rail->hub->events, watch, 0);
    }
    return 0;
}

static ucs_status_t open_completions(ib_rail_t *rail, ucs_reason_t *reason)
{
    struct ibv_context *context = rail->port->context;
    bool is_placed;

    rail->channel = verbs.ibv_create_comp_channel(context);
    if (rail->channel == NULL) {
        return ib_fail_errno(reason, rail->port->name, "creating a completion channel");
    }
    fcntl(rail->channel->fd, F_SETFL, O_NONBLOCK);
    rail->completions = (ucs_watch_t){rail->channel->fd, 0, on_notified};
    rail->events = (ucs_watch_t){context->async_fd, 0, on_device_event};
    is_placed = ucs_numa_prefer(rail->port->place.node);
    rail->cq = verbs.ibv_create_cq(context, COMPLETIONS, &rail->has_queue_error, rail->channel, 0);
    ucs_numa_restore(is_placed);
    if (rail->cq == NULL || (errno = ibv_req_notify_cq(rail->cq, 0)) != 0 ||
        !ucs_watch_set(rail->hub->events, &rail->completions, EPOLLIN) ||
        !ucs_watch_set(rail->hub->events, &rail->events, EPOLLIN)) {
        return ib_fail_errno(reason, rail->port->name, "creating a completion queue");
    }
    rail->is_notifying = true;
    return UCS_OK;
}

ucs_status_t ib_rail_open(ib_rail_t *rail, ucs_reason_t *reason)
{
    ucs_status_t status;

    ucs_list_init(&rail->waiters);
    ucs_list_init(&rail->cooling);
    ucs_timer_init(&rail->cooler, on_cooled);
    ucs_list_init(&rail->retired);
    ucs_list_init(&rail->queues);
    rail->room = IB_MAX_SENDS;
    rail->address = rail->port->address;
    rail->address.traits &= ~(IB_HAS_RC | IB_HAS_DC | IB_HAS_UD);
    rail->segment_pool = (ib_pool_t){rail, .size = IB_SEGMENT_BYTES};
    ib_inbox_init(&rail->segment_inbox, rail, IB_SEGMENT_BYTES,
                  ucs_min(IB_MAX_SHARED_RECEIVES, (size_t)rail->port->limits.max_srq_wr));
    if (ucs_hash_init(&rail->paths) != UCS_OK) {
        return ucs_fail_memory(reason);
    }
    status = open_completions(rail, reason);
    return status == UCS_OK ? ib_datagrams_open(rail, reason) : status;
}

void ib_rail_close(ib_rail_t *rail)
{
    ib_pool_t *pools[] = {&rail->datagram_pool, &rail->datagram_inbox.pool, &rail->segment_pool,
                          &rail->segment_inbox.pool};

    ucs_watch_set(rail->hub->events, &rail->completions, 0);
    ucs_watch_set(rail->hub->events, &rail->events, 0);
    ucs_list_for_each (link, &rail->queues) {
        ib_queue_destroy(ucs_container_of(link, ib_queue_t, link));
    }
    dc_pool_close(rail);
    if (rail->segment_inbox.shared != NULL) {
        verbs.ibv_destroy_srq(rail->segment_inbox.shared);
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

static bool can_serve_waiters(const ib_rail_t *rail)
{
    return !ucs_list_is_empty(&rail->waiters) && rail->room > IB_REQUESTS_AT_ONCE &&
           ib_queue_has_slots(rail->datagrams, 1);
}

static bool has_chores(const ib_rail_t *rail)
{
    return rail->has_dead_queue || !ucs_list_is_empty(&rail->retired) || can_serve_waiters(rail);
}

/*
 * Destroying a queue pair drops its unread completions, and with them the shared receive buffers
 * that they name. So that waits until the completion queue has been empty.
 */
static UCS_NOINLINE void do_chores(ib_rail_t *rail, bool is_drained)
{
    if (rail->has_dead_queue) {
        ib_hub_check_devices(rail->hub);
        rail->has_dead_queue = false;
        ucs_list_for_each (link, &rail->queues) {
            ib_queue_fail_if_dead(ucs_container_of(link, ib_queue_t, link));
        }
    }
    while (is_drained && !ucs_list_is_empty(&rail->retired)) {
        ib_queue_destroy(ucs_container_of(ucs_list_pop(&rail->retired), ib_queue_t, idle_link));
    }
    for (int i = 0; i < POLL_BATCH && can_serve_waiters(rail); i++) {
        ib_conn_schedule(
            ucs_container_of(ucs_list_pop(&rail->waiters), ib_lane_t, wait_link)->conn);
    }
}

/* A notification covers only later completions, so the rail is polled once more after asking. */
static void rest_if_unused(ib_rail_t *rail)
{
    if (rail->users == 0 && rail->room == IB_MAX_SENDS && !has_chores(rail)) {
        rail->is_polled = !rail->is_notifying;
        rail->is_notifying = rail->is_notifying || ibv_req_notify_cq(rail->cq, 0) == 0;
    }
}

unsigned ib_rail_poll(ib_rail_t *rail)
{
    struct ibv_wc completions[POLL_BATCH];
    int count = 1;

    if (ucs_unlikely(rail->has_early)) {
        completions[0] = rail->early;
        rail->has_early = false;
    } else {
        count = ibv_poll_cq(rail->cq, POLL_BATCH, completions);
    }
    if (ucs_unlikely(count < 0)) {
        rail->has_queue_error = true;
        ib_hub_check_devices(rail->hub);
        count = 0;
    }
    for (int i = 0; i < count; i++) {
        ib_work_t *work = (ib_work_t *)(uintptr_t)completions[i].wr_id;

        work->on_completion(work, &completions[i]);
    }
    if (ucs_unlikely(has_chores(rail))) {
        do_chores(rail, count == 0);
    } else if (count == 0) {
        rest_if_unused(rail);
    }
    return (unsigned)count;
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
    if (rail->has_early || has_chores(rail)) {
        return false;
    }
    /* A lost rail's calls fail for good, which must not keep the worker awake. */
    return rail->is_lost || (rail->is_notifying && count == 0);
}
