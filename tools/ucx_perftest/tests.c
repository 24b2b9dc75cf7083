/* What is measured: each test is a pattern of traffic, with a way to send and a way to receive. */
#include "perftest.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { DATA_TAG = 1, ACK_TAG = 2, AM_ID = 1, DEFAULT_WINDOW = 64 };

static const ucp_request_param_t plain = {0};

static ucs_status_ptr_t tag_send(peer_t *peer, size_t size)
{
    return ucp_tag_send_nbx(peer->ep, peer->outgoing, size, DATA_TAG, &plain);
}

static ucs_status_ptr_t tag_send_sync(peer_t *peer, size_t size)
{
    return ucp_tag_send_sync_nbx(peer->ep, peer->outgoing, size, DATA_TAG, &plain);
}

static ucs_status_ptr_t tag_receive(peer_t *peer, size_t size)
{
    return ucp_tag_recv_nbx(peer->worker, peer->incoming, size, DATA_TAG, ~(ucp_tag_t)0, &plain);
}

static ucs_status_ptr_t stream_send(peer_t *peer, size_t size)
{
    return ucp_stream_send_nbx(peer->ep, peer->outgoing, size, &plain);
}

static ucs_status_ptr_t stream_receive(peer_t *peer, size_t size)
{
    static const ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                              .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    size_t length;

    return ucp_stream_recv_nbx(peer->ep, peer->incoming, size, &length, &whole);
}

static ucs_status_ptr_t am_send(peer_t *peer, size_t size)
{
    return ucp_am_send_nbx(peer->ep, AM_ID, NULL, 0, peer->outgoing, size, &plain);
}

static void on_am_fetched(void *request, ucs_status_t status, size_t length, void *peer)
{
    (void)length;
    require(status, "fetching an active message");
    ((peer_t *)peer)->arrived++;
    ucp_request_free(request);
}

static ucs_status_t on_am(void *arg, const void *header, size_t header_length, void *data,
                          size_t length, const ucp_am_recv_param_t *param)
{
    ucp_request_param_t fetch = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.recv_am = on_am_fetched,
                                 .user_data = arg};
    peer_t *peer = arg;

    (void)header;
    (void)header_length;
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memory_copy(peer->plan.incoming_memory, peer->incoming, data, length);
        peer->arrived++;
    } else if (UCS_PTR_IS_ERR(
                   ucp_am_recv_data_nbx(peer->worker, data, peer->incoming, length, &fetch))) {
        fail("cannot fetch an active message");
    }
    return UCS_OK;
}

static void am_await(peer_t *peer, size_t size)
{
    (void)size;
    while (peer->arrived == 0) {
        peer_progress(peer);
    }
    peer->arrived--;
}

void tests_prepare(peer_t *peer)
{
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = AM_ID,
                                      .cb = on_am,
                                      .arg = peer};

    if (tests[peer->plan.test].features & UCP_FEATURE_AM) {
        require(ucp_worker_set_am_recv_handler(peer->worker, &handler), "setting a handler");
    }
}

static ucs_status_ptr_t put(peer_t *peer, size_t size)
{
    return ucp_put_nbx(peer->ep, peer->outgoing, size, peer->remote, peer->rkey, &plain);
}

/* The last byte differs from round to round, and is never 0. */
static unsigned char mark_of(const peer_t *peer)
{
    return (unsigned char)(peer->rounds % 255 + 1);
}

static ucs_status_ptr_t put_marked(peer_t *peer, size_t size)
{
    peer->outgoing[size - 1] = mark_of(peer);
    return put(peer, size);
}

static void await_mark(peer_t *peer, size_t size)
{
    while (*(_Atomic unsigned char *)&peer->incoming[size - 1] != mark_of(peer)) {
        peer_progress(peer);
    }
}

static ucs_status_ptr_t get(peer_t *peer, size_t size)
{
    return ucp_get_nbx(peer->ep, peer->outgoing, size, peer->remote, peer->rkey, &plain);
}

static ucs_status_ptr_t fetch_add(peer_t *peer, size_t size)
{
    static const uint64_t one = 1;
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                 .datatype = ucp_dt_make_contig(size),
                                 .reply_buffer = peer->outgoing};

    return ucp_atomic_op_nbx(peer->ep, UCP_ATOMIC_OP_ADD, &one, 1, peer->remote, peer->rkey,
                             &param);
}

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

