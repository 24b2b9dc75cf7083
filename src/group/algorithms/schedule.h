/*
 * A schedule says what one rank does in one piece of a collective call. An algorithm is a pure
 * function that writes schedules; the executor and the tests' simulator run them.
 */
#ifndef GROUP_ALGORITHMS_SCHEDULE_H
#define GROUP_ALGORITHMS_SCHEDULE_H

#include <group/sum/sum.h>

typedef enum {
    TW_CALL_BARRIER,
    TW_CALL_ALL_REDUCE,
    TW_CALL_REDUCE,
    TW_CALL_REDUCE_SCATTER,
    TW_CALL_ALL_GATHER,
    TW_CALL_ALL_GATHER_V,
    TW_CALL_ALL_TO_ALL,
    TW_CALL_ALL_TO_ALL_V,
    TW_CALL_BROADCAST,
    TW_CALL_GATHER,
    TW_CALL_SCATTER,
    TW_CALL_KINDS
} tw_call_kind_t;

/* What does not apply to a kind is 0. Only an uneven all-to-all's offsets differ between ranks. */
typedef struct {
    tw_call_kind_t kind;
    tw_type_t type;
    tw_op_t op;
    int root;
    size_t count; /* as the caller gave it, so `each` where there is a block for each rank */
    /* For the uneven forms: where each rank's block starts, and then the end, in elements. */
    const size_t *input_offsets; /* only of an all-to-all */
    const size_t *output_offsets;
    bool is_mapped;    /* all ranks are on one host, and can reach each other's input and output */
    bool is_on_device; /* this host's ranks run it on their GPUs, which no algorithm need know */
} tw_call_t;

typedef struct {
    double latency;   /* the seconds that an empty message takes */
    double bandwidth; /* in bytes a second, and more than 0 */
} tw_link_t;

/* Where a group's ranks are. It is the same on every rank. */
typedef struct {
    int size;
    int host_count; /* hosts are numbered in the order of their lowest ranks */
    int most_local; /* the most ranks on one host */
    int *host_of;
    int *index_of;      /* a rank's place among those of its host; 0 is the host's leader */
    int *by_host;       /* the ranks, sorted by host and then by rank */
    int *host_start;    /* where each host begins in by_host, and then the end */
    size_t slot_limit;  /* the most of a rank's shared memory that one piece may use */
    size_t local_piece; /* of a block or a slice, in the algorithms for one host */
    tw_link_t local;    /* messages within a host */
    tw_link_t network;  /* messages between hosts */
} tw_layout_t;

/* Ranks with equal keys share a host. The links get rough figures, for the caller to replace. */
ucs_status_t tw_layout_init(tw_layout_t *layout, int size, const uint64_t *host_keys);
void tw_layout_cleanup(tw_layout_t *layout);

enum { TW_LINE_BYTES = 48, TW_SCRATCH_LIMIT = 16 << 20 };

typedef enum {
    TW_INPUT,  /* the caller's `send`, which an in-place call has inside its output */
    TW_OUTPUT, /* the caller's `receive` */
    /*
     * Memory that the host's ranks share, new for each piece. A piece that uses any has a meeting,
     * and all the host's ranks ask for the same amount.
     */
    TW_SLOT,
    /* TW_LINE_BYTES that its owner writes before the piece's first meeting, which carries them. */
    TW_LINE,
    TW_SCRATCH /* private, and not kept from one piece to the next */
} tw_space_t;

typedef struct {
    tw_space_t space;
    int owner; /* an index on this host. Another's input and output need is_mapped */
    size_t offset;
} tw_place_t;

typedef enum {
    TW_DO_COPY, /* nothing is done if the two places turn out to be one */
    TW_DO_SUM,
    /*
     * The two halves of a meeting of the host's ranks, which alternate within a piece. Once a rank
     * has passed the second, it sees all that the others did before the first.
     */
    TW_DO_POST,
    TW_DO_AWAIT,
    /* These only start a message. Two ranks' messages match in order, and agree in length. */
    TW_DO_SEND,
    TW_DO_RECEIVE,
    TW_DO_WAIT /* for every message that has been started. The end of a piece does so too */
} tw_action_kind_t;

/* Its places are in the schedule's list: first those that it writes, then those that it reads. */
typedef struct {
    tw_action_kind_t kind;
    int peer; /* the rank at a message's other end, which is never this one */
    unsigned first_place;
    unsigned output_count;
    unsigned input_count;
    unsigned forms; /* of a sum, as is the divisor; see tw_sum_t */
    unsigned divisor;
    size_t length; /* in elements for a sum, and otherwise in bytes */
} tw_action_t;

/* A zeroed one is empty. Planning reuses its memory. */
typedef struct {
    tw_action_t *actions;
    unsigned action_count;
    unsigned action_room;
    tw_place_t *places;
    unsigned place_count;
    unsigned place_room;
    size_t slot_bytes;    /* at most the layout's slot_limit */
    size_t scratch_bytes; /* at most TW_SCRATCH_LIMIT */
    bool is_last;         /* ranks on different hosts may have different numbers of pieces */
    bool lacks_memory;
} tw_schedule_t;

void tw_schedule_cleanup(tw_schedule_t *schedule);

/*
 * No rank gets to the end of an algorithm before every rank has begun it. That is how a mismatch
 * is sure to be noticed, since neither meetings nor messages join ranks whose calls differ.
 */
typedef struct {
    const char *name;
    /* Estimated seconds, the same on every rank; INFINITY if it cannot do this call. */
    double (*cost)(const tw_layout_t *layout, const tw_call_t *call);
    void (*plan)(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                 const tw_call_t *call, size_t piece);
} tw_algorithm_t;

/* Ended by NULL. */
extern const tw_algorithm_t *const tw_algorithms[];

/* The cheapest, or `preferred` if that is not NULL and can do the call. There always is one. */
const tw_algorithm_t *tw_algorithm_choose(const tw_layout_t *layout, const tw_call_t *call,
                                          const tw_algorithm_t *preferred);

/* An all-gather of any length, by messages to and from only the ranks at distances of 2^k. */
extern const tw_algorithm_t tw_bruck_all_gather;

/* The only algorithm in which a rank touches another's input or output. */
extern const tw_algorithm_t tw_mapped;

/*
 * The bytes in a piece of a mapped all-reduce, whose ranks write each other's outputs. They meet
 * after each piece, so a rank's peers can be writing only its present piece and the next.
 */
static inline size_t tw_mapped_sum_piece(const tw_layout_t *layout)
{
    return (size_t)layout->size * layout->local_piece;
}

/* Replaces the schedule with that of a piece, counted from 0. False without memory. */
bool tw_schedule_plan(tw_schedule_t *schedule, const tw_algorithm_t *algorithm,
                      const tw_layout_t *layout, int rank, const tw_call_t *call, size_t piece);

#endif
