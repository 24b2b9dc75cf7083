// Closing at the worst moments.
#include "../api/process.h"
#include "conversation.h"

#include <poll.h>

namespace {

const std::string SHORT = pattern(100, 1);
const std::string LONG = pattern((rdma_devices() == nullptr ? 600 : 100) * KiB, 2);

// One end of a connection, with requests of each kind under way.
struct End {
    End(Peer &own_peer, ucp_ep_params_t params) : peer(own_peer)
    {
        ep = peer.create_ep(params, &failure);
    }

    void post(ucp_tag_t tag)
    {
        sends[0].started(
            ucp_tag_send_nbx(ep, SHORT.data(), SHORT.size(), tag, sends[0].of_send().get()));
        sends[1].started(
            ucp_tag_send_nbx(ep, LONG.data(), LONG.size(), tag, sends[1].of_send().get()));
        sends[2].started(
            ucp_stream_send_nbx(ep, LONG.data(), LONG.size(), sends[2].of_send().get()));
        sends[3].started(ucp_ep_flush_nbx(ep, sends[3].of_send().get()));
        for (int i : {0, 1}) {
            receives[i].started(ucp_tag_recv_nbx(peer.worker, got[i].data(), got[i].size(), tag,
                                                 FULL_MASK, receives[i].of_tag_receive().get()));
        }
    }

    // The sends must have ended by the time that the close has.
    ucs_status_t await_close(ucs_status_ptr_t closing)
    {
        ucs_status_t status = wait(closing);

        EXPECT_TRUE(std::all_of(sends.begin(), sends.end(), std::mem_fn(&Outcome::is_done)));
        return status;
    }

    // How many messages have arrived, all of them intact. Gives up on those that have not begun to.
    int count_received()
    {
        int count = 0;

        for (int i : {0, 1}) {
            if (!receives[i].is_done()) {
                ucp_request_cancel(peer.worker, receives[i].request);
            }
            if (wait(receives[i]) == UCS_OK) {
                EXPECT_TRUE(got[i] == (i == 0 ? SHORT : LONG));
                count++;
            }
        }
        return count;
    }

    Peer &peer;
    ucp_ep_h ep = nullptr;
    Failure failure;
    std::array<Outcome, 4> sends;
    std::array<Outcome, 2> receives;
    std::array<std::string, 2> got{std::string(SHORT.size(), '?'), std::string(LONG.size(), '?')};
};

class Close : public Pair {
protected:
    void meet(Meeting meeting)
    {
        if (meeting == Meeting::AT_LISTENER) {
            Door door(*receiver);

            near = std::make_unique<End>(*sender, Door::to_dial(door.address));
            progress_until([&] { return !door.requests.empty(); });
            far = std::make_unique<End>(*receiver, door.to_accept_next());
            return;
        }
        for (auto [end, from, to] :
             {std::tuple(&near, sender, receiver), std::tuple(&far, receiver, sender)}) {
            std::string address = to->address();

            *end = std::make_unique<End>(
                *from, ucp_ep_params_t{UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                       reinterpret_cast<const ucp_address_t *>(address.data())});
        }
    }

    // Both close after `steps`. False if nothing was left to happen by then.
    bool close_both(Meeting meeting, uint32_t near_flags, uint32_t far_flags, unsigned steps)
    {
        SCOPED_TRACE("after " + std::to_string(steps) + " steps");
        meet(meeting);
        near->post(++tag);
        far->post(tag);
        bool is_moving = take_steps(*sender, *receiver, steps, CALLS_TO_CONNECT);
        void *closings[] = {sender->start_close(near->ep, near_flags),
                            receiver->start_close(far->ep, far_flags)};
        ucs_status_t results[] = {near->await_close(closings[0]), far->await_close(closings[1])};

        bool is_graceful = near_flags == 0 && far_flags == 0;

        for (auto [other, result, flags] : {std::tuple(far.get(), results[0], near_flags),
                                            std::tuple(near.get(), results[1], far_flags)}) {
            // At a listener, the first close to finish ends the connection for both.
            bool may_fail = flags == 0 && (!is_graceful || meeting == Meeting::AT_LISTENER);

            EXPECT_TRUE(result == UCS_OK || may_fail) << result;
            if (is_graceful && result == UCS_OK) {
                EXPECT_EQ(wait(other->receives[0]), UCS_OK);
                EXPECT_EQ(wait(other->receives[1]), UCS_OK);
            }
            other->count_received();
        }
        EXPECT_TRUE(results[0] == UCS_OK || results[1] == UCS_OK);
        return is_moving && !HasFailure();
    }

