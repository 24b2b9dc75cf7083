// Windows.
#include "model.h"

FOR_EACH_PLACEMENT(Windows);

static void with_window(int size, Placement placement, size_t bytes,
                        const std::function<void(tw_group_t *, int, tw_window_t *, char *)> &body)
{
    run_job(size, placement, [&](tw_group_t *group, int rank) {
        tw_window_t *window = nullptr;

        ASSERT_OK(tw_window_create(bytes, group, &window));
        body(group, rank, window, static_cast<char *>(tw_window_pointer(window, rank)));
        EXPECT_OK(tw_window_destroy(window));
    });
}

TEST_P(Windows, PutsArriveByQuietAndGetsReadThem)
{
    with_window(
        4, GetParam(), 2 * MiB + 3,
        [](tw_group_t *group, int rank, tw_window_t *window, char *own) {
            int next = (rank + 1) % 4;

            for (size_t length : {0 * MiB, size_t{5}, 2 * MiB}) {
                std::string got(length, '\0');
                tw_request_t *get = nullptr;

                EXPECT_OK(tw_put(pattern(length, rank).data(), length, next, 3, window, nullptr));
                EXPECT_OK(tw_quiet(window, nullptr));
                EXPECT_OK(tw_barrier(group, nullptr));
                EXPECT_TRUE(std::string(own + 3, length) == pattern(length, (rank + 3) % 4));
                ASSERT_OK(tw_get(got.data(), length, (rank + 2) % 4, 3, window, &get));
                EXPECT_OK(tw_request_wait(get));
                EXPECT_TRUE(got == pattern(length, next));
                EXPECT_OK(tw_barrier(group, nullptr));
            }
            EXPECT_EQ(tw_window_pointer(window, next) != nullptr,
                      tw_group_host(group, next) == tw_group_host(group, rank));
        });
}

TEST_P(Windows, ASignalComesAfterItsData)
{
    with_window(3, GetParam(), 8 + 256 * KiB,
                [](tw_group_t *, int rank, tw_window_t *window, char *own) {
                    for (uint64_t lap = 1; lap <= 20; lap++) {
                        std::string token = pattern(256 * KiB, lap);
                        uint64_t seen = 0;

                        if (rank == 0) {
                            EXPECT_OK(tw_put_signal(token.data(), token.size(), 1, 8, 0,
                                                    TW_ATOMIC_SET, lap, window, nullptr));
                        }
                        ASSERT_OK(tw_wait_signal(0, TW_GE, lap, &seen, window, nullptr));
                        EXPECT_EQ(seen, lap);
                        EXPECT_EQ(memcmp(own + 8, token.data(), token.size()), 0);
                        if (rank != 0) {
                            EXPECT_OK(tw_put_signal(own + 8, token.size(), (rank + 1) % 3, 8, 0,
                                                    TW_ATOMIC_ADD, 1, window, nullptr));
                        }
                    }
                });
}

TEST_P(Windows, AtomicsNeedNoCallFromTheTarget)
{
    with_window(4, GetParam(), 24, [](tw_group_t *, int rank, tw_window_t *window, char *own) {
        const std::tuple<tw_atomic_op_t, int, int, int> steps[] = {
            {TW_ATOMIC_SET, -4, 0, 0},
            {TW_ATOMIC_COMPARE_SET, 9, 5, -4},
            {TW_ATOMIC_COMPARE_SET, 12, -4, -4},
            {TW_ATOMIC_AND, 6, 0, 12},
            {TW_ATOMIC_OR, 1, 0, 4},
            {TW_ATOMIC_XOR, 7, 0, 5},
            {TW_ATOMIC_ADD, 0, 0, 2}};
        uint64_t old = 0;

        if (rank == 0) {
            sleep_until([&] { return *reinterpret_cast<std::atomic<uint64_t> *>(own) == 600; });
            return;
        }
        for (const auto &[op, value, expected, before] : steps) {
            EXPECT_OK(tw_atomic(op, TW_INT32, value, expected, &old, 0, 8 + 4 * rank, window));
            EXPECT_EQ(static_cast<int64_t>(old), before);
        }
        for (int i = 0; i < 200; i++) {
            EXPECT_OK(tw_atomic(TW_ATOMIC_ADD, TW_UINT64, 1, 0, nullptr, 0, 0, window));
        }
    });
}

TEST_P(Windows, CollectivesWorkOnThemAndBesideThem)
{
    for (int size : {2, 3}) {
        with_window(size, GetParam(), room_for(2 * MiB),
                    [](tw_group_t *group, int rank, tw_window_t *, char *own) {
                        run_trials(group, 0, GetParam() == ONE_HOST ? 200 : 20, 2 * MiB, own);
                        run_trials(group, 0, 40, 2 * MiB, rank == 1 ? nullptr : own);
                    });
    }
}

