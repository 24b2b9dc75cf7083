/*
 * Connecting. The connecting side greets, and sends at once, without waiting for an answer. Its
 * messages then exist only in the file that the greeting carries, so a greeting is never dropped
 * for a shortage: it stays on its socket until the file can be mapped.
 */
#include <uct/sm/sm.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/unix_socket.h>
#include <uct/network.h>
#include <unistd.h>

#define RETRY_SECONDS 0.05

/*
 * The kernel lets a user have only `ulimit -n` descriptors on their way between processes. When
 * many connect at once, that passes as soon as their peers make progress.
 */
#define TOO_MANY_IN_FLIGHT UCS_ERR_NO_RESOURCE

/* The peer has dropped our socket before we greeted on it, as it would a stranger's. */
#define HUNG_UP UCS_ERR_CONNECTION_RESET

typedef struct sm_pending_greeting {
    double deadline; /* for a peer that keeps hanging up */
    bool has_warned;
    size_t length;
    sm_greeting_t greeting;
} pending_t;

static double connect_timeout(const sm_iface_t *iface)
{
    return ucs_config_get(iface->base.params.config, &uct_connect_timeout).seconds;
}

static void delay(sm_conn_t *conn)
{
    sm_iface_t *iface = sm_conn_iface(conn);

    ucs_list_append_once(&iface->delayed, &conn->link);
    ucs_timer_start_once(iface->base.params.events, &iface->retry, RETRY_SECONDS);
}

static ucs_status_t reach_peer(sm_conn_t *conn, ucs_reason_t *reason)
{
    ucs_unix_name_t name = ucs_unix_name("sm", conn->peer.socket_id);

    conn->socket.watch.fd = sm_open_socket(sm_conn_iface(conn));
    if (conn->socket.watch.fd < 0) {
        return ucs_fail_errno(reason, "creating a socket");
    }
    if (TEMP_FAILURE_RETRY(connect(conn->socket.watch.fd, &name.any, name.length)) != 0) {
        if (errno == ENOMEM || errno == ENOBUFS) {
            return ucs_fail_errno(reason, "connecting");
        }
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "%s",
                        errno == ECONNREFUSED ? "the worker no longer exists"
                        : errno == EAGAIN     ? "its backlog is full; raise net.core.somaxconn"
                                              : strerror(errno));
    }
    return ucs_unix_peer_is_this_user(conn->socket.watch.fd, &conn->pid)
               ? UCS_OK
               : ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer runs as another user");
}

static ucs_status_t explain_failed_send(ucs_reason_t *reason)
{
    int error = errno;
    ucs_status_t status = ucs_fail_errno(reason, "passing shared memory");

    if (error == EPIPE || error == ECONNRESET) {
        return ucs_fail(reason, HUNG_UP, "the worker hung up before it was greeted");
    }
    return error == ETOOMANYREFS ? TOO_MANY_IN_FLIGHT : status;
}

static ucs_status_t send_segments(sm_conn_t *conn, ucs_reason_t *reason)
{
    ucs_status_t status;
    int fd;

    do {
        errno = 0;
        status = ucs_shm_create("tagwire-ring", sm_file_size(), &fd, reason);
    } while (status != UCS_OK && ucs_spare_fds_give_way(sm_spares(conn)));
    if (status == UCS_OK) {
        status = sm_conn_map(conn, fd, true, reason);
    }
    if (status == UCS_OK &&
        !ucs_unix_send_descriptor(conn->socket.watch.fd, &conn->pending->greeting,
                                  conn->pending->length, fd)) {
        status = explain_failed_send(reason);
    }
    ucs_close(&fd);
    return status;
}

static ucs_status_t greet(sm_conn_t *conn, ucs_reason_t *reason)
{
    ucs_status_t status = conn->socket.watch.fd < 0 ? reach_peer(conn, reason) : UCS_OK;

    if (status == UCS_OK) {
        status = send_segments(conn, reason);
    }
    if (status != UCS_OK) {
        sm_conn_unmap(conn);
        /* Each new socket would take another place in the peer's backlog. */
        if (status != TOO_MANY_IN_FLIGHT || ucs_fd_is_scarce(conn->socket.watch.fd) ||
            !ucs_spare_fds_refill(sm_spares(conn))) {
            ucs_close(&conn->socket.watch.fd);
        }
        ucs_spare_fds_refill(sm_spares(conn));
        return status;
    }
    free(conn->pending);
    conn->pending = NULL;
    conn->base.is_open = true;
    conn->may_join = true;
    conn->peer_may_sleep = conn->peer.may_sleep;
    sm_conn_watch(conn);
    sm_copy_probe(conn);
    return UCS_OK;
}

