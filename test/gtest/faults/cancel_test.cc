// Both workers go one progress call at a time, and a request is cancelled after each in turn.
#include "../api/region.h"
#include "../cpu_double.h"
#include "conversation.h"

namespace {

enum class Service { TAG, SYNCHRONOUS, STREAM, AM };
enum class Receive { BEFORE_THE_SEND, WITH_THE_CANCEL, AFTER_THE_CANCEL };

struct Transfer {
    std::string bytes;
    Outcome outcome;
};

class Cancel : public Pair {
protected:
    void SetUp() override
    {
        ucp_am_handler_param_t handler{
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            1, UCP_AM_FLAG_PERSISTENT_DATA, on_active_message, this};

        open({});
        require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    }

    static ucs_status_t on_active_message(void *self, const void *, size_t, void *data, size_t,
                                          const ucp_am_recv_param_t *)
    {
        static_cast<Cancel *>(self)->kept.push_back(data);
        static_cast<Cancel *>(self)->fetch_kept();
        return UCS_INPROGRESS;
    }

    void fetch_kept()
    {
        for (; !kept.empty() && !fetches.empty(); kept.pop_front(), fetches.pop_front()) {
            auto &[bytes, outcome] = *fetches.front();

            outcome.started(ucp_am_recv_data_nbx(receiver->worker, kept.front(), bytes.data(),
                                                 bytes.size(), outcome.of_receive().get()));
        }
    }

    void send(const std::string &bytes, Outcome &outcome)
    {
        Param param = outcome.of_send();

        outcome.started(
            service == Service::TAG ? ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), 1, &param)
            : service == Service::SYNCHRONOUS
                ? ucp_tag_send_sync_nbx(ep, bytes.data(), bytes.size(), 1, &param)
            : service == Service::STREAM
                ? ucp_stream_send_nbx(ep, bytes.data(), bytes.size(), &param)
                : ucp_am_send_nbx(ep, 1, nullptr, 0, bytes.data(), bytes.size(), &param));
    }

    void expect(Transfer &transfer)
    {
        auto &[bytes, outcome] = transfer;

        bytes.assign(messages[0].size(), '?');
        if (service == Service::AM) {
            fetches.push_back(&transfer);
            fetch_kept();
        } else if (service == Service::STREAM) {
            outcome.started(ucp_stream_recv_nbx(
                back, bytes.data(), bytes.size(), &outcome.info.length,
                outcome.of_receive().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get()));
        } else {
            outcome.started(ucp_tag_recv_nbx(receiver->worker, bytes.data(), bytes.size(), 1,
                                             FULL_MASK, outcome.of_tag_receive().get()));
        }
    }

    static void cancel(Peer &peer, const Outcome &outcome)
    {
        // A second cancel must change nothing.
        for (int i = 0; i < 2 && !outcome.is_done() && outcome.request != nullptr; i++) {
            ucp_request_cancel(peer.worker, outcome.request);
        }
    }

    // Counts it, and is true if it was cancelled.
    bool await(const Outcome &outcome)
    {
        ucs_status_t status = wait(outcome);

        EXPECT_TRUE(status == UCS_OK || status == UCS_ERR_CANCELED) << status;
        (status == UCS_OK ? finished : cancelled)++;
        return status != UCS_OK;
    }

    // Cancels the last of `count` sends. False if nothing was left to happen by then.
    bool cancel_send(size_t count, Receive when, unsigned steps, unsigned patience = 32)
    {
        std::vector<Outcome> sends(count + 1);
        std::vector<Transfer> receives(count + 1);
        auto expect_if = [&](Receive now) {
            for (size_t i = 0; i < count && now == when; i++) {
                expect(receives[i]);
            }
        };

        expect_if(Receive::BEFORE_THE_SEND);
        for (size_t i = 0; i < count; i++) {
            send(messages[i], sends[i]);
        }
        bool is_moving = take_steps(*sender, *receiver, steps, patience);
        cancel(*sender, sends[count - 1]);
        expect_if(Receive::WITH_THE_CANCEL);
        if (when == Receive::AFTER_THE_CANCEL && service != Service::AM) {
            wait(sends[count - 1]); // it must not need a receive; a handler has matched its own
        }
        expect_if(Receive::AFTER_THE_CANCEL);
        size_t delivered = count - await(sends[count - 1]);

        // What the receiver gets next shows whether it was delivered after all.
        send(messages[2], sends[count]);
        if (delivered == count) {
            expect(receives[count]);
        }
        for (size_t i = 0; i <= delivered; i++) {
            EXPECT_EQ(wait(receives[i].outcome), UCS_OK);
            EXPECT_TRUE(receives[i].bytes == messages[i < delivered ? i : 2]) << i;
            EXPECT_EQ(wait(sends[i < delivered ? i : count]), UCS_OK);
        }
        return is_moving;
    }

    bool cancel_receive(bool is_expected, unsigned steps)
    {
        Transfer first;
        Transfer second;
        Outcome sent;

        if (is_expected) {
            expect(first);
        }
        send(messages[0], sent);
        bool is_moving = take_steps(*sender, *receiver, steps);
        if (!is_expected) {
            expect(first);
        }
        cancel(*receiver, first.outcome);
        if (await(first.outcome)) {
            expect(second);
            EXPECT_EQ(wait(second.outcome), UCS_OK);
            EXPECT_TRUE(first.bytes == std::string(first.bytes.size(), '?'));
            first.bytes = second.bytes;
        }
        EXPECT_TRUE(first.bytes == messages[0]);
        EXPECT_EQ(wait(sent), UCS_OK);
        return is_moving;
    }

    void use_length(size_t length)
    {
        messages = {pattern(length, 0), pattern(length, 1), pattern(length, 2)};
    }

    static void at_each_step(const std::function<bool(unsigned steps)> &attempt)
    {
        bool is_moving = true;

        for (unsigned steps = 0; is_moving && !HasFailure(); steps++) {
            SCOPED_TRACE("after " + std::to_string(steps) + " steps");
            is_moving = attempt(steps);
        }
    }

    void for_each_service_and_length(const std::function<void()> &action)
    {
        EXPECT_TRUE(crosses(ep, receiver->worker, 0));
        if (transport_of(ep) == "sm") {
            cpu_double_assume(ep, false);
        }
        // The long one fills a ring's short lap and spends the first credit.
        for (size_t length : {size_t{100}, (rdma_devices() == nullptr ? 300 : 20) * KiB}) {
            use_length(length);
            for (Service each :
                 {Service::TAG, Service::SYNCHRONOUS, Service::STREAM, Service::AM}) {
                SCOPED_TRACE(testing::Message()
                             << "service " << static_cast<int>(each) << ", length " << length);
                service = each;
                action();
            }
        }
        EXPECT_GT(cancelled, 0U);
        EXPECT_GT(finished, 0U);
    }

    Service service = Service::TAG;
    std::array<std::string, 3> messages;
    std::deque<void *> kept;
    std::deque<Transfer *> fetches;
    unsigned cancelled = 0;
    unsigned finished = 0;
};
ON_PATHS(Cancel, transports());

