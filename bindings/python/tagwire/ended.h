/*
 * Requests that have ended, on their way to the thread that runs their callbacks. The library
 * reports an end under its lock, so adding one neither blocks nor takes the GIL.
 */
#ifndef TAGWIRE_ENDED_H
#define TAGWIRE_ENDED_H

#include <semaphore.h>
#include <stdatomic.h>
#include <stddef.h>

typedef struct ended {
    struct ended *next;
    void *request;
} ended_t;

static ended_t *_Atomic newest_ended;
static sem_t has_ended;

static inline void reset_ended(void)
{
    newest_ended = NULL;
    sem_init(&has_ended, 0, 0);
}

static inline void add_ended(void *argument)
{
    ended_t *ended = argument;

    ended->next = newest_ended;
    while (!atomic_compare_exchange_weak(&newest_ended, &ended->next, ended)) {
    }
    sem_post(&has_ended);
}

/* Sleeps until there may be some, and takes them all, the newest first. */
static inline ended_t *take_ended(void)
{
    sem_wait(&has_ended);
    return atomic_exchange(&newest_ended, NULL);
}

#endif
