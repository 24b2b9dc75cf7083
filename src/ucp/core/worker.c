/* What any call on a worker may need: to find a lane, to wake a sleeper, and to notice a fork. */
#include <ucp/core/pending.h>

#include <sys/eventfd.h>

ucp_lane_t *ucp_worker_find_lane(ucp_worker_h worker, const uct_transport_t *transport)
{
    for (unsigned i = 0; i < worker->lane_count; i++) {
        if (worker->lanes[i].iface->transport == transport) {
            return &worker->lanes[i];
        }
    }
    return NULL;
}

bool ucp_worker_arm_lanes(ucp_worker_h worker, ucp_lane_set_t which)
{
    bool is_idle = true;

    if (which == UCP_LANES_UNPEEKABLE) {
        ucp_clock_advance(worker); /* what has been posted is older than the sleep */
        is_idle = !ucs_events_inherited(&worker->events) && !ucp_worker_has_due_work(worker) &&
                  (worker->gpus.copy_count == 0 || uct_gpus_arm(&worker->gpus));
    }
    for (unsigned i = 0; is_idle && i < worker->lane_count; i++) {
        uct_iface_t *iface = worker->lanes[i].iface;

        if ((iface->transport->peek != NULL) == (which == UCP_LANES_PEEKABLE)) {
            is_idle = iface->transport->arm(iface);
        }
    }
    return is_idle;
}

void ucp_worker_rearm(ucp_worker_h worker)
{
    if (!ucp_worker_arm_lanes(worker, UCP_LANES_UNPEEKABLE) ||
        !ucp_worker_arm_lanes(worker, UCP_LANES_PEEKABLE)) {
        worker->is_armed = false;
        eventfd_write(worker->signal.fd, 1);
    }
}

void ucp_worker_disown(ucp_worker_h worker)
{
    if (!worker->is_disowned) {
        worker->is_disowned = true;
        ucs_list_for_each (link, &worker->eps) {
            ucp_ep_abandon(ucs_container_of(link, struct ucp_ep, link));
        }
    }
}
