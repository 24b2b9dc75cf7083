/*
 * cuda_ipc: the driver's calls that map the GPU memory of another process on this host. A plain
 * allocation has a handle. A segment of virtual memory, or a pool, has a descriptor, which is taken
 * from its owner.
 */
#include <uct/cuda/cuda_ipc.h>

#include <sys/syscall.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

static CUmemAccessDesc access_for(const uct_gpu_t *gpu)
{
    return (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, gpu->device},
                             CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

/* The mapping keeps the segment, so its handle is not needed again. */
static CUresult open_segment(cuda_import_t *import, void *descriptor)
{
    CUmemAccessDesc access = access_for(import->gpu);
    size_t size = import->share.size;
    CUmemGenericAllocationHandle segment;
    CUresult result = cuda.cuMemImportFromShareableHandle(&segment, descriptor, CUDA_BY_DESCRIPTOR);
    CUdeviceptr base;

    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = cuda.cuMemAddressReserve(&base, size, 0, 0, 0);
    if (result == CUDA_SUCCESS &&
        (result = cuda.cuMemMap(base, size, 0, segment, 0)) != CUDA_SUCCESS) {
        cuda.cuMemAddressFree(base, size);
    }
    if (result == CUDA_SUCCESS) {
        import->base = base;
        result = cuda.cuMemSetAccess(base, size, &access, 1);
    }
    cuda.cuMemRelease(segment);
    return result;
}

static CUresult open_pool(cuda_import_t *import, void *descriptor)
{
    CUmemAccessDesc access = access_for(import->gpu);
    CUresult result =
        cuda.cuMemPoolImportFromShareableHandle(&import->pool, descriptor, CUDA_BY_DESCRIPTOR, 0);

    if (result == CUDA_SUCCESS &&
        (result = cuda.cuMemPoolSetAccess(import->pool, &access, 1)) != CUDA_SUCCESS) {
        cuda.cuMemPoolDestroy(import->pool);
    }
    return result;
}

static ucs_status_t open_by_descriptor(cuda_import_t *import, ucs_reason_t *reason)
{
    const uct_share_t *share = &import->share;
    int owner = (int)syscall(SYS_pidfd_open, share->owner.pid, 0);
    int fd = owner >= 0 ? (int)syscall(SYS_pidfd_getfd, owner, share->fd, 0) : -1;
    ucs_status_t status;

    if (fd < 0) {
        status = ucs_fail_errno(reason, "taking its descriptor (see kernel.yama.ptrace_scope)");
    } else {
        status = cuda_check((share->sharing == CUDA_WHOLE_POOL ? open_pool : open_segment)(
                                import, (void *)(intptr_t)fd),
                            "importing it", reason);
    }
    ucs_close(&owner);
    ucs_close(&fd);
    return status;
}

static ucs_status_t open_by_handle(cuda_import_t *import, ucs_reason_t *reason)
{
    void *handle = import->share.handle;
    CUdeviceptr base;
    CUresult result = import->parent != NULL
                          ? cuda.cuMemPoolImportPointer(&base, import->parent->pool, handle)
                          : cuda.cuIpcOpenMemHandle(&base, *(CUipcMemHandle *)handle,
                                                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

    import->base = result == CUDA_SUCCESS ? base : 0;
    return cuda_check(result, "opening its IPC handle", reason);
}

ucs_status_t cuda_import_open(cuda_import_t *import, ucs_reason_t *reason)
{
    ucs_status_t status = cuda_check(cuda_enter(import->gpu->context), "using the context", reason);

    if (status == UCS_OK) {
        status = import->share.sharing == UCT_BY_HANDLE || import->parent != NULL
                     ? open_by_handle(import, reason)
                     : open_by_descriptor(import, reason);
        cuda_leave();
    }
    return status;
}

/* Segments and pools belong to no context, and so outlive one. */
void cuda_import_close(const cuda_import_t *import)
{
    bool is_alive = cuda_enter_if_alive(import->gpu);

    if (import->share.sharing == UCT_BY_SEGMENT) {
        cuda.cuMemUnmap(import->base, import->share.size);
        cuda.cuMemAddressFree(import->base, import->share.size);
    } else if (import->share.sharing == CUDA_WHOLE_POOL) {
        cuda.cuMemPoolDestroy(import->pool);
    } else if (is_alive) {
        (import->parent != NULL ? cuda.cuMemFree : cuda.cuIpcCloseMemHandle)(import->base);
    }
    if (is_alive) {
        cuda_leave();
    }
}
