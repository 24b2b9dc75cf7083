/* A message that the library keeps until the caller asks for it. Its body follows it in memory. */
#ifndef UCP_PROTO_STORED_H
#define UCP_PROTO_STORED_H

#include <ucp/core/ep.h>

/* How to get at the data of a message, and to answer its sender. */
typedef struct {
    uint64_t send_id;
    uint64_t address;
    uct_pass_t *pass; /* NULL if it has none */
    bool is_on_gpu;
} ucp_source_t;

/* A received envelope. */
typedef struct {
    ucp_key_t key;
    size_t length;
    ucp_service_t service;
    bool is_announced;
    ucp_source_t source;
} ucp_notice_t;

typedef struct ucp_recv_desc {
    _Alignas(max_align_t) ucs_list_t link; /* in the list that owns it */
    ucs_hash_entry_t entry;                /* by its key */
    struct ucp_index_card *cards;
    ucp_worker_h worker;
    ucp_ep_h ep;         /* a reference; NULL if the message has no more need of it */
    size_t length;       /* of the data */
    size_t cost;         /* to the worker's budget; a bare envelope has none */
    ucp_source_t source; /* with its own copy of the pass */
    union {
        ucp_request_t *receive; /* that matched while the body was still arriving */
        size_t consumed;        /* of a stream's bytes */
    };
    uint64_t connection;
    double since;
    uint32_t padding;    /* in front of it, for the body's alignment */
    ucs_status_t status; /* UCS_INPROGRESS while the body arrives */
    bool is_announced;   /* the data is still at the sender */
    bool is_in_handler;
    bool is_spent; /* the handler has taken the data, or given it back */
} ucp_stored_t;

static inline char *ucp_stored_body(ucp_stored_t *stored)
{
    return (char *)(stored + 1);
}

static inline ucp_stored_t *ucp_stored_of(void *body)
{
    return (ucp_stored_t *)body - 1;
}

static inline ucp_stored_t *ucp_stored_at(ucs_list_t *link)
{
    return ucs_container_of(link, ucp_stored_t, link);
}

/* Appends it to `list`, with a body to fill. Out of memory fails the endpoint, and gives NULL. */
ucp_stored_t *ucp_stored_new(ucp_ep_h ep, ucs_list_t *list, size_t size, size_t alignment);

/*
 * The same for a message with an envelope. The endpoint's next MORE messages fill the body, and
 * then `on_arrival` runs with the message as its user data.
 */
ucp_stored_t *ucp_stored_expect(ucp_ep_h ep, ucs_list_t *list, const ucp_notice_t *notice,
                                ucp_send_nbx_callback_t on_arrival);

void ucp_stored_free(ucp_stored_t *stored);
void ucp_stored_free_all(ucs_list_t *list);

/* Starts to move an arrived message's data into a receive's buffer. */
void ucp_stored_receive(ucp_stored_t *stored, ucp_request_t *receive);

#endif
