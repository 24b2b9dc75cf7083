/* Builds schedules. */
#include <group/algorithms/plan.h>
#include <stdlib.h>

enum { FIRST_ROOM = 32 };

void tw_schedule_cleanup(tw_schedule_t *schedule)
{
    free(schedule->actions);
    free(schedule->places);
    *schedule = (tw_schedule_t){0};
}

bool tw_schedule_plan(tw_schedule_t *schedule, const tw_algorithm_t *algorithm,
                      const tw_layout_t *layout, int rank, const tw_call_t *call, size_t piece)
{
    schedule->action_count = 0;
    schedule->place_count = 0;
    schedule->slot_bytes = 0;
    schedule->scratch_bytes = 0;
    schedule->is_last = true;
    schedule->lacks_memory = false;
    algorithm->plan(schedule, layout, rank, call, piece);
    ucs_assert(schedule->slot_bytes <= layout->slot_limit);
    ucs_assert(schedule->scratch_bytes <= TW_SCRATCH_LIMIT);
    return !schedule->lacks_memory;
}

/* Returns the list, with room for another item unless the schedule lacks memory. */
static void *make_room(tw_schedule_t *schedule, void *list, unsigned count, unsigned *room,
                       size_t item_size)
{
    if (ucs_likely(count < *room) || schedule->lacks_memory) {
        return list;
    }
    unsigned new_room = count ? 2 * count : FIRST_ROOM;
    void *longer = reallocarray(list, new_room, item_size);

    if (!longer) {
        schedule->lacks_memory = true;
        return list;
    }
    *room = new_room;
    return longer;
}

static tw_action_t *last_action(const tw_schedule_t *schedule)
{
    return schedule->action_count ? &schedule->actions[schedule->action_count - 1] : NULL;
}

static unsigned first_unused_place(const tw_schedule_t *schedule)
{
    const tw_action_t *last = last_action(schedule);

    return last ? last->first_place + last->output_count + last->input_count : 0;
}

static void add_action(tw_schedule_t *schedule, tw_action_t action)
{
    action.first_place = first_unused_place(schedule);
    action.input_count = schedule->place_count - action.first_place - action.output_count;
    schedule->actions = make_room(schedule, schedule->actions, schedule->action_count,
                                  &schedule->action_room, sizeof(action));
    if (!schedule->lacks_memory) {
        schedule->actions[schedule->action_count++] = action;
    }
}

void tw_plan_place(const tw_plan_t *plan, tw_place_t place)
{
    tw_schedule_t *schedule = plan->schedule;

    schedule->places = make_room(schedule, schedule->places, schedule->place_count,
                                 &schedule->place_room, sizeof(place));
    if (!schedule->lacks_memory) {
        schedule->places[schedule->place_count++] = place;
    }
}

tw_range_t tw_plan_piece(const tw_plan_t *plan, size_t total, size_t step, size_t piece)
{
    size_t at = piece * step;

    plan->schedule->is_last = total - at <= step;
    return (tw_range_t){at, tw_least(step, total - at)};
}

tw_place_t tw_plan_scratch(const tw_plan_t *plan, size_t bytes)
{
    size_t at = (plan->schedule->scratch_bytes + UCS_CACHE_LINE - 1) & ~(UCS_CACHE_LINE - 1);

    plan->schedule->scratch_bytes = at + bytes;
    return (tw_place_t){TW_SCRATCH, plan->index, at};
}

static bool is_after(tw_place_t place, tw_place_t start, size_t bytes)
{
    return place.space == start.space && place.owner == start.owner &&
           place.offset == start.offset + bytes;
}

void tw_plan_copy(const tw_plan_t *plan, tw_place_t to, tw_place_t from, size_t bytes)
{
    tw_schedule_t *schedule = plan->schedule;
    tw_action_t *last = last_action(schedule);

    if (bytes == 0 || is_after(to, from, 0)) {
        return;
    }
    if (last && last->kind == TW_DO_COPY &&
        is_after(to, schedule->places[last->first_place], last->length) &&
        is_after(from, schedule->places[last->first_place + 1], last->length)) {
        last->length += bytes;
        return;
    }
    tw_plan_place(plan, to);
    tw_plan_place(plan, from);
    add_action(schedule, (tw_action_t){.kind = TW_DO_COPY, .output_count = 1, .length = bytes});
}

void tw_plan_copy_around(const tw_plan_t *plan, tw_place_t to, tw_place_t from, size_t bytes,
                         tw_range_t gap)
{
    size_t end = gap.at + gap.length;

    tw_plan_copy(plan, to, from, gap.at);
    tw_plan_copy(plan, tw_place_after(to, end), tw_place_after(from, end), bytes - end);
}

void tw_plan_sum(const tw_plan_t *plan, unsigned output_count, size_t count, unsigned forms,
                 bool is_final)
{
    bool divides = is_final && plan->call->op == TW_AVG;

    if (count == 0) {
        plan->schedule->place_count = first_unused_place(plan->schedule);
        return;
    }
    add_action(plan->schedule, (tw_action_t){.kind = TW_DO_SUM,
                                             .output_count = output_count,
                                             .forms = forms,
                                             .divisor = divides ? plan->layout->size : 1,
                                             .length = count});
}

void tw_plan_send(const tw_plan_t *plan, int peer, tw_place_t from, size_t bytes)
{
    tw_plan_place(plan, from);
    add_action(plan->schedule, (tw_action_t){.kind = TW_DO_SEND, .peer = peer, .length = bytes});
}

void tw_plan_receive(const tw_plan_t *plan, int peer, tw_place_t to, size_t bytes)
{
    tw_plan_place(plan, to);
    add_action(
        plan->schedule,
        (tw_action_t){.kind = TW_DO_RECEIVE, .peer = peer, .output_count = 1, .length = bytes});
}

void tw_plan_step(const tw_plan_t *plan, tw_action_kind_t kind)
{
    add_action(plan->schedule, (tw_action_t){.kind = kind});
}

void tw_plan_meet(const tw_plan_t *plan)
{
    tw_plan_step(plan, TW_DO_POST);
    tw_plan_step(plan, TW_DO_AWAIT);
}
