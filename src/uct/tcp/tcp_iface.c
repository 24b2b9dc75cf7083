/* A worker's share of tcp: its address and its progress. */
#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

/* The interface is polled for about a round trip after traffic, and then left to epoll. */
enum { WARM_PROGRESS_CALLS = 1024, BUSY_CALLS_PER_DISPATCH = 8 };

void tcp_iface_warm(tcp_iface_t *iface)
{
    iface->heat = WARM_PROGRESS_CALLS;
    iface->base.active = true;
}

static void tcp_push_all(uct_iface_t *base)
{
    ucs_list_for_each (link, &tcp_iface_of(base)->dirty) {
        tcp_push(&ucs_container_of(link, tcp_conn_t, link)->base);
    }
}

static unsigned write_dirty(tcp_iface_t *iface)
{
    unsigned work = 0;
    ucs_list_t due;

    ucs_list_move(&due, &iface->dirty);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
        tcp_send_progress(ucs_container_of(link, tcp_conn_t, link));
    }
    tcp_push_all(&iface->base); /* what the owners have just added */
    return work;
}

static unsigned tcp_progress(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface_of(base);
    unsigned work = 0;

    iface->epoch++;
    if (!ucs_list_is_empty(&iface->dirty)) {
        work += write_dirty(iface);
    }
    if (iface->hot != NULL && !iface->is_contended) {
        work += tcp_receive(iface->hot);
    }
    if (iface->is_contended ||
        ((iface->open_count > (iface->hot != NULL) || iface->stalled_count > 0) &&
         (work == 0 || iface->epoch % BUSY_CALLS_PER_DISPATCH == 1))) {
        unsigned dispatched = ucs_events_dispatch(base->params.events);

        iface->is_contended = dispatched > 1 && iface->open_count > 1;
        work += dispatched;
    }
    /* Replies must not wait for a progress call that may never come. */
    if (!ucs_list_is_empty(&iface->dirty)) {
        work += write_dirty(iface);
    }
    iface->epoch++;
    if (work == 0 && (iface->heat == 0 || --iface->heat == 0)) {
        base->active = false;
    }
    return work;
}

static bool tcp_arm(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface_of(base);

    tcp_push_all(base);
    iface->epoch += 2;
    return ucs_list_is_empty(&iface->dirty);
}

static ucs_status_t tcp_probe(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason)
{
    tcp_route_t list[TCP_MAX_HOSTS];
    tcp_routes_t routes = {.list = list};

    return tcp_routes_to(tcp_iface_of(iface), address, &routes, reason);
}

static void tcp_close(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface_of(base);

    tcp_close_own_port(iface);
    ucs_timer_stop(&iface->keepalive.timer);
    tcp_backstop_cleanup(iface);
    free(iface->spare_staging);
    free(iface->inbox);
    free(iface->window);
    free(iface->ports);
    free(iface);
}

static ucs_status_t tcp_open(uct_domain_t *domain, const uct_iface_params_t *params,
                             uct_iface_t **iface_p, ucs_reason_t *reason)
{
    const ucs_config_t *config = params->config;
    uct_costs_t costs = {.latency = 10e-6,
                         .overhead = 3e-6,
                         .bandwidth = 3e9,
                         .max_send = ucs_config_get(config, &tcp_tx_seg_size).size,
                         .max_zcopy = 2 * UCS_MIB,
                         .zcopy_from = 16 * UCS_KIB};
    tcp_iface_t *iface = calloc(1, sizeof(*iface));
    ucs_status_t status = UCS_OK;

    if (iface == NULL) {
        return ucs_fail_memory(reason);
    }
    iface->base = (uct_iface_t){&uct_tcp_transport, *params, costs, .active = false};
    iface->domain = domain != NULL ? ucs_container_of(domain, tcp_domain_t, base) : NULL;
    if (iface->domain != NULL && iface->domain->link_bandwidth < costs.bandwidth) {
        iface->base.costs.bandwidth = iface->domain->link_bandwidth;
    }
    iface->epoch = 2; /* it is even between progress calls, and a new connection has 0 */
    iface->batch = ucs_config_get(config, &tcp_batch).enabled;
    iface->connect_timeout = ucs_config_get(config, &uct_connect_timeout).seconds;
    iface->network = ucs_network_id();
    iface->inbox_size = ucs_config_get(config, &tcp_rx_seg_size).size;
    iface->inbox = malloc(TCP_MAX_PREFIX + iface->inbox_size);
    iface->most_rails = (unsigned)ucs_config_get(config, &tcp_most_rails).size;
    ucs_list_init(&iface->with_rails);
    ucs_list_init(&iface->dirty);
    tcp_keepalive_init(iface);
    tcp_backstop_init(iface);
    if (iface->inbox == NULL) {
        status = ucs_fail_memory(reason);
    } else if (iface->domain != NULL) {
        status = tcp_open_own_port(iface, reason);
    }
    if (status != UCS_OK) {
        tcp_close(&iface->base);
        return status;
    }
    *iface_p = &iface->base;
    return UCS_OK;
}

static ucs_status_t open_domain(const ucs_config_t *config, uct_domain_t **domain,
                                ucs_reason_t *reason)
{
    ucs_status_t status = tcp_domain_open(config, domain, reason);

    if (status == UCS_OK) {
        (*domain)->transport = &uct_tcp_transport;
        tcp_buffers_check(config);
    }
    return status;
}

const uct_transport_t uct_tcp_transport = {
    .name = "tcp",
    .settings = tcp_settings,
    .wire_id = 3,
    .can_read_on = true,
    .domain_open = open_domain,
    .domain_close = tcp_domain_close,
    .open = tcp_open,
    .close = tcp_close,
    .progress = tcp_progress,
    .arm = tcp_arm,
    .probe = tcp_probe,
    .connect = tcp_connect,
    .accept = tcp_accept,
    .halt = tcp_halt,
    .undelivered = tcp_undelivered,
    .disconnect = tcp_disconnect,
    .send = tcp_send,
    .send_packed = tcp_send_packed,
    .send_zcopy = tcp_send_zcopy,
    .stop_borrowing = tcp_stop_borrowing,
    .push = tcp_push,
    .push_all = tcp_push_all,
    .retry = tcp_retry,
    .listen = tcp_listen,
    .unlisten = tcp_unlisten,
    .dial = tcp_dial,
    .reject = tcp_reject,
    .channel_binding = tcp_channel_binding,
    .sockaddrs = tcp_sockaddrs,
};
