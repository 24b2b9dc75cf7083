/* Taking a queue pair through its states. */
#include <uct/ib/ib_port.h>

enum { RNR_FOREVER = 7 }; /* retry without limit, because a busy peer posts no receives */

bool ib_qp_change(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask)
{
    errno = verbs.ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
    /* On RoCE a path waits for its neighbour, whom the kernel asks again only after a second. */
    if (errno == ETIMEDOUT && (mask & IBV_QP_AV)) {
        errno = verbs.ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
    }
    return errno == 0;
}

bool ib_qp_enter(struct ibv_qp *qp, enum ibv_qp_state state)
{
    return ib_qp_change(qp, (struct ibv_qp_attr){.qp_state = state}, 0);
}

bool ib_qp_init(struct ibv_qp *qp, const ib_port_t *port, int mask)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .qp_access_flags =
            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
            (port->limits.atomic_cap != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0),
        .pkey_index = port->pkey_index,
        .port_num = port->number};

    return ib_qp_change(qp, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | mask);
}

bool ib_qp_start_sending(struct ibv_qp *qp, const ib_port_t *port, uint32_t first_packet,
                         unsigned max_reads)
{
    return ib_qp_change(
        qp,
        (struct ibv_qp_attr){
            .qp_state = IBV_QPS_RTS,
            .sq_psn = first_packet,
            .max_rd_atomic = (uint8_t)ucs_min(max_reads, (size_t)port->limits.max_qp_init_rd_atom),
            .timeout = port->all->options.timeout_code,
            .retry_cnt = port->all->options.retry_count,
            .rnr_retry = RNR_FOREVER},
        IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
            IBV_QP_RNR_RETRY);
}

bool ib_qp_connect(struct ibv_qp *qp, const ib_port_t *port, uint32_t first_packet,
                   const ib_flow_address_t *peer)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR,
                               .path_mtu = (enum ibv_mtu)ucs_min(port->address.mtu, peer->port.mtu),
                               .rq_psn = peer->first_packet,
                               .dest_qp_num = peer->port.qp_number,
                               .ah_attr = ib_path_to(port, &peer->port),
                               .max_dest_rd_atomic = (uint8_t)ib_max_reads(port),
                               .min_rnr_timer = IB_RNR_TIMER};

    return ib_qp_change(qp, attr,
                        IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
           ib_qp_start_sending(qp, port, first_packet, peer->max_reads);
}
