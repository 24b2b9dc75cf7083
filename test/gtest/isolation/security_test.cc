// What somebody on the network can and cannot do. A relay of the tests' own stands between the
// ends.
#include "sockets.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <ucp/api/ucpx.h>

namespace {

constexpr char TCP_ID = '\3';
constexpr size_t PORT_AT = 16;
constexpr size_t SECRET_AT = 20;
constexpr uint16_t RELAY_PORT = WORKER_PORT ^ 1;
const std::string SECRET = "0123456789abcdefghijklmnopqrstuv";
const std::string OTHER_SECRET = "vutsrqponmlkjihgfedcba9876543210";

// Passes on one connection, and records it. It can change or cut what the client sends.
class Relay {
public:
    explicit Relay(const SocketAddress &target)
        : server(plain_server({"127.0.0.1", RELAY_PORT})), onward(target)
    {
    }

    void pump()
    {
        if (ends[0] < 0 && !is_cut && is_readable(server)) {
            ends[0] = next_client(server);
            ends[1] = plain_client(onward);
        }
        for (int from = 0; from < 2 && ends[0] >= 0; from++) {
            pass(from);
        }
    }

    void run_until(const std::function<bool()> &is_done)
    {
        progress_until([&] {
            pump();
            return is_done();
        });
    }

    ucs_status_t finish(void *request)
    {
        run_until([&] {
            return !UCS_PTR_IS_PTR(request) || ucp_request_check_status(request) != UCS_INPROGRESS;
        });
        return wait(request);
    }

    // The receive's status. If that is UCS_OK, the message must be intact.
    ucs_status_t carry(ucp_ep_h ep, ucp_ep_h back, const std::string &bytes)
    {
        std::string got(bytes.size(), '?');
        void *receiving =
            ucpx_tag_recv_from_nbx(back, got.data(), got.size(), 1, FULL_MASK, Param().get());
        void *sending = start_send(ep, bytes, 1);
        ucs_status_t status = finish(receiving);

        finish(sending);
        EXPECT_TRUE(status != UCS_OK || got == bytes);
        return status;
    }

    bool has_seen(const std::string &bytes) const
    {
        return contains(recorded[0], bytes) || contains(recorded[1], bytes);
    }

    std::string recorded[2]; // from the client, and from the server
    size_t change_at = SIZE_MAX;
    size_t cut_at = SIZE_MAX;

private:
    void pass(int from)
    {
        std::string &all = recorded[from];
        char bytes[64 * KiB];
        ssize_t got = recv(ends[from], bytes, sizeof(bytes), MSG_DONTWAIT);
        size_t end = from == 0 ? cut_at : SIZE_MAX;
        bool has_ended = got == 0 || (got < 0 && errno != EAGAIN);

        all.append(bytes, std::max<ssize_t>(got, 0));
        if (from == 0 && change_at < all.size()) {
            all[std::exchange(change_at, SIZE_MAX)] ^= 1;
        }
        got = send(ends[!from], all.data() + passed[from], std::min(end, all.size()) - passed[from],
                   MSG_DONTWAIT | MSG_NOSIGNAL);
        passed[from] += std::max<ssize_t>(got, 0);
        if (passed[from] == end || (has_ended && (got < 0 || passed[from] == all.size()))) {
            is_cut = true;
            ends[0] = Descriptor();
            ends[1] = Descriptor();
        }
    }

    Descriptor server;
    SocketAddress onward;
    Descriptor ends[2];
    size_t passed[2] = {};
    bool is_cut = false;
};

Settings over_tcp(const std::string &secret_path = "none")
{
    return {{"TLS", "tcp"}, {"TCP_AF_PRIO", "inet"}, {"SECRET_FILE", secret_path}};
}

// A client and a server, which meet at a listener or by the server's address, through the relay.
struct Meeting {
    Meeting(bool at_listener, const Settings &of_client, const Settings &of_server,
            unsigned flags = 0)
        : server({at_known_port(of_server)}), client({of_client}),
          listening(server, {"127.0.0.1", LISTENER_PORT}),
          relay({"127.0.0.1", at_listener ? LISTENER_PORT : WORKER_PORT}),
          ep(at_listener ? dial(client, {"127.0.0.1", RELAY_PORT}, &failure, flags)
                         : client.connect(forged(server.address(), TCP_ID, PORT_AT), &failure)),
          is_at_listener(at_listener)
    {
    }

