// Long messages over several sockets. Two slow links join the hosts, so that the network is what
// holds a message up. The first link is 10.1.0.0/24, and the second 10.2.0.0/24.
#include "sockets.h"

#include <fstream>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <ucp/api/ucpx.h>

namespace {

// More than the sockets of both links hold.
constexpr size_t LONG = 8 * MiB;
const std::string SLOW_LINK = " root tbf rate 400mbit burst 96k latency 50ms";

size_t queued_on(const std::string &network, unsigned long queue)
{
    size_t total = 0;

    for (int fd : sockets_on(network)) {
        int bytes = 0;

        checked(ioctl(fd, queue, &bytes), "ioctl");
        total += bytes;
    }
    return total;
}

size_t received_by(const Host &host, const std::string &device)
{
    size_t bytes = 0;

    host.visit([&] {
        std::ifstream table("/proc/thread-self/net/dev");

        for (std::string word; table >> word && word != device + ":";) {
        }
        table >> bytes;
    });
    return bytes;
}

// Within log_of.
std::string log_so_far()
{
    std::ifstream file("/proc/self/fd/2");

    return {std::istreambuf_iterator<char>(file), {}};
}

// A send and its receive.
struct Transfer {
    Transfer(ucp_ep_h ep, ucp_worker_h worker, size_t length, ucp_tag_t tag = 1)
        : bytes(pattern(length, tag)), got(length, '?')
    {
        received.started(ucp_tag_recv_nbx(worker, got.data(), length, tag, FULL_MASK,
                                          received.of_tag_receive().get()));
        sent.started(ucp_tag_send_nbx(ep, bytes.data(), length, tag, sent.of_send().get()));
    }

    void finish() const
    {
        doze_until([&] { return sent.is_done() && received.is_done(); });
    }

    bool is_intact() const
    {
        finish();
        return sent.status == UCS_OK && received.status == UCS_OK && got == bytes;
    }

    std::string bytes;
    std::string got;
    Outcome sent;
    Outcome received;
};

class Rails : public Isolated {
protected:
    void SetUp() override
    {
        Isolated::SetUp();
        if (IsSkipped()) {
            return;
        }
        ONLY_IF_A_HOST_CAN(tc("qdisc add dev lo" + SLOW_LINK));
        far = std::make_unique<Host>();
        here->plug("eth1", "10.1.0.1/24", *far, "10.1.0.2/24");
        here->plug("eth2", "10.2.0.1/24", *far, "10.2.0.2/24");
        for (const Host *host : {here.get(), far.get()}) {
            host->tc("qdisc add dev eth1" + SLOW_LINK);
            host->tc("qdisc add dev eth2" + SLOW_LINK);
            host->sysctl("ipv4/tcp_wmem", "4096 262144 1048576");
            host->sysctl("ipv4/tcp_rmem", "4096 2097152 2097152");
        }
    }

    void TearDown() override
    {
        log_of([&] {
            client.reset();
            server.reset();
        });
        far.reset();
        Isolated::TearDown();
    }

    void start(Settings settings, const Settings &of_server = {})
    {
        settings.insert({{"TLS", "tcp"}, {"CLOSE_TIMEOUT", "50s"}, {"NET_DEVICES", "eth1,eth2"}});
        client = here->start(settings);
        for (const auto &[name, value] : of_server) {
            settings[name] = value;
        }
        server = far->start(settings);
    }

    void connect(const Settings &settings = {}, const Settings &of_server = {})
    {
        start(settings, of_server);
        ep = client->connect(server->address(), &failure);
        EXPECT_TRUE(crosses(ep, server->worker, 8));
        back = server->connect(client->address(), &far_failure);
    }

    void connect_by_listener(unsigned flags)
    {
        std::unique_ptr<Listening> listening;
        SocketAddress address("10.1.0.2", LISTENER_PORT);

        start({});
        far->visit([&] { listening = std::make_unique<Listening>(*server, address); });
        ep = dial(*client, address, &failure, flags);
        back = listening->accept(&far_failure);
    }

    // When rails open depends on the kernel's measurements, so this sends until they have.
    static void send_until(ucp_ep_h from, const Peer &to, const std::function<bool()> &is_done)
    {
        repeat_until(is_done, [&] { EXPECT_TRUE(Transfer(from, to.worker, LONG).is_intact()); });
    }

