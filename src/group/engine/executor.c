#include <group/engine/executor.h>

#include <group/engine/batch.h>
#include <group/engine/device.h>
#include <group/engine/planner.h>
#include <group/engine/staging.h>
#include <group/engine/survey.h>
#include <group/engine/take_back.h>
#include <group/engine/transfer.h>
#include <ucp/api/ucpx.h>

enum {
    PIECES_PER_RUN = 16, /* then other groups, threads and signals get a turn */
    MOST_RUNG = 4        /* those that it wakes ring the rest, so nobody makes many system calls */
};

/* How far something got. After FAILED the group is broken. */
typedef enum { DONE, BLOCKED, FAILED } outcome_t;

static UCS_NOINLINE void wake_sleepers(tw_group_t *group)
{
    tw_segment_set_asleep(&group->segment, false);
    for (int rung = 0, index = 0;
         rung < MOST_RUNG && (index = tw_segment_take_sleeper(&group->segment, index)) >= 0;
         rung++) {
        tw_world_ring(group->world,
                      tw_group_peer(group, tw_group_local_rank(group, index))->identity.id);
    }
}

UCS_INLINE outcome_t await_meeting(tw_group_t *group, const tw_request_t *request)
{
    tw_segment_t *segment = &group->segment;

    for (; segment->missing < segment->count; segment->missing++) {
        const tw_line_t *line = tw_segment_line(segment, segment->missing, segment->meeting);
        tw_signature_t theirs;

        if (segment->missing == segment->own) {
            continue;
        }
        if (!tw_segment_has_come(segment, segment->missing) &&
            !(group->run.may_spin && tw_segment_wait_a_little(segment, &group->world->yields))) {
            group->run.is_meeting = true;
            return BLOCKED;
        }
        theirs = (tw_signature_t){line->word, line->count};
        if (ucs_unlikely(!tw_signatures_agree(theirs, request->signature))) {
            tw_group_signature_mismatch(request, tw_group_local_rank(group, segment->missing),
                                        theirs);
            return FAILED;
        }
    }
    if (ucs_unlikely(atomic_load_explicit(&segment->hall->sleepers, memory_order_relaxed) != 0)) {
        wake_sleepers(group);
    }
    return DONE;
}

UCS_INLINE char *address_of(const tw_run_t *run, const tw_place_t *place)
{
    /* As integers, since an empty buffer may be NULL. */
    return (char *)((uintptr_t)run->bases[place->owner] + place->offset);
}

UCS_INLINE void copy(const tw_run_t *run, size_t length, const tw_place_t *places)
{
    char *to = address_of(run, &places[0]);
    const char *from = address_of(run, &places[1]);

    if (to != from) {
        ucs_copy(to, from, length);
    }
}

UCS_INLINE void **find_addresses(const tw_run_t *run, const tw_action_t *action,
                                 const tw_place_t *places)
{
    for (unsigned i = 0; i < action->output_count + action->input_count; i++) {
        run->addresses[i] = address_of(run, &places[i]);
    }
    return run->addresses;
}

UCS_INLINE void sum(const tw_run_t *run, const tw_action_t *action, const tw_place_t *places)
{
    void **addresses = find_addresses(run, action, places);

    run->plan->sums[action->forms](addresses, action->output_count,
                                   (const void *const *)addresses + action->output_count,
                                   action->input_count, action->length, action->divisor);
}

static UCS_NOINLINE outcome_t wait_for_messages(tw_request_t *request)
{
    ucs_status_t status = tw_transfers_poll(request);

    return status == UCS_OK ? DONE : status == UCS_INPROGRESS ? BLOCKED : FAILED;
}

static UCS_NOINLINE outcome_t start_message(tw_request_t *request, const tw_action_t *action,
                                            const tw_place_t *place)
{
    char *buffer = address_of(&request->group->run, place);
    bool is_host = !tw_place_is_on_gpu(request, place);
    bool is_started =
        action->kind == TW_DO_SEND
            ? tw_transfer_send(request, buffer, action->length, action->peer, is_host)
            : tw_transfer_receive(request, buffer, action->length, action->peer, is_host);

    return is_started ? DONE : FAILED;
}

