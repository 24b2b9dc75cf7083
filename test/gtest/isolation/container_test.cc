// One process is confined as containers are, and neither it nor its peer has any setting.
#include "../api/region.h"
#include "sockets.h"

#include <csignal>
#include <fstream>
#include <grp.h>
#include <optional>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

constexpr uid_t OTHER_USER = 54321;

void enter(int namespaces)
{
    checked(unshare(namespaces), "unshare");
}

void become_other_user()
{
    checked(setgroups(0, nullptr), "another user's groups");
    checked(setgid(OTHER_USER), "another group");
    checked(setuid(OTHER_USER), "another user");
    checked(prctl(PR_SET_DUMPABLE, 1), "prctl");
}

// Only children are in a new PID namespace, so the caller goes on as one.
void enter_pid_namespace()
{
    int status = -1;

    enter(CLONE_NEWPID);
    pid_t child = checked(fork(), "fork");
    if (child != 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close_range(STDERR_FILENO + 1, ~0U, 0);
        waitpid(child, &status, 0);
        _exit(status != 0);
    }
}

void cover(const char *folder, const char *type, const char *options = "")
{
    enter(CLONE_NEWNS);
    checked(mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "private mounts");
    checked(mount(type, folder, type, MS_NOSUID | MS_NODEV | MS_NOEXEC, options), folder);
}

// As if the host had set kernel.overflowuid so, this user reads like all that are unmapped.
void share_the_id_of_unmapped_users()
{
    become_root_of_namespace();
    cover("/proc/sys/kernel", "tmpfs");
    std::ofstream("/proc/sys/kernel/overflowuid") << "0\n";
}

void forbid_single_copy()
{
    forbid_system_call(SYS_process_vm_readv);
    forbid_system_call(SYS_process_vm_writev);
}

void confine_in_every_way()
{
    become_root_of_namespace(CLONE_NEWIPC);
    enter_pid_namespace();
    cover("/proc", "proc");
    cover("/dev", "tmpfs");
    forbid_single_copy();
}

struct Confinement {
    std::string name;
    std::string transport;
    std::function<void()> apply;
    bool has_own_network = false;
};

std::ostream &operator<<(std::ostream &stream, const Confinement &confinement)
{
    return stream << confinement.name;
}

std::vector<Confinement> confinements()
{
    return {{"user_namespace", "sm", [] { become_root_of_namespace(); }},
            {"unmapped_user", "tcp", [] { enter(CLONE_NEWUSER); }},
            {"other_user", "tcp", become_other_user},
            {"other_user_as_root", "tcp",
             [] {
                 become_other_user();
                 become_root_of_namespace();
             }},
            {"pid_namespace", "sm", enter_pid_namespace},
            {"ipc_namespace", "sm", [] { enter(CLONE_NEWIPC); }},
            {"network_namespace", "tcp", [] {}, true},
            {"no_single_copy", "sm", forbid_single_copy},
            {"tiny_dev_shm", "sm", [] { cover("/dev/shm", "tmpfs", "size=4k,nr_inodes=1"); }},
            {"no_dev_shm", "sm", [] { cover("/dev", "tmpfs"); }},
            {"no_proc", "tcp", [] { cover("/proc", "tmpfs"); }},
            {"all_but_the_network", "sm", confine_in_every_way},
            {"all", "tcp", confine_in_every_way, true}};
}

// One of the two processes. Both take the same steps.
struct Side {
    std::string trade(const std::string &bytes) const
    {
        say(channel, bytes);
        return next_bytes(channel);
    }

    void exchange_messages(ucp_ep_h ep) const
    {
        for (size_t size : {size_t{8}, 70 * KiB, MiB + 5}) {
            EXPECT_TRUE(crosses(ep, peer.worker, size)) << size;
        }
        EXPECT_EQ(transport_of(ep), transport);
    }

