// What the RDMA transports ask of a device: their settings, and registered memory.
#include "guest.h"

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
        open({{{"RNDV_SCHEME", scheme}}});
        EXPECT_EQ(log_of([&] { send_remapped(); }), "");
    }
}

TEST_P(Verbs, ABufferIsRegisteredOnceUnlessTheCacheIsOffSmallOrRefused)
{
    open({});
    EXPECT_EQ(registrations_for_three_sends(), 2U);
    for (const Settings &settings :
         {Settings{{"RCACHE_ENABLE", "n"}}, {{"RCACHE_MAX_SIZE", "100k"}}}) {
        open({settings});
        EXPECT_EQ(registrations_for_three_sends(), 6U);
    }
    TearDown();
    in_child([&] {
        forbid_system_call(SYS_userfaultfd);
        open({});
        EXPECT_EQ(registrations_for_three_sends(), 6U);
        send_remapped();
    });
}

TEST_P(Verbs, ALowLimitOnLockedMemoryIsNamed)
{
    in_child([&] {
        constexpr uid_t NOBODY = 65534; // root has no limit
        rlimit limit{8 * MiB, 8 * MiB};

        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        ASSERT_EQ(setuid(NOBODY), 0);
        open({{{"NET_DEVICES", "rxe0"}}});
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
