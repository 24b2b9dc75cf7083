#include "device_double.h"

#include "support.h"

#include <sanitizer/asan_interface.h>
#include <sys/eventfd.h>
#include <uct/ib/ib.h>
#include <unistd.h>

enum { QUEUE_PAIRS = 2 * DEVICE_DOUBLE_PORTS, NO_PATH_LID = 0xff };

typedef struct {
    struct ibv_cq cq;
    bool is_notifying;
    unsigned read;
    unsigned written;
    struct ibv_wc entries[IB_DATAGRAM_DEPTH + IB_MAX_DATAGRAM_RECEIVES];
} cq_t;

typedef struct {
    struct ibv_qp qp;
    unsigned used;
    unsigned posted;
    struct {
        uint64_t id;
        struct ibv_sge piece;
    } receives[IB_MAX_DATAGRAM_RECEIVES];
} qp_t;

static qp_t *queue_pairs[QUEUE_PAIRS];
void (*device_double_tap)(uint32_t qp_number, uct_bytes_t datagram);

static void complete(struct ibv_cq *base, struct ibv_wc entry)
{
    cq_t *cq = (cq_t *)base;

    FUZZ_CHECK(cq->written - cq->read < UCS_ARRAY_LENGTH(cq->entries));
    cq->entries[cq->written++ % UCS_ARRAY_LENGTH(cq->entries)] = entry;
    if (cq->is_notifying) {
        cq->is_notifying = false;
        eventfd_write(base->channel->fd, 1);
    }
}

void device_double_deliver(uint32_t qp_number, uct_bytes_t datagram)
{
    qp_t *qp = qp_number < QUEUE_PAIRS ? queue_pairs[qp_number] : NULL;
    uint32_t length = IB_GRH_BYTES + (uint32_t)datagram.length;

    FUZZ_CHECK(datagram.length <= DEVICE_DOUBLE_MTU);
    if (qp != NULL && qp->used != qp->posted) {
        unsigned index = qp->used++ % IB_MAX_DATAGRAM_RECEIVES;
        char *buffer = (char *)(uintptr_t)qp->receives[index].piece.addr;

        ASAN_POISON_MEMORY_REGION(buffer, qp->receives[index].piece.length);
        ASAN_UNPOISON_MEMORY_REGION(buffer, length);
        memcpy(buffer + IB_GRH_BYTES, datagram.data, datagram.length);
        complete(qp->qp.recv_cq, (struct ibv_wc){qp->receives[index].id, .byte_len = length});
    }
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    uct_bytes_t datagram = {(void *)(uintptr_t)request->sg_list->addr, request->sg_list->length};

    (void)refused;
    FUZZ_CHECK(request->next == NULL && request->num_sge == 1 && request->wr.ud.ah->pd == qp->pd);
    if (device_double_tap != NULL) {
        device_double_tap(request->wr.ud.remote_qpn, datagram);
    }
    device_double_deliver(request->wr.ud.remote_qpn, datagram);
    if (request->send_flags & IBV_SEND_SIGNALED) {
        complete(qp->send_cq, (struct ibv_wc){.wr_id = request->wr_id});
    }
    return 0;
}

static int post_recv(struct ibv_qp *base, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    qp_t *qp = (qp_t *)base;

    (void)refused;
    for (; request != NULL; request = request->next, qp->posted++) {
        FUZZ_CHECK(qp->posted - qp->used < IB_MAX_DATAGRAM_RECEIVES);
        qp->receives[qp->posted % IB_MAX_DATAGRAM_RECEIVES].id = request->wr_id;
        qp->receives[qp->posted % IB_MAX_DATAGRAM_RECEIVES].piece = *request->sg_list;
    }
    return 0;
}

static int poll_cq(struct ibv_cq *base, int room, struct ibv_wc *entries)
{
    cq_t *cq = (cq_t *)base;
    int count = 0;

    for (; count < room && cq->read != cq->written; count++) {
        entries[count] = cq->entries[cq->read++ % UCS_ARRAY_LENGTH(cq->entries)];
    }
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    (void)solicited_only;
    ((cq_t *)cq)->is_notifying = true;
    return 0;
}

/* The library acknowledges the event, and has no other use for the two results. */
static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
    eventfd_t count;

    *cq = NULL;
    *context = NULL;
    return eventfd_read(channel->fd, &count);
}

static void ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    (void)cq;
    (void)count;
}

static void *new_object(size_t size, const void *start, size_t start_size)
{
    return fuzz_block(size, (uct_bytes_t){start, start_size});
}

