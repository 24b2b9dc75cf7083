#include <uct/acceptor.h>

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#define PAUSE_SECONDS 0.1

static void resume(ucs_timer_t *timer)
{
    uct_acceptor_t *acceptor = ucs_container_of(timer, uct_acceptor_t, pause);

    if (!ucs_watch_set(acceptor->events, &acceptor->watch, EPOLLIN)) {
        ucs_timer_start(acceptor->events, timer, PAUSE_SECONDS);
    }
}

bool uct_acceptor_take(uct_acceptor_t *acceptor)
{
    int fd =
        TEMP_FAILURE_RETRY(accept4(acceptor->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    ucs_reason_t reason;

    if (fd >= 0) {
        acceptor->reported = false;
        acceptor->on_socket(acceptor, fd);
        return true;
    }
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        if (!acceptor->reported) {
            acceptor->reported = true;
            ucs_fail_errno(&reason, "a peer is kept waiting to connect");
            ucs_error("%s", reason.text);
        }
        ucs_watch_set(acceptor->events, &acceptor->watch, 0);
        ucs_timer_start(acceptor->events, &acceptor->pause, PAUSE_SECONDS);
    }
    return false;
}

/* One at a time: the callback may close the acceptor. */
static unsigned on_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    return uct_acceptor_take(ucs_container_of(watch, uct_acceptor_t, watch));
}

void uct_acceptor_init(uct_acceptor_t *acceptor, ucs_events_t *events, int fd,
                       void (*on_socket)(uct_acceptor_t *acceptor, int fd))
{
    *acceptor =
        (uct_acceptor_t){.watch = {fd, 0, on_ready}, .events = events, .on_socket = on_socket};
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
    ucs_timer_stop(&acceptor->pause);
    ucs_watch_close(acceptor->events, &acceptor->watch);
}
