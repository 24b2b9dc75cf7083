/* Without memory for a table, matching searches instead. */
#include <ucp/tag/match.h>

#include <stdlib.h>
#include <ucp/proto/storage.h>

/* An index costs each later message an allocation, which a shorter search would not repay. */
enum { LONG_SEARCH = 64 };

/* A message's place in one index. */
typedef struct ucp_index_entry {
    ucs_hash_entry_t entry;
    ucp_stored_t *stored;
    struct ucp_index_entry *next; /* in the index that was made before */
} index_entry_t;

ucs_status_t ucp_match_init(ucp_tag_queues_t *queues)
{
    return ucs_hash_init(&queues->exact) == UCS_OK ? ucs_hash_init(&queues->unexpected)
                                                   : UCS_ERR_NO_MEMORY;
}

void ucp_match_cleanup(ucp_tag_queues_t *queues)
{
    for (unsigned i = 0; i < queues->groups_made; i++) {
        ucs_hash_cleanup(&queues->groups[i].table);
    }
    ucs_hash_cleanup(&queues->exact);
    ucs_hash_cleanup(&queues->unexpected);
}

static ucs_hash_t *find_table(ucp_mask_table_t *tables, unsigned count, ucp_keying_t keying)
{
    for (unsigned i = 0; i < count; i++) {
        const ucp_keying_t *other = &tables[i].keying;

        if (other->mask == keying.mask && other->by_origin == keying.by_origin &&
            other->by_send_id == keying.by_send_id) {
            return &tables[i].table;
        }
    }
    return NULL;
}

static ucs_hash_t *add_table(ucp_mask_table_t *tables, unsigned *count, ucp_keying_t keying)
{
    if (*count == UCP_MAX_MASKS || ucs_hash_init(&tables[*count].table) != UCS_OK) {
        return NULL;
    }
    tables[*count].keying = keying;
    return &tables[(*count)++].table;
}

static uint64_t make_key(ucp_keying_t keying, uint64_t word, uint64_t origin)
{
    return (word & keying.mask) ^ (keying.by_origin ? origin : UCP_ANY_ORIGIN);
}

static ucs_hash_t *group_for(ucp_tag_queues_t *queues, ucp_keying_t keying)
{
    ucs_hash_t *table = find_table(queues->groups, queues->group_count, keying);

    for (unsigned i = 0; table == NULL && i < queues->group_count; i++) {
        if (queues->groups[i].table.count == 0) {
            queues->groups[i].keying = keying;
            table = &queues->groups[i].table;
        }
    }
    if (table == NULL && (queues->group_count < queues->groups_made ||
                          add_table(queues->groups, &queues->groups_made, keying) != NULL)) {
        queues->groups[queues->group_count].keying = keying;
        table = &queues->groups[queues->group_count++].table;
    }
    return table;
}

void ucp_match_post(ucp_tag_queues_t *queues, ucp_request_t *receive, ucp_tag_t tag, ucp_tag_t mask,
                    ucp_ep_h from)
{
    ucp_keying_t keying = {mask, .by_origin = from != NULL};
    ucs_hash_t *table;

    if (from == NULL && ucp_match_is_simple(queues, mask)) {
        ucp_match_post_simply(queues, receive, tag, mask);
        return;
    }
    table = from == NULL && mask == UCP_FULL_MASK ? &queues->exact : group_for(queues, keying);
    receive->receive.origin = from != NULL ? from->origin.key : UCP_ANY_ORIGIN;
    receive->entry.key = make_key(keying, tag, receive->receive.origin);
    receive->receive.mask = mask;
    receive->receive.order = queues->posted++;
    receive->receive.count = table != NULL ? &table->count : &queues->masked_count;
    if (table != NULL) {
        ucs_hash_insert(table, &receive->entry);
    } else {
        queues->masked_count++;
        ucs_list_append(&queues->masked, &receive->entry.link);
    }
    if (from != NULL) {
        receive->flags |= UCP_REQUEST_DIRECTED;
        ucs_list_append(&from->tag.directed, &receive->ep_link);
    }
}

static bool accepts(const ucp_request_t *receive, ucp_tag_t tag, uint64_t origin)
{
    if (receive->flags & UCP_REQUEST_DIRECTED) {
        return receive->receive.origin == origin &&
               receive->entry.key == ((tag & receive->receive.mask) ^ origin);
    }
    return receive->entry.key == (tag & receive->receive.mask);
}

/* The older of `oldest`, which may be NULL, and the list's first receive that matches. */
UCS_INLINE ucp_request_t *find_older(ucp_request_t *oldest, ucs_list_t *receives, ucp_tag_t tag,
                                     uint64_t origin)
{
    for (ucs_list_t *link = receives->next; link != receives; link = link->next) {
        ucp_request_t *receive = ucp_request_at(link);

        if (oldest != NULL && receive->receive.order > oldest->receive.order) {
            break;
        }
        if (accepts(receive, tag, origin)) {
            return receive;
        }
    }
    return oldest;
}

ucp_request_t *ucp_match_take_receive(ucp_tag_queues_t *queues, ucp_tag_t tag, uint64_t origin)
{
    ucp_request_t *oldest = find_older(NULL, ucs_hash_bucket(&queues->exact, tag), tag, origin);

    /* Once none is left, receives are obvious again. */
    while (ucs_unlikely(queues->group_count > 0) &&
           queues->groups[queues->group_count - 1].table.count == 0) {
        queues->group_count--;
    }
    for (unsigned i = 0; ucs_unlikely(i < queues->group_count); i++) {
        const ucp_mask_table_t *group = &queues->groups[i];

        oldest =
            find_older(oldest, ucs_hash_bucket(&group->table, make_key(group->keying, tag, origin)),
                       tag, origin);
    }
    oldest = find_older(oldest, &queues->masked, tag, origin);
    if (oldest != NULL) {
        ucp_match_withdraw(oldest);
        oldest->receive.info.sender_tag = tag;
        oldest->receive.origin = origin;
    }
    return oldest;
}

