/*
 * ud, on the double of a device: the signals of the handshake, and packets with their numbers,
 * receipts and messages. A step is a datagram's length and its first bytes; the rest is zeros.
 */
#include "device_double.h"
#include "session.h"

#include <ucp/core/worker.h>
#include <uct/ib/ib.h>
#include <uct/ib/ud/ud_window.h>

enum { DATAGRAM = 1, DELAYED = 3 /* until after the next */ };
enum { LONGEST_RECORDED = 96, SHORT_SIGNAL = offsetof(ib_control_t, dc_key) };

typedef struct {
    ib_frame_t frame;
    ud_numbers_t numbers;
} packet_t;

typedef struct {
    uint16_t length;
    unsigned port;
    union {
        packet_t packet;
        char bytes[DEVICE_DOUBLE_MTU];
    };
} datagram_t;

static ib_hub_t *hub;
static datagram_t delayed; /* of no length if there is none */
static packet_t newest;    /* that the worker has sent */
static uint32_t next_number;
static bool has_sent;

static void watch_worker(uint32_t qp_number, uct_bytes_t datagram)
{
    packet_t packet;

    (void)qp_number;
    fuzz_take(&datagram, &packet, sizeof(packet));
    if ((packet.frame.type == IB_MESSAGE || packet.frame.type == IB_ACK_REQUEST) &&
        (!has_sent || (int32_t)(packet.numbers.number - newest.numbers.number) > 0)) {
        newest = packet;
        has_sent = true;
    }
}

static void begin(ucp_worker_h victim)
{
    hub = ib_iface_of(ucp_worker_find_lane(victim, &uct_ud_transport)->iface)->hub;
    delayed.length = 0;
    next_number = 0;
    has_sent = false;
    device_double_tap = watch_worker;
}

/* Its numbers then count from the next packet's, and back from the newest of the worker's. */
static void repair(packet_t *packet)
{
    uint32_t first = (uint32_t)(packet->frame.connection >> 1);

    if (packet->frame.type < IB_PING) {
        packet->numbers.number += first + next_number;
        packet->numbers.acknowledged =
            (has_sent ? newest.numbers.number + 1 : first) - packet->numbers.acknowledged;
        next_number += packet->frame.type != IB_ACK;
    }
}

static void deliver(datagram_t *datagram)
{
    if (datagram->length > 0) {
        device_double_deliver(datagram->port, (uct_bytes_t){datagram->bytes, datagram->length});
    }
    datagram->length = 0;
}

static void send_step(unsigned kind, uct_bytes_t bytes)
{
    datagram_t datagram;

    fuzz_take(&bytes, &datagram.length, sizeof(datagram.length));
    fuzz_take(&bytes, datagram.bytes, sizeof(datagram.bytes));
    datagram.length %= sizeof(datagram.bytes) + 1;
    datagram.port = (kind >> STEP_OWN_SHIFT) % DEVICE_DOUBLE_PORTS;
    if (kind & STEP_REPAIRED) {
        repair(&datagram.packet);
    }
    if ((kind & STEP_WAY_MASK) == DELAYED && delayed.length == 0) {
        delayed = datagram;
    } else {
        deliver(&datagram);
        deliver(&delayed);
    }
}

/* Nothing else tells of a peer's end on ud. */
static void hang_up(void)
{
    ucs_list_for_each (link, &hub->conns) {
        ib_control_t reset = {
            {ucs_container_of(link, ib_conn_t, link)->entry.key, .type = IB_RESET},
            .version = IB_WIRE_VERSION};

        ib_on_frame(hub->rails, &reset.frame, SHORT_SIGNAL);
    }
    device_double_tap = NULL;
}

/* The double loses nothing, so no real receipt shows a hole: here, two of the last three are held.
 */
static void record_hole(ib_frame_t frame)
{
    packet_t packet = {frame, .numbers.acknowledged = 3};
    uint64_t held = 6;
    uint16_t length = sizeof(packet) + sizeof(held);

    session_record(DATAGRAM | STEP_REPAIRED, &length, sizeof(length));
    session_record_more(&packet, sizeof(packet));
    session_record_more(&held, sizeof(held));
}

static void record_datagram(uint32_t qp_number, uct_bytes_t datagram)
{
    uint16_t length = (uint16_t)datagram.length;
    packet_t packet;

    if (qp_number >= DEVICE_DOUBLE_PORTS) {
        return;
    }
    fuzz_take(&datagram, &packet, sizeof(packet));
    if (packet.frame.type == IB_ACK) {
        record_hole(packet.frame);
    }
    if (packet.frame.type < IB_PING) {
        packet.numbers = (ud_numbers_t){0, 0};
        datagram.length = length > LONGEST_RECORDED ? packet.frame.header_length : datagram.length;
    }
    session_record(DATAGRAM | STEP_REPAIRED | qp_number << STEP_OWN_SHIFT, &length, sizeof(length));
    session_record_more(&packet, sizeof(packet));
    session_record_more(datagram.data, datagram.length);
}

static void record_opening(session_opening_t opening)
{
    (void)opening;
    device_double_tap = record_datagram;
}

const session_transport_t session_transport = {
    .transports = "ud",
    .header_at = 1 + sizeof(uint16_t) + sizeof(packet_t),
    .begin = begin,
    .send = send_step,
    .hang_up = hang_up,
    .record_opening = record_opening,
};
