#include "fixture.h"

#include <fstream>

#include <algorithm>
#include <dlfcn.h>

namespace {

thread_local std::vector<Peer *> peers;

void on_error(void *failure, ucp_ep_h, ucs_status_t status)
{
    static_cast<Failure *>(failure)->calls++;
    static_cast<Failure *>(failure)->status = status;
}

struct GenericState {
    GenericType *type;
    std::string *bytes;
};

void *start_generic(void *type, void *buffer, size_t)
{
    static_cast<GenericType *>(type)->starts++;
    return new GenericState{static_cast<GenericType *>(type), static_cast<std::string *>(buffer)};
}

GenericState &state_of(void *state)
{
    return *static_cast<GenericState *>(state);
}

} // namespace

bool is_tagwire()
{
    return dlsym(RTLD_DEFAULT, "ucpx_get_version_string") != nullptr;
}

Param &Param::with(uint32_t attribute)
{
    op_attr_mask |= attribute;
    return *this;
}

Param &Param::with_flags(uint32_t value)
{
    flags = value;
    return with(UCP_OP_ATTR_FIELD_FLAGS);
}

Param &Param::with_type(ucp_datatype_t value)
{
    datatype = value;
    return with(UCP_OP_ATTR_FIELD_DATATYPE);
}

Param &Param::with_reply(void *buffer)
{
    reply_buffer = buffer;
    return with(UCP_OP_ATTR_FIELD_REPLY_BUFFER);
}

Param Outcome::of_send()
{
    Param param;

    param.user_data = this;
    param.cb.send = [](void *handle, ucs_status_t result, void *self) {
        static_cast<Outcome *>(self)->finish(handle, result);
    };
    return param.with(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
}

Param Outcome::of_tag_receive()
{
    Param param = of_send();

    param.recv_info.tag_info = &info;
    param.cb.recv = [](void *handle, ucs_status_t result, const ucp_tag_recv_info_t *matched,
                       void *self) {
        static_cast<Outcome *>(self)->info = *matched;
        static_cast<Outcome *>(self)->finish(handle, result);
    };
    return param.with(UCP_OP_ATTR_FIELD_RECV_INFO);
}

Param Outcome::of_receive()
{
    Param param = of_send();

    param.recv_info.length = &info.length;
    param.cb.recv_stream = [](void *handle, ucs_status_t result, size_t length, void *self) {
        static_cast<Outcome *>(self)->info.length = length;
        static_cast<Outcome *>(self)->finish(handle, result);
    };
    return param.with(UCP_OP_ATTR_FIELD_RECV_INFO);
}

void Outcome::started(ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        request = result;
    } else {
        status = UCS_PTR_RAW_STATUS(result);
    }
}

void Outcome::finish(void *handle, ucs_status_t result)
{
    EXPECT_EQ(callbacks++, 0);
    EXPECT_EQ(ucp_request_check_status(handle), result);
    status = result;
    ucp_request_free(handle);
}

ucs_status_t try_init(const Settings &settings, ucp_params_t params, ucp_context_h *context)
{
    ucp_config_t *config = nullptr;

    require(ucp_config_read(nullptr, nullptr, &config));
    for (const auto &[name, value] : settings) {
        require(ucp_config_modify(config, name.c_str(), value.c_str()));
    }
    params.field_mask |= UCP_PARAM_FIELD_FEATURES;
    ucs_status_t status = ucp_init(&params, config, context);
    ucp_config_release(config);
    return status;
}

Peer::Peer(const PeerOptions &options)
{
    ucp_params_t params = options.context;

    params.features = options.features;
    require(try_init(options.settings, params, &context));
    require(ucp_worker_create(context, &options.worker, &worker));
    peers.push_back(this);
}

Peer::~Peer()
{
    peers.erase(std::find(peers.begin(), peers.end(), this));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

std::string Peer::address() const
{
    ucp_address_t *address = nullptr;
    size_t length = 0;

    require(ucp_worker_get_address(worker, &address, &length));
    std::string bytes(reinterpret_cast<char *>(address), length);
    ucp_worker_release_address(worker, address);
    return bytes;
}

ucp_ep_h Peer::create_ep(ucp_ep_params_t params, Failure *failure)
{
    ucp_ep_h ep = nullptr;

    if (failure != nullptr) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {on_error, failure};
    }
    require(ucp_ep_create(worker, &params, &ep));
    eps.push_back(ep);
    return ep;
}

