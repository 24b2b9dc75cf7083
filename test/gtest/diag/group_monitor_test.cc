// The monitor beside the threads of a group, whose two ranks are in this process.
#include "diag.h"

#include <atomic>
#include <tagwire/group.h>
#include <thread>

class GroupMonitor : public testing::Test, protected InFolder {
protected:
    void form(Settings settings)
    {
        tw_group_options_t options{};
        ucp_config_t *config;
        tw_unique_id_t id;

        settings.insert({{"DUMP_FILE", "dump"}, {"NET_DEVICES", "lo"}});
        require(ucp_config_read(nullptr, nullptr, &config));
        for (const auto &[name, value] : settings) {
            require(ucp_config_modify(config, name.c_str(), value.c_str()));
        }
        options.config = config;
        require(tw_unique_id(&options, &id));
        on_both([&](int rank) { require(tw_group_from_id(&id, rank, 2, &options, &ranks[rank])); });
        ucp_config_release(config);
    }

    void TearDown() override
    {
        on_both([&](int rank) { tw_group_destroy(ranks[rank]); });
    }

    static void on_both(const std::function<void(int)> &work)
    {
        std::thread second(work, 1);

        work(0);
        second.join();
    }

    static Json::Value await_dump()
    {
        repeat_until([] { return fs::exists("dump"); },
                     [] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
        fs::rename("dump", "taken");
        return parsed(contents_of("taken"));
    }

    tw_group_t *ranks[2] = {};
};

TEST_F(GroupMonitor, ThePipeDumpsWhileTeamsComeAndGo)
{
    std::atomic<int> is_done = 0;

    form({{"DUMP_PIPE", "pipe"}, {"TRACE_TIMING", "y"}, {"LOG_LEVEL", "error"}});
    std::thread program(on_both, [&](int rank) {
        for (int stops = 0; stops == 0;) {
            tw_group_t *team;

            stops = is_done;
            require(tw_group_split(ranks[rank], 0, 0, &team));
            require(tw_all_reduce(&stops, &stops, 1, TW_INT32, TW_SUM, team, nullptr));
            require(tw_group_destroy(team));
        }
    });
    for (int shown = 0; shown < 20;) {
        std::ofstream("pipe") << '\n';
        Json::Value dump = await_dump();

        for (const Json::Value &worker : dump["workers"]) {
            if (!worker["busy"].asBool()) { // as it may be on a machine that stalls
                const Json::Value &recent = worker["groups"][0]["recent"];

                EXPECT_EQ(recent[recent.size() - 1]["number"].asUInt64() + 1,
                          worker["groups"][0]["calls"].asUInt64());
                shown++;
            }
        }
    }
    is_done = 1;
    program.join();
}

TEST_F(GroupMonitor, AStuckCollectiveIsReportedOnceAndMayStillEnd)
{
    tw_request_t *request;

    form({{"OP_TIMEOUT", "300ms"}, {"LOG_LEVEL", "error"}});
    fs::remove("dump"); // a slow start may have been reported
    require(tw_barrier(ranks[0], &request));
    EXPECT_NE(await_dump()["cause"].asString().find("for barrier, call"), std::string::npos);
    std::this_thread::sleep_for(std::chrono::milliseconds(700)); // time for a second report
    EXPECT_FALSE(fs::exists("dump"));
    EXPECT_EQ(tw_barrier(ranks[1], nullptr), UCS_OK);
    EXPECT_EQ(tw_request_wait(request), UCS_OK);
}

TEST_F(GroupMonitor, AThreadThatIsHeldInACallbackMissesItsHeartbeat)
{
    tw_request_t *request;
    Json::Value dump;

    form({{"HEARTBEAT_TIMEOUT", "500ms"}, {"LOG_LEVEL", "error"}});
    require(tw_barrier(ranks[0], &request));
    tw_request_notify(
        request, [](void *result) { *static_cast<Json::Value *>(result) = await_dump(); }, &dump);
    require(tw_barrier(ranks[1], nullptr));
    require(tw_request_wait(request));
    EXPECT_NE(dump["cause"].asString().find("inside one call or callback"), std::string::npos);
    EXPECT_NE(dump["workers"][0]["busy"], dump["workers"][1]["busy"]);
}
