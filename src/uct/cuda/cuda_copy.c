/* cuda_copy: copies on a worker's streams, waking it at their end, and staging buffers. */
#include <uct/cuda/cuda_driver.h>

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* A context that has failed runs no host function, so a sleeper also looks this often. */
#define FAILURE_CHECK_SECONDS 0.5

/*
 * Unmapping waits for the GPU's earlier work, which may itself be waiting for the transfer. So the
 * transfer's wait has a limit. No event tells of its end.
 */
#define UNMAPPING_PATIENCE_SECONDS 0.25
#define UNMAPPING_POLL_SECONDS 1e-3

typedef struct {
    CUdeviceptr to;
    CUdeviceptr from;
    size_t length;
    CUcontext to_context; /* both are set only between two GPUs */
    CUcontext from_context;
} extent_t;

static ucs_status_t report(CUresult result)
{
    ucs_reason_t reason;
    ucs_status_t status = cuda_check(result, "copying GPU memory", &reason);

    return status == UCS_OK ? UCS_OK : ucs_refuse(status, "%s", reason.text);
}

/* cuMemcpyAsync cannot copy pool or virtual memory to a GPU that has no access to it. */
static void find_contexts(extent_t *extent)
{
    CUcontext to_context;
    ucs_reason_t reason;
    uct_memory_t from;
    uct_memory_t to;

    if (uct_gpu_query((void *)(uintptr_t)extent->to, 1, &to, &reason) == UCS_OK &&
        to.type == UCS_MEMORY_TYPE_CUDA &&
        uct_gpu_query((void *)(uintptr_t)extent->from, 1, &from, &reason) == UCS_OK &&
        from.type == UCS_MEMORY_TYPE_CUDA && from.device != to.device &&
        cuda_context_of(&to, &to_context, &reason) == UCS_OK &&
        cuda_context_of(&from, &extent->from_context, &reason) == UCS_OK) {
        extent->to_context = to_context;
    }
}

static CUresult submit(const extent_t *extent, CUstream stream)
{
    return extent->to_context != NULL
               ? cuda.cuMemcpyPeerAsync(extent->to, extent->to_context, extent->from,
                                        extent->from_context, extent->length, stream)
               : cuda.cuMemcpyAsync(extent->to, extent->from, extent->length, stream);
}

static ucs_status_t copy_now(uct_gpu_t *gpu, const extent_t *extent)
{
    CUresult result = extent->length > 0 ? cuda_enter(gpu->context) : CUDA_SUCCESS;

    if (result == CUDA_SUCCESS && extent->length > 0) {
        cuda_work_begins();
        result = submit(extent, gpu->streams[CUDA_NOW]);
        result = result == CUDA_SUCCESS ? cuda.cuStreamSynchronize(gpu->streams[CUDA_NOW]) : result;
        cuda_work_ends();
        cuda_leave();
    }
    return report(result);
}

ucs_status_t uct_gpu_copy_now(uct_gpu_t *gpu, void *to, const void *from, size_t length)
{
    return copy_now(gpu, &(extent_t){(uintptr_t)to, (uintptr_t)from, .length = length});
}

ucs_status_t uct_gpu_copy_any_now(uct_gpu_t *gpu, void *to, const void *from, size_t length)
{
    extent_t extent = {(uintptr_t)to, (uintptr_t)from, .length = length};

    find_contexts(&extent);
    return copy_now(gpu, &extent);
}

static void keep_event(uct_gpu_t *gpu, CUevent event)
{
    if (gpu->event_count < CUDA_SPARE_EVENTS) {
        gpu->events[gpu->event_count++] = event;
    } else {
        cuda.cuEventDestroy(event);
    }
}

static CUresult enqueue(uct_gpu_t *gpu, uct_gpu_copy_t *copy, CUstream stream,
                        const extent_t *extent)
{
    CUevent event = gpu->event_count > 0 ? gpu->events[--gpu->event_count] : NULL;
    CUresult result =
        event != NULL ? CUDA_SUCCESS : cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = submit(extent, stream);
    if (result == CUDA_SUCCESS && (result = cuda.cuEventRecord(event, stream)) != CUDA_SUCCESS) {
        cuda.cuStreamSynchronize(stream); /* nothing else would tell when the buffers are free */
    }
    if (result != CUDA_SUCCESS) {
        keep_event(gpu, event);
    }
    copy->event = event;
    return result;
}

