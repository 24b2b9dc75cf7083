/* Making and ending connections: the Unix sockets, and the segments that travel over them. */
#include <uct/sm/sm.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/unix_socket.h>
#include <uct/network.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* since Linux 5.3; without it the socket alone tells of a death */
#endif

static ucs_events_t *events_of(const sm_conn_t *conn)
{
    return conn->base.iface->params.events;
}

/* The end of an open connection is reported by the socket's end of file, after its messages. */
static ucs_status_t judge_failed_send(const sm_conn_t *conn, ucs_reason_t *reason)
{
    if (errno != EPIPE && errno != ECONNRESET) {
        return ucs_fail_errno(reason, "passing shared memory");
    }
    return conn->base.is_open
               ? UCS_OK
               : ucs_fail(reason, UCS_ERR_UNREACHABLE, "the worker hung up before it was greeted");
}

static ucs_status_t map_segment(int fd, sm_segment_t **segment_p, ucs_reason_t *reason)
{
    void *segment;
    ucs_status_t status = ucs_shm_map(fd, sizeof(sm_segment_t), &segment, reason);

    if (status == UCS_OK) {
        madvise(segment, sizeof(sm_segment_t), MADV_NOHUGEPAGE); /* or an idle peer costs one */
        *segment_p = segment;
    }
    return status;
}

static ucs_status_t send_segment(sm_conn_t *conn, const void *packet, size_t length,
                                 ucs_reason_t *reason)
{
    ucs_status_t status;
    int fd;

    status = ucs_shm_create("tagwire-ring", sizeof(sm_segment_t), &fd, reason);
    if (status != UCS_OK) {
        return status;
    }
    status = map_segment(fd, &conn->tx, reason);
    if (status == UCS_OK && !ucs_unix_send_descriptor(conn->socket.watch.fd, packet, length, fd)) {
        status = judge_failed_send(conn, reason);
    }
    close(fd);
    return status;
}

bool sm_conn_create_tx(sm_conn_t *conn)
{
    ucs_reason_t reason;
    ucs_status_t status = conn->failure;

    if (status == UCS_OK) {
        status = send_segment(conn, "", 1, &reason);
        if (status != UCS_OK) {
            sm_conn_fail(conn, status, reason.text);
        }
    }
    return status == UCS_OK;
}

void sm_conn_wake_peer(sm_conn_t *conn)
{
    ucs_reason_t reason;

    /* If the socket is full or closed, the peer is awake or gone. */
    if (TEMP_FAILURE_RETRY(send(conn->socket.watch.fd, "", 1, MSG_NOSIGNAL)) < 0 &&
        (errno == ENOMEM || errno == ENOBUFS)) {
        sm_conn_fail(conn, ucs_fail_errno(&reason, "waking the peer"), reason.text);
    }
}

/* As recv, and maps the segment that came with the packet, if any. */
static ssize_t receive_packet(sm_conn_t *conn, int socket_fd, void *packet, size_t room)
{
    ucs_one_descriptor_t control;
    struct iovec bytes = {packet, room};
    struct msghdr message = {.msg_iov = &bytes,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));
    ucs_status_t status = UCS_OK;
    ucs_reason_t reason;
    int fd;

    /* Reported once, ahead of queued packets, if the peer closed with wake-ups unread. */
    if (length < 0 && errno == ECONNRESET) {
        length = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));
    }
    if (length >= 0 && CMSG_FIRSTHDR(&message) != NULL) {
        memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
        if (conn->rx == NULL) {
            status = map_segment(fd, &conn->rx, &reason);
        }
        close(fd);
    } else if (length > 0 && (message.msg_flags & MSG_CTRUNC)) {
        errno = EMFILE;
        status = ucs_fail_errno(&reason, "receiving shared memory");
    }
    if (status != UCS_OK) {
        sm_conn_fail(conn, status, reason.text);
    }
    return length;
}

/* False at the end of the file. After a shortage of memory the event set calls again. */
static bool drain_socket(sm_conn_t *conn, int fd)
{
    ssize_t length;
    char byte;

    do {
        length = receive_packet(conn, fd, &byte, sizeof(byte));
    } while (length > 0);
    sm_conn_start_polling(conn);
    return length < 0 && (errno == EAGAIN || errno == ENOMEM || errno == ENOBUFS);
}

static void stop_watching(sm_conn_t *conn)
{
    ucs_watch_set(events_of(conn), &conn->socket.watch, 0);
    ucs_watch_close(events_of(conn), &conn->crossed_socket.watch);
    ucs_watch_close(events_of(conn), &conn->process.watch);
}

