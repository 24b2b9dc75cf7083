// Shows that the verbs double carries DC, and that it aborts on what it should.
#include "test_child.h"
#include "test_node.h"

#include <poll.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <thread>

namespace {

class VerbsDouble : public testing::Test {
protected:
    void SetUp() override
    {
        if (soft_roce_devices().empty()) {
            GTEST_SKIP() << "no Soft-RoCE device";
        }
        setenv("VERBS_DOUBLE_DC", "y", 1);
    }
};

// A DCI and the target of its next request.
struct Sender {
    Sender(ibv_qp *dci, ibv_ah *path, const ibv_qp *dct)
        : qp(ibv_qp_to_qp_ex(dci)), ah(path), dct_number(dct->qp_num)
    {
    }

    ibv_qp_ex *next(uint64_t wr_id, unsigned flags = IBV_SEND_SIGNALED) const
    {
        qp->wr_id = wr_id;
        qp->wr_flags = flags;
        return qp;
    }

    void aim() const
    {
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah, dct_number, key);
    }

    void aim_with(ibv_sge sge) const
    {
        aim();
        ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
    }

    void keepalive(uint64_t wr_id, unsigned flags = IBV_SEND_SIGNALED) const
    {
        ibv_wr_start(qp);
        ibv_wr_rdma_write(next(wr_id, flags), 0, 0);
        aim();
        ibv_wr_set_sge_list(qp, 0, nullptr);
        EXPECT_EQ(ibv_wr_complete(qp), 0);
    }

    ibv_qp_ex *qp;
    ibv_ah *ah;
    uint32_t dct_number;
    uint64_t key = access_key;
};

void expect_completion(const Node &node, const ibv_qp *qp, uint64_t wr_id,
                       ibv_wc_status status = IBV_WC_SUCCESS)
{
    ibv_wc wc = node.completion();
    EXPECT_EQ(wc.status, status) << "request " << wr_id;
    EXPECT_EQ(wc.wr_id, wr_id);
    EXPECT_EQ(wc.qp_num, qp->qp_num);
}

void post(Node &node, ibv_qp *qp, std::vector<ibv_sge> sges, unsigned flags = 0,
          ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE)
{
    ibv_send_wr wr = {1, nullptr, sges.data(), static_cast<int>(sges.size()), opcode, flags};
    ibv_send_wr *bad;
    if (qp->qp_type == IBV_QPT_UD) {
        wr.wr.ud = {node.ah_to(node), qp->qp_num, 0};
    } else {
        wr.wr.rdma = {node.address(0), node.mr->rkey};
    }
    EXPECT_EQ(ibv_post_send(qp, &wr, &bad), 0);
}

void repeat(uint32_t count, const std::function<void()> &action)
{
    for (uint32_t i = 0; i < count; i++) {
        action();
    }
}

ptrdiff_t open_files()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class Dc : public VerbsDouble {
protected:
    void SetUp() override
    {
        VerbsDouble::SetUp();
        if (!IsSkipped()) {
            near.emplace(soft_roce_devices().front());
            far.emplace(soft_roce_devices().back());
            dci = near->dci();
            dct = far->dct();
            sender.emplace(dci, near->ah_to(*far), dct);
        }
    }

    void recover()
    {
        near->move(dci, IBV_QPS_RESET);
        near->start_dci(dci);
    }

    std::optional<Node> near;
    std::optional<Node> far;
    std::optional<Sender> sender;
    ibv_qp *dci = nullptr;
    ibv_qp *dct = nullptr;
};

