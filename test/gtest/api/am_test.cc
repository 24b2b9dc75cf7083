#include "fixture.h"

class Am : public Pair {
protected:
    struct Arrival {
        std::string header;
        std::string bytes;
        void *data;
        ucp_am_recv_param_t param;
        Outcome fetch;

        bool is_rendezvous() const { return (param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0; }
    };
    static constexpr unsigned ID = 700;

    void handle(Peer &peer, std::function<ucs_status_t(Arrival &)> action, uint32_t flags = 0)
    {
        on_arrival = std::move(action);
        ucp_am_handler_param_t handler{
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            ID, flags, on_message, this};
        require(ucp_worker_set_am_recv_handler(peer.worker, &handler));
    }

    static ucs_status_t on_message(void *self, const void *header, size_t header_length, void *data,
                                   size_t length, const ucp_am_recv_param_t *param)
    {
        auto *test = static_cast<Am *>(self);
        const char *text = static_cast<const char *>(header);
        Arrival &arrival = test->arrivals.emplace_back(
            Arrival{{text, text + header_length}, std::string(length, '\0'), data, *param, {}});

        return test->on_arrival(arrival);
    }

    void fetch(Arrival &arrival)
    {
        arrival.fetch.started(ucp_am_recv_data_nbx(receiver->worker, arrival.data,
                                                   arrival.bytes.data(), arrival.bytes.size(),
                                                   arrival.fetch.of_receive().get()));
    }

    ucs_status_t take(Arrival &arrival)
    {
        if (arrival.is_rendezvous()) {
            fetch(arrival);
        } else {
            std::copy_n(static_cast<char *>(arrival.data), arrival.bytes.size(),
                        arrival.bytes.begin());
            arrival.fetch.status = UCS_OK;
        }
        return UCS_OK;
    }

    static void *send(ucp_ep_h to, const std::string &header, const std::string &bytes,
                      uint32_t flags = 0)
    {
        return ucp_am_send_nbx(to, ID, header.data(), header.size(), bytes.data(), bytes.size(),
                               Param().with_flags(flags).get());
    }

    Arrival &next()
    {
        progress_until([&] { return arrivals.size() > seen; });
        return arrivals[seen++];
    }

