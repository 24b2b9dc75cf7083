// Contexts, workers and addresses, and what bad input to any call gets.
#include "fixture.h"

#include <regex>

class BadInput : public testing::Test {
protected:
    void SetUp() override { ONLY_TAGWIRE("checks and their messages"); }

    static void expect_refusal(const std::function<ucs_status_t()> &call, ucs_status_t status,
                               const std::string &cause)
    {
        EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(call(), status) << cause; }), cause);
    }

    static ucs_status_t init(const Settings &settings, uint64_t features)
    {
        ucp_params_t params{};
        ucp_context_h context = nullptr;

        params.features = features;
        return try_init(settings, params, &context);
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

TEST_F(BadInput, AContextNeedsFeaturesAndATransport)
{
    expect_refusal([] { return init({}, 0); }, UCS_ERR_INVALID_PARAM, "at least one feature");
    expect_refusal([] { return init({}, UCP_FEATURE_DEVICE); }, UCS_ERR_UNSUPPORTED,
                   "UCP_FEATURE_DEVICE");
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
    refuse_send("", 1, Param().with_type(ucp_dt_make_sgl()), UCS_ERR_UNSUPPORTED, "datatypes");
    refuse_send("", 1, on_gpu, UCS_ERR_UNSUPPORTED, "only host and CUDA memory");
    expect_refusal([&] { return wait(ucp_am_send_nbx(ep, 0, "", MiB, "", 0, Param().get())); },
                   UCS_ERR_INVALID_PARAM, "over 16384 bytes");
    expect_refusal([&] { return ucp_ep_rkey_unpack(ep, pattern(256).data(), &rkey); },
                   UCS_ERR_INVALID_PARAM, "not a key");
    EXPECT_TRUE(crosses(ep, peer.worker, 8));
}

TEST(Setup, OlderApiVersionsAndUnknownBitsAreAccepted)
{
    ucp_params_t params{};
    ucp_worker_params_t worker_params{};
    ucp_worker_attr_t attr{};
    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;

    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCS_BIT(50);
    params.features = UCP_FEATURE_TAG;
    params.request_size = SIZE_MAX;
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS | UCP_WORKER_PARAM_FIELD_NAME;
    worker_params.flags = UCS_BIT(40);
    worker_params.name = "100%s";
    ASSERT_EQ(ucp_init_version(1, 13, &params, nullptr, &context), UCS_OK);
    ASSERT_EQ(ucp_worker_create(context, &worker_params, &worker), UCS_OK);
    attr.field_mask = UCP_WORKER_ATTR_FIELD_NAME;
    EXPECT_EQ(ucp_worker_query(worker, &attr), UCS_OK);
    EXPECT_STREQ(attr.name, "100%s");
    EXPECT_STREQ(ucp_get_version_string(), "1.22.0");
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

TEST(Setup, ResourceLinesHaveTheShapeThatClientsParse)
{
    Peer peer(PeerOptions{{{"TLS", "tcp"}}});
    std::string text =
        printed_by([&](FILE *stream) { ucp_context_print_info(peer.context, stream); });

    EXPECT_TRUE(std::regex_search(
        text, std::regex(R"(\n# +resource \d+ +: +md \d+ +dev \d+ +flags -- tcp/lo\n)")))
        << text;
}

TEST(Setup, AnAddressNamesItsWorker)
{
    Peer first({});
    Peer second({});
    auto uid_of = [](std::string address) {
        ucp_worker_address_attr_t attr{UCP_WORKER_ADDRESS_ATTR_FIELD_UID, 0};

        require(ucp_worker_address_query(reinterpret_cast<ucp_address_t *>(address.data()), &attr));
        return attr.worker_uid;
    };

    EXPECT_EQ(uid_of(first.address()), uid_of(first.address()));
    EXPECT_NE(uid_of(first.address()), uid_of(second.address()));
}

TEST(Setup, ADatatypeKnowsItsPackedSize)
{
    std::string bytes = pattern(100);
    std::vector<ucp_dt_iov_t> iov = iov_over(bytes);
    GenericType generic;
    auto size_of = [](ucp_datatype_t datatype, const void *buffer, size_t count) {
        ucp_datatype_attr_t attr{UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE |
                                     UCP_DATATYPE_ATTR_FIELD_BUFFER | UCP_DATATYPE_ATTR_FIELD_COUNT,
                                 0, buffer, count};

        require(ucp_dt_query(datatype, &attr));
        return attr.packed_size;
    };

    EXPECT_EQ(size_of(ucp_dt_make_contig(4), bytes.data(), 25), 100U);
    EXPECT_EQ(size_of(ucp_dt_make_iov(), iov.data(), iov.size()), 100U);
    EXPECT_EQ(size_of(generic.datatype, &bytes, 1), 100U);
    ucp_dt_destroy(ucp_dt_make_contig(4));
}