class CancelProtocol : public Cancel {};
ON_PATHS(CancelProtocol, transports_and_protocols());

TEST_P(CancelProtocol, ASendIsDeliveredUnlessItIsReportedAsCancelled)
{
    for_each_service_and_length([&] {
        for (Receive when :
             {Receive::BEFORE_THE_SEND, Receive::WITH_THE_CANCEL, Receive::AFTER_THE_CANCEL}) {
            for (size_t count : {1, 2}) {
                at_each_step([&](unsigned steps) { return cancel_send(count, when, steps); });
            }
        }
    });
}

TEST_P(CancelProtocol, ACancelledReceiveLeavesItsMessageToTheNext)
{
    for_each_service_and_length([&] {
        for (bool is_expected : {true, false}) {
            at_each_step([&](unsigned steps) { return cancel_receive(is_expected, steps); });
        }
    });
}

TEST_P(Cancel, ASendMayBeCancelledAtEachStepOfTheConnect)
{
    use_length(100);
    service = Service::SYNCHRONOUS;
    at_each_step([&](unsigned steps) {
        ep = sender->connect(receiver->address());
        return cancel_send(1, Receive::AFTER_THE_CANCEL, steps, CALLS_TO_CONNECT);
    });
    EXPECT_EQ(finished, 0U);
}

TEST_P(Cancel, ACancelledPutOrGetMovesNothing)
{
    use_length((rdma_devices() == nullptr ? 300 : 20) * KiB);
    std::string target = messages[0];
    Region region(*receiver, ep, target.size(), false, READ_WRITE, target.data());

    for (bool is_put : {true, false}) {
        at_each_step([&](unsigned steps) {
            std::string local = messages[1];
            Outcome ahead;
            Outcome access;

            messages[0].copy(target.data(), target.size());
            send(messages[2], ahead);
            access.started(is_put ? ucp_put_nbx(ep, local.data(), local.size(), region.address,
                                                region.rkey, access.of_send().get())
                                  : ucp_get_nbx(ep, local.data(), local.size(), region.address,
                                                region.rkey, access.of_send().get()));
            bool is_moving = take_steps(*sender, *receiver, steps);
            cancel(*sender, access);
            EXPECT_TRUE(receive(receiver->worker, target.size(), 1) == messages[2]);
            bool has_moved = !await(access);
            EXPECT_EQ(wait(ahead), UCS_OK);
            EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
            EXPECT_TRUE(target == messages[is_put && has_moved]);
            EXPECT_TRUE(local == messages[is_put || !has_moved]);
            return is_moving;
        });
    }
    EXPECT_GT(finished, 0U);
}

} // namespace
