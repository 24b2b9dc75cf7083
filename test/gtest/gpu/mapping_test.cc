// How long a peer's GPU memory stays mapped, and how its owner gets it back.
#include "gpu.h"

#include <future>
#include <netinet/in.h>
#include <sys/syscall.h>

namespace {

const Settings KEPT = {{"TLS", "sm,cuda"}, {"CUDA_IPC_CACHE_TIMEOUT", "inf"}};

void pass(Side &side, Memory &memory)
{
    EXPECT_EQ(side.is_first ? side.send(memory) : side.take(memory), UCS_OK);
}

// Waits without a progress call.
void await_open_mappings(unsigned long count)
{
    repeat_until([&] { return count_of("open_ipc_mappings") == count; }, sched_yield);
}

// Work that keeps the GPU busy for as long as this lasts.
class BusyDevice {
public:
    BusyDevice() { start(); }
    BusyDevice(const BusyDevice &) = delete;
    BusyDevice &operator=(const BusyDevice &) = delete;
    ~BusyDevice()
    {
        release.set_value();
        DRIVER(cuStreamSynchronize)(stream);
        DRIVER(cuStreamDestroy)(stream);
    }

private:
    void start()
    {
        CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        CU(
            cuLaunchHostFunc, stream,
            [](void *end) { static_cast<std::future<void> *>(end)->wait(); }, &released);
    }

    std::promise<void> release;
    std::future<void> released = release.get_future();
    CUstream stream = nullptr;
};

// Gives each side's request, once the receiver's GPU has begun to copy and before it has answered.
void *start_shared_message(Side &side, Memory &memory)
{
    side.exchange();
    void *request = side.is_first
                        ? ucp_tag_send_nbx(side.ep, memory.data(), memory.size, 1, Param().get())
                        : ucp_tag_recv_nbx(side.peer.worker, memory.data(), memory.size, 1,
                                           FULL_MASK, Param().get());

    if (!side.is_first) {
        progress_until([] { return count_of("cuMemcpyAsync") > 0; });
    }
    side.meet(side.is_first);
    return request;
}

void cut_tcp_connections()
{
    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        sockaddr_storage peer{};
        socklen_t size = sizeof(peer);

        if (getpeername(fd, reinterpret_cast<sockaddr *>(&peer), &size) == 0 &&
            (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) && fd > STDERR_FILENO) {
            shutdown(fd, SHUT_RDWR);
        }
    }
}

} // namespace

TEST(GpuMapping, WorkersOfAProcessShareIt)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    in_two_processes(KEPT, [](Side &side) {
        Side other(side.is_first ? 0 : 1, side.channel, KEPT);
        Memory memory(DEVICE, 2 * MiB);

        pass(side, memory);
        pass(other, memory);
        EXPECT_EQ(count_of("cuIpcOpenMemHandle"), side.is_first ? 0U : 1U);
        other.exchange();
    });
}

TEST(GpuMapping, OneWorkersStaleMappingDoesNotCostAnotherItsSharing)
{
    in_two_processes(KEPT, [](Side &side) {
        Side other(side.is_first ? 0 : 1, side.channel, with(KEPT, {{"PROTO_INFO", "y"}}));
        std::string log = log_of([&] {
            side.cross(DEVICE, DEVICE, 2 * MiB, 1);
            other.cross(DEVICE, DEVICE, 2 * MiB, 2);
            other.cross(DEVICE, DEVICE, 2 * MiB, 3);
        });

        EXPECT_FALSE(contains(log, "cannot be mapped") || contains(log, "could not map")) << log;
        other.exchange();
    });
}

TEST(GpuMapping, OnlySoManyBytesStayButAlwaysTheLastAllocation)
{
    ONLY_ON_THE_DOUBLE("count its mappings");
    in_two_processes(with(KEPT, {{"CUDA_IPC_CACHE_MAX_SIZE", "5m"}}), [](Side &side) {
        Memory small[] = {{DEVICE, 2 * MiB}, {DEVICE, 2 * MiB}, {DEVICE, 2 * MiB}};
        Memory large(DEVICE, 6 * MiB);

        for (Memory &each : small) {
            pass(side, each);
        }
        await_open_mappings(side.is_first ? 0 : 2);
        pass(side, large);
        await_open_mappings(side.is_first ? 0 : 1);
        pass(side, large);
        EXPECT_EQ(count_of("cuIpcOpenMemHandle"), side.is_first ? 0U : 4U);
    });
}

TEST(GpuMapping, AnIdleOneGoesWithoutProgress)
{
    ONLY_ON_THE_DOUBLE("count its mappings");
    in_two_processes({{"TLS", "sm,cuda"}}, [](Side &side) {
        side.cross(DEVICE, DEVICE, 2 * MiB);
        EXPECT_EQ(count_of("cuIpcOpenMemHandle"), side.is_first ? 0U : 1U);
        await_open_mappings(0);
    });
}

