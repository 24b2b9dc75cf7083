// What the RDMA transports ask of a device: their settings, and registered memory.
#include "guest.h"
#include "region.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

class Verbs : public GuestPair {
protected:
    std::string verbs_with(const Settings &settings)
    {
        return verbs_of([&] {
            open({settings});
            EXPECT_TRUE(crosses(ep, receiver->worker, MiB));
        });
    }

    // Each round maps new pages at the same two addresses.
    void send_remapped()
    {
        void *buffers[2] = {};

        for (int round = 0; round < 4; round++) {
            const std::string expected = pattern(SIZE, round);

            for (void *&buffer : buffers) {
                buffer = mmap(buffer, SIZE, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | (round > 0 ? MAP_FIXED_NOREPLACE : 0),
                              -1, 0);
                ASSERT_NE(buffer, MAP_FAILED);
            }
            expected.copy(static_cast<char *>(buffers[0]), SIZE);
            mprotect(buffers[0], SIZE, round == 3 ? PROT_READ : PROT_READ | PROT_WRITE);
            move(buffers[0], buffers[1]);
            EXPECT_EQ(memcmp(buffers[1], expected.data(), SIZE), 0) << round;
            for (void *buffer : buffers) {
                munmap(buffer, SIZE);
            }
        }
    }

    void move(const void *from, void *to, size_t size = SIZE)
    {
        void *send = ucp_tag_send_nbx(ep, from, size, 1, Param().get());

        EXPECT_EQ(wait(ucp_tag_recv_nbx(receiver->worker, to, size, 1, FULL_MASK, Param().get())),
                  UCS_OK);
        EXPECT_EQ(wait(send), UCS_OK);
    }

    size_t registrations_for_three_sends()
    {
        std::string from = pattern(SIZE);
        std::string to(SIZE, '\0');

        EXPECT_TRUE(crosses(ep, receiver->worker, 8));
        return occurrences(verbs_of([&] {
                               move(from.data(), to.data()), move(from.data(), to.data()),
                                   move(from.data(), to.data());
                           }),
                           "reg_mr device=rxe0 length=5");
    }

    // The program's own, and not malloc's.
    struct Mapping {
        explicit Mapping(size_t length)
            : size(length), bytes(static_cast<char *>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)))
        {
        }
        Mapping(const Mapping &) = delete;
        Mapping &operator=(const Mapping &) = delete;
        ~Mapping() { munmap(bytes, size); }

        size_t size;
        char *bytes;
    };

    static constexpr size_t SIZE = 512 * KiB;
};
ON_PATHS(Verbs, (std::vector<Path>{rdma_path("rc")}));

TEST_P(Verbs, SettingsReachTheDevice)
{
    std::string plain = verbs_with({{"RC_TIMEOUT", ""}});
    std::string tuned = verbs_with({{"IB_SL", "3"},
                                    {"IB_TRAFFIC_CLASS", "0x60"},
                                    {"IB_GID_INDEX", "0"},
                                    {"IB_PKEY", "0x7fff"},
                                    {"IB_PCI_RELAXED_ORDERING", "n"},
                                    {"RC_TIMEOUT", "4s"},
                                    {"RC_RETRY_COUNT", "2"}});

    EXPECT_CONTAINS(plain, "sl=0 traffic_class=106 sgid_index=1");
    EXPECT_CONTAINS(plain, "timeout=18 retry_cnt=6");
    EXPECT_CONTAINS(plain, "access=104"); // relaxed ordering is bit 20
    EXPECT_CONTAINS(tuned, "sl=3 traffic_class=96 sgid_index=0");
    EXPECT_CONTAINS(tuned, "timeout=20 retry_cnt=2");
    EXPECT_FALSE(contains(tuned, "access=104"));
    EXPECT_CONTAINS(verbs_with({{"RC_TIMEOUT", "0"}}), "timeout=0 ");
}

TEST_P(Verbs, APortThatDoesNotExistIsNamed)
{
    std::string log = log_of([&] { open({{{"NET_DEVICES", "RXE0:1,rxe1:2"}}}); });

    EXPECT_CONTAINS(log, "skipping 'rxe1:2'");
    EXPECT_FALSE(contains(log, "skipping 'RXE0:1'"));
}

TEST_P(Verbs, APortThatASettingRulesOutIsNamed)
{
    for (auto [name, value] : {std::pair{"IB_GID_INDEX", "9"},
                               {"IB_ROCE_VERSION", "1"},
                               {"IB_ADDR_RANGE", "10.0.0.0/8"},
                               {"IB_PKEY", "0x8001"},
                               {"NET_DEVICES", "^rxe*"}}) {
        std::string log = log_of([&, settings = Settings{{name, value}}] {
            EXPECT_THROW(open({settings}), std::runtime_error);
        });

        EXPECT_CONTAINS(log, "rxe1:1: ");
        EXPECT_CONTAINS(log, name);
    }
}

