/* How a caller waits: it spins, then yields, and at last sleeps while the thread takes over. */
#include <group/engine/progress.h>

#include <group/engine/transfer.h>
#include <ucs/sys/cpu.h>
#include <ucs/sys/sys.h>

#define INTERRUPT_SECONDS 0.05

/* A peer that has a CPU of its own has mostly answered by then. Any other may need ours. */
#define YIELD_SECONDS 3e-6

enum { SPINS_PER_ROUND = 64, ROUNDS_PER_BREAK = 16 };

static bool spin_for_meeting(const tw_segment_t *segment)
{
    for (int i = 0; i < SPINS_PER_ROUND; i++) {
        if (tw_segment_has_come(segment, segment->missing)) {
            return true;
        }
        ucs_cpu_relax();
    }
    return false;
}

static void sleep_briefly(tw_request_t *request)
{
    tw_world_t *world = request->group->world;
    double end = ucs_now() + INTERRUPT_SECONDS;
    struct timespec deadline = {(time_t)end, (long)((end - (double)(time_t)end) * 1e9)};

    if (!request->is_handed_over) {
        tw_thread_hand_over(request);
    }
    if (world->options.is_interrupted != NULL) {
        pthread_cond_clockwait(&world->finished, &world->mutex, CLOCK_MONOTONIC, &deadline);
    } else {
        pthread_cond_wait(&world->finished, &world->mutex);
    }
}

/* The callback may wait for a lock of the program's, whose holder may want ours. */
static void check_interrupt(tw_request_t *request)
{
    tw_world_t *world = request->group->world;
    bool is_interrupted;

    tw_unlock(world);
    is_interrupted = world->options.is_interrupted(world->options.arg);
    tw_lock(world);
    if (!is_interrupted) {
        return;
    }
    tw_group_give_up(request->group, TW_ERR_ABORTED, "was interrupted");
    tw_thread_note_visit(world);
    if (request->kind == TW_REQUEST_SHRINK && tw_request_is_pending(request)) {
        tw_request_end(request, TW_ERR_ABORTED);
    }
}

/*
 * While only a meeting is awaited the worker is left alone, so that the thread stays asleep on it.
 * Sets `*is_in_the_way` if a rank that we wait for needs this CPU.
 */
static bool try_to_advance(tw_group_t *group, bool *is_in_the_way)
{
    tw_world_t *world = group->world;

    *is_in_the_way = false;
    if (group->run.is_meeting) {
        if (tw_segment_has_come(&group->segment, group->segment.missing) ||
            (!(*is_in_the_way = tw_segment_is_in_the_way(&group->segment)) &&
             spin_for_meeting(&group->segment))) {
            tw_executor_run(group);
            return true;
        }
        if (ucs_list_is_empty(&world->busy)) {
            return false;
        }
    } else if (ucs_list_is_empty(&world->busy) && tw_executor_run(group)) {
        return true;
    }
    tw_group_schedule(group);
    tw_thread_note_visit(world);
    return tw_world_progress(world);
}

void tw_wait_slowly(tw_request_t *request)
{
    tw_world_t *world = request->group->world;
    double interrupt_at = 0;
    double idle_since = 0;

    tw_request_note_waiter(request);
    for (unsigned round = 1; tw_request_is_pending(request); round++) {
        bool is_in_the_way = false;
        bool has_worked =
            !request->is_handed_over && try_to_advance(request->group, &is_in_the_way);
        double now;

        idle_since = has_worked ? 0 : idle_since;
        if (!tw_request_is_pending(request) || (has_worked && round % ROUNDS_PER_BREAK != 0)) {
            continue;
        }
        now = ucs_now();
        idle_since = idle_since == 0 ? now : idle_since;
        interrupt_at = interrupt_at == 0 ? now + INTERRUPT_SECONDS : interrupt_at;
        if (request->is_handed_over || now - idle_since > world->spin_seconds) {
            sleep_briefly(request);
        } else if (is_in_the_way || now - idle_since > YIELD_SECONDS || world->lock_waiters != 0) {
            tw_unlock(world);
            sched_yield();
            tw_lock(world);
        }
        if (world->options.is_interrupted != NULL && now >= interrupt_at &&
            tw_request_is_pending(request)) {
            interrupt_at = now + INTERRUPT_SECONDS / 2;
            check_interrupt(request);
        }
    }
}
