/* What travels over a socket, in little-endian order: a greeting, its answer, and then frames. */
#ifndef UCT_TCP_TCP_WIRE_H
#define UCT_TCP_TCP_WIRE_H

#include <assert.h>
#include <uct/uct.h>

enum { TCP_MAGIC = 0x52574754 /* "TGWR" */, TCP_WIRE_VERSION = 1, TCP_MAX_HOSTS = 16 };

/* Two places in an address are kept for loopback. */
enum { TCP_MOST_OUTER_HOSTS = TCP_MAX_HOSTS - 2 };

typedef struct {
    uint8_t ip_version; /* 4 or 6 */
    uint8_t bytes[16];
} tcp_host_t;

/* How to reach a worker. It ends after the last host in use. */
typedef struct {
    uint64_t network; /* ucs_network_id */
    uint64_t token;
    uint16_t port;
    uint16_t version;
    tcp_host_t hosts[TCP_MAX_HOSTS]; /* best first */
} tcp_address_t;

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t offer_length;
    uint64_t token; /* from the address; 0 for a listener */
    char offer[UCT_MAX_OFFER];
} tcp_greeting_t;

/* UCS_ERR_BUSY: the greeting had not come when room was needed, and may be sent on a new socket. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    int16_t status;
} tcp_answer_t;

/* The header and the payload follow. */
typedef struct {
    uint32_t length;
    uint8_t id;
    uint8_t header_length;
    uint16_t padding; /* between the header and the payload */
} tcp_frame_t;

/*
 * A frame, its header and its padding. A borrowed payload is padded this far: the kernel copies it
 * with `rep movsb`, which AMD CPUs run over ten times slower at 1 to 31 bytes past the source's
 * place in a page.
 */
#define TCP_MAX_PREFIX UCS_CACHE_LINE

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structures are sent as they are");
static_assert(sizeof(tcp_frame_t) + UCT_MAX_HEADER <= TCP_MAX_PREFIX, "a header fits");
static_assert(sizeof(tcp_address_t) <= UCT_MAX_ADDRESS, "the address fits");
static_assert(offsetof(tcp_address_t, hosts) == 20, "the address is part of the wire format");
static_assert(sizeof(tcp_frame_t) == 8 && sizeof(tcp_answer_t) == 8, "no padding travels");

#endif
