// The contract of uct.h, which every transport in the list must keep.
#include "../support.h"

#include <deque>

extern "C" {
#define _Atomic // NOLINT(bugprone-reserved-identifier): only a pointer in uct_region_t has it
#include <uct/gpu.h>
#include <uct/uct.h>
#undef _Atomic
#include <ucs/memory/rcache.h>
}

struct Message {
    unsigned id;
    std::string header;
    std::string payload;

    bool operator==(const Message &other) const
    {
        return id == other.id && header == other.header && payload == other.payload;
    }
};

// One end of a connection.
struct End {
    uct_conn_t *conn = nullptr;
    std::deque<Message> messages;
    size_t whole = 0;
    int writable = 0;
    int failures = 0;
    size_t whole_at_failure = 0;
    bool discards = false;
    bool loses_places = false;
    bool is_held = false;
};

End &end_of(uct_conn_t *conn)
{
    return *static_cast<End *>(conn->owner);
}

void *on_message(uct_conn_t *conn, const uct_message_t *message)
{
    End &end = end_of(conn);
    Message &kept = end.messages.emplace_back(
        Message{message->header.id,
                {static_cast<const char *>(message->header.data), message->header.length},
                {static_cast<const char *>(message->data), message->at_hand}});

    kept.payload.resize(message->length);
    end.whole += message->at_hand == message->length;
    return end.discards ? nullptr : kept.payload.data() + message->at_hand;
}

struct Copy {
    uct_copy_t copy;
    int calls;
    ucs_status_t status;
};

std::vector<const uct_transport_t *> transports_to_test()
{
    std::vector<const uct_transport_t *> found;

    for (const uct_transport_t *transport : uct_transports) {
        if (transport != nullptr && !transport->only_introduces &&
            uct_transport_is_named(transport, "ib") == (rdma_devices() != nullptr)) {
            found.push_back(transport);
        }
    }
    return found;
}

class Transport : public testing::TestWithParam<const uct_transport_t *> {
protected:
    void SetUp() override
    {
        static const uct_upcalls_t upcalls = {
            [](uct_iface_t *offered_to, uct_listener_t *, uct_conn_t *conn, uct_bytes_t bytes) {
                auto *test = static_cast<Transport *>(offered_to->params.owner);

                test->offer.assign(static_cast<const char *>(bytes.data), bytes.length);
                test->far.conn = conn;
                conn->owner = &test->far;
            },
            on_message,
            [](uct_conn_t *conn, void *place) {
                EXPECT_FALSE(end_of(conn).is_held);
                end_of(conn).is_held = !end_of(conn).loses_places;
                return end_of(conn).is_held ? place : nullptr;
            },
            [](uct_conn_t *conn) { EXPECT_TRUE(std::exchange(end_of(conn).is_held, false)); },
            [](uct_conn_t *, uint32_t, uint64_t, uint64_t, size_t) -> void * { return nullptr; },
            nullptr,
            [](uct_conn_t *conn) {
                EXPECT_FALSE(end_of(conn).is_held);
                end_of(conn).whole++;
            },
            [](uct_conn_t *conn) { end_of(conn).writable++; },
            [](uct_conn_t *conn, ucs_status_t, const char *) {
                end_of(conn).failures++;
                end_of(conn).whole_at_failure = end_of(conn).whole;
            }};
        uct_iface_params_t params{&config, &security, &events, &upcalls, this, nullptr, true, true};
        const std::string greeting = pattern(UCT_MAX_OFFER);

        for (const ucs_setting_t *const *group :
             {ucs_process_settings, uct_settings, ucs_rcache_settings, uct_gpu_settings}) {
            require(ucs_config_add(&config, group));
        }
        if (transport.settings != nullptr) {
            require(ucs_config_add(&config, transport.settings));
        }
        ucs_config_set(&config, "NET_DEVICES", getenv("UCX_NET_DEVICES"), "test");
        require(ucs_events_init(&events, &reason));
        require(transport.domain_open(&config, &domain, &reason));
        require(transport.open(domain, &params, &iface, &reason));
        require(transport.probe(iface, {iface->address, iface->address_length}, &reason));
        require(transport.connect(iface, {iface->address, iface->address_length},
                                  {greeting.data(), greeting.size()}, &near.conn, &reason));
        near.conn->owner = &near;
        run_until([&] { return far.conn != nullptr; });
        ASSERT_EQ(offer, greeting);
        transport.accept(far.conn, iface);
        run_until([&] { return near.conn->is_open && far.conn->is_open; });
    }

