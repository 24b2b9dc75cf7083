/* What the public calls have in common. */
#ifndef GROUP_API_CALL_H
#define GROUP_API_CALL_H

#include <group/engine/batch.h>
#include <group/engine/fault.h>
#include <group/engine/progress.h>
#include <stdlib.h>

#define tw_bad_argument(group, ...) tw_refuse_argument(&(group)->world->options, __VA_ARGS__)

/* cuda_stream.c */
/* The batch that this thread's calls on the group join, or NULL. */
tw_batch_t *tw_open_batch(const tw_group_t *group);
/* As tw_check_group, for a call that cannot be in a batch. */
ucs_status_t tw_check_unqueued(const tw_group_t *group, const char *call);

/* request.c */
ucs_status_t tw_refuse_group(const tw_group_t *group, const char *call);

/* Whether this process may use the group at all. */
UCS_INLINE ucs_status_t tw_check_group(const tw_group_t *group, const char *call)
{
    return ucs_likely(group != NULL && !tw_world_is_inherited(group->world))
               ? UCS_OK
               : tw_refuse_group(group, call);
}

ucs_status_t tw_check_rank(const tw_group_t *group, const char *call, int rank);
/* Gives the length of `blocks` times `count` elements. */
ucs_status_t tw_check_buffer(const tw_group_t *group, const char *call, const void *buffer,
                             size_t blocks, size_t count, tw_type_t type, size_t *bytes);

/* The request of a call that does not block is allocated. NULL after reporting a shortage. */
UCS_INLINE tw_request_t *tw_request_for(tw_group_t *group, tw_request_kind_t kind,
                                        tw_request_t *on_stack, tw_request_t **handle)
{
    tw_batch_t *batch =
        ucs_unlikely(atomic_load_explicit(&group->open_batches, memory_order_relaxed) != 0)
            ? tw_open_batch(group)
            : NULL;
    tw_request_t *request = handle != NULL || batch != NULL ? malloc(sizeof(*request)) : on_stack;

    if (ucs_unlikely(request == NULL)) {
        tw_refuse_memory(&group->world->options);
        return NULL;
    }
    tw_request_init(request, group, kind);
    request->batch = batch;
    request->is_detached = batch != NULL && handle == NULL;
    return request;
}

ucs_status_t tw_call_return_slowly(tw_request_t *request, tw_request_t **handle);

/* Ends a public call, which has the lock: hands out its request or waits for it, and unlocks. */
UCS_INLINE ucs_status_t tw_call_return(tw_request_t *request, tw_request_t **handle)
{
    if (handle == NULL && atomic_load_explicit(&request->status, memory_order_relaxed) == UCS_OK) {
        tw_unlock(request->group->world);
        return UCS_OK;
    }
    return tw_call_return_slowly(request, handle);
}

/* Takes the lock for a request that is no collective, and lists it. False if it must not start. */
bool tw_call_begin(tw_request_t *request);
/* The same, and then has `start` called, now or when the request's turn has come. */
void tw_call_start(tw_request_t *request, bool (*start)(tw_request_t *request));

/* life.c */
/* For a call of several steps, between which another thread may destroy the group. */
void tw_group_hold(tw_group_t *group);
/* Drops a reference, and the lock. The last one frees the world. */
void tw_group_release(tw_group_t *group);
/* Has the process leave this world's groups when it exits. */
void tw_world_enlist(tw_world_t *world);
/* It needs the lock. */
void tw_group_end_shrink(tw_group_t *group);

/* collectives.c */
/* A blocking all-gather for the library's own use. Ranks must agree on `detail`. */
ucs_status_t tw_gather_records(tw_group_t *group, tw_purpose_t purpose, uint64_t detail,
                               const void *own, void *all, size_t bytes);

/* share.c */
/*
 * Collective: maps `bytes` that the ranks of each host share. Sets `has_failed[rank]` for those
 * that could not, which log why. If there is any, nothing stays mapped and `*mapping` is NULL.
 * The caller closes `*fd`, the memory's file, which may be -1.
 */
ucs_status_t tw_share_memory(tw_group_t *group, tw_purpose_t purpose, uint64_t detail, size_t bytes,
                             void **mapping, int *fd, bool *has_failed);
/* Gives a new group its neighbors, layout and segment. After a failure the group is broken. */
ucs_status_t tw_group_settle(tw_group_t *group);
/* Connects to the neighbors, whose deaths are then noticed. It needs the lock. */
void tw_group_watch_neighbors(tw_group_t *group);
/* Breaks the group, as this rank has no memory to do its part, and reports that. */
ucs_status_t tw_group_lacks_memory(tw_group_t *group);

/* start.c */
ucs_status_t tw_group_start_larger(tw_group_t *group, const tw_unique_id_t *id, int newcomers,
                                   tw_group_t **larger);

/* window.c */
/* It needs the lock. */
void tw_window_free(tw_window_t *window);

#endif
