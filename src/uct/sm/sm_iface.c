/* A worker's share of sm: its address, its progress and its sleep. */
#include <uct/sm/sm_tuning.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/unix_socket.h>

static const ucs_setting_t relay_setting = {
    .name = "SM_RELAY",
    .default_text = "try",
    .syntax = &ucs_syntax_try,
    .help = "Ask the sender of a long message to pass it through shared memory, in place of the "
            "single copy. With try, that is done where it has proved faster. If the sender is "
            "busy, the receiver reads the message itself in any case.",
};

static ucs_setting_group_t settings = {&relay_setting, NULL};

void sm_conn_schedule(sm_conn_t *conn)
{
    if (!conn->upcalls_ended && conn->base.is_open) {
        ucs_list_append_once(&sm_conn_iface(conn)->busy, &conn->busy_link);
        conn->base.iface->active = true;
    }
}

void sm_conn_fail(sm_conn_t *conn, ucs_status_t status, const char *reason)
{
    if (conn->failure == UCS_OK) {
        conn->failure = status;
        conn->failure_reason = strdup(reason);
        sm_conn_schedule(conn);
    }
}

static unsigned serve(sm_conn_t *conn, const uct_upcalls_t *upcalls)
{
    sm_control_t control;
    unsigned work = 0;

    if (conn->failure != UCS_OK) {
        if (conn->peer_gone && ucs_list_is_linked(&conn->polled_link) &&
            sm_ring_peek(conn, &control)) {
            sm_conn_schedule(conn);
            return 1 + sm_ring_receive(conn, control);
        }
        conn->upcalls_ended = true;
        ucs_list_remove(&conn->polled_link);
        upcalls->on_failure(&conn->base, conn->failure,
                            conn->failure_reason != NULL ? conn->failure_reason
                                                         : UCS_OUT_OF_MEMORY);
        return 1;
    }
    sm_retry(&conn->base);
    if (conn->owes_writable) {
        conn->owes_writable = false;
        upcalls->on_writable(&conn->base);
        work++;
    }
    if (sm_copy_is_busy(conn)) {
        work += sm_copy_progress(conn);
    }
    if (conn->blocked || sm_copy_is_busy(conn)) {
        sm_conn_schedule(conn);
    }
    return work;
}

static UCS_NOINLINE unsigned serve_busy(sm_iface_t *iface)
{
    unsigned work = 0;
    ucs_list_t due;

    ucs_list_move(&due, &iface->busy);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL;) {
        work += serve(ucs_container_of(link, sm_conn_t, busy_link), iface->base.params.upcalls);
    }
    return work;
}

static unsigned sm_progress(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface_of(base);
    bool awaits_far_answer = false;
    bool is_alone = iface->polled.next == iface->polled.prev;
    unsigned work = 0;

    if (!is_alone) {
        sm_fetch_next_cells(iface);
    }
    ucs_list_for_each (link, &iface->polled) {
        sm_conn_t *conn = ucs_container_of(link, sm_conn_t, polled_link);
        sm_control_t control;

        if (sm_ring_peek(conn, &control)) {
            work += sm_ring_receive(conn, control);
        } else {
            awaits_far_answer |= sm_awaits_far_answer(conn);
        }
    }
    sm_pace_polling(iface, work, awaits_far_answer && is_alone);
    if (ucs_unlikely(iface->idle.is_crowded)) {
        work += sm_poll_silent(iface, work > 0);
    }
    if (ucs_unlikely(!ucs_list_is_empty(&iface->busy))) {
        work += serve_busy(iface);
    }
    return work;
}

static bool sm_peek(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface_of(base);

    ucs_list_for_each_entry (sm_conn_t, conn, &iface->busy, busy_link) {
        if (conn->failure != UCS_OK || conn->owes_writable || sm_copy_is_busy(conn) ||
            conn->tx->consumed != conn->consumed.word) {
            return true;
        }
    }
    ucs_list_for_each_entry (sm_conn_t, conn, &iface->polled, polled_link) {
        if (sm_ring_peek(conn, &(sm_control_t){0})) {
            return true;
        }
    }
    return false;
}

static bool sm_arm(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface_of(base);

    if (sm_peek(base)) {
        return false;
    }
    ucs_list_for_each_entry (sm_conn_t, conn, &iface->busy, busy_link) {
        atomic_store_explicit(&conn->tx->sender_sleeps, 1, memory_order_relaxed);
    }
    ucs_list_for_each_entry (sm_conn_t, conn, &iface->polled, polled_link) {
        atomic_store_explicit(&conn->rx->receiver_sleeps, 1, memory_order_relaxed);
    }
    /* Pairs with the fence in sm_wake_if_asleep. */
    atomic_thread_fence(memory_order_seq_cst);
    return !sm_peek(base);
}

static ucs_status_t sm_probe(uct_iface_t *base, uct_bytes_t address, ucs_reason_t *reason)
{
    sm_address_t peer = {0};

    memcpy(&peer, address.data, ucs_min(address.length, sizeof(peer)));
    if (address.length != sizeof(peer) || peer.version != SM_VERSION) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer has another version of sm");
    }
    if (peer.network != sm_iface_of(base)->self.network) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE,
                        "the peer is on another host or in another network namespace");
    }
    return UCS_OK;
}

