/* Queueing a thread's calls on a CUDA stream. */
#include <group/api/call.h>

#include <group/sum/kernel_call.h>

/* This thread's, from tw_stream_begin to tw_stream_end. */
static _Thread_local tw_batch_t *open_batch;

tw_batch_t *tw_open_batch(const tw_group_t *group)
{
    return open_batch != NULL && open_batch->group == group ? open_batch : NULL;
}

ucs_status_t tw_check_unqueued(const tw_group_t *group, const char *call)
{
    ucs_status_t status = tw_check_group(group, call);

    return status == UCS_OK && tw_open_batch(group) != NULL
               ? tw_bad_argument(group, "%s cannot be queued on a CUDA stream", call)
               : status;
}

static void unlock(void *world)
{
    tw_unlock(world);
}

static void lock(void *world)
{
    tw_lock(world);
}

ucs_status_t tw_stream_begin(void *stream, tw_group_t *group)
{
    ucs_status_t status = tw_check_group(group, __func__);
    ucs_reason_t reason;
    tw_batch_t *batch;

    if (status != UCS_OK) {
        return status;
    }
    if (open_batch != NULL) {
        return tw_bad_argument(group, "stream_begin is called again before stream_end");
    }
    batch = malloc(sizeof(*batch));
    if (batch == NULL) {
        return tw_refuse_memory(&group->world->options);
    }
    *batch = (tw_batch_t){.group = group, .references = 1};
    tw_lock(group->world);
    group->references++;
    if (ucpx_hold_take(group->world->worker, &(ucpx_lock_t){unlock, lock, group->world}, stream,
                       tw_kernel_ptx, &batch->hold, &reason) != UCS_OK) {
        free(batch);
        status = tw_bad_argument(group, "cannot queue calls on a CUDA stream: %s", reason.text);
        tw_group_release(group);
        return status;
    }
    open_batch = batch;
    group->open_batches++;
    tw_unlock(group->world);
    return UCS_OK;
}

ucs_status_t tw_stream_end(tw_group_t *group)
{
    ucs_status_t status = tw_check_group(group, __func__);

    if (status != UCS_OK) {
        return status;
    }
    if (tw_open_batch(group) == NULL) {
        return tw_bad_argument(group, "stream_end is called without stream_begin");
    }
    tw_lock(group->world);
    tw_batch_drop(open_batch);
    open_batch = NULL;
    group->open_batches--;
    tw_thread_rouse(group->world);
    tw_group_release(group);
    return UCS_OK;
}

ucs_status_t tw_group_status(tw_group_t *group)
{
    ucs_status_t status = tw_check_group(group, __func__);

    if (status == UCS_OK) {
        tw_lock(group->world);
        status = group->fault.status != UCS_OK ? tw_fault_report(group) : UCS_OK;
        tw_unlock(group->world);
    }
    return status;
}
