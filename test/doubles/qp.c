/* The life of a queue pair. It reports just the capacities that were asked for. */
#include "dc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { LITTLE_INLINE = 96, FEW_DC_READS = 4 };

static struct table queue_pairs;

struct qp_record *qp_record_of(const struct ibv_qp *qp)
{
    return record_of(&queue_pairs, qp, "queue pair");
}

static void open_queues(struct qp_record *record)
{
    const struct ibv_qp_cap *cap = &record->cap;
    const struct ibv_qp *qp = record->qp;

    record->sends = queue_create(record->dc != NULL ? DCI_QUEUE : SEND_QUEUE, cap->max_send_wr,
                                 cap->max_send_sge);
    record->sends->qp_num = qp->qp_num;
    record->receives = qp->srq != NULL
                           ? srq_record_of(qp->srq)
                           : queue_create(RECEIVE_QUEUE, cap->max_recv_wr, cap->max_recv_sge);
    queue_attach(record->sends, record->send_cq);
    queue_attach(record->receives, record->recv_cq);
}

static void close_queues(struct qp_record *record)
{
    queue_detach(record->sends, record->send_cq);
    queue_detach(record->receives, record->recv_cq);
    queue_retire(record->sends);
    if (record->receives->kind == RECEIVE_QUEUE) {
        queue_retire(record->receives);
    }
}

struct qp_record *qp_record_create(struct ibv_qp *qp, const struct ibv_qp_cap *cap,
                                   struct dc_qp *dc)
{
    struct qp_record *record = allocate(sizeof(*record));

    record->qp = qp;
    record->cap = *cap;
    record->dc = dc;
    record->send_cq = cq_record_of(qp->send_cq);
    record->recv_cq = cq_record_of(qp->recv_cq);
    /* Recursive, so that a second ibv_wr_start is reported instead of hanging. */
    record->posting = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    open_queues(record);
    /* The number may once have been a hidden queue pair's. */
    table_remove(&record->recv_cq->dct_numbers, qp->qp_num);
    table_put(&queue_pairs, (uintptr_t)qp, record);
    return record;
}

INTERPOSED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp_init_attr granted = *qp_init_attr;

    if (has_quirk("little-inline") && granted.cap.max_inline_data > LITTLE_INLINE) {
        errno = 0;
        return NULL;
    }
    struct ibv_qp *qp = must_fail(__func__) ? NULL : real.create_qp(pd, &granted);
    if (qp != NULL) {
        if (has_quirk("no-inline")) {
            qp_init_attr->cap.max_inline_data = 0;
        }
        qp_record_create(qp, &qp_init_attr->cap, NULL);
    }
    return qp;
}

static void trace_modify(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const struct {
        const char *name;
        int bit;
        unsigned value;
    } fields[] = {
        {"pkey_index", IBV_QP_PKEY_INDEX, attr->pkey_index},
        {"timeout", IBV_QP_TIMEOUT, attr->timeout},
        {"retry_cnt", IBV_QP_RETRY_CNT, attr->retry_cnt},
        {"sl", IBV_QP_AV, attr->ah_attr.sl},
        {"traffic_class", IBV_QP_AV, attr->ah_attr.grh.traffic_class},
    };
    char text[128] = "";
    size_t length = 0;

    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++) {
        if (mask & fields[i].bit) {
            length += snprintf(text + length, sizeof(text) - length, " %s=%u", fields[i].name,
                               fields[i].value);
        }
    }
    trace("modify_qp state=%u%s", (mask & IBV_QP_STATE) ? attr->qp_state : qp->state, text);
}

static void note_attributes(struct qp_record *record, const struct ibv_qp_attr *attr, int mask)
{
    if (mask & IBV_QP_PORT) {
        struct ibv_port_attr port = {0};

        if (query_port_lowered(record->qp->context, attr->port_num, &port, sizeof(port)) != 0) {
            refuse("the device has no port %u", attr->port_num);
        }
        record->max_message = port.max_msg_sz;
        record->active_mtu = 256U << (port.active_mtu - IBV_MTU_256);
    }
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC) {
        record->max_rd_atomic = attr->max_rd_atomic;
    }
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET) {
        close_queues(record);
        open_queues(record);
    }
}

INTERPOSED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct qp_record *record = qp_record_of(qp);
    int error = 0;

    pthread_mutex_lock(&record->posting);
    trace_modify(qp, attr, attr_mask);
    if (must_fail(__func__)) {
        error = EIO;
    } else if ((attr_mask & IBV_QP_AV) && loses_arp()) {
        error = ETIMEDOUT;
    } else if (record->dc != NULL && (attr_mask & IBV_QP_MAX_QP_RD_ATOMIC) &&
               attr->max_rd_atomic > FEW_DC_READS && has_quirk("few-dc-reads")) {
        error = EINVAL;
    } else if (record->dc != NULL) {
        dc_modify(record->dc, attr, attr_mask);
    } else {
        error = real.modify_qp(qp, attr, attr_mask);
    }
    if (error == 0) {
        note_attributes(record, attr, attr_mask);
    }
    pthread_mutex_unlock(&record->posting);
    return error;
}

INTERPOSED int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                            struct ibv_qp_init_attr *init_attr)
{
    const struct qp_record *record = qp_record_of(qp);

    if (record->dc != NULL) {
        refuse("ibv_query_qp on a DCI or DCT is not modelled");
    }
    int error = real.query_qp(qp, attr, attr_mask, init_attr);
    attr->cap = record->cap;
    init_attr->cap = record->cap;
    return error;
}

INTERPOSED int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct qp_record *record = qp_record_of(qp);

    table_remove(&queue_pairs, (uintptr_t)qp);
    if (record->dc != NULL) {
        dc_destroy(record->dc);
    } else {
        int error = real.destroy_qp(qp);
        if (error != 0) {
            table_put(&queue_pairs, (uintptr_t)qp, record);
            return error;
        }
    }
    close_queues(record);
    pthread_mutex_destroy(&record->posting);
    free(record);
    return 0;
}
