/*
 * cuda_ipc: mapping the GPU memory of another process on this host. A plain allocation has a
 * handle, and stays mapped for later transfers. A segment of virtual memory, or a pool's
 * allocation, has a descriptor, which is taken from its owner; it is unmapped at once, since those
 * come and go.
 */
#include <uct/cuda/cuda_driver.h>

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

enum { MAX_MAPPINGS = 64 };

struct uct_mapping {
    ucs_list_t link;
    uct_gpu_t *gpu;
    uct_share_t share;
    CUdeviceptr base;
    CUmemoryPool pool;
    unsigned users;
};

static CUmemAccessDesc access_for(const uct_gpu_t *gpu)
{
    return (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, gpu->device},
                             CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

/* The mapping keeps the segment, so its handle is not needed again. */
static CUresult import_segment(uct_mapping_t *mapping, void *descriptor)
{
    CUmemAccessDesc access = access_for(mapping->gpu);
    size_t size = mapping->share.size;
    CUmemGenericAllocationHandle segment;
    CUresult result = cuda.cuMemImportFromShareableHandle(&segment, descriptor, CUDA_BY_DESCRIPTOR);

    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = cuda.cuMemAddressReserve(&mapping->base, size, 0, 0, 0);
    if (result == CUDA_SUCCESS) {
        result = cuda.cuMemMap(mapping->base, size, 0, segment, 0);
        if (result == CUDA_SUCCESS &&
            (result = cuda.cuMemSetAccess(mapping->base, size, &access, 1)) != CUDA_SUCCESS) {
            cuda.cuMemUnmap(mapping->base, size);
        }
        if (result != CUDA_SUCCESS) {
            cuda.cuMemAddressFree(mapping->base, size);
        }
    }
    cuda.cuMemRelease(segment);
    return result;
}

static CUresult import_from_pool(uct_mapping_t *mapping, void *descriptor)
{
    CUmemAccessDesc access = access_for(mapping->gpu);
    CUresult result =
        cuda.cuMemPoolImportFromShareableHandle(&mapping->pool, descriptor, CUDA_BY_DESCRIPTOR, 0);

    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = cuda.cuMemPoolSetAccess(mapping->pool, &access, 1);
    if (result == CUDA_SUCCESS) {
        result = cuda.cuMemPoolImportPointer(&mapping->base, mapping->pool,
                                             (CUmemPoolPtrExportData *)mapping->share.handle);
    }
    if (result != CUDA_SUCCESS) {
        cuda.cuMemPoolDestroy(mapping->pool);
    }
    return result;
}

static ucs_status_t import(uct_mapping_t *mapping, ucs_reason_t *reason)
{
    const uct_share_t *share = &mapping->share;
    int owner = -1;
    int fd = -1;
    ucs_status_t status;

    if (share->sharing == UCT_BY_HANDLE) {
        return cuda_check(cuda.cuIpcOpenMemHandle(&mapping->base,
                                                  *(const CUipcMemHandle *)share->handle,
                                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                          "opening its IPC handle", reason);
    }
    if (share->owner.pid_namespace != mapping->gpu->gpus->process.pid_namespace) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "its owner is in another PID namespace");
    }
    if ((owner = (int)syscall(SYS_pidfd_open, share->owner.pid, 0)) < 0 ||
        (fd = (int)syscall(SYS_pidfd_getfd, owner, share->fd, 0)) < 0) {
        status = ucs_fail_errno(reason, "taking its descriptor (see kernel.yama.ptrace_scope)");
    } else {
        status = cuda_check((share->sharing == UCT_BY_POOL ? import_from_pool : import_segment)(
                                mapping, (void *)(intptr_t)fd),
                            "importing it", reason);
    }
    ucs_close(&owner);
    ucs_close(&fd);
    return status;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it cannot see that a freed mapping has left its list */
/* The context is current, if it is alive. */
static void unmap(uct_mapping_t *mapping, bool is_alive)
{
    if (is_alive && mapping->share.sharing == UCT_BY_HANDLE) {
        cuda.cuIpcCloseMemHandle(mapping->base);
    } else if (is_alive && mapping->share.sharing == UCT_BY_POOL) {
        cuda.cuMemFree(mapping->base);
        cuda.cuMemPoolDestroy(mapping->pool);
    } else if (is_alive) {
        cuda.cuMemUnmap(mapping->base, mapping->share.size);
        cuda.cuMemAddressFree(mapping->base, mapping->share.size);
    }
    ucs_list_remove(&mapping->link);
    free(mapping);
}

/* An earlier allocation at the same addresses has been freed, and would be in the way. */
static bool is_replaced(const uct_share_t *old, const uct_share_t *share)
{
    return uct_processes_are_same(&old->owner, &share->owner) &&
           old->base < share->base + share->size && share->base < old->base + old->size;
}

/* Keeps fewer than `limit` idle mappings. False if it has unmapped none. */
static bool make_room(uct_gpu_t *gpu, const uct_share_t *share, unsigned limit)
{
    bool has_unmapped = false;
    unsigned rank = 0;

    ucs_list_for_each_entry (uct_mapping_t, mapping, &gpu->mappings, link) {
        if (mapping->users == 0 && (++rank >= limit || is_replaced(&mapping->share, share))) {
            unmap(mapping, true);
            has_unmapped = true;
        }
    }
    return has_unmapped;
}

static ucs_status_t map(uct_gpu_t *gpu, const uct_share_t *share, uct_mapping_t **mapping_p,
                        ucs_reason_t *reason)
{
    uct_mapping_t *mapping = malloc(sizeof(*mapping));
    ucs_status_t status = mapping != NULL
                              ? cuda_check(cuda_enter(gpu->context), "using the context", reason)
                              : ucs_fail_memory(reason);

    if (status == UCS_OK) {
        *mapping = (uct_mapping_t){.gpu = gpu, .share = *share};
        make_room(gpu, share, MAX_MAPPINGS);
        status = import(mapping, reason);
        /* A stale mapping may be in the way elsewhere in the driver's block, or hold its memory. */
        if (status != UCS_OK && make_room(gpu, share, 0)) {
            status = import(mapping, reason);
        }
        cuda_leave();
    }
    if (status != UCS_OK) {
        free(mapping);
        return status;
    }
    ucs_list_init(&mapping->link);
    *mapping_p = mapping;
    return UCS_OK;
}

static uct_mapping_t *find(uct_gpu_t *gpu, const uct_share_t *share)
{
    ucs_list_for_each_entry (uct_mapping_t, mapping, &gpu->mappings, link) {
        const uct_share_t *known = &mapping->share;

        if (memcmp(known, share, offsetof(uct_share_t, fd)) == 0 &&
            memcmp(known->handle, share->handle, sizeof(share->handle)) == 0) {
            return mapping;
        }
    }
    return NULL;
}

ucs_status_t uct_gpu_borrow(uct_gpu_t *gpu, const uct_share_t *share, uint64_t address,
                            size_t length, void **here, uct_mapping_t **mapping_p,
                            ucs_reason_t *reason)
{
    uct_mapping_t *mapping = find(gpu, share);
    ucs_status_t status = UCS_OK;
    uct_memory_t own;

    *mapping_p = NULL;
    if (share->owner.host != gpu->gpus->process.host || share->owner.host == 0) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "it is on another host");
    }
    /* A process cannot open its own handles, and has no need to. */
    if (uct_processes_are_same(&share->owner, &gpu->gpus->process)) {
        *here = (void *)(uintptr_t)address;
        return uct_gpu_query(*here, length, &own, reason) == UCS_OK &&
                       own.type != UCS_MEMORY_TYPE_HOST && own.id == share->id
                   ? UCS_OK
                   : ucs_fail(reason, UCS_ERR_INVALID_ADDR, "it has been freed");
    }
    if (address < share->base || length > share->size ||
        address - share->base > share->size - length) {
        return ucs_fail(reason, UCS_ERR_INVALID_ADDR, "it is outside its allocation");
    }
    if (mapping != NULL || (status = map(gpu, share, &mapping, reason)) == UCS_OK) {
        ucs_list_remove(&mapping->link);
        ucs_list_append(gpu->mappings.next, &mapping->link);
        mapping->users++;
        *here = (void *)(uintptr_t)(mapping->base + (address - share->base));
        *mapping_p = mapping;
    }
    return status;
}

static void unmap_from_outside(uct_mapping_t *mapping)
{
    bool is_alive = cuda_enter_if_alive(mapping->gpu);

    unmap(mapping, is_alive);
    if (is_alive) {
        cuda_leave();
    }
}

void uct_mapping_return(uct_mapping_t *mapping)
{
    if (mapping != NULL && --mapping->users == 0 &&
        (mapping->share.sharing != UCT_BY_HANDLE || !mapping->gpu->gpus->options.keeps_mappings)) {
        unmap_from_outside(mapping);
    }
}

void uct_gpus_forget(uct_gpus_t *gpus, const uct_process_t *owner)
{
    ucs_list_for_each_entry (uct_gpu_t, gpu, &gpus->all, link) {
        ucs_list_for_each_entry (uct_mapping_t, mapping, &gpu->mappings, link) {
            if (mapping->users == 0 && uct_processes_are_same(&mapping->share.owner, owner)) {
                unmap_from_outside(mapping);
            }
        }
    }
}

void cuda_mappings_cleanup(uct_gpu_t *gpu, bool is_alive)
{
    ucs_list_for_each_entry (uct_mapping_t, mapping, &gpu->mappings, link) {
        unmap(mapping, is_alive);
    }
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