ucs_status_t sm_connect(uct_iface_t *base, uct_bytes_t address, uct_bytes_t offer,
                        uct_conn_t **conn_p, ucs_reason_t *reason)
{
    sm_iface_t *iface = sm_iface_of(base);
    sm_conn_t *conn = sm_conn_create(base, -1);
    pending_t *pending = conn != NULL ? malloc(sizeof(*pending)) : NULL;
    ucs_status_t status;

    if (pending == NULL) {
        free(conn);
        return ucs_fail_memory(reason);
    }
    memcpy(&conn->peer, address.data, sizeof(conn->peer));
    *pending = (pending_t){ucs_now() + connect_timeout(iface),
                           false,
                           offsetof(sm_greeting_t, offer) + offer.length,
                           {.token = conn->peer.token, .sender = iface->self}};
    memcpy(pending->greeting.offer, offer.data, offer.length);
    conn->pending = pending;
    status = greet(conn, reason);
    if (status == TOO_MANY_IN_FLIGHT || status == HUNG_UP) {
        delay(conn);
    } else if (status != UCS_OK) {
        sm_disconnect(&conn->base);
        return status;
    }
    *conn_p = &conn->base;
    return UCS_OK;
}

/*
 * Returns false if too many descriptors are still in flight, which delays other connections too.
 * A busy peer is waited for. One that keeps hanging up is not: another transport may reach it.
 */
static bool greet_again(sm_conn_t *conn, bool is_worth_trying)
{
    const uct_upcalls_t *upcalls = conn->base.iface->params.upcalls;
    bool is_late = ucs_now() >= conn->pending->deadline;
    ucs_reason_t reason;
    ucs_status_t status =
        is_worth_trying || (is_late && !conn->pending->has_warned) || conn->socket.watch.fd >= 0
            ? greet(conn, &reason)
            : TOO_MANY_IN_FLIGHT;

    if (status == UCS_OK) {
        upcalls->on_writable(&conn->base);
    } else if (status == TOO_MANY_IN_FLIGHT || (status == HUNG_UP && !is_late)) {
        if (is_late && !conn->pending->has_warned) {
            conn->pending->has_warned = true;
            ucs_warn("still waiting to connect to %s: %s", conn->base.peer_name, reason.text);
        }
        delay(conn);
    } else {
        upcalls->on_failure(&conn->base, status == HUNG_UP ? UCS_ERR_UNREACHABLE : status,
                            reason.text);
    }
    return status != TOO_MANY_IN_FLIGHT;
}