TEST(GpuMapping, SegmentsAndPoolsAreImportedOnce)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    in_two_processes(KEPT, [](Side &side) {
        for (Kind kind : {SEGMENTS, POOL}) {
            Memory memory(side.is_first ? kind : DEVICE, 3 * MiB);
            unsigned long frees = count_of("cuMemFree");

            for (unsigned long round = 1; round <= 3; round++) {
                pass(side, memory);
                // The driver wants a pool's allocation closed before its owner frees it.
                EXPECT_EQ(count_of("cuMemFree") - frees,
                          !side.is_first && kind == POOL ? round : 0);
            }
        }
        EXPECT_EQ(count_of("cuMemImportFromShareableHandle"), side.is_first ? 0U : 2U);
        EXPECT_EQ(count_of("cuMemPoolImportFromShareableHandle"), side.is_first ? 0U : 1U);
    });
}

TEST(GpuMapping, OtherMemoryBehindTheSameAddressesSendsItsOwnBytes)
{
    in_two_processes(KEPT, [](Side &side) {
        Memory memory(side.is_first ? SEGMENTS : DEVICE, 3 * MiB);

        for (int round = 0; round < 3; round++) {
            if (side.is_first) {
                memory.replace_segments();
                memory.fill(pattern(memory.size, round));
            }
            pass(side, memory);
            EXPECT_TRUE(memory.text() == pattern(memory.size, round));
            side.cross(POOL, DEVICE, 3 * MiB, round);
        }
    });
}

TEST(GpuMapping, ProgressDoesNotWaitForABusyDeviceToUnmap)
{
    in_two_processes(with(KEPT, {{"CUDA_IPC_CACHE_MAX_SIZE", "1m"}}), [](Side &side) {
        const Kind kinds[] = {DEVICE, DEVICE, SEGMENTS, POOL, SEGMENTS};
        Memory to(DEVICE, std::size(kinds) * MiB);
        std::string expected;
        auto busy = side.is_first ? nullptr : std::make_unique<BusyDevice>();

        for (Kind kind : kinds) {
            std::string bytes = pattern(MiB, static_cast<int>(expected.size() / MiB));

            if (side.is_first) {
                Memory from(kind, bytes);

                EXPECT_EQ(side.send(from), UCS_OK);
            } else {
                EXPECT_EQ(wait(ucp_tag_recv_nbx(side.peer.worker, to.data() + expected.size(), MiB,
                                                1, FULL_MASK, Param().get())),
                          UCS_OK);
            }
            expected += bytes;
        }
        busy.reset();
        EXPECT_TRUE(side.is_first || to.text() == expected);
    });
}

TEST(GpuMapping, AnUnmapWaitsForAPutThatHasBegunButNotForItsOriginsProgress)
{
    ONLY_ON_THE_DOUBLE("make a copy slow");
    in_two_processes(KEPT, [](Side &side) {
        Memory memory(DEVICE, std::string(2 * MiB, side.is_first ? 'a' : '.'));
        Mapped mapped(side, memory);
        void *put = nullptr;

        if (side.is_first) {
            setenv("CUDA_DOUBLE_DELAY_US", "200000", 1);
            put = mapped.put(side, memory);
        }
        side.meet();
        if (!side.is_first) {
            mapped.unmap();
            memory.fill(std::string(memory.size, 'b'));
        }
        side.meet();
        EXPECT_EQ(wait(put), UCS_OK);
        side.meet();
        EXPECT_TRUE(side.is_first || !contains(memory.text(), "a"));
    });
}

TEST(GpuMapping, AnUnmappedRegionIsSafeFromAPeerThatMayNotTraceItsOwner)
{
    in_two_processes(KEPT, [](Side &side) {
        Memory memory(DEVICE, pattern(2 * MiB, side.is_first));
        Mapped mapped(side, memory);

        forbid_system_call(SYS_process_vm_readv);
        mapped.unmap();
        log_of([&] {
            side.exchange();
            if (side.is_first) {
                EXPECT_EQ(wait(mapped.put(side, memory)), UCS_OK);
                EXPECT_EQ(wait(ucp_ep_flush_nbx(side.ep, Param().get())), UCS_ERR_REJECTED);
            }
            side.exchange();
        });
        EXPECT_TRUE(memory.text() == pattern(memory.size, side.is_first));
    });
}

TEST(GpuSend, OneWhoseTransportFailsEndsOnlyAfterTheReceiversCopy)
{
    ONLY_ON_THE_DOUBLE("make a copy slow");
    in_two_processes({{"TLS", "tcp,cuda"}}, [](Side &side) {
        Memory memory(DEVICE, std::string(2 * MiB, side.is_first ? 'a' : '.'));

        setenv("CUDA_DOUBLE_DELAY_US", side.is_first ? "0" : "300000", 1);
        void *request = start_shared_message(side, memory);

        if (side.is_first) {
            cut_tcp_connections();
            EXPECT_NE(wait(request), UCS_OK);
            memory.fill(std::string(memory.size, 'b'));
        }
        side.meet();
        if (!side.is_first) {
            EXPECT_NE(wait(request), UCS_OK);
            EXPECT_FALSE(contains(memory.text(), "b")) << "it was read after its send had ended";
        }
        progress_until([&] { return side.failure.calls > 0; });
    });
}

