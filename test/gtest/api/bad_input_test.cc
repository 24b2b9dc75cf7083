// What bad input to any call gets: a status, a line that names the cause, and no harm.
#include "region.h"

#include <arpa/inet.h>
#include <ucp/api/device/ucp_host.h>
#include <ucp/api/ucpx.h>

class BadInput : public testing::Test {
protected:
    void SetUp() override { ONLY_TAGWIRE("checks and their messages"); }

    static void expect_refusal(const std::function<ucs_status_t()> &call, ucs_status_t status,
                               const std::string &cause)
    {
        EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(call(), status) << cause; }), cause);
    }

    static void expect_invalid(const std::function<ucs_status_t()> &call, const std::string &cause)
    {
        expect_refusal(call, UCS_ERR_INVALID_PARAM, cause);
    }

    static void expect_invalid(const std::function<void *()> &post, const std::string &cause)
    {
        expect_invalid([&] { return wait(post()); }, cause);
    }

    static ucs_status_t init(const Settings &settings, uint64_t features)
    {
        ucp_params_t params{};
        ucp_context_h context = nullptr;

        params.features = features;
        ucs_status_t status = try_init(settings, params, &context);
        if (status == UCS_OK) {
            ucp_cleanup(context);
        }
        return status;
    }

    static ucs_status_t try_connect(Peer &peer, const std::string &address)
    {
        ucp_ep_params_t params{};
        ucp_ep_h ep = nullptr;

        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address = reinterpret_cast<const ucp_address_t *>(address.data());
        return ucp_ep_create(peer.worker, &params, &ep);
    }
};

TEST_F(BadInput, TheDeviceFeatureIsGrantedAndItsCallsRefuse)
{
    EXPECT_EQ(init({}, UCP_FEATURE_RMA | UCP_FEATURE_DEVICE), UCS_OK);
    expect_refusal([] { return ucp_device_local_mem_list_create(nullptr, nullptr); },
                   UCS_ERR_UNSUPPORTED, "ucp_device_local_mem_list_create: transfers from GPU");
    expect_refusal([] { return ucp_device_remote_mem_list_create(nullptr, nullptr); },
                   UCS_ERR_UNSUPPORTED, "ucp_device_remote_mem_list_create");
    expect_refusal([] { return ucp_device_counter_init(nullptr, nullptr, nullptr); },
                   UCS_ERR_UNSUPPORTED, "ucp_device_counter_init");
}

TEST_F(BadInput, AContextNeedsFeaturesAndATransport)
{
    expect_refusal([] { return init({}, 0); }, UCS_ERR_INVALID_PARAM, "at least one feature");
    expect_refusal([] { return init({}, UCP_FEATURE_EXPORTED_MEMH); }, UCS_ERR_UNSUPPORTED,
                   "UCP_FEATURE_EXPORTED_MEMH");
    expect_refusal(
        [] {
            return init({{"TLS", "rocm,ugni"}}, UCP_FEATURE_TAG);
        },
        UCS_ERR_NO_DEVICE, "sm is not selected");
    expect_refusal(
        [] {
            return init({{"TLS", "tcp"}, {"NET_DEVICES", "absent0"}}, UCP_FEATURE_TAG);
        },
        UCS_ERR_NO_DEVICE, "absent0");
}

TEST_F(BadInput, EveryDamagedByteOfAnAddressIsNoticed)
{
    Peer peer({});
    const std::string address = peer.address();

    expect_refusal([&] { return try_connect(peer, std::string(1024, '\0')); }, UCS_ERR_INVALID_ADDR,
                   "both ends must run Tagwire");
    expect_refusal(
        [&] { return try_connect(peer, address.substr(0, 70) + std::string(1024, '\0')); },
        UCS_ERR_INVALID_ADDR, "damaged or cut short");
    for (size_t i = 0; i < address.size(); i++) {
        std::string damaged = address;

        damaged[i] ^= 0x10;
        EXPECT_CONTAINS(log_of([&] { EXPECT_NE(try_connect(peer, damaged), UCS_OK); }),
                        "cannot create an endpoint");
    }
}

