/*
 * The two queues of tag matching: receives that wait for messages, and the reverse. A short queue
 * is searched; a long one gets a table for each mask in use.
 */
#ifndef UCP_TAG_MATCH_H
#define UCP_TAG_MATCH_H

#include <ucp/proto/stored.h>

#define UCP_FULL_MASK (~(ucp_tag_t)0)
enum { UCP_SHORT_QUEUE = 8 };

ucs_status_t ucp_match_init(ucp_tag_queues_t *queues);

/* Frees the tables. No message may be left in them. */
void ucp_match_cleanup(ucp_tag_queues_t *queues);

/* Whether a receive can be posted by ucp_match_post_simply, the quick way. */
UCS_INLINE bool ucp_match_is_simple(const ucp_tag_queues_t *queues, ucp_tag_t mask)
{
    if (ucs_likely(mask == UCP_FULL_MASK)) {
        return !ucs_hash_is_full(&queues->exact);
    }
    return queues->masked_count < UCP_SHORT_QUEUE;
}

UCS_INLINE void ucp_match_post_simply(ucp_tag_queues_t *queues, ucp_request_t *receive,
                                      ucp_tag_t tag, ucp_tag_t mask)
{
    bool is_exact = ucs_likely(mask == UCP_FULL_MASK);

    receive->entry.key = tag & mask;
    receive->receive.mask = mask;
    receive->receive.order = queues->posted++;
    receive->receive.count = is_exact ? &queues->exact.count : &queues->masked_count;
    ++*receive->receive.count;
    ucs_list_append(is_exact ? ucs_hash_bucket(&queues->exact, tag) : &queues->masked,
                    &receive->entry.link);
}

/* With an endpoint in `from`, the receive is directed: it matches only that endpoint's messages. */
void ucp_match_post(ucp_tag_queues_t *queues, ucp_request_t *receive, ucp_tag_t tag, ucp_tag_t mask,
                    ucp_ep_h from);

UCS_INLINE void ucp_match_withdraw(ucp_request_t *receive)
{
    --*receive->receive.count;
    ucs_list_remove(&receive->entry.link);
    if (ucs_unlikely(receive->flags & UCP_REQUEST_DIRECTED)) {
        receive->flags &= ~UCP_REQUEST_DIRECTED;
        ucs_list_remove(&receive->ep_link);
    }
}

/* The one queue that can hold a receive for the tag; NULL if it takes a search to know. */
UCS_INLINE ucs_list_t *ucp_match_obvious_queue(ucp_tag_queues_t *queues, ucp_tag_t tag)
{
    if (ucs_unlikely(queues->group_count != 0)) {
        return NULL;
    }
    if (ucs_likely(queues->masked_count == 0)) {
        return ucs_hash_bucket(&queues->exact, tag);
    }
    return queues->exact.count == 0 ? &queues->masked : NULL;
}

/* Removes and returns the oldest receive that matches, or NULL. */
ucp_request_t *ucp_match_take_receive(ucp_tag_queues_t *queues, ucp_tag_t tag, uint64_t origin);

/* Makes a stored message matchable. It already has its tag, and is in `arrivals`. */
void ucp_match_add_message(ucp_tag_queues_t *queues, ucp_stored_t *stored);

/* The oldest message that matches, or NULL. */
ucp_stored_t *ucp_match_find_message(ucp_tag_queues_t *queues, ucp_tag_t tag, ucp_tag_t mask,
                                     uint64_t origin);

/* The unmatched message whose sender calls it by this id, or NULL. */
ucp_stored_t *ucp_match_find_send(ucp_ep_h ep, uint64_t send_id);

/* Takes a message out of matching. */
void ucp_match_claim(ucp_worker_h worker, ucp_stored_t *stored);

/* Keeps a message for a receive that has matched it, and must wait for its CUDA stream. */
void ucp_match_reserve(ucp_stored_t *stored, ucp_request_t *receive);

#endif
