/*
 * Waking a peer, and noticing its end.
 *
 * While descriptors are plentiful, a connection keeps its socket for both, and a pidfd as well.
 * Otherwise either side closes the sockets, and says so in the segments. A peer is then woken by a
 * wake-up connection: one to its listening socket, which is closed at once. A periodic sweep
 * notices the end of a peer by that socket's name, which the kernel frees when the worker ends.
 */
#include <uct/sm/sm.h>

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <ucs/sys/process.h>
#include <ucs/sys/unix_socket.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* since Linux 5.3; without it the socket alone tells of a death */
#endif

#define SWEEP_SECONDS 0.2 /* a sweep costs about a microsecond for each peer */

static ucs_events_t *events_of(const sm_conn_t *conn)
{
    return conn->base.iface->params.events;
}

int sm_open_socket(sm_iface_t *iface)
{
    int fd;

    do {
        fd = ucs_unix_socket();
    } while (fd < 0 && ucs_spare_fds_give_way(&iface->domain->spares));
    return fd;
}

static void close_socket(sm_iface_t *iface, int fd)
{
    ucs_close(&fd);
    ucs_spare_fds_refill(&iface->domain->spares);
}

static void drop_sockets(sm_conn_t *conn)
{
    sm_iface_t *iface = sm_conn_iface(conn);

    conn->tx->has_no_socket = 1;
    conn->rx->has_no_socket = 1;
    ucs_watch_close(events_of(conn), &conn->socket.watch);
    ucs_watch_close(events_of(conn), &conn->crossed_socket.watch);
    ucs_spare_fds_refill(&iface->domain->spares);
    sm_conn_start_polling(conn); /* a wake-up may have gone unread */
    ucs_list_append_once(&iface->unwatched, &conn->link);
    ucs_timer_start_once(events_of(conn), &iface->sweep, SWEEP_SECONDS);
}

/* The sockets stay open: a peer that reads on takes their end to mean that we send no more. */
void sm_conn_stop_watching(sm_conn_t *conn)
{
    ucs_watch_set(events_of(conn), &conn->socket.watch, 0);
    ucs_watch_set(events_of(conn), &conn->crossed_socket.watch, 0);
    ucs_watch_close(events_of(conn), &conn->process.watch);
    ucs_list_remove(&conn->link);
}

/* If the wake-up connection fails, the peer's next sweep finds the message. */
static void wake_by_connecting(sm_conn_t *conn)
{
    ucs_unix_name_t name = ucs_unix_name("sm", conn->peer.socket_id);
    int fd = sm_open_socket(sm_conn_iface(conn));

    if (fd >= 0) {
        TEMP_FAILURE_RETRY(connect(fd, &name.any, name.length));
    }
    close_socket(sm_conn_iface(conn), fd);
}

void sm_conn_wake_peer(sm_conn_t *conn)
{
    if (conn->peer_gone) {
        return;
    }
    if (conn->socket.watch.fd < 0 || sm_conn_has_no_socket(conn)) {
        wake_by_connecting(conn);
    } else if (TEMP_FAILURE_RETRY(send(conn->socket.watch.fd, "", 1, MSG_NOSIGNAL)) < 0 &&
               (errno == ENOMEM || errno == ENOBUFS)) {
        /* Closing wakes the peer too. After any other error, it is awake or gone. */
        drop_sockets(conn);
    }
}

bool sm_is_peer_stopped(uct_conn_t *base)
{
    sm_conn_t *conn = sm_conn_of(base);
    long tick = ucs_tick();

    if (tick != conn->stop_checked_in_tick) {
        conn->stop_checked_in_tick = tick;
        conn->is_peer_stopped = ucs_process_is_stopped(conn->pid, sm_spares(conn));
    }
    return conn->is_peer_stopped;
}

static bool has_peer_halted(const sm_conn_t *conn)
{
    return conn->rx->sender_halted || conn->tx->receiver_halted;
}

bool sm_has_died_before(uct_conn_t *base, uint64_t ids)
{
    sm_conn_t *conn = sm_conn_of(base);
    struct pollfd process = {conn->process.watch.fd, POLLIN, 0};
    uint32_t unread = ucs_min(conn->sent.cells - conn->tx->taken, (uint32_t)SM_CELLS);
    bool is_found = false;

    for (uint32_t number = conn->sent.cells - unread; number != conn->sent.cells; number++) {
        sm_control_t control = {conn->tx->cells[number % SM_CELLS].control};

        is_found |= sm_is_message(control.kind) && (ids & UCS_BIT(control.id % 64));
    }
    return is_found && !has_peer_halted(conn) && (conn->peer_gone || poll(&process, 1, 0) > 0);
}

/* Collect the offers first: the peer's last messages may be in a segment that is not joined yet. */
static void lose_peer(sm_conn_t *conn)
{
    const char *reason = "its process exited or was killed";

    if (has_peer_halted(conn)) {
        reason = "it closed the connection";
    } else if (conn->may_join && !conn->tx->accepted_alone) {
        reason = "its worker ended, or turned the connection down, before accepting it";
    }
    sm_conn_stop_watching(conn);
    conn->peer_gone = true;
    sm_conn_fail(conn, UCS_ERR_CONNECTION_RESET, reason);
}

