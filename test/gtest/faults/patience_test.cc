// How long a close, or a worker's end, waits under default settings.
#include "haste.h"

namespace {

class Patience : public HastyPair {
protected:
    void SetUp() override { open_with({}); }

    // More than any transport buffers, and all of it eager.
    std::vector<void *> fill_the_transport(ucp_ep_h from)
    {
        std::vector<void *> sends(12 * MiB / piece.size());

        for (void *&send : sends) {
            send = start_send(from, piece, 1);
        }
        return sends;
    }

    std::string log_of_ending(std::shared_ptr<Peer> &peer)
    {
        return log_of([&] { peer.reset(); });
    }

    const std::string piece = pattern(8 * KiB);
    const std::string bulk = pattern(5 * MiB);
};
ON_PATHS(Patience, (std::vector<Path>{OVER_SM, OVER_TCP}));

TEST_P(Patience, AGracefulCloseWaitsForALateReceiverAndSaysWhy)
{
    void *send = start_send(ep, bulk, 1);
    void *closing = sender->start_close(ep);
    std::string log = log_of([] { progress_for(40); });

    EXPECT_EQ(ucp_request_check_status(closing), UCS_INPROGRESS);
    EXPECT_CONTAINS(log, "a close is still waiting for");
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1);
    EXPECT_TRUE(receive(receiver->worker, bulk.size(), 1) == bulk);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(wait(closing), UCS_OK);
}

TEST_P(Patience, AGracefulCloseWaitsForAReceiverThatComputes)
{
    receiver->is_paused = true;
    std::vector<void *> sends = fill_the_transport(ep);
    void *closing = sender->start_close(ep);

    log_of([] { progress_for(40); });
    receiver->is_paused = false;
    EXPECT_EQ(wait(closing), UCS_OK);
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
        ASSERT_TRUE(receive(receiver->worker, piece.size(), 1) == piece);
    }
}

TEST_P(Patience, TwoClosesThatWaitForEachOtherGiveUpInTheEnd)
{
    void *sends[] = {start_send(ep, bulk, 1), start_send(back, bulk, 1)};
    void *closings[] = {sender->start_close(ep), receiver->start_close(back)};
    std::string log = log_of([&] {
        for (int i : {0, 1}) {
            EXPECT_NE(wait(closings[i]), UCS_OK);
            EXPECT_NE(wait(sends[i]), UCS_OK);
        }
        sender.reset();
        receiver.reset();
    });

    EXPECT_CONTAINS(log, "without headway");
    EXPECT_FALSE(contains(log, "exited or was killed")) << log;
}

TEST_P(Patience, AWorkersEndGivesUpOnAReceiverThatMakesNoHeadway)
{
    fill_the_transport(ep);
    EXPECT_CONTAINS(log_of_ending(sender), "without headway");
    std::string log = log_of([&] {
        ucs_status_ptr_t end = nullptr;
        size_t length = 0;

        progress_until([&] { return (end = ucp_stream_recv_data_nb(back, &length)) != nullptr; });
        EXPECT_EQ(UCS_PTR_STATUS(end), UCS_ERR_CONNECTION_RESET);
        receiver.reset();
    });
    EXPECT_FALSE(contains(log, "exited or was killed")) << log;
}

TEST_P(Patience, AWorkersEndGoesOnWhileASlowReceiverMakesHeadway)
{
    static Peer *slow;
    static size_t held;
    static double next_turn;
    static void (*const take_turn)() = [] {
        if (library_seconds() > next_turn) {
            next_turn = library_seconds() + 3;
            held = held_by(*slow);
            for (int i = 0; i < 5000 && held_by(*slow) < held + MiB; i++) {
                ucp_worker_progress(slow->worker);
            }
        }
        call_double_precede("epoll_wait", take_turn);
    };
    size_t count = fill_the_transport(ep).size();

    slow = receiver.get();
    next_turn = 0;
    call_double_precede("epoll_wait", take_turn);
    EXPECT_EQ(log_of_ending(sender), "");
    call_double_rest();
    for (size_t i = 0; i < count; i++) {
        ASSERT_TRUE(receive(receiver->worker, piece.size(), 1) == piece);
    }
}

class CutPatience : public Patience {};
ON_PATHS(CutPatience, std::vector<Path>{OVER_TCP});

TEST_P(CutPatience, AGracefulCloseDoesNotSucceedAfterTheLinkWasCut)
{
    receiver->is_paused = true;
    EXPECT_EQ(wait(start_send(ep, piece, 1)), UCS_OK);
    call_double_fail("recv", ETIMEDOUT);
    EXPECT_CONTAINS(log_of(progress_a_while), "its host stopped answering");
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_ERR_ENDPOINT_TIMEOUT);
    log_of_ending(receiver);
}

} // namespace
