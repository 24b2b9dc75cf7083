/* The event set, on epoll and a timerfd. */
#include <ucs/sys/events.h>

#include <math.h>
#include <sys/timerfd.h>
#include <ucs/sys/sys.h>

static ucs_timer_t *timer_of(ucs_list_t *link)
{
    return ucs_container_of(link, ucs_timer_t, link);
}

/* Setting the clock also clears its readiness. */
static void set_alarm(ucs_events_t *events, double deadline)
{
    struct itimerspec when = {0};

    if (!isinf(deadline)) {
        when.it_value.tv_sec = (time_t)deadline;
        when.it_value.tv_nsec = (long)((deadline - (double)when.it_value.tv_sec) * 1e9);
    }
    events->alarm = deadline;
    timerfd_settime(events->clock.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static unsigned run_timers(ucs_watch_t *clock, uint32_t ready)
{
    ucs_events_t *events = ucs_container_of(clock, ucs_events_t, clock);
    ucs_list_t *timers = &events->timers;
    double now = ucs_now();

    (void)ready;
    while (!ucs_list_is_empty(timers) && timer_of(timers->next)->deadline <= now) {
        ucs_timer_t *timer = timer_of(ucs_list_pop(timers));

        timer->expired(timer);
    }
    set_alarm(events, ucs_list_is_empty(timers) ? INFINITY : timer_of(timers->next)->deadline);
    return 0;
}

void ucs_timer_start(ucs_events_t *events, ucs_timer_t *timer, double delay)
{
    ucs_list_t *earlier;

    ucs_timer_stop(timer);
    if (isinf(delay)) {
        return;
    }
    timer->deadline = ucs_now() + delay;
    earlier = events->timers.prev;
    while (earlier != &events->timers && timer_of(earlier)->deadline > timer->deadline) {
        earlier = earlier->prev;
    }
    ucs_list_append(earlier->next, &timer->link);
    if (timer->deadline < events->alarm && !ucs_events_inherited(events)) {
        set_alarm(events, timer->deadline);
    }
}

ucs_status_t ucs_events_init(ucs_events_t *events, ucs_reason_t *reason)
{
    ucs_status_t status = ucs_fork_watch(reason);

    *events = (ucs_events_t){-1, ucs_fork_depth, .clock = {-1, 0, run_timers}, .alarm = INFINITY};
    ucs_list_init(&events->timers);
    if (status != UCS_OK) {
        return status;
    }
    events->fd = epoll_create1(EPOLL_CLOEXEC);
    if (events->fd >= 0) {
        events->clock.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    }
    if (events->clock.fd < 0 || !ucs_watch_set(events, &events->clock, EPOLLIN)) {
        return ucs_fail_errno(reason, "creating an event set");
    }
    return UCS_OK;
}

/* A forked child keeps the set alive, and so in the program's own set. Empty, it is never ready. */
void ucs_events_cleanup(ucs_events_t *events)
{
    ucs_watch_close(events, &events->clock);
    ucs_close(&events->fd);
}

unsigned ucs_events_dispatch(ucs_events_t *events)
{
    unsigned work = 0;

    events->batch_size = epoll_wait(events->fd, events->batch, UCS_EVENTS_BATCH, 0);
    events->has_more = events->batch_size == UCS_EVENTS_BATCH;
    for (int i = 0; i < events->batch_size; i++) {
        ucs_watch_t *watch = events->batch[i].data.ptr;

        if (watch != NULL) {
            work += watch->ready(watch, events->batch[i].events);
        }
    }
    events->batch_size = 0;
    return work;
}

bool ucs_watch_set(ucs_events_t *events, ucs_watch_t *watch, uint32_t wanted)
{
    struct epoll_event event = {.events = wanted, .data.ptr = watch};
    int operation = watch->wanted == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;

    if (wanted == watch->wanted) {
        return true;
    }
    if (wanted == 0) {
        operation = EPOLL_CTL_DEL;
        for (int i = 0; i < events->batch_size; i++) {
            if (events->batch[i].data.ptr == watch) {
                events->batch[i].data.ptr = NULL;
            }
        }
    }
    if (operation == EPOLL_CTL_ADD) {
        ucs_fork_withhold(watch->fd);
    }
    if (!ucs_events_inherited(events) && epoll_ctl(events->fd, operation, watch->fd, &event) != 0 &&
        operation == EPOLL_CTL_ADD) {
        return false;
    }
    watch->wanted = wanted;
    return true;
}

void ucs_watch_close(ucs_events_t *events, ucs_watch_t *watch)
{
    ucs_watch_set(events, watch, 0);
    ucs_close(&watch->fd);
}
