/* The moves between an endpoint's states. Any layer may stop one; progress then does the rest. */
#include <ucp/core/recorder.h>

#include <stdarg.h>

#define TO(state) UCS_BIT(UCP_EP_##state)

void ucp_ep_move(ucp_ep_h ep, ucp_ep_state_t state)
{
    /* An endpoint retires at once if nothing reaches the client that it was made for. */
    static const unsigned moves[UCP_EP_STATES] = {
        [UCP_EP_IDLE] = TO(CONNECTING) | TO(HALTING) | TO(RETIRED),
        [UCP_EP_CONNECTING] = TO(CONNECTING) | TO(OPEN) | TO(HALTING),
        [UCP_EP_OPEN] = TO(HALTING),
        [UCP_EP_HALTING] = TO(DRAINING),
        [UCP_EP_DRAINING] = TO(ENDED),
        [UCP_EP_ENDED] = TO(RETIRED),
        [UCP_EP_RETIRED] = 0,
    };

    ucs_assert(moves[ep->state] & UCS_BIT(state));
    ep->worker->open_count += (state == UCP_EP_OPEN) - (ep->state == UCP_EP_OPEN);
    ep->open = state == UCP_EP_OPEN ? ep->conn : NULL;
    ep->state = state;
}

void ucp_ep_refuse_operations(ucp_ep_h ep, ucs_status_t status)
{
    ep->status = status;
    memset(ep->send.inline_below, 0, sizeof(ep->send.inline_below));
}

void ucp_ep_stop(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->state <= UCP_EP_OPEN) {
        ucp_ep_move(ep, UCP_EP_HALTING);
        ep->credit.starved = 0;
        ucs_list_remove(&ep->credit.starved_link);
        /* If it reads on, it answers no PING, which stops an honest peer as a denial would. */
        for (int service = 0; service < UCP_SERVICES; service++) {
            ep->credit.leeway[service] = UCP_MOST_OVERRUN;
        }
        ucp_ep_refuse_operations(ep, status);
        ucp_record_connection(ep, UCP_EVENT_DISCONNECT);
        ucp_ep_schedule(ep);
    }
}

void ucp_ep_stop_sending(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->open != NULL && ep->open->transport->can_read_on && !ep->worker->is_closing &&
        !ep->close.is_final) {
        ep->reads_on = true;
    }
    ucp_ep_stop(ep, status);
}

void ucp_ep_stop_reading(ucp_ep_h ep)
{
    if (ep->reads_on) {
        ep->reads_on = false;
        ucp_ep_schedule(ep);
    }
}

bool ucp_ep_has_callers_operation(ucp_ep_h ep)
{
    ucs_list_for_each (link, &ep->operations) {
        if (!ucp_request_is_internal(ucs_container_of(link, ucp_request_t, ep_link))) {
            return true;
        }
    }
    return false;
}

/* A peer that has closed, or that nobody has exchanged a word with, may go as it likes. */
static bool is_missed(ucp_ep_h ep)
{
    return ucp_ep_has_callers_operation(ep) ||
           (ep->claim != UCP_EP_CLOSED && ep->close.heard == UCP_FAREWELL_NONE &&
            (ep->has_heard || ep->claim == UCP_EP_HELD));
}

void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status, const char *reason)
{
    bool has_handler = ep->on_error != NULL && ep->claim == UCP_EP_HELD;

    if (ep->state <= UCP_EP_OPEN) {
        if (is_missed(ep)) {
            ucp_record_loss(ep, reason);
        }
        ucs_log(ucs_is_shortage(status) || (is_missed(ep) && !has_handler && !ep->worker->is_quiet)
                    ? UCS_LOG_LEVEL_ERROR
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

void ucp_ep_cut_off(ucp_ep_h ep, const char *format, ...)
{
    ucs_reason_t reason;
    va_list arguments;

    if (ep->state > UCP_EP_OPEN && !ep->reads_on) {
        return;
    }
    va_start(arguments, format);
    vsnprintf(reason.text, sizeof(reason.text), format, arguments);
    va_end(arguments);
    ucs_warn("cutting off %s: %s", ep->peer, reason.text);
    ucp_record_loss(ep, reason.text);
    ucp_ep_stop(ep, UCS_ERR_EXCEEDS_LIMIT);
    ucp_ep_stop_reading(ep);
}

void ucp_ep_abandon(ucp_ep_h ep)
{
    ucp_ep_disconnect(ep);
    ucp_ep_stop(ep, UCS_ERR_CANCELED);
    ucp_ep_stop_reading(ep);
}
