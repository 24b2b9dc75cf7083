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
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wakes;
    unsigned held;
    bool is_dormant;
    bool must_stop;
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

static void *watch(void *argument)
{
    cuda_watchdog_t *watchdog = argument;
    uint64_t last_count = 0;
    double since = 0;

    pthread_mutex_lock(&watchdog->mutex);
    while (!watchdog->must_stop) {
        uint64_t count = ended;

        if (watchdog->held == 0 || count == begun || count != last_count) {
            since = 0;
        } else if (ucs_wait_has_just_stalled(&since)) {
            warn_once(count);
        }
        last_count = count;
        watchdog->is_dormant = watchdog->held == 0;
        while (watchdog->is_dormant && !watchdog->must_stop) {
            pthread_cond_wait(&watchdog->wakes, &watchdog->mutex);
        }
        if (!watchdog->must_stop) {
            ucs_cond_wait_for(&watchdog->wakes, &watchdog->mutex, CHECK_SECONDS);
        }
    }
    pthread_mutex_unlock(&watchdog->mutex);
    return NULL;
}

cuda_watchdog_t *cuda_watchdog_start(void)
{
    cuda_watchdog_t *watchdog = malloc(sizeof(*watchdog));

    if (watchdog == NULL) {
        return NULL;
    }
    *watchdog =
        (cuda_watchdog_t){.mutex = PTHREAD_MUTEX_INITIALIZER, .wakes = PTHREAD_COND_INITIALIZER};
    if (!ucs_thread_start(&watchdog->thread, "tagwire-hold", watch, watchdog)) {
        free(watchdog);
        return NULL;
    }
    return watchdog;
}

void cuda_watchdog_count_held(cuda_watchdog_t *watchdog, int change)
{
    pthread_mutex_lock(&watchdog->mutex);
    watchdog->held += change;
    if (watchdog->is_dormant) {
        watchdog->is_dormant = false;
        pthread_cond_signal(&watchdog->wakes);
    }
    pthread_mutex_unlock(&watchdog->mutex);
}

void cuda_watchdog_stop(cuda_watchdog_t *watchdog, bool is_inherited)
{
    if (!is_inherited) {
        pthread_mutex_lock(&watchdog->mutex);
        watchdog->must_stop = true;
        pthread_cond_signal(&watchdog->wakes);
        pthread_mutex_unlock(&watchdog->mutex);
        pthread_join(watchdog->thread, NULL);
    }
    free(watchdog);
}
