// A group's calls, queued on CUDA streams.
#include "gpu_job.h"
#include "stream.h"

FOR_EACH_PLACEMENT(QueuedCalls);

static void queue(tw_group_t *group, const Stream &stream, const std::function<void()> &calls)
{
    ASSERT_OK(tw_stream_begin(stream.handle, group));
    calls();
    ASSERT_OK(tw_stream_end(group));
}

static void queue_sum(tw_group_t *group, const Stream &stream, Memory &memory)
{
    queue(group, stream, [&] {
        EXPECT_OK(tw_all_reduce(memory.data(), memory.data(), memory.size, TW_UINT8, TW_SUM, group,
                                nullptr));
    });
}

// Each sum takes the last one's result, and the host thread waits for none.
TEST_P(QueuedCalls, CollectivesFollowEarlierWorkAndPrecedeLaterWork)
{
    run_gpu_job(3, GetParam(), [](tw_group_t *group, int) {
        for (size_t size : {size_t{5}, 300 * KiB}) {
            Memory made(DEVICE, std::string(size, 1)), data(DEVICE, std::string(size, 50));
            Memory used(DEVICE, size);
            Stream stream;

            queue(group, stream, [] {}); // the first use loads the kernel, which may wait
            stream.pause();
            stream.copy(data, made);
            for (int round = 0; round < 4; round++) {
                queue_sum(group, stream, data);
            }
            stream.copy(used, data);
            EXPECT_FALSE(stream.is_idle());
            stream.resume();
            stream.synchronize();
            EXPECT_OK(tw_group_status(group));
            EXPECT_TRUE(used.text() == std::string(size, 81));
        }
    });
}

TEST_P(QueuedCalls, RanksSwapLongMessagesAndSignalPuts)
{
    run_gpu_job(2, GetParam(), [](tw_group_t *group, int rank) {
        Memory made(DEVICE, pattern(MiB, rank)), sent(DEVICE, MiB), got(DEVICE, MiB);
        Memory fetched(DEVICE, MiB);
        tw_window_t *window = nullptr;
        tw_request_t *receive = nullptr;
        Stream stream;

        ASSERT_OK(tw_window_create(MiB + 8, group, &window));
        queue(group, stream, [] {});
        stream.pause();
        stream.copy(sent, made);
        queue(group, stream, [&] {
            EXPECT_OK(tw_send(sent.data(), MiB, TW_UINT8, 1 - rank, 0, group, nullptr));
            EXPECT_OK(tw_receive(got.data(), MiB, TW_UINT8, 1 - rank, 0, group, &receive));
        });
        queue(group, stream, [&] {
            EXPECT_OK(tw_put_signal(got.data(), MiB, 1 - rank, 0, MiB, TW_ATOMIC_SET, 1, window,
                                    nullptr));
            EXPECT_OK(tw_wait_signal(MiB, TW_EQ, 1, nullptr, window, nullptr));
        });
        queue(group, stream,
              [&] { EXPECT_OK(tw_get(fetched.data(), MiB, rank, 0, window, nullptr)); });
        EXPECT_OK(tw_barrier(group, nullptr));
        EXPECT_EQ(tw_request_test(receive), UCS_INPROGRESS);
        stream.resume();
        stream.synchronize();
        EXPECT_OK(tw_request_test(receive));
        EXPECT_OK(tw_request_wait(receive));
        EXPECT_TRUE(got.text() == pattern(MiB, 1 - rank));
        EXPECT_TRUE(fetched.text() == pattern(MiB, rank));
        EXPECT_OK(tw_window_destroy(window));
    });
}