TEST_P(Verbs, APortThatFailsIsNamedWithWhatItCouldNotDo)
{
    for (auto [call, action] : {std::pair{"ibv_open_device", "opening it"},
                                {"ibv_query_device", "querying it"},
                                {"ibv_create_cq", "creating a completion queue"},
                                {"ibv_create_qp", "creating a datagram queue pair"},
                                {"ibv_modify_qp", "creating a datagram queue pair"}}) {
        DoubleSetting failing("VERBS_DOUBLE_FAIL", call);
        std::string log = log_of([&] {
            EXPECT_THROW(open({{{"NET_DEVICES", "rxe0"}}}), std::runtime_error);
        });

        EXPECT_CONTAINS(log, std::string("rxe0:1: ") + action + ": Input/output error");
    }
}

TEST_P(Verbs, AConnectionThatCannotBeSetUpStepsDownToTcp)
{
    for (auto [transport, call] : {std::pair{"rc", "ibv_create_ah"},
                                   {"rc", "ibv_create_srq"},
                                   {"rc", "ibv_create_qp"},
                                   {"rc", "ibv_modify_qp"},
                                   {"dc", "mlx5dv_create_qp"},
                                   {"dc", "ibv_modify_qp"}}) {
        open({{{"TLS", std::string(transport) + ",tcp"}, {"NET_DEVICES", "rxe0,lo"}}});
        DoubleSetting failing("VERBS_DOUBLE_FAIL", call);

        EXPECT_TRUE(crosses(ep, receiver->worker, 8)) << call;
        EXPECT_EQ(transport_of(ep), "tcp") << call;
    }
}

TEST_P(Verbs, MemoryThatIsMappedAgainNeverSendsStalePages)
{
    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        for (const char *is_kept : {"n", "y"}) {
            open({{{"RNDV_SCHEME", scheme}, {"RCACHE_ALL_MAPPINGS", is_kept}}});
            EXPECT_EQ(log_of([&] { send_remapped(); }), "");
        }
    }
}

TEST_P(Verbs, ABufferIsRegisteredOnceUnlessTheCacheIsOffSmallOrRefused)
{
    open({});
    EXPECT_EQ(registrations_for_three_sends(), 2U);
    for (const Settings &settings :
         {Settings{{"RCACHE_ENABLE", "n"}, {"RNDV_SCHEME", "get_zcopy"}, {"RNDV_THRESH", "64k"}},
          {{"RCACHE_MAX_SIZE", "100k"}, {"RNDV_SCHEME", "get_zcopy"}}}) {
        open({settings});
        EXPECT_EQ(registrations_for_three_sends(), 6U);
    }
    TearDown();
    in_child([&] {
        forbid_system_call(SYS_userfaultfd);
        open({{{"RNDV_SCHEME", "get_zcopy"}, {"RNDV_THRESH", "64k"}}});
        EXPECT_EQ(registrations_for_three_sends(), 6U);
        send_remapped();
    });
}

TEST_P(Verbs, WithoutTheCacheAMessageIsCopiedAndTheLogSaysWhyOnce)
{
    in_child([&] {
        forbid_system_call(SYS_userfaultfd);
        std::string log = log_of([&] { open({{{"LOG_LEVEL", "diag"}}}); });

        EXPECT_EQ(occurrences(log, "registering memory for each transfer"), 1U) << log;
        EXPECT_EQ(registrations_for_three_sends(), 0U);
    });
}

// A key that outlived its transfer would leave the buffer open. Only the sender gives one out.
TEST_P(Verbs, WithoutWindowsABufferIsRegisteredForEachTransferThatGivesOutItsKey)
{
    for (auto [variable, value] :
         {std::pair{"VERBS_DOUBLE_QUIRK", "no-windows"}, {"VERBS_DOUBLE_FAIL", "ibv_bind_mw"}}) {
        DoubleSetting setting(variable, value);

        open({{{"RNDV_SCHEME", "get_zcopy"}, {"RNDV_THRESH", "64k"}}});
        EXPECT_GE(registrations_for_three_sends(), 4U) << value;
        open({{{"IB_REVOKE_KEYS", "n"}}});
        EXPECT_EQ(registrations_for_three_sends(), 2U) << value;
    }
}

