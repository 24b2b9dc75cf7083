/* GPU memory by its address: what it is, which GPU has it, and allocating it. */
#include <uct/cuda/cuda_driver.h>

#define TOO_OLD "GPU memory takes the driver of CUDA 12 or later"

/* The driver writes flags as one byte or as four. */
typedef struct {
    unsigned is_synchronous;
    unsigned has_handle;
    unsigned long long handle_types;
} traits_t;

/* Without `has_traits`, it skips the attributes that mean nothing for pinned and managed memory. */
static CUresult read_allocation(CUdeviceptr pointer, uct_memory_t *memory, bool has_traits,
                                traits_t *traits)
{
    enum { COMMON_COUNT = 5 };
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    void *values[] = {&memory->context,        &memory->device,     &memory->base,
                      &memory->size,           &memory->id,         &memory->pool,
                      &traits->is_synchronous, &traits->has_handle, &traits->handle_types};

    return cuda.cuPointerGetAttributes(has_traits ? UCS_ARRAY_LENGTH(names) : COMMON_COUNT, names,
                                       values, pointer);
}

static uct_sharing_t sharing_of(const uct_memory_t *memory, const traits_t *traits)
{
    if (memory->type != UCS_MEMORY_TYPE_CUDA) {
        return UCT_PRIVATE;
    }
    if (traits->has_handle) {
        return UCT_BY_HANDLE;
    }
    if (memory->pool != NULL) {
        return UCT_BY_POOL; /* only an attempt tells whether the pool allows it */
    }
    return traits->handle_types & CUDA_BY_DESCRIPTOR ? UCT_BY_SEGMENT : UCT_PRIVATE;
}

ucs_status_t uct_gpu_query(const void *address, size_t length, uct_memory_t *memory,
                           ucs_reason_t *reason)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    CUdeviceptr pointer = (uintptr_t)address;
    unsigned type = 0;
    unsigned is_managed = 0;
    CUresult result =
        cuda.cuPointerGetAttributes(2, names, (void *[]){&type, &is_managed}, pointer);
    traits_t traits = {0};
    CUcontext current;

    *memory = (uct_memory_t){.type = UCS_MEMORY_TYPE_HOST};
    /* A driver that has not been started, or cannot be, has allocated nothing. */
    if (result == CUDA_SUCCESS
            ? type == 0
            : result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_INVALID_CONTEXT ||
                  cuda.cuCtxGetCurrent(&current) != CUDA_SUCCESS) {
        return UCS_OK;
    }
    if (cuda_is_too_old()) {
        return type == CU_MEMORYTYPE_HOST && !is_managed
                   ? UCS_OK
                   : ucs_fail(reason, UCS_ERR_UNSUPPORTED, TOO_OLD);
    }
    if (result != CUDA_SUCCESS ||
        (result = read_allocation(pointer, memory, type == CU_MEMORYTYPE_DEVICE && !is_managed,
                                  &traits)) != CUDA_SUCCESS) {
        return cuda_check(result, "asking the driver what memory that is", reason);
    }
    if (type == CU_MEMORYTYPE_HOST && !is_managed) {
        return UCS_OK;
    }
    memory->type = is_managed ? UCS_MEMORY_TYPE_CUDA_MANAGED : UCS_MEMORY_TYPE_CUDA;
    memory->sharing = sharing_of(memory, &traits);
    if ((memory->sharing == UCT_BY_SEGMENT || memory->sharing == UCT_BY_POOL) &&
        cuda.cuPointerGetAttribute(&memory->block, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, pointer) !=
            CUDA_SUCCESS) {
        memory->block = 0;
    }
    /* Virtual memory may go on in the next reservation. */
    if (memory->context != NULL && length > memory->base + memory->size - pointer) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM,
                        "%zu bytes at %p run past the end of their GPU allocation", length,
                        address);
    }
    /* With this attribute, the program's blocking copies have really ended when they return. */
    if (!traits.is_synchronous && memory->sharing == UCT_BY_HANDLE && memory->context != NULL &&
        cuda_enter(memory->context) == CUDA_SUCCESS) {
        cuda.cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pointer);
        cuda_leave();
    }
    return UCS_OK;
}

