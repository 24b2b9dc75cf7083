// The automatic budget, on a double of a host with little memory.
#include "haste.h"

#include <ucp/api/ucpx.h>

namespace {

class AutoBudget : public HastyPair {
protected:
    static constexpr size_t USUAL = 2 * MiB;
    static constexpr size_t CAP = 16 * MiB;
    static constexpr size_t ON_ITS_WAY = 640 * KiB;
    static constexpr size_t BACKLOG = 3 * USUAL / KiB; // messages

    // A worker takes half of the memory that it finds at first, and looks again for each raise.
    void SetUp() override
    {
        call_double_set_memory(2 * USUAL);
        open_with({});
        call_double_set_memory(2 * CAP);
    }

    void send_blocking(size_t count, const std::function<void *()> &send)
    {
        for (size_t i = 0; i < count; i++) {
            require(wait(send()));
            progress_all();
        }
    }

    void *send_piece() const { return start_send(ep, piece, 1); }

    void receive_pieces(size_t count)
    {
        for (size_t i = 0; i < count; i++) {
            ASSERT_TRUE(receive(receiver->worker, KiB, 1) == piece);
        }
    }

    Outcome &await_last_word()
    {
        last.started(ucp_tag_recv_nbx(receiver->worker, nullptr, 0, 2, FULL_MASK,
                                      last.of_tag_receive().get()));
        return last;
    }

    void say_last_word()
    {
        EXPECT_EQ(wait(ucp_tag_send_nbx(ep, nullptr, 0, 2, Param().get())), UCS_OK);
        EXPECT_EQ(wait(last), UCS_OK);
    }

    const std::string piece = pattern(KiB);
    Outcome last;
};
ON_PATHS(AutoBudget, (std::vector<Path>{OVER_SM, OVER_TCP, OVER_SELF}));

TEST_P(AutoBudget, GivesWayToAReceiverThatWaitsForATagBehindTheBacklog)
{
    std::string bytes;
    size_t number = 0;

    await_last_word();
    EXPECT_EQ(log_of([&] {
                  send_blocking(BACKLOG,
                                [&] { return start_send(ep, bytes = pattern(KiB, number++), 1); });
              }),
              "");
    say_last_word();
    for (number = 0; number < BACKLOG; number++) {
        ASSERT_TRUE(receive(receiver->worker, KiB, 1) == pattern(KiB, number));
    }
}

TEST_P(AutoBudget, GivesWayToAReceiverThatWaitsOutsideTheLibrary)
{
    send_blocking(BACKLOG, [&] { return send_piece(); });
    receive_pieces(BACKLOG);
    EXPECT_EQ(held_by(*receiver), 0U);
}

TEST_P(AutoBudget, GivesWayToAnUnreadStream)
{
    std::string got(BACKLOG * KiB, '?');

    await_last_word();
    send_blocking(BACKLOG,
                  [&] { return ucp_stream_send_nbx(ep, piece.data(), KiB, Param().get()); });
    say_last_word();
    require(wait(ucp_stream_recv_nbx(back, got.data(), got.size(), nullptr,
                                     Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get())));
    EXPECT_TRUE(got.substr(got.size() - KiB) == piece);
}

TEST_P(AutoBudget, GivesWayToAHandlerThatKeepsItsData)
{
    static size_t kept;
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB,
        1, UCP_AM_FLAG_PERSISTENT_DATA,
        [](void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) {
            kept++;
            return UCS_INPROGRESS;
        }};

    kept = 0;
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    send_blocking(BACKLOG, [&] {
        return ucp_am_send_nbx(ep, 1, nullptr, 0, piece.data(), KiB, Param().get());
    });
    progress_until([] { return kept == BACKLOG; });
    EXPECT_GT(held_by(*receiver), BACKLOG * KiB);
}

// With a new climb of seconds for each message, this would meet the test's deadline.
TEST_P(AutoBudget, StaysRaisedForAReceiverThatAlwaysRunsThatFarBehind)
{
    static std::deque<void *> kept;
    static size_t handled;
    constexpr size_t COUNT = 30 * BACKLOG;
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        1, UCP_AM_FLAG_PERSISTENT_DATA,
        [](void *worker, const void *, size_t, void *data, size_t, const ucp_am_recv_param_t *) {
            if (++handled > BACKLOG) {
                ucp_am_data_release(static_cast<ucp_worker_h>(worker), kept.front());
                kept.pop_front();
            }
            kept.push_back(data);
            return UCS_INPROGRESS;
        },
        receiver->worker};

    kept.clear();
    handled = 0;
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    for (size_t i = 0; i < COUNT; i++) {
        void *send = ucp_am_send_nbx(ep, 1, nullptr, 0, piece.data(), KiB, Param().get());

        if (send != nullptr) {
            ucp_request_free(send);
        }
    }
    progress_until([] { return handled == COUNT; });
}

TEST_P(AutoBudget, KeepsMemoryLevelForAReceiverThatIsOnlySlower)
{
    std::deque<void *> sends;

    await_last_word();
    for (size_t round = 0; round < BACKLOG; round++) {
        sends.push_back(send_piece());
        sends.push_back(send_piece());
        receive_pieces(1);
        progress_all();
        ASSERT_LE(held_by(*receiver), USUAL + ON_ITS_WAY);
    }
    receive_pieces(BACKLOG);
    say_last_word();
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(AutoBudget, StopsAtItsCapAndSaysSoWhileTagsStillMatch)
{
    static std::string warnings;
    constexpr size_t COUNT = 2 * CAP / KiB;
    std::vector<void *> sends;

    warnings.clear();
    ucpx_set_log_handler([](ucs_log_level_t, const char *text) { warnings += text; });
    await_last_word();
    while (sends.size() < COUNT) {
        sends.push_back(send_piece());
        progress_all();
    }
    progress_until([] { return !warnings.empty(); });
    ucpx_set_log_handler(nullptr);
    EXPECT_CONTAINS(warnings, "raise UCX_MAX_UNEXPECTED");
    EXPECT_LE(held_by(*receiver), CAP + ON_ITS_WAY);
    void *word = ucp_tag_send_nbx(ep, nullptr, 0, 2, Param().get());
    EXPECT_EQ(wait(last), UCS_OK);
    EXPECT_EQ(wait(word), UCS_OK);
    receive_pieces(COUNT);
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
    }
}

} // namespace
