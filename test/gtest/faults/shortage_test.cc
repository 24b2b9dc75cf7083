// Too little memory, or too few descriptors: injected at every call in turn, and real.
#include "../api/region.h"
#include "call_double.h"
#include "conversation.h"
#include "leftovers.h"

#include <fstream>
#include <ucp/api/ucpx.h>

namespace {

std::string logged;
bool has_named_limit;
std::unique_ptr<Limit> limit;

// A shortage lasts until the log has named it, as if a user then raised the limit.
void on_log(ucs_log_level_t, const char *text)
{
    logged += std::string(text) + "\n";
    if (contains(text, "ulimit -") || contains(text, "fs.epoll.max_user_watches")) {
        has_named_limit = true;
        call_double_rest();
        limit.reset();
    }
}

class Shortage : public testing::TestWithParam<Path> {
protected:
    void SetUp() override
    {
        Peer restores_log_level(options());

        ucpx_set_log_handler(on_log);
    }

    void TearDown() override
    {
        call_double_rest();
        limit.reset();
        ucpx_set_log_handler(nullptr);
    }

    static void forget_log()
    {
        logged.clear();
        has_named_limit = false;
    }

    static PeerOptions options()
    {
        return {GetParam().settings, DATA_FEATURES | UCP_FEATURE_WAKEUP};
    }

    // With the status of the first call that fails.
    static ucs_status_t try_worker()
    {
        ucp_params_t params{UCP_PARAM_FIELD_FEATURES, options().features};
        ucp_worker_params_t worker_params{};
        ucp_config_t *config = nullptr;
        ucp_context_h context = nullptr;
        ucp_worker_h worker = nullptr;
        ucs_status_t status = ucp_config_read(nullptr, nullptr, &config);

        if (status == UCS_OK) {
            status = ucp_config_modify(config, "TLS", options().settings["TLS"].c_str());
            status = status == UCS_OK ? ucp_init(&params, config, &context) : status;
            ucp_config_release(config);
        }
        if (status == UCS_OK) {
            status = ucp_worker_create(context, &worker_params, &worker);
            if (status == UCS_OK) {
                ucp_worker_destroy(worker);
            }
            ucp_cleanup(context);
        }
        return status;
    }

    // Has new workers converse after `run_short`, and again with enough. True if the first worked.
    static bool converse_short(Meeting meeting, const std::function<void()> &run_short)
    {
        Peer first(options());
        Peer second(options());
        bool has_worked = false;

        forget_log();
        run_short();
        EXPECT_NO_THROW(has_worked = converse(first, second, meeting)) << logged;
        call_double_rest();
        limit.reset();
        EXPECT_TRUE(has_worked || has_named_limit) << call_double_rest() << "\n" << logged;
        if (!has_worked && !HasFailure()) {
            EXPECT_TRUE(converse(first, second, meeting)) << call_double_rest() << "\n" << logged;
        }
        return has_worked;
    }

    static void fail_each_call(Meeting meeting, bool lasts)
    {
        unsigned failures = 0;

        for (unsigned long n = 1; !HasFailure(); n++) {
            SCOPED_TRACE("call " + std::to_string(n));
            failures += !converse_short(meeting, [&] { call_double_run_short(n, lasts); });
            if (call_double_rest() == nullptr) {
                break;
            }
        }
        EXPECT_GT(failures, 0U);
    }

