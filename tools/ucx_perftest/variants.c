/* The loops for --touch and --both-ways, apart from the plain ones so that those stay lean. */
#include "perftest.h"

typedef struct {
    peer_t *peer;
    const test_t *test;
    size_t size;
    unsigned char *outgoing; /* the start of each buffer, while the peer's pointers move in it */
    unsigned char *incoming;
} traffic_t;

/* A message that is touched needs a place of its own while it is in flight. */
static size_t offset_of(const traffic_t *traffic, uint64_t index)
{
    return traffic->peer->plan.touches ? index * traffic->size : 0;
}

static unsigned char filler_of(const traffic_t *traffic, uint64_t index)
{
    return (unsigned char)(traffic->peer->rounds + index);
}

static void *start_send(const traffic_t *traffic, uint64_t index)
{
    peer_t *peer = traffic->peer;

    peer->outgoing = traffic->outgoing + offset_of(traffic, index);
    if (peer->plan.touches) {
        memset(peer->outgoing, filler_of(traffic, index), traffic->size);
    }
    return traffic->test->send(peer, traffic->size);
}

static void *start_receive(const traffic_t *traffic, uint64_t index)
{
    traffic->peer->incoming = traffic->incoming + offset_of(traffic, index);
    return traffic->test->receive(traffic->peer, traffic->size);
}

static void finish_receive(const traffic_t *traffic, uint64_t index, void *request)
{
    const unsigned char *bytes = traffic->incoming + offset_of(traffic, index);

    peer_wait(traffic->peer, request);
    /* Comparing each byte with the next reads them all, at the C library's speed. */
    if (traffic->peer->plan.touches && traffic->size > 0 &&
        (bytes[0] != filler_of(traffic, index) ||
         memcmp(bytes, bytes + 1, traffic->size - 1) != 0)) {
        fail("a message of %zu bytes arrived wrong", traffic->size);
    }
}

static void round_trip(const traffic_t *traffic)
{
    peer_t *peer = traffic->peer;
    void *sent = peer->is_client ? start_send(traffic, 0) : NULL;

    finish_receive(traffic, 0, start_receive(traffic, 0));
    peer_wait(peer, peer->is_client ? sent : start_send(traffic, 0));
}

/* With both ways, the other side's messages stand in for the acknowledgement. */
static void move_window(const traffic_t *traffic, uint64_t count)
{
    peer_t *peer = traffic->peer;
    uint64_t sends = peer->is_client || peer->plan.goes_both_ways ? count : 0;
    uint64_t receives = !peer->is_client || peer->plan.goes_both_ways ? count : 0;

    for (uint64_t i = 0; i < receives; i++) {
        peer->requests[i] = start_receive(traffic, i);
    }
    for (uint64_t i = 0; i < sends; i++) {
        peer->requests[count + i] = start_send(traffic, i);
    }
    for (uint64_t i = 0; i < receives; i++) {
        finish_receive(traffic, i, peer->requests[i]);
    }
    for (uint64_t i = 0; i < sends; i++) {
        peer_wait(peer, peer->requests[count + i]);
    }
    if (receives == 0) {
        await_ack(peer);
    } else if (sends == 0) {
        send_ack(peer);
    }
}

static void run_variant(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    traffic_t traffic = {peer, test, job->size, peer->outgoing, peer->incoming};
    bool floods = test_floods(test);
    uint64_t window = floods ? peer->plan.window : 1;
    double since = now();

    for (uint64_t left = job->iterations, count; left > 0; left -= count, peer->rounds++) {
        count = window < left ? window : left;
        if (floods) {
            move_window(&traffic, count);
        } else {
            round_trip(&traffic);
        }
        if (peer->is_client) {
            samples_record(samples, &since, count, floods ? 1 : 2);
        }
    }
    peer->outgoing = traffic.outgoing;
    peer->incoming = traffic.incoming;
}

void run_job(peer_t *peer, const job_t *job, samples_t *samples)
{
    const test_t *test = &tests[peer->plan.test];

    if (!job->is_checked && (peer->plan.touches || peer->plan.goes_both_ways)) {
        run_variant(peer, test, job, samples);
    } else {
        test->run(peer, test, job, samples);
    }
}

const char *variant_objection(const plan_t *plan)
{
    const test_t *test = &tests[plan->test];

    if (plan->sleeps && test_polls_memory(test)) {
        return "-E sleep does not suit this test: a put wakes nobody";
    }
    if (plan->goes_both_ways && (test->receive == NULL || !test_floods(test))) {
        return "--both-ways is for tag_bw and stream_bw";
    }
    if (!plan->touches) {
        return NULL;
    }
    if (test->receive == NULL) {
        return "--touch is for the tag and stream tests";
    }
    if (plan->outgoing_memory != MEMORY_HOST || plan->incoming_memory != MEMORY_HOST) {
        return "--touch takes only -m host";
    }
    return plan->longest * plan->window > LONGEST_TOUCHED_WINDOW
               ? "with --touch, -s times -O may be at most 1g"
               : NULL;
}
