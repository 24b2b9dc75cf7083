// Threads, and sleeping. These are the tests that also run under ThreadSanitizer.
#include "region.h"

#include <atomic>
#include <poll.h>
#include <sys/epoll.h>
#include <thread>
#include <ucp/api/ucpx.h>
#include <unistd.h>

// OpenUCX's library lacks it.
#pragma weak ucpx_worker_start_takeover

class Threads : public Pair {
protected:
    void SetUp() override { open_shared({}); }

    void open_shared(const Settings &settings)
    {
        PeerOptions options{settings, DATA_FEATURES | UCP_FEATURE_WAKEUP};

        if (GetParam().name == "self") {
            ONLY_TAGWIRE("self works with UCP_FEATURE_WAKEUP");
        }
        options.worker.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
        options.worker.thread_mode = UCS_THREAD_MODE_MULTI;
        options.context.field_mask = UCP_PARAM_FIELD_MT_WORKERS_SHARED;
        options.context.mt_workers_shared = 1;
        open(options);
    }

    static void run(int count, const std::function<void(int)> &body)
    {
        std::vector<std::thread> threads;

        threads.reserve(count);
        for (int i = 0; i < count; i++) {
            threads.emplace_back(body, i);
        }
        for (std::thread &thread : threads) {
            thread.join();
        }
    }

    static ucs_status_t finish(void *request, const std::function<void()> &step)
    {
        if (UCS_PTR_IS_PTR(request)) {
            repeat_until([&] { return ucp_request_check_status(request) != UCS_INPROGRESS; }, step);
        }
        return wait(request);
    }

    ucs_status_t spin(void *request)
    {
        return finish(request, [&] {
            ucp_worker_progress(sender->worker);
            ucp_worker_progress(receiver->worker);
        });
    }

    static int descriptor_of(ucp_worker_h worker)
    {
        int fd = -1;

        require(ucp_worker_get_efd(worker, &fd));
        return fd;
    }

    static bool becomes_readable(int fd, int milliseconds = 60000)
    {
        pollfd wanted{fd, POLLIN, 0};

        return poll(&wanted, 1, milliseconds) == 1;
    }

    static void nap(ucp_worker_h worker)
    {
        if (ucp_worker_progress(worker) == 0 && ucp_worker_arm(worker) == UCS_OK) {
            EXPECT_TRUE(becomes_readable(descriptor_of(worker))) << "a wake-up was lost";
        }
    }

    static void arm(ucp_worker_h worker)
    {
        progress_until([&] { return ucp_worker_arm(worker) == UCS_OK; });
    }
};
ON_PATHS(Threads, transports());

TEST_P(Threads, TheTakeoverReceivesForAProgramThatMakesNoProgress)
{
    const std::string bytes = pattern(MiB);

    ONLY_TAGWIRE("ucpx_worker_start_takeover");
    require(ucpx_worker_start_takeover(receiver->worker, nullptr, nullptr));
    for (bool is_paused : {true, false, true}) {
        std::string got(bytes.size(), '?');
        void *request =
            ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 1, FULL_MASK, Param().get());

        receiver->is_paused = is_paused;
        EXPECT_EQ(wait(start_send(ep, bytes, 1)), UCS_OK);
        EXPECT_TRUE(wait(request) == UCS_OK && got == bytes);
    }
    receiver->is_paused = false;
}

TEST_P(Threads, ManyShareOneWorkerAndOneEndpoint)
{
    run(4, [&](int tag) {
        for (int i = 0; i < 200; i++) {
            std::string sent = pattern(SIZES[i % (SIZES.size() - 1)], i + tag);
            std::string got(sent.size(), '\0');
            void *send = start_send(ep, sent, tag);

            EXPECT_EQ(spin(ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), tag,
                                            FULL_MASK, Param().get())),
                      UCS_OK);
            EXPECT_EQ(spin(send), UCS_OK);
            EXPECT_TRUE(got == sent);
        }
    });
}