TEST_F(Dc, SendCopiesInlineDataAtTheCallAndWakesTheTarget)
{
    uint32_t halves[] = {0x11111111, 0x22222222};
    ibv_data_buf pieces[] = {{&halves[0], 4}, {nullptr, 0}, {&halves[1], 4}};
    far->receive(3);
    ASSERT_EQ(ibv_req_notify_cq(far->cq, 0), 0);

    ibv_wr_start(sender->qp);
    ibv_wr_send(sender->next(7));
    sender->aim();
    ibv_wr_set_inline_data_list(sender->qp, 3, pieces);
    uint64_t sent;
    memcpy(&sent, halves, sizeof(sent));
    halves[0] = 0;
    ASSERT_EQ(ibv_wr_complete(sender->qp), 0);

    pollfd event = {far->channel->fd, POLLIN};
    EXPECT_EQ(poll(&event, 1, 20000), 1);
    expect_completion(*near, dci, 7);
    near->destroy(dci);
    expect_completion(*far, dct, 3);
    EXPECT_EQ(far->words[3], sent);
}

TEST_F(Dc, OneBatchCarriesWriteReadAndBothAtomics)
{
    uint32_t rkey = far->mr->rkey;
    near->words[0] = 10;
    far->words = {0, 21, 32, 43};

    ibv_wr_start(sender->qp);
    ibv_wr_rdma_write(sender->next(0, 0), rkey, far->address(0));
    sender->aim_with(near->sge(0));
    ibv_wr_rdma_read(sender->next(1, 0), rkey, far->address(1));
    sender->aim_with(near->sge(1));
    ibv_wr_atomic_fetch_add(sender->next(2, 0), rkey, far->address(2), 100);
    sender->aim_with(near->sge(2));
    ibv_wr_atomic_cmp_swp(sender->next(3), rkey, far->address(3), 43, 200);
    sender->aim_with(near->sge(3));
    ASSERT_EQ(ibv_wr_complete(sender->qp), 0);

    expect_completion(*near, dci, 3);
    EXPECT_EQ(near->words, (decltype(near->words){10, 21, 32, 43}));
    EXPECT_EQ(far->words, (decltype(far->words){10, 21, 132, 200}));
}

TEST_F(Dc, AnAbortedBatchPostsNothing)
{
    ibv_wr_start(sender->qp);
    ibv_wr_rdma_read(sender->next(1), far->mr->rkey, far->address(0));
    sender->aim_with(near->sge(0));
    ibv_wr_abort(sender->qp);
    sender->keepalive(2);
    expect_completion(*near, dci, 2);
}

TEST_F(Dc, OneDciAlternatesBetweenTargets)
{
    Sender to_self(dci, near->ah_to(*near), near->dct());
    for (uint64_t i = 0; i < 3 * depth; i++) {
        const Node &target = i % 2 == 0 ? *far : *near;
        const Sender &route = i % 2 == 0 ? *sender : to_self;
        ibv_wr_start(route.qp);
        ibv_wr_atomic_fetch_add(route.next(i), target.mr->rkey, target.address(1), i);
        route.aim_with(near->sge(0));
        ASSERT_EQ(ibv_wr_complete(route.qp), 0);
        expect_completion(*near, dci, i);
    }
    EXPECT_EQ(far->words[1], 0U + 2 + 4 + 6 + 8 + 10);
    EXPECT_EQ(near->words[1], 1U + 3 + 5 + 7 + 9 + 11);
}

TEST_F(Dc, ADestroyedTargetFailsTheWholeDciUntilItIsReset)
{
    ibv_qp *doomed = far->dct();
    Sender to_doomed(dci, sender->ah, doomed);
    to_doomed.keepalive(1);
    expect_completion(*near, dci, 1);
    far->destroy(doomed);

    // Once on the old link, and once at first contact.
    repeat(2, [&] {
        to_doomed.keepalive(2);
        expect_completion(*near, dci, 2, IBV_WC_RETRY_EXC_ERR);
        sender->keepalive(3, 0);
        expect_completion(*near, dci, 3, IBV_WC_WR_FLUSH_ERR);
        recover();
        sender->keepalive(4);
        expect_completion(*near, dci, 4);
    });
}

