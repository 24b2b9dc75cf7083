// A shrink that cannot tell whether the missing ranks go on as a group of their own.
#include "job.h"

FOR_EACH_PLACEMENT(Quorum);

// To the ranks that run the body, the stopped ones are as silent as those beyond a cut link.
static void with_ranks_stopped(int size, Placement placement, const std::vector<int> &stopped,
                               const std::function<void(tw_group_t *&, int)> &body)
{
    Shared<std::array<std::atomic<pid_t>, 8>> processes;
    Shared<std::atomic<size_t>> finished;

    run_job(size, placement, [&](tw_group_t *&group, int rank) {
        (*processes)[rank] = getpid();
        expect_sum_of_ranks(group);
        if (std::count(stopped.begin(), stopped.end(), rank) > 0) {
            sleep_until([&] { return *finished >= size - stopped.size(); });
            raise(SIGSTOP);
        }
        ++*finished;
        for (int other : stopped) {
            sleep_until([&] { return is_stopped((*processes)[other]); });
        }
        body(group, rank);
        ++*finished;
        sleep_until([&] { return *finished == 2 * (size - stopped.size()); });
        for (int other : stopped) {
            kill((*processes)[other], SIGKILL);
        }
    });
}

TEST_P(Quorum, HalfWithoutTheLowestRankGoesOnOnlyByNamingTheOthers)
{
    with_ranks_stopped(2, GetParam(), {0}, [](tw_group_t *&group, int) {
        tw_group_t *smaller = nullptr;

        ASSERT_OK(tw_group_set_timeout(group, 0.1));
        ASSERT_EQ(tw_group_shrink(group, nullptr, 0, &smaller), TW_ERR_RANK_FAILED);
        EXPECT_CONTAINS(last_error(), "may go on as a group of their own");
        EXPECT_EQ(blamed(), std::vector{0});
        shrink_in_place(group, blamed());
        EXPECT_EQ(former_ranks(group), std::vector{1});
    });
}

TEST_P(Quorum, HalfWithTheLowestRankGoesOn)
{
    with_ranks_stopped(2, GetParam(), {1}, [](tw_group_t *&group, int) {
        ASSERT_OK(tw_group_set_timeout(group, 0.1));
        shrink_in_place(group);
        EXPECT_EQ(former_ranks(group), std::vector{0});
    });
}

TEST_P(Quorum, OneCallersNamesCountForAll)
{
    with_ranks_stopped(5, GetParam(), {2, 3, 4}, [](tw_group_t *&group, int rank) {
        shrink_in_place(group, rank == 1 ? std::vector{2, 3, 4} : std::vector<int>{});
        EXPECT_EQ(former_ranks(group), (std::vector{0, 1}));
        expect_sum_of_ranks(group);
    });
}

// Of 16 ranks, each has 7 neighbors. The survivor first hears of the others' deaths by calling
// them.
TEST_P(Quorum, OneRankOutlivesAllTheOthers)
{
    for (int survivor : {0, 15}) {
        Shared<std::atomic<int>> ready;

        run_job(16, GetParam(), [&](tw_group_t *&group, int rank) {
            ++*ready;
            if (rank != survivor) {
                sleep_until([&] { return *ready == 16; });
                raise(SIGKILL);
            }
            EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_RANK_FAILED);
            shrink_in_place(group);
            EXPECT_EQ(former_ranks(group), std::vector{survivor});
        });
    }
}
