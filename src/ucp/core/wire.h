/*
 * The messages of the protocol layer, in the host's byte order. Requests are named by ids from
 * the sender's id table. UCP_WIRE_VERSION covers this file, and is checked when connecting.
 */
#ifndef UCP_CORE_WIRE_H
#define UCP_CORE_WIRE_H

#include <assert.h>
#include <uct/uct.h>

enum { UCP_WIRE_VERSION = 5 };

/* Each service's first credit, and what a generous budget adds: more than any transport buffers. */
#define UCP_FIRST_CREDIT (64 * UCS_KIB)
#define UCP_WIDE_CREDIT (16 * UCS_MIB)

/* A longer eager message needs a permit; see proto/permit.h. */
#define UCP_LONGEST_EAGER (64 * UCS_MIB)

/* What a sender keeps to on each connection, and where its peer cuts it off. See proto/pacing.h. */
enum {
    UCP_PACING_WINDOW = 32768, /* messages and questions that the peer may not have read */
    UCP_PING_INTERVAL = UCP_PACING_WINDOW / 4, /* so that PONG comes well before that is used up */
    UCP_MOST_GETS = 8192, /* that are unfinished; a GPU pipeline's parts add a few */
    UCP_MOST_GET_REPLIES = 2 * UCP_MOST_GETS,
    /* A get that is refused is answered as a question is. */
    UCP_MOST_OVERRUN = UCP_PACING_WINDOW + UCP_MOST_GET_REPLIES
};

/* The kinds of traffic that have credits of their own. */
typedef enum { UCP_SERVICE_TAG, UCP_SERVICE_AM, UCP_SERVICE_STREAM, UCP_SERVICES } ucp_service_t;

/* The body of a tagged message is its data; of an active message, its data and then its header. */
typedef enum {
    /* Each comment gives the header and then, after a semicolon, the payload. */
    UCP_MSG_TAG = UCP_SERVICE_TAG,       /* ucp_key_t; the whole body */
    UCP_MSG_AM = UCP_SERVICE_AM,         /* ucp_key_t; the whole body */
    UCP_MSG_STREAM = UCP_SERVICE_STREAM, /* none; some bytes of the stream */
    UCP_MSG_EAGER,                       /* ucp_envelope_t; the first piece of the body */
    UCP_MSG_ANNOUNCE,  /* as EAGER, or with remote keys as its payload; the body has no data */
    UCP_MSG_MORE,      /* none; the next piece of the last envelope's body */
    UCP_MSG_CLEAR,     /* ucp_clear_t; perhaps remote keys. It asks for the announced data */
    UCP_MSG_DATA,      /* a request's id; the next piece of its data */
    UCP_MSG_DONE,      /* ucp_done_t */
    UCP_MSG_CANCEL,    /* an id: forget that message, if it is unmatched */
    UCP_MSG_CREDIT,    /* ucp_credit_header_t */
    UCP_MSG_PUT,       /* ucp_access_t; the bytes */
    UCP_MSG_GET,       /* ucp_get_t */
    UCP_MSG_ATOMIC,    /* ucp_atomic_t */
    UCP_MSG_FLUSH,     /* an id, to answer with the result of earlier writes */
    UCP_MSG_CLOSE,     /* this end has closed, and still receives */
    UCP_MSG_CLOSE_ACK, /* both have, and this end has answered all that came before */
    UCP_MSG_GOODBYE,   /* this end is going away */
    UCP_MSG_NOP,
    UCP_MSG_PULL,       /* ucp_pull_t; a uct_process_t, to ask for shares: send it in fragments */
    UCP_MSG_FRAGMENT,   /* ucp_fragment_header_t; an IPC handle, or else remote keys */
    UCP_MSG_TAKEN,      /* a fragment has reached its buffer, so another may come */
    UCP_MSG_STUCK,      /* this end's close has long been waiting for the other to receive */
    UCP_MSG_CUT_SHORT,  /* as GOODBYE, and receives that it has matched may not finish */
    UCP_MSG_RECALL,     /* no address announced so far may be read; the id of a send, if it waits */
    UCP_MSG_RECALLED,   /* that id: nothing is reading its data */
    UCP_MSG_PING,       /* how many messages and questions have been sent */
    UCP_MSG_PONG,       /* that number, once they have been read */
    UCP_MSG_HOLD,       /* ucp_hold_t */
    UCP_MSG_ASK_PERMIT, /* ucp_permit_t */
    UCP_MSG_PERMIT,     /* the same, with a length of 0 to refuse */
    UCP_MSG_COUNT
} ucp_message_id_t;

