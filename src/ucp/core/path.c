/* The parts that the protocols' estimates of time share. */
#include <ucp/core/path.h>

/* An early message is copied once more, by way of the heap. A long one gets fresh pages there. */
#define EARLY_SHARE 0.25
#define EARLY_COPY_BANDWIDTH 25e9
#define FRESH_PAGES_FROM (128 * UCS_KIB)
#define FRESH_COPY_BANDWIDTH 2.5e9

double ucp_path_transfer_time(const ucp_path_t *path, size_t length, size_t piece)
{
    const uct_costs_t *costs = &path->costs;
    /* The receiver's copy of the last piece overlaps nothing. */
    double tail = costs->pipeline_piece != 0 ? (double)ucs_min(length, piece) : 0;
    double further_pieces = length > piece ? (double)(length - piece) / (double)piece : 0;

    return costs->latency + further_pieces * costs->overhead +
           (2 + further_pieces) * path->gpu_copy_time + ((double)length + tail) / costs->bandwidth;
}

double ucp_early_arrival_time(size_t length)
{
    return EARLY_SHARE * (double)length /
           (length < FRESH_PAGES_FROM ? EARLY_COPY_BANDWIDTH : FRESH_COPY_BANDWIDTH);
}

static size_t longest_eager(const ucp_table_t *table)
{
    size_t longest = 0;

    for (size_t i = 0; longest != SIZE_MAX && table->ranges[i].protocol->send != NULL; i++) {
        longest = table->ranges[i].longest;
    }
    return longest;
}

void ucp_path_print(const ucp_path_t *path, FILE *stream)
{
    size_t start = 0;

    for (size_t i = 0; i == 0 || start != 0; i++) {
        size_t longest = path->sends.ranges[i].longest;
        char end[24] = "inf";

        if (longest != SIZE_MAX) {
            snprintf(end, sizeof(end), "%zu", longest);
        }
        fprintf(stream, "# %12zu..%-10s %s\n", start, end, path->sends.ranges[i].protocol->name);
        start = longest + 1;
    }
    if (longest_eager(&path->near_sends) > longest_eager(&path->sends)) {
        fprintf(stream,
                "# tagged data goes ahead of its match up to %zu while that is the faster way\n",
                longest_eager(&path->near_sends));
    }
}
