/*
 * Simulated messages. Both buffers are treated as a transport is free to treat them: a
 * send's must not change until its wait, and a receive's is rubbish until then.
 *
 * A message holds each end's CPU for a share of the latency, and each end's wire for as long as its
 * bytes take. The ranks of a host share one wire to the network.
 */
#include "world.h"
#include <group/algorithms/tuning.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SENDER, RECEIVER };

struct sim_message {
    sim_message_t *next_unmatched;
    int ranks[2];
    struct {
        sim_message_t *next;
        bool has_started;
        bool has_ended;
        sim_memory_t buffer;
    } ends[2];
    size_t length;
    sim_stamp_t stamp;
    char copy[];
};

static void time_message(sim_t *sim, sim_message_t *message)
{
    sim_rank_t *from = &sim->ranks[message->ranks[SENDER]];
    sim_rank_t *to = &sim->ranks[message->ranks[RECEIVER]];
    bool is_local = from->host == to->host;
    tw_link_t link = is_local ? sim->layout->local : sim->layout->network;
    double *out = is_local ? &from->wire.out : &from->host->wire.out;
    double *in = is_local ? &to->wire.in : &to->host->wire.in;
    double ready = message->stamp.time;
    double start = fmax(ready, fmax(from->cpu.out, to->cpu.in));
    double duration = (double)message->length / link.bandwidth;

    from->cpu.out = fmax(ready, from->cpu.out) + TW_MESSAGE_SHARE * link.latency;
    to->cpu.in = fmax(ready, to->cpu.in) + TW_MESSAGE_SHARE * link.latency;
    *out = fmax(start, *out) + duration;
    *in = fmax(start, *in) + duration;
    message->stamp.time = fmax(*out, *in) + link.latency;
}

static void note_peer(sim_rank_t *rank, int peer)
{
    uint8_t bit = 1 << peer % 8;

    rank->peer_count += !(rank->peers[peer / 8] & bit);
    rank->peers[peer / 8] |= bit;
}

static bool waits_for_match(const sim_t *sim, int end)
{
    return end == RECEIVER || sim->what->is_rendezvous;
}

/* Takes the oldest message that lacks this end, or else adds one. */
static sim_message_t *match(sim_t *sim, sim_rank_t *rank, int end, const tw_action_t *action)
{
    int from = end == SENDER ? rank->rank : action->peer;
    int to = end == SENDER ? action->peer : rank->rank;
    /* Messages that are in flight together get buckets side by side, which spares the cache. */
    size_t hash = (size_t)from * TW_PEERS_IN_FLIGHT + (to - from + sim->layout->size);
    sim_message_t **link = &sim->unmatched[hash % sim->bucket_count];

    for (; *link; link = &(*link)->next_unmatched) {
        sim_message_t *message = *link;

        if (message->ranks[SENDER] == from && message->ranks[RECEIVER] == to &&
            !message->ends[end].has_started) {
            *link = message->next_unmatched;
            return message;
        }
    }
    *link = sim_allocate(1, sizeof(**link) + (sim->what->lacks_data ? 0 : action->length));
    **link = (sim_message_t){.ranks = {from, to}, .length = action->length};
    return *link;
}

void sim_start_message(sim_t *sim, sim_rank_t *rank, const tw_action_t *action)
{
    int end = action->kind == TW_DO_SEND ? SENDER : RECEIVER;
    sim_memory_t buffer = sim_reach(sim, rank, rank->schedule.places[action->first_place],
                                    action->length, end == RECEIVER);

    if (action->peer < 0 || action->peer >= sim->layout->size || action->peer == rank->rank) {
        sim_fail(sim, rank, "%d is no peer", action->peer);
    }
    if (*sim->report.fault) {
        return;
    }
    sim_message_t *message = match(sim, rank, end, action);

    message->ends[end].next = rank->started[end];
    message->ends[end].has_started = true;
    message->ends[end].buffer = buffer;
    rank->started[end] = message;
    note_peer(rank, action->peer);
    sim_merge(&message->stamp, (sim_stamp_t){rank->now.time, end == SENDER ? rank->now.heard : 0});
    if (message->length != action->length) {
        sim_fail(sim, rank, "the lengths %zu and %zu differ", action->length, message->length);
    } else if (buffer.bytes && end == SENDER) {
        memcpy(message->copy, buffer.bytes, buffer.length);
    } else if (buffer.bytes) {
        memset(buffer.bytes, '?', buffer.length);
        memset(buffer.is_written, false, buffer.length);
    }
    if (!message->ends[!end].has_started) {
        rank->unmatched += waits_for_match(sim, end);
        return;
    }
    time_message(sim, message);
    if (waits_for_match(sim, !end) && --sim->ranks[action->peer].unmatched == 0) {
        sim_wake(sim, &sim->ranks[action->peer]);
    }
}

static void release(sim_rank_t *rank, int end)
{
    sim_message_t *message = rank->started[end];

    rank->started[end] = message->ends[end].next;
    message->ends[end].has_ended = true;
    if (message->ends[!end].has_ended) {
        free(message);
    }
}

bool sim_end_messages(sim_t *sim, sim_rank_t *rank)
{
    if (rank->unmatched > 0) {
        return false;
    }
    for (; rank->started[SENDER]; release(rank, SENDER)) {
        const sim_message_t *message = rank->started[SENDER];
        sim_memory_t buffer = message->ends[SENDER].buffer;

        if (buffer.bytes && memcmp(buffer.bytes, message->copy, buffer.length) != 0) {
            sim_fail(sim, rank, "a buffer changed while it was being sent");
        }
        if (sim->what->is_rendezvous) {
            sim_merge(&rank->now, (sim_stamp_t){.time = message->stamp.time});
        }
    }
    for (; rank->started[RECEIVER]; release(rank, RECEIVER)) {
        const sim_message_t *message = rank->started[RECEIVER];
        sim_memory_t buffer = message->ends[RECEIVER].buffer;

        if (buffer.bytes) {
            memcpy(buffer.bytes, message->copy, buffer.length);
            memset(buffer.is_written, true, buffer.length);
        }
        sim_merge(&rank->now, message->stamp);
    }
    return true;
}

void sim_drop_messages(sim_t *sim)
{
    for (int rank = 0; rank < sim->layout->size; rank++) {
        for (int end = SENDER; end <= RECEIVER; end++) {
            while (sim->ranks[rank].started[end]) {
                release(&sim->ranks[rank], end);
            }
        }
    }
    for (size_t bucket = 0; bucket < sim->bucket_count; bucket++) {
        while (sim->unmatched[bucket]) {
            sim_message_t *message = sim->unmatched[bucket];

            sim_fail(sim, &sim->ranks[message->ranks[SENDER]], "a message was never received");
            sim->unmatched[bucket] = message->next_unmatched;
            free(message);
        }
    }
}
