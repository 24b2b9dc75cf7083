// Which route GPU memory takes, and the settings for that.
#include "gpu.h"

#include <fcntl.h>
#include <sys/syscall.h>

namespace {

const Settings SHARING = {{"TLS", "sm,cuda"}, {"CUDA_IPC_CACHE_TIMEOUT", "inf"}};
const Settings SHOWN = with(SHARING, {{"PROTO_INFO", "y"}});
const Settings ONE_PORT = {{"TLS", "rc"}, {"NET_DEVICES", "rxe0"}};
const Settings LASTING_KEYS = with(ONE_PORT, {{"IB_REVOKE_KEYS", "n"}});

const std::string SHARED = "shared by cuda_ipc";
const std::string DIRECT = "direct by GPUDirect RDMA";
const std::string DEVICE_STAGED = "staged through device memory";
const std::string HOST_STAGED = "staged through host memory";

std::string route_of(Side &side, Kind from, Kind to, size_t size = 4 * MiB)
{
    return log_of([&] { side.cross(from, to, size); });
}

bool names(const std::string &log, const std::string &route)
{
    return contains(log, ": " + route);
}

double estimate_in(const std::string &log, const std::string &route)
{
    const std::string label = "bytes, " + route + ": ";

    return std::stod(log.substr(log.find(label)).substr(label.size()));
}

} // namespace

