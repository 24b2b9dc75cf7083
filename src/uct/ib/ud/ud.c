/*
 * ud: messages as datagrams on the rail's one queue pair, made reliable by a window. Only the
 * peer's progress answers those, so ud_sentinel.c tells whether a silent peer lives.
 */
#include <uct/ib/ib.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>
#include <uct/ib/ud/ud_sentinel.h>
#include <uct/ib/ud/ud_window.h>
#include <uct/network.h>

#define FAREWELL_SECONDS (4 * UD_FIRST_TIMEOUT) /* enough to send it twice more */

/* A message's header and payload follow this; in an ACK, the mask of held packets does. */
typedef struct {
    ib_frame_t frame;
    ud_numbers_t numbers;
} ud_packet_t;

typedef struct {
    size_t length;
    ud_packet_t packet;
} ud_held_t;

typedef struct {
    ib_conn_t ib;
    ud_window_t window;
    size_t undelivered;
    double halted_at;
    bool has_warned;
    ib_buffer_t *sent[UD_WINDOW];
    ud_held_t *held[UD_WINDOW];
} ud_conn_t;

static_assert(sizeof(ud_packet_t) == 20, "no padding travels");

static ud_conn_t *ud_conn_of(ib_conn_t *conn)
{
    return ucs_container_of(conn, ud_conn_t, ib);
}

/* Both ends derive the same first number, since their ids differ only in the lowest bit. */
static void init(ib_conn_t *conn)
{
    conn->base.no_copy_reason = "ud has no one-sided copy";
    ud_window_init(&ud_conn_of(conn)->window, (uint32_t)(conn->entry.key >> 1));
}

static ucs_status_t open_flow(ib_flow_t *flow, ucs_reason_t *reason)
{
    (void)reason;
    ud_sentinel_open(flow);
    flow->rail->datagram_recvs.demand += UD_WINDOW;
    ib_recv_queue_refill(&flow->rail->datagram_recvs);
    return UCS_OK;
}

static void close_flow(ib_flow_t *flow)
{
    flow->rail->datagram_recvs.demand -= UD_WINDOW;
    ib_flow_close_queue(flow);
}

/* Takes a buffer and writes its frame. NULL if the packet must wait; on_writable follows. */
static ib_buffer_t *begin_packet(ud_conn_t *conn, ib_frame_type_t type, uct_header_t header)
{
    ib_rail_t *rail = conn->ib.dest.rail;
    ib_buffer_t *buffer = NULL;

    if (ucs_likely(conn->ib.state == IB_RUNNING &&
                   ud_window_in_flight(&conn->window) < UD_WINDOW)) {
        buffer =
            ib_queue_has_slots(rail->datagrams, 1) ? ib_buffer_take(&rail->datagram_pool) : NULL;
        if (ucs_unlikely(buffer == NULL)) {
            ib_flow_wait(conn->ib.flows);
        }
    }
    if (ucs_unlikely(buffer == NULL)) {
        conn->ib.owes_writable = true;
        return NULL;
    }
    *(ud_packet_t *)(void *)buffer->bytes = (ud_packet_t){
        {ib_peer_id(&conn->ib), type, header.id, header.length, 0}, ud_window_send(&conn->window)};
    ucs_copy_short(buffer->bytes + sizeof(ud_packet_t), header.data, header.length);
    buffer->length = sizeof(ud_packet_t) + header.length;
    return buffer;
}

static ucs_status_t finish_packet(ud_conn_t *conn, ib_buffer_t *buffer, size_t payload_length)
{
    buffer->length += payload_length;
    ib_datagram_post(&conn->ib.dest, buffer);
    conn->sent[(conn->window.next - 1) % UD_WINDOW] = buffer;
    conn->undelivered += buffer->length - sizeof(ud_packet_t);
    ib_conn_start_ticking(&conn->ib);
    return UCS_OK;
}

static ucs_status_t ud_send(uct_conn_t *base, uct_header_t header, const void *payload,
                            size_t length)
{
    ud_conn_t *conn = ud_conn_of(ib_conn_of(base));
    ib_buffer_t *buffer = begin_packet(conn, IB_MESSAGE, header);

    if (buffer == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    ucs_copy(buffer->bytes + buffer->length, payload, length);
    return finish_packet(conn, buffer, length);
}

static ucs_status_t ud_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack,
                                   void *source, size_t room)
{
    ud_conn_t *conn = ud_conn_of(ib_conn_of(base));
    ib_buffer_t *buffer = begin_packet(conn, IB_MESSAGE, header);

    return buffer != NULL
               ? finish_packet(conn, buffer, pack(source, buffer->bytes + buffer->length, room))
               : UCS_ERR_NO_RESOURCE;
}

