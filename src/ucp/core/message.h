/* Messages that have arrived: what an envelope says, and how one is stored until it is asked for.
 */
#ifndef UCP_CORE_MESSAGE_H
#define UCP_CORE_MESSAGE_H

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

/* A stored message. Its body follows it in memory. */
typedef struct ucp_recv_desc {
    _Alignas(max_align_t) ucs_list_t link; /* in the list that owns it */
    ucs_hash_entry_t entry;                /* in the table of unexpected messages, by its tag */
    struct ucp_index_entry *index_entries; /* see tag/match.c */
    ucp_worker_h worker;
    ucp_ep_h ep;         /* on which it holds a reference */
    size_t length;       /* of the data */
    size_t cost;         /* to the worker's budget; a bare envelope has none */
    ucp_source_t source; /* with its own copy of the remote keys */
    union {
        ucp_request_t *receive; /* that matched while the body was still arriving */
        size_t consumed;        /* how many of a stream's bytes have been read */
    };
    double since;
    uint32_t padding;    /* bytes in front of it, for the body's alignment */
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

#endif
