/*
 * cuda_ipc: a transfer's use of a peer's memory, and the sweeper thread that cleans up after it.
 *
 * The sweeper does what must not wait for a progress call, and what a progress call must not wait
 * for. It lets an owner have its memory back once a copy has ended, and it closes imports. It runs
 * from the first mapping until the last worker that has made one is destroyed.
 */
#include <uct/cuda/cuda_ipc.h>

#include <stdlib.h>
#include <ucs/sys/thread.h>

/* The longest that an owner waits for a peer whose copy has ended, but who makes no progress. */
#define SWEEP_SECONDS 0.05

struct uct_mapping {
    ucs_list_t link; /* in `mappings`, until it has ended */
    uct_gpu_t *gpu;
    cuda_visit_t visit;
    cuda_import_t *import; /* NULL for this process's own memory */
    CUevent event;         /* the end of its copy, if that is known */
};

static ucs_list_t mappings = {&mappings, &mappings}; /* oldest first */

static struct {
    pthread_mutex_t users_mutex; /* is taken before cuda_ipc_mutex */
    unsigned users;
    pthread_t thread;
    pthread_cond_t has_work;
    pthread_cond_t has_closed;
    bool is_dormant;
    bool must_stop;
} sweeper = {PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER,
             .has_closed = PTHREAD_COND_INITIALIZER};

/* The import goes first, since the owner may free the memory as soon as the visit has ended. */
static void end(uct_mapping_t *mapping)
{
    ucs_list_remove(&mapping->link);
    cuda_cache_release(mapping->gpu, mapping->import);
    mapping->import = NULL;
    cuda_visit_end(&mapping->visit);
}

static void end_finished_mappings(void)
{
    ucs_list_for_each_entry (uct_mapping_t, mapping, &mappings, link) {
        if (mapping->event == NULL) {
            continue;
        }
        if (cuda_query_event(mapping->event) == CUDA_ERROR_NOT_READY) {
            return; /* later copies are mostly behind it */
        }
        end(mapping);
    }
}

static void *sweep(void *unused)
{
    bool was_idle = false;

    cuda.cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    pthread_mutex_lock(&cuda_ipc_mutex);
    while (!sweeper.must_stop) {
        bool is_idle;

        end_finished_mappings();
        cuda_close_unvisited_gates();
        is_idle = !cuda_cache_expire() && ucs_list_is_empty(&mappings);
        if (cuda_cache_close_retired()) {
            pthread_cond_broadcast(&sweeper.has_closed);
        } else if (is_idle && was_idle) {
            sweeper.is_dormant = true;
            pthread_cond_wait(&sweeper.has_work, &cuda_ipc_mutex);
            sweeper.is_dormant = false;
            is_idle = false;
        } else {
            ucs_cond_wait_for(&sweeper.has_work, &cuda_ipc_mutex, SWEEP_SECONDS);
        }
        was_idle = is_idle;
    }
    cuda_close_unvisited_gates();
    pthread_mutex_unlock(&cuda_ipc_mutex);
    return unused;
}

static void unlock_for_sweeper(void)
{
    if (sweeper.is_dormant || cuda_cache_has_retired(NULL)) {
        pthread_cond_signal(&sweeper.has_work);
    }
    pthread_mutex_unlock(&cuda_ipc_mutex);
}

static ucs_status_t start_using_sweeper(uct_gpu_t *gpu, ucs_reason_t *reason)
{
    ucs_status_t status = UCS_OK;

    pthread_mutex_lock(&sweeper.users_mutex);
    if (sweeper.users > 0 || ucs_thread_start(&sweeper.thread, "tagwire-gpu", sweep, NULL)) {
        sweeper.users++;
        gpu->uses_sweeper = true;
    } else {
        status = ucs_fail_errno(reason, "starting the thread that unmaps it");
    }
    pthread_mutex_unlock(&sweeper.users_mutex);
    return status;
}

static void stop_using_sweeper(void)
{
    pthread_mutex_lock(&sweeper.users_mutex);
    if (--sweeper.users == 0) {
        pthread_mutex_lock(&cuda_ipc_mutex);
        sweeper.must_stop = true;
        pthread_cond_signal(&sweeper.has_work);
        pthread_mutex_unlock(&cuda_ipc_mutex);
        pthread_join(sweeper.thread, NULL);
        sweeper.must_stop = false;
    }
    pthread_mutex_unlock(&sweeper.users_mutex);
}