/* An ACK that finds no room is as good as lost, and the peer will ask again. */
static void send_what_is_due(ud_conn_t *conn, bool is_late)
{
    ud_window_t *window = &conn->window;
    uint32_t number;

    while (window->to_resend != 0 && ib_queue_has_slots(conn->ib.dest.rail->datagrams, 1) &&
           ud_window_next_resend(window, &number)) {
        ib_datagram_post(&conn->ib.dest, conn->sent[number % UD_WINDOW]);
        conn->ib.base.iface->resends++;
    }
    if (ud_window_owes_ack(window, is_late)) {
        struct UCS_S_PACKED {
            ud_packet_t packet;
            uint64_t held;
        } ack = {{{ib_peer_id(&conn->ib), .type = IB_ACK}, ud_window_ack(window)}, window->held};

        ib_datagram_send(&conn->ib.dest, &ack, sizeof(ack));
    }
}

static void free_sent(ud_conn_t *conn, uint32_t from, uint32_t to)
{
    for (; from != to; from++) {
        ib_buffer_t *buffer = conn->sent[from % UD_WINDOW];

        conn->undelivered -= buffer->length - sizeof(ud_packet_t);
        ib_buffer_drop(buffer);
    }
}

static void deliver(ud_conn_t *conn, const ud_packet_t *packet, size_t length)
{
    if (ucs_likely(packet->frame.type == IB_MESSAGE && conn->ib.state == IB_RUNNING)) {
        ib_conn_deliver(&conn->ib, &packet->frame, (const char *)(packet + 1),
                        length - sizeof(*packet));
    } else if (packet->frame.type == IB_END && conn->ib.state == IB_RUNNING) {
        ib_conn_on_end(&conn->ib);
    }
}

