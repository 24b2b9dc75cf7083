#include "guest.h"

#include <arpa/inet.h>
#include <csignal>
#include <unistd.h>

class Listener : public testing::Test {
protected:
    void open(const Settings &server_settings, const Settings &client_settings,
              int family = AF_INET)
    {
        PeerOptions options{client_settings};
        sockaddr_in v4{AF_INET, 0, {inet_addr(host)}, {}};
        sockaddr_in6 v6{AF_INET6, 0, 0, in6addr_loopback, 0};

        options.worker.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID;
        options.worker.client_id = 77;
        client = std::make_unique<Peer>(options);
        server = std::make_unique<Peer>(PeerOptions{server_settings});
        memcpy(&bound.sockaddr, family == AF_INET ? static_cast<void *>(&v4) : &v6,
               family == AF_INET ? sizeof(v4) : sizeof(v6));
        require(listen(&listener));
        require(ucp_listener_query(listener, &bound));
    }

    ucs_sock_addr_t address()
    {
        return {reinterpret_cast<sockaddr *>(&bound.sockaddr), sizeof(bound.sockaddr)};
    }

    ucs_status_t listen(ucp_listener_h *result)
    {
        ucp_listener_params_t params{UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                         UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                     address(),
                                     {},
                                     {[](ucp_conn_request_h arrived, void *self) {
                                          static_cast<Listener *>(self)->request = arrived;
                                      },
                                      this}};

        return ucp_listener_create(server->worker, &params, result);
    }

    ucp_ep_h dial()
    {
        ucp_ep_params_t params{};

        params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
        params.sockaddr = address();
        return client->create_ep(params, &client_failure);
    }

    ucp_conn_request_h next_request()
    {
        progress_until([&] { return request != nullptr; });
        return std::exchange(request, nullptr);
    }

    ucp_ep_h accept(Peer &peer)
    {
        ucp_ep_params_t params{};

        params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        params.conn_request = next_request();
        return peer.create_ep(params, &server_failure);
    }

    void stop_listening() { ucp_listener_destroy(std::exchange(listener, nullptr)); }

    void TearDown() override
    {
        if (listener != nullptr) {
            stop_listening();
        }
        if (client != nullptr) {
            client->close_all();
            server->close_all();
        }
    }

    static uint16_t port_of(const sockaddr_storage &of)
    {
        return reinterpret_cast<const sockaddr_in &>(of).sin_port;
    }

