/* How the two sides keep in step: what the client announces, and the server that follows it. */
#include "perftest.h"

enum { CHECKED_MESSAGES = 3 };

void lead_open(peer_t *peer)
{
    peer_agree(peer, &peer->plan, sizeof(peer->plan));
    peer_open(peer);
}

void lead_job(peer_t *peer, job_t job, samples_t *samples)
{
    peer_agree(peer, &job, sizeof(job));
    run_job(peer, &job, samples);
}

double lead_warm_up(peer_t *peer, uint64_t size, int64_t wanted, samples_t *samples)
{
    uint64_t left = wanted >= 0 ? (uint64_t)wanted : 10000;
    double start = now();
    double pace;

    lead_job(peer, (job_t){size, CHECKED_MESSAGES, true}, samples);
    pace = (now() - start) / CHECKED_MESSAGES;
    for (uint64_t count = peer->plan.window; left > 0 && (wanted >= 0 || now() - start < 0.1);
         count *= 2) {
        double since = now();

        count = count < left ? count : left;
        lead_job(peer, (job_t){size, count, false}, samples);
        pace = (now() - since) / (double)count;
        left -= count;
    }
    return pace;
}

uint64_t windows_in(const peer_t *peer, double seconds, double pace)
{
    return ((uint64_t)(seconds / pace) / peer->plan.window + 1) * peer->plan.window;
}

void lead_close(peer_t *peer)
{
    peer_agree(peer, &(job_t){0}, sizeof(job_t));
    peer_close(peer);
}

static bool is_valid(const plan_t *plan)
{
    return plan->version == PLAN_VERSION && plan->test < test_named("") &&
           plan->longest <= LONGEST_MESSAGE && plan->window - 1 < LONGEST_WINDOW &&
           plan->outgoing_memory < MEMORY_COUNT && plan->incoming_memory < MEMORY_COUNT &&
           plan->protocol < PROTOCOL_COUNT && variant_objection(plan) == NULL;
}

static void serve_plan(peer_t *peer)
{
    job_t job;

    peer_open(peer);
    for (peer_agree(peer, &job, sizeof(job)); job.iterations > 0;
         peer_agree(peer, &job, sizeof(job))) {
        if (job.size > peer->plan.longest) {
            fail("the client asked for more than it planned");
        }
        run_job(peer, &job, NULL);
    }
    peer_close(peer);
}

void serve(int socket)
{
    for (uint8_t has_more = true; has_more;) {
        peer_t peer = {.socket = socket};

        /* Alone, because another version's plan may be shorter. */
        peer_agree(&peer, &peer.plan.version, sizeof(peer.plan.version));
        if (peer.plan.version == PLAN_VERSION) {
            peer_agree(&peer, (char *)&peer.plan + sizeof(peer.plan.version),
                       sizeof(peer.plan) - sizeof(peer.plan.version));
        }
        if (!is_valid(&peer.plan)) {
            fail("the client is not this ucx_perftest");
        }
        serve_plan(&peer);
        has_more = false;
        if (peer.plan.is_calibration) {
            peer_agree(&peer, &has_more, sizeof(has_more));
        }
    }
}
