// A group whose network falls in two.
#include "../group/job.h"
#include "host.h"

namespace {

// Ranks 0 and 1 are on one host, and the other three on another.
class Partition : public Isolated {
protected:
    static constexpr int SIZE = 5;

    // Cuts the link under a group. Each rank runs the body once its call has failed.
    void start(const Host &far, const std::function<void(tw_group_t *&, int)> &body)
    {
        here->plug("eth0", "10.0.0.1/24", far, "10.0.0.2/24");
        for (int rank = 0; rank < SIZE; rank++) {
            ranks[rank] = start_child([&] {
                tw_group_t *group = nullptr;

                (rank < 2 ? *here : far).enter();
                for (const auto &[name, value] : Settings{{"RANK", std::to_string(rank)},
                                                          {"WORLD_SIZE", std::to_string(SIZE)},
                                                          {"MASTER_ADDR", "10.0.0.1"},
                                                          {"MASTER_PORT", "5000"},
                                                          {"UCX_LOG_LEVEL", "error"},
                                                          {"UCX_CONNECT_TIMEOUT", "3s"},
                                                          {"UCX_KEEPALIVE_INTERVAL", "1s"}}) {
                    setenv(name.c_str(), value.c_str(), 1);
                }
                if (rank < 2 && are_near_ranks_unaware) {
                    setenv("UCX_KEEPALIVE_INTERVAL", "inf", 1);
                }
                ASSERT_OK(tw_group_from_env(&quiet, &group));
                arrive(SIZE + 1);
                if (rank < 2 && are_near_ranks_unaware) {
                    sleep_until([&] { return is_mended->load(); });
                    tw_barrier(group, nullptr); // the far ranks' part of it may still arrive
                }
                EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_RANK_FAILED);
                body(group, rank);
                tw_group_destroy(group);
            });
        }
        sleep_until([&] { return *arrivals == SIZE; });
        far.nft("table inet cut { "
                "chain arriving { type filter hook input priority 0; policy drop; }; "
                "chain leaving { type filter hook output priority 0; policy drop; }; }");
        ++*arrivals;
    }

    void arrive(int total)
    {
        ++*arrivals;
        sleep_until([&] { return *arrivals >= total; });
    }

    bool are_near_ranks_unaware = false; // until the link is mended, as on a host that is paused
    Shared<std::atomic<bool>> is_mended;
    Shared<std::atomic<int>> arrivals;
    std::array<pid_t, SIZE> ranks{};
};

TEST_F(Partition, OnlyTheLargerPartGoesOnUnlessTheOtherNamesIt)
{
    ONLY_IF_A_HOST_CAN(drop("tcp dport 1"));
    Host far;

    start(far, [](tw_group_t *&group, int rank) {
        tw_group_t *smaller = nullptr;

        if (rank < 2) {
            ASSERT_EQ(tw_group_shrink(group, nullptr, 0, &smaller), TW_ERR_RANK_FAILED);
            EXPECT_EQ(blamed(), (std::vector{2, 3, 4})) << last_error();
        }
        shrink_in_place(group, rank < 2 ? blamed() : std::vector<int>{});
        EXPECT_EQ(former_ranks(group), (rank < 2 ? std::vector{0, 1} : std::vector{2, 3, 4}));
        expect_sum_of_ranks(group);
    });
    std::for_each(ranks.begin(), ranks.end(), join_child);
}

// As after a death over RDMA, the connections have only fallen silent.
TEST_F(Partition, AHostThatAnswersAgainProvesThatItsRanksHaveDied)
{
    ONLY_IF_A_HOST_CAN(drop("tcp dport 1"));
    Host far;

    start(far, [&](tw_group_t *&group, int) {
        arrive(2 * SIZE + 2);
        shrink_in_place(group);
        EXPECT_EQ(former_ranks(group), (std::vector{0, 1}));
        expect_sum_of_ranks(group);
    });
    sleep_until([&] { return *arrivals == 2 * SIZE + 1; });
    for (int rank = 2; rank < SIZE; rank++) {
        kill(ranks[rank], SIGKILL);
        join_or_bury(ranks[rank]);
    }
    far.nft("delete table inet cut");
    ++*arrivals;
    std::for_each(ranks.begin(), ranks.begin() + 2, join_child);
}

// The far ranks have dropped their connections, so their host resets those as it would on a death.
TEST_F(Partition, RanksThatMissedTheCutDoNotTakeTheOthersForDead)
{
    ONLY_IF_A_HOST_CAN(drop("tcp dport 1"));
    Host far;

    are_near_ranks_unaware = true;
    start(far, [&](tw_group_t *&group, int rank) {
        tw_group_t *smaller = nullptr;

        if (rank < 2) {
            EXPECT_EQ(tw_group_shrink(group, nullptr, 0, &smaller), TW_ERR_RANK_FAILED);
            tw_group_destroy(smaller);
        } else {
            shrink_in_place(group);
            EXPECT_EQ(former_ranks(group), (std::vector{2, 3, 4}));
        }
        arrive(2 * SIZE + 1);
    });
    sleep_until([&] { return *arrivals == SIZE + 1 + 3; });
    far.nft("delete table inet cut");
    *is_mended = true;
    std::for_each(ranks.begin(), ranks.end(), join_child);
}

} // namespace