    const char *host = "127.0.0.1";
    Failure client_failure;
    Failure server_failure;
    std::unique_ptr<Peer> client;
    std::unique_ptr<Peer> server;
    ucp_listener_h listener = nullptr;
    ucp_listener_attr_t bound{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
    ucp_conn_request_h request = nullptr;
    const Settings tcp = {{"TLS", "tcp"}};
};

TEST_F(Listener, SendsPostedBeforeTheAcceptArrive)
{
    std::string early = pattern(MiB);

    open(tcp, tcp);
    ucp_ep_h ep = dial();
    void *send = start_send(ep, early, 1);
    ucp_ep_h accepted = accept(*server);
    stop_listening();
    EXPECT_TRUE(receive(server->worker, early.size(), 1) == early);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_TRUE(crosses(accepted, client->worker, 100));
    EXPECT_TRUE(transport_of(ep) == "tcp" || !is_tagwire());
}

TEST_F(Listener, Ipv6Works)
{
    sockaddr_in6 v6{AF_INET6, 0, 0, in6addr_loopback, 0};
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    bool has_ipv6 = bind(fd, reinterpret_cast<sockaddr *>(&v6), sizeof(v6)) == 0;

    close(fd);
    if (!has_ipv6) {
        GTEST_SKIP() << "the loopback device has no IPv6 address";
    }
    ONLY_TAGWIRE("IPv6 listeners with no setting");
    open(tcp, tcp, AF_INET6);
    ucp_ep_h ep = dial();
    accept(*server);
    EXPECT_TRUE(crosses(ep, server->worker, MiB));

    Peer first(PeerOptions{{{"TLS", "tcp"}, {"TCP_AF_PRIO", "inet6"}}});
    Peer second(PeerOptions{{{"TLS", "tcp"}, {"TCP_AF_PRIO", "inet6"}}});
    EXPECT_TRUE(crosses(first.connect(second.address()), second.worker, MiB));
}

TEST_F(Listener, OneHostMovesToSharedMemoryWithErrorHandlingOn)
{
    ONLY_TAGWIRE("listeners move to shared memory");
    for (const Settings &settings : {Settings{}, Settings{{"TLS", "sm"}}}) {
        open(settings, settings);
        ucp_ep_h ep = dial();
        ucp_ep_h accepted = accept(*server);
        EXPECT_TRUE(crosses(ep, server->worker, MiB));
        EXPECT_TRUE(crosses(accepted, client->worker, 8));
        EXPECT_EQ(transport_of(ep), "sm");
        EXPECT_EQ(transport_of(accepted), "sm");
        TearDown();
    }
}

TEST_F(Listener, AnAcceptHandlerGetsTheEndpointOfAClientThatChoseItsSource)
{
    ONLY_TAGWIRE("a worker ends the listeners that are left");
    sockaddr_in source{AF_INET, 0, {inet_addr("127.0.0.7")}, {}};
    ucp_ep_attr_t attr{UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    ucp_listener_h accepting = nullptr;
    ucp_ep_h accepted = nullptr;
    ucp_ep_params_t params{UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR};

    open(tcp, tcp);
    stop_listening();
    ucp_listener_params_t to_listen{
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
        address(),
        {[](ucp_ep_h ep, void *place) { *static_cast<ucp_ep_h *>(place) = ep; }, &accepted}};
    require(ucp_listener_create(server->worker, &to_listen, &accepting));
    params.sockaddr = address();
    params.local_sockaddr = {reinterpret_cast<sockaddr *>(&source), sizeof(source)};
    EXPECT_TRUE(crosses(client->create_ep(params, &client_failure), server->worker, 8));
    ASSERT_NE(accepted, nullptr);
    EXPECT_TRUE(crosses(accepted, client->worker, 8));
    require(ucp_ep_query(accepted, &attr));
    EXPECT_EQ(reinterpret_cast<sockaddr_in &>(attr.remote_sockaddr).sin_addr.s_addr,
              source.sin_addr.s_addr);
}

TEST_F(Listener, QueriesNameBothEnds)
{
    ucp_conn_request_attr_t asked{
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID, {}, 0};
    ucp_ep_attr_t attr{};

    open({}, {});
    ucp_ep_h ep = dial();
    progress_until([&] { return request != nullptr; });
    require(ucp_conn_request_query(request, &asked));
    accept(*server);
    EXPECT_TRUE(crosses(ep, server->worker, 8));
    attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    require(ucp_ep_query(ep, &attr));
    EXPECT_EQ(asked.client_id, 77U);
    EXPECT_EQ(port_of(attr.local_sockaddr), port_of(asked.client_address));
    EXPECT_EQ(port_of(attr.remote_sockaddr), port_of(bound.sockaddr));
}

TEST_F(Listener, AnotherWorkerMayAccept)
{
    open(tcp, tcp);
    Peer other({tcp});
    ucp_ep_h ep = dial();
    accept(other);
    EXPECT_TRUE(crosses(ep, other.worker, 100 * KiB));
    other.close_all();
}

TEST_F(Listener, ARejectedClientIsTold)
{
    open({}, {});
    dial();
    EXPECT_EQ(ucp_listener_reject(listener, next_request()), UCS_OK);
    progress_until([&] { return client_failure.calls > 0; });
    EXPECT_EQ(client_failure.status, UCS_ERR_REJECTED);
}

TEST_F(Listener, AClosedPortFailsTheEndpoint)
{
    open({}, {});
    stop_listening();
    dial();
    progress_until([&] { return client_failure.calls > 0; });
    EXPECT_TRUE(client_failure.status == UCS_ERR_NOT_CONNECTED || !is_tagwire());
}

TEST_F(Listener, ATakenPortIsBusy)
{
    ucp_listener_h second = nullptr;

    open({}, {});
    log_of([&] { EXPECT_EQ(listen(&second), UCS_ERR_BUSY); });
}

TEST_F(Listener, ACloseReachesThePeersHandlerAfterTheData)
{
    for (const Settings &settings : {Settings{}, tcp}) {
        server_failure = {};
        open(settings, settings);
        ucp_ep_h ep = dial();
        accept(*server);
        EXPECT_EQ(wait(start_send(ep, "bye", 1)), UCS_OK);
        EXPECT_EQ(wait(client->start_close(ep)), UCS_OK);
        progress_until([&] { return server_failure.calls > 0; });
        EXPECT_EQ(server_failure.status, UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(receive(server->worker, 8, 1), "bye");
        TearDown();
    }
}

TEST_F(Listener, NoCommonTransportFailsBothSides)
{
    ONLY_TAGWIRE("messages and descriptions");
    open(tcp, {{"TLS", "sm"}});
    dial();
    EXPECT_CONTAINS(log_of([&] { EXPECT_THROW(accept(*server), std::runtime_error); }),
                    "tcp: UCX_TLS leaves it out");
    progress_until([&] { return client_failure.calls > 0; });
    EXPECT_EQ(client_failure.status, UCS_ERR_UNREACHABLE);
}

TEST_F(Listener, AStrangerAtThePortHoldsUpNobody)
{
    ONLY_TAGWIRE("strangers are turned away");
    open({}, {});
    int silent = socket(AF_INET, SOCK_STREAM, 0);
    int browser = socket(AF_INET, SOCK_STREAM, 0);
    ASSERT_EQ(connect(silent, address().addr, sizeof(sockaddr_in)), 0);
    ASSERT_EQ(connect(browser, address().addr, sizeof(sockaddr_in)), 0);
    ASSERT_EQ(write(browser, "GET / HTTP/1.1\r\n\r\n", 18), 18);
    ucp_ep_h ep = dial();
    accept(*server);
    EXPECT_TRUE(crosses(ep, server->worker, 8));
    EXPECT_EQ(request, nullptr);
    close(silent);
    close(browser);
}

TEST_F(Listener, AClientWhoseSocketMayCarryNoDataHasNoPathYet)
{
    ONLY_TAGWIRE("the text about an endpoint");
    ucp_ep_evaluate_perf_param_t size{UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, 8};
    ucp_ep_evaluate_perf_attr_t time{UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, 0};

    open({}, {{"TLS", "sm"}});
    ucp_ep_h ep = dial();
    EXPECT_CONTAINS(printed_by([&](FILE *stream) { ucp_ep_print_info(ep, stream); }),
                    "not connected");
    EXPECT_EQ(ucp_ep_evaluate_perf(ep, &size, &time), UCS_ERR_NOT_CONNECTED);
    accept(*server);
    EXPECT_TRUE(crosses(ep, server->worker, 8));
    EXPECT_EQ(ucp_ep_evaluate_perf(ep, &size, &time), UCS_OK);
}

class RdmaListener : public Listener {
protected:
    void SetUp() override
    {
        ONLY_IN_GUEST();
        host = "198.51.100.2";
    }

    static Settings with(const std::string &transports, const std::string &priority)
    {
        return {{"TLS", transports}, {"SOCKADDR_TLS_PRIORITY", priority}, {"NET_DEVICES", "all"}};
    }

    void expect_connection_over(const std::string &transport)
    {
        server_failure = {};
        ucp_ep_h ep = dial();
        void *early = start_send(ep, transport, 1);
        ucp_ep_h accepted = accept(*server);

        EXPECT_EQ(receive(server->worker, 8, 1), transport);
        EXPECT_EQ(wait(early), UCS_OK);
        EXPECT_TRUE(crosses(accepted, client->worker, 100 * KiB));
        EXPECT_CONTAINS(transport_of(ep), transport);
        EXPECT_EQ(wait(client->start_close(ep)), UCS_OK);
        progress_until([&] { return server_failure.calls > 0; });
        EXPECT_EQ(server_failure.status, UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(request, nullptr);
        TearDown();
    }
};

TEST_F(RdmaListener, EachTransportIsReachedByEitherMeeting)
{
    EXPECT_EQ(log_of([&] {
                  for (const char *priority : {"rdmacm", "tcp"}) {
                      for (const char *transport : {"rc", "ud", "dc"}) {
                          open(with(transport, priority), with(transport, priority));
                          expect_connection_over(transport);
                      }
                      open(with("all", priority), with("^sm", priority));
                      expect_connection_over("rc");
                      open(with("all", priority), with("all", priority));
                      expect_connection_over("sm");
                  }
              }),
              "");
}

TEST_F(RdmaListener, AClientTriesTheNextMeetingWhereNoListenerSawIt)
{
    open(with("rc", "tcp"), with("rc", "rdmacm,tcp"));
    expect_connection_over("rc");
    open(with("rc", "rdmacm"), with("rc", "tcp,rdmacm"));
    expect_connection_over("rc");
    open(with("rc,tcp", "rdmacm,tcp"), with("ud,tcp", "rdmacm,tcp"));
    expect_connection_over("tcp");
    host = "127.0.0.1";
    open(with("rc", "rdmacm,tcp"), with("rc", "rdmacm,tcp"));
    expect_connection_over("rc");
}

TEST_F(RdmaListener, RdmacmNamesBothEndsAndCarriesARefusal)
{
    ucp_conn_request_attr_t asked{
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID, {}, 0};
    ucp_ep_attr_t attr{};
    ucp_listener_h second = nullptr;

    host = "0.0.0.0";
    open(with("rc", "rdmacm"), with("rc", "rdmacm,tcp"));
    log_of([&] { EXPECT_EQ(listen(&second), UCS_ERR_BUSY); });
    inet_pton(AF_INET, "198.51.100.2", &reinterpret_cast<sockaddr_in &>(bound.sockaddr).sin_addr);
    attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR;
    require(ucp_ep_query(dial(), &attr));
    ucp_conn_request_h held = next_request();
    stop_listening();
    require(ucp_conn_request_query(held, &asked));
    EXPECT_EQ(asked.client_id, 77U);
    EXPECT_EQ(port_of(asked.client_address), port_of(attr.local_sockaddr));
    EXPECT_EQ(ucp_listener_reject(nullptr, held), UCS_OK);
    progress_until([&] { return client_failure.calls == 1; });
    EXPECT_EQ(client_failure.status, UCS_ERR_REJECTED);
    dial();
    progress_until([&] { return client_failure.calls == 2; });
    EXPECT_EQ(client_failure.status, UCS_ERR_NOT_CONNECTED);
}

TEST_F(RdmaListener, AnotherWorkerMayAccept)
{
    open(with("rc", "rdmacm"), with("rc", "rdmacm"));
    Peer other({with("rc", "tcp")});
    ucp_ep_h ep = dial();
    accept(other);
    EXPECT_TRUE(crosses(ep, other.worker, 100 * KiB));
    other.close_all();
}

TEST_F(RdmaListener, TheSocketIsKeptWhereTheFabricDoesNotConnect)
{
    Settings near = {{"TLS", "ib,tcp"}, {"NET_DEVICES", "rxe0,lo"}};
    Settings far = {{"TLS", "ib,tcp"}, {"NET_DEVICES", "rxe1,lo"}};

    host = "127.0.0.1";
    open(near, far);
    expect_connection_over("rc");
    open(near, far);
    BadLink link("loss 100%");
    EXPECT_CONTAINS(log_of([&] { expect_connection_over("tcp"); }), "does not answer over rc");
}

TEST_F(RdmaListener, AClientGoesOnToTcpWhereItsLookupIsLost)
{
    ucp_ep_params_t params{};
    sockaddr_in source{AF_INET, 0, {inet_addr("198.51.100.1")}, {}};

    open(with("sm,rc", "rdmacm,tcp"), with("sm,rc", "rdmacm,tcp"));
    params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    params.sockaddr = address();
    params.local_sockaddr = {reinterpret_cast<sockaddr *>(&source), sizeof(source)};
    BadLink link("loss 100%");
    ucp_ep_h ep = client->create_ep(params, &client_failure);
    accept(*server);
    EXPECT_TRUE(crosses(ep, server->worker, 8));
}

// Soft-RoCE's removal waits for the end of a process in which librdmacm has opened the device.
TEST_F(RdmaListener, TheRemovalOfItsDeviceIsReportedAndFailsAClientThatWaits)
{
    auto spare = std::make_unique<SpareDevice>();
    pid_t child = start_child([&] {
        const Settings settings = {
            {"TLS", "rc"},
            {"SOCKADDR_TLS_PRIORITY", "rdmacm"},
            {"NET_DEVICES", "spare"},
            {"LOG_FILE", std::filesystem::temp_directory_path() / "removal"}};
        auto is_reported = [&] {
            std::ifstream log(settings.at("LOG_FILE"));

            return contains({std::istreambuf_iterator<char>(log), {}},
                            "RDMA_CM_EVENT_DEVICE_REMOVAL");
        };

        std::filesystem::remove(settings.at("LOG_FILE"));
        host = "203.0.113.1";
        open(settings, settings);
        dial();
        ucp_conn_request_h held = next_request();
        raise(SIGSTOP);
        progress_until([&] { return client_failure.calls > 0 && is_reported(); });
        EXPECT_EQ(client_failure.status, UCS_ERR_NOT_CONNECTED);
        EXPECT_EQ(ucp_listener_reject(nullptr, held), UCS_OK);
        TearDown();
    });
    int status = 0;

    waitpid(child, &status, WUNTRACED);
    ASSERT_TRUE(WIFSTOPPED(status));
    kill(child, SIGCONT);
    spare.reset();
    join_child(child);
}
