/* A path: a transport's costs, and the tables that give the protocol for each length on it. */
#ifndef UCP_CORE_PATH_H
#define UCP_CORE_PATH_H

#include <uct/uct.h>

struct ucp_path;
struct ucp_request;

typedef struct {
    const char *name;
    /* One-way seconds; INFINITY if the protocol cannot carry this length on this path. */
    double (*estimate)(const struct ucp_path *path, size_t length);
    /* Eager protocols have a sender's step; rendezvous ones, the receiver's way to start. */
    ucs_status_t (*send)(struct ucp_request *request);
    void (*fetch)(struct ucp_request *receive);
} ucp_protocol_t;

enum { UCP_MAX_RANGES = 8 };

/* Ascending; the last range ends at SIZE_MAX. */
typedef struct {
    struct {
        size_t longest;
        const ucp_protocol_t *protocol;
    } ranges[UCP_MAX_RANGES];
} ucp_table_t;

/* A transport, with or without its one-sided copy. */
typedef struct ucp_path {
    uct_costs_t costs;
    bool can_copy;
    double gpu_copy_time;   /* of each piece, at each end; 0 for host memory */
    size_t staging_size[2]; /* of GPU memory's fragments: on the host, and on the device */
    size_t zcopy_from;      /* SIZE_MAX if the transport cannot borrow */
    size_t put_zcopy_from;  /* the same for a put */
    size_t put_copy_from;   /* the lengths from which one-sided access uses the copy */
    size_t get_copy_from;
    size_t early_below;  /* a tagged send that is in haste to complete is eager below this */
    size_t inline_below; /* a shorter message is sent as one of the transport's, with no request */
    ucp_table_t sends;
    ucp_table_t near_sends;     /* while the transport `prefers_sending` */
    ucp_table_t fetches;        /* for a rendezvous, whatever made the sender choose one */
    ucp_table_t unkept_fetches; /* the same, if the buffer would be registered for it alone */
} ucp_path_t;

void ucp_path_print(const ucp_path_t *path, FILE *stream);

/* A less simple way must save a tenth of the time. */
static inline bool ucp_clearly_beats(double time, double simpler_time)
{
    return time < 0.9 * simpler_time;
}

static inline const ucp_protocol_t *ucp_table_find(const ucp_table_t *table, size_t length)
{
    size_t i = 0;

    while (length > table->ranges[i].longest) {
        i++;
    }
    return table->ranges[i].protocol;
}

/* About a quarter of a payload, so that the sender's copy overlaps the receiver's. */
static inline size_t ucp_path_piece(const ucp_path_t *path, size_t length)
{
    size_t quarter = ucs_align_up(length / 4, UCS_CACHE_LINE);

    return path->costs.pipeline_piece == 0
               ? path->costs.max_send
               : ucs_clamp(quarter, path->costs.pipeline_piece, path->costs.max_send);
}

/* One-way seconds for a payload that goes as messages, in pieces of this size. */
double ucp_path_transfer_time(const ucp_path_t *path, size_t length, size_t piece);

/* The same, in the pieces that a sender would choose. */
static inline double ucp_path_stream_time(const ucp_path_t *path, size_t length)
{
    return ucp_path_transfer_time(path, length,
                                  length >= path->zcopy_from ? path->costs.max_zcopy
                                                             : ucp_path_piece(path, length));
}

/* What an eager message loses, on average, by arriving before its receive. */
double ucp_early_arrival_time(size_t length);

#endif
