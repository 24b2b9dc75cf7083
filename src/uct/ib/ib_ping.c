#include <uct/ib/ib_ping.h>

/* Adds the peer's ports that this rail is likeliest to reach. */
static void add_routes(ib_routes_t *routes, ib_rail_t *rail, const ib_address_t *peer,
                       unsigned trait)
{
    ib_route_t *added = &routes->all[routes->count];
    unsigned best = 1;
    uint8_t count = 0;

    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        ib_port_address_t port = peer->ports[i];
        unsigned affinity = ib_affinity(&rail->address, &port, trait);

        if (affinity >= best) {
            count = affinity > best ? 0 : count;
            best = affinity;
            added[count] = (ib_route_t){{.rail = rail}, port, .turn = count};
            count++;
        }
    }
    for (unsigned i = 0; i < count; i++) {
        added[i].turns = count;
    }
    routes->count += count;
}

ucs_status_t ib_routes_find(ib_routes_t *routes, const ib_iface_t *iface, uct_bytes_t address,
                            ucs_reason_t *reason)
{
    ib_address_t peer = {0};
    unsigned traits = 0;

    memcpy(&peer, address.data, ucs_min(address.length, sizeof(peer)));
    if (peer.version != IB_WIRE_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has another version of it");
    }
    routes->peer_token = peer.token;
    routes->count = 0;
    routes->round = 0;
    for (unsigned i = 0; i < iface->hub->rail_count; i++) {
        add_routes(routes, &iface->hub->rails[i], &peer, iface->kind->trait);
    }
    routes->proven = routes->count;
    if (routes->count > 0) {
        return UCS_OK;
    }
    for (unsigned i = 0; i < UCT_MAX_DEVICES; i++) {
        traits |= peer.ports[i].traits;
    }
    return ucs_fail(reason, UCS_ERR_UNREACHABLE, "%s",
                    traits & iface->kind->trait
                        ? "no port here has the link layer, subnet, address family and MTU of one "
                          "of the peer's"
                        : "the peer's address leaves it out (UCX_TLS?)");
}

ucs_status_t ib_probe(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason)
{
    ib_routes_t routes;

    ib_hub_check_devices(ib_iface_of(iface)->hub); /* another worker may have read the news */
    return ib_routes_find(&routes, ib_iface_of(iface), address, reason);
}

ucs_status_t ib_routes_ping(ib_routes_t *routes, ib_signal_t *ping, unsigned wanted,
                            ucs_reason_t *reason)
{
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    bool has_route = false;

    for (unsigned i = 0; i < routes->count; i++) {
        ib_route_t *route = &routes->all[i];

        if (route->target.rail != NULL && route->target.rail->is_lost) {
            status = ucs_fail(reason, UCS_ERR_UNREACHABLE, IB_RAIL_IS_LOST);
            route->target.rail = NULL;
        }
        if (route->target.rail != NULL && wanted > 0 &&
            route->turn == routes->round % route->turns) {
            status = ib_target_find(route->target.rail, &route->peer, &route->target, reason);
            if (status == UCS_OK) {
                ping->route = (uint8_t)i;
                ib_datagram_send_signal(&route->target, ping, IB_PING);
                wanted--;
            } else {
                route->target.rail = NULL;
            }
        }
        has_route |= route->target.rail != NULL;
    }
    return has_route ? UCS_OK : status;
}

bool ib_routes_prove(ib_routes_t *routes, unsigned index)
{
    bool is_best = index < routes->proven && routes->all[index].target.path != NULL &&
                   routes->all[index].target.rail != NULL;

    routes->proven = is_best ? index : routes->proven;
    return is_best;
}

void ib_routes_drop(ib_routes_t *routes, unsigned index)
{
    if (index < routes->count && index != routes->proven) {
        routes->all[index].target = (ib_target_t){0};
    }
}
