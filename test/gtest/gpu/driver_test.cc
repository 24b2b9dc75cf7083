// How the library treats the driver, its contexts and its failures; and the settings for that.
#include "gpu.h"

#include <poll.h>
#include <thread>

namespace {

const Settings SHARING = {{"TLS", "sm,cuda"}};

Settings with(Settings settings, const Settings &more)
{
    settings.insert(more.begin(), more.end());
    return settings;
}

bool driver_is_loaded()
{
    return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

// A worker that sends to itself.
struct Loop : Peer {
    explicit Loop(const Settings &settings = {})
        : Peer({settings, DATA_FEATURES | UCP_FEATURE_WAKEUP}), ep(connect(address(), &failure))
    {
    }

    ucs_status_t move(Memory &from, Memory &to, const Param &param = {})
    {
        void *send = ucp_tag_send_nbx(ep, from.data(), from.size, 1, &param);

        if (UCS_PTR_IS_ERR(send)) {
            return UCS_PTR_STATUS(send);
        }
        ucs_status_t status =
            wait(ucp_tag_recv_nbx(worker, to.data(), to.size, 1, FULL_MASK, Param().get()));
        wait(send);
        return status;
    }

    bool moves(Kind from_kind, Kind to_kind, size_t size = 3 * MiB)
    {
        Memory from(from_kind, pattern(size));
        Memory to(to_kind, size);

        return move(from, to) == UCS_OK && to.text() == pattern(size);
    }

    Failure failure;
    ucp_ep_h ep;
};

void with_gpu(const std::function<void()> &body)
{
    in_child([&] {
        start_gpu();
        body();
    });
}

std::string route_of(Side &side, Kind from, Kind to)
{
    return log_of([&] { side.cross(from, to, MiB); });
}

} // namespace

TEST(GpuDriver, AProgramThatDoesNotLoadItNeverGetsIt)
{
    in_child([] {
        EXPECT_TRUE(Loop().moves(HOST, HOST));
        EXPECT_FALSE(driver_is_loaded());
    });
}

TEST(GpuDriver, ItIsNoticedHoweverLateAndNoContextIsMade)
{
    in_child([] {
        Loop loop;

        EXPECT_TRUE(loop.moves(HOST, HOST, 8));
        EXPECT_NE(dlopen("libanl.so.1", RTLD_NOW), nullptr);
        EXPECT_TRUE(loop.moves(HOST, HOST, 8));
        DRIVER(cuInit);
        EXPECT_TRUE(loop.moves(HOST, HOST, 8));
        CU(cuInit, 0);
        EXPECT_TRUE(loop.moves(HOST, HOST));
        unsigned flags = 0;
        int is_active = 1;
        CU(cuDevicePrimaryCtxGetState, 0, &flags, &is_active);
        EXPECT_EQ(is_active, 0);
        start_gpu();
        EXPECT_TRUE(loop.moves(DEVICE, DEVICE, 8));
    });
}

TEST(GpuDriver, EveryMixMovesWithinAProcessFromAThreadWithNoContext)
{
    with_gpu([] {
        for (Kind from_kind : {HOST, DEVICE, MANAGED, PRIVATE_POOL, SEGMENTS}) {
            for (Kind to_kind : {HOST, DEVICE, MANAGED, PRIVATE_POOL}) {
                Memory from(from_kind, pattern(3 * MiB));
                Memory to(to_kind, from.size);

                std::thread([&] {
                    CUcontext current = nullptr;

                    EXPECT_EQ(Loop().move(from, to), UCS_OK);
                    CU(cuCtxGetCurrent, &current);
                    EXPECT_EQ(current, nullptr);
                    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
                    CU(cuThreadExchangeStreamCaptureMode, &mode);
                    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
                }).join();
                EXPECT_TRUE(to.text() == from.text()) << from_kind << " to " << to_kind;
            }
        }
    });
}

TEST(GpuDriver, AWorkerOutlastsAContextThatIsReset)
{
    with_gpu([] {
        Loop loop;

        for (int round = 0; round < 2; round++) {
            EXPECT_TRUE(loop.moves(DEVICE, HOST));
            CU(cuDevicePrimaryCtxReset, 0);
            start_gpu();
        }
    });
}

TEST(GpuDriver, WhatCannotBeMovedIsRefused)
{
    with_gpu([] {
        Memory device(DEVICE, 8);
        Memory host(HOST, 8);
        Param said_to_be_gpu = Param().with(UCP_OP_ATTR_FIELD_MEMORY_TYPE);
        Loop loop;
        auto refusal = [](const std::function<ucs_status_t()> &call) {
            return log_of([&] { EXPECT_NE(call(), UCS_OK); });
        };

        said_to_be_gpu.memory_type = UCS_MEMORY_TYPE_CUDA;
        EXPECT_CONTAINS(refusal([&] { return loop.move(host, host, said_to_be_gpu); }),
                        "said to be GPU memory");
        EXPECT_EQ(loop.move(device, host, said_to_be_gpu), UCS_OK);
        EXPECT_CONTAINS(refusal([&] {
                            return Loop(Settings{{"TLS", "^cuda"}}).move(device, host);
                        }),
                        "rules out cuda_copy");
        EXPECT_CONTAINS(
            refusal([&] {
                return wait(ucp_tag_send_nbx(loop.ep, device.data(), 8 * MiB, 1, Param().get()));
            }),
            "past the end");
        EXPECT_CONTAINS(
            refusal([&] {
                return wait(ucp_am_send_nbx(loop.ep, 0, device.data(), 8, "", 0, Param().get()));
            }),
            "header must be in host memory");
        EXPECT_CONTAINS(refusal([&] {
                            return wait(ucp_atomic_op_nbx(
                                loop.ep, UCP_ATOMIC_OP_ADD, device.data(), 1, 0, nullptr,
                                Param().with_type(ucp_dt_make_contig(8)).get()));
                        }),
                        "must be in host memory");
    });
}

TEST(GpuDriver, ACopyThatFailsGivesAnErrorAndLeavesNothing)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    with_gpu([] {
        for (const char *call : {"cuMemcpyAsync", "cuEventRecord", "cuMemHostRegister",
                                 "cuStreamCreateWithPriority"}) {
            Memory from(DEVICE, 3 * MiB);
            Memory to(HOST, from.size);
            unsigned long before = count_of("live_objects");

            setenv("CUDA_DOUBLE_FAIL", call, 1);
            EXPECT_CONTAINS(log_of([&] { EXPECT_NE(Loop().move(from, to), UCS_OK) << call; }),
                            "CUDA error");
            unsetenv("CUDA_DOUBLE_FAIL");
            EXPECT_EQ(count_of("live_objects"), before) << call;
        }
    });
}

