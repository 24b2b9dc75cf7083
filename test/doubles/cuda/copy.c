/*
 * Copies, each of which returns as early as the driver's may:
 *
 *                        cuMemcpyAsync     cuMemcpy and the like
 *   device to device     at once           at once, unless SYNC_MEMOPS is set
 *   pageable to device   once staged       once staged, unless SYNC_MEMOPS is set
 *   pinned and device    at once           when done
 *   device to pageable   when done         when done
 *   host to host         when done         when done
 */
#include "queue.h"
#include "region.h"

#include <string.h>

/* One end of a copy. */
struct end {
    enum { PAGEABLE, PINNED, DEVICE } place;
    char *bytes;
    bool syncs_memops;
};

/* Pool and virtual memory are reached only through a device that has access. */
static bool permits(const struct region *region, CUdevice device, CUmemAccess_flags needed)
{
    return region->access == NULL || (region->access->of[device] & needed) == needed;
}

static bool find_end(struct end *end, CUdeviceptr address, size_t size, CUdevice device,
                     CUmemAccess_flags needed)
{
    const struct region *region = region_with(address);

    if (region == NULL) {
        *end = (struct end){PAGEABLE, (char *)address, false};
        return address != 0 && !is_driver_address(address);
    }
    *end = (struct end){region->kind == PINNED_MEMORY ? PINNED : DEVICE,
                        region->bytes + (address - region->base), region->syncs_memops};
    if (!is_mapped(address, size)) {
        return false;
    }
    for (; region != NULL && region->base < address + size;
         region = region_at(region->base + region->size)) {
        if (!permits(region, device, needed)) {
            return false;
        }
    }
    return true;
}

static bool returns_when_done(struct end to, struct end from, bool is_synchronous)
{
    if (to.place == PAGEABLE || (to.place == PINNED && from.place != DEVICE)) {
        return true;
    }
    return is_synchronous &&
           (to.place == PINNED || from.place == PINNED || to.syncs_memops || from.syncs_memops);
}

/* In a copy to or from the host, this process's memory is reached through its own device. */
static CUdevice device_for(CUdeviceptr address, CUdeviceptr other_end, CUstream stream)
{
    const struct region *region = region_with(address);
    const struct region *other = region_with(other_end);

    return region != NULL && !region->is_imported && (other == NULL || other->kind == PINNED_MEMORY)
               ? region->device
               : stream->object.context->device;
}

/* The contexts that a peer copy names. */
struct peers {
    CUcontext to;
    CUcontext from;
};

static CUresult start_copy_between(CUdeviceptr target, CUdeviceptr source, size_t size,
                                   CUstream stream, bool is_synchronous, const struct peers *peers)
{
    CUresult result = resolve_stream(&stream);
    struct end to;
    struct end from;

    if (result != CUDA_SUCCESS || size == 0) {
        return result;
    }
    if (peers != NULL && (check_object(peers->to, CONTEXT) != CUDA_SUCCESS ||
                          check_object(peers->from, CONTEXT) != CUDA_SUCCESS)) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (!find_end(&to, target, size,
                  peers != NULL ? peers->to->device : device_for(target, source, stream),
                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE) ||
        !find_end(&from, source, size,
                  peers != NULL ? peers->from->device : device_for(source, target, stream),
                  CU_MEM_ACCESS_FLAGS_PROT_READ)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    to.syncs_memops |= (stream->object.context->flags & CU_CTX_SYNC_MEMOPS) != 0;
    struct work work = {WORK_COPY, .copy = {to.bytes, from.bytes, size, NULL, is_synchronous}};
    if (returns_when_done(to, from, is_synchronous)) {
        work.delay_us = is_synchronous ? 0 : work_delay_us();
        wait_for_mark(enqueue(stream, work));
        return CUDA_SUCCESS;
    }
    if (from.place == PAGEABLE) {
        work.copy.staging = memcpy(allocate(size), from.bytes, size);
        work.copy.source = work.copy.staging;
    }
    work.delay_us = work_delay_us();
    enqueue(stream, work);
    return CUDA_SUCCESS;
}

static CUresult start_copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream,
                           bool is_synchronous)
{
    return start_copy_between(target, source, size, stream, is_synchronous, NULL);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(start_copy_between(dstDevice, srcDevice, ByteCount, hStream, false,
                                    &(struct peers){dstContext, srcContext}));
}

CUresult cuMemcpyPeer(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                      CUcontext srcContext, size_t ByteCount)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(start_copy_between(dstDevice, srcDevice, ByteCount, CU_STREAM_LEGACY, true,
                                    &(struct peers){dstContext, srcContext}));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(start_copy(dst, src, ByteCount, hStream, false));
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    return leave(start_copy(dst, src, ByteCount, CU_STREAM_LEGACY, true));
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (ByteCount > 0 && region_with(dstDevice) == NULL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    return leave(start_copy(dstDevice, (uintptr_t)srcHost, ByteCount, CU_STREAM_LEGACY, true));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (ByteCount > 0 && region_with(srcDevice) == NULL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    return leave(start_copy((uintptr_t)dstHost, srcDevice, ByteCount, CU_STREAM_LEGACY, true));
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (ByteCount > 0 && (region_with(dstDevice) == NULL || region_with(srcDevice) == NULL)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    return leave(start_copy(dstDevice, srcDevice, ByteCount, CU_STREAM_LEGACY, true));
}
