/*
 * Times libfabric's tagged messages between two processes, in the patterns of ucx_perftest's
 * tag_lat and tag_bw. It asks for no locks and no progress thread, and injects what is short.
 */
#include "bench.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <unistd.h>

enum { WINDOW = 64, DATA_TAG = 1, ACK_TAG = 2, NAME_BYTES = 256 };

typedef enum { STARTING, NAMED, FINISHED, CLOSED } stage_t;

/* What each process shows the other. */
typedef struct {
    _Atomic stage_t stage;
    char name[NAME_BYTES];
} side_t;

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *addresses;
static struct fid_cq *queue;
static struct fid_ep *endpoint;
static fi_addr_t peer;
static size_t inject_size;
static ssize_t pending; /* operations whose completions are still to be read */

static bool is_client;
static size_t size;
static char *outgoing, *incoming;

static void require(ssize_t result, const char *call)
{
    if (result < 0) {
        errx(1, "%s: %s", call, fi_strerror((int)-result));
    }
}

static struct fi_info *find_provider(const char *name)
{
    bool is_tcp = strcmp(name, "tcp") == 0;
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *info;

    if (hints == NULL) {
        errx(1, "cannot allocate libfabric's hints");
    }
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup(name);
    require(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), is_tcp ? "127.0.0.1" : NULL,
                       NULL, is_tcp ? FI_SOURCE : 0, hints, &info),
            "fi_getinfo");
    fi_freeinfo(hints);
    return info;
}

static void open_endpoint(struct fi_info *info)
{
    struct fi_cq_attr polled = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_NONE};

    inject_size = info->tx_attr->inject_size;
    require(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
    require(fi_domain(fabric, info, &domain, NULL), "fi_domain");
    require(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL),
            "fi_av_open");
    require(fi_cq_open(domain, &polled, &queue, NULL), "fi_cq_open");
    require(fi_endpoint(domain, info, &endpoint, NULL), "fi_endpoint");
    require(fi_ep_bind(endpoint, &addresses->fid, 0), "fi_ep_bind");
    require(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    require(fi_enable(endpoint), "fi_enable");
}

static void progress(void)
{
    struct fi_cq_entry entries[WINDOW];
    ssize_t count = fi_cq_read(queue, entries, WINDOW);

    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry failure = {0};

        require(fi_cq_readerr(queue, &failure, 0), "fi_cq_readerr");
        errx(1, "a message has failed: %s", fi_strerror(failure.err));
    }
    if (count != -FI_EAGAIN) {
        require(count, "fi_cq_read");
        pending -= count;
    }
}

static void wait_for_all(void)
{
    while (pending > 0) {
        progress();
    }
}

static void start_send(size_t length, uint64_t tag)
{
    bool is_short = length <= inject_size;
    ssize_t result;

    while ((result = is_short ? fi_tinject(endpoint, outgoing, length, peer, tag)
                              : fi_tsend(endpoint, outgoing, length, NULL, peer, tag, NULL)) ==
           -FI_EAGAIN) {
        progress();
    }
    require(result, "sending");
    pending += !is_short;
}

static void start_receive(size_t length, uint64_t tag)
{
    ssize_t result;

    while ((result = fi_trecv(endpoint, incoming, length, NULL, FI_ADDR_UNSPEC, tag, 0, NULL)) ==
           -FI_EAGAIN) {
        progress();
    }
    require(result, "fi_trecv");
    pending++;
}

/* Each receive is posted while a message is in flight. */
static void ping_pong(size_t rounds)
{
    for (size_t i = 0; i < rounds; i++) {
        if (is_client) {
            start_send(size, DATA_TAG);
        }
        start_receive(size, DATA_TAG);
        wait_for_all();
        if (!is_client) {
            start_send(size, DATA_TAG);
        }
    }
}

/* The server acknowledges each window. Its receives share one buffer, which is not read. */
static void flood(size_t messages)
{
    for (size_t done = 0; done < messages; done += WINDOW) {
        for (size_t i = done; i < messages && i < done + WINDOW; i++) {
            (is_client ? start_send : start_receive)(size, DATA_TAG);
        }
        if (is_client) {
            start_receive(0, ACK_TAG);
        }
        wait_for_all();
        if (!is_client) {
            start_send(0, ACK_TAG);
        }
    }
}

static void swap_names(side_t *own, side_t *other)
{
    size_t length = sizeof(own->name);

    require(fi_getname(&endpoint->fid, own->name, &length), "fi_getname");
    own->stage = NAMED;
    while (other->stage < NAMED) {
        usleep(1000);
    }
    if (fi_av_insert(addresses, other->name, 1, &peer, 0, NULL) != 1) {
        errx(1, "libfabric has refused the peer's address");
    }
}

/* shm's files have names, so each process must close its endpoint before it is killed. */
static void close_endpoint(side_t *own, const side_t *other)
{
    wait_for_all();
    own->stage = FINISHED;
    while (other->stage < FINISHED) {
        progress();
    }
    require(fi_close(&endpoint->fid), "fi_close");
    own->stage = CLOSED;
    while (!is_client || other->stage < CLOSED) {
        usleep(1000);
    }
}

int main(int argc, char **argv)
{
    if (argc != 7 || (strcmp(argv[3], "shm") != 0 && strcmp(argv[3], "tcp") != 0) ||
        (strcmp(argv[4], "tag_lat") != 0 && strcmp(argv[4], "tag_bw") != 0)) {
        errx(2, "usage: fabric_bench CPU CPU shm|tcp tag_lat|tag_bw BYTES ITERATIONS");
    }
    bool is_latency = strcmp(argv[4], "tag_lat") == 0;
    void (*pattern)(size_t) = is_latency ? ping_pong : flood;
    size_t iterations = parse_count(argv[6], 1, 1 << 30);
    side_t *sides = allocate_shared(2 * sizeof(*sides));

    size = parse_count(argv[5], 1, 1 << 30);
    is_client = start_child() != 0;
    pin(argv[1 + is_client]);
    outgoing = memset(allocate(size), 1, size);
    incoming = allocate(size);

    struct fi_info *info = find_provider(argv[3]);

    open_endpoint(info);
    swap_names(&sides[is_client], &sides[!is_client]);
    pattern(iterations / 4 + WINDOW);

    double seconds = now();

    pattern(iterations);
    seconds = now() - seconds;
    if (!is_client && memcmp(incoming, outgoing, size) != 0) {
        errx(1, "a message has arrived wrong");
    }
    close_endpoint(&sides[is_client], &sides[!is_client]);
    printf("version: %u.%u\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    printf("provider: %s\n", info->fabric_attr->prov_name);
    printf("us: %.5f\n", seconds * 1e6 / (double)iterations / (is_latency ? 2 : 1));
    end_with_children();
}
