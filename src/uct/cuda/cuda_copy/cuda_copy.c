/* cuda_copy: copies on a worker's streams, and waking a sleeper at their end. */
#include <uct/cuda/cuda_driver.h>

#include <sys/eventfd.h>

/* A context that has failed runs no host function, so a sleeper also looks this often. */
#define FAILURE_CHECK_SECONDS 0.5

static ucs_status_t report(CUresult result, const char *action)
{
    ucs_reason_t reason;
    ucs_status_t status = cuda_check(result, action, &reason);

    return status == UCS_OK ? UCS_OK : ucs_refuse(status, "%s", reason.text);
}

ucs_status_t uct_gpu_copy_now(uct_gpu_t *gpu, void *to, const void *from, size_t length)
{
    CUresult result = length > 0 ? cuda_enter(gpu->context) : CUDA_SUCCESS;

    if (result == CUDA_SUCCESS && length > 0) {
        result = cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, gpu->streams[CUDA_NOW]);
        result = result == CUDA_SUCCESS ? cuda.cuStreamSynchronize(gpu->streams[CUDA_NOW]) : result;
        cuda_leave();
    }
    return report(result, "copying GPU memory");
}

static void keep_event(uct_gpu_t *gpu, CUevent event)
{
    if (gpu->event_count < CUDA_SPARE_EVENTS) {
        gpu->events[gpu->event_count++] = event;
    } else {
        cuda.cuEventDestroy(event);
    }
}

static CUresult enqueue(uct_gpu_t *gpu, uct_gpu_copy_t *copy, CUstream stream, void *to,
                        const void *from, size_t length)
{
    CUevent event = gpu->event_count > 0 ? gpu->events[--gpu->event_count] : NULL;
    CUresult result =
        event != NULL ? CUDA_SUCCESS : cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, stream);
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
    CUresult result = cuda_enter(gpu->context);

    if (result == CUDA_SUCCESS) {
        result = enqueue(gpu, copy, gpu->streams[way], to, from, length);
        cuda_leave();
    }
    if (result == CUDA_SUCCESS) {
        ucs_list_append(&gpu->copies[way], &copy->link);
        gpu->gpus->copy_count++;
    }
    return report(result, "copying GPU memory");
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

    ucs_list_for_each (link, &gpus->all) {
        uct_gpu_t *gpu = cuda_gpu_at(link);

        for (int way = 0; way < UCT_WAYS; way++) {
            uct_gpu_copy_t *copy = oldest_of(gpu, way);
            CUresult result = copy != NULL ? cuda_query_event(copy->event) : CUDA_ERROR_NOT_READY;

            if (result != CUDA_ERROR_NOT_READY) {
                ucs_list_remove(&copy->link);
                gpus->copy_count--;
                gpu->is_awaited[way] = false;
                keep_event(gpu, copy->event);
                copy->done(copy, report(result, "copying GPU memory"));
                work++;
            }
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
    bool may_sleep;

    if (gpus->wakeup.fd < 0) {
        gpus->wakeup.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    may_sleep = gpus->wakeup.fd >= 0 && ucs_watch_set(gpus->events, &gpus->wakeup, EPOLLIN);
    ucs_list_for_each (link, &gpus->all) {
        uct_gpu_t *gpu = cuda_gpu_at(link);

        for (int way = 0; may_sleep && way < UCT_WAYS; way++) {
            uct_gpu_copy_t *copy = oldest_of(gpu, way);

            if (copy != NULL) {
                may_sleep = cuda_query_event(copy->event) == CUDA_ERROR_NOT_READY &&
                            (gpu->is_awaited[way] || wake_after(gpu, copy->event));
                gpu->is_awaited[way] |= may_sleep;
            }
        }
    }
    ucs_timer_start(gpus->events, &gpus->timer, FAILURE_CHECK_SECONDS);
    return may_sleep;
}