ucs_status_t uct_gpu_start_copy(uct_gpu_t *gpu, uct_gpu_copy_t *copy, uct_way_t way, void *to,
                                const void *from, size_t length)
{
    extent_t extent = {(uintptr_t)to, (uintptr_t)from, .length = length};
    CUresult result;

    /* An import is mapped for this GPU, wherever its memory is. */
    if (way == UCT_BETWEEN_DEVICES && !cuda_mapping_is_imported(copy->mapping)) {
        find_contexts(&extent);
    }
    cuda_work_begins();
    result = cuda_enter(gpu->context);
    if (result == CUDA_SUCCESS) {
        result = enqueue(gpu, copy, gpu->streams[way], &extent);
        cuda_leave();
    }
    if (result != CUDA_SUCCESS) {
        cuda_work_ends();
        return report(result);
    }
    ucs_list_append(&gpu->copies[way], &copy->link);
    gpu->gpus->copy_count++;
    if (copy->mapping != NULL) {
        cuda_mapping_end_at(copy->mapping, copy->event);
    }
    return UCS_OK;
}

void uct_gpu_await_unmapping(uct_gpu_t *gpu, uct_gpu_copy_t *copy)
{
    copy->deadline = ucs_now() + UNMAPPING_PATIENCE_SECONDS;
    ucs_list_append(&gpu->awaiting, &copy->link);
    gpu->gpus->copy_count++;
}

bool cuda_wait_for_unmapping(void)
{
    double deadline = ucs_now() + UNMAPPING_PATIENCE_SECONDS;

    while (cuda_is_unmapping()) {
        if (ucs_now() > deadline) {
            return false;
        }
        usleep((useconds_t)(UNMAPPING_POLL_SECONDS * 1e6));
    }
    return true;
}

static unsigned end_oldest_wait(uct_gpu_t *gpu)
{
    uct_gpu_copy_t *copy = ucs_container_of(gpu->awaiting.next, uct_gpu_copy_t, link);
    bool is_unmapping = cuda_is_unmapping();

    if (is_unmapping && ucs_now() < copy->deadline) {
        return 0;
    }
    ucs_list_remove(&copy->link);
    gpu->gpus->copy_count--;
    copy->done(copy, is_unmapping ? UCS_ERR_TIMED_OUT : UCS_OK);
    return 1;
}

static uct_gpu_copy_t *oldest_of(uct_gpu_t *gpu, int way)
{
    return ucs_list_is_empty(&gpu->copies[way])
               ? NULL
               : ucs_container_of(gpu->copies[way].next, uct_gpu_copy_t, link);
}

unsigned uct_gpus_progress(uct_gpus_t *gpus)
{
    unsigned work = 0;

    ucs_list_for_each_entry (uct_gpu_t, gpu, &gpus->all, link) {
        for (int way = 0; way < UCT_WAYS; way++) {
            uct_gpu_copy_t *copy = oldest_of(gpu, way);
            CUresult result = copy != NULL ? cuda_query_event(copy->event) : CUDA_ERROR_NOT_READY;

            if (result != CUDA_ERROR_NOT_READY) {
                ucs_list_remove(&copy->link);
                gpus->copy_count--;
                cuda_work_ends();
                gpu->is_awaited[way] = false;
                uct_mapping_return(copy->mapping);
                copy->mapping = NULL;
                keep_event(gpu, copy->event);
                copy->done(copy, report(result));
                work++;
            }
        }
        if (!ucs_list_is_empty(&gpu->awaiting)) {
            work += end_oldest_wait(gpu);
        }
    }
    return work;
}

static void CUDA_CB wake(void *fd)
{
    eventfd_write((int)(intptr_t)fd, 1);
}

/* A host function would stall the copies behind it, so it waits on a stream of its own. */
static bool wake_after(uct_gpu_t *gpu, CUevent event)
{
    CUstream waker = gpu->streams[CUDA_WAKER];
    bool is_set = cuda_enter(gpu->context) == CUDA_SUCCESS;

    if (is_set) {
        is_set = cuda.cuStreamWaitEvent(waker, event, 0) == CUDA_SUCCESS &&
                 cuda.cuLaunchHostFunc(waker, wake, (void *)(intptr_t)gpu->gpus->wakeup.fd) ==
                     CUDA_SUCCESS;
        cuda_leave();
    }
    return is_set;
}

