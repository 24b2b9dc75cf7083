/* Takes each rank through its pieces and their actions. */
#include "world.h"
#include <group/algorithms/tuning.h>
#include <stdlib.h>
#include <string.h>

/* Each has a bit of a stamp. In a group that is no larger, every rank has at least one. */
enum { WATCHED_RANKS = 64 };

/* In a sweep, a rank that must wait gives up a longer schedule, and plans it again later. */
enum { MOST_KEPT_ACTIONS = 2048 };

static int local_count(const sim_t *sim, const sim_rank_t *rank)
{
    const int *start = &sim->layout->host_start[sim->layout->host_of[rank->rank]];

    return start[1] - start[0];
}

static void plan(sim_t *sim, sim_rank_t *rank)
{
    if (!rank->schedule.actions) {
        tw_schedule_cleanup(&rank->schedule);
        rank->schedule = sim->spare;
        sim->spare = (tw_schedule_t){0};
    }
    if (!tw_schedule_plan(&rank->schedule, sim->what->algorithm, sim->layout, rank->rank,
                          &rank->call, rank->piece)) {
        abort();
    }
    rank->has_schedule = true;
}

static void give_up_long_schedule(sim_t *sim, sim_rank_t *rank)
{
    if (sim->what->order == SIM_IN_SWEEPS &&
        rank->schedule.action_room + rank->schedule.place_room > 2 * MOST_KEPT_ACTIONS) {
        tw_schedule_cleanup(&sim->spare);
        sim->spare = rank->schedule;
        rank->schedule = (tw_schedule_t){0};
        rank->has_schedule = false;
    }
}

static void begin_piece(sim_t *sim, sim_rank_t *rank)
{
    tw_schedule_t *schedule = &rank->schedule;
    sim_shared_t **shared = &rank->host->shared;
    int local = local_count(sim, rank);

    while (*shared && (*shared)->piece != rank->piece) {
        shared = &(*shared)->next;
    }
    if (!*shared) {
        *shared = sim_allocate(1, sizeof(**shared));
        **shared = (sim_shared_t){.piece = rank->piece,
                                  .slot_bytes = schedule->slot_bytes,
                                  .users = local,
                                  .slots = sim_memory_new(sim, local * schedule->slot_bytes),
                                  .lines = sim_memory_new(sim, (size_t)local * TW_LINE_BYTES)};
    }
    rank->shared = *shared;
    rank->scratch = sim_memory_new(sim, schedule->scratch_bytes);
    if (schedule->slot_bytes != rank->shared->slot_bytes) {
        sim_fail(sim, rank, "the host's ranks ask for different slots");
    }
    if (schedule->slot_bytes > sim->layout->slot_limit ||
        schedule->scratch_bytes > TW_SCRATCH_LIMIT) {
        sim_fail(sim, rank, "too much memory");
    }
    if (schedule->action_count > sim->report.most_actions) {
        sim->report.most_actions = schedule->action_count;
    }
}

static void free_oldest_shared(sim_host_t *host)
{
    sim_shared_t *shared = host->shared;

    host->shared = shared->next;
    sim_memory_free(&shared->slots);
    sim_memory_free(&shared->lines);
    free(shared);
}

static void end_piece(sim_t *sim, sim_rank_t *rank)
{
    if (rank->piece_posts != rank->piece_awaits ||
        (rank->schedule.slot_bytes > 0 && rank->piece_awaits == 0)) {
        sim_fail(sim, rank, "the piece lacks a whole meeting");
    }
    sim_memory_free(&rank->scratch);
    if (--rank->shared->users == 0) {
        free_oldest_shared(rank->host);
    }
    rank->shared = NULL;
    if (!rank->schedule.is_last) {
        rank->piece++;
        rank->next_action = rank->piece_posts = rank->piece_awaits = 0;
        rank->has_schedule = false;
        return;
    }
    if (rank->now.heard != UINT64_MAX) {
        sim_fail(sim, rank, "it can finish before all have begun");
    }
    give_up_long_schedule(sim, rank);
    tw_schedule_cleanup(&rank->schedule);
    rank->state = SIM_DONE;
}

static bool overlap(sim_memory_t a, sim_memory_t b)
{
    uintptr_t x = (uintptr_t)a.bytes;
    uintptr_t y = (uintptr_t)b.bytes;

    return x < y + b.length && y < x + a.length && (x != y || a.length != b.length);
}

