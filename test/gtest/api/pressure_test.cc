// A sender that floods a receiver that asks for nothing.
#include "region.h"

class Flood : public Pair {
protected:
    static constexpr size_t BUDGET = MiB;
    // The least credit, a message, and the headers of the short messages that are on their way.
    static constexpr size_t ON_ITS_WAY = 320 * KiB;

    void SetUp() override
    {
        ONLY_TAGWIRE("UCX_MAX_UNEXPECTED");
        open({{{"MAX_UNEXPECTED", std::to_string(BUDGET)}, {"LOG_LEVEL", "error"}}});
        EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    }

    // Sends one at a time, as a blocking program does, until one waits. Returns how many did not.
    size_t send_until_slowed(const std::function<void *(size_t number)> &send)
    {
        for (size_t number = 0;; number++) {
            slowed = send(number);
            for (int tries = 0; tries < 3 && is_pending(); tries++) {
                progress_all();
            }
            if (is_pending() && held_by(*receiver) > BUDGET) {
                progress_a_while();
                if (is_pending()) {
                    return number;
                }
            }
            progress_until([&] { return !is_pending() || held_by(*receiver) > BUDGET; });
            if (is_pending()) {
                return number;
            }
            require(wait(slowed));
            progress_all();
            if (held_by(*receiver) > BUDGET + ON_ITS_WAY) {
                throw std::runtime_error("the receiver has left its budget behind");
            }
        }
    }

    bool is_pending() const
    {
        return UCS_PTR_IS_PTR(slowed) && ucp_request_check_status(slowed) == UCS_INPROGRESS;
    }

    void expect_recovery()
    {
        EXPECT_EQ(wait(slowed), UCS_OK);
        EXPECT_EQ(held_by(*receiver), 0U);
    }

    void *slowed = nullptr;
};
ON_PATHS(Flood, transports());

TEST_P(Flood, TagsOfAnySizeAreSlowedKeepTheirOrderAndLetALaterOneMatch)
{
    for (size_t size : {size_t{0}, size_t{8}, KiB}) {
        std::string bytes;
        size_t count = send_until_slowed(
            [&](size_t number) { return start_send(ep, bytes = pattern(size, number), 1); });

        EXPECT_GT(count, BUDGET / (size + 256));
        EXPECT_TRUE(crosses(ep, receiver->worker, 100, 2));
        for (size_t number = 0; number <= count; number++) {
            ASSERT_TRUE(receive(receiver->worker, size, 1) == pattern(size, number));
        }
        expect_recovery();
    }
}

class SlowLink : public Pair {};
ON_PATHS(SlowLink, transports_between_workers());