TEST_F(BadInput, APeerWithNoCommonTransportIsUnreachable)
{
    Peer local(PeerOptions{{{"TLS", "sm"}}});
    Peer remote(PeerOptions{{{"TLS", "tcp"}}});

    expect_refusal([&] { return try_connect(local, remote.address()); }, UCS_ERR_UNREACHABLE,
                   "sm: the peer's address leaves it out");
}

TEST_F(BadInput, AFeatureThatWasNotAskedForIsNamed)
{
    Peer peer({{}, UCP_FEATURE_AMO32});
    ucp_ep_h ep = peer.connect(peer.address());
    const Param plain;
    size_t length = 0;
    char byte = 0;

    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep, &plain)), UCS_OK);
    for (const auto &[feature, call] : std::vector<std::pair<std::string, std::function<void *()>>>{
             {"TAG", [&] { return ucp_tag_send_nbx(ep, &byte, 1, 0, &plain); }},
             {"TAG", [&] { return ucp_tag_recv_nbx(peer.worker, &byte, 1, 0, 0, &plain); }},
             {"STREAM", [&] { return ucp_stream_send_nbx(ep, &byte, 1, &plain); }},
             {"STREAM", [&] { return ucp_stream_recv_nbx(ep, &byte, 1, &length, &plain); }},
             {"STREAM", [&] { return ucp_stream_recv_data_nb(ep, &length); }},
             {"STREAM",
              [&] { return UCS_STATUS_PTR(ucp_stream_worker_poll(peer.worker, nullptr, 0, 0)); }},
             {"AM",
              [&] {
                  return UCS_STATUS_PTR(
                      ucp_worker_set_am_handler(peer.worker, 0, nullptr, nullptr, 0));
              }},
             {"AM", [&] { return ucp_am_send_nbx(ep, 0, nullptr, 0, &byte, 1, &plain); }},
             {"RMA", [&] { return ucp_put_nbx(ep, &byte, 1, 0, nullptr, &plain); }},
             {"AMO64", [&] { return UCS_STATUS_PTR(ucp_atomic_add64(ep, 1, 0, nullptr)); }},
             {"WAKEUP", [&] { return UCS_STATUS_PTR(ucp_worker_arm(peer.worker)); }}}) {
        expect_refusal([&, &post = call] { return wait(post()); }, UCS_ERR_INVALID_PARAM,
                       "needs UCP_FEATURE_" + feature);
    }
}

TEST_F(BadInput, ImpossibleBuffersAreRefused)
{
    Peer peer({});
    ucp_ep_h ep = peer.connect(peer.address());
    Param on_gpu = Param().with(UCP_OP_ATTR_FIELD_MEMORY_TYPE);
    ucp_dt_iov_t iov{nullptr, 1};
    ucp_rkey_h rkey = nullptr;
    auto refuse_send = [&](const void *data, size_t count, const Param &param, ucs_status_t status,
                           const char *cause) {
        expect_refusal([&] { return wait(ucp_tag_send_nbx(ep, data, count, 0, &param)); }, status,
                       cause);
    };

    on_gpu.memory_type = UCS_MEMORY_TYPE_ROCM;
    refuse_send(nullptr, 1, Param(), UCS_ERR_INVALID_PARAM, "there cannot be 1 elements");
    refuse_send("", SIZE_MAX / 2, Param().with_type(ucp_dt_make_contig(8)), UCS_ERR_INVALID_PARAM,
                "of 8 bytes");
    refuse_send(&iov, 1, Param().with_type(ucp_dt_make_iov()), UCS_ERR_INVALID_PARAM,
                "IOV entry 0");
    refuse_send(nullptr, 1, Param().with_type(ucp_dt_make_iov()), UCS_ERR_INVALID_PARAM,
                "the IOV array is NULL");
    expect_invalid([&] { return ucp_tag_recv_nbx(peer.worker, nullptr, 1, 0, 0, Param().get()); },
                   "there cannot be 1 elements");
    expect_invalid(
        [&] { return ucp_tag_msg_recv_nbx(peer.worker, &iov, 1, nullptr, Param().get()); },
        "needs a message");
    refuse_send("", 1, Param().with_type(ucp_dt_make_sgl()), UCS_ERR_UNSUPPORTED, "datatypes");
    refuse_send("", 1, on_gpu, UCS_ERR_UNSUPPORTED, "only host and CUDA memory");
    expect_refusal([&] { return wait(ucp_am_send_nbx(ep, 0, "", MiB, "", 0, Param().get())); },
                   UCS_ERR_INVALID_PARAM, "over 16384 bytes");
    expect_refusal([&] { return ucp_ep_rkey_unpack(ep, pattern(256).data(), &rkey); },
                   UCS_ERR_INVALID_PARAM, "not a key");
    EXPECT_TRUE(crosses(ep, peer.worker, 8));
}

