// Tagged receives from one endpoint, and the sender of a message.
#include "fixture.h"

#include <array>
#include <ucp/api/ucpx.h>

// OpenUCX's library lacks these.
#pragma weak ucpx_tag_recv_from_nbx
#pragma weak ucpx_tag_probe_from_nb
#pragma weak ucpx_tag_recv_request_sender
#pragma weak ucpx_tag_message_sender

namespace {

struct Receive {
    Receive(ucp_ep_h from, ucp_tag_t tag, ucp_tag_t mask = FULL_MASK, size_t room = 16)
        : bytes(room, '?')
    {
        outcome.started(ucpx_tag_recv_from_nbx(from, bytes.data(), room, tag, mask,
                                               outcome.of_tag_receive().get()));
    }

    std::string text()
    {
        require(wait(outcome));
        return bytes.substr(0, outcome.info.length);
    }

    std::string bytes;
    Outcome outcome;
};

// A second pair of endpoints beside the first.
class Directed : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("ucpx_tag_recv_from_nbx");
        Pair::SetUp();
        other = sender->connect(receiver->address());
        other_back = sender == receiver ? other : receiver->connect(sender->address());
    }

    static void say(ucp_ep_h on, const std::string &text, ucp_tag_t tag = 1)
    {
        require(wait(start_send(on, text, tag)));
    }

    ucp_ep_h other = nullptr;
    ucp_ep_h other_back = nullptr;
};
ON_PATHS(Directed, transports());

TEST_P(Directed, APostedReceiveTakesOnlyItsEndpointsMessageOfAnySize)
{
    for (size_t size : SIZES) {
        const std::string bytes = pattern(size);
        Receive posted(back, 1, FULL_MASK, size);

        say(other, "other");
        await_message(receiver->worker, 1);
        EXPECT_FALSE(posted.outcome.is_done());
        say(ep, bytes);
        EXPECT_TRUE(posted.text() == bytes);
        EXPECT_EQ(Receive(other_back, 1).text(), "other");
    }
}

TEST_P(Directed, AReceiveFindsItsEndpointsOldestMessageBehindManyOthers)
{
    for (ucp_tag_t mask : {FULL_MASK, ucp_tag_t{0xff}, ucp_tag_t{0}}) {
        for (ucp_ep_h on : {other, ep}) {
            for (int i = 0; i < 200; i++) {
                say(on, std::to_string(i));
            }
            ASSERT_TRUE(crosses(on, receiver->worker, 0));
        }
        for (ucp_ep_h from : {back, other_back}) {
            for (int i = 0; i < 200; i++) {
                ASSERT_EQ(Receive(from, 1, mask).text(), std::to_string(i));
            }
        }
    }
}

TEST_P(Directed, ReceivesOfBothKindsMatchInTheOrderOfPostingWhateverTheirMasks)
{
    constexpr int MASKS = 20; // more than have a table
    std::deque<Receive> directed;
    std::array<Outcome, MASKS> open;
    std::array<char, MASKS> got{};

    for (int i = 0; i < MASKS; i++) {
        directed.emplace_back(back, 1, FULL_MASK >> i);
        open[i].started(ucp_tag_recv_nbx(receiver->worker, &got[i], 1, 1, FULL_MASK >> i,
                                         open[i].of_tag_receive().get()));
    }
    say(other, "?");
    EXPECT_EQ(wait(open[0]), UCS_OK);
    say(ep, "0");
    EXPECT_EQ(directed[0].text(), "0");
    for (int i = 1; i < MASKS; i++) {
        say(ep, std::to_string(i));
        say(ep, "+");
        EXPECT_EQ(directed[i].text(), std::to_string(i));
        EXPECT_EQ(wait(open[i]), UCS_OK);
        EXPECT_EQ(got[i], '+');
    }
}

