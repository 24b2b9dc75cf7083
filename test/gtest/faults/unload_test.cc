// libucp.so as a plug-in. This program has its own copy of the code, and does not link the library.
#include "conversation.h"
#include "leftovers.h"

#include <dlfcn.h>
#include <filesystem>
#include <sys/resource.h>

namespace {

#define PLUGIN(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

class Plugin : public testing::TestWithParam<Path> {
protected:
    void load()
    {
        std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");

        library = dlopen((program.parent_path() / "../.libs/libucp.so.0").c_str(), RTLD_NOW);
        ASSERT_NE(library, nullptr) << dlerror();
    }

    ucs_status_t init(ucp_context_h *context)
    {
        const ucp_params_t params{UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG};

        setenv("UCX_TLS", GetParam().settings.at("TLS").c_str(), 1);
        return PLUGIN(ucp_init_version)(UCP_API_MAJOR, UCP_API_MINOR, &params, nullptr, context);
    }

    void finish(ucp_worker_h worker, ucs_status_ptr_t request)
    {
        if (UCS_PTR_IS_PTR(request)) {
            progress_until([&] {
                PLUGIN(ucp_worker_progress)(worker);
                return PLUGIN(ucp_request_check_status)(request) != UCS_INPROGRESS;
            });
            PLUGIN(ucp_request_free)(request);
        }
    }

    // The library sends a message to a worker of this program's, and cleans up.
    void use()
    {
        const std::string sent = pattern(MiB);
        const ucp_worker_params_t defaults{};
        Peer own({GetParam().settings});
        std::string address = own.address();
        const ucp_ep_params_t params{UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                     reinterpret_cast<const ucp_address_t *>(address.data())};
        std::string got(sent.size(), '?');
        ucp_context_h context = nullptr;
        ucp_worker_h worker = nullptr;
        ucp_ep_h ep = nullptr;
        Outcome received;

        require(init(&context));
        require(PLUGIN(ucp_worker_create)(context, &defaults, &worker));
        require(PLUGIN(ucp_ep_create)(worker, &params, &ep));
        void *send = PLUGIN(ucp_tag_send_sync_nbx)(ep, sent.data(), sent.size(), 1, Param().get());
        received.started(ucp_tag_recv_nbx(own.worker, got.data(), got.size(), 1, FULL_MASK,
                                          received.of_tag_receive().get()));
        finish(worker, send);
        finish(worker, PLUGIN(ucp_ep_close_nbx)(ep, Param().get()));
        EXPECT_EQ(wait(received), UCS_OK);
        EXPECT_TRUE(got == sent);
        PLUGIN(ucp_worker_destroy)(worker);
        PLUGIN(ucp_cleanup)(context);
    }

    void TearDown() override { unsetenv("UCX_TLS"); }

    void *library = nullptr;
};
ON_PATHS(Plugin, transports_between_workers());

TEST_P(Plugin, IsUnloadedWholeAndLeavesNoHandlerBehind)
{
    for (int round = 0; round < 2; round++) {
        ASSERT_NO_FATAL_FAILURE(load());
        use();
        EXPECT_GT(mappings_of("libucp.so"), 0U);
        EXPECT_EQ(dlclose(library), 0);
        // The thread of RDMA's registration cache keeps its code.
        EXPECT_TRUE(mappings_of("libucp.so") == 0 || rdma_devices() != nullptr);
        fflush(nullptr);
        in_child([] { exit(0); });
    }
}

TEST_P(Plugin, WorksAfterItsVeryFirstCallFoundNoDescriptorFree)
{
    ucp_context_h context = nullptr;
    rlimit original{};

    ASSERT_NO_FATAL_FAILURE(load());
    getrlimit(RLIMIT_NOFILE, &original);
    EXPECT_CONTAINS(log_of([&] {
                        const rlimit none{0, original.rlim_max};

                        setrlimit(RLIMIT_NOFILE, &none);
                        ucs_status_t status = init(&context);
                        setrlimit(RLIMIT_NOFILE, &original);
                        EXPECT_EQ(status, UCS_ERR_EXCEEDS_LIMIT);
                    }),
                    "raise ulimit -n");
    use();
    EXPECT_EQ(dlclose(library), 0);
}

} // namespace