TEST_P(Verbs, ABufferThatComesWithItsHandleIsNotRegisteredAgain)
{
    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        open({{{"RCACHE_ENABLE", "n"}, {"RNDV_SCHEME", scheme}, {"RNDV_THRESH", "64k"}}});
        Region from(*sender, nullptr, 2 * SIZE, false);
        Region to(*receiver, ep, 2 * SIZE, false);
        Param of_from = Param().with(UCP_OP_ATTR_FIELD_MEMH);
        Param of_to = of_from;
        auto send = [&](const char *bytes) {
            void *sent = ucp_tag_send_nbx(ep, bytes, SIZE, 1, of_from.get());

            require(wait(
                ucp_tag_recv_nbx(receiver->worker, to.bytes, SIZE, 1, FULL_MASK, of_to.get())));
            require(wait(sent));
            EXPECT_EQ(memcmp(to.bytes, bytes, SIZE), 0);
        };

        of_from.memh = from.memh;
        of_to.memh = to.memh;
        pattern(2 * SIZE).copy(from.bytes, 2 * SIZE);
        std::string verbs = verbs_of([&] {
            send(from.bytes + 100);
            send(from.bytes + SIZE);
            require(wait(ucp_put_nbx(ep, from.bytes, SIZE, to.address, to.rkey, of_from.get())));
            require(wait(ucp_ep_flush_nbx(ep, Param().get())));
        });
        EXPECT_EQ(memcmp(to.bytes, from.bytes, SIZE), 0);
        EXPECT_EQ(occurrences(verbs, "reg_mr device=rxe0 length=5"), 0U) << verbs;
        send(pattern(SIZE, 2).data()); // the handle does not hold this one
    }
}

TEST_P(Verbs, ARegionStaysRegisteredForTransfersThatGiveOnlyAnAddress)
{
    const Mapping own(4 * SIZE);

    open({{{"NET_DEVICES", "rxe0"}}});
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    for (unsigned round = 0; round < 2; round++) {
        Region from(*sender, nullptr, 2 * SIZE, round == 0, READ_WRITE,
                    round == 0 ? nullptr : own.bytes);
        Region to(*receiver, nullptr, 2 * SIZE, round == 0, READ_WRITE,
                  round == 0 ? nullptr : own.bytes + 2 * SIZE);
        auto move_half = [&](size_t offset) { move(from.bytes + offset, to.bytes + offset); };

        pattern(2 * SIZE, round).copy(from.bytes, 2 * SIZE);
        // The second takes in the rest, if a region is pinned in two stretches.
        EXPECT_CONTAINS(verbs_of([&] { move_half(0), move_half(SIZE); }), "reg_mr");
        EXPECT_EQ(memcmp(to.bytes, from.bytes, 2 * SIZE), 0);
        pattern(2 * SIZE, 7).copy(from.bytes, 2 * SIZE);
        EXPECT_EQ(occurrences(verbs_of([&] { move_half(0), move_half(SIZE); }), "reg_mr"), 0U);
        EXPECT_EQ(memcmp(to.bytes, from.bytes, 2 * SIZE), 0);
    }
}

TEST_P(Verbs, ABufferThatWouldBeRegisteredForEachMessageIsCopied)
{
    const Mapping own(SIZE);
    std::string from = pattern(SIZE);
    std::string to(SIZE, '\0');

    open({});
    move(from.data(), to.data());
    to.assign(SIZE, '\0');
    std::string verbs = verbs_of([&] { move(from.data(), own.bytes), move(own.bytes, to.data()); });
    EXPECT_TRUE(to == from);
    EXPECT_EQ(occurrences(verbs, "reg_mr device=rxe0 length=5"), 0U) << verbs;
}

TEST_P(Verbs, ARegionIsClosedByItsUnmapThoughASendStillUsesItsHandle)
{
    open({{{"LOG_LEVEL", "fatal"}}});
    Region region(*receiver, ep, SIZE, false);
    Param of_region = Param().with(UCP_OP_ATTR_FIELD_MEMH);
    const std::string bytes = pattern(SIZE);
    std::string got(SIZE, '?');

    of_region.memh = region.memh;
    bytes.copy(region.bytes, SIZE);
    void *first = ucp_tag_send_nbx(back, region.bytes, SIZE, 1, of_region.get());
    void *second = ucp_tag_send_nbx(back, region.bytes, SIZE, 2, of_region.get());
    await_message(sender->worker, 2);
    region.unmap();
    EXPECT_TRUE(receive(sender->worker, SIZE, 1) == bytes);
    EXPECT_EQ(wait(first), UCS_OK);
    EXPECT_EQ(wait(ucp_get_nbx(ep, got.data(), SIZE, region.address, region.rkey, Param().get())),
              UCS_ERR_REJECTED);
    EXPECT_EQ(got.find_first_not_of('?'), std::string::npos);
    wait(receiver->start_close(back, UCP_EP_CLOSE_FLAG_FORCE));
    EXPECT_NE(wait(second), UCS_OK);
}