TEST_P(Directed, ARequestAndAProbeTellTheSender)
{
    for (size_t size : {size_t{8}, MiB}) {
        const std::string bytes = pattern(size);
        std::string got = bytes;
        auto post = [&] {
            return ucp_tag_recv_nbx(receiver->worker, got.data(), size, 1, FULL_MASK,
                                    Param().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get());
        };
        auto sender_of = [](void *request) {
            progress_until([&] { return ucp_request_check_status(request) == UCS_OK; });
            ucp_ep_h from = ucpx_tag_recv_request_sender(request);
            ucp_request_free(request);
            return from;
        };
        ucp_tag_recv_info_t info{};

        void *posted = post();
        EXPECT_EQ(ucpx_tag_recv_request_sender(posted), nullptr);
        say(other, bytes);
        EXPECT_EQ(sender_of(posted), other_back);

        void *send = start_send(ep, bytes, 1);
        await_message(receiver->worker, 1);
        EXPECT_EQ(ucpx_tag_probe_from_nb(other_back, 1, FULL_MASK, 0, &info), nullptr);
        EXPECT_EQ(ucpx_tag_message_sender(ucpx_tag_probe_from_nb(back, 1, FULL_MASK, 0, &info)),
                  back);
        EXPECT_EQ(sender_of(post()), back);
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Directed, CancellingOrClosingEndsItAndLeavesTheOthers)
{
    Receive cancelled(back, 1);
    Receive closed(back, 1);
    Receive bystander(other_back, 1);

    ucp_request_cancel(receiver->worker, cancelled.outcome.request);
    EXPECT_EQ(cancelled.outcome.status, UCS_ERR_CANCELED);
    EXPECT_EQ(wait(receiver->start_close(back)), UCS_OK);
    EXPECT_EQ(closed.outcome.status, UCS_ERR_CANCELED);
    say(other, "on");
    EXPECT_EQ(bystander.text(), "on");
}

class DirectedBetweenWorkers : public Directed {};
ON_PATHS(DirectedBetweenWorkers, transports_between_workers());

TEST_P(DirectedBetweenWorkers, ItFailsWhenThePeerEndsButNotBeforeItsMessagesAreTaken)
{
    Receive at_close(back, 2);
    Receive at_end(other_back, 2);

    say(ep, "last");
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_OK);
    EXPECT_EQ(wait(at_close.outcome), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(Receive(back, 1).text(), "last");
    EXPECT_EQ(Receive(back, 1).outcome.status, UCS_ERR_CONNECTION_RESET);
    EXPECT_FALSE(at_end.outcome.is_done());
    ASSERT_TRUE(crosses(other, receiver->worker, 0));
    EXPECT_EQ(wait(sender->start_close(other, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    EXPECT_EQ(wait(at_end.outcome), UCS_ERR_CONNECTION_RESET);
}

TEST_P(DirectedBetweenWorkers, AConnectThatCrossesAForcedCloseStillBringsTheMessagesFirst)
{
    if (GetParam().name != "sm") {
        GTEST_SKIP() << "only sm sends on a connection that has not been accepted";
    }
    receiver->is_paused = true;
    Receive posted(back, 1);

    say(ep, "last");
    EXPECT_EQ(wait(sender->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    progress_a_while();
    receiver->is_paused = false;
    EXPECT_EQ(posted.text(), "last");
    EXPECT_EQ(wait(Receive(back, 1).outcome), UCS_ERR_CONNECTION_RESET);
}

TEST_P(DirectedBetweenWorkers, AnEndpointGetsWhatCameBeforeItAndNothingOfAClosedOnes)
{
    ucp_ep_h third = sender->connect(receiver->address());
    ucp_tag_recv_info_t info{};

    say(ep, "stale");
    await_message(receiver->worker, 1);
    EXPECT_EQ(wait(receiver->start_close(back)), UCS_OK);
    say(third, "early");
    EXPECT_EQ(wait(sender->start_close(third)), UCS_OK);
    progress_a_while();
    EXPECT_EQ(ucpx_tag_message_sender(ucp_tag_probe_nb(receiver->worker, 1, FULL_MASK, 0, &info)),
              nullptr);
    EXPECT_EQ(Receive(receiver->connect(sender->address()), 1).text(), "early");
    EXPECT_EQ(receive(receiver->worker, 5, 1), "stale");
}

} // namespace
