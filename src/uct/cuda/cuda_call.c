/* Calling the driver: in which of the program's contexts, and with what result. */
#include <uct/cuda/cuda_driver.h>

ucs_status_t cuda_check(CUresult result, const char *action, ucs_reason_t *reason)
{
    const char *text = NULL;

    if (result == CUDA_SUCCESS) {
        return UCS_OK;
    }
    cuda.cuGetErrorString(result, &text);
    return ucs_fail(reason,
                    result == CUDA_ERROR_OUT_OF_MEMORY ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR,
                    "%s: %s (CUDA error %d)", action, text != NULL ? text : "unknown", (int)result);
}

static _Thread_local CUstreamCaptureMode callers_mode;

CUresult cuda_enter(CUcontext context)
{
    CUresult result = cuda.cuCtxPushCurrent(context);

    if (result == CUDA_SUCCESS) {
        callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        cuda.cuThreadExchangeStreamCaptureMode(&callers_mode);
    }
    return result;
}

void cuda_leave(void)
{
    CUcontext context;

    cuda.cuThreadExchangeStreamCaptureMode(&callers_mode);
    cuda.cuCtxPopCurrent(&context);
}

CUresult cuda_query_event(CUevent event)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult result;

    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    result = cuda.cuEventQuery(event);
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return result;
}

/* Retaining a primary context that is active does not create one. */
ucs_status_t cuda_context_of(const uct_memory_t *memory, CUcontext *context, ucs_reason_t *reason)
{
    CUdevice device;
    CUdevice current;
    unsigned flags;
    int is_active = 0;

    *context = memory->context;
    if (*context != NULL) {
        return UCS_OK;
    }
    if (cuda.cuDeviceGet(&device, memory->device) == CUDA_SUCCESS) {
        if (cuda.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device) {
            return cuda_check(cuda.cuCtxGetCurrent(context), "finding the current context", reason);
        }
        cuda.cuDevicePrimaryCtxGetState(device, &flags, &is_active);
    }
    if (!is_active || cuda.cuDevicePrimaryCtxRetain(context, device) != CUDA_SUCCESS) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                        "the program has no context on GPU %d; make one current", memory->device);
    }
    cuda.cuDevicePrimaryCtxRelease(device);
    return UCS_OK;
}

ucs_status_t cuda_enter_context_of(const uct_memory_t *memory, ucs_reason_t *reason)
{
    CUcontext context;
    ucs_status_t status = cuda_context_of(memory, &context, reason);

    return status == UCS_OK ? cuda_check(cuda_enter(context), "using its context", reason) : status;
}

bool cuda_enter_if_alive(const uct_gpu_t *gpu)
{
    uct_memory_t anchor;
    ucs_reason_t reason;

    return !ucs_events_inherited(gpu->gpus->events) &&
           uct_gpu_query(gpu->anchor, 1, &anchor, &reason) == UCS_OK && anchor.size > 0 &&
           anchor.id == gpu->anchor_id && cuda_enter(gpu->context) == CUDA_SUCCESS;
}