TEST_F(BadInput, ImpossibleContextsAndWorkersAreRefused)
{
    Peer peer({{}, UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP});
    ucp_params_t huge_requests{UCP_PARAM_FIELD_REQUEST_SIZE, UCP_FEATURE_TAG, SIZE_MAX};
    ucp_context_h context = nullptr;
    ucp_worker_params_t params{};
    auto create_with = [&](uint64_t field) {
        ucp_worker_h worker = nullptr;

        params.field_mask = field;
        return ucp_worker_create(peer.context, &params, &worker);
    };

    params.thread_mode = UCS_THREAD_MODE_LAST;
    params.am_alignment = 24;
    params.event_fd = -1;
    expect_invalid([&] { return try_init({}, huge_requests, &context); }, "request_size is over");
    expect_invalid([&] { return create_with(UCP_WORKER_PARAM_FIELD_THREAD_MODE); },
                   "not a thread mode");
    expect_invalid([&] { return create_with(UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT); },
                   "24 is not a power of two");
    expect_refusal([&] { return create_with(UCP_WORKER_PARAM_FIELD_EVENT_FD); }, UCS_ERR_IO_ERROR,
                   "event_fd: Bad file descriptor");
}

TEST_F(BadInput, AnEndpointNeedsOnePeerAndIsClosedOnce)
{
    Peer peer({});
    Peer other({});
    const std::string large = pattern(MiB);
    ucp_ep_params_t params{};
    ucp_ep_attr_t attr{UCP_EP_ATTR_FIELD_TRANSPORTS};
    ucp_ep_h ep = nullptr;

    expect_invalid([&] { return ucp_ep_create(peer.worker, &params, &ep); },
                   "needs a worker address");
    ep = peer.connect(other.address());
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    expect_invalid([&] { return ucp_ep_modify_nb(ep, &params); }, "peer cannot be changed");
    attr.transports.num_entries = 1;
    expect_invalid([&] { return ucp_ep_query(ep, &attr); }, "entries is NULL");
    attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    EXPECT_EQ(ucp_ep_query(ep, &attr), UCS_ERR_NOT_CONNECTED);

    void *send = start_send(ep, large, 1);
    void *close = peer.start_close(ep);
    expect_refusal([&] { return wait(ucp_ep_close_nbx(ep, Param().get())); }, UCS_ERR_NOT_CONNECTED,
                   "closing already");
    EXPECT_TRUE(receive(other.worker, large.size(), 1) == large);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(wait(close), UCS_OK);
}

TEST_F(BadInput, AListenerNeedsOneHandlerAndAnAddressOfThisHost)
{
    Peer peer({});
    sockaddr_in address{AF_UNIX, 0, {inet_addr("203.0.113.99")}, {}};
    ucp_listener_params_t params{UCP_LISTENER_PARAM_FIELD_SOCK_ADDR,
                                 {reinterpret_cast<sockaddr *>(&address), sizeof(address)},
                                 {[](ucp_ep_h, void *) {}, nullptr}};
    ucp_listener_h listener = nullptr;
    auto listen = [&] { return ucp_listener_create(peer.worker, &params, &listener); };

    expect_invalid(listen, "exactly one of the two handlers");
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    expect_invalid(listen, "not a whole IPv4 or IPv6");
    address.sin_family = AF_INET;
    expect_refusal(listen, UCS_ERR_INVALID_ADDR, "no device on this host has that address");
    params.sockaddr.addrlen = 4;
    expect_invalid(listen, "not a whole IPv4 or IPv6");
}

