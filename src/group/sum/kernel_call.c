#include <group/sum/kernel_call.h>

#include <group/sum/format.h>

_Static_assert((int)TW_AVERAGE == TW_AVG && (int)TW_XOR == TW_BXOR, "the operations agree");

#ifndef HAVE_NVCC
const char *const tw_kernel_ptx = NULL;
#endif

void tw_kernel_call_init(tw_kernel_call_t *call, tw_type_t type, tw_op_t op, unsigned forms,
                         size_t count, unsigned divisor)
{
    const tw_format_t *format = &tw_formats[type];

    *call = (tw_kernel_call_t){
        count,
        format->largest,
        format->nan,
        format->fraction,
        format->bias,
        .is_signed = type == TW_INT8 || type == TW_INT16 || type == TW_INT32 || type == TW_INT64,
        .input_size = forms & TW_WIDE_INPUTS ? tw_wide_bytes(type, op) : format->size,
        .output_size = forms & TW_WIDE_OUTPUTS ? tw_wide_bytes(type, op) : format->size,
        .op = op,
        .divisor = op == TW_AVG ? divisor : 1};
}
