// The watchdog, the dump pipe and the metrics file, which work while nobody calls progress.
#include "clock_double.h"
#include "diag.h"

#include <csignal>
#include <set>
#include <thread>

#ifdef __SANITIZE_THREAD__
#define NOT_UNDER_THREAD_SANITIZER() GTEST_SKIP() << "the sanitizer allows no thread after a fork"
#else
#define NOT_UNDER_THREAD_SANITIZER()
#endif

class Monitor : public testing::Test, protected InFolder {
protected:
    // Only the sender is watched. Its send ends at once, so that a stall here is no timeout.
    void open(Settings settings, uint64_t features = DATA_FEATURES)
    {
        settings.emplace("DUMP_FILE", "dump");
        sender = std::make_unique<Peer>(PeerOptions{settings, features});
        receiver = std::make_unique<Peer>(PeerOptions{{{"LOG_LEVEL", "warn"}}});
        ep = sender->connect(receiver->address(), &failure);
        progress_a_while();
        EXPECT_EQ(start_send(ep, "", 1), nullptr);
        receive(receiver->worker, 0, 1);
    }

    void TearDown() override
    {
        log_of([&] {
            sender.reset();
            receiver.reset();
        });
        clock_double_release();
    }

    // For a test in which too long a pause would change what is reported. Only `pass` takes time.
    void open_on_stopped_clock(const Settings &settings, uint64_t features = DATA_FEATURES)
    {
        clock_double_stop();
        open(settings, features);
    }

    // The monitor does each round that falls in this time, and `step` comes before each.
    static void pass(int64_t milliseconds, const std::function<void()> &step = idle)
    {
        auto await_rest = [] { repeat_until([] { return clock_double_rest() > 0; }, idle); };

        await_rest();
        while (milliseconds > 0) {
            int64_t stride = std::min(milliseconds, clock_double_rest());

            step();
            clock_double_advance(stride);
            milliseconds -= stride;
            await_rest();
        }
    }

    static void idle() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

    static Json::Value await_dump(const std::function<void()> &step)
    {
        repeat_until([] { return fs::exists("dump"); }, step);
        Json::Value dump = parsed(contents_of("dump"));

        fs::remove("dump");
        return dump;
    }

    // A thread that has been joined is listed for a moment longer, so a count would not do.
    static std::set<fs::path> threads_but(const std::set<fs::path> &known = {})
    {
        std::set<fs::path> others;

        for (const auto &thread : fs::directory_iterator("/proc/self/task")) {
            if (known.count(thread) == 0) {
                others.insert(thread);
            }
        }
        return others;
    }

    void *post_receive()
    {
        return ucp_tag_recv_nbx(sender->worker, nullptr, 0, 0xb, FULL_MASK, Param().get());
    }

    const std::string large = pattern(4 * MiB);
    std::unique_ptr<Peer> sender;
    std::unique_ptr<Peer> receiver;
    ucp_ep_h ep = nullptr;
    Failure failure;
};

TEST_F(Monitor, ItsThreadLastsOnlyWhileAWorkerNeedsIt)
{
    std::thread([] {}).join(); // a sanitizer starts one of its own with the first
    std::set<fs::path> before = threads_but();
    Peer unwatched({{{"OP_TIMEOUT", "0"}, {"TIMEOUT_ACTION", "abort"}}});

    EXPECT_EQ(threads_but(before).size(), 0U);
    {
        Peer first(PeerOptions{{{"OP_TIMEOUT", "1m"}}});
        Peer second(PeerOptions{{{"HEARTBEAT_TIMEOUT", "1m"}}});

        EXPECT_EQ(threads_but(before).size(), 1U);
    }
    repeat_until([&] { return threads_but(before).empty(); }, idle);
}

// It names itself, so this guards the wait that keeps a fork from catching it as it starts.
TEST_F(Monitor, ItsThreadHasBegunWhenTheWorkerIsMade)
{
    std::set<fs::path> before = threads_but();
    Peer watched(PeerOptions{{{"OP_TIMEOUT", "1m"}}});
    std::string names;

    for (const fs::path &thread : threads_but(before)) {
        names += contents_of(thread / "comm");
    }
    EXPECT_CONTAINS(names, "ucx-monitor\n");
}

