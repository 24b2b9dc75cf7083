// Splitting, shrinking and growing.
#include "model.h"

FOR_EACH_PLACEMENT(Membership);

TEST_P(Membership, TeamsAreOrderedByKeyAndOutliveTheirParent)
{
    run_job(7, GetParam(), [](tw_group_t *&group, int rank) {
        tw_group_t *team = nullptr;

        ASSERT_OK(tw_group_split(group, rank == 6 ? TW_NO_COLOR : rank % 2, -rank / 3, &team));
        expect_sum_of_ranks(group);
        tw_group_destroy(std::exchange(group, team));
        if (rank == 6) {
            EXPECT_EQ(team, nullptr);
            return;
        }
        EXPECT_EQ(former_ranks(team),
                  rank % 2 == 0 ? (std::vector{4, 0, 2}) : (std::vector{3, 5, 1}));
        run_trials(team, rank % 2 * 1000, 40, MiB);
    });
}

TEST_P(Membership, ThreadsUseTeamsSideBySide)
{
    run_job(3, GetParam(), [](tw_group_t *group, int) {
        std::vector<std::thread> threads(3);
        tw_group_t *teams[3];

        for (tw_group_t *&team : teams) {
            ASSERT_OK(tw_group_split(group, 0, 0, &team));
        }
        for (int i = 0; i < 3; i++) {
            threads[i] = std::thread([&, i] {
                run_trials(teams[i], i * 1000, 60, 256 * KiB);
                tw_group_destroy(teams[i]);
            });
        }
        std::for_each(threads.begin(), threads.end(), std::mem_fn(&std::thread::join));
    });
}

TEST_P(Membership, ADeathLeavesOtherTeamsAlone)
{
    run_job(4, GetParam(), [](tw_group_t *group, int rank) {
        tw_group_t *team = nullptr;

        ASSERT_OK(tw_group_split(group, rank / 2, 0, &team));
        if (tw_barrier(group, nullptr) == UCS_OK && rank == 3) {
            raise(SIGKILL);
        }
        EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_RANK_FAILED);
        EXPECT_EQ(tw_barrier(team, nullptr), rank == 2 ? TW_ERR_RANK_FAILED : UCS_OK);
        tw_group_destroy(team);
    });
}

TEST_P(Membership, AWholeGroupShrinksWithoutTheExcluded)
{
    run_job(4, GetParam(), [](tw_group_t *&group, int rank) {
        tw_group_t *smaller = nullptr;

        expect_sum_of_ranks(group);
        if (rank == 0) {
            EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_RANK_FAILED);
            EXPECT_CONTAINS(last_error(), "is shrinking the group");
            EXPECT_EQ(tw_group_shrink(group, nullptr, 0, &smaller), TW_ERR_RANK_FAILED);
            EXPECT_CONTAINS(last_error(), "without rank 0");
            return;
        }
        shrink_in_place(group, {0});
        EXPECT_EQ(former_ranks(group), (std::vector{1, 2, 3}));
        run_trials(group, 0, 20, MiB);
    });
}

TEST_P(Membership, NewcomersJoinAfterTheMembers)
{
    Id id;
    pid_t newcomers[2];

    for (pid_t &newcomer : newcomers) {
        newcomer = start_child([&] {
            tw_group_t *group = nullptr;

            ASSERT_OK(tw_group_from_id(id.get(), TW_ANY_RANK, 0, &quiet, &group));
            EXPECT_GE(tw_group_rank(group), 3);
            run_trials(group, 0, 20, MiB);
            tw_group_destroy(group);
        });
    }
    run_job(3, GetParam(), [&](tw_group_t *&group, int rank) {
        tw_group_t *larger = nullptr;

        ASSERT_OK(tw_group_grow(group, rank == 0 ? id.get() : nullptr, 2, &larger));
        tw_group_destroy(std::exchange(group, larger));
        EXPECT_EQ(tw_group_rank(group), rank);
        EXPECT_EQ(former_ranks(group), (std::vector{0, 1, 2, -1, -1}));
        run_trials(group, 0, 20, MiB);
    });
    std::for_each(std::begin(newcomers), std::end(newcomers), join_child);
}
