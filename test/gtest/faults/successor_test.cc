// A new process that has a dead one's port, or its process id, is a new peer.
#include "../api/process.h"
#include "conversation.h"

#include <arpa/inet.h>
#include <linux/sched.h>
#include <sys/syscall.h>

namespace {

class Successor : public TwoProcesses {};
ON_PATHS(Successor, transports_between_workers());

TEST_P(Successor, AtAListenersPortGetsOnlyNewClients)
{
    Failure failures[2];
    sockaddr_in address{};

    start(
        [&] {
            Door door(*peer);

            door.on_request = [&] { peer->create_ep(door.to_accept_next(), nullptr); };
            tell({reinterpret_cast<char *>(&door.address), sizeof(door.address)});
            receive(peer->worker, 0, 1);
            progress_until([] { return false; });
        },
        nullptr, watchful);
    hear().copy(reinterpret_cast<char *>(&address), sizeof(address));
    ucp_ep_h old = peer->create_ep(Door::to_dial(address), &failures[0]);
    EXPECT_EQ(wait(ucp_tag_send_sync_nbx(old, nullptr, 0, 1, Param().get())), UCS_OK);
    kill(child, SIGKILL);
    waitpid(std::exchange(child, -1), nullptr, 0);

    Peer successor({GetParam().settings});
    Door door(successor, address.sin_port);
    door.on_request = [&] { successor.create_ep(door.to_accept_next(), nullptr); };
    EXPECT_EQ(wait(ucp_tag_send_sync_nbx(old, "old", 3, 1, Param().get())), death);
    EXPECT_TRUE(
        crosses(peer->create_ep(Door::to_dial(address), &failures[1]), successor.worker, 8, 1));
    EXPECT_EQ(failures[0].calls, 1);
    EXPECT_EQ(failures[1].calls, 0);
    log_of([&] { peer->close_all(); });
    successor.close_all();
}

TEST(SuccessorOnOneHost, AtAWorkersPortIsNotTakenForTheOldWorker)
{
    Peer sender(PeerOptions{{{"TLS", "tcp"}}});
    const PeerOptions at_port{
        {{"TLS", "tcp"}, {"TCP_PORT_RANGE", std::to_string(ntohs(Door(sender).address.sin_port))}}};
    std::string old_address = Peer(at_port).address();
    Peer successor(at_port);
    Failure failure;

    EXPECT_EQ(wait(start_send(sender.connect(old_address, &failure), "old", 1)),
              UCS_ERR_UNREACHABLE);
    EXPECT_TRUE(crosses(sender.connect(successor.address()), successor.worker, 8, 1));
    sender.close_all();
}

class SuccessorOfAPid : public TwoProcesses {
protected:
    static bool can_choose_pids()
    {
        int status = -1;

        waitpid(start_child([] { _exit(unshare(CLONE_NEWPID)); }), &status, 0);
        return status == 0;
    }

    // A copy of this process, which waits for a byte and then says whether `buffer` has changed.
    pid_t start_successor(pid_t pid, int pipe_end)
    {
        const std::string before = buffer;
        clone_args arguments{};
        timespec ticks[2];
        char byte = 0;

        arguments.exit_signal = SIGCHLD;
        arguments.set_tid = reinterpret_cast<uintptr_t>(&pid);
        arguments.set_tid_size = 1;
        // Left to the kernel, process ids take far longer than its tick to come round.
        clock_gettime(CLOCK_MONOTONIC_COARSE, &ticks[0]);
        do {
            clock_gettime(CLOCK_MONOTONIC_COARSE, &ticks[1]);
        } while (ticks[0].tv_nsec == ticks[1].tv_nsec);
        auto successor = static_cast<pid_t>(syscall(SYS_clone3, &arguments, sizeof(arguments)));

        if (successor == 0) {
            _exit(read(pipe_end, &byte, 1) == 1 && buffer == before ? 0 : 1);
        }
        return successor;
    }

    // The victim offers its buffer for a get, and dies. Its successor has other bytes there.
    void fetch_from_successor()
    {
        std::string got(buffer.size(), '?');
        Failure failure;
        int ends[2];

        start(
            [&] {
                std::fill(buffer.begin(), buffer.end(), 'v');
                start_send(ep, buffer, 1);
                progress_until([] { return false; });
            },
            &failure);
        await_message(peer->worker, 1);
        EXPECT_TRUE(crosses(peer->connect(peer->address()), peer->worker, 0));
        kill(child, SIGKILL);
        waitpid(child, nullptr, 0);
        ASSERT_EQ(pipe(ends), 0);
        ASSERT_EQ(start_successor(child, ends[0]), child);
        EXPECT_EQ(wait(ucp_tag_recv_nbx(peer->worker, got.data(), got.size(), 1, FULL_MASK,
                                        Param().get())),
                  UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(write(ends[1], "", 1), 1);
        EXPECT_EQ(join(), 0);
    }

    std::string buffer = std::string(KiB, 's');
};
ON_PATHS(SuccessorOfAPid,
         (std::vector<Path>{
             {"sm", {{"TLS", "sm"}, {"RNDV_THRESH", "0"}, {"RNDV_SCHEME", "get_zcopy"}}}}));

TEST_P(SuccessorOfAPid, IsNotReachedByTheSingleCopy)
{
    if (!can_choose_pids()) {
        GTEST_SKIP() << "it needs the right to make a PID namespace";
    }
    in_child([&] {
        ASSERT_EQ(unshare(CLONE_NEWPID), 0);
        in_child([&] {
            // The worker may happen to look at its descriptors first, but not every time.
            for (int round = 0; round < 8; round++) {
                fetch_from_successor();
            }
        });
    });
}

} // namespace
