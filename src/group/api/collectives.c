/* The collective calls: checking their arguments, and queueing them. */
#include <group/api/call.h>

#include <group/core/recorder.h>
#include <group/engine/staging.h>
#include <ucp/api/ucpx.h>

/* How many blocks of `count` elements a buffer holds. */
typedef enum { NONE, ONE, EVERY, ONE_AT_ROOT, EVERY_AT_ROOT } extent_t;

static const extent_t extents[TW_CALL_KINDS][2] = {
    [TW_CALL_ALL_REDUCE] = {ONE, ONE},       [TW_CALL_REDUCE] = {ONE, ONE_AT_ROOT},
    [TW_CALL_REDUCE_SCATTER] = {EVERY, ONE}, [TW_CALL_ALL_GATHER] = {ONE, EVERY},
    [TW_CALL_ALL_TO_ALL] = {EVERY, EVERY},   [TW_CALL_BROADCAST] = {ONE_AT_ROOT, ONE},
    [TW_CALL_GATHER] = {ONE, EVERY_AT_ROOT}, [TW_CALL_SCATTER] = {EVERY_AT_ROOT, ONE}};

UCS_INLINE size_t count_blocks(const tw_group_t *group, extent_t extent, int root)
{
    if (extent == NONE || (extent >= ONE_AT_ROOT && group->rank != root)) {
        return 0;
    }
    return extent == EVERY || extent == EVERY_AT_ROOT ? (size_t)group->size : 1;
}

/* The arguments of a call, once their lengths are known. */
typedef struct {
    tw_call_t call;
    tw_signature_t signature;
    char *buffers[2];
    size_t bytes[2];
} arguments_t;

/* In place, the shorter buffer begins `own_offset` bytes into the longer. */
UCS_INLINE bool overlaps_wrongly(const arguments_t *given, size_t own_offset)
{
    uintptr_t input = (uintptr_t)given->buffers[TW_INPUT];
    uintptr_t output = (uintptr_t)given->buffers[TW_OUTPUT];
    size_t input_bytes = given->bytes[TW_INPUT];
    size_t output_bytes = given->bytes[TW_OUTPUT];

    if (input_bytes == 0 || output_bytes == 0 || input >= output + output_bytes ||
        output >= input + input_bytes) {
        return false;
    }
    if (given->call.kind == TW_CALL_ALL_TO_ALL || given->call.kind == TW_CALL_ALL_TO_ALL_V) {
        return true;
    }
    if (input_bytes == output_bytes) {
        return input != output;
    }
    return input_bytes < output_bytes ? input != output + own_offset : output != input + own_offset;
}

static UCS_NOINLINE ucs_status_t refuse_overlap(const tw_group_t *group, tw_call_kind_t kind)
{
    return tw_bad_argument(group, "%s: its buffers overlap, %s", tw_call_names[kind],
                           kind == TW_CALL_ALL_TO_ALL || kind == TW_CALL_ALL_TO_ALL_V
                               ? "and it cannot be in place"
                               : "but not as those of a call in place do");
}

/* The request takes the call's offsets. */
UCS_INLINE ucs_status_t submit(tw_group_t *group, const arguments_t *given, tw_request_t **handle)
{
    tw_world_t *world = group->world;
    tw_request_t on_stack;
    tw_request_t *request = tw_request_for(group, TW_REQUEST_COLLECTIVE, &on_stack, handle);

    if (ucs_unlikely(request == NULL)) {
        free((void *)given->call.output_offsets);
        return UCS_ERR_NO_MEMORY;
    }
    request->call = given->call;
    request->signature = given->signature;
    tw_lock(world);
    for (int space = TW_INPUT; space <= TW_OUTPUT; space++) {
        request->buffers[space] = given->buffers[space];
        request->bytes[space] = given->bytes[space];
        request->is_on_gpu[space] =
            given->bytes[space] != 0 &&
            !ucpx_worker_is_host_memory(world->worker, given->buffers[space], given->bytes[space]);
    }
    request->number = group->calls++;
    tw_record_start(group, request, given->signature,
                    ucs_max(given->bytes[TW_INPUT], given->bytes[TW_OUTPUT]));
    ucs_list_append(&group->queue, &request->link);
    if (ucs_unlikely(request->batch != NULL)) {
        tw_batch_join(request);
    } else if (ucs_unlikely(world->options.check_nan) && tw_types[given->call.type].is_float) {
        tw_check_for_nan(request);
    }
    tw_executor_run(group, handle == NULL);
    return tw_call_return(request, handle);
}

