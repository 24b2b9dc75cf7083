/* A sum as the GPU's kernel takes it. nvcc reads this too, so it includes nothing of ours. */
#ifndef GROUP_SUM_KERNEL_H
#define GROUP_SUM_KERNEL_H

#include <stdint.h>

enum { TW_KERNEL_PLACES = 128 };

/* In the order of tw_op_t. */
enum { TW_ADD, TW_MULTIPLY, TW_LEAST, TW_GREATEST, TW_AVERAGE, TW_AND, TW_OR, TW_XOR };

typedef struct {
    uint64_t count;
    uint64_t largest; /* these four are the type's tw_format_t */
    uint64_t nan;
    uint32_t fraction;
    int32_t bias;
    uint32_t is_signed;
    uint32_t input_size; /* of an element, in the form that it has there */
    uint32_t output_size;
    uint32_t op;
    uint32_t divisor;
    uint32_t output_count;
    uint32_t input_count;
    char *places[TW_KERNEL_PLACES]; /* the outputs, and then the inputs */
} tw_kernel_call_t;

#ifndef __CUDACC__
/* What one of `threads` does, for a stand-in of the driver to run. */
void tw_kernel_thread(const tw_kernel_call_t *call, uint64_t thread, uint64_t threads);
#endif

#endif
