// The calls of ucp_compat.h that wait, close, or let an operation run on.
#include "region.h"

class OlderCalls : public testing::Test {
protected:
    void SetUp() override { ONLY_TAGWIRE("when each call finishes"); }

    // One that the fixture will not close.
    ucp_ep_h new_endpoint()
    {
        const std::string address = peer.address();
        ucp_ep_params_t params{UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               reinterpret_cast<const ucp_address_t *>(address.data())};
        ucp_ep_h made = nullptr;

        require(ucp_ep_create(peer.worker, &params, &made));
        return made;
    }

    void in_a_callback(std::function<void()> action)
    {
        Param param = Param().with(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);

        param.user_data = &action;
        param.cb.send = [](void *, ucs_status_t, void *run) {
            (*static_cast<std::function<void()> *>(run))();
        };
        void *send = ucp_tag_send_sync_nbx(ep, nullptr, 0, 9, &param);
        receive(peer.worker, 0, 9);
        EXPECT_EQ(wait(send), UCS_OK);
    }

    static constexpr ucp_datatype_t BYTE = ucp_dt_make_contig(1);
    Peer peer{PeerOptions{Settings{{"TLS", "self"}}}};
    ucp_ep_h ep = peer.connect(peer.address());
    const std::string large = pattern(3 * MiB); // more than a ring holds
    std::string got = std::string(large.size(), '\0');
};

TEST_F(OlderCalls, RequestsInTheCallersMemoryCarryAMessage)
{
    ucp_context_attr_t attr{UCP_ATTR_FIELD_REQUEST_SIZE};
    ucp_tag_recv_info_t info{};

    require(ucp_context_query(peer.context, &attr));
    std::vector<char> memory(2 * attr.request_size);
    void *receive = memory.data() + attr.request_size;
    void *send = memory.data() + memory.size();

    EXPECT_EQ(ucp_tag_recv_nbr(peer.worker, got.data(), got.size(), BYTE, 1, FULL_MASK, receive),
              UCS_OK);
    EXPECT_EQ(ucp_tag_send_nbr(ep, large.data(), large.size(), BYTE, 1, send), UCS_INPROGRESS);
    progress_until(
        [&] { return ucp_request_is_completed(send) && ucp_request_is_completed(receive); });
    EXPECT_EQ(ucp_request_test(receive, &info), UCS_OK);
    EXPECT_EQ(info.length, large.size());
    EXPECT_TRUE(got == large);
}

TEST_F(OlderCalls, AFlushWaitsForPutsAndGetsThatWereLeftToRun)
{
    Peer target(PeerOptions{{{"TLS", "posix"}}});
    Peer origin(PeerOptions{{{"TLS", "posix"}}});
    ucp_ep_h to_target = origin.connect(target.address());
    Region region(target, to_target, large.size(), false);

    EXPECT_EQ(ucp_put_nbi(to_target, large.data(), large.size(), region.address, region.rkey),
              UCS_INPROGRESS);
    require(ucp_worker_fence(origin.worker));
    EXPECT_EQ(ucp_get_nbi(to_target, got.data(), got.size(), region.address, region.rkey),
              UCS_INPROGRESS);
    EXPECT_EQ(wait(ucp_worker_flush_nb(origin.worker, 0, nullptr)), UCS_OK);
    EXPECT_TRUE(got == large);
    EXPECT_EQ(ucp_worker_flush(origin.worker), UCS_OK);
    origin.close_all();
}

TEST_F(OlderCalls, DestroyingAnEndpointWaitsForItsSendsAndAForcedCloseDoesNot)
{
    ucp_ep_h destroyed = new_endpoint();
    void *receive =
        ucp_tag_recv_nb(peer.worker, got.data(), got.size(), BYTE, 1, FULL_MASK, nullptr);
    void *send = ucp_tag_send_nb(destroyed, large.data(), large.size(), BYTE, 1, nullptr);

    ucp_ep_destroy(destroyed);
    EXPECT_EQ(ucp_request_check_status(send), UCS_OK);
    EXPECT_EQ(wait(receive), UCS_OK);
    EXPECT_TRUE(got == large);
    ucp_request_free(send);

    ucp_ep_h forced = new_endpoint();
    send = ucp_tag_send_nb(forced, large.data(), large.size(), BYTE, 1, nullptr);
    EXPECT_EQ(wait(ucp_ep_close_nb(forced, UCP_EP_CLOSE_MODE_FORCE)), UCS_OK);
    EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
}

TEST_F(OlderCalls, InsideACallbackNoneWaits)
{
    ucp_ep_h unconnected = new_endpoint();
    void *send = nullptr;

    in_a_callback([&] {
        send = start_send(unconnected, large, 1);
        EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(ucp_ep_flush(unconnected), UCS_ERR_BUSY); }),
                        "cannot wait inside a callback");
        ucp_ep_destroy(unconnected);
    });
    EXPECT_TRUE(receive(peer.worker, large.size(), 1) == large);
    EXPECT_EQ(wait(send), UCS_OK);
}
