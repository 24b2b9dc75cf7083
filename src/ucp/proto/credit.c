#include <ucp/proto/credit.h>

#include <ucp/api/ucpx.h>
#include <ucp/core/pending.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

#define WIDEST_WINDOW (64 * UCS_MIB)
#define WINDOWS_PER_BUDGET 4

/* A size that the user has set is overdrawn only a little, for peers that hold little of it. */
#define FIXED_BUDGET_PER_OVERDRAFT 32

enum { MOST_FETCHES = 64 }; /* each takes a request, which the budget does not count */

void ucp_credit_widen_for_client(ucp_ep_h ep)
{
    bool is_owed = ep->credit.owes_widening;

    ep->credit.owes_widening = false;
    for (int service = 0; is_owed && service < UCP_SERVICES; service++) {
        ucp_credit_header_t grant = {service, .bytes = UCP_WIDE_CREDIT};

        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_CREDIT, grant));
    }
}

/* What each peer may have stored, for each service, however much the others have. */
static size_t allowance_of(ucp_worker_h worker)
{
    const ucp_budget_t *budget = &worker->budget;
    size_t overdraft = (budget->limit - budget->extra) /
                       (budget->is_fixed ? FIXED_BUDGET_PER_OVERDRAFT : WINDOWS_PER_BUDGET);

    return ucs_max(UCP_FIRST_CREDIT, overdraft / ucs_max(1, worker->open_count));
}

static bool may_grant(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;

    return worker->held <= worker->budget.limit ||
           ep->credit.held[service] <= allowance_of(worker) ||
           (service == UCP_SERVICE_STREAM && ucp_ep_front(ep)->stream.unread == 0);
}

static void send_grant(ucp_ep_h ep, ucp_service_t service, int64_t bytes)
{
    ucp_credit_header_t grant = {service, ep->worker->budget.wants_envelopes, (uint64_t)bytes};

    ep->diag.uncounted_credit[UCP_EVENT_ARRIVE] += grant.bytes;
    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_CREDIT, grant));
}

/* An automatic budget that slows a sender is doing its job, and is no cause for a warning. */
static void deny(ucp_ep_h ep, ucp_service_t service)
{
    ucp_budget_t *budget = &ep->worker->budget;
    bool warns = (budget->is_fixed || budget->is_at_cap) && !budget->has_warned;

    /* Each denial renews the peer's grace. */
    ep->credit.leeway[service] += (int32_t)(UCP_FIRST_CREDIT / sizeof(ucp_stored_t)) + 1;
    send_grant(ep, service, 0);
    ucs_log(warns ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DEBUG,
            "%zu bytes have arrived that nothing has asked for, so %s must wait to send more; "
            "receive or release them, or raise UCX_MAX_UNEXPECTED",
            ep->worker->held, ep->peer);
    budget->has_warned |= warns;
}

static void starve(ucp_ep_h ep, ucp_service_t service)
{
    ucp_worker_h worker = ep->worker;
    ucp_budget_t *budget = &worker->budget;

    if (ucs_list_is_empty(&worker->starved_eps)) {
        budget->spent_at = worker->diag.now;
    }
    if (!budget->is_fixed && !ucs_list_is_linked(&budget->timer.link)) {
        ucs_timer_start(&worker->events, &budget->timer, UCP_BUDGET_TICK_SECONDS);
    }
    ep->credit.starved |= UCS_BIT(service);
    ep->credit.leeway[service] = UCP_MOST_OVERRUN;
    ucs_list_append_once(&worker->starved_eps, &ep->credit.starved_link);
    deny(ep, service);
}

bool ucp_credit_enforce(ucp_ep_h ep, ucp_service_t service)
{
    bool is_spent = !may_grant(ep, service);

    if (is_spent && ep->open != NULL && !(ep->credit.starved & UCS_BIT(service))) {
        starve(ep, service);
    }
    return is_spent;
}

/* Short messages cost far more than their credit, and empty ones take none. */
void ucp_credit_note_stored(const ucp_stored_t *stored)
{
    ucp_ep_h ep = stored->ep;

    if (ucp_credit_enforce(ep, stored->service) && !stored->is_announced &&
        --ep->credit.leeway[stored->service] < 0) {
        ucp_ep_cut_off(ep,
                       "it was told to wait at the limit of UCX_MAX_UNEXPECTED (%zu bytes), and "
                       "has sent over %d more messages",
                       ep->worker->budget.limit, UCP_MOST_OVERRUN);
    }
}

/* What all peers have in flight must fit what is left of the budget, with its bookkeeping. */
static int64_t window_of(ucp_worker_h worker)
{
    size_t limit = worker->budget.limit;
    size_t room = (limit - ucs_min(worker->held, limit)) / 2;

    return (int64_t)ucs_clamp(ucs_min(room, limit / WINDOWS_PER_BUDGET) /
                                  ucs_max(1, worker->open_count),
                              UCP_FIRST_CREDIT, WIDEST_WINDOW);
}

/* Room goes first to the messages that have waited for it, since their senders may be blocked. */
void ucp_credit_fetch_deferred(ucp_ep_h ep)
{
    for (ucp_service_t service = UCP_SERVICE_TAG; service <= UCP_SERVICE_AM; service++) {
        while (!ucs_list_is_empty(&ep->credit.deferred[service]) && ep->open != NULL &&
               ep->credit.fetches < MOST_FETCHES && !ucp_credit_enforce(ep, service)) {
            ucp_stored_fetch_deferred(ep, service);
        }
    }
}