UCS_INLINE outcome_t act(tw_group_t *group, tw_request_t *request, const tw_action_t *action,
                         const tw_place_t *places)
{
    switch (action->kind) {
    case TW_DO_COPY:
        copy(&group->run, action->length, places + action->first_place);
        return DONE;
    case TW_DO_SUM:
        sum(&group->run, action, places + action->first_place);
        return DONE;
    case TW_DO_POST:
        tw_segment_post(&group->segment, request->signature);
        if (group->run.may_spin && !group->segment.shares_cpu) {
            tw_segment_hold_back();
        }
        return DONE;
    case TW_DO_AWAIT:
        return await_meeting(group, request);
    case TW_DO_WAIT:
        return wait_for_messages(request);
    default:
        return start_message(request, action, places + action->first_place);
    }
}

static outcome_t check_gpu(tw_request_t *request, ucs_status_t status)
{
    if (status < UCS_OK) {
        tw_group_give_up(request->group, UCS_ERR_IO_ERROR,
                         tw_phrase("cannot use GPU memory in %s: %s", tw_request_text(request).text,
                                   ucs_status_string(status))
                             .text);
    }
    return status == UCS_OK ? DONE : status == UCS_INPROGRESS ? BLOCKED : FAILED;
}

/* Whatever is not queued on the GPU must first wait for what is. */
static UCS_NOINLINE outcome_t act_with_gpu(tw_group_t *group, tw_request_t *request,
                                           const tw_action_t *action, const tw_place_t *all)
{
    bool computes = action->kind == TW_DO_COPY || action->kind == TW_DO_SUM;
    const tw_place_t *places = computes ? all + action->first_place : NULL;
    void **addresses = computes ? find_addresses(&group->run, action, places) : NULL;
    ucs_status_t status = UCS_ERR_UNSUPPORTED;

    if (action->kind == TW_DO_COPY && addresses[0] == addresses[1]) {
        return DONE;
    }
    if (computes && request->call.is_on_device) {
        status = tw_device_queue(request, action, places, addresses);
    }
    if (status != UCS_ERR_UNSUPPORTED || (status = tw_device_drain(group)) != UCS_OK) {
        return check_gpu(request, status);
    }
    if (!computes) {
        return act(group, request, action, all);
    }
    return check_gpu(request, action->kind == TW_DO_SUM
                                  ? tw_staged_sum(request, action, places, addresses)
                                  : ucpx_worker_copy(group->world->worker, addresses[0],
                                                     addresses[1], action->length));
}

UCS_INLINE void begin_piece(tw_group_t *group)
{
    tw_segment_t *segment = &group->segment;
    tw_run_t *run = &group->run;

    run->state = TW_RUN_ACTING;
    run->next = 0;
    if (ucs_likely(segment->hall != NULL)) {
        run->bases[TW_LINE] = (char *)tw_segment_line(segment, 0, segment->meeting + 1)->payload;
    }
    run->bases[TW_SCRATCH] = run->scratch;
    if (ucs_unlikely(run->plan->is_on_device)) {
        tw_device_begin_piece(group);
    } else if (run->plan->schedule.slot_bytes != 0) {
        run->bases[TW_SLOT] =
            segment->rings + tw_segment_next_slot(segment, run->plan->schedule.slot_bytes);
    }
}

UCS_INLINE outcome_t begin_call(tw_group_t *group, tw_request_t *request)
{
    tw_run_t *run = &group->run;
    tw_choice_t *plan = &group->plans[request->call.kind];

    run->plan = plan;
    run->piece = 0;
    run->bases[TW_INPUT] = request->buffers[TW_INPUT];
    run->bases[TW_OUTPUT] = request->buffers[TW_OUTPUT];
    if (ucs_unlikely(!plan->is_whole || !tw_signatures_agree(plan->signature, request->signature) ||
                     plan->is_mapped != request->call.is_mapped ||
                     plan->is_on_device != request->call.is_on_device) &&
        !tw_run_plan_call(request)) {
        return FAILED;
    }
    begin_piece(group);
    return DONE;
}

static void meet_in(tw_request_t *request, tw_run_state_t state)
{
    tw_segment_post(&request->group->segment, request->signature);
    request->group->run.state = state;
}

