/* The progress engine. */
#include <ucp/engine/engine.h>

#include <sched.h>
#include <sys/eventfd.h>
#include <ucp/core/pending.h>
#include <ucs/sys/sys.h>

/* A look at the event set is a system call, which would slow a worker with only sm traffic. */
enum { CALLS_PER_LOOK = 4096, IDLE_CALLS_PER_LOOK = 1024 };

/* The clock's tick brings a look too, for a program that calls progress only now and then. */
enum { CALLS_PER_TICK_CHECK = 4 };

static UCS_NOINLINE unsigned look_at_events(ucp_worker_h worker)
{
    long tick = ucs_tick();
    bool is_idle = worker->idle_calls >= IDLE_CALLS_PER_LOOK;
    unsigned work;

    if (worker->calls < (is_idle ? IDLE_CALLS_PER_LOOK : CALLS_PER_LOOK) &&
        tick == worker->events.tick) {
        return 0;
    }
    /* With more processes than cores, the peer that we wait for needs this one. */
    if (is_idle) {
        sched_yield();
    }
    worker->calls = 0;
    if (tick != worker->events.tick) {
        worker->events.tick = tick;
        worker->diag.progressed_at = ucp_clock_advance(worker);
        worker->calls = CALLS_PER_TICK_CHECK - 1; /* if calls are that rare, each one looks */
    }
    /* Another thread may be asleep on the arm that this call undoes. */
    if (worker->is_armed && worker->thread_mode == UCS_THREAD_MODE_MULTI) {
        eventfd_write(worker->signal.fd, 1);
    }
    worker->is_armed = false;
    work = ucs_events_dispatch(&worker->events);
    if (worker->events.has_more) {
        ucp_worker_look_soon(worker);
    }
    return work;
}

void ucp_worker_look_soon(ucp_worker_h worker)
{
    worker->calls = CALLS_PER_LOOK - 1;
    ucp_worker_note_work(worker);
}

unsigned ucp_worker_run_due_callbacks(ucp_worker_h worker)
{
    unsigned work = 0;
    ucs_list_t due;

    ucs_list_move(&due, &worker->due_callbacks);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
        ucp_request_notify(ucp_request_at(link));
    }
    return work;
}

/* What follows the transports' own turn. */
static UCS_NOINLINE unsigned run_late_work(ucp_worker_h worker)
{
    unsigned work = worker->gpus.copy_count > 0 ? uct_gpus_progress(&worker->gpus) : 0;
    ucs_list_t due;

    work += ucp_worker_run_due_callbacks(worker);
    ucs_list_move(&due, &worker->due_eps);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
        ucp_ep_advance(ucs_container_of(link, struct ucp_ep, due_link));
    }
    /* An answer that this has sent must not wait for a progress call that may never come. */
    for (unsigned i = 0; i < worker->lane_count; i++) {
        uct_iface_t *iface = worker->lanes[i].iface;

        if (iface->active && iface->transport->push_all != NULL) {
            iface->transport->push_all(iface);
        }
    }
    return work;
}

/* What a forked child read from a ring or a completion queue would be lost to its parent. */
static UCS_NOINLINE unsigned refuse_child(ucp_worker_h worker)
{
    if (!worker->warned_of_fork) {
        worker->warned_of_fork = true;
        ucs_warn("worker %s is the parent process's, and makes no progress here; a forked child "
                 "needs a worker of its own",
                 worker->name);
    }
    return 0;
}

static UCS_NOINLINE void note_nested_call(ucp_worker_h worker)
{
    enum { SURELY_WAITING = 1 << 24 };

    worker->nested.count =
        worker->nested.outer_call == worker->calls ? worker->nested.count + 1 : 0;
    worker->nested.outer_call = worker->calls;
    if (worker->nested.count == SURELY_WAITING) {
        ucs_warn("a callback of worker %s is waiting for progress, which cannot come before it "
                 "returns; wait outside the callback",
                 worker->name);
    }
}

/* A call that finds the worker locked counts too: it tells the takeover thread to step back. */
static UCS_NOINLINE bool visit(ucp_worker_h worker)
{
    unsigned visits = atomic_load_explicit(&worker->takeover.visits, memory_order_relaxed);

    atomic_store_explicit(&worker->takeover.visits, visits + 1, memory_order_relaxed);
    if (ucs_lock_if_idle(&worker->lock)) {
        return true;
    }
    sched_yield();
    return false;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    unsigned work = 0;

    if (ucs_unlikely(ucs_events_inherited(&worker->events))) {
        return refuse_child(worker);
    }
    if (ucs_unlikely(worker->lock.enabled) && !visit(worker)) {
        return 0;
    }
    if (ucs_unlikely(worker->is_dispatching)) {
        note_nested_call(worker);
        ucs_unlock(&worker->lock);
        return 0;
    }
    worker->is_dispatching = true;
    /* Receives that were matched earlier complete before any that is matched now. */
    if (ucs_unlikely(!ucs_list_is_empty(&worker->due_callbacks))) {
        work += ucp_worker_run_due_callbacks(worker);
    }
    if (ucs_unlikely(++worker->calls % CALLS_PER_TICK_CHECK == 0)) {
        work += look_at_events(worker);
    }
    for (unsigned i = 0; i < worker->lane_count; i++) {
        uct_iface_t *iface = worker->lanes[i].iface;

        if (iface->active) {
            work += iface->transport->progress(iface);
        }
    }
    if (ucs_unlikely(worker->gpus.copy_count > 0 || ucp_worker_has_due_work(worker))) {
        work += run_late_work(worker);
    }
    worker->idle_calls = work == 0 ? worker->idle_calls + 1 : 0;
    worker->is_dispatching = false;
    ucs_unlock(&worker->lock);
    return work;
}
