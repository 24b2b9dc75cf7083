// Who gets a connection over rc, ud and dc, with a relay that records, drops, alters and forges.
#include "../api/guest.h"

#include <arpa/inet.h>
#include <cmath>
#include <set>
#include <sys/stat.h>

extern "C" {
#define _Atomic // NOLINT(bugprone-reserved-identifier): nothing here uses those members
#include "ib_relay_double.h"
#undef _Atomic
}

struct Datagram {
    ucp_worker_h to;
    ib_control_t control;
    size_t length;
};

namespace {

template <typename T>
std::string bytes_of(const T &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

ib_keys_t keys_for(uct_secret_t secret)
{
    const uct_security_t security{};
    ucs_reason_t reason;
    ib_keys_t keys;

    require(ib_keys_derive(&security, &secret, &keys, &reason));
    return keys;
}

size_t connections_of(const Peer &peer)
{
    return ib_relay_double_count_connections(peer.worker);
}

ib_address_t &rdma_address_of(const Peer &peer)
{
    return *ib_relay_double_address(peer.worker);
}

// The peer's address, with a change to its RDMA part.
std::string changed_address(const Peer &peer, const std::function<void(ib_address_t &)> &change)
{
    const ib_address_t original = rdma_address_of(peer);

    change(rdma_address_of(peer));
    std::string address = peer.address();
    rdma_address_of(peer) = original;
    return address;
}

Settings with_shared_secret(char letter, const char *trusts_fabric = "y")
{
    const std::string path = std::filesystem::temp_directory_path() / std::string(1, letter);

    std::ofstream(path) << std::string(24, letter);
    chmod(path.c_str(), 0600);
    return {{"SECRET_FILE", path}, {"TRUSTED_FABRIC", trusts_fabric}};
}

} // namespace

class Handshake : public testing::TestWithParam<Path> {
protected:
    void SetUp() override
    {
        ONLY_IN_GUEST();
        current = this;
        ib_relay_double_filter = [](ucp_worker_h to, ib_control_t *control, size_t length) {
            current->seen.push_back({to, *control, length});
            return current->passes(*control);
        };
    }

    void TearDown() override
    {
        ib_relay_double_filter = nullptr;
        if (caller != nullptr) {
            caller->close_all();
        }
    }

    // Unless a test sets CONNECT_TIMEOUT, no stall of the machine can end an attempt.
    static std::unique_ptr<Peer> make_peer(const char *device, Settings settings)
    {
        settings.insert({{"TLS", GetParam().name},
                         {"NET_DEVICES", device},
                         {"CONNECT_TIMEOUT", "inf"},
                         {"KEEPALIVE_INTERVAL", "inf"}});
        auto peer = std::make_unique<Peer>(PeerOptions{settings});

        ib_relay_double_insert(peer->worker);
        return peer;
    }

    void open(const Settings &callers = {}, const Settings &callees = {})
    {
        caller = make_peer("rxe0", callers);
        callee = make_peer("rxe1", callees);
    }

    ucp_ep_h call() { return caller->connect(callee->address(), &failure); }

    ucs_status_t outcome_of_calling(const std::string &address)
    {
        return wait(start_send(caller->connect(address, &failure), "", 1));
    }

    size_t count(ib_frame_type_t type) const
    {
        return std::count_if(seen.begin(), seen.end(),
                             [&](const Datagram &each) { return each.control.frame.type == type; });
    }

    // The first of that type.
    Datagram await(ib_frame_type_t type)
    {
        progress_until([&] { return count(type) > 0; });
        return *std::find_if(seen.begin(), seen.end(),
                             [&](const Datagram &each) { return each.control.frame.type == type; });
    }

    void drop(ib_frame_type_t type)
    {
        passes = [=](const ib_control_t &control) { return control.frame.type != type; };
    }

    void drop_nothing()
    {
        passes = [](const ib_control_t &) { return true; };
    }

    // Returns once the worker has had it, whatever the relay does with the others.
    void inject(const Datagram &datagram)
    {
        ucp_worker_h from = datagram.to == caller->worker ? callee->worker : caller->worker;
        auto usual = passes;
        bool has_arrived = false;

        passes = [&](ib_control_t &control) {
            bool is_it = !has_arrived && memcmp(&control, &datagram.control, datagram.length) == 0;

            has_arrived |= is_it;
            return is_it || usual(control);
        };
        progress_until([&] {
            return ib_relay_double_send(from, datagram.to, &datagram.control, datagram.length);
        });
        progress_until([&] { return has_arrived; });
        passes = usual;
    }

