// What dumps, the recorder and the counters show.
#include "../api/region.h"
#include "diag.h"

#include <thread>

class Dump : public Pair, protected InFolder {
protected:
    void *post(ucp_tag_t tag, ucp_tag_t mask = FULL_MASK)
    {
        return ucp_tag_recv_nbx(receiver->worker, room, sizeof(room), tag, mask, Param().get());
    }

    static void cancel(const Peer &peer, void *request)
    {
        ucp_request_cancel(peer.worker, request);
        EXPECT_EQ(wait(request), UCS_ERR_CANCELED);
    }

    static Json::Value events_of(const Peer &peer, const std::string &kind)
    {
        Json::Value dump = dump_of(peer);
        Json::Value found(Json::arrayValue);

        for (const Json::Value &event : dump["events"]) {
            if (event["event"] == kind) {
                found.append(event);
            }
        }
        return found;
    }

    static uint64_t stat(const Peer &peer, const std::string &name, const Settings &labels = {})
    {
        uint64_t sum = 0;

        for (const Json::Value &metric : parsed(
                 printed_by([&](FILE *stream) { ucpx_worker_print_stats(peer.worker, stream); }))) {
            for (const Json::Value &sample : metric["samples"]) {
                if (metric["name"] == "tagwire_" + name &&
                    std::all_of(labels.begin(), labels.end(), [&](const auto &label) {
                        return sample["labels"][label.first] == label.second;
                    })) {
                    sum += sample["value"].asUInt64();
                }
            }
        }
        return sum;
    }

    const std::string large = pattern(4 * MiB);
    char room[16] = "";
};
ON_PATHS(Dump, transports_between_workers());

TEST_P(Dump, ShowsBothSidesOfASendThatNobodyReceives)
{
    const std::string secret = "hush-up";
    void *masked = post(0x700, 0xf00);
    void *exact = post(0x2b);
    void *send = start_send(ep, large, 0x2a);

    EXPECT_EQ(wait(start_send(ep, secret, 5)), UCS_OK);
    await_message(receiver->worker, 5);
    Json::Value here = dump_of(*sender);
    Json::Value there = dump_of(*receiver);

    EXPECT_EQ(listed(here["operations"], {"kind", "tag", "size", "step", "peer"}),
              "tag send 0x2a 4194304 unmatched " + here["endpoints"][0]["peer"].asString());
    EXPECT_EQ(
        listed(there["operations"], {"kind", "tag", "mask", "size", "step"}),
        "tag receive 0x700 0xf00 16 unmatched; tag receive 0x2b 0xffffffffffffffff 16 unmatched");
    EXPECT_EQ(listed(there["unmatched"], {"tag", "size", "sender_waits"}),
              "0x2a 4194304 true; 0x5 7 false");
    EXPECT_EQ(there["unmatched"][0]["connection"], here["operations"][0]["connection"]);
    EXPECT_EQ(listed(there["endpoints"], {"state", "transport", "sent", "received"}),
              "open " + transport_of(ep) + " 0 2");
    EXPECT_FALSE(contains(contents_of("asked.json"), secret));
    cancel(*sender, send);
    cancel(*receiver, masked);
    cancel(*receiver, exact);
    receive(receiver->worker, 8, 5);
    EXPECT_EQ(dump_of(*receiver)["operation_count"], 0);
}

TEST_P(Dump, NamesEachStep)
{
    const std::string huge = pattern(64 * MiB);

    open({{{"MAX_UNEXPECTED", "0"}, {"LOG_LEVEL", "error"}, {"CLOSE_TIMEOUT", "inf"}}});
    void *write = ucp_stream_send_nbx(ep, huge.data(), huge.size(), Param().get());
    if (GetParam().name == "tcp") {
        EXPECT_EQ(listed(dump_of(*sender)["operations"], {"step"}), "connecting");
    }
    void *flush = ucp_ep_flush_nbx(ep, Param().get());
    void *closing = sender->start_close(ep);
    progress_until([&] { return stat(*receiver, "slowed_peers") == 1; });
    progress_until([&] { return dump_of(*sender)["operations"][0]["step"] == "out of credit"; });
    Json::Value operations = dump_of(*sender)["operations"];

    EXPECT_EQ(listed(operations, {"kind", "step"}),
              "stream send out of credit; flush queued; close draining");
    EXPECT_GT(operations[0]["moved"].asUInt64(), 0U);
    EXPECT_EQ(stat(*sender, "queued_sends"), 2U);
    EXPECT_EQ(wait(receiver->start_close(back)), UCS_OK);
    for (void *request : {write, flush, closing}) {
        EXPECT_EQ(wait(request), UCS_OK);
    }
}