/* Those that carry the data of a send or put, which may have completed before they are read. */
#define UCP_DATA_MESSAGES                                                     \
    (UCS_BIT(UCP_MSG_TAG) | UCS_BIT(UCP_MSG_AM) | UCS_BIT(UCP_MSG_STREAM) |   \
     UCS_BIT(UCP_MSG_EAGER) | UCS_BIT(UCP_MSG_MORE) | UCS_BIT(UCP_MSG_DATA) | \
     UCS_BIT(UCP_MSG_PUT) | UCS_BIT(UCP_MSG_ATOMIC))

/* A tag, or what describes an active message. */
typedef union {
    uint64_t word;
    struct {
        uint16_t id;
        uint16_t wants_reply;
        uint32_t header_length;
    } am;
} ucp_key_t;

typedef struct {
    ucp_key_t key;
    uint64_t length;  /* of the data */
    uint64_t id;      /* of a send that waits for DONE or CLEAR; else UCS_NO_ID */
    uint64_t address; /* of announced data that a copy may read; else 0 */
    uint16_t service;
    uint16_t mark; /* of a tagged message; see ucpx_tag_send_marked_nbx */
    uint16_t has_remote_keys;
    uint8_t is_on_gpu;
    uint8_t is_deferred; /* announced for want of credit; it may be fetched before its match */
} ucp_envelope_t;

typedef struct {
    uint64_t send_id;
    uint64_t receive_id;
    uint64_t length;
    uint64_t address; /* where a copy may write; 0 asks for DATA messages */
} ucp_clear_t;

typedef struct {
    uint64_t send_id;
    uint64_t receive_id;
    uint64_t length;
    uint64_t longest;        /* fragment that is not shared */
    uint32_t refused;        /* a bit for each uct_sharing_t that the receiver cannot map */
    uint32_t drops_mappings; /* the receiver keeps none from one fragment to the next */
} ucp_pull_t;

/* It is answered as an announcement is; the whole, by DONE from the sender after the last. */
typedef struct {
    uint64_t receive_id;
    uint64_t offset;
    uint64_t length;
    uint64_t id;
    uint64_t address;
} ucp_fragment_header_t;

typedef struct {
    uint64_t id;
    int64_t status;
    uint64_t value; /* what an atomic fetched */
} ucp_done_t;

typedef struct {
    uint32_t service;
    uint32_t wants_envelopes; /* of a denial: announce the tagged messages that must wait */
    uint64_t bytes;           /* 0: the receiver's budget is spent, until the next grant */
} ucp_credit_header_t;

typedef struct {
    uint32_t service;
    uint32_t must_hold; /* announce nothing more, until told otherwise */
} ucp_hold_t;

typedef struct {
    uint64_t service;
    uint64_t length; /* of an eager message's data */
} ucp_permit_t;

typedef struct {
    uint32_t slot;
    uint8_t op; /* this, `width` and `is_signal` are for atomics alone */
    uint8_t width;
    uint16_t is_signal;
    uint64_t secret;
    uint64_t address;
} ucp_access_t;

typedef struct {
    ucp_access_t access;
    uint64_t length;
    uint64_t id;
} ucp_get_t;

typedef struct {
    ucp_access_t access;
    uint64_t operand;
    uint64_t replacement; /* of a compare-and-swap */
    uint64_t id;          /* UCS_NO_ID if nothing is fetched */
} ucp_atomic_t;

enum { UCP_MAX_CONTROL = sizeof(ucp_clear_t) + sizeof(uct_remote_keys_t) };

static_assert(UCP_MAX_CONTROL >= (int)UCT_MAX_HEADER, "any header can wait in a request");
static_assert(sizeof(ucp_key_t) == sizeof(uint64_t), "a key is as wide as a tag");
static_assert(sizeof(ucp_access_t) == 24, "no padding travels");
static_assert(sizeof(ucp_envelope_t) <= UCT_MAX_HEADER, "an envelope is a header");
static_assert(sizeof(ucp_atomic_t) <= UCT_MAX_HEADER, "an atomic is a header");

#define UCP_HEADER(id, value) ((uct_header_t){&(value), sizeof(value), (id)})
#define UCP_NO_HEADER(id) ((uct_header_t){NULL, 0, (id)})

#endif