    void use_both_links()
    {
        send_until(ep, *server, [&] { return received_by(*far, "eth2") > MiB; });
    }

    void use_both_links_back()
    {
        send_until(back, *client, [&] { return received_by(*here, "eth2") > MiB; });
    }

    // Stops the receiver in the middle of the message, with stripes waiting on the second link.
    void stall(const Transfer &transfer)
    {
        repeat_until([&] { return transfer.got[0] == transfer.bytes[0]; }, progress_all);
        server->is_paused = true;
        doze_until([] { return queued_on("10.2.", SIOCINQ) > 0; });
        EXPECT_FALSE(transfer.received.is_done());
    }

    bool second_link_shows_plain_text()
    {
        const std::string bytes(4 * LONG, 'x');
        std::string got(bytes.size(), '?');
        std::string seen(64 * KiB, '\0');
        void *receiving =
            ucp_tag_recv_nbx(server->worker, got.data(), got.size(), 1, FULL_MASK, Param().get());
        void *sending = start_send(ep, bytes, 1);

        repeat_until([&] { return got[0] == 'x'; }, progress_all);
        server->is_paused = true;
        doze_until([] { return queued_on("10.2.", SIOCINQ) >= 16 * KiB; });
        for (int fd : sockets_on("10.2.")) {
            recv(fd, seen.data(), seen.size(), MSG_PEEK);
        }
        server->is_paused = false;
        EXPECT_EQ(wait(receiving), UCS_OK);
        EXPECT_EQ(wait(sending), UCS_OK);
        EXPECT_TRUE(got == bytes);
        return contains(seen, std::string(64, 'x'));
    }

    // Messages of every kind of length, all at once and in both directions.
    void expect_mixed_traffic()
    {
        std::deque<Transfer> transfers;
        ucp_tag_t tag = 0;

        for (size_t length : {size_t{8}, 256 * KiB, 256 * KiB + 1, size_t{0}, 300 * KiB, 70 * KiB,
                              5 * MiB + 3, size_t{100}, size_t{9}, 2 * MiB}) {
            transfers.emplace_back(ep, server->worker, length, ++tag);
            transfers.emplace_back(back, client->worker, length, ++tag);
        }
        for (const Transfer &transfer : transfers) {
            EXPECT_TRUE(transfer.is_intact()) << transfer.bytes.size();
        }
    }

    void expect_close_to_fail(bool is_cut_both_ways)
    {
        std::deque<Transfer> transfers;

        // The receiver notices first, and hangs up over the first link as if it had died.
        connect({{"KEEPALIVE_INTERVAL", "2"}, {"RNDV_THRESH", "inf"}},
                {{"KEEPALIVE_INTERVAL", "1"}});
        use_both_links();
        doze_until([] { return queued_on("10.", SIOCOUTQ) == 0; });
        far->drop("iifname eth2");
        if (is_cut_both_ways) {
            here->drop("iifname eth2");
        }
        while (queued_on("10.2.", SIOCOUTQ) == 0) {
            EXPECT_EQ(wait(transfers.emplace_back(ep, server->worker, 256 * KiB).sent), UCS_OK);
        }
        log_of([&] {
            void *closing = client->start_close(ep);

            doze_until([&] { return ucp_request_check_status(closing) != UCS_INPROGRESS; });
            EXPECT_EQ(wait(closing), UCS_ERR_ENDPOINT_TIMEOUT);
            transfers.back().finish();
        });
        EXPECT_NE(transfers.back().received.status, UCS_OK);
    }

