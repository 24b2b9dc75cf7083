#include <group/launch/common.h>

#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/socket.h>
#include <ucs/sys/sys.h>

#define ASK_SECONDS 0.05
#define LONGEST_RETRY_SECONDS 0.25
#define RETRIES_PER_WAIT 8

int tw_contacts(int rank, int size, int contacts[TW_MAX_CONTACTS])
{
    int neighbors[TW_MAX_NEIGHBORS];
    int neighbor_count = tw_neighbors(rank, size, neighbors);
    int count = 0;

    contacts[count++] = 0;
    for (int i = 0; i < neighbor_count; i++) {
        if (neighbors[i] != 0) {
            contacts[count++] = neighbors[i];
        }
    }
    return count;
}

ucs_status_t tw_launch_check_place(tw_launch_t *launch, bool may_ask)
{
    int rank = launch->rank;
    int size = may_ask && launch->size == 0 ? TW_MAX_RANKS : launch->size;

    if (size < 1 || size > TW_MAX_RANKS) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM, "a group has 1 to %d ranks, not %d",
                              TW_MAX_RANKS, size);
    }
    if ((rank < 0 || rank >= size) && !(may_ask && rank == TW_ANY_RANK)) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM, "rank %d is not between 0 and %d",
                              rank, size - 1);
    }
    return UCS_OK;
}

ucs_status_t tw_launch_alone(tw_launch_t *launch)
{
    launch->contact_count = tw_contacts(0, 1, launch->contacts);
    launch->cards[0] = launch->card;
    return UCS_OK;
}

void tw_pin_library(void)
{
    static const char landmark;
    Dl_info home;

    /* This fails only where the library is part of the program, which is never unloaded. */
    if (dladdr(&landmark, &home) != 0) {
        (void)dlopen(home.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
}

tw_wait_t tw_wait_begin(tw_launch_t *launch)
{
    double now = ucs_now();

    launch->reason.text[0] = '\0';
    launch->blamed_count = 0;
    return (tw_wait_t){launch, now + launch->options->timeout, now};
}

ucs_status_t tw_wait_check(tw_wait_t *wait, const char *awaited)
{
    const tw_group_options_t *options = wait->launch->options;
    double now = ucs_now();

    if (options->is_interrupted != NULL && now - wait->asked_at >= ASK_SECONDS) {
        wait->asked_at = now;
        if (options->is_interrupted(options->arg)) {
            return tw_launch_fail(wait->launch, TW_ERR_ABORTED, "interrupted while waiting for %s",
                                  awaited);
        }
    }
    if (now >= wait->deadline) {
        return tw_launch_fail(wait->launch, TW_ERR_TIMED_OUT, "timed out after %g s waiting for %s",
                              options->timeout, awaited);
    }
    return UCS_OK;
}

/* A negative `fd` never has events. */
static ucs_status_t sleep_until(tw_wait_t *wait, double end, int fd, short events,
                                const char *awaited)
{
    for (;;) {
        ucs_status_t status = tw_wait_check(wait, awaited);
        double left = ucs_earlier(end, wait->deadline) - ucs_now();
        int milliseconds = 1 + (int)(1e3 * ucs_later(0, ucs_earlier(left, ASK_SECONDS)));

        if (status != UCS_OK || poll(&(struct pollfd){fd, events, 0}, 1, milliseconds) > 0 ||
            ucs_now() >= end) {
            return status;
        }
    }
}

ucs_status_t tw_wait_for_fd(tw_wait_t *wait, int fd, short events, const char *awaited)
{
    return sleep_until(wait, INFINITY, fd, events, awaited);
}

ucs_status_t tw_wait_to_retry(tw_wait_t *wait, double since, const char *awaited)
{
    double now = ucs_now();

    return sleep_until(wait,
                       now + ucs_earlier((now - since) / RETRIES_PER_WAIT, LONGEST_RETRY_SECONDS),
                       -1, 0, awaited);
}

static ucs_status_t transfer(tw_wait_t *wait, int fd, short direction, char *bytes, size_t length,
                             const char *peer)
{
    ucs_status_t status = UCS_OK;

    while (status == UCS_OK && length > 0) {
        ssize_t moved = direction == POLLOUT ? send(fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL)
                                             : recv(fd, bytes, length, MSG_DONTWAIT);

        if (moved > 0) {
            bytes += moved;
            length -= (size_t)moved;
        } else if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
            status = tw_wait_for_fd(wait, fd, direction, peer);
        } else {
            status =
                tw_launch_fail(wait->launch, TW_ERR_RANK_FAILED, "lost the connection to %s", peer);
        }
    }
    return status;
}

ucs_status_t tw_wait_send(tw_wait_t *wait, int fd, const void *bytes, size_t length,
                          const char *peer)
{
    return transfer(wait, fd, POLLOUT, (char *)bytes, length, peer);
}

ucs_status_t tw_wait_receive(tw_wait_t *wait, int fd, void *bytes, size_t length, const char *peer)
{
    return transfer(wait, fd, POLLIN, bytes, length, peer);
}
