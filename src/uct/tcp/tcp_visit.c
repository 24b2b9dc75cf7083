/* The accepting side of the handshake, on a worker's own port and on listeners. */
#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct tcp_visit {
    uct_visitor_t visitor;
    tcp_conn_t *conn;
    tcp_port_t *port;
    enum {
        AWAITING_GREETING,
        AWAITING_NONCE,
        AWAITING_SIGNATURE,
        AWAITING_TLS,
        AWAITING_RECORD
    } state;
    size_t received; /* of what it awaits */
    tcp_greeting_t greeting;
    bool is_rail; /* it has come by an invitation */
    uct_digest_t key;
    uct_secret_t nonces[2];
    tcp_signed_request_t words;
} tcp_visit_t;

/* The header of an OpenUCX client's request. Sent back with no data, it rejects the client. */
typedef struct {
    uint64_t length;
    int8_t status;
    uint8_t padding[7];
} openucx_header_t;

enum { LONGEST_OPENUCX_REQUEST = 4096 };

static const tcp_answer_t go_on = {TCP_MAGIC, TCP_WIRE_VERSION, TCP_GO_ON};

void tcp_visit_end(tcp_visit_t *visit)
{
    uct_visitor_leave(&visit->visitor);
    free(visit);
}

/* An empty socket takes the whole answer. */
static bool send_answer(int fd, int verdict)
{
    tcp_answer_t answer = {TCP_MAGIC, TCP_WIRE_VERSION, (int16_t)verdict};

    return TEMP_FAILURE_RETRY(send(fd, &answer, sizeof(answer), MSG_NOSIGNAL)) >= 0;
}

/* A broken socket is noticed by whoever reads it next. */
static void answer(tcp_conn_t *conn, int verdict)
{
    if (!send_answer(conn->watch.fd, verdict)) {
        tcp_conn_break(conn, errno);
    }
}

/* Closing with unread bytes would reset the connection, and the answer might then be lost. */
static void hang_up(tcp_conn_t *conn)
{
    tcp_discard_input(conn->watch.fd);
    tcp_disconnect(&conn->base);
}

void tcp_reject(uct_conn_t *offered, ucs_status_t status)
{
    answer(tcp_conn_of(offered), status);
    hang_up(tcp_conn_of(offered));
}

void tcp_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    tcp_conn_t *conn = tcp_conn_of(offered);

    offered->iface = iface;
    tcp_tune_socket(tcp_iface_of(iface), conn->watch.fd);
    answer(conn, UCS_OK);
    tcp_conn_open(conn);
}

/* A user's mistake deserves a warning; once for each kind, so that strangers cannot fill the log.
 */
static void report(const tcp_visit_t *visit, int verdict, bool is_mistake, const char *why)
{
    ucs_sockaddr_t remote = ucs_sockaddr_remote(visit->conn->watch.fd);
    uint64_t kind = is_mistake && !visit->is_rail ? UCS_BIT((unsigned)verdict % 64) : 0;

    ucs_log(kind & ~visit->port->warned ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
            "tcp: turning away %s: %s", ucs_sockaddr_text(&remote).text, why);
    visit->port->warned |= ucs_is_shortage(verdict) ? 0 : kind;
}

static uct_hearing_t turn_away(tcp_visit_t *visit, int verdict, bool is_mistake, const char *why)
{
    report(visit, verdict, is_mistake, why);
    answer(visit->conn, verdict);
    hang_up(visit->conn);
    return UCT_VISITOR_IS_GONE;
}

static uct_hearing_t turn_away_foreigner(tcp_visit_t *visit)
{
    static const openucx_header_t rejection = {.status = UCS_ERR_REJECTED};
    openucx_header_t request;

    memcpy(&request, &visit->greeting, sizeof(request));
    if (request.length == 0 || request.length > LONGEST_OPENUCX_REQUEST) {
        return turn_away(visit, UCS_ERR_UNSUPPORTED, false, "it does not speak Tagwire");
    }
    report(visit, UCS_ERR_REJECTED, true, "it seems to run OpenUCX; both ends must run Tagwire");
    TEMP_FAILURE_RETRY(send(visit->conn->watch.fd, &rejection, sizeof(rejection), MSG_NOSIGNAL));
    hang_up(visit->conn);
    return UCT_VISITOR_IS_GONE;
}