static unsigned on_peer_event(ucs_watch_t *watch, uint32_t events)
{
    sm_conn_t *conn = ucs_container_of(watch, sm_watch_t, watch)->conn;

    (void)events;
    if (watch != &conn->process.watch && drain_socket(conn, watch->fd)) {
        return 1;
    }
    /* The peer's last messages may be in a segment that has not been picked up yet. */
    sm_collect_offers(conn->base.iface);
    drain_socket(conn, conn->socket.watch.fd);
    stop_watching(conn);
    conn->peer_gone = true;
    sm_conn_fail(conn, UCS_ERR_CONNECTION_RESET, "its process exited or was killed");
    return 1;
}

static sm_conn_t *create_conn(uct_iface_t *iface, int fd)
{
    sm_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn == NULL) {
        close(fd);
        return NULL;
    }
    conn->base = (uct_conn_t){.transport = &uct_sm_transport, .iface = iface, .device = "memory"};
    conn->socket = (sm_watch_t){{fd, 0, on_peer_event}, conn};
    conn->crossed_socket = (sm_watch_t){{-1, 0, on_peer_event}, conn};
    conn->process = conn->crossed_socket;
    ucs_list_init(&conn->polled_link);
    ucs_list_init(&conn->busy_link);
    ucs_list_init(&conn->idle.worn_link);
    ucs_list_init(&conn->copies);
    return conn;
}

static bool watch_or_fail(sm_conn_t *conn, ucs_watch_t *watch)
{
    ucs_reason_t reason;

    if (ucs_watch_set(events_of(conn), watch, EPOLLIN)) {
        return true;
    }
    sm_conn_fail(conn, ucs_fail_errno(&reason, "watching the peer"), reason.text);
    return false;
}

/* A forked child can hold the socket open after the peer's death, so watch the process too. */
static void watch_peer(sm_conn_t *conn)
{
    if (conn->pid != 0) {
        conn->process.watch.fd = (int)syscall(SYS_pidfd_open, conn->pid, 0);
    }
    if (watch_or_fail(conn, &conn->socket.watch) && conn->process.watch.fd >= 0) {
        watch_or_fail(conn, &conn->process.watch);
    }
}

static ucs_status_t greet(sm_conn_t *conn, const sm_address_t *peer, uct_bytes_t offer,
                          ucs_reason_t *reason)
{
    sm_greeting_t greeting = {.token = peer->token, .sender = sm_iface_of(conn->base.iface)->self};
    ucs_unix_name_t name = ucs_unix_name("sm", peer->socket_id);

    if (TEMP_FAILURE_RETRY(connect(conn->socket.watch.fd, &name.any, name.length)) != 0) {
        if (errno == ENOMEM || errno == ENOBUFS) {
            return ucs_fail_errno(reason, "connecting");
        }
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "%s",
                        errno == ECONNREFUSED ? "the worker no longer exists"
                        : errno == EAGAIN     ? "its backlog is full; raise net.core.somaxconn"
                                              : strerror(errno));
    }
    if (!ucs_unix_peer_is_this_user(conn->socket.watch.fd, &conn->pid)) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer runs as another user");
    }
    memcpy(greeting.offer, offer.data, offer.length);
    return send_segment(conn, &greeting, offsetof(sm_greeting_t, offer) + offer.length, reason);
}

ucs_status_t sm_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                        uct_conn_t **conn_p, ucs_reason_t *reason)
{
    int fd = ucs_unix_socket();
    sm_conn_t *conn = fd >= 0 ? create_conn(iface, fd) : NULL;
    ucs_status_t status;
    sm_address_t peer;

    if (conn == NULL) {
        return ucs_fail_errno(reason, "creating a socket");
    }
    memcpy(&peer, address.data, sizeof(peer));
    status = greet(conn, &peer, offer, reason);
    if (status != UCS_OK) {
        sm_disconnect(&conn->base);
        return status;
    }
    conn->base.is_open = true;
    conn->peer_may_sleep = peer.may_sleep;
    watch_peer(conn);
    sm_copy_probe(conn, &peer);
    *conn_p = &conn->base;
    return UCS_OK;
}

static uct_hearing_t read_greeting(uct_visitor_t *visitor)
{
    sm_conn_t *conn = ucs_container_of(visitor, sm_conn_t, visitor);
    ucs_watch_t *watch = &conn->socket.watch;
    uct_iface_t *iface = conn->base.iface;
    ssize_t fixed = offsetof(sm_greeting_t, offer);
    sm_greeting_t greeting;
    ssize_t length = receive_packet(conn, watch->fd, &greeting, sizeof(greeting));

    if (length < 0 && errno == EAGAIN && watch_or_fail(conn, watch)) {
        return UCT_VISITOR_WAITS;
    }
    if (conn->failure != UCS_OK) {
        ucs_error("dropping a connection from process %d: %s", conn->pid,
                  sm_conn_failure_text(conn));
    }
    if (length < fixed || conn->rx == NULL || greeting.token != sm_iface_of(iface)->self.token ||
        greeting.sender.version != SM_VERSION) {
        ucs_diag("sm: process %d did not greet with this worker's address", conn->pid);
        sm_disconnect(&conn->base);
        return UCT_VISITOR_IS_GONE;
    }
    ucs_watch_set(iface->params.events, watch, 0);
    uct_visitor_leave(visitor);
    watch->ready = on_peer_event;
    conn->base.is_open = true;
    conn->peer_may_sleep = greeting.sender.may_sleep;
    sm_copy_probe(conn, &greeting.sender);
    iface->params.upcalls->on_offer(iface, NULL, &conn->base,
                                    (uct_bytes_t){greeting.offer, (size_t)(length - fixed)});
    return UCT_VISITOR_IS_GONE;
}

