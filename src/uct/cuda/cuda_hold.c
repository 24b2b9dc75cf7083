/*
 * Holding a stream. A host function tells the worker that the stream has got there, and the stream
 * then waits for a word of pinned memory to reach a value.
 *
 * Nothing tells when a stream has finished with its word. So words only count up, which keeps an
 * earlier wait satisfied when a word is used again, and they last as long as the process.
 */
#include <uct/cuda/cuda_driver.h>
#include <uct/gpu_work.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>

/* A context that has failed runs no host function, so its events are asked this often. */
#define FAILURE_CHECK_SECONDS 0.5

enum { HOLDS_PER_BLOCK = 256 };

/* The holds of one context. */
typedef struct pool {
    struct pool *next;
    unsigned long long context_id;
    ucs_list_t spare;
} pool_t;

struct uct_hold {
    ucs_list_t link;
    pool_t *pool;
    uct_holds_t *holds; /* NULL once it is released */
    void *owner;
    bool keeps_stream;
    bool is_queued; /* its host function has yet to run */
    _Atomic uint32_t *word;
    CUdeviceptr word_on_gpu;
    CUevent event;
};

/* For every list of holds. A host function takes it, so its holders never call the driver. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pool_t *pools;

static void move_to(ucs_list_t *list, uct_hold_t *hold)
{
    ucs_list_remove(&hold->link);
    ucs_list_append(list, &hold->link);
}

static void CUDA_CB note_reached(void *argument)
{
    uct_hold_t *hold = argument;

    pthread_mutex_lock(&lock);
    hold->is_queued = false;
    if (hold->holds == NULL) {
        move_to(&hold->pool->spare, hold);
    } else if (ucs_list_is_linked(&hold->link)) {
        move_to(&hold->holds->reached, hold);
        eventfd_write(hold->holds->bell.fd, 1);
    }
    pthread_mutex_unlock(&lock);
}

static uct_hold_t *pop(ucs_list_t *list)
{
    ucs_list_t *link;

    pthread_mutex_lock(&lock);
    link = ucs_list_pop(list);
    pthread_mutex_unlock(&lock);
    return link != NULL ? ucs_container_of(link, uct_hold_t, link) : NULL;
}

static unsigned on_bell(ucs_watch_t *bell, uint32_t events)
{
    uct_holds_t *holds = ucs_container_of(bell, uct_holds_t, bell);
    unsigned work = 0;
    eventfd_t rings;

    (void)events;
    eventfd_read(bell->fd, &rings);
    for (uct_hold_t *hold; (hold = pop(&holds->reached)) != NULL; work++) {
        holds->on_reached(hold->owner, UCS_OK);
    }
    return work;
}

/* A context's failure stays, so each in turn is the oldest that waits. */
static void check_for_failure(ucs_timer_t *timer)
{
    uct_holds_t *holds = ucs_container_of(timer, uct_holds_t, timer);

    for (;;) {
        ucs_reason_t reason;
        uct_hold_t *hold;
        CUresult result;

        pthread_mutex_lock(&lock);
        hold = ucs_list_is_empty(&holds->waiting)
                   ? NULL
                   : ucs_container_of(holds->waiting.next, uct_hold_t, link);
        pthread_mutex_unlock(&lock);
        if (hold == NULL) {
            return;
        }
        result = cuda_query_event(hold->event);
        if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY) {
            ucs_timer_start(holds->events, timer, FAILURE_CHECK_SECONDS);
            return;
        }
        pthread_mutex_lock(&lock);
        ucs_list_remove(&hold->link);
        pthread_mutex_unlock(&lock);
        cuda_check(result, "earlier work on a CUDA stream has failed", &reason);
        holds->on_reached(hold->owner, ucs_refuse(UCS_ERR_IO_ERROR, "%s", reason.text));
    }
}

void uct_holds_init(uct_holds_t *holds, ucs_events_t *events,
                    void (*on_reached)(void *owner, ucs_status_t status))
{
    *holds = (uct_holds_t){events, on_reached, .bell = {-1, 0, on_bell}};
    ucs_timer_init(&holds->timer, check_for_failure);
    ucs_list_init(&holds->waiting);
    ucs_list_init(&holds->reached);
}

void uct_holds_cleanup(uct_holds_t *holds)
{
    ucs_timer_stop(&holds->timer);
    ucs_watch_close(holds->events, &holds->bell);
    if (holds->watchdog != NULL) {
        cuda_watchdog_stop(holds->watchdog, ucs_events_inherited(holds->events));
    }
}

static pool_t *find_pool(unsigned long long context_id)
{
    pool_t *pool;

    pthread_mutex_lock(&lock);
    for (pool = pools; pool != NULL && pool->context_id != context_id; pool = pool->next) {
    }
    if (pool == NULL && (pool = malloc(sizeof(*pool))) != NULL) {
        *pool = (pool_t){pools, context_id, {&pool->spare, &pool->spare}};
        pools = pool;
    }
    pthread_mutex_unlock(&lock);
    return pool;
}

