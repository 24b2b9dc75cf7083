// One open device with what the double's own tests need on it.
#ifndef VERBS_DOUBLE_TEST_NODE_H
#define VERBS_DOUBLE_TEST_NODE_H

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <vector>

constexpr uint64_t access_key = 0x1122334455667788;
constexpr uint32_t depth = 4;
constexpr uint32_t max_inline = 64;
constexpr uint8_t ipv4_gid_index = 1;
constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint64_t all_operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                                    IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                                    IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;

template <typename T>
T *made(T *object)
{
    if (object == nullptr) {
        throw std::system_error(errno, std::generic_category(), "making a verbs object");
    }
    return object;
}

// The double is made for Soft-RoCE, so cards are left alone.
inline std::vector<ibv_device *> soft_roce_devices()
{
    static ibv_device **list = ibv_get_device_list(nullptr);
    std::vector<ibv_device *> devices;
    for (ibv_device **each = list; each != nullptr && *each != nullptr; each++) {
        if (std::string(ibv_get_device_name(*each)).rfind("rxe", 0) == 0) {
            devices.push_back(*each);
        }
    }
    return devices;
}

struct Node {
    explicit Node(ibv_device *device = soft_roce_devices().front(), int cqe = 4 * depth)
        : context(made(ibv_open_device(device))), pd(made(ibv_alloc_pd(context))),
          channel(made(ibv_create_comp_channel(context))),
          cq(made(ibv_create_cq(context, cqe, nullptr, channel, 0))),
          mr(made(ibv_reg_mr_iova2(pd, words.data(), sizeof(words), address(0),
                                   IBV_ACCESS_LOCAL_WRITE | remote_access)))
    {
        ibv_srq_init_attr attr = {nullptr, {depth, 1}};
        srq = made(ibv_create_srq(pd, &attr));
    }

    Node(const Node &) = delete;

    // A hidden queue pair that was left behind would keep these busy.
    ~Node()
    {
        while (!qps.empty()) {
            destroy(qps.back());
        }
        for (ibv_ah *ah : ahs) {
            EXPECT_EQ(ibv_destroy_ah(ah), 0);
        }
        EXPECT_EQ(ibv_destroy_srq(srq), 0);
        EXPECT_EQ(ibv_destroy_cq(cq), 0);
        EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
        EXPECT_EQ(ibv_dereg_mr(mr), 0);
        EXPECT_EQ(ibv_dealloc_pd(pd), 0);
        EXPECT_EQ(ibv_close_device(context), 0);
    }

    uint64_t address(size_t word) const { return reinterpret_cast<uintptr_t>(&words[word]); }
    ibv_sge sge(size_t word, uint32_t length = 8) const
    {
        return {address(word), length, mr->lkey};
    }

    ibv_ah_attr path_to(const Node &peer) const
    {
        ibv_ah_attr path = {};
        path.is_global = 1;
        path.port_num = 1;
        path.grh.sgid_index = ipv4_gid_index;
        path.grh.hop_limit = 64;
        EXPECT_EQ(ibv_query_gid(peer.context, 1, ipv4_gid_index, &path.grh.dgid), 0);
        return path;
    }

    ibv_ah *ah_to(const Node &peer)
    {
        ibv_ah_attr path = path_to(peer);
        return ahs.emplace_back(made(ibv_create_ah(pd, &path)));
    }