TEST_P(Dump, ShowsAReceiveWhoseSenderStoppedHalfWay)
{
    std::string got(large.size() * 8, '\0');
    const std::string sent = pattern(got.size());

    open({{{"RNDV_THRESH", "inf"}}});
    void *send = start_send(ep, sent, 1);
    await_message(receiver->worker, 1);
    void *receive = ucp_tag_recv_nbx(receiver->worker, got.data(), got.size(), 0, 0, Param().get());

    EXPECT_EQ(listed(dump_of(*receiver)["operations"], {"kind", "tag", "step"}),
              "tag receive 0x1 receiving");
    EXPECT_EQ(listed(dump_of(*sender)["operations"], {"step"}), "sending");
    EXPECT_EQ(wait(receive), UCS_OK);
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Dump, AnAgeIsNeverThatOfThePauseBeforeIt)
{
    using Clock = std::chrono::steady_clock;
    const std::chrono::milliseconds pause(300);

    open({{}, DATA_FEATURES | UCP_FEATURE_WAKEUP});
    void *before_sleep = post(1);
    progress_until([&] { return ucp_worker_arm(receiver->worker) == UCS_OK; });
    std::this_thread::sleep_for(pause);
    Clock::time_point woken = Clock::now();
    void *after_sleep = post(2);
    progress_a_while();
    std::this_thread::sleep_for(pause);
    Clock::time_point computed = Clock::now();
    void *after_work = post(3);
    Json::Value operations = dump_of(*receiver)["operations"];
    auto seconds_since = [](auto time) {
        return std::chrono::duration<double>(Clock::now() - time).count();
    };

    EXPECT_EQ(listed(operations, {"tag"}), "0x1; 0x2; 0x3");
    EXPECT_GE(operations[0]["age"].asDouble(), 0.6);
    EXPECT_GE(operations[1]["age"].asDouble(), 0.3);
    EXPECT_LE(operations[1]["age"].asDouble(), seconds_since(woken) + 1e-3);
    EXPECT_LE(operations[2]["age"].asDouble(), seconds_since(computed) + 1e-3);
    for (void *request : {before_sleep, after_sleep, after_work}) {
        cancel(*receiver, request);
    }
}

TEST_P(Dump, ALongListKeepsItsOldestAndItsCount)
{
    for (int tag = 0; tag < 10005; tag++) {
        ucp_request_free(post(tag));
    }
    Json::Value dump = dump_of(*receiver);

    EXPECT_EQ(dump["operation_count"], 10005);
    EXPECT_EQ(dump["operations"].size(), 10000U);
    EXPECT_EQ(dump["operations"][0]["tag"], "0x0");
    EXPECT_EQ(dump["operations"][9999]["tag"], "0x270f");
}

