#include <group/core/segment.h>

#include <sched.h>
#include <sys/mman.h>
#include <ucs/sys/sys.h>

/* Slots start again from the ring's beginning after this much, so that they stay in the caches. */
#define LAP_BYTES (256 * UCS_KIB)

enum { SLOTS_IN_A_RING = 4, SPINS_PER_ROUND = 48, MOST_ROUNDS = 4 };

static size_t hall_size(int count)
{
    return ucs_align_up(sizeof(tw_hall_t) + count * sizeof(tw_seat_t), UCS_NO_FALSE_SHARING);
}

static size_t head_size(int count)
{
    return ucs_align_up(hall_size(count) + count * sizeof(tw_line_t[TW_LINES]), ucs_page_size());
}

static size_t ring_size(size_t slot_limit)
{
    return ucs_max(SLOTS_IN_A_RING * ucs_align_up(slot_limit, ucs_page_size()), LAP_BYTES);
}

size_t tw_segment_size(int count, size_t slot_limit)
{
    return head_size(count) + count * ring_size(slot_limit);
}

void tw_segment_init(tw_segment_t *segment, void *mapping, int count, int own, size_t slot_limit)
{
    *segment = (tw_segment_t){.hall = mapping,
                              .lines = (void *)((char *)mapping + hall_size(count)),
                              .rings = (char *)mapping + head_size(count),
                              .ring_size = ring_size(slot_limit),
                              .count = count,
                              .own = own};
    segment->hall->seats[own].cpu = sched_getcpu();
}

void tw_segment_cleanup(tw_segment_t *segment)
{
    if (segment->hall != NULL) {
        munmap(segment->hall, head_size(segment->count) + segment->count * segment->ring_size);
        segment->hall = NULL;
    }
}

/* The last piece with slots had a meeting, so nobody still uses a slot of any piece before it. */
size_t tw_segment_next_slot(tw_segment_t *segment, size_t bytes)
{
    bytes = ucs_align_up(bytes, UCS_NO_FALSE_SHARING);
    segment->slot_start = segment->slot_end + bytes > LAP_BYTES && bytes <= segment->slot_start
                              ? 0
                              : segment->slot_end;
    segment->slot_end = segment->slot_start + bytes;
    ucs_assert(segment->slot_end <= segment->ring_size);
    return segment->slot_start;
}

/* Whether a rank that is missing last ran on this CPU, and so cannot come while we spin. */
static bool is_in_the_way(tw_segment_t *segment)
{
    tw_seat_t *seats = segment->hall->seats;
    int cpu = sched_getcpu();

    if (atomic_load_explicit(&seats[segment->own].cpu, memory_order_relaxed) != cpu) {
        atomic_store_explicit(&seats[segment->own].cpu, cpu, memory_order_relaxed);
    }
    segment->shares_cpu = false;
    for (int i = 0; i < segment->count; i++) {
        if (i != segment->own && atomic_load_explicit(&seats[i].cpu, memory_order_relaxed) == cpu) {
            segment->shares_cpu = true;
            if (!tw_segment_has_come(segment, i)) {
                return true;
            }
        }
    }
    return false;
}

static bool spin(const tw_segment_t *segment)
{
    for (int i = 0; i < SPINS_PER_ROUND; i++) {
        ucs_cpu_relax();
        if (tw_segment_has_come(segment, segment->missing)) {
            return true;
        }
    }
    return false;
}

bool tw_segment_wait_a_little(tw_segment_t *segment, tw_yields_t *yields)
{
    bool has_come = false;

    for (int round = 0; round < MOST_ROUNDS && !has_come; round++) {
        bool must_yield = (round > 0 || segment->shares_cpu) && is_in_the_way(segment);
        double now;

        /* A fair scheduler makes the CPU's other ranks repay a long spin, so one round is enough.
         */
        if (!must_yield && (round == 0 || !segment->shares_cpu)) {
            has_come = spin(segment);
            continue;
        }
        now = ucs_now();
        if (!tw_yield_pays(yields, now)) {
            break;
        }
        sched_yield();
        tw_yield_note(yields, now, ucs_now());
        has_come = tw_segment_has_come(segment, segment->missing);
    }
    return has_come;
}

/*
 * A rank that completes a meeting reads `sleepers` with no fence, as that would slow every call. It
 * can thus miss a sleeper that misses its post, so a sleeper's first sleep is short.
 */
void tw_segment_set_asleep(tw_segment_t *segment, bool is_asleep)
{
    uint64_t until = is_asleep ? segment->meeting + 1ULL : 0;
    bool was_asleep = atomic_exchange(&segment->hall->seats[segment->own].sleeps_until, until) != 0;

    if (is_asleep != was_asleep) {
        segment->hall->sleepers += is_asleep ? 1U : -1U;
    }
}

int tw_segment_take_sleeper(tw_segment_t *segment, int start)
{
    for (int i = start; i < segment->count; i++) {
        _Atomic uint64_t *until = &segment->hall->seats[i].sleeps_until;
        uint64_t expected = segment->meeting + 1ULL;

        if (*until == expected && atomic_compare_exchange_strong(until, &expected, 0)) {
            segment->hall->sleepers--;
            return i;
        }
    }
    return -1;
}
