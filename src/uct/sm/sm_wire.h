/*
 * What two processes share: the address, the greeting, and each direction's segment and ring.
 * The peer can write to a segment at any time, so each word is read once and then checked.
 */
#ifndef UCT_SM_SM_WIRE_H
#define UCT_SM_SM_WIRE_H

#include <assert.h>
#include <stdatomic.h>
#include <sys/uio.h>
#include <uct/uct.h>

enum {
    SM_VERSION = 8,
    SM_CELLS = 256,
    SM_CELL_BYTES = 56,
    SM_RING_BYTES = 2048 * 1024, /* twice a large L2 cache; see sm_should_lengthen_lap */
    SM_LAP_BYTES = 256 * 1024,   /* half a small L2 cache; a sender may restart at any multiple */
    SM_MAX_PAYLOAD = SM_LAP_BYTES / 8,
    SM_SHORTEST_PIECE = 8 * 1024, /* about a quarter of a long message, so both copies overlap */
    SM_GAP_BYTES = 1024,          /* left empty after a payload shorter than SM_SHORTEST_PIECE */
    SM_CHUNKS = 8,
    SM_ASKS = 4, /* for the relay, that may be unanswered at a time */
    SM_GATE_SLOTS = 64,
};

/* How to reach a worker; the greeting carries the connecting side's. */
typedef struct {
    uint64_t network;          /* ucs_network_id */
    uint64_t socket_id;        /* names the abstract Unix socket, which anyone can list */
    uint64_t token;            /* a secret that only holders of the address know */
    uint64_t identity_address; /* reading the token there proves that the single copy works */
    uint32_t version;
    uint16_t may_sleep;
    uint16_t may_copy;
} sm_address_t;

/* A worker's identity stays in its private memory, where peers read it with the single copy. */
typedef struct {
    uint64_t token;         /* 0 once the worker has ended */
    uint64_t pid_namespace; /* ucs_pid_namespace */
    uint64_t gate_inode;
    int64_t gate_fd; /* -1 if it has no gate */
} sm_identity_t;

/*
 * The first packet on a socket. It comes with a file of two segments and then two rings. The
 * connecting side writes the first of each. Later packets are wake-ups, and so is a socket that is
 * closed with no packet.
 */
typedef struct {
    uint64_t token; /* the accepting side's */
    sm_address_t sender;
    char offer[UCT_MAX_OFFER]; /* ends with the packet */
} sm_greeting_t;

typedef enum {
    SM_INLINE,       /* the payload follows the header in the cell */
    SM_RING,         /* it is at the ring's next position */
    SM_RING_RESTART, /* it is at the ring's start */
    SM_HELP,         /* no message: chunk number `id` is on offer */
    SM_ASK,          /* no message: the header is an sm_ask_t */
    SM_RELAYED = 8   /* with either kind for the ring: the header is an sm_piece_t */
} sm_cell_kind_t;

/* The other cells are sm's own, and their `id` names no message. */
static inline bool sm_is_message(sm_cell_kind_t kind)
{
    return kind == SM_INLINE || kind == SM_RING || kind == SM_RING_RESTART;
}

/* Asks for the start of a send's buffer, through the ring. */
typedef struct {
    uint64_t source_id;
    uint64_t length;
    uint64_t number; /* how many asks came before it */
} sm_ask_t;

typedef struct {
    uint64_t source_id;
    uint64_t offset;
    uint32_t nanoseconds; /* that the sender's copy took; 0 if it was not timed */
    uint32_t unused;
} sm_piece_t;

/* A cell's first word, written last. No payload lands on it, so none can pass for a new cell. */
typedef union {
    uint64_t word;
    struct {
        uint16_t number; /* the low bits of how many cells have been sent, with this one */
        uint8_t id;
        uint8_t header_length;
        uint16_t length;
        uint16_t kind;
    };
} sm_control_t;

typedef struct {
    _Atomic uint64_t control;
    char bytes[SM_CELL_BYTES];
} sm_cell_t;

/* A position in both the cells and the ring. The counts wrap. */
typedef union {
    uint64_t word;
    struct {
        uint32_t cells;
        uint32_t bytes;
    };
} sm_position_t;

