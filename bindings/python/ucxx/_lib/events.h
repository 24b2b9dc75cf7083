/*
 * UCP's callbacks only append to this queue, and Python empties it afterwards. They never take the
 * GIL, so a thread that holds a worker's lock cannot deadlock with one that holds the GIL.
 */
#ifndef UCXX_EVENTS_H
#define UCXX_EVENTS_H

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <ucp/api/ucpx.h>

typedef enum {
    REQUEST_DONE,
    ENDPOINT_FAILED,
    CLIENT_ARRIVED,
    AM_ARRIVED,
    LINE_LOGGED
} event_kind_t;

typedef struct event {
    struct event *next;
    event_kind_t kind;
    int status;      /* or the level of a line, or whether a message left device memory */
    void *owner;     /* a request's object, or the serial number of another's */
    void *handle;    /* UCP's request, client or data; or the text of a line, to be freed */
    uint64_t number; /* the sender's tag, or the handle of an active message's endpoint */
    size_t length;
    void *endpoint; /* the serial number of an active message's; NULL if there is none yet */
} event_t;

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static event_t *_Atomic queue_head;
static event_t *queue_tail;

static inline void push_event(event_t value)
{
    event_t *event;

    /* To drop an event would be to hang whoever waits for it. */
    while ((event = malloc(sizeof(*event))) == NULL) {
        sched_yield();
    }
    *event = value;
    pthread_mutex_lock(&queue_lock);
    if (queue_head == NULL) {
        atomic_store_explicit(&queue_head, event, memory_order_relaxed);
    } else {
        queue_tail->next = event;
    }
    queue_tail = event;
    pthread_mutex_unlock(&queue_lock);
}

/* The GIL keeps a second caller out. */
static inline bool pop_event(event_t *value)
{
    event_t *event = queue_head;

    if (event != NULL) {
        pthread_mutex_lock(&queue_lock);
        *value = *event;
        atomic_store_explicit(&queue_head, event->next, memory_order_relaxed);
        pthread_mutex_unlock(&queue_lock);
        free(event);
        return true;
    }
    return false;
}

static inline void forget_events(void)
{
    pthread_mutex_init(&queue_lock, NULL);
    queue_head = NULL;
}

static inline void on_sent(void *request, ucs_status_t status, void *owner)
{
    push_event((event_t){NULL, REQUEST_DONE, status, owner, request, 0, 0, NULL});
}

static inline void on_tag_received(void *request, ucs_status_t status,
                                   const ucp_tag_recv_info_t *info, void *owner)
{
    push_event((event_t){NULL, REQUEST_DONE, status, owner, request, info->sender_tag, info->length,
                         NULL});
}

static inline void on_bytes_received(void *request, ucs_status_t status, size_t length, void *owner)
{
    push_event((event_t){NULL, REQUEST_DONE, status, owner, request, 0, length, NULL});
}

static inline void on_endpoint_failed(void *owner, ucp_ep_h ep, ucs_status_t status)
{
    push_event((event_t){NULL, ENDPOINT_FAILED, status, owner, ep, 0, 0, NULL});
}

static inline void on_client_arrived(ucp_conn_request_h request, void *owner)
{
    push_event((event_t){NULL, CLIENT_ARRIVED, UCS_OK, owner, request, 0, 0, NULL});
}

static inline ucs_status_t on_active_message(void *owner, const void *header, size_t header_length,
                                             void *data, size_t length,
                                             const ucp_am_recv_param_t *param)
{
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA};

    (void)header;
    if (param->reply_ep != NULL) {
        ucp_ep_query(param->reply_ep, &attr);
    }
    push_event((event_t){NULL, AM_ARRIVED, header_length > 0, owner, data,
                         (uintptr_t)param->reply_ep, length, attr.user_data});
    return UCS_INPROGRESS;
}

static inline void on_line(ucs_log_level_t level, const char *text)
{
    char *copy = strdup(text);

    if (copy != NULL) {
        push_event((event_t){NULL, LINE_LOGGED, (int)level, NULL, copy, 0, 0, NULL});
    }
}

typedef struct {
    sem_t has_news;
    atomic_bool has_woken_program; /* and that has not made progress since */
} takeover_t;

static inline void on_takeover(void *argument)
{
    takeover_t *takeover = argument;
    int count;

    if ((queue_head != NULL || !takeover->has_woken_program) &&
        sem_getvalue(&takeover->has_news, &count) == 0 && count == 0) {
        sem_post(&takeover->has_news);
    }
}

static inline uint64_t load_word(void *word)
{
    return atomic_load_explicit((_Atomic uint64_t *)word, memory_order_acquire);
}

static inline double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/*
 * Makes progress until there is an event, or nothing has happened for `patience` seconds, or
 * `limit` seconds have passed. Returns whether anything happened.
 */
static inline bool progress_for(ucp_worker_h worker, double patience, double limit)
{
    double start = seconds_now();
    double last_work = start;
    bool has_worked = false;

    for (;;) {
        bool works = ucp_worker_progress(worker) > 0;
        double now;

        has_worked |= works;
        if (queue_head != NULL) {
            return true;
        }
        now = seconds_now();
        last_work = works ? now : last_work;
        if ((!works && now - last_work >= patience) || now - start >= limit) {
            return has_worked;
        }
    }
}

#endif
