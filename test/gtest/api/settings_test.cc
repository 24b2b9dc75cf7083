// Where settings come from, how they may be written, and what each one does.
#include "settings.h"

#include <arpa/inet.h>
#include <clocale>
#include <netinet/tcp.h>

TEST_F(Setting, EachSourceOverridesTheWeakerOnes)
{
    auto expect = [](const char *value) {
        EXPECT_CONTAINS(printed("APP"), std::string("UCX_CLOSE_TIMEOUT=") + value + "\n");
    };

    expect("auto");
    set("HOME", folder / "home");
    save("home/ucx.conf", "UCX_CLOSE_TIMEOUT=1");
    expect("1");
    set("UCX_CONFIG_DIR", folder / "named");
    save("named/ucx.conf", "UCX_CLOSE_TIMEOUT=2");
    expect("2");
    save("ucx.conf", "UCX_CLOSE_TIMEOUT=3");
    expect("3");
    set("UCX_CLOSE_TIMEOUT", "4");
    expect("4");
    set("UCX_APP_CLOSE_TIMEOUT", "5");
    expect("5");
}

TEST_F(Setting, AFileAsPeopleSaveItReadsLikeACleanOne)
{
    save("ucx.conf", "UCX_TLS=sm,tcp\nUCX_RNDV_THRESH=2M\n");
    const std::string clean = printed();

    EXPECT_CONTAINS(clean, "UCX_RNDV_THRESH=2M\n");
    for (const char *text :
         {"\xef\xbb\xbfUCX_TLS=sm,tcp\r\nUCX_RNDV_THRESH=2M",
          "UCX_TLS=sm,tcp\rUCX_RNDV_THRESH=2M\r",
          "# note\n\n  UCX_TLS = \"sm,tcp\"  # why\n; more\n\tucx_rndv_thresh='2M'\t\n",
          "[section]\nexport UCX_TLS=sm,tcp\nexport UCX_RNDV_THRESH=2M\n"}) {
        save("ucx.conf", text);
        EXPECT_EQ(printed(), clean) << text;
    }
    save("ucx.conf", std::string("\xff\xfeU\0C\0", 6));
    EXPECT_CONTAINS(refusal(), "save it as UTF-8");
    save("ucx.conf", "\nUCX_TLS sm\n");
    EXPECT_CONTAINS(refusal(), "ucx.conf:2: expected UCX_NAME=value");
}

TEST_F(Setting, WhatIsPrintedIsAValidFile)
{
    constexpr int FULL = UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC |
                         UCS_CONFIG_PRINT_HIDDEN;

    for (int flags : {FULL, FULL | UCS_CONFIG_PRINT_COMMENT_DEFAULT}) {
        set("UCX_LOG_FILE", "odd #name");
        set("UCX_RNDV_THRESH", "intra:8k,inter:auto");
        std::string expected = printed();
        save("ucx.conf", printed(nullptr, flags));
        unsetenv("UCX_LOG_FILE");
        unsetenv("UCX_RNDV_THRESH");
        EXPECT_EQ(printed(), expected);
    }
}

TEST_F(Setting, TheProgramsLocaleChangesNothing)
{
    if (system("localedef -i tr_TR -f ISO-8859-9 ./dotless 2>/dev/null") != 0) {
        GTEST_SKIP() << "localedef cannot make a Turkish locale; install the locales package";
    }
    save("ucx.conf", "ucx_proto_info=n\nUCX_LOG_LEVEL=diag\nUCX_RNDV_THRESH=INF\n"
                     "UCX_TLS=POSIX\nUCX_DUMP_FILE=da\xc4\x9f.json\n");
    const std::string plain = printed();

    set("LOCPATH", folder);
    in_child([&] {
        ASSERT_NE(setlocale(LC_CTYPE, "dotless"), nullptr);
        EXPECT_EQ(log_of([&] { EXPECT_EQ(printed(), plain); }), "");
        log_of([] { EXPECT_CONTAINS(table({}), "over sm/memory"); });
    });
}

