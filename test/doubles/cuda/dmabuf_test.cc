// Shows that the two doubles together let Soft-RoCE reach device memory.
#include "../test_node.h"
#include "test_fixture.h"

namespace {

TEST(CudaDouble, SoftRoceWritesThroughADmabuf)
{
    if (soft_roce_devices().empty()) {
        GTEST_SKIP() << "no Soft-RoCE device";
    }
    on_gpu([](Gpu &) {
        constexpr int access = IBV_ACCESS_LOCAL_WRITE | remote_access;
        Node node;
        VirtualMemory memory(2);
        CUdeviceptr start = memory.base + granule - page;
        CUdeviceptr across_mappings = start + page - 4;
        int fd;
        must(cuMemGetHandleForAddressRange(&fd, start, 2 * page,
                                           CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
        EXPECT_EQ(ibv_reg_dmabuf_mr(node.pd, page - 4, 8, start, fd, access), nullptr);
        EXPECT_EQ(ibv_reg_dmabuf_mr(node.pd, page, 2 * page, start, fd, access), nullptr);
        ibv_mr *mr = made(ibv_reg_dmabuf_mr(node.pd, page - 4, 8, across_mappings, fd, access));
        close(fd);

        node.words[0] = 0x1122334455667788;
        ibv_sge sge = node.sge(0);
        ibv_send_wr wr = {1, nullptr, &sge, 1, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED};
        ibv_send_wr *bad;
        wr.wr.rdma = {across_mappings, mr->rkey};
        EXPECT_EQ(ibv_post_send(node.rc(), &wr, &bad), 0);
        EXPECT_EQ(node.completion().status, IBV_WC_SUCCESS);
        EXPECT_EQ(read_word(across_mappings), node.words[0]);
        EXPECT_EQ(ibv_dereg_mr(mr), 0);
    });
}

} // namespace
