/* The allocations that belong to a context. */
#include "region.h"

#include <string.h>

static CUresult allocate_in_context(enum region_kind kind, size_t size, CUdeviceptr *base)
{
    if (size == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    int fd = kind == DEVICE_MEMORY ? create_backing(whole_pages(size)) : -1;
    CUcontext context = current_context();
    const struct region *region = map_region((struct region){
        kind, .size = size, .fd = fd, .device = context->device, .context = context});
    if (region == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *base = region->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(allocate_in_context(DEVICE_MEMORY, bytesize, dptr));
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    return leave(allocate_in_context(MANAGED_MEMORY, bytesize, dptr));
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    const unsigned known_flags =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    CUdeviceptr base;

    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if ((Flags & ~known_flags) != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    CUresult result = allocate_in_context(PINNED_MEMORY, bytesize, &base);
    if (result == CUDA_SUCCESS) {
        *pp = (void *)base;
    }
    return leave(result);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (dptr == 0) {
        return leave(CUDA_SUCCESS);
    }
    struct region *region = region_at(dptr);
    if (region == NULL || (region->kind != DEVICE_MEMORY && region->kind != MANAGED_MEMORY &&
                           region->kind != POOL_MEMORY)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    bool is_pooled = region->kind == POOL_MEMORY;
    if (number_setting("CUDA_DOUBLE_SPOIL_FREED", 0) != 0) {
        memset(region->bytes, '?', region->size);
    }
    free_region(region);
    if (!is_pooled) {
        wait_for_device();
    }
    return leave(CUDA_SUCCESS);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned int Flags)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (bytesize == 0 ||
        (Flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP)) != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (region_with((uintptr_t)p) != NULL) {
        return leave(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    }
    CUcontext context = current_context();
    add_region((struct region){PINNED_MEMORY, (uintptr_t)p, bytesize, p, -1, context->device,
                               context, .is_registered = true});
    return leave(CUDA_SUCCESS);
}

static CUresult free_pinned(void *bytes, bool is_registered)
{
    struct region *region = region_at((uintptr_t)bytes);

    if (region == NULL || region->kind != PINNED_MEMORY || region->is_registered != is_registered) {
        return is_registered ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE;
    }
    free_region(region);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p)
{
    return enter(__func__, NEEDS_CONTEXT) ? leave(free_pinned(p, true)) : refusal;
}

CUresult cuMemFreeHost(void *p)
{
    return enter(__func__, NEEDS_CONTEXT) ? leave(free_pinned(p, false)) : refusal;
}
