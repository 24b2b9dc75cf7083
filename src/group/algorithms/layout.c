/* Sorts a group's ranks into hosts. */
#include <group/algorithms/call.h>
#include <group/algorithms/tuning.h>
#include <stdlib.h>

static int compare_by_key(const void *left, const void *right, void *arg)
{
    const uint64_t *keys = arg;
    int a = *(const int *)left;
    int b = *(const int *)right;

    if (keys[a] != keys[b]) {
        return keys[a] < keys[b] ? -1 : 1;
    }
    return a - b;
}

/* Fills index_of, and leaves the rank of each rank's leader in host_of. */
static void find_leaders(tw_layout_t *layout, const uint64_t *keys)
{
    int *sorted = layout->by_host;
    int first = 0;

    for (int rank = 0; rank < layout->size; rank++) {
        sorted[rank] = rank;
    }
    qsort_r(sorted, layout->size, sizeof(*sorted), compare_by_key, (void *)keys);
    for (int i = 0; i < layout->size; i++) {
        if (keys[sorted[i]] != keys[sorted[first]]) {
            first = i;
        }
        layout->host_of[sorted[i]] = sorted[first];
        layout->index_of[sorted[i]] = i - first;
    }
}

static void number_hosts(tw_layout_t *layout)
{
    int *host_of = layout->host_of;
    int *start = layout->host_start;

    for (int rank = 0; rank < layout->size; rank++) {
        host_of[rank] = host_of[rank] == rank ? layout->host_count++ : host_of[host_of[rank]];
        start[host_of[rank] + 1]++;
    }
    for (int host = 0; host < layout->host_count; host++) {
        layout->most_local = (int)tw_most(layout->most_local, start[host + 1]);
        start[host + 1] += start[host];
    }
    for (int rank = 0; rank < layout->size; rank++) {
        layout->by_host[start[host_of[rank]] + layout->index_of[rank]] = rank;
    }
}

static size_t slot_limit(int most_local)
{
    size_t share = (TW_HOST_SLOT_BYTES / most_local) & ~(UCS_CACHE_LINE - 1);
    /* On one host, a slot must hold an element for every rank. */
    size_t least = tw_most(TW_LEAST_SLOT_LIMIT, (most_local + 7) / 8 * UCS_CACHE_LINE);

    return tw_most(least, tw_least(share, TW_MOST_SLOT_LIMIT));
}

ucs_status_t tw_layout_init(tw_layout_t *layout, int size, const uint64_t *host_keys)
{
    tw_link_t link = {TW_DEFAULT_LATENCY, TW_DEFAULT_BANDWIDTH};

    *layout = (tw_layout_t){.size = size, .local = link, .network = link};
    if (size < 1 || size > TW_MAX_RANKS) {
        return UCS_ERR_INVALID_PARAM;
    }
    layout->host_of = calloc(4 * (size_t)size + 1, sizeof(int));
    if (!layout->host_of) {
        return UCS_ERR_NO_MEMORY;
    }
    layout->index_of = layout->host_of + size;
    layout->by_host = layout->index_of + size;
    layout->host_start = layout->by_host + size;
    find_leaders(layout, host_keys);
    number_hosts(layout);
    layout->local_piece = TW_LOCAL_PIECE;
    layout->slot_limit = slot_limit(layout->most_local);
    return UCS_OK;
}

void tw_layout_cleanup(tw_layout_t *layout)
{
    free(layout->host_of);
    *layout = (tw_layout_t){0};
}
