// A worker with many peers, most of them idle.
#include "fixture.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <poll.h>
#include <set>
#include <thread>

// More ticks of the kernel's clock than it takes for a peer to count as silent.
static void let_peers_fall_silent()
{
    for (int tick = 0; tick < 16; tick++) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        for (int call = 0; call < 8; call++) {
            progress_all();
        }
    }
}

class Crowd : public testing::TestWithParam<Path> {
protected:
    static constexpr size_t PEERS = 32;

    void SetUp() override
    {
        ONLY_TAGWIRE("what idle peers cost");
        if (rdma_devices() != nullptr) {
            GTEST_SKIP() << "the guest has too little memory for so many workers";
        }
    }

    void gather(uint64_t features)
    {
        hub = std::make_unique<Peer>(PeerOptions{GetParam().settings, features});
        for (size_t i = 0; i < PEERS; i++) {
            eps.push_back(
                peers.emplace_back(PeerOptions{GetParam().settings}).connect(hub->address()));
            EXPECT_TRUE(crosses(eps.back(), hub->worker, 8));
        }
    }

    std::unique_ptr<Peer> hub;
    std::deque<Peer> peers;
    std::vector<ucp_ep_h> eps;
};
ON_PATHS(Crowd, transports_between_workers());

TEST_P(Crowd, ASilentPeerIsHeardAgainEvenByRareProgress)
{
    ucp_tag_recv_info_t info{};

    gather(DATA_FEATURES);
    let_peers_fall_silent();
    EXPECT_TRUE(crosses(eps[3], hub->worker, MiB));
    require(wait(start_send(eps[20], "", 1)));
    for (int call = 0; call < 8; call++) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        ucp_worker_progress(hub->worker);
    }
    EXPECT_NE(ucp_tag_probe_nb(hub->worker, 1, FULL_MASK, 0, &info), nullptr);
    receive(hub->worker, 0, 1);
}

TEST_P(Crowd, ASilentPeerWakesASleeperAndItsLastWordsArrive)
{
    pollfd events{-1, POLLIN, 0};

    gather(DATA_FEATURES | UCP_FEATURE_WAKEUP);
    require(ucp_worker_get_efd(hub->worker, &events.fd));
    for (int round = 0; round < 2; round++) {
        let_peers_fall_silent();
        progress_until([&] { return ucp_worker_arm(hub->worker) == UCS_OK; });
        ucs_status_ptr_t sent = start_send(eps[5], "up", 1);
        EXPECT_EQ(poll(&events, 1, 60000), 1);
        EXPECT_EQ(receive(hub->worker, 8, 1), "up");
        EXPECT_EQ(wait(sent), UCS_OK);
    }
    EXPECT_EQ(start_send(eps.back(), "last", 1), nullptr);
    peers.pop_back();
    EXPECT_EQ(receive(hub->worker, 8, 1), "last");
}

TEST_P(Crowd, FanInStarvesNoSender)
{
    const std::string bytes = pattern(64);
    std::vector<size_t> received(PEERS);
    std::vector<std::deque<void *>> windows(PEERS);
    ucp_tag_recv_info_t info{};

    gather(DATA_FEATURES);
    for (size_t total = 0; total < 100000; progress_all()) {
        for (size_t i = 0; i < PEERS; i++) {
            std::deque<void *> &window = windows[i];

            for (; !window.empty() && (window.front() == nullptr ||
                                       ucp_request_check_status(window.front()) != UCS_INPROGRESS);
                 window.pop_front()) {
                require(wait(window.front()));
            }
            while (window.size() < 64) {
                window.push_back(start_send(eps[i], bytes, i));
            }
        }
        for (; ucp_tag_message_h message = ucp_tag_probe_nb(hub->worker, 0, 0, 1, &info); total++) {
            char room[64];

            require(wait(
                ucp_tag_msg_recv_nbx(hub->worker, room, sizeof(room), message, Param().get())));
            received[info.sender_tag]++;
        }
    }
    auto [fewest, most] = std::minmax_element(received.begin(), received.end());
    EXPECT_GE(2 * *fewest, *most);
    log_of([&] {
        for (std::deque<void *> &window : windows) {
            std::for_each(window.begin(), window.end(), [](void *send) { require(wait(send)); });
        }
        hub.reset();
    });
}

