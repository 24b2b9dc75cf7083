#include "model.h"
#include <stdlib.h>
#include <string.h>

void *sim_allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);

    if (!memory) {
        abort();
    }
    return memory;
}

uint64_t sim_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 32;
}

tw_call_t model_call(const sim_case_t *what, int rank)
{
    tw_call_t call = what->call;
    size_t row = (size_t)(rank % SIM_COUNT_PERIOD) * (what->layout->size + 1);

    if (call.kind == TW_CALL_ALL_TO_ALL_V) {
        call.input_offsets = what->all_input_offsets + row;
        call.output_offsets = what->all_output_offsets + row;
    }
    return call;
}

model_shape_t model_shape(const sim_case_t *what, int rank)
{
    tw_call_t call = model_call(what, rank);
    int size = what->layout->size;
    size_t element = tw_types[call.type].size;
    size_t one = call.count * element;
    size_t all = one * size;
    const size_t *offsets = call.output_offsets;
    bool is_root = rank == call.root;

    switch (call.kind) {
    case TW_CALL_ALL_REDUCE:
        return (model_shape_t){one, one, true, 0};
    case TW_CALL_REDUCE:
        return (model_shape_t){one, is_root ? one : 0, is_root, 0};
    case TW_CALL_REDUCE_SCATTER:
        return (model_shape_t){all, one, true, rank * one};
    case TW_CALL_ALL_GATHER:
        return (model_shape_t){one, all, true, rank * one};
    case TW_CALL_ALL_GATHER_V:
        return (model_shape_t){(offsets[rank + 1] - offsets[rank]) * element,
                               offsets[size] * element, true, offsets[rank] * element};
    case TW_CALL_ALL_TO_ALL:
        return (model_shape_t){all, all, false, 0};
    case TW_CALL_ALL_TO_ALL_V:
        return (model_shape_t){call.input_offsets[size] * element, offsets[size] * element, false,
                               0};
    case TW_CALL_BROADCAST:
        return (model_shape_t){is_root ? one : 0, one, is_root, 0};
    case TW_CALL_GATHER:
        return (model_shape_t){one, is_root ? all : 0, is_root, rank * one};
    case TW_CALL_SCATTER:
        return (model_shape_t){is_root ? all : 0, one, is_root, rank * one};
    default:
        return (model_shape_t){0};
    }
}

static void apply(const tw_call_t *call, unsigned forms, void *to, const void *left,
                  const void *right, size_t count, unsigned divisor)
{
    const void *inputs[] = {left, right};

    tw_sum_find(call->type, call->op, forms)(&to, 1, inputs, right ? 2 : 1, count, divisor);
}

/* Floats of like sizes, so that a sum in another order is rounded differently. */
static void fill_with_floats(tw_type_t type, char *to, size_t count, uint64_t *state)
{
    float *floats = sim_allocate(count, sizeof(*floats));

    for (size_t i = 0; i < count; i++) {
        double value = ((double)sim_random(state) - 0x1p31) / 1e9;

        floats[i] = (float)value;
        if (type == TW_FLOAT64) {
            memcpy(to + i * sizeof(value), &value, sizeof(value));
        }
    }
    if (type != TW_FLOAT64) {
        apply(&(tw_call_t){.type = type}, TW_WIDE_INPUTS, to, floats, NULL, count, 1);
    }
    free(floats);
}

static bool host_sum_stays_wide(const tw_call_t *call)
{
    return call->op == TW_AVG && (!tw_types[call->type].is_float || call->type == TW_FLOAT16 ||
                                  call->type == TW_FLOAT8_E4M3 || call->type == TW_FLOAT8_E5M2);
}

