/* Sleeping until progress has work. */
#include <ucp/engine/engine.h>

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <ucp/core/nvtx.h>
#include <ucp/core/pending.h>
#include <ucs/sys/cpu.h>
#include <ucs/sys/sys.h>

/* Longer than a peer takes to wake, so that two sleepers can get back to answering at once. */
#define LINGER_SECONDS 50e-6

/* A poll is a system call, during which a message in memory would wait. */
#define SECONDS_BETWEEN_POLLS 1e-6

/* More than fit in that time. It ends a linger where the clock stands still, as a faked one may. */
enum { MOST_PEEKS = 4096 };

/* So that a worker with sparse traffic loses under a microsecond an arm. */
enum { LONGEST_PAUSE = 63 };

static const ucs_setting_t wakeup_linger = {
    .name = "WAKEUP_LINGER",
    .default_text = "y",
    .syntax = &ucs_syntax_switch,
    .help = "Before a worker sleeps, watch for up to 50us for a message that is about to come. "
            "After each watch in vain it does so less often, down to one time in 64.",
};

ucs_setting_group_t ucp_wakeup_settings = {&wakeup_linger, NULL};

/* Only ucp_worker_arm takes a signal, so that no progress call can swallow one. */
static unsigned ignore_signal(ucs_watch_t *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    return 0;
}

ucs_status_t ucp_worker_wakeup_init(ucp_worker_h worker, const ucp_worker_params_t *params)
{
    bool is_edge = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_EVENTS, events, 0) & UCP_WAKEUP_EDGE;
    struct epoll_event event = {
        .events = EPOLLIN | (is_edge ? EPOLLET : 0),
        .data.ptr = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data, NULL)};
    ucs_reason_t reason;
    ucs_status_t status;

    if (!(worker->context->features & UCP_FEATURE_WAKEUP)) {
        return UCS_OK;
    }
    worker->linger.is_allowed = ucs_config_get(&worker->context->config, &wakeup_linger).enabled;
    worker->signal = (ucs_watch_t){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), 0, ignore_signal};
    if (worker->signal.fd < 0 || !ucs_watch_set(&worker->events, &worker->signal, EPOLLIN)) {
        status = ucs_fail_errno(&reason, "creating the wake-up descriptor");
    } else if ((params->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD) &&
               epoll_ctl(params->event_fd, EPOLL_CTL_ADD, worker->events.fd, &event) != 0) {
        status = ucs_fail_errno(&reason, "joining the epoll set in event_fd");
    } else {
        return UCS_OK;
    }
    return ucs_refuse(status, "cannot create a worker: %s", reason.text);
}

static bool has_events(ucp_worker_h worker)
{
    return ucs_is_ready(worker->events.fd, POLLIN);
}

static bool peek_lanes(ucp_worker_h worker)
{
    for (unsigned i = 0; i < worker->lane_count; i++) {
        uct_iface_t *iface = worker->lanes[i].iface;

        if (iface->active && iface->transport->peek != NULL && iface->transport->peek(iface)) {
            return true;
        }
    }
    return false;
}

typedef enum { NO_NEWS, NEWS_IN_MEMORY, NEWS_IN_EVENTS } news_t;

static news_t watch_for_news(ucp_worker_h worker)
{
    double start = ucs_now();
    double polled_at = start;
    double now = start;

    for (int peeks = 0;
         peeks < MOST_PEEKS && now - start < LINGER_SECONDS && worker->lock.waiters == 0; peeks++) {
        if (peek_lanes(worker)) {
            return NEWS_IN_MEMORY;
        }
        now = ucs_now();
        if (now - polled_at >= SECONDS_BETWEEN_POLLS) {
            polled_at = now;
            if (has_events(worker)) {
                return NEWS_IN_EVENTS;
            }
        }
    }
    return NO_NEWS;
}

/* A sleep and a wake-up cost as much as a hundred short messages, so it pays to wait a little. */
static news_t linger(ucp_worker_h worker)
{
    news_t news = watch_for_news(worker);

    worker->linger.pause = news != NO_NEWS
                               ? worker->linger.pause / 2
                               : (uint8_t)ucs_min(2 * worker->linger.pause + 1, LONGEST_PAUSE);
    worker->linger.skips_left = news != NO_NEWS ? 0 : worker->linger.pause;
    return news;
}

static bool is_time_to_linger(ucp_worker_h worker)
{
    if (worker->linger.skips_left > 0) {
        worker->linger.skips_left--;
        return false;
    }
    return worker->linger.is_allowed;
}

static bool arm(ucp_worker_h worker)
{
    bool is_idle = ucp_worker_arm_lanes(worker, UCP_LANES_UNPEEKABLE);
    news_t news = is_idle && is_time_to_linger(worker) ? linger(worker) : NO_NEWS;
    eventfd_t signals;

    if (news == NEWS_IN_MEMORY) {
        return false;
    }
    ucp_worker_look_soon(worker);
    if (!is_idle || (news == NO_NEWS && !ucp_worker_arm_lanes(worker, UCP_LANES_PEEKABLE))) {
        return false;
    }
    if (news == NEWS_IN_EVENTS || has_events(worker)) {
        eventfd_read(worker->signal.fd, &signals);
        return false;
    }
    return true;
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);

    if (status != UCS_OK) {
        return status;
    }
    ucs_lock(&worker->lock);
    worker->is_armed = arm(worker);
    status = worker->is_armed ? UCS_OK : UCS_ERR_BUSY;
    ucs_unlock(&worker->lock);
    return status;
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    struct pollfd events = {worker->events.fd, POLLIN, 0};
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);
    uint64_t range;

    if (status == UCS_OK) {
        status = ucp_worker_arm(worker);
    }
    if (status != UCS_OK) {
        return status == UCS_ERR_BUSY ? UCS_OK : status;
    }
    range = ucp_nvtx_start(worker->context, UCP_NVTX_WAIT, __func__);
    status = poll(&events, 1, -1) >= 0 || errno == EINTR ? UCS_OK : UCS_ERR_IO_ERROR;
    ucp_nvtx_end(range);
    return status;
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);

    if (status == UCS_OK) {
        eventfd_write(worker->signal.fd, 1); /* fails only if a signal is pending anyway */
    }
    return status;
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_WAKEUP, __func__);

    if (status == UCS_OK) {
        *fd = worker->events.fd;
    }
    return status;
}

void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    (void)worker;
    (void)address;
    ucs_cpu_relax();
}
