/*
 * The terms of the cost formulas, in seconds. The formulas write them as meet, copy(bytes),
 * sum(bytes read) and round(messages, bytes), for p ranks on H hosts, with at most L on one.
 * n is the bytes of a block, or of the buffer where there are no blocks. They leave out pieces.
 */
#ifndef GROUP_ALGORITHMS_COST_H
#define GROUP_ALGORITHMS_COST_H

#include <group/algorithms/call.h>
#include <group/algorithms/tuning.h>
#include <math.h>

/* How many powers of two are less than `count`. */
static inline int tw_round_count(int count)
{
    return count > 1 ? 32 - __builtin_clz(count - 1) : 0;
}

static inline double tw_cost_meetings(int ranks, size_t count)
{
    return ranks > 1 ? TW_MEETING_SECONDS * ranks * (double)count : 0;
}

static inline double tw_cost_copy(size_t copies, size_t bytes)
{
    return TW_ACTION_SECONDS * (double)copies + (double)bytes * (1 / TW_COPY_BANDWIDTH);
}

static inline double tw_cost_sum(size_t inputs, size_t bytes)
{
    return TW_ACTION_SECONDS * (double)inputs + (double)bytes * (1 / TW_SUM_BANDWIDTH);
}

/* For a rank that sends `messages` in all, and waits for them `rounds` times. */
static inline double tw_cost_rounds(tw_link_t link, size_t rounds, size_t messages, size_t bytes)
{
    return link.latency * ((double)rounds + TW_MESSAGE_SHARE * (double)(messages - rounds)) +
           (double)bytes / link.bandwidth;
}

static inline tw_link_t tw_slowest_link(const tw_layout_t *layout)
{
    /* A lone message on a host is copied by both its ends, but here each has a message of its own.
     */
    tw_link_t local = {layout->local.latency, layout->local.bandwidth / 2};

    return layout->host_count == 1 ? local : layout->network;
}

/* What a rank gets when all of them send at once, since those of a host share its network. */
static inline tw_link_t tw_shared_link(const tw_layout_t *layout)
{
    tw_link_t link = tw_slowest_link(layout);

    if (layout->host_count > 1) {
        link.bandwidth /= layout->most_local;
    }
    return link;
}

#endif
