// A forked child, and the workers and sockets that it inherits.
#include "../api/process.h"
#include "call_double.h"
#include "conversation.h"
#include "leftovers.h"

#include <fcntl.h>
#include <sys/syscall.h>

namespace {

// Keeps forked children alive until its end, though their parent may die.
class Tether {
public:
    Tether() { EXPECT_EQ(pipe2(ends, O_CLOEXEC), 0); }
    Tether(const Tether &) = delete;
    Tether &operator=(const Tether &) = delete;
    ~Tether()
    {
        close(ends[0]);
        close(ends[1]);
    }

    // Takes the result of a fork, and returns only in the parent.
    pid_t hold(long forked)
    {
        char byte = 0;

        if (forked == 0) {
            close(ends[1]);
            _exit(static_cast<int>(read(ends[0], &byte, 1)));
        }
        return static_cast<pid_t>(forked);
    }

private:
    int ends[2] = {-1, -1};
};

class Fork : public TwoProcesses {};
ON_PATHS(Fork, transports_between_workers());

TEST_P(Fork, AChildTalksToItsParentWithAContextOfItsOwn)
{
    Peer first({GetParam().settings});
    Peer second({GetParam().settings});

    EXPECT_TRUE(converse(first, second, Meeting::BY_ADDRESS));
    start([&] {
        first.is_paused = second.is_paused = true;
        EXPECT_EQ(wait(start_send(ep, pattern(MiB), 1)), UCS_OK);
        peer->close_all();
    });
    EXPECT_TRUE(receive(peer->worker, MiB, 1) == pattern(MiB));
    EXPECT_EQ(join(), 0);
    EXPECT_TRUE(converse(first, second, Meeting::AT_LISTENER));
}

class ForkedPair : public Pair {};
ON_PATHS(ForkedPair, conversation_paths(transports_between_workers()));

TEST_P(ForkedPair, AChildsExitHandlersLeaveItsParentsTrafficAlone)
{
    const std::string sent[] = {pattern(100), pattern(50 * KiB), pattern(MiB)};
    Door door(*receiver);
    std::vector<void *> sends;

    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    for (uint32_t flags : {0U, uint32_t{UCP_EP_CLOSE_FLAG_FORCE}}) {
        for (const std::string &bytes : sent) {
            sends.push_back(start_send(ep, bytes, 1));
        }
        in_child([&] {
            EXPECT_CONTAINS(log_of(progress_a_while), "needs a worker of its own");
            door.~Door();
            EXPECT_EQ(sender->start_close(ep, flags), nullptr);
            sender.reset();
            receiver.reset();
        });
    }
    for (size_t i = 0; i < sends.size(); i++) {
        EXPECT_TRUE(receive(receiver->worker, MiB, 1) == sent[i % std::size(sent)]);
        EXPECT_EQ(wait(sends[i]), UCS_OK);
    }
    EXPECT_TRUE(crosses(back, sender->worker, MiB));
    ucp_ep_h client = sender->create_ep(Door::to_dial(door.address), nullptr);
    door.on_request = [&] { receiver->create_ep(door.to_accept_next(), nullptr); };
    EXPECT_TRUE(crosses(client, receiver->worker, 8));
}

TEST_P(ForkedPair, AChildsSendIsRefusedAndDoesItsParentNoHarm)
{
    ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    in_child([&] {
        EXPECT_CONTAINS(
            log_of([&] { EXPECT_EQ(wait(start_send(ep, "child", 99)), UCS_ERR_CANCELED); }),
            "a forked child needs a worker of its own");
    });
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
}

TEST_P(Fork, AChildThatLivesOnHidesNoDeathAndKeepsNoPort)
{
    Tether tether;
    Failure failures[3];
    sockaddr_in address{};

    start(
        [&] {
            Door door(*peer);

            tell({reinterpret_cast<char *>(&door.address), sizeof(door.address)});
            receive(peer->worker, 0, 1);
            progress_until([&] { return !door.requests.empty(); });
            tether.hold(fork());
            raise(SIGKILL);
        },
        &failures[0], watchful);
    hear().copy(reinterpret_cast<char *>(&address), sizeof(address));
    peer->create_ep(Door::to_dial(address), &failures[1]);
    EXPECT_EQ(wait(start_send(ep, "", 1)), UCS_OK);
    EXPECT_EQ(join(), SIGKILL);
    peer->connect(peers_address, &failures[2]);
    for (const Failure &failure : failures) {
        progress_until([&] { return failure.calls > 0; });
    }
    repeat_until(
        [&] {
            int probe = socket(AF_INET, SOCK_STREAM, 0);
            int on = 1;

            setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
            bool is_free =
                bind(probe, reinterpret_cast<sockaddr *>(&address), sizeof(address)) == 0;
            close(probe);
            return is_free;
        },
        progress_all);
}

TEST_P(ForkedPair, AListenersPortIsFreeAtOnceThoughAChildIsStillStarting)
{
    auto tether = std::make_unique<Tether>();
    auto door = std::make_unique<Door>(*receiver);
    in_port_t port = door->address.sin_port;
    // Like the child of posix_spawn before its exec, this one has run no fork handler.
    pid_t starting = tether->hold(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));

    door.reset();
    EXPECT_NO_THROW(Door(*receiver, port));
    tether.reset();
    join_child(starting);
}

TEST_P(ForkedPair, AChildKeepsTheProgramsOwnSocketsWhereOursOnceWere)
{
    std::vector<int> sockets(2 * open_descriptors().size());

    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    TearDown();
    for (size_t i = 0; i < sockets.size(); i += 2) {
        ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, &sockets[i]), 0);
    }
    in_child([&] {
        for (int fd : sockets) {
            EXPECT_EQ(write(fd, "", 1), 1);
        }
    });
    std::for_each(sockets.begin(), sockets.end(), close);
}

TEST_P(ForkedPair, EveryDescriptorIsClosedOnExec)
{
    TearDown();
    const std::map<int, std::string> before = open_descriptors();
    std::map<std::string, int> seen;
    unsigned steps = 0;

    open({{}, DATA_FEATURES | UCP_FEATURE_WAKEUP});
    EXPECT_TRUE(converse(*sender, *receiver, Meeting::AT_LISTENER, [&] {
        take_steps(*sender, *receiver, ++steps, CALLS_TO_CONNECT);
        for (const auto &[fd, target] : open_descriptors()) {
            if (before.count(fd) == 0) {
                seen[target] = fcntl(fd, F_GETFD);
            }
        }
    }));
    EXPECT_FALSE(seen.empty());
    for (const auto &[target, flags] : seen) {
        EXPECT_EQ(flags, FD_CLOEXEC) << target;
    }
}

TEST(ForkUnderALock, LetsTheChildMakeAContext)
{
    static const PeerOptions with_file{{{"TLS", "self"}, {"LOG_FILE", "/dev/null"}}};
    static bool has_forked;

    in_child([] {
        Peer first(with_file);

        // A second log file replaces the first, under the lock.
        call_double_precede("dup3", [] {
            has_forked = true;
            in_child([] {
                alarm(60);
                Peer own(with_file);
            });
        });
        Peer second(with_file);
        EXPECT_TRUE(has_forked);
    });
}

} // namespace