ucp_ep_h Peer::connect(const std::string &to, Failure *failure, unsigned flags)
{
    ucp_ep_params_t params{};

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_FLAGS;
    params.address = reinterpret_cast<const ucp_address_t *>(to.data());
    params.flags = flags;
    return create_ep(params, failure);
}

ucs_status_ptr_t Peer::start_close(ucp_ep_h ep, uint32_t flags)
{
    eps.erase(std::find(eps.begin(), eps.end(), ep));
    return ucp_ep_close_nbx(ep, Param().with_flags(flags).get());
}

void Peer::close_all()
{
    is_paused = false;
    while (!eps.empty()) {
        wait(start_close(eps.back()));
    }
}

size_t held_by(const Peer &peer)
{
    std::string text =
        printed_by([&](FILE *stream) { ucp_worker_print_info(peer.worker, stream); });

    return std::stoul(text.substr(text.find("unexpected: ") + strlen("unexpected: ")));
}

size_t resident_bytes()
{
    size_t size = 0;
    size_t resident = 0;

    std::ifstream("/proc/self/statm") >> size >> resident;
    return resident * sysconf(_SC_PAGESIZE);
}

void progress_all()
{
    for (Peer *peer : peers) {
        if (!peer->is_paused) {
            ucp_worker_progress(peer->worker);
        }
    }
}

void progress_until(const std::function<bool()> &is_done)
{
    repeat_until(is_done, progress_all);
}

void progress_a_while()
{
    for (int i = 0; i < 5000; i++) {
        progress_all();
    }
}

ucs_status_t wait(ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result)) {
        return UCS_PTR_RAW_STATUS(result);
    }
    progress_until([&] { return ucp_request_check_status(result) != UCS_INPROGRESS; });
    ucs_status_t status = ucp_request_check_status(result);
    ucp_request_free(result);
    return status;
}

ucs_status_t wait(const Outcome &outcome)
{
    progress_until([&] { return outcome.is_done(); });
    return outcome.status;
}

ucs_status_ptr_t start_send(ucp_ep_h ep, const std::string &bytes, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(ep, bytes.data(), bytes.size(), tag, Param().get());
}

std::string receive(ucp_worker_h worker, size_t room, ucp_tag_t tag, ucp_tag_t mask)
{
    std::string bytes(room, '\0');
    Outcome outcome;

    outcome.started(
        ucp_tag_recv_nbx(worker, bytes.data(), room, tag, mask, outcome.of_tag_receive().get()));
    require(wait(outcome));
    bytes.resize(outcome.info.length);
    return bytes;
}

ucp_tag_recv_info_t await_message(ucp_worker_h worker, ucp_tag_t tag)
{
    ucp_tag_recv_info_t info{};

    progress_until([&] { return ucp_tag_probe_nb(worker, tag, FULL_MASK, 0, &info) != nullptr; });
    return info;
}

bool crosses(ucp_ep_h ep, ucp_worker_h worker, size_t length, ucp_tag_t tag)
{
    std::string bytes = pattern(length, tag);
    ucs_status_ptr_t sent = start_send(ep, bytes, tag);
    bool is_intact = receive(worker, length + 1, tag) == bytes;

    return wait(sent) == UCS_OK && is_intact;
}

std::string transport_of(ucp_ep_h ep)
{
    ucp_transport_entry_t entry{"", ""};
    ucp_ep_attr_t attr{};

    attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
    attr.transports = {&entry, 1, sizeof(entry)};
    require(ucp_ep_query(ep, &attr));
    return entry.transport_name;
}

Path rdma_path(const std::string &name)
{
    return {name, {{"TLS", name}, {"RC_TIMEOUT", "200ms"}}};
}

Path encrypted_path()
{
    static const SecretFile secret("a secret of the tests, and of nobody else");

    return {"tcp_encrypted", {{"TLS", "tcp"}, {"SECRET_FILE", secret.path()}}};
}

