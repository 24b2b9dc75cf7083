/*
 * A thread that always made progress would put a wake-up into every message's path. This one only
 * watches the program's count of progress calls. When there is work, and the count has stood still
 * for a millisecond, it takes over until the count moves again.
 */
#include <ucp/engine/engine.h>

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/thread.h>

enum {
    PATIENCE_MILLISECONDS = 1,
    /* After a silence, the program may be asleep on the descriptor, and gets the first turn. */
    SILENCE_MILLISECONDS = 10,
    FOR_EVER = -1
};

typedef struct ucp_takeover {
    ucp_worker_h worker;
    void (*on_work)(void *arg);
    void *arg;
    pthread_t thread;
    int stop_fd;
    atomic_bool is_stopping;
} ucp_takeover_t;

static unsigned count_visits(ucp_worker_h worker)
{
    return atomic_load_explicit(&worker->takeover.visits, memory_order_relaxed);
}

/* False if the time ran out. */
static bool await_work(const ucp_takeover_t *takeover, int milliseconds)
{
    struct pollfd ends[] = {{takeover->stop_fd, POLLIN, 0},
                            {takeover->worker->events.fd, POLLIN, 0}};

    return poll(ends, UCS_ARRAY_LENGTH(ends), milliseconds) != 0;
}

static bool is_asleep_with_no_work(ucp_worker_h worker)
{
    bool is_idle;

    if (!ucs_lock_if_idle(&worker->lock)) {
        return false;
    }
    is_idle = worker->is_armed && !ucs_is_ready(worker->events.fd, POLLIN);
    ucs_unlock(&worker->lock);
    return is_idle;
}

static void take_over(ucp_takeover_t *takeover, unsigned visits)
{
    ucp_worker_h worker = takeover->worker;
    bool is_armed = true;

    while (!takeover->is_stopping && count_visits(worker) == visits++ &&
           ucs_lock_if_idle(&worker->lock)) {
        unsigned work;

        if (worker->takeover.since == 0 || worker->takeover.own_visits + 1 != visits) {
            worker->takeover.since = ucs_now();
        }
        worker->takeover.own_visits = visits;
        worker->takeover.is_progressing = true;
        work = ucp_worker_progress(worker);
        worker->takeover.is_progressing = false;
        is_armed = work == 0 && ucp_worker_arm(worker) == UCS_OK;
        ucs_unlock(&worker->lock);
        /* Not only after work: a timer, which counts as none, may have run a callback too. */
        if (takeover->on_work != NULL) {
            takeover->on_work(takeover->arg);
        }
        if (is_armed && !await_work(takeover, SILENCE_MILLISECONDS)) {
            return;
        }
    }
    /* A failed arm may have taken the signal that was to wake the program. */
    if (!is_armed) {
        ucp_worker_signal(worker);
    }
}

static void *run(void *argument)
{
    ucp_takeover_t *takeover = argument;
    ucp_worker_h worker = takeover->worker;

    while (!takeover->is_stopping) {
        unsigned visits = count_visits(worker);

        poll(NULL, 0, PATIENCE_MILLISECONDS);
        if (count_visits(worker) != visits) {
            continue;
        }
        if (is_asleep_with_no_work(worker)) {
            await_work(takeover, FOR_EVER);
        } else {
            take_over(takeover, visits);
        }
    }
    return NULL;
}

static void release(ucp_takeover_t *takeover)
{
    ucs_close(&takeover->stop_fd);
    free(takeover);
}

ucs_status_t ucpx_worker_start_takeover(ucp_worker_h worker, void (*on_work)(void *arg), void *arg)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);
    ucp_takeover_t *takeover;
    ucs_reason_t reason;

    if (status != UCS_OK) {
        return status;
    }
    if (worker->thread_mode != UCS_THREAD_MODE_MULTI || worker->takeover.thread != NULL) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "%s is called once, for a worker in UCS_THREAD_MODE_MULTI", __func__);
    }
    takeover = malloc(sizeof(*takeover));
    if (takeover == NULL) {
        return ucs_refuse_memory("start the takeover thread");
    }
    *takeover = (ucp_takeover_t){worker, on_work, arg, .stop_fd = eventfd(0, EFD_CLOEXEC)};
    if (takeover->stop_fd < 0 ||
        !ucs_thread_start(&takeover->thread, "ucx-takeover", run, takeover)) {
        status = ucs_fail_errno(&reason, "starting the takeover thread");
        release(takeover);
        return ucs_refuse(status, "%s", reason.text);
    }
    worker->takeover.thread = takeover;
    return UCS_OK;
}

void ucp_takeover_stop(ucp_worker_h worker)
{
    ucp_takeover_t *takeover = worker->takeover.thread;

    if (takeover == NULL) {
        return;
    }
    if (!ucs_events_inherited(&worker->events)) {
        takeover->is_stopping = true;
        eventfd_write(takeover->stop_fd, 1);
        pthread_join(takeover->thread, NULL);
    }
    worker->takeover.thread = NULL;
    release(takeover);
}
