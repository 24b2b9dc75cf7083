// sm's relay, with senders that answer, stop or take their buffer back. A slow clock keeps a
// receiver patient however long the machine stalls.
#include "../api/fixture.h"
#include "call_double.h"

#include <ucp/api/ucpx.h>

class Relay : public Pair {
protected:
    static constexpr size_t LENGTH = 9 * MiB + 5; // several times the ring

    void SetUp() override
    {
        NEEDS_SINGLE_COPY();
        open({});
        ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    }

    void TearDown() override
    {
        call_double_rest();
        Pair::TearDown();
    }

    // Leaves the transfer with so many bytes relayed, or a few more.
    void start_and_relay(size_t length)
    {
        call_double_pace_clock(0);
        received.started(ucp_tag_recv_nbx(receiver->worker, got.data(), LENGTH, 1, FULL_MASK,
                                          received.of_tag_receive().get()));
        sent.started(ucp_tag_send_nbx(ep, bytes.data(), LENGTH, 1, sent.of_send().get()));
        progress_until([&] { return got.compare(length, 64, bytes, length, 64) == 0; });
        ASSERT_FALSE(received.is_done());
    }

    std::string bytes = pattern(LENGTH);
    std::string got = std::string(LENGTH, '?');
    Outcome sent, received;
};
ON_PATHS(Relay, (std::vector<Path>{{"sm", {{"TLS", "sm"}, {"SM_RELAY", "y"}}}}));

TEST_P(Relay, NeedsNoSingleCopyWhileTheSenderMakesProgress)
{
    call_double_fail("process_vm_readv", EFAULT);
    start_and_relay(0);
    EXPECT_EQ(wait(received), UCS_OK);
    EXPECT_EQ(wait(sent), UCS_OK);
    EXPECT_TRUE(got == bytes);
    EXPECT_EQ(call_double_rest(), nullptr);
}

TEST_P(Relay, AReceiverReadsTheRestItselfOnceTheSenderIsBusy)
{
    start_and_relay(MiB);
    sender->is_paused = true;
    call_double_rest();
    EXPECT_EQ(wait(received), UCS_OK);
    EXPECT_TRUE(got == bytes);

    got.assign(LENGTH, '!');
    sender->is_paused = false;
    EXPECT_EQ(wait(sent), UCS_OK);
    for (int i = 0; i < 4; i++) {
        EXPECT_TRUE(crosses(ep, receiver->worker, MiB + i));
    }
    EXPECT_EQ(std::count(got.begin(), got.end(), '!'), LENGTH);
}

TEST_P(Relay, AWithdrawnBufferIsNotRelayed)
{
    start_and_relay(MiB);
    ASSERT_EQ(ucpx_request_withdraw(sent.request), UCS_OK);
    bytes.assign(LENGTH, '!');
    for (int i = 0; i < 100; i++) {
        progress_all();
    }
    EXPECT_EQ(got.find(std::string(64, '!')), std::string::npos);
    call_double_rest();
    EXPECT_EQ(wait(received), UCS_ERR_NO_MESSAGE);
    EXPECT_EQ(wait(sent), UCS_ERR_CANCELED);
}

TEST_P(Relay, AForcedCloseEndsIt)
{
    start_and_relay(MiB);
    call_double_rest();
    receiver->is_paused = true;
    EXPECT_EQ(wait(sender->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    receiver->is_paused = false;
    log_of([&] { EXPECT_NE(wait(received), UCS_OK); });
    EXPECT_EQ(wait(sent), UCS_ERR_CANCELED);
}

TEST_P(Relay, AnAskThatADeadSenderNeverReadIsNoLostMessage)
{
    const std::string address = receiver->address();
    std::string theirs(4096, '\0');
    Failure failure;
    int ends[2];

    ASSERT_EQ(pipe(ends), 0);
    pid_t child = start_child([&] {
        Peer own({GetParam().settings});
        const std::string own_address = own.address();

        start_send(own.connect(address), bytes, 2);
        while (ucp_worker_progress(own.worker) != 0) {
        }
        EXPECT_GT(write(ends[1], own_address.data(), own_address.size()), 0);
        pause();
    });

    close(ends[1]);
    EXPECT_GT(read(ends[0], theirs.data(), theirs.size()), 0);
    close(ends[0]);
    ucp_ep_h to_child = receiver->connect(theirs, &failure);

    EXPECT_TRUE(receive(receiver->worker, LENGTH, 2) == bytes);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    log_of([&] {
        EXPECT_EQ(wait(receiver->start_close(to_child, UCPX_EP_CLOSE_FLAG_FINAL)), UCS_OK);
    });
}

// In place of a second core, the sender may make progress just before each of the receiver's reads.
class SharedCopy : public Relay {
protected:
    static constexpr int MESSAGES = 64;

    static void before_read()
    {
        reads++;
        if (helper != nullptr) {
            ucp_worker_progress(helper);
        }
        call_double_precede("process_vm_readv", before_read);
    }

    int count_reads(ucp_worker_h helping)
    {
        const std::string message = pattern(256 * KiB);

        reads = 0;
        helper = helping;
        call_double_precede("process_vm_readv", before_read);
        for (int i = 0; i < MESSAGES; i++) {
            ucs_status_ptr_t request = start_send(ep, message, 1);

            sender->is_paused = true;
            EXPECT_TRUE(receive(receiver->worker, message.size(), 1) == message);
            sender->is_paused = false;
            EXPECT_EQ(wait(request), UCS_OK);
        }
        return reads;
    }

    static inline int reads;
    static inline ucp_worker_h helper;
};
ON_PATHS(SharedCopy, (std::vector<Path>{{"sm", {{"TLS", "sm"}, {"SM_RELAY", "n"}}}}));

TEST_P(SharedCopy, IsCutInTwoOnlyWhileTheSenderHelps)
{
    EXPECT_LT(count_reads(nullptr), MESSAGES * 5 / 4);
    EXPECT_EQ(count_reads(sender->worker), MESSAGES);
    call_double_fail("process_vm_writev", EFAULT);
    count_reads(sender->worker);
    EXPECT_STREQ(call_double_rest(), "process_vm_writev");
}
