/*
 * The memory that a group's ranks share on one host, and their meetings in it.
 *
 * In a meeting each rank posts the meeting's number in a cache line of its own, and then reads
 * everybody else's. The line also holds the call's signature and room for a short payload, so a
 * short call moves one line from each rank. No rank can be more than one meeting ahead of another.
 */
#ifndef GROUP_CORE_SEGMENT_H
#define GROUP_CORE_SEGMENT_H

#include <group/core/signature.h>
#include <group/core/yield.h>
#include <stdatomic.h>
#include <ucs/sys/cpu.h>

enum { TW_LINES = 4 };

typedef struct {
    _Alignas(UCS_NO_FALSE_SHARING) _Atomic uint32_t meeting; /* released last, by its owner alone */
    uint32_t word;
    uint64_t count;
    unsigned char payload[TW_LINE_BYTES];
} tw_line_t;

_Static_assert(offsetof(tw_line_t, payload) + TW_LINE_BYTES == UCS_CACHE_LINE, "one line");

/* What a rank changes rarely, so that the others find it in their caches. */
typedef struct {
    _Atomic uint64_t sleeps_until; /* one more than the meeting that it sleeps for, or 0 */
    _Atomic int cpu;
} tw_seat_t;

typedef struct {
    _Atomic unsigned sleepers;
    atomic_bool is_spoiled; /* a rank has taken back buffers that the others were reading */
    tw_seat_t seats[];
} tw_hall_t;

typedef struct {
    tw_hall_t *hall; /* the start of the mapping; NULL until there is one */
    tw_line_t (*lines)[TW_LINES];
    char *rings; /* each rank's slots */
    size_t ring_size;
    size_t slot_start; /* of the last piece that had slots */
    size_t slot_end;
    bool shares_cpu; /* with another of the ranks, when we last looked */
    int count;       /* of ranks */
    int own;
    uint32_t meeting; /* the last that this rank has posted */
    int missing;      /* every rank before this one has come to it */
} tw_segment_t;

size_t tw_segment_size(int count, size_t slot_limit);
void tw_segment_init(tw_segment_t *segment, void *mapping, int count, int own, size_t slot_limit);
void tw_segment_cleanup(tw_segment_t *segment);

/* Returns where the next piece's slot is in each rank's ring. */
size_t tw_segment_next_slot(tw_segment_t *segment, size_t bytes);

UCS_INLINE tw_line_t *tw_segment_line(const tw_segment_t *segment, int index, uint32_t meeting)
{
    return &segment->lines[index][meeting % TW_LINES];
}

UCS_INLINE void tw_segment_post(tw_segment_t *segment, tw_signature_t signature)
{
    tw_line_t *line = tw_segment_line(segment, segment->own, ++segment->meeting);

    line->word = signature.word;
    line->count = signature.count;
    atomic_store_explicit(&line->meeting, segment->meeting, memory_order_release);
    segment->missing = 0;
    /* Nobody reads the next line yet. A store fetches it now, so that the next post need not. */
    *(volatile uint32_t *)&tw_segment_line(segment, segment->own, segment->meeting + 1)->word = 0;
}

/*
 * Ranks in step post at nearly the same time. A look that comes just too early takes the line from
 * its owner, and doubles the meeting's time between dies; so pause first, and do not read ahead.
 */
UCS_INLINE void tw_segment_hold_back(void)
{
    ucs_cpu_relax();
#ifdef __x86_64__
    __builtin_ia32_lfence();
#endif
}

UCS_INLINE bool tw_segment_has_come(const tw_segment_t *segment, int index)
{
    return atomic_load_explicit(&tw_segment_line(segment, index, segment->meeting)->meeting,
                                memory_order_acquire) == segment->meeting;
}

/* Waits a few microseconds for the first rank that is missing, or yields to it a few times. */
bool tw_segment_wait_a_little(tw_segment_t *segment, tw_yields_t *yields);

/* Asks to be rung when the meeting is complete, or takes that back. Look again after asking. */
void tw_segment_set_asleep(tw_segment_t *segment, bool is_asleep);

/* After a meeting: the next rank from `start` on that sleeps for it, and is ours to ring; or -1. */
int tw_segment_take_sleeper(tw_segment_t *segment, int start);

#endif
