// How the library treats the driver, its contexts and its failures; and the settings for that.
#include "gpu.h"

#include <future>
#include <link.h>
#include <poll.h>
#include <thread>

namespace {

bool driver_is_loaded()
{
    return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

// Loads a copy of the double in which the call has another name.
void load_double_without(const std::string &call)
{
    std::ifstream original(std::string(getenv("TEST_CUDA_DOUBLE")) + "/libcuda.so.1");
    std::string bytes{std::istreambuf_iterator<char>(original), {}};
    std::string copy =
        std::filesystem::temp_directory_path() / ("libcuda.so.1." + std::to_string(getpid()));

    for (size_t at = bytes.find(call); at != std::string::npos; at = bytes.find(call, at)) {
        bytes[at] = 'x';
    }
    std::ofstream(copy) << bytes;
    EXPECT_NE(dlopen(copy.c_str(), RTLD_NOW), nullptr) << dlerror();
    std::filesystem::remove(copy);
}

// A process that has started the driver cannot fork, so a child asks.
bool has_two_gpus()
{
    pid_t child = fork();
    int status = 0;
    int count = 0;

    if (child == 0) {
        _exit(DRIVER(cuInit)(0) == CUDA_SUCCESS &&
                      DRIVER(cuDeviceGetCount)(&count) == CUDA_SUCCESS && count > 1
                  ? 0
                  : 1);
    }
    return waitpid(child, &status, 0) == child && status == 0;
}

} // namespace

TEST(GpuDriver, AHostWithoutADeviceNeverGetsIt)
{
    ONLY_ON_THE_DOUBLE("hide the device");
    in_child([] {
        has_device_double = false;
        EXPECT_TRUE(Loop().moves(HOST, HOST));
        EXPECT_FALSE(driver_is_loaded());
        start_gpu();
        EXPECT_TRUE(Loop().moves(DEVICE, DEVICE)) << "unless the program has loaded it";
    });
}

TEST(GpuDriver, ItIsNotLoadedWhereItIsRuledOut)
{
    in_child([] {
        EXPECT_TRUE(Loop(Settings{{"TLS", "^cuda"}}).moves(HOST, HOST));
        EXPECT_FALSE(driver_is_loaded());
    });
}

TEST(GpuDriver, ATransferDoesNotNeedTheLoadersLock)
{
    in_child([] {
        struct Hold {
            std::promise<void> begun;
            std::promise<void> ended;
        } hold;
        Loop loop;

        EXPECT_TRUE(loop.moves(HOST, HOST, 8));
        EXPECT_NE(dlopen("libanl.so.1", RTLD_NOW), nullptr);
        std::thread holder([&] {
            dl_iterate_phdr(
                [](dl_phdr_info *, size_t, void *argument) {
                    static_cast<Hold *>(argument)->begun.set_value();
                    auto ended = static_cast<Hold *>(argument)->ended.get_future();

                    EXPECT_EQ(ended.wait_for(std::chrono::minutes(1)), std::future_status::ready);
                    return 1;
                },
                &hold);
        });

        hold.begun.get_future().wait();
        EXPECT_TRUE(loop.moves(HOST, HOST, 8));
        hold.ended.set_value();
        holder.join();
    });
}

TEST(GpuDriver, PoolMemoryMovesBetweenTwoGpusOfAProcess)
{
    if (!has_two_gpus()) {
        GTEST_SKIP() << "it needs two GPUs";
    }
    with_gpu([] {
        Memory from(PRIVATE_POOL, pattern(3 * MiB));

        start_gpu(1);
        Memory to(PRIVATE_POOL, from.size);
        Loop loop(Settings{{"PROTO_INFO", "y"}});
        std::string log = log_of([&] { EXPECT_EQ(loop.move(from, to), UCS_OK); });

        EXPECT_CONTAINS(log, ": shared by cuda_ipc");
        EXPECT_FALSE(contains(log, "CUDA error")) << log;
        EXPECT_TRUE(to.text() == pattern(to.size));
    });
}

TEST(GpuDriver, TransfersLeaveAGraphCaptureAlone)
{
    with_gpu([] {
        Memory from(DEVICE, pattern(3 * MiB));
        Memory to(MANAGED, from.size);
        CUstream stream = nullptr;
        CUgraph graph = nullptr;

        CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        std::thread([&] { EXPECT_EQ(Loop().move(from, to), UCS_OK); }).join();
        CU(cuStreamEndCapture, stream, &graph);
        EXPECT_TRUE(to.text() == pattern(to.size));
    });
}

TEST(GpuDriver, ItMayBeStartedHoweverLateAndNoContextIsMade)
{
    in_child([] {
        Loop loop;

        EXPECT_TRUE(loop.moves(HOST, HOST, 8));
        int count = 0;
        EXPECT_EQ(DRIVER(cuDeviceGetCount)(&count), CUDA_ERROR_NOT_INITIALIZED);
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

TEST(GpuDriver, AnAllocationIsMadeToSynchronizeItsBlockingCopiesFromAnyThread)
{
    with_gpu([] {
        Memory from(DEVICE, 8);
        Memory to(HOST, 8);
        CUpointer_attribute name = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        unsigned is_synchronous = 0;
        void *value = &is_synchronous;

        std::thread([&] { EXPECT_EQ(Loop().move(from, to), UCS_OK); }).join();
        CU(cuPointerGetAttributes, 1, &name, &value, reinterpret_cast<CUdeviceptr>(from.data()));
        EXPECT_EQ(is_synchronous, 1U);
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
        for (const char *call :
             {"cuCtxGetId", "cuMemHostAlloc", "cuStreamCreateWithPriority", "cuEventCreate",
              "cuMemcpyAsync", "cuEventRecord", "cuEventQuery"}) {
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
        has_device_double = false;
        EXPECT_CONTAINS(
            log_of([] {
                EXPECT_THROW(Loop(Settings{{"CUDA_PATH", "/nonexistent"}}), std::runtime_error);
            }),
            "UCX_CUDA_PATH=/nonexistent");
        Loop loop(Settings{{"CUDA_PATH", getenv("TEST_CUDA_DOUBLE")}});
        EXPECT_TRUE(driver_is_loaded());
    });
}

TEST(GpuDriver, MemoryThatIsSaidToBeTheHostsIsNotAskedAbout)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    with_gpu([] {
        Param said_to_be_host = Param().with(UCP_OP_ATTR_FIELD_MEMORY_TYPE);
        Loop loop;

        said_to_be_host.memory_type = UCS_MEMORY_TYPE_HOST;
        EXPECT_EQ(wait(ucp_tag_send_nbx(loop.ep, "host", 4, 1, &said_to_be_host)), UCS_OK);
        EXPECT_EQ(count_of("cuPointerGetAttributes"), 0U);
        EXPECT_EQ(wait(ucp_tag_send_nbx(loop.ep, "host", 4, 1, Param().get())), UCS_OK);
        EXPECT_GT(count_of("cuPointerGetAttributes"), 0U);
    });
}

TEST(GpuDriver, AskingForDeviceFragmentsNeedsNone)
{
    ONLY_ON_THE_DOUBLE("hide the device");
    in_child([] {
        has_device_double = false;
        EXPECT_TRUE(Loop(Settings{{"RNDV_FRAG_MEM_TYPE", "cuda"}}).moves(HOST, HOST));
        EXPECT_FALSE(driver_is_loaded());
    });
}

TEST(GpuDriver, OneThatIsTooOldStillLetsHostMemoryMove)
{
    ONLY_ON_THE_DOUBLE("be made old");
    in_child([] {
        load_double_without("cuCtxGetId"); // which came with CUDA 12
        start_gpu();
        Memory host(HOST, 8);
        Loop loop;

        EXPECT_TRUE(loop.moves(HOST, HOST));
        for (Kind kind : {DEVICE, MANAGED}) {
            Memory memory(kind, 8);

            EXPECT_CONTAINS(
                log_of([&] { EXPECT_EQ(loop.move(memory, host), UCS_ERR_UNSUPPORTED); }),
                "CUDA 12 or later");
        }
    });
}
