/* The moves between an endpoint's states. Any layer may stop one; progress then does the rest. */
#include <ucp/core/recorder.h>

void ucp_ep_refuse_operations(ucp_ep_h ep, ucs_status_t status)
{
    ep->status = status;
    memset(ep->inline_below, 0, sizeof(ep->inline_below));
}

void ucp_ep_stop(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->state <= UCP_EP_OPEN) {
        ep->worker->open_count -= ep->open != NULL;
        ep->state = UCP_EP_HALTING;
        ep->open = NULL;
        ep->starved = 0;
        ucs_list_remove(&ep->starved_link);
        ucp_ep_refuse_operations(ep, status);
        ucp_record_connection(ep, UCP_EVENT_DISCONNECT);
        ucp_ep_schedule(ep);
    }
}

void ucp_ep_stop_sending(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->open != NULL && ep->open->transport->can_read_on && !ep->worker->is_closing &&
        !ep->is_close_final) {
        ep->flags |= UCP_EP_READS_ON;
    }
    ucp_ep_stop(ep, status);
}

void ucp_ep_stop_reading(ucp_ep_h ep)
{
    if (ep->flags & UCP_EP_READS_ON) {
        ep->flags &= ~UCP_EP_READS_ON;
        ucp_ep_schedule(ep);
    }
}

bool ucp_ep_has_callers_operation(ucp_ep_h ep)
{
    ucs_list_for_each (link, &ep->operations) {
        if (!(ucs_container_of(link, ucp_request_t, ep_link)->flags & UCP_REQUEST_INTERNAL)) {
            return true;
        }
    }
    return false;
}

/* A peer that has closed, or that nobody has exchanged a word with, may go as it likes. */
static bool is_missed(ucp_ep_h ep)
{
    return ucp_ep_has_callers_operation(ep) ||
           (!(ep->flags & (UCP_EP_CLOSED | UCP_EP_PEER_CLOSED)) &&
            (ep->has_heard || (ep->flags & UCP_EP_HELD)));
}

void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status, const char *reason)
{
    bool has_handler = ep->on_error != NULL && (ep->flags & UCP_EP_HELD);

    if (ep->state <= UCP_EP_OPEN) {
        if (is_missed(ep)) {
            ucp_record_loss(ep, reason);
        }
        ucs_log(ucs_is_shortage(status) || (is_missed(ep) && !has_handler) ? UCS_LOG_LEVEL_ERROR
                                                                           : UCS_LOG_LEVEL_DIAG,
                "%s %s: %s",
                ep->state == UCP_EP_OPEN ? "lost the connection to" : "cannot connect to", ep->peer,
                reason);
        ucp_ep_stop(ep, status);
    }
    ucp_ep_stop_reading(ep);
}

void ucp_ep_disconnect(ucp_ep_h ep)
{
    if (ep->conn != NULL) {
        ep->conn->transport->disconnect(ep->conn);
        ep->conn = NULL;
    }
}

void ucp_reject_message(ucp_ep_h ep, const char *what)
{
    ucs_reason_t reason;

    ucs_reason_set(&reason, "it sent %s", what);
    ucp_ep_fail(ep, UCS_ERR_IO_ERROR, reason.text);
}

void ucp_ep_abandon(ucp_ep_h ep)
{
    ucp_ep_disconnect(ep);
    ucp_ep_stop(ep, UCS_ERR_CANCELED);
    ucp_ep_stop_reading(ep);
}
