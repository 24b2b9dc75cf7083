/* A worker's share of the RDMA transports: its rails, address, cost figures, progress and clock. */
#include <uct/ib/ib.h>

#include <math.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>

/* The shortest tick, and so how long an acknowledgement may wait for a message to carry it. */
#define TICK_SECONDS 8e-3

/* Software devices report a nominal speed, at which no protocol would beat another. */
#define SLOWEST_MODELLED_LINK 3e9
#define COPY_BANDWIDTH 10e9        /* into our buffers, and out of the peer's */
#define WINDOW_SECONDS 4e-6        /* to bind one, and to unbind it */
#define REGISTRATION_SECONDS 15e-6 /* at one end, with the deregistration */
#define PINNING_SECONDS_PER_PAGE 0.4e-6

static void on_tick(ucs_timer_t *timer)
{
    ib_hub_t *hub = ucs_container_of(timer, ib_hub_t, tick);
    double now = ucs_now();
    double soonest = INFINITY;

    ucs_list_for_each_entry (ib_conn_t, conn, &hub->ticking, tick_link) {
        double next = INFINITY;

        if (conn->state < IB_RUNNING) {
            next = ib_handshake_tick(conn, now);
        } else if (conn->state == IB_RUNNING && conn->kind->tick != NULL) {
            next = conn->kind->tick(conn, now);
        }
        if (isinf(next)) {
            ucs_list_remove(&conn->tick_link);
        }
        soonest = ucs_earlier(next, soonest);
    }
    hub->is_tick_near = soonest <= now + TICK_SECONDS;
    ucs_timer_start(hub->events, timer, hub->is_tick_near ? TICK_SECONDS : soonest - now);
}

void ib_conn_start_ticking(ib_conn_t *conn)
{
    ib_hub_t *hub = conn->hub;

    ucs_list_append_once(&hub->ticking, &conn->tick_link);
    if (ucs_unlikely(!hub->is_tick_near)) {
        hub->is_tick_near = true;
        ucs_timer_start(hub->events, &hub->tick, TICK_SECONDS);
    }
}

/* Each interface's address names every transport of the hub. */
static void write_addresses(ib_hub_t *hub)
{
    ib_address_t address = {hub->token, IB_WIRE_VERSION, .secret = hub->secret};

    for (unsigned i = 0; i < hub->rail_count; i++) {
        address.ports[i] = hub->rails[i].address;
    }
    for (unsigned i = 0; i < hub->iface_count; i++) {
        uct_iface_t *iface = &hub->ifaces[i].base;

        iface->address_length =
            offsetof(ib_address_t, ports) + hub->rail_count * sizeof(*address.ports);
        memcpy(iface->address, &address, iface->address_length);
    }
}

void ib_hub_check_devices(ib_hub_t *hub)
{
    for (unsigned i = 0; i < hub->rail_count; i++) {
        if (ib_rail_check_device(&hub->rails[i])) {
            write_addresses(hub);
            ucs_list_for_each_entry (ib_conn_t, conn, &hub->conns, link) {
                ib_flows_leave_lost_rails(conn);
            }
        }
    }
}

static void check_peers(ib_hub_t *hub)
{
    ib_hub_check_devices(hub);
    ucs_list_for_each_entry (ib_conn_t, conn, &hub->conns, link) {
        ib_flows_leave_lost_rails(conn);
        if (conn->state == IB_RUNNING) {
            conn->kind->check_peer(conn);
        }
    }
}

static void on_keepalive(ucs_timer_t *timer)
{
    ib_hub_t *hub = ucs_container_of(timer, ib_hub_t, keepalive);

    check_peers(hub);
    if (!ucs_list_is_empty(&hub->conns)) {
        ucs_timer_start(hub->events, timer, hub->options->keepalive);
    }
}

/* The worker that reads an event checks its peers at once, and others at their next keepalive. */
static unsigned on_device_event(ucs_watch_t *watch, uint32_t events)
{
    ib_rail_t *rail = ucs_container_of(watch, ib_rail_t, async_events);

    if (ib_port_read_events(rail->port)) {
        check_peers(rail->hub);
    } else if (errno != EAGAIN || (events & (EPOLLHUP | EPOLLERR))) {
        ucs_watch_set(rail->events, watch, 0);
    }
    return 0;
}

