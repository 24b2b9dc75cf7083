/* Finds operations with no headway, and workers that nobody progresses. The monitor runs it. */
#ifndef UCP_DIAG_WATCHDOG_H
#define UCP_DIAG_WATCHDOG_H

#include <ucp/core/worker.h>

typedef struct {
    ucp_worker_h worker;
    double op_timeout;
    double heartbeat_timeout;
    unsigned action;
    bool dumps;

    ucp_observation_t arrivals;
    unsigned calls;
    double excused_at;  /* when it was last seen to be progressed, asleep, or without work */
    double reported_at; /* what was stuck then is not reported again */
    double resumed_at;  /* the process was suspended until then, which is no fault of its own */
    bool has_reported_neglect;
} ucp_watchdog_t;

void ucp_watchdog_init(ucp_watchdog_t *watchdog, ucp_worker_h worker);

/* The shorter of its timeouts; INFINITY if it is off. */
double ucp_watchdog_patience(const ucp_watchdog_t *watchdog);

/* True, with a report, if something is newly stuck. `is_held` says that the worker is locked. */
bool ucp_watchdog_check(ucp_watchdog_t *watchdog, bool is_held, ucs_reason_t *report);

/* Does what UCX_TIMEOUT_ACTION says to all that is stuck. True if that is to abort. */
bool ucp_watchdog_act(ucp_watchdog_t *watchdog, bool is_held);

/* monitor.c */

/* Has the process's monitor thread look after the worker, if a setting needs that. */
ucs_status_t ucp_monitor_add(ucp_worker_h worker);
void ucp_monitor_remove(ucp_worker_h worker);

#endif