TEST(GpuRoute, ProtoInfoNamesEachAndWhyNoBetterOne)
{
    in_two_processes(SHOWN, [](Side &side) {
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
}

TEST(GpuRoute, ProtoInfoNamesTheReceiversChoiceOnce)
{
    in_two_processes(SHOWN, [](Side &side) {
        std::string log = route_of(side, HOST, DEVICE);

        log += route_of(side, HOST, DEVICE);
        EXPECT_EQ(occurrences(log, "arrives " + HOST_STAGED), side.is_first ? 0U : 1U) << log;
    });
}

TEST(GpuRoute, ProtoInfoSaysWhyAnAccessIsNotShared)
{
    in_two_processes(SHOWN, [](Side &side) {
        for (auto [kind, why] : {std::pair{HOST, "needs GPU memory at both ends"},
                                 {MANAGED, "the key has no IPC handle"}}) {
            Memory memory(side.is_first ? DEVICE : kind, MiB);
            Mapped mapped(side, memory);

            if (side.is_first) {
                EXPECT_CONTAINS(log_of([&] { require(wait(mapped.get(side, memory))); }), why);
            }
            side.exchange();
        }
    });
}

TEST(GpuRoute, ASimplerOneYieldsOnlyToAnEstimateThatIsATenthLower)
{
    const Settings costs = {{"SM_COSTS", "bandwidth:5.6g,copy_overhead:2.5us,get_bandwidth:14g"},
                            {"CUDA_IPC_CACHE", "n"}};

    for (auto [size, lowest, highest] :
         {std::tuple{256 * KiB, 0.0, 0.9}, {16 * MiB, 0.9, 1.0}, {20 * MiB, 1.0, 10.0}}) {
        in_two_processes(
            with(SHOWN, costs), [length = size, low = lowest, high = highest](Side &side) {
                std::string log = route_of(side, DEVICE, DEVICE, length);

                if (side.is_first) {
                    double ratio = estimate_in(log, HOST_STAGED) / estimate_in(log, SHARED);

                    EXPECT_TRUE(low < ratio && ratio < high) << log;
                    EXPECT_PRED2(names, log, ratio < 0.9 ? HOST_STAGED : SHARED);
                }
            });
    }
}

TEST(GpuRoute, AnEstimateCountsEachMappingThatTheReceiverMakes)
{
    const double set_up = 1300;

    for (auto [kind, is_cached, mappings] : {std::tuple{DEVICE, true, 0},
                                             {DEVICE, false, 1},
                                             {POOL, true, 0},
                                             {POOL, false, 1},
                                             {SEGMENTS, true, 0},
                                             {SEGMENTS, false, 4}}) {
        in_two_processes(SHOWN,
                         [from = kind, count = mappings, set_up](Side &side) {
                             std::string log = route_of(side, from, DEVICE, 8 * MiB);

                             if (side.is_first) {
                                 EXPECT_NEAR(estimate_in(log, SHARED), count * set_up, set_up / 4)
                                     << log;
                             }
                         },
                         {{"CUDA_IPC_CACHE", is_cached ? "y" : "n"}});
    }
}

TEST(GpuRoute, ACopysEstimateFollowsTheDevicesMemory)
{
    ONLY_ON_THE_DOUBLE("have a known speed");
    in_two_processes(SHOWN, [](Side &side) {
        const size_t size = 32 * MiB;
        std::string log = route_of(side, DEVICE, DEVICE, size);

        if (side.is_first) {
            EXPECT_NEAR(estimate_in(log, SHARED), 10 + size / 1.5e6, 2) << log;
        }
    });
}

TEST(GpuRoute, AShortGetDoesNotMapWhatWouldNotStayMapped)
{
    in_two_processes(with(SHOWN, {{"CUDA_IPC_CACHE", "n"}}), [](Side &side) {
        Memory memory(DEVICE, 8);
        Mapped mapped(side, memory);

        EXPECT_PRED2(names, log_of([&] { require(wait(mapped.get(side, memory))); }),
                     "piece by piece");
        side.exchange();
    });
}

TEST(GpuRoute, DeviceFragmentsServeWhereTheirEstimateIsBest)
{
    for (auto [kind, fragments, route] : {std::tuple{MANAGED, "cuda:4m", DEVICE_STAGED},
                                          {PRIVATE_POOL, "cuda:4m", DEVICE_STAGED},
                                          {POOL, "cuda:4m", SHARED},
                                          {MANAGED, "cuda:4k", HOST_STAGED},
                                          {DEVICE, "cuda:4m", SHARED}}) {
        in_two_processes(
            with(SHOWN, {{"RNDV_FRAG_MEM_TYPES", "host,cuda"}, {"RNDV_FRAG_SIZE", fragments}}),
            [from = kind, expected = route](Side &side) {
                std::string log = route_of(side, from, DEVICE);

                EXPECT_EQ(names(log, expected), side.is_first) << log;
            });
    }
}

TEST(GpuRoute, PutsAndGetsChooseByTheSameEstimates)
{
    for (auto [kind, size, route] : {std::tuple{DEVICE, size_t{8}, SHARED},
                                     {MANAGED, size_t{8}, std::string("piece by piece")},
                                     {POOL, 4 * MiB, SHARED},
                                     {HOST, 4 * MiB, HOST_STAGED}}) {
        in_two_processes(SHOWN, [target = kind, length = size, expected = route](Side &side) {
            Memory memory(side.is_first ? DEVICE : target, length);
            Mapped mapped(side, memory);

            if (side.is_first) {
                EXPECT_PRED2(names, log_of([&] { require(wait(mapped.get(side, memory))); }),
                             expected);
            }
            side.exchange();
        });
    }
}

TEST(GpuRoute, ALongPutOrGetWaitsForNoCopy)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    in_two_processes({{"TLS", "tcp"}}, [](Side &side) {
        Memory memory(side.is_first ? DEVICE : HOST, 10 * MiB);
        Mapped mapped(side, memory);

        if (side.is_first) {
            void *put = mapped.put(side, memory);

            EXPECT_EQ(count_of("cuMemcpyAsync"), 8U);
            EXPECT_EQ(wait(put), UCS_OK);
            EXPECT_EQ(wait(mapped.get(side, memory)), UCS_OK);
            EXPECT_EQ(count_of("cuMemcpyAsync"), 20U);
            EXPECT_EQ(count_of("cuStreamSynchronize"), 0U);
            EXPECT_EQ(count_of("cuMemHostRegister"), 8U);
        }
        side.exchange();
    });
}

TEST(GpuRoute, AHandleThatCannotBeOpenedStepsDown)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    in_two_processes(SHOWN, [](Side &side) {
        setenv("CUDA_DOUBLE_FAIL", "cuIpcOpenMemHandle", 1);
        EXPECT_CONTAINS(route_of(side, DEVICE, DEVICE),
                        side.is_first ? "shared" : "cannot be mapped here");
        EXPECT_EQ(contains(route_of(side, DEVICE, DEVICE), "could not map such memory"),
                  side.is_first);
    });
}