    std::function<ucs_status_t(Arrival &)> on_arrival;
    std::deque<Arrival> arrivals;
    size_t seen = 0;
    const std::string none;
};
ON_PATHS(Am, transports());

class AmProtocol : public Am {};
ON_PATHS(AmProtocol, transports_and_protocols());

TEST_P(AmProtocol, HeadersAndDataArriveWhole)
{
    ucp_worker_attr_t attr{};

    attr.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
    require(ucp_worker_query(sender->worker, &attr));
    handle(*receiver, [&](Arrival &arrival) { return take(arrival); });
    for (size_t header_size : {size_t{0}, size_t{13}, attr.max_am_header}) {
        for (size_t size : SIZES) {
            std::string header = pattern(header_size, 1);
            std::string bytes = pattern(size, 2);

            EXPECT_EQ(wait(send(ep, header, bytes)), UCS_OK);
            Arrival &arrival = next();
            EXPECT_EQ(wait(arrival.fetch), UCS_OK);
            EXPECT_TRUE(arrival.header == header && arrival.bytes == bytes)
                << header_size << ", " << size;
        }
    }
}

TEST_P(Am, FlagsChooseTheProtocol)
{
    std::string large = pattern(MiB);
    std::string small = "small";

    handle(*receiver, [&](Arrival &arrival) { return take(arrival); });
    EXPECT_EQ(wait(send(ep, none, large, UCP_AM_SEND_FLAG_EAGER)), UCS_OK);
    EXPECT_FALSE(next().is_rendezvous());
    EXPECT_EQ(wait(send(ep, none, small, UCP_AM_SEND_FLAG_RNDV)), UCS_OK);
    Arrival &arrival = next();
    EXPECT_TRUE(arrival.is_rendezvous());
    EXPECT_EQ(wait(arrival.fetch), UCS_OK);
    EXPECT_EQ(arrival.bytes, small);
}

TEST_P(Am, KeptDataOutlastsLaterMessages)
{
    handle(
        *receiver, [](Arrival &) { return UCS_INPROGRESS; }, UCP_AM_FLAG_PERSISTENT_DATA);
    for (int i = 0; i < 300; i++) {
        EXPECT_EQ(wait(send(ep, none, pattern(2000, i), UCP_AM_SEND_FLAG_EAGER)), UCS_OK);
    }
    for (int i = 0; i < 300; i++) {
        Arrival &arrival = next();

        ASSERT_TRUE(arrival.param.recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA);
        if (i % 2 == 0) {
            take(arrival);
            ucp_am_data_release(receiver->worker, arrival.data);
        } else {
            fetch(arrival);
        }
        EXPECT_EQ(wait(arrival.fetch), UCS_OK);
        EXPECT_TRUE(arrival.bytes == pattern(2000, i));
    }
}

TEST_P(Am, RendezvousDataCanBeFetchedLaterOrDropped)
{
    std::string bytes = pattern(200 * KiB);

    handle(*receiver, [](Arrival &) { return UCS_INPROGRESS; });
    void *fetched = send(ep, none, bytes, UCP_AM_SEND_FLAG_RNDV);
    void *released = send(ep, none, bytes, UCP_AM_SEND_FLAG_RNDV);
    Arrival &first = next();
    ucp_am_data_release(receiver->worker, next().data);
    EXPECT_EQ(wait(released), UCS_OK);
    EXPECT_EQ(ucp_request_check_status(fetched), UCS_INPROGRESS);
    fetch(first);
    EXPECT_EQ(wait(first.fetch), UCS_OK);
    EXPECT_TRUE(first.bytes == bytes);
    EXPECT_EQ(wait(fetched), UCS_OK);

    handle(*receiver, [](Arrival &) { return UCS_ERR_REJECTED; });
    EXPECT_EQ(wait(send(ep, none, bytes, UCP_AM_SEND_FLAG_RNDV)), UCS_ERR_REJECTED);
}

TEST_P(Am, AHandlerAnswersOnTheReplyEndpoint)
{
    const std::string answer = "answer";
    void *answering = nullptr;

    handle(*receiver, [&](Arrival &arrival) {
        EXPECT_TRUE(arrival.param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
        answering = start_send(arrival.param.reply_ep, answer, 1);
        return UCS_OK;
    });
    EXPECT_EQ(wait(send(sender->connect(receiver->address()), none, none, UCP_AM_SEND_FLAG_REPLY)),
              UCS_OK);
    EXPECT_EQ(receive(sender->worker, 10, 1), answer);
    EXPECT_EQ(wait(answering), UCS_OK);
}

TEST_P(Am, AnAnswerArrivesThoughBothEndpointsAreClosed)
{
    ONLY_TAGWIRE("a connection lasts until its replies are out");
    handle(*receiver, [&](Arrival &arrival) {
        ucp_request_free(ucp_tag_send_nbx(arrival.param.reply_ep, "answer", 6, 1,
                                          Param().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get()));
        return UCS_OK;
    });
    EXPECT_TRUE(crosses(ep, receiver->worker, 0));
    if (back != ep) {
        EXPECT_EQ(wait(receiver->start_close(back)), UCS_OK);
    }
    progress_a_while();
    void *question = send(ep, none, none, UCP_AM_SEND_FLAG_REPLY);
    void *closing = sender->start_close(ep);
    EXPECT_EQ(receive(sender->worker, 10, 1), "answer");
    EXPECT_EQ(wait(question), UCS_OK);
    EXPECT_EQ(wait(closing), UCS_OK);
}

TEST_P(Am, AWorkerCanBeDestroyedWithAQuestionUnread)
{
    ONLY_TAGWIRE("destroying a worker drains it");
    if (sender == receiver) {
        GTEST_SKIP() << "it takes two workers";
    }
    handle(*receiver, [](Arrival &) { return UCS_OK; });
    EXPECT_TRUE(crosses(ep, receiver->worker, 0));
    EXPECT_EQ(send(ep, none, none, UCP_AM_SEND_FLAG_REPLY), nullptr);
    receiver.reset();
    EXPECT_TRUE(arrivals.empty());
}

TEST_P(Am, ACopiedHeaderMayBeReusedAtOnce)
{
    std::string header = "header";
    std::string bytes = pattern(MiB);

    handle(*receiver, [&](Arrival &arrival) { return take(arrival); });
    void *sent = send(ep, header, bytes, UCP_AM_SEND_FLAG_COPY_HEADER | UCP_AM_SEND_FLAG_EAGER);
    header.assign("HEADER");
    EXPECT_EQ(next().header, "header");
    EXPECT_EQ(wait(sent), UCS_OK);
}

TEST_P(Am, DataHasTheAlignmentThatWasAskedFor)
{
    PeerOptions options;

    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;
    options.worker.am_alignment = 256;
    open(options);
    handle(
        *receiver, [](Arrival &) { return UCS_OK; }, UCP_AM_FLAG_PERSISTENT_DATA);
    for (size_t size : {3, 100, 70001}) {
        EXPECT_EQ(wait(send(ep, "odd", pattern(size), UCP_AM_SEND_FLAG_EAGER)), UCS_OK);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(next().data) % 256, 0U);
    }
}

TEST_P(Am, TheOlderCallsTakeAnIov)
{
    std::string sent = pattern(100 * KiB);
    std::vector<ucp_dt_iov_t> iov = iov_over(sent);
    std::string got;
    auto copy = [](void *to, void *data, size_t length, ucp_ep_h, unsigned) {
        static_cast<std::string *>(to)->assign(static_cast<char *>(data), length);
        return UCS_OK;
    };

    require(ucp_worker_set_am_handler(receiver->worker, 1, copy, &got, UCP_AM_FLAG_WHOLE_MSG));
    EXPECT_EQ(
        wait(ucp_am_send_nb(
            ep, 1, iov.data(), iov.size(), ucp_dt_make_iov(), [](void *, ucs_status_t) {}, 0)),
        UCS_OK);
    progress_until([&] { return !got.empty(); });
    EXPECT_TRUE(got == sent);
}

TEST_P(Am, AMessageWithNoHandlerIsReported)
{
    ONLY_TAGWIRE("messages and descriptions");
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(wait(send(ep, none, "lost", UCP_AM_SEND_FLAG_RNDV)),
                                  UCS_ERR_NO_ELEM);
                    }),
                    "id 700 has no handler");
}

