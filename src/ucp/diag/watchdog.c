#include <ucp/diag/watchdog.h>

#include <math.h>
#include <ucp/diag/operations.h>
#include <ucs/sys/sys.h>

enum { WARN, FAIL, ABORT };

static const ucs_setting_t op_timeout = {
    .name = "OP_TIMEOUT",
    .default_text = "inf",
    .syntax = &ucs_syntax_time_limit,
    .help = "The watchdog reports an operation that has made no headway for this long: a send "
            "that has not been received or given credit in its turn, another operation while its "
            "endpoint moves nothing, or a posted receive while nothing reaches its worker. Of a "
            "group it reports a collective, or another call that somebody waits for.",
};

static const ucs_setting_t heartbeat_timeout = {
    .name = "HEARTBEAT_TIMEOUT",
    .default_text = "inf",
    .syntax = &ucs_syntax_time_limit,
    .help = "The watchdog reports a worker that has pending operations, is not asleep, and has not "
            "been progressed for this long, and any worker that stays as long in one call.",
};

static const ucs_setting_t timeout_action = {
    .name = "TIMEOUT_ACTION",
    .default_text = "warn",
    .syntax =
        &(const ucs_syntax_t){.description = "warn, fail or abort",
                              .parse = ucs_parse_keyword,
                              .keywords = (const char *const[]){"warn", "fail", "abort", NULL}},
    .help =
        "What the watchdog does after its report: nothing more (warn), fail the endpoints "
        "concerned with UCS_ERR_ENDPOINT_TIMEOUT, or abort the process. A posted tagged "
        "receive has no endpoint, and so outlasts fail. A group breaks, as at its own time-out.",
};

static const ucs_setting_t dump_on_timeout = {
    .name = "DUMP_ON_TIMEOUT",
    .default_text = "y",
    .syntax = &ucs_syntax_switch,
    .help = "Write a dump to UCX_DUMP_FILE with each report of the watchdog.",
};

ucs_setting_group_t ucp_watchdog_settings = {&op_timeout, &heartbeat_timeout, &timeout_action,
                                             &dump_on_timeout, NULL};

void ucp_watchdog_init(ucp_watchdog_t *watchdog, ucp_worker_h worker)
{
    const ucs_config_t *config = &worker->context->config;

    *watchdog = (ucp_watchdog_t){worker,
                                 ucs_config_get(config, &op_timeout).seconds,
                                 ucs_config_get(config, &heartbeat_timeout).seconds,
                                 ucs_config_get(config, &timeout_action).keyword,
                                 ucs_config_get(config, &dump_on_timeout).enabled,
                                 .excused_at = ucs_now(),
                                 .reported_at = -INFINITY};
}

double ucp_watchdog_patience(const ucp_watchdog_t *watchdog)
{
    return ucs_earlier(watchdog->op_timeout, watchdog->heartbeat_timeout);
}

static uint64_t bytes_moved(ucs_list_t *requests)
{
    uint64_t sum = 0;

    ucs_list_for_each (link, requests) {
        sum += ucp_operation_moved(ucs_container_of(link, ucp_request_t, ep_link));
    }
    return sum;
}

/* Changes when the endpoint's oldest send moves or ends. */
static uint64_t oldest_send(ucp_ep_h ep)
{
    ucs_list_for_each (link, &ep->operations) {
        const ucp_request_t *request = ucs_container_of(link, ucp_request_t, ep_link);

        if (request->kind == UCP_REQUEST_SEND) {
            /* The next request may have the same memory. */
            uint64_t number = request->flags & UCP_REQUEST_RECORDED ? request->trace.number : 0;

            return (uintptr_t)request + (number << 32) + ucp_operation_moved(request);
        }
    }
    return 0;
}

static void observe(ucp_observation_t *observation, uint64_t value, double now)
{
    if (value != observation->value) {
        *observation = (ucp_observation_t){value, now};
    }
}

/* Headway is any change in these sums, so the data path need not tell of it. */
static void note_headway(ucp_watchdog_t *watchdog, double now)
{
    uint64_t arrivals = 0;

    ucs_list_for_each (link, &watchdog->worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);
        uint64_t incoming = ep->diag.messages[UCP_EVENT_ARRIVE] + bytes_moved(&ep->inbound);
        uint64_t sum = incoming + ep->diag.messages[UCP_EVENT_SEND] + bytes_moved(&ep->operations) +
                       ep->diag.completions + (ep->open != NULL ? ep->open->released : 0);

        observe(&ep->diag.traffic, sum, now);
        observe(&ep->diag.oldest, oldest_send(ep), now);
        arrivals += incoming;
    }
    observe(&watchdog->arrivals, arrivals, now);
}

/* Other messages pass such a send, so a heartbeat among them must not count as its headway. */
static bool awaits_receiver(const ucp_request_t *request)
{
    ucp_step_t step = ucp_operation_step(request);

    return step == UCP_STEP_OUT_OF_CREDIT ||
           (request->operation == UCP_OP_TAG_SEND && step == UCP_STEP_UNMATCHED) ||
           (request->operation == UCP_OP_AM_SEND && step == UCP_STEP_AWAITING_ANSWER);
}

/* A send that the receiver is still to copy looks unmatched, so only its turn can be timed. */
static double stuck_since(const ucp_watchdog_t *watchdog, ucp_ep_h ep, const ucp_request_t *request)
{
    const ucp_observation_t *headway = ep != NULL ? &ep->diag.traffic : &watchdog->arrivals;

    if (ep != NULL && awaits_receiver(request)) {
        headway = &ep->diag.oldest;
    }
    return ucs_later(ucs_later(headway->changed_at, request->since), watchdog->resumed_at);
}