// Rank 1 stops in the middle of its sum, at its first touch of rank 0's buffer, and later goes on.
TEST(Groups, APeerCannotWriteToTheOutputOfAFailedSumInAWindow)
{
    static constexpr size_t bytes = 3 * MiB, offset = 100;
    static char *guarded;
    Shared<std::atomic<pid_t>> stopped;
    Shared<std::atomic<bool>> has_begun, has_summed;

    run_job(2, ONE_HOST, [&](tw_group_t *group, int rank) {
        tw_window_t *window = nullptr;
        tw_request_t *request = nullptr;

        ASSERT_OK(tw_window_create(offset + bytes, group, &window));
        char *own = static_cast<char *>(tw_window_pointer(window, rank));
        char *data = own + offset;

        memset(own, 1, offset + bytes);
        if (rank == 1) {
            guarded = static_cast<char *>(tw_window_pointer(window, 0));
            signal(SIGSEGV, [](int) {
                raise(SIGSTOP);
                mprotect(guarded, bytes, PROT_READ | PROT_WRITE);
            });
            ASSERT_EQ(mprotect(guarded, bytes, PROT_NONE), 0);
            *stopped = getpid();
            sleep_until([&] { return has_begun->load(); });
            EXPECT_NE(tw_all_reduce(data, data, bytes, TW_UINT8, TW_SUM, group, nullptr), UCS_OK);
            *has_summed = true;
            return;
        }
        ASSERT_OK(tw_all_reduce(data, data, bytes, TW_UINT8, TW_SUM, group, &request));
        *has_begun = true;
        sleep_until([&] { return *stopped != 0 && is_stopped(*stopped); });
        ASSERT_OK(tw_group_set_timeout(group, 0.05));
        EXPECT_EQ(tw_request_wait(request), TW_ERR_TIMED_OUT);
        memset(data, 7, bytes);
        kill(*stopped, SIGCONT);
        sleep_until([&] { return has_summed->load(); });
        EXPECT_EQ(std::count(data, data + bytes, 7), bytes);
        EXPECT_EQ(std::count(own, data, 1), offset);
    });
}

// Rank 1 dies on reading its last page. This algorithm's pieces are shorter than the mapped one's.
TEST(Groups, AFailedSumByAnotherAlgorithmLeavesAWindowShared)
{
    constexpr size_t bytes = 3 * MiB;

    setenv("UCX_GROUP_ALGORITHM", "post_and_pick", 1);
    run_job(2, ONE_HOST, [&](tw_group_t *group, int rank) {
        tw_window_t *window = nullptr;

        ASSERT_OK(tw_window_create(bytes, group, &window));
        char *parts = static_cast<char *>(tw_window_pointer(window, 0));
        char *own = static_cast<char *>(tw_window_pointer(window, rank));
        char *second_view = static_cast<char *>(mremap(parts, 0, 2 * bytes, MREMAP_MAYMOVE));

        ASSERT_NE(second_view, MAP_FAILED);
        if (rank == 1) {
            signal(SIGSEGV, [](int) { raise(SIGKILL); });
            mprotect(own + bytes - getpagesize(), getpagesize(), PROT_NONE);
        }
        EXPECT_EQ(tw_all_reduce(own, own, bytes, TW_UINT8, TW_SUM, group, nullptr),
                  TW_ERR_RANK_FAILED);
        memset(parts, 7, 2 * bytes);
        EXPECT_EQ(std::count(second_view, second_view + 2 * bytes, 7), 2 * bytes);
    });
    unsetenv("UCX_GROUP_ALGORITHM");
}

TEST_P(Windows, BadAccessesAreRefused)
{
    with_window(2, GetParam(), 16, [](tw_group_t *group, int rank, tw_window_t *window, char *own) {
        tw_request_t *waiting = nullptr;
        tw_window_t *huge = nullptr;
        char data[32] = {};

        EXPECT_EQ(tw_put(data, 9, 1, 8, window, nullptr), UCS_ERR_INVALID_PARAM);
        EXPECT_CONTAINS(last_error(), "9 bytes at offset 8 are beyond a window of 16");
        EXPECT_EQ(tw_get(data, 2, 1, SIZE_MAX, window, nullptr), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(tw_get(data, 2, 2, 0, window, nullptr), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(tw_put_signal(data, 1, 1, 0, 4, TW_ATOMIC_ADD, 1, window, nullptr),
                  UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(tw_atomic(TW_ATOMIC_ADD, TW_FLOAT32, 1, 0, nullptr, 1, 0, window),
                  UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(tw_window_create(SIZE_MAX, group, &huge), UCS_ERR_INVALID_PARAM);
        ASSERT_OK(tw_wait_signal(8, TW_NE, 0, nullptr, window, &waiting));
        EXPECT_EQ(tw_window_destroy(window), UCS_ERR_INVALID_PARAM);
        EXPECT_OK(tw_put_signal(nullptr, 0, rank, 0, 8, TW_ATOMIC_ADD, 1, window, nullptr));
        EXPECT_OK(tw_request_wait(waiting));
        EXPECT_EQ(std::string(own, 8), std::string(8, '\0'));
    });
}
