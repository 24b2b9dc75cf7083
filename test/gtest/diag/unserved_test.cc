// What dumps show of clients and active messages that a server has not attended to.
#include "diag.h"

#include <arpa/inet.h>

class Unserved : public testing::Test, protected InFolder {
protected:
    void SetUp() override
    {
        sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
        ucp_listener_params_t params{};

        params.field_mask =
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        params.sockaddr = {reinterpret_cast<sockaddr *>(&address), sizeof(address)};
        params.conn_handler = {[](ucp_conn_request_h request, void *self) {
                                   static_cast<Unserved *>(self)->requests.push_back(request);
                               },
                               this};
        require(ucp_listener_create(server.worker, &params, &listener));
        require(ucp_listener_query(listener, &bound));
    }

    ucp_conn_request_h knock()
    {
        size_t earlier = requests.size();
        ucp_ep_params_t params{};

        params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        params.sockaddr = {reinterpret_cast<sockaddr *>(&bound.sockaddr), sizeof(bound.sockaddr)};
        client.create_ep(params, &failure);
        progress_until([&] { return requests.size() > earlier; });
        return requests.back();
    }

    static ucs_status_ptr_t am_send(ucp_ep_h ep, unsigned id, const std::string &data)
    {
        return ucp_am_send_nbx(ep, id, nullptr, 0, data.data(), data.size(), Param().get());
    }

    Failure failure;
    Peer server{PeerOptions{{{"LOG_LEVEL", "error"}}}};
    Peer client{PeerOptions{{{"LOG_LEVEL", "error"}}}};
    ucp_listener_h listener = nullptr;
    ucp_listener_attr_t bound{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
    std::vector<ucp_conn_request_h> requests;
};

TEST_F(Unserved, ARequestIsListedUntilItIsRejectedOrAnyWorkerAcceptsIt)
{
    Peer other(PeerOptions{{{"LOG_LEVEL", "error"}}});
    ucp_conn_request_h first = knock();
    ucp_ep_params_t params{};

    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = knock();
    EXPECT_EQ(listed(dump_of(server)["unaccepted"], {"connection"}),
              listed(dump_of(client)["endpoints"], {"connection"}));
    other.create_ep(params, &failure);
    EXPECT_EQ(listed(dump_of(server)["unaccepted"], {"connection"}),
              dump_of(client)["endpoints"][0]["connection"].asString());
    require(ucp_listener_reject(listener, first));
    EXPECT_EQ(dump_of(server)["unaccepted"].size(), 0U);
    progress_until([&] { return failure.calls > 0; });
}

TEST_F(Unserved, AKeptMessageIsListedUntilItIsReleased)
{
    const std::string large = pattern(4 * MiB);
    ucp_ep_h ep = client.connect(server.address());
    std::vector<void *> kept;

    keep_active_messages(server, &kept);
    require(wait(am_send(ep, KEPT_ID, "short")));
    void *send = am_send(ep, KEPT_ID, large);
    progress_until([&] { return kept.size() == 2; });
    EXPECT_EQ(listed(dump_of(server)["unfetched"], {"id", "size", "sender_waits"}),
              "3 5 false; 3 4194304 true");
    for (void *data : kept) {
        ucp_am_data_release(server.worker, data);
    }
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(dump_of(server)["unfetched"].size(), 0U);
}

TEST_F(Unserved, MessagesWithoutAHandlerAreCountedForTheLatestIds)
{
    ucp_ep_h ep = client.connect(server.address());
    auto drop = [&](unsigned id) {
        require(wait(am_send(ep, id, "")));
        EXPECT_TRUE(crosses(ep, server.worker, 8));
    };

    for (unsigned id : {7, 9, 7}) {
        drop(id);
    }
    EXPECT_EQ(listed(dump_of(server)["unhandled"], {"id", "count"}), "7 2; 9 1");
    for (unsigned id = 100; id < 115; id++) {
        drop(id);
    }
    EXPECT_EQ(dump_of(server)["unhandled"].size(), 16U);
    EXPECT_CONTAINS(listed(dump_of(server)["unhandled"], {"id", "count"}), "7 2; 114 1; 100 1");
}