TEST(QueuedCall, ALaterMessageOvertakesOnlyWithAnotherTag)
{
    run_gpu_job(2, ONE_HOST, [](tw_group_t *group, int rank) {
        char bytes[] = "abc";
        tw_request_t *second = nullptr;
        Stream stream;

        if (rank == 1) {
            EXPECT_OK(tw_receive(&bytes[0], 1, TW_INT8, 0, 1, group, nullptr));
            EXPECT_OK(tw_barrier(group, nullptr));
            EXPECT_OK(tw_receive(&bytes[1], 1, TW_INT8, 0, 0, group, nullptr));
            EXPECT_OK(tw_receive(&bytes[2], 1, TW_INT8, 0, 0, group, nullptr));
            EXPECT_STREQ(bytes, "cab");
            return;
        }
        queue(group, stream, [] {});
        stream.pause();
        queue(group, stream, [&] { tw_send(&bytes[0], 1, TW_INT8, 1, 0, group, nullptr); });
        EXPECT_OK(tw_send(&bytes[1], 1, TW_INT8, 1, 0, group, &second));
        EXPECT_OK(tw_send(&bytes[2], 1, TW_INT8, 1, 1, group, nullptr));
        EXPECT_OK(tw_barrier(group, nullptr));
        stream.resume();
        EXPECT_OK(tw_request_wait(second));
    });
}

TEST_P(QueuedCalls, ADeathReleasesTheStream)
{
    run_gpu_job(3, GetParam(), [](tw_group_t *group, int rank) {
        Memory data(DEVICE, MiB);
        Stream stream;

        queue_sum(group, stream, data);
        stream.synchronize();
        if (rank == 2) {
            raise(SIGKILL);
        }
        for (int call = 0; call < 3; call++) {
            queue(group, stream, [&] {
                tw_all_reduce(data.data(), data.data(), MiB, TW_UINT8, TW_SUM, group, nullptr);
                tw_receive(data.data(), 0, TW_UINT8, 2, 0, group, nullptr);
            });
        }
        stream.synchronize();
        EXPECT_EQ(tw_group_status(group), TW_ERR_RANK_FAILED);
        EXPECT_EQ(blamed(), std::vector<int>{2});
    });
}

TEST(QueuedCall, AnAbortOrTheGroupsEndReleasesAStreamThatHasNotComeThatFar)
{
    for (bool aborts : {true, false}) {
        run_gpu_job(1, ONE_HOST, [&](tw_group_t *&group, int) {
            Memory data(HOST, KiB);
            Stream stream;

            queue(group, stream, [] {});
            stream.pause();
            queue_sum(group, stream, data);
            ASSERT_OK(tw_stream_begin(stream.handle, group));
            EXPECT_OK(tw_receive(data.data(), 1, TW_UINT8, 0, 0, group, nullptr));
            if (aborts) {
                EXPECT_OK(tw_stream_end(group));
                tw_group_abort(group, nullptr);
                EXPECT_EQ(tw_group_status(group), TW_ERR_ABORTED);
            } else {
                tw_group_destroy(std::exchange(group, nullptr));
            }
            stream.resume();
            stream.synchronize();
        });
    }
}

TEST(QueuedCall, ATimeOutNamesTheRankWhoseStreamIsStuck)
{
    for (int impatient : {0, 1}) {
        run_gpu_job(2, ONE_HOST, [&](tw_group_t *group, int rank) {
            Memory data(DEVICE, KiB);
            Stream stream;

            queue(group, stream, [] {});
            if (rank == 1) {
                stream.pause();
            }
            EXPECT_OK(tw_barrier(group, nullptr));
            queue_sum(group, stream, data);
            if (rank == 1) {
                tw_send(nullptr, 0, TW_INT8, 0, 0, group, nullptr);
            } else {
                EXPECT_OK(tw_receive(nullptr, 0, TW_INT8, 1, 0, group, nullptr));
            }
            tw_group_set_timeout(group, rank == impatient ? 0.2 : 60);
            sleep_until([&] { return tw_group_status(group) != UCS_OK; });
            EXPECT_EQ(tw_group_status(group), TW_ERR_TIMED_OUT);
            EXPECT_EQ(blamed(), std::vector<int>{1});
            EXPECT_CONTAINS(last_error(), "behind unfinished work on a CUDA stream");
        });
    }
}