static void compute_sum(model_t *model, size_t count)
{
    enum { WIDE = TW_WIDE_INPUTS | TW_WIDE_OUTPUTS };
    const tw_layout_t *layout = model->what->layout;
    const tw_call_t *call = &model->what->call;
    size_t row = count * tw_wide_size(call->type, call->op);
    char *sums = sim_allocate(layout->host_count + 1, row);
    char *term = sums + layout->host_count * row;
    int left = layout->host_count;

    for (int rank = 0; rank < layout->size; rank++) {
        char *sum = sums + layout->host_of[rank] * row;
        bool is_first = layout->index_of[rank] == 0;

        apply(call, TW_WIDE_OUTPUTS, is_first ? sum : term, model->inputs[rank], NULL, count, 1);
        if (!is_first) {
            apply(call, WIDE, sum, sum, term, count, 1);
        }
    }
    for (int host = 0; left > 1 && !host_sum_stays_wide(call) && host < left; host++) {
        apply(call, TW_WIDE_INPUTS, term, sums + host * row, NULL, count, 1);
        apply(call, TW_WIDE_OUTPUTS, sums + host * row, term, NULL, count, 1);
    }
    /* Each pass adds as many neighbours as leave the next lower power of two. */
    while (left > 1) {
        int fewer = 1;

        while (2 * fewer < left) {
            fewer *= 2;
        }
        for (int to = 0, from = 0; to < fewer; to++) {
            memmove(sums + to * row, sums + from++ * row, row);
            if (to < left - fewer) {
                apply(call, WIDE, sums + to * row, sums + to * row, sums + from++ * row, count, 1);
            }
        }
        left = fewer;
    }
    apply(call, TW_WIDE_INPUTS, model->sum, sums, NULL, count,
          call->op == TW_AVG ? layout->size : 1);
    free(sums);
}

void model_init(model_t *model, const sim_case_t *what)
{
    const tw_call_t *call = &what->call;
    size_t element = tw_types[call->type].size;
    bool sums = call->kind == TW_CALL_ALL_REDUCE || call->kind == TW_CALL_REDUCE ||
                call->kind == TW_CALL_REDUCE_SCATTER;
    uint64_t state = what->seed;
    /* The other floats are any bits, with NaNs and infinities among them. */
    bool is_tame = sums && tw_types[call->type].is_float && sim_random(&state) % 4 != 0;
    size_t bytes = 0;

    *model = (model_t){what, sim_allocate(what->layout->size, sizeof(char *)), NULL};
    for (int rank = 0; rank < what->layout->size; rank++) {
        bytes = model_shape(what, rank).input_bytes;
        model->inputs[rank] = sim_allocate(bytes + sizeof(uint32_t), 1);
        if (is_tame) {
            fill_with_floats(call->type, model->inputs[rank], bytes / element, &state);
        }
        for (size_t at = 0; !is_tame && at < bytes; at += sizeof(uint32_t)) {
            memcpy(model->inputs[rank] + at, &(uint32_t){sim_random(&state)}, sizeof(uint32_t));
        }
    }
    if (sums && what->layout->size > 1) {
        model->sum = sim_allocate(bytes, 1);
        compute_sum(model, bytes / element);
    }
}

/* The part of a rank's output that comes from one giver, in a call that has no sum. */
static const char *part_from(const model_t *model, int giver, int rank, size_t *bytes)
{
    tw_call_t call = model_call(model->what, giver);
    size_t element = tw_types[call.type].size;
    bool is_from_root = call.kind == TW_CALL_BROADCAST || call.kind == TW_CALL_SCATTER;

    *bytes = is_from_root && giver != call.root ? 0 : call.count * element;
    switch (call.kind) {
    case TW_CALL_ALL_TO_ALL_V:
        *bytes = (call.input_offsets[rank + 1] - call.input_offsets[rank]) * element;
        return model->inputs[giver] + call.input_offsets[rank] * element;
    case TW_CALL_ALL_GATHER_V:
        *bytes = (call.output_offsets[giver + 1] - call.output_offsets[giver]) * element;
        return model->inputs[giver];
    case TW_CALL_ALL_TO_ALL:
    case TW_CALL_SCATTER:
        return model->inputs[giver] + rank * *bytes;
    default:
        return model->inputs[giver];
    }
}

bool model_agrees(const model_t *model, int rank, const char *output)
{
    model_shape_t shape = model_shape(model->what, rank);

    if (model->sum) {
        return memcmp(output, model->sum + shape.inner_offset, shape.output_bytes) == 0;
    }
    for (int giver = 0; shape.output_bytes && giver < model->what->layout->size; giver++) {
        size_t bytes;
        const char *part = part_from(model, giver, rank, &bytes);

        if (memcmp(output, part, bytes) != 0) {
            return false;
        }
        output += bytes;
    }
    return true;
}

void model_cleanup(model_t *model)
{
    for (int rank = 0; model->inputs && rank < model->what->layout->size; rank++) {
        free(model->inputs[rank]);
    }
    free(model->inputs);
    free(model->sum);
}
