/*
 * The process's one thread for what must go on while nobody calls progress: the watchdog, the dump
 * pipe and the metrics file. It lasts while a worker needs it, and such a worker takes its lock.
 */
#include <ucp/diag/watchdog.h>

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <ucp/diag/dump.h>
#include <ucp/diag/metrics.h>
#include <ucs/debug/file.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/thread.h>
#include <unistd.h>

#define LONGEST_PAUSE_SECONDS 1.0
#define METRICS_SECONDS 5.0
#define SUSPENSION_SECONDS 0.5 /* no pause overruns by this much while the process runs */
enum { CHECKS_PER_TIMEOUT = 8 };

static const ucs_setting_t dump_pipe = {
    .name = "DUMP_PIPE",
    .default_text = "",
    .syntax = &ucs_syntax_text,
    .help =
        "A named pipe to make, with %h and %p. Any write to it makes a dump, even while nobody "
        "calls progress. A process has one, which is removed when its last worker is destroyed.",
};

static const ucs_setting_t metrics_file = {
    .name = "METRICS_FILE",
    .default_text = "",
    .syntax = &ucs_syntax_text,
    .help = "A file, with %h and %p, that gets the process's metrics in Prometheus's text format "
            "every 5 seconds, and when a worker is made or destroyed.",
};

ucs_setting_group_t ucp_monitor_settings = {&dump_pipe, &metrics_file, NULL};

typedef struct ucp_watched {
    ucp_metrics_t metrics; /* its link is in the monitor's list */
    ucp_watchdog_t watchdog;
    bool is_held; /* by the monitor */
} watched_t;

typedef struct {
    ucs_list_t watched;
    pthread_t thread;
    int wake_fd;
    int pipe_fd;
    char pipe_path[PATH_MAX];
    double metrics_due;
    double ran_at; /* when the thread last knew that the process was running */
    bool has_warned_of_metrics;
} monitor_t;

/* Guards both. A worker's lock is taken under it, but never waited for long. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static monitor_t *current;

static watched_t *watched_at(ucs_list_t *link)
{
    return ucs_container_of(link, watched_t, metrics.link);
}

static const char *text_of(ucp_worker_h worker, const ucs_setting_t *setting)
{
    return ucs_config_get(&worker->context->config, setting).text;
}

/* The oldest worker that has the setting; or NULL. */
static ucp_worker_h first_with(monitor_t *monitor, const ucs_setting_t *setting)
{
    ucs_list_for_each (link, &monitor->watched) {
        if (*text_of(watched_at(link)->watchdog.worker, setting) != '\0') {
            return watched_at(link)->watchdog.worker;
        }
    }
    return NULL;
}

/* The owner's lock comes first, as it does in the owner's own calls. */
static bool hold(watched_t *watched)
{
    ucp_worker_h worker = watched->watchdog.worker;
    const ucpx_worker_owner_t *owner = worker->diag.owner;

    if (owner != NULL && !owner->lock(worker->diag.owner_arg)) {
        return false;
    }
    watched->is_held = ucs_lock_soon(&worker->lock);
    if (!watched->is_held && owner != NULL) {
        owner->unlock(worker->diag.owner_arg);
    }
    return watched->is_held;
}

static void let_go(watched_t *watched)
{
    ucp_worker_h worker = watched->watchdog.worker;

    if (watched->is_held) {
        watched->is_held = false;
        ucs_unlock(&worker->lock);
        if (worker->diag.owner != NULL) {
            worker->diag.owner->unlock(worker->diag.owner_arg);
        }
    }
}

static void dump_every_worker(ucs_json_t *json, void *monitor)
{
    ucs_list_for_each (link, &((monitor_t *)monitor)->watched) {
        watched_t *watched = watched_at(link);
        bool was_held = watched->is_held;

        ucp_dump_worker_as_held(json, watched->watchdog.worker, was_held || hold(watched));
        if (!was_held) {
            let_go(watched);
        }
    }
}

static ucs_status_t write_metrics(monitor_t *monitor, ucs_reason_t *reason)
{
    ucp_worker_h owner = first_with(monitor, &metrics_file);
    ucs_status_t status;
    ucs_file_t file;

    monitor->metrics_due = ucs_now() + METRICS_SECONDS;
    if (owner == NULL) {
        return UCS_OK;
    }
    ucs_list_for_each (link, &monitor->watched) {
        watched_t *watched = watched_at(link);

        if (hold(watched)) {
            ucp_metrics_take(watched->watchdog.worker, &watched->metrics);
            let_go(watched);
        }
    }
    status = ucs_file_draft(&file, text_of(owner, &metrics_file),
                            S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH, reason);
    if (status == UCS_OK) {
        ucp_metrics_print_text(&monitor->watched, file.stream);
        status = ucs_file_publish(&file, reason);
    }
    return status;
}