TEST(GpuSend, AForcedCloseDoesNotWaitForAReceiverThatHasNotBegunToCopy)
{
    ONLY_ON_THE_DOUBLE("count its calls");
    in_two_processes(KEPT, [](Side &side) {
        Memory memory(DEVICE, 2 * MiB);
        ucp_tag_recv_info_t info;
        void *request = nullptr;

        side.exchange();
        if (side.is_first) {
            request = ucp_tag_send_nbx(side.ep, memory.data(), memory.size, 1, Param().get());
            side.meet();
            progress_until([] { return count_of("cuIpcGetMemHandle") > 0; });
            EXPECT_EQ(wait(side.peer.start_close(std::exchange(side.ep, nullptr),
                                                 UCP_EP_CLOSE_FLAG_FORCE)),
                      UCS_OK);
        } else {
            progress_until([&] {
                return ucp_tag_probe_nb(side.peer.worker, 1, FULL_MASK, 0, &info) != nullptr;
            });
            request = ucp_tag_recv_nbx(side.peer.worker, memory.data(), memory.size, 1, FULL_MASK,
                                       Param().get());
            progress_a_while();
            side.meet();
        }
        side.meet();
        EXPECT_EQ(wait(request), side.is_first ? UCS_ERR_CANCELED : UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(count_of("cuMemcpyAsync"), 0U);
        progress_until([&] { return side.is_first || side.failure.calls > 0; });
    });
}

TEST(GpuSend, AForcedCloseWaitsForTheReceiversCopyUntilThatProcessExits)
{
    ONLY_ON_THE_DOUBLE("make a copy slow");
    for (const char *transports : {"sm,cuda", "tcp,cuda"}) {
        in_two_processes({{"TLS", transports}}, [](Side &side) {
            Memory memory(DEVICE, 2 * MiB);

            setenv("CUDA_DOUBLE_DELAY_US", "60000000", 1);
            void *request = start_shared_message(side, memory);

            if (!side.is_first) {
                side.meet();
                _exit(0);
            }
            void *close =
                side.peer.start_close(std::exchange(side.ep, nullptr), UCP_EP_CLOSE_FLAG_FORCE);

            progress_a_while();
            EXPECT_EQ(ucp_request_check_status(request), UCS_INPROGRESS);
            side.meet();
            EXPECT_EQ(wait(request), UCS_ERR_CANCELED);
            EXPECT_EQ(wait(close), UCS_OK);
        });
    }
}

// Otherwise a sender that went on to block elsewhere would hang its receiver.
TEST(GpuSend, ItCompletesOnlyOnceItsLastMessageHasLeft)
{
    ONLY_ON_THE_DOUBLE("make a copy slow");
    in_two_processes({{"TLS", "sm,cuda"}}, [](Side &side) {
        Memory memory(DEVICE, 2 * MiB);
        const std::string nothing;
        void *queued = nullptr;

        setenv("CUDA_DOUBLE_DELAY_US", "200000", 1);
        void *request = start_shared_message(side, memory);

        side.meet();
        if (!side.is_first) {
            CU(cuCtxSynchronize);
            progress_a_while(); // which answers the fragment
        }
        side.meet();
        if (side.is_first) {
            while ((queued = start_send(side.ep, nothing, 2)) ==
                   nullptr) { // until the ring is full
            }
            progress_a_while();
            EXPECT_EQ(ucp_request_check_status(request), UCS_INPROGRESS);
        }
        side.meet();
        EXPECT_EQ(wait(request), UCS_OK);
        EXPECT_EQ(wait(queued), UCS_OK);
        side.exchange();
        for (ucp_tag_recv_info_t info;
             ucp_tag_probe_nb(side.peer.worker, 2, FULL_MASK, 0, &info) != nullptr;) {
            receive(side.peer.worker, 1, 2);
        }
    });
}

TEST(GpuSend, ItWaitsForTheCopyOfAWorkerOfItsOwnProcessButNotForItsProgress)
{
    ONLY_ON_THE_DOUBLE("make a copy slow");
    with_gpu([] {
        auto from = std::make_unique<Memory>(DEVICE, pattern(2 * MiB));
        Memory to(DEVICE, from->size);
        Peer sender(PeerOptions{{{"TLS", "sm,cuda"}}});
        Peer receiver(PeerOptions{{{"TLS", "sm,cuda"}}});
        Failure failure;
        ucp_ep_h ep = sender.connect(receiver.address(), &failure);

        setenv("CUDA_DOUBLE_DELAY_US", "200000", 1);
        void *send = ucp_tag_send_nbx(ep, from->data(), from->size, 1, Param().get());
        void *receive =
            ucp_tag_recv_nbx(receiver.worker, to.data(), to.size, 1, FULL_MASK, Param().get());

        progress_until([] { return count_of("cuMemcpyAsync") > 0; });
        receiver.is_paused = true;
        EXPECT_EQ(log_of([&] { require(wait(sender.start_close(ep, UCP_EP_CLOSE_FLAG_FORCE))); }),
                  "");
        EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
        from.reset(); // the double aborts if memory is freed under a copy
        receiver.is_paused = false;
        EXPECT_EQ(wait(receive), UCS_ERR_CONNECTION_RESET);
    });
}