    // An answer to the caller's PING or HELLO that is right in everything, if the keys are.
    Datagram answer_to(Datagram datagram, ib_frame_type_t type, const ib_keys_t &keys)
    {
        datagram.to = caller->worker;
        datagram.length = type == IB_WELCOME ? IB_LONG_CONTROL : IB_SIGNED_CONTROL;
        datagram.control.frame.type = type;
        datagram.control.frame.connection ^= 1;
        datagram.control.sender = datagram.control.flow.port = rdma_address_of(*callee).ports[0];
        EXPECT_TRUE(ib_sign(&keys, &datagram.control, datagram.length));
        return datagram;
    }

    void hang_up(ucp_ep_h ep)
    {
        wait(caller->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE));
        progress_until([&] { return connections_of(*caller) + connections_of(*callee) == 0; });
    }

    static inline Handshake *current;
    std::vector<Datagram> seen;
    std::function<bool(ib_control_t &)> passes = [](const ib_control_t &) { return true; };
    Failure failure;
    std::unique_ptr<Peer> caller;
    std::unique_ptr<Peer> callee;
};
ON_PATHS(Handshake, (std::vector<Path>{rdma_path("rc"), rdma_path("ud"), rdma_path("dc")}));

// What all three do by the same code.
class HandshakeSteps : public Handshake {};
ON_PATHS(HandshakeSteps, (std::vector<Path>{rdma_path("ud")}));

TEST_P(Handshake, AWrongSecretInTheAddressIsRefusedAndEachEndSaysSoOnce)
{
    open({{"CONNECT_TIMEOUT", "50ms"}});
    const std::string wrong =
        changed_address(*callee, [](ib_address_t &address) { address.secret.bytes[15] ^= 1; });
    std::string log = log_of([&] {
        EXPECT_EQ(outcome_of_calling(wrong), UCS_ERR_UNREACHABLE);
        EXPECT_EQ(outcome_of_calling(wrong), UCS_ERR_UNREACHABLE);
    });

    EXPECT_EQ(count(IB_PONG) + count(IB_HELLO) + connections_of(*callee), 0U);
    EXPECT_EQ(occurrences(log, "::ffff:198.51.100.1: it does not prove that it holds"), 1U) << log;
    EXPECT_EQ(occurrences(log, "the address is wrong, or another worker is at it"), 1U) << log;
}

TEST_P(Handshake, NoDatagramShowsASecretOrAKey)
{
    open();
    ucp_ep_h ep = call();
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    hang_up(ep);

    for (ib_frame_type_t type : {IB_PING, IB_PONG, IB_HELLO, IB_WELCOME, IB_READY, IB_RESET}) {
        EXPECT_GT(count(type), 0U) << type;
    }
    for (const Peer *peer : {caller.get(), callee.get()}) {
        const uct_secret_t secret = rdma_address_of(*peer).secret;
        const ib_keys_t keys = keys_for(secret);
        const std::string all = bytes_of(secret) + bytes_of(keys.key) + bytes_of(keys.address_key);

        for (size_t at = 0; at < all.size(); at += sizeof(uint64_t)) {
            for (const Datagram &each : seen) {
                EXPECT_FALSE(contains(bytes_of(each.control), all.substr(at, sizeof(uint64_t))));
            }
        }
    }
}

TEST_P(Handshake, ARecordedHelloOpensNothingEvenAfterItsConnectionHasEnded)
{
    open();
    ucp_ep_h ep = call();
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    const Datagram ping = await(IB_PING);
    Datagram hello = await(IB_HELLO);

    inject(hello);
    EXPECT_EQ(connections_of(*callee), 1U);
    hang_up(ep);
    seen.clear();
    inject(ping);
    inject(hello);
    EXPECT_EQ(connections_of(*callee), 0U);
    hello.control.challenge = await(IB_PONG).control.challenge;
    log_of([&] { inject(hello); });
    EXPECT_EQ(connections_of(*callee), 0U);
}