/* A process cannot open its own handles, and has no need to. */
static ucs_status_t locate(uct_mapping_t *mapping, const uct_share_t *share, uint64_t address,
                           size_t length, void **here, ucs_reason_t *reason)
{
    ucs_status_t status;
    uct_memory_t own;

    if (uct_processes_are_same(&share->owner, &mapping->gpu->gpus->process)) {
        *here = (void *)(uintptr_t)address;
        return uct_gpu_query(*here, length, &own, reason) == UCS_OK &&
                       own.type != UCS_MEMORY_TYPE_HOST && own.id == share->id
                   ? UCS_OK
                   : ucs_fail(reason, UCS_ERR_INVALID_ADDR, "it has been freed");
    }
    if (share->sharing == UCT_PRIVATE || share->sharing > UCT_BY_POOL || address < share->base ||
        length > share->size || address - share->base > share->size - length) {
        return ucs_fail(reason, UCS_ERR_INVALID_ADDR, "it is outside what is shared");
    }
    status = cuda_cache_take(mapping->gpu, share, &mapping->import, reason);
    if (status == UCS_OK) {
        *here = (void *)(uintptr_t)(mapping->import->base + (address - share->base));
    }
    return status;
}

ucs_status_t uct_gpu_borrow(uct_gpu_t *gpu, const uct_share_t *share, uint64_t address,
                            size_t length, void **here, uct_mapping_t **mapping_p,
                            ucs_reason_t *reason)
{
    const uct_process_t *self = &gpu->gpus->process;
    uct_mapping_t *mapping;
    ucs_status_t status;

    *mapping_p = NULL;
    if (share->owner.host != self->host || share->owner.host == 0) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "it is on another host");
    }
    if (!gpu->uses_sweeper && (status = start_using_sweeper(gpu, reason)) != UCS_OK) {
        return status;
    }
    mapping = malloc(sizeof(*mapping));
    if (mapping == NULL) {
        return ucs_fail_memory(reason);
    }
    *mapping = (uct_mapping_t){.gpu = gpu};
    pthread_mutex_lock(&cuda_ipc_mutex);
    ucs_list_append(&mappings, &mapping->link);
    status = cuda_visit_begin(&mapping->visit, self, share, reason);
    if (status == UCS_OK) {
        status = locate(mapping, share, address, length, here, reason);
    }
    unlock_for_sweeper();
    if (status == UCS_OK) {
        *mapping_p = mapping;
    } else {
        uct_mapping_return(mapping);
    }
    return status;
}

void uct_mapping_return(uct_mapping_t *mapping)
{
    if (mapping != NULL) {
        pthread_mutex_lock(&cuda_ipc_mutex);
        end(mapping);
        unlock_for_sweeper();
        free(mapping);
    }
}

bool cuda_mapping_is_imported(const uct_mapping_t *mapping)
{
    return mapping != NULL && mapping->import != NULL;
}

void cuda_mapping_end_at(uct_mapping_t *mapping, CUevent event)
{
    pthread_mutex_lock(&cuda_ipc_mutex);
    mapping->event = event;
    pthread_mutex_unlock(&cuda_ipc_mutex);
}

bool cuda_is_unmapping(void)
{
    bool is_unmapping;

    pthread_mutex_lock(&cuda_ipc_mutex);
    is_unmapping = cuda_cache_has_retired(NULL);
    pthread_mutex_unlock(&cuda_ipc_mutex);
    return is_unmapping;
}

/* Here and below: a forked child has no sweeper, and the mutex may be held for good. */
void uct_gpus_forget(uct_gpus_t *gpus, const uct_process_t *owner)
{
    if (!ucs_events_inherited(gpus->events)) {
        pthread_mutex_lock(&cuda_ipc_mutex);
        cuda_cache_retire(owner, NULL);
        unlock_for_sweeper();
    }
}

void cuda_mappings_cleanup(uct_gpu_t *gpu)
{
    if (!gpu->uses_sweeper || ucs_events_inherited(gpu->gpus->events)) {
        return;
    }
    pthread_mutex_lock(&cuda_ipc_mutex);
    cuda_cache_retire(NULL, gpu);
    pthread_cond_signal(&sweeper.has_work);
    while (cuda_cache_has_retired(gpu)) {
        pthread_cond_wait(&sweeper.has_closed, &cuda_ipc_mutex);
    }
    pthread_mutex_unlock(&cuda_ipc_mutex);
    stop_using_sweeper();
}