/* After a read that has given nothing, with its errno. */
static uct_hearing_t wait_or_leave(tcp_visit_t *visit)
{
    bool has_secret = visit->port->iface->base.params.security->has_shared_secret;

    if (errno == EAGAIN || errno == EINTR) {
        return UCT_VISITOR_WAITS;
    }
    if (errno == ENOMEM || errno == ENOBUFS) {
        return turn_away(visit, UCS_ERR_NO_MEMORY, true, UCS_OUT_OF_MEMORY);
    }
    if (errno == EBADMSG) {
        return turn_away(
            visit, TCP_LACKS_KEY, true,
            has_secret
                ? "it has another secret than that of UCX_SECRET_FILE, or its handshake was "
                  "changed or replayed"
                : "it lacks this worker's address, or its handshake was changed or replayed");
    }
    tcp_disconnect(&visit->conn->base);
    return UCT_VISITOR_IS_GONE;
}

/* The connection that invited the rail may have ended since the greeting. */
static uct_hearing_t admit_rail(tcp_visit_t *visit, const tcp_request_t *request, size_t length)
{
    tcp_conn_t *rail = visit->conn;
    tcp_iface_t *iface = visit->port->iface;
    tcp_conn_t *conn = tcp_invitation_find(iface, visit->greeting.id);

    if (conn == NULL || length != offsetof(tcp_request_t, offer) + 1 ||
        (uint8_t)request->offer[0] != conn->rails->count ||
        (conn->tls != NULL) != (rail->tls != NULL)) {
        return turn_away(visit, UCS_ERR_NO_ELEM, false, "no such rail is awaited");
    }
    ucs_watch_set(iface->base.params.events, &rail->watch, 0);
    tcp_tune_socket(iface, rail->watch.fd);
    if (!tcp_conn_add_rail(conn, rail)) {
        return turn_away(visit, UCS_ERR_NO_RESOURCE, false, "its rail cannot be watched");
    }
    /* If this fails, the peer never says that the rail has opened, and so it is never used. */
    if (!send_answer(conn->rails->list[conn->rails->count - 1].watch->fd, UCS_OK)) {
        shutdown(conn->rails->list[conn->rails->count - 1].watch->fd, SHUT_RDWR);
    }
    tcp_disconnect(&rail->base);
    return UCT_VISITOR_IS_GONE;
}

static uct_hearing_t make_offer(tcp_visit_t *visit, const tcp_request_t *request, size_t length)
{
    tcp_conn_t *conn = visit->conn;
    tcp_port_t *port = visit->port;
    uct_iface_t *iface = &port->iface->base;
    bool is_encrypted =
        conn->tls != NULL && (request->encrypts || iface->params.security->has_shared_secret);
    bool is_listener = port->id == 0;
    ucs_sockaddr_t local = ucs_sockaddr_local(conn->watch.fd);
    tcp_host_t host = tcp_host_of(&local);

    /* After a reset the request can be read, but not the address that the program may want. */
    if (is_listener && ucs_sockaddr_remote(conn->watch.fd).any.sa_family == AF_UNSPEC) {
        tcp_disconnect(&conn->base);
        return UCT_VISITOR_IS_GONE;
    }
    /* A stranger at one of our IP addresses could pass the handshake on, and keep the connection.
     */
    if (!is_listener && !is_encrypted && memcmp(&host, &request->dialled, sizeof(host)) != 0) {
        return turn_away(visit, TCP_IS_RELAYED, true,
                         "it called another IP address, and something there has passed it on");
    }
    if (visit->is_rail) {
        return admit_rail(visit, request, length);
    }
    if (conn->tls != NULL) {
        tcp_rail_secret_by_tls(conn, conn->watch.fd, conn->tls);
    } else {
        tcp_rail_secret_by_key(conn, conn->watch.fd, &visit->key, visit->nonces);
    }
    if (!is_encrypted) {
        tcp_tls_destroy(&conn->tls);
    }
    ucs_watch_set(iface->params.events, &conn->watch, 0);
    conn->visit = NULL;
    tcp_visit_end(visit);
    iface->params.upcalls->on_offer(
        iface, is_listener ? &port->base : NULL, &conn->base,
        (uct_bytes_t){request->offer, length - offsetof(tcp_request_t, offer)});
    return is_listener ? UCT_VISITOR_IS_OFFERED : UCT_VISITOR_IS_GONE;
}