typedef enum {
    SM_CHUNK_FREE,
    SM_CHUNK_OFFERED,
    SM_CHUNK_TAKEN,
    SM_CHUNK_WRITTEN,
    SM_CHUNK_REFUSED
} sm_chunk_state_t;

/*
 * Where one process reaches into another's memory. The kernel reads it from here, as a struct
 * iovec, so the memory's owner can withdraw it from a peer that has stopped just before its call.
 */
typedef struct {
    _Atomic uint64_t address;
    _Atomic uint64_t length;
} sm_target_t;

/* A part of a get or put by the segment's sender, which the receiver may copy on its behalf. */
typedef struct {
    _Alignas(UCS_CACHE_LINE) _Atomic uint32_t state;
    _Atomic uint32_t region_slot;
    _Atomic uint64_t region_stamp; /* of a put's region; 0 for a get */
    _Atomic uint64_t remote;       /* in the receiver */
    sm_target_t local;             /* in the sender */
} sm_chunk_t;

typedef struct {
    _Alignas(UCS_NO_FALSE_SHARING) _Atomic uint64_t consumed; /* an sm_position_t */
    /* The cells that have been read. The sender looks only once the receiver has died. */
    _Alignas(UCS_NO_FALSE_SHARING) _Atomic uint32_t taken;
    /* Set by the sleeper, and cleared by whoever wakes it. */
    _Alignas(UCS_NO_FALSE_SHARING) _Atomic uint32_t receiver_sleeps;
    _Alignas(UCS_NO_FALSE_SHARING) _Atomic uint32_t sender_sleeps;
    _Alignas(UCS_NO_FALSE_SHARING) _Atomic uint32_t sender_halted;
    _Atomic uint32_t receiver_halted;
    _Atomic uint32_t sender_puts;    /* the sender is writing to `put` right now */
    _Atomic uint32_t accepted_alone; /* the receiver will never join this to another connection */
    _Atomic uint32_t has_joined;     /* the sender needs only one of two crossed sockets */
    _Atomic uint32_t has_no_socket;  /* one side has closed the sockets, and lives on */
    _Atomic uint32_t recalls;        /* how often the sender has taken back its buffers */
    _Atomic uint64_t asks_dropped;   /* the sender wants no answer to so many of its first asks */
    sm_target_t put;
    _Alignas(UCS_NO_FALSE_SHARING) sm_chunk_t chunks[SM_CHUNKS];
    _Alignas(UCS_NO_FALSE_SHARING) sm_cell_t cells[SM_CELLS];
} sm_segment_t;

/* A put into a region that is under way. */
typedef struct {
    /* The writing process; 0 while the slot is free. */
    _Alignas(UCS_CACHE_LINE) _Atomic uint64_t writer;
    _Atomic uint64_t stamp; /* of the region */
    sm_target_t to;
} sm_gate_slot_t;

/* A context's gate: a shared memory file in which peers announce their puts to ucp_mem_unmap. */
typedef struct {
    sm_gate_slot_t slots[SM_GATE_SLOTS];
    _Atomic uint64_t unmaps; /* while this stands still, a stamp that was live still is */
} sm_gate_t;

/* A region's key. */
typedef struct {
    uint64_t stamp_address;
    uint64_t stamp;
    uint64_t file_size; /* 0 if the region is not in a shared memory file */
    uint64_t inode;
    int64_t fd;
} sm_key_t;

static_assert(sizeof(sm_address_t) == 40, "the address is part of the wire format");
static_assert(sizeof(sm_target_t) == sizeof(struct iovec), "the kernel reads it as one");
static_assert(sizeof(sm_cell_t) == UCS_CACHE_LINE, "a short message moves one cache line");
static_assert(sizeof(sm_control_t) == sizeof(uint64_t), "the control word is stored at once");
static_assert(SM_MAX_PAYLOAD <= UINT16_MAX, "a length fits the control word");
static_assert((int)UCT_MAX_HEADER <= (int)SM_CELL_BYTES, "a header fits a cell");
static_assert(sizeof(sm_key_t) <= UCT_MAX_KEY, "the key fits");

#endif
