/* A worker's share of tag matching. */
#ifndef UCP_CORE_TAG_QUEUES_H
#define UCP_CORE_TAG_QUEUES_H

#include <ucs/datastruct/hash.h>

/* MPI uses four masks: with and without a source, and with and without a tag. */
enum { UCP_MAX_MASKS = 8 };

#define UCP_ANY_ORIGIN ((uint64_t)0)

/* What makes the key of a receive or a message. */
typedef struct {
    uint64_t mask;   /* these bits of its tag */
    bool by_origin;  /* mixed with its origin */
    bool by_send_id; /* of a message, in place of its tag */
} ucp_keying_t;

typedef struct {
    ucp_keying_t keying;
    ucs_hash_t table;
} ucp_mask_table_t;

typedef struct {
    ucs_hash_t exact;  /* receives with a full mask */
    ucs_list_t masked; /* a few others, and those whose mask has no table */
    size_t masked_count;
    uint64_t posted;       /* numbers them all, so that the oldest wins */
    ucs_hash_t unexpected; /* messages by tag */
    ucs_list_t arrivals;   /* the same messages, oldest first */
    unsigned group_count;  /* that may have receives; the others are kept for their memory */
    unsigned groups_made;
    unsigned index_count;
    ucp_mask_table_t groups[UCP_MAX_MASKS];  /* the rest of the receives */
    ucp_mask_table_t indexes[UCP_MAX_MASKS]; /* the messages again, for masks that had to search */
} ucp_tag_queues_t;

#endif
