/*
 * ud, on the double of a device: the signals of the handshake, and packets with their numbers,
 * receipts and messages. A step is a datagram's length and its first bytes; the rest is zeros.
 * A repaired signal is signed anew, so that changes to it get past the check of its proofs.
 */
#include "device_double.h"
#include "session.h"

#include <ucp/core/worker.h>
#include <uct/ib/ib_handshake.h>
#include <uct/ib/ud/ud_window.h>

enum { DATAGRAM = 1, DELAYED = 3 /* until after the next */ };
enum { FROM_IMPOSTOR = 1 << 7 /* in a kind */, LONGEST_RECORDED = 96 };

typedef struct {
    ib_frame_t frame;
    ud_numbers_t numbers;
} packet_t;

typedef struct {
    uint16_t length;
    unsigned port;
    union {
        packet_t packet;
        ib_control_t control;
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

    packet->numbers.number += first + next_number;
    packet->numbers.acknowledged =
        (has_sent ? newest.numbers.number + 1 : first) - packet->numbers.acknowledged;
    next_number += packet->frame.type != IB_ACK;
}

static ib_conn_t *find_conn(const ib_control_t *control)
{
    ucs_hash_entry_t *entry = ucs_hash_find(&hub->by_id, control->frame.connection);

    return entry != NULL ? ucs_container_of(entry, ib_conn_t, entry) : NULL;
}

static void sign_with(uct_secret_t secret, ib_control_t *control, size_t length)
{
    ucs_reason_t reason;
    ib_keys_t keys;

    FUZZ_CHECK(ib_keys_derive(&(uct_security_t){0}, &secret, &keys, &reason) == UCS_OK);
    FUZZ_CHECK(ib_sign(&keys, control, length));
}

/* As the real peer would. */
static void sign(ib_control_t *control, size_t length)
{
    const ib_conn_t *conn = find_conn(control);

    if (conn != NULL && conn->handshake != NULL) {
        FUZZ_CHECK(ib_sign(&conn->handshake->keys, control, length));
    } else {
        sign_with(hub->secret, control, length);
    }
}

/* Without the secret, no signal makes a connection, or moves or ends one that is not open. */
static void pose_as_peer(datagram_t *datagram)
{
    const ib_conn_t *conn = find_conn(&datagram->control);
    bool is_guarded = conn != NULL && conn->state < IB_WELCOMING;
    ib_state_t state = is_guarded ? conn->state : IB_FAILED;
    size_t count = hub->by_id.count;

    sign_with((uct_secret_t){0}, &datagram->control, datagram->length);
    ib_on_frame(&hub->rails[datagram->port], &datagram->control.frame, datagram->length);
    FUZZ_CHECK(hub->by_id.count == count);
    FUZZ_CHECK(!is_guarded || (conn->state == state && !conn->base.is_open));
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
    if (datagram.packet.frame.type < IB_PING) {
        if (kind & STEP_REPAIRED) {
            repair(&datagram.packet);
        }
    } else if (kind & FROM_IMPOSTOR) {
        pose_as_peer(&datagram);
        return;
    } else if (kind & STEP_REPAIRED) {
        sign(&datagram.control, datagram.length);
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
    ucs_list_for_each_entry (ib_conn_t, conn, &hub->conns, link) {
        ib_control_t reset = {{conn->entry.key, .type = IB_RESET},
                              .version = IB_WIRE_VERSION,
                              .nonce =
                                  conn->handshake != NULL ? conn->handshake->control.nonce : 0};

        sign(&reset, IB_SIGNED_CONTROL);
        ib_on_frame(hub->rails, &reset.frame, IB_SIGNED_CONTROL);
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
