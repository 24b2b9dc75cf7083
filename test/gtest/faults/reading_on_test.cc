// What a peer had sent before it heard of our close.
#include "../api/region.h"
#include "conversation.h"
#include "haste.h"

namespace {

class ReadingOn : public Pair {
protected:
    void SetUp() override {}

    void open_and_warm(Settings settings = {})
    {
        open({std::move(settings)});
        ASSERT_TRUE(crosses(ep, receiver->worker, 8));
        progress_a_while();
    }

    void send_while_receiver_computes(const std::function<void *()> &send)
    {
        receiver->is_paused = true;
        EXPECT_EQ(wait(send()), UCS_OK);
        receiver->is_paused = false;
    }

    Outcome &post_receive(std::string &room)
    {
        outcome.started(ucp_tag_recv_nbx(receiver->worker, room.data(), room.size(), 1, FULL_MASK,
                                         outcome.of_tag_receive().get()));
        return outcome;
    }

    ucs_status_t force_close()
    {
        return wait(receiver->start_close(back, UCP_EP_CLOSE_FLAG_FORCE));
    }

    Outcome outcome;
};
ON_PATHS(ReadingOn, (rdma_devices() != nullptr ? transports_between_workers()
                                               : std::vector<Path>{OVER_SM, OVER_TCP}));

TEST_P(ReadingOn, AForcedCloseKeepsUnreadMessagesAndPuts)
{
    open_and_warm();
    Region region(*receiver, ep, 8, false);
    const uint64_t word = 42;

    for (size_t size : {size_t{0}, size_t{8}, 20 * KiB}) {
        const std::string bytes = pattern(size);

        send_while_receiver_computes([&] { return start_send(ep, bytes, 1); });
    }
    send_while_receiver_computes(
        [&] { return ucp_put_nbx(ep, &word, 8, region.address, region.rkey, Param().get()); });
    EXPECT_EQ(force_close(), UCS_OK);
    for (size_t size : {size_t{0}, size_t{8}, 20 * KiB}) {
        EXPECT_TRUE(receive(receiver->worker, size, 1) == pattern(size));
    }
    progress_until([&] { return region.word<uint64_t>() == word; });
}

TEST_P(ReadingOn, ASenderThatHasNotHeardOfTheCloseLosesNothing)
{
    open_and_warm();
    sender->is_paused = true;
    EXPECT_EQ(force_close(), UCS_OK);
    progress_a_while();
    EXPECT_EQ(start_send(ep, "late", 1), nullptr);
    EXPECT_EQ(receive(receiver->worker, 4, 1), "late");
}

TEST_P(ReadingOn, ACloseThatTakesABufferBackLosesNoLateMessage)
{
    open_and_warm();
    const std::string bytes = pattern(MiB);
    void *send = start_send(back, bytes, 2);

    await_message(sender->worker, 2);
    sender->is_paused = true;
    EXPECT_EQ(force_close(), UCS_OK);
    EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
    EXPECT_EQ(start_send(ep, "late", 1), nullptr);
    EXPECT_EQ(receive(receiver->worker, 4, 1), "late");
}

TEST_P(ReadingOn, WhereKeysLastAForcedCloseStillTakesItsBufferBack)
{
    open_and_warm({{"IB_REVOKE_KEYS", "n"}, {"LOG_LEVEL", "fatal"}});
    const std::string bytes = pattern(MiB);
    std::string got(bytes.size(), '?');
    void *send = start_send(back, bytes, 2);

    await_message(sender->worker, 2);
    EXPECT_EQ(force_close(), UCS_OK);
    EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
    progress_a_while();
    EXPECT_NE(
        wait(ucp_tag_recv_nbx(sender->worker, got.data(), got.size(), 2, FULL_MASK, Param().get())),
        UCS_OK);
}

TEST_P(ReadingOn, AReceiveThatWaitsOnlyForDataThatHasLeftIsNotCancelled)
{
    open_and_warm({{"RNDV_THRESH", "1k"}, {"RNDV_SCHEME", "am"}});
    const std::string bytes = pattern(40 * KiB);
    std::string got(bytes.size(), '?');
    void *send = start_send(ep, bytes, 1);

    await_message(receiver->worker, 1);
    post_receive(got);
    send_while_receiver_computes([&] { return send; });
    EXPECT_EQ(force_close(), UCS_OK);
    EXPECT_EQ(outcome.status, UCS_OK);
    EXPECT_TRUE(got == bytes);
}

TEST_P(ReadingOn, AMessageWhoseSenderStopsHalfwayHoldsNeitherItsReceiveNorTheClose)
{
    open_and_warm({{"RNDV_THRESH", "inf"}, {"LOG_LEVEL", "fatal"}});
    const std::string bytes = pattern(15 * MiB / (rdma_devices() != nullptr ? 10 : 1));
    std::string got(bytes.size(), '?');
    void *send = start_send(ep, bytes, 1);

    sender->is_paused = true;
    post_receive(got);
    progress_until([&] { return got[0] == bytes[0]; });
    EXPECT_EQ(force_close(), UCS_OK);
    EXPECT_EQ(outcome.status, UCS_ERR_CANCELED);
    std::fill(got.begin(), got.end(), '!');
    sender->is_paused = false;
    wait(send);
    progress_a_while();
    EXPECT_EQ(got.find_first_not_of('!'), std::string::npos);
}

TEST_P(ReadingOn, ASenderWhoseMatchedMessageWasCutShortIsNotToldThatAllWentWell)
{
    open_and_warm({{"RNDV_THRESH", "1k"}, {"RNDV_SCHEME", "am"}, {"LOG_LEVEL", "fatal"}});
    const std::string bytes = pattern(40 * KiB);
    std::string got(bytes.size(), '?');
    void *send = start_send(ep, bytes, 1);

    await_message(receiver->worker, 1);
    sender->is_paused = true;
    post_receive(got);
    EXPECT_EQ(force_close(), UCS_OK);
    EXPECT_EQ(outcome.status, UCS_ERR_CANCELED);
    sender->is_paused = false;
    wait(send);
    progress_a_while();
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_ERR_CONNECTION_RESET);
}