/* A copy or a sum. */
static void compute(sim_t *sim, sim_rank_t *rank, const tw_action_t *action)
{
    const tw_call_t *call = &rank->call;
    bool is_sum = action->kind == TW_DO_SUM;
    unsigned outputs = action->output_count;
    unsigned count = outputs + action->input_count;

    if (count > sim->part_room) {
        free(sim->parts);
        free(sim->pointers);
        sim->part_room = count;
        sim->parts = sim_allocate(count, sizeof(*sim->parts));
        sim->pointers = sim_allocate(count, sizeof(*sim->pointers));
    }
    sim_memory_t *parts = sim->parts;
    void **pointers = sim->pointers;

    for (unsigned i = 0; i < count; i++) {
        bool is_wide = action->forms & (i < outputs ? TW_WIDE_OUTPUTS : TW_WIDE_INPUTS);
        size_t element = is_wide ? tw_wide_size(call->type, call->op) : tw_types[call->type].size;
        size_t bytes = action->length * (is_sum ? element : 1);

        parts[i] = sim_reach(sim, rank, rank->schedule.places[action->first_place + i], bytes,
                             i < outputs);
        pointers[i] = parts[i].bytes;
        for (unsigned j = 0; pointers[i] && j < outputs && j < i; j++) {
            if (overlap(parts[i], parts[j])) {
                sim_fail(sim, rank, "two places overlap");
            }
        }
        if (i >= outputs) {
            rank->now.time +=
                TW_ACTION_SECONDS + (double)bytes / (is_sum ? TW_SUM_BANDWIDTH : TW_COPY_BANDWIDTH);
        }
    }
    if (pointers[0] && !*sim->report.fault) {
        if (is_sum) {
            tw_sum_find(call->type, call->op,
                        action->forms)(pointers, outputs, (const void *const *)pointers + outputs,
                                       action->input_count, action->length, action->divisor);
        } else {
            memmove(pointers[0], pointers[1], action->length);
        }
        for (unsigned i = 0; i < outputs; i++) {
            memset(parts[i].is_written, true, parts[i].length);
        }
    }
}

static void post(sim_t *sim, sim_rank_t *rank)
{
    const tw_layout_t *layout = sim->layout;
    const int *ranks = &layout->by_host[layout->host_start[layout->host_of[rank->rank]]];
    sim_host_t *host = rank->host;
    int local = local_count(sim, rank);

    if (rank->piece_posts++ != rank->piece_awaits) {
        sim_fail(sim, rank, "two posts in a row");
    }
    rank->posts++;
    sim_merge(&host->gathering, rank->now);
    if (++host->arrived < local) {
        return;
    }
    host->arrived = 0;
    host->meetings++;
    host->met = host->gathering;
    host->met.time += local > 1 ? TW_MEETING_SECONDS * local : 0;
    for (int i = 0; i < local; i++) {
        sim_wake(sim, &sim->ranks[ranks[i]]);
    }
}

static bool await(sim_t *sim, sim_rank_t *rank)
{
    if (rank->host->meetings < rank->posts) {
        return false;
    }
    if (++rank->piece_awaits != rank->piece_posts) {
        sim_fail(sim, rank, "an await with no post");
    }
    sim_merge(&rank->now, rank->host->met);
    return true;
}

/* False if the rank must wait. */
static bool step(sim_t *sim, sim_rank_t *rank)
{
    if (!rank->has_schedule) {
        plan(sim, rank);
    }
    if (!rank->shared) {
        begin_piece(sim, rank);
    }
    if (rank->next_action == rank->schedule.action_count) {
        if (!sim_end_messages(sim, rank)) {
            return false;
        }
        end_piece(sim, rank);
        return true;
    }
    const tw_action_t *action = &rank->schedule.actions[rank->next_action];
    bool is_done = true;

    switch (action->kind) {
    case TW_DO_COPY:
    case TW_DO_SUM:
        compute(sim, rank, action);
        break;
    case TW_DO_POST:
        post(sim, rank);
        break;
    case TW_DO_AWAIT:
        is_done = await(sim, rank);
        break;
    case TW_DO_SEND:
    case TW_DO_RECEIVE:
        sim_start_message(sim, rank, action);
        break;
    case TW_DO_WAIT:
        is_done = sim_end_messages(sim, rank);
        break;
    }
    rank->next_action += is_done;
    return is_done;
}

static void run(sim_t *sim)
{
    /* Long turns let one rank get as far ahead of the others as it can. */
    sim_order_t order = sim->what->order;
    uint64_t longest_turn = order == SIM_AT_RANDOM ? 1 << sim_random(&sim->random) % 8 : 1;

    while (sim->turn_count > 0 && !*sim->report.fault) {
        sim_rank_t *rank = sim_next_turn(sim);
        uint64_t steps = 1 + sim_random(&sim->random) % longest_turn;
        size_t piece = rank->piece;
        bool can_go_on = true;

        while ((order == SIM_IN_SWEEPS ? rank->piece == piece : steps-- > 0) && can_go_on &&
               rank->state != SIM_DONE && !*sim->report.fault) {
            can_go_on = step(sim, rank);
        }
        give_up_long_schedule(sim, rank);
        if (rank->state != SIM_DONE) {
            rank->state = SIM_BLOCKED;
        }
        if (can_go_on) {
            sim_wake(sim, rank);
        }
    }
}

