/* The way past the double, to libibverbs and its provider. */
#ifndef VERBS_DOUBLE_REAL_H
#define VERBS_DOUBLE_REAL_H

#include <infiniband/verbs.h>

/* The header's macro hides the exported function. */
#undef ibv_query_port

struct real_verbs {
    typeof(ibv_open_device) *open_device;
    typeof(ibv_query_device) *query_device;
    typeof(ibv_get_async_event) *get_async_event;
    typeof(ibv_ack_async_event) *ack_async_event;
    typeof(ibv_query_port) *query_port;
    typeof(ibv_reg_mr_iova2) *reg_mr_iova2;
    typeof(ibv_dereg_mr) *dereg_mr;
    typeof(ibv_create_ah) *create_ah;
    typeof(ibv_destroy_ah) *destroy_ah;
    typeof(ibv_create_cq) *create_cq;
    typeof(ibv_destroy_cq) *destroy_cq;
    typeof(ibv_create_srq) *create_srq;
    typeof(ibv_destroy_srq) *destroy_srq;
    typeof(ibv_create_qp) *create_qp;
    typeof(ibv_modify_qp) *modify_qp;
    typeof(ibv_query_qp) *query_qp;
    typeof(ibv_destroy_qp) *destroy_qp;

    /* The provider's, known once a device has been opened. */
    struct ibv_context_ops ops;
    int (*query_port_sized)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);
};

extern struct real_verbs real;

#endif
