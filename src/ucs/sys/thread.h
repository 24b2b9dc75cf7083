/* The library's own threads, which take no signals but those of their own faults. */
#ifndef UCS_SYS_THREAD_H
#define UCS_SYS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/*
 * Returns once the thread runs. A thread that is still starting can hold a lock of a sanitizer's
 * allocator, which a child forked then would never see released. On failure errno says why.
 */
bool ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* As pthread_cond_wait, for at most that long. */
void ucs_cond_wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds);

/* A thread that calls `look` at intervals, under the mutex. It sleeps once that returns false. */
typedef struct ucs_patrol {
    bool (*look)(struct ucs_patrol *patrol);
    double seconds;
    pthread_mutex_t mutex;
    pthread_cond_t wakes;
    pthread_t thread;
    bool is_running;
    bool has_work;
} ucs_patrol_t;

void ucs_patrol_init(ucs_patrol_t *patrol, bool (*look)(ucs_patrol_t *patrol), double seconds);
/* The caller of these two holds the mutex. Starting does nothing if the thread runs already. */
bool ucs_patrol_start(ucs_patrol_t *patrol, const char *name);
void ucs_patrol_wake(ucs_patrol_t *patrol);
void ucs_patrol_stop(ucs_patrol_t *patrol);

#endif
