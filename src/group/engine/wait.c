/* How a caller waits: it spins, then yields, and at last sleeps while the thread takes over. */
#include <group/engine/progress.h>

#include <group/engine/transfer.h>
#include <sched.h>
#include <ucs/sys/sys.h>

#define INTERRUPT_SECONDS 0.05
#define LONGEST_SLEEP_SECONDS 3600.0

/* A peer that has a CPU of its own has mostly answered by then. Any other may need ours. */
#define YIELD_SECONDS 3e-6
#define SPIN_WITHOUT_YIELDS_SECONDS 30e-6
#define LONG_SPIN_SECONDS 0.01

enum { ROUNDS_PER_BREAK = 16 };

static void sleep_briefly(tw_request_t *request)
{
    tw_world_t *world = request->group->world;

    if (!request->is_handed_over) {
        tw_thread_hand_over(request);
    }
    tw_lock_sleep(&world->lock, world->options.is_interrupted != NULL ? INTERRUPT_SECONDS
                                                                      : LONGEST_SLEEP_SECONDS);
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

/* While only a meeting is awaited the worker is left alone, so that the thread stays asleep on it.
 */
static bool try_to_advance(tw_group_t *group)
{
    tw_world_t *world = group->world;

    if (group->run.is_meeting) {
        if (tw_executor_run(group, true)) {
            return true;
        }
        if (ucs_list_is_empty(&world->busy)) {
            return false;
        }
    } else if (ucs_list_is_empty(&world->busy) && tw_executor_run(group, true)) {
        return true;
    }
    tw_group_schedule(group);
    tw_thread_note_visit(world);
    return tw_world_progress(world);
}

static void pass_time(tw_request_t *request, double now, double idle)
{
    tw_world_t *world = request->group->world;
    bool may_yield = tw_yield_pays(&world->yields, now);
    double patience = may_yield                            ? world->spin_seconds
                      : request->group->segment.shares_cpu ? 0
                                                           : SPIN_WITHOUT_YIELDS_SECONDS;
    bool is_time_to_yield = world->yields.has_switched || idle > YIELD_SECONDS;

    if (request->is_handed_over || idle > patience) {
        sleep_briefly(request);
    } else if (tw_lock_is_wanted(&world->lock) || (may_yield && is_time_to_yield)) {
        tw_unlock(world);
        sched_yield();
        tw_lock(world);
        tw_yield_note(&world->yields, now, ucs_now());
    }
}

void tw_wait_slowly(tw_request_t *request)
{
    tw_world_t *world = request->group->world;
    double interrupt_at = 0;
    double idle_since = 0;

    tw_request_unpark(request);
    tw_request_note_waiter(request);
    for (unsigned round = 1; tw_request_is_pending(request); round++) {
        bool has_worked = !request->is_handed_over && try_to_advance(request->group);
        double now;

        idle_since = has_worked ? 0 : idle_since;
        if (!tw_request_is_pending(request) || (has_worked && round % ROUNDS_PER_BREAK != 0)) {
            continue;
        }
        now = ucs_now();
        idle_since = idle_since == 0 ? now : idle_since;
        interrupt_at = interrupt_at == 0 ? now + INTERRUPT_SECONDS : interrupt_at;
        pass_time(request, now, now - idle_since);
        /* Only progress sees a call stall, which must not have to wait for the end of a long spin.
         */
        if (now - idle_since > LONG_SPIN_SECONDS && tw_request_is_pending(request)) {
            tw_group_schedule(request->group);
        }
        if (world->options.is_interrupted != NULL && now >= interrupt_at &&
            tw_request_is_pending(request)) {
            interrupt_at = now + INTERRUPT_SECONDS / 2;
            check_interrupt(request);
        }
    }
}
