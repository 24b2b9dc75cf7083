/* Sharing the memory of cuMemAlloc with other processes. */
#include "queue.h"
#include "region.h"

#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(struct ipc_handle) <= sizeof(CUipcMemHandle), "a handle holds its fields");

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    const struct region *region = region_at(dptr);
    if (region == NULL || region->kind != DEVICE_MEMORY) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    /* With its padding zeroed, since callers may compare handles. */
    union {
        CUipcMemHandle opaque;
        struct ipc_handle fields;
    } handle = {0};
    handle.fields.backing = name_of_backing(region->fd);
    handle.fields.base = region->base;
    handle.fields.size = region->size;
    handle.fields.device = region->device;
    *pHandle = handle.opaque;
    return leave(CUDA_SUCCESS);
}

static bool is_from_process(const struct region *region, pid_t pid)
{
    return region->kind == IPC_MAPPING && region->ipc.handle.backing.pid == pid;
}

static struct region *mapping_of(const struct ipc_handle *handle)
{
    for (struct region *region = regions; region != NULL; region = region->next) {
        if (is_from_process(region, handle->backing.pid) && region->context == current_context() &&
            region->ipc.handle.backing.inode == handle->backing.inode) {
            return region;
        }
    }
    return NULL;
}

static CUresult check_against_open_mappings(const struct ipc_handle *handle)
{
    CUcontext context = current_context();

    for (const struct region *region = regions; region != NULL; region = region->next) {
        const struct ipc_handle *other = &region->ipc.handle;

        if (!is_from_process(region, handle->backing.pid)) {
            continue;
        }
        if (other->backing.inode != handle->backing.inode &&
            other->base < handle->base + handle->size && handle->base < other->base + other->size) {
            return CUDA_ERROR_ALREADY_MAPPED;
        }
        /* One context on each device may open what one device of a process exports. */
        if (other->device == handle->device && region->context != context &&
            region->context->device == context->device) {
            return CUDA_ERROR_INVALID_CONTEXT;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult open_handle(const struct ipc_handle *handle, CUdeviceptr *base)
{
    int fd = open_backing(handle->backing);

    if (fd < 0) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    CUresult result = check_against_open_mappings(handle);
    if (result != CUDA_SUCCESS) {
        close(fd);
        return result;
    }
    struct region *region = mapping_of(handle);
    if (region != NULL) {
        close(fd);
    } else {
        region = map_region((struct region){IPC_MAPPING, .size = handle->size, .fd = fd,
                                            .device = handle->device, .context = current_context(),
                                            .is_imported = true, .ipc.handle = *handle});
    }
    if (region == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->ipc.opens++;
    *base = region->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    struct ipc_handle fields;

    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    if (Flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    memcpy(&fields, &handle, sizeof(fields));
    if (fields.backing.pid == getpid()) {
        return leave(CUDA_ERROR_INVALID_CONTEXT);
    }
    return leave(open_handle(&fields, pdptr));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    if (!enter(__func__, NEEDS_CONTEXT)) {
        return refusal;
    }
    struct region *region = region_at(dptr);
    if (region == NULL || region->kind != IPC_MAPPING) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    /* The mapping stays in the way during the wait, which must not hide a copy that is under way.
     */
    if (region->ipc.opens == 1 && !is_being_copied(region->bytes, region->size)) {
        wait_for_device();
    }
    if (--region->ipc.opens == 0) {
        free_region(region);
    }
    return leave(CUDA_SUCCESS);
}