TEST_P(ReadingOn, ACloseBeforeWeHaveSeenThePeerAcceptKeepsWhatItSent)
{
    if (rdma_devices() != nullptr) {
        GTEST_SKIP() << "over RDMA a server sends nothing until its client's end is open";
    }
    open_and_warm();
    Door door(*sender);

    for (uint32_t flags : {uint32_t{0}, uint32_t{UCP_EP_CLOSE_FLAG_FORCE}}) {
        ucp_ep_h client = receiver->create_ep(Door::to_dial(door.address), nullptr);

        progress_until([&] { return !door.requests.empty(); });
        ucp_ep_h server = sender->create_ep(door.to_accept_next(), nullptr);
        send_while_receiver_computes([&] { return start_send(server, "first", 1); });
        send_while_receiver_computes([&] { return sender->start_close(server); });
        EXPECT_EQ(wait(receiver->start_close(client, flags)), UCS_OK);
        EXPECT_EQ(receive(receiver->worker, 5, 1), "first");
    }
}

// The sender is still reading the closer's messages when it sends, and so has not met the goodbye.
TEST_P(ReadingOn, AConnectionMadeFromBothEndsIsReadUntilThePeerHasReallyEnded)
{
    const int COUNT = rdma_devices() == nullptr ? 200 : 40; // within ud's window
    Failure failure;

    open({});
    ucp_ep_h near = sender->connect(receiver->address(), &failure);
    ucp_ep_h far = receiver->connect(sender->address(), &failure);
    ASSERT_TRUE(crosses(near, receiver->worker, 8));
    progress_a_while();
    sender->is_paused = true;
    for (int i = 0; i < COUNT; i++) {
        require(wait(start_send(far, "", 2)));
    }
    EXPECT_EQ(wait(receiver->start_close(far, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    for (int sent = 0; sent < COUNT && failure.calls == 0; sent++) {
        usleep(5000); // the kernel's tick makes progress look at its sockets
        ucp_worker_progress(sender->worker);
        progress_a_while();
        if (start_send(near, "more", 1) == nullptr) {
            ASSERT_EQ(receive(receiver->worker, 4, 1), "more");
        }
    }
    for (int i = 0; i < COUNT; i++) {
        receive(sender->worker, 0, 2);
    }
}

TEST_P(ReadingOn, AListenersEndpointThatClosesFirstKeepsWhatItsClientSent)
{
    open_and_warm();
    Door door(*receiver);
    ucp_ep_h client = sender->create_ep(Door::to_dial(door.address), nullptr);

    progress_until([&] { return !door.requests.empty(); });
    ucp_ep_h server = receiver->create_ep(door.to_accept_next(), nullptr);
    ASSERT_TRUE(crosses(client, receiver->worker, 8));
    void *closing = receiver->start_close(server);
    EXPECT_EQ(start_send(client, "last", 1), nullptr);
    EXPECT_EQ(wait(sender->start_close(client)), UCS_OK);
    EXPECT_EQ(wait(closing), UCS_OK);
    EXPECT_EQ(receive(receiver->worker, 4, 1), "last");
}

} // namespace
