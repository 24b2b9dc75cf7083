// Ranks that die, stop, leave, abort or never come.
#include "model.h"

FOR_EACH_PLACEMENT(Faults);

// Of 8 ranks, 0 is no neighbor of 3.
TEST_P(Faults, ADeathFailsEveryKindOfCallAndIsNamed)
{
    Shared<std::atomic<int>> ready;

    run_job(8, GetParam(), [&](tw_group_t *&group, int rank) {
        std::string data(4 * MiB, '\0');
        tw_window_t *window = nullptr;
        tw_request_t *requests[4];

        ASSERT_OK(tw_window_create(8, group, &window));
        if (rank == 3) {
            sleep_until([&] { return *ready == 7; });
            raise(SIGKILL);
        }
        ASSERT_OK(
            tw_all_reduce(data.data(), data.data(), MiB, TW_INT8, TW_SUM, group, &requests[0]));
        ASSERT_OK(tw_send(&data[MiB], 2 * MiB, TW_INT8, (rank + 1) % 8, 0, group, &requests[1]));
        ASSERT_OK(tw_receive_any(&data[3 * MiB], 1, TW_INT8, nullptr, 1, group, &requests[2]));
        ASSERT_OK(tw_wait_signal(0, TW_EQ, 1, nullptr, window, &requests[3]));
        ++*ready;
        for (tw_request_t *request : requests) {
            EXPECT_EQ(tw_request_wait(request), TW_ERR_RANK_FAILED);
            EXPECT_EQ(blamed(), std::vector{3}) << last_error();
        }
        EXPECT_EQ(tw_put(data.data(), 1, rank, 0, window, nullptr), TW_ERR_RANK_FAILED);
        EXPECT_CONTAINS(last_error(), "has died");
        shrink_in_place(group);
        EXPECT_EQ(former_ranks(group), (std::vector{0, 1, 2, 4, 5, 6, 7}));
        run_trials(group, 0, 10, MiB);
    });
}

TEST_P(Faults, ARankThatLeavesFailsOnlyTheCallsThatItHasNotMade)
{
    for (int trial = 0; trial < 5; trial++) {
        run_job(5, GetParam(), [&](tw_group_t *group, int rank) {
            run_trials(group, trial * 100, 3, 2 * MiB);
            if (rank != trial) {
                EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_RANK_FAILED);
                EXPECT_EQ(blamed(), std::vector{trial}) << last_error();
                EXPECT_CONTAINS(last_error(), "has left the group");
            }
        });
    }
}

TEST_P(Faults, AnotherThreadMayAbortOrDestroy)
{
    for (bool destroys : {false, true}) {
        Shared<std::atomic<bool>> is_over;

        run_job(3, GetParam(), [&](tw_group_t *&group, int rank) {
            tw_request_t *barrier = nullptr;

            if (rank != 0) {
                sleep_until([&] { return is_over->load(); });
                tw_barrier(group, nullptr); // rank 0 may have done its part in this one
                EXPECT_EQ(tw_barrier(group, nullptr),
                          destroys ? TW_ERR_RANK_FAILED : TW_ERR_ABORTED);
                EXPECT_EQ(blamed(), std::vector{0});
                return;
            }
            ASSERT_OK(tw_barrier(group, &barrier));
            std::thread waiter([&] { EXPECT_EQ(tw_request_wait(barrier), TW_ERR_ABORTED); });

            if (destroys) {
                tw_group_destroy(std::exchange(group, nullptr));
            } else {
                tw_group_abort(group, nullptr);
            }
            waiter.join();
            *is_over = true;
        });
    }
}

TEST_P(Faults, AnInterruptAbortsTheGroup)
{
    static int interrupted_rank;
    const tw_group_options_t options{
        .timeout = 60, .is_quiet = 1, .is_interrupted = [](void *) { return interrupted_rank; }};

    run_job(
        3, GetParam(),
        [](tw_group_t *group, int rank) {
            interrupted_rank = rank == 1;
            EXPECT_EQ(tw_receive(&rank, 1, TW_INT32, (rank + 1) % 3, 0, group, nullptr),
                      TW_ERR_ABORTED);
            EXPECT_EQ(blamed(), std::vector{1});
            EXPECT_CONTAINS(last_error(), "was interrupted");
        },
        options);
}

TEST_P(Faults, ATimeOutSaysWhatEachMissingRankDoes)
{
    Shared<std::atomic<int>> ready;
    Shared<std::atomic<int>> gone;
    Shared<std::atomic<pid_t>> stopped;

    run_job(5, GetParam(), [&](tw_group_t *&group, int rank) {
        tw_group_t *smaller = nullptr;
        tw_request_t *receive = nullptr;
        int value = 0;

        expect_sum_of_ranks(group);
        if (rank == 0) {
            *stopped = getpid();
            sleep_until([&] { return *ready == 4; });
            raise(SIGSTOP);
            EXPECT_EQ(tw_group_shrink(group, nullptr, 0, &smaller), TW_ERR_RANK_FAILED);
            return;
        }
        if (rank == 3) {
            ASSERT_OK(tw_receive(&value, 1, TW_INT32, 4, 9, group, &receive));
        }
        ++*ready;
        sleep_until([&] { return is_stopped(*stopped); });
        if (rank == 2 || rank == 3) {
            sleep_until([&] { return *ready >= 6; });
        }
        ASSERT_OK(tw_group_set_timeout(group, rank == 1 ? 0.2 : 60));
        EXPECT_EQ(receive != nullptr ? tw_request_wait(receive) : tw_barrier(group, nullptr),
                  TW_ERR_TIMED_OUT);
        ++*ready;
        EXPECT_EQ(blamed(), (std::vector{0, 2, 3}));
        EXPECT_CONTAINS(last_error(), "barrier has timed out on rank 1 after 0.2 s: ");
        EXPECT_CONTAINS(last_error(), "does not answer");
        EXPECT_CONTAINS(last_error(),
                        "its last collective was all_reduce(count=1, type=int32, op=sum)");
        EXPECT_CONTAINS(last_error(), "waits in receive(count=1, type=int32, from rank 4, tag=9)");
        ASSERT_OK(tw_group_set_timeout(group, 60));
        shrink_in_place(group, {0});
        EXPECT_EQ(former_ranks(group), (std::vector{1, 2, 3, 4}));
        expect_sum_of_ranks(group);
        tw_group_destroy(std::exchange(group, nullptr));
        if (++*gone == 4) {
            kill(*stopped, SIGCONT);
        }
    });
}