TEST_F(BadInput, ActiveMessagesAreHeldToTheirLimits)
{
    Peer peer({});
    ucp_ep_h ep = peer.connect(peer.address());
    ucp_am_handler_param_t handler{UCP_AM_HANDLER_PARAM_FIELD_ID, 65536};
    auto set_handler = [&] { return ucp_worker_set_am_recv_handler(peer.worker, &handler); };
    auto send = [&](unsigned id, uint32_t flags) {
        return ucp_am_send_nbx(ep, id, nullptr, 0, "x", 1, Param().with_flags(flags).get());
    };

    expect_invalid(set_handler, "needs its id and its callback");
    handler.field_mask |= UCP_AM_HANDLER_PARAM_FIELD_CB;
    expect_invalid(set_handler, "id 65536 is over 65535");
    expect_invalid([&] { return send(65536, 0); }, "id 65536 is over 65535");
    expect_invalid([&] { return send(0, UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV); },
                   "exclude each other");
}

TEST_F(BadInput, ImpossibleRegionsAreRefused)
{
    constexpr uint64_t FIELDS = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    Peer peer({});
    Peer other({});
    Region region(peer, nullptr, 8, true);
    ucp_memh_pack_params_t exported{UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
    void *packed = nullptr;
    size_t size = 0;
    auto map = [&](ucp_mem_map_params_t params) {
        ucp_mem_h memh = nullptr;

        return ucp_mem_map(peer.context, &params, &memh);
    };

    expect_invalid([&] { return map({0}); }, "length is missing or impossible");
    expect_invalid(
        [&] {
            return map({FIELDS, region.bytes, SIZE_MAX});
        },
        "length is missing or impossible");
    expect_invalid([&] { return map({FIELDS, nullptr, 8}); }, "needs an address");
    expect_invalid(
        [&] {
            return map({FIELDS, region.bytes + 1, 8, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED});
        },
        "a page boundary");
    expect_refusal(
        [&] {
            return map({FIELDS, nullptr, PTRDIFF_MAX / 2, UCP_MEM_MAP_ALLOCATE});
        },
        UCS_ERR_NO_MEMORY, "out of memory");
    expect_refusal([&] { return map({UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER}); },
                   UCS_ERR_UNSUPPORTED, "only this process's memory");
    expect_refusal([&] { return ucp_memh_pack(region.memh, &exported, &packed, &size); },
                   UCS_ERR_UNSUPPORTED, "UCP_MEMH_PACK_FLAG_EXPORT");
    expect_invalid([&] { return ucp_mem_unmap(other.context, region.memh); },
                   "not a mapped region");
    ucp_mem_h stale = region.memh;
    region.unmap();
    expect_invalid([&] { return ucp_mem_unmap(peer.context, stale); }, "not a mapped region");
}

TEST_F(BadInput, AMalformedAccessTouchesNothing)
{
    Peer peer({});
    ucp_ep_h ep = peer.connect(peer.address());
    Region region(peer, ep, 8, true);
    const uint64_t one = 1;
    const ucpx_signal_t signal{UCP_ATOMIC_OP_XOR, 1, region.address, region.rkey};
    ucp_rkey_h rkey = nullptr;
    void *pointer = nullptr;
    auto atomic = [&](ucp_atomic_op_t op, size_t width) {
        return ucp_atomic_op_nbx(ep, op, &one, 1, region.address, region.rkey,
                                 Param().with_type(ucp_dt_make_contig(width)).get());
    };
    auto put = [&](ucp_rkey_h key, const Param &param) {
        return wait(ucp_put_nbx(ep, &one, 8, region.address, key, &param));
    };

    expect_invalid([&] { return atomic(UCP_ATOMIC_OP_ADD, 2); }, "of 4 or 8 bytes");
    expect_invalid([&] { return atomic(UCP_ATOMIC_OP_LAST, 8); }, "a known operation");
    expect_invalid([&] { return atomic(UCP_ATOMIC_OP_CSWAP, 8); }, "a reply buffer");
    expect_invalid([&] { return put(nullptr, Param()); }, "needs a remote key");
    expect_refusal(
        [&] { return put(region.rkey, Param().with(UCP_OP_ATTR_FIELD_REMOTE_DATATYPE)); },
        UCS_ERR_UNSUPPORTED, "remote datatypes");
    expect_invalid(
        [&] {
            return ucpx_put_signal_nbx(ep, &one, 8, region.address, region.rkey, &signal,
                                       Param().get());
        },
        "a signal needs");
    expect_invalid([&] { return ucp_ep_rkey_unpack(ep, nullptr, &rkey); }, "not a key");
    EXPECT_EQ(ucp_rkey_ptr(region.rkey, region.address + 8, &pointer), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(region.word<uint64_t>(), 0U);
}

TEST_F(BadInput, ADatatypeThatPacksNothingFailsAndDoesNotHang)
{
    Peer peer({});
    Peer other({});
    ucp_ep_h ep = peer.connect(other.address());
    Region region(other, ep, 8, true);
    ucp_generic_dt_ops_t ops{};
    ucp_datatype_t type = 0;

    ops.start_pack = [](void *, const void *, size_t) -> void * { return nullptr; };
    ops.packed_size = [](void *) -> size_t { return 8; };
    ops.pack = [](void *, size_t, void *, size_t) -> size_t { return 0; };
    ops.finish = [](void *) {};
    require(ucp_dt_create_generic(&ops, nullptr, &type));
    const Param param = Param().with_type(type);
    expect_invalid([&] { return ucp_put_nbx(ep, "", 1, region.address, region.rkey, &param); },
                   "pack gave no bytes");
    expect_invalid([&] { return ucp_tag_send_nbx(ep, "", 1, 0, &param); }, "pack gave no bytes");
    ucp_dt_destroy(type);
}

TEST_F(BadInput, AQueryNeedsItsFields)
{
    Peer peer({});
    ucp_ep_h ep = peer.connect(peer.address());
    void *request = ucp_request_alloc(peer.worker);
    std::string junk = pattern(KiB);
    ucp_request_attr_t of_request{UCP_REQUEST_ATTR_FIELD_INFO_STRING};
    ucp_datatype_attr_t of_type{UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE};
    ucp_worker_address_attr_t of_address{};
    ucp_ep_evaluate_perf_param_t no_size{};
    ucp_ep_evaluate_perf_attr_t no_time{};

    expect_invalid([&] { return ucp_request_query(request, &of_request); }, "the string's size");
    expect_invalid([&] { return ucp_dt_query(ucp_dt_make_iov(), &of_type); },
                   "depends on its buffer");
    expect_invalid([&] { return ucp_ep_evaluate_perf(ep, &no_size, &no_time); },
                   "the message size");
    expect_invalid(
        [&] { return ucp_rkey_compare(peer.worker, nullptr, nullptr, nullptr, nullptr); },
        "two keys");
    expect_refusal(
        [&] {
            return ucp_worker_address_query(reinterpret_cast<ucp_address_t *>(junk.data()),
                                            &of_address);
        },
        UCS_ERR_INVALID_ADDR, "not the address of a Tagwire worker");
    ucp_request_free(request);
}

TEST_F(BadInput, ARefusalIsAlsoInTheCallersOwnRequest)
{
    Peer peer({});
    Param param = Param().with(UCP_OP_ATTR_FIELD_REQUEST);
    ucp_context_attr_t attr{UCP_ATTR_FIELD_REQUEST_SIZE};

    require(ucp_context_query(peer.context, &attr));
    std::vector<char> memory(attr.request_size);
    param.request = memory.data() + memory.size();
    expect_invalid([&] { return ucp_tag_msg_recv_nbx(peer.worker, nullptr, 0, nullptr, &param); },
                   "needs a message");
    EXPECT_EQ(ucp_request_check_status(param.request), UCS_ERR_INVALID_PARAM);
}
