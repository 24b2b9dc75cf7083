// Every service, with each mix of memory at its two ends, between two processes.
#include "gpu.h"

#include <ucp/api/ucpx.h>

namespace {

std::vector<Path> gpu_paths()
{
    if (rdma_devices() != nullptr) {
        return {rdma_path("rc"),
                rdma_path("ud"),
                rdma_path("dc"),
                {"rc_staged", {{"TLS", "rc"}, {"IB_GPU_DIRECT_RDMA", "n"}}}};
    }
    return {{"sm_ipc", {{"TLS", "sm,cuda"}}},
            {"sm", {{"TLS", "sm"}}},
            {"tcp", {{"TLS", "tcp"}}},
            {"tcp_ipc", {{"TLS", "tcp,cuda_ipc"}, {"RNDV_THRESH", "0"}, {"FRAG_MEM_TYPE", "cuda"}}},
            {"sm_put", {{"TLS", "sm"}, {"RNDV_SCHEME", "put_ppln"}, {"RNDV_FRAG_SIZE", "64k"}}},
            {"sm_messages", {{"TLS", "posix,cuda"}, {"RNDV_SCHEME", "am"}}}};
}

void for_each_mix(const std::function<void(Kind, Kind, size_t)> &body)
{
    // The last has more fragments than are under way at once; emulation is too slow for that.
    const size_t longest = rdma_devices() != nullptr ? MiB + 5 : 9 * MiB + 5;

    for (Kind from : {HOST, DEVICE, MANAGED}) {
        for (Kind to : {HOST, DEVICE, MANAGED}) {
            for (size_t size : {size_t{0}, size_t{1}, size_t{9001}, 200 * KiB, longest}) {
                if (from != HOST || to != HOST) {
                    body(from, to, size);
                }
            }
        }
    }
}

void put_and_get(Side &side, Kind origin, Kind target, size_t size)
{
    Memory memory(side.is_first ? origin : target, pattern(size, side.is_first));
    Mapped mapped(side, memory);

    if (side.is_first) {
        Memory got(origin, size);

        EXPECT_EQ(wait(mapped.get(side, got)), UCS_OK);
        EXPECT_TRUE(got.text() == pattern(size, 0)) << origin << " from " << target << ", " << size;
        EXPECT_EQ(wait(mapped.put(side, memory)), UCS_OK);
        EXPECT_EQ(wait(ucp_ep_flush_nbx(side.ep, Param().get())), UCS_OK);
    }
    side.exchange();
    EXPECT_TRUE(memory.text() == pattern(size, 1)) << origin << " to " << target << ", " << size;
}

} // namespace

class GpuTransfer : public testing::TestWithParam<Path> {
protected:
    static void run(const std::function<void(Side &)> &body)
    {
        in_two_processes(GetParam().settings, body);
    }
};
ON_PATHS(GpuTransfer, gpu_paths());

TEST_P(GpuTransfer, TaggedMessages)
{
    run([](Side &side) {
        for_each_mix(
            [&](Kind from, Kind to, size_t size) { side.cross(from, to, size, from + to); });
    });
}

TEST_P(GpuTransfer, MemoryWithNoLegacyHandle)
{
    run([](Side &side) {
        for (Kind kind : {POOL, PRIVATE_POOL, SEGMENTS, PRIVATE_SEGMENTS}) {
            side.cross(kind, kind, 100);
            side.cross(kind, kind, 2 * MiB + 70000, kind);
            put_and_get(side, DEVICE, kind, rdma_devices() != nullptr ? 70000 : MiB);
        }
    });
}

TEST_P(GpuTransfer, Streams)
{
    run([](Side &side) {
        for_each_mix([&](Kind from, Kind to, size_t size) {
            size = std::clamp<size_t>(size, 1, 200 * KiB);
            Memory memory(side.is_first ? from : to,
                          side.is_first ? pattern(size) : std::string(size, '.'));
            size_t length = 0;

            EXPECT_EQ(wait(side.is_first
                               ? ucp_stream_send_nbx(side.ep, memory.data(), size, Param().get())
                               : ucp_stream_recv_nbx(
                                     side.ep, memory.data(), size, &length,
                                     Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get())),
                      UCS_OK);
            EXPECT_TRUE(memory.text() == pattern(size)) << from << " to " << to << ", " << size;
        });
    });
}