/* As recv, but it leaves the packet on the socket. `*fd` is a copy of what came with it, or -1. */
static ssize_t peek(sm_conn_t *conn, sm_greeting_t *greeting, int *fd)
{
    ucs_one_descriptor_t control;
    struct iovec bytes = {greeting, sizeof(*greeting)};
    struct msghdr message = {.msg_iov = &bytes,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t length =
        TEMP_FAILURE_RETRY(recvmsg(conn->socket.watch.fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC));

    *fd = -1;
    if (length >= 0 && CMSG_FIRSTHDR(&message) != NULL) {
        memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
    } else if (length > 0 && (message.msg_flags & MSG_CTRUNC)) {
        errno = EMFILE;
        return -1;
    }
    return length;
}

/* UCS_INPROGRESS if nothing has come yet. `*length` is 0 for a wake-up. */
static ucs_status_t take_greeting(sm_conn_t *conn, sm_greeting_t *greeting, ssize_t *length,
                                  ucs_reason_t *reason)
{
    sm_iface_t *iface = sm_conn_iface(conn);
    ucs_status_t status;
    int fd;

    do {
        *length = peek(conn, greeting, &fd);
        /* One call can miss a packet and then see the end of file, if both arrive during it. */
        if (*length == 0 && fd < 0) {
            *length = peek(conn, greeting, &fd);
        }
    } while (*length < 0 && ucs_spare_fds_give_way(&iface->domain->spares));
    if (*length < 0) {
        return errno == EAGAIN ? UCS_INPROGRESS : ucs_fail_errno(reason, "receiving shared memory");
    }
    if (*length < (ssize_t)offsetof(sm_greeting_t, offer) || fd < 0 ||
        greeting->token != iface->self.token || greeting->sender.version != SM_VERSION) {
        status =
            ucs_fail(reason, UCS_ERR_UNREACHABLE, "it did not greet with this worker's address");
    } else {
        status = sm_conn_map(conn, fd, false, reason);
    }
    ucs_close(&fd);
    return status;
}

static void offer(sm_conn_t *conn, const sm_greeting_t *greeting, size_t length)
{
    uct_iface_t *iface = conn->base.iface;
    char byte;

    TEMP_FAILURE_RETRY(recv(conn->socket.watch.fd, &byte, sizeof(byte), 0));
    conn->base.is_open = true;
    conn->peer = greeting->sender;
    conn->peer_may_sleep = conn->peer.may_sleep;
    sm_copy_probe(conn);
    iface->params.upcalls->on_offer(
        iface, NULL, &conn->base,
        (uct_bytes_t){greeting->offer, length - offsetof(sm_greeting_t, offer)});
}

static uct_hearing_t hear(sm_conn_t *conn, bool is_last_chance)
{
    sm_iface_t *iface = sm_conn_iface(conn);
    ucs_events_t *events = iface->base.params.events;
    sm_greeting_t greeting;
    ucs_reason_t reason;
    ssize_t length;
    ucs_status_t status = take_greeting(conn, &greeting, &length, &reason);

    if (status == UCS_INPROGRESS) {
        if (!is_last_chance && ucs_watch_set(events, &conn->socket.watch, EPOLLIN)) {
            return UCT_VISITOR_WAITS;
        }
        /* From here on a greeting fails at its sender, so one more look cannot miss any. */
        shutdown(conn->socket.watch.fd, SHUT_RD);
        conn->is_cut_off = true;
        status = take_greeting(conn, &greeting, &length, &reason);
    }
    ucs_watch_set(events, &conn->socket.watch, 0);
    uct_visitor_leave(&conn->visitor);
    if (status == UCS_OK) {
        offer(conn, &greeting, (size_t)length);
    } else if (ucs_is_shortage(status)) {
        if (!conn->was_delayed) {
            ucs_error("process %d is kept waiting to connect: %s", conn->pid, reason.text);
        }
        conn->was_delayed = true;
        delay(conn);
    } else {
        if (length > 0) {
            ucs_diag("sm: refusing process %d: %s", conn->pid, reason.text);
        }
        sm_disconnect(&conn->base);
        sm_poll_unwatched(iface);
    }
    ucs_spare_fds_refill(&iface->domain->spares);
    return UCT_VISITOR_IS_GONE;
}

static uct_hearing_t hear_visitor(uct_visitor_t *visitor)
{
    return hear(ucs_container_of(visitor, sm_conn_t, visitor), false);
}

static unsigned on_greeting(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    return hear(ucs_container_of(watch, sm_watch_t, watch)->conn, false) != UCT_VISITOR_WAITS;
}

static void drop_visitor(uct_visitor_t *visitor, bool is_crowded_out)
{
    sm_conn_t *conn = ucs_container_of(visitor, sm_conn_t, visitor);

    (void)is_crowded_out;
    if (sm_conn_iface(conn)->identity.token == 0) {
        sm_disconnect(&conn->base);
    } else {
        hear(conn, true);
    }
}

static uct_hearing_t on_socket(uct_acceptor_t *acceptor, int fd)
{
    sm_iface_t *iface = ucs_container_of(acceptor, sm_iface_t, acceptor);
    sm_conn_t *conn = sm_conn_create(&iface->base, fd);
    uct_hearing_t hearing = UCT_VISITOR_IS_GONE;

    if (conn == NULL) {
        ucs_error("dropping a connection: " UCS_OUT_OF_MEMORY);
    } else if (!ucs_unix_peer_is_this_user(conn->socket.watch.fd, &conn->pid)) {
        ucs_diag("sm: refusing process %d, which runs as another user", conn->pid);
        sm_disconnect(&conn->base);
    } else {
        conn->socket.watch.ready = on_greeting;
        hearing = hear(conn, false);
    }
    if (hearing == UCT_VISITOR_WAITS) {
        uct_visitor_wait(&conn->visitor, acceptor, connect_timeout(iface));
    }
    return hearing;
}

static void retry_delayed(ucs_timer_t *timer)
{
    sm_iface_t *iface = ucs_container_of(timer, sm_iface_t, retry);
    bool may_greet = true;
    ucs_list_t due;

    ucs_list_move(&due, &iface->delayed);
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL;) {
        sm_conn_t *conn = ucs_container_of(link, sm_conn_t, link);

        if (conn->pending != NULL) {
            may_greet = greet_again(conn, may_greet);
        } else {
            hear(conn, true);
        }
    }
}

ucs_status_t sm_listen(sm_iface_t *iface, ucs_reason_t *reason)
{
    static const uct_acceptor_ops_t ops = {on_socket, hear_visitor, drop_visitor};

    ucs_list_init(&iface->delayed);
    ucs_timer_init(&iface->retry, retry_delayed);
    if (!uct_acceptor_listen_unix(&iface->acceptor, iface->base.params.events, "sm",
                                  iface->self.socket_id, &ops)) {
        return ucs_fail_errno(reason, "listening on a Unix socket");
    }
    iface->acceptor.spares = &iface->domain->spares;
    return UCS_OK;
}

void sm_unlisten(sm_iface_t *iface)
{
    /* A peer may read the identity after it is freed, and must not find the token there. */
    explicit_bzero(&iface->identity, sizeof(iface->identity));
    uct_acceptor_close(&iface->acceptor);
    ucs_timer_stop(&iface->retry);
    ucs_list_for_each_entry (sm_conn_t, conn, &iface->delayed, link) {
        sm_disconnect(&conn->base);
    }
}

void sm_collect_offers(uct_iface_t *base)
{
    uct_acceptor_drain(&sm_iface_of(base)->acceptor);
}