static unsigned on_greeting(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    return read_greeting(&ucs_container_of(watch, sm_watch_t, watch)->conn->visitor) !=
           UCT_VISITOR_WAITS;
}

static void drop_visitor(uct_visitor_t *visitor, bool is_crowded_out)
{
    (void)is_crowded_out;
    sm_disconnect(&ucs_container_of(visitor, sm_conn_t, visitor)->base);
}

static uct_hearing_t on_socket(uct_acceptor_t *acceptor, int fd)
{
    sm_iface_t *iface = ucs_container_of(acceptor, sm_iface_t, acceptor);
    sm_conn_t *conn = create_conn(&iface->base, fd);
    uct_hearing_t hearing = UCT_VISITOR_IS_GONE;

    if (conn == NULL) {
        ucs_error("dropping a connection: " UCS_OUT_OF_MEMORY);
    } else if (!ucs_unix_peer_is_this_user(conn->socket.watch.fd, &conn->pid)) {
        ucs_diag("sm: refusing process %d, which runs as another user", conn->pid);
        sm_disconnect(&conn->base);
    } else {
        conn->socket.watch.ready = on_greeting;
        hearing = read_greeting(&conn->visitor);
    }
    if (hearing == UCT_VISITOR_WAITS) {
        uct_visitor_wait(&conn->visitor, acceptor,
                         ucs_config_get(iface->base.params.config, &uct_connect_timeout).seconds);
    }
    return hearing;
}

static const uct_acceptor_ops_t acceptor_ops = {on_socket, read_greeting, drop_visitor};

ucs_status_t sm_listen(sm_iface_t *iface, ucs_reason_t *reason)
{
    if (!uct_acceptor_listen_unix(&iface->acceptor, iface->base.params.events, "sm",
                                  iface->self.socket_id, &acceptor_ops)) {
        return ucs_fail_errno(reason, "listening on a Unix socket");
    }
    return UCS_OK;
}

void sm_collect_offers(uct_iface_t *base)
{
    uct_acceptor_drain(&sm_iface_of(base)->acceptor);
}

void sm_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    sm_conn_t *conn = sm_conn_of(offered);

    (void)iface;
    conn->rx->accepted_alone = 1;
    sm_conn_start_polling(conn);
    watch_peer(conn);
}

bool sm_join(uct_conn_t *base, uct_conn_t *offered)
{
    sm_conn_t *conn = sm_conn_of(base);
    sm_conn_t *other = sm_conn_of(offered);

    if (conn->rx != NULL || conn->tx->accepted_alone || conn->halted || conn->peer_gone) {
        return false;
    }
    conn->rx = other->rx;
    conn->crossed_socket.watch.fd = other->socket.watch.fd;
    free(other);
    sm_conn_start_polling(conn);
    watch_or_fail(conn, &conn->crossed_socket.watch);
    return true;
}

bool sm_halt(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);
    bool quiet;

    conn->halted = true;
    ucs_list_remove(&conn->polled_link);
    if (conn->tx != NULL) {
        conn->tx->sender_halted = 1;
    }
    if (conn->rx != NULL) {
        conn->rx->receiver_halted = 1;
    }
    quiet = sm_copy_abandon(conn);
    ucs_list_remove(&conn->busy_link);
    return quiet;
}

void sm_disconnect(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);

    uct_visitor_leave(&conn->visitor);
    stop_watching(conn);
    /* A forked child may hold a copy of the socket, which would keep a plain close from showing. */
    if (!ucs_events_inherited(events_of(conn))) {
        shutdown(conn->socket.watch.fd, SHUT_WR);
    }
    ucs_close(&conn->socket.watch.fd);
    ucs_list_remove(&conn->polled_link);
    ucs_list_remove(&conn->busy_link);
    ucs_list_remove(&conn->idle.worn_link);
    if (conn->tx != NULL) {
        munmap(conn->tx, sizeof(*conn->tx));
    }
    if (conn->rx != NULL) {
        munmap(conn->rx, sizeof(*conn->rx));
    }
    free(conn->failure_reason);
    free(conn);
}
