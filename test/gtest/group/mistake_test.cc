// Bad arguments, and ranks that disagree.
#include "model.h"

#include <cmath>

FOR_EACH_PLACEMENT(Mistakes);

namespace {

struct Disagreement {
    std::function<ucs_status_t(tw_group_t *, float *, bool is_odd)> call;
    const char *usual;
    const char *odd;
};

const Disagreement disagreements[] = {
    {[](tw_group_t *group, float *data, bool is_odd) {
         return tw_all_reduce(data, data, is_odd ? 300000 : 2, TW_FLOAT32, TW_SUM, group, nullptr);
     },
     "all_reduce(count=2, type=float32, op=sum)", "all_reduce(count=300000, type=float32, op=sum)"},
    {[](tw_group_t *group, float *data, bool is_odd) {
         return tw_all_reduce(data, data, 2, is_odd ? TW_INT32 : TW_FLOAT32, TW_SUM, group,
                              nullptr);
     },
     "type=float32", "type=int32"},
    {[](tw_group_t *group, float *data, bool is_odd) {
         return tw_reduce(data, data, 0, TW_FLOAT32, is_odd ? TW_MAX : TW_SUM, 0, group, nullptr);
     },
     "op=sum", "op=max"},
    {[](tw_group_t *group, float *data, bool is_odd) {
         return tw_broadcast(data, data, 2, TW_FLOAT32, is_odd ? 2 : 0, group, nullptr);
     },
     "root=0", "root=2"},
    {[](tw_group_t *group, float *data, bool is_odd) {
         return is_odd ? tw_barrier(group, nullptr)
                       : tw_all_to_all(data, data + 500000, 100000, TW_FLOAT32, group, nullptr);
     },
     "all_to_all(count=100000, type=float32)", "barrier"},
    {[](tw_group_t *group, float *data, bool is_odd) {
         const size_t counts[] = {1, 1, 1, is_odd ? 2UL : 1UL};

         return tw_all_gather_v(data, data + 10, counts, TW_FLOAT32, group, nullptr);
     },
     "all_gather_v(counts with hash", "all_gather_v"},
    {[](tw_group_t *group, float *, bool is_odd) {
         tw_window_t *window = nullptr;

         return tw_window_create(is_odd ? 100 : 200, group, &window);
     },
     "window_create(bytes=200)", "window_create(bytes=100)"},
};

} // namespace

TEST_P(Mistakes, EveryRankIsToldOfBothCallsAndAShrinkMendsTheGroup)
{
    run_job(4, GetParam(), [](tw_group_t *&group, int rank) {
        std::vector<float> data(1000000);

        for (const Disagreement &disagreement : disagreements) {
            expect_sum_of_ranks(group);
            EXPECT_EQ(disagreement.call(group, data.data(), rank == 2), TW_ERR_MISMATCH)
                << last_error();
            EXPECT_CONTAINS(last_error(), disagreement.usual);
            EXPECT_CONTAINS(last_error(), disagreement.odd);
            EXPECT_CONTAINS(last_error(), "rank 2 called");
            ASSERT_EQ(blamed().size(), 2U);
            EXPECT_TRUE(blamed()[0] == 2 || blamed()[1] == 2);
            EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_MISMATCH);
            shrink_in_place(group);
            ASSERT_EQ(tw_group_size(group), 4);
        }
    });
}

TEST_P(Mistakes, AnUnevenAllToAllChecksEachPairsCount)
{
    for (size_t expected : {0, 5}) {
        run_job(3, GetParam(), [&](tw_group_t *group, int rank) {
            const size_t sent[] = {3, 3, 3};
            const size_t received[] = {rank == 2 ? expected : 3, 3, 3};
            int data[32] = {};
            ucs_status_t status =
                tw_all_to_all_v(data, sent, data + 16, received, TW_INT32, group, nullptr);

            EXPECT_TRUE(status == TW_ERR_MISMATCH || (rank != 2 && status == UCS_OK));
            EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_MISMATCH);
            EXPECT_EQ(blamed(), (std::vector{0, 2}));
            EXPECT_CONTAINS(last_error(),
                            "to receive " + std::to_string(expected) + " from rank 0");
        });
    }
}

TEST_P(Mistakes, ANanIsFoundIfThatIsAskedFor)
{
    run_job(3, GetParam(),
            [](tw_group_t *group, int rank) {
                double values[] = {1, INFINITY, 3};

                EXPECT_OK(tw_all_reduce(values, values, 3, TW_FLOAT64, TW_SUM, group, nullptr));
                values[2] = rank == 1 ? NAN : 0;
                EXPECT_EQ(tw_all_reduce(values, values, 3, TW_FLOAT64, TW_SUM, group, nullptr),
                          TW_ERR_NAN);
                EXPECT_EQ(blamed(), std::vector{1});
                EXPECT_CONTAINS(last_error(),
                                "has a NaN at element 2 of its input to all_reduce(count=3");
            },
            {.timeout = 60, .check_nan = 1, .is_quiet = 1});
}

