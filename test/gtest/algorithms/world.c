/* A simulation's turns and its memory. */
#include "world.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void sim_fail(sim_t *sim, const sim_rank_t *rank, const char *format, ...)
{
    char *text = sim->report.fault;
    va_list arguments;

    if (*text) {
        return;
    }
    int length = sprintf(text, "rank %d, piece %zu, action %u: ", rank->rank, rank->piece,
                         rank->next_action);

    va_start(arguments, format);
    vsnprintf(text + length, sizeof(sim->report.fault) - length, format, arguments);
    va_end(arguments);
}

void sim_merge(sim_stamp_t *stamp, sim_stamp_t other)
{
    stamp->time = other.time > stamp->time ? other.time : stamp->time;
    stamp->heard |= other.heard;
}

static double turn_key(sim_t *sim, const sim_rank_t *rank)
{
    switch (sim->what->order) {
    case SIM_BY_CLOCK:
        return rank->now.time;
    case SIM_IN_SWEEPS:
        return (double)rank->piece * sim->layout->size + rank->rank;
    default:
        return (double)sim_random(&sim->random);
    }
}

void sim_wake(sim_t *sim, sim_rank_t *rank)
{
    if (rank->state != SIM_BLOCKED) {
        return;
    }
    sim_turn_t turn = {turn_key(sim, rank), rank};
    int at = sim->turn_count++;

    for (; at > 0 && sim->turns[(at - 1) / 2].key > turn.key; at = (at - 1) / 2) {
        sim->turns[at] = sim->turns[(at - 1) / 2];
    }
    sim->turns[at] = turn;
    rank->state = SIM_READY;
}

sim_rank_t *sim_next_turn(sim_t *sim)
{
    sim_turn_t *turns = sim->turns;
    sim_rank_t *first = turns[0].rank;
    sim_turn_t last = turns[--sim->turn_count];
    int at = 0;

    for (int child = 1; child < sim->turn_count; child = 2 * at + 1) {
        child += child + 1 < sim->turn_count && turns[child + 1].key < turns[child].key;
        if (last.key < turns[child].key) {
            break;
        }
        turns[at] = turns[child];
        at = child;
    }
    turns[at] = last;
    return first;
}

sim_memory_t sim_memory_new(const sim_t *sim, size_t length)
{
    if (sim->what->lacks_data) {
        return (sim_memory_t){.length = length};
    }
    char *bytes = sim_allocate(2, length);

    return (sim_memory_t){bytes, bytes + length, length};
}

sim_memory_t sim_memory_part(sim_memory_t memory, size_t offset, size_t length)
{
    if (!memory.bytes) {
        return (sim_memory_t){.length = length};
    }
    return (sim_memory_t){memory.bytes + offset, memory.is_written + offset, length};
}

void sim_memory_free(sim_memory_t *memory)
{
    free(memory->bytes);
    *memory = (sim_memory_t){0};
}

static bool is_allowed(const sim_rank_t *rank, tw_place_t place, bool is_own, bool writes)
{
    switch (place.space) {
    case TW_INPUT:
        return !writes && (is_own || rank->call.is_mapped);
    case TW_OUTPUT:
        return is_own || rank->call.is_mapped;
    case TW_LINE:
        return writes ? is_own && rank->piece_posts == 0
                      : rank->piece_posts == 1 && rank->piece_awaits == 1;
    case TW_SCRATCH:
        return is_own;
    default:
        return true;
    }
}

static sim_memory_t space_of(const sim_rank_t *rank, const sim_rank_t *owner, tw_place_t place)
{
    const sim_shared_t *shared = rank->shared;

    switch (place.space) {
    case TW_INPUT:
        return owner->input;
    case TW_OUTPUT:
        return owner->output;
    case TW_SLOT:
        return sim_memory_part(shared->slots, place.owner * shared->slot_bytes, shared->slot_bytes);
    case TW_LINE:
        return sim_memory_part(shared->lines, (size_t)place.owner * TW_LINE_BYTES, TW_LINE_BYTES);
    default:
        return rank->scratch;
    }
}

sim_memory_t sim_reach(sim_t *sim, sim_rank_t *rank, tw_place_t place, size_t length, bool writes)
{
    const int *start = &sim->layout->host_start[sim->layout->host_of[rank->rank]];

    if (place.owner < 0 || place.owner >= start[1] - start[0]) {
        sim_fail(sim, rank, "the owner %d is not on the host", place.owner);
        return (sim_memory_t){0};
    }
    sim_rank_t *owner = &sim->ranks[sim->layout->by_host[start[0] + place.owner]];
    sim_memory_t space = space_of(rank, owner, place);

    if (!is_allowed(rank, place, owner == rank, writes)) {
        sim_fail(sim, rank, "a forbidden use of space %d", place.space);
    } else if (owner->state == SIM_DONE && place.space <= TW_OUTPUT) {
        sim_fail(sim, rank, "a buffer of a rank that has finished");
    } else if (place.offset > space.length || length > space.length - place.offset) {
        sim_fail(sim, rank, "out of bounds in space %d", place.space);
    }
    if (*sim->report.fault) {
        return (sim_memory_t){0};
    }
    sim_memory_t part = sim_memory_part(space, place.offset, length);

    owner->output_written += writes && place.space == TW_OUTPUT ? length : 0;
    if (part.bytes && !writes && memchr(part.is_written, false, length)) {
        sim_fail(sim, rank, "a read of unwritten bytes in space %d", place.space);
    }
    return part;
}
