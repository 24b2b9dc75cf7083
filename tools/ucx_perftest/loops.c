/* The patterns of traffic, which time a test's operations or check the bytes that they move. */
#include "perftest.h"

#include <inttypes.h>

static const ucp_request_param_t plain = {0};

static unsigned char byte_at(uint64_t round, size_t offset)
{
    return (unsigned char)(((offset + 1) * 0x9e3779b97f4a7c15ULL >> 56) + round);
}

static memory_t memory_of(const peer_t *peer, const unsigned char *buffer)
{
    return buffer == peer->outgoing ? peer->plan.outgoing_memory : peer->plan.incoming_memory;
}

static void fill(peer_t *peer, uint64_t round, const job_t *job, unsigned char *buffer)
{
    if (!job->is_checked) {
        return;
    }
    for (size_t i = 0; i < job->size; i++) {
        peer->scratch[i] = byte_at(round, i);
    }
    memory_copy(memory_of(peer, buffer), buffer, peer->scratch, job->size);
}

static void check(peer_t *peer, uint64_t round, const job_t *job, const unsigned char *buffer)
{
    if (!job->is_checked) {
        return;
    }
    memory_copy(memory_of(peer, buffer), peer->scratch, buffer, job->size);
    for (size_t i = 0; i < job->size; i++) {
        if (peer->scratch[i] != byte_at(round, i)) {
            fail("byte %zu of a message of %" PRIu64 " bytes arrived wrong", i, job->size);
        }
    }
}

void send_ack(peer_t *peer)
{
    peer_wait(peer, ucp_tag_send_nbx(peer->ep, NULL, 0, ACK_TAG, &plain));
}

void await_ack(peer_t *peer)
{
    peer_wait(peer, ucp_tag_recv_nbx(peer->worker, NULL, 0, ACK_TAG, ~(ucp_tag_t)0, &plain));
}

static void *post_receive(peer_t *peer, const test_t *test, size_t size)
{
    return test->receive != NULL ? test->receive(peer, size) : NULL;
}

static void finish_receive(peer_t *peer, const test_t *test, size_t size, void *request)
{
    if (test->receive != NULL) {
        peer_wait(peer, request);
    } else {
        test->await(peer, size);
    }
}

/* Receives are posted, and the clock is read, while a message is in flight. */
void loop_ping_pong(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    double since = now();

    for (uint64_t i = 0; i < job->iterations; i++, peer->rounds++) {
        void *sent = NULL;

        fill(peer, peer->rounds, job, peer->outgoing);
        if (peer->is_client) {
            sent = test->send(peer, job->size);
            if (i > 0) {
                samples_record(samples, &since, 1, 2);
            }
        }
        finish_receive(peer, test, job->size, post_receive(peer, test, job->size));
        check(peer, peer->rounds, job, peer->incoming);
        peer_wait(peer, peer->is_client ? sent : test->send(peer, job->size));
    }
    if (peer->is_client) {
        samples_record(samples, &since, 1, 2);
    }
}

static uint64_t next_window(const peer_t *peer, const job_t *job, uint64_t done)
{
    uint64_t window = job->is_checked ? 1 : peer->plan.window;

    return window < job->iterations - done ? window : job->iterations - done;
}

static void send_window(peer_t *peer, const test_t *test, const job_t *job, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        peer->requests[i] = test->send(peer, job->size);
    }
    for (uint64_t i = 0; i < count; i++) {
        peer_wait(peer, peer->requests[i]);
    }
}

/* The server acknowledges each window. */
void loop_flood(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    double since = now();

    for (uint64_t done = 0, count; done < job->iterations; done += count, peer->rounds++) {
        count = next_window(peer, job, done);
        if (peer->is_client) {
            fill(peer, peer->rounds, job, peer->outgoing);
            send_window(peer, test, job, count);
            await_ack(peer);
            samples_record(samples, &since, count, 1);
            continue;
        }
        for (uint64_t i = 0; i < count; i++) {
            peer->requests[i] = post_receive(peer, test, job->size);
        }
        for (uint64_t i = 0; i < count; i++) {
            finish_receive(peer, test, job->size, peer->requests[i]);
        }
        check(peer, peer->rounds, job, peer->incoming);
        send_ack(peer);
    }
}

/* The server only makes progress. Only the source starts with this round's bytes. */
static void one_sided(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples,
                      bool writes)
{
    double since;

    if (!peer->is_client) {
        fill(peer, peer->rounds - writes, job, peer->incoming);
        send_ack(peer);
        await_ack(peer);
        check(peer, peer->rounds, job, peer->incoming);
        peer->rounds++;
        return;
    }
    fill(peer, peer->rounds - !writes, job, peer->outgoing);
    await_ack(peer);
    since = now();
    for (uint64_t done = 0, count; done < job->iterations; done += count) {
        count = next_window(peer, job, done);
        send_window(peer, test, job, count);
        if (writes) {
            peer_wait(peer, ucp_ep_flush_nbx(peer->ep, &plain));
        }
        samples_record(samples, &since, count, 1);
    }
    check(peer, peer->rounds, job, peer->outgoing);
    send_ack(peer);
    peer->rounds++;
}

void loop_writes(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    one_sided(peer, test, job, samples, true);
}

void loop_reads(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    one_sided(peer, test, job, samples, false);
}
