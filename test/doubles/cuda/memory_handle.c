#include "memory_handle.h"

#include <unistd.h>

struct memory_handle *held_memory(CUmemGenericAllocationHandle handle)
{
    struct memory_handle *memory = (struct memory_handle *)handle;

    if (check_object(memory, MEMORY_HANDLE) != CUDA_SUCCESS || memory->references == 0) {
        refuse("memory handle %#llx is used without a reference to it", handle);
    }
    return memory;
}

void destroy_memory_if_unused(struct memory_handle *memory)
{
    if (memory->references == 0 && memory->mappings == 0) {
        close(memory->fd);
        destroy_object(&memory->object);
    }
}

static CUmemGenericAllocationHandle create_memory(int fd, struct label label,
                                                  CUmemAllocationHandleType types, bool is_imported)
{
    struct memory_handle *memory = create_object(MEMORY_HANDLE, sizeof(*memory), NULL);

    *memory =
        (struct memory_handle){memory->object, fd, label, types, is_imported, .references = 1};
    return (uintptr_t)memory;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
    if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        !is_device_location(&properties->location)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if ((properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *granularity = GRANULARITY;
    return leave(check_properties(prop));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (size == 0 || size % GRANULARITY != 0 || flags != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    CUresult result = check_properties(prop);
    if (result != CUDA_SUCCESS) {
        return leave(result);
    }
    struct label label = {LABEL_MEMORY, prop->location.id, size};
    int fd = create_labelled_backing(label);
    if (fd < 0) {
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    }
    *handle = create_memory(fd, label, prop->requestedHandleTypes, false);
    return leave(CUDA_SUCCESS);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    const struct region *region = region_with((uintptr_t)addr);
    if (region == NULL || region->kind != VIRTUAL_MEMORY) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    region->mapping.handle->references++;
    *handle = (uintptr_t)region->mapping.handle;
    return leave(CUDA_SUCCESS);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    struct memory_handle *memory = held_memory(handle);
    memory->references--;
    destroy_memory_if_unused(memory);
    return leave(CUDA_SUCCESS);
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    const struct memory_handle *memory = held_memory(handle);
    if (handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        handleType != memory->handle_types || flags != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    return leave(export_backing(memory->fd, shareableHandle));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    struct label label = {.kind = LABEL_MEMORY};

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (shHandleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    }
    int fd = import_backing(osHandle, &label);
    if (fd < 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *handle = create_memory(fd, label, shHandleType, true);
    return leave(CUDA_SUCCESS);
}