TEST_F(Setting, SizesTakeEveryUnit)
{
    for (auto [text, first] : {std::pair{"8192", "8192"},
                               {"8k", "8192"},
                               {" 8 KiB ", "8192"},
                               {"8KB", "8192"},
                               {".5m", "524288"},
                               {"3.1M", "3250586"},
                               {"1T", "1099511627776"},
                               {"INTRA: 9k, inter:1", "9216"},
                               {"inter:1,7k", "7168"}}) {
        EXPECT_CONTAINS(table({{"RNDV_THRESH", text}, {"TLS", "posix"}}),
                        std::string(" ") + first + "..inf ");
    }
    EXPECT_CONTAINS(table({{"RNDV_THRESH", "intra:9k,inter:5k"}, {"TLS", "tcp"}}), " 5120..inf ");
}

TEST_F(Setting, ABadValueIsRefusedWithItsNameAndSyntax)
{
    for (auto [name, value] : {std::pair{"UCX_RNDV_THRESH", "20kk"},
                               {"UCX_RNDV_THRESH", "-8k"},
                               {"UCX_RNDV_THRESH", "intra:1,intra:2"},
                               {"UCX_RNDV_THRESH", "1,5k"},
                               {"UCX_MAX_UNEXPECTED", "99999999999T"},
                               {"UCX_SEG_SIZE", "1x"},
                               {"UCX_CLOSE_TIMEOUT", "soon"},
                               {"UCX_PROTO_INFO", "maybe"},
                               {"UCX_IB_SL", "low"},
                               {"UCX_IB_PKEY", "0x"},
                               {"UCX_IB_ADDR_RANGE", "10.0.0.0/33"},
                               {"UCX_MAX_RNDV_RAILS", "2.5"},
                               {"UCX_RNDV_FRAG_SIZE", "gpu:4m"},
                               {"UCX_CUDA_COPY_MAX_REG_RATIO", "0,5"},
                               {"UCX_TLS", "sm tcp"},
                               {"UCX_TCP_PORT_RANGE", "9-1"},
                               {"UCX_TCP_PORT_RANGE", "9-"},
                               {"UCX_TCP_PORT_RANGE", "any"},
                               {"UCX_TCP_SNDBUF", "large"},
                               {"UCX_CLOSE_TIMEOUT", "18446744073709551616"},
                               {"UCX_RNDV_SCHEME", "fast"}}) {
        set(name, value);
        EXPECT_CONTAINS(refusal(), std::string("bad value '") + value + "' for " + name +
                                       " (environment): expected ");
        unsetenv(name);
    }
}

TEST_F(Setting, UnknownNamesGetOneWarningWithASuggestion)
{
    // The warning comes once in a process.
    auto log_of_two_readings = [] {
        return log_of([] { in_child([] { EXPECT_EQ(printed(), printed()); }); });
    };

    set("UCX_RNDV_TRESH", "1");
    set("UCX_IB_MLX5_DEVX", "n");
    save("ucx.conf", "\nTLS=sm\n");
    std::string log = log_of_two_readings();
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1) << log;
    EXPECT_CONTAINS(log, "3 unknown settings: TLS in ./ucx.conf:2 (did you mean UCX_TLS?)");
    EXPECT_CONTAINS(log, "UCX_RNDV_TRESH (did you mean UCX_RNDV_THRESH?)");
    set("UCX_WARN_UNUSED_ENV_VARS", "n");
    EXPECT_EQ(log_of_two_readings(), "");
}

TEST_F(Setting, AFileThatCannotBeUsedIsNamed)
{
    save("ucx.conf", std::string(MiB + 1, '#'));
    EXPECT_CONTAINS(refusal(), "ucx.conf is over the limit of 1 MiB");
    save("ucx.conf", "UCX_DUMP_FILE=" + std::string(4097, 'x'));
    EXPECT_CONTAINS(refusal(), "the value is longer than 4096 bytes");
    save("ucx.conf", "UCX_DUMP_FILE=a\x1b[2Jb");
    EXPECT_CONTAINS(refusal(), "bad value 'a?[2Jb'");
    save("ucx.conf", "UCX_LOG_FILE=missing/%h");
    EXPECT_CONTAINS(log_of([] { EXPECT_ANY_THROW(printed()); }),
                    "UCX_LOG_FILE: cannot open 'missing/");
    fs::remove("ucx.conf");
    fs::create_directory("ucx.conf");
    EXPECT_CONTAINS(log_of([] { EXPECT_ANY_THROW(printed()); }), "ucx.conf: Is a directory");
}

