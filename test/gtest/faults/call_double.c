#include "call_double.h"

#include <errno.h>
#include <ifaddrs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum {
    INTERRUPTIBLE = 1 << 0,
    BRIEF = 1 << 1, /* the kernel lacks a buffer, which no limit of the process explains */
};

static struct {
    enum { AT_REST, COUNTING, SHORT, INTERRUPTING } mode;
    unsigned long calls_left;
    bool lasts;
    unsigned seed;
    const char *first_failed;
    const char *preceded;
    void (*action)(void);
    const char *doomed;
    int error;
} plan;

static _Thread_local struct {
    bool is_on;
    long growth;
    long readings;
    struct timespec now;
} paced;

static struct {
    long factor;
    double since;
} hastened = {1, 0};

static size_t host_memory;

static double seconds_of(struct timespec time)
{
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* The moment that lies `factor` times as far from the start of the haste. */
static struct timespec stretch(struct timespec time, double factor)
{
    double seconds = hastened.since + (seconds_of(time) - hastened.since) * factor;

    return (struct timespec){(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
}

void call_double_hasten_clock(long factor)
{
    struct timespec now;

    hastened.factor = 1;
    clock_gettime(CLOCK_MONOTONIC, &now);
    hastened.since = seconds_of(now);
    hastened.factor = factor;
}

void call_double_set_memory(size_t bytes)
{
    host_memory = bytes;
}

void call_double_run_short(unsigned long n, bool lasts)
{
    plan.mode = COUNTING;
    plan.calls_left = n;
    plan.lasts = lasts;
    plan.first_failed = NULL;
}

void call_double_interrupt(unsigned seed)
{
    plan.mode = INTERRUPTING;
    plan.seed = seed;
    plan.first_failed = NULL;
}

void call_double_precede(const char *function, void (*action)(void))
{
    plan.preceded = function;
    plan.action = action;
}

void call_double_fail(const char *function, int error)
{
    plan.doomed = function;
    plan.error = error;
    plan.first_failed = NULL;
}

void call_double_pace_clock(long growth)
{
    clock_gettime(CLOCK_MONOTONIC, &paced.now);
    paced.growth = growth;
    paced.is_on = true;
}

const char *call_double_rest(void)
{
    paced.is_on = false;
    plan.doomed = NULL;
    plan.mode = AT_REST;
    plan.preceded = NULL;
    return plan.first_failed;
}

static int planned_error(int shortage, unsigned traits)
{
    switch (plan.mode) {
    case COUNTING:
        if (shortage == 0 || --plan.calls_left > 0) {
            return 0;
        }
        plan.mode = plan.lasts ? SHORT : AT_REST;
        return shortage;
    case SHORT:
        return traits & BRIEF ? 0 : shortage;
    case INTERRUPTING:
        return (traits & INTERRUPTIBLE) && rand_r(&plan.seed) > RAND_MAX / 2 ? EINTR : 0;
    default:
        return 0;
    }
}

/* `shortage` is the function's errno at a limit, or 0. */
static bool fails(const char *function, int shortage, unsigned traits)
{
    int error = planned_error(shortage, traits);

    if (plan.preceded != NULL && strcmp(function, plan.preceded) == 0) {
        plan.preceded = NULL;
        plan.action();
    }
    if (plan.doomed != NULL && strcmp(function, plan.doomed) == 0) {
        plan.doomed = NULL;
        error = plan.error;
    }
    if (error != 0) {
        plan.first_failed = plan.first_failed != NULL ? plan.first_failed : function;
        errno = error;
    }
    return error != 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names */
#define WRAP(type, name, parameters, arguments, failure, shortage, traits)         \
    type __real_##name parameters;                                                 \
    type __wrap_##name parameters                                                  \
    {                                                                              \
        return fails(#name, shortage, traits) ? failure : __real_##name arguments; \
    }

/* clang-format off */
WRAP(void *, malloc, (size_t size), (size), NULL, ENOMEM, 0)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL, ENOMEM, 0)
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size),
     NULL, ENOMEM, 0)
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL, ENOMEM, 0)
WRAP(char *, strdup, (const char *text), (text), NULL, ENOMEM, 0)
WRAP(void *, mmap, (void *at, size_t size, int rights, int flags, int fd, off_t offset),
     (at, size, rights, flags, fd, offset), MAP_FAILED, ENOMEM, 0)
WRAP(int, memfd_create, (const char *label, unsigned flags), (label, flags), -1, EMFILE, 0)
WRAP(int, ftruncate, (int fd, off_t size), (fd, size), -1, 0, INTERRUPTIBLE)
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL, EMFILE, 0)
WRAP(int, dup3, (int from, int to, int flags), (from, to, flags), -1, 0, 0)
WRAP(int, epoll_create1, (int flags), (flags), -1, EMFILE, 0)
WRAP(int, epoll_ctl, (int set, int operation, int fd, struct epoll_event *event),
     (set, operation, fd, event), -1, operation == EPOLL_CTL_ADD ? ENOSPC : 0, 0)