    std::unique_ptr<Host> far;
    Failure failure;
    Failure far_failure;
    std::unique_ptr<Peer> client;
    std::unique_ptr<Peer> server;
    ucp_ep_h ep = nullptr;
    ucp_ep_h back = nullptr;
};

TEST_F(Rails, CarryLongMessagesBothWays)
{
    connect();
    EXPECT_EQ(log_of([&] {
                  use_both_links();
                  use_both_links_back();
                  expect_mixed_traffic();
              }),
              "");
    EXPECT_EQ(sockets_on("10.1.").size(), 2U);
    EXPECT_EQ(sockets_on("10.2.").size(), 2U);
    EXPECT_TRUE(second_link_shows_plain_text());
}

TEST_F(Rails, KeepEagerMessagesInOrderForAReaderThatIsLate)
{
    std::deque<Transfer> transfers;

    connect({{"RNDV_THRESH", "inf"}});
    use_both_links();
    server->is_paused = true;
    for (size_t i = 0; i < 40; i++) {
        transfers.emplace_back(ep, server->worker, i % 4 == 0 ? 256 * KiB + i : i);
    }
    progress_a_while();
    server->is_paused = false;
    for (const Transfer &transfer : transfers) {
        EXPECT_TRUE(transfer.is_intact()) << transfer.bytes.size();
    }
}

TEST_F(Rails, WakeWorkersThatSleep)
{
    PeerOptions options{{{"TLS", "tcp"}, {"NET_DEVICES", "eth1,eth2"}},
                        DATA_FEATURES | UCP_FEATURE_WAKEUP};
    pollfd events[2] = {{-1, POLLIN}, {-1, POLLIN}};

    client = std::make_unique<Peer>(options);
    far->visit([&] { server = std::make_unique<Peer>(options); });
    ep = client->connect(server->address());
    use_both_links();
    require(ucp_worker_get_efd(client->worker, &events[0].fd));
    require(ucp_worker_get_efd(server->worker, &events[1].fd));
    Transfer transfer(ep, server->worker, LONG);
    repeat_until([&] { return transfer.received.is_done(); },
                 [&] {
                     if (ucp_worker_arm(client->worker) == UCS_OK &&
                         ucp_worker_arm(server->worker) == UCS_OK) {
                         EXPECT_GT(poll(events, 2, 15000), 0);
                     }
                     progress_all();
                 });
    EXPECT_TRUE(transfer.is_intact());
}

TEST_F(Rails, AreNotOpenedForShortMessagesOrWithinAHost)
{
    connect({{"NET_DEVICES", "all"}});
    for (int i = 0; i < 64; i++) {
        EXPECT_TRUE(crosses(ep, server->worker, 128 * KiB));
    }
    EXPECT_EQ(sockets_on("10.").size(), 2U);

    here->tc("qdisc add dev lo" + SLOW_LINK);
    std::unique_ptr<Peer> neighbor = here->start({{"TLS", "tcp"}});
    EXPECT_TRUE(
        Transfer(client->connect(neighbor->address()), neighbor->worker, 2 * LONG).is_intact());
    EXPECT_EQ(sockets_on(".").size(), 4U);
}

TEST_F(Rails, AreOpenedThoughThePeersWindowIsAlwaysFull)
{
    connect({{"TCP_RCVBUF", "128k"}});
    use_both_links();
    expect_mixed_traffic();
}

TEST_F(Rails, AreNoMoreThanEitherEndAllows)
{
    connect({{"TCP_RAILS", "8"}}, {{"TCP_RAILS", "4"}});
    send_until(ep, *server, [] { return sockets_on("10.").size() >= 8; });
    expect_mixed_traffic();
    EXPECT_EQ(sockets_on("10.1.").size(), 4U);
    EXPECT_EQ(sockets_on("10.2.").size(), 4U);
}

TEST_F(Rails, AreTurnedOffByOneEnd)
{
    connect({}, {{"TCP_RAILS", "1"}});
    EXPECT_TRUE(Transfer(ep, server->worker, 2 * LONG).is_intact());
    EXPECT_TRUE(Transfer(back, client->worker, 2 * LONG).is_intact());
    EXPECT_EQ(sockets_on("10.").size(), 2U);
}

TEST_F(Rails, KeepToTheAllowedDevices)
{
    connect({{"NET_DEVICES", "eth1"}}, {{"NET_DEVICES", "all"}});
    send_until(ep, *server, [] { return sockets_on("10.1.").size() == 4; });
    expect_mixed_traffic();
    EXPECT_EQ(sockets_on("10.2.").size(), 0U);
}

TEST_F(Rails, StayOnOneLinkUnlessBothEndsNameTheirDevices)
{
    for (bool names_them : {false, true}) {
        connect({{"NET_DEVICES", names_them ? "eth1,eth2" : "all"}},
                {{"NET_DEVICES", names_them ? "all" : "eth1,eth2"}});
        send_until(ep, *server, [] { return sockets_on("10.").size() == 4; });
        EXPECT_EQ(sockets_on("10.1.").size() % 4, 0U);
        client.reset();
        log_of([&] { server.reset(); });
    }
}

TEST_F(Rails, AreNotOpenedWhenDescriptorsAreScarce)
{
    rlimit before{};

    connect();
    checked(getrlimit(RLIMIT_NOFILE, &before), "getrlimit");
    const rlimit tight{open_descriptors().size() * 2, before.rlim_max};
    checked(setrlimit(RLIMIT_NOFILE, &tight), "setrlimit");
    EXPECT_TRUE(Transfer(ep, server->worker, 3 * LONG).is_intact());
    setrlimit(RLIMIT_NOFILE, &before);
    EXPECT_EQ(sockets_on("10.").size(), 2U);
}

TEST_F(Rails, AreEncryptedWithASharedSecret)
{
    SecretFile secret("0123456789abcdefghijklmnopqrstuv");

    connect({{"SECRET_FILE", secret.path()}});
    use_both_links();
    EXPECT_FALSE(second_link_shows_plain_text());
    expect_mixed_traffic();
}

TEST_F(Rails, AreEncryptedIfAListenersClientHasAskedForThat)
{
    connect_by_listener(UCPX_EP_PARAMS_FLAG_ENCRYPT);
    use_both_links_back();
    use_both_links();
    EXPECT_FALSE(second_link_shows_plain_text());
    expect_mixed_traffic();
}

TEST_F(Rails, ServeAListenersClientInTheClear)
{
    connect_by_listener(0);
    use_both_links_back();
    expect_mixed_traffic();
}

TEST_F(Rails, ThatCannotBeOpenedCostOnlyADiagnostic)
{
    std::string log = log_of([&] {
        connect({{"LOG_LEVEL", "diag"}, {"CONNECT_TIMEOUT", "inf"}});
        far->nft("table inet wall { chain arriving { type filter hook input priority 0; "
                 "tcp flags == syn drop; }; }");
        here->sysctl("ipv4/tcp_syn_retries", "1");
        send_until(ep, *server,
                   [&] { return contains(log_so_far(), "no further rail to 10.1.0.2"); });
        expect_mixed_traffic();
    });

    EXPECT_FALSE(contains(log, "WARN") || contains(log, "ERROR")) << log;
    EXPECT_EQ(failure.calls + far_failure.calls, 0);
    EXPECT_EQ(sockets_on("10.").size(), 2U);
}

// The stranger holds all that the network shows: the invitation's id, and both hosts' addresses.
TEST_F(Rails, AdmitNoStrangerWhoHasSeenTheGreeting)
{
    Descriptor lure;

    start(at_known_port(), {{"NET_DEVICES", "eth1,eth2"}});
    far->visit([&] { lure = plain_server({"10.2.0.2", LISTENER_PORT}); });
    ONLY_IF_A_HOST_CAN(nft("table ip nat { chain arriving { type nat hook prerouting priority 0; "
                           "tcp dport 1 redirect to 2; }; }"));
    far->nft("table ip nat { chain arriving { type nat hook prerouting priority 0; "
             "iifname eth2 meta l4proto tcp redirect to " +
             std::to_string(LISTENER_PORT) + "; }; }");
    ep = client->connect(server->address(), &failure);
    send_until(ep, *server, [&] { return is_readable(lure); });
    Descriptor caught = next_client(lure);
    Descriptor stranger = plain_client({"10.1.0.2", WORKER_PORT}, next_bytes(caught));
    std::string request(32 + 2 + 19, '\0'); // a proof, a length, and a request for rail 1

    EXPECT_FALSE(next_bytes(stranger).empty());
    request[32] = 19;
    request.replace(35, 5, {4, 10, 1, 0, 2});
    request.back() = 1;
    EXPECT_EQ(log_of([&] {
                  say(stranger, request);
                  EXPECT_EQ(last_words(stranger).substr(6),
                            bytes_of(int16_t{203})); // lacks the key
              }),
              "");
    stranger = Descriptor();
    caught = Descriptor();
    send_until(ep, *server, [] { return sockets_on("10.1.").size() == 4; });
    EXPECT_EQ(failure.calls, 0);
}

TEST_F(Rails, EndAtAHopOrANoteThatNamesOneTooMany)
{
    // A frame is a length with flags, an id, a header's length and a padding's.
    const std::string striped = bytes_of(uint64_t{1} << 29 | 100);
    const std::string note = bytes_of(uint64_t{32} << 40 | 1 << 30);
    const std::string three_have_opened = std::string(10, '\0') + "\4\3" + std::string(20, '\0');

    for (const std::string &words : {striped + bytes_of(uint64_t{2} << 32 | 100),
                                     striped + bytes_of(uint64_t{101}), note + three_have_opened}) {
        far_failure = {};
        log_of([&] {
            connect();
            send_until(ep, *server, [] { return sockets_on("10.2.").size() == 2; });
            EXPECT_TRUE(crosses(ep, server->worker, 8));
            say(sockets_on("10.1.0.2").at(0), words);
            doze_until([&] { return far_failure.calls > 0; });
            client.reset();
            server.reset();
        });
        EXPECT_EQ(far_failure.status, UCS_ERR_IO_ERROR);
    }
}

TEST_F(Rails, GiveASlowLinkLittle)
{
    here->tc("qdisc replace dev eth2 root tbf rate 4mbit burst 96k latency 50ms");
    connect();
    send_until(ep, *server, [&] { return received_by(*far, "eth2") > 16 * KiB; });
    EXPECT_TRUE(Transfer(ep, server->worker, 4 * LONG).is_intact());
    EXPECT_LT(received_by(*far, "eth2"), received_by(*far, "eth1") / 10);
}

TEST_F(Rails, FailBothEndsIfTheSecondLinkIsCutUnderAMessage)
{
    connect({{"KEEPALIVE_INTERVAL", "1"}});
    use_both_links();
    Transfer transfer(ep, server->worker, 8 * LONG);
    stall(transfer);
    far->drop("iifname eth2");
    server->is_paused = false;
    log_of([&] {
        transfer.finish();
        doze_until([&] { return failure.calls > 0 && far_failure.calls > 0; });
    });
    // The end that notices first hangs up on the other.
    EXPECT_TRUE(failure.status == UCS_ERR_ENDPOINT_TIMEOUT ||
                far_failure.status == UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_NE(transfer.sent.status, UCS_OK);
    EXPECT_NE(transfer.received.status, UCS_OK);
}

TEST_F(Rails, FailACloseThatLeavesACompletedSendOnACutLink)
{
    expect_close_to_fail(true);
}

// The reset with which the receiver's kernel gives up then gets through.
TEST_F(Rails, FailACloseThatLeavesACompletedSendOnALinkCutOneWay)
{
    expect_close_to_fail(false);
}

TEST_F(Rails, FailACloseThatComesAfterALossWhichProgressHasNotSeen)
{
    std::deque<Transfer> transfers;

    connect({{"KEEPALIVE_INTERVAL", "1"}, {"RNDV_THRESH", "inf"}});
    use_both_links();
    doze_until([] { return queued_on("10.", SIOCOUTQ) == 0; });
    far->drop("iifname eth2");
    here->drop("iifname eth2");
    while (queued_on("10.2.", SIOCOUTQ) == 0) {
        EXPECT_EQ(wait(transfers.emplace_back(ep, server->worker, 256 * KiB).sent), UCS_OK);
    }
    for (int fd : sockets_on("10.2.")) {
        const int milliseconds = 1500;

        setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof(milliseconds));
    }
    repeat_until([] { return sockets_on("10.2.").empty(); }, [] { usleep(10000); });
    log_of([&] {
        server->is_paused = true;
        EXPECT_EQ(wait(client->start_close(ep)), UCS_ERR_ENDPOINT_TIMEOUT);
        server->is_paused = false;
        transfers.back().finish();
    });
}

TEST_F(Rails, GoOnWithoutOneThatEndedWhileIdle)
{
    connect({{"KEEPALIVE_INTERVAL", "1"}});
    use_both_links();
    doze_until([] { return queued_on("10.", SIOCOUTQ) == 0; });
    far->drop("iifname eth2");
    here->drop("iifname eth2");
    doze_until([] { return sockets_on("10.2.").empty(); });
    expect_mixed_traffic();
    EXPECT_EQ(failure.calls + far_failure.calls, 0);
}

TEST_F(Rails, DeliverWhatWasSentBeforeACloseAndAnExit)
{
    connect_by_listener(0);
    use_both_links();
    Transfer transfer(ep, server->worker, LONG);
    EXPECT_EQ(wait(transfer.sent), UCS_OK);
    EXPECT_EQ(wait(client->start_close(ep)), UCS_OK);
    client.reset();
    EXPECT_TRUE(transfer.is_intact());
}

TEST_F(Rails, EndAHalfSentMessageAtAForcedClose)
{
    connect();
    use_both_links();
    Transfer transfer(ep, server->worker, 4 * LONG);
    stall(transfer);
    log_of([&] {
        void *closing = client->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE);

        EXPECT_EQ(wait(transfer.sent), UCS_ERR_CANCELED);
        server->is_paused = false;
        wait(closing);
        EXPECT_EQ(wait(transfer.received), UCS_ERR_CONNECTION_RESET);
    });
}

