#include <group/engine/planner.h>

#include <group/algorithms/plan.h>
#include <group/engine/fault.h>
#include <stdlib.h>
#include <ucs/debug/log.h>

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

        if (plan->is_on_device && place->space == TW_SLOT) {
            place->owner = tw_mapped_base(place->owner, 0);
            continue;
        }
        place->offset += place->owner * strides[place->space];
        place->owner = plan->is_mapped && place->space <= TW_OUTPUT
                           ? tw_mapped_base(place->owner, place->space)
                           : (int)place->space;
    }
}

static const tw_layout_t *layout_for(const tw_request_t *request)
{
    return request->call.is_on_device ? &request->group->device.layout : &request->group->layout;
}

/* A rank may free its GPU's slots after its last call, so that ends only when nobody needs them. */
static bool write_schedule(const tw_request_t *request, tw_choice_t *plan, size_t piece)
{
    const tw_layout_t *layout = layout_for(request);
    tw_schedule_t *schedule = &plan->schedule;
    int rank = request->group->rank;

    if (tw_schedule_plan(schedule, plan->algorithm, layout, rank, &request->call, piece) &&
        plan->is_on_device && schedule->is_last) {
        tw_plan_t ending = tw_plan_begin(schedule, layout, rank, &request->call);

        tw_plan_step(&ending, TW_DO_WAIT);
        tw_plan_meet(&ending);
    }
    return !schedule->lacks_memory;
}

bool tw_run_plan_piece(tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_run_t *run = &group->run;
    tw_choice_t *plan = run->plan;
    tw_schedule_t *schedule = &plan->schedule;

    plan->is_whole = false;
    if (!write_schedule(request, plan, run->piece) ||
        !grow((void **)&run->scratch, &run->scratch_size,
              plan->is_on_device ? 0 : schedule->scratch_bytes) ||
        !grow((void **)&run->addresses, &run->address_room,
              schedule->place_count * sizeof(void *))) {
        tw_group_give_up(group, UCS_ERR_NO_MEMORY, "has failed: " UCS_OUT_OF_MEMORY);
        return false;
    }
    resolve_places(group, plan);
    plan->is_whole =
        run->piece == 0 && schedule->is_last && tw_signature_is_whole(request->signature);
    return true;
}

bool tw_run_plan_call(tw_request_t *request)
{
    tw_group_t *group = request->group;
    const tw_world_t *world = group->world;
    tw_choice_t *plan = group->run.plan;
    const tw_algorithm_t *former =
        plan->is_on_device == request->call.is_on_device ? plan->algorithm : NULL;

    plan->signature = request->signature;
    plan->is_mapped = request->call.is_mapped;
    plan->is_on_device = request->call.is_on_device;
    for (unsigned forms = 0; forms < UCS_ARRAY_LENGTH(plan->sums); forms++) {
        plan->sums[forms] = tw_sum_find(request->call.type, request->call.op, forms);
    }
    /* Until the segment is there, ranks know only their neighbors, and perhaps not their hosts. */
    if (group->segment.hall == NULL) {
        plan->algorithm = &tw_bruck_all_gather;
        return tw_run_plan_piece(request);
    }
    plan->algorithm = tw_algorithm_choose(layout_for(request), &request->call, world->preferred);
    if (world->shows_choices && group->rank == 0 && plan->algorithm != former) {
        ucs_log(UCS_LOG_LEVEL_PRINT, "# %s on %d ranks and %d hosts: %s, %s",
                tw_request_text(request).text, group->size, group->layout.host_count,
                plan->algorithm->name,
                plan->is_on_device
                    ? "on the GPU"
                    : tw_phrase("about %.3g us",
                                plan->algorithm->cost(&group->layout, &request->call) * 1e6)
                          .text);
    }
    return tw_run_plan_piece(request);
}
