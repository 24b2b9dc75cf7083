/* Creation and state transitions of DCIs and DCTs, as strict as the mlx5 driver. */
#include "dc.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FROM(state) (1U << IBV_QPS_##state)

static const struct transition {
    enum mlx5dv_dc_type type;
    unsigned from; /* a set of states */
    enum ibv_qp_state to;
    int required; /* besides IBV_QP_STATE */
    int optional;
} transitions[] = {
    {MLX5DV_DCTYPE_DCT, FROM(RESET), IBV_QPS_INIT,
     IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0},
    {MLX5DV_DCTYPE_DCT, FROM(INIT), IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER,
     0},
    {MLX5DV_DCTYPE_DCI, FROM(RESET), IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0},
    {MLX5DV_DCTYPE_DCI, FROM(INIT), IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {MLX5DV_DCTYPE_DCI, FROM(RTR), IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     IBV_QP_MIN_RNR_TIMER},
    {MLX5DV_DCTYPE_DCI, ~0U, IBV_QPS_RESET, 0, 0},
    {MLX5DV_DCTYPE_DCI, ~FROM(RESET), IBV_QPS_ERR, 0, 0},
};

static const uint64_t modelled_operations =
    IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;

INTERPOSED bool mlx5dv_is_supported(struct ibv_device *device)
{
    const char *setting = getenv("VERBS_DOUBLE_DC");

    (void)device;
    return setting != NULL && strcmp(setting, "y") == 0;
}

static void check_creation(const struct ibv_qp_init_attr_ex *attr,
                           const struct mlx5dv_qp_init_attr *dv_attr)
{
    if (attr->qp_type != IBV_QPT_DRIVER || dv_attr->comp_mask != MLX5DV_QP_INIT_ATTR_MASK_DC) {
        refuse("mlx5dv_create_qp is modelled for IBV_QPT_DRIVER with the DC mask alone");
    }
    if (attr->pd == NULL || attr->send_cq == NULL || attr->recv_cq == NULL) {
        refuse("a DCI or DCT needs a PD, a send CQ and a receive CQ");
    }
    switch (dv_attr->dc_init_attr.dc_type) {
    case MLX5DV_DCTYPE_DCT:
        if (attr->comp_mask != IBV_QP_INIT_ATTR_PD) {
            refuse("a DCT's comp_mask must be PD alone, not %#x", attr->comp_mask);
        }
        if (attr->srq == NULL) {
            refuse("a DCT needs an SRQ");
        }
        break;
    case MLX5DV_DCTYPE_DCI:
        if (attr->comp_mask != (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) {
            refuse("a DCI's comp_mask must be PD and SEND_OPS_FLAGS, not %#x", attr->comp_mask);
        }
        if (attr->send_ops_flags & ~modelled_operations) {
            refuse("a DCI's send_ops_flags hold an operation that is not modelled");
        }
        break;
    default:
        refuse("dc_type %u is neither DCI nor DCT", dv_attr->dc_init_attr.dc_type);
    }
}

INTERPOSED struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
                                           struct ibv_qp_init_attr_ex *qp_attr,
                                           struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
    static atomic_uint dci_count;

    if (!mlx5dv_is_supported(context->device)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    check_creation(qp_attr, mlx5_qp_attr);
    if (must_fail(__func__)) {
        return NULL;
    }
    if (qp_attr->cap.max_inline_data > DCI_MAX_INLINE || qp_attr->cap.max_send_sge > DCI_MAX_SGE) {
        errno = EINVAL;
        return NULL;
    }
    struct dc_qp *dc = allocate(sizeof(*dc));
    struct ibv_qp *qp = &dc->ex.qp_base;
    *qp = (struct ibv_qp){.context = context,
                          .qp_context = qp_attr->qp_context,
                          .pd = qp_attr->pd,
                          .send_cq = qp_attr->send_cq,
                          .recv_cq = qp_attr->recv_cq,
                          .srq = qp_attr->srq,
                          .state = IBV_QPS_RESET,
                          .qp_type = IBV_QPT_DRIVER};
    dc->type = mlx5_qp_attr->dc_init_attr.dc_type;
    if (dc->type == MLX5DV_DCTYPE_DCI) {
        qp->qp_num = FIRST_DCI_NUMBER + dci_count++ % (FIRST_DCT_NUMBER - FIRST_DCI_NUMBER);
        dc->dci.operations = qp_attr->send_ops_flags;
        dc->dci.signal_all = qp_attr->sq_sig_all;
        dci_install_builders(dc);
        trace("create_dci");
    } else {
        dc->dct.key = mlx5_qp_attr->dc_init_attr.dct_access_key;
        trace("create_dct");
    }
    dc->record = qp_record_create(qp, &qp_attr->cap, dc);
    return qp;
}

/* Only a DCI is made with send_ops_flags. */
INTERPOSED struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    struct dc_qp *dc = qp_record_of(qp)->dc;

    return dc != NULL && dc->type == MLX5DV_DCTYPE_DCI ? &dc->ex : NULL;
}

INTERPOSED struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
    return &qp_record_of(&qp->qp_base)->dc->dv;
}

