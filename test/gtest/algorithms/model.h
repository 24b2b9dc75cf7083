/* The callers' buffers, and what a call must leave in them. It shares no code with the algorithms.
 */
#ifndef TEST_ALGORITHMS_MODEL_H
#define TEST_ALGORITHMS_MODEL_H

#include "simulator.h"

/* Zeroed. It ends the program if there is no memory. */
void *sim_allocate(size_t count, size_t size);

uint64_t sim_random(uint64_t *state);

typedef struct {
    size_t input_bytes;
    size_t output_bytes;
    bool can_be_in_place;
    size_t inner_offset; /* in place, where the shorter buffer lies in the longer */
} model_shape_t;

tw_call_t model_call(const sim_case_t *what, int rank);
model_shape_t model_shape(const sim_case_t *what, int rank);

typedef struct {
    const sim_case_t *what;
    char **inputs;
    char *sum;
} model_t;

/* Makes up every rank's input. */
void model_init(model_t *model, const sim_case_t *what);
bool model_agrees(const model_t *model, int rank, const char *output);
void model_cleanup(model_t *model);

#endif
