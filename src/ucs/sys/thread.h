/* The library's own threads, which take none of the program's signals. */
#ifndef UCS_SYS_THREAD_H
#define UCS_SYS_THREAD_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* On failure errno says why. */
static inline bool ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                    void *argument)
{
    sigset_t every;
    sigset_t before;
    int error;

    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_setname_np(*thread, name);
    }
    errno = error;
    return error == 0;
}

#endif