TEST(GpuRoute, AMessageArrivesWhicheverCallThatSharesItFails)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    for (auto [kind, call] : {std::pair{DEVICE, "cuMemGetAddressRange"},
                              {DEVICE, "cuIpcGetMemHandle"},
                              {SEGMENTS, "cuMemRetainAllocationHandle"},
                              {SEGMENTS, "cuMemExportToShareableHandle"},
                              {SEGMENTS, "cuMemImportFromShareableHandle"},
                              {SEGMENTS, "cuMemAddressReserve"},
                              {SEGMENTS, "cuMemMap"},
                              {SEGMENTS, "cuMemSetAccess"},
                              {POOL, "cuMemPoolExportPointer"},
                              {POOL, "cuMemPoolImportFromShareableHandle"},
                              {POOL, "cuMemPoolSetAccess"},
                              {POOL, "cuMemPoolImportPointer"}}) {
        SCOPED_TRACE(call);
        in_two_processes(SHARING, [source = kind, failing = call](Side &side) {
            const std::string bytes = pattern(2 * MiB - 1); // one segment
            Memory memory(side.is_first ? source : DEVICE,
                          side.is_first ? bytes : std::string(bytes.size(), '.'));
            unsigned long before = count_of(failing);

            setenv("CUDA_DOUBLE_FAIL", failing, 1);
            EXPECT_EQ(side.is_first ? side.send(memory) : side.take(memory), UCS_OK);
            unsetenv("CUDA_DOUBLE_FAIL");
            EXPECT_TRUE(memory.text() == bytes);
            bool has_failed = count_of(failing) > before;
            EXPECT_TRUE(side.exchange(has_failed ? "failed" : "") == "failed" || has_failed);
        });
    }
}

TEST(GpuRoute, ADescriptorThatCannotBeTakenNamesTheRuleAndStepsDown)
{
    in_two_processes(SHOWN, [](Side &side) {
        forbid_system_call(SYS_pidfd_getfd);
        EXPECT_EQ(contains(route_of(side, POOL, DEVICE), "kernel.yama.ptrace_scope"),
                  !side.is_first);
    });
}

TEST(GpuRoute, ARegionThatCannotBeMappedIsStillReachedAndNotTriedAgain)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    in_two_processes(SHARING, [](Side &side) {
        Memory memory(DEVICE, pattern(MiB, side.is_first));
        Mapped mapped(side, memory);

        setenv("CUDA_DOUBLE_FAIL", "cuIpcOpenMemHandle", 1);
        for (int round = 0; round < 2; round++) {
            Memory got(DEVICE, MiB);

            EXPECT_EQ(wait(mapped.get(side, got)), UCS_OK);
            EXPECT_TRUE(got.text() == pattern(MiB, !side.is_first));
        }
        EXPECT_EQ(count_of("cuIpcOpenMemHandle"), 1U);
        side.exchange();
    });
}

TEST(GpuRoute, ASharedRegionsDescriptorIsNotInherited)
{
    auto count_inheritable = [] {
        int count = 0;

        for (int fd = 0; fd < FD_SETSIZE; fd++) {
            count += fcntl(fd, F_GETFD) == 0;
        }
        return count;
    };

    in_two_processes(SHARING, [&](Side &side) {
        Memory memory(side.is_first ? SEGMENTS : POOL, 8);
        int before = count_inheritable();
        Mapped mapped(side, memory);

        EXPECT_EQ(count_inheritable(), before);
    });
}

