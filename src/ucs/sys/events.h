/* One epoll set with timers: everything that a worker can sleep on. Not thread-safe. */
#ifndef UCS_SYS_EVENTS_H
#define UCS_SYS_EVENTS_H

#include <sys/epoll.h>
#include <ucs/datastruct/list.h>
#include <ucs/sys/compiler.h>
#include <ucs/type/reason.h>

/*
 * fork.c: a forked child must not keep its parent's sockets or devices open. That would hide the
 * parent's death from its peers, and keep its ports taken.
 */
/* Registers the fork handler. It takes no lock, so any thread may fork at any time. */
ucs_status_t ucs_fork_watch(ucs_reason_t *reason);
/* If `fd` is a socket or a device, a forked child gets an inert descriptor, and no mappings. */
void ucs_fork_withhold(int fd);
/* Undoes that, as a device needs before it is closed. */
void ucs_fork_forget(int fd);
/* How many forks lie between the first ucs_fork_watch and this process. */
extern unsigned ucs_fork_depth __attribute__((visibility("hidden")));

enum { UCS_EVENTS_BATCH = 32 };

/* A descriptor, watched level-triggered. `ready` returns how much work it did. */
typedef struct ucs_watch {
    int fd;
    uint32_t wanted; /* 0 while it is not in the set */
    unsigned (*ready)(struct ucs_watch *watch, uint32_t events);
} ucs_watch_t;

typedef struct ucs_timer {
    ucs_list_t link;
    double deadline;
    void (*expired)(struct ucs_timer *timer);
} ucs_timer_t;

typedef struct {
    int fd;
    unsigned fork_depth;
    long tick; /* the ucs_tick at which its owner last looked */
    ucs_watch_t clock;
    double alarm;      /* when the clock is set to ring */
    ucs_list_t timers; /* soonest first */
    bool has_more;     /* events were left over, so the next dispatch should not wait */
    int batch_size;
    struct epoll_event batch[UCS_EVENTS_BATCH];
} ucs_events_t;

ucs_status_t ucs_events_init(ucs_events_t *events, ucs_reason_t *reason);
void ucs_events_cleanup(ucs_events_t *events);

/* True in a forked child, which shares the set with its parent. */
static inline bool ucs_events_inherited(const ucs_events_t *events)
{
    return events->fork_depth != ucs_fork_depth;
}

/* Runs what is ready, without waiting. Callbacks may change or free any watch and any timer. */
unsigned ucs_events_dispatch(ucs_events_t *events);

/*
 * Adds, changes or, with 0, removes a watch. Only adding can fail, and then errno says why. A
 * socket or device that has been added is withheld from forked children.
 */
bool ucs_watch_set(ucs_events_t *events, ucs_watch_t *watch, uint32_t wanted);

/* Removes the watch and closes its descriptor, if it has one. */
void ucs_watch_close(ucs_events_t *events, ucs_watch_t *watch);

static inline void ucs_timer_init(ucs_timer_t *timer, void (*expired)(ucs_timer_t *timer))
{
    ucs_list_init(&timer->link);
    timer->expired = expired;
}

/* Fires once. Restarts a running timer; an infinite delay stops it. */
void ucs_timer_start(ucs_events_t *events, ucs_timer_t *timer, double delay);

/* Starts the timer unless it is running already. */
static inline void ucs_timer_start_once(ucs_events_t *events, ucs_timer_t *timer, double delay)
{
    if (!ucs_list_is_linked(&timer->link)) {
        ucs_timer_start(events, timer, delay);
    }
}

static inline void ucs_timer_stop(ucs_timer_t *timer)
{
    ucs_list_remove(&timer->link);
}

#endif
