/* What is measured: each test is a loop, with a way to send and a way to receive. */
#include "perftest.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { AM_ID = 1, DEFAULT_WINDOW = 64 };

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

/* A put's bytes may land in any order, so its mark does not say that the others are there. */
static void put_ping_pong(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    static const test_t checked = {.send = put};

    if (job->is_checked) {
        loop_writes(peer, &checked, job, samples);
        return;
    }
    peer->incoming[job->size - 1] = 0;
    send_ack(peer);
    await_ack(peer);
    loop_ping_pong(peer, test, job, samples);
}

static void count_up(peer_t *peer, const test_t *test, const job_t *job, samples_t *samples)
{
    job_t unchecked = {job->size, job->iterations, false};
    uint64_t count = 0;

    memset(peer->incoming, 0, sizeof(count));
    loop_reads(peer, test, &unchecked, samples);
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
    return test->run == loop_flood;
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
    {"tag_lat", "tagged ping-pong", 0, loop_ping_pong, tag_send, tag_receive, NULL, 1},
    {"tag_bw", "a stream of tagged messages", 0, loop_flood, tag_send, tag_receive, NULL,
     DEFAULT_WINDOW},
    {"tag_sync_lat", "ping-pong with synchronous sends", 0, loop_ping_pong, tag_send_sync,
     tag_receive, NULL, 1},
    {"stream_lat", "ping-pong on a byte stream", UCP_FEATURE_STREAM, loop_ping_pong, stream_send,
     stream_receive, NULL, 1},
    {"stream_bw", "a byte stream", UCP_FEATURE_STREAM, loop_flood, stream_send, stream_receive,
     NULL, DEFAULT_WINDOW},
    {"ucp_am_lat", "ping-pong of active messages", UCP_FEATURE_AM, loop_ping_pong, am_send, NULL,
     am_await, 1},
    {"ucp_am_bw", "a stream of active messages", UCP_FEATURE_AM, loop_flood, am_send, NULL,
     am_await, DEFAULT_WINDOW},
    {"ucp_put_lat", "ping-pong of puts", UCP_FEATURE_RMA, put_ping_pong, put_marked, NULL,
     await_mark, 1},
    {"ucp_put_bw", "puts, with a flush for each window", UCP_FEATURE_RMA, loop_writes, put, NULL,
     NULL, DEFAULT_WINDOW},
    {"ucp_get", "gets", UCP_FEATURE_RMA, loop_reads, get, NULL, NULL, 1},
    {"ucp_fadd", "fetch-and-add, of 4 or 8 bytes",
     UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64, count_up, fetch_add, NULL, NULL, 1},
    {NULL, NULL, 0, NULL, NULL, NULL, NULL, 0},
};
