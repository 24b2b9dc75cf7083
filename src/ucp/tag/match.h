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

/* No message may be left. */
void ucp_match_cleanup(ucp_tag_queues_t *queues);

/* Whether ucp_match_post_simply will do. */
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

void ucp_match_post(ucp_tag_queues_t *queues, ucp_request_t *receive, ucp_tag_t tag,
                    ucp_tag_t mask);

UCS_INLINE void ucp_match_withdraw(ucp_request_t *receive)
{
    --*receive->receive.count;
    ucs_list_remove(&receive->entry.link);
}

/* The visit may withdraw its receive. */
void ucp_match_visit_posted(ucp_tag_queues_t *queues,
                            void (*visit)(void *, ucp_ep_h, ucp_request_t *), void *visitor);

UCS_INLINE ucp_request_t *ucp_match_older(ucp_request_t *oldest, ucs_hash_entry_t *found)
{
    ucp_request_t *other = found != NULL ? ucp_request_at(&found->link) : NULL;

    return oldest == NULL || (other != NULL && other->receive.order < oldest->receive.order)
               ? other
               : oldest;
}

/* The oldest receive that matches, if it takes no search to know; else NULL. */
UCS_INLINE ucp_request_t *ucp_match_obvious_receive(ucp_tag_queues_t *queues, ucp_tag_t tag)
{
    bool is_exact = queues->masked_count == 0;
    ucs_list_t *queue =
        ucs_likely(is_exact) ? ucs_hash_bucket(&queues->exact, tag) : &queues->masked;
    ucp_request_t *first = ucp_request_at(queue->next);

    return queue->next != queue && queues->group_count == 0 &&
                   (is_exact || queues->exact.count == 0) &&
                   first->entry.key == (tag & first->receive.mask)
               ? first
               : NULL;
}

/* Removes and returns the oldest receive that matches, or NULL. */
UCS_INLINE ucp_request_t *ucp_match_take_receive(ucp_tag_queues_t *queues, ucp_tag_t tag)
{
    ucp_request_t *oldest = ucp_match_older(NULL, ucs_hash_find(&queues->exact, tag));

    /* Once none is left, receives are obvious again. */
    while (ucs_unlikely(queues->group_count > 0) &&
           queues->groups[queues->group_count - 1].table.count == 0) {
        queues->group_count--;
    }
    for (unsigned i = 0; ucs_unlikely(i < queues->group_count); i++) {
        const ucp_mask_table_t *group = &queues->groups[i];

        oldest = ucp_match_older(oldest, ucs_hash_find(&group->table, tag & group->mask));
    }
    for (ucs_list_t *link = queues->masked.next; link != &queues->masked; link = link->next) {
        ucp_request_t *masked = ucp_request_at(link);

        if (oldest != NULL && masked->receive.order > oldest->receive.order) {
            break;
        }
        if (masked->entry.key == (tag & masked->receive.mask)) {
            oldest = masked;
            break;
        }
    }
    if (oldest != NULL) {
        ucp_match_withdraw(oldest);
        oldest->receive.info.sender_tag = tag;
    }
    return oldest;
}

/* The message has its tag, and is in `arrivals`. */
void ucp_match_add_message(ucp_tag_queues_t *queues, ucp_stored_t *stored);

/* The oldest message that matches, or NULL. */
ucp_stored_t *ucp_match_find_message(ucp_tag_queues_t *queues, ucp_tag_t tag, ucp_tag_t mask);

/* Takes a message out of matching. */
void ucp_match_claim(ucp_worker_h worker, ucp_stored_t *stored);

#endif