    // Where they can, peers map allocated memory, and reach other memory by the single copy.
    void exchange_regions(ucp_ep_h ep, bool is_allocated) const
    {
        const std::string written = pattern(300 * KiB);
        std::string read(written.size(), '\0');
        Region region(peer, nullptr, written.size(), is_allocated);
        uint64_t there = std::stoull(trade(std::to_string(region.address)));
        ucp_rkey_h key = nullptr;

        require(ucp_ep_rkey_unpack(ep, trade(region.packed_key()).data(), &key));
        require(wait(ucp_put_nbx(ep, written.data(), written.size(), there, key, Param().get())));
        require(wait(ucp_ep_flush_nbx(ep, Param().get())));
        require(wait(ucp_get_nbx(ep, read.data(), read.size(), there, key, Param().get())));
        trade("done");
        EXPECT_TRUE(read == written);
        EXPECT_EQ(memcmp(region.bytes, written.data(), written.size()), 0);
        ucp_rkey_destroy(key);
    }

    void meet_in_every_way(const SocketAddress &own, const SocketAddress &other)
    {
        Listening listening(peer, own);
        ucp_ep_h by_address = peer.connect(trade(peer.address()), &failures[0]);
        ucp_ep_h as_client = dial(peer, other, &failures[1]);
        ucp_ep_h as_server = listening.accept(&failures[2]);

        for (ucp_ep_h ep : {by_address, as_client, as_server}) {
            exchange_messages(ep);
        }
        exchange_regions(by_address, true);
        exchange_regions(by_address, false);
    }

    int channel;
    std::string transport;
    Failure failures[3] = {};
    Peer peer{{}};
};

TEST_F(Isolated, TheIdOfUnmappedUsersProvesNothingWhateverItIsSetTo)
{
    if (std::string refusal = refusal_of(share_the_id_of_unmapped_users); !refusal.empty()) {
        GTEST_SKIP() << "this machine does not allow " << refusal;
    }
    in_child([] {
        share_the_id_of_unmapped_users();
        EXPECT_CONTAINS(log_of([] {
                            EXPECT_ANY_THROW(Peer(PeerOptions{{{"TLS", "sm"}}}));
                        }),
                        "peers cannot be verified");
    });
}

class Container : public Isolated, public testing::WithParamInterface<Confinement> {};

ON_PATHS(Container, confinements());

TEST_P(Container, TalksByTheBestTransportLeftAndIsMissedWhenItExits)
{
    const Confinement &confinement = GetParam();
    const bool is_apart = confinement.has_own_network;
    const SocketAddress outside(is_apart ? "192.0.2.1" : "127.0.0.1", LISTENER_PORT);
    const SocketAddress inside(is_apart ? "192.0.2.2" : "127.0.0.2", LISTENER_PORT);
    std::optional<Host> network;
    int ends[2];

    if (std::string refusal = refusal_of(confinement.apply); !refusal.empty()) {
        GTEST_SKIP() << "this machine does not allow " << refusal;
    }
    if (is_apart) {
        here->plug("eth0", "192.0.2.1/24", network.emplace(), "192.0.2.2/24");
    }
    checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "socketpair");
    Descriptor channel(ends[0]);
    pid_t child = start_child([&] {
        (is_apart ? *network : *here).enter();
        confinement.apply();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        Side side{ends[1], confinement.transport};
        EXPECT_EQ(log_of([&] { side.meet_in_every_way(inside, outside); }), "");
        next_bytes(side.channel);
        end_child(HasFailure());
    });
    close(ends[1]);

    Side side{channel, confinement.transport};
    EXPECT_EQ(log_of([&] { side.meet_in_every_way(outside, inside); }), "");
    say(channel, "exit");
    for (const Failure &failure : side.failures) {
        progress_until([&] { return failure.calls > 0; });
        EXPECT_EQ(failure.status, UCS_ERR_CONNECTION_RESET);
    }
    join_child(child);
}
