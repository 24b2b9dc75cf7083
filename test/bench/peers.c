/*
 * A hub with many peers, of which one is active. The idle ones are workers of one process, which
 * sleeps while latency is timed. The hub and the active peer also have a second, lone pair of
 * workers, and take turns between the pairs, so that both meet the same machine.
 */
#include "scale.h"

#include <unistd.h>

#define REST_SECONDS 3.5 /* long enough for a library to give back what idle peers used */
#define BURST_SECONDS 0.01

enum { CROWDED, LONE, PAIRS };
enum { BURSTS = 15, TRIPS_PER_LOOK = 64, USED_BYTES = 8 << 10 };
enum { PING_TAG = 1, GREETING_TAG, USE_TAG };

typedef struct {
    card_t hub[PAIRS];
    card_t active[PAIRS];
    _Atomic bool crowd_may_connect;
    _Atomic bool crowd_may_sleep;
    _Atomic bool active_may_answer;
    card_t idle[];
} board_t;

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    void *sent;
    void *received;
} link_t;

static char outgoing[USED_BYTES], incoming[USED_BYTES];

/* One message each way on every link. The links have one worker, or one each. */
static void exchange(link_t *links, size_t count, size_t size, ucp_tag_t tag)
{
    for (size_t i = 0; i < count; i++) {
        links[i].received = post_receive(links[i].worker, incoming, size, tag, FULL_MASK);
        links[i].sent = post_send(links[i].ep, outgoing, size, tag);
    }
    for (size_t ended = 0; ended < count;) {
        for (size_t i = 0; i < count && (i == 0 || links[i].worker != links[0].worker); i++) {
            ucp_worker_progress(links[i].worker);
        }
        while (ended < count && has_ended(&links[ended].sent) &&
               has_ended(&links[ended].received)) {
            ended++;
        }
    }
}

static void open_pairs(link_t links[PAIRS], card_t *own, const card_t *other)
{
    for (int i = 0; i < PAIRS; i++) {
        links[i].worker = open_worker(&own[i]);
        links[i].ep = connect_to(links[i].worker, &other[i]);
    }
    exchange(links, PAIRS, USED_BYTES, USE_TAG);
}

static _Noreturn void be_crowd(board_t *board, link_t *links, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        links[i].worker = open_worker(&board->idle[i]);
    }
    await_flag(&board->crowd_may_connect);
    for (size_t i = 0; i < count; i++) {
        links[i].ep = connect_to(links[i].worker, &board->hub[CROWDED]);
    }
    exchange(links, count, sizeof(uint64_t), GREETING_TAG);
    exchange(links, count, USED_BYTES, USE_TAG);
    for (size_t i = 0; !board->crowd_may_sleep; i = (i + 1) % count) {
        ucp_worker_progress(links[i].worker);
    }
    for (;;) {
        pause();
    }
}

/* Each ping names the pair that the next will come by. */
static _Noreturn void be_active(board_t *board)
{
    link_t links[PAIRS];

    open_pairs(links, board->active, board->hub);
    while (!board->active_may_answer) {
        ucp_worker_progress(links[CROWDED].worker);
        ucp_worker_progress(links[LONE].worker);
        usleep(1000);
    }
    for (uint64_t next = CROWDED;;) {
        link_t *link = &links[next];

        finish(link->worker, post_receive(link->worker, &next, sizeof(next), PING_TAG, FULL_MASK));
        finish(link->worker, post_send(link->ep, &next, sizeof(next), PING_TAG));
    }
}

static void ping(const link_t *link, uint64_t next)
{
    finish(link->worker, post_send(link->ep, &next, sizeof(next), PING_TAG));
    finish(link->worker, post_receive(link->worker, &next, sizeof(next), PING_TAG, FULL_MASK));
}

/* Microseconds for half a round trip. The untimed first ping ends the pair's own silence. */
static double time_burst(const link_t links[PAIRS], int pair)
{
    double trips = 0;
    double start, seconds;

    ping(&links[pair], pair);
    start = now();
    do {
        for (int i = 0; i < TRIPS_PER_LOOK; i++) {
            ping(&links[pair], pair);
        }
        trips += TRIPS_PER_LOOK;
        seconds = now() - start;
    } while (seconds < BURST_SECONDS);
    ping(&links[pair], !pair);
    return seconds * 1e6 / trips / 2;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[BURSTS])
{
    qsort(values, BURSTS, sizeof(*values), by_value);
    return values[BURSTS / 2];
}

static void measure_latency(const link_t links[PAIRS])
{
    double crowded[BURSTS], slowdowns[BURSTS];

    for (int i = 0; i < BURSTS; i++) {
        crowded[i] = time_burst(links, CROWDED);
        slowdowns[i] = crowded[i] / time_burst(links, LONE);
    }
    printf("us: %.5f\nslowdown: %.4f\n", median(crowded), median(slowdowns));
}

static void measure_crowd(board_t *board, ucp_worker_h hub, link_t *links, size_t count)
{
    double peers = (double)count;
    footprint_t before, after;
    double start;

    for (size_t i = 0; i < count; i++) {
        await_flag(&board->idle[i].is_ready);
    }
    before = footprint_now();
    start = now();
    board->crowd_may_connect = true;
    for (size_t i = 0; i < count; i++) {
        links[i] = (link_t){.worker = hub, .ep = connect_to(hub, &board->idle[i])};
    }
    exchange(links, count, sizeof(uint64_t), GREETING_TAG);
    printf("connect us: %.2f\n", (now() - start) * 1e6 / peers);
    exchange(links, count, USED_BYTES, USE_TAG);
    for (start = now(); now() - start < REST_SECONDS;) {
        ucp_worker_progress(hub);
    }
    board->crowd_may_sleep = true;
    after = footprint_now();
    printf("private: %.2f\n", (after.private_memory - before.private_memory) / peers);
    printf("shared: %.2f\n", (after.shared_memory - before.shared_memory) / peers);
    /* The machine holds both ends of each connection. */
    printf("kernel: %.2f\n", (after.kernel_memory - before.kernel_memory) / peers / 2);
    printf("descriptors: %.2f\n", (after.descriptors - before.descriptors) / peers);
}

void measure_peers(char **cpus, size_t count)
{
    size_t idle_count = count - 1;
    board_t *board = allocate_shared(sizeof(*board) + idle_count * sizeof(card_t));
    link_t *idle = allocate(idle_count * sizeof(*idle));
    link_t pairs[PAIRS];

    pin(cpus[1]);
    if (idle_count > 0 && start_child() == 0) {
        be_crowd(board, idle, idle_count);
    }
    if (start_child() == 0) {
        be_active(board);
    }
    pin(cpus[0]);
    open_pairs(pairs, board->hub, board->active);
    if (idle_count > 0) {
        measure_crowd(board, pairs[CROWDED].worker, idle, idle_count);
    }
    board->active_may_answer = true;
    measure_latency(pairs);
    free(idle);
}
