/* The routes to a peer: which pairs of ports may work, and pinging them to find one that does. */
#include <uct/ib/ib_handshake.h>

#include <ucs/sys/sys.h>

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

    /* The device's event may have gone to another worker. */
    ib_hub_check_devices(ib_iface_of(iface)->hub);
    return ib_routes_find(&routes, ib_iface_of(iface), address, reason);
}

ucs_status_t ib_routes_ping(ib_handshake_t *handshake, unsigned wanted, ucs_reason_t *reason)
{
    ib_routes_t *routes = &handshake->routes;
    ib_control_t *ping = &handshake->control;
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    bool has_route = false;

    for (unsigned i = 0; i < routes->count; i++) {
        ib_route_t *route = &routes->all[i];

        if (route->dest.rail != NULL && route->dest.rail->is_lost) {
            status = ucs_fail(reason, UCS_ERR_UNREACHABLE, IB_RAIL_IS_LOST);
            route->dest.rail = NULL;
        }
        if (route->dest.rail != NULL && wanted > 0 && route->turn == routes->round % route->turns) {
            status = ib_dest_find(route->dest.rail, &route->peer, &route->dest, reason);
            if (status == UCS_OK) {
                route->nonce = route->nonce != 0 ? route->nonce : ucs_random();
                ping->route = (uint8_t)i;
                ping->nonce = route->nonce;
                ib_datagram_send_control(&route->dest, ping, IB_PING, IB_SIGNED_CONTROL,
                                         &handshake->keys);
                wanted--;
            } else {
                route->dest.rail = NULL;
            }
        }
        has_route |= route->dest.rail != NULL;
    }
    return has_route ? UCS_OK : status;
}

/* An answer from another port is to a PING that a stranger on the route has passed on. */
ib_route_t *ib_routes_match(ib_routes_t *routes, const ib_control_t *answer)
{
    const ib_port_address_t *sender = &answer->sender;
    ib_route_t *route = answer->route < routes->count ? &routes->all[answer->route] : NULL;

    return route != NULL && route->dest.rail != NULL && route->dest.path != NULL &&
                   answer->nonce == route->nonce && sender->qp_number == route->peer.qp_number &&
                   sender->lid == route->peer.lid &&
                   memcmp(sender->gid, route->peer.gid, sizeof(sender->gid)) == 0
               ? route
               : NULL;
}

bool ib_routes_are_all_denied(const ib_routes_t *routes)
{
    for (unsigned i = 0; i < routes->count; i++) {
        if (routes->all[i].dest.rail != NULL && !routes->all[i].is_denied) {
            return false;
        }
    }
    return true;
}