static void remove_from_indexes(ucp_tag_queues_t *queues, ucp_stored_t *stored)
{
    for (unsigned i = queues->index_count; stored->index_entries != NULL; i--) {
        index_entry_t *indexed = stored->index_entries;

        stored->index_entries = indexed->next;
        ucs_hash_remove(&queues->indexes[i - 1].table, &indexed->entry);
        ucp_storage_free(stored->worker, indexed);
    }
}

/* Some messages may lack their last entries, so the tables' counts are not kept right. */
static void drop_indexes(ucp_tag_queues_t *queues)
{
    ucs_list_for_each (link, &queues->arrivals) {
        remove_from_indexes(queues, ucp_stored_at(link));
    }
    while (queues->index_count > 0) {
        ucs_hash_cleanup(&queues->indexes[--queues->index_count].table);
    }
}

static uint64_t key_of(ucp_keying_t keying, const ucp_stored_t *stored)
{
    return make_key(keying, keying.by_send_id ? stored->source.send_id : stored->entry.key,
                    stored->ep->origin.key);
}

static bool add_to_index(ucp_tag_queues_t *queues, unsigned index, ucp_stored_t *stored)
{
    index_entry_t *indexed = ucp_storage_alloc(stored->worker, sizeof(*indexed));

    if (indexed == NULL) {
        drop_indexes(queues);
        return false;
    }
    *indexed = (index_entry_t){
        {.key = key_of(queues->indexes[index].keying, stored)}, stored, stored->index_entries};
    stored->index_entries = indexed;
    ucs_hash_insert(&queues->indexes[index].table, &indexed->entry);
    return true;
}

void ucp_match_add_message(ucp_tag_queues_t *queues, ucp_stored_t *stored)
{
    ucs_hash_insert(&queues->unexpected, &stored->entry);
    for (unsigned i = 0; i < queues->index_count; i++) {
        add_to_index(queues, i, stored);
    }
}

static void make_index(ucp_tag_queues_t *queues, ucp_keying_t keying)
{
    /* Cancels come in long runs, and must find room. */
    if (keying.by_send_id && queues->index_count == UCP_MAX_MASKS) {
        drop_indexes(queues);
    }
    if (add_table(queues->indexes, &queues->index_count, keying) != NULL) {
        ucs_list_for_each (link, &queues->arrivals) {
            if (!add_to_index(queues, queues->index_count - 1, ucp_stored_at(link))) {
                return;
            }
        }
    }
}

static bool is_wanted(const ucp_stored_t *stored, ucp_keying_t keying, uint64_t key,
                      uint64_t origin)
{
    return key_of(keying, stored) == key && (!keying.by_origin || stored->ep->origin.key == origin);
}

static ucp_stored_t *search(ucp_tag_queues_t *queues, ucp_keying_t keying, uint64_t word,
                            uint64_t origin)
{
    ucs_hash_t *index = find_table(queues->indexes, queues->index_count, keying);
    uint64_t key = make_key(keying, word, origin);
    ucs_list_t *list = index != NULL ? ucs_hash_bucket(index, key) : &queues->arrivals;
    ucp_stored_t *found = NULL;
    size_t passed = 0;

    for (ucs_list_t *link = list->next; found == NULL && link != list; link = link->next) {
        ucp_stored_t *stored = index != NULL
                                   ? ucs_container_of(link, index_entry_t, entry.link)->stored
                                   : ucp_stored_at(link);

        found = is_wanted(stored, keying, key, origin) ? stored : NULL;
        passed++;
    }
    if (index == NULL && passed > LONG_SEARCH) {
        make_index(queues, keying);
    }
    return found;
}

ucp_stored_t *ucp_match_find_message(ucp_tag_queues_t *queues, ucp_tag_t tag, ucp_tag_t mask,
                                     uint64_t origin)
{
    if (mask == UCP_FULL_MASK) {
        ucs_hash_entry_t *entry = ucs_hash_find(&queues->unexpected, tag);
        ucp_stored_t *oldest = entry != NULL ? ucs_container_of(entry, ucp_stored_t, entry) : NULL;

        if (oldest == NULL || origin == UCP_ANY_ORIGIN || origin == oldest->ep->origin.key) {
            return oldest;
        }
    }
    return search(queues, (ucp_keying_t){mask, .by_origin = origin != UCP_ANY_ORIGIN}, tag, origin);
}

ucp_stored_t *ucp_match_find_send(ucp_ep_h ep, uint64_t send_id)
{
    return search(&ep->worker->tags, (ucp_keying_t){UINT64_MAX, true, true}, send_id,
                  ep->origin.key);
}

void ucp_match_claim(ucp_worker_h worker, ucp_stored_t *stored)
{
    ucp_tag_queues_t *queues = &worker->tags;

    remove_from_indexes(queues, stored);
    ucs_hash_remove(&queues->unexpected, &stored->entry);
    ucs_list_remove(&stored->link);
    ucs_list_append(&worker->kept, &stored->link);
    if (queues->index_count > 0 && queues->unexpected.count == 0) {
        drop_indexes(queues);
    }
}

void ucp_match_reserve(ucp_stored_t *stored, ucp_request_t *receive)
{
    if (ucs_list_is_linked(&stored->entry.link)) {
        ucp_match_claim(stored->worker, stored);
    }
    receive->receive.info.sender_tag = stored->entry.key;
    receive->receive.origin = stored->ep->origin.key;
    receive->ordered.message = stored;
    ucp_request_move(receive, UCP_REQUEST_ACTIVE);
}
