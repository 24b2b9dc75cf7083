// What a peer can make a worker hold has limits. An honest peer waits at them, and a hostile one
// is cut off.
#include "faulty_peer.h"

#include "../api/region.h"

#include <arpa/inet.h>
#include <fstream>

namespace {

constexpr size_t OVERRUN = 49152;
constexpr size_t LONGEST_EAGER = 64 * MiB;

// Over RDMA, a peer that is never progressed cannot go on sending.
const std::vector<Path> SM_AND_TCP = {{"sm", {{"TLS", "sm"}}}, {"tcp", {{"TLS", "tcp"}}}};

struct KeptMessage {
    void *data;
    size_t length;
    bool is_rendezvous;
};

void keep_messages(const Peer &peer, std::deque<KeptMessage> *kept)
{
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        FAULTY_PEER_AM_ID, UCP_AM_FLAG_PERSISTENT_DATA,
        [](void *list, const void *, size_t, void *data, size_t length,
           const ucp_am_recv_param_t *param) {
            if (list != nullptr) {
                static_cast<std::deque<KeptMessage> *>(list)->push_back(
                    {data, length, (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0});
            }
            return UCS_INPROGRESS;
        },
        kept};

    require(ucp_worker_set_am_recv_handler(peer.worker, &handler));
}

// Runs `body` in a child under this `ulimit -v`.
void under_memory_cap(size_t cap, const std::function<void()> &body)
{
    size_t pages = 0;

    std::ifstream("/proc/self/statm") >> pages;
    if (pages * sysconf(_SC_PAGESIZE) > cap / 5) {
        GTEST_SKIP() << "too much of the cap is mapped already, as under a sanitizer";
    }
    in_child([&] {
        Limit limit(RLIMIT_AS, cap);
        rlimit in_force{};

        getrlimit(RLIMIT_AS, &in_force);
        if (in_force.rlim_cur != cap) {
            GTEST_SKIP() << "ulimit -v has no effect, as under qemu-user";
        }
        body();
    });
}

struct Attack {
    faulty_flood_t kind;
    const char *warning;
};

const Attack ATTACKS[] = {{FAULTY_EMPTY_TAGS, "the limit of UCX_MAX_UNEXPECTED"},
                          {FAULTY_EMPTY_EAGER_ENVELOPES, "the limit of UCX_MAX_UNEXPECTED"},
                          {FAULTY_EMPTY_ACTIVE_MESSAGES, "the limit of UCX_MAX_UNEXPECTED"},
                          {FAULTY_STREAM_BYTES, "the limit of UCX_MAX_UNEXPECTED"},
                          {FAULTY_TAG_ENVELOPES, "envelopes, and has sent 49152 more"},
                          {FAULTY_ACTIVE_ENVELOPES, "envelopes, and has sent 49152 more"},
                          {FAULTY_GETS, "the limit of 16384 gets"},
                          {FAULTY_REFUSED_GETS, "past the limit of"},
                          {FAULTY_FLUSHES, "the limit of 49152 requests"},
                          {FAULTY_FETCHES, "the limit of 49152 requests"},
                          {FAULTY_CANCELS, "the limit of 49152 requests"},
                          {FAULTY_RECALLS, "the limit of 49152 requests"},
                          {FAULTY_PINGS, "the limit of 49152 requests"},
                          {FAULTY_PERMITS, "the limit of 49152 requests"},
                          {FAULTY_LONG_EAGER, "over the limit of 64 MiB"}};

// A worker with a healthy peer, and with a hostile one that reads nothing.
struct Siege {
    explicit Siege(const Settings &settings)
        : target({settings}), healthy({settings}), hostile({settings}),
          good(healthy.connect(target.address())),
          bad(hostile.connect(target.address(), &hostiles_failure)), region(target, bad, KiB, false)
    {
        target.connect(hostile.address(), &failure);
        keep_messages(target, nullptr);
        EXPECT_TRUE(crosses(bad, target.worker, 0));
        hostile.is_paused = true;
    }

    void expect_health()
    {
        EXPECT_TRUE(crosses(good, target.worker, 8));
        EXPECT_TRUE(crosses(good, target.worker, MiB));
    }

