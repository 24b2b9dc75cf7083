// Collectives that run on the GPU.
#include "gpu_job.h"

#include <random>

#ifdef HAVE_NVCC
#define NEEDS_THE_KERNEL()
#else
#define NEEDS_THE_KERNEL() GTEST_SKIP() << "the library was built without nvcc"
#endif

FOR_EACH_PLACEMENT(DeviceSums);

static void expect_launches(bool are_expected)
{
    if (getenv("TEST_REAL_GPU") == nullptr) {
        EXPECT_EQ(count_of("cuLaunchKernel") > 0, are_expected);
    }
}

static std::string random_bytes(size_t length, unsigned seed)
{
    std::mt19937_64 random(seed);
    std::vector<uint64_t> words(length / sizeof(uint64_t) + 1);

    std::generate(words.begin(), words.end(), random);
    return {reinterpret_cast<const char *>(words.data()), length};
}

// The buffer starts at an odd address.
static void expect_same_bits(tw_group_t *group, tw_type_t type, tw_op_t op, size_t element,
                             size_t count)
{
    std::string host = random_bytes(count * element + 1, tw_group_rank(group));
    Memory gpu(DEVICE, host);

    ASSERT_OK(tw_all_reduce(&host[1], &host[1], count, type, op, group, nullptr));
    ASSERT_OK(tw_all_reduce(gpu.data() + 1, gpu.data() + 1, count, type, op, group, nullptr));
    EXPECT_TRUE(gpu.text() == host) << "type " << type << ", operation " << op;
}

TEST_P(DeviceSums, GiveTheBitsOfSumsOnTheCpu)
{
    NEEDS_THE_KERNEL();
    run_gpu_job(3, GetParam(), [](tw_group_t *group, int) {
        const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};

        for (int type = TW_INT8; type <= TW_FLOAT8_E5M2; type++) {
            for (int op = TW_SUM; op <= (type < TW_FLOAT16 ? TW_BXOR : TW_AVG); op++) {
                expect_same_bits(group, tw_type_t(type), tw_op_t(op), sizes[type], 9001);
            }
        }
        expect_same_bits(group, TW_FLOAT32, TW_SUM, sizeof(float), 5 * MiB + 3);
        expect_launches(true);
    });
}

TEST_P(DeviceSums, EveryCollectiveAgreesWithThePlainModel)
{
    NEEDS_THE_KERNEL();
    run_gpu_job(4, GetParam(), [](tw_group_t *&group, int rank) {
        {
            Memory memory(rank == 1 ? PRIVATE_POOL : rank == 2 ? MANAGED : DEVICE, room_for(MiB));

            run_trials(group, 1000, 100, MiB, memory.data(), copy_by_driver);
        }
        expect_launches(true);
        tw_group_destroy(std::exchange(group, nullptr));
        if (getenv("TEST_REAL_GPU") == nullptr) {
            EXPECT_EQ(count_of("live_objects"), 0U);
        }
    });
}

TEST(DeviceSum, EveryRankGoesThroughTheHostIfOneCannotSetUp)
{
    NEEDS_THE_KERNEL();
    ONLY_ON_THE_DOUBLE("make a call fail");
    for (const char *call : {"cuModuleLoadData", "cuIpcGetMemHandle", "cuIpcOpenMemHandle"}) {
        run_gpu_job(3, ONE_HOST, [&](tw_group_t *group, int rank) {
            setenv("CUDA_DOUBLE_FAIL", rank == 1 ? call : "", 1);
            expect_same_bits(group, TW_BFLOAT16, TW_AVG, 2, 70001);
            expect_same_bits(group, TW_INT32, TW_SUM, 4, 70001);
            expect_launches(false);
        });
    }
}

TEST(DeviceSum, AKernelThatFailsBreaksTheGroupAndNamesItsRank)
{
    NEEDS_THE_KERNEL();
    ONLY_ON_THE_DOUBLE("make a call fail");
    run_gpu_job(2, ONE_HOST, [](tw_group_t *group, int rank) {
        Memory memory(DEVICE, MiB);

        setenv("CUDA_DOUBLE_FAIL", rank == 1 ? "cuLaunchKernel" : "", 1);
        EXPECT_EQ(
            tw_all_reduce(memory.data(), memory.data(), MiB, TW_UINT8, TW_SUM, group, nullptr),
            UCS_ERR_IO_ERROR);
        EXPECT_EQ(blamed(), std::vector<int>{1});
    });
}

TEST(DeviceSum, ARankThatLeavesFirstKeepsItsMemoryUntilTheOthersHaveReadIt)
{
    NEEDS_THE_KERNEL();
    run_gpu_job(2, ONE_HOST, [](tw_group_t *group, int rank) {
        Memory memory(DEVICE, pattern(64 * KiB, rank));

        setenv("CUDA_DOUBLE_SPOIL_FREED", "1", 1);
        setenv("CUDA_DOUBLE_DELAY_US", rank == 1 ? "300000" : "0", 1);
        EXPECT_OK(
            tw_broadcast(memory.data(), memory.data(), memory.size, TW_UINT8, 0, group, nullptr));
        setenv("CUDA_DOUBLE_DELAY_US", "0", 1);
        EXPECT_TRUE(memory.text() == pattern(64 * KiB, 0));
    });
}
