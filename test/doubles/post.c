/* The rules for one request, and the ibv_post_* calls, which pass requests on one at a time. */
#include "objects.h"

#include <errno.h>
#include <inttypes.h>

/* Returns the total length. Inline data is copied by the host, so an empty piece does no harm. */
static uint64_t check_sges(const struct queue *queue, const struct ibv_sge *sges, int count,
                           bool is_inline)
{
    uint64_t length = 0;

    if (count < 0 || (uint32_t)count > queue->max_sge) {
        refuse("%d SGEs in a request, but %u were asked for", count, queue->max_sge);
    }
    for (int i = 0; i < count; i++) {
        if (sges[i].length == 0 && !is_inline) {
            refuse("an SGE of length 0, which mlx cards read as 2 GiB");
        }
        length += sges[i].length;
    }
    return length;
}

void check_send(const struct qp_record *record, const struct ibv_send_wr *wr)
{
    const struct ibv_qp *qp = record->qp;
    bool is_inline = wr->send_flags & IBV_SEND_INLINE;
    bool is_atomic =
        wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    bool fetches = is_atomic || wr->opcode == IBV_WR_RDMA_READ;
    uint64_t length = check_sges(record->sends, wr->sg_list, wr->num_sge, is_inline);

    if (qp->state < IBV_QPS_RTS) {
        refuse("a send posted before RTS, in state %u", qp->state);
    }
    if (is_inline && fetches) {
        refuse("inline data in a read or an atomic");
    }
    if (is_inline && length > record->cap.max_inline_data) {
        refuse("%" PRIu64 " bytes of inline data, but %u were asked for", length,
               record->cap.max_inline_data);
    }
    if (is_atomic && length != sizeof(uint64_t)) {
        refuse("an atomic with a buffer of %" PRIu64 " bytes", length);
    }
    /* A queue pair may reach ERR without a port or a read limit, and then only flushes. */
    if (qp->state == IBV_QPS_ERR) {
        return;
    }
    if (length > record->max_message) {
        refuse("a message of %" PRIu64 " bytes, above max_msg_sz %u", length, record->max_message);
    }
    if (qp->qp_type == IBV_QPT_UD && length > record->active_mtu) {
        refuse("a UD message of %" PRIu64 " bytes, above the active MTU %u", length,
               record->active_mtu);
    }
    if (fetches && record->max_rd_atomic == 0) {
        refuse("a read or an atomic with max_rd_atomic 0");
    }
}

int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    struct qp_record *record = qp_record_of(qp);
    int error = 0;

    if (record->dc != NULL) {
        refuse("ibv_post_send on a DCI or DCT");
    }
    pthread_mutex_lock(&record->posting);
    for (; wr != NULL && error == 0; wr = wr->next) {
        struct ah_record *ah = qp->qp_type == IBV_QPT_UD ? ah_record_of(wr->wr.ud.ah) : NULL;
        struct ibv_send_wr single = *wr;
        struct ibv_send_wr *refused;

        check_send(record, wr);
        single.next = NULL;
        single.wr_id = slot_claim(record->sends, wr->wr_id, ah);
        error = must_fail("ibv_post_send") ? EIO : real.ops.post_send(qp, &single, &refused);
        if (error != 0) {
            slot_cancel(single.wr_id);
            *bad_wr = wr;
        }
    }
    pthread_mutex_unlock(&record->posting);
    return error;
}

int strict_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *mw_bind)
{
    struct qp_record *record = qp_record_of(qp);
    struct ibv_mw_bind booked = *mw_bind;

    if (qp->qp_type != IBV_QPT_RC || qp->state < IBV_QPS_RTS) {
        refuse("a bind on a queue pair that is not RC, or before RTS");
    }
    trace("bind_mw length=%" PRIu64 " access=%u", booked.bind_info.length,
          booked.bind_info.mw_access_flags);
    booked.wr_id = slot_claim(record->sends, mw_bind->wr_id, NULL);
    int error = must_fail("ibv_bind_mw") ? EIO : real.ops.bind_mw(qp, mw, &booked);
    if (error != 0) {
        slot_cancel(booked.wr_id);
    }
    return error;
}

/* To `srq`, or to `qp` if that is null. */
static int post_receives(struct queue *queue, struct ibv_qp *qp, struct ibv_srq *srq,
                         struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    for (; wr != NULL; wr = wr->next) {
        struct ibv_recv_wr single = *wr;
        struct ibv_recv_wr *refused;

        check_sges(queue, wr->sg_list, wr->num_sge, false);
        single.next = NULL;
        single.wr_id = slot_claim(queue, wr->wr_id, NULL);
        int error = srq != NULL ? real.ops.post_srq_recv(srq, &single, &refused)
                                : real.ops.post_recv(qp, &single, &refused);
        if (error != 0) {
            slot_cancel(single.wr_id);
            *bad_wr = wr;
            return error;
        }
    }
    return 0;
}

int strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct qp_record *record = qp_record_of(qp);

    if (record->dc != NULL || qp->srq != NULL) {
        refuse("ibv_post_recv on a queue pair without a receive queue of its own");
    }
    if (qp->state == IBV_QPS_RESET) {
        refuse("a receive posted before INIT");
    }
    return post_receives(record->receives, qp, NULL, wr, bad_wr);
}

int strict_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    return post_receives(srq_record_of(srq), NULL, srq, wr, bad_wr);
}