    // False if the client has failed.
    bool open()
    {
        void *flush = ucp_ep_flush_nbx(ep, Param().get());

        relay.run_until([&] {
            if (!listening.requests.empty()) {
                back = listening.accept(&server_failure);
            }
            return !UCS_PTR_IS_PTR(flush) || ucp_request_check_status(flush) != UCS_INPROGRESS;
        });
        if (wait(flush) == UCS_OK && !is_at_listener) {
            back = server.connect(client.address(), &server_failure);
        }
        return back != nullptr && failure.calls == 0;
    }

    Failure failure;
    Failure server_failure;
    Peer server;
    Peer client;
    Listening listening;
    Relay relay;
    ucp_ep_h ep;
    ucp_ep_h back = nullptr;
    bool is_at_listener;
};

bool has_any_message(const Peer &peer)
{
    ucp_tag_recv_info_t info;

    progress_a_while();
    return ucp_tag_probe_nb(peer.worker, 0, 0, 0, &info) != nullptr;
}

std::string binding_of(ucp_ep_h ep)
{
    unsigned char binding[UCPX_CHANNEL_BINDING_BYTES];

    return ucpx_ep_channel_binding(ep, binding) == UCS_OK ? bytes_of(binding) : "none";
}

std::string refusal_of_secret(const std::string &path)
{
    ucp_context_h context = nullptr;
    ucp_params_t params{UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG};

    return log_of([&] { EXPECT_NE(try_init({{"SECRET_FILE", path}}, params, &context), UCS_OK); });
}

} // namespace

class Eavesdropper : public Isolated {};

TEST_F(Eavesdropper, SeesNoSecretOfAWorker)
{
    Meeting meeting(false, over_tcp(), over_tcp());

    ASSERT_TRUE(meeting.open());
    EXPECT_EQ(meeting.relay.carry(meeting.ep, meeting.back, "in the clear"), UCS_OK);
    EXPECT_TRUE(meeting.relay.has_seen("in the clear"));
    EXPECT_FALSE(
        meeting.relay.has_seen(section_of(meeting.server.address(), TCP_ID).substr(SECRET_AT, 8)));
    EXPECT_EQ(binding_of(meeting.ep), "none");
}

TEST_F(Eavesdropper, SeesNoneOfAClientsAddress)
{
    constexpr size_t SM_TOKEN_AT = 16;
    Meeting meeting(true, {{"TLS", "sm,tcp"}}, over_tcp());

    ASSERT_TRUE(meeting.open());
    EXPECT_FALSE(
        meeting.relay.has_seen(section_of(meeting.client.address(), '\2').substr(SM_TOKEN_AT, 8)));
}

TEST_F(Eavesdropper, CannotReplayAClient)
{
    Meeting meeting(false, over_tcp(), over_tcp());

    ASSERT_TRUE(meeting.open());
    EXPECT_EQ(meeting.relay.carry(meeting.ep, meeting.back, "pay once"), UCS_OK);
    EXPECT_CONTAINS(
        log_of([&] {
            last_words(plain_client({"127.0.0.1", WORKER_PORT}, meeting.relay.recorded[0]));
        }),
        "its handshake was changed or replayed");
    EXPECT_FALSE(has_any_message(meeting.server));
}