// Beside such a link's time, that of storing a message counts for nothing in an estimate.
TEST_P(SlowLink, AMessageOverFourMiBStillWaitsAtItsSender)
{
    ONLY_TAGWIRE("the settings for costs");
    const std::string slow = "bandwidth:100m,get_bandwidth:100m,put_bandwidth:100m";

    open({{{"SM_COSTS", slow},
           {"TCP_COSTS", slow},
           {"RC_VERBS_COSTS", slow},
           {"DC_MLX5_COSTS", slow},
           {"UD_VERBS_COSTS", slow}}});
    for (size_t size : {4 * MiB, 4 * MiB + 1}) {
        std::string bytes = pattern(size, 1);
        void *send = start_send(ep, bytes, 1);

        await_message(receiver->worker, 1);
        EXPECT_EQ(held_by(*receiver) >= size, size == 4 * MiB) << size;
        EXPECT_TRUE(receive(receiver->worker, size, 1) == bytes);
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Flood, ASenderThatMakesProgressOnlyWhenASendWaitsIsSlowedToo)
{
    size_t count = 0;

    for (; held_by(*receiver) < 8 * BUDGET; count++) {
        slowed = start_send(ep, "", 1);
        ucp_worker_progress(receiver->worker);
        for (int call = 0; call < 5000 && is_pending(); call++) {
            progress_all();
        }
        if (is_pending() && held_by(*receiver) > BUDGET) {
            break;
        }
        require(wait(slowed));
    }
    ASSERT_TRUE(is_pending());
    for (size_t i = 0; i <= count; i++) {
        receive(receiver->worker, 0, 1);
    }
    expect_recovery();
}

TEST_P(Flood, AQuietPeerBesideItStillSendsEagerly)
{
    const std::string bytes = pattern(KiB);
    ucp_ep_h quiet = sender->connect(receiver->address());
    size_t count = send_until_slowed([&](size_t) { return start_send(ep, bytes, 1); });

    for (int i = 0; i < 20; i++) {
        EXPECT_EQ(wait(ucp_tag_send_nbx(quiet, bytes.data(), i % 2 * KiB, 2, Param().get())),
                  UCS_OK);
        progress_a_while();
    }
    for (size_t i = 0; i <= count + 20; i++) {
        receive(receiver->worker, KiB, 0, 0);
    }
    expect_recovery();
}

TEST_P(Flood, AStreamOfAnyWritesIsSlowedAndKeepsItsOrder)
{
    for (size_t size : {size_t{1}, KiB}) {
        std::string bytes;
        size_t count = send_until_slowed([&](size_t number) {
            bytes = pattern(size, number);
            return ucp_stream_send_nbx(ep, bytes.data(), size, Param().get());
        });

        EXPECT_TRUE(crosses(ep, receiver->worker, 100, 2));
        for (size_t number = 0; number <= count; number++) {
            std::string got(size, '\0');

            require(
                wait(ucp_stream_recv_nbx(back, got.data(), size, nullptr,
                                         Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get())));
            ASSERT_TRUE(got == pattern(size, number));
        }
        expect_recovery();
    }
}

// Sets a handler that keeps each message, and gives the queue that it adds them to.
static std::deque<void *> &keep_active_messages(ucp_worker_h worker)
{
    static std::deque<void *> kept;
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB,
        1, UCP_AM_FLAG_PERSISTENT_DATA,
        [](void *, const void *, size_t, void *data, size_t, const ucp_am_recv_param_t *) {
            kept.push_back(data);
            return UCS_INPROGRESS;
        }};

    kept.clear();
    require(ucp_worker_set_am_recv_handler(worker, &handler));
    return kept;
}

TEST_P(Flood, ActiveMessagesThatAreKeptAreSlowedAndKeepTheirOrder)
{
    std::deque<void *> &kept = keep_active_messages(receiver->worker);

    for (size_t size : {size_t{0}, size_t{8}, KiB}) {
        std::string bytes;
        size_t count = send_until_slowed([&](size_t number) {
            bytes = pattern(size, number);
            return ucp_am_send_nbx(ep, 1, nullptr, 0, bytes.data(), size, Param().get());
        });

        for (size_t number = 0; number <= count; number++) {
            progress_until([&] { return !kept.empty(); });
            ASSERT_TRUE(std::string(static_cast<char *>(kept.front()), size) ==
                        pattern(size, number));
            ucp_am_data_release(receiver->worker, kept.front());
            kept.pop_front();
        }
        expect_recovery();
    }
}

TEST_P(Flood, ActiveMessagesThatMustWaitHoldUpNeitherTagsNorOneSidedAccess)
{
    const std::string bytes = pattern(KiB);
    Region region(*receiver, ep, KiB, false);

    std::deque<void *> &kept = keep_active_messages(receiver->worker);

    size_t count = send_until_slowed([&](size_t) {
        return ucp_am_send_nbx(ep, 1, nullptr, 0, bytes.data(), KiB, Param().get());
    });
    for (size_t size : {size_t{8}, 20 * KiB, MiB}) {
        EXPECT_TRUE(crosses(ep, receiver->worker, size));
    }
    EXPECT_EQ(wait(ucp_put_nbx(ep, bytes.data(), KiB, region.address, region.rkey, Param().get())),
              UCS_OK);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    EXPECT_TRUE(std::string(region.bytes, KiB) == bytes);
    EXPECT_TRUE(is_pending());
    for (size_t number = 0; number <= count; number++) {
        progress_until([&] { return kept.size() > number; });
        ucp_am_data_release(receiver->worker, kept[number]);
    }
    expect_recovery();
}

