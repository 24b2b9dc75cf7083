/*
 * A world's lock. A mutex's two atomic instructions would be a fifth of a short collective. This
 * has one, and is released by a plain store, so its waiters poll; they are rare, and wait briefly.
 */
#ifndef GROUP_CORE_LOCK_H
#define GROUP_CORE_LOCK_H

#include <stdatomic.h>
#include <ucs/sys/compiler.h>

typedef struct {
    atomic_bool is_held;
    _Atomic unsigned waiters;
    _Atomic unsigned wake_ups; /* a futex */
} tw_lock_t;

UCS_INLINE bool tw_lock_is_wanted(const tw_lock_t *lock)
{
    return ucs_unlikely(atomic_load_explicit(&lock->waiters, memory_order_relaxed) != 0);
}

void tw_lock_take_slowly(tw_lock_t *lock);

UCS_INLINE void tw_lock_take(tw_lock_t *lock)
{
    if (tw_lock_is_wanted(lock) ||
        ucs_unlikely(atomic_exchange_explicit(&lock->is_held, true, memory_order_acquire))) {
        tw_lock_take_slowly(lock);
    }
}

/* Gives up after a moment, because a dump must not hang on a stuck holder. */
bool tw_lock_take_soon(tw_lock_t *lock);

UCS_INLINE void tw_lock_release(tw_lock_t *lock)
{
    atomic_store_explicit(&lock->is_held, false, memory_order_release);
}

/* As a condition variable: the holder sleeps without the lock, until a later holder wakes it. */
void tw_lock_sleep(tw_lock_t *lock, double most_seconds);
void tw_lock_wake_all(tw_lock_t *lock);

#endif