/* The pages are our own, so a release still has its word after the context is destroyed. */
static CUresult grow(pool_t *pool)
{
    struct {
        _Atomic uint32_t words[HOLDS_PER_BLOCK];
        uct_hold_t holds[HOLDS_PER_BLOCK];
    } *block = NULL;
    CUdeviceptr on_gpu = 0;
    ucs_reason_t reason;
    CUresult result;

    if (ucs_map_pages(-1, 0, sizeof(*block), (void **)&block, &reason) != UCS_OK) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    result = cuda.cuMemHostRegister(block, sizeof(*block), CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS &&
        (result = cuda.cuMemHostGetDevicePointer(&on_gpu, block, 0)) != CUDA_SUCCESS) {
        cuda.cuMemHostUnregister(block);
    }
    if (result != CUDA_SUCCESS) {
        munmap(block, sizeof(*block));
        return result;
    }
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < HOLDS_PER_BLOCK; i++) {
        block->holds[i] = (uct_hold_t){
            .pool = pool, .word = &block->words[i], .word_on_gpu = on_gpu + i * sizeof(uint32_t)};
        ucs_list_append(&pool->spare, &block->holds[i].link);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* The event is recorded before the hold is listed, since the worker asks it from then on. */
static CUresult enqueue(uct_hold_t *hold, CUstream stream)
{
    CUresult result = hold->event != NULL
                          ? CUDA_SUCCESS
                          : cuda.cuEventCreate(&hold->event, CU_EVENT_DISABLE_TIMING);

    if (result != CUDA_SUCCESS ||
        (result = cuda.cuEventRecord(hold->event, stream)) != CUDA_SUCCESS) {
        return result;
    }
    pthread_mutex_lock(&lock);
    hold->is_queued = true;
    ucs_list_append(&hold->holds->waiting, &hold->link);
    pthread_mutex_unlock(&lock);
    result = cuda.cuLaunchHostFunc(stream, note_reached, hold);
    if (result != CUDA_SUCCESS) {
        hold->is_queued = false;
    }
    return result == CUDA_SUCCESS && hold->keeps_stream
               ? cuda.cuStreamWaitValue32(stream, hold->word_on_gpu, *hold->word + 1,
                                          CU_STREAM_WAIT_VALUE_GEQ)
               : result;
}

/* The context is current. */
static CUresult find_spare(CUcontext context, uct_hold_t **hold)
{
    unsigned long long id;
    CUresult result = cuda.cuCtxGetId(context, &id);
    pool_t *pool = result == CUDA_SUCCESS ? find_pool(id) : NULL;

    while (result == CUDA_SUCCESS && (pool == NULL || (*hold = pop(&pool->spare)) == NULL)) {
        result = pool != NULL ? grow(pool) : CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result;
}

ucs_status_t uct_holds_prepare(uct_holds_t *holds, ucs_reason_t *reason)
{
    if (cuda_is_too_old()) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED, "that takes the driver of CUDA 12 or later");
    }
    if (holds->watchdog == NULL && (holds->watchdog = cuda_watchdog_start()) == NULL) {
        return ucs_fail_errno(reason, "starting the thread that watches held streams");
    }
    if (holds->bell.fd < 0) {
        holds->bell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }
    return holds->bell.fd >= 0 && ucs_watch_set(holds->events, &holds->bell, EPOLLIN)
               ? UCS_OK
               : ucs_fail_errno(reason, "creating a wake-up descriptor");
}

void uct_holds_watch(uct_holds_t *holds)
{
    ucs_timer_start_once(holds->events, &holds->timer, FAILURE_CHECK_SECONDS);
}

ucs_status_t uct_hold_take(uct_holds_t *holds, const uct_hold_params_t *params, uct_hold_t **hold,
                           ucs_reason_t *reason)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cuda.cuStreamIsCapturing(params->stream, &capture);
    CUfunction kernel;
    CUcontext context;

    *hold = NULL;
    if (result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return ucs_fail(reason, UCS_ERR_UNSUPPORTED,
                        "the stream is being captured, and a graph cannot replay a transfer");
    }
    if (result == CUDA_SUCCESS &&
        (result = cuda.cuStreamGetCtx(params->stream, &context)) == CUDA_SUCCESS &&
        (result = cuda_enter(context)) == CUDA_SUCCESS) {
        if (params->ptx != NULL) {
            /* Whoever needs it reports a failure. */
            cuda_load_kernel(context, params->ptx, &kernel);
        }
        result = find_spare(context, hold);
        if (*hold != NULL) {
            (*hold)->holds = holds;
            (*hold)->owner = params->owner;
            (*hold)->keeps_stream = params->keeps_stream;
            cuda_watchdog_count_held(holds->watchdog, params->keeps_stream);
            result = enqueue(*hold, params->stream);
        }
        cuda_leave();
    }
    return cuda_check(result, "using the stream", reason);
}

void uct_hold_release(uct_hold_t *hold)
{
    if (ucs_events_inherited(hold->holds->events)) {
        return; /* the stream is the parent's, and a thread of that may have had the lock */
    }
    cuda_watchdog_count_held(hold->holds->watchdog, -hold->keeps_stream);
    pthread_mutex_lock(&lock);
    ++*hold->word;
    hold->holds = NULL;
    ucs_list_remove(&hold->link);
    if (!hold->is_queued) {
        ucs_list_append(hold->pool->spare.next, &hold->link);
    }
    pthread_mutex_unlock(&lock);
}
