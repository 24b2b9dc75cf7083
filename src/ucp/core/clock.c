/*
 * Ages at no cost. A request or a stored message copies the worker's `now`, which progress and
 * arming keep up to date. What has copied it during a long gap may be new, so it gets the gap's
 * end.
 */
#include <ucp/core/pending.h>

#include <poll.h>
#include <ucp/core/recorder.h>
#include <ucs/sys/sys.h>

#define LONG_GAP_SECONDS 0.25
#define INSTANT_SECONDS 1e-6

static void move_to_end_of_gap(void *end, ucp_ep_h ep, ucp_request_t *request)
{
    (void)ep;
    if (request->since == request->worker->diag.now) {
        request->since = *(double *)end;
    }
}

double ucp_clock_advance(ucp_worker_h worker)
{
    ucs_list_t *arrivals = &worker->tags.arrivals;
    double now = ucs_now();

    if (now - worker->diag.now > LONG_GAP_SECONDS) {
        double end = now - INSTANT_SECONDS; /* or the next gap would move them again */

        ucp_pending_visit(worker, move_to_end_of_gap, &end);
        for (ucs_list_t *link = arrivals->prev;
             link != arrivals && ucp_stored_at(link)->since == worker->diag.now;
             link = link->prev) {
            ucp_stored_at(link)->since = end;
        }
    }
    ucp_recorder_set_times(&worker->diag.recorder, now);
    return worker->diag.now = now;
}

bool ucp_worker_is_asleep(ucp_worker_h worker)
{
    return worker->is_armed && !ucs_is_ready(worker->events.fd, POLLIN);
}