TEST_P(Handshake, AnImpostorsWelcomeOpensNothingAndTheRealOneStillDoes)
{
    open();
    ucp_ep_h first = call();
    EXPECT_TRUE(crosses(first, callee->worker, 8));
    Datagram recorded = await(IB_WELCOME);
    hang_up(first);
    seen.clear();

    drop(IB_HELLO);
    ucp_ep_h ep = call();
    void *flush = ucp_ep_flush_nbx(ep, Param().get());
    const Datagram hello = await(IB_HELLO);
    Datagram reflected = hello;
    reflected.to = caller->worker;
    reflected.control.frame.type = IB_WELCOME;
    reflected.control.frame.connection ^= 1;
    recorded.control.frame.connection = reflected.control.frame.connection;
    recorded.control.nonce = hello.control.nonce;

    for (const Datagram &forged : {answer_to(hello, IB_WELCOME, keys_for({})), reflected, recorded,
                                   answer_to(hello, IB_RESET, keys_for({}))}) {
        inject(forged);
    }
    size_t hellos = count(IB_HELLO);
    progress_until([&] { return count(IB_HELLO) > hellos + 1; });
    EXPECT_EQ(count(IB_READY), 0U);
    EXPECT_EQ(ucp_request_check_status(flush), UCS_INPROGRESS);
    drop_nothing();
    EXPECT_EQ(wait(flush), UCS_OK);
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
}

TEST_P(HandshakeSteps, AnImpostorsAnswersToAPingNeitherAdvanceNorEndTheAttempt)
{
    open();
    drop(IB_PING);
    ucp_ep_h ep = call();
    const ib_keys_t keys = keys_for(rdma_address_of(*callee).secret);
    const Datagram ping = await(IB_PING);
    Datagram earlier = ping;
    earlier.control.nonce++;
    Datagram relayed = answer_to(ping, IB_PONG, keys);
    relayed.control.sender.qp_number++;
    ASSERT_TRUE(ib_sign(&keys, &relayed.control, relayed.length));

    for (const Datagram &forged :
         {answer_to(ping, IB_PONG, keys_for({})), answer_to(ping, IB_RESET, keys_for({})), relayed,
          answer_to(earlier, IB_PONG, keys), answer_to(earlier, IB_RESET, keys),
          answer_to(ping, IB_WELCOME, keys)}) {
        inject(forged);
    }
    size_t pings = count(IB_PING);
    progress_until([&] { return count(IB_PING) > pings + 1; });
    EXPECT_EQ(count(IB_HELLO), 0U);
    inject(answer_to(ping, IB_PONG, keys)); // as the others, but for their one fault
    await(IB_HELLO);
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
}

TEST_P(HandshakeSteps, AnAlteredHelloOpensNothingAndSpendsNothing)
{
    open();
    drop(IB_HELLO);
    ucp_ep_h ep = call();
    const Datagram hello = await(IB_HELLO);

    log_of([&] {
        for (size_t at : {size_t{0}, offsetof(ib_control_t, dc_key),
                          offsetof(ib_control_t, flow.port.qp_number), hello.length - 1}) {
            Datagram altered = hello;

            reinterpret_cast<char *>(&altered.control)[at] ^= 2;
            inject(altered);
            EXPECT_EQ(connections_of(*callee), 0U) << at;
        }
    });
    inject(hello);
    EXPECT_EQ(connections_of(*callee), 1U);
    drop_nothing();
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
}

TEST_P(HandshakeSteps, WhoeverHasSeenOnlyThePingCannotEndTheOpenConnection)
{
    open();
    ucp_ep_h ep = call();
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    Datagram reset = await(IB_PING);

    reset.control.frame.type = IB_RESET;
    inject(reset);
    inject(answer_to(reset, IB_RESET, keys_for({})));
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    EXPECT_EQ(failure.calls, 0);
}

TEST_P(HandshakeSteps, AChallengeThatManyOthersHaveOvertakenIsRenewedOnce)
{
    open();
    drop(IB_HELLO);
    ucp_ep_h ep = call();
    const Datagram stale = await(IB_HELLO);

    for (int i = 0; i < IB_LIVE_CHALLENGES; i++) {
        ib_challenge_issue(ib_relay_double_challenges(callee->worker));
    }
    inject(stale);
    inject(stale);
    EXPECT_EQ(connections_of(*callee), 0U);
    drop_nothing();
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    hang_up(ep);
    for (const Datagram &each : std::vector<Datagram>(seen)) {
        inject(each);
        EXPECT_EQ(connections_of(*callee), 0U);
    }
}

