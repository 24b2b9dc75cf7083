#include <group/engine/staging.h>

#include <stdlib.h>
#include <ucp/api/ucpx.h>

#define STAGE_BYTES (256 * UCS_KIB)

/* A place on the GPU is this rank's input or output, which is never in the wide form. */
ucs_status_t tw_staged_sum(const tw_request_t *request, const tw_action_t *action,
                           const tw_place_t *places, void *const *addresses)
{
    const tw_call_t *call = &request->call;
    ucp_worker_h worker = request->group->world->worker;
    unsigned outputs = action->output_count;
    unsigned total = outputs + action->input_count;
    size_t size = tw_types[call->type].size;
    size_t most = ucs_min(action->length, STAGE_BYTES / size);
    ucs_status_t status = UCS_OK;
    size_t staged = 0;
    void **here;

    for (unsigned i = 0; i < total; i++) {
        staged += tw_place_is_on_gpu(request, &places[i]);
    }
    here = malloc(total * sizeof(*here) + staged * most * size + 1);
    if (here == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    for (size_t at = 0; at < action->length && status == UCS_OK; at += most) {
        size_t count = ucs_min(most, action->length - at);
        char *stage = (char *)(here + total);

        for (unsigned i = 0; i < total && status == UCS_OK; i++) {
            bool is_wide = action->forms & (i < outputs ? TW_WIDE_OUTPUTS : TW_WIDE_INPUTS);
            char *address =
                (char *)addresses[i] + at * (is_wide ? tw_wide_size(call->type, call->op) : size);

            here[i] = address;
            if (tw_place_is_on_gpu(request, &places[i])) {
                here[i] = stage;
                stage += most * size;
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
                status = ucpx_worker_copy(worker, (char *)addresses[i] + at * size, here[i],
                                          count * size);
            }
        }
    }
    free(here);
    return status;
}

ucs_status_t tw_staged_find_nan(tw_world_t *world, const void *elements, size_t count,
                                tw_type_t type, size_t *index)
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
