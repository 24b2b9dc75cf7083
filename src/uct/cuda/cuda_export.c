/* cuda_ipc: describing GPU memory so that another process on this host can map it. */
#include <uct/cuda/cuda_driver.h>

#include <assert.h>
#include <fcntl.h>
#include <ucs/sys/sys.h>

static_assert(sizeof(uct_share_t) == 144, "no padding travels");
static_assert(sizeof(CUipcMemHandle) == sizeof(((uct_share_t *)0)->handle), "a handle fits");
static_assert(sizeof(CUmemPoolPtrExportData) == sizeof(CUipcMemHandle), "so does a pool's");

static CUresult export_segment(uct_share_t *share)
{
    CUmemGenericAllocationHandle segment;
    CUresult result = cuda.cuMemRetainAllocationHandle(&segment, (void *)(uintptr_t)share->base);

    if (result == CUDA_SUCCESS) {
        result = cuda.cuMemExportToShareableHandle(&share->fd, segment, CUDA_BY_DESCRIPTOR, 0);
        cuda.cuMemRelease(segment);
    }
    return result;
}

static CUresult export_from_pool(CUmemoryPool pool, uct_share_t *share)
{
    CUresult result =
        cuda.cuMemPoolExportToShareableHandle(&share->fd, pool, CUDA_BY_DESCRIPTOR, 0);

    if (result == CUDA_SUCCESS &&
        (result = cuda.cuMemPoolExportPointer((CUmemPoolPtrExportData *)share->handle,
                                              share->base)) != CUDA_SUCCESS) {
        ucs_close(&share->fd);
    }
    return result;
}

/* A pointer's own attributes may give the reservation around what is exported. */
static CUresult export(const uct_memory_t *memory, CUdeviceptr pointer, uct_share_t *share)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result = cuda.cuMemGetAddressRange(&base, &size, pointer);

    if (result != CUDA_SUCCESS) {
        return result;
    }
    share->base = base;
    share->size = size;
    if (memory->sharing == UCT_BY_HANDLE) {
        return cuda.cuIpcGetMemHandle((CUipcMemHandle *)share->handle, base);
    }
    return memory->sharing == UCT_BY_POOL ? export_from_pool(memory->pool, share)
                                          : export_segment(share);
}

const char *uct_gpu_obstacle(const uct_memory_t *memory, const uct_process_t *self,
                             const uct_process_t *peer)
{
    if (self->host == 0 || (peer != NULL && peer->host != self->host)) {
        return "the peer is on another host";
    }
    if (memory->sharing == UCT_PRIVATE) {
        return memory->type == UCS_MEMORY_TYPE_CUDA_MANAGED
                   ? "managed memory has no IPC handle"
                   : "this memory has no IPC handle, and was not created as shareable";
    }
    /* It could not see our gate, or our descriptors. */
    return peer != NULL && peer->pid_namespace != self->pid_namespace
               ? "the peer is in another PID namespace"
               : NULL;
}

ucs_status_t uct_gpu_share(const uct_process_t *self, const uct_process_t *peer,
                           const void *address, size_t *length, uct_share_t *share,
                           ucs_reason_t *reason)
{
    CUdeviceptr pointer = (uintptr_t)address;
    uct_memory_t memory;
    ucs_status_t status = uct_gpu_query(address, *length, &memory, reason);
    CUresult result;

    *share = (uct_share_t){*self,       memory.id,      memory.block, memory.base,
                           memory.size, memory.sharing, .fd = -1};
    if (status != UCS_OK ||
        (peer != NULL && self->host != 0 && uct_processes_are_same(self, peer))) {
        return status;
    }
    if (uct_gpu_obstacle(&memory, self, peer) != NULL) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "%s", uct_gpu_obstacle(&memory, self, peer));
    }
    status = cuda_enter_context_of(&memory, reason);
    if (status != UCS_OK) {
        return status;
    }
    result = export(&memory, pointer, share);
    cuda_leave();
    if (result == CUDA_SUCCESS) {
        *length = ucs_min(*length, share->base + share->size - pointer);
    } else {
        share->fd = -1;
    }
    if (share->fd >= 0) {
        fcntl(share->fd, F_SETFD, FD_CLOEXEC); /* the driver does not promise it */
    }
    return cuda_check(result,
                      memory.sharing == UCT_BY_POOL
                          ? "its pool was not created as shareable, as cudaMallocAsync's own is not"
                          : "getting its IPC handle",
                      reason);
}
