/* Each device's primary context keeps its handle for good, and is active from a retain on. */
#include "context.h"

static struct {
    CUcontext context;
    unsigned retains;
} primaries[DEVICE_COUNT];

bool is_primary_context(CUcontext context)
{
    return primaries[context->device].context == context;
}

static CUcontext primary_of(CUdevice device)
{
    if (primaries[device].context == NULL) {
        primaries[device].context = create_context(device);
    }
    return primaries[device].context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    primaries[dev].retains++;
    *pctx = primary_of(dev);
    activate_context(*pctx);
    return leave(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    if (primaries[dev].retains == 0) {
        return leave(CUDA_ERROR_INVALID_CONTEXT);
    }
    if (--primaries[dev].retains == 0) {
        deactivate_context(primary_of(dev));
    }
    return leave(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    deactivate_context(primary_of(dev));
    return leave(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_device(dev)) {
        return leave(CUDA_ERROR_INVALID_DEVICE);
    }
    if (flags == NULL || active == NULL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *flags = CU_CTX_SCHED_AUTO;
    *active = primary_of(dev)->is_active;
    return leave(CUDA_SUCCESS);
}