TEST(GpuDriver, TheEndOfACopyWakesASleeper)
{
    ONLY_ON_THE_DOUBLE("make a copy slow");
    with_gpu([] {
        Loop loop;
        Memory from(DEVICE, pattern(MiB));
        Memory to(DEVICE, MiB);
        pollfd events{-1, POLLIN, 0};
        int naps = 0;

        setenv("CUDA_DOUBLE_DELAY_US", "50000", 1);
        require(ucp_worker_get_efd(loop.worker, &events.fd));
        void *send = ucp_tag_send_nbx(loop.ep, from.data(), MiB, 1, Param().get());
        void *receive = ucp_tag_recv_nbx(loop.worker, to.data(), MiB, 1, FULL_MASK, Param().get());
        repeat_until([&] { return ucp_request_check_status(receive) != UCS_INPROGRESS; },
                     [&] {
                         if (ucp_worker_progress(loop.worker) == 0 &&
                             ucp_worker_arm(loop.worker) == UCS_OK) {
                             naps += poll(&events, 1, -1);
                         }
                     });
        EXPECT_EQ(wait(receive), UCS_OK);
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_EQ(static_cast<unsigned long>(naps), count_of("cuLaunchHostFunc"));
        EXPECT_GT(naps, 0);
    });
}

TEST(GpuDriver, ARegionCanBeAllocatedAndSparesTheQuery)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    with_gpu([] {
        for (bool is_cached : {true, false}) {
            Loop loop({{"MEMTYPE_CACHE", is_cached ? "y" : "n"},
                       {"CUDA_HIGH_PRIORITY", is_cached ? "n" : "y"}});
            ucp_mem_map_params_t params{UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                            UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                            UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                        nullptr,
                                        8,
                                        UCP_MEM_MAP_ALLOCATE,
                                        0,
                                        UCS_MEMORY_TYPE_CUDA};
            ucp_mem_attr_t attr{UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE};
            ucp_mem_h memh = nullptr;

            EXPECT_TRUE(loop.moves(DEVICE, DEVICE, 8));
            require(ucp_mem_map(loop.context, &params, &memh));
            require(ucp_mem_query(memh, &attr));
            EXPECT_EQ(attr.mem_type, UCS_MEMORY_TYPE_CUDA);
            unsigned long queries = count_of("cuPointerGetAttributes");
            EXPECT_EQ(wait(ucp_tag_send_nbx(loop.ep, attr.address, 8, 2, Param().get())), UCS_OK);
            EXPECT_EQ(count_of("cuPointerGetAttributes") == queries, is_cached);
            EXPECT_EQ(count_of("high_priority_streams") == 0, is_cached);
            require(ucp_mem_unmap(loop.context, memh));
        }
        EXPECT_EQ(count_of("live_objects"), 0U);
    });
}