static void update_metrics(monitor_t *monitor)
{
    ucs_reason_t reason;
    bool has_failed = write_metrics(monitor, &reason) != UCS_OK;

    if (has_failed && !monitor->has_warned_of_metrics) {
        ucs_warn("UCX_METRICS_FILE: %s", reason.text);
    }
    monitor->has_warned_of_metrics = has_failed;
}

static void remove_pipe(const monitor_t *monitor)
{
    if (monitor->pipe_fd >= 0) {
        unlink(monitor->pipe_path);
    }
}

/* Time in which the whole process was stopped counts against no worker. */
static bool was_suspended(monitor_t *monitor, double pause)
{
    double now = ucs_now();
    bool is_late = now - monitor->ran_at > pause + SUSPENSION_SECONDS;

    monitor->ran_at = now;
    if (is_late) {
        ucs_list_for_each (link, &monitor->watched) {
            watched_at(link)->watchdog.resumed_at = now;
        }
    }
    return is_late;
}

static void check(monitor_t *monitor, watched_t *watched)
{
    ucp_watchdog_t *watchdog = &watched->watchdog;
    ucp_worker_h worker = watchdog->worker;
    bool is_held = hold(watched);
    ucs_reason_t report;
    bool has_report = ucp_watchdog_check(watchdog, is_held, &report);

    if (!was_suspended(monitor, 0) && has_report) {
        ucs_warn("%s", report.text);
        if (watchdog->dumps) {
            ucp_dump_save(ucp_dump_file_name(worker), UCS_LOG_LEVEL_WARN, report.text,
                          dump_every_worker, monitor);
        }
        if (ucp_watchdog_act(watchdog, is_held)) {
            ucs_error("aborting, as UCX_TIMEOUT_ACTION says");
            remove_pipe(monitor);
            abort();
        }
    }
    let_go(watched);
}

/* Returns how many seconds may pass until the next. */
static double do_round(monitor_t *monitor)
{
    ucp_worker_h asked = first_with(monitor, &dump_pipe);
    double pause = LONGEST_PAUSE_SECONDS;
    char bytes[PIPE_BUF];
    eventfd_t wakes;

    eventfd_read(monitor->wake_fd, &wakes);
    ucs_list_for_each (link, &monitor->watched) {
        double wanted = ucp_watchdog_patience(&watched_at(link)->watchdog) / CHECKS_PER_TIMEOUT;

        check(monitor, watched_at(link));
        pause = ucs_earlier(pause, wanted);
    }
    if (monitor->pipe_fd >= 0 && read(monitor->pipe_fd, bytes, sizeof(bytes)) > 0 &&
        asked != NULL) {
        ucp_dump_save(ucp_dump_file_name(asked), UCS_LOG_LEVEL_WARN, "pipe", dump_every_worker,
                      monitor);
    }
    if (ucs_now() >= monitor->metrics_due) {
        update_metrics(monitor);
    }
    return pause;
}

static void *run(void *argument)
{
    monitor_t *monitor = argument;

    ucs_log_bypass_handler();
    pthread_mutex_lock(&mutex);
    monitor->ran_at = ucs_now();
    while (current == monitor) {
        double pause = do_round(monitor);
        struct pollfd fds[] = {{monitor->wake_fd, POLLIN, 0}, {monitor->pipe_fd, POLLIN, 0}};

        pthread_mutex_unlock(&mutex);
        poll(fds, UCS_ARRAY_LENGTH(fds), 1 + (int)(pause * 1e3));
        pthread_mutex_lock(&mutex);
        was_suspended(monitor, pause);
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

/* Being a writer too keeps the pipe from reading as ended after each of the others. */
static ucs_status_t open_pipe(monitor_t *monitor, const char *pattern, ucs_reason_t *reason)
{
    char path[PATH_MAX];
    struct stat file;
    int writer;

    if (!ucs_file_expand_name(pattern, path) ||
        (mkfifo(path, S_IRUSR | S_IWUSR) != 0 && errno != EEXIST) || lstat(path, &file) != 0 ||
        realpath(path, monitor->pipe_path) == NULL) {
        return ucs_file_fail(reason, path);
    }
    if (!S_ISFIFO(file.st_mode) || file.st_uid != geteuid()) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM, "%s exists, and is not this user's pipe",
                        path);
    }
    writer = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC); /* fails unless it has a reader */
    if (writer >= 0) {
        close(writer);
        return ucs_fail(reason, UCS_ERR_BUSY, "another process reads %s; put %%p in the name",
                        path);
    }
    monitor->pipe_fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return monitor->pipe_fd >= 0 ? UCS_OK : ucs_file_fail(reason, path);
}