ucs_status_t uct_gpu_allocate(ucs_memory_type_t type, size_t size, void **address,
                              ucs_reason_t *reason)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUdeviceptr pointer = 0;
    CUresult result;

    if (cuda_is_too_old()) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, TOO_OLD);
    }
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    result = type == UCS_MEMORY_TYPE_CUDA
                 ? cuda.cuMemAlloc(&pointer, size)
                 : cuda.cuMemAllocManaged(&pointer, size, CU_MEM_ATTACH_GLOBAL);
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    *address = (void *)(uintptr_t)pointer;
    return cuda_check(result, "allocating in this thread's current GPU context", reason);
}

void uct_gpu_free(void *address)
{
    uct_memory_t memory;
    ucs_reason_t reason;

    if (uct_gpu_query(address, 1, &memory, &reason) == UCS_OK && memory.context != NULL &&
        cuda_enter_context_of(&memory, &reason) == UCS_OK) {
        cuda.cuMemFree((uintptr_t)address);
        cuda_leave();
    }
}

int uct_gpu_export_pages(const uct_memory_t *memory, uintptr_t start, size_t size)
{
    CUresult result = CUDA_ERROR_INVALID_CONTEXT;
    ucs_reason_t reason;
    int fd;

    if (cuda_enter_context_of(memory, &reason) == UCS_OK) {
        result = cuda.cuMemGetHandleForAddressRange(&fd, start, size,
                                                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
        cuda_leave();
    }
    return result == CUDA_SUCCESS ? fd : -1;
}

/* Only a plain allocation has an attribute for it, which uct_gpu_query has set. */
ucs_status_t uct_gpu_synchronize_memops(const uct_memory_t *memory, ucs_reason_t *reason)
{
    enum { SYNC_MEMOPS = 0x80 }; /* CU_CTX_SYNC_MEMOPS, which the header of CUDA 12.0 lacks */
    ucs_status_t status;
    unsigned flags = 0;
    CUresult result;

    if (memory->sharing == UCT_BY_HANDLE) {
        return UCS_OK;
    }
    if (cuda.cuCtxSetFlags == NULL) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED,
                        "virtual and pool memory take the driver of CUDA 12.1 or later");
    }
    status = cuda_enter_context_of(memory, reason);
    if (status != UCS_OK) {
        return status;
    }
    result = cuda.cuCtxGetFlags(&flags);
    if (result == CUDA_SUCCESS && !(flags & SYNC_MEMOPS)) {
        /* CU_CTX_MAP_HOST is deprecated, and always in force. */
        result = cuda.cuCtxSetFlags((flags & ~CU_CTX_MAP_HOST) | SYNC_MEMOPS);
    }
    cuda_leave();
    return cuda_check(result, "setting CU_CTX_SYNC_MEMOPS", reason);
}

size_t uct_gpu_count_shares(const uct_memory_t *memory, const void *address, size_t length)
{
    CUresult result = CUDA_ERROR_INVALID_CONTEXT;
    CUdeviceptr base = 0;
    size_t size = 0;
    ucs_reason_t reason;

    if (memory->sharing == UCT_BY_SEGMENT && cuda_enter_context_of(memory, &reason) == UCS_OK) {
        result = cuda.cuMemGetAddressRange(&base, &size, (uintptr_t)address);
        cuda_leave();
    }
    return result == CUDA_SUCCESS ? ((uintptr_t)address - base + length + size - 1) / size : 1;
}

size_t uct_gpu_capacity(const uct_memory_t *memory)
{
    CUdevice device;
    size_t size = 0;

    if (cuda.cuDeviceGet(&device, memory->device) == CUDA_SUCCESS) {
        cuda.cuDeviceTotalMem(&size, device);
    }
    return size;
}

bool uct_gpu_find_current(char *bus_id, size_t room)
{
    CUdevice device;

    return uct_gpu_has_driver() && !cuda_is_too_old() &&
           cuda.cuCtxGetDevice(&device) == CUDA_SUCCESS &&
           cuda.cuDeviceGetPCIBusId(bus_id, (int)room, device) == CUDA_SUCCESS;
}

bool cuda_enter_if_alive(const uct_gpu_t *gpu)
{
    uct_memory_t anchor;
    ucs_reason_t reason;

    return !ucs_events_inherited(gpu->gpus->events) &&
           uct_gpu_query(gpu->anchor, 1, &anchor, &reason) == UCS_OK && anchor.size > 0 &&
           anchor.id == gpu->anchor_id && cuda_enter(gpu->context) == CUDA_SUCCESS;
}
