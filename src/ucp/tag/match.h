/* The two queues of tag matching: receives that wait for messages, and the reverse. */
#ifndef UCP_TAG_MATCH_H
#define UCP_TAG_MATCH_H

#include <ucp/proto/stored.h>

#define UCP_FULL_MASK (~(ucp_tag_t)0)

UCS_INLINE void ucp_match_post(ucp_tag_queues_t *queues, ucp_request_t *receive, ucp_tag_t tag,
                               ucp_tag_t mask)
{
    receive->entry.key = tag;
    receive->receive.mask = mask;
    receive->receive.order = queues->posted++;
    if (mask == UCP_FULL_MASK) {
        ucs_hash_insert(&queues->exact, &receive->entry);
    } else {
        ucs_list_append(&queues->masked, &receive->entry.link);
    }
}

UCS_INLINE void ucp_match_withdraw(ucp_tag_queues_t *queues, ucp_request_t *receive)
{
    queues->exact.count -= receive->receive.mask == UCP_FULL_MASK;
    ucs_list_remove(&receive->entry.link);
}

/* Removes and returns the oldest receive that matches, or NULL. */
UCS_INLINE ucp_request_t *ucp_match_take_receive(ucp_tag_queues_t *queues, ucp_tag_t tag)
{
    ucs_hash_entry_t *exact = ucs_hash_find(&queues->exact, tag);
    ucp_request_t *oldest = exact != NULL ? ucp_request_at(&exact->link) : NULL;

    for (ucs_list_t *link = queues->masked.next; link != &queues->masked; link = link->next) {
        ucp_request_t *masked = ucp_request_at(link);

        if (oldest != NULL && masked->receive.order > oldest->receive.order) {
            break;
        }
        if (((masked->entry.key ^ tag) & masked->receive.mask) == 0) {
            oldest = masked;
            break;
        }
    }
    if (oldest != NULL) {
        ucp_match_withdraw(queues, oldest);
        oldest->receive.info.sender_tag = tag;
    }
    return oldest;
}

/* The oldest message that matches, or NULL. */
UCS_INLINE ucp_stored_t *ucp_match_find_message(ucp_tag_queues_t *queues, ucp_tag_t tag,
                                                ucp_tag_t mask)
{
    if (mask == UCP_FULL_MASK && queues->unexpected.count > 0) {
        ucs_hash_entry_t *entry = ucs_hash_find(&queues->unexpected, tag);

        return entry != NULL ? ucs_container_of(entry, ucp_stored_t, entry) : NULL;
    }
    for (ucs_list_t *link = queues->arrivals.next; link != &queues->arrivals; link = link->next) {
        if (((ucp_stored_at(link)->entry.key ^ tag) & mask) == 0) {
            return ucp_stored_at(link);
        }
    }
    return NULL;
}

/* Takes a message out of matching. */
UCS_INLINE void ucp_match_claim(ucp_worker_h worker, ucp_stored_t *stored)
{
    ucs_hash_remove(&worker->tags.unexpected, &stored->entry);
    ucs_list_remove(&stored->link);
    ucs_list_append(&worker->lent, &stored->link);
}

#endif