TEST_P(GpuTransfer, ActiveMessages)
{
    run([](Side &side) {
        static void *arrived;
        ucp_am_handler_param_t handler{};

        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                             UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
        handler.flags = UCP_AM_FLAG_PERSISTENT_DATA;
        handler.cb = [](void *, const void *header, size_t length, void *data, size_t,
                        const ucp_am_recv_param_t *) {
            EXPECT_EQ(std::string(static_cast<const char *>(header), length), "head");
            arrived = data;
            return UCS_INPROGRESS;
        };
        require(ucp_worker_set_am_recv_handler(side.peer.worker, &handler));
        for_each_mix([&](Kind from, Kind to, size_t size) {
            Memory memory(side.is_first ? from : to,
                          side.is_first ? pattern(size) : std::string(size, '.'));

            side.exchange();
            if (side.is_first) {
                EXPECT_EQ(wait(ucp_am_send_nbx(side.ep, 0, "head", 4, memory.data(), size,
                                               Param().get())),
                          UCS_OK);
            } else {
                progress_until([] { return arrived != nullptr; });
                EXPECT_EQ(
                    wait(ucp_am_recv_data_nbx(side.peer.worker, std::exchange(arrived, nullptr),
                                              memory.data(), size, Param().get())),
                    UCS_OK);
            }
            EXPECT_TRUE(memory.text() == pattern(size)) << from << " to " << to << ", " << size;
        });
    });
}

TEST_P(GpuTransfer, PutsAndGets)
{
    run([](Side &side) {
        for_each_mix([&](Kind origin, Kind target, size_t size) {
            // Under emulation, only the long ones that have routes of their own.
            if (size < MiB || rdma_devices() == nullptr ||
                (origin == DEVICE && target != MANAGED)) {
                put_and_get(side, origin, target, size);
            }
        });
    });
}

TEST_P(GpuTransfer, AFenceAndASignalWaitForALongPut)
{
    run([](Side &side) {
        setenv("CUDA_DOUBLE_DELAY_US", side.is_first ? "5000" : "0", 1);
        const std::string expected = "new" + pattern(MiB + 5).substr(3);
        Memory memory(DEVICE, pattern(expected.size(), !side.is_first));
        Memory head(HOST, "new");
        Memory word(HOST, std::string(8, '\0'));
        Mapped data(side, memory);
        Mapped flag(side, word);
        const ucpx_signal_t signal{UCP_ATOMIC_OP_ADD, 1, flag.address, flag.rkey};

        if (side.is_first) {
            EXPECT_EQ(wait(ucpx_put_signal_nbx(side.ep, memory.data(), memory.size, data.address,
                                               data.rkey, &signal, Param().get())),
                      UCS_OK);
            side.exchange();
            void *first = data.put(side, memory);
            require(ucp_worker_fence(side.peer.worker));
            EXPECT_EQ(wait(data.put(side, head)), UCS_OK);
            EXPECT_EQ(wait(first), UCS_OK);
            EXPECT_EQ(wait(ucp_ep_flush_nbx(side.ep, Param().get())), UCS_OK);
        } else {
            progress_until([&] { return word.text() != std::string(8, '\0'); });
            EXPECT_TRUE(memory.text() == pattern(memory.size));
            side.exchange();
        }
        side.exchange();
        EXPECT_TRUE(side.is_first || memory.text() == expected);
    });
}

TEST_P(GpuTransfer, AnUnmappedRegionRefusesAccess)
{
    if (GetParam().name == "rc" || GetParam().name == "dc") {
        GTEST_SKIP() << "an RDMA device answers a revoked key by failing the connection";
    }
    run([](Side &side) {
        Memory memory(DEVICE, pattern(2 * MiB, side.is_first));
        Mapped mapped(side, memory);

        mapped.unmap();
        log_of([&] {
            side.exchange();
            if (side.is_first) {
                EXPECT_EQ(wait(mapped.get(side, memory)), UCS_ERR_REJECTED);
                EXPECT_EQ(wait(mapped.put(side, memory)), UCS_OK);
                EXPECT_EQ(wait(ucp_ep_flush_nbx(side.ep, Param().get())), UCS_ERR_REJECTED);
            }
            side.exchange();
        });
        EXPECT_TRUE(memory.text() == pattern(memory.size, side.is_first));
    });
}

