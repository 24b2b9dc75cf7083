#include "fixture.h"

#include <array>
#include <list>
#include <random>

class Tag : public Pair {};
ON_PATHS(Tag, transports_and_protocols());

TEST_P(Tag, ExpectedMessagesArriveWhole)
{
    for (size_t size : SIZES) {
        std::string sent = pattern(size);
        std::string got(size + 3, '.');
        Outcome outcome;

        outcome.started(ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 0x500, 0xf00,
                                         outcome.of_tag_receive().get()));
        EXPECT_EQ(wait(start_send(ep, sent, 0x5ab)), UCS_OK);
        EXPECT_EQ(wait(outcome), UCS_OK);
        EXPECT_EQ(outcome.info.sender_tag, 0x5abU);
        EXPECT_EQ(outcome.info.length, size);
        EXPECT_TRUE(got == sent + "...") << size;
    }
}

// Receives are plain, called back, or too short; some come late, and the tags change midway.
TEST_P(Tag, ABurstOfLikeMessagesMeetsReceivesOfEveryKind)
{
    constexpr uint64_t count = 200, late = 150;
    std::array<uint64_t, count> sent{}, got{};
    std::array<Outcome, count> outcomes;
    std::array<void *, count> requests{};
    std::vector<void *> sends;
    auto tag_of = [](uint64_t i) { return i / 7 % 3; };
    auto post = [&](uint64_t i) {
        requests[i] =
            ucp_tag_recv_nbx(receiver->worker, &got[i], i == 50 ? 4 : 8, tag_of(i), FULL_MASK,
                             (i % 5 == 0 ? outcomes[i].of_tag_receive() : Param()).get());
        if (i % 5 == 0) {
            outcomes[i].started(requests[i]);
        }
    };

    ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    for (uint64_t i = 0; i < count; i++) {
        sent[i] = i + 1;
        if (i < late) {
            post(i);
        }
        sends.push_back(ucp_tag_send_nbx(ep, &sent[i], 8, tag_of(i), Param().get()));
    }
    progress_a_while();
    for (uint64_t i = 0; i < count; i++) {
        if (i >= late) {
            post(i);
        }
        EXPECT_EQ(i % 5 == 0 ? wait(outcomes[i]) : wait(requests[i]),
                  i == 50 ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
        EXPECT_TRUE(got[i] == sent[i] || i == 50) << i;
        EXPECT_EQ(wait(sends[i]), UCS_OK);
    }
}

// With no recorder to feed, a worker matches a run of like messages at once.
class TagRun : public Pair {};
ON_PATHS(TagRun, (std::vector<Path>{{"sm", {{"TLS", "sm"}, {"TRACE_BUFFER_SIZE", "0"}}}}));

TEST_P(TagRun, EachShortMessageMeetsItsOwnReceive)
{
    ONLY_TAGWIRE("a setting of its own");
    constexpr size_t WINDOW = 100, ROOM = 48;
    const std::string bytes = pattern(WINDOW + ROOM);
    std::mt19937 random(1);

    for (size_t round = 0; round < 1000; round++) {
        const size_t length = round % 2 == 0 ? 8 : random() % ROOM;
        const size_t posted = round % 5 == 0 ? 1 + random() % 8 : WINDOW; // a few may have a mask
        const size_t odd = random() % WINDOW; // has another tag, or a callback
        auto tag_of = [&](size_t i) { return i == odd && round % 3 == 0 ? 0x12 : 0x11; };
        std::vector<std::string> got(WINDOW, std::string(ROOM, '.'));
        std::vector<void *> receives, sends;
        int callbacks = 0;
        auto post = [&](size_t i) {
            ucp_request_param_t param{UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_USER_DATA};

            param.op_attr_mask |= i == odd ? UCP_OP_ATTR_FIELD_CALLBACK : 0;
            param.user_data = &callbacks;
            param.cb.recv = [](void *, ucs_status_t, const ucp_tag_recv_info_t *, void *count) {
                ++*static_cast<int *>(count);
            };
            receives.push_back(ucp_tag_recv_nbx(receiver->worker, got[i].data(), ROOM, tag_of(i),
                                                posted < WINDOW ? 0xf0 : FULL_MASK, &param));
        };

        for (size_t i = 0; i < WINDOW; i++) {
            if (i < posted) {
                post(i);
            }
            sends.push_back(ucp_tag_send_nbx(ep, &bytes[i], length, tag_of(i), Param().get()));
        }
        for (size_t i = 0; i < WINDOW; i++) {
            ucp_tag_recv_info_t info{};

            if (i >= posted) {
                post(i);
            }
            progress_until([&] { return ucp_tag_recv_request_test(receives[i], &info) == UCS_OK; });
            ASSERT_EQ(info.sender_tag, tag_of(i));
            ASSERT_EQ(info.length, length);
            ASSERT_EQ(got[i], bytes.substr(i, length) + std::string(ROOM - length, '.'));
            ASSERT_EQ(ucpx_tag_recv_request_sender(receives[i]), back);
            ASSERT_EQ(wait(sends[i]), UCS_OK);
            ucp_request_free(receives[i]);
        }
        ASSERT_EQ(callbacks, 1);
    }
}

TEST_P(Tag, UnexpectedMessagesKeepTheirOrder)
{
    std::deque<std::string> messages;
    std::vector<void *> sends;

    for (size_t size : SIZES) {
        sends.push_back(start_send(ep, messages.emplace_back(pattern(size, size)), 1));
        sends.push_back(start_send(ep, messages.emplace_back(pattern(8, size)), 1));
    }
    progress_a_while();
    for (const std::string &message : messages) {
        EXPECT_TRUE(receive(receiver->worker, SIZES.back(), 1) == message) << message.size();
    }
    for (void *send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Tag, AMessageCanBeMatchedWhileItArrives)
{
    std::string sent = pattern(8 * MiB);
    void *send = start_send(ep, sent, 1);

    EXPECT_EQ(await_message(receiver->worker, 1).length, sent.size());
    EXPECT_TRUE(receive(receiver->worker, sent.size(), 1) == sent);
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Tag, BothSidesCanSendAtOnce)
{
    std::string there = pattern(2 * MiB, 1);
    std::string here = pattern(2 * MiB, 2);
    void *sends[] = {start_send(ep, there, 1), start_send(back, here, 2)};

    EXPECT_TRUE(receive(receiver->worker, there.size(), 1) == there);
    EXPECT_TRUE(receive(sender->worker, here.size(), 2) == here);
    EXPECT_EQ(wait(sends[0]), UCS_OK);
    EXPECT_EQ(wait(sends[1]), UCS_OK);
}

TEST_P(Tag, ASynchronousSendWaitsForItsMatch)
{
    for (size_t size : {size_t{0}, size_t{8}, 100 * KiB}) {
        std::string sent = pattern(size);
        Outcome send;

        send.started(ucp_tag_send_sync_nbx(ep, sent.data(), size, 1, send.of_send().get()));
        await_message(receiver->worker, 1);
        progress_a_while();
        EXPECT_FALSE(send.is_done());
        EXPECT_TRUE(receive(receiver->worker, size, 1) == sent);
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Tag, ARemovedMessageMatchesNothingElse)
{
    std::string first = pattern(50 * KiB, 1);
    std::string second = pattern(10, 2);
    void *sends[] = {start_send(ep, first, 7), start_send(ep, second, 7)};
    ucp_tag_recv_info_t info = await_message(receiver->worker, 7);
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver->worker, 0, 0, 1, &info);
    std::string got(info.length, '\0');

    EXPECT_EQ(info.sender_tag, 7U);
    EXPECT_EQ(receive(receiver->worker, 100, 7), second);
    EXPECT_EQ(wait(ucp_tag_msg_recv_nbx(receiver->worker, got.data(), got.size(), message,
                                        Param().get())),
              UCS_OK);
    EXPECT_TRUE(got == first);
    EXPECT_EQ(wait(sends[0]), UCS_OK);
    EXPECT_EQ(wait(sends[1]), UCS_OK);
}

TEST_P(Tag, TruncationFillsTheBufferAndSparesTheNextMessage)
{
    ONLY_TAGWIRE("truncation reports the bytes that were stored");
    std::string log = log_of([&] {
        for (size_t size : {size_t{9}, 5 * KiB, 3 * MiB}) {
            for (bool is_expected : {true, false}) {
                std::string sent = pattern(size);
                std::string got(size, '.');
                size_t room = size / 2;
                void *send = start_send(ep, sent, 3);
                Outcome outcome;

                if (!is_expected) {
                    await_message(receiver->worker, 3);
                }
                outcome.started(ucp_tag_recv_nbx(receiver->worker, got.data(), room, 0, 0,
                                                 outcome.of_tag_receive().get()));
                EXPECT_EQ(wait(outcome), UCS_ERR_MESSAGE_TRUNCATED);
                EXPECT_EQ(outcome.info.sender_tag, 3U);
                EXPECT_EQ(outcome.info.length, room);
                EXPECT_TRUE(got == sent.substr(0, room) + std::string(size - room, '.'));
                EXPECT_EQ(wait(send), UCS_OK);
                EXPECT_TRUE(crosses(ep, receiver->worker, 100));
            }
        }
    });
    EXPECT_CONTAINS(log, "a message of 9 bytes was cut to fit a receive buffer of 4");
}

TEST_P(Tag, EveryDatatypeMeetsEveryOther)
{
    GenericType generic;
    auto describe = [&](int kind, std::string &bytes, std::vector<ucp_dt_iov_t> &iov) {
        using Arguments = std::tuple<void *, size_t, ucp_datatype_t>;
        iov = iov_over(bytes);
        return kind == 0   ? Arguments{bytes.data(), bytes.size() / 4, ucp_dt_make_contig(4)}
               : kind == 1 ? Arguments{iov.data(), iov.size(), ucp_dt_make_iov()}
                           : Arguments{&bytes, 1, generic.datatype};
    };

    for (size_t size : {size_t{0}, size_t{40}, 20 * KiB, 600 * KiB}) {
        for (int kinds = 0; kinds < 9; kinds++) {
            std::string sent = pattern(size, kinds);
            std::string got(size, '\0');
            std::vector<ucp_dt_iov_t> iovs[2];
            auto [from, from_count, from_type] = describe(kinds / 3, sent, iovs[0]);
            auto [to, to_count, to_type] = describe(kinds % 3, got, iovs[1]);
            void *send =
                ucp_tag_send_nbx(ep, from, from_count, 1, Param().with_type(from_type).get());

            EXPECT_EQ(wait(ucp_tag_recv_nbx(receiver->worker, to, to_count, 1, FULL_MASK,
                                            Param().with_type(to_type).get())),
                      UCS_OK);
            EXPECT_EQ(wait(send), UCS_OK);
            EXPECT_TRUE(got == sent) << size << " bytes, kinds " << kinds;
        }
    }
    EXPECT_EQ(generic.starts, 4 * 6);
    EXPECT_EQ(generic.finishes, generic.starts);
}

TEST_P(Tag, AFailedUnpackFailsOnlyItsReceive)
{
    ONLY_TAGWIRE("an error from unpack fails the receive");
    std::string sent = pattern(100 * KiB);
    std::string got(sent.size(), '\0');
    void *send = start_send(ep, sent, 1);
    GenericType generic;

    generic.unpack_result = UCS_ERR_OUT_OF_RANGE;
    EXPECT_EQ(wait(ucp_tag_recv_nbx(receiver->worker, &got, 1, 1, FULL_MASK,
                                    Param().with_type(generic.datatype).get())),
              UCS_ERR_OUT_OF_RANGE);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_TRUE(crosses(ep, receiver->worker, 100));
}

TEST_P(Tag, ASendIsEitherCancelledOrDelivered)
{
    ONLY_TAGWIRE("sends can be cancelled");
    for (size_t size : SIZES) {
        std::string sent = pattern(size);
        ucp_tag_recv_info_t info;
        Outcome send;

        send.started(ucp_tag_send_sync_nbx(ep, sent.data(), size, 1, send.of_send().get()));
        await_message(receiver->worker, 1);
        ucp_request_cancel(sender->worker, send.request);
        EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
        EXPECT_EQ(ucp_tag_probe_nb(receiver->worker, 0, 0, 0, &info), nullptr);

        Outcome matched;
        std::string got(size, '\0');
        matched.started(ucp_tag_send_sync_nbx(ep, sent.data(), size, 2, matched.of_send().get()));
        await_message(receiver->worker, 2);
        void *receive =
            ucp_tag_recv_nbx(receiver->worker, got.data(), size, 2, FULL_MASK, Param().get());
        ucp_request_cancel(sender->worker, matched.request);
        EXPECT_EQ(wait(matched), UCS_OK);
        EXPECT_EQ(wait(receive), UCS_OK);
        EXPECT_TRUE(got == sent);
    }
}

class Matching : public Pair {
protected:
    struct Message {
        ucp_tag_t tag;
        std::string bytes;
        Outcome send;
    };
    struct Receive {
        ucp_tag_t tag;
        ucp_tag_t mask;
        std::string bytes;
        Outcome outcome;
        const Message *expected = nullptr;

        bool matches(const Message *message) const { return ((message->tag ^ tag) & mask) == 0; }
    };
    static constexpr size_t LONGEST = 40 * KiB;
    static constexpr ucp_tag_t MARKER = 1 << 20; // no other tag has this bit, and every mask does

    ucp_tag_t any_tag() { return random() % tags | (random() % 2) << 63; }

    void send()
    {
        size_t size = random() % 8 == 0 ? random() % LONGEST : random() % 64;
        Message &message = messages.emplace_back(Message{any_tag(), pattern(size, random()), {}});
        auto match = std::find_if(posted.begin(), posted.end(),
                                  [&](Receive *r) { return r->matches(&message); });

        message.send.started(ucp_tag_send_nbx(ep, message.bytes.data(), size, message.tag,
                                              message.send.of_send().get()));
        if (match != posted.end()) {
            (*match)->expected = &message;
            posted.erase(match);
        } else {
            unexpected.push_back(&message);
        }
    }

    void post(ucp_tag_t mask)
    {
        Receive &r = receives.emplace_back(
            Receive{any_tag(), mask | MARKER, std::string(LONGEST, '\0'), {}});
        auto match = std::find_if(unexpected.begin(), unexpected.end(),
                                  [&](Message *m) { return r.matches(m); });

        r.outcome.started(ucp_tag_recv_nbx(receiver->worker, r.bytes.data(), LONGEST, r.tag, r.mask,
                                           r.outcome.of_tag_receive().get()));
        if (match != unexpected.end()) {
            r.expected = *match;
            unexpected.erase(match);
        } else {
            posted.push_back(&r);
        }
    }

    // Only once every message has arrived does the model know what a cancel will find.
    void cancel_oldest()
    {
        EXPECT_TRUE(crosses(ep, receiver->worker, 0, MARKER));
        ucp_request_cancel(receiver->worker, posted.front()->outcome.request);
        posted.pop_front();
    }

    void play(const std::vector<ucp_tag_t> &masks, int phase_length);

    uint64_t tags = 6;
    std::mt19937_64 random;
    std::deque<Message> messages;
    std::deque<Receive> receives;
    std::list<Message *> unexpected; // these two lists are the model
    std::list<Receive *> posted;
};
ON_PATHS(Matching, transports());

void Matching::play(const std::vector<ucp_tag_t> &masks, int phase_length)
{
    int seed = 1 + testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle);

    SCOPED_TRACE("seed " + std::to_string(seed) + "; --gtest_shuffle tries others");
    random.seed(seed);
    for (int step = 0; step < 3000; step++) {
        uint64_t choice = random() % 100;
        uint64_t share_of_sends = step / phase_length % 2 == 0 ? 65 : 15;

        if (choice < share_of_sends) {
            send();
        } else if (choice < 80) {
            post(masks[random() % std::size(masks)]);
        } else if (choice < 83 && !posted.empty()) {
            cancel_oldest();
        } else {
            progress_all();
        }
    }
    while (!unexpected.empty()) {
        post(0);
    }
    while (!posted.empty()) {
        cancel_oldest();
    }
    for (const Receive &r : receives) {
        ASSERT_EQ(wait(r.outcome), r.expected != nullptr ? UCS_OK : UCS_ERR_CANCELED);
        if (r.expected != nullptr) {
            ASSERT_EQ(r.outcome.info.sender_tag, r.expected->tag);
            ASSERT_TRUE(r.bytes.substr(0, r.outcome.info.length) == r.expected->bytes);
            ASSERT_EQ(wait(r.expected->send), UCS_OK);
        }
    }
}

TEST_P(Matching, AgreesWithTwoPlainLists)
{
    play({FULL_MASK, FULL_MASK, FULL_MASK, 0, 1, 6, ucp_tag_t{1} << 63}, 300);
}

TEST_P(Matching, AgreesWhenTheQueuesAreLongAndTheMasksMany)
{
    tags = 256;
    play({FULL_MASK, 0xff, 0xfe, 0xfd, 0xfb, 0xf7, 0xef, 0xdf, 0xbf, 0x7f, 0xfc, 0x3f, 0x7e}, 500);
}
