// Tagwire's additions for services: marks, stored active messages and the final close.
#include "fixture.h"

#include <ucp/api/ucpx.h>

// OpenUCX's library lacks these.
#pragma weak ucpx_tag_send_marked_nbx
#pragma weak ucpx_tag_recv_request_mark
#pragma weak ucpx_am_data_store
#pragma weak ucpx_worker_charge_budget
#pragma weak ucpx_ep_has_peer_closed

namespace {

class Service : public Pair {
protected:
    void SetUp() override { ONLY_TAGWIRE("calls of ucpx.h"); }
};
ON_PATHS(Service, transports_between_workers());

TEST_P(Service, AMarkTravelsWithItsMessage)
{
    open({});
    for (size_t size : {size_t{0}, size_t{8}, 300 * KiB}) {
        for (unsigned mark : {1, 0, int{UCPX_MAX_MARK}}) {
            std::string bytes = pattern(size);
            std::string got(size, '?');
            void *send = ucpx_tag_send_marked_nbx(ep, bytes.data(), size, 1, mark, Param().get());

            if (mark == 1) {
                await_message(receiver->worker, 1);
            }
            void *request = ucp_tag_recv_nbx(receiver->worker, got.data(), size, 1, FULL_MASK,
                                             Param().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get());
            progress_until([&] { return ucp_request_check_status(request) == UCS_OK; });
            EXPECT_EQ(ucpx_tag_recv_request_mark(request), mark);
            EXPECT_TRUE(wait(request) == UCS_OK && wait(send) == UCS_OK && got == bytes);
        }
    }
}

TEST_P(Service, StoredActiveMessagesCompleteTheirSendsWhileTheBudgetHasRoom)
{
    const std::string bytes = pattern(MiB);
    std::vector<void *> kept;
    std::vector<Outcome> sends(6);
    ucp_am_handler_param_t handler{};
    std::string got(bytes.size(), '?');

    open({{{"MAX_UNEXPECTED", "3m"}}});
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.arg = &kept;
    handler.cb = [](void *list, const void *, size_t, void *data, size_t,
                    const ucp_am_recv_param_t *) {
        static_cast<std::vector<void *> *>(list)->push_back(data);
        return UCS_INPROGRESS;
    };
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    for (Outcome &send : sends) {
        send.started(ucp_am_send_nbx(ep, 0, nullptr, 0, bytes.data(), bytes.size(),
                                     send.of_send().with_flags(UCP_AM_SEND_FLAG_RNDV).get()));
    }
    progress_until([&] { return kept.size() == sends.size(); });
    ucpx_worker_charge_budget(receiver->worker, MiB);
    for (void *data : kept) {
        ucpx_am_data_store(receiver->worker, data);
    }
    ucp_am_data_release(receiver->worker, kept[0]);
    EXPECT_EQ(wait(sends[2]), UCS_OK);
    progress_a_while();
    EXPECT_FALSE(sends[3].is_done());
    ucpx_worker_charge_budget(receiver->worker, -static_cast<ptrdiff_t>(MiB));
    for (size_t i = sends.size() - 1; i > 0; i--) {
        got.assign(got.size(), '?');
        require(wait(ucp_am_recv_data_nbx(receiver->worker, kept[i], got.data(), got.size(),
                                          Param().get())));
        EXPECT_TRUE(got == bytes && wait(sends[i]) == UCS_OK);
    }
    EXPECT_EQ(held_by(*receiver), 0);
}

TEST_P(Service, AFinalCloseDeliversAndEndsTheConnection)
{
    Failure failure;

    open({});
    ucp_ep_h closing = sender->connect(receiver->address());
    ucp_ep_h other = receiver->connect(sender->address(), &failure);
    require(wait(start_send(other, "unread", 2)));
    await_message(sender->worker, 2);
    require(wait(start_send(closing, "last", 1)));
    void *unfinished = ucp_tag_send_sync_nbx(closing, "", 0, 3, Param().get());
    EXPECT_FALSE(ucpx_ep_has_peer_closed(other));
    EXPECT_EQ(wait(sender->start_close(closing, UCPX_EP_CLOSE_FLAG_FINAL)), UCS_OK);
    EXPECT_NE(wait(unfinished), UCS_OK);
    EXPECT_EQ(held_by(*sender), 0);
    progress_until([&] { return failure.calls > 0; });
    EXPECT_TRUE(ucpx_ep_has_peer_closed(other));
    EXPECT_EQ(receive(receiver->worker, 4, 1), "last");
    EXPECT_EQ(receive(receiver->worker, 4, 3), "");
}

} // namespace
