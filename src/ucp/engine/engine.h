/* The engine drives all the other folders: it creates things, makes progress, and ends them. */
#ifndef UCP_ENGINE_ENGINE_H
#define UCP_ENGINE_ENGINE_H

#include <ucp/wireup/wireup.h>

/* lanes.c */
ucs_status_t ucp_worker_open_lanes(ucp_worker_h worker);
void ucp_worker_close_lanes(ucp_worker_h worker);
/* The lanes of listeners and their clients, best first and ended by NULL. Opens those not open. */
ucs_status_t ucp_worker_listener_lanes(ucp_worker_h worker, bool encrypts,
                                       ucp_lane_t *lanes[UCT_MAX_TRANSPORTS + 1]);

/* progress.c */
/* Those of requests that finished inside their own call. Returns how many. */
unsigned ucp_worker_run_due_callbacks(ucp_worker_h worker);
/* Has the next progress call look at the event set. */
void ucp_worker_look_soon(ucp_worker_h worker);

/* wakeup.c */
extern ucs_setting_group_t ucp_wakeup_settings, ucp_group_settings;
ucs_status_t ucp_worker_wakeup_init(ucp_worker_h worker, const ucp_worker_params_t *params);

/* takeover.c */
/* Ends the worker's thread, if it has one. The worker must not be locked. */
void ucp_takeover_stop(ucp_worker_h worker);

/* cuda_stream.c */
void ucp_orders_init(ucp_worker_h worker);
void ucp_orders_cancel(ucp_worker_h worker);

/* dispatch.c */
void *ucp_on_message(uct_conn_t *conn, const uct_message_t *message);
unsigned ucp_on_run(uct_conn_t *conn, const uct_message_t *first, unsigned count, size_t stride);
void ucp_on_received(uct_conn_t *conn);

/* listener.c */
void ucp_listener_on_offer(uct_listener_t *port, uct_conn_t *conn, uct_bytes_t offer);
ucs_status_t ucp_listener_accept(ucp_worker_h worker, ucp_conn_request_h request, ucp_ep_h *ep_p);
void ucp_listeners_destroy(ucp_worker_h worker);

/* close.c */
/* Whether the caller's close waits until completed sends are safe, and fails if they are lost. */
static inline bool ucp_close_reports_losses(ucp_ep_h ep)
{
    return !ep->close.is_forced || (ep->close.is_final && ep->close.result != UCS_ERR_CANCELED);
}

/* Takes the next step of a graceful close, by this end or by the peer. */
void ucp_ep_leave(ucp_ep_h ep);
/* Forces a final close that is waiting. */
void ucp_close_cancel(ucp_request_t *request);
void ucp_eps_close(ucp_worker_h worker);
void ucp_on_close(ucp_ep_h ep, const uct_message_t *message);
void ucp_on_close_ack(ucp_ep_h ep, const uct_message_t *message);

/* close_wait.c */
extern ucs_setting_group_t ucp_close_settings;
/* Schedules another look. False, with a warning, when it is time to give up. */
bool ucp_ep_wait_for_delivery(ucp_ep_h ep);
void ucp_on_stuck(ucp_ep_h ep, const uct_message_t *message);

/* end.c */
/* Does what is due. The worker must be dispatching, with no transport on the stack. */
void ucp_ep_advance(ucp_ep_h ep);
/* With the endpoint's status. No transport may have any of them. */
void ucp_ep_fail_operations(ucp_ep_h ep);
size_t ucp_ep_undelivered(ucp_ep_h ep);
/* Completes the caller's close, if there is one. */
void ucp_ep_finish_close(ucp_ep_h ep);
/* Lets go of an endpoint that has no connection, and that the caller does not hold. */
void ucp_ep_retire(ucp_ep_h ep);
void ucp_on_goodbye(ucp_ep_h ep, const uct_message_t *message);

#endif