TEST_F(Eavesdropper, CannotReplayAServer)
{
    auto meeting = std::make_unique<Meeting>(false, over_tcp(), over_tcp());
    const std::string address = meeting->server.address();

    ASSERT_TRUE(meeting->open());
    const std::string recorded = meeting->relay.recorded[1];
    meeting.reset();

    Descriptor impostor = plain_server({"127.0.0.1", WORKER_PORT});
    Descriptor accepted;
    Peer client({over_tcp()});
    Failure failure;
    auto call = [&] {
        ucp_ep_h ep = client.connect(address, &failure);

        accepted = next_client(impostor);
        say(accepted, recorded);
        return ep;
    };
    EXPECT_CONTAINS(log_of_failure(call, UCS_ERR_UNREACHABLE),
                    "it cannot prove that it is the peer");
}

class Impostor : public Isolated {};

TEST_F(Impostor, WithAllOfAnAddressButItsSecretDeliversNothing)
{
    Peer server({over_tcp()});
    Peer client({over_tcp()});

    EXPECT_CONTAINS(
        log_of_failure([&] { return client.connect(forged(server.address(), TCP_ID, SECRET_AT)); },
                       UCS_ERR_UNREACHABLE),
        "it cannot prove that it is the peer");
    EXPECT_FALSE(has_any_message(server));
}

TEST_F(Impostor, CannotChangeAHandshake)
{
    // In the nonce, the signature, and the request's pairing.
    for (size_t offset : {20, 40, 92}) {
        Meeting meeting(false, over_tcp(), over_tcp());

        meeting.relay.change_at = offset;
        EXPECT_CONTAINS(log_of([&] { EXPECT_FALSE(meeting.open()) << offset; }),
                        "handshake was changed");
    }
}

TEST_F(Impostor, ThatSimplySaysYesIsNotBelieved)
{
    Descriptor impostor = plain_server({"127.0.0.1", RELAY_PORT});
    Descriptor accepted;
    Peer server({at_known_port(over_tcp())});
    Peer client({over_tcp()});
    Failure failure;
    auto call = [&] {
        ucp_ep_h ep = client.connect(forged(server.address(), TCP_ID, PORT_AT), &failure);

        accepted = next_client(impostor);
        say(accepted, std::string("TGWR\3\0\0\0", 8));
        return ep;
    };

    EXPECT_CONTAINS(log_of_failure(call, UCS_ERR_UNREACHABLE),
                    "it cannot prove that it is the peer");
}

TEST_F(Impostor, AtOneIpAddressCannotPassTheHandshakeOnToAnother)
{
    Peer server({at_known_port(over_tcp())});
    Peer client({over_tcp()});
    Relay relay({"127.0.0.2", WORKER_PORT});
    Failure failure;
    const std::string log = log_of([&] {
        client.connect(forged(server.address(), TCP_ID, PORT_AT), &failure);
        relay.run_until([&] { return failure.calls > 0; });
    });

    EXPECT_CONTAINS(log, "it called another IP address");
    EXPECT_CONTAINS(log, "passes connections on to the peer");
}

TEST_F(Isolated, AClientMayComputeInTheMiddleOfItsHandshake)
{
    Peer server(PeerOptions{{{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "1ms"}, {"LOG_LEVEL", "diag"}}});
    Peer client(PeerOptions{{{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "inf"}}});
    Failure failure;
    ucp_ep_h ep = client.connect(server.address(), &failure);
    const auto resume_at = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);

    client.is_paused = true;
    EXPECT_FALSE(contains(
        log_of([&] { doze_until([&] { return std::chrono::steady_clock::now() > resume_at; }); }),
        "dropping"));
    client.is_paused = false;
    EXPECT_TRUE(crosses(ep, server.worker, 8));
}