    static rlim_t limit_that_leaves(unsigned descriptors)
    {
        std::map<int, std::string> taken = open_descriptors();
        int end = 0;

        for (; descriptors > 0 || taken.count(end) > 0; end++) {
            descriptors -= taken.count(end) == 0;
        }
        return end;
    }
};

// The other protocols of sm make no calls of their own.
std::vector<Path> distinct_paths()
{
    std::vector<Path> paths;

    for (const Path &path : conversation_paths(transports_between_workers())) {
        if (path.name == path.settings.at("TLS")) {
            paths.push_back(path);
        }
    }
    return paths;
}
ON_PATHS(Shortage, distinct_paths());

TEST_P(Shortage, EachCallOfMakingAWorkerMayFail)
{
    unsigned long n = 0;

    do {
        forget_log();
        call_double_run_short(++n, true);
        ucs_status_t status = try_worker();

        if (status != UCS_OK) {
            ASSERT_TRUE(has_named_limit) << call_double_rest() << ": " << status << "\n" << logged;
            ASSERT_TRUE(status == UCS_ERR_NO_MEMORY || status == UCS_ERR_EXCEEDS_LIMIT ||
                        (status == UCS_ERR_NO_DEVICE && rdma_devices() != nullptr))
                << logged;
        }
    } while (call_double_rest() != nullptr);
    EXPECT_GT(n, 1U);
}

TEST_P(Shortage, EachCallOfAConversationMayFailOnce)
{
    fail_each_call(Meeting::BY_ADDRESS, false);
    fail_each_call(Meeting::AT_LISTENER, false);
}

TEST_P(Shortage, AllCallsMayFailUntilTheLimitIsNamed)
{
    fail_each_call(Meeting::BY_ADDRESS, true);
    fail_each_call(Meeting::AT_LISTENER, true);
}

TEST_P(Shortage, TheRealDescriptorLimitIsNamedWhereverItIsMet)
{
    for (Meeting meeting : {Meeting::BY_ADDRESS, Meeting::AT_LISTENER}) {
        unsigned spare = 0;

        // UBSan needs a descriptor the first time that it checks each type.
        EXPECT_TRUE(converse_short(meeting, [] {}));
        do {
            SCOPED_TRACE(std::to_string(spare) + " descriptors to spare");
            converse_short(meeting, [&] {
                limit = std::make_unique<Limit>(RLIMIT_NOFILE, limit_that_leaves(spare++));
            });
            EXPECT_TRUE(!has_named_limit || contains(logged, "ulimit -n")) << logged;
        } while (has_named_limit && !HasFailure());
        // sm gets by on the descriptors that it holds in reserve.
        EXPECT_EQ(spare > 1, GetParam().name != "sm" || meeting == Meeting::AT_LISTENER);
    }
}

TEST_P(Shortage, AMessageBeyondTheRealAddressSpaceLimitFailsOnlyItsEndpoint)
{
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "AddressSanitizer ends the process where malloc would fail";
#endif
    PeerOptions eager = options();
    eager.settings["RNDV_THRESH"] = "inf";
    Peer sender(eager);
    Peer receiver(eager);
    Failure failures[2];
    ucp_ep_h ep = sender.connect(receiver.address(), &failures[0]);
    ucp_ep_h other = sender.connect(receiver.address());
    const size_t size = 1024 * MiB;
    void *zeros = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t pages = 0;

    receiver.connect(sender.address(), &failures[1]);
    forget_log();
    std::ifstream("/proc/self/statm") >> pages;
    limit = std::make_unique<Limit>(RLIMIT_AS, pages * getpagesize() + size / 2);
    EXPECT_EQ(wait(ucp_tag_send_nbx(ep, zeros, size, 1, Param().get())), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(failures[1].status, UCS_ERR_NO_MEMORY);
    EXPECT_CONTAINS(logged, "ulimit -v");
    EXPECT_TRUE(crosses(other, receiver.worker, MiB));
    munmap(zeros, size);
    sender.close_all();
    receiver.close_all();
}

TEST(FileSizeLimit, SharedMemoryGivesWayToTcpAndRaisesNoSignal)
{
    const PeerOptions both{{{"TLS", "sm,tcp"}}};
    Peer sender(both);
    Peer receiver(both);
    ucp_ep_h ep = sender.connect(receiver.address());

    EXPECT_CONTAINS(log_of([&] {
                        Limit small(RLIMIT_FSIZE, 64 * KiB);

                        EXPECT_TRUE(crosses(ep, receiver.worker, MiB));
                    }),
                    "raise ulimit -f");
    EXPECT_EQ(transport_of(ep), "tcp");
    sender.close_all();
}

// A worker makes its first requests on demand, so the first of any operation needs memory.
TEST_P(Shortage, AnOperationWithoutMemoryForItsRequestIsRefusedAndCanBeRepeated)
{
    Peer first(options());
    Peer second(options());
    ucp_ep_h ep = first.connect(second.address());
    Region region(second, ep, 8, false);
    uint64_t word = 0;
    const Param plain;
    const Param fetching = Param().with_type(ucp_dt_make_contig(8)).with_reply(&word);

    for (const auto &post : std::vector<std::function<void *()>>{
             [&] { return ucp_tag_recv_nbx(first.worker, &word, 8, 0, 0, &plain); },
             [&] { return ucp_tag_send_sync_nbx(ep, &word, 8, 0, &plain); },
             [&] { return ucp_stream_recv_nbx(ep, &word, 8, nullptr, &plain); },
             [&] { return ucp_get_nbx(ep, &word, 8, region.address, region.rkey, &plain); },
             [&] {
                 return ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &word, 1, region.address,
                                          region.rkey, &fetching);
             },
             [&] { return ucp_worker_flush_nbx(first.worker, &plain); },
             [&] { return ucp_ep_close_nbx(ep, &plain); }}) {
        forget_log();
        call_double_fail("aligned_alloc", ENOMEM);
        EXPECT_EQ(post(), UCS_STATUS_PTR(UCS_ERR_NO_MEMORY));
        EXPECT_TRUE(has_named_limit) << logged;
    }
    EXPECT_TRUE(crosses(ep, second.worker, 8));
    first.close_all();
}

TEST(WorkerShortage, AFasterTransportOrTheMonitorThatCannotStartIsNamed)
{
    const Settings both = {{"TLS", "sm,tcp"}};
    ucp_worker_params_t params{};
    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;

    require(try_init(both, {0, UCP_FEATURE_TAG}, &context));
    call_double_fail("socket", ENFILE);
    EXPECT_CONTAINS(
        log_of([&] { require(ucp_worker_create(context, &params, &worker)); }),
        "going without sm: listening on a Unix socket: too many open files on this host");
    ucp_worker_destroy(worker);
    ucp_cleanup(context);

    require(try_init({{"TLS", "self"}, {"OP_TIMEOUT", "1m"}}, {0, UCP_FEATURE_TAG}, &context));
    call_double_fail("eventfd", EMFILE);
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucp_worker_create(context, &params, &worker),
                                  UCS_ERR_EXCEEDS_LIMIT);
                    }),
                    "starting the monitor's thread");
    ucp_cleanup(context);
}