/* Reads the wake-ups. False at the end of the file. After a shortage the event set calls again. */
static bool drain_socket(int fd)
{
    ssize_t length;
    char byte;

    do {
        length = TEMP_FAILURE_RETRY(recv(fd, &byte, sizeof(byte), 0));
    } while (length > 0);
    return length < 0 && (errno == EAGAIN || errno == ENOMEM || errno == ENOBUFS);
}

static bool have_both_joined(const sm_conn_t *conn)
{
    return conn->tx->has_joined && conn->rx->has_joined;
}

/*
 * Both sides go on with the socket that the lower token has made, and the later to join closes the
 * other. A side that has halted takes no part, since it has told of that on the socket that it
 * made.
 */
void sm_conn_add_socket(sm_conn_t *conn, int fd)
{
    uint64_t own_token = sm_conn_iface(conn)->self.token;

    conn->crossed_socket.watch.fd = fd;
    if (conn->halted || own_token == conn->peer.token) {
        return;
    }
    if (own_token > conn->peer.token) {
        ucs_watch_set(events_of(conn), &conn->socket.watch, 0);
        conn->crossed_socket.watch.fd = conn->socket.watch.fd;
        conn->socket.watch.fd = fd;
    }
    conn->tx->has_joined = 1;
    if (have_both_joined(conn)) {
        ucs_close(&conn->crossed_socket.watch.fd);
    }
}

static unsigned on_peer_event(ucs_watch_t *watch, uint32_t events)
{
    sm_conn_t *conn = ucs_container_of(watch, sm_watch_t, watch)->conn;
    bool is_socket = watch != &conn->process.watch;

    (void)events;
    if (is_socket && drain_socket(watch->fd)) {
        sm_conn_start_polling(conn);
    } else if (watch == &conn->crossed_socket.watch && have_both_joined(conn)) {
        ucs_watch_close(events_of(conn), watch);
        sm_conn_start_polling(conn); /* a wake-up may have come before the end */
    } else if (is_socket && sm_conn_has_no_socket(conn) && !has_peer_halted(conn)) {
        drop_sockets(conn);
    } else {
        sm_collect_offers(conn->base.iface);
        lose_peer(conn);
    }
    return 1;
}

static bool keep(sm_conn_t *conn, ucs_watch_t *watch)
{
    watch->ready = on_peer_event;
    return watch->fd < 0 ||
           (!ucs_fd_is_scarce(watch->fd) && ucs_spare_fds_refill(sm_spares(conn)) &&
            ucs_watch_set(events_of(conn), watch, EPOLLIN));
}

void sm_conn_watch(sm_conn_t *conn)
{
    sm_conn_start_polling(conn);
    if (conn->is_cut_off || sm_conn_has_no_socket(conn) || !keep(conn, &conn->socket.watch) ||
        !keep(conn, &conn->crossed_socket.watch)) {
        drop_sockets(conn);
    }
    /*
     * A forked child can hold a socket open after the peer's death, so watch the process too.
     * Debian's valgrind lacks this call, and prints a warning for each try.
     */
    if (conn->pid != 0 && conn->process.watch.fd < 0 && !ucs_runs_under_memcheck()) {
        conn->process.watch.fd = (int)syscall(SYS_pidfd_open, conn->pid, 0);
        if (!keep(conn, &conn->process.watch)) {
            ucs_watch_close(events_of(conn), &conn->process.watch);
        }
    }
}

void sm_poll_unwatched(sm_iface_t *iface)
{
    ucs_list_for_each_entry (sm_conn_t, conn, &iface->unwatched, link) {
        if (sm_ring_peek(conn, &(sm_control_t){0})) {
            sm_conn_start_polling(conn);
        }
    }
}

/* A failed bind disturbs nobody. One that succeeds uses up the socket. */
static bool is_name_free(sm_conn_t *conn, int *fd)
{
    ucs_unix_name_t name = ucs_unix_name("sm", conn->peer.socket_id);

    if (*fd < 0) {
        *fd = sm_open_socket(sm_conn_iface(conn));
    }
    if (*fd < 0 || bind(*fd, &name.any, name.length) != 0) {
        return false;
    }
    ucs_close(fd);
    return ucs_network_id() == conn->peer.network; /* the thread may be in another namespace */
}

void sm_sweep(ucs_timer_t *timer)
{
    sm_iface_t *iface = ucs_container_of(timer, sm_iface_t, sweep);
    ucs_list_t ended;
    int fd = -1;

    ucs_list_init(&ended);
    ucs_list_for_each_entry (sm_conn_t, conn, &iface->unwatched, link) {
        if (has_peer_halted(conn) || is_name_free(conn, &fd)) {
            ucs_list_remove(&conn->link);
            ucs_list_append(&ended, &conn->link);
        }
    }
    close_socket(iface, fd);
    if (!ucs_list_is_empty(&ended)) {
        sm_collect_offers(&iface->base);
    }
    while (!ucs_list_is_empty(&ended)) {
        lose_peer(ucs_container_of(ended.next, sm_conn_t, link));
    }
    sm_poll_unwatched(iface);
    if (!ucs_list_is_empty(&iface->unwatched)) {
        ucs_timer_start(iface->base.params.events, timer, SWEEP_SECONDS);
    }
}