static void sm_close(uct_iface_t *base)
{
    sm_iface_t *iface = sm_iface_of(base);

    ucs_timer_stop(&iface->idle.rest);
    ucs_timer_stop(&iface->sweep);
    sm_unlisten(iface);
    free(iface);
}

static ucs_status_t sm_open(uct_domain_t *domain, const uct_iface_params_t *params,
                            uct_iface_t **iface_p, ucs_reason_t *reason)
{
    static const uct_costs_t costs = {.latency = 0.25e-6,
                                      .overhead = 0.03e-6,
                                      .bandwidth = 9e9,
                                      .near_bandwidth = 20e9,
                                      .copy_overhead = 2.8e-6,
                                      .get_bandwidth = 22e9,
                                      .put_bandwidth = 8e9,
                                      .max_send = SM_MAX_PAYLOAD,
                                      .pipeline_piece = SM_SHORTEST_PIECE};
    sm_iface_t *iface = calloc(1, sizeof(*iface));
    ucs_status_t status;

    if (iface == NULL) {
        return ucs_fail_memory(reason);
    }
    iface->base =
        (uct_iface_t){domain->transport, *params, costs, .address_length = sizeof(iface->self)};
    iface->self = (sm_address_t){.network = ucs_network_id(),
                                 .socket_id = ucs_random(),
                                 .token = ucs_random(),
                                 .identity_address = (uintptr_t)&iface->identity,
                                 .version = SM_VERSION,
                                 .may_sleep = params->may_sleep,
                                 .may_copy = params->may_copy};
    iface->domain = ucs_container_of(domain, sm_domain_t, base);
    iface->identity = iface->domain->identity;
    iface->identity.token = iface->self.token;
    memcpy(iface->base.address, &iface->self, sizeof(iface->self));
    sm_tune_for_cpu(iface);
    iface->race = sm_race_begin(ucs_config_get(params->config, &relay_setting).choice);
    ucs_list_init(&iface->polled);
    ucs_list_init(&iface->busy);
    ucs_list_init(&iface->idle.silent);
    ucs_list_init(&iface->idle.in_use);
    ucs_timer_init(&iface->idle.rest, sm_rest_rings);
    ucs_list_init(&iface->unwatched);
    ucs_timer_init(&iface->sweep, sm_sweep);
    status = sm_listen(iface, reason);
    if (status != UCS_OK) {
        sm_close(&iface->base);
        return status;
    }
    *iface_p = &iface->base;
    return UCS_OK;
}

static ucs_status_t sm_domain_open(const ucs_config_t *config, uct_domain_t **domain_p,
                                   ucs_reason_t *reason)
{
    static const char *const devices[] = {"memory", NULL};
    sm_domain_t *domain;

    (void)config;
    if (ucs_user_is_ambiguous()) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                        "this user has no id in its namespace, so peers cannot be verified");
    }
    domain = calloc(1, sizeof(*domain));
    if (domain == NULL) {
        return ucs_fail_memory(reason);
    }
    domain->base = (uct_domain_t){&uct_sm_transport, .devices = devices};
    ucs_spare_fds_init(&domain->spares);
    sm_gate_create(domain);
    *domain_p = &domain->base;
    return UCS_OK;
}

static void sm_domain_close(uct_domain_t *base)
{
    sm_domain_t *domain = ucs_container_of(base, sm_domain_t, base);

    sm_gate_destroy(domain);
    ucs_spare_fds_cleanup(&domain->spares);
    free(domain);
}

const uct_transport_t uct_sm_transport = {
    .name = "sm",
    .aliases = (const char *const[]){"shm", NULL},
    .variants = {(const char *const[]){"posix", "mm", NULL},
                 (const char *const[]){"sysv", "mm", NULL}},
    .copy_alias = "cma",
    .settings = settings,
    .wire_id = 2,
    .is_local = true,
    .can_read_on = true,
    .domain_open = sm_domain_open,
    .domain_close = sm_domain_close,
    .open = sm_open,
    .close = sm_close,
    .progress = sm_progress,
    .arm = sm_arm,
    .peek = sm_peek,
    .probe = sm_probe,
    .connect = sm_connect,
    .collect_offers = sm_collect_offers,
    .accept = sm_accept,
    .join = sm_join,
    .halt = sm_halt,
    .is_peer_stopped = sm_is_peer_stopped,
    .has_died_before = sm_has_died_before,
    .disconnect = sm_disconnect,
    .send = sm_send,
    .send_packed = sm_send_packed,
    .prefers_sending = sm_prefers_sending,
    .retry = sm_retry,
    .copy = sm_copy,
    .recall = sm_recall,
    .count_recalls = sm_count_recalls,
    .end_puts = sm_end_puts,
    .key_pack = sm_key_pack,
    .key_unpack = sm_key_unpack,
    .key_release = sm_key_release,
};