TEST_P(Dump, EachSendHasItsArrivalAndItsCount)
{
    const std::vector<std::string> members = {"connection", "number", "service",
                                              "tag",        "size",   "protocol"};
    const std::string header = "header";
    ucp_am_handler_param_t handler{UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, 3,
                                   0,
                                   [](void *, const void *, size_t, void *, size_t,
                                      const ucp_am_recv_param_t *) { return UCS_OK; }};

    open({{{"RNDV_THRESH", "1m"}}});
    require(ucp_worker_set_am_recv_handler(receiver->worker, &handler));
    for (size_t size : {size_t{8}, size_t{8}, 200 * KiB, large.size()}) {
        require(wait(ucp_am_send_nbx(ep, 3, header.data(), header.size(), large.data(), size,
                                     Param().get())));
        EXPECT_TRUE(crosses(ep, receiver->worker, size, 7));
    }
    require(wait(ucp_stream_send_nbx(ep, "abc", 3, Param().get())));
    require(wait(ucp_stream_recv_nbx(back, room, 3, nullptr, Param().get())));
    Json::Value sends = events_of(*sender, "send");

    EXPECT_EQ(listed(sends, {"number", "service", "tag", "size", "protocol"}),
              "0 am 0x3 8 inline eager; 1 tag 0x7 8 inline eager; "
              "2 am 0x3 8 inline eager; 3 tag 0x7 8 inline eager; "
              "4 am 0x3 204800 streamed eager; 5 tag 0x7 204800 streamed eager; "
              "6 am 0x3 4194304 rendezvous; 7 tag 0x7 4194304 rendezvous; "
              "8 stream 0x0 3 inline eager");
    EXPECT_EQ(listed(events_of(*receiver, "arrive"), members), listed(sends, members));
    for (auto [peer, direction] : {std::pair(sender, "sent"), std::pair(receiver, "received")}) {
        Settings labels = {{"direction", direction}, {"transport", transport_of(ep)}};

        EXPECT_EQ(stat(*peer, "messages_total", labels), 9U);
        EXPECT_EQ(stat(*peer, "connections"), 1U);
        labels["protocol"] = "inline eager";
        EXPECT_EQ(stat(*peer, "bytes_total", labels), 4 * 8 + 2 * header.size() + 3);
        labels["protocol"] = "rendezvous";
        EXPECT_EQ(stat(*peer, "bytes_total", labels), 2 * large.size() + header.size());
    }
}

TEST_P(Dump, CountsAreExactThroughAFloodAndOutlastItsConnection)
{
    constexpr size_t MESSAGES = 50000;
    std::vector<void *> requests;

    open({{{"MAX_UNEXPECTED", "1m"}, {"LOG_LEVEL", "error"}, {"TRACE_BUFFER_SIZE", "4"}}});
    for (size_t i = 0; i < MESSAGES; i++) {
        requests.push_back(ucp_tag_send_nbx(ep, large.data(), 10, 1, Param().get()));
    }
    progress_until([&] { return stat(*receiver, "slowed_peers") == 1; });
    for (size_t i = 0; i < MESSAGES; i++) {
        requests.push_back(post(1));
    }
    for (void *request : requests) {
        ASSERT_EQ(wait(request), UCS_OK);
    }
    sender->close_all();
    receiver->close_all();
    progress_until(
        [&] { return stat(*sender, "connections") + stat(*receiver, "connections") == 0; });
    for (const auto &peer : {sender, receiver}) {
        EXPECT_EQ(stat(*peer, "messages_total"), MESSAGES);
        EXPECT_EQ(stat(*peer, "bytes_total"), 10 * MESSAGES);
    }
}

TEST_P(Dump, OneSidedAccessesAreCounted)
{
    const Region region(*receiver, ep, 64, false);
    const Param word = Param().with_type(ucp_dt_make_contig(8));
    uint64_t operand = 1;

    require(wait(ucp_put_nbx(ep, room, 5, region.address, region.rkey, Param().get())));
    require(wait(ucp_get_nbx(ep, room, 11, region.address, region.rkey, Param().get())));
    for (const Param &param : {word, Param(word).with_reply(room)}) {
        require(wait(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &operand, 1, region.address,
                                       region.rkey, &param)));
    }
    require(wait(ucp_ep_flush_nbx(ep, Param().get())));
    EXPECT_EQ(stat(*sender, "bytes_total", {{"protocol", "put"}}), 5U);
    EXPECT_EQ(stat(*sender, "bytes_total", {{"protocol", "get"}}), 11U);
    EXPECT_EQ(stat(*sender, "messages_total", {{"protocol", "atomic"}}), 2U);
    EXPECT_EQ(listed(events_of(*sender, "end"), {"kind"}), "put; get; atomic; flush");
}

TEST_P(Dump, TheRecorderKeepsAsManyOfTheLastEventsAsItIsTold)
{
    for (auto [size, kept] :
         {std::pair("3", "97; 98; 99"), std::pair("1", "99"), std::pair("0", "")}) {
        open({{{"TRACE_BUFFER_SIZE", size}}});
        for (int i = 0; i < 100; i++) {
            EXPECT_TRUE(crosses(ep, receiver->worker, 8));
        }
        EXPECT_EQ(listed(dump_of(*receiver)["events"], {"number"}), kept);
        EXPECT_EQ(stat(*receiver, "messages_total"), 100U);
    }
}