static void hold(ud_conn_t *conn, const ud_packet_t *packet, size_t length)
{
    ud_held_t *held = malloc(sizeof(*held) + length);

    if (held == NULL) {
        ib_conn_fail(&conn->ib, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return;
    }
    ucs_assert(conn->held[packet->numbers.number % UD_WINDOW] == NULL);
    held->length = length;
    memcpy((char *)held + offsetof(ud_held_t, packet), packet, length);
    conn->held[packet->numbers.number % UD_WINDOW] = held;
}

static void take(ud_conn_t *conn, const ud_packet_t *packet, size_t length)
{
    uint32_t number = packet->numbers.number;
    ud_verdict_t verdict = ud_window_receive(&conn->window, number);

    ib_conn_start_ticking(&conn->ib);
    if (verdict == UD_HOLD) {
        hold(conn, packet, length);
    } else if (verdict == UD_DELIVER) {
        deliver(conn, packet, length);
        while (conn->ib.state == IB_RUNNING && ud_window_release(&conn->window, &number)) {
            ud_held_t *held = conn->held[number % UD_WINDOW];

            conn->held[number % UD_WINDOW] = NULL;
            deliver(conn, &held->packet, held->length);
            free(held);
        }
    }
}

static void on_frame(ib_conn_t *ib, const ib_frame_t *frame, size_t length)
{
    const ud_packet_t *packet = (const ud_packet_t *)frame;
    bool is_ack = frame->type == IB_ACK;
    ud_conn_t *conn = ud_conn_of(ib);
    uint32_t oldest = conn->window.oldest;
    uint64_t peer_holds = 0;

    if (length < sizeof(*packet) + (is_ack ? sizeof(peer_holds) : 0)) {
        return;
    }
    if (is_ack) {
        memcpy(&peer_holds, packet + 1, sizeof(peer_holds));
    }
    ud_window_acknowledge(&conn->window, packet->numbers.acknowledged, peer_holds);
    free_sent(conn, oldest, conn->window.oldest);
    if (oldest != conn->window.oldest) {
        ib_conn_start_ticking(ib);
        if (ib->owes_writable) {
            ib_conn_schedule(ib);
        }
    }
    if (!is_ack) {
        take(conn, packet, length);
    }
    if (ib->state == IB_RUNNING) {
        send_what_is_due(conn, frame->type == IB_ACK_REQUEST);
    }
}

static void check_timeout(ud_conn_t *conn)
{
    const ib_options_t *options = conn->ib.hub->options;
    double silence = conn->window.silence;

    if (silence >= options->ud_timeout) {
        ib_conn_fail(&conn->ib, UCS_ERR_ENDPOINT_TIMEOUT,
                     "no answer within UCX_UD_TIMEOUT: it has ended, is not calling "
                     "ucp_worker_progress, or the link is down");
        return;
    }
    ib_conn_send_control(&conn->ib, IB_READY); /* its RESET may have been lost */
    if (conn->ib.base.hides_death && silence >= UCT_KEEPALIVE_PROBES * options->keepalive &&
        !conn->has_warned) {
        conn->has_warned = true;
        ucs_warn("%s has not answered over ud for %.1f s: it is busy, or has ended. Still waiting "
                 "(see UCX_UD_TIMEOUT)",
                 conn->ib.base.peer_name, silence);
    }
}

static double tick(ib_conn_t *ib, double now)
{
    ud_conn_t *conn = ud_conn_of(ib);
    double silence = conn->window.silence;
    double next = ud_window_tick(&conn->window, now);

    send_what_is_due(conn, true);
    if (conn->window.silence > silence && silence > 0) {
        check_timeout(conn);
    }
    return next;
}

/* Asks for an ACK at once, unless the last packet has. */
static void request_ack(ib_conn_t *ib)
{
    ud_conn_t *conn = ud_conn_of(ib);
    const ib_buffer_t *last = conn->sent[(conn->window.next - 1) % UD_WINDOW];
    ib_buffer_t *buffer;

    if ((ud_window_in_flight(&conn->window) == 0 ||
         ((const ib_frame_t *)(const void *)last->bytes)->type != IB_ACK_REQUEST) &&
        (buffer = begin_packet(conn, IB_ACK_REQUEST, (uct_header_t){0})) != NULL) {
        finish_packet(conn, buffer, 0);
    }
}

static void resume(ib_conn_t *ib)
{
    ib_buffer_t *buffer =
        ib->owes_end ? begin_packet(ud_conn_of(ib), IB_END, (uct_header_t){0}) : NULL;

    if (buffer != NULL) {
        ib->owes_end = false;
        finish_packet(ud_conn_of(ib), buffer, 0);
    }
    ib_conn_notify(ib);
}

static void check_peer(ib_conn_t *ib)
{
    ud_sentinel_check(ib->flows);
    request_ack(ib);
}

static bool ud_flush(uct_conn_t *base)
{
    ib_conn_t *ib = ib_conn_of(base);

    if (ud_conn_of(ib)->undelivered == 0) {
        return ib->state != IB_FAILED;
    }
    ib->owes_writable = true;
    request_ack(ib);
    return false;
}

static void stop(ib_conn_t *ib)
{
    ud_conn_t *conn = ud_conn_of(ib);

    free_sent(conn, conn->window.oldest, conn->window.next);
    conn->window.oldest = conn->window.next;
    for (unsigned i = 0; i < UD_WINDOW; i++) {
        free(conn->held[i]);
        conn->held[i] = NULL;
    }
}

/* A halted connection goes on acknowledging and resending until it is disconnected. */
static bool ud_halt(uct_conn_t *base)
{
    ud_conn_t *conn = ud_conn_of(ib_conn_of(base));

    ib_conn_halt(&conn->ib);
    conn->halted_at = ucs_now();
    return true;
}

/* Empty messages, such as a goodbye, count only briefly: a busy peer must not delay a close. */
static size_t ud_undelivered(uct_conn_t *base)
{
    ud_conn_t *conn = ud_conn_of(ib_conn_of(base));

    return conn->undelivered + (conn->ib.is_halted && ud_window_in_flight(&conn->window) > 0 &&
                                ucs_now() < conn->halted_at + FAREWELL_SECONDS);
}

static const ib_kind_t kind = {.transport = &uct_ud_transport,
                               .trait = IB_HAS_UD,
                               .max_flows = 1,
                               .conn_size = sizeof(ud_conn_t),
                               .init = init,
                               .open_flow = open_flow,
                               .connect_flow = ud_sentinel_connect,
                               .close_flow = close_flow,
                               .on_frame = on_frame,
                               .resume = resume,
                               .tick = tick,
                               .check_peer = check_peer,
                               .stop = stop};

static ucs_status_t ud_domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                   ucs_reason_t *reason)
{
    return ib_domain_open(&kind, config, domain, reason);
}

static ucs_status_t ud_open(uct_domain_t *domain, const uct_iface_params_t *params,
                            uct_iface_t **iface_p, ucs_reason_t *reason)
{
    ucs_status_t status = ib_iface_open(domain, params, iface_p, reason);

    for (unsigned i = 0; status == UCS_OK && i < ib_iface_of(*iface_p)->hub->rail_count; i++) {
        size_t mtu = ib_iface_of(*iface_p)->hub->rails[i].datagram_pool.size;
        uct_costs_t *costs = &(*iface_p)->costs;

        costs->max_send = ucs_min(costs->max_send, mtu - sizeof(ud_packet_t) - UCT_MAX_HEADER);
    }
    return status;
}

const uct_transport_t uct_ud_transport = {
    UD_IDENTITY,
    IB_OPERATIONS,
    .domain_open = ud_domain_open,
    .open = ud_open,
    .halt = ud_halt,
    .undelivered = ud_undelivered,
    .send = ud_send,
    .send_packed = ud_send_packed,
    .flush = ud_flush,
};
