#include "fixture.h"

class Stream : public Pair {
protected:
    void *start_write(const std::string &bytes)
    {
        return ucp_stream_send_nbx(ep, bytes.data(), bytes.size(), Param().get());
    }

    std::string read(size_t count, uint32_t flags, size_t element = 1)
    {
        std::string bytes(count * element, '\0');
        Outcome outcome;

        outcome.started(ucp_stream_recv_nbx(
            back, bytes.data(), count, &outcome.info.length,
            outcome.of_receive().with_flags(flags).with_type(ucp_dt_make_contig(element)).get()));
        require(wait(outcome));
        return bytes.substr(0, outcome.info.length);
    }

    void await_bytes()
    {
        ucp_stream_poll_ep_t ready{};

        progress_until([&] { return ucp_stream_worker_poll(receiver->worker, &ready, 1, 0) == 1; });
        EXPECT_EQ(ready.ep, back);
    }
};
ON_PATHS(Stream, transports());

TEST_P(Stream, SendsLeaveNoBoundaries)
{
    std::deque<std::string> pieces;
    std::vector<void *> sends;
    std::string whole;
    std::string got;

    for (size_t size : SIZES) {
        whole += pieces.emplace_back(pattern(size, size));
        sends.push_back(start_write(pieces.back()));
    }
    for (size_t step = 1; got.size() < whole.size(); step = step * 3 % 500009) {
        got += read(std::min(step, whole.size() - got.size()),
                    step % 2 ? UCP_STREAM_RECV_FLAG_WAITALL : 0);
    }
    EXPECT_TRUE(got == whole);
    for (void *send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Stream, AReceiveEndsAtAWholeElement)
{
    EXPECT_EQ(wait(start_write("0123456789")), UCS_OK);
    await_bytes();
    EXPECT_EQ(read(5, 0, 4), "01234567");
    EXPECT_EQ(wait(start_write("ab")), UCS_OK);
    EXPECT_EQ(read(1, 0, 4), "89ab");
}

TEST_P(Stream, BytesCanBeBorrowedWhereTheyArrived)
{
    size_t length = 0;

    EXPECT_EQ(ucp_stream_recv_data_nb(back, &length), nullptr);
    EXPECT_EQ(wait(start_write("borrowed")), UCS_OK);
    await_bytes();
    EXPECT_EQ(read(3, 0), "bor");
    void *data = ucp_stream_recv_data_nb(back, &length);
    ASSERT_TRUE(UCS_PTR_IS_PTR(data));
    EXPECT_EQ(std::string(static_cast<char *>(data), length), "rowed");
    ucp_stream_data_release(back, data);
}

TEST_P(Stream, ScatteredDataCrosses)
{
    std::string sent = pattern(200 * KiB);
    std::string got(sent.size(), '\0');
    std::vector<ucp_dt_iov_t> iov = iov_over(got);
    GenericType generic;
    size_t length = 0;
    void *send = ucp_stream_send_nbx(ep, &sent, 1, Param().with_type(generic.datatype).get());

    EXPECT_EQ(
        wait(ucp_stream_recv_nbx(
            back, iov.data(), iov.size(), &length,
            Param().with_type(ucp_dt_make_iov()).with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get())),
        UCS_OK);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_TRUE(got == sent);
}

TEST_P(Stream, ClosingCancelsAReceive)
{
    char byte = 0;
    size_t length = 0;
    void *receive = ucp_stream_recv_nbx(back, &byte, 1, &length, Param().get());

    EXPECT_EQ(wait(receiver->start_close(back)), UCS_OK);
    EXPECT_EQ(wait(receive), UCS_ERR_CANCELED);
}

TEST_P(Stream, AWriterWaitsForAReaderWhoseBudgetIsSpent)
{
    ONLY_TAGWIRE("UCX_MAX_UNEXPECTED");
    std::string sent = pattern(16 * MiB);

    open({{{"MAX_UNEXPECTED", "1m"}}});
    void *send = start_write(sent);
    EXPECT_CONTAINS(log_of(progress_a_while), "raise UCX_MAX_UNEXPECTED");
    EXPECT_TRUE(crosses(ep, receiver->worker, 8)) << "a tag passes the stream";
    void *flush = ucp_ep_flush_nbx(ep, Param().get());
    progress_a_while();
    EXPECT_EQ(ucp_request_check_status(flush), UCS_INPROGRESS);
    EXPECT_EQ(ucp_request_check_status(send), UCS_INPROGRESS);
    EXPECT_TRUE(read(sent.size(), UCP_STREAM_RECV_FLAG_WAITALL) == sent);
    EXPECT_EQ(wait(flush), UCS_OK);
    EXPECT_EQ(wait(send), UCS_OK);
}