TEST_F(Rails, LetBothBuffersMoveInTheMiddleOfAMessage)
{
    size_t done = 0;

    connect();
    use_both_links();
    Transfer transfer(ep, server->worker, 4 * LONG);
    stall(transfer);
    const std::string source = transfer.bytes;
    std::string target(source.size(), '?');
    ASSERT_EQ(
        ucpx_request_move_buffer(transfer.sent.request, const_cast<char *>(source.data()), &done),
        UCS_OK);
    transfer.bytes.assign(source.size(), '!');
    ASSERT_EQ(ucpx_request_move_buffer(transfer.received.request, target.data(), &done), UCS_OK);
    transfer.got.copy(target.data(), done);
    transfer.got.assign(source.size(), '!');
    server->is_paused = false;
    EXPECT_EQ(wait(transfer.received), UCS_OK);
    EXPECT_EQ(wait(transfer.sent), UCS_OK);
    EXPECT_TRUE(target == source);
    EXPECT_TRUE(transfer.got == transfer.bytes);
}

TEST_F(Rails, LetASendBeWithdrawnInTheMiddle)
{
    connect();
    use_both_links();
    Transfer transfer(ep, server->worker, 4 * LONG);
    stall(transfer);
    EXPECT_EQ(ucpx_request_withdraw(transfer.sent.request), UCS_OK);
    server->is_paused = false;
    EXPECT_EQ(wait(transfer.sent), UCS_ERR_CANCELED);
    EXPECT_EQ(wait(transfer.received), UCS_ERR_NO_MESSAGE);
    expect_mixed_traffic();
}