static struct ibv_comp_channel *create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel channel = {context, .fd = eventfd(0, EFD_CLOEXEC)};

    return new_object(sizeof(channel), &channel, sizeof(channel));
}

static int destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    free(channel);
    return 0;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
    struct ibv_cq cq = {context, channel, owner, .cqe = size};

    (void)vector;
    return new_object(sizeof(cq_t), &cq, sizeof(cq));
}

static int destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    struct ibv_qp qp = {pd->context, .pd = pd, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq};

    while (queue_pairs[qp.qp_num] != NULL) {
        FUZZ_CHECK(++qp.qp_num < QUEUE_PAIRS);
    }
    queue_pairs[qp.qp_num] = new_object(sizeof(qp_t), &qp, sizeof(qp));
    return &queue_pairs[qp.qp_num]->qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    (void)mask;
    qp->state = attr->qp_state;
    return 0;
}

static int destroy_qp(struct ibv_qp *qp)
{
    queue_pairs[qp->qp_num] = NULL;
    free(qp);
    return 0;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                             unsigned access)
{
    struct ibv_mr region = {pd->context, pd, .addr = address, .length = length};

    (void)iova;
    (void)access;
    return new_object(sizeof(region), &region, sizeof(region));
}

static int dereg_mr(struct ibv_mr *region)
{
    ASAN_UNPOISON_MEMORY_REGION(region->addr, region->length);
    free(region);
    return 0;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah path = {pd->context, .pd = pd};

    errno = EHOSTUNREACH;
    return attr->dlid != NO_PATH_LID ? new_object(sizeof(path), &path, sizeof(path)) : NULL;
}

static int destroy_ah(struct ibv_ah *path)
{
    free(path);
    return 0;
}

/* The linker's --wrap: the ports come as a sibling's would, so that no device is looked for. */
ucs_status_t open_on_double(const ib_kind_t *kind, const ucs_config_t *config,
                            uct_domain_t **domain,
                            ucs_reason_t *reason) __asm__("__wrap_ib_domain_open");
ucs_status_t real_open(const ib_kind_t *kind, const ucs_config_t *config, uct_domain_t **domain,
                       ucs_reason_t *reason) __asm__("__real_ib_domain_open");

ucs_status_t open_on_double(const ib_kind_t *kind, const ucs_config_t *config,
                            uct_domain_t **domain, ucs_reason_t *reason)
{
    static struct ibv_context contexts[DEVICE_DOUBLE_PORTS];
    static struct ibv_pd domains[DEVICE_DOUBLE_PORTS];
    static ib_ports_t all = {.references = 1};
    static ib_domain_t sibling = {.ports = &all};

    verbs = (ib_verbs_t){.ibv_create_comp_channel = create_comp_channel,
                         .ibv_destroy_comp_channel = destroy_comp_channel,
                         .ibv_create_cq = create_cq,
                         .ibv_destroy_cq = destroy_cq,
                         .ibv_get_cq_event = get_cq_event,
                         .ibv_ack_cq_events = ack_cq_events,
                         .ibv_create_qp = create_qp,
                         .ibv_modify_qp = modify_qp,
                         .ibv_destroy_qp = destroy_qp,
                         .ibv_reg_mr_iova2 = reg_mr,
                         .ibv_dereg_mr = dereg_mr,
                         .ibv_create_ah = create_ah,
                         .ibv_destroy_ah = destroy_ah};
    all.options = ib_options_read(config);
    for (unsigned i = all.count; i < DEVICE_DOUBLE_PORTS; i++) {
        contexts[i] = (struct ibv_context){.ops = {.poll_cq = poll_cq,
                                                   .req_notify_cq = req_notify_cq,
                                                   .post_send = post_send,
                                                   .post_recv = post_recv},
                                           .async_fd = eventfd(0, EFD_CLOEXEC)};
        domains[i].context = &contexts[i];
        all.ports[all.count++] =
            (ib_port_t){&all,
                        &contexts[i],
                        &domains[i],
                        .address = {{[10] = 0xff, 0xff, 10, 0, i, 1},
                                    .mtu = IBV_MTU_1024,
                                    .traits = IB_HAS_UD | IB_IS_ROCE_2 | IB_NEEDS_GRH},
                        .place.node = -1,
                        .index = i,
                        .name = "double"};
    }
    *domain = &sibling.base;
    return real_open(kind, config, domain, reason);
}
