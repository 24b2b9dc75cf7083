// UCP's transfers, ordered on CUDA streams. While a test waits for a stream it makes no progress.
#include "stream.h"

#include <thread>
#include <ucp/api/ucpx.h>

static PeerOptions for_streams(const Settings &settings = {})
{
    PeerOptions options{settings, DATA_FEATURES | UCP_FEATURE_WAKEUP};

    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    options.worker.thread_mode = UCS_THREAD_MODE_MULTI;
    return options;
}

struct Ordered {
    explicit Ordered(const Settings &settings = {})
        : sender(for_streams(settings)), receiver(for_streams(settings)),
          ep(sender.connect(receiver.address(), &failure))
    {
    }

    static void *on(Peer &peer, const Stream &stream, const std::function<void *()> &call)
    {
        require(ucpx_cuda_stream_begin(peer.worker, stream.handle));
        void *request = call();
        ucpx_cuda_stream_end(peer.worker);
        return request;
    }

    void *send(Memory &from, const Stream &stream, const Param &param = {})
    {
        return on(sender, stream,
                  [&] { return ucp_tag_send_nbx(ep, from.data(), from.size, 1, &param); });
    }

    void *take(Memory &to, const Stream &stream)
    {
        return on(receiver, stream, [&] {
            return ucp_tag_recv_nbx(receiver.worker, to.data(), to.size, 1, FULL_MASK,
                                    Param().get());
        });
    }

    Failure failure;
    Peer sender;
    Peer receiver;
    ucp_ep_h ep;
};

TEST(StreamOrder, ATransferFollowsEarlierWorkAndPrecedesLaterWork)
{
    for (const char *transports : {"sm,cuda_copy,cuda_ipc", "tcp,cuda_copy"}) {
        with_gpu([&] {
            Ordered pair(Settings{{"TLS", transports}});

            for (size_t size : {size_t{8}, 70 * KiB, 3 * MiB}) {
                Memory made(DEVICE, pattern(size, 1)), junk(DEVICE, pattern(size, 2));
                Memory sent(DEVICE, pattern(size, 3)), got(DEVICE, size), used(DEVICE, size);
                Stream out, in;

                out.pause();
                out.copy(sent, made);
                void *send = pair.send(sent, out);
                out.copy(sent, junk);
                in.pause();
                in.copy(got, junk);
                void *receive = pair.take(got, in);
                in.copy(used, got);
                out.resume();
                progress_a_while();
                EXPECT_EQ(ucp_request_check_status(receive), UCS_INPROGRESS);
                in.resume();
                in.synchronize();
                out.synchronize();
                EXPECT_EQ(ucp_request_check_status(receive), UCS_OK);
                EXPECT_EQ(ucp_request_check_status(send), UCS_OK);
                EXPECT_TRUE(used.text() == pattern(size, 1)) << transports << ", " << size;
                ucp_request_free(send);
                ucp_request_free(receive);
            }
        });
    }
}

TEST(StreamOrder, MessagesMatchInTheOrderOfTheCalls)
{
    with_gpu([] {
        Ordered pair;
        Memory first(HOST, "stale"), got(HOST, "?????");
        Param on_host;
        Stream out, in;

        ASSERT_TRUE(crosses(pair.ep, pair.receiver.worker, 8));
        on_host.with(UCP_OP_ATTR_FIELD_MEMORY_TYPE).memory_type = UCS_MEMORY_TYPE_HOST;
        out.pause();
        in.pause();
        void *send = pair.send(first, out, on_host);
        const std::string second = "later";
        void *later = start_send(pair.ep, second, 1);
        void *taken = pair.take(got, in);
        progress_a_while();
        memcpy(first.data(), "fresh", first.size);
        out.resume();
        EXPECT_EQ(receive(pair.receiver.worker, 5, 1), second);
        EXPECT_EQ(got.text(), "?????");
        in.resume();
        EXPECT_EQ(wait(taken), UCS_OK);
        EXPECT_EQ(got.text(), "fresh");
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_EQ(wait(later), UCS_OK);
    });
}

