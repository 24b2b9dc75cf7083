// Peers that are killed, and peers that only seem so. scripts/soak runs more rounds.
#include "../api/process.h"
#include "conversation.h"

#include <atomic>
#include <cmath>
#include <poll.h>
#include <random>

namespace {

using Clock = std::chrono::steady_clock;

// A worker looks at its descriptors every 1024 calls, and a failed connect takes a few looks.
constexpr int CALLS_TO_SEE_A_DEATH = 16 * 1024;

unsigned long from_environment(const char *name, unsigned long otherwise)
{
    return getenv(name) != nullptr ? std::stoul(getenv(name)) : otherwise;
}

// On one host a death is an event. Over RDMA it is a silence, which takes time.
void progress_until_death_is_seen(const std::function<bool()> &is_seen)
{
    int calls = 0;

    progress_until(
        [&] { return is_seen() || (rdma_devices() == nullptr && ++calls > CALLS_TO_SEE_A_DEATH); });
}

enum class Role { PEER, CLIENT, SERVER };

struct Round {
    uint32_t number;
    Role victim;
    Party::Stage stage;
    std::chrono::nanoseconds delay; // from the start of that stage to the kill
};

// In memory that the victim shares.
struct Report {
    std::atomic<Clock::time_point> kill_time;
    std::atomic<Party::Stage> stage;
};

class Kill : public TwoProcesses {
protected:
    Settings settings() const
    {
        Settings all = watchful;

        all["LOG_LEVEL"] = "fatal";
        all.insert(GetParam().settings.begin(), GetParam().settings.end());
        return all;
    }

    static void progress_for_ever()
    {
        progress_until([] { return false; });
    }
};
ON_PATHS(Kill, transports_between_workers());

class RandomKill : public Kill {
protected:
    void SetUp() override
    {
        report = static_cast<Report *>(mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE,
                                            MAP_SHARED | MAP_ANONYMOUS, -1, 0));
        peer = std::make_unique<Peer>(PeerOptions{settings()});
    }

    void TearDown() override
    {
        Kill::TearDown();
        munmap(report, sizeof(Report));
    }

    // A timer strikes at any instruction, even if the two processes never run side by side.
    void doom(std::chrono::nanoseconds delay)
    {
        Clock::time_point when = Clock::now() + delay;
        auto nanoseconds = std::chrono::nanoseconds(when.time_since_epoch()).count();
        itimerspec alarm{{}, {nanoseconds / std::nano::den, nanoseconds % std::nano::den}};
        sigevent event{{}, SIGKILL, SIGEV_SIGNAL, {}};
        timer_t timer = nullptr;

        report->kill_time = when;
        ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
        ASSERT_EQ(timer_settime(timer, TIMER_ABSTIME, &alarm, nullptr), 0);
    }

    // Says where it can be reached, hears the same, and starts to connect. `on_told` comes between.
    std::unique_ptr<Door> meet(Peer &own, Party &party, Role role,
                               const std::function<void()> &on_told)
    {
        auto door = role == Role::SERVER ? std::make_unique<Door>(own) : nullptr;
        sockaddr_in address{};

        tell(door != nullptr
                 ? std::string(reinterpret_cast<char *>(&door->address), sizeof(address))
                 : own.address());
        std::string heard = hear();
        on_told();
        if (role == Role::PEER) {
            party.connect(heard);
        } else if (role == Role::CLIENT) {
            memcpy(&address, heard.data(), sizeof(address));
            party.dial(address);
        }
        return door;
    }

    void be_victim(const Round &round)
    {
        Peer own({settings()});
        Party party(own, round.number);
        bool is_doomed = false;
        auto doom_when_due = [&] {
            report->stage = party.stage;
            if ((party.stage >= round.stage || party.has_failed()) &&
                !std::exchange(is_doomed, true)) {
                doom(round.delay);
            }
        };
        auto door = meet(own, party, round.victim, doom_when_due);

        repeat_until([] { return false; },
                     [&] {
                         ucp_worker_progress(own.worker);
                         if (door != nullptr) {
                             party.accept(*door);
                         }
                         party.step();
                         doom_when_due();
                     });
    }

    void start_victim(const Round &round)
    {
        int sockets[2];

        close(channel);
        ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
        channel = sockets[1];
        child = start_child([&] { be_victim(round); });
        close(std::exchange(channel, sockets[0]));
    }

    static void check_ending(const Party &party)
    {
        EXPECT_EQ(party.failure.calls, 1);
        for (ucs_status_t status : party.statuses_on_endpoint()) {
            EXPECT_TRUE(status == UCS_OK || status == party.failure.status)
                << status << ", and the handler had " << party.failure.status;
        }
    }