static void check_transition(const struct dc_qp *dc, enum ibv_qp_state to, int mask)
{
    const char *name = dc->type == MLX5DV_DCTYPE_DCI ? "DCI" : "DCT";
    int from = dc->ex.qp_base.state;

    for (size_t i = 0; i < sizeof(transitions) / sizeof(transitions[0]); i++) {
        const struct transition *rule = &transitions[i];
        int required = rule->required | IBV_QP_STATE;

        if (rule->type != dc->type || rule->to != to || !(rule->from & (1U << from))) {
            continue;
        }
        if ((mask & ~rule->optional) != required) {
            refuse("%s from state %d to %u: the mask lacks %#x and must not have %#x", name, from,
                   to, required & ~mask, mask & ~(required | rule->optional));
        }
        return;
    }
    refuse("a %s cannot go from state %d to %u", name, from, to);
}

void dc_modify(struct dc_qp *dc, const struct ibv_qp_attr *attr, int mask)
{
    check_transition(dc, attr->qp_state, mask);
    if ((mask & IBV_QP_AV) &&
        (!attr->ah_attr.is_global || attr->ah_attr.port_num != dc->attr.port_num)) {
        refuse("on RoCE the address vector needs is_global and the queue pair's port");
    }
    switch (attr->qp_state) {
    case IBV_QPS_INIT:
        dc->attr.pkey_index = attr->pkey_index;
        dc->attr.port_num = attr->port_num;
        dc->attr.qp_access_flags = (mask & IBV_QP_ACCESS_FLAGS) ? attr->qp_access_flags : 0;
        break;
    case IBV_QPS_RTR:
        dc->attr.path_mtu = attr->path_mtu;
        if (dc->type == MLX5DV_DCTYPE_DCT) {
            dc->attr.ah_attr = attr->ah_attr;
            dc->attr.min_rnr_timer = attr->min_rnr_timer;
            dct_start(dc);
        }
        break;
    case IBV_QPS_RTS:
        dc->attr.timeout = attr->timeout;
        dc->attr.retry_cnt = attr->retry_cnt;
        dc->attr.rnr_retry = attr->rnr_retry;
        dc->attr.max_rd_atomic = attr->max_rd_atomic;
        break;
    case IBV_QPS_ERR:
        dci_fail(dc);
        break;
    default:
        if (dci_has_failed(dc)) {
            trace("dci_reset");
        }
        link_remove_all(dc);
        dc->dci.current = NULL;
    }
    dc->ex.qp_base.state = attr->qp_state;
}

void dc_destroy(struct dc_qp *dc)
{
    if (dc->dci.in_batch) {
        refuse("a DCI destroyed between ibv_wr_start and ibv_wr_complete");
    }
    if (dc->type == MLX5DV_DCTYPE_DCT && dc->ex.qp_base.state == IBV_QPS_RTR) {
        dct_stop(dc);
    }
    link_remove_all(dc);
    free(dc);
}