/* What may come before a call's first piece: its CUDA stream, a survey, and setting up the GPUs. */
static UCS_NOINLINE outcome_t prepare(tw_group_t *group, tw_request_t *request)
{
    tw_run_t *run = &group->run;
    outcome_t outcome;

    if (run->state == TW_RUN_IDLE && request->batch != NULL) {
        if (!tw_batch_admits(request)) {
            return request->number >= group->first_doomed ? FAILED : BLOCKED;
        }
        if (group->world->options.check_nan && tw_types[request->call.type].is_float) {
            tw_check_for_nan(request);
        }
        if (request->number >= group->first_doomed) {
            return FAILED;
        }
        request->since = 0;
    }
    if (run->state == TW_RUN_IDLE) {
        if (!tw_survey_is_due(request)) {
            return DONE;
        }
        tw_survey_answer(request);
        meet_in(request, TW_RUN_SURVEYING);
    }
    while ((outcome = await_meeting(group, request)) == DONE) {
        if (run->state == TW_RUN_SURVEYING) {
            tw_survey_read(request);
            if (!request->call.is_on_device || group->device.queue != NULL) {
                break;
            }
            tw_device_offer(request);
            meet_in(request, TW_RUN_OFFERING);
        } else if (run->state == TW_RUN_OFFERING) {
            tw_device_map(group);
            meet_in(request, TW_RUN_MAPPING);
        } else {
            request->call.is_on_device = tw_device_confirm(group);
            break;
        }
    }
    return outcome;
}

/* Pairs with the fence in tw_take_back_output: a read of changed data is followed by true. */
static bool is_spoiled(const tw_group_t *group)
{
    atomic_thread_fence(memory_order_acquire);
    return group->segment.hall->is_spoiled;
}

static UCS_NOINLINE void give_up_call(tw_group_t *group, tw_request_t *request)
{
    tw_take_back_output(request);
    tw_group_dooms(group, request->number);
    group->run.is_meeting = false;
    group->run.state = TW_RUN_IDLE;
    if (tw_device_drain(group) != UCS_INPROGRESS) {
        tw_request_abandon(request);
    }
}

/* Runs to the end of a piece, and readies the next. */
UCS_INLINE outcome_t run_piece(tw_group_t *group, tw_request_t *request, bool *has_worked)
{
    tw_run_t *run = &group->run;
    const tw_schedule_t *schedule;
    bool has_gpu = ucs_unlikely(request->is_on_gpu[TW_INPUT] | request->is_on_gpu[TW_OUTPUT]);
    outcome_t outcome = DONE;
    unsigned next;

    if (run->state != TW_RUN_ACTING) {
        if (ucs_unlikely(!ucs_list_is_empty(&group->windows) || group->device.is_possible ||
                         request->batch != NULL)) {
            outcome = prepare(group, request);
        }
        if (outcome != DONE || (outcome = begin_call(group, request)) != DONE) {
            return outcome;
        }
    }
    schedule = &run->plan->schedule;
    for (next = run->next; next < schedule->action_count; next++) {
        outcome = has_gpu ? act_with_gpu(group, request, &schedule->actions[next], schedule->places)
                          : act(group, request, &schedule->actions[next], schedule->places);
        if (ucs_unlikely(outcome != DONE)) {
            break;
        }
    }
    if (next != run->next) {
        run->next = next;
        request->since = 0;
        *has_worked = true;
    }
    if (outcome != DONE ||
        (has_gpu && (outcome = check_gpu(request, tw_device_drain(group))) != DONE)) {
        return outcome;
    }
    if (request->transfer_count != 0 && (outcome = wait_for_messages(request)) != DONE) {
        return outcome;
    }
    if (schedule->is_last) {
        if (ucs_unlikely(run->plan->is_mapped) && is_spoiled(group)) {
            return BLOCKED; /* until the fault arrives */
        }
        run->state = TW_RUN_IDLE;
        tw_request_end(request, UCS_OK);
        return DONE;
    }
    run->piece++;
    if (!tw_run_plan_piece(request)) {
        return FAILED;
    }
    begin_piece(group);
    return DONE;
}

/* A call that has begun gets a last try, since a rank that has gone may have done its part. */
bool tw_executor_run(tw_group_t *group, bool may_spin)
{
    bool has_worked = false;

    group->run.is_meeting = false;
    group->run.may_spin = may_spin;
    for (int pieces = 0; pieces < PIECES_PER_RUN && !ucs_list_is_empty(&group->queue); pieces++) {
        tw_request_t *request = tw_group_first(group);
        bool is_doomed = ucs_unlikely(request->number >= group->first_doomed);
        outcome_t outcome = FAILED;

        if (!is_doomed || (!request->is_ending && group->run.state == TW_RUN_ACTING &&
                           group->run.plan->schedule.is_last)) {
            outcome = run_piece(group, request, &has_worked);
        }
        if (outcome == BLOCKED && !is_doomed) {
            break;
        }
        if (ucs_unlikely(outcome != DONE)) {
            give_up_call(group, request);
            if (request == tw_group_first(group)) {
                break;
            }
        }
        has_worked = true;
    }
    return has_worked;
}
