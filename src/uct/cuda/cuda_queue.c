/* Copies and kernels on a stream of our own, in memory that a host's processes share. */
#include <uct/cuda/cuda_driver.h>
#include <uct/gpu_work.h>

#include <stdlib.h>
#include <ucs/sys/lock.h>

/* Enough threads to fill the largest GPU. The kernel gives each as many elements as it must. */
enum { THREADS_PER_BLOCK = 256, MOST_BLOCKS = 2048 };

struct uct_gpu_queue {
    uct_gpu_t *gpu;
    CUstream stream;
    CUfunction kernel;
    uct_mapping_t **mappings;
    size_t mapping_count;
    bool is_busy;
};

/* A module lasts as long as its context, since unloading one can wait for the whole device. */
typedef struct module {
    struct module *next;
    unsigned long long context_id;
    CUresult result;
    CUfunction kernel;
} module_t;

static ucs_process_lock_t modules_lock;
static module_t *modules;

CUresult cuda_load_kernel(CUcontext context, const char *ptx, CUfunction *kernel)
{
    unsigned long long id;
    CUresult result = cuda.cuCtxGetId(context, &id);
    module_t *module;
    CUmodule loaded;

    if (result != CUDA_SUCCESS) {
        return result;
    }
    ucs_process_lock(&modules_lock);
    for (module = modules; module != NULL && module->context_id != id; module = module->next) {
    }
    if (module == NULL && (module = malloc(sizeof(*module))) != NULL) {
        *module = (module_t){modules, id, cuda.cuModuleLoadData(&loaded, ptx), NULL};
        if (module->result == CUDA_SUCCESS) {
            module->result = cuda.cuModuleGetFunction(&module->kernel, loaded, "run");
        }
        modules = module;
    }
    ucs_process_unlock(&modules_lock);
    *kernel = module != NULL ? module->kernel : NULL;
    return module != NULL ? module->result : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The program's streams may be waiting for this one, so it goes first. */
static ucs_status_t set_up(uct_gpu_queue_t *queue, const char *ptx, size_t bytes, void **memory,
                           ucs_reason_t *reason)
{
    ucs_status_t status = cuda_check(cuda_load_kernel(queue->gpu->context, ptx, &queue->kernel),
                                     "loading the kernel", reason);
    int highest = 0;
    int lowest;

    cuda.cuCtxGetStreamPriorityRange(&lowest, &highest);
    if (status == UCS_OK) {
        status = cuda_check(
            cuda.cuStreamCreateWithPriority(&queue->stream, CU_STREAM_NON_BLOCKING, highest),
            "creating a stream", reason);
    }
    if (status == UCS_OK &&
        (status = uct_gpu_allocate(UCS_MEMORY_TYPE_CUDA, bytes, memory, reason)) != UCS_OK) {
        cuda.cuStreamDestroy(queue->stream);
    }
    return status;
}

ucs_status_t uct_gpu_queue_open(uct_gpu_t *gpu, const char *ptx, size_t bytes,
                                uct_gpu_queue_t **queue_p, void **memory, ucs_reason_t *reason)
{
    uct_gpu_queue_t *queue = calloc(1, sizeof(*queue));
    ucs_status_t status = queue != NULL
                              ? cuda_check(cuda_enter(gpu->context), "using its context", reason)
                              : ucs_fail_memory(reason);

    if (status == UCS_OK) {
        queue->gpu = gpu;
        status = set_up(queue, ptx, bytes, memory, reason);
        cuda_leave();
    }
    if (status != UCS_OK) {
        free(queue);
        return status;
    }
    *queue_p = queue;
    return UCS_OK;
}

static void set_busy(uct_gpu_queue_t *queue, bool is_busy)
{
    if (is_busy && !queue->is_busy) {
        cuda_work_begins();
    } else if (!is_busy && queue->is_busy) {
        cuda_work_ends();
    }
    queue->is_busy = is_busy;
}

void uct_gpu_queue_close(uct_gpu_queue_t *queue)
{
    set_busy(queue, false);
    while (queue->mapping_count > 0) {
        uct_mapping_return(queue->mappings[--queue->mapping_count]);
    }
    if (cuda_enter_if_alive(queue->gpu)) {
        cuda.cuStreamDestroy(queue->stream);
        cuda_leave();
    }
    free(queue->mappings);
    free(queue);
}

uct_gpu_t *uct_gpu_queue_gpu(const uct_gpu_queue_t *queue)
{
    return queue->gpu;
}

ucs_status_t uct_gpu_queue_map(uct_gpu_queue_t *queue, const uct_share_t *share, void **here,
                               ucs_reason_t *reason)
{
    uct_mapping_t **mappings =
        reallocarray(queue->mappings, queue->mapping_count + 1, sizeof(uct_mapping_t *));
    uct_mapping_t *mapping = NULL;
    uct_memory_t memory;
    ucs_status_t status;

    if (mappings == NULL) {
        return ucs_fail_memory(reason);
    }
    queue->mappings = mappings;
    do {
        status =
            uct_gpu_borrow(queue->gpu, share, share->base, share->size, here, &mapping, reason);
    } while (status == UCS_ERR_BUSY && cuda_wait_for_unmapping());
    if (status != UCS_OK) {
        return status;
    }
    mappings[queue->mapping_count++] = mapping;
    if (!cuda_mapping_is_imported(mapping) && (uct_gpu_query(*here, 1, &memory, reason) != UCS_OK ||
                                               memory.context != queue->gpu->context)) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "it is in another context of this process");
    }
    return status;
}

static ucs_status_t report(CUresult result, const char *action)
{
    ucs_reason_t reason;
    ucs_status_t status = cuda_check(result, action, &reason);

    return status == UCS_OK ? UCS_OK : ucs_refuse(status, "%s", reason.text);
}

ucs_status_t uct_gpu_queue_copy(uct_gpu_queue_t *queue, void *to, const void *from, size_t length)
{
    CUresult result = cuda_enter(queue->gpu->context);

    if (result == CUDA_SUCCESS) {
        set_busy(queue, true);
        result = cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, queue->stream);
        cuda_leave();
    }
    return report(result, "copying GPU memory");
}

ucs_status_t uct_gpu_queue_launch(uct_gpu_queue_t *queue, void *argument, size_t threads)
{
    unsigned blocks = (unsigned)ucs_min(threads / THREADS_PER_BLOCK + 1, MOST_BLOCKS);
    CUresult result = cuda_enter(queue->gpu->context);

    if (result == CUDA_SUCCESS) {
        set_busy(queue, true);
        result = cuda.cuLaunchKernel(queue->kernel, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0,
                                     queue->stream, &argument, NULL);
        cuda_leave();
    }
    return report(result, "launching a kernel");
}

ucs_status_t uct_gpu_queue_test(uct_gpu_queue_t *queue)
{
    CUresult result = cuda_enter(queue->gpu->context);

    if (result == CUDA_SUCCESS) {
        result = cuda.cuStreamQuery(queue->stream);
        cuda_leave();
    }
    set_busy(queue, result == CUDA_ERROR_NOT_READY);
    return result == CUDA_ERROR_NOT_READY ? UCS_INPROGRESS : report(result, "working on the GPU");
}
