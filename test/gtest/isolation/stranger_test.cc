// What is not a peer gets little of a worker's time and descriptors, and none of its messages.
#include "sockets.h"

#include <fcntl.h>
#include <sys/resource.h>

namespace {

const std::string HALF_A_HEADER = "TGWR";

// While it lasts, the process can open only descriptors below the limit.
constexpr int FEW_DESCRIPTORS = 96;
constexpr int VISITORS_ALLOWED = FEW_DESCRIPTORS / 8;

// Its own descriptors are above the limit, and it fits the shortest default backlog.
struct Crowd {
    explicit Crowd(const SocketAddress &address)
    {
        while (sockets.size() < 120) {
            sockets.emplace_back(
                checked(fcntl(plain_client(address), F_DUPFD_CLOEXEC, FEW_DESCRIPTORS), "dup"));
        }
    }

    ptrdiff_t remaining() const
    {
        return std::count_if(sockets.begin(), sockets.end(),
                             [](int socket) { return !is_hung_up(socket); });
    }

    std::vector<Descriptor> sockets;
};

// A worker with each kind of port. `kind` says which of them strangers and clients come to.
struct Target {
    Target(std::string port_kind, const std::string &timeout)
        : kind(std::move(port_kind)), server({at_known_port({{"CONNECT_TIMEOUT", timeout}})}),
          listening(server, {"127.0.0.1", LISTENER_PORT}),
          port(kind == "sm"
                   ? sm_address()
                   : SocketAddress("127.0.0.1", kind == "tcp" ? WORKER_PORT : LISTENER_PORT))
    {
    }

    void expect_service()
    {
        Peer client(PeerOptions{{{"TLS", kind == "sm" ? "sm" : "tcp"}}});
        ucp_ep_h ep = kind == "listener" ? dial(client, port) : client.connect(server.address());

        if (kind == "listener") {
            listening.accept();
        }
        EXPECT_TRUE(crosses(ep, server.worker, 100 * KiB));
        EXPECT_TRUE(listening.requests.empty());
    }

    std::string kind;
    Peer server;
    Listening listening;
    SocketAddress port;
};

} // namespace

class Port : public Isolated, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(, Port, testing::Values("tcp", "listener", "sm"),
                         [](const auto &kind) { return kind.param; });

TEST_P(Port, JunkIsDroppedAtOnceAndQuietly)
{
    const std::string wrong_id("TGWR\3\0\0\0someone's", 16);
    Target target(GetParam(), "inf");

    EXPECT_EQ(log_of([&] {
                  for (const std::string &junk : {std::string("GET / HTTP/1.1\r\n\r\n"), wrong_id,
                                                  std::string(64, '\0'), pattern(20 * KiB)}) {
                      last_words(plain_client(target.port, junk));
                  }
                  target.expect_service();
              }),
              "");
}

TEST_P(Port, SilenceAndHalfAGreetingAreDroppedInTime)
{
    const std::string promise("TGWR\3\0\0\0half", 12);
    Target target(GetParam(), "50ms");
    Descriptor strangers[] = {plain_client(target.port), plain_client(target.port, HALF_A_HEADER),
                              plain_client(target.port, promise)};

    target.expect_service();
    for (const Descriptor &stranger : strangers) {
        EXPECT_EQ(last_words(stranger), "");
    }
}

TEST_P(Port, ATrickleOfBytesGainsNoTime)
{
    Target target(GetParam(), "50ms");
    // To a listener, that is a greeting and the start of a TLS record of 16 KiB.
    Descriptor stranger =
        plain_client(target.port, std::string("TGWR\3\0\0\0\0\0\0\0\0\0\0\0\x16\3\1\x40\0", 21));

    doze_until([&] { return send(stranger, "", 1, MSG_NOSIGNAL) < 0 || is_hung_up(stranger); });
    EXPECT_TRUE(is_hung_up(stranger));
    EXPECT_TRUE(target.listening.requests.empty());
}

TEST_P(Port, ASilentCrowdTakesFewDescriptorsWhileClientsAreServed)
{
    Target target(GetParam(), "inf");
    Crowd crowd(target.port);
    Limit limit(RLIMIT_NOFILE, FEW_DESCRIPTORS);

    EXPECT_EQ(log_of([&] { target.expect_service(); }), "");
    EXPECT_GT(crowd.remaining(), 0);
    EXPECT_LE(crowd.remaining(), VISITORS_ALLOWED);
}

TEST_P(Port, StrangersGiveWayWhenDescriptorsRunOut)
{
    Target target(GetParam(), "inf");
    Descriptor stranger = plain_client(target.port);
    std::vector<Descriptor> the_rest;

    target.expect_service();
    progress_a_while();
    // sm gives up its spare descriptors first. These outnumber them, yet are no crowd.
    std::vector<Descriptor> others(6);
    for (Descriptor &other : others) {
        other = plain_client(target.port);
    }
    Descriptor next = plain_client(target.port, "not a greeting");
    Limit limit(RLIMIT_NOFILE, FEW_DESCRIPTORS);
    do {
        the_rest.emplace_back(dup(stranger));
    } while (the_rest.back() >= 0);
    doze_until([&] { return is_hung_up(next); });
    EXPECT_TRUE(is_hung_up(stranger));
}

class Stranger : public Isolated {};

