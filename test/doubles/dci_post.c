/* A DCI's ibv_wr_* calls. Requests wait in a batch, and ibv_wr_complete posts them. */
#include "dc.h"

#include <stdlib.h>
#include <string.h>

struct request {
    struct ibv_send_wr wr;
    struct ah_record *ah;
    struct dc_address target;
    bool has_data;
    STAILQ_ENTRY(request) entry;
    struct ibv_sge sges[DCI_MAX_SGE];
    char inline_data[DCI_MAX_INLINE];
};

static struct dc_qp *open_batch_of(struct ibv_qp_ex *qp)
{
    struct dc_qp *dc = (struct dc_qp *)qp;

    if (!dc->dci.in_batch) {
        refuse("an ibv_wr_* call without ibv_wr_start");
    }
    return dc;
}

static void start(struct ibv_qp_ex *qp)
{
    struct dc_qp *dc = (struct dc_qp *)qp;

    pthread_mutex_lock(&dc->record->posting);
    if (dc->dci.in_batch) {
        refuse("ibv_wr_start inside a batch");
    }
    dc->dci.in_batch = true;
    dc->dci.newest = NULL;
    STAILQ_INIT(&dc->dci.batch);
}

static struct ibv_send_wr *build(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode,
                                 uint64_t operation)
{
    struct dc_qp *dc = open_batch_of(qp);

    if (!(dc->dci.operations & operation)) {
        refuse("opcode %u is not in the DCI's send_ops_flags", opcode);
    }
    struct request *request = allocate(sizeof(*request));
    request->wr.wr_id = qp->wr_id;
    request->wr.opcode = opcode;
    /* The data setter decides what is inline. */
    request->wr.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;
    request->wr.sg_list = request->sges;
    STAILQ_INSERT_TAIL(&dc->dci.batch, request, entry);
    dc->dci.newest = request;
    return &request->wr;
}

static void build_send(struct ibv_qp_ex *qp)
{
    build(qp, IBV_WR_SEND, IBV_QP_EX_WITH_SEND);
}

static void aim_rdma(struct ibv_send_wr *wr, uint32_t rkey, uint64_t address)
{
    wr->wr.rdma.rkey = rkey;
    wr->wr.rdma.remote_addr = address;
}

static void build_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    aim_rdma(build(qp, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE), rkey, address);
}

static void build_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    aim_rdma(build(qp, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ), rkey, address);
}

static void aim_atomic(struct ibv_send_wr *wr, uint32_t rkey, uint64_t address,
                       uint64_t compare_add, uint64_t swap)
{
    wr->wr.atomic.rkey = rkey;
    wr->wr.atomic.remote_addr = address;
    wr->wr.atomic.compare_add = compare_add;
    wr->wr.atomic.swap = swap;
}

static void build_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
    aim_atomic(build(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD), rkey,
               address, add, 0);
}

static void build_compare_swap(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                               uint64_t compare, uint64_t swap)
{
    aim_atomic(build(qp, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP), rkey,
               address, compare, swap);
}

static struct request *newest_request(struct ibv_qp_ex *qp)
{
    struct request *request = open_batch_of(qp)->dci.newest;

    if (request == NULL) {
        refuse("a setter called before any builder");
    }
    return request;
}

static void set_address(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t dct_number,
                        uint64_t key)
{
    struct dc_qp *dc = (struct dc_qp *)((char *)dv - offsetof(struct dc_qp, dv));
    struct request *request = newest_request(&dc->ex);

    if (request->ah != NULL) {
        refuse("mlx5dv_wr_set_dc_addr called twice for one request");
    }
    request->ah = ah_record_of(ah);
    if (ah->pd != dc->ex.qp_base.pd) {
        refuse("an address handle of another PD than the DCI's");
    }
    request->target = (struct dc_address){request->ah->attr.grh.dgid, key, dct_number};
}

static struct request *request_awaiting_data(struct ibv_qp_ex *qp)
{
    struct request *request = newest_request(qp);

    if (request->has_data) {
        refuse("two data setters for one request");
    }
    request->has_data = true;
    return request;
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
    struct request *request = request_awaiting_data(qp);
    uint32_t limit = open_batch_of(qp)->record->cap.max_send_sge;

    if (count > limit) {
        refuse("%zu SGEs in a request, but %u were asked for", count, limit);
    }
    for (size_t i = 0; i < count; i++) {
        request->sges[request->wr.num_sge++] = sges[i];
    }
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    set_sge_list(qp, 1, &(struct ibv_sge){address, length, lkey});
}

static void set_inline_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *pieces)
{
    struct request *request = request_awaiting_data(qp);
    uint32_t limit = open_batch_of(qp)->record->cap.max_inline_data;
    uint32_t length = 0;

    for (size_t i = 0; i < count; i++) {
        if (pieces[i].length > limit - length) {
            refuse("more inline data than the %u bytes that were asked for", limit);
        }
        if (pieces[i].length > 0) {
            memcpy(request->inline_data + length, pieces[i].addr, pieces[i].length);
            length += pieces[i].length;
        }
    }
    request->sges[0] = (struct ibv_sge){.addr = (uintptr_t)request->inline_data, .length = length};
    request->wr.num_sge = length > 0;
    request->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline(struct ibv_qp_ex *qp, void *address, size_t length)
{
    set_inline_list(qp, 1, &(struct ibv_data_buf){address, length});
}

static void post(struct dc_qp *dc, struct request *request)
{
    struct ibv_send_wr *refused;

    if (request->ah == NULL) {
        refuse("a DCI request without mlx5dv_wr_set_dc_addr");
    }
    if (!request->has_data) {
        refuse("a DCI request without a data setter");
    }
    check_send(dc->record, &request->wr);
    struct ibv_qp *hidden = dci_route(dc, &request->ah->attr, &request->target);
    request->wr.wr_id = slot_claim(dc->record->sends, request->wr.wr_id, request->ah);
    int error = real.ops.post_send(hidden, &request->wr, &refused);
    if (error != 0) {
        refuse("the device refused a DCI request with opcode %u: %s", request->wr.opcode,
               strerror(error));
    }
}

static void end_batch(struct ibv_qp_ex *qp)
{
    struct dc_qp *dc = open_batch_of(qp);

    for (struct request *each = STAILQ_FIRST(&dc->dci.batch), *next; each != NULL; each = next) {
        next = STAILQ_NEXT(each, entry);
        free(each);
    }
    dc->dci.in_batch = false;
    pthread_mutex_unlock(&dc->record->posting);
}

static int complete(struct ibv_qp_ex *qp)
{
    struct dc_qp *dc = open_batch_of(qp);
    struct request *request;

    STAILQ_FOREACH (request, &dc->dci.batch, entry) {
        post(dc, request);
    }
    end_batch(qp);
    return 0;
}

void dci_install_builders(struct dc_qp *dc)
{
    dc->ex.wr_start = start;
    dc->ex.wr_complete = complete;
    dc->ex.wr_abort = end_batch;
    dc->ex.wr_send = build_send;
    dc->ex.wr_rdma_write = build_write;
    dc->ex.wr_rdma_read = build_read;
    dc->ex.wr_atomic_fetch_add = build_fetch_add;
    dc->ex.wr_atomic_cmp_swp = build_compare_swap;
    dc->ex.wr_set_sge = set_sge;
    dc->ex.wr_set_sge_list = set_sge_list;
    dc->ex.wr_set_inline_data = set_inline;
    dc->ex.wr_set_inline_data_list = set_inline_list;
    dc->dv.wr_set_dc_addr = set_address;
}
