#include <ucp/proto/permit.h>

#include <ucp/core/limits.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

/* An answer for another length was for a send that has since been cancelled. */
ucp_permit_state_t ucp_permit_ask(ucp_ep_h ep, ucp_service_t service, size_t length)
{
    ucp_permit_state_t state = ep->permits[service].state;
    ucp_permit_t wish = {service, length};

    if (state == UCP_PERMIT_NONE ||
        (state != UCP_PERMIT_ASKED && ep->permits[service].wanted != length)) {
        ep->permits[service].state = UCP_PERMIT_ASKED;
        ep->permits[service].wanted = length;
        ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_ASK_PERMIT, wish));
    }
    return ep->permits[service].state;
}

bool ucp_permit_check(ucp_ep_h ep, const ucp_notice_t *notice)
{
    bool is_permitted = notice->length <= ep->permits[notice->service].granted;

    ep->permits[notice->service].granted = 0;
    if (!is_permitted) {
        ucp_ep_cut_off(ep, "it sent an eager message of %zu bytes, over the limit of %zu MiB",
                       notice->length, (size_t)(UCP_LONGEST_EAGER / UCS_MIB));
    }
    return is_permitted;
}

void ucp_on_ask_permit(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_permit_t permit;

    UCP_READ_HEADER(permit, message);
    if (permit.service > UCP_SERVICE_AM) {
        ucp_reject_message(ep, "a malformed message");
        return;
    }
    ep->permits[permit.service].granted = 0;
    if (!ucp_limits_have_room(ep->worker, (ucp_service_t)permit.service, permit.length)) {
        ucs_diag("no room to store an eager message of %zu bytes, so %s must send it as a "
                 "rendezvous",
                 (size_t)permit.length, ep->peer);
        permit.length = 0;
    }
    ep->permits[permit.service].granted = permit.length;
    ucp_pacing_note_answered(ep);
    ucp_send_control(ep, UCP_QUEUE_CONTROL, UCP_HEADER(UCP_MSG_PERMIT, permit));
}

void ucp_on_permit(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_permit_t permit;

    UCP_READ_HEADER(permit, message);
    if (permit.service > UCP_SERVICE_AM || ep->permits[permit.service].state != UCP_PERMIT_ASKED) {
        ucp_reject_message(ep, "an answer that nothing was waiting for");
        return;
    }
    ep->permits[permit.service].state = permit.length > 0 ? UCP_PERMIT_GRANTED : UCP_PERMIT_REFUSED;
    ucp_send_resume(ep);
}
