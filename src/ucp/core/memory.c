#include <ucp/core/memory.h>

ucs_status_t ucp_memory_query(ucp_context_h context, uct_gpus_t *gpus, const void *address,
                              size_t length, ucs_memory_type_t stated, uct_memory_t *memory,
                              ucs_reason_t *reason)
{
    bool is_said_to_be_gpu =
        stated == UCS_MEMORY_TYPE_CUDA || stated == UCS_MEMORY_TYPE_CUDA_MANAGED;
    ucs_status_t status = UCS_OK;

    *memory = (uct_memory_t){.type = UCS_MEMORY_TYPE_HOST};
    if (!is_said_to_be_gpu && stated != UCS_MEMORY_TYPE_HOST && stated != UCS_MEMORY_TYPE_UNKNOWN) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED,
                        "memory type %d cannot be moved; only host and CUDA memory can",
                        (int)stated);
    }
    if (stated == UCS_MEMORY_TYPE_HOST || length == 0) {
        return UCS_OK;
    }
    if ((gpus != NULL ? uct_gpus_have_driver(gpus) : uct_gpu_has_driver()) &&
        (gpus == NULL || !ucp_regions_recall(&context->regions, address, length, memory))) {
        status = uct_gpu_query(address, length, memory, reason);
    }
    if (status == UCS_OK && is_said_to_be_gpu && memory->size == 0) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM,
                        "%p is said to be GPU memory, but no CUDA driver in this process knows it",
                        address);
    }
    return status;
}

bool ucp_memory_turns_out_host(ucp_worker_h worker, const void *address, size_t length,
                               ucs_memory_type_t stated)
{
    uct_memory_t memory;
    ucs_reason_t reason;

    return ucp_memory_query(worker->context, &worker->gpus, address, length, stated, &memory,
                            &reason) == UCS_OK &&
           memory.type == UCS_MEMORY_TYPE_HOST;
}

ucs_status_t ucp_memory_find_gpu(ucp_worker_h worker, const void *address, size_t length,
                                 ucs_memory_type_t stated, uct_gpu_t **gpu_p)
{
    uct_memory_t memory;
    ucs_reason_t reason;
    ucs_status_t status =
        ucp_memory_query(worker->context, &worker->gpus, address, length, stated, &memory, &reason);

    *gpu_p = NULL;
    if (status == UCS_OK && memory.type != UCS_MEMORY_TYPE_HOST) {
        status = uct_gpus_find(&worker->gpus, &memory, gpu_p, &reason);
    }
    return status == UCS_OK ? UCS_OK : ucs_refuse(status, "cannot move a buffer: %s", reason.text);
}
