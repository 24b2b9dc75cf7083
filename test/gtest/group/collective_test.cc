// Collectives that go well.
#include "model.h"

#include <cmath>
#include <filesystem>
#include <list>

FOR_EACH_PLACEMENT(Collectives);

TEST_P(Collectives, AgreeWithThePlainModel)
{
    int scale = from_environment("TEST_TRIALS", 1);

    for (int size : {1, 2, 3, 4, 7}) {
        run_job(size, GetParam(), [&](tw_group_t *group, int) {
            run_trials(group, size * 1000000, 150 * scale, 64 * KiB);
            run_trials(group, size * 1000000 + 500000, 30 * scale, 8 * MiB);
        });
    }
}

// Short enough for an emulated guest.
TEST_P(Collectives, ASampleAgreesToo)
{
    run_job(3, GetParam(), [](tw_group_t *group, int) { run_trials(group, 77, 40, 256 * KiB); });
}

TEST_P(Collectives, SeveralAreInFlightAndEndWhileTheCallerComputes)
{
    run_job(3, GetParam(), [](tw_group_t *group, int rank) {
        constexpr int calls = 40;
        std::vector<std::string> memory(calls, std::string(room_for(MiB), '\0'));
        std::vector<tw_request_t *> requests(calls);
        std::list<Attempt> attempts;
        static std::atomic<int> ended;

        for (int i = 0; i < calls; i++) {
            ASSERT_OK(attempts.emplace_back(Trial(i, 3, MiB), rank, memory[i].data())
                          .start(group, &requests[i]));
        }
        if (rank == 0) {
            tw_request_notify(
                requests.back(), [](void *) { ended++; }, nullptr);
            sleep_until([] { return ended == 1; });
            EXPECT_OK(tw_request_test(requests.front()));
        }
        std::for_each(requests.rbegin(), requests.rend(),
                      [](tw_request_t *request) { EXPECT_OK(tw_request_wait(request)); });
        std::for_each(attempts.begin(), attempts.end(), std::mem_fn(&Attempt::check));
    });
}

TEST_P(Collectives, NeedNoCallFromARankThatHasPostedThem)
{
    Shared<std::atomic<bool>> has_ended;

    run_job(3, GetParam(), [&](tw_group_t *group, int rank) {
        std::vector<int> values(4 * MiB, rank);
        tw_request_t *request = nullptr;

        ASSERT_OK(tw_all_reduce(values.data(), values.data(), values.size(), TW_INT32, TW_SUM,
                                group, &request));
        sleep_until([&] { return rank == 2 || *has_ended; });
        EXPECT_OK(tw_request_wait(request));
        *has_ended = true;
        EXPECT_EQ(values.back(), 3);
    });
}

TEST_P(Collectives, GiveTheSameBitsAtEveryLengthAndPosition)
{
    constexpr int size = 5;
    constexpr size_t count = 600000;
    Shared<std::array<std::atomic<uint64_t>, size>> hashes;

    run_job(size, GetParam(), [&](tw_group_t *group, int rank) {
        std::mt19937 random(rank);
        std::vector<float> input(count), whole(count), part(count);

        std::generate(input.begin(), input.end(), [&] {
            return std::ldexp(static_cast<float>(random()), -static_cast<int>(random() % 24));
        });
        ASSERT_OK(
            tw_all_reduce(input.data(), whole.data(), count, TW_FLOAT32, TW_SUM, group, nullptr));
        for (size_t length : {1, 12, 300, 5000, 70000}) {
            ASSERT_OK(tw_all_reduce(&input[777], part.data(), length, TW_FLOAT32, TW_SUM, group,
                                    nullptr));
            EXPECT_EQ(memcmp(part.data(), &whole[777], length * sizeof(float)), 0) << length;
            ASSERT_OK(tw_reduce_scatter(input.data(), part.data(), length, TW_FLOAT32, TW_SUM,
                                        group, nullptr));
            EXPECT_EQ(memcmp(part.data(), &whole[rank * length], length * sizeof(float)), 0)
                << length;
        }
        (*hashes)[rank] = std::hash<std::string_view>()(
            {reinterpret_cast<char *>(whole.data()), count * sizeof(float)});
    });
    EXPECT_EQ(std::count(hashes->begin(), hashes->end(), hashes->front().load()), size);
}

// In bfloat16, 256 + 1 is 256.
TEST_P(Collectives, AccumulateSmallFloatsInFloat32)
{
    run_job(5, GetParam() == MIXED ? ONE_HOST : GetParam(), [](tw_group_t *group, int rank) {
        for (size_t count : {1, 300000}) {
            std::vector<uint16_t> values(count, encode(rank == 0 ? 256 : 1, TW_BFLOAT16));

            ASSERT_OK(tw_all_reduce(values.data(), values.data(), count, TW_BFLOAT16, TW_SUM, group,
                                    nullptr));
            EXPECT_EQ(values.back(), encode(260, TW_BFLOAT16));
        }
    });
}

