/* Without memory for a table, matching searches instead. */
#include <ucp/tag/match.h>

#include <stdlib.h>

/* An index costs each later message an allocation, which a shorter search would not repay. */
enum { LONG_SEARCH = 64 };

/* A message's place in one index. */
typedef struct ucp_index_card {
    ucs_hash_entry_t entry;
    ucp_stored_t *stored;
    struct ucp_index_card *next; /* in the index that was made before */
} card_t;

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

static ucs_hash_t *find_table(ucp_mask_table_t *tables, unsigned count, ucp_tag_t mask)
{
    for (unsigned i = 0; i < count; i++) {
        if (tables[i].mask == mask) {
            return &tables[i].table;
        }
    }
    return NULL;
}

static ucs_hash_t *add_table(ucp_mask_table_t *tables, unsigned *count, ucp_tag_t mask)
{
    if (*count == UCP_MAX_MASKS || ucs_hash_init(&tables[*count].table) != UCS_OK) {
        return NULL;
    }
    tables[*count].mask = mask;
    return &tables[(*count)++].table;
}

static ucs_hash_t *group_for(ucp_tag_queues_t *queues, ucp_tag_t mask)
{
    ucs_hash_t *table = find_table(queues->groups, queues->group_count, mask);

    for (unsigned i = 0; table == NULL && i < queues->group_count; i++) {
        if (queues->groups[i].table.count == 0) {
            queues->groups[i].mask = mask;
            table = &queues->groups[i].table;
        }
    }
    if (table == NULL && (queues->group_count < queues->groups_made ||
                          add_table(queues->groups, &queues->groups_made, mask) != NULL)) {
        queues->groups[queues->group_count].mask = mask;
        table = &queues->groups[queues->group_count++].table;
    }
    return table;
}

void ucp_match_post(ucp_tag_queues_t *queues, ucp_request_t *receive, ucp_tag_t tag, ucp_tag_t mask)
{
    bool is_simple = ucp_match_is_simple(queues, mask);
    ucs_hash_t *table = NULL;

    ucp_match_post_simply(queues, receive, tag, mask);
    if (!is_simple) {
        table = mask == UCP_FULL_MASK ? &queues->exact : group_for(queues, mask);
    }
    if (table != NULL) {
        ucp_match_withdraw(receive);
        receive->receive.count = &table->count;
        ucs_hash_insert(table, &receive->entry);
    }
}

static void visit_lists(ucs_list_t *lists, size_t count,
                        void (*visit)(void *, ucp_ep_h, ucp_request_t *), void *visitor)
{
    for (size_t i = 0; i < count; i++) {
        ucs_list_for_each (link, &lists[i]) {
            visit(visitor, NULL, ucp_request_at(link));
        }
    }
}

void ucp_match_visit_posted(ucp_tag_queues_t *queues,
                            void (*visit)(void *, ucp_ep_h, ucp_request_t *), void *visitor)
{
    visit_lists(&queues->masked, 1, visit, visitor);
    for (unsigned i = 0; i <= queues->group_count; i++) {
        ucs_hash_t *table = i < queues->group_count ? &queues->groups[i].table : &queues->exact;

        visit_lists(table->buckets, table->count > 0 ? table->bucket_count : 0, visit, visitor);
    }
}

static void remove_cards(ucp_tag_queues_t *queues, ucp_stored_t *stored)
{
    for (unsigned i = queues->index_count; stored->cards != NULL; i--) {
        card_t *card = stored->cards;

        stored->cards = card->next;
        ucs_hash_remove(&queues->indexes[i - 1].table, &card->entry);
        free(card);
    }
}

/* Some messages may lack their last cards, so the tables' counts are not kept right. */
static void drop_indexes(ucp_tag_queues_t *queues)
{
    ucs_list_for_each (link, &queues->arrivals) {
        remove_cards(queues, ucp_stored_at(link));
    }
    while (queues->index_count > 0) {
        ucs_hash_cleanup(&queues->indexes[--queues->index_count].table);
    }
}

static bool add_card(ucp_tag_queues_t *queues, unsigned index, ucp_stored_t *stored)
{
    card_t *card = malloc(sizeof(*card));

    if (card == NULL) {
        drop_indexes(queues);
        return false;
    }
    *card =
        (card_t){{.key = stored->entry.key & queues->indexes[index].mask}, stored, stored->cards};
    stored->cards = card;
    ucs_hash_insert(&queues->indexes[index].table, &card->entry);
    return true;
}

void ucp_match_add_message(ucp_tag_queues_t *queues, ucp_stored_t *stored)
{
    ucs_hash_insert(&queues->unexpected, &stored->entry);
    for (unsigned i = 0; i < queues->index_count; i++) {
        add_card(queues, i, stored);
    }
}

static void make_index(ucp_tag_queues_t *queues, ucp_tag_t mask)
{
    if (add_table(queues->indexes, &queues->index_count, mask) != NULL) {
        ucs_list_for_each (link, &queues->arrivals) {
            if (!add_card(queues, queues->index_count - 1, ucp_stored_at(link))) {
                return;
            }
        }
    }
}

ucp_stored_t *ucp_match_find_message(ucp_tag_queues_t *queues, ucp_tag_t tag, ucp_tag_t mask)
{
    ucs_hash_t *index = find_table(queues->indexes, queues->index_count, mask);
    ucp_stored_t *found = NULL;
    size_t passed = 0;

    if (mask == UCP_FULL_MASK) {
        ucs_hash_entry_t *entry = ucs_hash_find(&queues->unexpected, tag);

        return entry != NULL ? ucs_container_of(entry, ucp_stored_t, entry) : NULL;
    }
    if (index != NULL) {
        ucs_hash_entry_t *entry = ucs_hash_find(index, tag & mask);

        return entry != NULL ? ucs_container_of(entry, card_t, entry)->stored : NULL;
    }
    for (ucs_list_t *link = queues->arrivals.next; found == NULL && link != &queues->arrivals;
         link = link->next, passed++) {
        found = ((ucp_stored_at(link)->entry.key ^ tag) & mask) == 0 ? ucp_stored_at(link) : NULL;
    }
    if (passed > LONG_SEARCH) {
        make_index(queues, mask);
    }
    return found;
}

void ucp_match_claim(ucp_worker_h worker, ucp_stored_t *stored)
{
    ucp_tag_queues_t *queues = &worker->tags;

    remove_cards(queues, stored);
    ucs_hash_remove(&queues->unexpected, &stored->entry);
    ucs_list_remove(&stored->link);
    ucs_list_append(&worker->kept, &stored->link);
    if (queues->index_count > 0 && queues->unexpected.count == 0) {
        drop_indexes(queues);
    }
}
