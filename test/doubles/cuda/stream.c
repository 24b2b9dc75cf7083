/* The calls on streams. */
#include "queue.h"

/* A lower number is a higher priority. */
enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (leastPriority != NULL) {
        *leastPriority = LEAST_PRIORITY;
    }
    if (greatestPriority != NULL) {
        *greatestPriority = GREATEST_PRIORITY;
    }
    return leave(CUDA_SUCCESS);
}

static CUresult create_stream(CUstream *stream, unsigned flags, int priority)
{
    if (flags != CU_STREAM_DEFAULT && flags != CU_STREAM_NON_BLOCKING) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *stream =
        open_stream(STREAM, flags == CU_STREAM_DEFAULT ? BLOCKING_STREAM : NON_BLOCKING_STREAM);
    tally.high_priority_streams += priority < LEAST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(create_stream(phStream, Flags, LEAST_PRIORITY));
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(create_stream(phStream, flags, priority));
}

CUresult cuStreamDestroy(CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    if (result != CUDA_SUCCESS) {
        return leave(result);
    }
    if (hStream->object.kind == DEFAULT_STREAM) {
        return leave(CUDA_ERROR_INVALID_HANDLE);
    }
    destroy_object(&hStream->object);
    close_stream(hStream);
    return leave(CUDA_SUCCESS);
}

CUresult cuStreamQuery(CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    return leave(result == CUDA_SUCCESS && is_busy(hStream) ? CUDA_ERROR_NOT_READY : result);
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    if (result == CUDA_SUCCESS && (hStream->first != NULL || hStream->kind == LEGACY_STREAM)) {
        wait_for_mark(enqueue(hStream, (struct work){.kind = WORK_WAIT}));
    }
    return leave(result);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = fn == NULL ? CUDA_ERROR_INVALID_VALUE : resolve_stream(&hStream);
    if (result == CUDA_SUCCESS) {
        enqueue(hStream, (struct work){WORK_HOST_FUNCTION, work_delay_us(), .function = fn,
                                       .argument = userData});
    }
    return leave(result);
}
