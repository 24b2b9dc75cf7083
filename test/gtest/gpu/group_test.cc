// Groups whose buffers are in GPU memory.
#include "gpu_job.h"

#include <cmath>

FOR_EACH_PLACEMENT(GpuGroups);

// The last rank's buffers are in host memory.
TEST_P(GpuGroups, CollectivesAgreeWithThePlainModel)
{
    run_job(3, GetParam(), [](tw_group_t *group, int rank) {
        start_gpu();
        Memory memory(rank == 0 ? DEVICE : rank == 1 ? MANAGED : HOST, room_for(2 * MiB));
        Attempt::Copy copy = rank < 2 ? Attempt::Copy(copy_by_driver) : memcpy;

        run_trials(group, 0, 100, 2 * MiB, memory.data(), copy);
    });
}

TEST_P(GpuGroups, MessagesWindowsAndTheNanCheckReachIt)
{
    const tw_group_options_t options{.timeout = 60, .check_nan = 1, .is_quiet = 1};

    run_job(
        2, GetParam(),
        [](tw_group_t *group, int rank) {
            std::vector<float> floats(MiB / sizeof(float), 1);
            tw_window_t *window = nullptr;

            start_gpu();
            Memory memory(DEVICE, pattern(MiB, rank));

            ASSERT_OK(tw_window_create(MiB, group, &window));
            EXPECT_OK(tw_put(memory.data(), MiB, 1 - rank, 0, window, nullptr));
            EXPECT_OK(tw_quiet(window, nullptr));
            EXPECT_OK(rank == 0 ? tw_send(memory.data(), MiB, TW_UINT8, 1, 0, group, nullptr)
                                : tw_receive(memory.data(), MiB, TW_UINT8, 0, 0, group, nullptr));
            EXPECT_TRUE(memory.text() == pattern(MiB, 0));
            EXPECT_OK(tw_barrier(group, nullptr));
            EXPECT_OK(tw_get(memory.data(), MiB, 0, 0, window, nullptr));
            EXPECT_TRUE(memory.text() == pattern(MiB, 1));
            EXPECT_OK(tw_window_destroy(window));
            floats[200000] = rank == 1 ? NAN : 1;
            memory.fill({reinterpret_cast<char *>(floats.data()), MiB});
            EXPECT_EQ(tw_all_reduce(memory.data(), memory.data(), floats.size(), TW_FLOAT32, TW_SUM,
                                    group, nullptr),
                      TW_ERR_NAN);
            EXPECT_CONTAINS(last_error(), "a NaN at element 200000");
        },
        options);
}
