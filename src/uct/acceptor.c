/* Accepting sockets, and limiting those that have not greeted yet. */
#include <uct/acceptor.h>

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/unix_socket.h>
#include <unistd.h>

#define PAUSE_SECONDS 0.1
#define RECOGNISED_SECONDS 600.0
#define ASSURED_SECONDS 2.0 /* before a recognised visitor may be dropped to make room */
#define ROOM_POLL_SECONDS 0.002

enum {
    MOST_VISITORS = 512,         /* in a process */
    MOST_RECOGNISED = 2048,      /* in a process, and at most half of its descriptors */
    DESCRIPTORS_PER_VISITOR = 8, /* so that the program keeps most of its own */
    ASSURED_VISITORS = 8,        /* at each acceptor, however many the others have */
    STEPS_PER_EVENT = 64,        /* so that a program that seldom makes progress keeps up */
    LONGEST_DRAIN = 65536        /* more than a backlog; a flood would never let it end */
};

/* Descriptors belong to the process, so all its workers share the limit. */
static atomic_uint process_visitors;
static atomic_uint process_recognised;

/* The greeting may have come while we were busy, so it is looked for once more. */
static uct_hearing_t dismiss(uct_visitor_t *visitor, bool is_crowded_out)
{
    const uct_acceptor_ops_t *ops = visitor->acceptor->ops;
    bool was_recognised = visitor->is_recognised;
    uct_hearing_t hearing = ops->hear(visitor);

    if (hearing != UCT_VISITOR_WAITS || visitor->is_recognised != was_recognised) {
        return hearing;
    }
    ucs_diag("dropping a connection that has not greeted%s",
             is_crowded_out ? ", to make room for another" : " within UCX_CONNECT_TIMEOUT");
    ops->drop(visitor, is_crowded_out || was_recognised);
    return UCT_VISITOR_IS_GONE;
}

static void on_timeout(ucs_timer_t *timer)
{
    dismiss(ucs_container_of(timer, uct_visitor_t, timer), false);
}

void uct_visitor_wait(uct_visitor_t *visitor, uct_acceptor_t *acceptor, double timeout)
{
    visitor->acceptor = acceptor;
    ucs_list_append(&acceptor->visitors, &visitor->link);
    acceptor->visitor_count++;
    process_visitors++;
    ucs_timer_init(&visitor->timer, on_timeout);
    ucs_timer_start(acceptor->events, &visitor->timer, timeout);
}

void uct_visitor_leave(uct_visitor_t *visitor)
{
    if (visitor->acceptor != NULL) {
        ucs_timer_stop(&visitor->timer);
        ucs_list_remove(&visitor->link);
        visitor->acceptor->visitor_count -= !visitor->is_recognised;
        --*(visitor->is_recognised ? &process_recognised : &process_visitors);
        visitor->acceptor = NULL;
    }
}

void uct_visitor_recognise(uct_visitor_t *visitor)
{
    uct_acceptor_t *acceptor = visitor->acceptor;

    if (visitor->is_recognised) {
        return;
    }
    uct_visitor_leave(visitor);
    visitor->acceptor = acceptor;
    visitor->is_recognised = true;
    visitor->recognised_at = ucs_now();
    process_recognised++;
    ucs_list_append(&acceptor->recognised, &visitor->link);
    ucs_timer_start(acceptor->events, &visitor->timer, RECOGNISED_SECONDS);
}

static bool is_crowded(const uct_acceptor_t *acceptor)
{
    return acceptor->visitor_count >= ASSURED_VISITORS &&
           process_visitors >=
               ucs_min(MOST_VISITORS, ucs_rlimit(RLIMIT_NOFILE) / DESCRIPTORS_PER_VISITOR);
}

static void resume(ucs_timer_t *timer)
{
    uct_acceptor_t *acceptor = ucs_container_of(timer, uct_acceptor_t, pause);

    if (!ucs_watch_set(acceptor->events, &acceptor->watch, EPOLLIN)) {
        ucs_timer_start(acceptor->events, timer, PAUSE_SECONDS);
    }
}

static void wait_out_shortage(uct_acceptor_t *acceptor)
{
    ucs_reason_t reason;

    if (!acceptor->reported) {
        acceptor->reported = true;
        ucs_fail_errno(&reason, "a peer is kept waiting to connect");
        ucs_error("%s", reason.text);
    }
    ucs_watch_set(acceptor->events, &acceptor->watch, 0);
    ucs_timer_start(acceptor->events, &acceptor->pause, PAUSE_SECONDS);
}

static bool has_many_handshakes(const uct_acceptor_t *acceptor)
{
    return !ucs_list_is_empty(&acceptor->recognised) &&
           process_recognised >= ucs_min(MOST_RECOGNISED, ucs_rlimit(RLIMIT_NOFILE) / 2);
}

