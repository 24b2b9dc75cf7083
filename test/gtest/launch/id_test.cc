#include "rank.h"

#include <filesystem>

namespace {

tw_unique_id_t new_id()
{
    tw_group_options_t options{.timeout = INFINITY};
    ucs_reason_t reason;
    tw_unique_id_t id;

    require(tw_launch_make_id(&options, &id, &reason));
    return id;
}

void join(const tw_unique_id_t &id, int rank, int size)
{
    Rank self(rank, size);

    self.expect_group(tw_launch_from_id(&self, &id), rank, size);
}

long entries_in(const char *folder)
{
    return std::distance(std::filesystem::directory_iterator(folder), {});
}

// Each test's meeting points end with its process.
#define ID_TEST(name)          \
    void name##_body();        \
    TEST(UniqueId, name)       \
    {                          \
        in_child(name##_body); \
    }                          \
    void name##_body()

ID_TEST(ForkedRanksMeetOverEachTransport)
{
    for (const char *transport : {"sm", "tcp"}) {
        setenv("UCX_TLS", transport, 1);
        for (int size : {1, 2, 13}) {
            tw_unique_id_t id = new_id();

            in_children(size, [&](int rank) { join(id, rank, size); });
        }
    }
}

ID_TEST(ManyRanksAreForkedWhileTheFirstAreServed)
{
    setenv("UCX_TLS", "tcp", 1);
    tw_unique_id_t id = new_id();

    in_children(32, [&](int rank) { join(id, rank, 32); });
}

// A guest that speaks the protocol itself, so that it sees the bytes that travel.
ID_TEST(CardsCrossTcpOnlyEncrypted)
{
    setenv("UCX_TLS", "tcp", 1);
    tw_unique_id_t id = new_id();
    pid_t other = start_child([&] { join(id, 0, 2); });
    std::vector<std::string> heard;
    std::string card = card_of(1);
    tw_message_t message{.kind = TW_CARD, .rank = 1, .size = 2};
    ucp_ep_params_t params{UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    tw_invitation_t invitation;
    tw_station_t station;
    ucs_reason_t reason;
    ucp_ep_h ep;
    auto hear = [&](size_t count) {
        repeat_until([&] { return heard.size() == count; },
                     [&] { ucp_worker_progress(station.worker); });
    };
    auto on_message = [](void *arg, const void *, size_t, void *data, size_t length,
                         const ucp_am_recv_param_t *) {
        char *bytes = static_cast<char *>(data);

        static_cast<std::vector<std::string> *>(arg)->emplace_back(bytes, bytes + length);
        return UCS_OK;
    };

    memcpy(&invitation, &id, sizeof(invitation));
    params.address = reinterpret_cast<ucp_address_t *>(invitation.address);
    require(tw_station_open(&station, nullptr, on_message, &heard, &reason));
    require(ucp_ep_create(station.worker, &params, &ep));
    tw_message_send(ep, {.kind = TW_HELLO}, nullptr, 0);
    hear(1);
    require(tw_message_seal(&message, ep, &invitation.key, card.data(), card.size(), &reason));
    EXPECT_NE(card, card_of(1));
    tw_message_send(ep, message, card.data(), card.size());
    hear(2);
    EXPECT_GE(heard[1].size(), card_of(0).size());
    EXPECT_FALSE(contains(heard[1], card_of(0).substr(0, 16)));
    tw_station_close(&station);
    join_child(other);
}

ID_TEST(TheLimitOnOpenFilesIsRaisedOrNamed)
{
    rlimit limit{entries_in("/proc/self/fd") + rlim_t{32}, 512};
    Rank self(0, 1000);

    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    tw_unique_id_t id = new_id();
    in_children(32, [&](int rank) {
        Limit own(RLIMIT_NOFILE, limit.rlim_max);

        join(id, rank, 32);
    });
    id = new_id();
    self.expect_failure(tw_launch_from_id(&self, &id), UCS_ERR_EXCEEDS_LIMIT, "raise ulimit -n");
}

ID_TEST(RankZeroMayExitAtOnce)
{
    for (const char *transport : {"sm", "tcp"}) {
        int ends[2];

        setenv("UCX_TLS", transport, 1);
        ASSERT_EQ(pipe(ends), 0);
        in_children(9, [&](int rank) {
            tw_unique_id_t id = rank == 0 ? new_id() : tw_unique_id_t{};

            for (int i = 0; i < (rank == 0 ? 8 : 1); i++) {
                ASSERT_EQ(rank == 0 ? write(ends[1], &id, sizeof(id))
                                    : read(ends[0], &id, sizeof(id)),
                          static_cast<ssize_t>(sizeof(id)));
            }
            join(id, rank, 9);
        });
    }
}

ID_TEST(NewcomersComeFirstAndGetTheHighestRanks)
{
    tw_unique_id_t id = new_id();
    std::vector<pid_t> newcomers(3);

    for (int i = 0; i < 3; i++) {
        newcomers[i] = start_waiting_child(TW_ANY_RANK, 0, [&](Rank &self) {
            ucs_status_t status = tw_launch_from_id(&self, &id);

            if (i < 2) {
                self.expect_group(status, 2 + i, 4, 2);
            } else {
                self.expect_failure(status, UCS_ERR_UNREACHABLE, "started without this process");
            }
        });
    }
    in_children(2, [&](int rank) {
        Rank self(rank, 4);

        self.member_count = 2;
        self.expect_group(tw_launch_from_id(&self, &id), rank, 4, 2);
    });
    std::for_each(newcomers.begin(), newcomers.end(), join_child);
}

ID_TEST(ADeathFailsThoseWhoWaitAndThoseWhoComeLater)
{
    for (const char *transport : {"sm", "tcp"}) {
        setenv("UCX_TLS", transport, 1);
        tw_unique_id_t id = new_id();
        auto launch = [&](Rank &self) {
            self.expect_failure(tw_launch_from_id(&self, &id), TW_ERR_RANK_FAILED, "rank 2 died",
                                {2});
        };
        pid_t waiter = start_waiting_child(1, 4, launch);
        Rank late(3, 4);

        kill_child(start_waiting_child(2, 4, launch));
        join_child(waiter);
        launch(late);
    }
}

ID_TEST(TheDeathOfItsMaker)
{
    auto *id =
        static_cast<tw_unique_id_t *>(mmap(nullptr, sizeof(tw_unique_id_t), PROT_READ | PROT_WRITE,
                                           MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    pid_t maker = start_waiting_child(0, 3, [&](Rank &self) {
        *id = new_id();
        tw_launch_from_id(&self, id);
    });
    pid_t waiter = start_waiting_child(1, 3, [&](Rank &self) {
        self.expect_failure(tw_launch_from_id(&self, id), TW_ERR_RANK_FAILED, "made the unique id");
    });

    kill_child(maker);
    join_child(waiter);
}

ID_TEST(ATimeOutNamesTheMissingRanksToAll)
{
    tw_unique_id_t id = new_id();
    auto launch = [&](Rank &self) {
        self.expect_failure(tw_launch_from_id(&self, &id), TW_ERR_TIMED_OUT,
                            "3 of 5 ranks missing: ranks 0, 2, 4", {0, 2, 4});
    };
    pid_t patient = start_waiting_child(3, 5, launch);
    Rank self(1, 5);

    self.own_options.timeout = 0.2;
    launch(self);
    join_child(patient);
}

ID_TEST(AnInterruptionAbortsAll)
{
    tw_unique_id_t id = new_id();
    pid_t other = start_waiting_child(0, 3, [&](Rank &self) {
        self.own_options.timeout = INFINITY;
        self.expect_failure(tw_launch_from_id(&self, &id), TW_ERR_ABORTED, "rank 1 was interrupted",
                            {1});
    });
    Rank self(1, 3);
    int asked = 0;

    self.when_waiting([&] { return ++asked == 2; });
    self.expect_failure(tw_launch_from_id(&self, &id), TW_ERR_ABORTED, "interrupted", {1});
    join_child(other);
}

ID_TEST(RanksThatDisagree)
{
    auto expect = [](std::vector<std::pair<int, int>> places, const char *text,
                     const std::set<int> &blamed) {
        tw_unique_id_t id = new_id();

        in_children(2, [&](int i) {
            Rank self(places[i].first, places[i].second);

            EXPECT_EQ(tw_launch_from_id(&self, &id), TW_ERR_MISMATCH);
            EXPECT_CONTAINS(self.text(), text);
            EXPECT_EQ(std::set<int>(self.blamed, self.blamed + self.blamed_count), blamed);
        });
    };

    expect({{1, 3}, {1, 3}}, "two processes say that they are rank 1", {1});
    expect({{0, 2}, {1, 3}}, "says that the group has", {0, 1});
    expect({{0, 2}, {5, 0}}, "there can be no rank 5", {0, 5});
}

ID_TEST(BadIdsAndPlaces)
{
    tw_unique_id_t id = new_id();
    auto expect = [](const tw_unique_id_t &bad, int rank, int size, const char *text) {
        Rank self(0, size);

        self.rank = rank;
        self.expect_failure(tw_launch_from_id(&self, &bad), UCS_ERR_INVALID_PARAM, text);
    };
    auto flipped = [&](size_t at) {
        tw_unique_id_t copy = id;

        copy.bytes[at] ^= 2;
        return copy;
    };
    Rank late(0, 1);

    expect({}, 0, 1, "not a unique id");
    expect(flipped(4), 0, 1, "has version");
    expect(flipped(30), 0, 1, "damaged");
    expect(flipped(100), 0, 1, "damaged");
    expect(id, 2, 2, "rank 2 is not between 0 and 1");
    expect(id, -2, 2, "rank -2");
    expect(id, 0, TW_MAX_RANKS + 1, "1 to 1048576 ranks");
    join(id, 0, 1);
    late.expect_failure(tw_launch_from_id(&late, &id), UCS_ERR_UNREACHABLE, "already");
}

ID_TEST(AMeetingFreesItsThreadAndDescriptors)
{
    long descriptors = entries_in("/proc/self/fd");
    long threads = entries_in("/proc/self/task");

    for (int i = 0; i < 3; i++) {
        join(new_id(), 0, 1);
    }
    repeat_until(
        [&] {
            return entries_in("/proc/self/fd") == descriptors &&
                   entries_in("/proc/self/task") <= threads + 1; // a sanitizer may start one
        },
        [] { usleep(1000); });
}

ID_TEST(WaitingSleepsAndAnExitEndsTheMeeting)
{
    tw_unique_id_t id = new_id();
    Rank self(0, 2);
    std::vector<clock_t> times;

    new_id();
    self.when_waiting([&] {
        times.push_back(clock());
        return times.size() == 5;
    });
    EXPECT_EQ(tw_launch_from_id(&self, &id), TW_ERR_ABORTED);
    EXPECT_LT(times[4] - times[1], CLOCKS_PER_SEC / 50);
    exit(testing::Test::HasFailure() ? 1 : 0);
}

} // namespace
