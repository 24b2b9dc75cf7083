// What a rank's end, or its giving up, does to the others.
#include "model.h"

FOR_EACH_PLACEMENT(Leaving);

TEST_P(Leaving, AnExitLetsTheOthersFinishTheLastCall)
{
    for (int seed = 0; seed < 8; seed++) {
        run_job(5, GetParam(), [&](tw_group_t *group, int) {
            run_trials(group, seed * 10, 2, 64 * KiB);
            exit(testing::Test::HasFailure());
        });
    }
}

// Stops rank 1 until rank 0 has done something.
static void with_rank_1_stopped(const std::function<void(tw_group_t *&, tw_window_t *)> &body)
{
    Shared<std::atomic<pid_t>> stopped;

    run_job(2, OWN_HOSTS, [&](tw_group_t *&group, int rank) {
        tw_window_t *window = nullptr;

        ASSERT_OK(tw_window_create(8, group, &window));
        if (rank == 1) {
            *stopped = getpid();
            raise(SIGSTOP);
            return;
        }
        sleep_until([&] { return *stopped != 0 && is_stopped(*stopped); });
        body(group, window);
        kill(*stopped, SIGKILL);
    });
}

TEST(Groups, DestroySaysIfCompletedSendsWereNotDelivered)
{
    with_rank_1_stopped([](tw_group_t *&group, tw_window_t *) {
        std::string data(8 * KiB, 'x');

        for (int i = 0; i < 40; i++) { // more than the receiver's kernel takes
            ASSERT_OK(tw_send(data.data(), data.size(), TW_UINT8, 1, 0, group, nullptr));
        }
        ASSERT_OK(tw_group_set_timeout(group, 0.2));
        log_of(
            [&] { EXPECT_EQ(tw_group_destroy(std::exchange(group, nullptr)), TW_ERR_TIMED_OUT); });
        EXPECT_EQ(blamed(), std::vector{1});
    });
}

TEST(Groups, AQuietDoesNotRelyOnAnotherThatHasNotEnded)
{
    with_rank_1_stopped([](tw_group_t *group, tw_window_t *window) {
        tw_request_t *quiets[2];

        EXPECT_OK(tw_put("x", 1, 1, 0, window, nullptr));
        for (tw_request_t *&request : quiets) {
            ASSERT_OK(tw_quiet(window, &request));
            EXPECT_EQ(tw_request_test(request), UCS_INPROGRESS);
        }
        tw_group_abort(group, nullptr);
        for (tw_request_t *request : quiets) {
            EXPECT_EQ(tw_request_wait(request), TW_ERR_ABORTED);
        }
    });
}

TEST(Groups, AnAbortEndsAShrink)
{
    with_rank_1_stopped([](tw_group_t *group, tw_window_t *) {
        std::atomic<bool> has_ended = false;
        tw_group_t *smaller = nullptr;
        std::thread aborter([&] {
            sleep_until([&] {
                tw_group_abort(group, nullptr);
                return has_ended.load();
            });
        });

        EXPECT_EQ(tw_group_shrink(group, nullptr, 0, &smaller), TW_ERR_ABORTED);
        has_ended = true;
        aborter.join();
    });
}

TEST(Groups, BuffersInAWindowAreTheCallersAgainAfterAnAbort)
{
    constexpr size_t count = 2 * MiB;

    run_job(2, ONE_HOST, [](tw_group_t *&group, int rank) {
        std::mt19937 random(1);

        for (int round = 0; round < 30; round++) {
            tw_window_t *window = nullptr;
            tw_request_t *request = nullptr;

            ASSERT_OK(tw_window_create(2 * count * sizeof(int), group, &window));
            int *values = static_cast<int *>(tw_window_pointer(window, rank));

            std::fill_n(values, 2 * count, 1);
            EXPECT_OK(tw_barrier(group, nullptr));
            ASSERT_OK(round % 2 == 0
                          ? tw_all_reduce(values, values, count, TW_INT32, TW_MAX, group, &request)
                          : tw_all_gather(values + rank * count, values, count, TW_INT32, group,
                                          &request));
            for (unsigned tests = random() % 200; rank == 0 && tests > 0; tests--) {
                tw_request_test(request);
            }
            if (rank == 0) {
                tw_group_abort(group, nullptr);
            }
            int expected = tw_request_wait(request) == UCS_OK && rank == 1 ? 1 : 0;

            if (expected == 0) {
                memset(values, 0, 2 * count * sizeof(int));
            }
            tw_group_t *next = nullptr;

            ASSERT_OK(tw_group_shrink(group, nullptr, 0, &next));
            EXPECT_EQ(std::count(values, values + 2 * count, expected),
                      static_cast<long>(2 * count));
            tw_group_destroy(std::exchange(group, next));
        }
    });
}

TEST_P(Leaving, RanksThatExcludeEachOtherStillAgree)
{
    Shared<std::atomic<int>> survivors;

    run_job(4, GetParam(), [&](tw_group_t *group, int rank) {
        tw_group_t *smaller = nullptr;
        int other = 1 - rank;

        if (tw_group_shrink(group, &other, rank < 2, &smaller) == UCS_OK) {
            expect_sum_of_ranks(smaller);
            *survivors += 100 + tw_group_size(smaller);
        }
        tw_group_destroy(smaller);
    });
    EXPECT_EQ(*survivors, 3 * 103);
}

