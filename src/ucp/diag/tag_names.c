/*
 * The table holds the latest names, and those of the tags that are in use: by a pending operation
 * or an unmatched message. Operations know nothing of it. Instead, a full table is swept: the sweep
 * marks the names in use, and frees the old ones among the rest.
 */
#include <ucp/diag/tag_names.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucp/diag/operations.h>
#include <ucp/proto/stored.h>

#define ELLIPSIS "..."

/* These are promised in ucpx.h. The full mask is one of the masks. */
enum { LATEST_NAMES = 4096, LONGEST_NAME = 120, MOST_MASKS = 5 };

/* Sweeps are far enough apart to cost each new name no more than this many look-ups. */
enum { USES_PER_NEW_NAME = 4 };

typedef struct {
    ucs_hash_entry_t entry; /* by its tag, under its mask */
    ucp_tag_t mask;
    ucs_list_t link;
    bool is_in_use; /* only during a sweep */
    char text[];
} name_t;

typedef struct ucp_tag_names {
    ucs_hash_t by_tag;
    ucs_list_t by_age;           /* oldest first */
    size_t sweep_at;             /* this many names */
    size_t uses;                 /* that the last sweep met */
    ucp_tag_t masks[MOST_MASKS]; /* the full one, and then in order of first use */
    unsigned mask_count;
} table_t;

static name_t *name_at(ucs_list_t *link)
{
    return ucs_container_of(link, name_t, link);
}

static name_t *find_under(const table_t *table, ucp_tag_t tag, ucp_tag_t mask)
{
    ucs_list_for_each (link, ucs_hash_bucket(&table->by_tag, tag & mask)) {
        name_t *name = ucs_container_of(link, name_t, entry.link);

        if (name->entry.key == (tag & mask) && name->mask == mask) {
            return name;
        }
    }
    return NULL;
}

static name_t *find(const table_t *table, ucp_tag_t tag)
{
    name_t *name = NULL;

    for (unsigned i = 0; table != NULL && name == NULL && i < table->mask_count; i++) {
        name = find_under(table, tag, table->masks[i]);
    }
    return name;
}

static bool admit_mask(table_t *table, ucp_tag_t mask)
{
    for (unsigned i = 0; i < table->mask_count; i++) {
        if (table->masks[i] == mask) {
            return true;
        }
    }
    if (table->mask_count == MOST_MASKS) {
        return false;
    }
    table->masks[table->mask_count++] = mask;
    return true;
}

static void forget(table_t *table, name_t *name)
{
    ucs_hash_remove(&table->by_tag, &name->entry);
    ucs_list_remove(&name->link);
    free(name);
}

static void mark(table_t *table, ucp_tag_t tag)
{
    name_t *name = find(table, tag);

    table->uses++;
    if (name != NULL) {
        name->is_in_use = true;
    }
}

static void mark_operation(void *table, ucp_ep_h ep, ucp_request_t *request)
{
    (void)ep;
    if (ucp_operation_is_tagged(request->operation)) {
        mark(table, ucp_operation_tag(request));
    }
}

static void sweep(ucp_worker_h worker, table_t *table)
{
    size_t newer = table->by_tag.count;

    table->uses = 0;
    ucp_pending_visit(worker, mark_operation, table);
    ucs_list_for_each (link, &worker->tags.arrivals) {
        mark(table, ucp_stored_at(link)->entry.key);
    }
    ucs_list_for_each (link, &table->by_age) {
        name_t *name = name_at(link);

        newer--;
        if (newer >= LATEST_NAMES && !name->is_in_use) {
            forget(table, name);
        } else {
            name->is_in_use = false;
        }
    }
    table->sweep_at = table->by_tag.count + ucs_max(LATEST_NAMES, table->uses / USES_PER_NEW_NAME);
}

static table_t *new_table(void)
{
    table_t *table = calloc(1, sizeof(*table));

    if (table == NULL || ucs_hash_init(&table->by_tag) != UCS_OK) {
        free(table);
        return NULL;
    }
    ucs_list_init(&table->by_age);
    table->sweep_at = LATEST_NAMES;
    admit_mask(table, UINT64_MAX);
    return table;
}

static bool continues_character(char byte)
{
    return ((uint8_t)byte & 0xc0) == 0x80;
}

static name_t *new_name(ucp_tag_t tag, ucp_tag_t mask, const char *text)
{
    size_t length = strnlen(text, LONGEST_NAME + 1);
    const char *ending = length > LONGEST_NAME ? ELLIPSIS : "";
    name_t *name;

    if (length > LONGEST_NAME) {
        length = LONGEST_NAME;
        while (length > 0 && continues_character(text[length])) {
            length--;
        }
    }
    name = malloc(sizeof(*name) + length + sizeof(ELLIPSIS));
    if (name != NULL) {
        name->entry.key = tag & mask;
        name->mask = mask;
        name->is_in_use = false;
        memcpy(mempcpy(name->text, text, length), ending, strlen(ending) + 1);
    }
    return name;
}

static ucs_status_t add(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t mask, const char *text)
{
    table_t *table = worker->diag.tag_names != NULL ? worker->diag.tag_names : new_table();
    name_t *earlier;
    name_t *name;

    worker->diag.tag_names = table;
    if (table != NULL && !admit_mask(table, mask)) {
        return ucs_refuse(UCS_ERR_EXCEEDS_LIMIT,
                          "a worker's tag names may have only %d masks besides the full one",
                          MOST_MASKS - 1);
    }
    name = table != NULL ? new_name(tag, mask, text) : NULL;
    if (name == NULL) {
        return ucs_refuse_memory("name a tag");
    }
    earlier = find_under(table, tag, mask);
    if (earlier != NULL) {
        forget(table, earlier);
    }
    ucs_hash_insert(&table->by_tag, &name->entry);
    ucs_list_append(&table->by_age, &name->link);
    if (table->by_tag.count >= table->sweep_at) {
        sweep(worker, table);
    }
    return UCS_OK;
}

ucs_status_t ucpx_worker_name_tag(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                  const char *name)
{
    ucs_status_t status;

    if (name == NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucpx_worker_name_tag needs a name");
    }
    ucp_worker_enter(worker);
    status = add(worker, tag, tag_mask, name);
    ucp_worker_leave(worker);
    return status;
}

void ucp_tag_names_print_one(ucs_json_t *json, ucp_worker_h worker, ucp_tag_t tag)
{
    const name_t *name = find(worker->diag.tag_names, tag);

    if (name != NULL) {
        ucs_json_text(json, "tag_name", name->text);
    }
}

void ucp_tag_names_print_latest(ucs_json_t *json, ucp_worker_h worker)
{
    table_t *table = worker->diag.tag_names;
    size_t count = table != NULL ? ucs_min(table->by_tag.count, LATEST_NAMES) : 0;
    ucs_list_t *link = table != NULL ? table->by_age.prev : NULL;

    ucs_json_open(json, "tag_names", '[');
    for (; count > 0; count--, link = link->prev) {
        ucs_json_open(json, NULL, '{');
        ucs_json_hex(json, "tag", name_at(link)->entry.key);
        ucs_json_hex(json, "mask", name_at(link)->mask);
        ucs_json_text(json, "tag_name", name_at(link)->text);
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

void ucp_tag_names_cleanup(ucp_worker_h worker)
{
    table_t *table = worker->diag.tag_names;

    if (table != NULL) {
        ucs_list_for_each (link, &table->by_age) {
            free(name_at(link));
        }
        ucs_hash_cleanup(&table->by_tag);
        free(table);
    }
}
