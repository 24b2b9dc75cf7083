/*
 * Says why a held stream hangs. The driver cannot see that such a stream waits for our copies, and
 * may put those behind it in one hardware queue. A thread watches for that, because the caller of
 * a copy may itself be blocked in the driver.
 */
#include <uct/cuda/cuda_driver.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/thread.h>

enum { CHECK_SECONDS = 1 };

struct cuda_watchdog {
    ucs_patrol_t patrol;
    unsigned held;
    uint64_t last_count;
    double stalled_since;
};

static _Atomic uint64_t begun;
static _Atomic uint64_t ended;

void cuda_work_begins(void)
{
    begun++;
}

void cuda_work_ends(void)
{
    ended++;
}

/* Each worker with a held stream notices the same hang, which is known by the count at the time. */
static void warn_once(uint64_t count)
{
    static _Atomic uint64_t last_told = UINT64_MAX;

    if (atomic_exchange(&last_told, count) != count) {
        ucs_warn(
            "the GPU has finished none of our copies or sums for 5 seconds, while a CUDA stream "
            "waits for a transfer. The driver may have queued them behind that stream, which "
            "then never goes on. Set CUDA_DEVICE_MAX_CONNECTIONS=32, or use fewer streams");
    }
}

static bool look(ucs_patrol_t *patrol)
{
    cuda_watchdog_t *watchdog = ucs_container_of(patrol, cuda_watchdog_t, patrol);
    uint64_t count = ended;

    if (watchdog->held == 0 || count == begun || count != watchdog->last_count) {
        watchdog->stalled_since = 0;
    } else if (ucs_wait_has_just_stalled(&watchdog->stalled_since)) {
        warn_once(count);
    }
    watchdog->last_count = count;
    return watchdog->held > 0;
}

cuda_watchdog_t *cuda_watchdog_start(void)
{
    cuda_watchdog_t *watchdog = calloc(1, sizeof(*watchdog));
    bool has_started;

    if (watchdog == NULL) {
        return NULL;
    }
    ucs_patrol_init(&watchdog->patrol, look, CHECK_SECONDS);
    pthread_mutex_lock(&watchdog->patrol.mutex);
    has_started = ucs_patrol_start(&watchdog->patrol, "tagwire-hold");
    pthread_mutex_unlock(&watchdog->patrol.mutex);
    if (!has_started) {
        free(watchdog);
        return NULL;
    }
    return watchdog;
}

void cuda_watchdog_count_held(cuda_watchdog_t *watchdog, int change)
{
    pthread_mutex_lock(&watchdog->patrol.mutex);
    watchdog->held += change;
    ucs_patrol_wake(&watchdog->patrol);
    pthread_mutex_unlock(&watchdog->patrol.mutex);
}

void cuda_watchdog_stop(cuda_watchdog_t *watchdog, bool is_inherited)
{
    if (!is_inherited) {
        ucs_patrol_stop(&watchdog->patrol);
    }
    free(watchdog);
}