TEST_P(Collectives, HostsAreThoseThatShareMemory)
{
    run_job(4, GetParam(), [](tw_group_t *group, int) {
        const std::vector<int> expected[] = {{0, 0, 0, 0}, {0, 1, 2, 3}, {0, 1, 0, 0}};

        for (int rank = 0; rank < 4; rank++) {
            EXPECT_EQ(tw_group_host(group, rank), expected[GetParam()][rank]);
        }
    });
}

static double cpu_seconds()
{
    timespec used{};

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) * 1e-9;
}

TEST_P(Collectives, AWaitingRankSleeps)
{
    run_job(3, GetParam(), [](tw_group_t *group, int rank) {
        double before = cpu_seconds();

        usleep(rank == 2 ? 400000 : 0);
        EXPECT_OK(tw_barrier(group, nullptr));
        EXPECT_LT(cpu_seconds() - before, 0.1);
    });
}

TEST_P(Collectives, SurviveSleepingInEveryWait)
{
    setenv("UCX_GROUP_SPIN", "0", 1);
    run_job(7, GetParam(), [](tw_group_t *group, int) { run_trials(group, 0, 100, MiB); });
    unsetenv("UCX_GROUP_SPIN");
}

TEST(Groups, RanksThatCannotShareMemoryBecomeHostsOfTheirOwn)
{
    Limit no_large_files(RLIMIT_FSIZE, 8 * MiB);
    std::string log = log_of([] {
        run_job(3, ONE_HOST, [](tw_group_t *group, int) {
            EXPECT_EQ(tw_group_host(group, 2), 2);
            run_trials(group, 0, 30, MiB);
        });
    });

    EXPECT_CONTAINS(log, "raise ulimit -f");
}

TEST(Groups, ProtoInfoShowsTheAlgorithmThatRank0Asks)
{
    setenv("UCX_PROTO_INFO", "y", 1);
    setenv("UCX_GROUP_ALGORITHM", "sliced_sum", 1);
    std::string log = log_of(
        [] { run_job(2, ONE_HOST, [](tw_group_t *group, int) { expect_sum_of_ranks(group); }); });

    unsetenv("UCX_PROTO_INFO");
    setenv("UCX_GROUP_ALGORITHM", "fastest", 1);
    tw_group_t *group = nullptr;

    EXPECT_EQ(tw_group_from_env(&quiet, &group), UCS_ERR_INVALID_PARAM);
    unsetenv("UCX_GROUP_ALGORITHM");
    EXPECT_CONTAINS(last_error(), "UCX_GROUP_ALGORITHM=fastest is none of these: auto; ");
    EXPECT_CONTAINS(log,
                    "all_reduce(count=1, type=int32, op=sum) on 2 ranks and 1 hosts: sliced_sum");
}

static size_t peak_resident_bytes()
{
    rusage usage{};

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * KiB;
}

TEST(Groups, ReduceOverTwoGibibytesInBoundedScratchMemory)
{
    for (Placement placement : {ONE_HOST, OWN_HOSTS}) {
        run_job(2, placement, [](tw_group_t *group, int rank) {
            std::string values((size_t{1} << 31) + 5, static_cast<char>(rank + 1));
            size_t before = peak_resident_bytes();

            values.back() = 20;
            ASSERT_OK(tw_all_reduce(values.data(), values.data(), values.size(), TW_UINT8, TW_SUM,
                                    group, nullptr));
            EXPECT_EQ(values.front(), 3);
            EXPECT_EQ(memcmp(values.data(), values.data() + 1, values.size() - 2), 0);
            EXPECT_EQ(values.back(), 40);
            EXPECT_LT(peak_resident_bytes() - before, 48 * MiB);
        });
    }
}

static long count_sockets()
{
    std::filesystem::directory_iterator descriptors("/proc/self/fd");

    return std::count_if(begin(descriptors), end(descriptors), [](const auto &entry) {
        std::error_code vanished;

        return entry.is_socket(vanished);
    });
}

// scripts/soak has 256.
TEST(Groups, ManyRanksStartWithLogarithmicallyManyConnections)
{
    int size = from_environment("TEST_RANKS", 64);
    long others = count_sockets() + 8;

    run_job(size, ONE_HOST, [&](tw_group_t *group, int) {
        std::vector<int> values(100000, 1);

        expect_sum_of_ranks(group);
        EXPECT_OK(tw_all_reduce(values.data(), values.data(), values.size(), TW_INT32, TW_SUM,
                                group, nullptr));
        EXPECT_EQ(values.back(), size);
        EXPECT_LE(count_sockets() - others, 4 * std::log2(size));
        EXPECT_OK(tw_barrier(group, nullptr));
    });
}
