/*
 * A worker's budget: how much memory it spends on messages that nothing has asked for yet.
 *
 * A limit that the user has set is fixed. The automatic one slows a sender whose receiver is only
 * slower, but gives way if the receiver seems to wait for something behind the backlog. It first
 * asks for the envelopes of waiting tagged messages, which is enough unless their sender waits for
 * each send. After that it rises.
 */
#ifndef UCP_CORE_BUDGET_H
#define UCP_CORE_BUDGET_H

#include <ucs/config/config.h>
#include <ucs/sys/events.h>

#define UCP_BUDGET_TICK_SECONDS 0.25

/* The other half is left for the program and for its receive buffers. */
enum { UCP_MEMORY_PER_BUDGET_CAP = 2 };

typedef struct {
    size_t memory; /* that the process could use when the worker was created */
    size_t limit;
    size_t extra; /* how much of the limit is a raise */
    bool is_fixed;
    bool wants_envelopes;
    bool has_helped; /* the program got going again when the raise let more messages in */
    bool is_at_cap;  /* it was to be raised, and memory allows no more */
    bool has_probed_in_vain;
    bool has_warned;
    unsigned idle_ticks; /* for which senders have waited, and none of the backlog was consumed */
    size_t envelopes;    /* that have come in this tick, of the messages that wait */
    double spent_at;     /* messages that are no newer than this are the backlog */
    ucs_timer_t timer;
} ucp_budget_t;

extern ucs_setting_group_t ucp_budget_settings;

/* All but the timer. */
void ucp_budget_init(ucp_budget_t *budget, const ucs_config_t *config);
void ucp_budget_cleanup(ucp_budget_t *budget);

/* For each tick in which senders wait. True if it has given way, or has met its cap. */
bool ucp_budget_tick(ucp_budget_t *budget, bool is_worker_waiting);

/* The program has consumed some of the backlog, so it is not stuck. */
void ucp_budget_note_headway(ucp_budget_t *budget, bool do_senders_wait);

/* After any stored message has been freed, with what is still held. */
void ucp_budget_note_level(ucp_budget_t *budget, size_t held);

/* Whether it can afford to take whatever a new connection's transport buffers. */
static inline bool ucp_budget_is_generous(const ucp_budget_t *budget)
{
    return !budget->is_fixed || budget->limit == UCS_SIZE_INF;
}

#endif
