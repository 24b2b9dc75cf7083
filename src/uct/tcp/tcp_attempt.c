/* One attempt of a dial: connecting a socket, greeting, and what each answer and error means. */
#include <uct/tcp/tcp_dial.h>

#include <ucs/sys/sys.h>
#include <unistd.h>

/* How often a route is tried again when its far end drops us before we have greeted. */
enum { MOST_REDIALS = 16 };

void tcp_attempt_hang_up(attempt_t *attempt, attempt_state_t state)
{
    ucs_watch_close(events_of(attempt->dial), &attempt->watch);
    tcp_tls_destroy(&attempt->tls);
    attempt->state = state;
}

/* The dial reports the most telling status. The failure of a listener's test is not reported. */
void tcp_attempt_give_up(attempt_t *attempt, ucs_status_t status, const char *why)
{
    tcp_attempt_hang_up(attempt, OVER);
    if (!is_test(attempt)) {
        snprintf(attempt->route->failure, sizeof(attempt->route->failure), "%.*s",
                 (int)sizeof(attempt->route->failure) - 1, why);
        if (attempt->dial->status == UCS_ERR_UNREACHABLE || ucs_is_shortage(status) ||
            (attempt->dial->status == UCS_ERR_NOT_CONNECTED && status != UCS_ERR_UNREACHABLE)) {
            attempt->dial->status = status;
        }
    }
}

static void give_up_on_errno(attempt_t *attempt)
{
    ucs_reason_t reason;
    ucs_status_t status;

    if (errno == ECONNREFUSED) {
        tcp_attempt_give_up(attempt, UCS_ERR_NOT_CONNECTED, "nothing is listening there");
        return;
    }
    if (errno == EADDRNOTAVAIL && attempt->dial->local.any.sa_family == AF_UNSPEC) {
        tcp_attempt_give_up(
            attempt, UCS_ERR_UNREACHABLE,
            "no local port or address is left for it; see net.ipv4.ip_local_port_range");
        return;
    }
    status = ucs_fail_errno(&reason, "connecting");
    tcp_attempt_give_up(attempt, status == UCS_ERR_IO_ERROR ? UCS_ERR_UNREACHABLE : status,
                        reason.text);
}

void tcp_attempt_give_up_on_cut_link(attempt_t *attempt)
{
    tcp_attempt_give_up(attempt, UCS_ERR_UNREACHABLE, "its host stopped answering");
}

static void redial(attempt_t *attempt)
{
    if (attempt->redials++ < MOST_REDIALS) {
        tcp_attempt_hang_up(attempt, UNTRIED);
    } else {
        tcp_attempt_give_up(attempt, UCS_ERR_UNREACHABLE,
                            "it keeps hanging up first; is its port being flooded?");
    }
}

/*
 * An empty socket takes the whole greeting as soon as it is connected. A test sends a greeting that
 * no listener admits, and then the end of file: Tagwire refuses it, and other servers just close.
 */
static bool send_greeting(attempt_t *attempt)
{
    static const tcp_greeting_t test = {TCP_MAGIC, TCP_WIRE_VERSION, .id = 1};
    struct {
        tcp_greeting_t greeting;
        uct_secret_t nonce;
    } words = {is_test(attempt) ? test : attempt->dial->greeting, attempt->nonce};
    bool is_tls_next = needs_tls(attempt->dial);
    size_t length = is_tls_next ? sizeof(words.greeting) : sizeof(words);

    if (TEMP_FAILURE_RETRY(send(attempt->watch.fd, &words, length,
                                MSG_NOSIGNAL | (is_tls_next ? MSG_MORE : 0))) != (ssize_t)length) {
        return false;
    }
    if (is_test(attempt)) {
        shutdown(attempt->watch.fd, SHUT_WR);
    }
    return true;
}

/* Sends TLS's first message, and reads nothing: an answer in the clear comes first. */
static void begin_tls(attempt_t *attempt)
{
    ucs_reason_t reason;
    ucs_status_t status = tcp_tls_create(attempt->watch.fd, &attempt->dial->key, true,
                                         (uct_bytes_t){NULL, 0}, &attempt->tls, &reason);

    if (status != UCS_OK) {
        tcp_attempt_give_up(attempt, status, reason.text);
        return;
    }
    if (!attempt->dial->request.encrypts) {
        tcp_tls_prefer_quick_start(attempt->tls);
    }
    if (!tcp_tls_shake_hands(attempt->tls) && errno != EAGAIN) {
        give_up_on_errno(attempt);
    }
}

