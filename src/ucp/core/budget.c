#include <ucp/core/budget.h>

#include <stdatomic.h>
#include <ucp/core/ep.h>
#include <ucs/sys/process.h>

#define USUAL_LIMIT (256 * UCS_MIB)

enum {
    LIMIT_PER_RAISE = 16,       /* for the first raise; each later one doubles the extra */
    ENVELOPES_OF_HEADWAY = 1000 /* in a tick; what the receiver waits for may be among the next */
};

/*
 * In ticks. A worker that waits for nothing may only be busy, so it gets longer. It is still
 * helped in the end, since it may be waiting for its peer outside the library.
 */
static const struct {
    unsigned first;
    unsigned later;
} give_way_after[2] = {[false] = {12, 4}, [true] = {4, 2}};

/* Memory belongs to the process, so the raises of all its workers share one cap. */
static atomic_size_t extra_in_process;

static const ucs_setting_t max_unexpected = {
    .name = "MAX_UNEXPECTED",
    .default_text = "auto",
    .syntax = &(const ucs_syntax_t){.description = "a size such as 64m or 1g, or inf or auto",
                                    .parse = ucs_parse_size,
                                    .keywords = ucs_keywords_auto,
                                    .highest = UCS_SIZE_INF},
    .help = "How much memory a worker spends on messages before they are asked for; beyond that, "
            "their senders wait. With auto it is 256M, and rises in steps, up to half of the "
            "memory that the process may use, while none of the backlog is being received. A "
            "size is a hard limit, past which tagged data stays at its sender but can still be "
            "matched. What is already on its way is still taken, and peers that hold little share "
            "a further 1/32 of the size for each service.",
};

ucs_setting_group_t ucp_budget_settings = {&max_unexpected, NULL};

void ucp_budget_init(ucp_budget_t *budget, const ucs_config_t *config)
{
    size_t size = ucs_config_get(config, &max_unexpected).size;

    budget->memory = ucs_memory_allowed();
    budget->is_fixed = size != UCS_SIZE_AUTO;
    budget->wants_envelopes = budget->is_fixed;
    budget->limit =
        budget->is_fixed ? size : ucs_min(USUAL_LIMIT, budget->memory / UCP_MEMORY_PER_BUDGET_CAP);
}

static void set_extra(ucp_budget_t *budget, size_t extra)
{
    extra_in_process += extra - budget->extra;
    budget->limit += extra - budget->extra;
    budget->extra = extra;
}

void ucp_budget_cleanup(ucp_budget_t *budget)
{
    ucs_timer_stop(&budget->timer);
    set_extra(budget, 0);
}

bool ucp_budget_tick(ucp_budget_t *budget, bool is_worker_waiting)
{
    size_t usual = budget->limit - budget->extra;
    size_t step = ucs_max(budget->extra, usual / LIMIT_PER_RAISE);
    size_t cap;

    budget->idle_ticks = budget->envelopes < ENVELOPES_OF_HEADWAY ? budget->idle_ticks + 1 : 0;
    budget->envelopes = 0;
    if (budget->idle_ticks < (budget->wants_envelopes ? give_way_after[is_worker_waiting].later
                                                      : give_way_after[is_worker_waiting].first)) {
        return false;
    }
    budget->idle_ticks = 0;
    if (!budget->wants_envelopes) {
        budget->wants_envelopes = true;
        return true;
    }
    cap = ucs_memory_allowed() / UCP_MEMORY_PER_BUDGET_CAP;
    step = ucs_min(step, cap - ucs_min(cap, usual + extra_in_process));
    set_extra(budget, budget->extra + step);
    budget->has_helped = false;
    budget->is_at_cap = step == 0;
    return true;
}

static void drop_raise(ucp_budget_t *budget)
{
    budget->has_helped = false;
    if (budget->extra > 0) {
        set_extra(budget, 0);
    }
}

/*
 * A program that goes on while new messages are coming in has needed them, and may always run that
 * far behind, so it keeps its raise. One that goes on while its senders wait had only paused. Its
 * raise is dropped, or each pause would add to its memory.
 */
void ucp_budget_note_headway(ucp_budget_t *budget, bool do_senders_wait)
{
    if (!do_senders_wait) {
        budget->has_helped = true;
    } else if (!budget->has_helped || budget->idle_ticks > 1) {
        drop_raise(budget);
    }
    budget->idle_ticks = 0;
    budget->wants_envelopes = budget->is_fixed;
    budget->is_at_cap = false;
}

void ucp_budget_note_level(ucp_budget_t *budget, size_t held)
{
    if (held < (budget->limit - budget->extra) / 2) {
        drop_raise(budget);
    }
}

void ucp_credit_init(ucp_ep_h ep)
{
    int64_t granted =
        UCP_FIRST_CREDIT + (ucp_budget_is_generous(&ep->worker->budget) ? UCP_WIDE_CREDIT : 0);

    for (int service = 0; service < UCP_SERVICES; service++) {
        ep->credit.available[service] = UCP_FIRST_CREDIT;
        ep->send.direct_until[service] = UCP_PING_INTERVAL;
        ep->credit.unspent[service] = granted / 2;
        ep->credit.reserve[service] = granted / 2;
        ep->diag.uncounted_credit[UCP_EVENT_SEND] += UCP_FIRST_CREDIT;
        ep->diag.uncounted_credit[UCP_EVENT_ARRIVE] += granted;
    }
}

void ucp_credit_widen(ucp_ep_h ep)
{
    for (int service = 0; service < UCP_SERVICES && !ep->credit.is_wide; service++) {
        ep->credit.available[service] += UCP_WIDE_CREDIT;
        ep->diag.uncounted_credit[UCP_EVENT_SEND] += UCP_WIDE_CREDIT;
    }
    ep->credit.is_wide = true;
}

uint64_t ucp_credit_left(ucp_ep_h ep, ucp_event_kind_t direction)
{
    uint64_t left = 0;

    for (int service = 0; service < UCP_SERVICES; service++) {
        left += (uint64_t)(direction == UCP_EVENT_SEND
                               ? ep->credit.available[service] + ep->credit.frozen[service]
                               : ep->credit.unspent[service] + ep->credit.reserve[service]);
    }
    return left;
}