TEST(MatchingShortage, AMaskWithoutMemoryForItsIndexStillFindsTheOldestMessage)
{
    constexpr ucp_tag_t MESSAGES = 200;
    Peer peer(PeerOptions{{{"TLS", "self"}}});
    ucp_ep_h ep = peer.connect(peer.address());
    const std::string nothing;
    ucp_tag_recv_info_t info{};

    for (ucp_tag_t tag = 0; tag < MESSAGES; tag++) {
        require(wait(start_send(ep, nothing, tag)));
    }
    await_message(peer.worker, MESSAGES - 1);
    for (unsigned long n : {1, 2, 50}) {
        call_double_run_short(n, false);
        EXPECT_NE(ucp_tag_probe_nb(peer.worker, 0x80, 0x80, 0, &info), nullptr);
        EXPECT_NE(call_double_rest(), nullptr);
        EXPECT_EQ(info.sender_tag, 0x80U);
    }
    for (ucp_tag_t tag = 0; tag < MESSAGES; tag++) {
        receive(peer.worker, 0, tag);
    }
}

class SelfShortage : public Shortage {};
ON_PATHS(SelfShortage, (std::vector<Path>{{"self", {{"TLS", "self"}, {"RNDV_THRESH", "inf"}}}}));

TEST_P(SelfShortage, EachCallOfASendMayFail)
{
    const std::string sent = pattern(20 * KiB);
    unsigned long n = 0;

    do {
        Peer peer(options());
        ucp_ep_h ep = peer.connect(peer.address());

        forget_log();
        call_double_run_short(++n, true);
        ucs_status_t status = wait(start_send(ep, sent, 1));

        progress_until([&] {
            ucp_tag_recv_info_t info;

            return has_named_limit ||
                   ucp_tag_probe_nb(peer.worker, 1, FULL_MASK, 0, &info) != nullptr;
        });
        call_double_rest();
        EXPECT_TRUE(status == UCS_OK || has_named_limit) << logged;
        EXPECT_TRUE(crosses(peer.connect(peer.address()), peer.worker, sent.size()));
    } while (call_double_rest() != nullptr && !HasFailure());
    EXPECT_GT(n, 1U);
}

} // namespace