TEST(StreamOrder, APutAndItsSignalWaitForTheStream)
{
    with_gpu([] {
        Ordered pair;
        Memory made(DEVICE, pattern(KiB)), from(DEVICE, KiB);
        ucp_mem_map_params_t params{UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                    nullptr, 2 * KiB, UCP_MEM_MAP_ALLOCATE};
        ucp_mem_attr_t region{UCP_MEM_ATTR_FIELD_ADDRESS};
        ucp_mem_h memh = nullptr;
        ucp_rkey_h rkey = nullptr;
        void *key = nullptr;
        size_t key_size = 0;
        Stream stream;

        require(ucp_mem_map(pair.receiver.context, &params, &memh));
        require(ucp_mem_query(memh, &region));
        require(ucp_rkey_pack(pair.receiver.context, memh, &key, &key_size));
        ASSERT_TRUE(crosses(pair.ep, pair.receiver.worker, 8));
        require(ucp_ep_rkey_unpack(pair.ep, key, &rkey));
        auto *word = reinterpret_cast<std::atomic<uint64_t> *>(region.address) + KiB / 8;
        const ucpx_signal_t signal{UCP_ATOMIC_OP_SWAP, 7, reinterpret_cast<uintptr_t>(word), rkey};

        stream.pause();
        stream.copy(from, made);
        void *put = Ordered::on(pair.sender, stream, [&] {
            return ucpx_put_signal_nbx(pair.ep, from.data(), KiB,
                                       reinterpret_cast<uintptr_t>(region.address), rkey, &signal,
                                       Param().get());
        });
        progress_a_while();
        EXPECT_EQ(*word, 0U);
        stream.resume();
        progress_until([&] { return *word == 7; });
        EXPECT_TRUE(std::string(static_cast<char *>(region.address), KiB) == pattern(KiB));
        EXPECT_EQ(wait(put), UCS_OK);
        ucp_rkey_destroy(rkey);
        ucp_rkey_buffer_release(key);
        ucp_mem_unmap(pair.receiver.context, memh);
    });
}

TEST(StreamOrder, ACancellationReleasesTheStream)
{
    with_gpu([] {
        Ordered pair;
        Memory memory(DEVICE, MiB);
        Stream stream;

        for (bool is_reached : {false, true}) {
            for (bool is_send : {false, true}) {
                if (!is_reached) {
                    stream.pause();
                }
                void *request = is_send ? pair.send(memory, stream) : pair.take(memory, stream);

                progress_a_while();
                EXPECT_FALSE(stream.is_idle());
                ucp_request_cancel((is_send ? pair.sender : pair.receiver).worker, request);
                EXPECT_EQ(wait(request), UCS_ERR_CANCELED);
                stream.resume();
                stream.synchronize();
            }
        }
    });
}

TEST(StreamOrder, TheEndOfAPeerOrOfTheWorkerReleasesTheStream)
{
    with_gpu([] {
        Memory memory(DEVICE, MiB);
        Stream stream;
        {
            Ordered pair;
            auto other = std::make_unique<Peer>(for_streams());

            pair.ep = pair.sender.connect(other->address(), &pair.failure);
            void *send = pair.send(memory, stream);
            await_message(other->worker, 1);
            other.reset();
            stream.synchronize();
            EXPECT_EQ(wait(send), UCS_ERR_CONNECTION_RESET);
            stream.pause();
            ucp_request_free(pair.take(memory, stream));
        }
        stream.resume();
        stream.synchronize();
    });
}

TEST(StreamOrder, AFailedContextFailsWhatWaitsForIt)
{
    ONLY_ON_THE_DOUBLE("make a context fail");
    with_gpu([] {
        Ordered pair;
        Memory memory(HOST, KiB);
        Stream stream;

        setenv("CUDA_DOUBLE_FAIL", "cuEventQuery", 1);
        stream.pause();
        void *send = pair.send(memory, stream);
        void *receive = pair.take(memory, stream);
        EXPECT_EQ(wait(send), UCS_ERR_IO_ERROR);
        EXPECT_EQ(wait(receive), UCS_ERR_IO_ERROR);
    });
}

TEST(StreamOrder, AReceiveThatJoinsAFailedOrderFails)
{
    ONLY_ON_THE_DOUBLE("make a context fail");
    with_gpu([] {
        Ordered pair;
        Memory memory(HOST, KiB);
        Stream stream;

        setenv("CUDA_DOUBLE_FAIL", "cuEventQuery", 1);
        stream.pause();
        require(ucpx_cuda_stream_begin(pair.receiver.worker, stream.handle));
        for (int i = 0; i < 2; i++) {
            EXPECT_EQ(wait(ucp_tag_recv_nbx(pair.receiver.worker, memory.data(), memory.size, 1,
                                            FULL_MASK, Param().get())),
                      UCS_ERR_IO_ERROR);
        }
        ucpx_cuda_stream_end(pair.receiver.worker);
    });
}

TEST(StreamOrder, ARequestSaysThatItAwaitsItsStream)
{
    with_gpu([] {
        Ordered pair;
        Memory memory(DEVICE, KiB);
        Stream stream;
        char text[256] = "";
        ucp_request_attr_t attributes{UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                          UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                                      text, sizeof(text)};

        stream.pause();
        void *send = pair.send(memory, stream);
        progress_until([&] {
            return ucp_request_query(send, &attributes) == UCS_OK &&
                   contains(text, "awaiting its CUDA stream");
        });
        ucp_request_cancel(pair.sender.worker, send);
        EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
    });
}