TEST(GpuDriver, AFolderCanBeNamed)
{
    ONLY_ON_THE_DOUBLE("be found in a known folder");
    in_child([] {
        EXPECT_CONTAINS(
            log_of([] {
                EXPECT_THROW(Loop(Settings{{"CUDA_PATH", "/nonexistent"}}), std::runtime_error);
            }),
            "UCX_CUDA_PATH=/nonexistent");
        Loop loop(Settings{{"CUDA_PATH", getenv("TEST_CUDA_DOUBLE")}});
        EXPECT_TRUE(driver_is_loaded());
    });
}

TEST(GpuRoute, ProtoInfoNamesEachAndWhyNoBetterOne)
{
    in_two_processes(with(SHARING, {{"PROTO_INFO", "y"}}), [](Side &side) {
        for (auto [from, to, text] :
             {std::tuple{DEVICE, DEVICE, "shared by cuda_ipc"},
              {MANAGED, DEVICE, "staged through host memory; managed memory has no IPC"},
              {SEGMENTS, DEVICE, "shared by cuda_ipc"},
              {PRIVATE_POOL, DEVICE, "staged through host memory; its pool"},
              {POOL, DEVICE, "shared by cuda_ipc"},
              {PRIVATE_SEGMENTS, DEVICE, "not created as shareable"},
              {DEVICE, HOST, "needs GPU memory at both ends"}}) {
            std::string log = route_of(side, from, to);

            EXPECT_TRUE(side.is_first ? contains(log, text) : !contains(log, "cannot be mapped"))
                << log;
        }
    });
    in_two_processes(
        with(SHARING, {{"PROTO_INFO", "y"}, {"RNDV_FRAG_MEM_TYPES", "host,cuda"}}), [](Side &side) {
            EXPECT_EQ(contains(route_of(side, MANAGED, DEVICE), "through device memory"),
                      side.is_first);
        });
}

TEST(GpuRoute, AHandleThatCannotBeOpenedStepsDown)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    in_two_processes(with(SHARING, {{"PROTO_INFO", "y"}}), [](Side &side) {
        setenv("CUDA_DOUBLE_FAIL", "cuIpcOpenMemHandle", 1);
        EXPECT_CONTAINS(route_of(side, DEVICE, DEVICE),
                        side.is_first ? "shared" : "cannot be mapped here");
        EXPECT_EQ(contains(route_of(side, DEVICE, DEVICE), "could not map such memory"),
                  side.is_first);
    });
}

