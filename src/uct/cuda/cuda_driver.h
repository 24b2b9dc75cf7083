/* The CUDA driver, opened at run time; and what cuda_copy and cuda_ipc share. */
#ifndef UCT_CUDA_CUDA_DRIVER_H
#define UCT_CUDA_CUDA_DRIVER_H

#include <cuda.h>
#include <ucs/sys/library.h>
#include <uct/gpu.h>

/* clang-format off */
#define CUDA_CALLS(X)                                                                             \
    X(cuGetErrorString) X(cuPointerGetAttributes) X(cuPointerSetAttribute) X(cuCtxGetCurrent)     \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxGetId) X(cuCtxGetDevice)                        \
    X(cuCtxGetStreamPriorityRange) X(cuDeviceGet) X(cuDeviceTotalMem) X(cuDeviceGetPCIBusId)      \
    X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)        \
    X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)  \
    X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuEventDestroy) X(cuLaunchHostFunc)       \
    X(cuMemcpyPeerAsync) X(cuPointerGetAttribute) X(cuDeviceGetAttribute) X(cuCtxGetFlags)        \
    X(cuMemcpyAsync) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemHostRegister)                      \
    X(cuMemHostUnregister) X(cuMemAlloc) X(cuMemAllocManaged) X(cuMemFree)                        \
    X(cuMemGetAddressRange) X(cuMemGetHandleForAddressRange) X(cuIpcGetMemHandle)                 \
    X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuMemRetainAllocationHandle)                   \
    X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) X(cuMemAddressReserve)      \
    X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemRelease)               \
    X(cuMemPoolExportToShareableHandle) X(cuMemPoolExportPointer)                                 \
    X(cuMemPoolImportFromShareableHandle) X(cuMemPoolSetAccess) X(cuMemPoolImportPointer)         \
    X(cuStreamGetCtx) X(cuStreamIsCapturing) X(cuStreamQuery) X(cuStreamWaitValue32)              \
    X(cuMemHostGetDevicePointer) X(cuModuleLoadData) X(cuModuleGetFunction) X(cuLaunchKernel)     \
    X(cuThreadExchangeStreamCaptureMode) X(cuMemPoolDestroy)
/* clang-format on */

typedef struct {
    CUDA_CALLS(UCS_LIBRARY_MEMBER)
    CUresult (*cuCtxSetFlags)(unsigned flags); /* NULL before CUDA 12.1 */
} cuda_driver_t;

extern cuda_driver_t cuda;

/* The streams: one for each direction, one for blocking copies, and one that wakes a worker. */
enum { CUDA_NOW = UCT_WAYS, CUDA_WAKER, CUDA_STREAMS };

enum { CUDA_SPARE_EVENTS = 64 };

#define CUDA_BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

struct uct_gpu {
    ucs_list_t link;
    uct_gpus_t *gpus;
    CUcontext context;
    unsigned long long id; /* a context that is made anew may have the same handle */
    int device;
    double bandwidth;
    void *anchor; /* pinned memory, which the driver forgets when the context is destroyed */
    uint64_t anchor_id;
    CUstream streams[CUDA_STREAMS];
    ucs_list_t copies[UCT_WAYS];
    bool is_awaited[UCT_WAYS]; /* the end of the oldest copy will wake the worker */
    unsigned event_count;
    CUevent events[CUDA_SPARE_EVENTS];
    ucs_list_t staging[2];
    bool warned_of_staging;
    ucs_list_t awaiting; /* copies that wait for old mappings to go */
    bool uses_sweeper;
};

/* Turns the driver's result into a status and a reason. */
ucs_status_t cuda_check(CUresult result, const char *action, ucs_reason_t *reason);

/* The memory's own context; if it has none, one that the program has on its device. */
ucs_status_t cuda_context_of(const uct_memory_t *memory, CUcontext *context, ucs_reason_t *reason);

/* An older driver fills the table only so far that pointers can be told apart. */
static inline bool cuda_is_too_old(void)
{
    return cuda.cuMemPoolDestroy == NULL;
}

/* Enter and leave do not nest. All four keep our calls from spoiling a thread's graph capture. */
CUresult cuda_enter(CUcontext context);
ucs_status_t cuda_enter_context_of(const uct_memory_t *memory, ucs_reason_t *reason);
void cuda_leave(void);
CUresult cuda_query_event(CUevent event);

/* In the current context. The driver compiles it at the first call, and may wait for the device. */
CUresult cuda_load_kernel(CUcontext context, const char *ptx, CUfunction *kernel);

/* As cuda_enter, but false in a forked child, or if the context has been destroyed. */
bool cuda_enter_if_alive(const uct_gpu_t *gpu);

/* With a context that is gone, it only frees our own records. */
void cuda_staging_cleanup(uct_gpu_t *gpu, bool is_alive);

/* For a set-up that may block, after UCS_ERR_BUSY. False if the old mappings do not go soon. */
bool cuda_wait_for_unmapping(void);

/* cuda_watchdog.c */
typedef struct cuda_watchdog cuda_watchdog_t;

/* These bracket work on a stream of our own, which a held stream may be waiting for. */
void cuda_work_begins(void);
void cuda_work_ends(void);
/* For one worker's holds. NULL, with errno set, if it fails. */
cuda_watchdog_t *cuda_watchdog_start(void);
void cuda_watchdog_count_held(cuda_watchdog_t *watchdog, int change);
/* A forked child has no thread to stop. */
void cuda_watchdog_stop(cuda_watchdog_t *watchdog, bool is_inherited);

/* cuda_mapping.c */
/* False for this process's own memory, and for NULL. */
bool cuda_mapping_is_imported(const uct_mapping_t *mapping);
/* Lets the owner have its memory back at that event, which must last until uct_mapping_return. */
void cuda_mapping_end_at(uct_mapping_t *mapping, CUevent event);
bool cuda_is_unmapping(void);
/* Waits until what this worker has left mapped is unmapped. */
void cuda_mappings_cleanup(uct_gpu_t *gpu);

#endif
