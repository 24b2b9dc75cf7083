/* Streams that wait for a word of memory, and what a caller must ask before it makes one wait. */
#include "capture.h"
#include "queue.h"
#include "region.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { POLL_US = 50 };

struct wait {
    const _Atomic uint32_t *word;
    uint32_t value;
};

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    if (result == CUDA_SUCCESS) {
        *pctx = hStream->object.context;
    }
    return leave(result);
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    *captureStatus = capture_status(hStream);
    return leave(resolve_stream(&hStream));
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned int Flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    const struct region *region = region_with((uintptr_t)p);
    *pdptr = (uintptr_t)p;
    return leave(Flags == 0 && region != NULL && region->kind == PINNED_MEMORY
                     ? CUDA_SUCCESS
                     : CUDA_ERROR_INVALID_VALUE);
}

/* The driver's comparison is cyclic. */
static void await_value(void *argument)
{
    struct wait *wait = argument;

    unlock_driver();
    while ((int32_t)(*wait->word - wait->value) < 0) {
        usleep(POLL_US);
    }
    free(wait);
    lock_driver();
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value,
                             unsigned int flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    const struct region *region = region_with(addr);
    CUresult result = resolve_stream(&stream);
    if (result != CUDA_SUCCESS) {
        return leave(result);
    }
    if (region == NULL || region->kind == MANAGED_MEMORY || addr % sizeof(value) != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (flags != CU_STREAM_WAIT_VALUE_GEQ) {
        refuse("cuStreamWaitValue32 is known only with CU_STREAM_WAIT_VALUE_GEQ");
    }
    struct wait *wait = allocate(sizeof(*wait));
    *wait = (struct wait){(const void *)(region->bytes + (addr - region->base)), value};
    enqueue(stream, (struct work){WORK_DRIVER_FUNCTION, .function = await_value, .argument = wait});
    return leave(CUDA_SUCCESS);
}