TEST_P(HandshakeSteps, TheLossOfEachDatagramIsMadeGood)
{
    std::map<int, int> arrivals;

    open();
    passes = [&](const ib_control_t &control) { return arrivals[control.frame.type]++ > 0; };
    ucp_ep_h ep = call();
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    EXPECT_EQ(connections_of(*callee), 1U);
    drop_nothing();
}

TEST_P(HandshakeSteps, MoreEndpointsThanTheSendQueueHoldsConnectAtOnce)
{
    std::vector<void *> sends(400);

    open();
    ib_relay_double_filter = nullptr;
    for (void *&send : sends) {
        send = start_send(call(), "", 1);
    }
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
        ASSERT_EQ(receive(callee->worker, 0, 1), "");
    }
    EXPECT_EQ(connections_of(*callee), sends.size());
}

TEST_P(HandshakeSteps, OnlyAFewCallAPeerAtOnceAndTheyHoldUpNoOtherPeer)
{
    std::set<uint64_t> callers;

    open();
    drop(IB_PING);
    for (int i = 0; i < 100; i++) {
        call();
    }
    progress_until([&] { return count(IB_PING) > 40; });
    for (const Datagram &each : seen) {
        callers.insert(uint64_t{each.control.frame.connection});
    }
    EXPECT_LE(callers.size(), 8U);
    callee->is_paused = true;
    drop_nothing();
    auto other = make_peer("rxe1", {});
    EXPECT_TRUE(crosses(caller->connect(other->address()), other->worker, 8));
    callee->is_paused = false;
    progress_until([&] { return connections_of(*callee) == 100; });
    EXPECT_GT(*ib_relay_double_swamped_until(callee->worker), 0);
    caller->close_all();
}

TEST_P(HandshakeSteps, APeerThatIsSwampedWithCallsIsNotTakenForUnreachable)
{
    open({{"TLS", "ud,tcp"}, {"NET_DEVICES", "rxe0,lo"}},
         {{"TLS", "ud,tcp"}, {"NET_DEVICES", "rxe1,lo"}});
    *ib_relay_double_swamped_until(callee->worker) = INFINITY;
    drop(IB_PING);
    ucp_ep_h ep = call();
    progress_until([&] { return count(IB_PING) > 14; }); // twice the wait before a step down
    drop_nothing();
    EXPECT_TRUE(crosses(ep, callee->worker, 8));
    EXPECT_EQ(transport_of(ep), "ud_verbs");
}

TEST_P(HandshakeSteps, TheFormerVersionIsRefusedWithAMessage)
{
    open();
    drop(IB_PING);
    call();
    Datagram ping = await(IB_PING);
    ping.control.version = 1;
    ping.length = IB_SHORT_CONTROL;
    std::string log = log_of([&] {
        inject(ping);
        inject(ping);
        EXPECT_THROW(caller->connect(changed_address(
                         *callee, [](ib_address_t &address) { address.version = 1; })),
                     std::runtime_error);
    });

    EXPECT_EQ(occurrences(log, "it has another version of the RDMA transports"), 1U) << log;
    EXPECT_CONTAINS(log, "the peer has another version of it");
    drop_nothing();
}

TEST_P(Handshake, ASharedSecretNeedsATrustedFabric)
{
    EXPECT_CONTAINS(log_of([] {
                        EXPECT_THROW(make_peer("rxe0", with_shared_secret('a', "n")),
                                     std::runtime_error);
                    }),
                    "UCX_TRUSTED_FABRIC");
    open(with_shared_secret('a'), with_shared_secret('a'));
    ucp_ep_h ep = call();
    EXPECT_TRUE(crosses(ep, callee->worker, 100 * KiB));
    EXPECT_CONTAINS(transport_of(ep), GetParam().name);
}