TEST_P(Dump, TimingAndStacksAreAddedOnRequest)
{
    for (const std::string wanted : {"n", "y"}) {
        open({{{"TRACE_TIMING", wanted}, {"TRACE_STACK", wanted}}});
        void *receive = post(9, 0xff);
        require(wait(start_send(ep, "text", 0x109)));
        require(wait(receive));
        Json::Value events = dump_of(*receiver)["events"];

        if (wanted == "n") {
            EXPECT_EQ(listed(events, {"event", "stack"}), "connect; arrive");
            continue;
        }
        EXPECT_EQ(
            listed(events, {"event", "kind", "tag", "size", "status"}),
            "start tag receive 0x9 16; connect; arrive 0x109 4; end tag receive 0x109 4 Success");
        EXPECT_LT(events[0]["time"].asDouble(), events[3]["time"].asDouble());
        EXPECT_CONTAINS(events[3]["stack"].toStyledString(), "ucp_worker_progress");
    }
}

TEST_P(Dump, ALostPeerStaysOnRecord)
{
    void *send = start_send(ep, large, 1);

    await_message(receiver->worker, 1);
    EXPECT_CONTAINS(
        log_of([&] { receiver.reset(); }),
        "ends with 1 tagged message (4194304 bytes) that no receive matched; the oldest "
        "has tag 0x1\n");
    EXPECT_EQ(wait(send), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_OK);
    Json::Value dump = dump_of(*sender);

    EXPECT_EQ(listed(dump["lost"], {"reason"}), "it went away with operations to it unfinished");
    EXPECT_EQ(stat(*sender, "failures_total"), 1U);
    EXPECT_EQ(events_of(*sender, "end")[0]["status"], ucs_status_string(UCS_ERR_CONNECTION_RESET));
}

TEST_P(Dump, ASlowPathSaysWhy)
{
    EXPECT_TRUE(crosses(ep, receiver->worker, 8));
    for (const auto &peer : {sender, receiver}) {
        std::string reason = dump_of(*peer)["endpoints"][0]["slow_path"].asString();

        EXPECT_EQ(contains(reason, "UCX_TLS"), GetParam().name != "sm") << reason;
        EXPECT_EQ(reason.empty(), GetParam().name == "sm");
    }
}

class DumpFile : public testing::Test, protected InFolder {};

TEST_F(DumpFile, NamesStayText)
{
    PeerOptions options{{{"METRICS_FILE", "metrics"}}};

    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_NAME;
    options.worker.name = "\"\\\n\x1b\xc2\x9b é😀 \xff\xed\xa0\x80\xc3";
    Peer peer(options);

    EXPECT_EQ(dump_of(peer)["name"], "\"\\\n\x1b\xc2\x9b é😀 �����");
    EXPECT_FALSE(contains(contents_of("asked.json"), "\x1b"));
    EXPECT_CONTAINS(log_of([&] { ucpx_worker_dump(peer.worker, "\x1b\x7f\xc2\x9b/é"); }), " ????"
                                                                                          "/é: ");
    EXPECT_CONTAINS(contents_of("metrics"), R"({worker="\"\\\n�� é😀 �����",)");
}

TEST_F(DumpFile, ItsNameIsExpandedAndOnlyItsOwnerReadsIt)
{
    Peer peer(PeerOptions{{{"DUMP_FILE", "%p.json"}}});
    fs::path path = std::to_string(getpid()) + ".json";

    EXPECT_EQ(ucpx_worker_dump(peer.worker, nullptr), UCS_OK);
    EXPECT_EQ(listed(parsed("[" + contents_of(path) + "]"), {"format", "version", "pid", "cause"}),
              "tagwire-dump 1 " + std::to_string(getpid()) + " asked");
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DumpFile, ANameThatWillNotDoIsExplained)
{
    Peer peer({});
    auto refusal = [&](const std::string &path) {
        return log_of([&] { EXPECT_NE(ucpx_worker_dump(peer.worker, path.c_str()), UCS_OK); });
    };

    EXPECT_CONTAINS(refusal("missing/dump"), "missing/dump: No such file or directory");
    EXPECT_CONTAINS(refusal(std::string(5000, 'x')), "File name too long");
    fs::create_symlink("elsewhere", "link");
    EXPECT_CONTAINS(refusal("link"), "link: it is not a regular file");
}