static UCS_NOINLINE void do_deferred_work(ib_rail_t *rail, bool is_drained)
{
    if (rail->has_dead_queue) {
        ib_hub_check_devices(rail->hub);
    }
    ib_rail_reap_queues(rail, is_drained);
    for (int i = 0; i < IB_POLL_BATCH && ib_rail_can_serve_waiters(rail); i++) {
        ib_conn_schedule(
            ucs_container_of(ucs_list_pop(&rail->waiters), ib_flow_t, wait_link)->conn);
    }
}

static unsigned progress_rail(ib_rail_t *rail)
{
    int count = ib_rail_poll(rail);

    if (ucs_unlikely(count < 0)) {
        ib_hub_check_devices(rail->hub);
        count = 0;
    }
    if (ucs_unlikely(ib_rail_has_deferred_work(rail))) {
        do_deferred_work(rail, count == 0);
    } else if (count == 0) {
        ib_rail_rest_if_unused(rail);
    }
    return (unsigned)count;
}

unsigned ib_progress(uct_iface_t *iface)
{
    ib_hub_t *hub = ib_iface_of(iface)->hub;
    bool is_polling = false;
    unsigned work = 0;

    for (unsigned i = 0; i < hub->rail_count; i++) {
        if (hub->rails[i].is_polled) {
            work += progress_rail(&hub->rails[i]);
            is_polling = true;
        }
    }
    if (ucs_unlikely(!ucs_list_is_empty(&hub->due))) {
        ucs_list_t due;

        ucs_list_move(&due, &hub->due);
        for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
            ib_conn_advance(ucs_container_of(link, ib_conn_t, due_link));
        }
    }
    iface->active = is_polling || work > 0;
    return work;
}

bool ib_arm(uct_iface_t *iface)
{
    ib_hub_t *hub = ib_iface_of(iface)->hub;
    bool is_idle = ucs_list_is_empty(&hub->due);

    for (unsigned i = 0; is_idle && iface == hub->polled_iface && i < hub->rail_count; i++) {
        is_idle = ib_rail_arm(&hub->rails[i]);
    }
    return is_idle;
}

static void close_hub(ib_hub_t *hub)
{
    ucs_timer_stop(&hub->tick);
    ucs_timer_stop(&hub->keepalive);
    for (unsigned i = 0; i < hub->rail_count; i++) {
        ucs_timer_stop(&hub->rails[i].drain_timer);
    }
    /* A forked child shares the queues with its parent, and must not destroy them. */
    for (unsigned i = 0; i < hub->rail_count && !ucs_events_inherited(hub->events); i++) {
        ib_rail_close(&hub->rails[i]);
    }
    ucs_hash_cleanup(&hub->by_id);
    ucs_hash_cleanup(&hub->turns);
    free(hub);
}

static ucs_status_t open_rails(ib_hub_t *hub, ib_ports_t *all, ucs_reason_t *reason)
{
    unsigned order[UCT_MAX_DEVICES];
    ucs_status_t status = UCS_OK;

    ib_ports_rank(all->ports, all->count, order);
    for (unsigned i = 0; i < all->count; i++) {
        ib_rail_t *rail = &hub->rails[hub->rail_count];

        *rail = (ib_rail_t){hub,         &all->ports[order[i]],
                            hub->events, hub->polled_iface,
                            ib_on_frame, .async_events.ready = on_device_event};
        status = ib_rail_open(rail, reason);
        if (status == UCS_OK) {
            hub->rail_count++;
        } else {
            ucs_log(hub->rail_count > 0 ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                    "going without a port: %s", reason->text);
            ib_rail_close(rail);
        }
    }
    return hub->rail_count > 0 ? UCS_OK : status;
}

