// Between real processes, which run at the same time and can die.
#include "process.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

class Process : public TwoProcesses {};
ON_PATHS(Process, transports_between_workers());

std::vector<Path> protocols_between_workers()
{
    std::vector<Path> paths = transports_and_protocols();

    paths.erase(std::remove_if(paths.begin(), paths.end(),
                               [](Path &path) { return path.settings["TLS"] == "self"; }),
                paths.end());
    return paths;
}

class ProcessProtocol : public Process {};
ON_PATHS(ProcessProtocol, protocols_between_workers());

TEST_P(ProcessProtocol, EverySizeCrossesBothWaysInOrder)
{
    start([&] {
        receive_every_size();
        send_every_size();
        peer->close_all();
    });
    send_every_size();
    receive_every_size();
    peer->close_all();
}

TEST_P(ProcessProtocol, ARefusedSingleCopyStepsDownEvenAfterItHasWorked)
{
    ONLY_TAGWIRE("the step down from single copy");
    if (rdma_devices() != nullptr) {
        GTEST_SKIP() << "RDMA makes no such system call";
    }
    NEEDS_SINGLE_COPY();
    start([&] {
        receive_every_size();
        forbid_system_call(SYS_process_vm_readv);
        forbid_system_call(SYS_process_vm_writev);
        receive_every_size();
        send_every_size();
    });
    send_every_size();
    send_every_size();
    receive_every_size();
}

TEST_P(Process, AMessageOfOverFourGibibytesArrivesWholeAndInOrder)
{
    constexpr size_t SIZE = 4096 * MiB + 12345;
    constexpr size_t STRIDE = MiB - 1;

    if (static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) < SIZE * 3 / 2) {
        GTEST_SKIP() << "this machine has too little memory";
    }
    auto *bytes = static_cast<char *>(mmap(nullptr, SIZE, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    auto mark = [](size_t at) { return static_cast<char>(at / STRIDE % 251 + 1); };
    start([&] {
        madvise(bytes, SIZE, MADV_NOHUGEPAGE); // what is never written then takes no memory
        for (size_t at = 0; at < SIZE; at += STRIDE) {
            bytes[at] = mark(at);
        }
        bytes[SIZE - 1] = '$';
        void *send = ucp_tag_send_nbx(ep, bytes, SIZE, 1, Param().get());
        EXPECT_EQ(wait(start_send(ep, "next", 1)), UCS_OK);
        EXPECT_EQ(wait(send), UCS_OK);
        peer->close_all();
    });
    madvise(bytes, SIZE, MADV_HUGEPAGE);
    memset(bytes, '?', SIZE);
    EXPECT_EQ(wait(ucp_tag_recv_nbx(peer->worker, bytes, SIZE, 1, FULL_MASK, Param().get())),
              UCS_OK);
    EXPECT_EQ(receive(peer->worker, 8, 1), "next");
    EXPECT_EQ(std::exchange(bytes[SIZE - 1], 0), '$');
    const std::string zeros(STRIDE, '\0');
    for (size_t at = 0; at < SIZE && !HasFailure(); at += STRIDE) {
        EXPECT_EQ(std::exchange(bytes[at], 0), mark(at));
        EXPECT_EQ(memcmp(bytes + at, zeros.data(), std::min(STRIDE, SIZE - at)), 0) << at;
    }
    munmap(bytes, SIZE);
    peer->close_all();
}

TEST_P(Process, CompletedSendsSurviveTheSendersExit)
{
    ONLY_TAGWIRE("destroying a worker drains it");
    start([&] {
        for (int i = 0; i < 5000; i++) {
            EXPECT_EQ(wait(start_send(ep, pattern(1000, i), 1)), UCS_OK);
        }
    });
    EXPECT_EQ(log_of([&] { EXPECT_EQ(join(), 0); }), "");
    for (int i = 0; i < 5000; i++) {
        ASSERT_TRUE(receive(peer->worker, 1000, 1) == pattern(1000, i));
    }
}

TEST_P(Process, AKilledPeerFailsItsRequestsAndNoOthers)
{
    ONLY_TAGWIRE("failures are detected on every transport, in every mode");
    std::string large = pattern(8 * MiB);
    Failure failure;
    Outcome unrelated;

    start(
        [&] {
            EXPECT_EQ(wait(start_send(ep, "whole", 1)), UCS_OK);
            start_send(ep, large, 2);
            progress_until([] { return false; });
        },
        &failure, watchful);
    void *send = start_send(ep, large, 1);
    unrelated.started(
        ucp_tag_recv_nbx(peer->worker, nullptr, 0, 3, FULL_MASK, unrelated.of_tag_receive().get()));
    await_message(peer->worker, 2);
    kill(child, SIGKILL);
    EXPECT_EQ(join(), SIGKILL);
    EXPECT_EQ(wait(send), death);
    EXPECT_EQ(failure.calls, 1);
    EXPECT_EQ(receive(peer->worker, 8, 1), "whole");
    EXPECT_EQ(wait(ucp_tag_recv_nbx(peer->worker, large.data(), large.size(), 2, FULL_MASK,
                                    Param().get())),
              death);
    EXPECT_FALSE(unrelated.is_done());
}

TEST_P(Process, WithNoHandlerADeathIsLoggedOnce)
{
    ONLY_TAGWIRE("failures are detected with no handler");
    start(
        [&] {
            receive(peer->worker, 0, 1);
            raise(SIGKILL);
        },
        nullptr, watchful);
    std::string log = log_of([&] {
        EXPECT_EQ(wait(start_send(ep, "", 1)), UCS_OK);
        EXPECT_EQ(wait(ucp_tag_send_sync_nbx(ep, nullptr, 0, 2, Param().get())), death);
    });
    EXPECT_CONTAINS(log, ":" + std::to_string(child) +
                             (GetParam().name == "tcp" ? ": the other end closed it"
                                                       : ": its process exited or was killed"));
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1);
    EXPECT_EQ(join(), SIGKILL);
}

TEST_P(Process, AForkedChildThatCleansUpLeavesItsParentConnected)
{
    ONLY_TAGWIRE("a forked child may clean up");
    start([&] {
        receive_every_size();
        receive_every_size();
    });
    send_every_size();
    pid_t copy = fork();
    int status = -1;
    if (copy == 0) {
        peer.reset();
        _exit(0);
    }
    EXPECT_EQ(waitpid(copy, &status, 0), copy);
    EXPECT_EQ(status, 0);
    send_every_size();
}
