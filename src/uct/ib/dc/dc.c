/*
 * dc: on each rail, one DC target receives from every peer, and a few DC initiators send to them
 * all. A flow keeps an initiator until its requests are complete, so they stay in order and an
 * error concerns that flow alone. If other flows wait, it must let go after REQUESTS_PER_TURN.
 */
#include <uct/ib/rc/rc.h>

#include <infiniband/mlx5dv.h>

enum {
    REQUESTS_PER_TURN = 32,
    LARGE_JOB = 256 /* peers, whose queue pairs on rc would overflow a card's cache */
};

#define MLX5(X) X(mlx5dv_is_supported) X(mlx5dv_create_qp) X(mlx5dv_qp_ex_from_ibv_qp_ex)
#define SYMBOL(name) UCS_LIBRARY_SYMBOL(mlx5, name)

static struct {
    MLX5(UCS_LIBRARY_MEMBER)
} mlx5;

static bool is_supported(const ib_port_t *port)
{
    static const ucs_symbol_t symbols[] = {MLX5(SYMBOL){0}};
    static ucs_library_t library = {"libmlx5.so.1", .symbols = symbols};
    ucs_reason_t reason;

    return (port->address.traits & IB_HAS_RC) && ucs_library_load(&library, &reason) == UCS_OK &&
           mlx5.mlx5dv_is_supported(port->context->device);
}

static void begin_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *request)
{
    switch (request->opcode) {
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, request->wr.atomic.rkey, request->wr.atomic.remote_addr,
                                request->wr.atomic.compare_add);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, request->wr.atomic.rkey, request->wr.atomic.remote_addr,
                              request->wr.atomic.compare_add, request->wr.atomic.swap);
        break;
    default:
        ibv_wr_send(qp);
    }
}

static int post(ib_queue_t *queue, struct ibv_send_wr *request)
{
    struct ibv_qp_ex *qp = verbs.ibv_qp_to_qp_ex(queue->qp);
    ib_flow_t *flow = queue->flow;
    struct ibv_data_buf pieces[2];

    flow->requests_in_turn++;
    ibv_wr_start(qp);
    qp->wr_id = request->wr_id;
    qp->wr_flags = request->send_flags;
    begin_operation(qp, request);
    mlx5dv_wr_set_dc_addr(mlx5.mlx5dv_qp_ex_from_ibv_qp_ex(qp), flow->dest.path,
                          flow->dest.qp_number, flow->conn->peer_dc_key);
    if (request->send_flags & IBV_SEND_INLINE) {
        for (int i = 0; i < request->num_sge; i++) {
            pieces[i] = (struct ibv_data_buf){(void *)(uintptr_t)request->sg_list[i].addr,
                                              request->sg_list[i].length};
        }
        ibv_wr_set_inline_data_list(qp, (size_t)request->num_sge, pieces);
    } else {
        ibv_wr_set_sge_list(qp, (size_t)request->num_sge, request->sg_list);
    }
    return ibv_wr_complete(qp);
}

/* Neither kind of queue pair has a peer, but both take the attributes of their paths from one. */
static struct ibv_qp_attr receiving_attr(const ib_port_t *port)
{
    return (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR,
                                .path_mtu = (enum ibv_mtu)port->address.mtu,
                                .ah_attr = ib_path_to(port, &port->address),
                                .min_rnr_timer = IB_RNR_TIMER};
}

/* A device may allow dc fewer reads at once than rc, and only a recent libmlx5 says how many. */
static bool start_sending(struct ibv_qp *qp, const ib_port_t *port)
{
    unsigned max_reads = ib_max_reads(port);

    while (max_reads > 0 && !ib_qp_start_sending(qp, port, 0, max_reads)) {
        max_reads /= 2;
    }
    return max_reads > 0;
}

static bool start_initiator(const ib_queue_t *queue)
{
    const ib_port_t *port = queue->rail->port;

    return ib_qp_init(queue->qp, port, 0) &&
           ib_qp_change(queue->qp, receiving_attr(port), IBV_QP_PATH_MTU | IBV_QP_AV) &&
           start_sending(queue->qp, port);
}

static void assign(ib_queue_t *queue, ib_flow_t *flow)
{
    ucs_assert(queue->flow == NULL && flow->queue == NULL && ib_queue_length(queue) == 0);
    ucs_list_remove(&flow->wait_link);
    queue->flow = flow;
    flow->queue = queue;
    flow->requests_in_turn = 0;
}

/* An initiator that cannot be reset stays until the rail closes. The next flow makes another. */
static void hand_to_next(ib_queue_t *queue)
{
    ib_dc_pool_t *pool = &queue->rail->dc;
    ucs_list_t *first = ucs_list_pop(&pool->waiters);
    ib_flow_t *next = first != NULL ? ucs_container_of(first, ib_flow_t, wait_link) : NULL;

    queue->flow = NULL;
    if (queue->is_broken && !queue->is_dead) {
        queue->is_broken = !ib_qp_enter(queue->qp, IBV_QPS_RESET) || !start_initiator(queue);
    }
    if (queue->is_broken) {
        pool->count--;
    } else if (next != NULL) {
        assign(queue, next);
    } else {
        ucs_list_append(&pool->idle, &queue->idle_link);
    }
    if (next != NULL) {
        ib_conn_schedule(next->conn);
    }
}

static void release_if_idle(ib_flow_t *flow)
{
    ib_queue_t *queue = flow->queue;

    if (queue != NULL && ib_queue_length(queue) == 0) {
        flow->queue = NULL;
        hand_to_next(queue);
    }
}

static void on_room(ib_queue_t *queue)
{
    if (queue->flow != NULL) {
        rc_on_room(queue);
        release_if_idle(queue->flow);
    } else if (ib_queue_length(queue) == 0) {
        hand_to_next(queue);
    }
}

