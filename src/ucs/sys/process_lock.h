/*
 * A lock for rare work on what a whole process shares. A forked child takes it over from a thread
 * that only the parent has, so that work must bear being cut short and done again.
 */
#ifndef UCS_SYS_PROCESS_LOCK_H
#define UCS_SYS_PROCESS_LOCK_H

#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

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