    void close_both_at_each_step(Meeting meeting, uint32_t near_flags, uint32_t far_flags)
    {
        for (unsigned steps = 0; close_both(meeting, near_flags, far_flags, steps);) {
            steps += rdma_devices() == nullptr ? 1 : 1 + steps;
        }
    }

    std::unique_ptr<End> near;
    std::unique_ptr<End> far;
    ucp_tag_t tag = 0;
};
ON_PATHS(Close, conversation_paths(transports_between_workers()));

TEST_P(Close, BothSidesAtOnceDeliverAllThatTheyReportAsSent)
{
    EXPECT_EQ(log_of([&] {
                  close_both_at_each_step(Meeting::BY_ADDRESS, 0, 0);
                  close_both_at_each_step(Meeting::AT_LISTENER, 0, 0);
              }),
              "");
}

TEST_P(Close, BothSidesAtOnceEndEveryRequestWhenOneOrBothForce)
{
    open({{{"LOG_LEVEL", "fatal"}}});
    for (Meeting meeting : {Meeting::BY_ADDRESS, Meeting::AT_LISTENER}) {
        close_both_at_each_step(meeting, UCP_EP_CLOSE_FLAG_FORCE, 0);
        close_both_at_each_step(meeting, 0, UCP_EP_CLOSE_FLAG_FORCE);
        close_both_at_each_step(meeting, UCP_EP_CLOSE_FLAG_FORCE, UCP_EP_CLOSE_FLAG_FORCE);
    }
}

// Each has a function of the test run inside one kind of callback on the receiver.
class CloseFromCallback : public Close {
protected:
    static void run(void *self) { static_cast<CloseFromCallback *>(self)->action(); }

    Param callback()
    {
        Param param;

        param.user_data = this;
        return param.with(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
    }

    void check(const std::function<void()> &trigger)
    {
        for (uint32_t flags : {0U, uint32_t{UCP_EP_CLOSE_FLAG_FORCE}}) {
            void *closing = nullptr;
            int calls = 0;

            action = [&] {
                calls++;
                closing = receiver->start_close(far->ep, flags);
            };
            meet(Meeting::AT_LISTENER);
            near->post(++tag);
            far->post(tag);
            trigger();
            progress_until([&] { return calls > 0; });
            EXPECT_NE(far->await_close(closing), UCS_ERR_TIMED_OUT);
            if (near->ep != nullptr) {
                progress_until([&] { return near->failure.calls > 0; });
                near->await_close(sender->start_close(near->ep));
                EXPECT_TRUE(near->count_received() == 2 || flags != 0);
            }
            near->count_received();
            far->count_received();
            EXPECT_EQ(calls, 1);
        }
    }

    std::function<void()> action;
    char byte = 0;
    size_t length = 0;
};
ON_PATHS(CloseFromCallback, conversation_paths(transports_between_workers()));

TEST_P(CloseFromCallback, OfASend)
{
    check([&] {
        Param param = callback();

        param.cb.send = [](void *request, ucs_status_t, void *self) {
            ucp_request_free(request);
            run(self);
        };
        ucp_tag_send_sync_nbx(far->ep, nullptr, 0, 0, &param);
        receive(sender->worker, 0, 0);
    });
}

TEST_P(CloseFromCallback, OfATaggedReceive)
{
    check([&] {
        Param param = callback();

        param.cb.recv = [](void *request, ucs_status_t, const ucp_tag_recv_info_t *, void *self) {
            ucp_request_free(request);
            run(self);
        };
        ucp_tag_recv_nbx(receiver->worker, nullptr, 0, 0, FULL_MASK, &param);
        wait(start_send(near->ep, "", 0));
    });
}

TEST_P(CloseFromCallback, OfAStreamReceiveWithMoreBytesBehindIt)
{
    check([&] {
        Param param = callback();

        param.cb.recv_stream = [](void *request, ucs_status_t, size_t, void *self) {
            ucp_request_free(request);
            run(self);
        };
        ucp_stream_recv_nbx(far->ep, &byte, 1, &length, &param);
    });
}

TEST_P(CloseFromCallback, OfAnActiveMessage)
{
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
            UCP_AM_HANDLER_PARAM_FIELD_ARG,
        1, 0,
        [](void *self, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) {
            run(self);
            return UCS_OK;
        },
        this};

    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    check([&] {
        wait(ucp_am_send_nbx(near->ep, 1, nullptr, 0, LONG.data(), LONG.size(), Param().get()));
    });
}

TEST_P(CloseFromCallback, OfAFailure)
{
    check([&] {
        ucp_ep_params_t params{UCP_EP_PARAM_FIELD_ERR_HANDLER};

        params.err_handler = {[](void *self, ucp_ep_h, ucs_status_t) { run(self); }, this};
        EXPECT_EQ(ucp_ep_modify_nb(far->ep, &params), nullptr);
        wait(near->sends[0]);
        near->await_close(
            sender->start_close(std::exchange(near->ep, nullptr), UCP_EP_CLOSE_FLAG_FORCE));
    });
}

class CloseAcrossProcesses : public TwoProcesses {
protected:
    // The child answers one message, and does the rest when it is let go on.
    void start_and_stop(const std::function<void()> &rest, const Settings &settings)
    {
        int status = 0;

        start(
            [&] {
                receive(peer->worker, 0, 1);
                EXPECT_EQ(wait(ucp_tag_send_sync_nbx(ep, nullptr, 0, 1, Param().get())), UCS_OK);
                raise(SIGSTOP);
                log_of([&] {
                    rest();
                    peer.reset();
                });
            },
            nullptr, settings);
        EXPECT_EQ(wait(start_send(ep, "", 1)), UCS_OK);
        receive(peer->worker, 0, 1);
        progress_until([&] { return waitpid(child, &status, WNOHANG | WUNTRACED) == child; });
        ASSERT_TRUE(WIFSTOPPED(status));
    }