TEST_F(Setting, ALineWithTwoSettingsGetsAWarningUnlessItIsQuoted)
{
    save("ucx.conf", "export UCX_DUMP_FILE=a UCX_TLS=tcp");
    in_child([] {
        EXPECT_CONTAINS(log_of([] { printed(); }),
                        "ucx.conf:1: the value of UCX_DUMP_FILE seems to hold another");
        EXPECT_EQ(log_of([] { printed(); }), "") << "once is enough";
    });
    save("ucx.conf", "UCX_DUMP_FILE='a UCX_TLS=tcp'");
    in_child([] { EXPECT_EQ(log_of([] { printed(); }), ""); });
}

TEST_F(Setting, AFolderThatIsNamedTwiceIsReadOnceAndOneThatIsNoneIsNamed)
{
    set("HOME", folder);
    save("ucx.conf", "UCX_TSL=sm");
    in_child([] { EXPECT_CONTAINS(log_of([] { printed(); }), "ignoring 1 unknown setting:"); });
    save("ucx.conf", "");
    set("UCX_CONFIG_DIR", "ucx.conf");
    in_child([] {
        EXPECT_CONTAINS(log_of([] { printed(); }),
                        "UCX_CONFIG_DIR=ucx.conf, which is not a folder");
    });
    set("UCX_LOG_LEVEL", "error");
    in_child([] { EXPECT_EQ(log_of([] { printed(); }), ""); });
}

TEST_F(Setting, AMisspeltDeviceIsNamed)
{
    EXPECT_CONTAINS(log_of_traffic({{"NET_DEVICES", "lo,eht0"}}),
                    "skipping 'eht0', which is not a device");
    EXPECT_EQ(log_of_traffic({{"NET_DEVICES", "LO,absent*"}}), "");
    EXPECT_CONTAINS(log_of_traffic({{"NET_DEVICES", "lo,mlx9_9:1"}}), "skipping 'mlx9_9:1'");
    EXPECT_EQ(log_of_traffic({{"NET_DEVICES", "^eht0"}, {"TLS", "sm"}}), "");
    EXPECT_CONTAINS(
        log_of_traffic({{"NET_DEVICES", "^eht0"}, {"TLS", "sm"}, {"LOG_LEVEL", "diag"}}),
        "skipping 'eht0'");
}

TEST_F(Setting, ATimeoutOfZeroNeverEnds)
{
    EXPECT_EQ(log_of_traffic({{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "0"}}), "");
}

TEST_F(Setting, AGivenValueIsNotCommentedOutThoughItEqualsTheDefault)
{
    set("UCX_CLOSE_TIMEOUT", "10s");
    set("UCX_TLS", "");
    std::string text = printed(nullptr, UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_COMMENT_DEFAULT);

    EXPECT_CONTAINS(text, "\nUCX_CLOSE_TIMEOUT=10s\n");
    EXPECT_CONTAINS(text, "# UCX_TLS=all\n");
}

TEST_F(Setting, ASectionForAnotherMachineIsSkippedWithAWarning)
{
    std::string text;

    save("ucx.conf", "[Grace]\nCPU model=Grace\nUCX_TLS=rc\n[all]\nUCX_SEG_SIZE=2k\n");
    EXPECT_CONTAINS(log_of([&] { text = printed(); }), "ucx.conf:3: ignoring this section");
    EXPECT_CONTAINS(text, "UCX_TLS=all\n");
    EXPECT_CONTAINS(text, "UCX_SEG_SIZE=2k\n");
}

TEST_F(Setting, SectionsLikeThoseOfOpenUcxsStockFileAreSkippedInSilence)
{
    const std::string plain = printed();

    save("ucx.conf",
         "[Some server]\nCPU vendor=Some ARM\nCPU model=Some\nUCX_MAX_RNDV_RAILS=4\n"
         "UCX_BCOPY_BW=9000MBs\n\n[Another]\nProduct name=Box\nUCX_DISTANCE_BW=auto,sys:1MBs\n");
    EXPECT_EQ(log_of([&] { in_child([&] { EXPECT_EQ(printed(), plain); }); }), "");
}

