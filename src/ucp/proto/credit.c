#include <ucp/proto/credit.h>

#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

#define FIRST_CREDIT (64 * UCS_KIB) /* part of the wire format: both ends start from it */
#define WIDEST_WINDOW (64 * UCS_MIB)
#define WINDOWS_PER_BUDGET 4

static const ucs_setting_t max_unexpected = {
    .name = "MAX_UNEXPECTED",
    .default_text = "256M",
    .syntax = &(const ucs_syntax_t){.description = "a size such as 64m or 1g, or inf",
                                    .parse = ucs_parse_size,
                                    .highest = UCS_SIZE_INF},
    .help = "How much memory a worker spends on messages before they are asked for. Beyond that, "
            "tagged data waits at its sender and can still be matched, while streams and active "
            "messages wait until some is released. What is already on its way is still taken.",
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
        ep->uncounted_credit[UCP_EVENT_SEND] += FIRST_CREDIT;
        ep->uncounted_credit[UCP_EVENT_ARRIVE] += FIRST_CREDIT;
    }
}

uint64_t ucp_credit_left(ucp_ep_h ep, ucp_event_kind_t direction)
{
    uint64_t left = 0;

    for (int service = 0; service < UCP_SERVICES; service++) {
        left +=
            (uint64_t)(direction == UCP_EVENT_SEND ? ep->credit[service] + ep->frozen[service]
                                                   : ep->unspent[service] + ep->reserve[service]);
    }
    return left;
}

/* What others have stored must not stop a stream or a handler that keeps nothing itself. */
static bool may_grant(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;

    return worker->held <= worker->budget ||
           (service == UCP_SERVICE_STREAM && ucp_ep_front(ep)->stream.unread == 0) ||
           (service == UCP_SERVICE_AM && ucs_list_is_empty(&worker->kept_active));
}

static void send_grant(ucp_ep_h ep, ucp_service_t service, int64_t bytes)
{
    ucp_credit_header_t grant = {service, (uint64_t)bytes};

    ep->uncounted_credit[UCP_EVENT_ARRIVE] += grant.bytes;
    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_CREDIT, grant));
}

static void starve(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;

    ep->starved |= UCS_BIT(service);
    ucs_list_append_once(&worker->starved_eps, &ep->starved_link);
    send_grant(ep, service, 0);
    ucs_log(worker->warned_of_budget ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_WARN,
            "%zu bytes have arrived that nothing has asked for, so %s must wait to send more; "
            "receive or release them, or raise UCX_MAX_UNEXPECTED",
            worker->held, ep->peer);
    worker->warned_of_budget = true;
}

bool ucp_credit_enforce(ucp_ep_h ep, ucp_service_t service)
{
    bool is_spent = !may_grant(ep, service);

    if (is_spent && !(ep->starved & UCS_BIT(service))) {
        starve(ep, service);
    }
    return is_spent;
}

/* What all peers have in flight must fit what is left of the budget, with its bookkeeping. */
static int64_t window_of(ucp_worker_h worker)
{
    size_t room = (worker->budget - ucs_min(worker->held, worker->budget)) / 2;

    return (int64_t)ucs_clamp(ucs_min(room, worker->budget / WINDOWS_PER_BUDGET) /
                                  ucs_max(1, worker->open_count),
                              FIRST_CREDIT, WIDEST_WINDOW);
}

static void top_up(ucp_ep_h ep, ucp_service_t service)
{
    int64_t left = ep->unspent[service] + ep->reserve[service];
    int64_t window = window_of(ep->worker);

    if (ucp_credit_enforce(ep, service)) {
        return;
    }
    ep->starved &= ~UCS_BIT(service);
    if (ep->starved == 0) {
        ucs_list_remove(&ep->starved_link);
    }
    /* The window may have shrunk below what the peer still has; a grant is never 0. */
    window = window > left ? window : left + 1;
    ep->unspent[service] = window / 2;
    ep->reserve[service] = window - window / 2;
    send_grant(ep, service, window - left);
}

void ucp_credit_renew(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    if (length > 0 && ep->unspent[service] + ep->reserve[service] + (int64_t)length <= 0) {
        ucp_reject_message(ep, "more than its credit allows");
    } else {
        top_up(ep, service);
    }
}

void ucp_credit_feed_starved(ucp_worker_h worker)
{
    ucs_list_for_each (link, &worker->starved_eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, starved_link);

        for (int service = 0; service < UCP_SERVICES; service++) {
            if (ep->starved & UCS_BIT(service)) {
                top_up(ep, (ucp_service_t)service);
            }
        }
    }
}

void ucp_credit_on_grant(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_credit_header_t grant;
    int64_t total;

    UCP_READ_HEADER(grant, message);
    if (grant.service >= UCP_SERVICES ||
        __builtin_add_overflow(ep->credit[grant.service] + ep->frozen[grant.service], grant.bytes,
                               &total)) {
        ucp_reject_message(ep, "a malformed credit");
        return;
    }
    ep->uncounted_credit[UCP_EVENT_SEND] += grant.bytes;
    ep->is_denied[grant.service] = grant.bytes == 0;
    ep->credit[grant.service] = grant.bytes == 0 ? 0 : total;
    ep->frozen[grant.service] = grant.bytes == 0 ? total : 0;
    ep->grace[grant.service] = total < (int64_t)FIRST_CREDIT ? total : (int64_t)FIRST_CREDIT;
    ucp_send_resume(ep);
}
