// Contexts, workers, addresses and regions, and what can be asked about each.
#include "region.h"

#include <regex>
#include <ucs/debug/log_def.h>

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

TEST(Setup, QueriesGiveBackWhatWasSet)
{
    PeerOptions options;
    ucp_lib_attr_t of_library{UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    ucp_context_attr_t of_context{UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_MEMORY_TYPES};
    ucp_worker_attr_t of_worker{UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    ucp_ep_attr_t of_ep{UCP_EP_ATTR_FIELD_NAME | UCP_EP_ATTR_FIELD_USER_DATA};
    ucp_ep_params_t params{UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_NAME |
                           UCP_EP_PARAM_FIELD_USER_DATA};
    unsigned version[3] = {};

    ONLY_TAGWIRE("endpoints keep their names, and every thread mode is built in");
    options.context.field_mask = UCP_PARAM_FIELD_NAME;
    options.context.name = "context";
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    options.worker.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    Peer peer(options);
    const std::string address = peer.address();
    params.address = reinterpret_cast<const ucp_address_t *>(address.data());
    params.name = "endpoint";
    params.user_data = &peer;

    ucp_get_version(&version[0], &version[1], &version[2]);
    require(ucp_lib_query(&of_library));
    require(ucp_context_query(peer.context, &of_context));
    require(ucp_worker_query(peer.worker, &of_worker));
    require(ucp_ep_query(peer.create_ep(params, nullptr), &of_ep));
    EXPECT_EQ(UCP_VERSION(version[0], version[1]), static_cast<unsigned>(UCP_API_VERSION));
    EXPECT_EQ(of_library.max_thread_level, UCS_THREAD_MODE_MULTI);
    EXPECT_STREQ(of_context.name, "context");
    EXPECT_NE(of_context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST), 0U);
    EXPECT_EQ(of_worker.thread_mode, UCS_THREAD_MODE_SERIALIZED);
    EXPECT_STREQ(of_ep.name, "endpoint");
    EXPECT_EQ(of_ep.user_data, &peer);
}

TEST(Setup, AnEstimateGrowsWithTheMessageAndOverASlowerTransport)
{
    auto estimate = [](const char *transport, size_t size) {
        const PeerOptions options{{{"TLS", transport}}};
        Peer here(options);
        Peer there(options);
        ucp_ep_evaluate_perf_param_t param{UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, size};
        ucp_ep_evaluate_perf_attr_t attr{UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, 0};

        require(ucp_ep_evaluate_perf(here.connect(there.address()), &param, &attr));
        return attr.estimated_time;
    };

    ONLY_TAGWIRE("its cost model");
    EXPECT_GT(estimate("sm", 8), 0);
    EXPECT_GT(estimate("sm", MiB), estimate("sm", 8));
    EXPECT_GT(estimate("tcp", 8), estimate("sm", 8));
}

TEST(Setup, RegionsAreDescribedAdvisedAndToldApartByTheirKeys)
{
    ONLY_TAGWIRE("the order of keys, and what is printed");
    Peer peer({});
    ucp_ep_h ep = peer.connect(peer.address());
    Region first(peer, ep, 100, true);
    Region second(peer, ep, 100, true);
    ucp_rkey_h again = first.unpack_for(ep);
    ucp_mem_advise_params_t advice{UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                       UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                       UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                   first.bytes + 50, 50, UCP_MADV_WILLNEED};
    auto order_of = [&](ucp_rkey_h a, ucp_rkey_h b) {
        ucp_rkey_compare_params_t params{};
        int order = 0;

        require(ucp_rkey_compare(peer.worker, a, b, &params, &order));
        return order;
    };
    auto described = [&](const char *size) {
        return printed_by([&](FILE *stream) { ucp_mem_print_info(size, peer.context, stream); });
    };

    EXPECT_EQ(order_of(first.rkey, again), 0);
    EXPECT_LT(order_of(first.rkey, second.rkey) * order_of(second.rkey, first.rkey), 0);
    ucp_rkey_destroy(again);
    EXPECT_EQ(ucp_mem_advise(peer.context, first.memh, &advice), UCS_OK);
    advice.length++;
    EXPECT_CONTAINS(log_of([&] {
                        EXPECT_EQ(ucp_mem_advise(peer.context, first.memh, &advice),
                                  UCS_ERR_INVALID_PARAM);
                    }),
                    "a range inside the region");
    EXPECT_CONTAINS(described("4K, Host"), " 4096 bytes");
    EXPECT_CONTAINS(described("4k,rocm"), "is not a size");
    log_of([&] { EXPECT_CONTAINS(described("1000000t"), "cannot allocate"); });
}

TEST(Setup, AProgramBuiltForANewerApiIsWarned)
{
    ucp_params_t params{UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG};
    ucp_context_h context = nullptr;

    ONLY_TAGWIRE("the message");
    EXPECT_CONTAINS(log_of([&] { require(ucp_init_version(1, 99, &params, nullptr, &context)); }),
                    "built for UCP 1.99, and the library implements 1.22.0");
    ucp_cleanup(context);
}

TEST(Setup, AClientsOwnLinesAreLoggedUpToItsLevel)
{
    ucs_log_component_config_t component{UCS_LOG_LEVEL_WARN, "client", nullptr};

    ONLY_TAGWIRE("the log goes to stderr");
    std::string log = log_of([&] {
        for (ucs_log_level_t level : {UCS_LOG_LEVEL_WARN, UCS_LOG_LEVEL_INFO}) {
            ucs_log_dispatch(__FILE__, __LINE__, "test", level, &component, "level %d", level);
        }
    });
    EXPECT_EQ(log.substr(log.find("UCX")), "UCX WARN  level 2\n");
}

TEST(Setup, EveryStatusHasAText)
{
    EXPECT_STREQ(ucs_status_string(UCS_INPROGRESS), "Operation in progress");
    EXPECT_STREQ(ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout");
    EXPECT_STREQ(ucs_status_string(UCS_ERR_LAST), "Unknown error -100");
}