TEST_F(Isolated, ABurstOfClientsFarBeyondTheLimitOnHandshakesIsServed)
{
    constexpr size_t CLIENTS = 150;
    const SocketAddress address("127.0.0.1", LISTENER_PORT);
    int ready[2];

    checked(pipe(ready), "pipe");
    const Descriptor ends[] = {Descriptor(ready[0]), Descriptor(ready[1])};
    pid_t server_process = start_child([&] {
        Peer server({over_tcp()});
        Listening listening(server, address);
        Limit limit(RLIMIT_NOFILE, 64);

        checked(write(ends[1], "", 1), "write");
        for (size_t served = 0; served < CLIENTS; served++) {
            progress_until([&] { return !listening.requests.empty(); });
            ucp_listener_reject(nullptr, listening.requests.front());
            listening.requests.pop_front();
        }
    });
    doze_until([&] { return is_readable(ends[0]); });
    Peer client({over_tcp()});
    std::vector<Failure> failures(CLIENTS);

    for (Failure &failure : failures) {
        dial(client, address, &failure);
    }
    for (Failure &failure : failures) {
        progress_until([&] { return failure.calls > 0; });
        EXPECT_EQ(failure.status, UCS_ERR_REJECTED);
    }
    join_child(server_process);
}

TEST_F(Isolated, AWorkersPortIsOpenOnlyOnTheAllowedDevices)
{
    here->add_bridge("allowed", "10.0.1.1/24");
    here->add_bridge("second", "10.0.2.1/24");
    here->add_bridge("other", "10.0.3.1/24");
    Peer server({at_known_port({{"TLS", "tcp"}, {"NET_DEVICES", "allowed,second"}})});

    EXPECT_NO_THROW(plain_client({"10.0.1.1", WORKER_PORT}));
    EXPECT_NO_THROW(plain_client({"10.0.2.1", WORKER_PORT}));
    EXPECT_ANY_THROW(plain_client({"10.0.3.1", WORKER_PORT}));
    EXPECT_ANY_THROW(plain_client({"127.0.0.1", WORKER_PORT}));
}

TEST_F(Isolated, AClientThatAsksForEncryptionGetsItAndABindingOfItsOwn)
{
    std::string bindings[2];

    for (std::string &binding : bindings) {
        Meeting meeting(true, over_tcp(), over_tcp(), UCPX_EP_PARAMS_FLAG_ENCRYPT);

        ASSERT_TRUE(meeting.open());
        EXPECT_EQ(meeting.relay.carry(meeting.ep, meeting.back, "confidential"), UCS_OK);
        EXPECT_FALSE(meeting.relay.has_seen("confidential"));
        binding = binding_of(meeting.ep);
        EXPECT_EQ(binding, binding_of(meeting.back));
    }
    EXPECT_NE(bindings[0], bindings[1]);
}

// The parameter says whether the two meet at a listener.
class SharedSecret : public Isolated, public testing::WithParamInterface<bool> {
protected:
    const SecretFile file{SECRET};
    const Settings holder = over_tcp(file.path());
};
INSTANTIATE_TEST_SUITE_P(, SharedSecret, testing::Bool(),
                         [](const auto &kind) { return kind.param ? "listener" : "address"; });

TEST_P(SharedSecret, HidesEveryMessage)
{
    Meeting meeting(GetParam(), holder, holder);

    ASSERT_TRUE(meeting.open());
    for (size_t size : {size_t{16}, 20 * KiB, 3 * MiB}) {
        const std::string bytes = pattern(size, size);

        EXPECT_EQ(meeting.relay.carry(meeting.ep, meeting.back, bytes), UCS_OK);
        EXPECT_EQ(meeting.relay.carry(meeting.back, meeting.ep, bytes), UCS_OK);
        EXPECT_FALSE(meeting.relay.has_seen(bytes.substr(0, 8)));
        EXPECT_FALSE(meeting.relay.has_seen(bytes.substr(size - 8)));
    }
    EXPECT_FALSE(meeting.relay.has_seen(SECRET.substr(0, 8)));
}

TEST_P(SharedSecret, AChangedOrMissingByteEndsTheConnection)
{
    const std::string bytes = pattern(40 * KiB);

    for (size_t offset : {0, 2, 5, 30, 100, 20000, 40000}) {
        for (bool cuts : {false, true}) {
            Meeting meeting(GetParam(), holder, holder);

            ASSERT_TRUE(meeting.open());
            ASSERT_EQ(meeting.relay.carry(meeting.ep, meeting.back, "so far, so good"), UCS_OK);
            (cuts ? meeting.relay.cut_at : meeting.relay.change_at) =
                meeting.relay.recorded[0].size() + offset;
            EXPECT_EQ(meeting.relay.carry(meeting.ep, meeting.back, bytes),
                      cuts ? UCS_ERR_CONNECTION_RESET : UCS_ERR_IO_ERROR)
                << offset;
        }
    }
}