static void release(monitor_t *monitor)
{
    ucs_close(&monitor->wake_fd);
    ucs_close(&monitor->pipe_fd);
    free(monitor);
}

/* No round is under way at a fork, so the child finds no worker locked by a missing thread. */
static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&mutex);
}

static void after_fork_in_child(void)
{
    if (current != NULL) {
        ucs_list_for_each (link, &current->watched) {
            ucp_worker_h worker = watched_at(link)->watchdog.worker;

            worker->diag.watched = NULL;
            ucs_lock_init(&worker->lock, worker->thread_mode == UCS_THREAD_MODE_MULTI);
            free(watched_at(link));
        }
        release(current);
        current = NULL;
    }
    after_fork();
}

static void prepare_for_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static ucs_status_t start(ucs_reason_t *reason)
{
    monitor_t *monitor = calloc(1, sizeof(*monitor));
    ucs_status_t status;

    if (monitor == NULL) {
        return ucs_fail_errno(reason, "starting the monitor");
    }
    ucs_list_init(&monitor->watched);
    monitor->pipe_fd = -1;
    monitor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (monitor->wake_fd >= 0 && ucs_thread_start(&monitor->thread, "ucx-monitor", run, monitor)) {
        current = monitor;
        return UCS_OK;
    }
    status = ucs_fail_errno(reason, "starting the monitor's thread (ulimit -u)");
    release(monitor);
    return status;
}

static ucs_status_t admit(watched_t *watched)
{
    ucp_worker_h worker = watched->watchdog.worker;
    ucs_reason_t reason;
    ucs_status_t status = current != NULL ? UCS_OK : start(&reason);

    if (status != UCS_OK) {
        free(watched);
        return ucs_refuse(status, "cannot create a worker: %s", reason.text);
    }
    worker->lock.enabled = true;
    worker->diag.watched = watched;
    ucs_list_append(&current->watched, &watched->metrics.link);
    eventfd_write(current->wake_fd, 1);
    if (current->pipe_fd < 0 && *text_of(worker, &dump_pipe) != '\0' &&
        (status = open_pipe(current, text_of(worker, &dump_pipe), &reason)) != UCS_OK) {
        return ucs_refuse(status, "UCX_DUMP_PIPE: %s", reason.text);
    }
    update_metrics(current);
    return UCS_OK;
}

ucs_status_t ucp_monitor_add(ucp_worker_h worker)
{
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    ucp_watchdog_t watchdog;
    ucs_status_t status;
    watched_t *watched;

    ucp_watchdog_init(&watchdog, worker);
    if (isinf(ucp_watchdog_patience(&watchdog)) && *text_of(worker, &dump_pipe) == '\0' &&
        *text_of(worker, &metrics_file) == '\0') {
        return UCS_OK;
    }
    watched = calloc(1, sizeof(*watched));
    if (watched == NULL) {
        return ucs_refuse_memory("create a worker");
    }
    watched->watchdog = watchdog;
    pthread_once(&prepared, prepare_for_forks);
    pthread_mutex_lock(&mutex);
    status = admit(watched);
    pthread_mutex_unlock(&mutex);
    return status;
}

void ucpx_worker_set_owner(ucp_worker_h worker, const ucpx_worker_owner_t *owner, void *arg)
{
    bool is_watched = worker->diag.watched != NULL;

    /* Without a monitor there is no fork handler either, so a child might find the mutex locked. */
    if (is_watched) {
        pthread_mutex_lock(&mutex);
    }
    worker->diag.owner = owner;
    worker->diag.owner_arg = arg;
    if (is_watched) {
        pthread_mutex_unlock(&mutex);
    }
}

void ucp_monitor_remove(ucp_worker_h worker)
{
    watched_t *watched = worker->diag.watched;
    monitor_t *ended = NULL;

    if (watched == NULL) {
        return;
    }
    pthread_mutex_lock(&mutex);
    update_metrics(current);
    ucs_list_remove(&watched->metrics.link);
    free(watched);
    worker->diag.watched = NULL;
    if (ucs_list_is_empty(&current->watched)) {
        ended = current;
        current = NULL;
        eventfd_write(ended->wake_fd, 1);
        remove_pipe(ended);
    }
    pthread_mutex_unlock(&mutex);
    if (ended != NULL) {
        pthread_join(ended->thread, NULL);
        release(ended);
    }
}