static struct ibv_qp *create_qp(ib_rail_t *rail, struct ibv_qp_init_attr_ex *attr,
                                struct mlx5dv_dc_init_attr role)
{
    struct mlx5dv_qp_init_attr dc = {MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = role};

    attr->send_cq = rail->cq;
    attr->recv_cq = rail->cq;
    attr->qp_type = IBV_QPT_DRIVER;
    attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
    attr->pd = rail->port->pd;
    return mlx5.mlx5dv_create_qp(rail->port->context, attr, &dc);
}

static struct ibv_qp *create_initiator(ib_rail_t *rail, struct ibv_qp_init_attr *attr)
{
    uint64_t atomics = rail->port->limits.atomic_cap != IBV_ATOMIC_NONE
                           ? IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
                           : 0;
    struct ibv_qp_init_attr_ex extended = {.cap = attr->cap,
                                           .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                           .send_ops_flags = IBV_QP_EX_WITH_SEND |
                                                             IBV_QP_EX_WITH_RDMA_WRITE |
                                                             IBV_QP_EX_WITH_RDMA_READ | atomics};
    struct ibv_qp *qp =
        create_qp(rail, &extended, (struct mlx5dv_dc_init_attr){.dc_type = MLX5DV_DCTYPE_DCI});

    attr->cap = extended.cap;
    return qp;
}

/* Every request signals, since only its completion lets the initiator go. */
static ucs_status_t add_initiator(ib_rail_t *rail, ucs_reason_t *reason)
{
    static const ib_queue_type_t type = {create_initiator,   rc_on_request,    on_room, post,
                                         .signal_period = 1, .depth = RC_DEPTH};
    ib_queue_t *queue = ib_queue_create(rail, &type);
    ucs_status_t status;

    if (queue != NULL && start_initiator(queue)) {
        rail->dc.count++;
        ucs_list_append(&rail->dc.idle, &queue->idle_link);
        return UCS_OK;
    }
    status = ib_fail_errno(reason, rail->port->name, "creating a DC initiator");
    if (queue != NULL) {
        ib_queue_destroy(queue);
    }
    return status;
}

static bool acquire(ib_flow_t *flow)
{
    ib_dc_pool_t *pool = &flow->rail->dc;
    ucs_reason_t reason;
    ucs_status_t status;

    if (flow->queue != NULL) {
        return flow->requests_in_turn < REQUESTS_PER_TURN || ucs_list_is_empty(&pool->waiters);
    }
    if (ucs_list_is_empty(&pool->idle) && pool->count < flow->rail->hub->options->max_initiators &&
        (status = add_initiator(flow->rail, &reason)) != UCS_OK && pool->count == 0) {
        ib_conn_fail(flow->conn, status, reason.text);
    }
    if (ucs_list_is_empty(&pool->idle)) {
        ucs_list_append_once(&pool->waiters, &flow->wait_link);
        return false;
    }
    assign(ucs_container_of(ucs_list_pop(&pool->idle), ib_queue_t, idle_link), flow);
    return true;
}

static ucs_status_t open_pool(ib_rail_t *rail, ucs_reason_t *reason)
{
    const ib_port_t *port = rail->port;
    ib_dc_pool_t *pool = &rail->dc;
    ucs_status_t status;

    ucs_list_init(&pool->idle);
    ucs_list_init(&pool->waiters);
    pool->target = create_qp(rail, &(struct ibv_qp_init_attr_ex){.srq = rail->segment_recvs.shared},
                             (struct mlx5dv_dc_init_attr){.dc_type = MLX5DV_DCTYPE_DCT,
                                                          .dct_access_key = rail->hub->dc_key});
    if (pool->target == NULL || !ib_qp_init(pool->target, port, IBV_QP_ACCESS_FLAGS) ||
        !ib_qp_change(pool->target, receiving_attr(port),
                      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER)) {
        status = ib_fail_errno(reason, port->name, "creating a DC target");
    } else {
        status = add_initiator(rail, reason);
    }
    if (status != UCS_OK) {
        ib_rail_close_dc_target(rail);
    }
    return status;
}

static ucs_status_t open_flow(ib_flow_t *flow, ucs_reason_t *reason)
{
    ucs_status_t status = rc_flow_open_recvs(flow, reason);

    if (status == UCS_OK && flow->rail->dc.target == NULL) {
        status = open_pool(flow->rail, reason);
    }
    flow->own.port.qp_number = status == UCS_OK ? flow->rail->dc.target->qp_num : 0;
    return status;
}

static ucs_status_t connect_flow(ib_flow_t *flow, ucs_reason_t *reason)
{
    (void)reason;
    rc_flow_take_credits(flow);
    return UCS_OK;
}

static void close_flow(ib_flow_t *flow)
{
    rc_flow_close_recvs(flow);
    release_if_idle(flow);
    if (flow->queue != NULL) {
        flow->queue->flow = NULL;
        flow->queue = NULL;
    }
}

static ucs_status_t domain_open(const ucs_config_t *config, uct_domain_t **domain,
                                ucs_reason_t *reason)
{
    static const ib_kind_t kind = {RC_KIND,
                                   .transport = &uct_dc_transport,
                                   .trait = IB_HAS_DC,
                                   .open_flow = open_flow,
                                   .connect_flow = connect_flow,
                                   .close_flow = close_flow,
                                   .is_supported = is_supported,
                                   .acquire_queue = acquire,
                                   .release_queue = release_if_idle};

    return ib_domain_open(&kind, config, domain, reason);
}

const uct_transport_t uct_dc_transport = {DC_IDENTITY, RC_OPERATIONS, .preferred_from = LARGE_JOB,
                                          .domain_open = domain_open};