void tcp_attempt_greet(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;

    /* Watch first: if that failed later, the peer would pair with an attempt that we gave up. */
    if (!ucs_watch_set(events_of(dial), &attempt->watch, EPOLLIN) || !send_greeting(attempt)) {
        if (attempt->greeted_late && (errno == EPIPE || errno == ECONNRESET)) {
            redial(attempt);
        } else if (errno == EAGAIN) {
            ucs_watch_set(events_of(dial), &attempt->watch, EPOLLOUT | EPOLLRDHUP);
        } else {
            give_up_on_errno(attempt);
        }
        return;
    }
    attempt->state = GREETED;
    attempt->since = ucs_now();
    for (attempt_t *other = dial->attempts; other < dial->attempts_end; other++) {
        if (other->state == CONNECTING) {
            tcp_attempt_hang_up(other, UNTRIED);
        }
    }
    if (!is_test(attempt) && needs_tls(dial)) {
        begin_tls(attempt);
    }
}

/* The kernel may pick an unused local port as its own source, and connect a socket to itself. */
static void refuse_own_echo(attempt_t *attempt)
{
    struct linger leave_port_free = {.l_onoff = 1};

    setsockopt(attempt->watch.fd, SOL_SOCKET, SO_LINGER, &leave_port_free, sizeof(leave_port_free));
    errno = ECONNREFUSED;
    give_up_on_errno(attempt);
}

void tcp_attempt_start(attempt_t *attempt)
{
    const ucs_sockaddr_t *remote = &attempt->route->address;
    tcp_dial_t *dial = attempt->dial;
    int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ucs_sockaddr_t local = dial->local;

    attempt->watch.fd = fd;
    attempt->state = CONNECTING;
    attempt->since = ucs_now();
    attempt->greeted_late = false;
    attempt->received = 0;
    attempt->nonce = uct_secret_new();
    if (fd < 0) {
        give_up_on_errno(attempt);
        return;
    }
    tcp_tune_socket(dial->iface, fd);
    tcp_congestion_begin(dial->iface, fd);
    if (is_test(attempt)) {
        ucs_sockaddr_set_port(&local, 0);
    }
    if ((local.any.sa_family != AF_UNSPEC &&
         bind(fd, &local.any, ucs_sockaddr_length(&local)) != 0) ||
        (connect(fd, &remote->any, ucs_sockaddr_length(remote)) != 0 && errno != EINPROGRESS &&
         errno != EINTR)) {
        give_up_on_errno(attempt);
        return;
    }
    local = ucs_sockaddr_local(fd);
    if (ucs_sockaddr_same_host(&local, remote) &&
        ucs_sockaddr_port(&local) == ucs_sockaddr_port(remote)) {
        refuse_own_echo(attempt);
    } else if (!is_to_listener(dial) && !tcp_domain_allows(dial->iface->domain, &local)) {
        tcp_attempt_give_up(attempt, UCS_ERR_UNREACHABLE,
                            "the route uses a device outside UCX_NET_DEVICES");
    } else {
        tcp_attempt_greet(attempt);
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
    case TCP_NEEDS_SECRET:
        return "UCX_SECRET_FILE is set there, and not here";
    case TCP_HAS_NO_SECRET:
        return "UCX_SECRET_FILE is set here, and not there";
    case TCP_LACKS_KEY:
        return dial->greeting.has_shared_secret
                   ? "it has another secret in its UCX_SECRET_FILE, or the handshake was changed"
                   : "it cannot prove that it is the peer, or the handshake was changed";
    case TCP_IS_RELAYED:
        return "something at that IP address passes connections on to the peer (NAT?)";
    default:
        return "the peer could not accept; see its log";
    }
}

/* An error handler is told only a status, so a failure of trust is logged here. */
static void take_refusal(attempt_t *attempt, int verdict)
{
    const char *meaning = meaning_of(attempt->dial, verdict);

    if (verdict > TCP_GO_ON && !is_test(attempt) && attempt->dial->rail_of == NULL) {
        ucs_warn("tcp: not connecting to %s: %s", ucs_sockaddr_text(&attempt->route->address).text,
                 meaning);
    }
    tcp_attempt_give_up(
        attempt, verdict == UCS_ERR_REJECTED ? UCS_ERR_REJECTED : UCS_ERR_UNREACHABLE, meaning);
}

/* After a read that has failed, with its errno. EPIPE stands for the end of the file. */
static void take_error(attempt_t *attempt)
{
    if (errno == EAGAIN || errno == EINTR) {
        return;
    }
    if (errno == EBADMSG) {
        take_refusal(attempt, TCP_LACKS_KEY);
    } else if (errno == ETIMEDOUT) {
        tcp_attempt_give_up_on_cut_link(attempt);
    } else if (errno != ECONNRESET && errno != EPIPE) {
        give_up_on_errno(attempt);
    } else if (attempt->greeted_late && attempt->state == GREETED) {
        redial(attempt);
    } else if (errno == EPIPE && is_test(attempt)) {
        tcp_attempt_give_up(
            attempt->dial->attempts, UCS_ERR_UNREACHABLE,
            "what listens there is not Tagwire (OpenUCX?); both ends must run Tagwire");
    } else {
        tcp_attempt_give_up(attempt, UCS_ERR_CONNECTION_RESET,
                            "closed without an answer (the peer has ended, or is not Tagwire)");
    }
}

