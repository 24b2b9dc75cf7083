/*
 * What the RDMA transports exchange, in little-endian order. One address serves all three, and
 * all three connect by datagrams to the queue pair that it names for each port:
 *
 *     PING, PONG        find a pair of ports that works; the PONG brings a challenge
 *     HELLO, WELCOME    exchange the queue pairs of the first flow; the HELLO spends the challenge
 *     READY             lets the accepting side send; later, asks whether the connection lives
 *     RESET             the connection is over, and its sender touches the peer's memory no more
 *
 * The first four are signed, as is a RESET until the connection is open; see ib_proof.h. Every
 * answer repeats the connecting side's nonce. A HELLO whose challenge is spent gets another PONG.
 */
#ifndef UCT_IB_IB_WIRE_H
#define UCT_IB_IB_WIRE_H

#include <assert.h>
#include <uct/uct.h>

enum { IB_WIRE_VERSION = 3, IB_MAX_FLOWS = 4, IB_SMALLEST_MTU = 1024 };

#define IB_QKEY 0x54475752U /* "TGWR"; the top bit, which needs privileges, is clear */

enum {
    IB_HAS_RC = 1 << 0,
    IB_HAS_DC = 1 << 1,
    IB_HAS_UD = 1 << 2,
    IB_IS_ROCE_1 = 1 << 3,
    IB_IS_ROCE_2 = 1 << 4,
    IB_NEEDS_GRH = 1 << 5,
};

typedef struct {
    uint8_t gid[16];
    uint32_t qp_number;
    uint16_t lid;
    uint8_t mtu; /* enum ibv_mtu */
    uint8_t traits;
} ib_port_address_t;

/* How to reach a worker. It ends after the last port in use. */
typedef struct __attribute__((packed, aligned(4))) {
    uint64_t token; /* public: it tells the worker which secret the peer has */
    uint32_t version;
    uct_secret_t secret;
    ib_port_address_t ports[UCT_MAX_DEVICES]; /* nearest first */
} ib_address_t;

typedef enum {
    IB_MESSAGE,
    IB_ACK,          /* carries only credits or acknowledgements */
    IB_ACK_REQUEST,  /* on ud: an empty packet, which is acknowledged at once */
    IB_END,          /* follows the last message of a sender that reads on */
    IB_CREDITS_BACK, /* on rc and dc: its id says how many borrowed credits the sender gives up */
    IB_RAILS,        /* on rc and dc: its id is a step of rc_rails.c */
    IB_PING,
    IB_PONG,
    IB_HELLO,
    IB_WELCOME,
    IB_READY,
    IB_RESET
} ib_frame_type_t;

/* The start of each packet. A message's header and payload follow; on ud, after its numbers. */
typedef struct __attribute__((packed, aligned(4))) {
    uint64_t connection; /* random; the ids of the two ends differ in the lowest bit */
    uint8_t type;
    uint8_t id;
    uint8_t header_length;
    uint8_t credits; /* on rc and dc: how many more messages the receiver of this one may send */
} ib_frame_t;

typedef struct {
    ib_port_address_t port; /* with the flow's own queue pair; without traits if it is unused */
    uint32_t first_packet;
    uint16_t device; /* the port's index in a uct_remote_keys_t */
    uint8_t max_reads;
    uint8_t credits; /* on rc and dc: how many messages the peer may send at first */
} ib_flow_address_t;

/* A control datagram. It ends at one of the lengths below, or after a HELLO's offer. */
typedef struct {
    ib_frame_t frame;
    uint8_t version;
    uint8_t has_shared_secret;
    uint8_t trait; /* of the transport */
    uint8_t route; /* a PONG echoes that of its PING */
    uint64_t token;
    ib_port_address_t sender;
    uint64_t nonce;     /* the connecting side's; random */
    uint64_t challenge; /* the accepting side's; see ib_challenges_t */
    uct_digest_t proof;
    uct_digest_t address_proof;
    uint64_t dc_key;
    ib_flow_address_t flow;
    char offer[UCT_MAX_OFFER];
} ib_control_t;

enum {
    IB_SHORT_CONTROL = offsetof(ib_control_t, nonce),   /* on an open connection */
    IB_SIGNED_CONTROL = offsetof(ib_control_t, dc_key), /* PING, PONG and RESET */
    IB_LONG_CONTROL = offsetof(ib_control_t, offer)     /* HELLO and WELCOME */
};

enum {
    IB_LOOKUP_MAGIC = 0x5754, /* "TW" */
    IB_LOOKUP_BYTES = 180,    /* the most that rdmacm carries */
    IB_ONE_PORT_ADDRESS = offsetof(ib_address_t, ports) + sizeof(ib_port_address_t),
};

/* What a client sends to an rdmacm listener. The address holds a ticket's token and secret. */
typedef struct {
    uint16_t magic;
    uint8_t version;
    uint8_t offer_length;
    char address[IB_ONE_PORT_ADDRESS];
    char offer[IB_LOOKUP_BYTES - IB_ONE_PORT_ADDRESS - sizeof(uint32_t)];
} ib_lookup_t;

/* Always a refusal, or the end of the request: a server that accepts connects back. */
typedef struct {
    uint16_t magic;
    int16_t status;
} ib_lookup_reply_t;

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structures are sent as they are");
static_assert(sizeof(ib_address_t) == 28 + 24 * UCT_MAX_DEVICES, "no padding travels");
static_assert(sizeof(ib_address_t) <= UCT_MAX_ADDRESS, "the address fits");
static_assert(IB_LONG_CONTROL == 168, "no padding travels");
static_assert(sizeof(ib_control_t) <= IB_SMALLEST_MTU, "it fits one datagram");
static_assert(sizeof(ib_lookup_t) == IB_LOOKUP_BYTES, "no padding travels");

#endif