TEST_F(Dc, AWrongKeyGetsNoAnswer)
{
    sender->key++;
    sender->keepalive(1);
    expect_completion(*near, dci, 1, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Dc, TheTargetsAccessFlagsHold)
{
    far->access = IBV_ACCESS_REMOTE_READ;
    Sender to_read_only(dci, sender->ah, far->dct());
    near->words[0] = 1;
    ibv_wr_start(to_read_only.qp);
    ibv_wr_rdma_write(to_read_only.next(1), far->mr->rkey, far->address(0));
    to_read_only.aim_with(near->sge(0));
    ASSERT_EQ(ibv_wr_complete(to_read_only.qp), 0);
    expect_completion(*near, dci, 1, IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(far->words[0], 0U);
}

TEST_F(Dc, ErrFlushesWithOrWithoutATarget)
{
    near->move(dci, IBV_QPS_ERR);
    sender->keepalive(1, 0);
    expect_completion(*near, dci, 1, IBV_WC_WR_FLUSH_ERR);
    recover();

    // With no receive posted, the send stays outstanding.
    ibv_wr_start(sender->qp);
    ibv_wr_send(sender->next(2, 0));
    sender->aim_with(near->sge(0));
    ASSERT_EQ(ibv_wr_complete(sender->qp), 0);
    near->move(dci, IBV_QPS_ERR);
    expect_completion(*near, dci, 2, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Dc, ResetDropsCompletionsAndReleasesBothEnds)
{
    ptrdiff_t before = open_files();
    ASSERT_EQ(ibv_req_notify_cq(near->cq, 0), 0);
    sender->keepalive(1);
    pollfd event = {near->channel->fd, POLLIN};
    ASSERT_EQ(poll(&event, 1, 20000), 1);
    EXPECT_EQ(open_files(), before + 2);

    recover();
    ibv_wc wc;
    EXPECT_EQ(ibv_poll_cq(near->cq, 1, &wc), 0);
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (open_files() > before && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
    }
    EXPECT_EQ(open_files(), before);
}

TEST_F(Dc, AForkedChildReachesItsParent)
{
    auto add_from_child = [&] {
        Node child;
        Sender to_parent(child.dci(), child.ah_to(*far), dct);
        ibv_wr_start(to_parent.qp);
        ibv_wr_atomic_fetch_add(to_parent.next(1), far->mr->rkey, far->address(0), 5);
        to_parent.aim_with(child.sge(0));
        ibv_wr_complete(to_parent.qp);
        _exit(child.completion().status);
    };
    EXPECT_EQ(Child(add_from_child).wait(), 0);
    EXPECT_EQ(far->words[0], 5U);
}

TEST_F(Dc, AKilledTargetGivesRetryExceeded)
{
    {
        Child child([] {
            Node target(soft_roce_devices().back());
            fprintf(stderr, "%u\n", target.dct()->qp_num);
            pause();
        });
        sender->dct_number = std::stoul(child.read_line());
        sender->keepalive(1);
        expect_completion(*near, dci, 1);
    }
    sender->keepalive(2);
    expect_completion(*near, dci, 2, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Dc, NodesComeAndGoInSeveralThreads)
{
    constexpr uint32_t visits = 5;
    ptrdiff_t before = open_files();
    ibv_qp *shared_dct = far->dct();
    auto visit = [&] {
        Node node;
        Sender to_far(node.dci(), node.ah_to(*far), shared_dct);
        node.dct();
        ibv_wr_start(to_far.qp);
        ibv_wr_atomic_fetch_add(to_far.next(1), far->mr->rkey, far->address(0), 1);
        to_far.aim_with(node.sge(0));
        ASSERT_EQ(ibv_wr_complete(to_far.qp), 0);
        expect_completion(node, &to_far.qp->qp_base, 1);
    };
    std::thread other([&] { repeat(visits, visit); });
    repeat(visits, visit);
    other.join();
    far->destroy(shared_dct);
    EXPECT_EQ(far->words[0], 2 * visits);
    EXPECT_EQ(open_files(), before);
}

TEST_F(VerbsDouble, DcIsOfferedOnlyOnRequest)
{
    EXPECT_TRUE(mlx5dv_is_supported(soft_roce_devices().front()));
    unsetenv("VERBS_DOUBLE_DC");
    EXPECT_FALSE(mlx5dv_is_supported(soft_roce_devices().front()));
}

TEST_F(VerbsDouble, APolledCompletionFreesEarlierSlotsAndErrFlushes)
{
    Node node;
    ibv_qp *qp = node.rc();
    repeat(2 * depth, [&] {
        repeat(depth - 1, [&] { post(node, qp, {node.sge(1)}); });
        post(node, qp, {node.sge(1)}, IBV_SEND_SIGNALED);
        expect_completion(node, qp, 1);
    });
    node.receive(9, qp);
    node.move(qp, IBV_QPS_ERR);
    expect_completion(node, qp, 9, IBV_WC_WR_FLUSH_ERR);
    post(node, qp, {node.sge(1)});
    expect_completion(node, qp, 1, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(VerbsDouble, QueriesReportTheCapacitiesThatWereAskedFor)
{
    Node node;
    ibv_qp_attr attr;
    ibv_qp_init_attr init_attr;
    ASSERT_EQ(ibv_query_qp(node.rc(), &attr, IBV_QP_CAP, &init_attr), 0);
    EXPECT_EQ(attr.cap.max_send_wr, depth);
    EXPECT_EQ(init_attr.cap.max_send_sge, 2U);
    EXPECT_EQ(node.cq->cqe, static_cast<int>(4 * depth));
}

TEST_F(VerbsDouble, BothPortQueriesReportTheLoweredLimit)
{
    Node node;
    ibv_port_attr by_macro = {};
    ibv_port_attr by_symbol = {};
    setenv("VERBS_DOUBLE_MAX_MSG", "5000", 1);
    EXPECT_EQ(ibv_query_port(node.context, 1, &by_macro), 0);
    int error =
        (ibv_query_port)(node.context, 1, reinterpret_cast<_compat_ibv_port_attr *>(&by_symbol));
    unsetenv("VERBS_DOUBLE_MAX_MSG");
    EXPECT_EQ(error, 0);
    EXPECT_EQ(by_macro.max_msg_sz, 5000U);
    EXPECT_EQ(by_symbol.max_msg_sz, 5000U);
}

TEST_F(VerbsDouble, TheTraceShowsTheCallersCallsAlone)
{
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("verbs-trace-" + std::to_string(getpid()));
    setenv("VERBS_DOUBLE_TRACE", path.c_str(), 1);
    Node node;
    ibv_qp *dct = node.dct();
    ibv_qp *dci = node.dci();
    Sender(dci, node.ah_to(node), dct).keepalive(1);
    node.move(dci, IBV_QPS_ERR);
    node.move(dci, IBV_QPS_RESET);
    unsetenv("VERBS_DOUBLE_TRACE");

    std::ifstream file(path);
    std::string device = ibv_get_device_name(node.context->device);
    std::string expected = "reg_mr device=" + device + " length=8192 access=15\n";
    expected += "create_dct\n"
                "modify_qp state=1 pkey_index=0\n"
                "modify_qp state=2 sl=0 traffic_class=0\n"
                "create_dci\n"
                "modify_qp state=1 pkey_index=0\n"
                "modify_qp state=2\n"
                "modify_qp state=3 timeout=13 retry_cnt=5\n";
    expected += "create_ah device=" + device + " sl=0 traffic_class=0 sgid_index=1\n";
    expected += "modify_qp state=6\nmodify_qp state=0\ndci_reset\n";
    EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}), expected);
    std::filesystem::remove(path);
}

// The rule is broken in a child, on a device that the child opens.
void expect_refusal(const std::string &reason, const std::function<void(Node &)> &misuse)
{
    Child child([&] {
        Node node;
        misuse(node);
    });
    std::string line = child.read_line();
    int status = child.wait();
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT) << reason;
    EXPECT_TRUE(line.rfind("verbs double: ", 0) == 0 && line.find(reason) != std::string::npos)
        << "expected \"" << reason << "\" in \"" << line << '"';
}

TEST_F(VerbsDouble, OverrunsAbort)
{
    expect_refusal("send queue overrun", [](Node &node) {
        ibv_qp *qp = node.rc();
        repeat(depth + 1, [&] { post(node, qp, {node.sge(1)}, IBV_SEND_SIGNALED); });
    });
    expect_refusal("receive queue overrun", [](Node &node) {
        ibv_qp *qp = node.ud();
        repeat(depth + 1, [&] { node.receive(0, qp); });
    });
    expect_refusal("shared receive queue overrun",
                   [](Node &node) { repeat(depth + 1, [&] { node.receive(0); }); });
    expect_refusal("completion queue overrun: 5 requests", [](Node &node) {
        Node small(node.context->device, depth);
        repeat(depth, [&] { small.receive(0); });
        small.dct();
        post(small, small.rc(), {small.sge(1)});
    });
}

TEST_F(VerbsDouble, BadRequestsAbort)
{
    expect_refusal("inline data", [](Node &node) {
        post(node, node.rc(), {node.sge(0, max_inline + 1)}, IBV_SEND_INLINE);
    });
    expect_refusal("3 SGEs", [](Node &node) {
        post(node, node.rc(), {node.sge(0), node.sge(1), node.sge(2)});
    });
    expect_refusal("length 0", [](Node &node) { post(node, node.rc(), {node.sge(0, 0)}); });
    expect_refusal("before RTS", [](Node &node) { post(node, node.create(IBV_QPT_RC), {}); });
    expect_refusal("above max_msg_sz 100", [](Node &node) {
        setenv("VERBS_DOUBLE_MAX_MSG", "100", 1);
        post(node, node.rc(), {node.sge(0, 101)});
    });
    expect_refusal("active MTU",
                   [](Node &node) { post(node, node.ud(), {node.sge(0, 4097)}, 0, IBV_WR_SEND); });
    expect_refusal("max_rd_atomic 0", [](Node &node) {
        node.max_rd_atomic = 0;
        post(node, node.rc(), {node.sge(0)}, 0, IBV_WR_RDMA_READ);
    });
    expect_refusal("address handle destroyed", [](Node &node) {
        post(node, node.ud(), {node.sge(0)}, 0, IBV_WR_SEND);
        ibv_destroy_ah(node.ahs.back());
    });
}

TEST_F(VerbsDouble, MisuseOfDcAborts)
{
    auto loop_back = [](Node &node, uint64_t operations = all_operations) {
        return Sender(node.dci(operations), node.ah_to(node), node.dct());
    };
    expect_refusal("comp_mask",
                   [](Node &node) { node.create_dc(MLX5DV_DCTYPE_DCT, all_operations); });
    expect_refusal("must not have 0x8", [](Node &node) {
        node.move(node.create_dc(MLX5DV_DCTYPE_DCI, all_operations), IBV_QPS_INIT,
                  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    });
    expect_refusal("DCT cannot go", [](Node &node) { node.move(node.dct(), IBV_QPS_ERR); });
    expect_refusal("DCI cannot go from state 0", [](Node &node) {
        node.move(node.create_dc(MLX5DV_DCTYPE_DCI, all_operations), IBV_QPS_ERR);
    });
    expect_refusal("send_ops_flags",
                   [&](Node &node) { loop_back(node, IBV_QP_EX_WITH_SEND).keepalive(1); });
    expect_refusal("without mlx5dv_wr_set_dc_addr", [&](Node &node) {
        Sender sender = loop_back(node);
        sender.keepalive(1);
        ibv_wr_start(sender.qp);
        ibv_wr_send(sender.qp);
        ibv_wr_set_sge_list(sender.qp, 0, nullptr);
        ibv_wr_complete(sender.qp);
    });
    expect_refusal("DCI send queue overrun", [&](Node &node) {
        Sender sender = loop_back(node);
        repeat(depth + 1, [&] { sender.keepalive(1, 0); });
    });
    expect_refusal("another target", [&](Node &node) {
        Sender sender = loop_back(node);
        sender.keepalive(1);
        sender.dct_number = node.dct()->qp_num;
        sender.keepalive(2);
    });
}

} // namespace
