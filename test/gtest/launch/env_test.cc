#include "rank.h"

#include <arpa/inet.h>
#include <map>
#include <ucp/api/ucpx.h>

namespace {

using Variables = std::map<std::string, std::string>;

sockaddr_in loopback(int port, const char *host = "127.0.0.1")
{
    return {AF_INET, htons(port), {inet_addr(host)}};
}

// Binds a port and does not listen, so that the test's own listeners alone can take it.
class Environment : public testing::Test {
protected:
    int holder = socket(AF_INET, SOCK_STREAM, 0);
    int port = 0;

    void SetUp() override
    {
        sockaddr_in address = loopback(0);
        socklen_t length = sizeof(address);
        int on = 1;

        setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        ASSERT_EQ(bind(holder, reinterpret_cast<sockaddr *>(&address), length), 0);
        getsockname(holder, reinterpret_cast<sockaddr *>(&address), &length);
        port = ntohs(address.sin_port);
    }

    void TearDown() override { close(holder); }

    // For a child. An empty value stands for none.
    ucs_status_t launch(Rank &self, const Variables &changes = {}) const
    {
        Variables variables = changes;

        variables.insert({{"RANK", std::to_string(self.rank)},
                          {"WORLD_SIZE", std::to_string(self.size)},
                          {"MASTER_ADDR", "127.0.0.1"},
                          {"MASTER_PORT", std::to_string(port)},
                          {"PMI_FD", ""},
                          {"PMIX_NAMESPACE", ""},
                          {"TORCHELASTIC_USE_AGENT_STORE", ""}});
        for (const auto &[name, value] : variables) {
            setenv(name.c_str(), value.c_str(), 1);
        }
        self.rank = self.size = -7;
        return tw_launch_from_env(&self);
    }

    void join(int rank, int size, const Variables &changes = {}) const
    {
        Rank self(rank, size);

        self.expect_group(launch(self, changes), rank, size);
    }

    pid_t start_rank_zero(const Variables &changes = {}) const
    {
        return start_waiting_child(
            0, 2, [&](Rank &self) { self.expect_group(launch(self, changes), 0, 2); });
    }

    void expect_refusal(const Variables &changes, const char *text) const
    {
        in_child([&] {
            Rank self(1, 2);

            self.expect_failure(launch(self, changes), UCS_ERR_INVALID_PARAM, text);
        });
    }