TEST_P(GpuTransfer, WithoutStagingEverythingGoesPieceByPiece)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    run([](Side &side) {
        setenv("CUDA_DOUBLE_FAIL", "cuMemHostRegister", 1);
        std::string log = log_of([&] {
            for (auto [from, to] : {std::pair{DEVICE, HOST}, {HOST, DEVICE}, {MANAGED, MANAGED}}) {
                side.cross(from, to, MiB + 5, from + to);
                put_and_get(side, from, to, MiB + 5);
            }
            Memory memory(MANAGED, pattern(200 * KiB, side.is_first));
            Memory word(HOST, std::string(8, '\0'));
            Mapped data(side, memory);
            Mapped flag(side, word);
            const ucpx_signal_t signal{UCP_ATOMIC_OP_ADD, 1, flag.address, flag.rkey};

            if (side.is_first) {
                require(wait(ucpx_put_signal_nbx(side.ep, memory.data(), memory.size, data.address,
                                                 data.rkey, &signal, Param().get())));
            } else {
                progress_until([&] { return word.text() != std::string(8, '\0'); });
            }
            EXPECT_TRUE(memory.text() == pattern(memory.size, 1));
            side.exchange();
        });

        EXPECT_TRUE(!side.is_first || occurrences(log, "takes a slower route") == 1) << log;
        EXPECT_EQ(side.failure.calls, 0);
    });
}

TEST(GpuAccess, AFailedCopyAtEitherEndFailsOnlyTheAccess)
{
    ONLY_ON_THE_DOUBLE("fail on demand");
    for (bool is_at_origin : {false, true}) {
        in_two_processes({{"TLS", "tcp"}}, [&](Side &side) {
            Memory memory(DEVICE, 2 * MiB);
            Mapped mapped(side, memory);

            log_of([&] {
                if (side.is_first == is_at_origin) {
                    setenv("CUDA_DOUBLE_FAIL", "cuMemcpyAsync", 1);
                }
                side.exchange();
                if (side.is_first) {
                    EXPECT_EQ(wait(mapped.get(side, memory)), UCS_ERR_IO_ERROR);
                    EXPECT_EQ(wait(mapped.put(side, memory)),
                              is_at_origin ? UCS_ERR_IO_ERROR : UCS_OK);
                    EXPECT_EQ(wait(ucp_ep_flush_nbx(side.ep, Param().get())),
                              is_at_origin ? UCS_OK : UCS_ERR_IO_ERROR);
                }
                side.exchange();
            });
            unsetenv("CUDA_DOUBLE_FAIL");
            put_and_get(side, DEVICE, DEVICE, MiB);
            EXPECT_EQ(side.failure.calls, 0);
        });
    }
}

TEST_P(GpuTransfer, ScatteredMemoryAndATruncatedReceive)
{
    run([](Side &side) {
        const std::string whole = pattern(400 * KiB);
        Memory head(DEVICE, whole.substr(0, 100 * KiB));
        Memory tail(HOST, whole.substr(head.size));
        Memory device(DEVICE, side.is_first ? whole : std::string(300 * KiB, '.'));
        ucp_dt_iov_t iov[] = {{head.data(), head.size}, {tail.data(), tail.size}};
        const Param scattered = Param().with_type(ucp_dt_make_iov());

        if (side.is_first) {
            EXPECT_EQ(side.send(device), UCS_OK);
            EXPECT_EQ(wait(ucp_tag_send_nbx(side.ep, iov, 2, 1, &scattered)), UCS_OK);
            EXPECT_EQ(side.send(device), UCS_OK);
            return;
        }
        head.fill(std::string(head.size, '.'));
        EXPECT_EQ(wait(ucp_tag_recv_nbx(side.peer.worker, iov, 2, 1, FULL_MASK, &scattered)),
                  UCS_OK);
        EXPECT_TRUE(head.text() + tail.text() == whole);
        for (int round = 0; round < 2; round++) {
            device.fill(std::string(device.size, '.'));
            log_of([&] { EXPECT_EQ(side.take(device), UCS_ERR_MESSAGE_TRUNCATED); });
            EXPECT_TRUE(device.text() == whole.substr(0, device.size));
        }
    });
}