static uct_hearing_t read_by_tls(tcp_visit_t *visit)
{
    tcp_conn_t *conn = visit->conn;
    tcp_request_t request;
    ssize_t got = -1;

    if (visit->state == AWAITING_TLS && tcp_tls_shake_hands(conn->tls)) {
        visit->state = AWAITING_RECORD;
    }
    if (visit->state == AWAITING_RECORD) {
        got = tcp_tls_read(conn->tls, &(struct iovec){&request, sizeof(request)}, 1, NULL);
    }
    if (got < 0) {
        return wait_or_leave(visit);
    }
    if ((size_t)got < offsetof(tcp_request_t, offer) || tcp_tls_has_more(conn->tls)) {
        return turn_away(visit, UCS_ERR_UNSUPPORTED, false, "its request is malformed");
    }
    return make_offer(visit, &request, (size_t)got);
}

/* Reads on, until `received` is `length`. False, with errno, if nothing has come. */
static bool read_more(tcp_visit_t *visit, void *to, size_t length)
{
    ssize_t got =
        recv(visit->conn->watch.fd, (char *)to + visit->received, length - visit->received, 0);

    errno = got == 0 ? EPIPE : errno;
    visit->received += got > 0 ? (size_t)got : 0;
    return got > 0;
}

/* The connecting side sends nothing more before our answer, so this cannot read too far. */
static uct_hearing_t read_signed_request(tcp_visit_t *visit)
{
    const size_t fixed = offsetof(tcp_signed_request_t, request);
    const tcp_signed_request_t *words = &visit->words;
    tcp_transcript_t transcript;
    ucs_reason_t reason;
    ucs_status_t status;
    uct_digest_t proof;

    if (!read_more(visit, &visit->words, sizeof(*words))) {
        return wait_or_leave(visit);
    }
    if (visit->received >= fixed && (words->length < offsetof(tcp_request_t, offer) ||
                                     words->length > sizeof(words->request))) {
        return turn_away(visit, UCS_ERR_UNSUPPORTED, false, "its request is malformed");
    }
    if (visit->received < fixed + words->length) {
        return UCT_VISITOR_WAITS;
    }
    transcript = (tcp_transcript_t){{visit->nonces[0], visit->nonces[1]}, words->request};
    status = uct_prove(&visit->key, &transcript, sizeof(transcript.nonces) + words->length, &proof,
                       &reason);
    if (status != UCS_OK) {
        return turn_away(visit, status, true, reason.text);
    }
    if (!uct_proofs_agree(&proof, &words->proof)) {
        errno = EBADMSG;
        return wait_or_leave(visit);
    }
    return make_offer(visit, &transcript.request, words->length);
}

static uct_hearing_t read_nonce(tcp_visit_t *visit)
{
    struct {
        tcp_answer_t answer;
        tcp_challenge_t challenge;
    } words = {go_on, .challenge.nonce = uct_secret_new()};
    ucs_reason_t reason;
    ucs_status_t status;

    if (!read_more(visit, &visit->nonces[0], sizeof(visit->nonces[0]))) {
        return wait_or_leave(visit);
    }
    if (visit->received < sizeof(visit->nonces[0])) {
        return UCT_VISITOR_WAITS;
    }
    visit->nonces[1] = words.challenge.nonce;
    status = uct_prove(&visit->key, visit->nonces, sizeof(visit->nonces), &words.challenge.proof,
                       &reason);
    if (status != UCS_OK) {
        return turn_away(visit, status, true, reason.text);
    }
    if (TEMP_FAILURE_RETRY(send(visit->conn->watch.fd, &words, sizeof(words), MSG_NOSIGNAL)) < 0 &&
        tcp_is_own_failure()) {
        return wait_or_leave(visit);
    }
    visit->state = AWAITING_SIGNATURE;
    visit->received = 0;
    return UCT_VISITOR_WAITS;
}

