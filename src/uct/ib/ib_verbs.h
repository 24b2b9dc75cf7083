/* libibverbs, opened at run time. Its calls that post and poll are inline, and need no entry. */
#ifndef UCT_IB_IB_VERBS_H
#define UCT_IB_IB_VERBS_H

#include <infiniband/verbs.h>
#include <ucs/sys/library.h>

/* clang-format off */
#define IB_VERBS(X)                                                                               \
    X(ibv_fork_init) X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device)            \
    X(ibv_close_device) X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_table)             \
    X(ibv_query_pkey) X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr_iova2) X(ibv_dereg_mr)       \
    X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_create_cq) X(ibv_destroy_cq)     \
    X(ibv_get_cq_event) X(ibv_ack_cq_events) X(ibv_create_srq) X(ibv_destroy_srq)                 \
    X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp) X(ibv_qp_to_qp_ex) X(ibv_create_ah)       \
    X(ibv_destroy_ah) X(ibv_get_async_event) X(ibv_ack_async_event) X(ibv_event_type_str)         \
    X(ibv_wc_status_str) X(ibv_is_fork_initialized) X(ibv_reg_dmabuf_mr)
/* clang-format on */

typedef struct {
    IB_VERBS(UCS_LIBRARY_MEMBER)
} ib_verbs_t;

extern ib_verbs_t verbs;

ucs_status_t ib_verbs_load(ucs_reason_t *reason);

/* For a verb that has just failed with errno set. Names the limit behind that, if any. */
ucs_status_t ib_fail_errno(ucs_reason_t *reason, const char *device, const char *action);

/* False, with errno set, if the change is refused. */
bool ib_qp_change(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask);
bool ib_qp_enter(struct ibv_qp *qp, enum ibv_qp_state state);

#endif