TEST_P(SharedSecret, AChangedHandshakeOpensNothing)
{
    // In the greeting, TLS's random number, its proof of the key, and the request.
    for (size_t offset : {0, 4, 6, 8, 30, 60, 230, 340}) {
        Meeting meeting(GetParam(), holder, holder);

        meeting.relay.change_at = offset;
        log_of([&] { EXPECT_FALSE(meeting.open()) << offset; });
    }
}

TEST_P(SharedSecret, AMismatchIsNamedAtBothEnds)
{
    const SecretFile other(OTHER_SECRET);
    const std::tuple<Settings, Settings, std::string, std::string> cases[] = {
        {over_tcp(), holder, "is set there, and not here", "is set here, and not there"},
        {holder, over_tcp(), "is set here, and not there", "is set there, and not here"},
        {over_tcp(other.path()), holder, "it has another secret", "it has another secret"}};

    for (const auto &[of_client, of_server, at_client, at_server] : cases) {
        Meeting meeting(GetParam(), of_client, of_server);
        const std::string log = log_of([&] { EXPECT_FALSE(meeting.open()); });
        const size_t clients_line = log.find("not connecting to");

        ASSERT_NE(clients_line, std::string::npos) << log;
        EXPECT_CONTAINS(log.substr(0, clients_line), at_server);
        EXPECT_CONTAINS(log.substr(clients_line), at_client);
    }
}

TEST_P(SharedSecret, IsTheSameHoweverAnEditorHasSavedIt)
{
    const SecretFile saved("\xef\xbb\xbf" + SECRET.substr(0, 9) + "\r\n" + SECRET.substr(9) +
                           " \r\n");
    Meeting meeting(GetParam(), over_tcp(saved.path()), holder);

    EXPECT_TRUE(meeting.open());
}

TEST_F(Isolated, HoldersOfASecretOnOneHostUseSharedMemory)
{
    const SecretFile file(SECRET);
    const Settings settings = {{"SECRET_FILE", file.path()}};
    Meeting meeting(true, settings, settings);

    ASSERT_TRUE(meeting.open());
    EXPECT_EQ(transport_of(meeting.ep), "sm");
}

TEST_F(Isolated, ASecretFileThatProtectsNothingIsRefused)
{
    EXPECT_CONTAINS(refusal_of_secret(SecretFile("hunter2\n").path()), "too short");
    EXPECT_CONTAINS(refusal_of_secret(SecretFile("short" + std::string(40, '\n')).path()),
                    "too short");
    EXPECT_CONTAINS(refusal_of_secret(SecretFile(std::string(5000, 'x')).path()), "too long");
    EXPECT_CONTAINS(refusal_of_secret(SecretFile(SECRET, 0640).path()), "chmod 600");
    EXPECT_CONTAINS(refusal_of_secret(SecretFile(SECRET, 0604).path()), "chmod 600");
    EXPECT_CONTAINS(refusal_of_secret(SecretFile(std::string(32, '\0')).path()), "UTF-16");
    EXPECT_CONTAINS(log_of([] {
                        ucp_config_t *config = nullptr;

                        require(ucp_config_read(nullptr, nullptr, &config));
                        EXPECT_EQ(ucp_config_modify(config, "SECRET_FILE", " "),
                                  UCS_ERR_INVALID_PARAM);
                        ucp_config_release(config);
                    }),
                    "is empty");
    EXPECT_CONTAINS(refusal_of_secret("/"), "not a regular file");
    EXPECT_CONTAINS(refusal_of_secret("/no/such/file"), "No such file");
}