/* Says what is wrong with an even call. */
static UCS_NOINLINE ucs_status_t refuse(const tw_group_t *group, const tw_call_t *call,
                                        const void *send, const void *receive)
{
    const char *name = tw_call_names[call->kind];
    const void *buffers[] = {send, receive};
    ucs_status_t status = tw_check_rank(group, name, call->root);
    size_t bytes;

    for (int space = TW_INPUT; space <= TW_OUTPUT && status == UCS_OK; space++) {
        status = tw_check_buffer(group, name, buffers[space],
                                 count_blocks(group, extents[call->kind][space], call->root),
                                 call->count, call->type, &bytes);
    }
    if (status != UCS_OK) {
        return status;
    }
    if ((unsigned)call->op >= TW_OPS) {
        return tw_bad_argument(group, "%s: %d is not an operation", name, (int)call->op);
    }
    if (!tw_op_fits(call->type, call->op)) {
        return tw_bad_argument(group, "%s: %s is for integers, and not for %s", name,
                               tw_op_names[call->op], tw_types[call->type].name);
    }
    return tw_bad_argument(group, "%s: a count of %zu cannot fit in memory", name, call->count);
}

/* So that no product of a count, a size and a number of ranks overflows. */
#define LARGEST_COUNT (UINT64_C(1) << 39)

UCS_INLINE ucs_status_t call_evenly(tw_group_t *group, tw_call_t call, const void *send,
                                    void *receive, tw_request_t **handle)
{
    ucs_status_t status = tw_check_group(group, tw_call_names[call.kind]);
    arguments_t given = {call,
                         {tw_signature_word(call.kind, call.type, call.op, call.root), call.count},
                         {(char *)send, receive},
                         {0, 0}};
    size_t block;

    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }
    if (ucs_unlikely((unsigned)call.type >= TW_TYPES || (unsigned)call.op >= TW_OPS ||
                     !tw_op_fits(call.type, call.op) ||
                     (unsigned)call.root >= (unsigned)group->size || call.count >= LARGEST_COUNT)) {
        return refuse(group,
                      &(tw_call_t){call.kind, call.type, call.op, call.root, .count = call.count},
                      send, receive);
    }
    block = call.count * tw_types[call.type].size;
    given.bytes[TW_INPUT] = block * count_blocks(group, extents[call.kind][TW_INPUT], call.root);
    given.bytes[TW_OUTPUT] = block * count_blocks(group, extents[call.kind][TW_OUTPUT], call.root);
    if (ucs_unlikely((send == NULL && given.bytes[TW_INPUT] != 0) ||
                     (receive == NULL && given.bytes[TW_OUTPUT] != 0))) {
        return refuse(group,
                      &(tw_call_t){call.kind, call.type, call.op, call.root, .count = call.count},
                      send, receive);
    }
    if (ucs_unlikely(overlaps_wrongly(&given, group->rank * block))) {
        return refuse_overlap(group, call.kind);
    }
    return submit(group, &given, handle);
}

ucs_status_t tw_all_reduce(const void *send, void *receive, size_t count, tw_type_t type,
                           tw_op_t op, tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_ALL_REDUCE, type, op, .count = count}, send,
                       receive, request);
}

ucs_status_t tw_reduce(const void *send, void *receive, size_t count, tw_type_t type, tw_op_t op,
                       int root, tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_REDUCE, type, op, root, .count = count}, send,
                       receive, request);
}

ucs_status_t tw_reduce_scatter(const void *send, void *receive, size_t each, tw_type_t type,
                               tw_op_t op, tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_REDUCE_SCATTER, type, op, .count = each}, send,
                       receive, request);
}

ucs_status_t tw_all_gather(const void *send, void *receive, size_t each, tw_type_t type,
                           tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_ALL_GATHER, type, .count = each}, send, receive,
                       request);
}

ucs_status_t tw_all_to_all(const void *send, void *receive, size_t each, tw_type_t type,
                           tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_ALL_TO_ALL, type, .count = each}, send, receive,
                       request);
}

ucs_status_t tw_broadcast(const void *send, void *receive, size_t count, tw_type_t type, int root,
                          tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_BROADCAST, type, .root = root, .count = count},
                       send, receive, request);
}

ucs_status_t tw_gather(const void *send, void *receive, size_t each, tw_type_t type, int root,
                       tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_GATHER, type, .root = root, .count = each}, send,
                       receive, request);
}

ucs_status_t tw_scatter(const void *send, void *receive, size_t each, tw_type_t type, int root,
                        tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){TW_CALL_SCATTER, type, .root = root, .count = each}, send,
                       receive, request);
}

