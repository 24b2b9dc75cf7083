/* Two locks: one for a worker, and one for a process. */
#ifndef UCS_SYS_LOCK_H
#define UCS_SYS_LOCK_H

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <ucs/sys/compiler.h>
#include <unistd.h>

/* A recursive lock that costs one branch while it is disabled. */
typedef struct {
    bool enabled;
    _Atomic unsigned waiters;
    pthread_mutex_t mutex;
} ucs_lock_t;

static inline void ucs_lock_init(ucs_lock_t *lock, bool enabled)
{
    *lock = (ucs_lock_t){.enabled = enabled, .mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
}

UCS_INLINE void ucs_lock(ucs_lock_t *lock)
{
    if (ucs_unlikely(lock->enabled) && pthread_mutex_trylock(&lock->mutex) != 0) {
        lock->waiters++;
        pthread_mutex_lock(&lock->mutex);
        lock->waiters--;
    }
}

/* For callers that spin: fails while others hold or want the lock, so they are not starved. */
UCS_INLINE bool ucs_lock_if_idle(ucs_lock_t *lock)
{
    return ucs_likely(!lock->enabled) ||
           (lock->waiters == 0 && pthread_mutex_trylock(&lock->mutex) == 0);
}

/* Waits only briefly, because a caller such as a dump must not hang on a stuck holder. */
static inline bool ucs_lock_soon(ucs_lock_t *lock)
{
    enum { PATIENCE_NANOSECONDS = 200000000, SECOND = 1000000000 };
    struct timespec deadline;
    bool is_held;

    if (ucs_lock_if_idle(lock)) {
        return true;
    }
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + PATIENCE_NANOSECONDS) / SECOND;
    deadline.tv_nsec = (deadline.tv_nsec + PATIENCE_NANOSECONDS) % SECOND;
    lock->waiters++;
    is_held = pthread_mutex_timedlock(&lock->mutex, &deadline) == 0;
    lock->waiters--;
    return is_held;
}

UCS_INLINE void ucs_unlock(ucs_lock_t *lock)
{
    if (ucs_unlikely(lock->enabled)) {
        pthread_mutex_unlock(&lock->mutex);
    }
}

/*
 * A lock for rare work on what a whole process shares. A forked child takes it over from a thread
 * that only the parent has, so the work must survive being cut short and done again.
 */
typedef struct {
    _Atomic pid_t holder; /* 0 while it is free */
} ucs_process_lock_t;

static inline void ucs_process_lock(ucs_process_lock_t *lock)
{
    enum { PAUSE_MILLISECONDS = 1 };
    pid_t self = getpid();

    while (atomic_exchange(&lock->holder, self) == self) {
        poll(NULL, 0, PAUSE_MILLISECONDS);
    }
}

static inline void ucs_process_unlock(ucs_process_lock_t *lock)
{
    lock->holder = 0;
}

#endif
