/* One socket of a dial: connecting, greeting, and what each answer and each error means. */
#include <uct/tcp/tcp_dial.h>

#include <errno.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

/* Of a route whose far end has dropped us, as a silent stranger, before we had greeted. */
enum { MOST_REDIALS = 16 };

void tcp_call_hang_up(call_t *call, call_state_t state)
{
    ucs_watch_close(events_of(call->dial), &call->watch);
    call->state = state;
}

/* Any other status says more than that a route led nowhere. A test that fails says nothing. */
void tcp_call_give_up(call_t *call, ucs_status_t status, const char *why)
{
    tcp_call_hang_up(call, OVER);
    if (!is_test(call)) {
        snprintf(call->route->failure, sizeof(call->route->failure), "%.*s",
                 (int)sizeof(call->route->failure) - 1, why);
        if (call->dial->status == UCS_ERR_UNREACHABLE || ucs_is_shortage(status)) {
            call->dial->status = status;
        }
    }
}

static void give_up_on_errno(call_t *call)
{
    ucs_reason_t reason;
    ucs_status_t status;

    if (errno == ECONNREFUSED) {
        tcp_call_give_up(call,
                         is_to_listener(call->dial) ? UCS_ERR_NOT_CONNECTED : UCS_ERR_UNREACHABLE,
                         "nothing is listening there");
        return;
    }
    if (errno == EADDRNOTAVAIL && call->dial->local.any.sa_family == AF_UNSPEC) {
        tcp_call_give_up(
            call, UCS_ERR_UNREACHABLE,
            "no local port or address is left for it; see net.ipv4.ip_local_port_range");
        return;
    }
    status = ucs_fail_errno(&reason, "connecting");
    tcp_call_give_up(call, status == UCS_ERR_IO_ERROR ? UCS_ERR_UNREACHABLE : status, reason.text);
}

void tcp_call_give_up_on_cut_link(call_t *call)
{
    tcp_call_give_up(call, UCS_ERR_UNREACHABLE, "its host stopped answering");
}

static void redial(call_t *call)
{
    if (call->redials++ < MOST_REDIALS) {
        tcp_call_hang_up(call, UNTRIED);
    } else {
        tcp_call_give_up(call, UCS_ERR_UNREACHABLE,
                         "it keeps hanging up first; is its port being flooded?");
    }
}

/*
 * An empty socket takes the whole greeting, as soon as it is connected. The test is one that no
 * listener admits, and then the end of the file: Tagwire says no, and other servers just close.
 */
static bool send_greeting(call_t *call)
{
    static const tcp_greeting_t test = {TCP_MAGIC, TCP_WIRE_VERSION, .token = 1};
    const tcp_greeting_t *greeting = is_test(call) ? &test : &call->dial->greeting;
    size_t length = offsetof(tcp_greeting_t, offer) + greeting->offer_length;

    if (TEMP_FAILURE_RETRY(send(call->watch.fd, greeting, length, MSG_NOSIGNAL)) !=
        (ssize_t)length) {
        return false;
    }
    if (is_test(call)) {
        shutdown(call->watch.fd, SHUT_WR);
    }
    return true;
}

void tcp_call_greet(call_t *call)
{
    tcp_dial_t *dial = call->dial;

    /* The watch comes first: the peer would pair its endpoint with a call that we then gave up. */
    if (!ucs_watch_set(events_of(dial), &call->watch, EPOLLIN) || !send_greeting(call)) {
        if (call->greeted_late && (errno == EPIPE || errno == ECONNRESET)) {
            redial(call);
        } else if (errno == EAGAIN) {
            ucs_watch_set(events_of(dial), &call->watch, EPOLLOUT | EPOLLRDHUP);
        } else {
            give_up_on_errno(call);
        }
        return;
    }
    call->state = GREETED;
    call->since = ucs_now();
    for (call_t *other = dial->calls; other < dial->calls_end; other++) {
        if (other->state == CONNECTING) {
            tcp_call_hang_up(other, UNTRIED);
        }
    }
}

/* With nobody at a port of this host, the kernel may pick it as the source, and join the two. */
static void refuse_own_echo(call_t *call)
{
    struct linger leave_port_free = {.l_onoff = 1};

    setsockopt(call->watch.fd, SOL_SOCKET, SO_LINGER, &leave_port_free, sizeof(leave_port_free));
    errno = ECONNREFUSED;
    give_up_on_errno(call);
}