TEST_F(Monitor, AStuckSendGivesOneReportAndADumpThoughItsEndpointIsBusy)
{
    open_on_stopped_clock({{"OP_TIMEOUT", "100ms"}});
    void *send = nullptr;
    Json::Value dump;
    auto chat = [&] { EXPECT_TRUE(crosses(ep, receiver->worker, 8)); };
    std::string log = log_of([&] {
        send = start_send(ep, large, 0x2a);
        pass(99, chat);
        EXPECT_FALSE(fs::exists("dump"));
        pass(400, chat);
        dump = await_dump(idle);
    });

    EXPECT_CONTAINS(log,
                    "no headway within UCX_OP_TIMEOUT for a tag send of 4194304 bytes, tag 0x2a");
    EXPECT_CONTAINS(log, "run: ucx_doctor dump");
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 2) << log;
    EXPECT_CONTAINS(log, dump["cause"].asString());
    EXPECT_GE(dump["workers"][0]["operations"][0]["age"].asDouble(), 0.1);
    EXPECT_TRUE(receive(receiver->worker, large.size(), 0x2a) == large);
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_F(Monitor, AnUnfetchedActiveMessageIsReportedThoughItsEndpointIsBusy)
{
    std::vector<void *> kept;

    open_on_stopped_clock({{"OP_TIMEOUT", "100ms"}});
    keep_active_messages(*receiver, &kept);
    void *send =
        ucp_am_send_nbx(ep, KEPT_ID, nullptr, 0, large.data(), large.size(), Param().get());

    EXPECT_CONTAINS(
        log_of([&] { pass(400, [&] { EXPECT_TRUE(crosses(ep, receiver->worker, 8)); }); }),
        "am send of 4194304 bytes");
    ucp_am_data_release(receiver->worker, kept.at(0));
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_F(Monitor, AStreamThatIsOutOfCreditIsReportedThoughItsEndpointIsBusy)
{
    open_on_stopped_clock({{"OP_TIMEOUT", "100ms"}});
    Peer frugal(PeerOptions{{{"MAX_UNEXPECTED", "64k"}, {"LOG_LEVEL", "warn"}}});
    ucp_ep_h to_frugal = sender->connect(frugal.address(), &failure);

    frugal.connect(sender->address(), &failure);
    void *send = ucp_stream_send_nbx(to_frugal, large.data(), large.size(), Param().get());

    log_of(progress_a_while);
    EXPECT_CONTAINS(
        log_of([&] { pass(400, [&] { EXPECT_TRUE(crosses(to_frugal, frugal.worker, 8)); }); }),
        ": out of credit");
    log_of([&] { wait(sender->start_close(to_frugal, UCP_EP_CLOSE_FLAG_FORCE)); });
    EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
}

TEST_F(Monitor, ASlowTransferAndAReceiveBesideItAreNotStuck)
{
    open_on_stopped_clock(
        {{"OP_TIMEOUT", "1s"}, {"RNDV_THRESH", "inf"}, {"TLS", "posix"}, {"SEG_SIZE", "8k"}});
    const std::string huge = pattern(64 * MiB);
    ucp_ep_h back = receiver->connect(sender->address());
    void *receive = post_receive();
    void *send = start_send(ep, huge, 1);

    EXPECT_EQ(log_of([&] {
                  for (int step = 0; step < 150; step++) {
                      EXPECT_EQ(wait(start_send(back, "", 2)), UCS_OK);
                      progress_all();
                      pass(10);
                  }
              }),
              "");
    EXPECT_EQ(ucp_request_check_status(send), UCS_INPROGRESS);
    EXPECT_EQ(wait(send), UCS_OK);
    ucp_request_free(receive);
}

TEST_F(Monitor, SendsThatAreReceivedInTurnAreNotStuck)
{
    std::deque<void *> sends;

    open_on_stopped_clock({{"OP_TIMEOUT", "1s"}, {"TIMEOUT_ACTION", "fail"}});
    while (sends.size() < 30) {
        sends.push_back(start_send(ep, large, 1));
    }
    for (void *send : sends) {
        pass(50);
        receive(receiver->worker, large.size(), 1);
        ASSERT_EQ(wait(send), UCS_OK);
    }
}

TEST_F(Monitor, WhatStallsJustBeforeAReportGetsItsOwn)
{
    auto next_cause = [] { return await_dump([] { pass(50, progress_all); })["cause"].asString(); };

    open_on_stopped_clock({{"OP_TIMEOUT", "600ms"}});
    log_of([&] {
        ucp_request_free(post_receive());
        pass(400, progress_all);
        void *send = start_send(ep, large, 1);

        EXPECT_CONTAINS(next_cause(), "tag receive");
        EXPECT_CONTAINS(next_cause(), "tag send");
        ucp_request_cancel(sender->worker, send);
        EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
    });
}

TEST_F(Monitor, ASuspensionIsNoTimeout)
{
    open_on_stopped_clock({{"OP_TIMEOUT", "1s"}, {"HEARTBEAT_TIMEOUT", "1s"}});
    ucp_request_free(post_receive());

    EXPECT_EQ(log_of([] {
                  pass(200);
                  clock_double_advance(1200); // in one leap, as a stopped process sees it
                  pass(900);
              }),
              "");
    EXPECT_CONTAINS(log_of([] { pass(400); }), "UCX_HEARTBEAT_TIMEOUT");
}

TEST_F(Monitor, FailEndsTheEndpointWakesTheWorkerAndLeavesAReceivePosted)
{
    open({{"OP_TIMEOUT", "200ms"}, {"TIMEOUT_ACTION", "fail"}, {"DUMP_ON_TIMEOUT", "n"}},
         DATA_FEATURES | UCP_FEATURE_WAKEUP);
    void *receive = post_receive();

    EXPECT_CONTAINS(log_of([&] {
                        void *send = start_send(ep, large, 1);

                        while (failure.calls == 0) {
                            require(ucp_worker_wait(sender->worker));
                            progress_all();
                        }
                        EXPECT_EQ(wait(send), UCS_ERR_ENDPOINT_TIMEOUT);
                    }),
                    "UCX_OP_TIMEOUT");
    EXPECT_EQ(failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_EQ(ucp_request_check_status(receive), UCS_INPROGRESS);
    EXPECT_FALSE(fs::exists("dump"));
    ucp_request_free(receive);
}

TEST_F(Monitor, AbortComesAfterTheReportAndTheDumpAndPastTheLogHandler)
{
    int status = 0;
    std::string log = log_of([&] {
        waitpid(start_child([&] {
                    Limit no_core(RLIMIT_CORE, 0);

                    ucpx_set_log_handler([](ucs_log_level_t, const char *) {});
                    open({{"OP_TIMEOUT", "50ms"}, {"TIMEOUT_ACTION", "abort"}});
                    post_receive();
                    progress_until([] { return false; });
                }),
                &status, 0);
    });

    EXPECT_EQ(WTERMSIG(status), SIGABRT);
    EXPECT_CONTAINS(log, "tag receive of 0 bytes, tag 0xb: unmatched");
    EXPECT_CONTAINS(log, "aborting, as UCX_TIMEOUT_ACTION says");
    EXPECT_EQ(await_dump(idle)["workers"][0]["operations"][0]["tag"], "0xb");
}

TEST_F(Monitor, OnlyAWorkerWithWorkThatIsNeitherProgressedNorAsleepIsNeglected)
{
    open_on_stopped_clock({{"HEARTBEAT_TIMEOUT", "100ms"}}, DATA_FEATURES | UCP_FEATURE_WAKEUP);
    ucp_ep_h back = receiver->connect(sender->address());

    EXPECT_TRUE(crosses(back, sender->worker, 8));
    EXPECT_EQ(log_of([] { pass(400); }), "") << "it has no work";
    progress_until([&] { return ucp_worker_arm(sender->worker) == UCS_OK; });
    void *receive = post_receive();
    EXPECT_EQ(log_of([] { pass(400); }), "") << "it is asleep";
    std::string log = log_of([&] {
        EXPECT_EQ(start_send(back, "", 0xb), nullptr);
        pass(400);
        EXPECT_GE(await_dump(idle)["workers"][0]["since_progress"].asDouble(), 0.1);
    });

    EXPECT_CONTAINS(log, "nobody has called ucp_worker_progress for over UCX_HEARTBEAT_TIMEOUT");
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 2) << log;
    EXPECT_EQ(wait(receive), UCS_OK);
}

TEST_F(Monitor, ACallbackThatDoesNotReturnIsReported)
{
    static Json::Value dump;
    ucp_am_handler_param_t handler{};

    dump = {};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
    handler.cb = [](void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) {
        clock_double_advance(200); // at once, since each round waits a while for the worker's lock
        dump = await_dump(idle);
        return UCS_OK;
    };
    open_on_stopped_clock({{"HEARTBEAT_TIMEOUT", "100ms"}});
    pass(0); // so that the monitor is asleep
    require(ucp_worker_set_am_recv_handler(sender->worker, &handler));
    ucp_ep_h back = receiver->connect(sender->address());
    std::string log = log_of([&] {
        require(wait(ucp_am_send_nbx(back, handler.id, nullptr, 0, nullptr, 0, Param().get())));
        progress_until([] { return !dump.isNull(); });
    });

    EXPECT_CONTAINS(log, "has been inside one call or callback");
    EXPECT_EQ(dump["workers"][0]["busy"], true);
}

TEST_F(Monitor, EachWriteToThePipeDumpsEveryWatchedWorker)
{
    const std::string pipe = "pipe-" + std::to_string(getpid());

    open({{"DUMP_PIPE", "pipe-%p"}});
    log_of([&] {
        Peer second(PeerOptions{{{"DUMP_PIPE", "pipe-%p"}}});

        for (int i = 0; i < 2; i++) {
            std::ofstream(pipe) << '\n';
            Json::Value dump = await_dump(idle);

            EXPECT_EQ(dump["cause"], "pipe");
            EXPECT_EQ(dump["workers"].size(), 2U);
        }
    });
    EXPECT_TRUE(fs::is_fifo(pipe));
    fs::current_path("/");
    sender.reset();
    EXPECT_FALSE(fs::exists(folder / pipe));
}

TEST_F(Monitor, TwoProcessesCannotShareAPipe)
{
    NOT_UNDER_THREAD_SANITIZER();
    open({{"DUMP_PIPE", "pipe"}});
    in_child([] {
        ucp_context_h context = nullptr;
        ucp_worker_h worker = nullptr;
        ucp_worker_params_t params{};

        require(try_init({{"DUMP_PIPE", "pipe"}}, {0, UCP_FEATURE_TAG}, &context));
        EXPECT_CONTAINS(log_of([&] { ucp_worker_create(context, &params, &worker); }),
                        "another process reads pipe; put %p in the name");
    });
    EXPECT_TRUE(fs::is_fifo("pipe"));
}

TEST_F(Monitor, AFileInThePipesPlaceIsRefusedAndKept)
{
    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    ucp_worker_params_t params{};

    std::ofstream("notes") << "mine";
    require(try_init({{"DUMP_PIPE", "notes"}}, {0, UCP_FEATURE_TAG}, &context));
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucp_worker_create(context, &params, &worker),
                                  UCS_ERR_INVALID_PARAM);
                    }),
                    "UCX_DUMP_PIPE: notes exists, and is not this user's pipe");
    ucp_cleanup(context);
    EXPECT_EQ(contents_of("notes"), "mine");
}