TEST_F(Setting, ModifyTakesOpenUcxsOtherNamesInSilence)
{
    ucp_config_t *config = nullptr;

    require(ucp_config_read(nullptr, nullptr, &config));
    for (const char *name :
         {"UNIFIED_MODE", "HANDLE_ERRORS", "cm_reuseaddr", "MAX_RMA_RAILS", "BCOPY_THRESH",
          "DC_TIMEOUT", "RC_MLX5_TX_QUEUE_LEN", "MODULES", "GDP_ENABLE"}) {
        EXPECT_EQ(log_of([&] { EXPECT_EQ(ucp_config_modify(config, name, "y"), UCS_OK); }), "");
    }
    for (auto [slip, meant] : {std::pair{"RNDV_TRESH", "RNDV_THRESH"},
                               {"RNDV_THRESHOLD", "RNDV_THRESH"},
                               {"TCP_BACH", "TCP_BATCH"},
                               {"SECRET_FILES", "SECRET_FILE"}}) {
        const char *name = slip;

        EXPECT_CONTAINS(
            log_of([&] { EXPECT_EQ(ucp_config_modify(config, name, "y"), UCS_ERR_INVALID_PARAM); }),
            std::string("did you mean ") + meant);
    }
    ucp_config_release(config);
}

TEST_F(Setting, ValuesThatOpenUcxStartsWithAreTaken)
{
    for (auto [name, value] : {std::pair{"UCX_SEG_SIZE", "64m"},
                               {"UCX_SEG_SIZE", "inf"},
                               {"UCX_TCP_RX_SEG_SIZE", "1g"},
                               {"UCX_RNDV_THRESH", "intra:-1"},
                               {"UCX_RNDV_FRAG_SIZE", "cuda:2g"},
                               {"UCX_MAX_RNDV_RAILS", "0"},
                               {"UCX_RC_RETRY_COUNT", "10"},
                               {"UCX_DC_NUM_DCI", "inf"},
                               {"UCX_TCP_PORT_RANGE", "60000-70000"},
                               {"UCX_CUDA_COPY_MAX_REG_RATIO", "2"},
                               {"UCX_UD_TIMEOUT", "1e20"}}) {
        set(name, value);
        EXPECT_CONTAINS(log_of([] { Peer starts({}); }),
                        std::string(name) + "=" + value + " (environment) is out of range");
        unsetenv(name);
    }
    for (auto [name, value] : {std::pair{"UCX_KEEPALIVE_INTERVAL", "auto"},
                               {"UCX_TCP_TX_SEG_SIZE", "AUTO"},
                               {"UCX_RC_TIMEOUT", "1.5e6us"},
                               {"UCX_MEMTYPE_REG_WHOLE_ALLOC_TYPES", "unknown"},
                               {"UCX_PROTO_INFO", "*tag*"}}) {
        set(name, value);
        EXPECT_EQ(log_of([] { Peer starts({}); }), "") << name;
        unsetenv(name);
    }
    log_of([] { EXPECT_CONTAINS(table({{"SEG_SIZE", "1"}}), " 0..256        inline eager"); });
}

TEST_F(Setting, ModifyRefusesAnUnknownName)
{
    ucp_config_t *config = nullptr;

    require(ucp_config_read(nullptr, nullptr, &config));
    EXPECT_CONTAINS(
        log_of([&] { EXPECT_EQ(ucp_config_modify(config, "TSL", "sm"), UCS_ERR_INVALID_PARAM); }),
        "did you mean TLS?");
    EXPECT_CONTAINS(log_of([&] { ucp_config_modify(config, "UCX_TLS", "sm"); }),
                    "did you mean TLS?");
    EXPECT_CONTAINS(log_of([&] { ucp_config_modify(config, "COLOUR", ""); }), "ucx_info -f lists");
    ucp_config_release(config);
}

TEST_F(Setting, TlsChoosesAndExcludes)
{
    EXPECT_CONTAINS(table({}), "over sm/memory");
    EXPECT_CONTAINS(table({{"TLS", "^shm"}}), "over tcp/");
    EXPECT_CONTAINS(table({{"TLS", "^posix"}}), "over sm/memory");
    EXPECT_CONTAINS(table({{"TLS", "^sysv"}}), "over sm/memory");
    EXPECT_CONTAINS(table({{"TLS", "^sysv,posix"}}), "over tcp/");
    EXPECT_CONTAINS(table({{"TLS", "^mm"}}), "over tcp/");
    EXPECT_CONTAINS(table({{"TLS", "rc, Posix ,knem"}}), "no single copy: UCX_TLS leaves out cma");
    NEEDS_SINGLE_COPY();
    EXPECT_CONTAINS(table({{"TLS", "posix,cma"}}), "rendezvous get");
    EXPECT_CONTAINS(log_of_traffic({{"TLS", "sm,tpc"}}), "skipping 'tpc', which is not the name");
}

