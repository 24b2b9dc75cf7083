#include <group/engine/staging.h>

#include <group/engine/fault.h>
#include <stdlib.h>
#include <ucp/api/ucpx.h>

#define STAGE_BYTES (256 * UCS_KIB)

ucs_status_t tw_staged_sum(const tw_request_t *request, const tw_action_t *action,
                           const tw_place_t *places, void *const *addresses)
{
    const tw_call_t *call = &request->call;
    ucp_worker_h worker = request->group->world->worker;
    unsigned outputs = action->output_count;
    unsigned total = outputs + action->input_count;
    size_t wide = tw_wide_size(call->type, call->op);
    size_t own = tw_types[call->type].size;
    size_t output_size = action->forms & TW_WIDE_OUTPUTS ? wide : own;
    size_t input_size = action->forms & TW_WIDE_INPUTS ? wide : own;
    size_t most = ucs_min(action->length, STAGE_BYTES / ucs_max(output_size, input_size));
    size_t stage_bytes = most * ucs_max(output_size, input_size);
    ucs_status_t status = UCS_OK;
    size_t staged = 0;
    void **here;

    for (unsigned i = 0; i < total; i++) {
        staged += tw_place_is_on_gpu(request, &places[i]);
    }
    here = malloc(total * sizeof(*here) + staged * stage_bytes + 1);
    if (here == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    for (size_t at = 0; at < action->length && status == UCS_OK; at += most) {
        size_t count = ucs_min(most, action->length - at);
        char *stage = (char *)(here + total);

        for (unsigned i = 0; i < total && status == UCS_OK; i++) {
            size_t size = i < outputs ? output_size : input_size;
            char *address = (char *)addresses[i] + at * size;

            here[i] = address;
            if (tw_place_is_on_gpu(request, &places[i])) {
                here[i] = stage;
                stage += stage_bytes;
                status =
                    i < outputs ? UCS_OK : ucpx_worker_copy(worker, here[i], address, count * size);
            }
        }
        if (status == UCS_OK) {
            tw_sum_find(call->type, call->op,
                        action->forms)(here, outputs, (const void *const *)here + outputs,
                                       action->input_count, count, action->divisor);
        }
        for (unsigned i = 0; i < outputs && status == UCS_OK; i++) {
            if (tw_place_is_on_gpu(request, &places[i])) {
                status = ucpx_worker_copy(worker, (char *)addresses[i] + at * output_size, here[i],
                                          count * output_size);
            }
        }
    }
    free(here);
    return status;
}

static ucs_status_t find_nan(tw_world_t *world, const void *elements, size_t count, tw_type_t type,
                             size_t *index)
{
    size_t size = tw_types[type].size;
    ucs_status_t status = UCS_OK;
    char *stage;

    if (ucpx_worker_is_host_memory(world->worker, elements, count * size)) {
        *index = tw_find_nan(elements, count, type);
        return UCS_OK;
    }
    stage = malloc(STAGE_BYTES);
    if (stage == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *index = 0;
    for (size_t end = 0; status == UCS_OK && *index == end && end < count;) {
        size_t piece = ucs_min(count - end, STAGE_BYTES / size);

        status = ucpx_worker_copy(world->worker, stage, (const char *)elements + end * size,
                                  piece * size);
        *index += status == UCS_OK ? tw_find_nan(stage, piece, type) : 0;
        end += piece;
    }
    free(stage);
    return status;
}

void tw_check_for_nan(const tw_request_t *request)
{
    tw_group_t *group = request->group;
    size_t count = request->bytes[TW_INPUT] / tw_types[request->call.type].size;
    size_t index = count;
    ucs_status_t status =
        find_nan(group->world, request->buffers[TW_INPUT], count, request->call.type, &index);

    if (status != UCS_OK) {
        tw_group_give_up(group, UCS_ERR_IO_ERROR, "cannot read GPU memory to check it for NaN");
    } else if (index < count) {
        tw_group_blame(group, TW_ERR_NAN, group->rank, request->number,
                       "%s has a NaN at element %zu of its input to %s",
                       tw_rank_text(group, group->rank).text, index, tw_request_text(request).text);
    }
}
