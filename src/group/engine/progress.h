/* Progress, and waiting for it. Each of these needs the world's lock. */
#ifndef GROUP_ENGINE_PROGRESS_H
#define GROUP_ENGINE_PROGRESS_H

#include <group/engine/executor.h>

/* progress.c */
/* Polls the worker, reads its notices, and advances every request. False if nothing happened. */
bool tw_world_progress(tw_world_t *world);
/* Ends the request, which is not a collective, if it is done or cannot be. True if it has ended. */
bool tw_request_advance(tw_request_t *request);

/* thread.c */
ucs_status_t tw_thread_start(tw_world_t *world);
/* This one needs the lock to be free. */
void tw_thread_stop(tw_world_t *world);
/* The caller makes progress, or has left work. The thread steps in a millisecond after the last. */
void tw_thread_note_visit(tw_world_t *world);
/* Has the thread look for work at once. */
void tw_thread_rouse(tw_world_t *world);
/* The caller will not make progress for this request, so the thread steps in at once. */
void tw_thread_hand_over(tw_request_t *request);

/* wait.c */
/* Spins, and then sleeps, until the request has ended. It lets go of the lock meanwhile. */
void tw_wait_slowly(tw_request_t *request);

UCS_INLINE void tw_wait(tw_request_t *request)
{
    if (tw_request_is_pending(request)) {
        tw_wait_slowly(request);
    }
}

#endif