TEST_P(Verbs, ADeviceThatRequiresRelaxedOrderingWorksAndPutsKeepTheirOrder)
{
    DoubleSetting quirk("VERBS_DOUBLE_QUIRK", "relaxed-only");
    const std::string bytes = pattern(20 * KiB);

    open({});
    EXPECT_TRUE(crosses(ep, receiver->worker, MiB));
    std::string log = log_of([&] {
        Region region(*receiver, ep, bytes.size(), false);

        require(wait(ucp_put_nbx(ep, bytes.data(), bytes.size(), region.address, region.rkey,
                                 Param().get())));
        require(wait(ucp_ep_flush_nbx(ep, Param().get())));
        EXPECT_TRUE(std::string(region.bytes, bytes.size()) == bytes);
    });
    EXPECT_CONTAINS(log, "UCX_IB_PCI_RELAXED_ORDERING");
}

TEST_P(Verbs, TheLimitOnLockedMemoryDoesNotBindAProcessThatMayExceedIt)
{
    Limit limit(RLIMIT_MEMLOCK, 64 * KiB);

    open({});
    EXPECT_EQ(registrations_for_three_sends(), 2U);
}

// Whichever end of the list of devices it is at.
TEST_P(Verbs, TheFastestPortIsAmongThoseThatAContextTakes)
{
    const std::string each = "for i in 1 2 3 4 5 6 7 8 9; do ";

    shell(each + "echo link add many$i mtu 9000 up type veth; "
                 "echo addr add 203.0.113.$i/32 dev many$i; done | ip -batch -");
    shell(each + "echo link add many$i type rxe netdev many$i; done | rdma -b -");
    shell("ip -o link show type veth | sed -nE 's/^[0-9]+: (veth[0-9]+)@.*/link set \\1 up/p' | "
          "ip -batch - && until grep -q ACTIVE /sys/class/infiniband/many9/ports/1/state && "
          "grep -q ACTIVE /sys/class/infiniband/many1/ports/1/state; do :; done");
    for (const std::string name : {"many1", "many9"}) {
        const std::string rate = "/sys/class/infiniband/" + name + "/ports/1/rate";
        ucp_params_t params{0, UCP_FEATURE_TAG};
        ucp_context_h context = nullptr;

        shell("echo '400 Gb/sec (4X NDR)' >$TMPDIR/rate && mount --bind $TMPDIR/rate " + rate);
        require(try_init({{"TLS", "rc"}, {"NET_DEVICES", "all"}}, params, &context));
        EXPECT_CONTAINS(printed_by([&](FILE *to) { ucp_context_print_info(context, to); }), name);
        ucp_cleanup(context);
        shell("umount " + rate);
    }
    shell(each + "echo link delete many$i; done >$TMPDIR/many; "
                 "rdma -b $TMPDIR/many && ip -batch $TMPDIR/many");
}

// The link of a veth pair reports 10 Gb/s, and loopback reports nothing.
TEST_P(Verbs, TcpExpectsNoMoreThanItsLinksSpeed)
{
    for (const std::string device : {"rail0", "lo"}) {
        ucp_ep_evaluate_perf_param_t size{UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, 1250 * 1000 * 1000};
        ucp_ep_evaluate_perf_attr_t time{UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, 0};

        open({{{"TLS", "tcp"}, {"NET_DEVICES", device}}});
        EXPECT_TRUE(crosses(ep, receiver->worker, 8));
        require(ucp_ep_evaluate_perf(ep, &size, &time));
        EXPECT_EQ(time.estimated_time >= 1, device == "rail0") << time.estimated_time;
    }
}

TEST_P(Verbs, ALowLimitOnLockedMemoryIsNamed)
{
    in_child([&] {
        constexpr uid_t NOBODY = 65534; // root has no limit
        rlimit limit{8 * MiB, 8 * MiB};

        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        ASSERT_EQ(setuid(NOBODY), 0);
        open({{{"NET_DEVICES", "rxe0"}, {"RNDV_SCHEME", "get_zcopy"}}});
        EXPECT_CONTAINS(log_of([&] { EXPECT_TRUE(crosses(ep, receiver->worker, 9 * MiB)); }),
                        "raise ulimit -l, which is 8192 KiB");
        TearDown();

        open({{{"TLS", "rc,tcp"}, {"NET_DEVICES", "rxe0,lo"}}});
        void *flush = ucp_ep_flush_nbx(ep, Param().get());
        limit.rlim_cur = 64 * KiB;
        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        EXPECT_EQ(wait(flush), UCS_OK);
        EXPECT_EQ(transport_of(ep), "tcp") << "a connection that cannot open steps down";
        TearDown();

        EXPECT_CONTAINS(log_of([&] { EXPECT_THROW(open({}), std::runtime_error); }),
                        "raise ulimit -l, which is 64 KiB");
        EXPECT_CONTAINS(log_of([&] {
                            open({{{"TLS", "ib,tcp"}, {"NET_DEVICES", "rxe*,lo"}}});
                        }),
                        "going without rc_verbs");
        EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    });
}
