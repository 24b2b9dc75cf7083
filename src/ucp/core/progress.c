/* The progress engine, and sleeping until it has work. */
#include <ucp/core/worker.h>

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <ucp/diag/nvtx.h>
#include <ucp/diag/pending.h>
#include <ucp/wireup/wireup.h>
#include <ucs/sys/sys.h>

/* A look at the event set is a system call, which would slow a worker with only sm traffic. */
enum { CALLS_PER_LOOK = 1024 };

/* The clock's tick brings a look too, for a program that calls progress only now and then. */
enum { CALLS_PER_TICK_CHECK = 4 };

static UCS_NOINLINE unsigned look_at_events(ucp_worker_h worker)
{
    long tick = ucs_tick();
    unsigned work;

    if (worker->calls < CALLS_PER_LOOK && tick == worker->events.tick) {
        return 0;
    }
    /* With more processes than cores, the peer that we wait for needs this one. */
    if (worker->idle_calls >= CALLS_PER_LOOK) {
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
    worker->idle_calls = 0;
}

static bool has_due_work(ucp_worker_h worker)
{
    return !ucs_list_is_empty(&worker->due_eps) || !ucs_list_is_empty(&worker->due_callbacks);
}

static unsigned run_due_callbacks(ucp_worker_h worker)
{
    unsigned work = 0;
    ucs_list_t due;

    ucs_list_move(&due, &worker->due_callbacks);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
        ucp_request_notify(ucp_request_at(link));
    }
    return work;
}

static UCS_NOINLINE unsigned run_due_work(ucp_worker_h worker)
{
    unsigned work = run_due_callbacks(worker);
    ucs_list_t due;

    ucs_list_move(&due, &worker->due_eps);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
        ucp_ep_advance(ucs_container_of(link, struct ucp_ep, due_link));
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

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    unsigned work = 0;

    if (ucs_unlikely(ucs_events_inherited(&worker->events))) {
        return refuse_child(worker);
    }
    if (!ucs_lock_if_idle(&worker->lock)) {
        sched_yield();
        return 0;
    }
    if (ucs_unlikely(worker->is_dispatching)) {
        ucs_unlock(&worker->lock);
        return 0;
    }
    worker->is_dispatching = true;
    /* Receives that were matched earlier complete before any that is matched now. */
    if (ucs_unlikely(!ucs_list_is_empty(&worker->due_callbacks))) {
        work += run_due_callbacks(worker);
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
    if (ucs_unlikely(worker->gpus.copy_count > 0)) {
        work += uct_gpus_progress(&worker->gpus);
    }
    if (ucs_unlikely(has_due_work(worker))) {
        work += run_due_work(worker);
    }
    worker->idle_calls = work == 0 ? worker->idle_calls + 1 : 0;
    worker->is_dispatching = false;
    ucs_unlock(&worker->lock);
    return work;
}

/* Only ucp_worker_arm takes a signal, so that no progress call can swallow one. */
static unsigned ignore_signal(ucs_watch_t *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    return 0;
}

ucs_status_t ucp_worker_wakeup_init(ucp_worker_h worker, const ucp_worker_params_t *params)
{
    bool is_edge = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_EVENTS, events, 0) & UCP_WAKEUP_EDGE;
    struct epoll_event event = {
        .events = EPOLLIN | (is_edge ? EPOLLET : 0),
        .data.ptr = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data, NULL)};
    ucs_reason_t reason;
    ucs_status_t status;

    if (!(worker->context->features & UCP_FEATURE_WAKEUP)) {
        return UCS_OK;
    }
    worker->signal = (ucs_watch_t){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), 0, ignore_signal};
    if (worker->signal.fd < 0 || !ucs_watch_set(&worker->events, &worker->signal, EPOLLIN)) {
        status = ucs_fail_errno(&reason, "creating the wake-up descriptor");
    } else if ((params->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD) &&
               epoll_ctl(params->event_fd, EPOLL_CTL_ADD, worker->events.fd, &event) != 0) {
        status = ucs_fail_errno(&reason, "joining the epoll set in event_fd");
    } else {
        return UCS_OK;
    }
    return ucs_refuse(status, "cannot create a worker: %s", reason.text);
}

static bool arm_transports(ucp_worker_h worker)
{
    bool is_idle = !ucs_events_inherited(&worker->events) && !has_due_work(worker) &&
                   (worker->gpus.copy_count == 0 || uct_gpus_arm(&worker->gpus));

    ucp_clock_advance(worker); /* what has been posted is older than the sleep */
    for (unsigned i = 0; is_idle && i < worker->lane_count; i++) {
        is_idle = worker->lanes[i].iface->transport->arm(worker->lanes[i].iface);
    }
    return is_idle;
}

void ucp_worker_rearm(ucp_worker_h worker)
{
    if (!arm_transports(worker)) {
        worker->is_armed = false;
        eventfd_write(worker->signal.fd, 1);
    }
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    struct pollfd events = {worker->events.fd, POLLIN, 0};
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);
    eventfd_t signals;

    if (status != UCS_OK) {
        return status;
    }
    ucs_lock(&worker->lock);
    ucp_worker_look_soon(worker);
    worker->is_armed = arm_transports(worker);
    if (worker->is_armed && poll(&events, 1, 0) != 0) {
        worker->is_armed = false;
        eventfd_read(worker->signal.fd, &signals);
    }
    status = worker->is_armed ? UCS_OK : UCS_ERR_BUSY;
    ucs_unlock(&worker->lock);
    return status;
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    struct pollfd events = {worker->events.fd, POLLIN, 0};
    ucs_status_t status = ucp_worker_arm(worker);
    uint64_t range;

    if (status != UCS_OK) {
        return status == UCS_ERR_BUSY ? UCS_OK : status;
    }
    range = ucp_nvtx_start(worker->context, UCP_NVTX_WAIT, __func__);
    status = poll(&events, 1, -1) >= 0 || errno == EINTR ? UCS_OK : UCS_ERR_IO_ERROR;
    ucp_nvtx_end(range);
    return status;
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);

    if (status == UCS_OK) {
        eventfd_write(worker->signal.fd, 1); /* fails only if a signal is pending anyway */
    }
    return status;
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);

    if (status == UCS_OK) {
        *fd = worker->events.fd;
    }
    return status;
}

void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    (void)worker;
    (void)address;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
