#include <group/engine/survey.h>

#include <group/algorithms/call.h>
#include <group/engine/device.h>
#include <string.h>

/* Below this, the copy that windows save costs less than the meeting, and so does a kernel. */
#define SHORTEST_SURVEYED (8 * UCS_KIB)

typedef struct {
    uint64_t window; /* its number; TW_NEVER for other memory, and 0 for no buffer */
    uint64_t offset;
} whereabouts_t;

typedef struct {
    whereabouts_t buffers[2];
    uint64_t suits_gpu;
} answer_t;

_Static_assert(sizeof(answer_t) <= TW_LINE_BYTES, "an answer fits in a line");

/* Between hosts only a sum gains from the GPU, as a copy has to reach the network in any case. */
bool tw_survey_is_due(const tw_request_t *request)
{
    const tw_group_t *group = request->group;
    const tw_call_t *call = &request->call;
    size_t count = call->kind == TW_CALL_ALL_GATHER_V
                       ? call->output_offsets[group->size] / group->size
                       : call->count;

    return group->size > 1 && count * tw_types[call->type].size >= SHORTEST_SURVEYED &&
           (group->layout.host_count == 1
                ? group->device.is_possible || !ucs_list_is_empty(&group->windows)
                : group->device.is_possible && tw_call_sums(call));
}

static whereabouts_t locate(const tw_group_t *group, const char *buffer, size_t bytes)
{
    const tw_window_t *window = tw_window_holding(group, buffer, bytes);

    return window != NULL ? (whereabouts_t){window->number, buffer - window->parts}
                          : (whereabouts_t){bytes == 0 ? 0 : TW_NEVER, 0};
}

void tw_survey_answer(const tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_segment_t *segment = &group->segment;
    answer_t answer = {.suits_gpu = tw_device_suits(request)};

    for (int space = TW_INPUT; space <= TW_OUTPUT; space++) {
        answer.buffers[space] = locate(group, request->buffers[space], request->bytes[space]);
    }
    memcpy(tw_segment_line(segment, segment->own, segment->meeting + 1)->payload, &answer,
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

void tw_survey_read(tw_request_t *request)
{
    tw_group_t *group = request->group;
    tw_segment_t *segment = &group->segment;
    tw_call_t *call = &request->call;

    call->is_mapped = group->layout.host_count == 1;
    call->is_on_device = true;
    for (int index = 0; index < segment->count; index++) {
        answer_t answer;

        memcpy(&answer, tw_segment_line(segment, index, segment->meeting)->payload, sizeof(answer));
        call->is_on_device &= answer.suits_gpu != 0;
        for (int space = TW_INPUT; space <= TW_OUTPUT; space++) {
            call->is_mapped &= answer.buffers[space].window != TW_NEVER;
            group->run.bases[tw_mapped_base(index, space)] =
                address_of(group, answer.buffers[space]);
        }
    }
}
