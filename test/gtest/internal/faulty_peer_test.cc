// Nothing that a peer sends may crash a worker, or reach memory that it was not given.
#include "faulty_peer.h"

#include "../api/fixture.h"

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
    ucp_mem_map_params_t params{UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                memory, 8};
    ucp_mem_h memh = nullptr;
    ucp_rkey_h rkey = nullptr;
    void *packed = nullptr;
    size_t size = 0;

    require(ucp_mem_map(receiver->context, &params, &memh));
    require(ucp_rkey_pack(receiver->context, memh, &packed, &size));
    require(ucp_ep_rkey_unpack(ep, packed, &rkey));
    require(wait(ucp_ep_flush_nbx(ep, Param().get())));
    for (int field = 0; field < 3; field++) {
        faulty_peer_put(ep, rkey, field);
        EXPECT_CONTAINS(log_of([&] {
                            EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, Param().get())),
                                      field == 2 ? UCS_ERR_INVALID_ADDR : UCS_ERR_REJECTED);
                        }),
                        "no mapped region allows it");
    }
    EXPECT_EQ(std::string(memory, sizeof(memory)), std::string(sizeof(memory), '\0'));
    ucp_rkey_destroy(rkey);
    ucp_rkey_buffer_release(packed);
    ucp_mem_unmap(receiver->context, memh);
}