static bool is_stuck(const ucp_watchdog_t *watchdog, ucp_ep_h ep, const ucp_request_t *request)
{
    return watchdog->worker->diag.now - stuck_since(watchdog, ep, request) > watchdog->op_timeout;
}

typedef struct {
    const ucp_watchdog_t *watchdog;
    size_t pending;
    size_t stuck;
    const ucp_request_t *oldest; /* of the stuck ones that no report has covered */
} survey_t;

/* Reports are a timeout apart, but no endpoint is failed without one. */
static void survey_operation(void *visitor, ucp_ep_h ep, ucp_request_t *request)
{
    survey_t *survey = visitor;
    const ucp_watchdog_t *watchdog = survey->watchdog;
    bool is_news =
        (stuck_since(watchdog, ep, request) + watchdog->op_timeout > watchdog->reported_at &&
         watchdog->worker->diag.now > watchdog->reported_at + watchdog->op_timeout) ||
        (watchdog->action == FAIL && ep != NULL && ep->state <= UCP_EP_OPEN);

    survey->pending++;
    if (is_stuck(watchdog, ep, request)) {
        survey->stuck++;
        if (is_news && (survey->oldest == NULL || request->since < survey->oldest->since)) {
            survey->oldest = request;
        }
    }
}

static bool is_neglected(const ucp_watchdog_t *watchdog, double now)
{
    return now - ucs_later(watchdog->excused_at, watchdog->resumed_at) >
           watchdog->heartbeat_timeout;
}

static bool check_heartbeat(ucp_watchdog_t *watchdog, double now, const char *what,
                            ucs_reason_t *report)
{
    bool was_reported = watchdog->has_reported_neglect;

    watchdog->has_reported_neglect = is_neglected(watchdog, now);
    ucs_reason_set(report, "worker %s %s for over UCX_HEARTBEAT_TIMEOUT", watchdog->worker->name,
                   what);
    return watchdog->has_reported_neglect && !was_reported;
}

/* An owner sees to progress whenever its lock is free, and knows which of its waits matter. */
static bool check_owner(ucp_watchdog_t *watchdog, double now, ucs_reason_t *report)
{
    const ucp_diag_t *diag = &watchdog->worker->diag;
    double before = now - watchdog->op_timeout;

    watchdog->excused_at = now;
    watchdog->has_reported_neglect = false;
    if (before <= watchdog->resumed_at ||
        !diag->owner->report_stuck(diag->owner_arg, watchdog->reported_at - watchdog->op_timeout,
                                   before, report->text, sizeof(report->text))) {
        return false;
    }
    watchdog->reported_at = now;
    return true;
}

bool ucp_watchdog_check(ucp_watchdog_t *watchdog, bool is_held, ucs_reason_t *report)
{
    ucp_worker_h worker = watchdog->worker;
    survey_t survey = {.watchdog = watchdog};
    char operation[256];
    double now;

    if (!is_held) {
        return check_heartbeat(watchdog, ucs_now(), "has been inside one call or callback", report);
    }
    now = ucp_clock_advance(worker);
    if (worker->diag.owner != NULL) {
        return check_owner(watchdog, now, report);
    }
    note_headway(watchdog, now);
    ucp_pending_visit(worker, survey_operation, &survey);
    /* Progress itself looks at the clock only now and then. */
    if (worker->calls != watchdog->calls) {
        watchdog->calls = worker->calls;
        worker->diag.progressed_at = now;
    }
    if (survey.pending == 0 || ucp_worker_is_asleep(worker)) {
        watchdog->excused_at = now;
    } else {
        watchdog->excused_at = ucs_later(watchdog->excused_at, worker->diag.progressed_at);
    }
    if (!check_heartbeat(watchdog, now,
                         "has pending operations, and nobody has called ucp_worker_progress",
                         report)) {
        if (survey.oldest == NULL) {
            return false;
        }
        ucp_operation_describe(survey.oldest, operation, sizeof(operation));
        ucs_reason_set(report,
                       "worker %s: no headway within UCX_OP_TIMEOUT for a %s (%zu stuck in all)",
                       worker->name, operation, survey.stuck);
        watchdog->reported_at = now;
    }
    return true;
}

static void fail_if_stuck(void *visitor, ucp_ep_h ep, ucp_request_t *request)
{
    const ucp_watchdog_t *watchdog = visitor;

    if (ep != NULL && (watchdog->has_reported_neglect || is_stuck(watchdog, ep, request))) {
        ucp_ep_fail(ep, UCS_ERR_ENDPOINT_TIMEOUT,
                    "the watchdog ended it (UCX_TIMEOUT_ACTION=fail)");
    }
}

bool ucp_watchdog_act(ucp_watchdog_t *watchdog, bool is_held)
{
    const ucp_diag_t *diag = &watchdog->worker->diag;

    if (watchdog->action == FAIL && is_held && diag->owner != NULL) {
        diag->owner->fail_stuck(diag->owner_arg, watchdog->reported_at - watchdog->op_timeout);
    } else if (watchdog->action == FAIL && is_held) {
        ucp_pending_visit(watchdog->worker, fail_if_stuck, watchdog);
        if (watchdog->worker->is_armed) {
            ucp_worker_rearm(watchdog->worker);
        }
    }
    return watchdog->action == ABORT;
}