TEST_P(Flood, AfterAFlushTheBuffersOfWaitingSendsAreFree)
{
    static std::vector<void *> kept;
    constexpr size_t COUNT = 2 * BUDGET / (2 * KiB);
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB,
        1, UCP_AM_FLAG_PERSISTENT_DATA,
        [](void *, const void *header, size_t length, void *data, size_t,
           const ucp_am_recv_param_t *) {
            EXPECT_EQ(std::string(static_cast<const char *>(header), length), pattern(8));
            kept.push_back(data);
            return UCS_INPROGRESS;
        }};
    std::string bytes = pattern(KiB);
    std::vector<void *> sends;

    kept.clear();
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    for (size_t i = 0; i < COUNT; i++) {
        sends.push_back(start_send(ep, bytes, 1));
        sends.push_back(ucp_am_send_nbx(ep, 1, bytes.data(), 8, bytes.data(), KiB, Param().get()));
    }
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())), UCS_OK);
    std::fill(bytes.begin(), bytes.end(), '!');
    for (size_t i = 0; i < COUNT; i++) {
        ASSERT_TRUE(receive(receiver->worker, KiB, 1) == pattern(KiB));
        progress_until([&] { return kept.size() > i; });
        ASSERT_TRUE(std::string(static_cast<char *>(kept[i]), KiB) == pattern(KiB));
        ucp_am_data_release(receiver->worker, kept[i]);
    }
    for (void *send : sends) {
        ASSERT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Flood, AFlushDoesNotWaitForStreamBytesThatCameAfterIt)
{
    std::string bytes = pattern(3 * BUDGET);
    void *earlier = ucp_stream_send_nbx(ep, bytes.data(), bytes.size(), Param().get());
    void *flush = ucp_ep_flush_nbx(ep, Param().get());
    void *later = ucp_stream_send_nbx(ep, bytes.data(), bytes.size(), Param().get());
    std::string got = bytes;

    for (void *awaited : {flush, later}) {
        require(wait(ucp_stream_recv_nbx(back, got.data(), got.size(), nullptr,
                                         Param().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get())));
        EXPECT_EQ(wait(awaited), UCS_OK);
    }
    EXPECT_EQ(wait(earlier), UCS_OK);
}

TEST_P(Flood, ASendThatHadToWaitCompletesUnmatchedOnceThereIsRoom)
{
    const std::string bytes = pattern(KiB);
    size_t count = send_until_slowed([&](size_t) { return start_send(ep, bytes, 1); });

    for (size_t number = 0; number <= count; number++) {
        if (number == count / 2) {
            EXPECT_EQ(wait(slowed), UCS_OK);
        }
        ASSERT_TRUE(receive(receiver->worker, KiB, 1) == bytes);
    }
}

TEST_P(Flood, AnotherPeerWhoseReceiverKeepsUpIsNeverSlowed)
{
    const std::string bytes = pattern(KiB);
    ucp_ep_h other = sender->connect(receiver->address());
    size_t count = send_until_slowed([&](size_t) { return start_send(ep, bytes, 1); });

    for (int i = 0; i < 500; i++) {
        ASSERT_EQ(wait(start_send(other, bytes, 2)), UCS_OK);
        await_message(receiver->worker, 2);
        receive(receiver->worker, KiB, 2);
    }
    for (size_t number = 0; number <= count; number++) {
        receive(receiver->worker, KiB, 1);
    }
    expect_recovery();
}

class NewConnection : public Pair {};
ON_PATHS(NewConnection, (std::vector<Path>{{"sm", {{"TLS", "sm"}}}, {"tcp", {{"TLS", "tcp"}}}}));

TEST_P(NewConnection, TakesWhatItsTransportCanBufferWhileTheReceiverComputes)
{
    const std::string bytes = pattern(GetParam().name == "sm" ? 8 * KiB : KiB);

    ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    receiver->is_paused = true;
    for (int i = 0; i < 200; i++) {
        ASSERT_EQ(wait(start_send(ep, bytes, 1)), UCS_OK);
    }
    receiver->is_paused = false;
    for (int i = 0; i < 200; i++) {
        ASSERT_TRUE(receive(receiver->worker, bytes.size(), 1) == bytes);
    }
}

