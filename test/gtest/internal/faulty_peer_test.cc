// Nothing that a peer sends may crash a worker, or reach memory that it was not given.
#include "faulty_peer.h"

#include "../api/region.h"

#include <fcntl.h>

class FaultyPeer : public Pair {};
ON_PATHS(FaultyPeer, transports_between_workers());

TEST_P(FaultyPeer, MalformedMessagesEndOnlyTheirOwnConnection)
{
    std::string bytes = pattern(MiB);
    std::string log = log_of([&] {
        for (unsigned round = 0; round < 400; round++) {
            ucp_ep_h faulty = sender->connect(receiver->address());
            ucp_ep_h victim = receiver->connect(sender->address());
            char small[4];

            ASSERT_TRUE(crosses(faulty, receiver->worker, 0));
            void *send = start_send(victim, bytes, 50);
            void *receive = ucp_tag_recv_nbx(receiver->worker, small, sizeof(small), 0, FULL_MASK,
                                             Param().with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get());
            for (unsigned i = 0; i < 8 && faulty_peer_send(faulty, round * 7919 + i * 104729);
                 i++) {
                progress_all();
            }
            ucp_request_cancel(receiver->worker, receive);
            EXPECT_EQ(wait(sender->start_close(faulty, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
            EXPECT_NE(wait(send), UCS_INPROGRESS);
            EXPECT_NE(wait(receive), UCS_INPROGRESS);
            EXPECT_EQ(wait(receiver->start_close(victim, UCP_EP_CLOSE_FLAG_FORCE)), UCS_OK);
        }
    });

    EXPECT_CONTAINS(log, "it sent a malformed message");
    EXPECT_CONTAINS(log, "it sent an answer that nothing was waiting for");
    EXPECT_TRUE(crosses(ep, receiver->worker, MiB));
}

TEST_P(FaultyPeer, TheTargetChecksEveryAccessItself)
{
    char memory[16] = "";
    Region region(*receiver, ep, 8, false, READ_WRITE, memory);

    require(wait(ucp_ep_flush_nbx(ep, Param().get())));
    for (int field = 0; field < 3; field++) {
        faulty_peer_put(ep, region.rkey, field);
        EXPECT_CONTAINS(log_of([&] {
                            EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())),
                                      field == 2 ? UCS_ERR_INVALID_ADDR : UCS_ERR_REJECTED);
                        }),
                        "no mapped region allows it");
    }
    EXPECT_EQ(std::string(memory, sizeof(memory)), std::string(sizeof(memory), '\0'));
}

TEST_P(FaultyPeer, AMessageOfAnImpossibleLengthIsRefused)
{
    char small[4];
    void *receive =
        ucp_tag_recv_nbx(receiver->worker, small, sizeof(small), 0, FULL_MASK, Param().get());

    ASSERT_TRUE(crosses(ep, receiver->worker, 0));
    EXPECT_CONTAINS(log_of([&] {
                        faulty_peer_begin_message(ep, 0, PTRDIFF_MAX);
                        EXPECT_EQ(wait(ucp_tag_send_sync_nbx(back, "", 0, 2, Param().get())),
                                  UCS_ERR_IO_ERROR);
                    }),
                    "it sent a malformed envelope");
    ucp_request_cancel(receiver->worker, receive);
    EXPECT_EQ(wait(receive), UCS_ERR_CANCELED);
}

TEST_P(FaultyPeer, ASenderThatIgnoresItsCreditIsCutOff)
{
    Settings settings = GetParam().settings;
    settings["MAX_UNEXPECTED"] = "64k";
    ucp_tag_recv_info_t info;

    for (bool is_stream : {false, true}) {
        Peer flooder({settings});
        Peer flooded({settings});
        Failure failures[2];
        ucp_ep_h out = flooder.connect(flooded.address(), &failures[0]);
        ucp_ep_h in = flooded.connect(flooder.address(), &failures[1]);
        size_t stored = 0;

        ASSERT_TRUE(crosses(out, flooded.worker, 0));
        log_of([&] {
            for (int round = 0; round < 100000 && failures[1].calls == 0; round++) {
                faulty_peer_send_without_credit(out, is_stream);
                progress_all();
            }
        });
        EXPECT_EQ(failures[1].status, UCS_ERR_IO_ERROR);
        while (ucp_tag_probe_nb(flooded.worker, 0, 0, 0, &info) != nullptr) {
            stored += receive(flooded.worker, FAULTY_PEER_PIECE, 0).size();
        }
        for (void *data; UCS_PTR_IS_PTR(data = ucp_stream_recv_data_nb(in, &info.length));) {
            stored += info.length;
            ucp_stream_data_release(in, data);
        }
        EXPECT_GE(stored, 64 * KiB);
        EXPECT_LE(stored, 256 * KiB);
    }
}

TEST(FaultyTransport, ACellOrFrameThatCannotBeEndsItsConnection)
{
    for (auto [transport, cause] :
         {std::pair{"sm", "malformed cell"}, {"tcp", "malformed frame"}}) {
        Peer faulty({Settings{{"TLS", transport}}});
        Peer victim({Settings{{"TLS", transport}, {"LOG_LEVEL", "diag"}}});
        Failure failures[2];
        ucp_ep_h ep = faulty.connect(victim.address(), &failures[0]);

        victim.connect(faulty.address(), &failures[1]);
        ASSERT_TRUE(crosses(ep, victim.worker, 0));
        faulty_peer_break_framing(ep);
        EXPECT_CONTAINS(
            log_of(
                [&] { progress_until([&] { return failures[0].calls * failures[1].calls > 0; }); }),
            cause);
        EXPECT_EQ(failures[1].status, UCS_ERR_IO_ERROR);
    }
    Peer restores_the_log({});
}

TEST(FaultyPeerOverSm, ADescriptorThatNobodyAskedForIsClosed)
{
    for (size_t length : {0, 1}) {
        Peer faulty({Settings{{"TLS", "sm"}}});
        Peer victim({Settings{{"TLS", "sm"}}});
        Failure failures[2];
        ucp_ep_h ep = faulty.connect(victim.address(), &failures[0]);
        int ends[2];
        char byte;

        victim.connect(faulty.address(), &failures[1]);
        ASSERT_TRUE(crosses(ep, victim.worker, 0));
        ASSERT_EQ(pipe2(ends, O_NONBLOCK), 0);
        ASSERT_TRUE(faulty_peer_pass_descriptor(ep, ends[1], length));
        close(ends[1]);
        progress_until([&] { return read(ends[0], &byte, 1) == 0; });
        close(ends[0]);
    }
}
