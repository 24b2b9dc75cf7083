/* Creating and destroying windows. A host's ranks map each other's parts, and others get keys. */
#include <group/api/call.h>

#include <string.h>
#include <sys/mman.h>
#include <ucs/sys/process.h>
#include <ucs/sys/sys.h>

typedef struct {
    uint64_t address;
    uint64_t key_length; /* 0 if the rank could not register its part */
} offer_t;

void *tw_window_pointer(const tw_window_t *window, int rank)
{
    const tw_group_t *group = window != NULL ? window->group : NULL;

    if (group == NULL || (unsigned)rank >= (unsigned)group->size ||
        group->layout.host_of[rank] != group->layout.host_of[group->rank]) {
        return NULL;
    }
    return window->parts + group->layout.index_of[rank] * window->stride;
}

void *tw_window_keep_memory(tw_window_t *window, size_t *length)
{
    window->is_memory_kept = true;
    *length = window->mapping_size;
    return window->parts;
}

void tw_window_free(tw_window_t *window)
{
    for (int rank = 0; window->remote != NULL && rank < window->group->size; rank++) {
        if (window->remote[rank].key != NULL) {
            ucp_rkey_destroy(window->remote[rank].key);
        }
    }
    ucs_rcache_withdraw(&window->declared);
    if (window->region != NULL) {
        ucp_mem_unmap(window->group->world->context, window->region);
    }
    if (window->parts != NULL && !window->is_memory_kept) {
        munmap(window->parts, window->mapping_size);
    }
    ucs_close(&window->fd);
    ucs_list_remove(&window->link);
    free(window->remote);
    free(window->keys);
    free(window);
}

static ucs_status_t refuse_size(const tw_window_t *window, int rank)
{
    return tw_refuse(&window->group->world->options, UCS_ERR_NO_MEMORY,
                     "%s cannot have a window of %zu bytes; its log says why",
                     tw_rank_text(window->group, rank).text, window->bytes);
}

static ucs_status_t map_parts(tw_window_t *window)
{
    tw_group_t *group = window->group;
    bool *has_failed = calloc(group->size, sizeof(*has_failed));
    ucs_status_t status;

    if (has_failed == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    window->stride = ucs_align_up(ucs_max(window->bytes, 1), ucs_page_size());
    window->mapping_size = window->stride * group->segment.count;
    status = tw_share_memory(group, TW_FOR_NEW_WINDOW, window->bytes, window->mapping_size,
                             (void **)&window->parts, &window->fd, has_failed);
    if (status == UCS_OK && window->parts == NULL) {
        status =
            refuse_size(window, (int)((bool *)memchr(has_failed, true, group->size) - has_failed));
    }
    if (window->parts != NULL) {
        ucs_rcache_declare(&window->declared, window->parts, window->mapping_size,
                           UCS_LIBRARY_MEMORY);
    }
    free(has_failed);
    return status;
}

static ucs_status_t spread_keys(tw_window_t *window, const void *key, size_t length,
                                offer_t *offers)
{
    tw_group_t *group = window->group;
    offer_t own = {(uintptr_t)tw_window_pointer(window, group->rank), length};
    ucs_status_t status =
        tw_gather_records(group, TW_FOR_NEW_WINDOW, window->bytes, &own, offers, sizeof(own));

    for (int rank = 0; status == UCS_OK && rank < group->size; rank++) {
        window->remote[rank].address = offers[rank].address;
        window->key_stride = ucs_max(window->key_stride, offers[rank].key_length);
        status = offers[rank].key_length != 0 ? UCS_OK : refuse_size(window, rank);
    }
    if (status != UCS_OK || key == NULL) {
        return status;
    }
    window->keys = calloc(group->size, window->key_stride);
    if (window->keys == NULL) {
        return tw_group_lacks_memory(group);
    }
    return tw_gather_records(group, TW_FOR_NEW_WINDOW, window->bytes,
                             memcpy(window->keys + group->rank * window->key_stride, key, length),
                             window->keys, window->key_stride);
}

static ucs_status_t open_to_other_hosts(tw_window_t *window)
{
    tw_group_t *group = window->group;
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = tw_window_pointer(window, group->rank),
                                   .length = window->stride};
    offer_t *offers = calloc(group->size, sizeof(*offers));
    ucs_status_t status;
    size_t length = 0;
    void *key = NULL;

    window->remote = calloc(group->size, sizeof(*window->remote));
    if (offers == NULL || window->remote == NULL) {
        free(offers);
        return tw_group_lacks_memory(group);
    }
    if (ucp_mem_map(group->world->context, &params, &window->region) == UCS_OK) {
        ucp_memh_pack(window->region, &(ucp_memh_pack_params_t){0}, &key, &length);
    }
    status = spread_keys(window, key, length, offers);
    if (key != NULL) {
        ucp_memh_buffer_release(key, &(ucp_memh_buffer_release_params_t){0});
    }
    free(offers);
    return status;
}

ucs_status_t tw_window_create(size_t bytes, tw_group_t *group, tw_window_t **window_p)
{
    ucs_status_t status = tw_check_unqueued(group, __func__);
    tw_window_t *window;

    if (status != UCS_OK) {
        return status;
    }
    if (window_p == NULL) {
        return tw_bad_argument(group, "window_create needs a pointer for the window, and got NULL");
    }
    /* The kernel would map it, and then kill the process that uses it. */
    if (bytes > ucs_memory_allowed()) {
        return tw_bad_argument(group, "window_create: %zu bytes are more than this process may use",
                               bytes);
    }
    window = malloc(sizeof(*window));
    if (window == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    *window = (tw_window_t){.group = group, .number = group->calls + 1, .bytes = bytes, .fd = -1};
    ucs_list_init(&window->link);
    tw_group_hold(group);
    status = map_parts(window);
    if (status == UCS_OK && group->layout.host_count > 1) {
        status = open_to_other_hosts(window);
    }
    tw_lock(group->world);
    ucs_list_append(&group->windows, &window->link);
    status = status == UCS_OK && group->is_destroyed ? tw_fault_report(group) : status;
    if (status != UCS_OK) {
        tw_window_free(window);
    }
    tw_group_release(group);
    *window_p = status == UCS_OK ? window : NULL;
    return status;
}

/* False if it has requests. Otherwise the window is this call's to free, even if its group ends. */
static bool claim(tw_window_t *window)
{
    bool is_used = false;

    tw_lock(window->group->world);
    ucs_list_for_each_entry (tw_request_t, request, &window->group->others, link) {
        is_used |= (request->kind == TW_REQUEST_ACCESS || request->kind == TW_REQUEST_SIGNAL) &&
                   request->access.window == window;
    }
    window->is_ending = !is_used;
    window->group->references += !is_used;
    tw_unlock(window->group->world);
    return !is_used;
}

ucs_status_t tw_window_destroy(tw_window_t *window)
{
    tw_group_t *group = window != NULL ? window->group : NULL;
    ucs_status_t status;

    if (group == NULL || tw_world_is_inherited(group->world)) {
        return UCS_OK;
    }
    if (tw_check_unqueued(group, __func__) != UCS_OK) {
        return UCS_ERR_INVALID_PARAM;
    }
    if (!claim(window)) {
        return tw_bad_argument(group,
                               "window_destroy: the window has requests that have not ended");
    }
    /* Even a broken group's earlier collectives, which may use the window, end before this one. */
    tw_quiet(window, NULL);
    status = tw_gather_records(group, TW_FOR_WINDOW_END, window->number, NULL, NULL, 0);
    tw_lock(group->world);
    tw_window_free(window);
    tw_group_release(group);
    return status;
}