TEST(GpuRoute, APoolIsOpenedOnceUnlessTheCacheIsOff)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    for (bool is_cached : {true, false}) {
        in_two_processes(
            with(SHARING, {{"CUDA_IPC_CACHE", is_cached ? "y" : "n"},
                           {"SM_COSTS", "bandwidth:1g,get_bandwidth:1g"}}),
            [&](Side &side) {
                const size_t size = 2 * MiB; // long enough to repay a mapping
                Memory pool(DEVICE, pattern(4 * size, side.is_first));

                for (size_t at = 0; at < pool.size; at += size) {
                    EXPECT_EQ(wait(side.is_first
                                       ? ucp_tag_send_nbx(side.ep, pool.data() + at, size, 1,
                                                          Param().get())
                                       : ucp_tag_recv_nbx(side.peer.worker, pool.data() + at, size,
                                                          1, FULL_MASK, Param().get())),
                              UCS_OK);
                }
                EXPECT_TRUE(pool.text() == pattern(pool.size, 1));
                EXPECT_EQ(count_of("cuIpcOpenMemHandle"), side.is_first ? 0U : is_cached ? 1U : 4U);
                side.exchange();
                wait(side.peer.start_close(std::exchange(side.ep, nullptr),
                                           UCP_EP_CLOSE_FLAG_FORCE));
                progress_until([] { return count_of("open_ipc_mappings") == 0; });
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
    in_two_processes(with(SHARING, {{"FRAG_MEM_TYPE", "cuda"}, {"RNDV_FRAG_SIZE", "cuda:512K"}}),
                     [](Side &side) {
                         side.cross(MANAGED, DEVICE, 2 * MiB);
                         EXPECT_EQ(count_of("cuMemcpyAsync"), 4U);
                         EXPECT_EQ(count_of("cuMemHostRegister"), 0U);
                     });
}

TEST(GpuRoute, PiecesOverTcpHaveTheSegmentSize)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    in_two_processes({{"TLS", "tcp"}, {"TCP_TX_SEG_SIZE", "16k"}, {"RNDV_THRESH", "inf"}},
                     [](Side &side) {
                         side.cross(DEVICE, HOST, 256 * KiB);
                         EXPECT_EQ(count_of("cuMemcpyAsync"), side.is_first ? 16U : 0U);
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
        with_gpu([settings = with({{name, value}}, LASTING_KEYS), times = count, text = length] {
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

// The receiver of the first message stages it, and so reads it in several fragments.
TEST(GpuDirect, APeersKeyOpensOnlyTheMessageAndEndsWithIt)
{
    ONLY_IN_GUEST();
    for (bool is_written : {false, true}) {
        with_gpu([&] {
            const size_t size = 3 * MiB;
            Loop loop(with(ONE_PORT, {{"RNDV_SCHEME", is_written ? "put_zcopy" : "get_zcopy"},
                                      {"RNDV_FRAG_SIZE", "2m"}}));
            Memory pool(DEVICE, pattern(5 * MiB));
            Memory other(is_written ? HOST : MANAGED, pattern(size, 1));
            char *inside = pool.data() + MiB;
            std::string verbs = verbs_of([&] {
                void *send = ucp_tag_send_nbx(loop.ep, is_written ? other.data() : inside, size, 1,
                                              Param().get());

                EXPECT_EQ(wait(ucp_tag_recv_nbx(loop.worker, is_written ? inside : other.data(),
                                                size, 1, FULL_MASK, Param().get())),
                          UCS_OK);
                EXPECT_EQ(wait(send), UCS_OK);
            });

            EXPECT_TRUE(pool.text().substr(MiB, size) == other.text());
            EXPECT_EQ(occurrences(verbs, "open_gpu_mr"), 1U) << verbs;
            EXPECT_CONTAINS(verbs, "open_gpu_mr length=" + std::to_string(size) + "\n");
            EXPECT_CONTAINS(verbs, "dereg_gpu_mr length=" + std::to_string(size) + "\n");
        });
    }
}

TEST(GpuDirect, OnlyAPeerThatIsToWriteGetsAKeyThatWrites)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        const unsigned remote_write = 2; // IBV_ACCESS_REMOTE_WRITE
        const std::string label = "reg_dmabuf_mr device=rxe0 length=1048577 access=";
        Loop loop(with(LASTING_KEYS, {{"RNDV_SCHEME", "put_zcopy"}}));
        Loop getter(with(LASTING_KEYS, {{"RNDV_SCHEME", "get_zcopy"}}));
        auto rights_in = [&](const std::string &verbs) {
            return std::stoul(verbs.substr(verbs.rfind(label)).substr(label.size()));
        };

        EXPECT_FALSE(rights_in(verbs_of([&] { EXPECT_TRUE(getter.moves(DEVICE, HOST, MiB)); })) &
                     remote_write);
        EXPECT_TRUE(rights_in(verbs_of([&] { EXPECT_TRUE(loop.moves(HOST, DEVICE, MiB)); })) &
                    remote_write);
    });
}

// How often the thread with this name has gone to sleep.
static std::string naps_of(const std::string &thread)
{
    for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream file(task.path() / "status");
        std::string status(std::istreambuf_iterator<char>(file), {});

        if (contains(status, thread) && contains(status, "S (sleeping)")) {
            return status.substr(status.find("voluntary_ctxt_switches"));
        }
    }
    return "";
}

TEST(GpuDirect, FreedMemoryIsDeregisteredByAThreadThatThenSleeps)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        Loop loop(ONE_PORT);
        auto has_deregistered = [] {
            std::ifstream trace(getenv("VERBS_DOUBLE_TRACE"));

            return contains(std::string(std::istreambuf_iterator<char>(trace), {}), "dereg_gpu_mr");
        };
        auto stays_asleep = [&] {
            std::string before = naps_of("tagwire-gdr");

            usleep(1500000); // more than the time between two sweeps
            return !before.empty() && naps_of("tagwire-gdr") == before;
        };

        for (int round = 0; round < 2; round++) {
            std::string verbs = verbs_of([&] {
                EXPECT_TRUE(loop.moves(HOST, DEVICE, MiB));
                repeat_until(has_deregistered, [] { usleep(10000); });
            });

            EXPECT_EQ(occurrences(verbs, "dereg_gpu_mr"), 1U) << verbs;
            repeat_until(stays_asleep, [] {});
        }
    });
}

