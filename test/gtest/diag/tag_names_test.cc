// The names that a program gives its tags.
#include "diag.h"

class TagNames : public testing::Test, protected InFolder {
protected:
    void name(ucp_tag_t tag, const std::string &text, ucp_tag_t mask = FULL_MASK) const
    {
        require(ucpx_worker_name_tag(peer.worker, tag, mask, text.c_str()));
    }

    Peer peer{PeerOptions{}};
};

TEST_F(TagNames, TheLatestNameCountsAndALongOneIsCutBetweenCharacters)
{
    name(1, "first");
    name(2, std::string(120, 'x'));
    name(3, std::string(119, 'x') + "é");
    name(1, "\"second\"\n");
    EXPECT_EQ(listed(dump_of(peer)["tag_names"], {"tag", "tag_name"}),
              "0x1 \"second\"\n; 0x3 " + std::string(119, 'x') + "...; 0x2 " +
                  std::string(120, 'x'));
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucpx_worker_name_tag(peer.worker, 1, FULL_MASK, nullptr),
                                  UCS_ERR_INVALID_PARAM);
                    }),
                    "needs a name");
}

TEST_F(TagNames, AMaskNamesAFamilyAndOnlyAFewMasksAreTaken)
{
    ucp_ep_h ep = peer.connect(peer.address());

    name(0x1ff, "family", 0xf00);
    name(0x100, "own");
    for (ucp_tag_t tag : {0x100, 0x123, 0x200}) {
        require(wait(start_send(ep, "", tag)));
    }
    await_message(peer.worker, 0x200);
    EXPECT_EQ(listed(dump_of(peer)["unmatched"], {"tag", "tag_name"}),
              "0x100 own; 0x123 family; 0x200");
    for (ucp_tag_t mask : {1, 2, 3}) {
        name(0, "more", mask);
        receive(peer.worker, 0, 0, 0);
    }
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucpx_worker_name_tag(peer.worker, 0, 4, ""),
                                  UCS_ERR_EXCEEDS_LIMIT);
                    }),
                    "only 4 masks");
}

TEST_F(TagNames, OnlyThoseInUseOutlastManyOthers)
{
    ucp_ep_h ep = peer.connect(peer.address());
    auto post = [&](ucp_tag_t tag) {
        return ucp_tag_recv_nbx(peer.worker, nullptr, 0, tag, FULL_MASK, Param().get());
    };
    void *pending = post(1);

    name(1, "posted");
    name(2, "unmatched");
    name(3, "unused");
    require(wait(start_send(ep, "", 2)));
    await_message(peer.worker, 2);
    for (ucp_tag_t tag = 100; tag < 20000; tag++) {
        name(tag, "another");
    }
    void *late = post(3);
    Json::Value dump = dump_of(peer);

    EXPECT_EQ(listed(dump["operations"], {"tag", "tag_name"}), "0x1 posted; 0x3");
    EXPECT_EQ(listed(dump["unmatched"], {"tag", "tag_name"}), "0x2 unmatched");
    EXPECT_EQ(dump["tag_names"].size(), 4096U);
    receive(peer.worker, 0, 2);
    for (void *request : {pending, late}) {
        ucp_request_cancel(peer.worker, request);
        EXPECT_EQ(wait(request), UCS_ERR_CANCELED);
    }
}
