/* The calls on events. */
#include "queue.h"

struct CUevent_st {
    struct object object;
    struct mark mark;
};

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if ((Flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *phEvent = create_object(EVENT, sizeof(**phEvent), current_context());
    return leave(CUDA_SUCCESS);
}

CUresult cuEventDestroy(CUevent hEvent)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = check_object(hEvent, EVENT);
    if (result == CUDA_SUCCESS) {
        destroy_object(&hEvent->object);
    }
    return leave(result);
}

static CUresult resolve_both(CUevent event, CUstream *stream)
{
    CUresult result = check_object(event, EVENT);

    return result == CUDA_SUCCESS ? resolve_stream(stream) : result;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_both(hEvent, &hStream);
    if (result != CUDA_SUCCESS) {
        return leave(result);
    }
    if (hEvent->object.context != hStream->object.context) {
        return leave(CUDA_ERROR_INVALID_HANDLE);
    }
    hEvent->mark = enqueue(hStream, (struct work){.kind = WORK_WAIT});
    return leave(CUDA_SUCCESS);
}

CUresult cuEventQuery(CUevent hEvent)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = check_object(hEvent, EVENT);
    return leave(result == CUDA_SUCCESS && !is_passed(hEvent->mark) ? CUDA_ERROR_NOT_READY
                                                                    : result);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = Flags != 0 ? CUDA_ERROR_INVALID_VALUE : resolve_both(hEvent, &hStream);
    if (result == CUDA_SUCCESS) {
        enqueue(hStream, (struct work){WORK_WAIT, .awaited = hEvent->mark});
    }
    return leave(result);
}