TEST_P(Am, DataIsFetchedOnceAndARendezvousNeverAtOnce)
{
    ONLY_TAGWIRE("checks and their messages");
    const std::string bytes = pattern(100);
    auto refusal = [&](Arrival &arrival, const Param &param) {
        return wait(ucp_am_recv_data_nbx(receiver->worker, arrival.data, arrival.bytes.data(),
                                         arrival.bytes.size(), &param));
    };

    handle(*receiver, [&](Arrival &arrival) {
        EXPECT_EQ(refusal(arrival, Param().with(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)),
                  UCS_ERR_NO_RESOURCE);
        fetch(arrival);
        EXPECT_EQ(refusal(arrival, Param()), UCS_ERR_INVALID_PARAM);
        return UCS_OK;
    });
    EXPECT_CONTAINS(
        log_of([&] { EXPECT_EQ(wait(send(ep, none, bytes, UCP_AM_SEND_FLAG_RNDV)), UCS_OK); }),
        "has been received already");
    EXPECT_EQ(wait(next().fetch), UCS_OK);
    EXPECT_EQ(arrivals[0].bytes, bytes);
}

TEST_P(Am, AHandlerThatKeepsDataThatIsNotItsOwnIsWarned)
{
    ONLY_TAGWIRE("the warning");
    const std::string bytes = "x";

    handle(*receiver, [](Arrival &) { return UCS_INPROGRESS; });
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(wait(send(ep, none, bytes)), UCS_OK);
                        next();
                    }),
                    "tried to keep data that is gone");
}
