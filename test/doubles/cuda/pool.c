/* Pools, and the memory that streams take from them. A pool's own file serves only as its name. */
#include "queue.h"
#include "region.h"

#include <string.h>
#include <unistd.h>

struct CUmemPoolHandle_st {
    struct object object;
    CUdevice device;
    struct access access;
    int fd; /* -1 if it cannot be shared */
    bool is_imported;
    bool is_exported;
    unsigned long long block_id; /* all its allocations count as one block */
};

struct pointer_export {
    ino_t pool_inode;
    struct backing_name backing;
    size_t size;
};

_Static_assert(sizeof(struct pointer_export) <= sizeof(CUmemPoolPtrExportData),
               "the export data hold their fields");

static CUmemoryPool create_pool(enum object_kind kind, CUdevice device, int fd)
{
    CUmemoryPool pool = create_object(kind, sizeof(*pool), NULL);

    pool->device = device;
    pool->access.of[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    pool->fd = fd;
    return pool;
}

static CUmemoryPool default_pool(CUdevice device)
{
    static CUmemoryPool pools[DEVICE_COUNT];

    if (pools[device] == NULL) {
        pools[device] = create_pool(DEFAULT_POOL, device, -1);
    }
    return pools[device];
}

static bool is_pool(CUmemoryPool pool)
{
    return pool != NULL &&
           (pool->object.kind == DEFAULT_POOL || check_object(pool, POOL) == CUDA_SUCCESS);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    int fd = -1;

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (poolProps->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        !is_device_location(&poolProps->location)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (poolProps->handleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        fd = create_labelled_backing((struct label){LABEL_POOL, poolProps->location.id, 0});
        if (fd < 0) {
            return leave(CUDA_ERROR_OUT_OF_MEMORY);
        }
    } else if (poolProps->handleTypes != CU_MEM_HANDLE_TYPE_NONE) {
        return leave(CUDA_ERROR_NOT_SUPPORTED);
    }
    *pool = create_pool(POOL, poolProps->location.id, fd);
    return leave(CUDA_SUCCESS);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_pool(pool) || pool->object.kind == DEFAULT_POOL) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    if (pool->fd >= 0) {
        close(pool->fd);
    }
    destroy_object(&pool->object);
    return leave(CUDA_SUCCESS);
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *map, size_t count)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    return leave(is_pool(pool) ? set_access(&pool->access, map, count) : CUDA_ERROR_INVALID_VALUE);
}

static CUresult map_pool_memory(CUmemoryPool pool, int fd, size_t size, CUdeviceptr *base)
{
    struct region *region = map_region(
        (struct region){POOL_MEMORY, .size = size, .fd = fd, .device = pool->device,
                        .handle_types = pool->fd < 0 ? CU_MEM_HANDLE_TYPE_NONE
                                                     : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                        .is_imported = pool->is_imported, .access = &pool->access, .pool = pool});

    if (region == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (pool->block_id == 0) {
        pool->block_id = region->block_id;
    }
    region->block_id = pool->block_id;
    *base = region->base;
    return CUDA_SUCCESS;
}

static CUresult allocate_from(CUmemoryPool pool, size_t size, CUdeviceptr *base)
{
    if (!is_pool(pool) || pool->is_imported || size == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return map_pool_memory(pool, create_backing(whole_pages(size)), size, base);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    if (result != CUDA_SUCCESS) {
        return leave(result);
    }
    return leave(allocate_from(default_pool(hStream->object.context->device), bytesize, dptr));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    return leave(result == CUDA_SUCCESS ? allocate_from(pool, bytesize, dptr) : result);
}

static void release_in_stream(void *region)
{
    release_region(region);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    CUresult result = resolve_stream(&hStream);
    if (result != CUDA_SUCCESS) {
        return leave(result);
    }
    struct region *region = region_at(dptr);
    if (region == NULL || (region->kind != POOL_MEMORY && region->kind != DEVICE_MEMORY)) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    remove_region(region);
    enqueue(hStream,
            (struct work){WORK_DRIVER_FUNCTION, .function = release_in_stream, .argument = region});
    return leave(CUDA_SUCCESS);
}

CUresult cuMemPoolExportToShareableHandle(void *handle_out, CUmemoryPool pool,
                                          CUmemAllocationHandleType handleType,
                                          unsigned long long flags)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (!is_pool(pool) || pool->fd < 0 || pool->is_imported ||
        handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    pool->is_exported = true;
    return leave(export_backing(pool->fd, handle_out));
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool_out, void *handle,
                                            CUmemAllocationHandleType handleType,
                                            unsigned long long flags)
{
    struct label label = {.kind = LABEL_POOL};

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    if (handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags != 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    int fd = import_backing(handle, &label);
    if (fd < 0) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    *pool_out = create_pool(POOL, label.device, fd);
    (*pool_out)->is_imported = true;
    return leave(CUDA_SUCCESS);
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *shareData_out, CUdeviceptr ptr)
{
    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    const struct region *region = region_at(ptr);
    if (region == NULL || !is_pool(region->pool) || !region->pool->is_exported) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    struct pointer_export fields = {name_of_backing(region->pool->fd).inode,
                                    name_of_backing(region->fd), region->size};
    memset(shareData_out, 0, sizeof(*shareData_out));
    memcpy(shareData_out, &fields, sizeof(fields));
    return leave(CUDA_SUCCESS);
}

CUresult cuMemPoolImportPointer(CUdeviceptr *ptr_out, CUmemoryPool pool,
                                CUmemPoolPtrExportData *shareData)
{
    struct pointer_export fields;

    if (!enter(__func__, NEEDS_INIT)) {
        return refusal;
    }
    memcpy(&fields, shareData, sizeof(fields));
    if (!is_pool(pool) || !pool->is_imported ||
        name_of_backing(pool->fd).inode != fields.pool_inode) {
        return leave(CUDA_ERROR_INVALID_VALUE);
    }
    int fd = open_backing(fields.backing);
    return leave(fd < 0 ? CUDA_ERROR_INVALID_VALUE
                        : map_pool_memory(pool, fd, fields.size, ptr_out));
}