TEST_F(Setting, ProtocolSettingsShapeTheTable)
{
    NEEDS_SINGLE_COPY();
    EXPECT_CONTAINS(table({{"PROTO_ENABLE", "n"}}), " 65536..inf        rendezvous get");
    EXPECT_CONTAINS(table({{"RNDV_THRESH", "inf"}}), "..inf        streamed eager");
    EXPECT_CONTAINS(table({{"RNDV_SCHEME", "put_ppln"}}), "..inf        rendezvous put");
    EXPECT_CONTAINS(table({{"SEG_SIZE", "512"}}), " 0..512        inline eager");
    EXPECT_CONTAINS(table({{"TLS", "tcp"}, {"ZCOPY_THRESH", "100"}}),
                    " 0..99         inline eager");
    EXPECT_CONTAINS(table({{"TLS", "tcp"}, {"TCP_TX_SEG_SIZE", "2k"}}),
                    " 0..2048       inline eager");
    for (auto [scheme, protocol] :
         {std::pair{"get_zcopy", "get"}, {"put_zcopy", "put"}, {"am", "stream"}}) {
        EXPECT_CONTAINS(log_of_traffic({{"RNDV_SCHEME", scheme}, {"LOG_LEVEL", "trace"}}),
                        std::string("by rendezvous ") + protocol);
    }
}

TEST_F(Setting, ProtoInfoSaysWhyAFasterPathWasPassedOver)
{
    std::string log = log_of([] {
        Peer here(PeerOptions{{{"PROTO_INFO", "used"}}});
        Peer there(PeerOptions{{{"TLS", "tcp"}}});

        EXPECT_TRUE(crosses(here.connect(there.address()), there.worker, 8));
    });

    EXPECT_EQ(log_of_traffic({{"PROTO_INFO", "auto"}}), "");
    EXPECT_CONTAINS(log, "over tcp/lo");
    EXPECT_CONTAINS(log, "inline eager");
    EXPECT_CONTAINS(log, "passed over: sm: the peer's address leaves it out");
}

TEST_F(Setting, TheLogHasItsLevelAndItsFile)
{
    EXPECT_EQ(log_of_traffic({}), "");
    EXPECT_EQ(log_of_traffic({{"LOG_LEVEL", "info"}, {"LOG_FILE", "log.%p"}}), "");
    std::ifstream file("log." + std::to_string(getpid()));
    EXPECT_CONTAINS(std::string(std::istreambuf_iterator<char>(file), {}),
                    "UCX INFO  connected to");
}

TEST_F(Setting, TcpGathersABurstUnlessToldNotTo)
{
    for (bool gathers : {true, false}) {
        Peer here(PeerOptions{{{"TLS", "tcp"}, {"TCP_BATCH", gathers ? "y" : "n"}}});
        Peer there(PeerOptions{{{"TLS", "tcp"}}});
        ucp_ep_h ep = here.connect(there.address());

        EXPECT_TRUE(crosses(ep, there.worker, 0));
        for (int i = 0; i < 8; i++) {
            EXPECT_EQ(start_send(ep, "", 1), nullptr);
        }
        void *ninth = start_send(ep, "", 1);
        EXPECT_EQ(UCS_PTR_IS_PTR(ninth), gathers);
        EXPECT_EQ(wait(ninth), UCS_OK);
    }
}

TEST_F(Setting, TcpReadsNoMoreThanItsSegmentAtOnce)
{
    for (bool is_small : {true, false}) {
        Peer here(PeerOptions{{{"TLS", "tcp"}}});
        Peer there(PeerOptions{{{"TLS", "tcp"}, {"TCP_RX_SEG_SIZE", is_small ? "1k" : "64k"}}});
        ucp_ep_h ep = here.connect(there.address());
        unsigned reads = 0;

        EXPECT_TRUE(crosses(ep, there.worker, 0));
        progress_a_while();
        EXPECT_EQ(start_send(ep, pattern(15 * KiB), 1), nullptr);
        repeat_until([&] { return reads > 0; }, [&] { reads = ucp_worker_progress(there.worker); });
        EXPECT_EQ(reads > 1, is_small);
        EXPECT_TRUE(receive(there.worker, 15 * KiB, 1) == pattern(15 * KiB));
    }
}

