/* The library's side of the GPU's kernel. */
#ifndef GROUP_SUM_KERNEL_CALL_H
#define GROUP_SUM_KERNEL_CALL_H

#include <group/sum/kernel.h>
#include <group/sum/sum.h>

/* NULL if the library was built without nvcc. */
extern const char *const tw_kernel_ptx;

/* Fills in all but the places and their counts. The rest is as for tw_sum_t. */
void tw_kernel_call_init(tw_kernel_call_t *call, tw_type_t type, tw_op_t op, unsigned forms,
                         size_t count, unsigned divisor);

#endif