TEST_F(Rails, AreWithheldFromAChildAndOutliveIt)
{
    connect();
    use_both_links();
    Transfer transfer(ep, server->worker, 4 * LONG);
    stall(transfer);
    in_child([&] {
        EXPECT_EQ(sockets_on("10.").size(), 0U);
        log_of([&] {
            client.reset();
            server.reset();
        });
    });
    server->is_paused = false;
    EXPECT_TRUE(transfer.is_intact());
}

TEST_F(Rails, FailTheReceiveOfAKilledSender)
{
    std::string got(16 * LONG, '?');
    Outcome received;

    server = far->start({{"TLS", "tcp"}, {"NET_DEVICES", "eth1,eth2"}});
    std::string address = server->address();
    pid_t child = start_child([&] {
        server->is_paused = true;
        client = here->start({{"TLS", "tcp"}, {"NET_DEVICES", "eth1,eth2"}});
        wait(start_send(client->connect(address), std::string(got.size(), 'x'), 1));
    });
    received.started(ucp_tag_recv_nbx(server->worker, got.data(), got.size(), 1, FULL_MASK,
                                      received.of_tag_receive().get()));
    doze_until([&] { return received_by(*far, "eth2") > MiB; });
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    log_of([&] {
        EXPECT_EQ(wait(received), UCS_ERR_CONNECTION_RESET);
        doze_until([] { return sockets_on("10.").empty(); });
    });
}

TEST_F(Rails, FailTheSendToAKilledReceiver)
{
    std::string bytes(16 * LONG, 'x');

    client = here->start({{"TLS", "tcp"}, {"NET_DEVICES", "eth1,eth2"}});
    Listening listening(*client, {"10.1.0.1", LISTENER_PORT});
    pid_t child = start_child([&] {
        client->is_paused = true;
        far->enter();
        server = far->start({{"TLS", "tcp"}, {"NET_DEVICES", "eth1,eth2"}});
        dial(*server, {"10.1.0.1", LISTENER_PORT});
        receive(server->worker, bytes.size(), 1);
    });
    void *sending = start_send(listening.accept(&failure), bytes, 1);
    doze_until([&] { return received_by(*far, "eth2") > MiB; });
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    EXPECT_EQ(wait(sending), UCS_ERR_CONNECTION_RESET);
    doze_until([&] { return failure.calls > 0; });
    EXPECT_EQ(failure.status, UCS_ERR_CONNECTION_RESET);
}

} // namespace
