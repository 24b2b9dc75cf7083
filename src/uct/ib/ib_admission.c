/* Who may connect: answering PINGs, turning a proved HELLO into an offer, and refusing the rest. */
#include <uct/ib/ib_handshake.h>

#include <arpa/inet.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>

enum { MAX_PATHS_FOR_STRANGERS = 4096 };

/* A PING or HELLO, and what is known of its sender. */
typedef struct {
    ib_rail_t *rail;
    ib_control_t *control;
    size_t length;
    ib_keys_t keys;
    ib_ticket_t *ticket; /* NULL if it has the worker's own token */
    ib_dest_t dest;
} caller_t;

ucs_status_t ib_ticket_issue(ib_hub_t *hub, ib_ticket_t *ticket, uct_conn_t *request,
                             ib_address_t *address, ucs_reason_t *reason)
{
    ticket->token = ucs_random();
    ticket->request = request;
    ucs_list_append_once(&hub->tickets, &ticket->link);
    address->token = ticket->token;
    return ib_ticket_secret(&hub->secret, ticket->token, &address->secret, reason);
}

static void complain(const caller_t *caller, ib_complaint_t cause, ucs_log_level_t level,
                     const char *why)
{
    const ib_port_address_t *sender = &caller->control->sender;
    char gid[INET6_ADDRSTRLEN];

    if (ib_is_first_complaint(caller->rail->hub, cause)) {
        ucs_log(level, "%s refuses a peer that gives its GID as %s: %s (logged only once)",
                caller->rail->port->name, inet_ntop(AF_INET6, sender->gid, gid, sizeof(gid)), why);
    }
}

static ib_verdict_t check_caller(caller_t *caller)
{
    const ib_control_t *control = caller->control;
    const ib_hub_t *hub = caller->rail->hub;
    bool has_own_token = control->token == hub->token;
    uct_secret_t secret = hub->secret;
    ucs_reason_t reason;
    ib_verdict_t verdict;

    if ((!has_own_token &&
         ib_ticket_secret(&hub->secret, control->token, &secret, &reason) != UCS_OK) ||
        ib_keys_derive(hub->polled_iface->params.security, &secret, &caller->keys, &reason) !=
            UCS_OK) {
        complain(caller, IB_CANNOT_CHECK, UCS_LOG_LEVEL_ERROR, reason.text);
        return IB_UNPROVED;
    }
    verdict = ib_check(&caller->keys, control, caller->length);
    if (verdict == IB_OTHER_SHARED_SECRET) {
        complain(caller,
                 control->has_shared_secret ? IB_SHARED_SECRET_UNKNOWN : IB_SHARED_SECRET_MISSING,
                 UCS_LOG_LEVEL_WARN, ib_describe_mismatch(&caller->keys, control));
    } else if (verdict == IB_UNPROVED && has_own_token) {
        complain(caller, IB_WRONG_SECRET, UCS_LOG_LEVEL_WARN,
                 "it does not prove that it holds the secret in this worker's address");
    } else if (verdict == IB_UNPROVED) {
        complain(caller, IB_OTHER_WORKER, UCS_LOG_LEVEL_DIAG, "it has another worker's address");
    }
    return verdict;
}

/* NULL if the worker lacks the transport, or if the caller's ticket is spent or revoked. */
static ib_iface_t *find_iface(caller_t *caller)
{
    const ib_control_t *control = caller->control;
    ib_hub_t *hub = caller->rail->hub;

    if (control->token != hub->token) {
        ucs_list_for_each_entry (ib_ticket_t, ticket, &hub->tickets, link) {
            caller->ticket = ticket->token == control->token ? ticket : caller->ticket;
        }
        if (caller->ticket == NULL) {
            return NULL;
        }
    }
    for (unsigned i = 0; i < hub->iface_count; i++) {
        if (hub->ifaces[i].kind->trait == control->trait) {
            return &hub->ifaces[i];
        }
    }
    return NULL;
}

