/*
 * The world's thread. It answers peers while the program computes, carries on requests that the
 * program has left alone for a millisecond, and sleeps for callers that have spun in vain. A
 * worker's takeover thread would not do, since a meeting is no event of the worker's.
 */
#include <group/engine/progress.h>

#include <group/engine/fault.h>
#include <poll.h>
#include <sys/socket.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/thread.h>

/* A little longer than a peer takes to wake, so that two threads get back into step. */
#define SPIN_SECONDS 100e-6

enum {
    NAP_MILLISECONDS = 1,
    LONGEST_SLEEP_MILLISECONDS = 50, /* while there are requests, whose clocks must be read */
    FOR_EVER = -1
};

void tw_thread_note_visit(tw_world_t *world)
{
    unsigned visits = atomic_load_explicit(&world->visits, memory_order_relaxed);

    atomic_store_explicit(&world->visits, visits + 1, memory_order_relaxed);
    if (ucs_unlikely(world->is_parked)) {
        tw_thread_rouse(world);
    }
}

void tw_thread_rouse(tw_world_t *world)
{
    world->is_parked = false;
    tw_world_ring(world, world->identity.id);
}

void tw_thread_hand_over(tw_request_t *request)
{
    tw_world_t *world = request->group->world;

    if (!request->is_handed_over) {
        request->is_handed_over = true;
        world->handed_over++;
    }
    tw_group_schedule(request->group);
    tw_thread_rouse(world);
}

static void sleep_on(const tw_world_t *world, int worker_fd, int milliseconds)
{
    struct pollfd ends[] = {{world->bell, POLLIN, 0}, {worker_fd, POLLIN, 0}};
    char ring;

    if (poll(ends, UCS_ARRAY_LENGTH(ends), milliseconds) > 0 && ends[0].revents != 0) {
        while (recv(world->bell, &ring, 1, 0) >= 0) {
        }
    }
}

static bool caller_is_active(const tw_world_t *world, unsigned visits)
{
    return world->visits != visits && world->handed_over == 0;
}

/* True if anything happened. It does not yield: a program that computes would keep the CPU. */
static bool work(tw_world_t *world, unsigned visits)
{
    bool has_worked = false;
    double idle_since = ucs_now();

    while (!world->is_stopping && !caller_is_active(world, visits)) {
        if (tw_world_progress(world)) {
            has_worked = true;
            idle_since = ucs_now();
        } else if (!has_worked || ucs_list_is_empty(&world->busy) ||
                   ucs_now() - idle_since > ucs_earlier(SPIN_SECONDS, world->spin_seconds)) {
            break;
        }
        if (tw_lock_is_wanted(&world->lock)) {
            tw_unlock(world);
            tw_lock(world);
        }
    }
    return has_worked;
}

/* False if a meeting has moved on meanwhile. `*must_poll` is for what no event announces. */
static bool ask_to_be_rung(tw_world_t *world, bool *must_poll)
{
    ucs_list_for_each_entry (tw_group_t, group, &world->busy, busy_link) {
        *must_poll |= group->fault.status != UCS_OK || group->device.is_busy;
        ucs_list_for_each_entry (tw_request_t, request, &group->others, link) {
            if (request->is_parked) {
                break;
            }
            *must_poll |= request->kind == TW_REQUEST_SIGNAL;
        }
        if (group->run.is_meeting) {
            tw_segment_set_asleep(&group->segment, true);
            if (tw_segment_has_come(&group->segment, group->segment.missing)) {
                return false;
            }
        }
    }
    return true;
}

static void *run(void *argument)
{
    tw_world_t *world = argument;
    unsigned visits = world->visits;
    int pause = NAP_MILLISECONDS;
    int worker_fd = -1;

    ucp_worker_get_efd(world->worker, &worker_fd);
    while (!world->is_stopping) {
        bool is_active = caller_is_active(world, visits);
        bool must_poll = false;
        bool is_idle;

        visits = world->visits;
        if (is_active) {
            pause = NAP_MILLISECONDS;
            sleep_on(world, -1, NAP_MILLISECONDS);
            continue;
        }
        tw_lock(world);
        world->is_parked = false;
        pause = work(world, visits) ? NAP_MILLISECONDS : pause;
        world->is_parked = !caller_is_active(world, visits) && ask_to_be_rung(world, &must_poll) &&
                           ucp_worker_arm(world->worker) == UCS_OK;
        is_idle = ucs_list_is_empty(&world->busy);
        is_active = !world->is_parked;
        tw_unlock(world);
        if (!is_active) {
            sleep_on(world, worker_fd, is_idle ? FOR_EVER : must_poll ? NAP_MILLISECONDS : pause);
            pause =
                is_idle ? NAP_MILLISECONDS : (int)ucs_min(4UL * pause, LONGEST_SLEEP_MILLISECONDS);
        }
    }
    return NULL;
}

ucs_status_t tw_thread_start(tw_world_t *world)
{
    ucs_reason_t reason;

    world->has_thread = ucs_thread_start(&world->thread, "tagwire-group", run, world);
    if (!world->has_thread) {
        ucs_status_t status = ucs_fail_errno(&reason, "starting a group's thread");

        return tw_refuse(&world->options, status, "%s", reason.text);
    }
    return UCS_OK;
}

void tw_thread_stop(tw_world_t *world)
{
    if (world->has_thread) {
        world->is_stopping = true;
        tw_world_ring(world, world->identity.id);
        pthread_join(world->thread, NULL);
    }
}
