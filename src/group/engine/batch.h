/*
 * Calls that are queued on a CUDA stream. Those between a tw_stream_begin and its end are a batch,
 * which holds the stream until they have all ended. Each of these needs the world's lock.
 *
 * A collective waits for the stream in its place in the queue. Any other call is deferred, and so
 * is a later one that must not overtake it.
 */
#ifndef GROUP_ENGINE_BATCH_H
#define GROUP_ENGINE_BATCH_H

#include <group/core/group.h>

void tw_batch_join(tw_request_t *request);
/* The last reference releases the stream. */
void tw_batch_drop(tw_batch_t *batch);

/* False until the request's stream has got to it. A stream that has failed breaks the group. */
bool tw_batch_admits(const tw_request_t *request);

/* For a listed request that is no collective: starts it, now or once it may. */
void tw_request_start_or_defer(tw_request_t *request);
/* True if it has started any. */
bool tw_group_start_deferred(tw_group_t *group);

#endif
