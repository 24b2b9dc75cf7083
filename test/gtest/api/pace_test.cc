// Where the library adapts to the traffic or to the machine, and what must hold all the same.
#include "region.h"

#include <ctime>

class PaceOverSm : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("the sizes of sm's rings and protocols");
        NEEDS_SINGLE_COPY();
        open({});
        ASSERT_TRUE(crosses(ep, receiver->worker, 0) && crosses(back, sender->worker, 0));
    }
};
ON_PATHS(PaceOverSm, (std::vector<Path>{{"sm", {{"TLS", "sm"}}}}));

// Calls for help that a busy peer has left unread let it take any chunk later.
TEST_P(PaceOverSm, AGetIsWholeWhicheverChunksThePeerTakes)
{
    Region region(*receiver, ep, 2 * MiB, false);
    std::string bytes = pattern(MiB), got(MiB, '\0');
    auto get = [&](size_t length) {
        return ucp_get_nbx(ep, got.data(), length, region.address, region.rkey, Param().get());
    };

    bytes.copy(region.bytes, MiB);
    receiver->is_paused = true;
    for (size_t length : {MiB, MiB, MiB, MiB, 4 * KiB}) {
        ASSERT_EQ(wait(get(length)), UCS_OK);
    }
    got.assign(MiB, '\0');
    void *whole = get(MiB);
    // The first progress call then offers the get's chunks, and spends itself on this.
    void *put =
        ucp_put_nbx(ep, bytes.data(), MiB / 4, region.address + MiB, region.rkey, Param().get());
    ucp_worker_progress(sender->worker);
    for (int i = 0; i < 10; i++) {
        ucp_worker_progress(receiver->worker);
    }
    receiver->is_paused = false;
    EXPECT_EQ(wait(whole), UCS_OK);
    EXPECT_EQ(wait(put), UCS_OK);
    EXPECT_TRUE(got == bytes);
}

// The receiver has copied a long message, and the way back has no room for it to say so.
class UnconfirmedGet : public PaceOverSm {
protected:
    void SetUp() override
    {
        PaceOverSm::SetUp();
        if (IsSkipped()) {
            return;
        }
        sent = start_send(ep, bytes, 1);
        sender->is_paused = true;
        for (void *&blocker : blockers) {
            blocker = start_send(back, nothing, 2);
        }
        received.started(ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 1, FULL_MASK,
                                          received.of_tag_receive().get()));
        progress_until([&] { return got == bytes; });
    }

    std::string bytes = pattern(MiB), got = std::string(MiB, '\0'), nothing;
    std::vector<void *> blockers = std::vector<void *>(1000);
    void *sent = nullptr;
    Outcome received;
};
ON_PATHS(UnconfirmedGet, (std::vector<Path>{{"sm", {{"TLS", "sm"}}}}));

TEST_P(UnconfirmedGet, EndsItsSendThoughTheReceiverStopsAsSoonAsItCan)
{
    sender->is_paused = false;
    repeat_until([&] { return received.is_done(); }, progress_all);
    receiver->is_paused = true;
    EXPECT_EQ(wait(sent), UCS_OK);
    receiver->is_paused = false;
    for (void *blocker : blockers) {
        EXPECT_EQ(wait(blocker), UCS_OK);
        receive(sender->worker, 0, 2);
    }
}

TEST_P(UnconfirmedGet, SucceedsThoughItsEndpointEnds)
{
    EXPECT_EQ(wait(receiver->start_close(back, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
    EXPECT_EQ(wait(received), UCS_OK);
    sender->is_paused = false;
    EXPECT_EQ(wait(sent), UCS_ERR_CONNECTION_RESET);
    for (void *blocker : blockers) {
        wait(blocker);
    }
}

class PaceOverTcp : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("gathered sends");
        open({});
        ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    }

    // Whether the first of them waited for company.
    bool send_in_a_row(size_t count)
    {
        std::vector<void *> sends(count);
        std::string nothing;

        for (void *&send : sends) {
            send = start_send(ep, nothing, 1);
        }
        for (void *send : sends) {
            EXPECT_EQ(wait(send), UCS_OK);
            receive(receiver->worker, 0, 1);
        }
        progress_all();
        return UCS_PTR_IS_PTR(sends[0]);
    }
};
ON_PATHS(PaceOverTcp, (std::vector<Path>{{"tcp", {{"TLS", "tcp"}}}}));

TEST_P(PaceOverTcp, OnlyTheSendRightAfterABurstWaitsForCompany)
{
    repeat_until([&] { return send_in_a_row(1); }, [&] { send_in_a_row(8); });
    EXPECT_FALSE(send_in_a_row(1));
}

TEST_P(PaceOverTcp, ABurstIsSoonForgotten)
{
    send_in_a_row(8);
    usleep(30000); // the time itself is what is tested: 11 ms, and a tick of the clock
    EXPECT_FALSE(send_in_a_row(1));
}
