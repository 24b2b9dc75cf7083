#include "ib_relay_double.h"

#include <ucp/core/ep.h>
#include <ucp/core/worker.h>
#include <uct/ib/rdmacm/rdmacm.h>

bool (*ib_relay_double_filter)(ucp_worker_h to, ib_control_t *control, size_t length);

static ib_hub_t *hub_of(ucp_worker_h worker)
{
    const ucp_lane_t *lane = worker->lanes;

    while (lane->iface->transport->wire_id != uct_ud_transport.wire_id) {
        lane++;
    }
    return ib_iface_of(lane->iface)->hub;
}

static void on_frame(ib_rail_t *rail, const ib_frame_t *frame, size_t length)
{
    ib_control_t control = {0};

    if (frame->type < IB_PING || ib_relay_double_filter == NULL) {
        ib_on_frame(rail, frame, length);
        return;
    }
    memcpy(&control, frame, ucs_min(length, sizeof(control)));
    if (ib_relay_double_filter(rail->iface->params.owner, &control, length)) {
        ib_on_frame(rail, &control.frame, length);
    }
}

void ib_relay_double_insert(ucp_worker_h worker)
{
    ib_hub_t *hub = hub_of(worker);

    for (unsigned i = 0; i < hub->rail_count; i++) {
        hub->rails[i].on_frame = on_frame;
    }
}

bool ib_relay_double_send(ucp_worker_h from, ucp_worker_h to, const ib_control_t *control,
                          size_t length)
{
    ucs_reason_t reason;
    ib_dest_t dest;

    return ib_dest_find(hub_of(from)->rails, &hub_of(to)->rails->address, &dest, &reason) ==
               UCS_OK &&
           ib_datagram_send(&dest, control, length);
}

ib_address_t *ib_relay_double_address(ucp_worker_h worker)
{
    return (ib_address_t *)(void *)hub_of(worker)->polled_iface->address;
}

size_t ib_relay_double_count_connections(ucp_worker_h worker)
{
    return hub_of(worker)->by_id.count;
}

ib_challenges_t *ib_relay_double_challenges(ucp_worker_h worker)
{
    return &hub_of(worker)->challenges;
}

double *ib_relay_double_swamped_until(ucp_worker_h worker)
{
    return &hub_of(worker)->polled_iface->swamped_until;
}

ib_lookup_t ib_relay_double_lookup(ucp_ep_h client)
{
    return rdmacm_socket_of(client->conn)->lookup;
}