// Rank 1 starts its sum and shrinks at once, so rank 0 hears that it is out in the middle of that.
TEST_P(Leaving, ARankThatIsExcludedStillFinishesEarlierCollectives)
{
    run_job(2, GetParam(), [](tw_group_t *group, int rank) {
        std::vector<char> data(64 * MiB, 1);
        tw_request_t *sum = nullptr;
        tw_group_t *smaller = nullptr;
        const int excluded = 0;

        ASSERT_OK(
            tw_all_reduce(data.data(), data.data(), data.size(), TW_INT8, TW_SUM, group, &sum));
        if (rank == 1) {
            EXPECT_OK(tw_receive(nullptr, 0, TW_INT8, 0, 0, group, nullptr));
            EXPECT_OK(tw_group_shrink(group, &excluded, 1, &smaller));
        } else {
            EXPECT_OK(tw_send(nullptr, 0, TW_INT8, 1, 0, group, nullptr));
        }
        EXPECT_OK(tw_request_wait(sum));
        EXPECT_EQ(data.back(), 2);
        tw_group_destroy(smaller);
    });
}

TEST_P(Leaving, ADeathEndsAGrowThatWaitsForNewcomers)
{
    Id id;

    run_job(3, GetParam(), [&](tw_group_t *group, int rank) {
        tw_group_t *larger = nullptr;

        if (rank == 2) {
            signal(SIGALRM, [](int) { raise(SIGKILL); });
            ualarm(50000, 0);
        }
        EXPECT_EQ(tw_group_grow(group, id.get(), 1, &larger), TW_ERR_RANK_FAILED);
    });
}

TEST_P(Leaving, AReceiveFromAnyRankFailsOnceAllHaveLeft)
{
    run_job(3, GetParam(), [](tw_group_t *group, int rank) {
        if (rank == 0) {
            EXPECT_EQ(tw_receive_any(&rank, 1, TW_INT32, nullptr, 0, group, nullptr),
                      TW_ERR_RANK_FAILED);
            EXPECT_CONTAINS(last_error(), "has left the group");
        }
    });
}

TEST_P(Leaving, ALongSendFailsIfItsReceiverDestroysTheTeam)
{
    run_job(2, GetParam(), [](tw_group_t *group, int rank) {
        std::string data(4 * MiB, 'x');
        tw_request_t *send = nullptr;
        tw_group_t *team = nullptr;

        ASSERT_OK(tw_group_split(group, 0, 0, &team));
        EXPECT_TRUE(rank == 1 ||
                    tw_send(data.data(), data.size(), TW_UINT8, 1, 0, team, &send) == UCS_OK);
        EXPECT_OK(tw_barrier(group, nullptr));
        EXPECT_TRUE(rank == 1 || tw_request_wait(send) == TW_ERR_RANK_FAILED);
        tw_group_destroy(team);
        expect_sum_of_ranks(group);
    });
}

// Of 8 ranks, 1 is a neighbor of 0, and 3 and 5 are not. Rank 5 exits without destroying the group.
TEST_P(Leaving, OnlyTheMessagesThatNeedARankFailWhenItLeaves)
{
    const std::vector leavers{1, 3, 5};

    for (bool is_posted_first : {true, false}) {
        Shared<std::atomic<int>> ready;
        Shared<std::array<std::atomic<pid_t>, 8>> processes;

        run_job(8, GetParam(), [&](tw_group_t *group, int rank) {
            std::string data(4 * MiB, 'x');
            std::vector<tw_request_t *> requests;
            int value = 0;

            (*processes)[rank] = getpid();
            for (int leaver : rank == 0 && is_posted_first ? leavers : std::vector<int>{}) {
                ASSERT_OK(
                    tw_receive(&value, 1, TW_INT32, leaver, 0, group, &requests.emplace_back()));
                ASSERT_OK(tw_send(data.data(), data.size(), TW_UINT8, leaver, 0, group,
                                  &requests.emplace_back()));
            }
            ++*ready;
            sleep_until([&] { return *ready == 8; });
            if (rank == 5) {
                exit(0);
            }
            if (std::count(leavers.begin(), leavers.end(), rank) > 0) {
                return;
            }
            if (rank != 0) {
                EXPECT_OK(tw_receive(&value, 1, TW_INT32, 0, 0, group, nullptr));
                EXPECT_EQ(value, 42);
                return;
            }
            for (size_t i = 0; i < requests.size(); i++) {
                EXPECT_EQ(tw_request_wait(requests[i]), TW_ERR_RANK_FAILED);
                EXPECT_EQ(blamed(), std::vector{leavers[i / 2]}) << last_error();
            }
            for (int leaver : leavers) {
                sleep_until([&] { return has_exited((*processes)[leaver]); });
                EXPECT_EQ(tw_receive(&value, 1, TW_INT32, leaver, 0, group, nullptr),
                          TW_ERR_RANK_FAILED);
                EXPECT_EQ(tw_send(&value, 1, TW_INT32, leaver, 0, group, nullptr),
                          TW_ERR_RANK_FAILED);
                EXPECT_EQ(blamed(), std::vector{leaver});
                EXPECT_CONTAINS(last_error(), "has left the group");
            }
            EXPECT_OK(tw_group_status(group));
            value = 42;
            for (int other : {2, 4, 6, 7}) {
                EXPECT_OK(tw_send(&value, 1, TW_INT32, other, 0, group, nullptr));
            }
        });
    }
}
