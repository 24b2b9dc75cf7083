// Requests that move to another buffer, so that the caller has its own back.
#include "region.h"

#include <ucp/api/ucpx.h>

// OpenUCX's library lacks it.
#pragma weak ucpx_request_move_buffer
#pragma weak ucpx_request_withdraw

namespace {

// Each test moves its request after more and more progress calls, until it is too late to.
class Move : public Pair {
protected:
    void SetUp() override
    {
        ONLY_TAGWIRE("ucpx_request_move_buffer");
        Pair::SetUp();
        ASSERT_TRUE(crosses(ep, receiver->worker, 1));
    }

    // False if the request has completed first.
    static bool move_after(int calls, void *request, std::string &to, size_t *done)
    {
        bool has_moved = false;

        for (int call = 0; call < calls; call++) {
            progress_all();
        }
        progress_until([&] {
            return !UCS_PTR_IS_PTR(request) ||
                   ucp_request_check_status(request) != UCS_INPROGRESS ||
                   (has_moved = ucpx_request_move_buffer(request, to.data(), done) == UCS_OK);
        });
        return has_moved;
    }

    void check_moved_read(const std::function<void *(const std::string &)> &start,
                          const std::function<std::string()> &result)
    {
        for (int calls : CALLS) {
            std::string own = bytes;
            std::string spare = bytes;
            void *request = start(own);
            size_t done = 0;

            move_after(calls, request, spare, &done);
            own.assign(own.size(), '!');
            EXPECT_TRUE(result() == bytes) << calls;
            EXPECT_EQ(wait(request), UCS_OK);
        }
    }

    void check_moved_write(const std::function<void *(std::string &)> &start)
    {
        for (int calls : CALLS) {
            std::string own(bytes.size(), '?');
            std::string spare = own;
            void *request = start(own);
            size_t done = 0;

            if (!move_after(calls, request, spare, &done)) {
                done = own.size();
            }
            spare.replace(0, done, own, 0, done);
            own.assign(own.size(), '!');
            EXPECT_EQ(wait(request), UCS_OK);
            EXPECT_TRUE(spare == bytes) << calls;
            EXPECT_EQ(std::count(own.begin(), own.end(), '!'), own.size()) << calls;
        }
    }

    static constexpr int CALLS[] = {0, 1, 2, 3, 6};
    const std::string bytes = pattern(GetParam().name.find("tcp") == 0 ? 8 * MiB : MiB);
};
ON_PATHS(Move, transports_and_protocols());

TEST_P(Move, ASendThatIsNotMatchedYet)
{
    check_moved_read([&](const std::string &own) { return start_send(ep, own, 1); },
                     [&] { return receive(receiver->worker, bytes.size(), 1); });
}

TEST_P(Move, ASendThatIsBeingReceived)
{
    std::string got;
    void *receiving = nullptr;

    check_moved_read(
        [&](const std::string &own) {
            got.assign(own.size(), '?');
            receiving = ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 1, FULL_MASK,
                                         Param().get());
            return start_send(ep, own, 1);
        },
        [&] {
            require(wait(receiving));
            return got;
        });
}

TEST_P(Move, AWithdrawnSendArrivesWholeOrNotAtAll)
{
    for (int calls : CALLS) {
        std::string own = bytes;
        std::string got(bytes.size(), '?');
        void *receiving =
            ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 1, FULL_MASK, Param().get());
        void *sending = start_send(ep, own, 1);
        ucs_status_t answer = UCS_INPROGRESS;

        for (int call = 0; call < calls; call++) {
            progress_all();
        }
        progress_until([&] {
            return !UCS_PTR_IS_PTR(sending) ||
                   ucp_request_check_status(sending) != UCS_INPROGRESS ||
                   (answer = ucpx_request_withdraw(sending)) != UCS_INPROGRESS;
        });
        if (answer == UCS_OK) {
            own.assign(own.size(), '!');
        }
        const ucs_status_t received = wait(receiving);

        EXPECT_TRUE(received == UCS_OK ? got == bytes : received == UCS_ERR_NO_MESSAGE) << calls;
        EXPECT_EQ(wait(sending), received == UCS_OK ? UCS_OK : UCS_ERR_CANCELED) << calls;
    }
    EXPECT_TRUE(crosses(ep, receiver->worker, bytes.size()));
}

TEST_P(Move, AReceive)
{
    std::vector<void *> sends;

    check_moved_write([&](std::string &own) {
        sends.push_back(start_send(ep, bytes, 1));
        if (sends.size() % 2 == 0) {
            await_message(receiver->worker, 1);
        }
        return ucp_tag_recv_nbx(receiver->worker, own.data(), own.size(), 1, FULL_MASK,
                                Param().get());
    });
    for (void *send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Move, APutAndAGet)
{
    Region region(*receiver, ep, bytes.size(), false);

    check_moved_read(
        [&](const std::string &own) {
            std::fill_n(region.bytes, own.size(), '?');
            return ucp_put_nbx(ep, own.data(), own.size(), region.address, region.rkey,
                               Param().get());
        },
        [&] {
            require(wait(ucp_ep_flush_nbx(ep, Param().get())));
            return std::string(region.bytes, bytes.size());
        });
    check_moved_write([&](std::string &own) {
        return ucp_get_nbx(ep, own.data(), own.size(), region.address, region.rkey, Param().get());
    });
}

} // namespace