WRAP(int, epoll_wait, (int set, struct epoll_event *events, int room, int timeout),
     (set, events, room, timeout), -1, 0, INTERRUPTIBLE)
WRAP(int, poll, (struct pollfd *fds, nfds_t count, int timeout), (fds, count, timeout),
     -1, 0, INTERRUPTIBLE)
WRAP(int, eventfd, (unsigned value, int flags), (value, flags), -1, EMFILE, 0)
WRAP(int, timerfd_create, (int clock, int flags), (clock, flags), -1, EMFILE, 0)
WRAP(int, getifaddrs, (struct ifaddrs **entries), (entries), -1, EMFILE, 0)
WRAP(int, socket, (int family, int type, int protocol), (family, type, protocol), -1, EMFILE, 0)
WRAP(int, bind, (int fd, const struct sockaddr *address, socklen_t length), (fd, address, length),
     -1, ENOMEM, 0)
WRAP(int, listen, (int fd, int backlog), (fd, backlog), -1, ENOBUFS, 0)
WRAP(int, accept4, (int fd, struct sockaddr *address, socklen_t *length, int flags),
     (fd, address, length, flags), -1, EMFILE, INTERRUPTIBLE)
WRAP(ssize_t, send, (int fd, const void *bytes, size_t length, int flags),
     (fd, bytes, length, flags), -1, ENOBUFS, INTERRUPTIBLE | BRIEF)
WRAP(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags),
     -1, ENOBUFS, INTERRUPTIBLE | BRIEF)
WRAP(ssize_t, recv, (int fd, void *bytes, size_t room, int flags), (fd, bytes, room, flags),
     -1, 0, INTERRUPTIBLE)
WRAP(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags), (fd, message, flags),
     -1, 0, INTERRUPTIBLE)
WRAP(ssize_t, process_vm_readv,
     (pid_t pid, const struct iovec *here, unsigned long here_count, const struct iovec *there,
      unsigned long there_count, unsigned long flags),
     (pid, here, here_count, there, there_count, flags), -1, ENOMEM, BRIEF)
WRAP(ssize_t, process_vm_writev,
     (pid_t pid, const struct iovec *here, unsigned long here_count, const struct iovec *there,
      unsigned long there_count, unsigned long flags),
     (pid, here, here_count, there, there_count, flags), -1, ENOMEM, BRIEF)
/* clang-format on */

int __real_connect(int fd, const struct sockaddr *address, socklen_t length);

/* An interrupted TCP connect goes on in the background, and one on a Unix socket does not. */
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    if (!fails("connect", ENOBUFS, INTERRUPTIBLE)) {
        return __real_connect(fd, address, length);
    }
    if (errno == EINTR && address->sa_family != AF_UNIX &&
        (__real_connect(fd, address, length) == 0 || errno == EINPROGRESS)) {
        errno = EINTR;
    }
    return -1;
}

int __real_clock_gettime(clockid_t clock, struct timespec *now);

/* The steps start over now and then, or they would soon reach a timeout. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!paced.is_on || clock != CLOCK_MONOTONIC) {
        int result = __real_clock_gettime(clock, now);

        if (clock == CLOCK_MONOTONIC && hastened.factor != 1) {
            *now = stretch(*now, (double)hastened.factor);
        }
        return result;
    }
    paced.now.tv_nsec += 1 + paced.growth * (paced.readings++ % 1000);
    paced.now.tv_sec += paced.now.tv_nsec / 1000000000;
    paced.now.tv_nsec %= 1000000000;
    *now = paced.now;
    return 0;
}

int __real_timerfd_settime(int fd, int flags, const struct itimerspec *when,
                           struct itimerspec *old);

/* The library sets only absolute times, or 0 to stop the timer. */
int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
    struct itimerspec real = *when;

    if (hastened.factor != 1 && when->it_value.tv_sec != 0) {
        real.it_value = stretch(when->it_value, 1 / (double)hastened.factor);
    }
    return __real_timerfd_settime(fd, flags, &real, old);
}

long __real_sysconf(int name);

long __wrap_sysconf(int name)
{
    return name == _SC_PHYS_PAGES && host_memory != 0 ? (long)host_memory / getpagesize()
                                                      : __real_sysconf(name);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
