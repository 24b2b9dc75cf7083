// Short tcp sends from a program that then makes no progress.
#include "haste.h"

#include <filesystem>

namespace {

class Gathering : public Pair {
protected:
    void SetUp() override
    {
        Pair::SetUp();
        ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    }

    std::vector<void *> send_burst(size_t count)
    {
        std::vector<void *> sends;

        for (ucp_tag_t tag = 0; tag < count; tag++) {
            sends.push_back(start_send(ep, text, tag));
        }
        return sends;
    }

    void expect_burst(const std::vector<void *> &sends)
    {
        for (ucp_tag_t tag = 0; tag < sends.size(); tag++) {
            ASSERT_EQ(receive(receiver->worker, 5, tag), "burst");
        }
        sender->is_paused = false;
        for (void *send : sends) {
            ASSERT_EQ(wait(send), UCS_OK);
        }
    }

    const std::string text = "burst";

    static size_t threads()
    {
        std::filesystem::directory_iterator tasks("/proc/self/task");

        return std::distance(begin(tasks), end(tasks));
    }
};
ON_PATHS(Gathering, std::vector<Path>{OVER_TCP});

TEST_P(Gathering, SendsLeaveThoughTheSenderComputesEvenRightAfterABurst)
{
    for (size_t count : {2, 9, 100, 3000}) {
        expect_burst(send_burst(1000));
        sender->is_paused = true;
        expect_burst(send_burst(count));
    }
}

TEST_P(Gathering, StopsForAProgramThatHasLetABurstWait)
{
    size_t before = threads();
    std::vector<void *> sends = send_burst(20);

    sender->is_paused = true;
    progress_until([&] { return threads() <= before; });
    expect_burst(sends);
    sends = send_burst(20);
    EXPECT_EQ(std::count(sends.begin(), sends.end(), nullptr), 20);
    expect_burst(sends);
}

// Receives that a callback posts late in a progress call answer their senders after tcp's turn.
TEST_P(Gathering, AnswersLeaveBeforeTheProgressCallThatMadeThemReturns)
{
    static std::function<void()> in_callback;
    constexpr size_t COUNT = 20;
    Param deferred = Param().with(UCP_OP_ATTR_FIELD_CALLBACK);
    std::vector<void *> sends;

    for (ucp_tag_t tag = 0; tag < COUNT; tag++) {
        sends.push_back(ucp_tag_send_sync_nbx(ep, nullptr, 0, tag, Param().get()));
    }
    await_message(receiver->worker, COUNT - 1);
    in_callback = [&] {
        for (ucp_tag_t tag = 0; tag < COUNT; tag++) {
            EXPECT_EQ(ucp_tag_recv_nbx(receiver->worker, nullptr, 0, tag, FULL_MASK, Param().get()),
                      nullptr);
        }
    };
    deferred.cb.send = [](void *request, ucs_status_t, void *) {
        in_callback();
        ucp_request_free(request);
    };
    // A send to an endpoint whose peer cannot be reached fails in the last part of progress.
    std::string gone = Peer({GetParam().settings}).address();
    log_of([&] {
        ucp_tag_send_nbx(receiver->connect(gone), nullptr, 0, 0, &deferred);
        repeat_until([&] { return held_by(*receiver) == 0; },
                     [&] { ucp_worker_progress(receiver->worker); });
    });
    receiver->is_paused = true;
    for (void *send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Gathering, SendsLeaveThoughTheCallbackThatPostedThemComputes)
{
    static std::function<void()> in_callback;
    Param param = Param().with(UCP_OP_ATTR_FIELD_CALLBACK);
    std::vector<void *> sends;

    in_callback = [&] {
        sends = send_burst(20);
        sender->is_paused = true;
        await_message(receiver->worker, 19);
        sender->is_paused = false;
    };
    param.cb.recv = [](void *, ucs_status_t, const ucp_tag_recv_info_t *, void *) {
        in_callback();
    };
    void *request = ucp_tag_recv_nbx(sender->worker, nullptr, 0, 1, FULL_MASK, &param);
    require(wait(start_send(back, "", 1)));
    EXPECT_EQ(wait(request), UCS_OK);
    expect_burst(sends);
}

TEST_P(Gathering, NeedsAThreadOnlyWhileThereAreBursts)
{
    size_t before = threads();

    expect_burst(send_burst(4));
    EXPECT_LE(threads(), before);
    expect_burst(send_burst(100));
    progress_until([&] { return threads() <= before; });
}

} // namespace
