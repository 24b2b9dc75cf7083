/*
 * What travels over a socket, in little-endian order. In the handshake, each side proves that it
 * has the key of uct_security_key:
 *
 *     connecting side                accepting side
 *     a greeting, a nonce         ->
 *                                 <- an answer of TCP_GO_ON, a challenge
 *     a signature, a request      ->
 *                                 <- an answer
 *     frames                     <-> frames
 *
 * With a shared secret, and at a listener, whose requests hold secrets, TLS's three flights take
 * the place of the nonce, the challenge and the signature. The request is then in a TLS record, and
 * so are the frames if the connection is encrypted. The greeting and the answers are always in the
 * clear, where changing them can only make the connection fail.
 *
 * A further rail of a connection has the same handshake, by TLS if that connection is encrypted.
 * Its offer is one byte: the number that the rail is to have.
 */
#ifndef UCT_TCP_TCP_WIRE_H
#define UCT_TCP_TCP_WIRE_H

#include <assert.h>
#include <uct/uct.h>

enum {
    TCP_MAGIC = 0x52574754 /* "TGWR" */,
    TCP_WIRE_VERSION = 3,
    TCP_MAX_HOSTS = 16,
    TCP_MAX_RAILS = 8
};

/* Two places in an address are kept for loopback. */
enum { TCP_MOST_OUTER_HOSTS = TCP_MAX_HOSTS - 2 };

typedef struct {
    uint8_t ip_version; /* 4 or 6 */
    uint8_t bytes[16];
} tcp_host_t;

/* How to reach a worker. It ends after the last host in use. */
typedef struct {
    uint64_t network; /* ucs_network_id */
    uint64_t id;      /* tells the port from another worker's; it is no secret */
    uint16_t port;
    uint16_t version;
    uct_secret_t secret;
    tcp_host_t hosts[TCP_MAX_HOSTS]; /* best first */
} tcp_address_t;

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t has_shared_secret;
    uint64_t id; /* from the address or an invitation; 0 for a listener */
} tcp_greeting_t;

static inline bool tcp_greeting_needs_tls(const tcp_greeting_t *greeting)
{
    return greeting->has_shared_secret || greeting->id == 0;
}

/* It ends with the offer. */
typedef struct {
    uint8_t encrypts;
    tcp_host_t dialled;
    char offer[UCT_MAX_OFFER];
} tcp_request_t;

/* What the proofs are made of: the accepting side's of the nonces, and the other's of it all. */
typedef struct {
    uct_secret_t nonces[2]; /* the connecting side's first */
    tcp_request_t request;
} tcp_transcript_t;

typedef struct {
    uct_secret_t nonce;
    uct_digest_t proof;
} tcp_challenge_t;

typedef struct {
    uct_digest_t proof;
    uint16_t length; /* of the request */
    tcp_request_t request;
} tcp_signed_request_t;

/* Verdicts that are not a ucs_status_t. */
enum { TCP_GO_ON = 200, TCP_NEEDS_SECRET, TCP_HAS_NO_SECRET, TCP_LACKS_KEY, TCP_IS_RELAYED };

/* UCS_ERR_BUSY: the request had not come when room was needed, and may be sent on a new socket. */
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

/* Flags in a frame's length. A note has a tcp_note_t for its header, and no payload. */
enum { TCP_FRAME_IS_STRIPED = 1 << 29, TCP_FRAME_IS_NOTE = 1 << 30 };

/* It follows a striped frame's padding and each stripe but the last, and tells of the next. */
typedef struct {
    uint32_t length;
    uint32_t rail;
} tcp_hop_t;

enum { TCP_NOTE_NONE, TCP_NOTE_WISH, TCP_NOTE_HOST, TCP_NOTE_INVITATION, TCP_NOTE_OPENED };

/* See tcp_invitation.c. */
typedef struct {
    uint64_t id;
    uint16_t port;
    uint8_t kind;
    uint8_t count; /* of rails: the most that are invited, or those that are open */
    tcp_host_t host;
    uint8_t unused[3];
} tcp_note_t;

/*
 * A frame, its header and its padding. A borrowed payload is padded this far: the kernel copies it
 * with `rep movsb`, which AMD CPUs run over ten times slower at 1 to 31 bytes past the source's
 * place in a page.
 */
#define TCP_MAX_PREFIX UCS_CACHE_LINE

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structures are sent as they are");
static_assert(sizeof(tcp_frame_t) + UCT_MAX_HEADER <= TCP_MAX_PREFIX, "a header fits");
static_assert(sizeof(tcp_address_t) <= UCT_MAX_ADDRESS, "the address fits");
static_assert(offsetof(tcp_address_t, hosts) == 36, "the address is part of the wire format");
static_assert(sizeof(tcp_frame_t) == 8 && sizeof(tcp_answer_t) == 8, "no padding travels");
static_assert(sizeof(tcp_hop_t) == 8 && sizeof(tcp_note_t) == 32, "no padding travels");
static_assert(UCT_MAX_PAYLOAD < TCP_FRAME_IS_STRIPED, "a length leaves room for the flags");

#endif