TEST(StreamOrder, AWorkerThatNoThreadMayCarryOnIsRefused)
{
    with_gpu([] {
        Loop loop;

        EXPECT_EQ(ucpx_cuda_stream_begin(loop.worker, nullptr), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(loop.moves(DEVICE, DEVICE, KiB));
    });
}

// A real GPU has few hardware queues, so a held stream could block the copies that it waits for.
TEST(StreamOrder, ManyHeldStreamsDoNotBlockTheLibrarysOwn)
{
    with_gpu([] {
        constexpr int count = 40;
        Ordered pair(Settings{{"TLS", "tcp,cuda_copy"}});
        Memory from(DEVICE, pattern(MiB));
        std::deque<Memory> targets;
        std::vector<void *> requests;

        while (targets.size() < count) {
            targets.emplace_back(DEVICE, MiB);
        }
        std::array<Stream, count> streams;
        requests.reserve(count);
        for (int i = 0; i < count; i++) {
            requests.push_back(pair.take(targets[i], streams[i]));
        }
        for (void *request : requests) {
            EXPECT_EQ(wait(ucp_tag_send_nbx(pair.ep, from.data(), MiB, 1, Param().get())), UCS_OK);
            EXPECT_EQ(wait(request), UCS_OK);
        }
        EXPECT_TRUE(targets.back().text() == pattern(MiB));
    });
}

// The short message is copied with a wait in the driver, and the long one in the background.
TEST(StreamOrder, ACopyThatIsStuckBehindAHeldStreamIsReported)
{
    ONLY_ON_THE_DOUBLE("put every stream in one hardware queue");
    for (size_t size : {size_t{8}, 3 * MiB}) {
        with_gpu([&] {
            Ordered pair(Settings{{"TLS", "tcp,cuda_copy"}});
            Memory from(HOST, pattern(size)), to(DEVICE, size);
            Stream stream;

            with_one_queue_until_warned([&] {
                void *receive = pair.take(to, stream);

                EXPECT_EQ(wait(ucp_tag_send_nbx(pair.ep, from.data(), size, 1, Param().get())),
                          UCS_OK);
                EXPECT_EQ(wait(receive), UCS_OK);
            });
            EXPECT_TRUE(to.text() == pattern(size));
        });
    }
}

TEST(StreamOrder, ATransferThatOnlyFollowsAStreamDoesNotHoldIt)
{
    with_gpu([] {
        Ordered pair;
        Memory got(DEVICE, 5), junk(DEVICE, "?????");
        const std::string message = "fresh";
        Stream stream;
        const auto follow = [&] {
            require(ucpx_cuda_stream_follow(pair.receiver.worker, stream.handle));
            void *request = ucp_tag_recv_nbx(pair.receiver.worker, got.data(), got.size, 1,
                                             FULL_MASK, Param().get());
            ucpx_cuda_stream_end(pair.receiver.worker);
            return request;
        };

        stream.pause();
        stream.copy(got, junk);
        void *first = follow();
        void *second = follow();
        EXPECT_EQ(wait(start_send(pair.ep, message, 1)), UCS_OK);
        progress_a_while();
        stream.resume();
        stream.synchronize();
        EXPECT_EQ(wait(first), UCS_OK);
        EXPECT_EQ(got.text(), message);
        ucp_request_cancel(pair.receiver.worker, second);
        EXPECT_EQ(wait(second), UCS_ERR_CANCELED);
    });
}

// A stream whose queue is soon full. The driver then blocks a caller until the worker's progress
// has made room.
struct ShortQueue : Ordered {
    ShortQueue() { EXPECT_TRUE(crosses(ep, receiver.worker, 8)); }

    void send_many(int count)
    {
        for (int i = 0; i < count; i++) {
            void *request = send(memory, stream);

            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_free(request);
            }
        }
    }

    ucs_status_t send_last() { return wait(send(memory, stream)); }

    Memory memory{HOST, 8};
    Stream stream;
};

static void with_short_queue(const std::function<void(ShortQueue &)> &body)
{
    with_gpu([&] {
        shorten_queues();
        ShortQueue queue;

        body(queue);
        EXPECT_EQ(queue.send_last(), UCS_OK);
    });
}

TEST(StreamOrder, AHostThatRunsFarAheadOfItsStreamDoesNotHang)
{
    with_short_queue([](ShortQueue &queue) { queue.send_many(run_ahead()); });
}

TEST(StreamOrder, ThreadsShareAStreamAndAnEndpoint)
{
    with_short_queue([](ShortQueue &queue) {
        std::thread other([&] { queue.send_many(50); });

        queue.send_many(50);
        other.join();
    });
}

TEST(StreamOrder, AStreamThatIsBeingCapturedIsRefused)
{
    with_gpu([] {
        Ordered pair;
        Memory memory(HOST, 8);
        Stream stream;

        stream.capture([&] {
            EXPECT_EQ(ucpx_cuda_stream_begin(pair.sender.worker, stream.handle),
                      UCS_ERR_UNSUPPORTED);
            EXPECT_EQ(ucpx_cuda_stream_follow(pair.sender.worker, stream.handle),
                      UCS_ERR_UNSUPPORTED);
        });
        EXPECT_EQ(wait(pair.send(memory, stream)), UCS_OK);
    });
}
