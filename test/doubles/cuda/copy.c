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

/* Memory of this process is also reached through the device that it is on. */
static bool permits(const struct region *region, CUdevice device, CUmemAccess_flags needed)
{
    return region->access == NULL || (region->access->of[device] & needed) == needed ||
           (!region->is_imported && (region->access->of[region->device] & needed) == needed);
}

static bool find_end(struct end *end, CUdeviceptr address, size_t size, CUstream stream,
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
        if (!permits(region, stream->object.context->device, needed)) {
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

static CUresult start_copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream,
                           bool is_synchronous)
{
    CUresult result = resolve_stream(&stream);
    struct end to;
    struct end from;

    if (result != CUDA_SUCCESS || size == 0) {
        return result;
    }
    if (!find_end(&to, target, size, stream, CU_MEM_ACCESS_FLAGS_PROT_READWRITE) ||
        !find_end(&from, source, size, stream, CU_MEM_ACCESS_FLAGS_PROT_READ)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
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