    void TearDown() override
    {
        hang_up(near);
        hang_up(far);
        for (uct_registration_t *registration : registrations) {
            transport.deregister_buffer(registration, false);
        }
        transport.close(iface);
        if (transport.domain_close != nullptr) {
            transport.domain_close(domain);
        }
        ucs_events_cleanup(&events);
        ucs_config_cleanup(&config);
    }

    void hang_up(End &end)
    {
        if (end.conn != nullptr) {
            run_until([&] { return transport.halt(end.conn); });
            run_until([&] {
                return transport.undelivered == nullptr || transport.undelivered(end.conn) == 0;
            });
            transport.disconnect(std::exchange(end.conn, nullptr));
        }
    }

    void run_until(const std::function<bool()> &is_done)
    {
        repeat_until(is_done, [&] {
            ucs_events_dispatch(&events);
            if (iface->active) {
                transport.progress(iface);
            }
        });
    }

    ucs_status_t try_send(End &from, const Message &message, int way = 0)
    {
        uct_header_t header{message.header.data(), static_cast<uint32_t>(message.header.size()),
                            message.id};
        auto pack = [](void *source, void *to, size_t room) {
            return static_cast<std::string *>(source)->copy(static_cast<char *>(to), room);
        };

        if (way == 1) {
            return transport.send_packed(from.conn, header, pack,
                                         const_cast<std::string *>(&message.payload),
                                         iface->costs.max_send);
        }
        return (way == 2 && transport.send_zcopy != nullptr ? transport.send_zcopy
                                                            : transport.send)(
            from.conn, header, message.payload.data(), message.payload.size());
    }

    // Retries only when on_writable says so.
    void send(End &from, const Message &message, int way = 0)
    {
        while (try_send(from, message, way) == UCS_ERR_NO_RESOURCE) {
            from.writable = 0;
            run_until([&] { return from.writable > 0; });
        }
    }

    void start(Copy &copy, std::string &local, std::string &remote, bool is_put)
    {
        copy = {};
        copy.copy.local = local.data();
        copy.copy.remote = reinterpret_cast<uintptr_t>(remote.data());
        copy.copy.length = local.size();
        copy.copy.is_put = is_put;
        copy.copy.done = [](uct_copy_t *done, ucs_status_t status) {
            reinterpret_cast<Copy *>(done)->calls++;
            reinterpret_cast<Copy *>(done)->status = status;
        };
        if (transport.register_buffer != nullptr) {
            registrations.push_back(transport.register_buffer(
                far.conn, nullptr, remote.data(), remote.size(),
                is_put ? UCT_MAY_WRITE : UCT_MAY_READ, &copy.copy.remote_keys));
        }
        transport.copy(near.conn, &copy.copy);
    }

    const uct_transport_t &transport = *GetParam();
    ucs_config_t config{};
    uct_security_t security{};
    ucs_events_t events{};
    ucs_reason_t reason{};
    uct_domain_t *domain = nullptr;
    uct_iface_t *iface = nullptr;
    std::string offer;
    std::vector<uct_registration_t *> registrations;
    End near;
    End far;
};

INSTANTIATE_TEST_SUITE_P(, Transport, testing::ValuesIn(transports_to_test()),
                         [](const auto &instance) { return instance.param->name; });

TEST_P(Transport, MessagesOfEveryShapeArriveInOrderBothWays)
{
    std::deque<Message> sent;

    for (unsigned i = 0; i < 3000; i++) {
        size_t length =
            i % 10 == 0 ? iface->costs.max_send - i / 10 * 97 % iface->costs.max_send : i % 131;

        sent.push_back({i % 256, pattern(i % (UCT_MAX_HEADER + 1), i), pattern(length, i + 1)});
        send(near, sent.back(), static_cast<int>(i % 3));
        send(far, sent.back(), static_cast<int>(i % 3));
    }
    run_until([&] { return near.whole == sent.size() && far.whole == sent.size(); });
    EXPECT_TRUE(far.messages == sent);
    EXPECT_TRUE(near.messages == sent);
    EXPECT_EQ(near.conn->released, near.conn->posted);
}

TEST_P(Transport, OldPayloadNeverLooksLikeANewMessage)
{
    // More than a 16-bit count holds, where the transport has one.
    const size_t count = rdma_devices() == nullptr ? 70000 : 3000;

    for (size_t i = 0; i < count; i++) {
        send(near, {1, "", std::string(i % 57, static_cast<char>(i))});
    }
    run_until([&] { return near.conn->released == near.conn->posted; });
    hang_up(near);
    run_until([&] { return far.failures > 0; });
    ASSERT_EQ(far.messages.size(), count);
    for (size_t i = 0; i < far.messages.size(); i++) {
        ASSERT_EQ(far.messages[i].payload, std::string(i % 57, static_cast<char>(i)));
    }
}

