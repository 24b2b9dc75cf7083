#include <ucp/proto/credit.h>

#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

#define FIRST_CREDIT (64 * UCS_KIB) /* part of the wire format: both ends start from it */
#define WIDEST_WINDOW (64 * UCS_MIB)
#define WINDOWS_PER_BUDGET 4 /* what all peers may have in flight is then a quarter of it */

static const ucs_setting_t max_unexpected = {
    .name = "MAX_UNEXPECTED",
    .default_text = "256M",
    .syntax = &(const ucs_syntax_t){.description = "a size such as 64m or 1g, or inf",
                                    .parse = ucs_parse_size,
                                    .highest = UCS_SIZE_INF},
    .help = "How much payload a worker stores before it is asked for. Beyond that, tagged data "
            "waits at its sender and can still be matched, while streams and active messages wait "
            "until some is released. Each peer may overshoot by its credit and one message.",
};

ucs_setting_group_t ucp_credit_settings = {&max_unexpected, NULL};

size_t ucp_credit_budget(const ucs_config_t *config)
{
    return ucs_config_get(config, &max_unexpected).size;
}

void ucp_credit_init(ucp_ep_h ep)
{
    for (int service = 0; service < UCP_SERVICES; service++) {
        ep->credit[service] = FIRST_CREDIT;
        ep->unspent[service] = FIRST_CREDIT / 2;
        ep->reserve[service] = FIRST_CREDIT / 2;
    }
}

/* What others have stored must not stop a stream or a handler that keeps nothing itself. */
static bool may_grant(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;

    return worker->held <= worker->budget ||
           (service == UCP_SERVICE_STREAM && ucp_ep_front(ep)->stream.unread == 0) ||
           (service == UCP_SERVICE_AM && ucs_list_is_empty(&worker->lent));
}

static void send_grant(ucp_ep_h ep, ucp_service_t service, int64_t bytes)
{
    ucp_grant_t grant = {service, (uint64_t)bytes};

    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_CREDIT, grant));
}

static void starve(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;

    ep->starved |= UCS_BIT(service);
    ucs_list_append_once(&worker->starved_eps, &ep->starved_link);
    if (service == UCP_SERVICE_TAG) {
        send_grant(ep, service, 0);
    }
    ucs_log(worker->warned_of_budget ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_WARN,
            "%zu bytes have arrived that nothing has asked for, so %s must wait to send more; "
            "receive or release them, or raise UCX_MAX_UNEXPECTED",
            worker->held, ep->peer);
    worker->warned_of_budget = true;
}

void ucp_credit_top_up(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;
    int64_t half_window =
        (int64_t)ucs_clamp(worker->budget / WINDOWS_PER_BUDGET / ucs_max(1, worker->open_count),
                           FIRST_CREDIT, WIDEST_WINDOW) /
        2;
    int64_t left = ep->unspent[service] + ep->reserve[service];

    if (!may_grant(ep, service)) {
        if (!(ep->starved & UCS_BIT(service))) {
            starve(ep, service);
        }
        return;
    }
    ep->starved &= ~UCS_BIT(service);
    if (ep->starved == 0) {
        ucs_list_remove(&ep->starved_link);
    }
    /* The window may have shrunk below what the peer still has; a grant is never 0. */
    ep->unspent[service] = half_window;
    ep->reserve[service] = left > half_window ? left : half_window;
    send_grant(ep, service, ep->unspent[service] + ep->reserve[service] - left);
}

void ucp_credit_feed_starved(ucp_worker_h worker)
{
    ucs_list_for_each (link, &worker->starved_eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, starved_link);

        for (int service = 0; service < UCP_SERVICES; service++) {
            if (ep->starved & UCS_BIT(service)) {
                ucp_credit_top_up(ep, (ucp_service_t)service);
            }
        }
    }
}

void ucp_credit_on_grant(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_grant_t grant;

    UCP_READ_HEADER(grant, message);
    if (grant.service >= UCP_SERVICES ||
        __builtin_add_overflow(ep->credit[grant.service], grant.bytes,
                               &ep->credit[grant.service])) {
        ucp_reject_message(ep, "a malformed credit");
        return;
    }
    if (grant.service == UCP_SERVICE_TAG) {
        ep->is_denied = grant.bytes == 0;
    }
    ucp_send_resume(ep);
}
