// A cut link fails its endpoint whatever was going on, and a peer that is only slow does not.
// Each case takes four keep-alive intervals, so all run at once. TEST_KEEPALIVE_SECONDS sets the
// interval, for the times that are printed.
#include "sockets.h"

#include <netinet/tcp.h>

namespace {

using Clock = std::chrono::steady_clock;

// More than the socket buffers of both ends hold.
constexpr size_t WINDOW_FILLER = 2 * MiB;

// A worker on the current host, with an endpoint to one on a host of its own.
struct Link {
    Link(const Host &near, const std::string &case_name, int number, const Settings &settings)
        : name(case_name), device("eth" + std::to_string(number))
    {
        std::string network = "10.0." + std::to_string(number);

        near.plug(device, network + ".1/24", far, network + ".2/24");
        far.sysctl("ipv4/tcp_rmem", "4096 65536 65536");
        server = far.start(settings);
        client = near.start(settings);
    }

    Link &connect()
    {
        ep = client->connect(server->address(), &failure);
        return *this;
    }

    Link &open()
    {
        EXPECT_TRUE(crosses(connect().ep, server->worker, 8));
        return *this;
    }

    Link &pause_peer()
    {
        server->is_paused = true;
        return *this;
    }

    Link &send(const std::string &bytes)
    {
        sent.started(ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), 1, sent.of_send().get()));
        return *this;
    }

    Link &cut()
    {
        far.nft("table inet cut { "
                "chain arriving { type filter hook input priority 0; policy drop; }; "
                "chain leaving { type filter hook output priority 0; policy drop; }; }");
        cut_at = Clock::now();
        return *this;
    }

    void expect_delivery(const std::string &bytes)
    {
        server->is_paused = false;
        EXPECT_EQ(failure.calls, 0) << name;
        EXPECT_TRUE(receive(server->worker, bytes.size(), 1) == bytes) << name;
        EXPECT_EQ(wait(sent), UCS_OK) << name;
    }

    std::string name;
    std::string device;
    Host far;
    Failure failure;
    Outcome sent;
    Clock::time_point cut_at = Clock::now();
    std::unique_ptr<Peer> server;
    std::unique_ptr<Peer> client;
    ucp_ep_h ep = nullptr;
};

int sockets_with_shut_window()
{
    int count = 0;

    for (int fd : open_descriptors()) {
        tcp_info info{};
        socklen_t size = sizeof(info);

        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
        count += info.tcpi_backoff > 0 && info.tcpi_retransmits == 0;
    }
    return count;
}

} // namespace

class CutLink : public Isolated {
protected:
    Link &add(std::deque<Link> &links, const std::string &name)
    {
        return links.emplace_back(*here, name, ++count,
                                  Settings{{"KEEPALIVE_INTERVAL", std::to_string(interval)},
                                           {"CONNECT_TIMEOUT", "inf"},
                                           {"CLOSE_TIMEOUT", "0"},
                                           {"RNDV_THRESH", "inf"}});
    }

    // Meanwhile the slow reader gets one progress call an interval.
    void await_failures(std::deque<Link> &links, const Peer &slow_reader) const
    {
        std::vector<bool> has_failed(links.size());

        for (int round = 0; round < 20 && !all(has_failed); round++) {
            auto end = Clock::now() + std::chrono::seconds(interval);

            doze_until([&] {
                for (size_t i = 0; i < links.size(); i++) {
                    if (links[i].failure.calls > 0 && !has_failed[i]) {
                        has_failed[i] = true;
                        printf(
                            "%s: seen after %.1f s\n", links[i].name.c_str(),
                            std::chrono::duration<double>(Clock::now() - links[i].cut_at).count());
                    }
                }
                return all(has_failed) || Clock::now() > end;
            });
            ucp_worker_progress(slow_reader.worker);
        }
    }

    static bool all(const std::vector<bool> &flags)
    {
        return std::find(flags.begin(), flags.end(), false) == flags.end();
    }

    const char *given = getenv("TEST_KEEPALIVE_SECONDS");
    const int interval = given != nullptr ? std::stoi(given) : 1;
    int count = 0;
};

TEST_F(CutLink, IsSeenInEveryStateWhileSlowPeersAreSpared)
{
    const std::string filler = pattern(WINDOW_FILLER);
    const std::string word = "word";
    std::deque<Link> spared;
    std::deque<Link> doomed;

    // The kernel must not be the one to give up on retransmissions.
    here->sysctl("ipv4/tcp_retries2", "100");
    here->sysctl("ipv4/tcp_wmem", "4096 65536 65536");
    add(spared, "slow reader").open().pause_peer().send(filler);
    add(spared, "computing, with a full window").open().pause_peer().send(filler);
    add(spared, "computing").open().pause_peer().send(word);
    add(spared, "computing before it accepts").pause_peer().connect().send(word);
    // It has until the windows are shut to have its last bytes acknowledged.
    Link &idle = add(doomed, "idle").open();
    Link &full = add(doomed, "full window").open().pause_peer().send(filler);
    doze_until([] { return sockets_with_shut_window() == 3; });
    full.cut();
    idle.cut();
    add(doomed, "a short message in flight").open().cut().send(word);
    Link &busy = add(doomed, "a long message in flight").open().cut().send(filler);
    Link &down = add(doomed, "own device down").open();
    here->ip("link set dev " + down.device + " down");
    down.send(word);
    size_t opened = doomed.size();
    add(doomed, "awaiting the accept").pause_peer().connect().cut();
    Link &greeting = add(doomed, "the greeting in flight");
    greeting.far.drop("tcp flags & psh == psh");
    greeting.connect();
    greeting.cut_at = Clock::now();

    // The far ends have no handlers.
    EXPECT_CONTAINS(log_of([&] { await_failures(doomed, *spared[0].server); }),
                    "its host stopped answering; check that host and the network");
    for (size_t i = 0; i < doomed.size(); i++) {
        EXPECT_EQ(doomed[i].failure.calls, 1) << doomed[i].name;
        EXPECT_EQ(doomed[i].failure.status,
                  i < opened ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_UNREACHABLE)
            << doomed[i].name;
    }
    EXPECT_EQ(full.sent.status, UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_EQ(busy.sent.status, UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_FALSE(spared[1].sent.is_done());
    for (size_t i = 0; i < spared.size(); i++) {
        spared[i].expect_delivery(i < 2 ? filler : word);
    }
    log_of([&] {
        spared.clear();
        doomed.clear();
    });
}
