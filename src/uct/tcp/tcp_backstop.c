/*
 * Gathered messages wait for the next progress call, and a program may compute for hours before it
 * makes one. The backstop is a thread that writes them within a few milliseconds. It exists only
 * while a worker gathers.
 *
 * A sender takes the mutex once for each batch, not for each message: it only appends to the staged
 * bytes, and the thread only reads those below `staged_to`.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/thread.h>

/* Each tick may take the sender's CPU, so a tick of 1 ms slows a sender by several percent. */
enum { TICK_NANOSECONDS = 4000000, IDLE_TICKS_TO_END = 25 /* 0.1 s */ };

void tcp_backstop_init(tcp_iface_t *iface)
{
    pthread_mutex_init(&iface->backstop.mutex, NULL);
    ucs_list_init(&iface->backstop.conns);
}

/* Writes the connection's staged bytes. False if there were none, or the socket has failed. */
static bool write_waiting(tcp_conn_t *conn)
{
    size_t from = conn->staged_from + conn->backstop.written;
    size_t to;
    ssize_t written;

    /* A batch seen twice has really waited. The sender sees the flag, and stops gathering. */
    conn->backstop.has_fired = conn->backstop.is_seen;
    conn->backstop.is_seen = true;
    to = conn->staged_to;
    written = from < to ? tcp_write(conn, &(struct iovec){conn->staging + from, to - from}, 1) : 0;
    conn->backstop.written += written > 0 ? (size_t)written : 0;
    /* The kernel reports a socket's error only once, so it is kept for the worker. */
    if (written < 0 && !tcp_write_may_work_later(errno) && conn->backstop.error == 0) {
        conn->backstop.error = errno;
    }
    return from < to && conn->backstop.error == 0;
}

static void *run(void *argument)
{
    tcp_iface_t *iface = argument;
    bool is_running = true;

    while (is_running) {
        nanosleep(&(struct timespec){.tv_nsec = TICK_NANOSECONDS}, NULL);
        pthread_mutex_lock(&iface->backstop.mutex);
        ucs_list_for_each_entry (tcp_conn_t, conn, &iface->backstop.conns, backstop.link) {
            if (write_waiting(conn)) {
                iface->backstop.idle_ticks = 0;
            }
        }
        is_running = ++iface->backstop.idle_ticks < IDLE_TICKS_TO_END;
        iface->backstop.is_running = is_running;
        pthread_mutex_unlock(&iface->backstop.mutex);
    }
    return NULL;
}

static void join(tcp_iface_t *iface)
{
    if (iface->backstop.needs_join) {
        pthread_join(iface->backstop.thread, NULL);
        iface->backstop.needs_join = false;
    }
}

bool tcp_backstop_attach(tcp_conn_t *conn)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);

    pthread_mutex_lock(&iface->backstop.mutex);
    if (!iface->backstop.is_running) {
        join(iface);
        iface->backstop.is_running = iface->backstop.needs_join =
            ucs_thread_start(&iface->backstop.thread, "tagwire-tcp", run, iface);
    }
    if (iface->backstop.is_running) {
        iface->backstop.idle_ticks = 0;
        conn->backstop.is_attached = true;
        conn->backstop.is_seen = false;
        conn->backstop.written = 0;
        ucs_list_append(&iface->backstop.conns, &conn->backstop.link);
    }
    pthread_mutex_unlock(&iface->backstop.mutex);
    return conn->backstop.is_attached;
}

/* A forked child has no such thread, and may have inherited the mutex from it. */
static bool has_thread(const tcp_iface_t *iface)
{
    return !ucs_events_inherited(iface->base.params.events);
}

size_t tcp_backstop_detach(tcp_conn_t *conn)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);

    if (has_thread(iface)) {
        pthread_mutex_lock(&iface->backstop.mutex);
        ucs_list_remove(&conn->backstop.link);
        pthread_mutex_unlock(&iface->backstop.mutex);
    }
    conn->backstop.is_attached = false;
    return conn->backstop.written;
}

void tcp_backstop_cleanup(tcp_iface_t *iface)
{
    if (has_thread(iface)) {
        pthread_mutex_lock(&iface->backstop.mutex);
        iface->backstop.idle_ticks = IDLE_TICKS_TO_END;
        pthread_mutex_unlock(&iface->backstop.mutex);
        join(iface);
    }
}