#define EXPECT_REFUSED(call, part)          \
    EXPECT_EQ(call, UCS_ERR_INVALID_PARAM); \
    EXPECT_CONTAINS(last_error(), part)

static void pass_bad_arguments(tw_group_t *group)
{
    const size_t counts[] = {1, SIZE_MAX};
    const size_t ones[] = {1, 1};
    const size_t twos[] = {2, 2};
    tw_group_t *other = nullptr;
    float data[8] = {};
    int self = 0;

    EXPECT_REFUSED(tw_all_reduce(nullptr, data, 2, TW_FLOAT32, TW_SUM, group, nullptr),
                   "a buffer for 8 bytes is NULL");
    EXPECT_REFUSED(tw_all_reduce(data, data, 2, static_cast<tw_type_t>(14), TW_SUM, group, nullptr),
                   "14 is not a type");
    EXPECT_REFUSED(tw_all_reduce(data, data, 2, TW_FLOAT32, TW_BXOR, group, nullptr),
                   "is for integers");
    EXPECT_REFUSED(tw_all_reduce(data, data, SIZE_MAX / 2, TW_FLOAT32, TW_SUM, group, nullptr),
                   "cannot fit in memory");
    EXPECT_REFUSED(tw_all_reduce(data, data + 1, 2, TW_FLOAT32, TW_SUM, group, nullptr),
                   "buffers overlap");
    EXPECT_REFUSED(tw_all_gather(data + 2, data, 2, TW_FLOAT32, group, nullptr), "buffers overlap");
    EXPECT_REFUSED(tw_all_to_all(data, data, 2, TW_FLOAT32, group, nullptr), "cannot be in place");
    EXPECT_REFUSED(tw_broadcast(data, data, 2, TW_FLOAT32, 2, group, nullptr),
                   "no rank 2 in a group of 2");
    EXPECT_REFUSED(tw_gather(data, data, 2, TW_FLOAT32, -1, group, nullptr), "no rank -1");
    EXPECT_REFUSED(tw_all_gather_v(data, data + 4, nullptr, TW_FLOAT32, group, nullptr),
                   "a count for each rank");
    EXPECT_REFUSED(tw_all_gather_v(data, data + 4, counts, TW_FLOAT32, group, nullptr),
                   "cannot fit in memory");
    EXPECT_REFUSED(tw_all_to_all_v(data, ones, data + 4, twos, TW_FLOAT32, group, nullptr),
                   "sends itself 1 elements, but expects 2");
    EXPECT_REFUSED(tw_send(data, 1, TW_FLOAT32, TW_ANY_RANK, 0, group, nullptr), "no rank -1");
    EXPECT_REFUSED(tw_receive(data, 1, TW_FLOAT32, 1, -4, group, nullptr),
                   "the tag -4 is negative");
    EXPECT_REFUSED(tw_group_split(group, -2, 0, &other), "the color -2 is negative");
    EXPECT_REFUSED(tw_group_shrink(group, &self, 1, &other), "excludes itself");
    EXPECT_REFUSED(tw_group_grow(group, nullptr, 1, &other), "needs an id on rank 0");
    EXPECT_REFUSED(tw_group_set_timeout(group, NAN), "is not possible");
    EXPECT_CONTAINS(log_of([] { EXPECT_EQ(tw_barrier(nullptr, nullptr), UCS_ERR_INVALID_PARAM); }),
                    "barrier needs a group");
}

TEST(Groups, ABadArgumentIsRefusedAndLeavesTheGroupUsable)
{
    run_job(2, ONE_HOST, [](tw_group_t *group, int rank) {
        if (rank == 0) {
            pass_bad_arguments(group);
        }
        expect_sum_of_ranks(group);
    });
}

TEST(Groups, AFaultIsLoggedOnceByDefault)
{
    run_job(1, ONE_HOST,
            [](tw_group_t *group, int) {
                std::string log = log_of([&] {
                    tw_group_abort(group, "100% enough");
                    EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_ABORTED);
                    EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_ABORTED);
                });

                EXPECT_CONTAINS(log, "has aborted the group: 100% enough\n");
                EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1);
            },
            {});
}

TEST_P(Mistakes, AForkedChildIsRefusedAndDoesNoHarm)
{
    run_job(2, GetParam(), [](tw_group_t *group, int) {
        in_child([&] {
            EXPECT_REFUSED(tw_barrier(group, nullptr), "a forked child needs a group of its own");
            EXPECT_OK(tw_group_destroy(group));
            _exit(testing::Test::HasFailure()); // its parent's memory is no leak
        });
        expect_sum_of_ranks(group);
    });
}
