/* The names and sizes of types and operations. */
#include <group/sum/format.h>

const tw_type_info_t tw_types[TW_TYPES] = {
    [TW_INT8] = {"int8", 1, false},
    [TW_UINT8] = {"uint8", 1, false},
    [TW_INT16] = {"int16", 2, false},
    [TW_UINT16] = {"uint16", 2, false},
    [TW_INT32] = {"int32", 4, false},
    [TW_UINT32] = {"uint32", 4, false},
    [TW_INT64] = {"int64", 8, false},
    [TW_UINT64] = {"uint64", 8, false},
    [TW_FLOAT16] = {"float16", 2, true},
    [TW_BFLOAT16] = {"bfloat16", 2, true},
    [TW_FLOAT32] = {"float32", 4, true},
    [TW_FLOAT64] = {"float64", 8, true},
    [TW_FLOAT8_E4M3] = {"float8_e4m3", 1, true},
    [TW_FLOAT8_E5M2] = {"float8_e5m2", 1, true},
};

const char *const tw_op_names[TW_OPS] = {
    [TW_SUM] = "sum", [TW_PROD] = "prod", [TW_MIN] = "min", [TW_MAX] = "max",
    [TW_AVG] = "avg", [TW_BAND] = "band", [TW_BOR] = "bor", [TW_BXOR] = "bxor",
};

size_t tw_wide_size(tw_type_t type, tw_op_t op)
{
    return tw_wide_bytes(type, op);
}