ucs_status_t tw_barrier(tw_group_t *group, tw_request_t **request)
{
    return call_evenly(group, (tw_call_t){.kind = TW_CALL_BARRIER}, NULL, NULL, request);
}

static UCS_NOINLINE ucs_status_t submit_rare(tw_group_t *group, const arguments_t *given,
                                             tw_request_t **handle)
{
    return submit(group, given, handle);
}

ucs_status_t tw_gather_records(tw_group_t *group, tw_purpose_t purpose, uint64_t detail,
                               const void *own, void *all, size_t bytes)
{
    arguments_t given = {{TW_CALL_ALL_GATHER, TW_UINT8, .count = bytes},
                         {tw_signature_word(TW_CALL_ALL_GATHER, TW_UINT8, purpose, 0), detail},
                         {(char *)own, all},
                         {bytes, bytes * group->size}};

    return submit_rare(group, &given, NULL);
}

/* Returns the sum of the counts, which is SIZE_MAX if it overflows. */
static size_t accumulate(const size_t *counts, int size, size_t *offsets)
{
    offsets[0] = 0;
    for (int rank = 0; rank < size; rank++) {
        if (__builtin_add_overflow(offsets[rank], counts[rank], &offsets[rank + 1])) {
            return SIZE_MAX;
        }
    }
    return offsets[size];
}

/* An all-gather has the same counts on both sides, and sends only this rank's. */
static ucs_status_t call_unevenly(tw_group_t *group, arguments_t *given, const size_t *send_counts,
                                  const size_t *receive_counts, tw_request_t **handle)
{
    tw_call_t *call = &given->call;
    const char *name = tw_call_names[call->kind];
    ucs_status_t status = tw_check_group(group, name);
    size_t totals[2];
    size_t *offsets;

    if (status != UCS_OK) {
        return status;
    }
    if (send_counts == NULL || receive_counts == NULL) {
        return tw_bad_argument(group, "%s needs a count for each rank, and got NULL", name);
    }
    offsets = calloc(2 * (group->size + 1UL), sizeof(*offsets));
    if (offsets == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    call->output_offsets = offsets;
    totals[TW_OUTPUT] = accumulate(receive_counts, group->size, offsets);
    totals[TW_INPUT] = send_counts[group->rank];
    if (call->kind == TW_CALL_ALL_TO_ALL_V) {
        call->input_offsets = offsets + group->size + 1;
        totals[TW_INPUT] = accumulate(send_counts, group->size, offsets + group->size + 1);
    }
    for (int space = TW_INPUT; space <= TW_OUTPUT && status == UCS_OK; space++) {
        status = tw_check_buffer(group, name, given->buffers[space], 1, totals[space], call->type,
                                 &given->bytes[space]);
    }
    if (status == UCS_OK && send_counts[group->rank] != receive_counts[group->rank]) {
        status =
            tw_bad_argument(group, "%s: rank %d sends itself %zu elements, but expects %zu", name,
                            group->rank, send_counts[group->rank], receive_counts[group->rank]);
    }
    if (status == UCS_OK &&
        overlaps_wrongly(given, offsets[group->rank] * tw_types[call->type].size)) {
        status = refuse_overlap(group, call->kind);
    }
    if (status != UCS_OK) {
        free(offsets);
        return status;
    }
    given->signature.word = tw_signature_word(call->kind, call->type, 0, 0);
    for (int rank = 0; call->kind == TW_CALL_ALL_GATHER_V && rank < group->size; rank++) {
        given->signature.count = tw_mix(given->signature.count, receive_counts[rank]);
    }
    return submit_rare(group, given, handle);
}

ucs_status_t tw_all_gather_v(const void *send, void *receive, const size_t *counts, tw_type_t type,
                             tw_group_t *group, tw_request_t **request)
{
    arguments_t given = {.call = {.kind = TW_CALL_ALL_GATHER_V, .type = type},
                         .buffers = {(char *)send, receive}};

    return call_unevenly(group, &given, counts, counts, request);
}

ucs_status_t tw_all_to_all_v(const void *send, const size_t *send_counts, void *receive,
                             const size_t *receive_counts, tw_type_t type, tw_group_t *group,
                             tw_request_t **request)
{
    arguments_t given = {.call = {.kind = TW_CALL_ALL_TO_ALL_V, .type = type},
                         .buffers = {(char *)send, receive}};

    return call_unevenly(group, &given, send_counts, receive_counts, request);
}