static void top_up(ucp_ep_h ep, ucp_service_t service)
{
    int64_t left = ep->credit.unspent[service] + ep->credit.reserve[service];
    int64_t window;

    if (service != UCP_SERVICE_STREAM) {
        ucp_credit_fetch_deferred(ep);
    }
    if (ucp_credit_enforce(ep, service)) {
        return;
    }
    window = window_of(ep->worker);
    ep->credit.starved &= ~UCS_BIT(service);
    if (ep->credit.starved == 0) {
        ucs_list_remove(&ep->credit.starved_link);
    }
    /* The window may have shrunk below what the peer still has; a grant is never 0. */
    window = window > left ? window : left + 1;
    ep->credit.unspent[service] = window / 2;
    ep->credit.reserve[service] = window - window / 2;
    send_grant(ep, service, window - left);
}

void ucp_credit_renew(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    if (length > 0 &&
        ep->credit.unspent[service] + ep->credit.reserve[service] + (int64_t)length <= 0) {
        ucp_reject_message(ep, "more than its credit allows");
    } else {
        top_up(ep, service);
    }
}

void ucp_credit_reconsider(ucp_ep_h ep, ucp_service_t service)
{
    if (ep->credit.starved & UCS_BIT(service)) {
        top_up(ep, service);
    }
}

static void visit_services(ucp_ep_h ep, void (*visit)(ucp_ep_h ep, ucp_service_t service))
{
    for (int service = 0; service < UCP_SERVICES; service++) {
        if (ep->credit.starved & UCS_BIT(service)) {
            visit(ep, (ucp_service_t)service);
        }
    }
}

static void share_room(ucp_worker_h worker)
{
    ucp_budget_note_level(&worker->budget, worker->held);
    /* Each in turn, for as long as there is room. */
    while (worker->held <= worker->budget.limit && !ucs_list_is_empty(&worker->starved_eps)) {
        ucs_list_t *first = ucs_list_pop(&worker->starved_eps);

        ucs_list_append(&worker->starved_eps, first);
        visit_services(ucs_container_of(first, struct ucp_ep, credit.starved_link), top_up);
    }
}

void ucp_credit_note_release(const ucp_stored_t *stored)
{
    ucp_worker_h worker = stored->worker;

    if (stored->since <= worker->budget.spent_at) {
        ucp_budget_note_headway(&worker->budget, !ucs_list_is_empty(&worker->starved_eps));
    }
    share_room(worker);
    ucp_credit_reconsider(stored->ep, stored->service);
}

void ucpx_worker_charge_budget(ucp_worker_h worker, ptrdiff_t bytes)
{
    ucp_worker_enter(worker);
    worker->held += (size_t)bytes;
    share_room(worker);
    ucp_worker_leave(worker);
}

static void on_tick(ucs_timer_t *timer)
{
    ucp_worker_h worker = ucs_container_of(timer, struct ucp_worker, budget.timer);
    ucp_budget_t *budget = &worker->budget;

    if (ucs_list_is_empty(&worker->starved_eps)) {
        return;
    }
    /* A program that computes is not waiting for anything behind the backlog. */
    if (!budget->is_at_cap && !worker->takeover.is_progressing &&
        ucp_budget_tick(budget, budget->has_probed_in_vain ||
                                    !ucs_list_is_empty(&worker->kept_active) ||
                                    ucp_pending_count(worker) > 0)) {
        ucs_diag("none of %zu unexpected bytes is being received; the budget is now %zu",
                 worker->held, budget->limit);
        budget->has_probed_in_vain = false;
        ucs_list_for_each (link, &worker->starved_eps) {
            visit_services(ucs_container_of(link, struct ucp_ep, credit.starved_link),
                           budget->is_at_cap || budget->extra == 0 ? deny : top_up);
        }
    }
    ucs_timer_start(&worker->events, timer, UCP_BUDGET_TICK_SECONDS);
}

void ucp_credit_init_worker(ucp_worker_h worker)
{
    ucp_budget_init(&worker->budget, &worker->context->config);
    ucs_timer_init(&worker->budget.timer, on_tick);
}

void ucp_credit_on_grant(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_credit_header_t grant;
    int64_t total;

    UCP_READ_HEADER(grant, message);
    if (grant.service >= UCP_SERVICES ||
        __builtin_add_overflow(ep->credit.available[grant.service] +
                                   ep->credit.frozen[grant.service],
                               grant.bytes, &total)) {
        ucp_reject_message(ep, "a malformed credit");
        return;
    }
    ep->diag.uncounted_credit[UCP_EVENT_SEND] += grant.bytes;
    ep->credit.is_denied[grant.service] = grant.bytes == 0;
    if (grant.service == UCP_SERVICE_TAG) {
        ep->credit.must_announce = grant.bytes == 0 && grant.wants_envelopes;
    }
    ep->credit.available[grant.service] = grant.bytes == 0 ? 0 : total;
    ep->credit.frozen[grant.service] = grant.bytes == 0 ? total : 0;
    ep->credit.grace[grant.service] =
        total < (int64_t)UCP_FIRST_CREDIT ? total : (int64_t)UCP_FIRST_CREDIT;
    ucp_send_resume(ep);
}
