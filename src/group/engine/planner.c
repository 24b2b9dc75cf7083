#include <group/engine/planner.h>

#include <group/engine/fault.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log.h>

/* Below this, the copy that windows save costs less than the survey's meeting. */
#define SHORTEST_SURVEYED (8 * UCS_KIB)

static bool grow(void **memory, size_t *size, size_t needed)
{
    if (needed <= *size) {
        return true;
    }
    free(*memory);
    needed = ucs_align_up(needed, UCS_CACHE_LINE);
    *memory = aligned_alloc(UCS_CACHE_LINE, needed);
    *size = *memory != NULL ? needed : 0;
    return *memory != NULL;
}

/* Leaves the executor one addition for each place. */
static void resolve_places(const tw_group_t *group, tw_choice_t *plan)
{
    const size_t strides[TW_SPACES] = {
        [TW_SLOT] = group->segment.ring_size, [TW_LINE] = sizeof(*group->segment.lines)};

    for (unsigned i = 0; i < plan->schedule.place_count; i++) {
        tw_place_t *place = &plan->schedule.places[i];

        place->offset += place->owner * strides[place->space];
        place->owner = plan->is_mapped && place->space <= TW_OUTPUT
                           ? tw_mapped_base(place->owner, place->space)
                           : (int)place->space;
    }
}

bool tw_run_plan_piece(tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_run_t *run = &group->run;
    tw_choice_t *plan = run->plan;
    tw_schedule_t *schedule = &plan->schedule;

    plan->is_whole = false;
    if (!tw_schedule_plan(schedule, plan->algorithm, &group->layout, group->rank, &request->call,
                          run->piece) ||
        !grow((void **)&run->scratch, &run->scratch_size, schedule->scratch_bytes) ||
        !grow((void **)&run->addresses, &run->address_room,
              schedule->place_count * sizeof(void *))) {
        tw_group_give_up(group, UCS_ERR_NO_MEMORY, "has failed: " UCS_OUT_OF_MEMORY);
        return false;
    }
    resolve_places(group, plan);
    run->bases[TW_SCRATCH] = run->scratch;
    plan->is_whole =
        run->piece == 0 && schedule->is_last && tw_signature_is_whole(request->signature);
    return true;
}

bool tw_run_plan_call(tw_request_t *request)
{
    tw_group_t *group = request->group;
    const tw_world_t *world = group->world;
    tw_choice_t *plan = group->run.plan;
    const tw_algorithm_t *former = plan->algorithm;

    plan->signature = request->signature;
    plan->is_mapped = request->call.is_mapped;
    for (unsigned forms = 0; forms < UCS_ARRAY_LENGTH(plan->sums); forms++) {
        plan->sums[forms] = tw_sum_find(request->call.type, request->call.op, forms);
    }
    /* Until the segment is there, ranks know only their neighbors, and perhaps not their hosts. */
    if (group->segment.hall == NULL) {
        plan->algorithm = &tw_bruck_all_gather;
        return tw_run_plan_piece(request);
    }
    plan->algorithm = tw_algorithm_choose(&group->layout, &request->call, world->preferred);
    if (world->shows_choices && group->rank == 0 && plan->algorithm != former) {
        ucs_log(UCS_LOG_LEVEL_PRINT, "# %s on %d ranks and %d hosts: %s, about %.3g us",
                tw_request_text(request).text, group->size, group->layout.host_count,
                plan->algorithm->name, plan->algorithm->cost(&group->layout, &request->call) * 1e6);
    }
    return tw_run_plan_piece(request);
}

typedef struct {
    uint64_t window; /* its number; TW_NEVER for other memory, and 0 for no buffer */
    uint64_t offset;
} whereabouts_t;

_Static_assert(2 * sizeof(whereabouts_t) <= TW_LINE_BYTES, "an answer fits in a line");

bool tw_survey_is_due(const tw_request_t *request)
{
    const tw_group_t *group = request->group;
    const tw_call_t *call = &request->call;
    size_t count = call->kind == TW_CALL_ALL_GATHER_V
                       ? call->output_offsets[group->size] / group->size
                       : call->count;

    return group->layout.host_count == 1 && group->size > 1 &&
           count * tw_types[call->type].size >= SHORTEST_SURVEYED;
}

static whereabouts_t locate(const tw_group_t *group, const char *buffer, size_t bytes)
{
    ucs_list_for_each_entry (tw_window_t, window, &group->windows, link) {
        size_t offset = (uintptr_t)buffer - (uintptr_t)window->parts;

        if (offset < window->mapping_size && bytes <= window->mapping_size - offset) {
            return (whereabouts_t){window->number, offset};
        }
    }
    return (whereabouts_t){bytes == 0 ? 0 : TW_NEVER, 0};
}

void tw_survey_answer(const tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_segment_t *segment = &group->segment;
    whereabouts_t answer[2];

    for (int space = TW_INPUT; space <= TW_OUTPUT; space++) {
        answer[space] = locate(group, request->buffers[space], request->bytes[space]);
    }
    memcpy(tw_segment_line(segment, segment->own, segment->meeting + 1)->payload, answer,
           sizeof(answer));
}

static char *address_of(const tw_group_t *group, whereabouts_t whereabouts)
{
    ucs_list_for_each_entry (tw_window_t, window, &group->windows, link) {
        if (window->number == whereabouts.window) {
            return window->parts + whereabouts.offset;
        }
    }
    return NULL;
}

bool tw_survey_read(const tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_segment_t *segment = &group->segment;

    for (int index = 0; index < segment->count; index++) {
        whereabouts_t answer[2];

        memcpy(answer, tw_segment_line(segment, index, segment->meeting)->payload, sizeof(answer));
        for (int space = TW_INPUT; space <= TW_OUTPUT; space++) {
            if (answer[space].window == TW_NEVER) {
                return false;
            }
            group->run.bases[tw_mapped_base(index, space)] = address_of(group, answer[space]);
        }
    }
    return true;
}