TEST_P(Handshake, SharedSecretsThatDifferAreRefusedAndBothEndsSayHow)
{
    const std::string differs = "its UCX_SECRET_FILE holds another secret than ours";
    const std::string unset_here = "it has a shared secret, and UCX_SECRET_FILE is not set here";
    const std::string unset_there = "UCX_SECRET_FILE is set here, and it has no shared secret";

    for (const auto &[callers, callees, caller_says, callee_says] :
         std::vector<std::tuple<Settings, Settings, std::string, std::string>>{
             {with_shared_secret('a'), with_shared_secret('b'), differs, differs},
             {with_shared_secret('a'), {}, unset_there, unset_here},
             {{}, with_shared_secret('b'), unset_here, unset_there}}) {
        open(callers, callees);
        std::string log =
            log_of([&] { EXPECT_EQ(outcome_of_calling(callee->address()), UCS_ERR_UNREACHABLE); });

        EXPECT_CONTAINS(log, GetParam().name + (GetParam().name == "dc" ? "_mlx5: " : "_verbs: ") +
                                 caller_says);
        EXPECT_CONTAINS(log, "198.51.100.1: " + callee_says);
        EXPECT_EQ(count(IB_PONG) + connections_of(*callee), 0U);
    }
}

// The caller listens, and so is the one that connects back, to the callee as its client.
class HandshakeTicket : public Handshake {
protected:
    void request_connection()
    {
        const Settings settings = {{"SOCKADDR_TLS_PRIORITY", "rdmacm"}};
        sockaddr_in address{AF_INET, 0, {inet_addr("198.51.100.2")}}; // routed by the client's port
        ucp_listener_params_t params{};
        ucp_listener_attr_t attr{UCP_LISTENER_ATTR_FIELD_SOCKADDR};
        ucp_ep_params_t to_listener{};

        open(settings, settings);
        params.field_mask =
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        params.sockaddr = {reinterpret_cast<sockaddr *>(&address), sizeof(address)};
        params.conn_handler = {[](ucp_conn_request_h given, void *kept) {
                                   *static_cast<ucp_conn_request_h *>(kept) = given;
                               },
                               &request};
        require(ucp_listener_create(caller->worker, &params, &listener));
        require(ucp_listener_query(listener, &attr));
        to_listener.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        to_listener.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        to_listener.sockaddr = {reinterpret_cast<sockaddr *>(&attr.sockaddr), sizeof(address)};
        client = callee->create_ep(to_listener, &client_failure);
        progress_until([&] { return request != nullptr; });
        lookup = ib_relay_double_lookup(client);
    }

    void accept()
    {
        ucp_ep_params_t params{};

        params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        params.conn_request = request;
        EXPECT_TRUE(crosses(caller->create_ep(params, &failure), callee->worker, 8));
    }

    // What someone who has read the lookup can try.
    ucs_status_t outcome_of_using_ticket()
    {
        return outcome_of_calling(changed_address(*callee, [&](ib_address_t &address) {
            memcpy(&address, lookup.address, sizeof(lookup.address));
        }));
    }

    void TearDown() override
    {
        if (listener != nullptr) {
            ucp_listener_destroy(listener);
        }
        Handshake::TearDown();
        callee.reset();
    }

    ucp_listener_h listener = nullptr;
    ucp_conn_request_h request = nullptr;
    ucp_ep_h client = nullptr;
    Failure client_failure;
    ib_lookup_t lookup{};
};
ON_PATHS(HandshakeTicket, (std::vector<Path>{rdma_path("rc")}));

TEST_P(HandshakeTicket, TakesThePlaceOfTheWorkersSecretAndAdmitsOneConnection)
{
    request_connection();
    EXPECT_FALSE(contains(bytes_of(lookup), bytes_of(rdma_address_of(*callee).secret)));
    accept();
    EXPECT_EQ(outcome_of_using_ticket(), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(connections_of(*callee), 1U);
}

TEST_P(HandshakeTicket, EndsWithItsRequest)
{
    request_connection();
    ucp_listener_reject(listener, request);
    progress_until([&] { return client_failure.calls > 0; });
    EXPECT_EQ(outcome_of_using_ticket(), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(connections_of(*callee), 0U);
}

TEST_P(HandshakeTicket, OpensNothingButTheAnswerToItsRequest)
{
    request_connection();
    EXPECT_NE(outcome_of_using_ticket(), UCS_OK);
    EXPECT_EQ(connections_of(*callee), 0U);
    ucp_listener_reject(listener, request);
}
