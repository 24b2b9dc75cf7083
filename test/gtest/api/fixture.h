// Workers for the tests of the public API, which also run on OpenUCX's library.
#ifndef TEST_API_FIXTURE_H
#define TEST_API_FIXTURE_H

#include "../support.h"

#include <deque>
#include <map>
#include <memory>
#include <netinet/in.h>
#include <sys/uio.h>
#include <ucp/api/ucp.h>

using Settings = std::map<std::string, std::string>;

constexpr ucp_tag_t FULL_MASK = ~ucp_tag_t{0};
constexpr uint64_t DATA_FEATURES = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM |
                                   UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;

// Around the edges of a cell, a piece, a ring, and each protocol.
const std::vector<size_t> SIZES = {
    0, 1, 7, 48, 49, 300, 3000, 9001, 32 * KiB + 1, 70001, 300 * KiB, 3 * MiB + 5};

bool is_tagwire();

#define ONLY_TAGWIRE(what)                                \
    if (!is_tagwire()) {                                  \
        GTEST_SKIP() << "Tagwire's own behaviour: " what; \
    }

#define NEEDS_SINGLE_COPY()                                                           \
    if (process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) != 0) {                 \
        GTEST_SKIP() << "process_vm_readv is missing or refused, as under qemu-user"; \
    }

// A parameter structure, built up in an expression.
struct Param : ucp_request_param_t {
    Param() : ucp_request_param_t{} {}
    Param &with(uint32_t attribute);
    Param &with_flags(uint32_t value);
    Param &with_type(ucp_datatype_t value);
    Param &with_reply(void *buffer);
    const ucp_request_param_t *get() const { return this; }
};

// Records how an operation ended, by its callback or at once.
struct Outcome {
    int callbacks = 0;
    ucs_status_t status = UCS_INPROGRESS;
    ucp_tag_recv_info_t info{};
    void *request = nullptr;

    Param of_send();
    Param of_tag_receive();
    Param of_receive();
    void started(ucs_status_ptr_t result);
    void finish(void *handle, ucs_status_t result);
    bool is_done() const { return status != UCS_INPROGRESS; }
};

struct Failure {
    int calls = 0;
    ucs_status_t status = UCS_OK;
};

struct PeerOptions {
    Settings settings;
    uint64_t features = DATA_FEATURES;
    ucp_params_t context{};
    ucp_worker_params_t worker{};
};

// A context with one worker. `progress_all` drives every one that its thread has made.
class Peer {
public:
    explicit Peer(const PeerOptions &options);
    Peer(const Peer &) = delete;
    Peer &operator=(const Peer &) = delete;
    ~Peer();

    std::string address() const;
    ucp_ep_h connect(const std::string &to, Failure *failure = nullptr, unsigned flags = 0);
    ucp_ep_h create_ep(ucp_ep_params_t params, Failure *failure);
    ucs_status_ptr_t start_close(ucp_ep_h ep, uint32_t flags = 0);
    void close_all();

    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    bool is_paused = false;

private:
    std::vector<ucp_ep_h> eps;
};

ucs_status_t try_init(const Settings &settings, ucp_params_t params, ucp_context_h *context);
void progress_all();
void progress_until(const std::function<bool()> &is_done);
// Long enough for what can happen to happen, before a test checks that something has not.
void progress_a_while();
ucs_status_t wait(ucs_status_ptr_t result);
ucs_status_t wait(const Outcome &outcome);

ucs_status_ptr_t start_send(ucp_ep_h ep, const std::string &bytes, ucp_tag_t tag);
std::string receive(ucp_worker_h worker, size_t room, ucp_tag_t tag, ucp_tag_t mask = FULL_MASK);
ucp_tag_recv_info_t await_message(ucp_worker_h worker, ucp_tag_t tag);
// Sends a message and receives it; true if it arrived intact.
bool crosses(ucp_ep_h ep, ucp_worker_h worker, size_t length, ucp_tag_t tag = 99);
std::string transport_of(ucp_ep_h ep);
// What the worker counts against UCX_MAX_UNEXPECTED.
size_t held_by(const Peer &peer);
size_t resident_bytes();

struct Path {
    std::string name;
    Settings settings;
};

inline std::ostream &operator<<(std::ostream &stream, const Path &path)
{
    return stream << path.name;
}

Path rdma_path(const std::string &name);
Path encrypted_path();
std::vector<Path> transports();
std::vector<Path> transports_between_workers();
std::vector<Path> transports_and_protocols();

#define ON_PATHS(suite, paths) \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(paths), testing::PrintToStringParamName())

// Two workers with an endpoint each way. Over self they are one worker, with one endpoint.
class Pair : public testing::TestWithParam<Path> {
protected:
    void SetUp() override { open({}); }
    void TearDown() override;
    void open(PeerOptions options);

    std::shared_ptr<Peer> sender;
    std::shared_ptr<Peer> receiver;
    ucp_ep_h ep = nullptr;
    ucp_ep_h back = nullptr;
};

// A generic datatype over a std::string, which packs in short steps and counts its calls.
struct GenericType {
    GenericType();
    GenericType(const GenericType &) = delete;
    GenericType &operator=(const GenericType &) = delete;
    ~GenericType() { ucp_dt_destroy(datatype); }

    ucp_datatype_t datatype = 0;
    int starts = 0;
    int finishes = 0;
    ucs_status_t unpack_result = UCS_OK;
};

// Cuts the bytes into uneven entries, with an empty one among them.
std::vector<ucp_dt_iov_t> iov_over(std::string &bytes);

#endif