class CrossedConnects : public Pair {
protected:
    static size_t count_sockets()
    {
        size_t count = 0;

        for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            count += entry.is_socket();
        }
        return count;
    }
};
ON_PATHS(CrossedConnects, std::vector<Path>({{"sm", {{"TLS", "sm"}}}}));

// Either side may be the later to join, and either may have made the socket that is kept.
TEST_P(CrossedConnects, KeepOneSocketWhichStillTellsOfAClose)
{
    ONLY_TAGWIRE("what idle peers cost");
    ASSERT_TRUE(crosses(ep, receiver->worker, 8) && crosses(back, sender->worker, 8));
    for (int round = 0; round < 4; round++) {
        Peer *sides[] = {sender.get(), receiver.get()};
        const size_t before = count_sockets();
        const int late = round % 2, closer = round / 2;
        Failure failures[2];
        ucp_ep_h eps[] = {sender->connect(receiver->address(), &failures[0]),
                          receiver->connect(sender->address(), &failures[1])};

        sides[late]->is_paused = true;
        EXPECT_TRUE(crosses(eps[late], sides[!late]->worker, 8));
        sides[late]->is_paused = false;
        EXPECT_TRUE(crosses(eps[!late], sides[late]->worker, 8));
        progress_until([&] { return count_sockets() == before + 2; });
        EXPECT_TRUE(crosses(eps[late], sides[!late]->worker, 8));
        EXPECT_EQ(failures[0].calls + failures[1].calls, 0);

        EXPECT_EQ(wait(sides[closer]->start_close(eps[closer], UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
        progress_until([&] { return failures[!closer].calls == 1; });
        EXPECT_EQ(wait(sides[!closer]->start_close(eps[!closer], UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
        progress_until([&] { return count_sockets() == before; });
    }
}

// Which socket is closed depends on the workers' random tokens, so it takes several rounds.
TEST_P(CrossedConnects, AWakeUpOnTheSocketThatIsClosedStillCounts)
{
    ONLY_TAGWIRE("what idle peers cost");
    for (int round = 0; round < 12; round++) {
        Peer hub({GetParam().settings, DATA_FEATURES | UCP_FEATURE_WAKEUP});
        Peer late({GetParam().settings});
        Failure failures[2];
        std::deque<Peer> crowd;

        for (int i = 0; i < 9; i++) {
            ucp_ep_h to_hub =
                crowd.emplace_back(PeerOptions{GetParam().settings}).connect(hub.address());

            ASSERT_TRUE(crosses(to_hub, hub.worker, 8));
        }
        late.is_paused = true;
        hub.connect(late.address(), &failures[0]);
        ucp_ep_h to_hub = late.connect(hub.address(), &failures[1]);
        ASSERT_TRUE(crosses(to_hub, hub.worker, 8));
        let_peers_fall_silent();
        hub.is_paused = true;
        ASSERT_EQ(start_send(to_hub, "up", 1), nullptr);
        const size_t before = count_sockets();
        late.is_paused = false;
        let_peers_fall_silent();
        hub.is_paused = false;
        EXPECT_EQ(receive(hub.worker, 8, 1), "up");
        progress_until([&] { return count_sockets() == before - 1; }); // one has come, two gone
        late.close_all();
        hub.close_all();
    }
}

class RestingRing : public Pair {
protected:
    // The kibibytes in use of each mapping that has any, by its address.
    static std::map<uintptr_t, size_t> used_mappings()
    {
        std::ifstream maps("/proc/self/smaps");
        std::map<uintptr_t, size_t> used;
        uintptr_t ring = 0;

        for (std::string line; std::getline(maps, line);) {
            if (line.find('-') < line.find(' ')) {
                ring = contains(line, "tagwire-ring") ? std::stoul(line, nullptr, 16) : 0;
            } else if (ring != 0 && line.rfind("Pss:", 0) == 0 && !contains(line, " 0 kB")) {
                used[ring] = std::stoul(line.substr(strlen("Pss:")));
            }
        }
        return used;
    }

    static size_t kibibytes_in_rings()
    {
        size_t total = 0;

        for (const auto &[address, kibibytes] : used_mappings()) {
            total += kibibytes;
        }
        return total;
    }
};
ON_PATHS(RestingRing, std::vector<Path>({{"rings", {{"TLS", "posix"}}}}));

static bool shared_pages_can_be_removed()
{
    auto *page = static_cast<char *>(
        mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

    *page = 1;
    bool is_removed = madvise(page, 1, MADV_REMOVE) == 0 && *page == 0;
    munmap(page, 1);
    return is_removed;
}

TEST_P(RestingRing, CostsOnlyItsTouchedPagesInAProcessThatLocksItsMemory)
{
    ONLY_TAGWIRE("what idle peers cost");
    rlimit lockable{};

    getrlimit(RLIMIT_MEMLOCK, &lockable);
    if (lockable.rlim_cur < 8 * MiB) {
        GTEST_SKIP() << "ulimit -l is too low to map a ring";
    }
    ASSERT_EQ(mlockall(MCL_FUTURE), 0);
    EXPECT_TRUE(crosses(sender->connect(receiver->address()), receiver->worker, 1000));
    munlockall();
    EXPECT_LE(kibibytes_in_rings(), 256U);
}

static bool mappings_go_downwards()
{
    void *first = mmap(nullptr, 1024 * MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *second = mmap(nullptr, 1024 * MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    munmap(first, 1024 * MiB);
    munmap(second, 1024 * MiB);
    return second < first;
}

TEST_P(RestingRing, PeersThatSendOnlyShortMessagesSharePageTables)
{
    ONLY_TAGWIRE("what idle peers cost");
    constexpr size_t PEERS = 64;
    std::set<uintptr_t> tables;

    if (!mappings_go_downwards()) {
        GTEST_SKIP() << "an emulator places the mappings";
    }
    for (size_t i = 0; i < PEERS; i++) {
        ASSERT_TRUE(crosses(sender->connect(receiver->address()), receiver->worker, 8));
    }
    for (const auto &[address, kibibytes] : used_mappings()) {
        tables.insert(address / (2 * MiB));
    }
    EXPECT_GE(used_mappings().size(), PEERS);
    EXPECT_LE(tables.size(), PEERS / 2);
}

TEST_P(RestingRing, NoMappingMayGetAHugePage)
{
    ONLY_TAGWIRE("what idle peers cost");
    bool is_ring = false;
    int count = 0;

    if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage") ||
        !mappings_go_downwards()) {
        GTEST_SKIP() << "it needs a kernel with huge pages, and no emulator";
    }
    ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    std::ifstream maps("/proc/self/smaps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find('-') < line.find(' ')) {
            is_ring = contains(line, "tagwire-ring");
        } else if (is_ring && line.rfind("VmFlags:", 0) == 0) {
            EXPECT_TRUE(contains(line, " nh")) << line;
            count++;
        }
    }
    EXPECT_GT(count, 0);
}

TEST_P(RestingRing, GivesItsPagesBackAndWorksAgain)
{
    ONLY_TAGWIRE("what idle peers cost");
    if (!shared_pages_can_be_removed()) {
        GTEST_SKIP() << "MADV_REMOVE has no effect, as under qemu-user";
    }
    for (int round = 0; round < 2; round++) {
        EXPECT_TRUE(crosses(ep, receiver->worker, MiB + 100));
        EXPECT_TRUE(crosses(back, sender->worker, MiB + 100));
        EXPECT_GE(kibibytes_in_rings(), 400U);
        if (round == 0) {
            repeat_until([] { return kibibytes_in_rings() <= 48; },
                         [] {
                             std::this_thread::sleep_for(std::chrono::milliseconds(10));
                             progress_all();
                         });
        }
    }
}