TEST_F(Monitor, TheMetricsFileIsKeptUpToDateAndOutlastsTheWorker)
{
    const std::string sent = R"(transport="sm",direction="sent",protocol="inline eager"} )";

    open_on_stopped_clock({{"METRICS_FILE", "ucx.prom"}});
    pass(6000);
    EXPECT_CONTAINS(contents_of("ucx.prom"), sent + "1\n");
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    sender.reset();
    EXPECT_CONTAINS(contents_of("ucx.prom"), sent + "2\n");
    EXPECT_NE(fs::status("ucx.prom").permissions() & fs::perms::others_read, fs::perms::none);
}

TEST_F(Monitor, AMetricsFileThatCannotBeWrittenGivesOneWarning)
{
    std::string log = log_of([&] {
        open({{"METRICS_FILE", "missing/ucx.prom"}});
        sender.reset();
    });

    EXPECT_CONTAINS(log, "UCX_METRICS_FILE: missing/ucx.prom: No such file or directory");
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1);
}

TEST_F(Monitor, AForkedChildCleansUpAndHasAMonitorOfItsOwn)
{
    NOT_UNDER_THREAD_SANITIZER();
    open({{"OP_TIMEOUT", "1ms"}, {"DUMP_ON_TIMEOUT", "n"}, {"DUMP_PIPE", "pipe-%p"}});
    in_child([&] {
        TearDown();
        open({{"DUMP_PIPE", "pipe-%p"}});
        log_of([] {
            std::ofstream("pipe-" + std::to_string(getpid())) << '\n';
            EXPECT_EQ(await_dump(idle)["workers"].size(), 1U);
        });
        TearDown();
    });
    EXPECT_TRUE(fs::is_fifo("pipe-" + std::to_string(getpid())));
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
}