void tcp_call_start(call_t *call)
{
    const ucs_sockaddr_t *remote = &call->route->address;
    tcp_dial_t *dial = call->dial;
    int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_sockaddr_t local = dial->local;

    call->watch.fd = fd;
    call->state = CONNECTING;
    call->since = ucs_now();
    call->greeted_late = false;
    call->received = 0;
    if (fd < 0) {
        give_up_on_errno(call);
        return;
    }
    tcp_tune_socket(dial->iface, fd, remote);
    if (is_test(call)) {
        ucs_sockaddr_set_port(&local, 0);
    }
    if ((local.any.sa_family != AF_UNSPEC &&
         bind(fd, &local.any, ucs_sockaddr_length(&local)) != 0) ||
        (connect(fd, &remote->any, ucs_sockaddr_length(remote)) != 0 && errno != EINPROGRESS &&
         errno != EINTR)) {
        give_up_on_errno(call);
        return;
    }
    local = ucs_sockaddr_local(fd);
    if (ucs_sockaddr_same_host(&local, remote) &&
        ucs_sockaddr_port(&local) == ucs_sockaddr_port(remote)) {
        refuse_own_echo(call);
    } else if (!is_to_listener(dial) && !tcp_domain_allows(dial->iface->domain, &local)) {
        tcp_call_give_up(call, UCS_ERR_UNREACHABLE,
                         "the route uses a device outside UCX_NET_DEVICES");
    } else {
        tcp_call_greet(call);
    }
}

static const char *meaning_of(const tcp_dial_t *dial, int refusal)
{
    switch (refusal) {
    case UCS_ERR_REJECTED:
        return "the listener rejected the request";
    case UCS_ERR_NO_ELEM:
        return is_to_listener(dial) ? "the port is a worker's own, and not a listener's"
                                    : "the port belongs to another worker";
    case UCS_ERR_NO_DEVICE:
        return "the peer's UCX_NET_DEVICES leaves out that device";
    case UCS_ERR_UNSUPPORTED:
        return "it has another version of the wire format; run the same Tagwire at both ends";
    default:
        return "the peer could not accept; see its log";
    }
}

/* True if the answer opens the connection; otherwise the call is hung up. */
static bool check_answer(call_t *call)
{
    const tcp_answer_t *answer = &call->answer;
    ucs_reason_t reason;

    if (answer->magic != TCP_MAGIC) {
        tcp_call_give_up(call, UCS_ERR_UNREACHABLE, "what listens there is not Tagwire");
    } else if (answer->version != TCP_WIRE_VERSION) {
        ucs_reason_set(&reason, "it has version %u of the wire format, and this library %d",
                       answer->version, TCP_WIRE_VERSION);
        tcp_call_give_up(call, UCS_ERR_UNREACHABLE, reason.text);
    } else if (answer->status == UCS_ERR_BUSY) {
        redial(call);
    } else if (answer->status != UCS_OK || is_test(call)) {
        tcp_call_give_up(
            call, answer->status == UCS_ERR_REJECTED ? UCS_ERR_REJECTED : UCS_ERR_UNREACHABLE,
            meaning_of(call->dial, answer->status));
    } else {
        return true;
    }
    return false;
}

bool tcp_call_read_answer(call_t *call)
{
    ssize_t got = recv(call->watch.fd, (char *)&call->answer + call->received,
                       sizeof(call->answer) - call->received, 0);

    if (got > 0) {
        call->received += (size_t)got;
        return call->received == sizeof(call->answer) && check_answer(call);
    }
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
        return false;
    }
    if (got < 0 && errno == ETIMEDOUT) {
        tcp_call_give_up_on_cut_link(call);
    } else if (got < 0 && errno != ECONNRESET && errno != EPIPE) {
        give_up_on_errno(call);
    } else if (call->greeted_late) {
        redial(call);
    } else if (got == 0 && is_test(call)) {
        tcp_call_give_up(
            call->dial->calls, UCS_ERR_UNREACHABLE,
            "what listens there is not Tagwire (OpenUCX?); both ends must run Tagwire");
    } else {
        tcp_call_give_up(call, UCS_ERR_CONNECTION_RESET,
                         "closed without an answer (the peer has ended, or is not Tagwire)");
    }
    return false;
}
