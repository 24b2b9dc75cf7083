/* The library's own threads, which take none of the program's signals. */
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

#endif