    // Gives the log.
    std::string flood(faulty_flood_t kind)
    {
        size_t round = 0;

        return log_of([&] {
            repeat_until([&] { return failure.calls > 0; },
                         [&] {
                             faulty_peer_flood(bad, kind, region.rkey);
                             progress_all();
                             if (round++ % 100 == 0) {
                                 EXPECT_TRUE(crosses(good, target.worker, 8));
                             }
                         });
            expect_health();
        });
    }

    void expect_cut_off(const Attack &attack)
    {
        EXPECT_CONTAINS(flood(attack.kind), attack.warning) << attack.kind;
        EXPECT_EQ(failure.status, UCS_ERR_EXCEEDS_LIMIT) << attack.kind;
    }

    Failure failure;
    Failure hostiles_failure;
    Peer target;
    Peer healthy;
    Peer hostile;
    ucp_ep_h good;
    ucp_ep_h bad;
    Region region;
};

class HostilePeer : public testing::TestWithParam<Path> {
protected:
    static Settings with(Settings settings)
    {
        settings.insert(GetParam().settings.begin(), GetParam().settings.end());
        settings["CLOSE_TIMEOUT"] = "10ms"; // the hostile peer never reads a farewell
        return settings;
    }
};
ON_PATHS(HostilePeer, SM_AND_TCP);

// GoogleTest runs suites with such a name first, while the process is still small.
class HostilePeerDeathTest : public HostilePeer {};
ON_PATHS(HostilePeerDeathTest, SM_AND_TCP);

TEST_P(HostilePeer, IsCutOffAtEachLimitWhileAHealthyOneCarriesOn)
{
    constexpr size_t ENVELOPES = 1000;

    for (const Attack &attack : ATTACKS) {
        log_of([&] {
            Siege siege(with({{"MAX_UNEXPECTED", "1m"}}));

            faulty_target_limit_envelopes(siege.target.worker, ENVELOPES);
            siege.expect_cut_off(attack);
            EXPECT_LE(held_by(siege.target), MiB + OVERRUN * 200) << attack.kind;
            EXPECT_LE(faulty_target_envelopes(siege.target.worker), ENVELOPES + OVERRUN + 2);
        });
    }
}

TEST_P(HostilePeerDeathTest, CannotExhaustACapOnMemoryUnderDefaultSettings)
{
    for (const Attack &attack : ATTACKS) {
        under_memory_cap(512 * MiB,
                         [&] { log_of([&] { Siege(with({})).expect_cut_off(attack); }); });
    }
}

TEST_P(HostilePeer, PaysCreditForTheHeadersThatItAnnounces)
{
    log_of([] {
        Siege siege(with({{"MAX_UNEXPECTED", "1m"}, {"LOG_LEVEL", "diag"}}));

        EXPECT_CONTAINS(siege.flood(FAULTY_ACTIVE_HEADERS), "more than its credit allows");
        EXPECT_LE(held_by(siege.target), 2 * MiB);
    });
    Peer restores_the_log({});
}

TEST_P(HostilePeer, CannotHaveRoomMadeForADeferredMessageOfAnyLength)
{
    log_of([] {
        Siege siege(with({{"MAX_UNEXPECTED", "1m"}}));

        faulty_peer_defer_message(siege.bad, 5, 4 * LONGEST_EAGER);
        EXPECT_EQ(await_message(siege.target.worker, 5).length, 4 * LONGEST_EAGER);
        siege.expect_health();
        EXPECT_LT(held_by(siege.target), KiB);
    });
}

TEST_P(HostilePeerDeathTest, CannotFillMemoryByComingBackAgainAndAgain)
{
    constexpr size_t CAP = 1024 * MiB;

    under_memory_cap(CAP, [] {
        const std::string bytes(4 * MiB, '!');
        Peer target({with({{"MAX_UNEXPECTED", "1m"}})});
        Peer healthy({with({})});
        Peer hostile({with({{"RNDV_THRESH", "inf"}})});
        ucp_ep_h good = healthy.connect(target.address());
        Failure failure;

        ASSERT_TRUE(crosses(good, target.worker, 8));
        std::string log = log_of([&] {
            for (ucp_tag_t tag = 1000; failure.calls == 0; tag++) {
                ucp_ep_h ep = hostile.connect(target.address(), &failure);
                ucp_tag_recv_info_t info;

                wait(start_send(ep, bytes, tag));
                progress_until([&] {
                    return failure.calls > 0 ||
                           ucp_tag_probe_nb(target.worker, tag, FULL_MASK, 0, &info) != nullptr;
                });
                wait(hostile.start_close(ep));
            }
        });
        EXPECT_CONTAINS(log, "messages of peers that have left are over their limit");
        EXPECT_LE(held_by(target), CAP / 4 * 3 + 4 * bytes.size());
        EXPECT_TRUE(crosses(good, target.worker, MiB));
        while (held_by(target) > 0) {
            receive(target.worker, bytes.size(), 0, 0);
        }
        EXPECT_TRUE(crosses(healthy.connect(target.address()), target.worker, 8));
    });
}

TEST_P(HostilePeer, GetsOnlySoManyConnectionsThatTheProgramHasNotClaimed)
{
    constexpr size_t MOST = 5;
    std::deque<Failure> failures(MOST + 3);
    Peer target({with({{"MAX_UNCLAIMED", std::to_string(MOST)}})});
    Peer healthy({with({})});
    Peer hostile({with({})});
    Peer newcomer({with({})});

    std::string log = log_of([&] {
        for (size_t i = 0; i < failures.size(); i++) {
            ucp_ep_h ep = hostile.connect(target.address(), &failures[i]);

            if (i < MOST) {
                ASSERT_TRUE(crosses(ep, target.worker, 8));
            } else {
                progress_until([&] { return failures[i].calls > 0; });
            }
        }
    });
    EXPECT_CONTAINS(log, "5 peers have connected that the program has no endpoint to");
    EXPECT_EQ(log.find("UCX_MAX_UNCLAIMED"), log.rfind("UCX_MAX_UNCLAIMED")) << "once is enough";
    target.connect(healthy.address());
    EXPECT_TRUE(crosses(healthy.connect(target.address()), target.worker, MiB));
    target.connect(hostile.address()); // which claims one, and so makes room
    EXPECT_TRUE(crosses(newcomer.connect(target.address()), target.worker, 8));
}

TEST_P(HostilePeer, GetsOnlySoManyRequestsThatTheProgramHasNotAnswered)
{
    constexpr size_t MOST = 5;
    std::deque<ucp_conn_request_h> requests;
    std::deque<Failure> failures;
    Peer server({with({{"MAX_UNCLAIMED", std::to_string(MOST)}})});
    Peer clients({with({})});
    sockaddr_in any_port{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    ucp_listener_params_t params{UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                     UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                 {reinterpret_cast<sockaddr *>(&any_port), sizeof(any_port)},
                                 {},
                                 {[](ucp_conn_request_h request, void *list) {
                                      static_cast<decltype(requests) *>(list)->push_back(request);
                                  },
                                  &requests}};
    ucp_listener_attr_t bound{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
    ucp_listener_h listener = nullptr;
    auto dial = [&] {
        ucp_ep_params_t wish{};
        size_t before = requests.size();

        wish.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR;
        wish.sockaddr = {reinterpret_cast<sockaddr *>(&bound.sockaddr), sizeof(bound.sockaddr)};
        ucp_ep_h ep = clients.create_ep(wish, &failures.emplace_back());
        progress_until([&] { return requests.size() > before || failures.back().calls > 0; });
        return ep;
    };

    require(ucp_listener_create(server.worker, &params, &listener));
    require(ucp_listener_query(listener, &bound));
    ucp_ep_h healthy = dial();
    while (requests.size() < MOST) {
        dial();
    }
    EXPECT_CONTAINS(log_of(dial), "has not answered 5 connection requests");
    EXPECT_EQ(failures.back().status, UCS_ERR_REJECTED);

    ucp_ep_params_t answer{};
    answer.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    answer.conn_request = requests.front();
    requests.pop_front();
    server.create_ep(answer, &failures.emplace_back());
    EXPECT_TRUE(crosses(healthy, server.worker, MiB));
    dial();
    EXPECT_EQ(requests.size(), MOST);
    for (ucp_conn_request_h request : requests) {
        ucp_listener_reject(listener, request);
    }
    ucp_listener_destroy(listener);
}

class HonestPeer : public Pair {
protected:
    static constexpr size_t MANY = 3 * OVERRUN;

    void SetUp() override {}

    void start(const Settings &settings)
    {
        open({settings});
        ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    }

    // The receiver keeps up, but the sender never makes progress, and so hears nothing.
    void post_without_listening(const std::function<void *(size_t number)> &post)
    {
        for (size_t number = 0; number < MANY; number++) {
            requests.push_back(post(number));
            ucp_worker_progress(receiver->worker);
        }
    }

    void expect_all_end_with(ucs_status_t status)
    {
        for (void *request : std::exchange(requests, {})) {
            ASSERT_EQ(wait(request), status);
        }
    }

    std::vector<void *> requests;
};
ON_PATHS(HonestPeer, SM_AND_TCP);

TEST_P(HonestPeer, ThatNeverListensWaitsWithItsShortMessages)
{
    std::deque<KeptMessage> kept;
    std::string got(MANY, '?');
    const std::string bytes = pattern(MANY);
    const Param waits_for_all = Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL);

    start({{"MAX_UNEXPECTED", "1m"}, {"LOG_LEVEL", "error"}});
    keep_messages(*receiver, &kept);
    post_without_listening(
        [&](size_t tag) { return ucp_tag_send_nbx(ep, nullptr, 0, tag, Param().get()); });
    EXPECT_LE(held_by(*receiver), MiB + OVERRUN * 200);
    for (size_t tag = 0; tag < MANY; tag++) {
        ucp_tag_recv_info_t info;

        progress_until([&] { return ucp_tag_probe_nb(receiver->worker, 0, 0, 0, &info); });
        ASSERT_EQ(info.sender_tag, tag);
        receive(receiver->worker, 0, tag);
    }
    expect_all_end_with(UCS_OK);

    post_without_listening([&](size_t) {
        return ucp_am_send_nbx(ep, FAULTY_PEER_AM_ID, nullptr, 0, nullptr, 0, Param().get());
    });
    for (size_t i = 0; i < MANY; i++) {
        progress_until([&] { return kept.size() > i; });
        ucp_am_data_release(receiver->worker, kept[i].data);
    }
    expect_all_end_with(UCS_OK);

    post_without_listening(
        [&](size_t at) { return ucp_stream_send_nbx(ep, &bytes[at], 1, Param().get()); });
    require(wait(ucp_stream_recv_nbx(back, got.data(), MANY, nullptr, waits_for_all.get())));
    EXPECT_TRUE(got == bytes);
    expect_all_end_with(UCS_OK);
}

TEST_P(HonestPeer, ThatRetriesImmediateSendsGetsThemAllThrough)
{
    const Param immediate = Param().with(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);

    start({});
    for (size_t i = 0; i < MANY; i++) {
        progress_until(
            [&] { return ucp_tag_send_nbx(ep, nullptr, 0, 1, immediate.get()) == nullptr; });
    }
    for (size_t i = 0; i < MANY; i++) {
        receive(receiver->worker, 0, 1);
    }
    EXPECT_EQ(held_by(*receiver), 0U);
}

TEST_P(HonestPeer, WaitsAtTheLimitOfEnvelopesAndKeepsItsOrder)
{
    constexpr size_t ENVELOPES = 1000;
    const std::string bytes = pattern(MANY + 8);

    start({{"RNDV_THRESH", "1"}});
    faulty_target_limit_envelopes(receiver->worker, ENVELOPES);
    EXPECT_CONTAINS(log_of([&] {
                        post_without_listening([&](size_t at) {
                            return ucp_tag_send_nbx(ep, &bytes[at], 8, 1, Param().get());
                        });
                        progress_a_while();
                    }),
                    "the limit of 1000 envelopes");
    EXPECT_LE(faulty_target_envelopes(receiver->worker), ENVELOPES + OVERRUN);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    EXPECT_TRUE(crosses(sender->connect(receiver->address()), receiver->worker, MiB));
    for (size_t at = 0; at < MANY; at++) {
        ASSERT_TRUE(receive(receiver->worker, 8, 1) == bytes.substr(at, 8));
    }
    expect_all_end_with(UCS_OK);
    EXPECT_EQ(faulty_target_envelopes(receiver->worker), 0U);
}

TEST_P(HonestPeer, MayCancelAnyNumberOfSendsWithoutListening)
{
    std::vector<void *> sends;

    start({{"RNDV_THRESH", "1"}});
    while (sends.size() < MANY) {
        sends.push_back(ucp_tag_send_nbx(ep, "long", 4, 1, Param().get()));
    }
    progress_until([&] { return faulty_target_envelopes(receiver->worker) == MANY; });
    post_without_listening([&](size_t number) {
        ucp_request_cancel(sender->worker, sends[number]);
        return sends[number];
    });
    expect_all_end_with(UCS_ERR_CANCELED);
}

TEST_P(HonestPeer, MayAskAnyNumberOfQuestionsWithoutListening)
{
    const uint64_t one = 1;
    std::vector<uint64_t> words(MANY);

    start({{"ZCOPY_THRESH", "inf"}});
    Region region(*receiver, ep, sizeof(uint64_t), false);
    post_without_listening([&](size_t i) {
        return ucp_atomic_op_nbx(
            ep, UCP_ATOMIC_OP_ADD, &one, 1, region.address, region.rkey,
            Param().with_type(ucp_dt_make_contig(sizeof(one))).with_reply(&words[i]).get());
    });
    expect_all_end_with(UCS_OK);
    EXPECT_EQ(words.back(), MANY - 1);

    post_without_listening([&](size_t i) {
        return ucp_get_nbx(ep, &words[i], sizeof(uint64_t), region.address, region.rkey,
                           Param().get());
    });
    expect_all_end_with(UCS_OK);
    EXPECT_EQ(words, std::vector<uint64_t>(MANY, MANY));

    post_without_listening([&](size_t) {
        requests.push_back(
            ucp_put_nbx(ep, &one, sizeof(one), region.address, region.rkey, Param().get()));
        return ucp_ep_flush_nbx(ep, Param().get());
    });
    expect_all_end_with(UCS_OK);
    EXPECT_EQ(region.word<uint64_t>(), one);
}

TEST_P(HonestPeer, SendsAVeryLongMessageEagerlyIfThereIsRoom)
{
    const std::string bytes = pattern(LONGEST_EAGER + 1);
    const std::string longer = bytes + "?";

    start({{"RNDV_THRESH", "inf"}});
    void *cancelled = start_send(ep, longer, 1);
    ucp_request_cancel(sender->worker, cancelled);
    EXPECT_EQ(wait(cancelled), UCS_ERR_CANCELED);
    for (int round = 0; round < 2; round++) {
        EXPECT_EQ(wait(start_send(ep, bytes, 1)), UCS_OK) << "it needs no receive";
        EXPECT_TRUE(receive(receiver->worker, bytes.size(), 1) == bytes);
    }
}

TEST_P(HonestPeer, SendsAVeryLongMessageAsARendezvousIfThereIsNoRoom)
{
    const std::string bytes = pattern(LONGEST_EAGER + 1);
    const std::string next = "next";

    start({{"RNDV_THRESH", "inf"}, {"MAX_UNEXPECTED", "1m"}});
    requests = {start_send(ep, bytes, 1), start_send(ep, next, 1)};
    EXPECT_EQ(await_message(receiver->worker, 1).length, bytes.size());
    EXPECT_LT(held_by(*receiver), KiB);
    EXPECT_TRUE(receive(receiver->worker, bytes.size(), 1) == bytes);
    EXPECT_EQ(receive(receiver->worker, next.size(), 1), next);
    expect_all_end_with(UCS_OK);
}

TEST_P(HonestPeer, HasAVeryLongActiveMessageHandledWithItsDataAndInOrder)
{
    const std::string bytes = pattern(LONGEST_EAGER + 1);
    std::deque<KeptMessage> kept;

    start({{"MAX_UNEXPECTED", "1m"}, {"LOG_LEVEL", "error"}});
    keep_messages(*receiver, &kept);
    for (size_t length : {bytes.size(), size_t{1}}) {
        requests.push_back(ucp_am_send_nbx(ep, FAULTY_PEER_AM_ID, nullptr, 0, bytes.data(), length,
                                           Param().with_flags(UCP_AM_SEND_FLAG_EAGER).get()));
    }
    for (size_t length : {bytes.size(), size_t{1}}) {
        progress_until([&] { return !kept.empty(); });
        ASSERT_FALSE(kept.front().is_rendezvous);
        ASSERT_EQ(kept.front().length, length);
        EXPECT_EQ(memcmp(kept.front().data, bytes.data(), length), 0);
        ucp_am_data_release(receiver->worker, kept.front().data);
        kept.pop_front();
    }
    expect_all_end_with(UCS_OK);
}

} // namespace
