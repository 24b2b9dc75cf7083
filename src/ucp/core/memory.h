/* What kind of memory a caller's pointer is. */
#ifndef UCP_CORE_MEMORY_H
#define UCP_CORE_MEMORY_H

#include <ucp/core/worker.h>

UCS_INLINE ucs_memory_type_t ucp_param_memory_type(const ucp_request_param_t *param)
{
    return ucs_unlikely(param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE)
               ? param->memory_type
               : UCS_MEMORY_TYPE_UNKNOWN;
}

/* False where only the GPU's driver could tell. It calls no function, so hot paths can use it. */
UCS_INLINE bool ucp_is_surely_host(ucp_worker_h worker, ucs_memory_type_t stated)
{
    if (ucs_likely(stated == UCS_MEMORY_TYPE_UNKNOWN)) {
        return !uct_gpus_have_driver(&worker->gpus);
    }
    return stated == UCS_MEMORY_TYPE_HOST;
}

/* Takes the caller's word for host memory, and checks any other. `gpus` may be NULL. */
ucs_status_t ucp_memory_query(ucp_context_h context, uct_gpus_t *gpus, const void *address,
                              size_t length, ucs_memory_type_t stated, uct_memory_t *memory,
                              ucs_reason_t *reason);

bool ucp_memory_turns_out_host(ucp_worker_h worker, const void *address, size_t length,
                               ucs_memory_type_t stated);

UCS_INLINE bool ucp_is_host(ucp_worker_h worker, const void *address, size_t length,
                            ucs_memory_type_t stated)
{
    return ucs_likely(ucp_is_surely_host(worker, stated)) ||
           ucp_memory_turns_out_host(worker, address, length, stated);
}

/* Finds the GPU that holds the memory, or NULL for host memory. A failure is logged. */
ucs_status_t ucp_memory_find_gpu(ucp_worker_h worker, const void *address, size_t length,
                                 ucs_memory_type_t stated, uct_gpu_t **gpu_p);

#endif