/* A mismatch is named here for the user's sake. It is the key that keeps the visitor out. */
static uct_hearing_t check_greeting(tcp_visit_t *visit)
{
    const tcp_port_t *port = visit->port;
    const uct_security_t *security = port->iface->base.params.security;
    ucs_sockaddr_t local = ucs_sockaddr_local(visit->conn->watch.fd);
    const tcp_conn_t *inviter =
        port->id != 0 ? tcp_invitation_find(port->iface, visit->greeting.id) : NULL;
    ucs_reason_t reason;
    ucs_status_t status;

    visit->is_rail = inviter != NULL;
    if (visit->greeting.id != port->id && !visit->is_rail) {
        return turn_away(visit, UCS_ERR_NO_ELEM, false, "it does not hold this worker's address");
    }
    if (port->id != 0 && !tcp_domain_allows(port->iface->domain, &local)) {
        return turn_away(visit, UCS_ERR_NO_DEVICE, false,
                         "it came by a device outside UCX_NET_DEVICES");
    }
    if (security->has_shared_secret && !visit->greeting.has_shared_secret) {
        return turn_away(visit, TCP_NEEDS_SECRET, true,
                         "UCX_SECRET_FILE is set here, and not there");
    }
    if (!security->has_shared_secret && visit->greeting.has_shared_secret) {
        return turn_away(visit, TCP_HAS_NO_SECRET, true,
                         "UCX_SECRET_FILE is set there, and not here");
    }
    visit->state =
        tcp_greeting_needs_tls(&visit->greeting) || (visit->is_rail && inviter->tls != NULL)
            ? AWAITING_TLS
            : AWAITING_NONCE;
    visit->received = 0;
    status = uct_security_key(security, visit->is_rail ? &inviter->rail_secret : &port->secret,
                              &visit->key, &reason);
    if (status == UCS_OK && visit->state == AWAITING_TLS) {
        status = tcp_tls_create(visit->conn->watch.fd, &visit->key, false,
                                (uct_bytes_t){&go_on, sizeof(go_on)}, &visit->conn->tls, &reason);
    }
    if (status != UCS_OK) {
        return turn_away(visit, status, true, reason.text);
    }
    return visit->state == AWAITING_TLS ? read_by_tls(visit) : read_nonce(visit);
}

static uct_hearing_t read_greeting(tcp_visit_t *visit)
{
    if (!read_more(visit, &visit->greeting, sizeof(visit->greeting))) {
        return wait_or_leave(visit);
    }
    if (visit->received < offsetof(tcp_greeting_t, id)) {
        return UCT_VISITOR_WAITS;
    }
    if (visit->greeting.magic != TCP_MAGIC) {
        return turn_away_foreigner(visit);
    }
    if (visit->greeting.version != TCP_WIRE_VERSION) {
        return turn_away(visit, UCS_ERR_UNSUPPORTED, true,
                         "it has another version of the wire format");
    }
    return visit->received < sizeof(visit->greeting) ? UCT_VISITOR_WAITS : check_greeting(visit);
}

static uct_hearing_t hear(uct_visitor_t *visitor)
{
    static uct_hearing_t (*const readers[])(tcp_visit_t *) = {[AWAITING_GREETING] = read_greeting,
                                                              [AWAITING_NONCE] = read_nonce,
                                                              [AWAITING_SIGNATURE] =
                                                                  read_signed_request,
                                                              [AWAITING_TLS] = read_by_tls,
                                                              [AWAITING_RECORD] = read_by_tls};
    tcp_visit_t *visit = ucs_container_of(visitor, tcp_visit_t, visitor);
    uct_hearing_t hearing = readers[visit->state](visit);

    /* It has shown the port's id or the key, so it is a peer or replays one. */
    if (hearing == UCT_VISITOR_WAITS &&
        (visit->conn->tls != NULL ? tcp_tls_has_answered(visit->conn->tls)
                                  : visit->state == AWAITING_SIGNATURE)) {
        uct_visitor_recognise(visitor);
    }
    return hearing;
}

static unsigned on_readable(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    hear(&ucs_container_of(watch, tcp_conn_t, watch)->visit->visitor);
    return 1;
}

static void drop(uct_visitor_t *visitor, bool may_return)
{
    tcp_conn_t *conn = ucs_container_of(visitor, tcp_visit_t, visitor)->conn;

    if (may_return) {
        answer(conn, UCS_ERR_BUSY);
    }
    tcp_disconnect(&conn->base);
}

static uct_hearing_t on_socket(uct_acceptor_t *acceptor, int fd)
{
    tcp_port_t *port = ucs_container_of(acceptor, tcp_port_t, acceptor);
    tcp_conn_t *conn = tcp_conn_create(&port->iface->base);
    tcp_visit_t *visit = calloc(1, sizeof(*visit));

    if (conn == NULL || visit == NULL) {
        ucs_error("dropping a connection: " UCS_OUT_OF_MEMORY);
        free(conn);
        free(visit);
        close(fd);
        return UCT_VISITOR_IS_GONE;
    }
    conn->watch = (ucs_watch_t){fd, 0, on_readable};
    conn->visit = visit;
    visit->conn = conn;
    visit->port = port;
    if (!ucs_watch_set(acceptor->events, &conn->watch, EPOLLIN)) {
        drop(&visit->visitor, true);
        return UCT_VISITOR_IS_GONE;
    }
    uct_visitor_wait(&visit->visitor, acceptor, port->iface->connect_timeout);
    return hear(&visit->visitor);
}

const uct_acceptor_ops_t tcp_acceptor_ops = {on_socket, hear, drop};