    // Every attribute has a usable value; the mask picks among them.
    void move(ibv_qp *qp, ibv_qp_state state, int mask = 0) const
    {
        ibv_qp_attr attr = {};
        attr.qp_state = state;
        attr.port_num = 1;
        attr.qp_access_flags = access;
        attr.path_mtu = IBV_MTU_1024;
        attr.ah_attr = path_to(*this);
        attr.dest_qp_num = qp->qp_num;
        attr.min_rnr_timer = 12;
        attr.timeout = 13;
        attr.retry_cnt = 5;
        attr.rnr_retry = 7;
        attr.max_rd_atomic = attr.max_dest_rd_atomic = max_rd_atomic;
        EXPECT_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0);
    }

    ibv_qp *create(ibv_qp_type type)
    {
        ibv_qp_init_attr attr = {nullptr, cq, cq, nullptr, {depth, depth, 2, 1, max_inline}, type};
        return qps.emplace_back(made(ibv_create_qp(pd, &attr)));
    }

    // Connected to itself.
    ibv_qp *rc()
    {
        ibv_qp *qp = create(IBV_QPT_RC);
        move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        move(qp, IBV_QPS_RTR,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        move(qp, IBV_QPS_RTS, reliable_rts_mask);
        return qp;
    }

    ibv_qp *ud()
    {
        ibv_qp *qp = create(IBV_QPT_UD);
        move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
        move(qp, IBV_QPS_RTR);
        move(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);
        return qp;
    }

    ibv_qp *create_dc(mlx5dv_dc_type type, uint64_t operations = 0)
    {
        ibv_qp_init_attr_ex attr = {nullptr, cq, cq, nullptr, {}, IBV_QPT_DRIVER};
        mlx5dv_qp_init_attr dv_attr = {MLX5DV_QP_INIT_ATTR_MASK_DC, 0, {type}};
        attr.pd = pd;
        attr.comp_mask = IBV_QP_INIT_ATTR_PD;
        if (operations != 0) {
            attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            attr.send_ops_flags = operations;
            attr.cap = {depth, 0, 2, 0, max_inline};
        }
        if (type == MLX5DV_DCTYPE_DCT) {
            attr.srq = srq;
            dv_attr.dc_init_attr.dct_access_key = access_key;
        }
        return qps.emplace_back(made(mlx5dv_create_qp(context, &attr, &dv_attr)));
    }

    ibv_qp *dct()
    {
        ibv_qp *qp = create_dc(MLX5DV_DCTYPE_DCT);
        move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        EXPECT_EQ(qp->qp_num, 0U);
        move(qp, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
        return qp;
    }

    ibv_qp *start_dci(ibv_qp *qp) const
    {
        move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
        move(qp, IBV_QPS_RTR, IBV_QP_PATH_MTU);
        move(qp, IBV_QPS_RTS, reliable_rts_mask);
        return qp;
    }

    ibv_qp *dci(uint64_t operations = all_operations)
    {
        return start_dci(create_dc(MLX5DV_DCTYPE_DCI, operations));
    }

    void destroy(ibv_qp *qp)
    {
        qps.erase(std::find(qps.begin(), qps.end(), qp));
        EXPECT_EQ(ibv_destroy_qp(qp), 0);
    }

    // To the SRQ unless a queue pair is given. The word's index is the wr_id.
    void receive(size_t word, ibv_qp *qp = nullptr) const
    {
        ibv_sge buffer = sge(word);
        ibv_recv_wr wr = {word, nullptr, &buffer, 1};
        ibv_recv_wr *bad;
        EXPECT_EQ(qp != nullptr ? ibv_post_recv(qp, &wr, &bad) : ibv_post_srq_recv(srq, &wr, &bad),
                  0);
    }

    ibv_wc completion() const
    {
        auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        ibv_wc wc;
        while (ibv_poll_cq(cq, 1, &wc) != 1) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw std::runtime_error("no completion");
            }
        }
        return wc;
    }

    static constexpr int reliable_rts_mask = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                             IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

    std::array<uint64_t, 1024> words = {};
    unsigned access = remote_access;
    uint8_t max_rd_atomic = depth;
    ibv_context *context;
    ibv_pd *pd;
    ibv_comp_channel *channel;
    ibv_cq *cq;
    ibv_mr *mr;
    ibv_srq *srq;
    std::vector<ibv_qp *> qps;
    std::vector<ibv_ah *> ahs;
};

#endif