TEST_P(GpuTransfer, AnAddressThatIsFreedAndAllocatedAgainSendsItsNewBytes)
{
    run([](Side &side) {
        for (int round = 0; round < 4; round++) {
            side.cross(DEVICE, DEVICE, 300 * KiB, round);
        }
    });
}

TEST_P(GpuTransfer, ACompletedSendArrivesThoughItsSenderLeavesAtOnce)
{
    run([](Side &side) {
        setenv("CUDA_DOUBLE_DELAY_US", side.is_first ? "0" : "20000", 1);
        side.cross(HOST, DEVICE, 256 * KiB);
        side.ep = nullptr;
    });
}

TEST_P(GpuTransfer, AForcedCloseEndsATransferOnlyOnceItsBufferIsFree)
{
    run([](Side &side) {
        Memory memory(DEVICE, std::string(2 * MiB, side.is_first ? 'a' : '.'));

        // The double aborts if memory is freed under a copy.
        setenv("CUDA_DOUBLE_DELAY_US", side.is_first ? "20000" : "200000", 1);
        side.exchange();
        if (side.is_first) {
            void *send = ucp_tag_send_nbx(side.ep, memory.data(), memory.size, 1, Param().get());

            progress_for(std::chrono::milliseconds(50));
            void *close =
                side.peer.start_close(std::exchange(side.ep, nullptr), UCP_EP_CLOSE_FLAG_FORCE);

            EXPECT_NE(wait(send), UCS_INPROGRESS);
            unsetenv("CUDA_DOUBLE_DELAY_US");
            memory.fill(std::string(memory.size, 'b'));
            EXPECT_EQ(wait(close), UCS_OK);
        } else {
            side.take(memory);
            EXPECT_FALSE(contains(memory.text(), "b")) << "it was read after its send had ended";
            progress_until([&] { return side.failure.calls > 0; });
        }
    });
}

TEST_P(GpuTransfer, EndsThatBothCloseByForceDoNotWaitForEachOther)
{
    run([](Side &side) {
        Memory from(DEVICE, std::string(2 * MiB, 'a'));
        Memory to(DEVICE, std::string(from.size, '.'));

        setenv("CUDA_DOUBLE_DELAY_US", "200000", 1);
        void *receive =
            ucp_tag_recv_nbx(side.peer.worker, to.data(), to.size, 1, FULL_MASK, Param().get());
        side.exchange();
        void *send = ucp_tag_send_nbx(side.ep, from.data(), from.size, 1, Param().get());
        progress_for(std::chrono::milliseconds(50));
        void *close =
            side.peer.start_close(std::exchange(side.ep, nullptr), UCP_EP_CLOSE_FLAG_FORCE);

        EXPECT_NE(wait(send), UCS_INPROGRESS);
        unsetenv("CUDA_DOUBLE_DELAY_US");
        from.fill(std::string(from.size, 'b'));
        ucs_status_t status = wait(close);

        EXPECT_TRUE(status == UCS_OK || status == UCS_ERR_CONNECTION_RESET) << status;
        if (UCS_PTR_IS_PTR(receive)) {
            ucp_request_cancel(side.peer.worker, receive);
        }
        wait(receive);
        EXPECT_FALSE(contains(to.text(), "b"));
    });
}

TEST_P(GpuTransfer, AForcedCloseEndsPutsAndGetsOnlyOnceTheirBufferIsFree)
{
    run([](Side &side) {
        setenv("CUDA_DOUBLE_DELAY_US", "20000", 1);
        Memory memory(side.is_first ? DEVICE : HOST, 2 * MiB);
        Mapped mapped(side, memory);

        if (side.is_first) {
            void *requests[] = {mapped.get(side, memory), mapped.put(side, memory)};

            progress_for(std::chrono::milliseconds(10));
            EXPECT_EQ(wait(side.peer.start_close(std::exchange(side.ep, nullptr),
                                                 UCP_EP_CLOSE_FLAG_FORCE)),
                      UCS_OK);
            for (void *request : requests) {
                ucs_status_t status = wait(request);

                EXPECT_TRUE(status == UCS_OK || status == UCS_ERR_CANCELED) << status;
            }
        } else {
            progress_until([&] { return side.failure.calls > 0; });
        }
    });
}
