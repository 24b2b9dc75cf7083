#include <group/core/lock.h>

#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <sys/syscall.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

#define PATIENCE_SECONDS 0.2

enum { MOST_YIELDS = 200, NAP_MICROSECONDS = 50, MOST_TURNS_GIVEN = 2 * MOST_YIELDS };

/* A yield does not help a holder of lower priority, nor one that copies for milliseconds. */
static void give_way(unsigned turn)
{
    if (turn < MOST_YIELDS) {
        sched_yield();
    } else {
        usleep(NAP_MICROSECONDS);
    }
}

static bool take_by(tw_lock_t *lock, double deadline)
{
    bool is_taken = false;

    lock->waiters++;
    for (unsigned turn = 0; !is_taken && (turn < MOST_YIELDS || ucs_now() < deadline); turn++) {
        is_taken = !lock->is_held && !atomic_exchange(&lock->is_held, true);
        if (!is_taken) {
            give_way(turn);
        }
    }
    lock->waiters--;
    return is_taken;
}

/* Earlier waiters go first, or a caller in a loop would always take the lock again before them. */
void tw_lock_take_slowly(tw_lock_t *lock)
{
    for (unsigned turn = 0; turn < MOST_TURNS_GIVEN && lock->waiters != 0; turn++) {
        give_way(turn);
    }
    take_by(lock, INFINITY);
}

bool tw_lock_take_soon(tw_lock_t *lock)
{
    return take_by(lock, ucs_now() + PATIENCE_SECONDS);
}

void tw_lock_sleep(tw_lock_t *lock, double most_seconds)
{
    struct timespec limit = {(time_t)most_seconds, 0};
    unsigned seen = lock->wake_ups;

    limit.tv_nsec = (long)((most_seconds - (double)limit.tv_sec) * 1e9);
    tw_lock_release(lock);
    syscall(SYS_futex, &lock->wake_ups, FUTEX_WAIT_PRIVATE, seen, &limit);
    tw_lock_take(lock);
}

void tw_lock_wake_all(tw_lock_t *lock)
{
    lock->wake_ups++;
    syscall(SYS_futex, &lock->wake_ups, FUTEX_WAKE_PRIVATE, INT_MAX);
}
