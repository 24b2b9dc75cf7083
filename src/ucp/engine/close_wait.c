/*
 * How long a close waits for its peer. By default that is as long as the peer lives. Only what must
 * end is given up, and only after a time without headway.
 */
#include <ucp/engine/engine.h>

#include <math.h>
#include <ucp/proto/send.h>
#include <ucs/sys/sys.h>

/* No event tells that the peer's kernel has acknowledged, so we look: often at first. */
#define SHORTEST_POLL_SECONDS 1e-3
#define LONGEST_POLL_SECONDS 0.1
#define POLLS_PER_WAIT 16

#define MEASURE_SECONDS 0.25 /* a measurement visits every operation */

/* Times without headway. */
#define WARNING_SECONDS 10.0
#define UNWANTED_SECONDS 1.0    /* for a farewell, or what a forced close has left */
#define UNFINISHED_SECONDS 10.0 /* for operations that have not completed */
#define PROMISED_SECONDS 20.0   /* for sends that have */
#define DEADLOCK_SECONDS 30.0

static const ucs_setting_t close_timeout = {
    .name = "CLOSE_TIMEOUT",
    .default_text = "auto",
    .syntax = &ucs_syntax_time_or_auto,
    .help = "How long closing an endpoint, or destroying a worker, waits for sent data to reach "
            "the peer. With auto a close waits as long as the peer lives, and destroying a worker "
            "gives up once nothing has moved for 10 to 20 seconds. With 0 neither waits.",
};

ucs_setting_group_t ucp_close_settings = {&close_timeout, NULL};

void ucp_on_stuck(ucp_ep_h ep, const uct_message_t *message)
{
    (void)message;
    ep->close.is_peer_stuck = true;
}

static void measure(ucp_ep_h ep, double now)
{
    ucp_close_wait_t *wait = &ep->close.wait;
    size_t left = ucp_ep_undelivered(ep);
    ucs_list_t *lists[] = {&ep->operations, &ep->inbound};

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(lists); i++) {
        ucs_list_for_each (link, lists[i]) {
            const ucp_request_t *request = ucs_container_of(link, ucp_request_t, ep_link);

            left += 1 + request->total - ucs_max(request->offset, request->copy.started);
        }
    }
    /* Time in which the program made no progress says nothing of the peer. */
    wait->stalled_for += ucs_earlier(now - wait->measured_at, 2 * MEASURE_SECONDS);
    if (left != wait->work_left) {
        wait->stalled_for = 0;
    }
    wait->work_left = left;
    wait->measured_at = now;
}

/* Confirmations count too, if their peer has been stopped and so cannot be waiting for them. */
static bool has_only_farewell(ucp_ep_h ep)
{
    for (int queue = UCP_QUEUE_CONTROL + 1; queue < UCP_QUEUES; queue++) {
        if (!ucs_list_is_empty(&ep->send.queues[queue])) {
            return false;
        }
    }
    return ep->close.said >= UCP_FAREWELL_GOODBYE ||
           (ep->send.deferred == 0 && uct_is_peer_stopped(ep->open));
}

static double patience_of(ucp_ep_h ep)
{
    bool may_be_dead = ep->conn != NULL && ep->conn->hides_death;

    if (ep->close.is_final &&
        (ep->worker->is_closing || ep->close.has_withdrawn || ucp_ep_undelivered(ep) == 0)) {
        return UNWANTED_SECONDS;
    }
    if (!ep->worker->is_closing && !may_be_dead) {
        return ep->close.is_peer_stuck || ep->wireup.pairing.peer == UCP_PEER_LOOPBACK
                   ? DEADLOCK_SECONDS
                   : INFINITY;
    }
    if (ep->close.is_forced) {
        return UNWANTED_SECONDS;
    }
    if (ucp_ep_undelivered(ep) > 0) {
        return PROMISED_SECONDS;
    }
    return has_only_farewell(ep) ? UNWANTED_SECONDS : UNFINISHED_SECONDS;
}

static size_t bytes_left(ucp_ep_h ep)
{
    size_t bytes = ucp_ep_undelivered(ep);

    ucs_list_for_each (link, &ep->operations) {
        bytes += ucs_container_of(link, ucp_request_t, ep_link)->buffer.length;
    }
    return bytes;
}

#define QUESTION "is it calling ucp_worker_progress, and has it posted its receives?"

static void warn_once(ucp_ep_h ep)
{
    if (ep->close.request != NULL && !ep->close.is_forced && !ep->worker->is_closing &&
        !ep->close.wait.has_warned) {
        ep->close.wait.has_warned = true;
        ucs_warn("a close is still waiting for %s to take %zu bytes: " QUESTION, ep->peer,
                 bytes_left(ep));
        if (ep->close.said == UCP_FAREWELL_NONE) {
            ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_NO_HEADER(UCP_MSG_STUCK));
        }
    }
}

static void give_up(ucp_ep_h ep, bool is_auto)
{
    size_t bytes = bytes_left(ep);
    bool is_expected =
        (bytes == 0 && has_only_farewell(ep)) || (ep->close.is_forced && ep->worker->is_quiet);

    if (ep->close.is_final && ucp_ep_undelivered(ep) == 0) {
        return; /* only the farewell is lost */
    }
    ep->close.result = UCS_ERR_TIMED_OUT;
    if (!is_auto) {
        ucs_warn("gave up on %s after UCX_CLOSE_TIMEOUT, with %zu bytes undelivered: " QUESTION,
                 ep->peer, bytes);
    } else {
        ucs_log(is_expected ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                "gave up on %s after %.0f s without headway, with %zu bytes undelivered: " QUESTION
                " UCX_CLOSE_TIMEOUT sets the time",
                ep->peer, ep->close.wait.stalled_for, bytes);
    }
}

bool ucp_ep_wait_for_delivery(ucp_ep_h ep)
{
    double timeout = ucs_config_get(&ep->worker->context->config, &close_timeout).seconds;
    bool is_auto = timeout == UCS_TIME_AUTO;
    ucp_close_wait_t *wait = &ep->close.wait;
    double now = ucs_now();
    bool is_over;

    if (wait->since == 0) {
        *wait = (ucp_close_wait_t){.since = now, .measured_at = now};
    }
    is_over = !is_auto && now - wait->since >= timeout;
    if (now - wait->measured_at >= MEASURE_SECONDS) {
        measure(ep, now);
        is_over |= is_auto && wait->stalled_for >= patience_of(ep);
    }
    ucs_timer_start(&ep->worker->events, &ep->timer,
                    ucs_earlier(SHORTEST_POLL_SECONDS + (now - wait->since) / POLLS_PER_WAIT,
                                LONGEST_POLL_SECONDS));
    if (is_over) {
        give_up(ep, is_auto);
    } else if (wait->stalled_for >= WARNING_SECONDS) {
        warn_once(ep);
    }
    return !is_over;
}