TEST(GpuDirect, WithoutDmaBufOrAPeerModuleMemoryIsStaged)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        setenv("CUDA_DOUBLE_DMABUF", "n", 1);
        Loop loop(with(ONE_PORT, {{"IB_GPU_DIRECT_RDMA", "y"}}));

        EXPECT_CONTAINS(log_of([&] { EXPECT_TRUE(loop.moves(DEVICE, DEVICE, MiB)); }),
                        "neither dma-buf nor a peer memory module");
    });
}

TEST(GpuDirect, KeptRegistrationsMakeRoomWhereTheWindowIsFull)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        setenv("VERBS_DOUBLE_QUIRK", "small-bar1", 1);
        Loop loop(with(LASTING_KEYS, {{"IB_GPU_DIRECT_RDMA", "y"}}));
        Memory first(DEVICE, pattern(MiB));
        Memory second(DEVICE, pattern(MiB));

        EXPECT_EQ(log_of([&] {
                      for (Memory *each : {&first, &second, &first}) {
                          void *send =
                              ucp_tag_send_nbx(loop.ep, each->data(), MiB, 1, Param().get());

                          EXPECT_TRUE(receive(loop.worker, MiB, 1) == pattern(MiB));
                          EXPECT_EQ(wait(send), UCS_OK);
                      }
                  }),
                  "");
        EXPECT_CONTAINS(log_of([&] { EXPECT_TRUE(loop.moves(DEVICE, DEVICE, MiB)); }),
                        "no room to register it");
    });
}

TEST(GpuDirect, WithoutDmaBufAPeerModuleTakesTheMemory)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        setenv("CUDA_DOUBLE_DMABUF", "n", 1);
        setenv("VERBS_DOUBLE_PEER_MEMORY", "y", 1);
        Loop loop(ONE_PORT);
        std::string verbs = verbs_of([&] { EXPECT_TRUE(loop.moves(DEVICE, DEVICE)); });

        EXPECT_EQ(occurrences(verbs, "reg_peer_mr"), 2U) << verbs;
        EXPECT_EQ(count_of("cuMemcpyAsync"), 0U);
    });
}

TEST(GpuDirect, VirtualMemoryIsRegisteredOnlyInAContextThatSynchronizesItsCopies)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        Loop loop(ONE_PORT);
        unsigned flags = 0;

        for (Kind kind : {DEVICE, SEGMENTS}) {
            EXPECT_CONTAINS(verbs_of([&] { EXPECT_TRUE(loop.moves(kind, HOST)); }),
                            "reg_dmabuf_mr");
            CU(cuCtxGetFlags, &flags);
            EXPECT_EQ((flags & CU_CTX_SYNC_MEMOPS) != 0, kind == SEGMENTS);
        }
    });
}

// The receiver stages, so the message goes in several fragments.
TEST(GpuDirect, MemoryThatCanBeRemappedIsRegisteredOnceForEachMessageThatRepaysIt)
{
    ONLY_IN_GUEST();
    with_gpu([] {
        Loop loop(with(ONE_PORT, {{"PROTO_INFO", "y"}, {"RNDV_FRAG_SIZE", "2m"}}));

        for (auto [size, route, count] :
             {std::tuple{256 * KiB, HOST_STAGED, 0U}, {3 * MiB, DIRECT, 1U}}) {
            std::string verbs;
            std::string log = log_of([&, length = size] {
                verbs = verbs_of([&] { EXPECT_TRUE(loop.moves(SEGMENTS, MANAGED, length)); });
            });

            EXPECT_PRED2(names, log, route);
            EXPECT_EQ(occurrences(verbs, "reg_dmabuf_mr"), count) << verbs;
        }
    });
}
