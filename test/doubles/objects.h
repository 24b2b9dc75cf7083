/* The double's records of verbs objects, and the data path that it puts into each context. */
#ifndef VERBS_DOUBLE_OBJECTS_H
#define VERBS_DOUBLE_OBJECTS_H

#include "ledger.h"

#include <pthread.h>

/* For RC and UD queue pairs, DCIs and DCTs alike. */
struct qp_record {
    struct ibv_qp *qp;
    struct ibv_qp_cap cap; /* as asked for */
    struct cq_record *send_cq;
    struct cq_record *recv_cq;
    struct queue *sends;
    struct queue *receives; /* its own, or its SRQ's */
    uint32_t max_message;
    uint32_t active_mtu; /* in bytes */
    uint8_t max_rd_atomic;
    struct dc_qp *dc;        /* null for RC and UD */
    pthread_mutex_t posting; /* keeps slots in the device's order; taken before the books' lock */
};

/* Each refuses an object that the double does not know. */
struct ah_record *ah_record_of(const struct ibv_ah *ah);
struct cq_record *cq_record_of(const struct ibv_cq *cq);
struct queue *srq_record_of(const struct ibv_srq *srq);
struct qp_record *qp_record_of(const struct ibv_qp *qp);

/* Of this context, or null; the CQ has a channel. They may have been destroyed since. */
struct ibv_cq *newest_cq(const struct ibv_context *context);
struct ibv_srq *newest_srq(const struct ibv_context *context);

struct qp_record *qp_record_create(struct ibv_qp *qp, const struct ibv_qp_cap *cap,
                                   struct dc_qp *dc);

/* Whether this look for a neighbour times out, by the quirk lost-arp. */
bool loses_arp(void);

/* With the limit of VERBS_DOUBLE_MAX_MSG. */
int query_port_lowered(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                       size_t size);

/* Refuses a request that a card would refuse or misread. */
void check_send(const struct qp_record *record, const struct ibv_send_wr *wr);

int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int strict_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *mw_bind);
int strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int strict_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int strict_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);

#endif