    // -1 if nothing listens.
    int connect_to(const char *host) const
    {
        sockaddr_in address = loopback(port, host);
        int fd = socket(AF_INET, SOCK_STREAM, 0);

        if (connect(fd, reinterpret_cast<sockaddr *>(&address), sizeof(address)) != 0) {
            close(fd);
            return -1;
        }
        return fd;
    }
};

TEST_F(Environment, SeveralGroupsInARow)
{
    for (const char *transport : {"sm", "tcp"}) {
        in_children(4, [&](int rank) {
            for (int i = 0; i < 3; i++) {
                join(rank, 4, {{"UCX_TLS", transport}});
            }
        });
    }
}

TEST_F(Environment, RankZeroMayComeLast)
{
    pid_t early =
        start_waiting_child(1, 2, [&](Rank &self) { self.expect_group(launch(self), 1, 2); });

    in_child([&] { join(0, 2); });
    join_child(early);
}

TEST_F(Environment, ValuesAsPeopleTypeThem)
{
    in_children(2, [&](int rank) {
        join(rank, 2,
             {{"RANK", " 0" + std::to_string(rank) + "\r"},
              {"WORLD_SIZE", "'2'"},
              {"MASTER_ADDR", " \"localhost\" "},
              {"MASTER_PORT", std::to_string(port) + " "}});
    });
}

TEST_F(Environment, Ipv6WithOrWithoutBrackets)
{
    sockaddr_in6 address{AF_INET6, 0, 0, IN6ADDR_LOOPBACK_INIT};
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    int result = bind(fd, reinterpret_cast<sockaddr *>(&address), sizeof(address));

    close(fd);
    if (result != 0) {
        GTEST_SKIP() << "this host has no IPv6 loopback address";
    }
    in_children(2, [&](int rank) {
        join(rank, 2, {{"MASTER_ADDR", rank == 0 ? "::1" : "[::1]"}});
    });
}

TEST_F(Environment, OneRankNeedsNoAddressAndRankOutweighsALauncher)
{
    in_child([&] {
        join(0, 1, {{"MASTER_ADDR", ""}, {"MASTER_PORT", ""}, {"PMIX_NAMESPACE", "outer"}});
    });
}

TEST_F(Environment, BadValuesAreNamed)
{
    expect_refusal({{"RANK", ""}, {"WORLD_SIZE", ""}}, "set RANK, WORLD_SIZE, MASTER_ADDR");
    expect_refusal({{"RANK", ""}}, "RANK is not set");
    expect_refusal({{"RANK", "2"}}, "RANK is '2'; it needs a number from 0 to 1; WORLD_SIZE is 2");
    expect_refusal({{"RANK", "-1"}}, "RANK is '-1'");
    expect_refusal({{"WORLD_SIZE", "two"}}, "WORLD_SIZE is 'two'");
    expect_refusal({{"WORLD_SIZE", "1048577"}}, "from 1 to 1048576");
    expect_refusal({{"MASTER_ADDR", ""}}, "MASTER_ADDR is not set");
    expect_refusal({{"MASTER_ADDR", "127.0.0.1:80"}}, "the port goes in MASTER_PORT");
    expect_refusal({{"MASTER_ADDR", "[::1]:80"}}, "the port goes in MASTER_PORT");
    expect_refusal({{"MASTER_PORT", "65536"}}, "MASTER_PORT is '65536'");
    expect_refusal({{"RANK", ""}, {"WORLD_SIZE", ""}, {"PMI_FD", "999"}}, "PMI_FD names no");
}

TEST_F(Environment, EachLauncherGivesTheSizeInAdvance)
{
    // Each outweighs the one before, under which it may run.
    const Variables launchers[] = {{{"SLURM_STEP_NUM_TASKS", "300"}},
                                   {{"OMPI_COMM_WORLD_SIZE", "301"}},
                                   {{"PMI_FD", std::to_string(holder)}, {"PMI_SIZE", "302"}},
                                   {{"RANK", "0"}, {"WORLD_SIZE", " 303"}}};

    in_child([&] {
        int size = 300;

        clearenv();
        EXPECT_EQ(tw_launch_expected_size(), 0);
        for (const Variables &variables : launchers) {
            for (const auto &[name, value] : variables) {
                setenv(name.c_str(), value.c_str(), 1);
            }
            EXPECT_EQ(tw_launch_expected_size(), size++);
        }
    });
}

TEST_F(Environment, APortInUse)
{
    ASSERT_EQ(listen(holder, 1), 0);
    in_child([&] {
        Rank self(0, 2);

        log_of([&] { self.expect_failure(launch(self), UCS_ERR_BUSY, "another MASTER_PORT"); });
    });
}

TEST_F(Environment, RankZeroIsBlamedIfItIsMissingOrDies)
{
    in_child([&] {
        Rank self(1, 2);

        self.own_options.timeout = 0.05;
        self.expect_failure(launch(self), TW_ERR_TIMED_OUT, "rank 0 to listen at 127.0.0.1", {0});
    });
    pid_t zero = start_waiting_child(0, 3, [&](Rank &self) { launch(self); });
    pid_t one = start_waiting_child(1, 3, [&](Rank &self) {
        self.expect_failure(launch(self), TW_ERR_RANK_FAILED, "rank 0 died", {0});
    });

    kill_child(zero);
    join_child(one);
}

TEST_F(Environment, RanksMayTryAgainAfterAFailure)
{
    in_children(2, [&](int rank) {
        Rank self(rank, 2 + rank);

        EXPECT_EQ(launch(self), TW_ERR_MISMATCH);
        join(rank, 2);
    });
}

TEST_F(Environment, AWrongSecretIsToldAndDoesNotEndTheMeeting)
{
    SecretFile right(std::string(32, 'r'));
    SecretFile wrong(std::string(32, 'w'));
    Variables admitted{{"UCX_SECRET_FILE", right.path()}, {"UCX_LOG_LEVEL", "error"}};
    pid_t zero = start_rank_zero(admitted);

    for (const std::string &path : {wrong.path(), std::string("none")}) {
        in_child([&] {
            Rank self(1, 2);

            self.expect_failure(
                launch(self, {{"UCX_SECRET_FILE", path}, {"UCX_LOG_LEVEL", "error"}}),
                UCS_ERR_UNREACHABLE, "UCX_SECRET_FILE");
        });
    }
    in_child([&] { join(1, 2, admitted); });
    join_child(zero);
}

// Sends one message to the listener, which must hang up.
void expect_dismissal(int port, unsigned flags, const tw_message_t &message, size_t length)
{
    sockaddr_in address = loopback(port);
    std::string data = pattern(length);
    bool has_ended = false;
    ucp_ep_params_t params{UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS |
                           UCP_EP_PARAM_FIELD_ERR_HANDLER};
    tw_station_t station;
    ucs_reason_t reason;
    ucp_ep_h ep;

    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags;
    params.sockaddr = {reinterpret_cast<sockaddr *>(&address), sizeof(address)};
    params.err_handler = {
        [](void *arg, ucp_ep_h, ucs_status_t) { *static_cast<bool *>(arg) = true; }, &has_ended};
    require(tw_station_open(&station, nullptr, nullptr, nullptr, &reason));
    require(ucp_ep_create(station.worker, &params, &ep));
    tw_message_send(ep, message, data.data(), length);
    repeat_until([&] { return has_ended; }, [&] { ucp_worker_progress(station.worker); });
    tw_station_close(&station);
}

TEST_F(Environment, StraysAndNonsenseDoNotEndTheMeeting)
{
    pid_t zero = start_rank_zero({{"UCX_TLS", "tcp"}});
    int silent = connect_to("127.0.0.1");
    int browser = connect_to("127.0.0.1");
    std::string request = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" + pattern(100);
    auto card = [](int rank, int size) {
        return tw_message_t{.kind = TW_CARD, .rank = rank, .size = size};
    };

    EXPECT_GT(write(browser, request.data(), request.size()), 0);
    EXPECT_EQ(connect_to("127.0.0.2"), -1) << "it listens at more than MASTER_ADDR";
    expect_dismissal(port, 0, card(1, 2), 10); // in the clear
    for (const tw_message_t &message :
         {card(2, 2), card(-2, 2), card(1, -1), card(TW_MAX_RANKS, 0), card(1, TW_MAX_RANKS + 1),
          tw_message_t{.kind = TW_GIVE_UP}, tw_message_t{.kind = 99}}) {
        expect_dismissal(port, UCPX_EP_PARAMS_FLAG_ENCRYPT, message, 10);
    }
    expect_dismissal(port, UCPX_EP_PARAMS_FLAG_ENCRYPT, card(1, 2), TW_CARD_BYTES + 1);
    in_child([&] { join(1, 2); });
    join_child(zero);
    close(silent);
    close(browser);
}

} // namespace