bool uct_gpus_arm(uct_gpus_t *gpus)
{
    double longest_sleep = FAILURE_CHECK_SECONDS;
    bool may_sleep;

    if (gpus->wakeup.fd < 0) {
        gpus->wakeup.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    may_sleep = gpus->wakeup.fd >= 0 && ucs_watch_set(gpus->events, &gpus->wakeup, EPOLLIN);
    ucs_list_for_each_entry (uct_gpu_t, gpu, &gpus->all, link) {
        for (int way = 0; may_sleep && way < UCT_WAYS; way++) {
            uct_gpu_copy_t *copy = oldest_of(gpu, way);

            if (copy != NULL) {
                may_sleep = cuda_query_event(copy->event) == CUDA_ERROR_NOT_READY &&
                            (gpu->is_awaited[way] || wake_after(gpu, copy->event));
                gpu->is_awaited[way] |= may_sleep;
            }
        }
        if (!ucs_list_is_empty(&gpu->awaiting)) {
            longest_sleep = UNMAPPING_POLL_SECONDS;
        }
    }
    ucs_timer_start(gpus->events, &gpus->timer, longest_sleep);
    return may_sleep;
}

/* Host fragments are ordinary pages, which a registration cache and the single copy can take. */
static CUresult allocate_staging(uct_staging_t *staging, bool is_on_gpu)
{
    CUdeviceptr pointer = 0;
    CUresult result;

    if (is_on_gpu) {
        result = cuda.cuMemAlloc(&pointer, staging->size);
        staging->bytes = (void *)(uintptr_t)pointer;
        return result;
    }
    staging->bytes =
        mmap(NULL, staging->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (staging->bytes == MAP_FAILED) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    result = cuda.cuMemHostRegister(staging->bytes, staging->size, 0);
    if (result != CUDA_SUCCESS) {
        munmap(staging->bytes, staging->size);
        return result;
    }
    ucs_rcache_declare(&staging->declared, staging->bytes, staging->size, UCS_LIBRARY_MEMORY);
    return CUDA_SUCCESS;
}

uct_staging_t *uct_staging_take(uct_gpu_t *gpu, bool is_on_gpu)
{
    ucs_list_t *spare = ucs_list_pop(&gpu->staging[is_on_gpu]);
    uct_staging_t *staging;
    CUresult result;

    if (spare != NULL) {
        return ucs_container_of(spare, uct_staging_t, link);
    }
    staging = malloc(sizeof(*staging));
    result = staging != NULL ? cuda_enter(gpu->context) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS) {
        *staging = (uct_staging_t){.size = gpu->gpus->options.staging_size[is_on_gpu],
                                   .home = &gpu->staging[is_on_gpu]};
        result = allocate_staging(staging, is_on_gpu);
        cuda_leave();
    }
    if (result != CUDA_SUCCESS) {
        ucs_reason_t reason;

        cuda_check(result, "allocating a staging fragment (UCX_RNDV_FRAG_SIZE)", &reason);
        ucs_log(is_on_gpu || gpu->warned_of_staging ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                "GPU memory takes a slower route: %s", reason.text);
        gpu->warned_of_staging |= !is_on_gpu;
        free(staging);
        return NULL;
    }
    return staging;
}

static void free_staging(uct_staging_t *staging, bool is_on_gpu, bool is_alive)
{
    if (is_alive && is_on_gpu) {
        cuda.cuMemFree((uintptr_t)staging->bytes);
    } else if (is_alive) {
        cuda.cuMemHostUnregister(staging->bytes);
    }
    if (!is_on_gpu) {
        ucs_rcache_withdraw(&staging->declared);
        munmap(staging->bytes, staging->size);
    }
    free(staging);
}

void cuda_staging_cleanup(uct_gpu_t *gpu, bool is_alive)
{
    for (int is_on_gpu = 0; is_on_gpu < 2; is_on_gpu++) {
        ucs_list_for_each_entry (uct_staging_t, staging, &gpu->staging[is_on_gpu], link) {
            free_staging(staging, is_on_gpu, is_alive);
        }
    }
}