static void give_buffers(sim_t *sim, sim_rank_t *rank, const model_t *model, bool is_in_place)
{
    model_shape_t shape = model_shape(sim->what, rank->rank);

    if (!is_in_place || !shape.can_be_in_place) {
        rank->input = rank->buffers[0] = sim_memory_new(sim, shape.input_bytes);
        rank->output = rank->buffers[1] = sim_memory_new(sim, shape.output_bytes);
    } else if (shape.input_bytes > shape.output_bytes) {
        rank->input = rank->buffers[0] = sim_memory_new(sim, shape.input_bytes);
        rank->output = sim_memory_part(rank->input, shape.inner_offset, shape.output_bytes);
    } else {
        rank->output = rank->buffers[0] = sim_memory_new(sim, shape.output_bytes);
        rank->input = sim_memory_part(rank->output, shape.inner_offset, shape.input_bytes);
    }
    if (rank->input.bytes && model->inputs) {
        memcpy(rank->input.bytes, model->inputs[rank->rank], shape.input_bytes);
        memset(rank->input.is_written, true, shape.input_bytes);
    }
}

static void begin_ranks(sim_t *sim, const model_t *model)
{
    int size = sim->layout->size;
    uint64_t halves_in_place = sim_random(&sim->random) % 3;
    size_t first_watched = sim_random(&sim->random) % size;

    for (int i = 0; i < size; i++) {
        sim_rank_t *rank = &sim->ranks[i];

        rank->rank = i;
        rank->host = &sim->hosts[sim->layout->host_of[i]];
        rank->call = model_call(sim->what, i);
        rank->state = SIM_BLOCKED;
        rank->peers = sim_allocate(size / 8 + 1, 1);
        /* The executor holds a meeting before a mapped call. */
        rank->now.heard = rank->call.is_mapped ? UINT64_MAX : 0;
        give_buffers(sim, rank, model, sim_random(&sim->random) % 2 < halves_in_place);
        sim_wake(sim, rank);
    }
    for (size_t bit = 0; bit < WATCHED_RANKS; bit++) {
        sim->ranks[(first_watched + bit * size / WATCHED_RANKS) % size].now.heard |= 1ULL << bit;
    }
}

static void judge(sim_t *sim, const model_t *model)
{
    int size = sim->layout->size;

    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + size; rank++) {
        if (rank->state != SIM_DONE) {
            sim_fail(sim, rank, "deadlock");
        }
    }
    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + size && !*sim->report.fault; rank++) {
        if (rank->host->shared || rank->host->arrived > 0) {
            sim_fail(sim, rank, "the host's ranks differ in their pieces or meetings");
        } else if (rank->output_written < rank->output.length) {
            sim_fail(sim, rank, "part of the output is not written");
        } else if (model->inputs && !model_agrees(model, rank->rank, rank->output.bytes)) {
            sim_fail(sim, rank, "a wrong result");
        }
        if (rank->peer_count > sim->report.most_peers) {
            sim->report.most_peers = rank->peer_count;
        }
        if (rank->now.time > sim->report.seconds) {
            sim->report.seconds = rank->now.time;
        }
    }
}

static void clean_up(sim_t *sim)
{
    sim_drop_messages(sim);
    for (sim_rank_t *rank = sim->ranks; rank < sim->ranks + sim->layout->size; rank++) {
        tw_schedule_cleanup(&rank->schedule);
        sim_memory_free(&rank->buffers[0]);
        sim_memory_free(&rank->buffers[1]);
        sim_memory_free(&rank->scratch);
        free(rank->peers);
    }
    for (int host = 0; host < sim->layout->host_count; host++) {
        while (sim->hosts[host].shared) {
            free_oldest_shared(&sim->hosts[host]);
        }
    }
    tw_schedule_cleanup(&sim->spare);
    free(sim->parts);
    free(sim->pointers);
    free(sim->ranks);
    free(sim->hosts);
    free(sim->turns);
    free(sim->unmatched);
}

sim_report_t sim_run(const sim_case_t *what)
{
    const tw_layout_t *layout = what->layout;
    model_t model = {0};
    sim_t sim = {.what = what,
                 .layout = layout,
                 .random = ~what->seed,
                 .ranks = sim_allocate(layout->size, sizeof(sim_rank_t)),
                 .hosts = sim_allocate(layout->host_count, sizeof(sim_host_t)),
                 .turns = sim_allocate(layout->size, sizeof(sim_turn_t)),
                 .bucket_count = 16 * (size_t)layout->size + 1};

    sim.unmatched = sim_allocate(sim.bucket_count, sizeof(void *));
    if (!what->lacks_data) {
        model_init(&model, what);
    }
    begin_ranks(&sim, &model);
    run(&sim);
    judge(&sim, &model);
    clean_up(&sim);
    model_cleanup(&model);
    return sim.report;
}
