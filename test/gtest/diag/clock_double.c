#include "clock_double.h"

#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

/* In milliseconds. The first is 0 while the real clock is in use. */
static _Atomic int64_t stopped_at;
static _Atomic int64_t monitor_wakes_at;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __real_poll(struct pollfd *fds, nfds_t count, int timeout);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    int64_t time = stopped_at;

    if (time == 0 || clock != CLOCK_MONOTONIC) {
        return __real_clock_gettime(clock, now);
    }
    *now = (struct timespec){time / 1000, time % 1000 * 1000000};
    return 0;
}

static bool is_monitor(void)
{
    char name[16] = "";

    prctl(PR_GET_NAME, name);
    return strcmp(name, "ucx-monitor") == 0;
}

int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
    int ready;

    if (stopped_at == 0 || timeout <= 0 || !is_monitor()) {
        return __real_poll(fds, count, timeout);
    }
    monitor_wakes_at = stopped_at + timeout;
    do {
        ready = __real_poll(fds, count, 1);
    } while (ready == 0 && stopped_at < monitor_wakes_at);
    monitor_wakes_at = 0;
    return ready;
}
/* NOLINTEND(bugprone-reserved-identifier) */

void clock_double_stop(void)
{
    enum { DAY = 86400 };
    struct timespec now;

    __real_clock_gettime(CLOCK_MONOTONIC, &now);
    stopped_at = (now.tv_sec + DAY) * 1000;
}

void clock_double_release(void)
{
    stopped_at = 0;
}

void clock_double_advance(int64_t milliseconds)
{
    stopped_at += milliseconds;
}

int64_t clock_double_rest(void)
{
    int64_t rest = monitor_wakes_at - stopped_at;

    return rest > 0 ? rest : 0;
}