/* To drop a handshake that is getting on would only have it start again, so newcomers wait. */
static uct_hearing_t wait_for_handshakes(uct_acceptor_t *acceptor)
{
    uct_visitor_t *oldest = ucs_container_of(acceptor->recognised.next, uct_visitor_t, link);

    if (ucs_now() - oldest->recognised_at > ASSURED_SECONDS) {
        return dismiss(oldest, true);
    }
    ucs_watch_set(acceptor->events, &acceptor->watch, 0);
    ucs_timer_start(acceptor->events, &acceptor->pause, ROOM_POLL_SECONDS);
    return UCT_VISITOR_WAITS;
}

/* Takes one socket, or makes room for it. */
static uct_hearing_t step(uct_acceptor_t *acceptor)
{
    if (has_many_handshakes(acceptor)) {
        return wait_for_handshakes(acceptor);
    }
    if (!is_crowded(acceptor)) {
        int fd;

        do {
            fd = TEMP_FAILURE_RETRY(
                accept4(acceptor->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
        } while (fd < 0 && acceptor->spares != NULL && ucs_spare_fds_give_first(acceptor->spares));
        if (fd >= 0) {
            ucs_fork_withhold(fd);
            acceptor->reported = false;
            return acceptor->ops->on_socket(acceptor, fd);
        }
        if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS) {
            return UCT_VISITOR_IS_GONE;
        }
        if (acceptor->visitor_count == 0) {
            wait_out_shortage(acceptor);
            return UCT_VISITOR_WAITS;
        }
    }
    return dismiss(ucs_container_of(acceptor->visitors.next, uct_visitor_t, link), true);
}

static bool is_paused(const uct_acceptor_t *acceptor)
{
    return acceptor->watch.wanted == 0;
}

/* accept cannot tell whether anybody waits: it reports a shortage even when nobody does. */
static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    uct_acceptor_t *acceptor = ucs_container_of(watch, uct_acceptor_t, watch);
    unsigned steps = 1;

    (void)events;
    acceptor->events->has_more = true;
    while (step(acceptor) != UCT_VISITOR_IS_OFFERED && steps < STEPS_PER_EVENT &&
           !is_paused(acceptor) && ucs_is_ready(acceptor->watch.fd, POLLIN)) {
        steps++;
    }
    return steps;
}

bool uct_acceptor_listen_unix(uct_acceptor_t *acceptor, ucs_events_t *events, const char *kind,
                              uint64_t id, const uct_acceptor_ops_t *ops)
{
    ucs_unix_name_t name = ucs_unix_name(kind, id);
    int fd = ucs_unix_socket();

    uct_acceptor_init(acceptor, events, fd, ops);
    return fd >= 0 && bind(fd, &name.any, name.length) == 0 && uct_acceptor_listen(acceptor);
}

void uct_acceptor_drain(uct_acceptor_t *acceptor)
{
    ucs_list_for_each_entry (uct_visitor_t, visitor, &acceptor->visitors, link) {
        acceptor->ops->hear(visitor);
    }
    for (unsigned steps = 0; steps < LONGEST_DRAIN && ucs_is_ready(acceptor->watch.fd, POLLIN);
         steps++) {
        if (step(acceptor) == UCT_VISITOR_WAITS && is_paused(acceptor)) {
            break;
        }
    }
}

void uct_acceptor_init(uct_acceptor_t *acceptor, ucs_events_t *events, int fd,
                       const uct_acceptor_ops_t *ops)
{
    *acceptor = (uct_acceptor_t){.watch = {fd, 0, on_ready}, .events = events, .ops = ops};
    ucs_list_init(&acceptor->visitors);
    ucs_list_init(&acceptor->recognised);
    ucs_timer_init(&acceptor->pause, resume);
}

bool uct_acceptor_listen(uct_acceptor_t *acceptor)
{
    /* The kernel caps the backlog at net.core.somaxconn. */
    return listen(acceptor->watch.fd, INT_MAX) == 0 &&
           ucs_watch_set(acceptor->events, &acceptor->watch, EPOLLIN);
}

void uct_acceptor_close(uct_acceptor_t *acceptor)
{
    ucs_list_for_each_entry (uct_visitor_t, visitor, &acceptor->visitors, link) {
        acceptor->ops->drop(visitor, false);
    }
    ucs_list_for_each_entry (uct_visitor_t, visitor, &acceptor->recognised, link) {
        acceptor->ops->drop(visitor, false);
    }
    /* A child that is only now starting still has the socket, and would keep its port. */
    if (acceptor->watch.fd >= 0 && !ucs_events_inherited(acceptor->events)) {
        shutdown(acceptor->watch.fd, SHUT_RDWR);
    }
    ucs_timer_stop(&acceptor->pause);
    ucs_watch_close(acceptor->events, &acceptor->watch);
}