// It also prints the figure that the manual gives.
TEST_P(Faults, SixteenRanksShrinkWithoutRank0)
{
    using Clock = std::chrono::steady_clock;
    Shared<std::atomic<int>> ready;
    Shared<std::array<Clock::time_point, 16>> times;

    run_job(16, GetParam(), [&](tw_group_t *&group, int rank) {
        ++*ready;
        if (rank == 0) {
            sleep_until([&] { return *ready == 16; });
            times->front() = Clock::now();
            raise(SIGKILL);
        }
        EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_RANK_FAILED);
        shrink_in_place(group);
        (*times)[rank] = Clock::now();
        EXPECT_EQ(tw_group_size(group), 15);
        expect_sum_of_ranks(group);
    });
    printf("from the kill to the last survivor's new group: %.0f ms\n",
           std::chrono::duration<double, std::milli>(
               *std::max_element(times->begin(), times->end()) - times->front())
               .count());
}

namespace {

constexpr int kill_ranks = 6;

struct Kills {
    std::atomic<int> stage; // of the quickest rank: 0 while it starts, and then its collectives
    std::atomic<int> shrinks;
    std::atomic<bool> are_over;
    std::atomic<int> survivors[kill_ranks]; // each rank's last group, as a mask of first ranks
};

// Sums until the kills are over, and shrinks after each failure.
void survive(const Id &id, int rank, Kills &kills)
{
    // Only a time-out can tell of a rank that dies before it has spoken to anybody.
    const tw_group_options_t options{.timeout = 2, .is_quiet = 1};
    std::vector<int> values(40000);
    tw_group_t *group = nullptr;

    if (tw_group_from_id(id.get(), rank, kill_ranks, &options, &group) != UCS_OK) {
        EXPECT_FALSE(blamed().empty()) << last_error();
        return;
    }
    require(tw_group_set_timeout(group, 60));
    for (size_t round = 0;; round++) {
        size_t count = round % 3 == 2 ? values.size() : 2;
        ucs_status_t status;

        std::fill_n(values.begin(), count, 1 << rank);
        values[0] = kills.are_over ? 0 : 1;
        status =
            tw_all_reduce(values.data(), values.data(), count, TW_INT32, TW_SUM, group, nullptr);
        kills.stage++;
        if (status != UCS_OK) {
            ASSERT_EQ(status, TW_ERR_RANK_FAILED) << last_error();
            kills.shrinks++;
            shrink_in_place(group);
            round = SIZE_MAX;
            continue;
        }
        ASSERT_EQ(__builtin_popcount(values[count - 1]), tw_group_size(group));
        if (values[0] == 0) {
            kills.survivors[rank] = values[count - 1];
            break;
        }
    }
    tw_group_destroy(group);
}

// The first kill comes in start-up or in a collective, and the second in the shrink after it.
void kill_twice(Placement placement, int seed)
{
    std::mt19937 random(seed);
    std::vector<pid_t> ranks(kill_ranks);
    bool is_early = seed % 4 == 0;
    int victims[] = {static_cast<int>(random() % 2 * random() % kill_ranks),
                     static_cast<int>(random() % kill_ranks)};
    Shared<Kills> kills;
    int alive = 0;
    Id id;

    for (int rank = 0; rank < kill_ranks; rank++) {
        ranks[rank] = start_child([&] {
            place(placement, rank);
            survive(id, rank, *kills);
        });
    }
    sleep_until([&] { return is_early || kills->stage > 0; });
    usleep(random() % (is_early ? 60000 : 3000));
    kill(ranks[victims[0]], SIGKILL);
    if (!is_early) {
        repeat_until([&] { return kills->shrinks > 0; }, sched_yield);
        usleep(random() % 2000);
        kill(ranks[victims[1]], SIGKILL);
    }
    for (int i = 0; i < (is_early ? 1 : 2); i++) {
        siginfo_t death;

        waitid(P_PID, ranks[victims[i]], &death, WEXITED | WNOWAIT);
    }
    kills->are_over = true;
    std::for_each(ranks.begin(), ranks.end(), join_or_bury);
    for (int rank = 0; rank < kill_ranks; rank++) {
        alive |= (kills->survivors[rank] != 0) << rank;
    }
    for (int rank = 0; rank < kill_ranks; rank++) {
        EXPECT_TRUE(kills->survivors[rank] == 0 || kills->survivors[rank] == alive);
    }
    EXPECT_TRUE(is_early ||
                alive == (((1 << kill_ranks) - 1) & ~(1 << victims[0] | 1 << victims[1])));
}

} // namespace

// scripts/soak has 500 and more.
TEST_P(Faults, SurvivorsOfSeededKillsAgree)
{
    for (int seed = from_environment("TEST_SEED", 0), kills = from_environment("TEST_KILLS", 8);
         kills-- > 0 && !HasFailure(); seed++) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        kill_twice(GetParam(), seed);
    }
}
