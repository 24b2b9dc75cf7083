// An sm peer that stops just before it touches our memory, or that loses its main thread.
#include "../api/process.h"
#include "../api/region.h"
#include "haste.h"
#include "hoard.h"

#include <sys/syscall.h>
#include <thread>

namespace {

class StoppedWriter : public TwoProcesses {
protected:
    void SetUp() override { NEEDS_SINGLE_COPY(); }

    static void stop_before_next_write()
    {
        call_double_precede("process_vm_writev", [] { raise(SIGSTOP); });
    }

    bool has_stopped() const { return waitpid(child, nullptr, WNOHANG | WUNTRACED) == child; }

    // Has the child go on to its end, and checks that it writes nothing more to these bytes.
    void expect_no_late_write(char *bytes, size_t length)
    {
        std::fill_n(bytes, length, '!');
        kill(child, SIGCONT);
        EXPECT_EQ(join(), 0);
        EXPECT_EQ(std::count(bytes, bytes + length, '!'), length);
    }

    const std::string bulk = pattern(8 * MiB);
    std::string got = std::string(bulk.size(), '?');
    Outcome received;
};
ON_PATHS(StoppedWriter, std::vector<Path>{OVER_SM});

TEST_P(StoppedWriter, HoldsNoReceiveWithAChunkThatItHasClaimed)
{
    start([&] {
        void *send = start_send(ep, bulk, 1);

        stop_before_next_write();
        EXPECT_EQ(wait(send), UCS_OK);
    });
    await_message(peer->worker, 1);
    received.started(ucp_tag_recv_nbx(peer->worker, got.data(), got.size(), 1, FULL_MASK,
                                      received.of_tag_receive().get()));
    // We offer the chunks and then wait, so that the child is sure to claim one.
    static pid_t writer;
    writer = child;
    call_double_precede("process_vm_readv", [] { waitpid(writer, nullptr, WUNTRACED); });
    EXPECT_EQ(wait(received), UCS_OK);
    EXPECT_TRUE(got == bulk);
    expect_no_late_write(got.data(), got.size());
}

TEST_P(StoppedWriter, HoldsNoneOfMoreReceivesThanItsRingCanConfirm)
{
    constexpr int COUNT = 600;
    const std::string bytes = pattern(64 * KiB);

    start([&] {
        std::vector<void *> sends(COUNT);

        for (void *&send : sends) {
            send = start_send(ep, bytes, 1);
        }
        require(wait(start_send(ep, "", 2)));
        raise(SIGSTOP);
        for (void *send : sends) {
            EXPECT_EQ(wait(send), UCS_OK);
        }
    });
    receive(peer->worker, 0, 2);
    progress_until([&] { return has_stopped(); });
    Hoard hoard;
    for (int i = 0; i < COUNT; i++) {
        ASSERT_TRUE(receive(peer->worker, bytes.size(), 1) == bytes);
    }
    kill(child, SIGCONT);
    EXPECT_EQ(join(), 0);
}

TEST_P(StoppedWriter, HoldsNoForcedCloseWithARendezvousPut)
{
    start(
        [&] {
            stop_before_next_write();
            EXPECT_NE(wait(start_send(ep, bulk, 1)), UCS_OK);
        },
        nullptr, {{"RNDV_SCHEME", "put_zcopy"}, {"LOG_LEVEL", "fatal"}});
    received.started(ucp_tag_recv_nbx(peer->worker, got.data(), got.size(), 1, FULL_MASK,
                                      received.of_tag_receive().get()));
    progress_until([&] { return has_stopped(); });
    EXPECT_EQ(wait(peer->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    EXPECT_EQ(received.status, UCS_ERR_CANCELED);
    expect_no_late_write(got.data(), got.size());
}

// The target makes no progress at first, so it has not even accepted the connection.
TEST_P(StoppedWriter, PutsNothingInARegionThatHasBeenUnmapped)
{
    start(
        [&] {
            uint64_t address = std::stoull(hear());
            ucp_rkey_h rkey = nullptr;

            require(ucp_ep_rkey_unpack(ep, hear().data(), &rkey));
            stop_before_next_write();
            wait(ucp_put_nbx(ep, bulk.data(), 256 * KiB, address, rkey, Param().get()));
            EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_ERR_REJECTED);
            ucp_rkey_destroy(rkey);
        },
        nullptr, {{"LOG_LEVEL", "error"}});
    Region region(*peer, nullptr, 256 * KiB, false);

    tell(std::to_string(region.address));
    tell(region.packed_key());
    waitpid(child, nullptr, WUNTRACED);
    Hoard hoard;
    region.unmap();
    expect_no_late_write(region.bytes, 256 * KiB);
}

// The target claims a chunk of our put, and stops just before it reads that from our buffer.
class StoppedReader : public StoppedWriter {
protected:
    // `check` sees the target's region, once the target has gone on and its chunk has ended.
    void *start_put(const std::function<void(const std::string &)> &check)
    {
        static pid_t target;

        start(
            [&] {
                Region region(*peer, nullptr, bulk.size(), false);
                char word;

                receive(peer->worker, 0, 1);
                tell(std::to_string(region.address));
                tell(region.packed_key());
                call_double_precede("process_vm_readv", [] { raise(SIGSTOP); });
                progress_until(
                    [&] { return recv(channel, &word, 1, MSG_PEEK | MSG_DONTWAIT) > 0; });
                check(std::string(region.bytes, bulk.size()));
            },
            &failure, {{"LOG_LEVEL", "fatal"}});
        require(wait(start_send(ep, "", 1)));
        uint64_t address = std::stoull(hear());

        require(ucp_ep_rkey_unpack(ep, hear().data(), &rkey));
        target = child;
        call_double_precede("process_vm_writev", [] { waitpid(target, nullptr, WUNTRACED); });
        return ucp_put_nbx(ep, sent.data(), sent.size(), address, rkey, Param().get());
    }

    void reuse_buffer_and_continue()
    {
        std::fill(sent.begin(), sent.end(), '!');
        tell("!");
        kill(child, SIGCONT);
        EXPECT_EQ(join(), 0);
    }

    void TearDown() override
    {
        if (rkey != nullptr) {
            ucp_rkey_destroy(rkey);
        }
        StoppedWriter::TearDown();
    }

    std::string sent = std::string(bulk.size(), 'x');
    ucp_rkey_h rkey = nullptr;
    Failure failure;
};
ON_PATHS(StoppedReader, std::vector<Path>{OVER_SM});

TEST_P(StoppedReader, HoldsNoPutAndReadsNothingAfterIt)
{
    EXPECT_EQ(wait(start_put([&](const std::string &region) { EXPECT_TRUE(region == sent); })),
              UCS_OK);
    reuse_buffer_and_continue();
}

TEST_P(StoppedReader, HoldsNoForcedCloseAndReadsNothingAfterIt)
{
    void *put = start_put(
        [](const std::string &region) { EXPECT_EQ(region.find('!'), std::string::npos); });

    ucp_worker_progress(peer->worker);
    EXPECT_EQ(wait(peer->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    EXPECT_EQ(wait(put), UCS_ERR_CANCELED);
    reuse_buffer_and_continue();
}

TEST_P(StoppedReader, FailsThePutIfItIsKilled)
{
    void *put = start_put([](const std::string &) {});

    ucp_worker_progress(peer->worker);
    kill(child, SIGKILL);
    waitpid(std::exchange(child, -1), nullptr, 0);
    EXPECT_EQ(wait(put), UCS_ERR_CONNECTION_RESET);
}

class LostMainThread : public TwoProcesses {};
ON_PATHS(LostMainThread, std::vector<Path>{OVER_SM});

TEST_P(LostMainThread, LeavesAPeerAliveAndItsLongMessagesArrive)
{
    Failure failure;

    start(
        [&] {
            receive_every_size();
            std::thread([this] {
                const std::string main_thread = "/proc/self/task/" + std::to_string(getpid());

                repeat_until([&] { return access((main_thread + "/cwd").c_str(), F_OK) != 0; },
                             std::this_thread::yield);
                for (size_t size : SIZES) {
                    const std::string bytes = pattern(size, size);
                    void *send = start_send(ep, bytes, 1);

                    repeat_until(
                        [&] { return send == nullptr || ucp_request_check_status(send) == UCS_OK; },
                        [&] { ucp_worker_progress(peer->worker); });
                }
                hear();
                _exit(0);
            }).detach();
            syscall(SYS_exit, 0); // pthread_exit would unwind through the test's own handlers
        },
        &failure);
    send_every_size();
    receive_every_size();
    EXPECT_EQ(failure.calls, 0);
    tell("done");
    EXPECT_EQ(join(), 0);
}

} // namespace