// A lost SYN makes the connection complete, after a second, while its worker computes.
TEST_F(Stranger, AClientThatIsDroppedBeforeItGreetsCallsAgain)
{
    Peer hasty(PeerOptions{{{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "20ms"}}});
    Peer crowded({at_known_port({{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "inf"}})});
    Failure failure;
    Peer client(PeerOptions{{{"TLS", "tcp"}, {"TCP_AF_PRIO", "inet"}}});
    size_t unconnected = open_descriptors().size();

    here->drop("tcp flags == syn");
    client.is_paused = true;
    ucp_ep_h to_hasty = client.connect(hasty.address(), &failure);
    ucp_ep_h to_crowded = client.connect(crowded.address(), &failure);
    here->nft("flush ruleset");
    doze_until([&] {
        std::vector<int> all = open_descriptors();

        return all.size() == unconnected + 3 && std::any_of(all.begin(), all.end(), [](int fd) {
                   char byte;
                   return recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0 && fd > STDERR_FILENO;
               });
    });
    Crowd crowd({"127.0.0.1", WORKER_PORT});
    Limit limit(RLIMIT_NOFILE, FEW_DESCRIPTORS);
    doze_until([&] { return crowd.remaining() <= VISITORS_ALLOWED; });
    client.is_paused = false;
    EXPECT_TRUE(crosses(to_hasty, hasty.worker, 8));
    EXPECT_TRUE(crosses(to_crowded, crowded.worker, 8));
    EXPECT_EQ(failure.calls, 0);
}

TEST_F(Stranger, AWrongTokenDeliversNothing)
{
    constexpr size_t SM_TOKEN_AT = 16;
    constexpr size_t TCP_TOKEN_AT = 8;

    for (auto [transport, wire_id, offset] :
         {std::tuple{"sm", '\2', SM_TOKEN_AT}, {"tcp", '\3', TCP_TOKEN_AT}}) {
        const std::string intrusion = "let me in";
        Failure failure;
        Peer server(PeerOptions{{{"TLS", transport}}});
        Peer client(PeerOptions{{{"TLS", transport}}});
        ucp_tag_recv_info_t info;

        wait(start_send(client.connect(forged(server.address(), wire_id, offset), &failure),
                        intrusion, 1));
        progress_until([&] { return failure.calls > 0; });
        EXPECT_TRUE(crosses(client.connect(server.address()), server.worker, 8));
        EXPECT_EQ(ucp_tag_probe_nb(server.worker, 0, 0, 0, &info), nullptr) << transport;
    }
}

TEST_F(Stranger, SharedMemoryRefusesAnotherUserUnheard)
{
    auto change_user = [] { checked(seteuid(54321), "another user"); };

    if (std::string refusal = refusal_of(change_user); !refusal.empty()) {
        GTEST_SKIP() << "this machine does not allow " << refusal;
    }
    Target target("sm", "inf");
    change_user();
    Descriptor stranger = plain_client(target.port);
    checked(seteuid(getuid()), "seteuid");

    EXPECT_EQ(last_words(stranger), "");
    target.expect_service();
}

TEST_F(Stranger, ARequestThatTheServerSitsOnOutlastsTheTimeout)
{
    Target target("listener", "20ms");
    Peer client(PeerOptions{{{"CONNECT_TIMEOUT", "20ms"}, {"LOG_LEVEL", "diag"}}});
    ucp_ep_h ep = dial(client, target.port);
    std::string log;

    // A timer writes the lines, so no progress may fall outside the capture.
    repeat_until([&] { return contains(log, "has not answered yet"); },
                 [&] { log += log_of(progress_a_while); });
    log_of(progress_a_while);
    EXPECT_EQ(target.listening.requests.size(), 1U);
    target.listening.accept();
    EXPECT_TRUE(crosses(ep, target.server.worker, 8));
}

TEST_F(Stranger, AcceptingAClientThatHasLeftFailsThatEndpointAlone)
{
    Failure failure;
    Target target("listener", "inf");
    auto client = here->start();

    dial(*client, target.port);
    progress_until([&] { return !target.listening.requests.empty(); });
    client.reset();
    target.listening.accept(&failure);
    progress_until([&] { return failure.calls > 0; });
    EXPECT_EQ(failure.status, UCS_ERR_CONNECTION_RESET);
    target.expect_service();
}

TEST_F(Isolated, AClientThatIsResetAfterItsRequestIsNotOffered)
{
    const SocketAddress address("127.0.0.1", LISTENER_PORT);
    const linger resets{1, 0};
    Descriptor between = plain_server({"127.0.0.1", WORKER_PORT});
    Peer peer({});
    Listening listening(peer, address);
    Failure failure;

    for (bool is_reset : {true, false}) {
        dial(peer, {"127.0.0.1", WORKER_PORT}, &failure);
        Descriptor from_client = next_client(between);
        Descriptor to_listener = plain_client(address, next_bytes(from_client));

        say(from_client, next_bytes(to_listener));
        say(to_listener, next_bytes(from_client));
        if (is_reset) {
            setsockopt(to_listener, SOL_SOCKET, SO_LINGER, &resets, sizeof(resets));
        } else {
            progress_until([&] { return !listening.requests.empty(); });
        }
    }
    progress_a_while();
    EXPECT_EQ(listening.requests.size(), 1U);
    for (ucp_conn_request_h request : listening.requests) {
        ucp_listener_reject(nullptr, request);
    }
}