TEST(GpuRoute, APoolIsOpenedOnceUnlessTheCacheIsOff)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    for (bool is_cached : {true, false}) {
        in_two_processes(
            with(SHARING, {{"CUDA_IPC_CACHE", is_cached ? "y" : "n"}}), [&](Side &side) {
                Memory pool(DEVICE, pattern(4 * MiB, side.is_first));

                for (size_t at = 0; at < pool.size; at += MiB) {
                    EXPECT_EQ(wait(side.is_first
                                       ? ucp_tag_send_nbx(side.ep, pool.data() + at, MiB, 1,
                                                          Param().get())
                                       : ucp_tag_recv_nbx(side.peer.worker, pool.data() + at, MiB,
                                                          1, FULL_MASK, Param().get())),
                              UCS_OK);
                }
                EXPECT_TRUE(pool.text() == pattern(pool.size, 1));
                EXPECT_EQ(count_of("cuIpcOpenMemHandle"), side.is_first ? 0U : is_cached ? 1U : 4U);
                side.exchange();
                wait(side.peer.start_close(std::exchange(side.ep, nullptr),
                                           UCP_EP_CLOSE_FLAG_FORCE));
                EXPECT_EQ(count_of("open_ipc_mappings"), 0U);
            });
    }
}

TEST(GpuRoute, FragmentsHaveTheirSize)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    in_two_processes({{"TLS", "tcp"}, {"RNDV_FRAG_SIZE", "host:64K, cuda:4M"}}, [](Side &side) {
        side.cross(DEVICE, DEVICE, 2 * MiB);
        EXPECT_EQ(count_of("cuMemcpyAsync"), 32U);
        EXPECT_LE(count_of("cuMemHostRegister"), 8U);
    });
}

TEST(GpuDirect, AnAllocationIsRegisteredWholeAndOnceUnlessToldOtherwise)
{
    ONLY_IN_GUEST();
    for (auto [name, value, count, length] :
         {std::tuple{"TLS", "rc", 1U, "length=4194305"},
          {"MEMTYPE_REG_WHOLE_ALLOC_TYPES", "host", 2U, "length=262144"},
          {"CUDA_COPY_MAX_REG_RATIO", "0.00001", 2U, "length=262144"},
          {"IB_GPU_DIRECT_RDMA", "n", 0U, "reg_dmabuf_mr"}}) {
        with_gpu([settings = with({{name, value}}, {{"TLS", "rc"}, {"NET_DEVICES", "rxe0"}}),
                  times = count, text = length] {
            Loop loop(settings);
            Memory pool(DEVICE, pattern(4 * MiB));
            std::string got(256 * KiB, '\0');

            EXPECT_EQ(
                occurrences(verbs_of([&] {
                                for (size_t at : {size_t{0}, MiB, MiB}) {
                                    void *send = ucp_tag_send_nbx(loop.ep, pool.data() + at,
                                                                  got.size(), 1, Param().get());

                                    EXPECT_TRUE(receive(loop.worker, got.size(), 1) ==
                                                pattern(pool.size).substr(at, got.size()));
                                    EXPECT_EQ(wait(send), UCS_OK);
                                }
                            }),
                            times > 0 ? std::string("reg_dmabuf_mr device=rxe0 ") + text : text),
                times);
        });
    }
}

TEST(GpuDirect, WithoutDmaBufOrAPeerModuleMemoryIsStaged)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        setenv("CUDA_DOUBLE_DMABUF", "n", 1);
        Loop loop({{"TLS", "rc"}, {"NET_DEVICES", "rxe0"}, {"IB_GPU_DIRECT_RDMA", "y"}});

        EXPECT_CONTAINS(log_of([&] { EXPECT_TRUE(loop.moves(DEVICE, DEVICE, MiB)); }),
                        "neither dma-buf nor a peer memory module");
    });
}