void record(samples_t *samples, double *since, uint64_t iterations, int legs)
{
    double time = now();

    samples->sum += (time - *since) / legs;
    samples->values[samples->count++ % SAMPLE_CAPACITY] =
        (time - *since) / legs / (double)iterations;
    *since = time;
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
static void ping_pong(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    double since = now();

    for (uint64_t i = 0; i < job->iterations; i++, peer->rounds++) {
        void *sent = NULL;

        fill(peer, peer->rounds, job, peer->outgoing);
        if (peer->is_client) {
            sent = test->send(peer, job->size);
            if (i > 0) {
                record(samples, &since, 1, 2);
            }
        }
        finish_receive(peer, test, job->size, post_receive(peer, test, job->size));
        check(peer, peer->rounds, job, peer->incoming);
        peer_wait(peer, peer->is_client ? sent : test->send(peer, job->size));
    }
    if (peer->is_client) {
        record(samples, &since, 1, 2);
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
static void flood(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    double since = now();

    for (uint64_t done = 0, count; done < job->iterations; done += count, peer->rounds++) {
        count = next_window(peer, job, done);
        if (peer->is_client) {
            fill(peer, peer->rounds, job, peer->outgoing);
            send_window(peer, test, job, count);
            await_ack(peer);
            record(samples, &since, count, 1);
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

/* The server only makes progress. The source starts with this round's bytes, and the sink without.
 */
static void one_sided(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    bool writes = test->send == put;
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
        record(samples, &since, count, 1);
    }
    check(peer, peer->rounds, job, peer->outgoing);
    send_ack(peer);
    peer->rounds++;
}

/* A put's bytes may land in any order, so its mark does not say that the others are there. */
static void put_ping_pong(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    static const test_t checked = {.send = put};

    if (job->is_checked) {
        one_sided(peer, &checked, job, samples);
        return;
    }
    peer->incoming[job->size - 1] = 0;
    send_ack(peer);
    await_ack(peer);
    ping_pong(peer, test, job, samples);
}

static void count_up(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    job_t unchecked = {job->size, job->iterations, false};
    uint64_t count = 0;

    memset(peer->incoming, 0, sizeof(count));
    one_sided(peer, test, &unchecked, samples);
    memcpy(&count, peer->incoming, job->size);
    if (!peer->is_client && (uint32_t)count != (uint32_t)job->iterations) {
        fail("%" PRIu64 " additions came to %" PRIu64, job->iterations, count);
    }
}

/* These read and write their buffers with the CPU while they are timed. */
bool test_needs_host_memory(const test_t *test)
{
    return test->run == put_ping_pong || test->run == count_up;
}

bool test_polls_memory(const test_t *test)
{
    return test->run == put_ping_pong;
}

bool test_floods(const test_t *test)
{
    return test->run == flood;
}

uint32_t test_named(const char *name)
{
    uint32_t test = 0;

    while (tests[test].name != NULL && strcmp(tests[test].name, name) != 0) {
        test++;
    }
    return test;
}

const test_t tests[] = {
    {"tag_lat", "tagged ping-pong", 0, ping_pong, tag_send, tag_receive, NULL, 1},
    {"tag_bw", "a stream of tagged messages", 0, flood, tag_send, tag_receive, NULL,
     DEFAULT_WINDOW},
    {"tag_sync_lat", "ping-pong with synchronous sends", 0, ping_pong, tag_send_sync, tag_receive,
     NULL, 1},
    {"stream_lat", "ping-pong on a byte stream", UCP_FEATURE_STREAM, ping_pong, stream_send,
     stream_receive, NULL, 1},
    {"stream_bw", "a byte stream", UCP_FEATURE_STREAM, flood, stream_send, stream_receive, NULL,
     DEFAULT_WINDOW},
    {"ucp_am_lat", "ping-pong of active messages", UCP_FEATURE_AM, ping_pong, am_send, NULL,
     am_await, 1},
    {"ucp_am_bw", "a stream of active messages", UCP_FEATURE_AM, flood, am_send, NULL, am_await,
     DEFAULT_WINDOW},
    {"ucp_put_lat", "ping-pong of puts", UCP_FEATURE_RMA, put_ping_pong, put_marked, NULL,
     await_mark, 1},
    {"ucp_put_bw", "puts, with a flush for each window", UCP_FEATURE_RMA, one_sided, put, NULL,
     NULL, DEFAULT_WINDOW},
    {"ucp_get", "gets", UCP_FEATURE_RMA, one_sided, get, NULL, NULL, 1},
    {"ucp_fadd", "fetch-and-add, of 4 or 8 bytes",
     UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64, count_up, fetch_add, NULL, NULL, 1},
    {NULL, NULL, 0, NULL, NULL, NULL, NULL, 0},
};