TEST_F(Setting, TcpSocketsFollowTheirSettings)
{
    Settings settings = {{"TLS", "tcp"}, {"TCP_AF_PRIO", "inet"}, {"KEEPALIVE_INTERVAL", "7s"}};
    Peer first({settings});
    sockaddr_in taken = address_of(tcp_sockets(true).at(0));
    Peer second({settings});

    EXPECT_EQ(taken.sin_family, AF_INET);
    EXPECT_TRUE(crosses(first.connect(second.address()), second.worker, 8));
    EXPECT_EQ(option(tcp_sockets(false).at(0), IPPROTO_TCP, TCP_KEEPIDLE), 7);

    ucp_params_t params{};
    ucp_worker_params_t worker_params{};
    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    params.features = UCP_FEATURE_TAG;
    settings["TCP_PORT_RANGE"] = std::to_string(ntohs(taken.sin_port));
    require(try_init(settings, params, &context));
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucp_worker_create(context, &worker_params, &worker),
                                  UCS_ERR_BUSY);
                    }),
                    "every port of UCX_TCP_PORT_RANGE");
    ucp_cleanup(context);
}

TEST_F(Setting, TcpBuffersHaveTheirSizesAtBothEnds)
{
    Settings settings = {{"TLS", "tcp"}, {"TCP_SNDBUF", "24k"}, {"TCP_RCVBUF", "40 KB"}};
    Peer first({settings});
    Peer second({settings});

    EXPECT_TRUE(crosses(first.connect(second.address()), second.worker, MiB));
    for (bool listens : {true, false}) {
        EXPECT_GE(tcp_sockets(listens).size(), 2U);
        // The kernel doubles what it is given.
        for (int fd : tcp_sockets(listens)) {
            EXPECT_EQ(option(fd, SOL_SOCKET, SO_SNDBUF), 2 * 24 * 1024);
            EXPECT_EQ(option(fd, SOL_SOCKET, SO_RCVBUF), 2 * 40 * 1024);
        }
    }
}

TEST_F(Setting, TcpBuffersAreLeftToTheKernelByDefault)
{
    Peer peer(PeerOptions{{{"TLS", "tcp"}}});
    int untouched = socket(AF_INET, SOCK_STREAM, 0);

    for (int name : {SO_SNDBUF, SO_RCVBUF}) {
        EXPECT_EQ(option(tcp_sockets(true).at(0), SOL_SOCKET, name),
                  option(untouched, SOL_SOCKET, name));
    }
    close(untouched);
}

TEST_F(Setting, ATcpBufferBeyondTheKernelsLimitGetsAWarning)
{
    size_t limit = 0;

    if (!(std::ifstream("/proc/sys/net/core/rmem_max") >> limit) || limit >= 512 * MiB) {
        GTEST_SKIP() << "net.core.rmem_max is hidden, or allows every size";
    }
    EXPECT_CONTAINS(log_of([] {
                        Peer starts(PeerOptions{{{"TLS", "tcp"}, {"TCP_RCVBUF", "512m"}}});
                    }),
                    "UCX_TCP_RCVBUF=512m gets only " + std::to_string(limit) +
                        " bytes; raise net.core.rmem_max");
}

TEST_F(Setting, APeerThatOnlyComputesGetsAWarningAndMoreTime)
{
    Peer here(PeerOptions{{{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "5ms"}, {"LOG_FILE", "log"}}});
    Peer there(PeerOptions{{{"TLS", "tcp"}, {"LOG_FILE", "log"}}});
    ucp_ep_h ep = here.connect(there.address());

    there.is_paused = true;
    void *flush = ucp_ep_flush_nbx(ep, Param().get());
    progress_until([] { return fs::file_size("log") > 0; });
    there.is_paused = false;
    EXPECT_EQ(wait(flush), UCS_OK);
}

TEST_F(Setting, ListenersNeedATransportThatHasThem)
{
    Peer peer(PeerOptions{{{"SOCKADDR_TLS_PRIORITY", "rdmacm"}}});
    sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    ucp_listener_params_t params{UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                     UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                 {reinterpret_cast<sockaddr *>(&loopback), sizeof(loopback)},
                                 {[](ucp_ep_h, void *) {}, nullptr},
                                 {}};
    ucp_listener_h listener = nullptr;

    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucp_listener_create(peer.worker, &params, &listener),
                                  UCS_ERR_UNSUPPORTED);
                    }),
                    "add tcp");
}