static ucs_status_t open_hub(ib_ports_t *all, ucs_events_t *events, ib_hub_t **hub_p,
                             ucs_reason_t *reason)
{
    ib_hub_t *hub = calloc(1, sizeof(*hub) + all->count * sizeof(*hub->rails));
    ucs_status_t status;

    if (hub == NULL || ucs_hash_init(&hub->by_id) != UCS_OK) {
        free(hub);
        return ucs_fail_memory(reason);
    }
    hub->polled_iface = &hub->ifaces[0].base;
    hub->events = events;
    hub->options = &all->options;
    hub->token = ucs_random();
    hub->secret = uct_secret_new();
    hub->dc_key = ucs_random();
    ucs_list_init(&hub->tickets);
    ucs_list_init(&hub->due);
    ucs_list_init(&hub->conns);
    ucs_list_init(&hub->ticking);
    ucs_timer_init(&hub->tick, on_tick);
    ucs_timer_init(&hub->keepalive, on_keepalive);
    status = ucs_hash_init(&hub->turns) == UCS_OK ? open_rails(hub, all, reason)
                                                  : ucs_fail_memory(reason);
    if (status == UCS_OK) {
        *hub_p = hub;
    } else {
        close_hub(hub);
    }
    return status;
}

static uct_costs_t costs_of(const ib_hub_t *hub, const ib_kind_t *kind)
{
    const ib_port_t *port = hub->rails[0].port;
    double link = port->place.bandwidth > SLOWEST_MODELLED_LINK ? port->place.bandwidth
                                                                : SLOWEST_MODELLED_LINK;
    double rails =
        (double)ucs_min(ucs_min(hub->rail_count, hub->options->max_rails), kind->max_flows);
    double pin_time = rails * PINNING_SECONDS_PER_PAGE / (double)ucs_page_size();
    int registering_ends =
        port->cache.index == NULL ? 2 : hub->options->revokes_keys && !port->windows.are_usable;
    uct_costs_t costs = {.latency = 1.5e-6,
                         .overhead = 0.15e-6,
                         .bandwidth = 1 / (1 / link + 1 / COPY_BANDWIDTH),
                         .get_bandwidth = rails * link,
                         .put_bandwidth = rails * link,
                         .max_send = IB_SEGMENT_PAYLOAD,
                         .keys_gpu_anew = hub->options->revokes_keys,
                         .copies_short_puts = true};

    costs.copy_overhead = costs.latency + registering_ends * REGISTRATION_SECONDS +
                          (port->windows.are_usable ? WINDOW_SECONDS : 0);
    costs.pin_time = registering_ends * pin_time;
    /* An end knows only its own buffer, and its peer mostly runs the same program. */
    costs.unkept_overhead = (2 - registering_ends) * REGISTRATION_SECONDS;
    costs.unkept_pin_time = (2 - registering_ends) * pin_time;
    return costs;
}

ucs_status_t ib_iface_open(uct_domain_t *domain, const uct_iface_params_t *params,
                           uct_iface_t **iface_p, ucs_reason_t *reason)
{
    const ib_kind_t *kind = ucs_container_of(domain, ib_domain_t, base)->kind;
    ib_hub_t *hub = params->sibling != NULL ? ib_iface_of(params->sibling)->hub : NULL;
    ucs_status_t status =
        hub != NULL ? UCS_OK : open_hub(ib_ports_of(domain), params->events, &hub, reason);
    ib_iface_t *iface;

    if (status != UCS_OK) {
        return status;
    }
    iface = &hub->ifaces[hub->iface_count++];
    *iface =
        (ib_iface_t){{kind->transport, *params, costs_of(hub, kind), .active = false}, hub, kind};
    for (unsigned i = 0; i < hub->rail_count; i++) {
        hub->rails[i].address.traits |= hub->rails[i].port->address.traits & kind->trait;
    }
    write_addresses(hub);
    *iface_p = &iface->base;
    return UCS_OK;
}

void ib_iface_close(uct_iface_t *iface)
{
    ib_hub_t *hub = ib_iface_of(iface)->hub;

    if (--hub->iface_count == 0) {
        close_hub(hub);
    }
}
