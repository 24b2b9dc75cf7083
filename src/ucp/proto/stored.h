/* A message that the library keeps until the caller asks for it. Its body follows it in memory. */
#ifndef UCP_PROTO_STORED_H
#define UCP_PROTO_STORED_H

#include <ucp/core/ep.h>

/* How to get at the data of a message, and to answer its sender. */
typedef struct {
    uint64_t send_id;
    uint64_t address;
    uct_remote_keys_t *remote_keys; /* NULL if it has none */
    bool is_on_gpu;
    uint8_t mark;
    uint32_t recalls; /* its endpoint's, when it arrived */
} ucp_source_t;

/* A received envelope. */
typedef struct {
    ucp_key_t key;
    size_t length;
    ucp_service_t service;
    bool is_announced;
    bool is_deferred;
    ucp_source_t source;
} ucp_notice_t;

typedef struct ucp_recv_desc {
    _Alignas(max_align_t) ucs_list_t link; /* in the list that owns it */
    ucs_hash_entry_t entry;                /* by its key */
    struct ucp_index_card *cards;
    ucp_worker_h worker;
    ucp_ep_h ep;         /* a reference */
    size_t length;       /* of the data */
    size_t cost;         /* to the worker's budget; a bare envelope has none */
    ucp_source_t source; /* with its own copy of the pass */
    union {
        ucp_request_t *receive; /* that matched while the body was still arriving */
        size_t consumed;        /* of a stream's bytes */
    };
    double since;
    uint32_t padding;    /* in front of it, for the body's alignment */
    ucs_status_t status; /* UCS_INPROGRESS while the body arrives */
    uint8_t service;
    bool is_announced; /* the data is still at the sender */
    bool is_deferred;  /* its body is a ucp_deferred_t */
    bool is_in_handler;
    bool is_spent; /* the caller has taken the data, or given it back */
} ucp_stored_t;

/*
 * Stands in for the data of an announced message that is fetched as soon as the budget has room: a
 * tagged one that lacked credit, or an active one given to ucpx_am_data_store.
 */
typedef struct {
    ucs_list_t link; /* in its endpoint's `deferred`, until the data is fetched */
    void *data;
} ucp_deferred_t;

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
ucp_stored_t *ucp_stored_new(ucp_ep_h ep, ucp_service_t service, ucs_list_t *list, size_t size);

/*
 * The same for a message with an envelope. The endpoint's next MORE messages fill the body, and
 * then `on_arrival` runs with the message as its user data.
 */
ucp_stored_t *ucp_stored_expect(ucp_ep_h ep, ucs_list_t *list, const ucp_notice_t *notice,
                                ucp_send_nbx_callback_t on_arrival);

/* Has an announced message fetched when the budget allows. Its body must have room for that. */
void ucp_stored_defer(ucp_stored_t *stored);

/* Fetches the service's oldest deferred message, which lets its send complete. */
void ucp_stored_fetch_deferred(ucp_ep_h ep, ucp_service_t service);

/* The callback of a request that fills a message, which is its user data. */
void ucp_stored_on_body(void *request, ucs_status_t status, void *user_data);

void ucp_stored_free(ucp_stored_t *stored);
/* The same for a message whose body may still be arriving. */
void ucp_stored_discard(ucp_stored_t *stored);
void ucp_stored_free_all(ucs_list_t *list);

/* Starts to move an arrived message's data into a receive's buffer. */
void ucp_stored_receive(ucp_stored_t *stored, ucp_request_t *receive);

#endif
