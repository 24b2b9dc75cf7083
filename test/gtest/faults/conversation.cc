#include "conversation.h"

#include <arpa/inet.h>

namespace {

constexpr unsigned HANDLER_ID = 3;
constexpr uint64_t ONE = 1;

const std::string SHORT_TEXT = pattern(40, 1);
const std::string MEDIUM_TEXT = pattern(50 * KiB, 2);
const std::string LONG_TEXT = pattern(600 * KiB, 3);
const std::string WORD(sizeof(uint64_t), '\0');

// A region holds a word for an atomic, bytes to get, and room for a put.
constexpr size_t GET_OFFSET = sizeof(uint64_t);
constexpr size_t PUT_OFFSET = GET_OFFSET + 50 * KiB;
constexpr size_t REGION_SIZE = PUT_OFFSET + 50 * KiB;

} // namespace

void insist(const std::function<ucs_status_t()> &call)
{
    ucs_status_t status = call();

    require(status == UCS_ERR_NO_MEMORY || status == UCS_ERR_EXCEEDS_LIMIT ? call() : status);
}

std::vector<Path> conversation_paths(const std::vector<Path> &transports)
{
    std::vector<Path> paths;

    for (Path path : transports) {
        path.settings["RNDV_THRESH"] = "64k";
        path.settings["CLOSE_TIMEOUT"] = "inf"; // so that it hides no hang
        paths.push_back(path);
        if (path.name == "sm" || path.name == "rc") {
            path.name += "_put";
            path.settings["RNDV_SCHEME"] = "put_zcopy";
            paths.push_back(path);
        }
    }
    return paths;
}

bool take_steps(Peer &first, Peer &second, unsigned count, unsigned patience)
{
    for (unsigned calls = 0, idle = 0; count > 0; calls++) {
        if (ucp_worker_progress((calls % 2 == 0 ? first : second).worker) > 0) {
            count--;
            idle = 0;
        } else if (++idle > patience) {
            return false;
        }
    }
    return true;
}