TEST_P(Flood, AProbedMessageDoesNotHoldUpAHandlerThatKeepsNothing)
{
    static size_t handled;
    const std::string bytes = pattern(KiB);
    ucp_am_handler_param_t handler{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, 1, 0,
        [](void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *) {
            handled++;
            return UCS_OK;
        }};
    ucp_tag_recv_info_t info{};

    handled = 0;
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    size_t count = send_until_slowed([&](size_t) { return start_send(ep, bytes, 1); });
    ucp_tag_message_h probed = ucp_tag_probe_nb(receiver->worker, 1, FULL_MASK, 1, &info);
    for (size_t sent = 1; sent <= 1000; sent++) {
        require(
            wait(ucp_am_send_nbx(ep, 1, nullptr, 0, bytes.data(), bytes.size(), Param().get())));
        progress_until([&] { return handled == sent; });
    }
    std::string room = bytes;
    EXPECT_EQ(wait(ucp_tag_msg_recv_nbx(receiver->worker, room.data(), room.size(), probed,
                                        Param().get())),
              UCS_OK);
    for (size_t number = 0; number < count; number++) {
        ASSERT_TRUE(receive(receiver->worker, bytes.size(), 1) == bytes);
    }
    expect_recovery();
}

TEST(MillionMessages, StayWithinTheDefaultBudgetAndTheirMemoryIsGivenBack)
{
    ONLY_TAGWIRE("UCX_MAX_UNEXPECTED");
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "the sanitizer's allocator keeps what is freed";
#endif
    constexpr size_t MESSAGES = 1000000;
    constexpr size_t WINDOW = 2000;
    constexpr size_t ENVELOPE = 208; // with its share of the hash table
    const std::string bytes = pattern(KiB);
    Peer receiver(PeerOptions{{{"LOG_LEVEL", "error"}}});
    std::string address = receiver.address();
    size_t before = resident_bytes();
    pid_t flooder = start_child([&] {
        receiver.is_paused = true;
        Peer sender({});
        ucp_ep_h ep = sender.connect(address);
        std::vector<void *> sends;

        for (size_t tag = 0; tag < MESSAGES; tag++) {
            sends.push_back(start_send(ep, bytes, tag));
            progress_all();
        }
        for (void *send : sends) {
            require(wait(send));
        }
    });

    await_message(receiver.worker, MESSAGES - 1);
    size_t held = held_by(receiver);
    size_t peak = resident_bytes() - before;
    EXPECT_LE(held, 256 * MiB + 320 * KiB);
    EXPECT_LE(peak, 256 * MiB + MESSAGES * ENVELOPE);
    for (size_t first = 0; first < MESSAGES; first += WINDOW) {
        std::vector<Outcome> outcomes(WINDOW);
        std::string got(WINDOW * KiB, '\0');

        for (size_t i = 0; i < WINDOW; i++) {
            outcomes[i].started(ucp_tag_recv_nbx(receiver.worker, &got[i * KiB], KiB, 0, 0,
                                                 outcomes[i].of_tag_receive().get()));
        }
        for (size_t i = 0; i < WINDOW; i++) {
            require(outcomes[i].is_done() ? outcomes[i].status : wait(outcomes[i]));
            EXPECT_TRUE(outcomes[i].info.sender_tag == first + i &&
                        got.compare(i * KiB, KiB, bytes) == 0);
        }
        ASSERT_FALSE(HasFailure()) << first;
    }
    size_t after = std::max(resident_bytes(), before) - before;
    EXPECT_LE(after, 32 * MiB);
    std::cout << "MiB held: " << held / MiB << "; resident at the peak: " << peak / MiB
              << "; afterwards: " << after / MiB << '\n';
    int status = -1;
    progress_until([&] { return waitpid(flooder, &status, WNOHANG) == flooder; });
    EXPECT_EQ(status, 0);
}