std::vector<Path> transports_between_workers()
{
    if (rdma_devices() != nullptr) {
        return {rdma_path("rc"), rdma_path("ud"), rdma_path("dc")};
    }
    return {{"sm", {{"TLS", "sm"}}}, {"rings", {{"TLS", "posix"}}}, {"tcp", {{"TLS", "tcp"}}}};
}

std::vector<Path> transports()
{
    std::vector<Path> paths = transports_between_workers();

    if (rdma_devices() == nullptr) {
        paths.push_back({"self", {{"TLS", "self"}}});
    }
    return paths;
}

std::vector<Path> transports_and_protocols()
{
    const std::vector<Path> protocols = {
        {"auto", {}},
        {"eager", {{"RNDV_THRESH", "inf"}}},
        {"short_pieces", {{"RNDV_THRESH", "inf"}, {"SEG_SIZE", "1k"}, {"ZCOPY_THRESH", "inf"}}},
        {"get", {{"RNDV_THRESH", "0"}, {"RNDV_SCHEME", "get_zcopy"}, {"ZCOPY_THRESH", "0"}}},
        {"put", {{"RNDV_THRESH", "0"}, {"RNDV_SCHEME", "put_zcopy"}}},
        {"stream", {{"RNDV_THRESH", "0"}, {"RNDV_SCHEME", "am"}}}};
    std::vector<Path> paths;

    for (const Path &transport : transports()) {
        for (Path path : protocols) {
            if (transport.name == "ud" && (path.name == "get" || path.name == "put")) {
                continue; // it has no copy, so both are the stream
            }
            path.name = transport.name + "_" + path.name;
            path.settings.insert(transport.settings.begin(), transport.settings.end());
            paths.push_back(path);
        }
    }
    if (rdma_devices() == nullptr && is_tagwire()) {
        paths.push_back(encrypted_path());
        paths.push_back({"sm_relay",
                         {{"TLS", "sm"},
                          {"RNDV_THRESH", "0"},
                          {"RNDV_SCHEME", "get_zcopy"},
                          {"SM_RELAY", "y"}}});
    }
    return paths;
}

void Pair::open(PeerOptions options)
{
    TearDown();
    options.settings.insert(GetParam().settings.begin(), GetParam().settings.end());
    sender = std::make_shared<Peer>(options);
    receiver = options.settings["TLS"] == "self" ? sender : std::make_shared<Peer>(options);
    ep = sender->connect(receiver->address());
    back = sender == receiver ? ep : receiver->connect(sender->address());
}

void Pair::TearDown()
{
    for (Peer *peer : {sender.get(), receiver.get()}) {
        if (peer != nullptr) {
            peer->close_all();
        }
    }
    sender.reset();
    receiver.reset();
}

GenericType::GenericType()
{
    static constexpr size_t LONGEST_STEP = 7001;
    ucp_generic_dt_ops_t ops{};

    ops.start_pack = [](void *type, const void *buffer, size_t count) {
        return start_generic(type, const_cast<void *>(buffer), count);
    };
    ops.start_unpack = start_generic;
    ops.packed_size = [](void *state) { return state_of(state).bytes->size(); };
    ops.pack = [](void *state, size_t offset, void *to, size_t room) {
        return state_of(state).bytes->copy(
            static_cast<char *>(to), is_tagwire() ? std::min(room, LONGEST_STEP) : room, offset);
    };
    ops.unpack = [](void *state, size_t offset, const void *from, size_t length) {
        EXPECT_LE(offset + length, state_of(state).bytes->size());
        state_of(state).bytes->replace(offset, length, static_cast<const char *>(from), length);
        return state_of(state).type->unpack_result;
    };
    ops.finish = [](void *state) {
        state_of(state).type->finishes++;
        delete &state_of(state);
    };
    require(ucp_dt_create_generic(&ops, this, &datatype));
}

std::vector<ucp_dt_iov_t> iov_over(std::string &bytes)
{
    size_t first = bytes.size() / 7;
    size_t second = bytes.size() / 2;

    return {{bytes.data(), first},
            {nullptr, 0},
            {&bytes[first], second},
            {&bytes[first + second], bytes.size() - first - second}};
}