/* The flows open before the offer, so that both ends can step down if they cannot. */
static void offer(const caller_t *caller, ib_iface_t *iface)
{
    const ib_control_t *hello = caller->control;
    ib_handshake_t *handshake = calloc(1, sizeof(*handshake));
    ib_conn_t *conn = handshake != NULL ? ib_conn_create(iface, hello->frame.connection) : NULL;

    if (conn == NULL) {
        free(handshake);
        ucs_error("a peer is kept waiting to connect: " UCS_OUT_OF_MEMORY); /* it greets again */
        return;
    }
    handshake->control.frame.connection = ib_peer_id(conn);
    handshake->control.nonce = hello->nonce;
    handshake->length = IB_LONG_CONTROL;
    handshake->keys = caller->keys;
    conn->peer_dc_key = hello->dc_key;
    conn->handshake = handshake;
    conn->dest = caller->dest;
    conn->state = IB_OFFERED;
    if (!ib_flow_open(conn->flows, &hello->flow)) {
        ucs_warn("turning down a connection over %s: %s", conn->base.transport->name,
                 conn->why != NULL ? conn->why : UCS_OUT_OF_MEMORY);
        ib_disconnect(&conn->base);
        return;
    }
    if (caller->ticket != NULL) {
        ucs_list_remove(&caller->ticket->link);
        conn->base.answers = caller->ticket->request;
    }
    iface->base.params.upcalls->on_offer(
        &iface->base, NULL, &conn->base,
        (uct_bytes_t){hello->offer, caller->length - IB_LONG_CONTROL});
}

/* The answer is the caller's own datagram turned round, and is never longer than that. */
static void answer(const caller_t *caller, ib_frame_type_t type, const ib_keys_t *keys)
{
    caller->control->frame.connection ^= 1;
    ib_datagram_send_control(&caller->dest, caller->control, type,
                             ucs_min(caller->length, IB_SIGNED_CONTROL), keys);
}

static void admit(caller_t *caller)
{
    ib_challenges_t *challenges = &caller->rail->hub->challenges;
    ib_control_t *control = caller->control;
    ib_iface_t *iface = find_iface(caller);

    if (iface == NULL) {
        answer(caller, IB_RESET, &caller->keys);
    } else if (control->frame.type == IB_HELLO && caller->length >= IB_LONG_CONTROL &&
               ib_challenge_spend(challenges, control->challenge)) {
        offer(caller, iface);
    } else {
        control->challenge = ib_challenge_issue(challenges);
        answer(caller, IB_PONG, &caller->keys);
    }
}

void ib_answer_unconnected(ib_rail_t *rail, ib_control_t *control, size_t length)
{
    caller_t caller = {rail, control, .length = length};
    ib_frame_type_t type = control->frame.type;
    ib_verdict_t verdict;
    ucs_reason_t reason;
    ucs_status_t status;

    if (control->version != IB_WIRE_VERSION) {
        complain(&caller, IB_OTHER_VERSION, UCS_LOG_LEVEL_WARN,
                 "it has another version of the RDMA transports");
        return;
    }
    verdict = type == IB_PING || type == IB_HELLO ? check_caller(&caller) : IB_UNPROVED;
    if (type == IB_PONG || type == IB_RESET || verdict == IB_UNCHECKED ||
        (verdict != IB_PROVED && rail->paths.count >= MAX_PATHS_FOR_STRANGERS)) {
        return;
    }
    status = ib_dest_find(rail, &control->sender, &caller.dest, &reason);
    if (status != UCS_OK) {
        ucs_log(ucs_is_shortage(status) && verdict == IB_PROVED ? UCS_LOG_LEVEL_ERROR
                                                                : UCS_LOG_LEVEL_DIAG,
                "cannot answer a peer: %s", reason.text);
    } else if (verdict == IB_PROVED) {
        admit(&caller);
    } else {
        answer(&caller, IB_RESET, verdict == IB_OTHER_SHARED_SECRET ? &caller.keys : NULL);
    }
}