/* True once all of it has come. */
static bool read_whole(attempt_t *attempt, void *to, size_t length)
{
    ssize_t got =
        recv(attempt->watch.fd, (char *)to + attempt->received, length - attempt->received, 0);

    if (got <= 0) {
        errno = got == 0 ? EPIPE : errno;
        take_error(attempt);
        return false;
    }
    attempt->received = (attempt->received + (size_t)got) % length;
    return attempt->received == 0;
}

/* True if a whole answer has come with this verdict. Any other hangs the attempt up. */
static bool read_answer(attempt_t *attempt, int wanted)
{
    const tcp_answer_t *answer = &attempt->answer;
    ucs_reason_t reason;

    if (!read_whole(attempt, &attempt->answer, sizeof(*answer))) {
        return false;
    }
    if (answer->magic != TCP_MAGIC) {
        tcp_attempt_give_up(attempt, UCS_ERR_UNREACHABLE, "what listens there is not Tagwire");
    } else if (answer->version != TCP_WIRE_VERSION) {
        ucs_reason_set(&reason, "it has version %u of the wire format, and this library %d",
                       answer->version, TCP_WIRE_VERSION);
        tcp_attempt_give_up(attempt, UCS_ERR_UNREACHABLE, reason.text);
    } else if (answer->status == UCS_ERR_BUSY) {
        redial(attempt);
    } else if (answer->status != wanted || is_test(attempt)) {
        take_refusal(attempt, answer->status == UCS_OK ? TCP_LACKS_KEY : answer->status);
    } else {
        return true;
    }
    return false;
}

/* Only one attempt at a time has made its request, so the peer cannot accept two. */
static void begin_request(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;

    for (attempt_t *other = dial->attempts; other < dial->attempts_end; other++) {
        if (other != attempt && other->state != OVER) {
            tcp_attempt_hang_up(other, is_test(other) ? OVER : UNTRIED);
        }
    }
    attempt->state = REQUESTED;
    attempt->since = ucs_now();
    dial->request.dialled = tcp_host_of(&attempt->route->address);
}

static void go_on_by_tls(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;

    if (!tcp_tls_shake_hands(attempt->tls)) {
        take_error(attempt);
        return;
    }
    begin_request(attempt);
    tcp_rail_secret_by_tls(dial->conn, attempt->watch.fd, attempt->tls);
    if (tcp_tls_write(attempt->tls, &(struct iovec){&dial->request, dial->request_length}, 1) < 0 &&
        tcp_is_own_failure()) {
        give_up_on_errno(attempt);
    } else if (!dial->request.encrypts) {
        tcp_tls_destroy(&attempt->tls);
    }
}

static void send_signed_request(attempt_t *attempt, tcp_transcript_t *transcript)
{
    tcp_dial_t *dial = attempt->dial;
    tcp_signed_request_t words = {.length = (uint16_t)dial->request_length, dial->request};
    ucs_reason_t reason;
    ucs_status_t status;

    transcript->request = dial->request;
    status = uct_prove(&dial->key, transcript, sizeof(transcript->nonces) + words.length,
                       &words.proof, &reason);
    if (status != UCS_OK) {
        tcp_attempt_give_up(attempt, status, reason.text);
    } else if (TEMP_FAILURE_RETRY(send(attempt->watch.fd, &words,
                                       offsetof(tcp_signed_request_t, request) + words.length,
                                       MSG_NOSIGNAL)) < 0 &&
               tcp_is_own_failure()) {
        give_up_on_errno(attempt);
    }
}

static void answer_challenge(attempt_t *attempt)
{
    tcp_transcript_t transcript = {.nonces = {attempt->nonce, attempt->challenge.nonce}};
    ucs_reason_t reason;
    uct_digest_t proof;
    ucs_status_t status =
        uct_prove(&attempt->dial->key, &transcript, sizeof(transcript.nonces), &proof, &reason);

    if (status != UCS_OK) {
        tcp_attempt_give_up(attempt, status, reason.text);
    } else if (!uct_proofs_agree(&proof, &attempt->challenge.proof)) {
        take_refusal(attempt, TCP_LACKS_KEY);
    } else {
        begin_request(attempt);
        tcp_rail_secret_by_key(attempt->dial->conn, attempt->watch.fd, &attempt->dial->key,
                               transcript.nonces);
        send_signed_request(attempt, &transcript);
    }
}

bool tcp_attempt_read(attempt_t *attempt)
{
    if (attempt->state == REQUESTED) {
        return read_answer(attempt, UCS_OK);
    }
    if (attempt->state == GREETED && read_answer(attempt, TCP_GO_ON)) {
        attempt->state = SHAKING_HANDS;
    }
    if (attempt->state == SHAKING_HANDS && attempt->tls != NULL) {
        go_on_by_tls(attempt);
    } else if (attempt->state == SHAKING_HANDS &&
               read_whole(attempt, &attempt->challenge, sizeof(attempt->challenge))) {
        answer_challenge(attempt);
    }
    return false;
}