TEST(QueuedCall, TheNanCheckReadsWhatTheStreamHasWritten)
{
    const tw_group_options_t options{.timeout = 60, .check_nan = 1, .is_quiet = 1};

    run_gpu_job(
        1, ONE_HOST,
        [](tw_group_t *group, int) {
            const std::string nans(8, '\xff'), zeros(8, '\0');
            Memory data(DEVICE, nans), clean(DEVICE, zeros), dirty(DEVICE, nans);
            Stream stream;

            queue(group, stream, [] {});
            for (Memory *made : {&clean, &dirty}) {
                stream.pause();
                stream.copy(data, *made);
                queue(group, stream, [&] {
                    EXPECT_OK(tw_all_reduce(data.data(), data.data(), 2, TW_FLOAT32, TW_SUM, group,
                                            nullptr));
                });
                stream.resume();
                stream.synchronize();
                EXPECT_EQ(tw_group_status(group), made == &clean ? UCS_OK : TW_ERR_NAN);
            }
        },
        options);
}

TEST(QueuedCall, MistakesAreRefusedAndLeaveTheGroupUsable)
{
    run_gpu_job(2, ONE_HOST, [](tw_group_t *group, int) {
        tw_window_t *window = nullptr, *other = nullptr;
        tw_group_t *team = nullptr;
        Stream stream;

        ASSERT_OK(tw_window_create(8, group, &window));
        EXPECT_EQ(tw_stream_end(group), UCS_ERR_INVALID_PARAM);
        queue(group, stream, [&] {
            for (ucs_status_t status :
                 {tw_stream_begin(stream.handle, group), tw_group_split(group, 0, 0, &team),
                  tw_window_create(8, group, &other), tw_window_destroy(window),
                  tw_atomic(TW_ATOMIC_ADD, TW_INT64, 1, 0, nullptr, 0, 0, window)}) {
                EXPECT_EQ(status, UCS_ERR_INVALID_PARAM);
            }
            EXPECT_CONTAINS(last_error(), "atomic cannot be queued on a CUDA stream");
        });
        stream.synchronize();
        expect_sum_of_ranks(group);
        EXPECT_OK(tw_window_destroy(window));
    });
}

// The driver blocks a caller until the queue has room, which takes the group's progress.
TEST_P(QueuedCalls, AHostThatRunsFarAheadOfItsStreamDoesNotHang)
{
    run_gpu_job(2, GetParam(), [](tw_group_t *group, int) {
        Memory data(DEVICE, std::string(1, 1));
        Stream stream;

        queue(group, stream, [] {});
        stream.synchronize();
        shorten_queues();
        for (int i = 0; i < run_ahead(); i++) {
            queue_sum(group, stream, data);
        }
        stream.synchronize();
        EXPECT_OK(tw_group_status(group));
        EXPECT_TRUE(data.text() == std::string(1, 0));
    });
}

TEST(QueuedCall, ASumThatIsStuckBehindItsOwnStreamIsReported)
{
    ONLY_ON_THE_DOUBLE("put every stream in one hardware queue");
    run_gpu_job(2, ONE_HOST, [](tw_group_t *group, int) {
        Memory data(DEVICE, std::string(64 * KiB, 1));
        Stream stream;
        const auto sum = [&] {
            queue_sum(group, stream, data);
            stream.synchronize();
        };

        sum();
        with_one_queue_until_warned(sum);
        EXPECT_TRUE(data.text() == std::string(data.size, 4));
    });
}

TEST_P(QueuedCalls, AStreamThatIsBeingCapturedIsRefused)
{
    run_gpu_job(2, GetParam(), [](tw_group_t *group, int) {
        Stream stream;

        stream.capture(
            [&] { EXPECT_EQ(tw_stream_begin(stream.handle, group), UCS_ERR_INVALID_PARAM); });
        EXPECT_OK(tw_barrier(group, nullptr));
    });
}