    void await_end()
    {
        char byte = 0;
        size_t length = 0;

        EXPECT_EQ(wait(ucp_stream_recv_nbx(ep, &byte, 1, &length, Param().get())),
                  UCS_ERR_CONNECTION_RESET);
    }

    void TearDown() override
    {
        if (child > 0) {
            kill(child, SIGCONT);
        }
        TwoProcesses::TearDown();
    }

    const Settings brief = {{"CLOSE_TIMEOUT", "30ms"}, {"RNDV_THRESH", "64k"}};
};
ON_PATHS(CloseAcrossProcesses, transports_between_workers());

TEST_P(CloseAcrossProcesses, AForcedCloseDoesNotWaitForAStoppedPeer)
{
    start_and_stop([&] { await_end(); }, brief);
    void *send = start_send(ep, LONG, 2);
    log_of([&] {
        EXPECT_EQ(wait(peer->start_close(ep, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
        EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
    });
}

TEST_P(CloseAcrossProcesses, AGracefulCloseGivesUpOnAStoppedPeer)
{
    start_and_stop([&] { await_end(); }, brief);
    void *send = start_send(ep, LONG, 2);
    EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(wait(peer->start_close(ep)), UCS_ERR_TIMED_OUT); }),
                    "bytes undelivered");
    EXPECT_EQ(wait(send), UCS_ERR_TIMED_OUT);
}

TEST_P(CloseAcrossProcesses, AStoppedPeerLaterGetsWhatAClosedEndpointSent)
{
    if (GetParam().name == "ud" || GetParam().name == "dc") {
        GTEST_SKIP() << "only the peer's process acknowledges, on ud and in the double of dc";
    }
    start_and_stop([&] { EXPECT_TRUE(receive(peer->worker, SHORT.size(), 2) == SHORT); }, {});
    EXPECT_EQ(log_of([&] {
                  EXPECT_EQ(wait(start_send(ep, SHORT, 2)), UCS_OK);
                  EXPECT_EQ(wait(peer->start_close(ep)), UCS_OK);
                  peer.reset();
              }),
              "");
}

TEST_P(CloseAcrossProcesses, AllArrivesAtASlowReaderFromASenderThatClosesAndExits)
{
    const int count = rdma_devices() == nullptr ? 60 : 9;
    const size_t lengths[] = {8, 30 * KiB, LONG.size()};

    start(
        [&] {
            std::deque<std::string> messages;

            for (int i = 0; i < count; i++) {
                void *send = start_send(ep, messages.emplace_back(pattern(lengths[i % 3], i)), 1);

                if (UCS_PTR_IS_PTR(send)) {
                    ucp_request_free(send);
                }
            }
            EXPECT_EQ(wait(peer->start_close(ep)), UCS_OK);
            end_child(HasFailure() ? 1 : 0); // without destroying its worker
        },
        nullptr, {{"CLOSE_TIMEOUT", "inf"}});
    for (int i = 0; i < count; i++) {
        poll(nullptr, 0, 1);
        ASSERT_TRUE(receive(peer->worker, LONG.size(), 1) == pattern(lengths[i % 3], i)) << i;
    }
    EXPECT_EQ(log_of([&] { EXPECT_EQ(join(), 0); }), "");
    peer->close_all();
}

} // namespace
