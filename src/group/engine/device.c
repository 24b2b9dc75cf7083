#include <group/engine/device.h>

#include <group/algorithms/tuning.h>
#include <group/engine/staging.h>
#include <group/sum/kernel_call.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log.h>

bool tw_device_suits(const tw_request_t *request)
{
    const tw_group_t *group = request->group;
    bool suits = group->device.is_possible;

    for (int space = TW_INPUT; space <= TW_OUTPUT && suits; space++) {
        suits = request->bytes[space] == 0 ||
                (request->is_on_gpu[space] &&
                 (group->device.queue == NULL ||
                  ucpx_queue_reaches(group->world->worker, group->device.queue,
                                     request->buffers[space])));
    }
    return suits;
}

static ucpx_queue_card_t *card_of(const tw_segment_t *segment, int index)
{
    return (void *)(segment->rings + index * segment->ring_size + segment->slot_start);
}

/* Each meeting of the set-up carries whether its rank has come this far. */
static void say(tw_group_t *group, ucs_status_t status, const ucs_reason_t *reason)
{
    tw_segment_t *segment = &group->segment;

    tw_segment_line(segment, segment->own, segment->meeting + 1)->payload[0] = status == UCS_OK;
    if (status != UCS_OK && reason->text[0] != '\0') {
        ucs_log(group->world->shows_choices ? UCS_LOG_LEVEL_PRINT : UCS_LOG_LEVEL_DIAG,
                "collectives on GPU memory go through the host, because of rank %d: %s",
                group->rank, reason->text);
    }
}

static bool have_all_succeeded(const tw_segment_t *segment)
{
    bool have = true;

    for (int index = 0; index < segment->count; index++) {
        have &= tw_segment_line(segment, index, segment->meeting)->payload[0] != 0;
    }
    return have;
}

/* Across hosts, the pieces must be those of hosts that may not be using their GPUs. */
void tw_device_offer(const tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_segment_t *segment = &group->segment;
    tw_device_t *device = &group->device;
    ucp_worker_h worker = group->world->worker;
    ucs_reason_t reason = {""};
    ucs_status_t status;

    device->layout = group->layout;
    if (group->layout.host_count == 1) {
        device->layout.slot_limit = device->layout.local_piece = TW_DEVICE_PIECE;
    }
    device->slots = calloc(segment->count, sizeof(*device->slots));
    status = device->slots == NULL
                 ? ucs_fail_memory(&reason)
                 : ucpx_queue_open(worker, request->buffers[request->bytes[TW_OUTPUT] != 0],
                                   tw_kernel_ptx, 2 * device->layout.slot_limit + TW_SCRATCH_LIMIT,
                                   &device->queue, &device->slots[segment->own], &reason);
    tw_segment_next_slot(segment, sizeof(ucpx_queue_card_t));
    if (status == UCS_OK && segment->count > 1) {
        status = ucpx_queue_share(worker, device->slots[segment->own],
                                  card_of(segment, segment->own), &reason);
    }
    say(group, status, &reason);
}

void tw_device_map(tw_group_t *group)
{
    tw_segment_t *segment = &group->segment;
    ucs_status_t status = have_all_succeeded(segment) ? UCS_OK : UCS_ERR_UNSUPPORTED;
    ucs_reason_t reason = {""};

    for (int index = 0; index < segment->count && status == UCS_OK; index++) {
        if (index != segment->own) {
            status = ucpx_queue_map(group->device.queue, card_of(segment, index),
                                    &group->device.slots[index], &reason);
        }
    }
    say(group, status, &reason);
}

bool tw_device_confirm(tw_group_t *group)
{
    group->device.is_possible = have_all_succeeded(&group->segment);
    return group->device.is_possible;
}

/* A piece with slots has a meeting, so by now nobody uses those of the one before it. */
void tw_device_begin_piece(tw_group_t *group)
{
    tw_device_t *device = &group->device;
    size_t limit = device->layout.slot_limit;
    tw_run_t *run = &group->run;

    device->half ^= run->plan->schedule.slot_bytes != 0;
    for (int index = 0; index < group->segment.count; index++) {
        run->bases[tw_mapped_base(index, 0)] = (char *)device->slots[index] + device->half * limit;
    }
    run->bases[TW_SCRATCH] = (char *)device->slots[group->segment.own] + 2 * limit;
}

ucs_status_t tw_device_queue(const tw_request_t *request, const tw_action_t *action,
                             const tw_place_t *places, void *const *addresses)
{
    unsigned count = action->output_count + action->input_count;
    tw_device_t *device = &request->group->device;
    tw_kernel_call_t sum;

    for (unsigned i = 0; i < count; i++) {
        if (!tw_place_is_on_gpu(request, &places[i]) || i == TW_KERNEL_PLACES) {
            return UCS_ERR_UNSUPPORTED;
        }
    }
    device->is_busy = true;
    if (action->kind == TW_DO_COPY) {
        return ucpx_queue_copy(device->queue, addresses[0], addresses[1], action->length);
    }
    tw_kernel_call_init(&sum, request->call.type, request->call.op, action->forms, action->length,
                        action->divisor);
    sum.output_count = action->output_count;
    sum.input_count = action->input_count;
    memcpy(sum.places, addresses, count * sizeof(*addresses));
    return ucpx_queue_launch(device->queue, &sum, action->length);
}

ucs_status_t tw_device_drain(tw_group_t *group)
{
    ucs_status_t status = group->device.is_busy ? ucpx_queue_test(group->device.queue) : UCS_OK;

    group->device.is_busy = status == UCS_INPROGRESS;
    return status;
}

void *tw_device_close(tw_group_t *group)
{
    tw_device_t *device = &group->device;
    void *memory = NULL;

    if (device->queue != NULL) {
        memory = device->slots[group->segment.own];
        ucpx_queue_close(device->queue);
    }
    free(device->slots);
    *device = (tw_device_t){0};
    return memory;
}