TEST_P(Transport, AFullConnectionTakesNothingAndSaysWhenItHasRoom)
{
    const Message message{1, "header", pattern(iface->costs.max_send)};
    size_t taken = 0;

    while (try_send(near, message) != UCS_ERR_NO_RESOURCE) {
        ASSERT_LT(++taken, 100000U);
    }
    near.writable = 0;
    run_until([&] { return near.writable > 0 && far.whole == taken; });
    EXPECT_EQ(far.messages.size(), taken);
    EXPECT_NE(try_send(near, message), UCS_ERR_NO_RESOURCE);
}

TEST_P(Transport, APayloadWithNoDestinationIsDrained)
{
    const Message large{1, "", pattern(std::max(iface->costs.max_send, iface->costs.max_zcopy))};
    const Message next{2, "next", ""};

    for (bool had_one : {false, true}) {
        far.discards = !had_one;
        far.loses_places = had_one;
        far.whole = 0;
        send(near, large, 2);
        send(near, next);
        run_until([&] { return far.whole == 2; });
        EXPECT_TRUE(far.messages.back() == next);
    }
}

TEST_P(Transport, AFailureComesOnceAfterAllThatWasSent)
{
    for (int i = 0; i < 100; i++) {
        send(near, {1, "", "payload"});
    }
    run_until([&] { return near.conn->released == near.conn->posted; });
    hang_up(near);
    int calls = 0;
    run_until([&] { return far.failures > 0 && ++calls > 100; });
    EXPECT_EQ(far.failures, 1);
    EXPECT_EQ(far.whole_at_failure, 100U);
}

TEST_P(Transport, ArmNeverHidesAMessage)
{
    epoll_event event{};

    for (int i = 1; i <= 3; i++) {
        run_until([&] { return transport.arm(iface) && epoll_wait(events.fd, &event, 1, 0) == 0; });
        send(near, {1, "", "wake"});
        EXPECT_TRUE(!transport.arm(iface) ||
                    TEMP_FAILURE_RETRY(epoll_wait(events.fd, &event, 1, 60000)) == 1);
        run_until([&] { return far.whole == static_cast<size_t>(i); });
    }
}

TEST_P(Transport, AMalformedAddressIsTurnedDownWithAReason)
{
    const std::string junk = pattern(UCT_MAX_ADDRESS);

    for (size_t length : {size_t{0}, size_t{3}, iface->address_length, junk.size()}) {
        reason.text[0] = '\0';
        EXPECT_NE(transport.probe(iface, {junk.data(), length}, &reason), UCS_OK);
        EXPECT_STRNE(reason.text, "");
    }
}

TEST_P(Transport, CopiesMoveEveryByteAndFinishOnce)
{
    if (near.conn->no_copy_reason != nullptr) {
        GTEST_SKIP() << near.conn->no_copy_reason;
    }
    for (size_t size : {size_t{1}, 40 * KiB, 9 * MiB + 1}) {
        std::string sources[] = {pattern(size, 1), pattern(size, 2)};
        std::string targets[] = {std::string(size, '\0'), std::string(size, '\0')};
        Copy copies[2];

        start(copies[0], targets[0], sources[0], false);
        start(copies[1], sources[1], targets[1], true);
        run_until([&] { return copies[0].calls > 0 && copies[1].calls > 0; });
        for (int i = 0; i < 2; i++) {
            EXPECT_EQ(copies[i].calls, 1);
            EXPECT_EQ(copies[i].status, UCS_OK);
            EXPECT_TRUE(targets[i] == sources[i]);
        }
    }
    std::string local = pattern(9 * MiB);
    std::string remote = local;
    Copy halted;
    start(halted, local, remote, false);
    hang_up(near);
    EXPECT_EQ(halted.calls, 1);
    EXPECT_NE(halted.status, UCS_OK);
}

TEST_P(Transport, AKeyOpensNothingAfterItsTransfer)
{
    if (transport.register_buffer == nullptr) {
        GTEST_SKIP() << "it has no keys";
    }
    std::string remote = pattern(40 * KiB, 1);
    std::string local(remote.size(), '\0');
    Copy copy;

    start(copy, local, remote, false);
    run_until([&] { return copy.calls > 0; });
    ASSERT_TRUE(local == remote);
    transport.deregister_buffer(registrations.back(), true);
    registrations.pop_back();
    pattern(remote.size(), 2).copy(remote.data(), remote.size());
    transport.copy(near.conn, &copy.copy);
    run_until([&] { return copy.calls > 1; });
    EXPECT_NE(copy.status, UCS_OK);
    EXPECT_FALSE(local == remote);
}