    void survive(const Round &round)
    {
        const Role opposite[] = {Role::PEER, Role::SERVER, Role::CLIENT};
        Party party(*peer, round.number);
        int status = 0;

        start_victim(round);
        auto door = meet(*peer, party, opposite[static_cast<int>(round.victim)], [] {});
        progress_until([&] {
            if (door != nullptr) {
                party.accept(*door);
            }
            party.step();
            return waitpid(child, &status, WNOHANG) == child;
        });
        child = -1;
        EXPECT_EQ(status, SIGKILL);
        if (party.ep != nullptr && party.stage < Party::CLOSE) {
            progress_until_death_is_seen([&] { return party.failure.calls > 0; });
            check_ending(party);
            delays.emplace_back(party.failure_time - report->kill_time.load());
        }
        party.give_up();
        progress_until([&] {
            party.step();
            return party.stage == Party::ENDED;
        });
        kills[report->stage]++;
    }

    void print_figures()
    {
        printf("%s: killed in set-up %u, eager %u, rendezvous %u, RMA %u, close %u, after it %u\n",
               GetParam().name.c_str(), kills[Party::SET_UP], kills[Party::EAGER],
               kills[Party::RENDEZVOUS], kills[Party::RMA],
               kills[Party::PARTING] + kills[Party::CLOSE], kills[Party::ENDED]);
        std::sort(delays.begin(), delays.end());
        if (!delays.empty()) {
            printf("    from a kill to the handler: median %.1f ms, longest %.1f ms, of %zu\n",
                   delays[delays.size() / 2].count(), delays.back().count(), delays.size());
        }
    }

    Report *report = nullptr;
    std::vector<std::chrono::duration<double, std::milli>> delays; // from a kill to the handler
    std::array<unsigned, Party::ENDED + 1> kills{};
};
ON_PATHS(RandomKill, conversation_paths(transports_between_workers()));

TEST_P(RandomKill, EndsThatEndpointsRequestsOnceAndNoOthers)
{
    const unsigned long rounds =
        from_environment("TEST_KILL_ROUNDS", rdma_devices() == nullptr ? 40 : 3);
    std::mt19937 random(from_environment("TEST_KILL_SEED", 1));
    std::uniform_real_distribution<> exponent(3, rdma_devices() == nullptr ? 6 : 8);
    Peer bystander({settings()});
    Failure bystanders_failure;

    ep = peer->connect(bystander.address(), &bystanders_failure);
    for (uint32_t number = 1; number <= rounds && !HasFailure(); number++) {
        const std::string pending = pattern(100 * KiB, number);
        void *send = start_send(ep, pending, 1);
        Round round{number, static_cast<Role>(random() % 3),
                    static_cast<Party::Stage>(random() % Party::ENDED),
                    std::chrono::nanoseconds(std::lround(std::pow(10, exponent(random))))};

        SCOPED_TRACE("round " + std::to_string(number));
        survive(round);
        EXPECT_TRUE(receive(bystander.worker, pending.size(), 1) == pending);
        EXPECT_EQ(wait(send), UCS_OK);
    }
    EXPECT_EQ(bystanders_failure.calls, 0);
    peer->close_all();
    if (getenv("TEST_KILL_ROUNDS") != nullptr) {
        print_figures();
    }
}

TEST_P(Kill, WakesASleeper)
{
    Failure failure;
    pollfd events{-1, POLLIN, 0};

    features |= UCP_FEATURE_WAKEUP;
    start(progress_for_ever, &failure, watchful);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    require(ucp_worker_get_efd(peer->worker, &events.fd));
    progress_until([&] { return ucp_worker_arm(peer->worker) == UCS_OK; });
    kill(child, SIGKILL);
    while (failure.calls == 0) {
        ASSERT_EQ(poll(&events, 1, 60000), 1);
        progress_until([&] { return ucp_worker_arm(peer->worker) == UCS_OK; });
    }
    EXPECT_EQ(failure.status, death);
    EXPECT_EQ(join(), SIGKILL);
}

TEST_P(Kill, APeerThatOnlyComputesNeverFails)
{
    // Ten intervals. TCP's count in whole seconds, so the test of cut links takes its time.
    const auto silence = std::chrono::milliseconds(500);
    const std::string large = pattern(8 * MiB);
    Failure failures[2];

    start(
        [&] {
            receive(peer->worker, 0, 1);
            receive(peer->worker, 0, 1);
            hear();
            EXPECT_TRUE(receive(peer->worker, large.size(), 2) == large);
            peer->close_all();
        },
        &failures[0],
        {{"KEEPALIVE_INTERVAL", "50ms"}, {"RNDV_THRESH", "inf"}, {"LOG_LEVEL", "error"}});
    // One connection has a full window, and one is idle.
    for (ucp_ep_h to : {ep, peer->connect(peers_address, &failures[1])}) {
        EXPECT_EQ(wait(ucp_tag_send_sync_nbx(to, nullptr, 0, 1, Param().get())), UCS_OK);
    }
    void *send = start_send(ep, large, 2);
    repeat_until([end = Clock::now() + silence] { return Clock::now() > end; },
                 [] {
                     progress_a_while();
                     poll(nullptr, 0, 10);
                 });
    EXPECT_EQ(failures[0].calls + failures[1].calls, 0);
    tell("go on");
    EXPECT_EQ(wait(send), UCS_OK);
    peer->close_all();
}

} // namespace