TEST_P(Threads, RegionsComeAndGoWhileOthersAreInUse)
{
    uint64_t counter = 0;

    run(4, [&](int) {
        for (int i = 0; i < 200; i++) {
            Region region(*receiver, ep, sizeof(counter), false, READ_WRITE, &counter);
            uint64_t old = 0;

            EXPECT_EQ(
                spin(ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_FADD, 1, &old, 8, region.address,
                                         region.rkey, [](void *, ucs_status_t) {})),
                UCS_OK);
        }
    });
    EXPECT_EQ(counter, 800U);
}

TEST_P(Threads, ASignalFromAnotherThreadEndsAWait)
{
    std::atomic<bool> is_signalled{false};

    arm(receiver->worker);
    run(2, [&](int index) {
        if (index == 0) {
            is_signalled = true;
            EXPECT_EQ(ucp_worker_signal(receiver->worker), UCS_OK);
        }
        while (!is_signalled) {
            EXPECT_EQ(ucp_worker_wait(receiver->worker), UCS_OK);
        }
    });
    arm(receiver->worker);
    EXPECT_EQ(ucp_worker_signal(receiver->worker), UCS_OK);
    progress_a_while();
    EXPECT_EQ(ucp_worker_arm(receiver->worker), UCS_ERR_BUSY) << "progress must not swallow it";
}

TEST_P(Threads, AnIdleWorkerSleepsUntilAMessageComes)
{
    ONLY_TAGWIRE("a call after arm wakes the sleeper");
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    // A timer that is left from connecting may still ring once.
    repeat_until(
        [&] {
            arm(receiver->worker);
            return !becomes_readable(descriptor_of(receiver->worker), 20);
        },
        progress_a_while);
    EXPECT_EQ(start_send(ep, "", 1), nullptr);
    EXPECT_TRUE(becomes_readable(descriptor_of(receiver->worker)));
}

TEST_P(Threads, ProgressByAnotherThreadWakesTheSleeperToArmAgain)
{
    ONLY_TAGWIRE("progress never leaves a sleeper unarmed");
    arm(sender->worker);
    run(1, [&](int) { ucp_worker_progress(sender->worker); });
    EXPECT_TRUE(becomes_readable(descriptor_of(sender->worker)));
}

TEST_P(Threads, AWorkerJoinsTheCallersEpollSet)
{
    PeerOptions options{GetParam().settings, DATA_FEATURES | UCP_FEATURE_WAKEUP};
    epoll_event event{};

    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA;
    options.worker.event_fd = epoll_create1(0);
    options.worker.user_data = &options;
    {
        Peer joined(options);

        arm(joined.worker);
        EXPECT_EQ(ucp_worker_signal(joined.worker), UCS_OK);
        EXPECT_EQ(TEMP_FAILURE_RETRY(epoll_wait(options.worker.event_fd, &event, 1, 60000)), 1);
    }
    EXPECT_TRUE(event.data.ptr == &options);
    close(options.worker.event_fd);
}

class Sleepers : public Threads {
protected:
    void take_turns()
    {
        run(2, [&](int side) {
            ucp_worker_h worker = (side == 0 ? sender : receiver)->worker;

            for (int i = 0; i < 1500; i++) {
                // Mostly short, where the race is; the longest fill the ring, so that senders sleep
                // too.
                std::string sent = pattern(i % 50 < 2 ? SIZES[i / 50 % SIZES.size()] : 8, i);
                std::string got(sent.size(), '\0');
                bool sends = i % 2 == side;
                void *request = sends ? start_send(side == 0 ? ep : back, sent, 1)
                                      : ucp_tag_recv_nbx(worker, got.data(), got.size(), 1,
                                                         FULL_MASK, Param().get());

                ASSERT_EQ(finish(request, [&] { nap(worker); }), UCS_OK);
                ASSERT_TRUE(sends || got == sent);
            }
        });
    }
};
ON_PATHS(Sleepers, transports_between_workers());

TEST_P(Sleepers, NoWakeUpIsLost)
{
    take_turns();
}

TEST_P(Sleepers, NoWakeUpIsLostWhenEveryWaitIsASleep)
{
    ONLY_TAGWIRE("UCX_WAKEUP_LINGER");
    open_shared({{"WAKEUP_LINGER", "n"}});
    take_turns();
}