Door::Door(Peer &peer, in_port_t port) : address{AF_INET, port, {htonl(INADDR_LOOPBACK)}, {}}
{
    ucp_listener_attr_t bound{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
    ucp_listener_params_t params{};

    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = to_dial(address).sockaddr;
    params.conn_handler.arg = this;
    params.conn_handler.cb = [](ucp_conn_request_h request, void *self) {
        auto *door = static_cast<Door *>(self);

        door->requests.push_back(request);
        if (auto action = door->on_request) { // a copy, because it may destroy the door
            action();
        }
    };
    insist([&] { return ucp_listener_create(peer.worker, &params, &listener); });
    require(ucp_listener_query(listener, &bound));
    memcpy(&address, &bound.sockaddr, sizeof(address));
}

Door::~Door()
{
    while (!requests.empty()) {
        reject_next();
    }
    ucp_listener_destroy(listener);
}

ucp_ep_params_t Door::to_dial(const sockaddr_in &address)
{
    ucp_ep_params_t params{};

    params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = {reinterpret_cast<const sockaddr *>(&address), sizeof(address)};
    return params;
}

ucp_ep_params_t Door::to_accept_next()
{
    ucp_ep_params_t params{};

    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = requests.front();
    requests.pop_front();
    return params;
}

void Door::reject_next()
{
    EXPECT_EQ(ucp_listener_reject(listener, to_accept_next().conn_request), UCS_OK);
}

Party::Party(Peer &own_peer, uint32_t own_topic) : peer(own_peer), topic(own_topic)
{
    set_handler(this);
    map(regions[0], false, keys[0]);
    map(regions[1], true, keys[1]);
}

Party::~Party()
{
    EXPECT_NO_THROW(set_handler(nullptr));
    for (Region &region : regions) {
        EXPECT_EQ(ucp_mem_unmap(peer.context, region.memh), UCS_OK);
    }
}

void Party::set_handler(void *self)
{
    ucp_am_handler_param_t handler{UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                       UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                   HANDLER_ID, 0, on_active_message, self};

    insist([&] { return ucp_worker_set_am_recv_handler(peer.worker, &handler); });
}

void Party::map(Region &region, bool is_allocated, Key &key)
{
    ucp_mem_attr_t attr{UCP_MEM_ATTR_FIELD_ADDRESS, nullptr, 0, UCS_MEMORY_TYPE_HOST};
    ucp_mem_map_params_t params{};
    void *packed = nullptr;
    size_t size = 0;

    region.own.resize(is_allocated ? 0 : REGION_SIZE);
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = is_allocated ? nullptr : region.own.data();
    params.length = REGION_SIZE;
    params.flags = is_allocated ? UCP_MEM_MAP_ALLOCATE : 0;
    insist([&] { return ucp_mem_map(peer.context, &params, &region.memh); });
    require(ucp_mem_query(region.memh, &attr));
    region.bytes = static_cast<char *>(attr.address);
    MEDIUM_TEXT.copy(region.bytes + GET_OFFSET, MEDIUM_TEXT.size());
    insist([&] { return ucp_rkey_pack(peer.context, region.memh, &packed, &size); });
    key.address = reinterpret_cast<uintptr_t>(region.bytes);
    memcpy(key.packed, packed, std::min(size, sizeof(key.packed)));
    ucp_rkey_buffer_release(packed);
}

ucs_status_t Party::create(ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = this;
    params.err_handler.cb = [](void *self, ucp_ep_h, ucs_status_t status) {
        auto *party = static_cast<Party *>(self);

        EXPECT_EQ(party->failure.calls++, 0);
        party->failure.status = status;
        party->failure_time = std::chrono::steady_clock::now();
    };
    ucs_status_t status = ucp_ep_create(peer.worker, &params, &ep);

    if (status == UCS_OK) {
        start(SET_UP);
    }
    return status;
}

void Party::connect(const std::string &address)
{
    ucp_ep_params_t params{};

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t *>(address.data());
    insist([&] { return create(params); });
}

void Party::dial(const sockaddr_in &address)
{
    insist([&] { return create(Door::to_dial(address)); });
}

void Party::accept(Door &door)
{
    if (!door.requests.empty() && ep == nullptr && !has_given_up) {
        was_refused = create(door.to_accept_next()) != UCS_OK;
    }
}

Party::Operation &Party::add(const std::string *expected)
{
    return operations.emplace_back(
        Operation{{}, std::string(expected != nullptr ? expected->size() : 0, '?'), expected});
}

Party::Operation &Party::trade(const void *bytes, size_t length, const std::string *expected,
                               bool is_synchronous)
{
    ucp_tag_t tag = uint64_t{topic} << 32 | trades++;
    Outcome &sent = add().outcome;
    Operation &receive = add(expected);

    sent.started((is_synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(ep, bytes, length, tag,
                                                                             sent.of_send().get()));
    receive.bytes.resize(length);
    receive.awaits_message = true;
    receive.outcome.started(ucp_tag_recv_nbx(peer.worker, receive.bytes.data(), length, tag,
                                             FULL_MASK, receive.outcome.of_tag_receive().get()));
    return receive;
}

void Party::trade_active_message(const std::string &bytes, uint32_t flags)
{
    Outcome &sent = add().outcome;

    sent.started(
        ucp_am_send_nbx(ep, HANDLER_ID, &topic, sizeof(topic), bytes.data(), bytes.size(),
                        sent.of_send().with_flags(flags | UCP_AM_SEND_FLAG_COPY_HEADER).get()));
}

ucs_status_t Party::on_active_message(void *self, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    auto *party = static_cast<Party *>(self);
    bool is_rendezvous = (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;

    if (party == nullptr || party->has_given_up ||
        memcmp(header, &party->topic, header_length) != 0) {
        return UCS_OK;
    }
    Operation &arrival = *party->active_messages.at(is_rendezvous);

    if (is_rendezvous) {
        arrival.outcome.started(ucp_am_recv_data_nbx(party->peer.worker, data, arrival.bytes.data(),
                                                     length, arrival.outcome.of_receive().get()));
    } else {
        arrival.bytes.assign(static_cast<char *>(data), length);
        arrival.outcome.status = UCS_OK;
    }
    return UCS_OK;
}

void Party::trade_stream(const std::string &bytes)
{
    Outcome &sent = add().outcome;
    Operation &read = add(&bytes);

    sent.started(ucp_stream_send_nbx(ep, bytes.data(), bytes.size(), sent.of_send().get()));
    read.outcome.started(ucp_stream_recv_nbx(
        ep, read.bytes.data(), bytes.size(), &read.outcome.info.length,
        read.outcome.of_receive().with_flags(UCP_STREAM_RECV_FLAG_WAITALL).get()));
}

void Party::access(Region &region, const Key &key)
{
    ucs_status_t status = ucp_ep_rkey_unpack(ep, key.packed, &region.peers);

    if (status != UCS_OK) {
        add().outcome.status = status;
        return;
    }
    Outcome &put = add().outcome;
    Operation &get = add(&MEDIUM_TEXT);
    Operation &atomic = add(&WORD);

    put.started(ucp_put_nbx(ep, MEDIUM_TEXT.data(), MEDIUM_TEXT.size(), key.address + PUT_OFFSET,
                            region.peers, put.of_send().get()));
    get.outcome.started(ucp_get_nbx(ep, get.bytes.data(), get.bytes.size(),
                                    key.address + GET_OFFSET, region.peers,
                                    get.outcome.of_send().get()));
    atomic.outcome.started(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &ONE, 1, key.address,
                                             region.peers,
                                             atomic.outcome.of_send()
                                                 .with_type(ucp_dt_make_contig(sizeof(ONE)))
                                                 .with_reply(atomic.bytes.data())
                                                 .get()));
}

void Party::close()
{
    for (Region &region : regions) {
        if (region.peers != nullptr) {
            ucp_rkey_destroy(region.peers);
        }
    }
    if (ep != nullptr) {
        Outcome &closing = add().outcome;

        closing.started(ucp_ep_close_nbx(ep, closing.of_send().get()));
        if (closing.status == UCS_ERR_NO_MEMORY) {
            closing = {};
            closing.started(ucp_ep_close_nbx(ep, closing.of_send().get()));
        }
    }
}

void Party::start(Stage next)
{
    stage = next;
    if (stage == SET_UP) {
        peers_keys = &trade(keys.data(), sizeof(keys), nullptr);
        active_messages = {&add(&SHORT_TEXT), &add(&LONG_TEXT)};
        active_messages[0]->awaits_message = active_messages[1]->awaits_message = true;
    } else if (stage == EAGER) {
        trade(SHORT_TEXT.data(), SHORT_TEXT.size(), &SHORT_TEXT);
        trade(MEDIUM_TEXT.data(), MEDIUM_TEXT.size(), &MEDIUM_TEXT);
        trade(MEDIUM_TEXT.data(), MEDIUM_TEXT.size(), &MEDIUM_TEXT, true);
        trade_active_message(SHORT_TEXT, UCP_AM_SEND_FLAG_EAGER);
        trade_stream(LONG_TEXT);
    } else if (stage == RENDEZVOUS) {
        trade(LONG_TEXT.data(), LONG_TEXT.size(), &LONG_TEXT);
        trade_active_message(LONG_TEXT, UCP_AM_SEND_FLAG_RNDV);
    } else if (stage == RMA) {
        Key peers[2];

        memcpy(peers, peers_keys->bytes.data(), sizeof(peers));
        access(regions[0], peers[0]);
        access(regions[1], peers[1]);
        Outcome &flush = add().outcome;
        flush.started(ucp_ep_flush_nbx(ep, flush.of_send().get()));
    } else if (stage == PARTING) {
        trade(SHORT_TEXT.data(), SHORT_TEXT.size(), &SHORT_TEXT);
    } else if (stage == CLOSE) {
        for (size_t i = 0; i < regions.size() && !has_given_up; i++) {
            EXPECT_EQ(memcmp(regions[i].bytes, &ONE, sizeof(ONE)), 0);
            EXPECT_EQ(memcmp(regions[i].bytes + PUT_OFFSET, MEDIUM_TEXT.data(), MEDIUM_TEXT.size()),
                      0);
        }
        close();
    }
}

void Party::step()
{
    bool is_waiting = stage == ENDED || (ep == nullptr && !has_given_up);

    for (Operation &operation : operations) {
        // Active messages come when the peer has reached their stage.
        bool is_due = stage >= RENDEZVOUS || has_given_up ||
                      (&operation != active_messages[0] && &operation != active_messages[1]);

        is_waiting |= is_due && !operation.outcome.is_done();
        if (operation.outcome.status == UCS_OK && operation.expected != nullptr) {
            EXPECT_TRUE(operation.bytes == *std::exchange(operation.expected, nullptr))
                << "damaged data in stage " << stage;
        }
    }
    if (is_waiting) {
        return;
    }
    if (has_given_up && stage < CLOSE) {
        start(CLOSE);
    } else if (!has_failed() || stage == CLOSE) {
        start(static_cast<Stage>(stage + 1));
    }
}

void Party::give_up()
{
    if (std::exchange(has_given_up, true) || stage >= CLOSE) {
        return;
    }
    for (Operation &operation : operations) {
        if (!operation.outcome.is_done() && operation.outcome.request != nullptr) {
            ucp_request_cancel(peer.worker, operation.outcome.request);
        } else if (!operation.outcome.is_done()) {
            operation.outcome.status = UCS_ERR_CANCELED;
        }
    }
}

// Once this side has begun to part, the peer's close may reach the handler.
bool Party::has_failed() const
{
    return was_refused || (failure.calls > 0 && stage < PARTING) ||
           std::any_of(operations.begin(), operations.end(),
                       [](const Operation &operation) { return operation.outcome.status < 0; });
}

std::vector<ucs_status_t> Party::statuses_on_endpoint() const
{
    std::vector<ucs_status_t> statuses;

    for (const Operation &operation : operations) {
        if (!operation.awaits_message || operation.outcome.is_done()) {
            statuses.push_back(operation.outcome.status);
        }
    }
    return statuses;
}

void progress_a_little()
{
    for (int i = 0; i < 16; i++) {
        progress_all();
    }
}

bool converse(Peer &first, Peer &second, Meeting meeting,
              const std::function<void()> &between_steps)
{
    static uint32_t topics = 0;
    std::unique_ptr<Door> door;
    Party caller(first, ++topics);
    Party callee(second, topics);
    bool has_failed = false;

    if (meeting == Meeting::AT_LISTENER) {
        door = std::make_unique<Door>(second);
        caller.dial(door->address);
    } else {
        for (auto [party, other] : {std::pair(&caller, &second), std::pair(&callee, &first)}) {
            ucp_address_t *address = nullptr;
            size_t length = 0;

            insist([&, worker = other->worker] {
                return ucp_worker_get_address(worker, &address, &length);
            });
            party->connect({reinterpret_cast<char *>(address), length});
            ucp_worker_release_address(other->worker, address);
        }
    }
    repeat_until([&] { return caller.stage == Party::ENDED && callee.stage == Party::ENDED; },
                 [&] {
                     between_steps();
                     if (door != nullptr) {
                         callee.accept(*door);
                     }
                     has_failed |= caller.has_failed() || callee.has_failed();
                     for (Party *party : {&caller, &callee}) {
                         if (has_failed) {
                             party->give_up();
                         }
                         party->step();
                     }
                 });
    return !has_failed && !caller.has_failed() && !callee.has_failed();
}
