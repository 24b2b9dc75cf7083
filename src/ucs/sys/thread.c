/* Starting a thread with the program's signals blocked, and letting it nap or patrol. */
#include <ucs/sys/thread.h>

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <ucs/sys/sys.h>

typedef struct {
    const char *name;
    void *(*run)(void *);
    void *argument;
    sem_t has_begun;
} launch_t;

static void *begin(void *starter)
{
    launch_t *launch = starter;
    void *(*run)(void *) = launch->run;
    void *argument = launch->argument;

    pthread_setname_np(pthread_self(), launch->name);
    sem_post(&launch->has_begun); /* which ends the life of `launch` */
    return run(argument);
}

bool ucs_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    launch_t launch = {.name = name, .run = run, .argument = argument};
    sigset_t every;
    sigset_t before;
    int error;

    sem_init(&launch.has_begun, 0, 0);
    sigfillset(&every);
    /* A fault that is blocked kills the process, without the program's handler. */
    sigdelset(&every, SIGSEGV);
    sigdelset(&every, SIGBUS);
    sigdelset(&every, SIGFPE);
    sigdelset(&every, SIGILL);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    error = pthread_create(thread, NULL, begin, &launch);
    while (error == 0 && sem_wait(&launch.has_begun) != 0) { /* libc's own signals still come */
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    sem_destroy(&launch.has_begun);
    errno = error;
    return error == 0;
}

void ucs_cond_wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds)
{
    double end = ucs_calendar_now() + seconds;
    time_t whole = (time_t)end;

    pthread_cond_timedwait(condition, mutex,
                           &(struct timespec){whole, (long)((end - (double)whole) * 1e9)});
}

static void *run_patrol(void *argument)
{
    ucs_patrol_t *patrol = argument;

    pthread_mutex_lock(&patrol->mutex);
    while (patrol->is_running) {
        if (patrol->has_work) {
            ucs_cond_wait_for(&patrol->wakes, &patrol->mutex, patrol->seconds);
            patrol->has_work = patrol->is_running && patrol->look(patrol);
        } else {
            pthread_cond_wait(&patrol->wakes, &patrol->mutex);
        }
    }
    pthread_mutex_unlock(&patrol->mutex);
    return NULL;
}

void ucs_patrol_init(ucs_patrol_t *patrol, bool (*look)(ucs_patrol_t *patrol), double seconds)
{
    *patrol = (ucs_patrol_t){look, seconds, .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .wakes = PTHREAD_COND_INITIALIZER};
}

bool ucs_patrol_start(ucs_patrol_t *patrol, const char *name)
{
    patrol->is_running =
        patrol->is_running || ucs_thread_start(&patrol->thread, name, run_patrol, patrol);
    return patrol->is_running;
}

void ucs_patrol_wake(ucs_patrol_t *patrol)
{
    if (!patrol->has_work) {
        patrol->has_work = true;
        pthread_cond_signal(&patrol->wakes);
    }
}

void ucs_patrol_stop(ucs_patrol_t *patrol)
{
    if (patrol->is_running) {
        pthread_mutex_lock(&patrol->mutex);
        patrol->is_running = false;
        pthread_cond_signal(&patrol->wakes);
        pthread_mutex_unlock(&patrol->mutex);
        pthread_join(patrol->thread, NULL);
    }
}
